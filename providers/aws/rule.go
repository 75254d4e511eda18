package aws

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// rule is one inbound rule of a security group.
type rule struct {
	protocol string
	// from and to are ports, or an ICMP type and code.
	from, to int32
	// source is a CIDR, or the id of a security group or prefix list.
	source string
}

const allProtocols = "-1"

func (r rule) String() string {
	if r.protocol == allProtocols {
		return "all traffic from " + r.source
	}
	if r.from == r.to {
		return fmt.Sprintf("%s %d from %s", r.protocol, r.from, r.source)
	}
	return fmt.Sprintf("%s %d-%d from %s", r.protocol, r.from, r.to, r.source)
}

func (r rule) isIPv6() bool { return strings.Contains(r.source, ":") }

func (r rule) isPrefixList() bool { return strings.HasPrefix(r.source, "pl-") }

func sortedRules[V any](m map[rule]V) []rule {
	return slices.SortedFunc(maps.Keys(m), func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to),
			cmp.Compare(a.source, b.source))
	})
}

func ruleOf(protocol *string, from, to *int32, source *string) rule {
	r := rule{value(protocol), value(from), value(to), value(source)}
	switch r.protocol {
	case "58":
		r.protocol = "icmpv6"
	case allProtocols:
		r.from, r.to = 0, 0
	}
	return r
}

// rulesOf returns each rule's description.
func rulesOf(permissions []ec2types.IpPermission) map[rule]string {
	rules := map[rule]string{}
	for _, p := range permissions {
		add := func(source, description *string) {
			rules[ruleOf(p.IpProtocol, p.FromPort, p.ToPort, source)] = value(description)
		}
		for _, r := range p.IpRanges {
			add(r.CidrIp, r.Description)
		}
		for _, r := range p.Ipv6Ranges {
			add(r.CidrIpv6, r.Description)
		}
		for _, r := range p.PrefixListIds {
			add(r.PrefixListId, r.Description)
		}
		for _, r := range p.UserIdGroupPairs {
			add(r.GroupId, r.Description)
		}
	}
	return rules
}

func (r rule) permission(description string) ec2types.IpPermission {
	p, text := ec2types.IpPermission{IpProtocol: &r.protocol}, optional(description)
	if r.protocol != allProtocols {
		p.FromPort, p.ToPort = &r.from, &r.to
	}
	switch {
	case strings.HasPrefix(r.source, "sg-"):
		p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &r.source, Description: text}}
	case r.isPrefixList():
		p.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &r.source, Description: text}}
	case r.isIPv6():
		p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &r.source, Description: text}}
	default:
		p.IpRanges = []ec2types.IpRange{{CidrIp: &r.source, Description: text}}
	}
	return p
}

// ruleDescription returns the description that marks a rule as the owner's. It is written in the same request as the
// rule and listed with the group, so a rule is never seen without it.
func ruleDescription(o providers.Owner) string {
	k := o.Key()
	return fmt.Sprintf("%s%s/%s %s", descriptionPrefix, k.Namespace, k.Service, o.Name(""))
}

const descriptionPrefix = "spanlb "

// ruleBatch is the number of rules per request, well within EC2's limit.
const ruleBatch = 100

// applyRules adds before it removes, so that a client which both the old and the new rules allow is never blocked. It
// removes even if AWS refuses the additions, because restricting access comes first, and because that makes room in a
// full group.
func (op *operation) applyRules(ctx context.Context, g *securityGroup, add, remove []rule) error {
	err := op.authorize(ctx, g, add)
	if err != nil && !engine.IsKind(err, providers.KindNeedsUser) {
		return err
	}
	if err := op.revoke(ctx, g, remove); err != nil {
		return err
	}
	if engine.HasReason(err, providers.ReasonQuotaExceeded) && len(remove) > 0 {
		return op.authorize(ctx, g, add)
	}
	return err
}

func (op *operation) authorize(ctx context.Context, g *securityGroup, rules []rule) error {
	return op.authorizeAs(ctx, g, rules, ruleDescription(op.Spec.Owner))
}

func (op *operation) authorizeAs(ctx context.Context, g *securityGroup, rules []rule, description string) error {
	for batch := range slices.Chunk(where(rules, g.lacks), ruleBatch) {
		marked := each(batch, func(r rule) ec2types.IpPermission { return r.permission(description) })
		_, err := op.api.AuthorizeSecurityGroupIngress(ctx,
			&ec2.AuthorizeSecurityGroupIngressInput{GroupId: &g.id, IpPermissions: marked})
		op.expireUnlessOwn(g)
		const full = "RulesPerSecurityGroupLimitExceeded"
		if isCode(op.wrote(err, "allowed %s in %s", joinNames(each(batch, rule.String)), g.id), full) {
			return providers.NeedsUser(providers.ReasonQuotaExceeded, "security group %s (%s) in %s is full (%s): "+
				"use fewer rules, or raise the quota of rules per security group in Service Quotas",
				g.id, g.name, op.name, full)
		} else if err != nil {
			return err
		}
		for _, r := range batch {
			g.rules[r] = description
		}
	}
	return nil
}

func (op *operation) revoke(ctx context.Context, g *securityGroup, rules []rule) error {
	for batch := range slices.Chunk(rules, ruleBatch) {
		asListed := each(batch, func(r rule) ec2types.IpPermission { return r.permission(g.rules[r]) })
		_, err := op.api.RevokeSecurityGroupIngress(ctx,
			&ec2.RevokeSecurityGroupIngressInput{GroupId: &g.id, IpPermissions: asListed})
		op.expireUnlessOwn(g)
		if op.wrote(err, "removed %s from %s", joinNames(each(batch, rule.String)), g.id) != nil {
			return err
		}
		for _, r := range batch {
			delete(g.rules, r)
			op.Seen(nodeRule{g.id, r}.String())
		}
	}
	return nil
}

// expireUnlessOwn follows a write to a group that other balancers use too. They may take it from an old listing.
func (op *operation) expireUnlessOwn(g *securityGroup) {
	if !slices.Contains(op.ownGroups, g) {
		op.securityGroups.Expire()
	}
}

// replaceRule changes a rule in one request, which needs no room in the group. AWS keeps the kind of source, so both
// rules must name a security group.
func (op *operation) replaceRule(ctx context.Context, g *securityGroup, old, next rule, description string) error {
	listed, err := pages(func(token *string) ([]ec2types.SecurityGroupRule, *string, error) {
		out, err := op.api.DescribeSecurityGroupRules(ctx, &ec2.DescribeSecurityGroupRulesInput{
			Filters: filter("group-id", g.id), NextToken: token, MaxResults: ec2Page,
		})
		return value(out).SecurityGroupRules, value(out).NextToken, err
	})
	if err != nil {
		return err
	}
	id := first(listed, func(r ec2types.SecurityGroupRule) bool {
		return !value(r.IsEgress) &&
			ruleOf(r.IpProtocol, r.FromPort, r.ToPort, value(r.ReferencedGroupInfo).GroupId) == old
	}).SecurityGroupRuleId
	if id == nil {
		return providers.Working(shortWait, "waiting for AWS to show the rule %s in %s", old, g.id)
	}
	p := next.permission(description)
	_, err = op.api.ModifySecurityGroupRules(ctx, &ec2.ModifySecurityGroupRulesInput{
		GroupId: &g.id, SecurityGroupRules: []ec2types.SecurityGroupRuleUpdate{{
			SecurityGroupRuleId: id, SecurityGroupRule: &ec2types.SecurityGroupRuleRequest{
				IpProtocol: p.IpProtocol, FromPort: cmp.Or(p.FromPort, new(int32(-1))),
				ToPort: cmp.Or(p.ToPort, new(int32(-1))), ReferencedGroupId: &next.source, Description: &description,
			},
		}},
	})
	if op.wrote(err, "changed %s to %s in %s", old, next, g.id) == nil {
		delete(g.rules, old)
		g.rules[next] = description
	}
	return err
}
