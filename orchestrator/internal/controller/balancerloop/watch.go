package balancerloop

import (
	"slices"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// watchesHealth gives providers.Spec.WatchHealth.
func (r *reconciliation) watchesHealth() bool {
	return awaitsHealth(r.rb, r.View.Balancers.OfService(cluster.ServiceOf(r.rb)))
}

// awaitsHealth reports whether the balancer's health decides a step of the life cycle: its own, or that of a lingering
// balancer of its Service, which leaves DNS only if another is healthy.
func awaitsHealth(rb *v1alpha1.RegionalBalancer, ofService []*v1alpha1.RegionalBalancer) bool {
	return rb.Status.Phase != v1alpha1.Published ||
		slices.ContainsFunc(ofService, func(other *v1alpha1.RegionalBalancer) bool {
			return other.Status.Phase == v1alpha1.Lingering
		})
}
