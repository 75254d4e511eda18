package balancerloop

import (
	"testing"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestAwaitsHealth(t *testing.T) {
	for _, c := range []struct {
		own, other v1alpha1.Phase
		want       bool
	}{
		{v1alpha1.Published, v1alpha1.Published, false},
		{v1alpha1.Published, v1alpha1.Draining, false},
		{v1alpha1.Published, v1alpha1.Lingering, true},
		{v1alpha1.Ready, v1alpha1.Published, true},
		{v1alpha1.Lingering, v1alpha1.Published, true},
	} {
		var own, other v1alpha1.RegionalBalancer
		own.Status.Phase, other.Status.Phase = c.own, c.other
		if got := awaitsHealth(&own, []*v1alpha1.RegionalBalancer{&own, &other}); got != c.want {
			t.Errorf("%s beside %s: got %t, want %t", c.own, c.other, got, c.want)
		}
	}
}
