package balancerloop

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// decisionTimeout is how long a balancer waits for status.decided. The Service
// loop normally writes it within milliseconds. If the API server refuses that
// write, targets and access lists must still be kept current.
const decisionTimeout = 10 * time.Second

// decidedFor returns status.decided, or nil if it is missing or is about another
// version of the Service. That happens just after an edit, and after an upgrade
// from a release that does not write the field.
func decidedFor(svc *corev1.Service, rb *v1alpha1.RegionalBalancer) *v1alpha1.Decided {
	if decided := rb.Status.Decided; decided != nil && decided.ServiceDigest == settings.Digest(svc) {
		return decided
	}
	return nil
}

// wantedRegions returns the Service's regions in this provider. Without a
// decision it returns only the balancer's own. An address or a balancer to adopt
// that lies elsewhere is then an error, so nothing is created in its place and
// a running balancer keeps the addresses that it has.
func (d *desired) wantedRegions(svc *corev1.Service, rb *v1alpha1.RegionalBalancer) []string {
	if decided := decidedFor(svc, rb); decided != nil && len(decided.Regions) > 0 {
		return decided.Regions
	}
	d.undecided = true
	return []string{rb.Spec.Region}
}

// mayBridge reports whether the bridge is switched on. Without a decision the
// balancer stays as it is, on the bridge or off it.
func (d *desired) mayBridge(svc *corev1.Service, rb *v1alpha1.RegionalBalancer) bool {
	if decided := decidedFor(svc, rb); decided != nil {
		return decided.Bridge
	}
	d.undecided = true
	return rb.Status.Bridged
}

// awaitDecision returns how much longer to wait for the Service loop, or zero.
func (s *itemState) awaitDecision(d *desired) time.Duration {
	if !d.undecided {
		s.undecidedSince = time.Time{}
		return 0
	}
	if s.undecidedSince.IsZero() {
		s.undecidedSince = time.Now()
	}
	return max(decisionTimeout-time.Since(s.undecidedSince), 0)
}
