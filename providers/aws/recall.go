package aws

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// A full read of an NLB takes nine requests for two ports, and new listings of the whole region. Most calls need less:
// those that go on with a build, change only the targets, or wait for health, and most resyncs. They run the same steps
// on what the last call left, updated from the listings that the region has anyway. Target health is read each time,
// and the tags before the first write.

const (
	// fullReadEvery and fullReadAfter say which resyncs read everything. At the default of one resync a minute, drift
	// in a listener or an attribute goes unseen for at most five minutes.
	fullReadEvery = 5
	fullReadAfter = 4 * time.Minute
)

// snapshot is an NLB and its parts as a call has left them.
type snapshot struct {
	spec providers.Spec
	// lb is nil if only the security group exists yet. Its tags are nil until AWS has shown them.
	lb           *balancer
	targetGroups []*targetGroup
	groups       []*securityGroup
	details      *details
	// unsettled is set if the call had to wait, or some target was not healthy or about to go.
	unsettled bool
	// resyncs counts those since the last full read.
	resyncs int
}

// expectedWait is an error of KindWorking after which the next call can go on from the snapshot. Any other error may
// come from an outdated read.
type expectedWait struct{ error }

func (e expectedWait) Unwrap() error { return e.error }

func expectWait(after time.Duration, format string, args ...any) error {
	return expectedWait{providers.Working(after, format, args...)}
}

// doubt records that the next call must read everything, unless err is nil or only asks for patience.
func (op *operation) doubt(err error) {
	_, expected := errors.AsType[expectedWait](err)
	op.doubted = op.doubted || err != nil && !expected && !engine.IsKind(err, providers.KindThrottled)
}

// TryDefer also looks at the errors that the engine drops, since it keeps only one.
func (op *operation) TryDefer(err error) error {
	op.doubt(err)
	return op.Call.TryDefer(err)
}

// remember leaves a snapshot for the next call. A shared NLB keeps its reads for each member instead.
func (op *operation) remember(err error) {
	switch op.doubt(err); {
	case op.doubted || op.plan == nil || op.plan.shared() || op.plan.classic != nil:
		op.Memory.snapshot = nil
		return
	case !op.discovered:
		return
	}
	last := op.Memory.last
	s := &snapshot{
		spec: op.Spec, lb: op.lb, details: op.details.settings(), resyncs: op.resyncs,
		unsettled: err != nil || op.Deferred() != nil || last.Healthy < last.Targets || last.Standby > 0,
	}
	if s.lb == nil {
		s.lb = op.unverified
	}
	if op.Spec.Routine && op.recalled && err == nil {
		s.resyncs++
	}
	if err == nil && !op.recalled {
		op.dropUnusedAttributes()
	}
	for _, g := range op.ownTargetGroups {
		kept := *g
		kept.targets = nil
		s.targetGroups = append(s.targetGroups, &kept)
	}
	for _, g := range op.ownGroups {
		if e, _ := op.securityGroups.Get(g.id); reflect.DeepEqual(*g, e.Value) {
			g = &e.Value // Shares the listing's maps.
		}
		s.groups = append(s.groups, g)
	}
	op.Memory.snapshot = s
}

// serves reports whether a call for the spec may begin with the snapshot. One that has no change to make or to follow,
// and is no resync, can only be asking about drift.
func (s *snapshot) serves(spec providers.Spec) bool {
	if s == nil || !reflect.DeepEqual(withoutTargets(s.spec), withoutTargets(spec)) {
		return false
	}
	age := time.Since(s.details.oldest)
	switch {
	case s.lb == nil || s.lb.tags == nil:
		return spec.ID == s.spec.ID && age < resumeWithin
	case spec.ID != s.lb.arn:
		return false
	case spec.Routine:
		return s.resyncs+1 < fullReadEvery && age < fullReadAfter
	}
	return age < maxCacheAge && (s.unsettled || s.hasOtherTargets(spec))
}

func (s *snapshot) hasOtherTargets(spec providers.Spec) bool {
	return !slices.Equal(s.spec.Targets, spec.Targets) || !slices.Equal(s.spec.Unplaced, spec.Unplaced) ||
		!reflect.DeepEqual(s.spec.Endpoints, spec.Endpoints)
}

func withoutTargets(spec providers.Spec) providers.Spec {
	spec.ID, spec.Published = "", false
	spec.Targets, spec.Standby, spec.Unplaced, spec.Endpoints = nil, nil, nil, nil
	return withoutTiming(spec)
}

// recall takes the place of discover, if the snapshot serves and no listing contradicts it.
func (op *operation) recall(ctx context.Context) (ok bool, err error) {
	s := op.Memory.snapshot
	if !op.Serving() || !s.serves(op.Spec) {
		return false, nil
	}
	if op.Spec.Routine {
		err = op.sync(ctx, op.details.since)
	} else {
		err = op.securityGroups.Sync(ctx, time.Now().Add(-maxCacheAge))
	}
	if err == nil && s.lb != nil && s.lb.tags == nil {
		s.lb.tags, err = op.verifyBalancer(ctx, s.lb)
	}
	if err != nil || !op.update(s) {
		return false, err
	}
	op.details.takeSettings(s.details)
	op.recalled, op.resyncs, op.ownTargetGroups = true, s.resyncs, s.targetGroups
	op.ownGroups = each(s.groups, (*securityGroup).clone)
	if s.lb != nil {
		op.candidates = []*balancer{s.lb}
	}
	return true, nil
}

// update replaces the snapshot's parts with those of any listing that began after the last write to them. It returns
// false if such a listing misses a part or shows other tags, or if a target group has lost or gained a listener.
func (op *operation) update(s *snapshot) bool {
	if s.lb != nil && op.balancers.Synced(op.Memory.staleAt) {
		e, listed := op.balancers.Get(s.lb.arn)
		if !listed {
			return false
		}
		s.lb.LoadBalancer = e.Value
	}
	if s.lb != nil && op.tags.differs(s.lb.arn, s.lb.tags) {
		return false
	}
	if op.targetGroups.Synced(op.Memory.staleAt) {
		for i, g := range s.targetGroups {
			e, listed := op.targetGroups.Get(g.arn)
			if !listed || !slices.Equal(e.Value.LoadBalancerArns, g.balancers) {
				return false
			}
			s.targetGroups[i] = newTargetGroup(e.Value, g.tags)
			op.Seen(g.name)
		}
		if s.lb != nil && !s.unsettled {
			op.SeenAll(s.lb.arn) // The groups' balancers stand for the listeners.
		}
	}
	if op.securityGroups.Synced(op.Memory.staleAt) {
		for i, g := range s.groups {
			e, listed := op.securityGroups.Get(g.id)
			if !listed || !maps.Equal(e.Value.tags, g.tags) {
				return false
			}
			s.groups[i] = &e.Value
			op.Seen(ownGroupPart)
		}
	}
	return true
}

// guarded makes each write of the steps wait for confirmOwner.
func (op *operation) guarded(steps []engine.Step) []engine.Step {
	return each(steps, func(step engine.Step) engine.Step {
		return func(ctx context.Context) error { return step(withWriteGuard(ctx, op.confirmOwner)) }
	})
}

// confirmOwner fails unless the balancer and its target groups have had the snapshot's tags during this call.
func (op *operation) confirmOwner(ctx context.Context) error {
	if op.confirmed {
		return nil
	}
	want := map[string]tags{op.lb.arn: op.lb.tags}
	for _, g := range op.ownTargetGroups {
		want[g.arn] = g.tags
	}
	current, err := op.tags.read(ctx, sortedKeys(want), op.readInThisCall)
	if err != nil {
		return err
	}
	if op.confirmed = maps.EqualFunc(want, current, maps.Equal); !op.confirmed {
		return providers.Working(shortWait, "the balancer's tags have changed; reading it again")
	}
	return nil
}

func (op *operation) readInThisCall(e tagEntry) bool { return !e.at.Before(op.began) }

// readAhead sends the reads of a call that changes the targets all at once, so that they take one round trip. It drops
// errors: the step that needs a missing read sends it again.
func (op *operation) readAhead(ctx context.Context) error {
	const mostGroups = 4 // More would empty the request budget in one burst.
	if !op.recalled || len(op.ownTargetGroups) > mostGroups || !op.Memory.snapshot.hasOtherTargets(op.Spec) {
		return nil
	}
	states := make([]targetStates, len(op.ownTargetGroups))
	var reads sync.WaitGroup
	for i, g := range op.ownTargetGroups {
		reads.Go(func() {
			if all, err := op.describeTargetHealth(ctx, g); err == nil {
				states[i] = all
			}
		})
	}
	groups := each(op.ownTargetGroups, func(g *targetGroup) string { return g.arn })
	for _, arns := range [][]string{{op.lb.arn}, groups} {
		reads.Go(func() { _, _ = op.tags.read(ctx, arns, op.readInThisCall) })
	}
	reads.Wait()
	for i, arn := range groups {
		if states[i] != nil {
			op.details.targets[arn] = states[i]
		}
	}
	return nil
}

// knowsInterfaces reports whether reading the balancer's network interfaces would show nothing new.
func (op *operation) knowsInterfaces() bool {
	if op.details.created && op.lb.state() == elbtypes.LoadBalancerStateEnumProvisioning && len(op.lb.interfaces) == 0 {
		return true // They matter only once it is active.
	}
	lags := func(n balancerInterface) bool { return len(without(op.lb.SecurityGroups, n.securityGroups)) > 0 }
	return op.recalled && op.hasAllAddresses() && !slices.ContainsFunc(op.lb.interfaces, lags)
}
