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

// nodeGroup returns the operation's own copy of a security group, or nil if the group does not exist.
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

// ownRules returns the node rules that spanlb wrote for the owner, by security group id.
func (op *operation) ownRules() map[string][]rule {
	description := ruleDescription(op.Spec.Owner)
	for _, g := range lookup(op.securityGroups, description) {
		if !op.hasOwnerKey(g.tags) {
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

// syncNodeRules lets the balancer into the targets' security groups. It covers the wanted targets and those that are
// still registered or draining.
func (op *operation) syncNodeRules(ctx context.Context) error {
	if !op.plan.nodeRules {
		return op.removeNodeRules(ctx)
	}
	if op.lb.hasSecurityGroups() && op.ownGroup == nil {
		op.nodeRulesMissing = true
		return nil
	}
	rules, err := op.wantedNodeRules(ctx)
	if err != nil {
		return err
	}
	if err := op.findNodeGroups(ctx); err != nil {
		return err
	}
	groups, complete := op.targetSecurityGroups()
	want := map[string][]rule{}
	for _, id := range groups {
		want[id] = rules
		op.warnOfWiderRules(op.nodeGroup(id), rules)
	}
	if !complete {
		// The security group of some target is unknown, so keep the rules in every group that has them.
		for id := range op.ownRules() {
			want[id] = rules
		}
	}
	err = op.openNodeGroups(ctx, want)
	op.nodeRulesMissing = op.nodeRulesMissing || err != nil
	return err
}

// findNodeGroups refreshes an old listing of security groups if it misses one that a wanted target has.
func (op *operation) findNodeGroups(ctx context.Context) error {
	if op.securityGroups.Synced(op.details.since) {
		return nil
	}
	for _, p := range op.ports {
		for _, info := range p.want {
			for _, id := range info.securityGroups {
				if _, listed := op.securityGroups.Get(id); !listed {
					return op.securityGroups.Sync(ctx, op.details.since)
				}
			}
		}
	}
	return nil
}

// warnOfWiderRules warns about rules that spanlb did not write and that admit clients outside the source ranges, such
// as those that the AWS controller leaves behind. If the balancer has no security group, any client that may reach a
// nodePort gets in.
func (op *operation) warnOfWiderRules(g *securityGroup, ours []rule) {
	if op.lb.hasSecurityGroups() || len(op.plan.spec.SourceRanges) == 0 {
		return
	}
	clients := op.plan.clients()
	for _, r := range sortedRules(g.rules) {
		source, err := netip.ParsePrefix(r.source)
		if err != nil || !source.Addr().Is4() || g.rules[r] == ruleDescription(op.Spec.Owner) ||
			slices.Contains(ours, r) {
			continue
		}
		covers := slices.ContainsFunc(ours, func(o rule) bool {
			return slices.Contains(clients, o.source) &&
				(r.protocol == allProtocols || (r.protocol == o.protocol && r.from <= o.from && o.to <= r.to))
		})
		allowed := slices.ContainsFunc(op.plan.spec.SourceRanges, func(s netip.Prefix) bool {
			return s.Bits() <= source.Bits() && s.Contains(source.Addr())
		})
		if covers && !allowed {
			op.Warnf(reasonSecurityGroup,
				"the rule %s in %s is not spanlb's, and lets in clients outside the source ranges: narrow or remove it",
				r, g.id)
		}
	}
}

func (op *operation) removeNodeRules(ctx context.Context) error { return op.setNodeRules(ctx, nil) }

func (op *operation) setNodeRules(ctx context.Context, want map[string][]rule) error {
	op.recordNeededRules(want)
	own := op.ownRules()
	var failure error
	pruned := true
	for _, id := range slices.Compact(slices.Sorted(slices.Values(append(sortedKeys(want), sortedKeys(own)...)))) {
		g := op.nodeGroup(id)
		remove, err := op.transferRules(ctx, g, without(own[id], want[id]), want[id])
		if err != nil {
			return err
		}
		add := where(want[id], g.lacks)
		err = op.applyRules(ctx, g, add, remove)
		op.nodeRulesAdded = op.nodeRulesAdded || (len(add) > 0 && err == nil)
		for _, r := range add {
			// Delete must wait for a new rule to show, or would leave it behind. A rule that refers to the balancer's
			// security group needs no record: AWS refuses to delete the group until the rule is gone.
			if !op.lb.hasSecurityGroups() {
				op.RecordCreate(nodeRule{id, r}.String(), err)
			}
		}
		if err != nil && !engine.IsKind(err, providers.KindNeedsUser) {
			return err
		}
		failure, pruned = cmp.Or(failure, err), pruned && len(where(remove, g.lacks)) == len(remove)
	}
	op.nodeRulesPruned = pruned
	return failure
}

// targetSecurityGroups returns the targets' security groups that need node rules, and whether that of every target is
// known.
func (op *operation) targetSecurityGroups() (ids []string, complete bool) {
	complete = op.lb.classic != nil || len(op.ports) == len(op.plan.ports)
	var ambiguous []string
	for _, p := range op.ports {
		for _, info := range p.want {
			id := op.groupForRules(info.securityGroups)
			switch {
			case id != "" && !slices.Contains(ids, id):
				ids = append(ids, id)
			case id == "" && len(info.securityGroups) > 1:
				ambiguous = append(ambiguous, info.name)
			}
			complete = complete && id != ""
		}
	}
	for _, g := range op.groupsOfTargets() {
		p := first(op.ports, func(p *portState) bool { return p.group == g })
		for t := range g.targets {
			_, wanted := value(p).want[t]
			complete = complete && wanted
		}
	}
	if len(ambiguous) > 0 {
		op.nodeRulesMissing = true
		op.Warnf(reasonSecurityGroup, "no rule lets the balancer reach %s: of an interface's several security "+
			"groups, exactly one must be tagged %s=owned or shared (see the account option %s)",
			joinNames(ambiguous), op.clusterTag(), clusterName.Key)
	}
	return ids, complete
}

// groupForRules chooses which of a network interface's security groups gets the node rules: its only one, or the only
// one with the cluster's tag. Otherwise it returns "".
func (op *operation) groupForRules(ids []string) string {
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

// targetPort is a port on the targets that the balancer must reach.
type targetPort struct {
	protocol string
	port     int32
	ipv6     bool
	// fromClients is set if traffic arrives with the client's source address, and not the balancer's.
	fromClients bool
}

func (op *operation) targetPorts() map[targetPort]bool {
	if op.lb.classic != nil {
		return op.classicTargetPorts()
	}
	all := map[targetPort]bool{}
	for _, g := range op.ownTargetGroups {
		if op.plan.shared() && !op.uses(g) {
			continue // The nodePorts of a member that has left must not be opened to the clients of those that stay.
		}
		checks, attributes := []healthCheck{g.check}, op.details.attributes[g.arn]
		list := sortedTargets(g.targets)
		if p := first(op.ports, func(p *portState) bool { return p.group == g }); p != nil {
			checks, attributes = append(checks, p.check), p.groupAttributes
			list = append(list, sortedTargets(p.want)...)
		}
		ipv6 := g.family == elbtypes.TargetGroupIpAddressTypeEnumIpv6
		fromClients := attributes[attrPreserveClient] != "false"
		for _, t := range list {
			for _, protocol := range transports(g.protocol) {
				all[targetPort{protocol, t.port, ipv6, fromClients}] = true
				if op.plan.dualStack {
					// Clients of the other family arrive from the balancer's address.
					all[targetPort{protocol, t.port, ipv6, false}] = true
				}
			}
			for _, c := range checks {
				all[targetPort{"tcp", c.portFor(t.port), ipv6, false}] = true
			}
		}
	}
	return all
}

func (op *operation) wantedNodeRules(ctx context.Context) ([]rule, error) {
	if op.lb.hasSecurityGroups() {
		return op.rulesFromOwnGroup(), nil
	}
	if err := op.subnets.Sync(ctx, op.details.since); err != nil {
		return nil, err
	}
	var subnetRanges []string
	for _, z := range op.lb.AvailabilityZones {
		e, ok := op.subnets.Get(value(z.SubnetId))
		if !ok {
			return nil, providers.Working(longWait, "waiting for AWS to show the balancer's subnet %s",
				value(z.SubnetId))
		}
		subnetRanges = append(subnetRanges, each(e.Value.ranges, netip.Prefix.String)...)
	}
	// Each port has rules of its own, or one Service would admit another's clients.
	rules := map[rule]bool{}
	for tp := range op.targetPorts() {
		sources := subnetRanges
		if tp.fromClients {
			sources = op.plan.clients()
		}
		for _, source := range sources {
			if r := (rule{tp.protocol, tp.port, tp.port, source}); r.isIPv6() == tp.ipv6 {
				rules[r] = true
			}
		}
	}
	return sortedRules(rules), nil
}

// rulesFromOwnGroup returns one rule for each protocol, from its lowest to its highest port, since a security group
// holds only 60 rules. The ports in between are open only to this balancer, which never uses them.
func (op *operation) rulesFromOwnGroup() []rule {
	spans := map[string]rule{}
	for tp := range op.targetPorts() {
		r := cmp.Or(spans[tp.protocol], rule{tp.protocol, tp.port, tp.port, op.ownGroup.id})
		r.from, r.to = min(r.from, tp.port), max(r.to, tp.port)
		spans[tp.protocol] = r
	}
	return each(sortedKeys(spans), func(protocol string) rule { return spans[protocol] })
}
