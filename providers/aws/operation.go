package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// operation is one call's work on one balancer.
type operation struct {
	*region
	driver  *driver
	spec    providers.Spec
	plan    *blueprint
	memory  *memory
	details *details
	since   time.Time
	// removing is set in a pass of Delete.
	removing bool

	// What the owner has in AWS, kept in step with the pass's writes.
	lb     *balancer
	groups []*targetGroup
	guards []*securityGroup
	// twins counts further balancers with the owner's tags.
	twins int
	// observed is set once enough was read to report on the balancer.
	observed bool

	vpc, cluster string
	// guard is the balancer's own security group, and extra are the user's.
	guard *securityGroup
	extra []string
	// nodeGroups are the groups of the targets that the pass has looked at, by id.
	nodeGroups map[string]*securityGroup
	// lanes pair each route with its target group.
	lanes []*lane
	// opened is set if this pass added node rules, and unopened if it could not.
	opened, unopened bool
	// narrowed is set once no node rule of the owner's is left that the spec does not want.
	narrowed bool

	// held is why the balancer does not match yet, although the pass went on.
	held     error
	finished bool
	// lulled is set if the pass did nothing but see a lull go on.
	lulled bool
	// shut is set when the balancer was closed because it cannot limit access.
	shut     bool
	warnings []providers.Problem
	changes  []string
}

type step func(context.Context) error

// errDone ends a pass early, with nothing left to do.
var errDone = errors.New("done")

func (d *driver) begin(spec providers.Spec) (*operation, error) {
	r, err := d.region(spec.Owner.Region)
	if err != nil {
		return nil, err
	}
	m := r.memoryOf(spec.Owner)
	p := &operation{region: r, driver: d, spec: spec, memory: m, details: m.details, nodeGroups: map[string]*securityGroup{}}
	if p.details == nil || time.Since(p.details.began) > resumeWithin {
		p.details = newDetails(latest(spec.Since, time.Now().Add(-hintAge)))
	}
	p.since = latest(p.details.since, m.stale)
	return p, nil
}

// serving opens the way from the back: rules and targets come before the
// listener that leads to them, and nothing is taken away until the end.
func (op *operation) serving() []step {
	return []step{
		op.keepLull, op.drawPlan, op.find, op.adopt, op.create, op.discardFailed, op.syncInstances, op.observe, op.finishAdoption, op.shutIfUnguarded,
		op.despite(op.syncTags), op.despite(op.syncGuard), op.despite(op.syncAttributes), op.despite(op.widenFamilies),
		op.despite(op.syncZones), op.syncGroups, op.chooseTargets, op.despite(op.syncNodeRules),
		op.eachLane(op.tuneGroup), op.eachLane(op.register), op.eachLane(op.syncListener), op.eachLane(op.deregister),
		op.despite(op.pruneListeners), op.despite(op.pruneGroups), op.despite(op.narrowFamilies),
		op.despite(op.syncNodeRules), op.despite(op.attachGuards), op.despite(op.pruneGuards), op.awaitActive,
	}
}

func (op *operation) closing() []step {
	return []step{op.find, op.withoutBalancer, op.observe, op.removeTargets, op.removeNodeRules, op.syncTags}
}

// deleting takes the balancer first, since AWS may refuse that, and the tagged
// parts last, so that List shows the set for as long as any of it is left.
func (op *operation) deleting() []step {
	return []step{op.find, op.deleteBalancer, op.deleteParts}
}

func (op *operation) run(ctx context.Context, steps []step) error {
	err := op.api.admit(op.memory.queued && op.spec.Mode == providers.Serve && !op.removing)
	for i := 0; err == nil && i < len(steps); i++ {
		err = steps[i](ctx)
	}
	if op.finished = err == nil || errors.Is(err, errDone); op.finished {
		err = op.held
	}
	op.memory.details = nil
	if isKind(err, providers.KindThrottled) {
		op.memory.details = op.details
	} else if !op.finished || isCode(err, staleCodes...) {
		op.memory.stale = time.Now()
	}
	return err
}

// despite lets the pass go on when a step has to wait for AWS or for the user,
// so that one bad setting does not freeze the targets.
func (op *operation) despite(s step) step {
	return func(ctx context.Context) error { return op.hold(s(ctx)) }
}

func (op *operation) hold(err error) error {
	switch {
	case isKind(err, providers.KindNeedsUser) && !isKind(op.held, providers.KindNeedsUser):
		op.held = err
	case isKind(err, providers.KindNeedsUser), isKind(err, providers.KindWorking):
		op.held = cmp.Or(op.held, err)
	default:
		return err
	}
	return nil
}

func (op *operation) eachLane(s func(context.Context, *lane) error) step {
	return func(ctx context.Context) error {
		for _, l := range op.lanes {
			if err := op.hold(s(ctx, l)); err != nil {
				return err
			}
		}
		return nil
	}
}

// wrote records a write's result, and returns its error.
func (op *operation) wrote(err error, format string, args ...any) error {
	if !isKind(err, providers.KindThrottled) {
		op.memory.stale, op.memory.lull = time.Now(), nil
	}
	if err == nil {
		op.changes = append(op.changes, fmt.Sprintf(format, args...))
	}
	return err
}

func (op *operation) warn(reason, format string, args ...any) {
	op.note(providers.Problemf(reason, format, args...))
}

func (op *operation) note(problems ...providers.Problem) {
	for _, problem := range problems {
		if !slices.Contains(op.warnings, problem) {
			op.warnings = append(op.warnings, problem)
		}
	}
}

func (op *operation) drawPlan(context.Context) error {
	if op.plan = draw(op.spec); len(op.plan.Refusals) > 0 {
		return &providers.Error{Kind: providers.KindNeedsUser, Problem: op.plan.Refusals[0]}
	}
	return nil
}

// clusterTag is the tag with which AWS's tools mark the cluster's subnets and groups.
func (op *operation) clusterTag() string {
	if op.cluster == "" {
		op.cluster = cmp.Or(clusterName.Get(op.settings.Options), op.nodesCluster(), op.spec.Owner.Cluster)
	}
	return clusterTagPrefix + op.cluster
}

// outcome reports the balancer as the pass left it. What an interrupted pass
// did not get to see is taken from the last one, so that status does not flap.
func (op *operation) outcome(err error) providers.Outcome {
	last := op.memory.last
	var out providers.Outcome
	switch {
	case op.lulled:
		out = last
	case op.lb != nil && (op.observed || !routing(op.lb.LoadBalancer)):
		out = op.report()
	case op.lb != nil && last.ID == op.lb.arn, op.lb == nil && !op.finished && (isKind(err, providers.KindThrottled) || isKind(err, providers.KindRetry)):
		out = last
	}
	if !op.finished && out.ID == last.ID {
		out.Warnings, out.Standby, out.Unplaced = last.Warnings, last.Standby, last.Unplaced
	}
	op.memory.last = out
	out.Changes, out.AccessApplied = op.changes, op.accessApplied()
	return out
}

func (op *operation) report() providers.Outcome {
	out := providers.Outcome{Balancer: describe(op.lb.LoadBalancer, op.lb.tags), Warnings: op.warnings}
	out.Addresses = op.addresses()
	out.Targets, out.Healthy = op.countTargets()
	out.Holds = where(op.spec.Reserved, op.holds)
	for _, l := range op.lanes {
		out.Standby, out.Unplaced = max(out.Standby, l.standby), max(out.Unplaced, l.unplaced)
	}
	out.Settling = slices.ContainsFunc(op.groups, func(g *targetGroup) bool {
		// The rules for a draining target go in a later pass.
		return g.members.any(func(m member) bool { return !m.registered() })
	})
	out.Closed = op.shut
	if op.protected() {
		out.Hold = "deletion protection is on: " + liftProtection
	}
	return out
}
