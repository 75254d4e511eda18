package install

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// A field that the CRD gains must not be refused by the chart.
func TestTheSchemaKnowsEveryFieldOfAnAccount(t *testing.T) {
	t.Parallel()
	type schema struct {
		Properties, Definitions map[string]schema
		// A schema, or false.
		AdditionalProperties json.RawMessage
	}
	var values schema
	must.OK(t, yaml.Unmarshal([]byte(must.Read(t, chart+"/values.schema.json")), &values))
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema schema }
			}
		}
	}
	must.OK(t, yaml.Unmarshal([]byte(must.Read(t, checkout+"/deploy/crds/spanlb.dev_cloudaccounts.yaml")), &crd))
	want := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties
	want["credentials"] = schema{}
	got := values.Definitions["account"].Properties
	for _, fields := range []map[string]schema{want, got} {
		var region schema
		must.OK(t, json.Unmarshal(fields["regions"].AdditionalProperties, &region))
		for name, field := range region.Properties {
			fields["regions.NAME."+name] = field
		}
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got))); diff != "" {
		t.Errorf("values.schema.json and the CRD differ:\n%s", diff)
	}
}
