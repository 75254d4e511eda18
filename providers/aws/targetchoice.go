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

// targetInfo describes a wanted target.
type targetInfo struct {
	// name is for messages: the node's name, or the Pod's address.
	name string
	// zone is set for ip targets.
	zone string
	// securityGroups are those of its network interface, or nil if they are unknown.
	securityGroups []string
}

// targetLimit is each target group's share of the balancer's quota of targets.
func (op *operation) targetLimit(p *portState) int {
	quota := maxTargets.Get(op.settings.Options)
	switch {
	case op.plan.classic != nil:
		return maxClassicInstances
	case op.plan.shared():
		return op.plan.targetShare(p.portPlan, quota)
	}
	return max(1, quota/len(op.plan.ports))
}

// roomFor returns how many more targets a port can take. Draining targets count against the quota until they are gone.
func (op *operation) roomFor(p *portState) int {
	room := op.targetLimit(p) - len(p.group.targets)
	if !op.plan.shared() {
		return room
	}
	// Another member may still have more than its share, which has just shrunk.
	free := maxTargets.Get(op.settings.Options)
	for _, other := range op.ports {
		free -= len(other.group.targets)
	}
	return min(room, free)
}

func (op *operation) chooseTargets(ctx context.Context) error {
	for _, s := range where(op.plan.services, func(s *balancerPlan) bool { return s.pods }) {
		if err := op.syncPodInterfaces(ctx, s.spec.Endpoints); err != nil {
			return err
		}
	}
	for _, p := range op.ports {
		p.want, p.retained = map[target]targetInfo{}, map[target]bool{}
		if p.service.pods {
			op.choosePods(p)
		} else {
			op.chooseNodes(p)
		}
		p.retainOldTargets()
	}
	return nil
}

func (op *operation) chooseNodes(p *portState) {
	// A node counts as healthy only if it is healthy on the current nodePort.
	current := map[string]bool{}
	for t, s := range p.group.targets {
		if s.registered() {
			current[t.id] = current[t.id] || (t.port == p.NodePort && s.healthy())
		}
	}
	choice := targets.Choose(p.service.spec, targets.Cloud[string]{
		Current: current, Limit: op.targetLimit(p),
		Key: func(n *regions.Node) (string, error) { return op.targetID(n, current) },
	})
	op.warnFor(p.service, choice.Warnings...)
	p.standby, p.unplaced = choice.Standby, choice.Unplaced
	active := make(map[*regions.Node]bool, len(p.service.spec.Targets))
	for _, n := range p.service.spec.Targets {
		active[n] = true
	}
	leaving := func(t targets.Target[string]) bool {
		return !active[t.Node] && slices.Contains(p.service.spec.Standby, t.Node)
	}
	successors := slices.ContainsFunc(choice.Want, func(t targets.Target[string]) bool { return !leaving(t) })
	for _, chosen := range choice.Want {
		t := target{chosen.Key, p.NodePort}
		if _, present := current[t.id]; present && successors && leaving(chosen) && !p.group.targets[t].registered() {
			// A standby node is about to be removed, so do not register it on a new nodePort.
			continue
		}
		e, _ := op.instances.Get(t.id)
		p.want[t] = targetInfo{name: chosen.String(), securityGroups: e.Value.securityGroups}
	}
}

// syncPodInterfaces refreshes the listings that give each Pod's zone and security groups. The network interfaces are
// listed if the listing is old, or misses a Pod.
func (op *operation) syncPodInterfaces(ctx context.Context, endpoints []providers.Endpoint) error {
	if err := op.subnets.Sync(ctx, op.details.since); err != nil || !op.plan.nodeRules {
		return err
	}
	cache := op.podInterfaces.Of(op.vpc)
	if err := cache.Sync(ctx, time.Now().Add(-instanceListTTL)); err != nil {
		return err
	}
	if slices.ContainsFunc(endpoints, func(e providers.Endpoint) bool {
		_, ok := op.podSecurityGroups(e.Address)
		return !ok
	}) {
		return cache.Sync(ctx, op.details.since)
	}
	return nil
}

func (op *operation) choosePods(p *portState) {
	subnets := where(op.subnets.All(), op.inVPC)
	skipped := map[string][]string{}
	for _, e := range p.service.spec.Endpoints {
		port, ok := e.Ports[p.Name]
		if !ok || e.Address.Is6() != (p.family == elbtypes.TargetGroupIpAddressTypeEnumIpv6) {
			continue
		}
		t := target{e.Address.String(), port}
		info := targetInfo{name: t.id, zone: first(subnets, func(s subnet) bool { return s.contains(e.Address) }).zone}
		if why := op.unreachable(e.Address, info.zone); why != "" && !p.group.targets[t].registered() {
			skipped[why] = append(skipped[why], t.id)
			continue
		}
		if info.zone == "" {
			info.zone = allZones
		}
		if info.securityGroups, ok = op.podSecurityGroups(e.Address); !ok && e.Node != nil {
			// No network interface has the Pod's address, so it is routed through the node.
			i, _ := op.instanceOf(e.Node)
			info.securityGroups = i.securityGroups
		}
		p.want[t] = info
	}
	for _, why := range sortedKeys(skipped) {
		op.warnFor(p.service,
			providers.Problemf(providers.ReasonNodeSkipped, "skipped Pods %s: %s", joinNames(skipped[why]), why))
	}
	if limit := op.targetLimit(p); len(p.want) > limit {
		op.warnFor(p.service, providers.Problemf(providers.ReasonTooManyTargets, "the balancer takes %d targets on "+
			"each port and %d Pods qualify, so it uses a subset spread over their zones", limit, len(p.want)))
		p.keepSubset(limit)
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

// keepSubset reduces the wanted Pods to n: first the registered ones, then one from each zone in turn.
func (p *portState) keepSubset(n int) {
	turn, turns := map[target]int{}, map[string]int{}
	all := sortedTargets(p.want)
	for _, t := range all {
		if !p.group.targets[t].registered() {
			turns[p.want[t].zone]++
			turn[t] = turns[p.want[t].zone]
		}
	}
	slices.SortStableFunc(all, func(a, b target) int { return turn[a] - turn[b] })
	for _, t := range all[n:] {
		delete(p.want, t)
	}
}

// retainOldTargets keeps unwanted healthy targets until a wanted one is healthy, which can take AWS minutes. They are
// also dropped once every wanted target has failed its first check, because their port or address may be given to
// another Service.
func (p *portState) retainOldTargets() {
	var pending bool
	for t := range p.want {
		s := p.group.targets[t]
		if s.healthy() {
			return
		}
		pending = pending || !s.registered() || s.state == elbtypes.TargetHealthStateEnumInitial
	}
	for t, s := range p.group.targets {
		if _, wanted := p.want[t]; pending && !wanted && s.healthy() {
			p.retained[t] = true
		}
	}
}
