package aws

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// operation is one call's work on one balancer.
type operation struct {
	*engine.Call[memory]
	*region
	driver  *driver
	plan    *balancerPlan
	details *details
	// since is the oldest listing that the call may use.
	began, since time.Time

	// What the owner has in AWS. The operation's writes update these. ownGroups are security groups.
	lb              *balancer
	ownTargetGroups []*targetGroup
	ownGroups       []*securityGroup
	// candidates are the balancers that may be the owner's, the likeliest first.
	candidates []*balancer
	// unverified is a balancer that a create has returned, and whose tags AWS has not shown yet.
	unverified *balancer
	// discovered is set once the parts above are known, and recalled if they come from the snapshot. Their tags are
	// then confirmed before the first write. doubted is set if the next call must not rely on them.
	discovered, recalled, confirmed, doubted bool
	// resyncs is as in the snapshot.
	resyncs int
	// observed is set once enough was read to report on the balancer.
	observed bool

	vpc, cluster string
	// ownGroup is the security group that spanlb keeps on the balancer. userGroupIDs are those that the annotations
	// name, once userGroupsFound is set.
	ownGroup        *securityGroup
	userGroupIDs    []string
	userGroupsFound bool
	// nodeGroups are the targets' security groups that the operation has used so far, by id.
	nodeGroups map[string]*securityGroup
	// ports has an entry for each port of the plan that has a target group.
	ports []*portState
	// members is for a shared balancer, by the plans of its services.
	members map[*balancerPlan]*member
	// nodeRulesAdded is set if this operation added node rules, and nodeRulesMissing if it could not add them all.
	nodeRulesAdded, nodeRulesMissing bool
	// nodeRulesPruned is set once all of the owner's unwanted node rules are removed.
	nodeRulesPruned bool
	// moves counts the changes that moved the balancer into the backend group. They repair no drift.
	moves int

	// skipped is set if the operation ended early because of a match, and waitsForTurn if awaitTurn ended it.
	skipped, waitsForTurn bool
	// keepsCreateTurn is set if the next call is to create the balancer.
	keepsCreateTurn bool
	// resolved is set once DNS was asked for a Classic Load Balancer's addresses.
	resolved bool
	// closed is set when the balancer was closed because it cannot limit access.
	closed bool
}

func (d *driver) start(call *engine.Call[memory]) (engine.Operation[*balancer], error) {
	r, err := d.region(call.Spec.Owner.Region)
	if err != nil {
		return nil, err
	}
	if call.Deleting {
		// Only a new listing can show that everything is gone, so that of a throttled call is not reused.
		call.Spec.Since = time.Now()
		call.Memory.staleAt = call.Spec.Since
	}
	if !call.Serving() {
		call.Memory.members = nil
	}
	op := &operation{
		Call: call, region: r, driver: d, details: call.Memory.details, nodeGroups: map[string]*securityGroup{},
		members: map[*balancerPlan]*member{}, began: time.Now(),
	}
	if op.details == nil || time.Since(op.details.began) > resumeWithin {
		op.details = newDetails(latest(call.Spec.Since, time.Now().Add(-maxCacheAge)))
	}
	op.since = latest(op.details.since, call.Memory.staleAt)
	return op, nil
}

func (op *operation) Begin(ctx context.Context) error {
	if op.Serving() {
		skip := op.skipWhileProvisioning
		if op.expectsClassic() {
			skip = op.refreshAddresses
		}
		if err := skip(ctx); err != nil {
			return err
		}
		if op.plan = newPlan(op.Spec); len(op.plan.Refusals) > 0 {
			return &providers.Error{Kind: providers.KindNeedsUser, Problem: op.plan.Refusals[0]}
		}
	}
	if err := op.awaitTurn(); err != nil {
		op.waitsForTurn = true
		return err
	}
	recalled, err := op.recall(ctx)
	if !recalled && err == nil {
		err = op.discover(ctx)
	}
	op.discovered = err == nil
	if engine.HasReason(err, providers.ReasonOtherInstall) {
		// If only a part belongs to the other install, Report must still describe the owner's balancer.
		op.lb = first(op.candidates, func(b *balancer) bool { return op.owns(b.tags) })
	}
	return err
}

// Steps adds rules and targets before the listener that sends traffic to them, and removes nothing until the end.
// Only the ports that a shared balancer's members have given up go first.
func (op *operation) Steps() []engine.Step {
	switch {
	case !op.Serving():
		return []engine.Step{op.observe, op.removeTargets, op.removeNodeRules, op.syncTags, op.sweepTargetGroups}
	case (op.lb.classic != nil) != (op.plan.classic != nil):
		return []engine.Step{op.refuseOtherKind}
	case op.lb.classic != nil:
		return op.classicSteps()
	}
	try := func(step engine.Step) engine.Step {
		return func(ctx context.Context) error { return op.TryDefer(step(ctx)) }
	}
	steps := []engine.Step{
		op.discardFailed, op.readAhead, op.syncInstances, op.reuseReads, op.observe, op.finishAdoption,
		op.closeIfTooOpen, try(op.syncTags), op.releasePorts, try(op.syncOwnGroup),
		try(op.syncAttributes), try(op.enableIPv6), try(op.syncZones),
		op.syncTargetGroups, op.chooseTargets, try(op.syncNodeRules),
		op.eachPort(op.configureTargetGroup), op.eachPort(op.register), op.eachPort(op.syncListener),
		op.eachPort(op.deregister),
		try(op.pruneListeners), try(op.pruneTargetGroups), try(op.disableIPv6),
		try(op.syncNodeRules), try(op.syncAttachedGroups), try(op.pruneOwnGroups), op.awaitActive,
	}
	if op.recalled {
		return op.guarded(steps)
	}
	return steps
}

// waitsForAWSOrUser picks the errors after which the other steps can still run.
func waitsForAWSOrUser(err error) bool {
	return engine.IsKind(err, providers.KindNeedsUser) || engine.IsKind(err, providers.KindWorking)
}

func (op *operation) End(err error) error {
	op.endTurn(err)
	if op.waitsForTurn {
		return err
	}
	if !op.skipped {
		op.remember(err)
	}
	op.Memory.details = nil
	switch {
	case engine.IsKind(err, providers.KindThrottled):
		op.Memory.details = op.details
	case err != nil, isCode(op.Deferred(), staleCodes...):
		op.Memory.staleAt = time.Now()
	case op.Deleting:
		op.mu.Lock()
		defer op.mu.Unlock()
		delete(op.neededRules, ruleDescription(op.Spec.Owner))
	}
	return err
}

func (op *operation) eachPort(s func(context.Context, *portState) error) engine.Step {
	return func(ctx context.Context) error {
		for _, p := range op.ports {
			if err := op.deferFor(p.service, s(ctx, p)); err != nil {
				return err
			}
		}
		return nil
	}
}

// wrote records a write for the Outcome, and returns its error. Unless the write was throttled, it may have taken
// effect, so the shared listings are out of date.
func (op *operation) wrote(err error, format string, args ...any) error {
	if !engine.IsKind(err, providers.KindThrottled) {
		op.Memory.staleAt = time.Now()
	}
	return op.wroteTargets(err, format, args...)
}

// wroteTargets is wrote for a change of a target group's targets, which no listing shows.
func (op *operation) wroteTargets(err error, format string, args ...any) error {
	if op.doubt(err); !engine.IsKind(err, providers.KindThrottled) {
		op.Memory.match = nil
	}
	if err == nil {
		op.Changed(format, args...)
	}
	return err
}

// clusterTag is the tag with which AWS's tools mark the cluster's subnets and groups.
func (op *operation) clusterTag() string {
	if op.cluster == "" {
		op.cluster = cmp.Or(clusterName.Get(op.settings.Options), op.nodesCluster(), op.Spec.Owner.Cluster)
	}
	return clusterTagPrefix + op.cluster
}

// Report describes the balancer as the operation left it. If the operation ended before it could read something, the
// last outcome is used for that, so that the status does not flap.
func (op *operation) Report(err error) providers.Outcome {
	last := op.Memory.last
	if !op.skipped {
		last.Members = nil // They may have been other members.
	}
	var out providers.Outcome
	switch {
	case op.skipped:
		out = last
	case op.lb != nil && (op.observed || !isActive(op.lb.LoadBalancer)):
		out = op.describeBalancer()
		if op.observed && op.plan != nil && op.plan.shared() {
			out.Members = op.reportMembers(err != nil)
			for _, m := range out.Members {
				out.Healthy = max(out.Healthy, m.Healthy) // For awaitTurn: the balancer carries traffic.
			}
		}
	case op.lb != nil && last.ID == op.lb.id(),
		op.lb == nil && isClassicID(last.ID) && engine.HasReason(err, providers.ReasonUnauthorized),
		op.lb == nil && (engine.IsKind(err, providers.KindThrottled) || engine.IsKind(err, providers.KindRetry)):
		out = last
	}
	if err != nil && out.ID == last.ID {
		out.Warnings, out.Standby, out.Unplaced = last.Warnings, last.Standby, last.Unplaced
	}
	op.Memory.last = out
	out.AccessApplied, out.Deferred = op.accessApplied(op.plan), op.moves
	op.addResolved(&out)
	return out
}

func (op *operation) describeBalancer() providers.Outcome {
	out := providers.Outcome{Balancer: describe(op.lb.LoadBalancer, op.lb.tags), Warnings: op.Warnings}
	if op.lb.classic == nil {
		out.Addresses = op.addresses()
	}
	serving := op.servingGroups()
	out.Targets, out.Healthy = op.countTargets(serving, len(serving) >= len(op.listeners()))
	op.describeTargets(&out, op.Spec.Endpoints, op.ports, op.groupsOfTargets())
	out.Holds = where(op.Spec.Reserved, op.holds)
	if op.protected() {
		out.Hold = "deletion protection is on: " + protectionAdvice
	}
	return out
}

// describeTargets fills in what an Outcome says about one Service's targets, besides their number.
func (op *operation) describeTargets(
	out *providers.Outcome, endpoints []providers.Endpoint, ports []*portState, groups []*targetGroup,
) {
	out.HealthyEndpoints = op.healthyEndpoints(endpoints, ports)
	for _, p := range ports {
		out.Standby, out.Unplaced = max(out.Standby, p.standby), max(out.Unplaced, p.unplaced)
	}
	out.Settling = slices.ContainsFunc(groups, func(g *targetGroup) bool {
		// A later call removes the node rules of a draining target.
		return g.targets.any(func(s targetState) bool { return !s.registered() })
	})
	out.Closed = op.closed
}
