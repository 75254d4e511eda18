package azure

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// The service tags that traffic can match.
const (
	tagInternet = "Internet"
	tagNetwork  = "VirtualNetwork"
	tagProbes   = "AzureLoadBalancer"
)

// maxGroupAddresses limits a group's sources, and its destinations.
const maxGroupAddresses = 4000

// serviceTags are the commoner ones. Each may be followed by a dot and a region or a part.
var serviceTags = []string{
	tagInternet, tagNetwork, tagProbes, "ActionGroup", "ApiManagement", "AppService", "AppServiceManagement",
	"ApplicationInsightsAvailability", "AzureActiveDirectory", "AzureCloud", "AzureConnectors",
	"AzureContainerRegistry", "AzureCosmosDB", "AzureDatabricks", "AzureDevOps", "AzureEventGrid", "AzureFrontDoor",
	"AzureKeyVault", "AzureMachineLearning", "AzureMonitor", "AzureResourceManager", "AzureTrafficManager",
	"DataFactory", "EventHub", "GatewayManager", "LogicApps", "PowerBI", "ServiceBus", "Sql", "Storage",
}

func defaultRules() []*SecurityRule {
	rule := func(name string, priority int, direction, access, from, to, description string) *SecurityRule {
		return &SecurityRule{Meta{Name: name}, SecurityRuleProperties{
			Description: description, Protocol: "*", Access: access, Priority: priority, Direction: direction,
			Source: from, Destination: to, SourcePort: "*", DestinationPort: "*",
			Sources: []string{}, Destinations: []string{}, SourcePorts: []string{}, DestinationPorts: []string{},
		}}
	}
	const in, out = "Inbound", "Outbound"
	return []*SecurityRule{
		rule("AllowVnetInBound", 65000, in, "Allow", tagNetwork, tagNetwork,
			"Allow inbound traffic from all VMs in VNET"),
		rule("AllowAzureLoadBalancerInBound", 65001, in, "Allow", tagProbes, "*",
			"Allow inbound traffic from azure load balancer"),
		rule("DenyAllInBound", 65500, in, "Deny", "*", "*", "Deny all inbound traffic"),
		rule("AllowVnetOutBound", 65000, out, "Allow", tagNetwork, tagNetwork,
			"Allow outbound traffic from all VMs to all VMs in VNET"),
		rule("AllowInternetOutBound", 65001, out, "Allow", "*", tagInternet,
			"Allow outbound traffic from all VMs to Internet"),
		rule("DenyAllOutBound", 65500, out, "Deny", "*", "*", "Deny all outbound traffic"),
	}
}

// draft shares the rules with g. A write replaces its own rule, and leaves the others as they are.
func (g *SecurityGroup) draft() *SecurityGroup {
	next := *g
	next.Rules = slices.Clone(g.Rules)
	return &next
}

func (g *SecurityGroup) check(v *checker) {
	g.Rules, g.DefaultRules = orEmpty(g.Rules), defaultRules()
	limit := v.options.Limits.SecurityRules
	v.require(within(len(g.Rules), limit), "SecurityRuleCountLimitReached",
		"A network security group can have %d security rules.", limit)
	checkNames(v, g.Rules)
	var sources, destinations int
	places := map[string]string{}
	_, oneRule := v.written.(*SecurityRule)
	for _, rule := range g.Rules {
		if !oneRule || v.written == part(rule) {
			rule.parse(v)
		}
		place := rule.Direction + strconv.Itoa(rule.Priority)
		v.require(places[place] == "", "SecurityRuleConflict",
			"Security rule %s conflicts with rule %s. Rules cannot have the same Priority and Direction.",
			rule.Name, places[place])
		v.require(rule.Priority >= 100 && rule.Priority <= 4096, "SecurityRuleInvalidPriority",
			"Security rule has invalid Priority. Value provided: %d Allowed range 100-4096.", rule.Priority)
		places[place] = rule.Name
		sources, destinations = sources+max(1, len(rule.Sources)), destinations+max(1, len(rule.Destinations))
	}
	v.require(max(sources, destinations) <= maxGroupAddresses,
		"SecurityRuleAddressesOrPortsPerSecurityGroupLimitReached",
		"A network security group can have %d sources and as many destinations.", maxGroupAddresses)
}

// parse validates a rule and returns what it matches.
func (r *SecurityRule) parse(v *checker) filterRule {
	r.Sources, r.Destinations = orEmpty(r.Sources), orEmpty(r.Destinations)
	r.SourcePorts, r.DestinationPorts = orEmpty(r.SourcePorts), orEmpty(r.DestinationPorts)
	v.require(r.Protocol != "" && r.Access != "" && r.Direction != "", "SecurityRuleParametersMissing",
		"Security rule %s needs a protocol, an access and a direction.", r.ID)
	v.enum("protocol", &r.Protocol, "*", "Tcp", "Udp", "Icmp", "Esp", "Ah")
	v.enum("access", &r.Access, "Allow", "Deny")
	v.enum("direction", &r.Direction, "Inbound", "Outbound")
	v.require(utf8.RuneCountInString(r.Description) <= 140, "SecurityRuleDescriptionTooLong",
		"The description of security rule %s is longer than 140 characters.", r.ID)
	parsed := filterRule{
		allow: r.Access == "Allow", protocol: r.Protocol,
		from:  r.parseAddresses(v, r.Source, r.Sources, r.SourceGroups),
		to:    r.parseAddresses(v, r.Destination, r.Destinations, r.DestinationGroups),
		ports: r.parsePorts(v, r.DestinationPort, r.DestinationPorts),
	}
	r.parsePorts(v, r.SourcePort, r.SourcePorts)
	ranges := slices.Concat(parsed.from.ranges, parsed.to.ranges)
	mixed := slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Addr().Is4() != ranges[0].Addr().Is4() })
	v.require(!mixed, "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies",
		"Security rule %s contains IP addresses or prefixes from different address families.", r.ID)
	return parsed
}

// values returns what a rule has for one parameter, which it may give singly or as a list.
func (r *SecurityRule) values(v *checker, one string, many []string) []string {
	v.require(one != "" || len(many) > 0, "SecurityRuleParametersMissing",
		"Security rule %s needs a source and a destination, each with addresses and ports.", r.ID)
	v.require(one == "" || len(many) == 0, "SecurityRuleParameterContainsBothSingularAndPluralValues",
		"Security rule %s gives a parameter both singly and as a list.", r.ID)
	if one != "" {
		return []string{one}
	}
	return many
}

func (r *SecurityRule) parseAddresses(v *checker, one string, many []string, groups []Ref) (set addressSet) {
	if len(groups) > 0 {
		return set
	}
	for _, text := range r.values(v, one, many) {
		name, _, _ := strings.Cut(text, ".")
		if tag := lists.Find(serviceTags, func(t string) bool { return same(t, name) }); tag != "" || text == "*" {
			v.require(one != "", "SecurityRuleParameterContainsUnsupportedValue",
				"Security rule %s has %s in a list. A list cannot have * or a service tag.", r.ID, text)
			set.tag = cmp.Or(tag, text)
			continue
		}
		prefix, err := netip.ParsePrefix(text)
		if addr, notAddr := netip.ParseAddr(text); notAddr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if v.require(err == nil && prefix == prefix.Masked(), "SecurityRuleInvalidAddressPrefix",
			"Security rule %s has invalid Address prefix. Value provided: %s", r.ID, text) {
			set.ranges = append(set.ranges, prefix)
		}
	}
	slices.SortFunc(set.ranges, netip.Prefix.Compare)
	for i := 1; i < len(set.ranges); i++ {
		v.require(!set.ranges[i-1].Overlaps(set.ranges[i]), "OverlappingSubnetsNotPermittedInSecurityRule",
			"Security rule %s has the overlapping address prefixes %s and %s.", r.ID, set.ranges[i-1], set.ranges[i])
	}
	return set
}

func (r *SecurityRule) parsePorts(v *checker, one string, many []string) (ranges []portRange) {
	if one == "*" && len(many) == 0 {
		return []portRange{{0, 65535}}
	}
	for _, text := range r.values(v, one, many) {
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		low, errLow := strconv.ParseUint(from, 10, 16)
		high, errHigh := strconv.ParseUint(to, 10, 16)
		v.require(errLow == nil && errHigh == nil && low <= high, "SecurityRuleInvalidPortRange",
			"Security rule has invalid Port range. Value provided: %s. Value should be an integer OR integer range "+
				"with '-' delimiter. Valid range 0-65535.", text)
		next := portRange{int(low), int(high)}
		v.require(!slices.ContainsFunc(ranges, func(p portRange) bool { return p.has(next.low) || next.has(p.low) }),
			"OverlappingPortRangesNotPermittedInSecurityRule", "Security rule %s has overlapping ports.", r.ID)
		ranges = append(ranges, next)
	}
	return ranges
}
