package cli

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestChangedFlags(t *testing.T) {
	balancer := func(label, suffix string) v1alpha1.RegionalBalancer {
		rb := v1alpha1.RegionalBalancer{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{v1alpha1.ClusterLabel: label}},
			Spec:       v1alpha1.RegionalBalancerSpec{Service: "web"},
		}
		if suffix != "" {
			rb.Spec.DNS.Hostname = "web.shop." + suffix
		}
		return rb
	}
	type all = []v1alpha1.RegionalBalancer
	flags := nameFlags{clusterID: "C1", controlPlaneRegion: "eu", zoneName: "LB.example.com."}
	for name, c := range map[string]struct {
		balancers                  all
		recorded, renameFrom, want string
	}{
		"the same, as typed":         {all{balancer("c1", "c1.eu.lb.example.com")}, "c0", "", "<nil>"},
		"no balancer":                {nil, "c0", "", "<nil>"},
		"a first zone":               {all{balancer("c1", "")}, "", "", "<nil>"},
		"the id in the label":        {all{balancer("c0", "")}, "c1", "", "--cluster-id=c0"},
		"the id in an older name":    {all{balancer("", "c0.eu.lb.example.com")}, "", "", "--cluster-id=c0"},
		"the id in the record alone": {all{balancer("", "")}, "c0", "", "--cluster-id=c0"},
		"another zone": {all{balancer("c1", "c1.eu.example.net")}, "", "c1.eu.example.org",
			"--rename-from=c1.eu.example.net"},
		"a rename": {all{balancer("c1", "c1.eu.example.net")}, "", "c1.eu.example.net.", "<nil>"},
		"a rename that has begun": {all{balancer("c1", "c1.eu.example.net"), balancer("c1", "c1.eu.lb.example.com")},
			"", "", "<nil>"},
	} {
		got := fmt.Sprint(cmp.Or(flags.checkID(c.balancers, c.recorded), flags.checkNames(c.balancers, c.renameFrom)))
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
