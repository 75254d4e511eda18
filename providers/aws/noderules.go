package aws

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// nodeRule is a rule in a security group of the nodes or Pods.
type nodeRule struct {
	group string
	rule
}

func (r nodeRule) String() string { return r.group + " " + r.rule.String() }

// nodeGroup returns the pass's own copy of a group, or nil if there is none.
func (op *operation) nodeGroup(id string) *securityGroup {
	if g, ok := op.nodeGroups[id]; ok {
		return g
	}
	e, ok := op.securityGroups.Get(id)
	if !ok {
		return nil
	}
	for r := range e.Value.rules {
		op.Seen(nodeRule{id, r}.String())
	}
	op.nodeGroups[id] = e.Value.clone()
	return op.nodeGroups[id]
}

// ownRules returns the rules that spanlb wrote for the owner in other groups than its own.
func (op *operation) ownRules() map[string][]rule {
	description := ruleDescription(op.Spec.Owner)
	for _, g := range found(op.securityGroups, description) {
		if !op.suspects(g.tags) {
			op.nodeGroup(g.id)
		}
	}
	own := map[string][]rule{}
	for id, g := range op.nodeGroups {
		for _, r := range sortedRules(g.rules) {
			if g.rules[r] == description {
				own[id] = append(own[id], r)
			}
		}
	}
	return own
}

// syncNodeRules opens the targets' groups to the balancer, for the wanted
// targets and for all that it still has, draining ones included.
func (op *operation) syncNodeRules(ctx context.Context) error {
	if !op.plan.nodeRules {
		return op.removeNodeRules(ctx)
	}
	if op.lb.guarded() && op.guard == nil {
		op.unopened = true
		return nil
	}
	rules, err := op.wantedNodeRules(ctx)
	if err != nil {
		return err
	}
	groups, complete := op.targetGuards()
	want := map[string][]rule{}
	for _, id := range groups {
		want[id] = rules
		op.warnOfLeaks(op.nodeGroup(id), rules)
	}
	if !complete {
		// Some target's group is unknown, so it may be any that has our rules.
		for id := range op.ownRules() {
			want[id] = rules
		}
	}
	err = op.setNodeRules(ctx, want)
	op.unopened = op.unopened || err != nil
	return err
}

// warnOfLeaks names other people's rules that undo the source ranges, such as
// those that the AWS controller leaves. Without a group on the balancer, whoever
// may reach a nodePort gets in.
func (op *operation) warnOfLeaks(g *securityGroup, ours []rule) {
	if op.lb.guarded() || len(op.Spec.SourceRanges) == 0 {
		return
	}
	clients := op.plan.clients()
	for _, r := range sortedRules(g.rules) {
		source, err := netip.ParsePrefix(r.source)
		if err != nil || !source.Addr().Is4() || g.rules[r] == ruleDescription(op.Spec.Owner) || slices.Contains(ours, r) {
			continue
		}
		covers := slices.ContainsFunc(ours, func(o rule) bool {
			return slices.Contains(clients, o.source) && (r.protocol == "-1" || (r.protocol == o.protocol && r.from <= o.from && o.to <= r.to))
		})
		allowed := slices.ContainsFunc(op.Spec.SourceRanges, func(s netip.Prefix) bool { return s.Bits() <= source.Bits() && s.Contains(source.Addr()) })
		if covers && !allowed {
			op.Warnf(reasonSecurityGroup, "the rule %s in %s is not spanlb's, and lets in clients outside the source ranges: narrow or remove it", r, g.id)
		}
	}
}

func (op *operation) removeNodeRules(ctx context.Context) error { return op.setNodeRules(ctx, nil) }

func (op *operation) setNodeRules(ctx context.Context, want map[string][]rule) error {
	op.rely(want)
	own := op.ownRules()
	var failure error
	narrowed := true
	for _, id := range slices.Compact(slices.Sorted(slices.Values(append(sortedKeys(want), sortedKeys(own)...)))) {
		g := op.nodeGroup(id)
		remove, err := op.handOver(ctx, g, without(own[id], want[id]), want[id])
		if err != nil {
			return err
		}
		add := where(want[id], g.lacks)
		err = op.applyRules(ctx, g, add, remove)
		op.opened = op.opened || (len(add) > 0 && err == nil)
		for _, r := range add {
			// A rule that names the balancer's group cannot be left behind, since AWS would keep the group.
			if !op.lb.guarded() {
				op.RecordCreate(nodeRule{id, r}.String(), err)
			}
		}
		if err != nil && !engine.IsKind(err, providers.KindNeedsUser) {
			return err
		}
		failure, narrowed = cmp.Or(failure, err), narrowed && len(where(remove, g.lacks)) == len(remove)
	}
	op.narrowed = narrowed
	return failure
}

// targetGuards returns the groups in front of the targets, and whether those are all.
func (op *operation) targetGuards() (ids []string, complete bool) {
	complete = len(op.lanes) == len(op.plan.routes)
	var unclear []string
	for _, l := range op.lanes {
		for _, b := range l.want {
			id := op.selectGroup(b.groups)
			switch {
			case id != "" && !slices.Contains(ids, id):
				ids = append(ids, id)
			case id == "" && len(b.groups) > 1:
				unclear = append(unclear, b.name)
			}
			complete = complete && id != ""
		}
	}
	for _, g := range op.groups {
		l := first(op.lanes, func(l *lane) bool { return l.group == g })
		for t := range g.members {
			_, wanted := value(l).want[t]
			complete = complete && wanted
		}
	}
	if len(unclear) > 0 {
		op.unopened = true
		op.Warnf(reasonSecurityGroup, "no rule lets the balancer reach %s: of an interface's several security groups, exactly one must be tagged %s=owned or shared (see the account option %s)",
			named(unclear), op.clusterTag(), clusterName.Key)
	}
	return ids, complete
}

// selectGroup picks the group of an interface that takes the rules, or none.
func (op *operation) selectGroup(ids []string) string {
	if len(ids) > 1 {
		ids = where(ids, func(id string) bool {
			e, _ := op.securityGroups.Get(id)
			v := e.Value.tags[op.clusterTag()]
			return v == "owned" || v == "shared"
		})
	}
	if len(ids) != 1 || op.nodeGroup(ids[0]) == nil {
		return ""
	}
	return ids[0]
}

// opening is a port on the targets that the balancer must reach.
type opening struct {
	protocol string
	port     int32
	ipv6     bool
	// direct is set if clients' own addresses arrive there.
	direct bool
}

func (op *operation) openings() map[opening]bool {
	all := map[opening]bool{}
	for _, g := range op.groups {
		checks, attributes := []healthCheck{g.check}, op.details.attributes[g.arn]
		list := sortedTargets(g.members)
		if l := first(op.lanes, func(l *lane) bool { return l.group == g }); l != nil {
			checks, attributes, list = append(checks, l.check), l.groupAttributes, append(list, sortedTargets(l.want)...)
		}
		ipv6 := g.family == elbtypes.TargetGroupIpAddressTypeEnumIpv6
		direct := attributes[attrPreserveClient] != "false"
		for _, t := range list {
			for _, protocol := range transports(g.protocol) {
				all[opening{protocol, t.port, ipv6, direct}] = true
				if op.plan.dualStack {
					// Clients of the other family arrive from the balancer's address.
					all[opening{protocol, t.port, ipv6, false}] = true
				}
			}
			for _, c := range checks {
				all[opening{"tcp", c.portFor(t.port), ipv6, false}] = true
			}
		}
	}
	return all
}

func (op *operation) wantedNodeRules(ctx context.Context) ([]rule, error) {
	if op.lb.guarded() {
		return op.rulesFromGuard(), nil
	}
	if err := op.subnets.Sync(ctx, op.details.since); err != nil {
		return nil, err
	}
	var near []string
	for _, z := range op.lb.AvailabilityZones {
		e, ok := op.subnets.Get(value(z.SubnetId))
		if !ok {
			return nil, providers.Working(later, "waiting for AWS to show the balancer's subnet %s", value(z.SubnetId))
		}
		near = append(near, each(e.Value.ranges, netip.Prefix.String)...)
	}
	// Each port has rules of its own, or one Service would admit another's clients.
	rules := map[rule]bool{}
	for o := range op.openings() {
		sources := near
		if o.direct {
			sources = op.plan.clients()
		}
		for _, source := range sources {
			if r := (rule{o.protocol, o.port, o.port, source}); r.isIPv6() == o.ipv6 {
				rules[r] = true
			}
		}
	}
	return sortedRules(rules), nil
}

// rulesFromGuard spans each protocol's ports with one rule, since a group holds
// only 60. The ports between are open to this balancer alone, which never uses them.
func (op *operation) rulesFromGuard() []rule {
	spans := map[string]rule{}
	for o := range op.openings() {
		r := cmp.Or(spans[o.protocol], rule{o.protocol, o.port, o.port, op.guard.id})
		r.from, r.to = min(r.from, o.port), max(r.to, o.port)
		spans[o.protocol] = r
	}
	return each(sortedKeys(spans), func(protocol string) rule { return spans[protocol] })
}
