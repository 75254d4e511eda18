package serviceloop

import (
	"slices"

	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// decided returns what the balancer loop needs to know of the whole Service. It
// is nil for most Services, so that their edits cost no further write.
func (r *reconciliation) decided(rb *v1alpha1.RegionalBalancer) *v1alpha1.Decided {
	stored, spec := rb.Status.Decided, &rb.Spec
	if rb.Status.Phase == v1alpha1.Deleting {
		return stored
	}
	// While an edit that removes the addresses waits for its share of the request
	// budget, the balancer loop still uses them. So stored regions are kept current.
	needsRegions := len(spec.Settings.Addresses)+len(spec.Settings.Adopt) > 0 ||
		stored != nil && len(stored.Regions) > 0
	if !needsRegions && !r.settings.Bridge && !r.hasCompanion {
		return nil
	}
	decided := &v1alpha1.Decided{ServiceDigest: settings.Digest(r.svc), Bridge: r.settings.Bridge}
	if needsRegions {
		names := []string{spec.Region}
		for _, region := range r.Wanted {
			if region.Provider == spec.Provider {
				names = append(names, region.Name)
			}
		}
		slices.Sort(names)
		decided.Regions = slices.Compact(names)
	}
	return decided
}
