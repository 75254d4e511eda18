package balancerloop

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// isNew reports whether the accounts' first checks may still be running.
func (l *Loop) isNew() bool { return time.Since(l.started) < l.Timeout }

// inOrder sorts the balancers while the loop is new: first those whose object or endpoints changed last. A new leader
// cannot tell which changes the old one missed without reading every balancer, but they are the latest.
func (l *Loop) inOrder(balancers []*v1alpha1.RegionalBalancer) []*v1alpha1.RegionalBalancer {
	if !l.isNew() {
		return balancers
	}
	// Kubernetes does not promise that the versions of two kinds compare. If they do not, only the order suffers.
	latest := make(map[*v1alpha1.RegionalBalancer]uint64, len(balancers))
	for _, rb := range balancers {
		latest[rb], _ = strconv.ParseUint(rb.ResourceVersion, 10, 64)
		endpoints, _ := l.View.Slices(l.ctx, cluster.ServiceOf(rb))
		for i := range endpoints {
			version, _ := strconv.ParseUint(endpoints[i].ResourceVersion, 10, 64)
			latest[rb] = max(latest[rb], version)
		}
	}
	return slices.SortedFunc(slices.Values(balancers), func(a, b *v1alpha1.RegionalBalancer) int {
		return cmp.Compare(latest[b], latest[a])
	})
}
