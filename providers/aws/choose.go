package aws

import (
	"context"
	"net/netip"
	"slices"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/targets"
	"github.com/spanlb/spanlb/regions"
)

// allZones is the zone of an ip target outside the VPC.
const allZones = "all"

// backend is what is known of a wanted target.
type backend struct {
	// name is for messages: the node's name, or the Pod's address.
	name string
	// zone is set for ip targets.
	zone string
	// groups are the security groups in front of it, or nil if they are unknown.
	groups []string
}

// targetLimit is each group's share of the balancer's quota.
func (op *operation) targetLimit() int {
	return max(1, maxTargets.Get(op.settings.Options)/len(op.plan.routes))
}

func (op *operation) chooseTargets(ctx context.Context) error {
	if op.plan.pods {
		if err := op.syncInterfaces(ctx); err != nil {
			return err
		}
	}
	for _, l := range op.lanes {
		l.want, l.linger = map[target]backend{}, map[target]bool{}
		if op.plan.pods {
			op.choosePods(l)
		} else {
			op.chooseNodes(l)
		}
		l.chooseLingering()
	}
	return nil
}

func (op *operation) chooseNodes(l *lane) {
	// A node counts as healthy only on the port that the route has now.
	current := map[string]bool{}
	for t, m := range l.group.members {
		if m.registered() {
			current[t.id] = current[t.id] || (t.port == l.NodePort && m.healthy())
		}
	}
	choice := targets.Choose(op.Spec, targets.Cloud[string]{
		Current: current, Limit: op.targetLimit(),
		Key: func(n *regions.Node) (string, error) { return op.targetID(n, current) },
	})
	op.Warn(choice.Warnings...)
	l.standby, l.unplaced = choice.Standby, choice.Unplaced
	standby := make(map[*regions.Node]bool, len(op.Spec.Standby))
	for _, n := range op.Spec.Standby {
		standby[n] = true
	}
	for _, n := range op.Spec.Targets {
		delete(standby, n)
	}
	leaving := func(t targets.Target[string]) bool { return standby[t.Node] }
	successors := slices.ContainsFunc(choice.Want, func(t targets.Target[string]) bool { return !leaving(t) })
	for _, chosen := range choice.Want {
		t := target{chosen.Key, l.NodePort}
		if _, present := current[t.id]; present && successors && leaving(chosen) && !l.group.members[t].registered() {
			// It is on its way out, so it serves on the old port or not at all.
			continue
		}
		e, _ := op.instances.Get(t.id)
		l.want[t] = backend{name: chosen.String(), groups: e.Value.groups}
	}
}

// syncInterfaces lists what is needed to place Pods, and again if the listing predates one.
func (op *operation) syncInterfaces(ctx context.Context) error {
	if err := op.subnets.Sync(ctx, op.details.since); err != nil || !op.plan.nodeRules {
		return err
	}
	cache := op.interfaces.Of(op.vpc)
	if err := cache.Sync(ctx, time.Now().Add(-machineAge)); err != nil {
		return err
	}
	if slices.ContainsFunc(op.Spec.Endpoints, func(e providers.Endpoint) bool {
		_, ok := op.podGroups(e.Address)
		return !ok
	}) {
		return cache.Sync(ctx, op.details.since)
	}
	return nil
}

func (op *operation) choosePods(l *lane) {
	subnets := where(op.subnets.All(), op.inVPC)
	skipped := map[string][]string{}
	for _, e := range op.Spec.Endpoints {
		port, ok := e.Ports[l.Name]
		if !ok || e.Address.Is6() != (l.family == elbtypes.TargetGroupIpAddressTypeEnumIpv6) {
			continue
		}
		t := target{e.Address.String(), port}
		b := backend{name: t.id, zone: first(subnets, func(s subnet) bool { return s.contains(e.Address) }).zone}
		if why := op.unreachable(e.Address, b.zone); why != "" && !l.group.members[t].registered() {
			skipped[why] = append(skipped[why], t.id)
			continue
		}
		if b.zone == "" {
			b.zone = allZones
		}
		if b.groups, ok = op.podGroups(e.Address); !ok && e.Node != nil {
			// Its address is routed to the node.
			i, _ := op.instanceOf(e.Node)
			b.groups = i.groups
		}
		l.want[t] = b
	}
	for _, why := range sortedKeys(skipped) {
		op.Warnf(providers.ReasonNodeSkipped, "skipped Pods %s: %s", named(skipped[why]), why)
	}
	if limit := op.targetLimit(); len(l.want) > limit {
		op.Warnf(providers.ReasonTooManyTargets, "the balancer takes %d targets on each port and %d Pods qualify, so it uses a subset spread over their zones", limit, len(l.want))
		l.keepSubset(limit)
	}
}

func (op *operation) unreachable(ip netip.Addr, zone string) string {
	switch {
	case zone == "" && !isPrivate(ip):
		return "a balancer reaches only its VPC and private ranges; use instance targets"
	case zone != "" && !op.lb.inZone(zone):
		return noZone(zone)
	}
	return ""
}

// keepSubset cuts the wanted Pods down to n: the registered ones, then one from each zone in turn.
func (l *lane) keepSubset(n int) {
	turn, turns := map[target]int{}, map[string]int{}
	all := sortedTargets(l.want)
	for _, t := range all {
		if !l.group.members[t].registered() {
			turns[l.want[t].zone]++
			turn[t] = turns[l.want[t].zone]
		}
	}
	slices.SortStableFunc(all, func(a, b target) int { return turn[a] - turn[b] })
	for _, t := range all[n:] {
		delete(l.want, t)
	}
}

// chooseLingering keeps old targets that still serve until a new one does, which
// at AWS can take minutes. They go once every new one has had its first verdict,
// good or bad, since their port or address may pass to another Service.
func (l *lane) chooseLingering() {
	var pending bool
	for t := range l.want {
		m := l.group.members[t]
		if m.healthy() {
			return
		}
		pending = pending || !m.registered() || m.state == elbtypes.TargetHealthStateEnumInitial
	}
	for t, m := range l.group.members {
		if _, wanted := l.want[t]; pending && !wanted && m.healthy() {
			l.linger[t] = true
		}
	}
}
