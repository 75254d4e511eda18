package azure

import (
	"net/netip"
	"slices"
)

// filter is a security group's inbound rules, in the order of their priority. It never
// changes, so connections can use it without a lock. Source ports are not compared.
type filter []filterRule

type filterRule struct {
	allow    bool
	protocol string
	from, to addressSet
	ports    []portRange
}

// addressSet is a service tag, "*", or ranges.
type addressSet struct {
	tag    string
	ranges []netip.Prefix
}

type portRange struct{ low, high int }

// endpoint is an address and the service tags that cover it.
type endpoint struct {
	addr netip.Addr
	tags []string
}

type packet struct {
	protocol string
	from, to endpoint
	port     int
}

func newFilter(g *SecurityGroup) (f filter) {
	rules := slices.Concat(g.Rules, g.DefaultRules)
	slices.SortStableFunc(rules, func(a, b *SecurityRule) int { return a.Priority - b.Priority })
	for _, rule := range rules {
		if rule.Direction == "Inbound" {
			f = append(f, rule.parse(&checker{}))
		}
	}
	return f
}

func (f filter) allows(p packet) bool {
	i := slices.IndexFunc(f, func(r filterRule) bool {
		return r.hasPort(p.protocol, p.port) && r.from.has(p.from) && r.to.has(p.to)
	})
	return i >= 0 && f[i].allow
}

func (r filterRule) hasPort(protocol string, port int) bool {
	return (r.protocol == "*" || r.protocol == protocol) &&
		slices.ContainsFunc(r.ports, func(p portRange) bool { return p.has(port) })
}

func (p portRange) has(port int) bool { return p.low <= port && port <= p.high }

func (s addressSet) has(e endpoint) bool {
	return s.tag == "*" || slices.Contains(e.tags, s.tag) ||
		slices.ContainsFunc(s.ranges, func(p netip.Prefix) bool { return p.Contains(e.addr) })
}

// machine is what traffic needs to know about a NIC's address.
type machine struct {
	name    string   // of the node, if it is one
	filters []filter // of the subnet and of the NIC, where they have a group
}

func (m machine) allows(p packet) bool {
	return !slices.ContainsFunc(m.filters, func(f filter) bool { return !f.allows(p) })
}

// probeSources are where probes come from. The tag VirtualNetwork also covers these.
var probeSources = map[string]netip.Addr{
	ipv4: netip.MustParseAddr("168.63.129.16"), ipv6: netip.MustParseAddr("fe80::1234:5678:9abc"),
}

func (m machine) allowsProbes(addr netip.Addr, port int) bool {
	from := endpoint{probeSources[versionOf(addr)], []string{tagProbes, tagNetwork}}
	to := endpoint{addr, []string{tagNetwork}}
	return (addr.Is4() || len(m.filters) > 0) && m.allows(packet{"Tcp", from, to, port})
}

// admit returns the test for a rule's clients. to is the machine's address or, with
// floating IP, the frontend's. Whatever their addresses, the clients of a public frontend
// count as the Internet, and those of a private one as the virtual network.
func (m machine) admit(rule *Rule, to netip.Addr, public bool) func(netip.Addr) bool {
	side, destination := []string{tagNetwork}, endpoint{to, []string{tagNetwork}}
	if public {
		if side = []string{tagInternet}; rule.FloatingIP {
			destination.tags = side
		}
	}
	return func(client netip.Addr) bool {
		if to.Is6() && client.Is4() {
			client = netip.IPv6Loopback() // the loopback network serves IPv6 frontends over IPv4
		}
		return (!public || len(m.filters) > 0) &&
			m.allows(packet{rule.Protocol, endpoint{client, side}, destination, rule.BackendPort})
	}
}

// machines returns those of a region, by their addresses.
func (c *Cloud) machines(region string) map[backend]machine {
	found := map[backend]machine{}
	for _, nic := range c.state.Interfaces {
		if nic.Location != region {
			continue
		}
		for _, config := range nic.IPConfigurations {
			m, groups := machine{name: c.servers[key(nic.ID)].Name}, []Ref{nic.SecurityGroup}
			if subnet := c.subnet(config.Subnet.ID); subnet != nil {
				groups = append(groups, subnet.SecurityGroup)
			}
			for _, group := range groups {
				if rec := c.records[key(group.ID)]; rec != nil {
					m.filters = append(m.filters, rec.filter)
				}
			}
			found[config.backend()] = m
		}
	}
	return found
}
