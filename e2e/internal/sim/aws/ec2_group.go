package aws

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// groupText matches a valid name or description of a security group or rule.
var groupText = regexp.MustCompile(`^[a-zA-Z0-9 ._\-:/()#,@\[\]+=&;{}!$*]{0,255}$`)

func (c *call) checkGroupText(what, value string) error {
	if !groupText.MatchString(value) {
		return c.invalid("Invalid %s. Valid values are strings less than 256 characters from the following set: "+
			"a-zA-Z0-9. _-:/()#,@[]+=&;{}!$*", what)
	}
	return nil
}

func (c *call) securityGroup(id string) (*SecurityGroup, error) {
	if !strings.HasPrefix(id, "sg-") {
		return nil, refuse("InvalidGroupId.Malformed", "Invalid id: %q (expecting \"sg-...\")", id)
	}
	return lookup(c, groupKind, c.SecurityGroups, id)
}

func onSecurityGroup(f func(*call, *SecurityGroup) (fields, error)) handler {
	return on("GroupId", (*call).securityGroup, f)
}

func createSecurityGroup(c *call) (fields, error) {
	name, description := c.str("GroupName"), c.str("GroupDescription")
	vpc, badVPC := c.vpc(c.str("VpcId"))
	tags, badTags := c.ec2Tags("security-group")
	err := cmp.Or(c.require("GroupName", "GroupDescription", "VpcId"), badVPC, badTags,
		c.checkGroupText("security group name", name), c.checkGroupText("security group description", description))
	switch {
	case err != nil:
		return nil, err
	case name == "" || description == "" || strings.HasPrefix(name, "sg-"):
		return nil, c.invalid("A group needs a name and a description, and its name may not be in the format sg-*")
	case slices.ContainsFunc(c.SecurityGroups, func(g *SecurityGroup) bool {
		return g.VPC == vpc.ID && strings.EqualFold(g.Name, name)
	}):
		return nil, refuse("InvalidGroup.Duplicate",
			"The security group '%s' already exists for VPC '%s'", name, vpc.ID)
	case len(c.SecurityGroups) >= c.cloud.limits.SecurityGroups:
		return nil, refuse("SecurityGroupLimitExceeded", "The maximum number of security groups has been reached")
	}
	g := c.newSecurityGroup(vpc.ID, name, description, tags)
	return append(succeeded(), text("groupId", g.ID),
		text("securityGroupArn", c.arn(serviceEC2, "security-group/"+g.ID)), g.Tags.tagSet()), nil
}

func (c *call) newSecurityGroup(vpc, name, description string, tags Tags) *SecurityGroup {
	g := &SecurityGroup{Resource: c.create("sg-%017x", tags), VPC: vpc, Name: name, Description: description}
	everywhere := Permission{Protocol: allProtocols, FromPort: -1, ToPort: -1, CIDR: netip.MustParsePrefix("0.0.0.0/0")}
	g.Rules = []*Rule{{Resource: c.create("sgr-%017x", nil), Permission: everywhere, Egress: true}}
	c.SecurityGroups = append(c.SecurityGroups, g)
	return g
}

func deleteSecurityGroup(c *call, g *SecurityGroup) (fields, error) {
	has := func(groups []string) bool { return slices.Contains(groups, g.ID) }
	attached := slices.ContainsFunc(c.Interfaces, func(eni *Interface) bool { return has(eni.Groups) }) ||
		slices.ContainsFunc(c.LoadBalancers, func(lb *LoadBalancer) bool { return has(lb.Groups) }) ||
		slices.ContainsFunc(c.ClassicBalancers, func(lb *ClassicBalancer) bool { return has(lb.Groups) })
	referred := slices.ContainsFunc(c.rules(), func(r ownedRule) bool { return r.Group == g.ID && r.owner != g })
	if attached || referred {
		return nil, refuse("DependencyViolation", "resource %s has a dependent object", g.ID)
	}
	c.SecurityGroups = lists.Without(c.SecurityGroups, g)
	return append(succeeded(), text("groupId", g.ID)), nil
}

func (g *SecurityGroup) ingress() []*Rule {
	return lists.Filter(g.Rules, func(r *Rule) bool { return !r.Egress })
}

func groupFilters() filters[*SecurityGroup] {
	ofRules := func(value func(*Rule) string) func(*SecurityGroup) []string {
		return func(g *SecurityGroup) []string { return lists.Map(g.ingress(), value) }
	}
	return filters[*SecurityGroup]{
		"group-id":                     func(g *SecurityGroup) []string { return one(g.ID) },
		"group-name":                   func(g *SecurityGroup) []string { return one(g.Name) },
		"description":                  func(g *SecurityGroup) []string { return one(g.Description) },
		"vpc-id":                       func(g *SecurityGroup) []string { return one(g.VPC) },
		"ip-permission.group-id":       ofRules(func(r *Rule) string { return r.Group }),
		"ip-permission.cidr":           ofRules(func(r *Rule) string { return r.CIDR.String() }),
		"ip-permission.ipv6-cidr":      ofRules(func(r *Rule) string { return r.CIDR.String() }),
		"ip-permission.prefix-list-id": ofRules(func(r *Rule) string { return r.PrefixList }),
		"ip-permission.protocol":       ofRules(func(r *Rule) string { return r.Protocol }),
	}
}

func describeSecurityGroups(c *call) (fields, error) {
	if len(c.list("GroupName")) > 0 {
		return nil, refuse("VPCIdNotSpecified", "No default VPC for this user")
	}
	return listing[*SecurityGroup]{
		kind: groupKind, ids: "GroupId", set: "securityGroupInfo", filters: groupFilters(),
		render: func(g *SecurityGroup) fields {
			return fields{
				text("groupId", g.ID), text("groupName", g.Name), text("groupDescription", g.Description),
				text("vpcId", g.VPC), text("ownerId", c.account),
				text("securityGroupArn", c.arn(serviceEC2, "security-group/"+g.ID)),
				c.permissions("ipPermissions", g.ingress()),
				c.permissions("ipPermissionsEgress", lists.Filter(g.Rules, func(r *Rule) bool { return r.Egress })),
				g.Tags.tagSet(),
			}
		},
	}.describe(c, c.SecurityGroups)
}

func getSecurityGroupsForVPC(c *call, vpc *VPC) (fields, error) {
	return listing[*SecurityGroup]{
		kind: groupKind, ids: "GroupId", set: "securityGroupForVpcSet", filters: groupFilters(),
		render: func(g *SecurityGroup) fields {
			return fields{
				text("groupId", g.ID), text("groupName", g.Name), text("description", g.Description),
				text("primaryVpcId", g.VPC), text("ownerId", c.account), g.Tags.tagSet(),
			}
		},
	}.describe(c, lists.Filter(c.SecurityGroups, func(g *SecurityGroup) bool { return g.VPC == vpc.ID }))
}

// permissions merges the rules that share a protocol and ports, as EC2 does.
func (c *call) permissions(name string, rules []*Rule) element {
	var order []Permission
	merged := map[Permission][]*Rule{}
	for _, r := range rules {
		key := Permission{Protocol: r.Protocol, FromPort: r.FromPort, ToPort: r.ToPort}
		if merged[key] == nil {
			order = append(order, key)
		}
		merged[key] = append(merged[key], r)
	}
	return items(name, order, func(p Permission) fields {
		sources := func(list, field string, value func(*Rule) string) element {
			given := lists.Filter(merged[p], func(r *Rule) bool { return value(r) != "" })
			return items(list, given, func(r *Rule) fields {
				return fields{
					text(field, value(r)), text("description", r.Description),
					when(r.Group != "", text("userId", c.account)),
				}
			})
		}
		hasPorts := p.Protocol != allProtocols
		return fields{
			text("ipProtocol", p.Protocol), when(hasPorts, number("fromPort", p.FromPort)),
			when(hasPorts, number("toPort", p.ToPort)),
			sources("ipRanges", "cidrIp", (*Rule).cidr4),
			sources("ipv6Ranges", "cidrIpv6", (*Rule).cidr6),
			sources("groups", "groupId", func(r *Rule) string { return r.Group }),
			sources("prefixListIds", "prefixListId", func(r *Rule) string { return r.PrefixList }),
		}
	})
}
