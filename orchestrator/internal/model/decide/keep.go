package decide

import (
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// keep marks the unwanted balancers that must not retire, because the cause is more likely
// an accident than a choice of the user.
func (d *decider) keep(placed placement.Result) {
	for i := range d.Balancers {
		b := &d.Balancers[i]
		if b.Existing == nil || b.Existing.Status.Phase == v1alpha1.Deleting {
			continue
		}
		region, status := settings.RegionOf(b.Existing), b.Existing.Status
		// Nodes come back before their Pods do, so a Local Service's balancers are kept
		// until it wants a region again. A region list that allows nothing is another case:
		// it sets Awaited, which keeps only the last balancer.
		noNodes := !d.Awaited && (placed.NoNodes || status.Kept == v1alpha1.NoNodes)
		switch account := d.Accounts[b.Spec.Account]; {
		case account != nil && account.Restoring:
			d.warn(region, providers.Problemf(string(v1alpha1.Restoring),
				"no balancer is made or deleted while CloudAccount %s has the annotation %s",
				account.Name, accounts.RestoringAnnotation))
			if !b.Wanted {
				b.Keep = v1alpha1.Restoring
			}
		case noNodes && status.Generation != 0:
			b.Keep = v1alpha1.NoNodes
			d.warn(region, providers.Problemf(string(v1alpha1.NoNodes),
				"every region of the Service lost its nodes, so the balancer and its addresses are kept, and billed, "+
					"until the Service runs again or is deleted"))
		}
	}
}
