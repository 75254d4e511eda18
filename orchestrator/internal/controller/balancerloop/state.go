package balancerloop

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/share"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// maxBackoff is short, so that recovery needs no restart and little patience.
	maxBackoff = 30 * time.Second
	// maxListingAge is how old a listing may be for a change to use it, so that a burst
	// of changes costs one.
	maxListingAge = time.Second
	// Health is polled for this long after a change, and then left to the resync.
	healthPollLimit = 10 * time.Minute
	// firstChecksDelay is the wait for the remaining targets' first checks.
	firstChecksDelay = 10 * time.Second
)

// itemState spares the cloud needless calls for one balancer. Losing it loses
// nothing else.
type itemState struct {
	// last is what the driver was last asked for, first at changedAt.
	last      *desired
	changedAt time.Time
	// calledAt is when it was last called, and due when to call it again for
	// the same wish, if at all.
	calledAt, due time.Time
	// converged is whether the cloud has matched last.
	converged bool
	// keptStandby is whether the balancer has targets that are on their way out.
	keptStandby bool
	// settling is the driver's word that other parts are.
	settling bool
	// chainHash stands for the TLS certificates that the driver was last given.
	chainHash uint64
	// backoff is nil unless the last call failed.
	backoff      *wait.Backoff
	workingSince time.Time
	resolved     resolution
	// undecidedSince is when the wait for status.decided began.
	undecidedSince time.Time
	// admitted is the part of the spec that may go to the cloud, and edit counts
	// the requests for it while it is the result of an edit.
	admitted *admitted
	edit     *share.Edit
	// unsaved is a status that could not be written. Writing it again costs no
	// call to the cloud.
	unsaved *v1alpha1.Observed
	// removing is set from the first pass in phase Deleting.
	removing bool
	// pendingCreateUntil is when a create whose reply was lost can no longer commit.
	// A second create that succeeds does not end that: a delete would free the
	// name for the first.
	pendingCreateUntil time.Time
}

func (l *Loop) newItemState(rb *v1alpha1.RegionalBalancer) *itemState {
	s := &itemState{}
	if rb.Status.Generation != 0 && rb.Status.Applied == nil {
		// An earlier process began on it, and may have died during a create.
		s.pendingCreateUntil = l.started.Add(l.Timeout)
	}
	return s
}

// retryDelay returns how long to wait after a driver's error.
func (s *itemState) retryDelay(e *providers.Error) time.Duration {
	if e.Kind == providers.KindWorking || e.Kind == providers.KindThrottled {
		return max(e.After, 20*time.Millisecond)
	}
	if s.backoff == nil {
		s.backoff = &wait.Backoff{Duration: time.Second, Factor: 2, Cap: maxBackoff, Steps: math.MaxInt}
	}
	delay := s.backoff.Step()
	if e.Kind == providers.KindNeedsUser {
		delay = min(2*delay, maxBackoff)
	}
	// Up to a quarter less, so that the balancers of a failing cloud do not all
	// retry at once. Backoff's own jitter only adds, and would pass maxBackoff.
	return wait.Jitter(delay*3/4, 1.0/3)
}

// healthPoll returns when to look at a converged balancer again, or zero to
// leave it to the resync.
func (s *itemState) healthPoll(o providers.Outcome, hasPods bool) time.Duration {
	age := time.Since(s.changedAt)
	switch {
	case age > healthPollLimit || o.Targets == 0 || !hasPods:
		return 0
	case o.Healthy == 0 || o.Standby > 0 || len(o.Addresses) == 0:
		return min(max(age/5, time.Second), maxBackoff)
	case o.Healthy < o.Targets && age < 3*firstChecksDelay:
		return firstChecksDelay
	}
	return 0
}
