package aws

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

const awaitedGuard = "security group"

// securityGroup is any group. A guard is one that spanlb keeps on a balancer.
type securityGroup struct {
	id, name, vpc string
	tags          tags
	// rules are the inbound ones, with their descriptions.
	rules map[rule]string
	// sendsTo are the groups that its outbound rules name.
	sendsTo []string
}

func securityGroupSource(api *client) listing.Source[securityGroup] {
	return listing.Source[securityGroup]{
		ID:   func(g securityGroup) string { return g.id },
		Keys: securityGroup.keys,
		List: func(ctx context.Context) ([]securityGroup, error) {
			return pages(func(token *string) ([]securityGroup, *string, error) {
				out, err := api.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{NextToken: token, MaxResults: ec2Page})
				return each(value(out).SecurityGroups, securityGroupOf), value(out).NextToken, err
			})
		},
	}
}

func securityGroupOf(g ec2types.SecurityGroup) securityGroup {
	return securityGroup{
		id: value(g.GroupId), name: value(g.GroupName), vpc: value(g.VpcId), tags: ec2Tags(g.Tags), rules: rulesOf(g.IpPermissions),
		sendsTo: each(sortedRules(rulesOf(g.IpPermissionsEgress)), func(r rule) string { return r.source }),
	}
}

func (g securityGroup) keys() []string {
	keys := []string{"name:" + g.id, "name:" + g.name, "name:" + g.tags["Name"]}
	if owner, ok := providers.OwnerOf(g.tags); ok {
		keys = append(keys, ownerKey(owner))
	}
	for r, description := range g.rules {
		if strings.HasPrefix(description, descriptionPrefix) {
			keys = append(keys, description)
		}
		if strings.HasPrefix(r.source, "sg-") {
			keys = append(keys, "names:"+r.source)
		}
	}
	return append(keys, each(g.sendsTo, func(id string) string { return "names:" + id })...)
}

// clone returns a copy that a pass may change.
func (g securityGroup) clone() *securityGroup {
	g.rules = maps.Clone(g.rules)
	return &g
}

func (g *securityGroup) lacks(r rule) bool {
	_, ok := g.rules[r]
	return !ok
}

// clients returns the ranges that may connect.
func (b *blueprint) clients() []string {
	ranges := b.spec.SourceRanges
	if len(ranges)+len(prefixLists.Get(b.spec.Options)) == 0 {
		ranges = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	ranges = where(ranges, func(p netip.Prefix) bool { return p.Addr().Is4() || b.dualStack })
	return each(ranges, func(p netip.Prefix) string { return p.Masked().String() })
}

// ingress returns the rules of the balancer's own group. Beside the user's
// groups it lets nobody in, and only gives the nodes' rules something to name.
func (b *blueprint) ingress() []rule {
	if len(userGroups.Get(b.spec.Options)) > 0 {
		return nil
	}
	rules := map[rule]bool{}
	for _, source := range slices.Concat(b.clients(), prefixLists.Get(b.spec.Options)) {
		for _, r := range b.routes {
			for _, protocol := range transports(r.protocol) {
				rules[rule{protocol, r.Port.Port, r.Port.Port, source}] = true
			}
		}
	}
	if pathMTU.Get(b.spec.Options) == "on" {
		// Any router on the way may report that a packet is too big.
		rules[rule{"icmp", 3, 4, "0.0.0.0/0"}] = true
		if b.dualStack {
			rules[rule{"icmpv6", 2, 0, "::/0"}] = true
		}
	}
	return sortedRules(rules)
}

// ensureGuard settles which security groups the balancer should have, and creates its own.
func (p *pass) ensureGuard(ctx context.Context) error {
	if p.guard != nil {
		return nil
	}
	// One that is attached comes first: it is the one that the nodes' rules name.
	here := where(p.guards, func(g *securityGroup) bool { return g.vpc == p.vpc })
	p.guard = cmp.Or(first(here, func(g *securityGroup) bool { return p.lb != nil && slices.Contains(p.lb.SecurityGroups, g.id) }), cmp.Or(here...))
	if err := p.findUserGroups(ctx); err != nil || p.guard != nil {
		return err
	}
	name := p.spec.Owner.Name(awaitedGuard)
	if p.memory.lagging(awaitedGuard) {
		return providers.Working(soon, "waiting for AWS to show the new security group")
	}
	if taken := first(found(p.securityGroups, "name:"+name), func(g securityGroup) bool { return g.vpc == p.vpc && g.name == name }); taken.id != "" {
		return p.notOwned("security group", name, taken.tags)
	}
	t := p.wantedTags()
	out, err := p.api.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		GroupName: &name, VpcId: &p.vpc, Description: new(ruleDescription(p.spec.Owner)),
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeSecurityGroup, Tags: t.forEC2()}},
	})
	p.memory.expect(awaitedGuard, err)
	if p.wrote(err, "created security group %s", name) != nil {
		return err
	}
	p.guard = &securityGroup{id: value(out.GroupId), name: name, vpc: p.vpc, tags: t, rules: map[rule]string{}}
	p.guards = append(p.guards, p.guard)
	return nil
}

func (p *pass) findUserGroups(ctx context.Context) error {
	if len(userGroups.Get(p.spec.Options)) == 0 {
		return nil
	}
	groups, err := pick(ctx, p, userGroups, reasonSecurityGroup, func(ctx context.Context, r *region, name string) ([]securityGroup, error) {
		err := r.securityGroups.Sync(ctx, p.details.since)
		return where(found(r.securityGroups, "name:"+name), func(g securityGroup) bool { return r != p.region || g.vpc == p.vpc }), err
	})
	if err != nil {
		return err
	}
	if len(groups) == 0 {
		return providers.NeedsUser(reasonSecurityGroup, "%s names no security group of %s: add one, or the balancer there lets nobody in", userGroups.Key, p.name)
	}
	for _, g := range groups {
		if owner, owned := providers.OwnerOf(g.tags); owned {
			// The nodes' rules trust that group, and it goes with its own balancer.
			return providers.NeedsUser(reasonSecurityGroup, "%s: %s is spanlb's group for Service %s/%s; name one of your own", userGroups.Key, g.id, owner.Namespace, owner.Service)
		}
	}
	p.extra = each(groups, func(g securityGroup) string { return g.id })
	return nil
}

func (p *pass) wantedGuards() []string {
	return slices.Compact(slices.Sorted(slices.Values(append([]string{p.guard.id}, p.extra...))))
}

// syncGuard makes the balancer's own group let in exactly the wanted clients.
// The group is spanlb's, so a rule that someone added to it is drift.
func (p *pass) syncGuard(ctx context.Context) error {
	if !p.lb.guarded() {
		return nil
	}
	unresolved := p.ensureGuard(ctx)
	if p.guard == nil || (unresolved != nil && !isKind(unresolved, providers.KindNeedsUser)) {
		return unresolved
	}
	if len(without(p.extra, p.lb.SecurityGroups)) > 0 {
		// The user's groups must be on before the own one closes.
		if err := p.setGuards(ctx, p.wantedGuards()); err != nil {
			return err
		}
	}
	want := p.plan.ingress()
	lists := where(want, rule.isPrefixList)
	if err := p.applyRules(ctx, p.guard, without(want, lists), without(sortedRules(p.guard.rules), want)); err != nil {
		return err
	}
	for _, id := range prefixLists.Get(p.spec.Options) {
		err := p.authorize(ctx, p.guard, where(lists, func(r rule) bool { return r.source == id }))
		if isCode(err, "InvalidPrefixListID.NotFound", "InvalidPrefixListId.NotFound") {
			p.warn(reasonSecurityGroup, "%s: %s is not in %s, so it lets nobody in there", prefixLists.Key, id, p.name)
		} else if err != nil {
			return err
		}
	}
	return unresolved
}

// accessApplied reports whether the pass has seen that the balancer lets in
// nobody whom the spec keeps out.
func (p *pass) accessApplied() bool {
	switch {
	case p.lb == nil || p.plan == nil || p.shut:
		return false
	case !p.lb.guarded():
		return p.narrowed
	case p.guard == nil || len(without(sortedRules(p.guard.rules), p.plan.ingress())) > 0:
		return false
	}
	return !slices.ContainsFunc(without(p.lb.SecurityGroups, p.wantedGuards()), p.admitsSome)
}

// admitsSome is false for a group that is known to have no inbound rule.
func (p *pass) admitsSome(id string) bool {
	e, ok := p.securityGroups.Get(id)
	return !ok || len(e.Value.rules) > 0
}

// attachGuards takes other groups off the balancer, once the nodes no longer depend on them.
func (p *pass) attachGuards(ctx context.Context) error {
	if !p.lb.guarded() || p.guard == nil || (len(userGroups.Get(p.spec.Options)) > 0 && len(p.extra) == 0) {
		return nil
	}
	want := p.wantedGuards()
	others := without(p.lb.SecurityGroups, want)
	if len(others) > 0 && p.opened {
		return providers.Working(soon, "waiting for the nodes' new rules to take effect")
	}
	if p.unopened {
		// A group without inbound rules lets nobody in, and may be the nodes' only way to know the balancer.
		want = append(want, slices.DeleteFunc(others, p.admitsSome)...)
	}
	return p.setGuards(ctx, want)
}

func (p *pass) setGuards(ctx context.Context, ids []string) error {
	enforce := privateLinkRules.Get(p.spec.Options)
	if len(ids) == len(p.lb.SecurityGroups) && len(without(ids, p.lb.SecurityGroups)) == 0 &&
		cmp.Or(value(p.lb.EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic), "on") == enforce {
		return nil
	}
	_, err := p.api.SetSecurityGroups(ctx, &elb.SetSecurityGroupsInput{
		LoadBalancerArn: &p.lb.arn, SecurityGroups: ids,
		EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic: elbtypes.EnforceSecurityGroupInboundRulesOnPrivateLinkTrafficEnum(enforce),
	})
	if p.wrote(err, "set the balancer's security groups to %s", named(ids)) == nil {
		p.lb.SecurityGroups, p.lb.EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic = ids, &enforce
	}
	return err
}

// pruneGuards deletes groups left by a first attempt in another VPC, or with other settings.
func (p *pass) pruneGuards(ctx context.Context) error {
	for _, g := range p.guards {
		if g != p.guard && !slices.Contains(p.lb.SecurityGroups, g.id) {
			if err := p.deleteGuard(ctx, g); err != nil {
				return err
			}
		}
	}
	return nil
}

// deleteGuard deletes a group once nothing has it. AWS keeps a group for as
// long as a rule names it, so such rules go too, whoever wrote them: with no
// interface left in the group they let nobody in.
func (p *pass) deleteGuard(ctx context.Context, g *securityGroup) error {
	users, err := describeInterfaces(ctx, p.api, filter("group-id", g.id))
	if err != nil {
		return err
	}
	if other := first(users, func(n ec2types.NetworkInterface) bool { return !strings.HasPrefix(value(n.Description), "ELB ") }); other.NetworkInterfaceId != nil {
		return providers.NeedsUser(reasonSecurityGroup, "network interface %s uses the balancer's security group %s: give it another group", *other.NetworkInterfaceId, g.id)
	}
	if len(users) > 0 {
		return providers.Working(later, "waiting for AWS to release the balancer's network interfaces")
	}
	for _, other := range where(found(p.securityGroups, "names:"+g.id), func(o securityGroup) bool { return o.id != g.id }) {
		if slices.Contains(other.sendsTo, g.id) {
			return providers.NeedsUser(reasonSecurityGroup, "an outbound rule of %s names the balancer's security group %s: remove the rule", other.id, g.id)
		}
		holder := p.nodeGroup(other.id)
		if err := p.revoke(ctx, holder, where(sortedRules(holder.rules), func(r rule) bool { return r.source == g.id })); err != nil {
			return err
		}
	}
	_, err = p.api.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &g.id})
	if err = p.wrote(except(err, "InvalidGroup.NotFound"), "deleted security group %s", g.name); err == nil {
		p.securityGroups.Remove(g.id)
	}
	return err
}
