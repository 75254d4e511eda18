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

// pass is one call's work on one balancer.
type pass struct {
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

func (d *driver) begin(spec providers.Spec) (*pass, error) {
	r, err := d.region(spec.Owner.Region)
	if err != nil {
		return nil, err
	}
	m := r.memoryOf(spec.Owner)
	p := &pass{region: r, driver: d, spec: spec, memory: m, details: m.details, nodeGroups: map[string]*securityGroup{}}
	if p.details == nil || time.Since(p.details.began) > resumeWithin {
		p.details = newDetails(latest(spec.Since, time.Now().Add(-hintAge)))
	}
	p.since = latest(p.details.since, m.stale)
	return p, nil
}

// serving opens the way from the back: rules and targets come before the
// listener that leads to them, and nothing is taken away until the end.
func (p *pass) serving() []step {
	return []step{
		p.keepLull, p.drawPlan, p.find, p.adopt, p.create, p.discardFailed, p.syncInstances, p.observe, p.finishAdoption, p.shutIfUnguarded,
		p.despite(p.syncTags), p.despite(p.syncGuard), p.despite(p.syncAttributes), p.despite(p.widenFamilies),
		p.despite(p.syncZones), p.syncGroups, p.chooseTargets, p.despite(p.syncNodeRules),
		p.eachLane(p.tuneGroup), p.eachLane(p.register), p.eachLane(p.syncListener), p.eachLane(p.deregister),
		p.despite(p.pruneListeners), p.despite(p.pruneGroups), p.despite(p.narrowFamilies),
		p.despite(p.syncNodeRules), p.despite(p.attachGuards), p.despite(p.pruneGuards), p.awaitActive,
	}
}

func (p *pass) closing() []step {
	return []step{p.find, p.withoutBalancer, p.observe, p.removeTargets, p.removeNodeRules, p.syncTags}
}

// deleting takes the balancer first, since AWS may refuse that, and the tagged
// parts last, so that List shows the set for as long as any of it is left.
func (p *pass) deleting() []step {
	return []step{p.find, p.deleteBalancer, p.deleteParts}
}

func (p *pass) run(ctx context.Context, steps []step) error {
	err := p.api.admit(p.memory.queued && p.spec.Mode == providers.Serve && !p.removing)
	for i := 0; err == nil && i < len(steps); i++ {
		err = steps[i](ctx)
	}
	if p.finished = err == nil || errors.Is(err, errDone); p.finished {
		err = p.held
	}
	p.memory.details = nil
	if isKind(err, providers.KindThrottled) {
		p.memory.details = p.details
	} else if !p.finished || isCode(err, staleCodes...) {
		p.memory.stale = time.Now()
	}
	return err
}

// despite lets the pass go on when a step has to wait for AWS or for the user,
// so that one bad setting does not freeze the targets.
func (p *pass) despite(s step) step {
	return func(ctx context.Context) error { return p.hold(s(ctx)) }
}

func (p *pass) hold(err error) error {
	switch {
	case isKind(err, providers.KindNeedsUser) && !isKind(p.held, providers.KindNeedsUser):
		p.held = err
	case isKind(err, providers.KindNeedsUser), isKind(err, providers.KindWorking):
		p.held = cmp.Or(p.held, err)
	default:
		return err
	}
	return nil
}

func (p *pass) eachLane(s func(context.Context, *lane) error) step {
	return func(ctx context.Context) error {
		for _, l := range p.lanes {
			if err := p.hold(s(ctx, l)); err != nil {
				return err
			}
		}
		return nil
	}
}

// wrote records a write's result, and returns its error.
func (p *pass) wrote(err error, format string, args ...any) error {
	if !isKind(err, providers.KindThrottled) {
		p.memory.stale, p.memory.lull = time.Now(), nil
	}
	if err == nil {
		p.changes = append(p.changes, fmt.Sprintf(format, args...))
	}
	return err
}

func (p *pass) warn(reason, format string, args ...any) {
	p.note(providers.Problemf(reason, format, args...))
}

func (p *pass) note(problems ...providers.Problem) {
	for _, problem := range problems {
		if !slices.Contains(p.warnings, problem) {
			p.warnings = append(p.warnings, problem)
		}
	}
}

func (p *pass) drawPlan(context.Context) error {
	if p.plan = draw(p.spec); len(p.plan.Refusals) > 0 {
		return &providers.Error{Kind: providers.KindNeedsUser, Problem: p.plan.Refusals[0]}
	}
	return nil
}

// clusterTag is the tag with which AWS's tools mark the cluster's subnets and groups.
func (p *pass) clusterTag() string {
	if p.cluster == "" {
		p.cluster = cmp.Or(clusterName.Get(p.settings.Options), p.nodesCluster(), p.spec.Owner.Cluster)
	}
	return clusterTagPrefix + p.cluster
}

// outcome reports the balancer as the pass left it. What an interrupted pass
// did not get to see is taken from the last one, so that status does not flap.
func (p *pass) outcome(err error) providers.Outcome {
	last := p.memory.last
	var out providers.Outcome
	switch {
	case p.lulled:
		out = last
	case p.lb != nil && (p.observed || !routing(p.lb.LoadBalancer)):
		out = p.report()
	case p.lb != nil && last.ID == p.lb.arn, p.lb == nil && !p.finished && (isKind(err, providers.KindThrottled) || isKind(err, providers.KindRetry)):
		out = last
	}
	if !p.finished && out.ID == last.ID {
		out.Warnings, out.Standby, out.Unplaced = last.Warnings, last.Standby, last.Unplaced
	}
	p.memory.last = out
	out.Changes, out.AccessApplied = p.changes, p.accessApplied()
	return out
}

func (p *pass) report() providers.Outcome {
	out := providers.Outcome{Balancer: describe(p.lb.LoadBalancer, p.lb.tags), Warnings: p.warnings}
	out.Addresses = p.addresses()
	out.Targets, out.Healthy = p.countTargets()
	out.Holds = where(p.spec.Reserved, p.holds)
	for _, l := range p.lanes {
		out.Standby, out.Unplaced = max(out.Standby, l.standby), max(out.Unplaced, l.unplaced)
	}
	out.Settling = slices.ContainsFunc(p.groups, func(g *targetGroup) bool {
		// The rules for a draining target go in a later pass.
		return g.members.any(func(m member) bool { return !m.registered() })
	})
	out.Closed = p.shut
	if p.protected() {
		out.Hold = "deletion protection is on: " + liftProtection
	}
	return out
}
