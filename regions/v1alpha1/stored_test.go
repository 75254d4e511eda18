package v1alpha1_test

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The files hold every field that a release has stored. Add to them; never
// change or remove a line.
func TestStoredObjectsAreReadWhole(t *testing.T) {
	readWhole[v1alpha1.CloudAccount](t, "testdata/cloudaccount.yaml")
	readWhole[v1alpha1.RegionalBalancer](t, "testdata/regionalbalancer.yaml")
	readWhole[v1alpha1.RegionDrain](t, "testdata/regiondrain.yaml")
	readWhole[v1alpha1.BalancerPolicy](t, "testdata/balancerpolicy.yaml")
	readWhole[v1alpha1.ServiceHistory](t, "testdata/servicehistory.yaml")
}

func readWhole[T any](t *testing.T, file string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
	}
	stored, err := os.ReadFile(file)
	must(err)
	var object T
	must(yaml.UnmarshalStrict(stored, &object))
	written, err := yaml.Marshal(object)
	must(err)
	var want, got map[string]any
	must(yaml.Unmarshal(stored, &want))
	must(yaml.Unmarshal(written, &got))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s is written back differently:\n%s", file, diff)
	}
}
