package azure

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// backend is an address in a pool, of either kind.
type backend struct {
	network string // its key
	addr    netip.Addr
}

func (m *Member) networkID(pool *Pool) string {
	if m.Subnet.ID != "" {
		return parentID(m.Subnet.ID)
	}
	return cmp.Or(m.Network.ID, pool.Network.ID)
}

// backends returns a pool's members, or the addresses of the NICs that name it. pool may be nil.
func (c *Cloud) backends(pool *Pool) (found []backend) {
	if pool == nil {
		return nil
	}
	for _, m := range pool.Members {
		found = append(found, backend{key(m.networkID(pool)), m.Address})
	}
	for _, ref := range pool.IPConfigurations {
		if nic := lookup[*Interface](c, parentID(ref.ID)); nic != nil {
			if config := Find(nic.IPConfigurations, ref.ID); config != nil {
				found = append(found, config.backend())
			}
		}
	}
	return found
}

func (config *IPConfiguration) backend() backend {
	return backend{key(parentID(config.Subnet.ID)), config.Address}
}

func (lb *LoadBalancer) hasBackends() bool {
	return slices.ContainsFunc(lb.Pools, func(p *Pool) bool { return len(p.Members)+len(p.IPConfigurations) > 0 })
}

func (p *Pool) check(v *checker, lb *LoadBalancer, old *Pool) {
	p.Rules, p.Members, p.IPConfigurations = nil, orEmpty(p.Members), old.IPConfigurations
	v.joinNetwork(&p.Network)
	if len(p.Members) == 0 {
		return
	}
	v.require(lb.SKU.Name == standard, "IpBasedBackendPoolNotSupportedOnBasicSku",
		"Pool %s has IP addresses, so its load balancer must be Standard.", p.ID)
	v.require(len(p.IPConfigurations) == 0,
		"CannotMixIPBasedAddressesAndIPConfigurationsOnLoadBalancerBackendAddressPool",
		"Mixing backend ipconfigurations and IPAddresses in backend pool %s is not allowed.", p.ID)
	v.require(len(p.Members) <= maxMembers, "BackendAddressPoolLimitReached", "A pool can have %d members.", maxMembers)
	checkNames(v, p.Members)
	seen := map[netip.Addr]bool{}
	for _, m := range p.Members {
		m.check(v, p)
		v.require(!seen[m.Address], "DuplicateIpAddressesInBackendAddressPool", "%s has %s twice.", p.ID, m.Address)
		seen[m.Address] = true
	}
}

func (v *checker) joinNetwork(ref *Ref) {
	if ref.ID == "" {
		return
	}
	if network := joined[*Network](v, ref.ID, "virtualNetworks/joinLoadBalancer"); network != nil {
		ref.ID = network.ID
	}
}

// check accepts an address that no machine has, as Azure does.
func (m *Member) check(v *checker, pool *Pool) {
	if m.AdminState != "" {
		v.enum("adminState", &m.AdminState, "None", "Up", "Down")
	}
	v.require((pool.Network.ID != "") != (m.Network.ID != "" || m.Subnet.ID != ""),
		"IpBasedLbShouldHaveVnetPropertyEitherOnPoolOrBackendAddressLevel",
		"The virtual network must be set either on pool %s or on its addresses, and not on both.", pool.ID)
	v.joinNetwork(&m.Network)
	if m.Subnet.ID != "" {
		v.joinSubnet(&m.Subnet)
	}
	if network := lookup[*Network](v.Cloud, m.networkID(pool)); network != nil {
		v.require(slices.ContainsFunc(network.Subnets, func(s *Subnet) bool { return s.contains(m.Address) }),
			"BackendAddressIpAddressNotInVirtualNetwork", "Address %s of %s is not in %s.", m.Address, m.ID, network.ID)
	}
}

// checkBackends checks what depends on both a balancer's rules and its pools' members.
func (lb *LoadBalancer) checkBackends(v *checker) {
	network, own := "", map[netip.Addr]bool{}
	if len(lb.Frontends) > 0 && lb.Frontends[0].Subnet.ID != "" {
		network = key(parentID(lb.Frontends[0].Subnet.ID))
	}
	for _, pool := range lb.Pools {
		for _, b := range v.backends(pool) {
			network, own[b.addr] = cmp.Or(network, b.network), true
			v.require(b.network == network, "LoadBalancerUsesMultipleVnets",
				"The frontends and backends of %s must be in one virtual network.", lb.ID)
		}
	}
	if !lb.hasBackends() || v.err != nil {
		return
	}

	type socket struct {
		backend
		protocol string
		port     int
	}
	mayOverlap := func(other *LoadBalancer) bool {
		return other.Location == lb.Location && slices.ContainsFunc(other.Pools, func(p *Pool) bool {
			return len(p.IPConfigurations) > 0 ||
				slices.ContainsFunc(p.Members, func(m *Member) bool { return own[m.Address] })
		}) && !same(other.ID, lb.ID)
	}
	users, counts := map[socket]*Rule{}, map[backend]int{}
	// The other balancers come first, so that only what this one does is refused.
	for _, each := range append(lists.Filter(v.state.LoadBalancers, mayOverlap), lb) {
		for _, rule := range each.Rules {
			for _, b := range v.backends(Find(each.Pools, rule.Pool.ID)) {
				at := socket{b, rule.Protocol, rule.BackendPort}
				if counts[b]++; each == lb {
					lb.checkUse(v, rule, users[at], b, counts[b])
				}
				if !rule.FloatingIP {
					users[at] = rule
				}
			}
		}
	}
}

// checkUse checks a rule for one backend. rival is another rule that leads to the same
// port of it, if any, and count how many rules lead to it.
func (lb *LoadBalancer) checkUse(v *checker, rule, rival *Rule, b backend, count int) {
	if rival != nil {
		v.require(rule.FloatingIP, "RulesUseSameBackendPortProtocolAndIPConfig",
			"Load balancing rules %s and %s with floating IP disabled use the same protocol %s and backend port %d, "+
				"and must not be used with the same backend %s.",
			rival.ID, rule.ID, rule.Protocol, rule.BackendPort, b.addr)
	}
	limit := v.options.Limits.RulesPerInterface
	v.require(within(count, limit), "LoadBalancingRulesPerNicLimitReached",
		"More than %d load balancing rules would lead to %s.", limit, b.addr)
	frontend := Find(lb.Frontends, rule.Frontend.ID)
	version := frontend.Version
	if ip := lookup[*PublicIP](v.Cloud, frontend.PublicIP.ID); ip != nil {
		version = ip.Version
	}
	v.require(version == versionOf(b.addr), "LoadBalancingRuleIPVersionMismatch",
		"Rule %s has an %s frontend and the backend %s.", rule.ID, version, b.addr)
}
