package cluster

import (
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// StageTime is how long news that a balancer is being built may wait for a write. Most clouds finish sooner, and
// one write then says so.
const StageTime = 3 * time.Second

// StageObserved puts a new balancer's progress in the cache alone. The Service loop then writes it together with the
// next phase. It reports false for a status that must be written at once, or is written already.
//
// Any newer version from the API server replaces a staged status, so the caller must keep it and call SetObserved
// within StageTime. A crash loses it, like a reply from the cloud: the balancer is found again by its tags.
func (v *View) StageObserved(rb *v1alpha1.RegionalBalancer, observed v1alpha1.Observed) bool {
	if _, failed := failureIn(observed); failed || rb.Spec.Share != nil {
		return false
	}
	return v.stage(rb, func(stored, next *v1alpha1.RegionalBalancerStatus) bool {
		next.Observed = observed
		// The generation tells the next process that something may exist in the cloud, so it is never staged.
		return stored.Phase == v1alpha1.Provisioning && stored.PublishedAt == nil &&
			stored.Generation == observed.Generation && !equality.Semantic.DeepEqual(stored.Observed, observed)
	})
}

// stageFirstPhase lets the balancer loop begin. Its first write then takes the phase along. If that is lost, the
// Service loop decides again.
func (v *View) stageFirstPhase(rb *v1alpha1.RegionalBalancer, state v1alpha1.Lifecycle) bool {
	return state == v1alpha1.Lifecycle{Phase: v1alpha1.Provisioning} &&
		v.stage(rb, func(stored, next *v1alpha1.RegionalBalancerStatus) bool {
			next.Lifecycle = state
			return equality.Semantic.DeepEqual(*stored, v1alpha1.RegionalBalancerStatus{})
		})
}

// stage changes the status of rb's newest cached version, if edit agrees.
func (v *View) stage(
	rb *v1alpha1.RegionalBalancer, edit func(stored, next *v1alpha1.RegionalBalancerStatus) bool,
) bool {
	b := v.Balancers
	b.mu.Lock()
	old := b.all[KeyOf(rb)]
	if old == nil || old.UID != rb.UID {
		b.mu.Unlock()
		return false
	}
	stored, next := b.storedVersion(old), *old
	staged := edit(&stored.Status, &next.Status)
	changed := staged && !equality.Semantic.DeepEqual(old.Status, next.Status)
	if changed {
		b.replace(old, &next)
		b.stored[rb.UID] = stored
	}
	b.mu.Unlock()
	if changed {
		v.balancerChanged(old, &next)
	}
	return staged
}

// Stored returns rb as the API server has it, without a staged status.
func (b *Balancers) Stored(rb *v1alpha1.RegionalBalancer) *v1alpha1.RegionalBalancer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.storedVersion(rb)
}

func (b *Balancers) storedVersion(rb *v1alpha1.RegionalBalancer) *v1alpha1.RegionalBalancer {
	if stored := b.stored[rb.UID]; stored != nil && stored.ResourceVersion == rb.ResourceVersion {
		return stored
	}
	return rb
}
