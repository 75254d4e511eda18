package aws

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/smithy-go"

	"github.com/spanlb/spanlb/providers"
)

const targetBatch = 200

// invalidTargetCodes are those of an NLB and of a Classic Load Balancer.
var invalidTargetCodes = []string{"InvalidTarget", "InvalidInstance"}

// target is an instance id or a Pod's address, with a port.
type target struct {
	id   string
	port int32
}

func (t target) String() string { return strings.TrimSuffix(t.id+":"+portText(t.port), ":0") }

// groupsOfTargets returns the owner's target groups, or the one that stands for a Classic Load Balancer's instances.
func (op *operation) groupsOfTargets() []*targetGroup {
	if op.lb.classic != nil {
		return []*targetGroup{op.lb.classic.instances}
	}
	return op.ownTargetGroups
}

// targetState is a target's health and zone in a target group. The zero value means that it is not in the group.
type targetState struct {
	state elbtypes.TargetHealthStateEnum
	zone  string
}

type targetStates map[target]targetState

func (s targetState) healthy() bool { return s.state == elbtypes.TargetHealthStateEnumHealthy }

// registered is false for a target that is draining, although AWS still lists it.
func (s targetState) registered() bool {
	return s.state != "" && s.state != elbtypes.TargetHealthStateEnumDraining
}

func sortedTargets[V any](m map[target]V) []target {
	return slices.SortedFunc(maps.Keys(m), func(a, b target) int {
		return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.port, b.port))
	})
}

func (op *operation) readTargets(ctx context.Context, g *targetGroup) (targetStates, error) {
	return readOnce(op.details.targets, g.arn, func() (targetStates, error) { return op.describeTargetHealth(ctx, g) })
}

func (r *region) describeTargetHealth(ctx context.Context, g *targetGroup) (targetStates, error) {
	out, err := r.api.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &g.arn})
	all := targetStates{}
	for _, d := range value(out).TargetHealthDescriptions {
		t, health := value(d.Target), value(d.TargetHealth)
		s := targetState{state: health.State, zone: value(t.AvailabilityZone)}
		switch {
		case health.Reason == elbtypes.TargetHealthReasonEnumNotRegistered:
			continue
		case health.Reason == elbtypes.TargetHealthReasonEnumDeregistrationInProgress:
			s.state = elbtypes.TargetHealthStateEnumDraining
		case health.Reason == elbtypes.TargetHealthReasonEnumNotInUse && len(g.balancers) == 0:
			// Its checks begin when the group gets a listener.
			s.state = elbtypes.TargetHealthStateEnumInitial
		case s.state == elbtypes.TargetHealthStateEnumUnhealthy && g.uncheckable():
			s.state = elbtypes.TargetHealthStateEnumHealthy
		}
		all[target{value(t.Id), value(t.Port)}] = s
	}
	return all, err
}

// uncheckable reports whether a group's health check is meaningless, because it uses TCP on a UDP port. It then fails
// on every target, and AWS sends traffic to them all.
func (g *targetGroup) uncheckable() bool {
	return g.protocol == elbtypes.ProtocolEnumUdp && g.kind == elbtypes.TargetTypeEnumIp && g.check.port == trafficPort
}

func (op *operation) register(ctx context.Context, p *portState) error {
	if p.service.spec.KeepClosed && !op.accessApplied(p.service) {
		return providers.Working(shortWait, "waiting for the balancer's access to be restricted")
	}
	g := p.group
	add := where(sortedTargets(p.want), func(t target) bool { return !g.targets[t].registered() })
	room, postponed := op.roomFor(p), false
	add = where(add, func(t target) bool {
		if _, draining := g.targets[t]; draining {
			return true
		}
		room--
		postponed = postponed || room < 0
		return room >= 0
	})
	var rejected []target
	for batch := range slices.Chunk(add, targetBatch) {
		bad, err := op.registerSome(ctx, p, batch)
		if err != nil {
			return err
		}
		rejected = append(rejected, bad...)
	}
	if len(rejected) > 0 {
		op.warnFor(p.service, providers.Problemf(providers.ReasonNodeSkipped, "skipped %s: AWS rejects it as a "+
			"target; it must be running, in the balancer's VPC, and have a primary address of the target group's "+
			"family", p.names(rejected)))
		op.instances.Expire()
	}
	for _, t := range rejected {
		delete(p.want, t)
	}
	if len(rejected) > 0 {
		clear(p.retained)
		p.retainOldTargets()
	}
	if postponed {
		p.makeRoom(op.targetLimit(p))
		return providers.Working(longWait, "the balancer's quota of targets is full until old ones have drained")
	}
	return nil
}

// makeRoom retains old targets up to half of the limit only. Otherwise they would keep new ones from being registered.
func (p *portState) makeRoom(limit int) {
	old := sortedTargets(p.retained)
	for _, t := range old[min(len(old), limit/2):] {
		delete(p.retained, t)
	}
}

// registerSome registers a batch, and returns the targets that AWS rejects. One invalid target fails the whole request,
// so it tries again without those that the error names, or else with each half of the batch.
func (op *operation) registerSome(ctx context.Context, p *portState, batch []target) ([]target, error) {
	if len(batch) == 0 {
		return nil, nil
	}
	err := op.sendRegister(ctx, p, batch)
	if err == nil {
		for _, t := range batch {
			p.group.targets[t] = targetState{state: elbtypes.TargetHealthStateEnumInitial, zone: p.want[t].zone}
		}
		return nil, nil
	}
	invalid := targetsNamedIn(err, batch)
	switch {
	case len(invalid) > 0 && (isCode(err, invalidTargetCodes...) || isCode(err, "ValidationError")):
		more, err := op.registerSome(ctx, p, where(batch, func(t target) bool { return !slices.Contains(invalid, t) }))
		return append(invalid, more...), err
	case !isCode(err, invalidTargetCodes...):
		return nil, err
	case len(batch) == 1:
		return batch, nil
	}
	left, err := op.registerSome(ctx, p, batch[:len(batch)/2])
	if err != nil {
		return nil, err
	}
	right, err := op.registerSome(ctx, p, batch[len(batch)/2:])
	return slices.Concat(left, right), err
}

func (op *operation) sendRegister(ctx context.Context, p *portState, batch []target) error {
	if op.lb.classic != nil {
		_, err := op.api.classic.RegisterInstancesWithLoadBalancer(ctx, &clb.RegisterInstancesWithLoadBalancerInput{
			LoadBalancerName: op.lb.LoadBalancerName, Instances: each(batch, target.instance),
		})
		return op.wrote(err, "added targets %s", p.names(batch))
	}
	_, err := op.api.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: &p.group.arn, Targets: each(batch,
		func(t target) elbtypes.TargetDescription { return t.description(p.want[t].zone) })})
	return op.wroteTargets(err, "added targets %s to port %d", p.names(batch), p.Port.Port)
}

// targetsNamedIn returns the targets that AWS's message names.
func targetsNamedIn(err error, batch []target) []target {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return nil
	}
	words := strings.FieldsFunc(api.ErrorMessage(), func(r rune) bool { return strings.ContainsRune(` ,'"[]`, r) })
	return where(batch, func(t target) bool { return slices.Contains(words, t.id) })
}

func (t target) description(zone string) elbtypes.TargetDescription {
	d := elbtypes.TargetDescription{Id: &t.id, Port: optional(t.port)}
	if zone == allZones {
		d.AvailabilityZone = &zone
	}
	return d
}

func (p *portState) names(list []target) string {
	return joinNames(each(list, func(t target) string { return p.want[t].name }))
}

func (op *operation) deregister(ctx context.Context, p *portState) error {
	if s := p.service; len(p.want) == 0 && s.spec.Published && !s.pods && len(s.spec.Targets) > 0 {
		// None of the wanted nodes could be registered. Keep the old targets, so that the balancer is not empty.
		return nil
	}
	err := op.deregisterWhere(ctx, p.group, func(t target) bool {
		_, wanted := p.want[t]
		return !wanted && !p.retained[t]
	})
	if err == nil && len(p.retained) > 0 {
		return expectWait(shortWait, "old targets serve until AWS has checked the new ones")
	}
	return err
}

func (op *operation) deregisterWhere(ctx context.Context, g *targetGroup, unwanted func(target) bool) error {
	remove := where(sortedTargets(g.targets), func(t target) bool { return g.targets[t].registered() && unwanted(t) })
	for batch := range slices.Chunk(remove, targetBatch) {
		if err := op.deregisterSome(ctx, g, batch); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) deregisterSome(ctx context.Context, g *targetGroup, batch []target) (err error) {
	if op.lb.classic != nil {
		_, err = op.api.classic.DeregisterInstancesFromLoadBalancer(ctx, &clb.DeregisterInstancesFromLoadBalancerInput{
			LoadBalancerName: op.lb.LoadBalancerName, Instances: each(batch, target.instance),
		})
	} else {
		_, err = op.api.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &g.arn, Targets: each(batch,
			func(t target) elbtypes.TargetDescription { return t.description(g.targets[t].zone) })})
	}
	if isCode(err, invalidTargetCodes...) && len(batch) > 1 {
		if err := op.deregisterSome(ctx, g, batch[:len(batch)/2]); err != nil {
			return err
		}
		return op.deregisterSome(ctx, g, batch[len(batch)/2:])
	}
	// A target that AWS no longer knows is as good as removed.
	names := joinNames(each(batch, target.String))
	if err = op.wroteTargets(except(err, invalidTargetCodes...), "removed targets %s", names); err != nil {
		return err
	}
	for _, t := range batch {
		g.targets[t] = targetState{state: elbtypes.TargetHealthStateEnumDraining, zone: g.targets[t].zone}
	}
	return nil
}

// removeTargets empties every group of the owner's.
func (op *operation) removeTargets(ctx context.Context) error {
	for _, g := range op.groupsOfTargets() {
		if err := op.deregisterWhere(ctx, g, func(target) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

// countTargets counts the nodes or Pods, and those that are healthy in every group. A node that still serves on its old
// nodePort counts as healthy. None does unless the groups are complete, that is, every port has one.
func (op *operation) countTargets(groups []*targetGroup, complete bool) (total, healthy int) {
	healthyIn := map[string]int{}
	for _, g := range groups {
		ok := map[string]bool{}
		for t, s := range g.targets {
			if s.registered() {
				ok[t.id] = ok[t.id] || s.healthy()
			}
		}
		for id, good := range ok {
			if healthyIn[id] += 0; good {
				healthyIn[id]++
			}
		}
	}
	if len(groups) == 0 || !complete || !isActive(op.lb.LoadBalancer) {
		return len(healthyIn), 0
	}
	differs := func(g *targetGroup) bool { return g.kind != groups[0].kind || g.family != groups[0].family }
	if slices.ContainsFunc(groups, differs) {
		return countMixedGroups(groups)
	}
	for _, n := range healthyIn {
		if n == len(groups) {
			healthy++
		}
	}
	return len(healthyIn), healthy
}

// countMixedGroups is for groups whose targets cannot be matched by id, such as instances and Pods. It returns the most
// registered targets and the fewest healthy ones of any group.
func countMixedGroups(groups []*targetGroup) (total, healthy int) {
	count := func(is func(targetState) bool) []int {
		return each(groups, func(g *targetGroup) int { return len(where(slices.Collect(maps.Values(g.targets)), is)) })
	}
	return slices.Max(count(targetState.registered)), slices.Min(count(targetState.healthy))
}
