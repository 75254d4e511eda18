package aws

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// classicSubnetBits is the smallest subnet that a Classic balancer takes.
const classicSubnetBits = 27

func (c *call) classic(name string) (*ClassicBalancer, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if lb := byID(c.ClassicBalancers, name); lb != nil && c.canSee(lb) {
		return lb, nil
	}
	return nil, refuse("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '%s'", name)
}

func onClassic(f func(*call, *ClassicBalancer) (fields, error)) handler {
	return on("LoadBalancerName", (*call).classic, f)
}

func (c *call) parseClassic() (*ClassicBalancer, error) {
	lb := &ClassicBalancer{
		Scheme: c.strOr("Scheme", schemePublic), Groups: c.strs("SecurityGroups"),
		Check:      ClassicCheck{Target: "TCP:80", Interval: 30, Timeout: 5, Healthy: 10, Unhealthy: 2},
		Attributes: ClassicAttributes{DrainTimeout: 300, IdleTimeout: 60, DesyncMitigation: "defensive"},
	}
	if err := cmp.Or(checkName(c.str("LoadBalancerName")), c.exclusive("AvailabilityZones", "Subnets")); err != nil {
		return nil, err
	}
	switch {
	case lb.Scheme != schemePublic && lb.Scheme != schemeInternal:
		return nil, refuse("InvalidScheme", "Invalid scheme '%s'", lb.Scheme)
	case len(c.list("AvailabilityZones")) > 0:
		return nil, conflict("Default VPC not found")
	}
	var badSubnets error
	lb.Subnets, badSubnets = c.withSubnets(lb)
	if err := cmp.Or(badSubnets, c.addClassicListeners(lb)); err != nil {
		return nil, err
	}
	lb.VPC = byID(c.Subnets, lb.Subnets[0]).VPC
	if len(lb.Groups) == 0 {
		lb.Groups = []string{c.defaultGroup(lb.VPC)}
	}
	return lb, c.checkClassicGroups(lb.VPC, lb.Groups)
}

func createClassic(c *call) (fields, error) {
	name := c.str("LoadBalancerName")
	tags, badTags := c.elbTags()
	lb, err := c.parseClassic()
	if err := cmp.Or(err, badTags); err != nil {
		return nil, err
	}
	if old := byID(c.ClassicBalancers, name); old != nil {
		// Tags are not compared, so the caller may get another owner's balancer.
		if c.cloud.guesses.ClassicRefusesRepeats || !old.sameSettings(lb) {
			return nil, refuse("DuplicateLoadBalancerName",
				"Load Balancer named %s already exists and it is configured with different parameters.", name)
		}
		return fields{text("DNSName", old.DNSName)}, nil
	}
	if err := c.checkRoom(lb, lb.Subnets); err != nil {
		return nil, err
	}
	if c.effects.QuotaFull || len(c.ClassicBalancers) >= c.cloud.limits.ClassicBalancers {
		return nil, refuse("TooManyLoadBalancers", "Exceeded quota of account %s", c.account)
	}
	lb.Resource = c.create("%d", tags)
	lb.ID, lb.DNSName = name, fmt.Sprintf("%s-%d.%s.%s", name, 1_000_000_000+lb.Serial, c.name, classicDomain)
	if lb.Scheme == schemeInternal {
		lb.DNSName = "internal-" + lb.DNSName
	}
	lb.Provisioned, lb.hang, lb.Active = c.after(c.cloud.delays.ClassicProvision), c.effects.ActionHangs, c.seeding
	c.ClassicBalancers = append(c.ClassicBalancers, lb)
	return fields{text("DNSName", lb.DNSName)}, nil
}

func (lb *ClassicBalancer) sameSettings(other *ClassicBalancer) bool {
	ports := func(l *ClassicListener) ClassicPort { return l.ClassicPort }
	return lb.Scheme == other.Scheme && sameSet(lb.Subnets, other.Subnets) && sameSet(lb.Groups, other.Groups) &&
		sameSet(lists.Map(lb.Listeners, ports), lists.Map(other.Listeners, ports))
}

func sameSet[T comparable](a, b []T) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(item T) bool { return !slices.Contains(b, item) })
}

func deleteClassic(c *call) (fields, error) {
	name := c.str("LoadBalancerName")
	c.ClassicBalancers = lists.Without(c.ClassicBalancers, byID(c.ClassicBalancers, name))
	return nil, checkName(name)
}

func describeClassics(c *call) (_ fields, err error) {
	list := listed(c, c.ClassicBalancers)
	if len(c.list("LoadBalancerNames")) > 0 {
		if list, err = elbBatch(c, "LoadBalancerNames", c.classic); err != nil {
			return nil, err
		}
	}
	return elbPage(c, "LoadBalancerDescriptions", list, c.renderClassic)
}

func (c *call) renderClassic(lb *ClassicBalancer) fields {
	var source element
	if g := byID(c.SecurityGroups, cmp.Or(lb.Groups...)); g != nil {
		source = nested("SourceSecurityGroup", text("OwnerAlias", c.account), text("GroupName", g.Name))
	}
	return fields{
		text("LoadBalancerName", lb.ID), text("DNSName", lb.DNSName), instant("CreatedTime", lb.Created),
		when(lb.Scheme == schemePublic, text("CanonicalHostedZoneName", lb.DNSName)),
		text("CanonicalHostedZoneNameID", "Z2SIMULATEDCLB"), text("Scheme", lb.Scheme), text("VPCId", lb.VPC),
		memberTexts("Subnets", lb.Subnets), memberTexts("AvailabilityZones", c.enabledZones(lb)),
		memberTexts("SecurityGroups", lb.Groups), source, lb.Check.render(), lb.renderInstances(),
		members("ListenerDescriptions", lb.Listeners, (*ClassicListener).render),
		members("BackendServerDescriptions", slices.Sorted(maps.Keys(lb.BackendPolicies)), func(port int) fields {
			return fields{number("InstancePort", port), memberTexts("PolicyNames", lb.BackendPolicies[port])}
		}),
		nested("Policies", nested("AppCookieStickinessPolicies"), nested("LBCookieStickinessPolicies"),
			memberTexts("OtherPolicies", lists.Map(lb.Policies, func(p *Policy) string { return p.Name }))),
	}
}

// withSubnets returns a balancer's subnets with those of the request added.
func (c *call) withSubnets(lb *ClassicBalancer) ([]string, error) {
	if len(c.list("Subnets")) == 0 {
		return nil, validation("At least one subnet must be specified")
	}
	ids := slices.Clone(lb.Subnets)
	for _, id := range c.strs("Subnets") {
		switch subnet := byID(c.Subnets, id); {
		case subnet == nil:
			return nil, refuse("SubnetNotFound", "One or more subnets are invalid: %s", id)
		case slices.Contains(ids, id):
		case len(ids) > 0 && byID(c.Subnets, ids[0]).VPC != subnet.VPC:
			return nil, refuse("InvalidSubnet", "Subnet %s belongs to another VPC", id)
		case slices.ContainsFunc(ids, func(other string) bool { return byID(c.Subnets, other).Zone == subnet.Zone }):
			return nil, conflict("ELB cannot be attached to multiple subnets in the same AZ.")
		default:
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// checkRoom checks that a balancer can have nodes in the subnets.
func (c *call) checkRoom(lb *ClassicBalancer, subnets []string) error {
	for _, id := range subnets {
		if byID(c.Subnets, id).CIDR.Bits() > classicSubnetBits {
			return refuse("InvalidSubnet", "Subnet %s must be a /%d or larger", id, classicSubnetBits)
		}
	}
	return c.checkNewZones(&LoadBalancer{Scheme: lb.Scheme, VPC: lb.VPC},
		lists.Map(subnets, func(id string) Mapping { return Mapping{Subnet: id} }))
}

func attachSubnets(c *call, lb *ClassicBalancer) (fields, error) {
	ids, err := c.withSubnets(lb)
	if err != nil {
		return nil, err
	}
	if err := c.checkRoom(lb, ids[len(lb.Subnets):]); err != nil {
		return nil, err
	}
	lb.Subnets = ids
	return fields{memberTexts("Subnets", ids)}, nil
}

func detachSubnets(c *call, lb *ClassicBalancer) (fields, error) {
	kept := lists.Filter(lb.Subnets, func(id string) bool { return !slices.Contains(c.strs("Subnets"), id) })
	if len(kept) == 0 {
		return nil, conflict("Requested configuration change is invalid: you cannot detach all subnets")
	}
	lb.Subnets = kept
	return fields{memberTexts("Subnets", kept)}, c.require("Subnets")
}

// defaultGroup returns a VPC's default security group, which admits only its own members.
// It is made on first use.
func (c *call) defaultGroup(vpc string) string {
	g := lists.Find(c.SecurityGroups, func(g *SecurityGroup) bool { return g.VPC == vpc && g.Name == "default" })
	if g == nil {
		seeder := &call{region: c.region, now: c.now, seeding: true}
		g = seeder.newSecurityGroup(vpc, "default", "default VPC security group", nil)
		seeder.addRule(g, allFrom(g.ID))
	}
	return g.ID
}

func allFrom(group string) Permission {
	return Permission{Protocol: allProtocols, FromPort: -1, ToPort: -1, Group: group}
}

func (c *call) checkClassicGroups(vpc string, ids []string) error {
	if len(ids) == 0 || len(ids) > c.cloud.limits.GroupsPerBalancer {
		return conflict("A load balancer must have 1 to %d security groups", c.cloud.limits.GroupsPerBalancer)
	}
	for _, id := range ids {
		if group, err := c.securityGroup(id); err != nil || group.VPC != vpc {
			return refuse("InvalidSecurityGroup", "One or more security groups are invalid: %s", id)
		}
	}
	return nil
}

func applySecurityGroups(c *call, lb *ClassicBalancer) (fields, error) {
	groups := c.strs("SecurityGroups")
	if err := c.checkClassicGroups(lb.VPC, groups); err != nil {
		return nil, err
	}
	lb.Groups = groups
	for _, eni := range c.nodesOf(lb) {
		eni.Regrouped = c.after(c.cloud.delays.GroupChange)
	}
	return fields{memberTexts("SecurityGroups", groups)}, nil
}
