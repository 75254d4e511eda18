package balancerloop

import (
	"cmp"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/share"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// maxBackoff is short, so that a balancer recovers soon after an outage, without a restart.
	maxBackoff = 30 * time.Second
	// maxListingAge is the age of the oldest cloud listing that a change may use, so that a
	// burst of changes shares one listing.
	maxListingAge = time.Second
	// healthPollLimit is how long health is polled after a change. After that only the
	// resync checks it.
	healthPollLimit = 10 * time.Minute
	// maxResyncDelay is how long a resync may wait for requests before that is reported.
	maxResyncDelay = 10 * time.Minute
	// firstChecksDelay is how long to wait for the first health checks of the targets that
	// are not healthy yet.
	firstChecksDelay = 10 * time.Second
)

// itemState is what the loop remembers about one balancer, to avoid needless cloud calls.
// It is safe to lose on a restart.
type itemState struct {
	// last is the desired state that the driver was last given, and changedAt is when it changed.
	last      *given
	changedAt time.Time
	// calledAt is when the driver was last called. due is when to call it again with the
	// same desired state, or zero for never.
	calledAt, due time.Time
	// converged is whether the cloud has matched last.
	converged bool
	// settled is set while only the resync needs to call the driver. checkedAt is when a call last succeeded.
	settled   bool
	checkedAt time.Time
	// keptStandby is whether the balancer still has old targets, which go once a new one is
	// healthy.
	keptStandby bool
	// settling is the last Outcome.Settling: resources other than targets are still to be removed.
	settling bool
	// refreshes is whether the last outcome had a Refresh.
	refreshes bool
	// healthUnknownSince is when the cloud began not to report health, or zero.
	healthUnknownSince time.Time
	// chainHash is a hash of the TLS certificates that the driver was last given.
	chainHash uint64
	// backoff is nil unless the last call failed.
	backoff      *wait.Backoff
	workingSince time.Time
	resolved     resolution
	// undecidedSince is when the wait for status.decided began.
	undecidedSince time.Time
	// admitted is the part of the spec that may go to the cloud. If it came from an edit,
	// edit charges the requests to the namespace.
	admitted *admitted
	edit     *share.Edit
	// unsaved is a status that could not be written, or that has been staged since stagedAt. It is kept so that
	// writing it needs no cloud call.
	unsaved  *v1alpha1.Observed
	stagedAt time.Time
	// arrivedAt is when a group's newcomer was first seen, and askedForSeat whether it has had its turn since.
	arrivedAt    time.Time
	askedForSeat bool
	// removing is set from the first run in phase Deleting.
	removing bool
	// pendingCreateUntil is the latest time at which a create whose reply was lost can
	// still take effect. A successful second create does not clear it, because a delete
	// would free the name for the first.
	pendingCreateUntil time.Time
	// pendingCreateOf is the object's metadata.generation at the time of that create.
	pendingCreateOf int64
}

func (l *Loop) newItemState(rb *v1alpha1.RegionalBalancer) *itemState {
	s := &itemState{}
	if rb.Status.Generation != 0 && rb.Status.Applied == nil {
		// An earlier process started on this balancer, and may have died during a create.
		// Its settings are not known, so any edit may have come after it.
		s.pendingCreateUntil, s.pendingCreateOf = l.started.Add(l.Timeout), 1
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

// followUp shortens the wait after a successful call, in which zero is for ever, if the driver asks to be called again.
func (s *itemState) followUp(o providers.Outcome, wait time.Duration) time.Duration {
	if s.refreshes = o.Refresh > 0; s.refreshes {
		wait = sooner(wait, o.Refresh)
	}
	if !o.HealthUnknown {
		s.healthUnknownSince = time.Time{}
		return wait
	}
	s.healthUnknownSince = cmp.Or(s.healthUnknownSince, time.Now())
	return sooner(wait, min(max(time.Since(s.healthUnknownSince)/2, time.Second), maxBackoff))
}
