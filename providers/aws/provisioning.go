package aws

import (
	"context"
	"reflect"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const (
	// fullReadInterval is how often all parts of a Classic Load Balancer are read while its name does not resolve.
	fullReadInterval = time.Minute
	// AWS takes two minutes or more to provision an NLB. Between these ages, its state is read less and less often. An
	// emulator is done before the first.
	slowPollsFrom, slowPollsUntil = 10 * time.Second, 2 * time.Minute
	slowestPoll                   = 30 * time.Second
)

// match records that all parts matched the spec, and that only AWS has work left. Provisioning takes minutes. If each
// call read every part, a few new balancers would spend the request budget that the region's serving balancers need.
type match struct {
	spec providers.Spec
	at   time.Time
}

func (m *match) isOf(spec providers.Spec) bool {
	return m != nil && reflect.DeepEqual(m.spec, withoutTiming(spec))
}

// recordMatch records a match if the operation had nothing to write and no error.
func (op *operation) recordMatch() {
	if op.Deferred() == nil && len(op.Changes) == 0 {
		op.Memory.match = &match{spec: withoutTiming(op.Spec), at: time.Now()}
	}
}

func provisioning(wait time.Duration) error {
	return expectWait(wait, "AWS is provisioning the balancer")
}

// awaitProvisioning is the last step for a balancer that is not active yet. The call's own writes are not read back,
// since the steps run again before it is published.
func (op *operation) awaitProvisioning() error {
	if op.Deferred() == nil {
		op.Memory.match = &match{spec: withoutTiming(op.Spec), at: time.Now()}
		op.Memory.match.spec.ID = op.lb.id()
	}
	op.Memory.provisioningSince = value(op.lb.CreatedTime)
	return op.TryDefer(provisioning(longWait))
}

// skipWhileProvisioning ends the operation early if the spec is unchanged and the region's shared listing shows that
// the balancer is still provisioning.
func (op *operation) skipWhileProvisioning(ctx context.Context) error {
	match := op.Memory.match
	if match == nil {
		return nil
	}
	since := op.since
	if age := time.Since(op.Memory.provisioningSince); age > slowPollsFrom && age < slowPollsUntil {
		since = earliest(since, latest(op.Memory.staleAt, time.Now().Add(-min(age*2/3, slowestPoll))))
	}
	if err := op.balancers.Sync(ctx, since); err != nil {
		return err
	}
	e, _ := op.balancers.Get(op.Memory.last.ID)
	if value(e.Value.State).Code == elbtypes.LoadBalancerStateEnumProvisioning && match.isOf(op.Spec) &&
		time.Since(match.at) < fullReadAfter {
		op.skipped = true
		// Count from the listing, which may be another call's.
		op.Defer(provisioning(longWait - time.Since(e.Seen)%longWait))
		return engine.ErrDone
	}
	op.Memory.match = nil
	return nil
}

func withoutTiming(spec providers.Spec) providers.Spec {
	spec.Since, spec.Routine, spec.WatchHealth = time.Time{}, false, false
	spec.Members = each(spec.Members, withoutTiming)
	return spec
}
