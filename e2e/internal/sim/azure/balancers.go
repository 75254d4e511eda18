package azure

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// The limits of one balancer.
const (
	maxFrontends = 600
	maxRules     = 1500
	maxMembers   = 5000
)

// keepMembers ignores the members in a balancer's PUT: only a pool's own PUT writes them.
func keepMembers(c *Cloud, old, next *LoadBalancer) {
	for _, pool := range next.Pools {
		sent := pool.Members
		pool.Members = nil
		if old == nil || Find(old.Pools, pool.Name) == nil {
			continue
		}
		before := Find(old.Pools, pool.Name)
		pool.Members = lists.Filter(clone(before.Members), func(m *Member) bool {
			return !c.options.DropOmittedMembers ||
				slices.ContainsFunc(sent, func(s *Member) bool { return s.Address == m.Address })
		})
		if len(pool.Members) > 0 {
			pool.Network = before.Network
		}
	}
}

func (lb *LoadBalancer) check(v *checker) {
	v.sku(&lb.SKU)
	old := lookup[*LoadBalancer](v.Cloud, lb.ID)
	if old == nil {
		limit := v.options.Limits.LoadBalancers
		if v.quotaFull {
			limit = 0
		}
		quota(v, v.state.LoadBalancers, limit, "LoadBalancerCountLimitReached")
		old = &LoadBalancer{SKU: lb.SKU}
	}
	v.require(old.SKU == lb.SKU, "SkuCannotBeChangedOnUpdate", "The sku of %s cannot be changed.", lb.ID)
	v.require(len(lb.Frontends) <= maxFrontends && len(lb.Rules) <= maxRules, "LoadBalancerLimitReached",
		"A load balancer can have %d frontends and %d rules.", maxFrontends, maxRules)
	lb.Frontends, lb.Pools = orEmpty(lb.Frontends), orEmpty(lb.Pools)
	lb.Rules, lb.Probes = orEmpty(lb.Rules), orEmpty(lb.Probes)
	lb.InboundNATRules, lb.InboundNATPools = orEmpty(lb.InboundNATRules), orEmpty(lb.InboundNATPools)
	lb.OutboundRules = orEmpty(lb.OutboundRules)
	checkNames(v, lb.Frontends)
	checkNames(v, lb.Pools)
	checkNames(v, lb.Probes)
	checkNames(v, lb.Rules)
	for _, frontend := range lb.Frontends {
		frontend.check(v, lb, cmp.Or(Find(old.Frontends, frontend.Name), &Frontend{}))
	}
	for _, pool := range lb.Pools {
		pool.check(v, lb, cmp.Or(Find(old.Pools, pool.Name), &Pool{}))
	}
	for _, probe := range lb.Probes {
		probe.check(v)
	}
	for i, rule := range lb.Rules {
		rule.check(v, lb)
		for _, earlier := range lb.Rules[:i] {
			rule.checkBeside(v, earlier)
		}
	}
	lb.checkBackends(v)
}

func (f *Frontend) check(v *checker, lb *LoadBalancer, old *Frontend) {
	f.Rules = nil
	v.enum("privateIPAllocationMethod", &f.Allocation, dynamic, static)
	public := f.PublicIP.ID != ""
	v.require(public || f.Subnet.ID != "", "FrontendIPConfigurationHasNoSubnetOrPublicIP",
		"Frontend IP configuration %s must reference either a subnet or a public IP address.", f.ID)
	v.require(!public || f.Subnet.ID == "", "FrontendIPConfigHasBothSubnetAndPublicIP",
		"Frontend IP configuration %s cannot reference both a subnet and a public IP address.", f.ID)
	v.require(public == (lb.Frontends[0].PublicIP.ID != ""), "LoadBalancerCannotHavePublicAndPrivateFrontends",
		"Load balancer %s cannot have both public and private frontends.", lb.ID)
	if public {
		f.checkPublic(v, lb)
	} else {
		f.checkPrivate(v, lb, old)
	}
}

func (f *Frontend) checkPublic(v *checker, lb *LoadBalancer) {
	v.require(len(f.Zones) == 0, "LoadBalancerFrontendIPConfigCannotHaveZoneWhenReferencingPublicIPAddress",
		"Frontend IP configuration %s references a public IP address, so it cannot have zones.", f.ID)
	f.PrivateAddress, f.Version = netip.Addr{}, ""
	ip := joined[*PublicIP](v, f.PublicIP.ID, "publicIPAddresses/join")
	if ip == nil {
		return
	}
	f.PublicIP.ID = ip.ID
	v.require(ip.SKU == lb.SKU, "PublicIPAndLBSkuDoNotMatch",
		"%s sku load balancer %s cannot reference %s sku publicIP %s.", lb.SKU.Name, lb.ID, ip.SKU.Name, ip.ID)
	holder := ip.IPConfiguration.ID
	v.require(holder == "" || under(holder, lb.ID), "PublicIPAddressInUse",
		"Resource %s is referencing public IP address %s that is already allocated to resource %s.",
		f.ID, ip.ID, holder)
	v.require(f == lists.Find(lb.Frontends, func(other *Frontend) bool { return same(other.PublicIP.ID, ip.ID) }),
		"PublicIPReferencedByMultipleIPConfigs",
		"Public IP address %s is referenced by multiple ipconfigs in resource %s.", ip.ID, lb.ID)
	const code, text = "ReferencedResourceNotProvisioned", "Cannot proceed with operation because resource %s used " +
		"by resource %s is not in Succeeded state. Resource is in %s state."
	v.require(ip.ProvisioningState != failed, code, text, ip.ID, lb.ID, failed)
	if ip.ProvisioningState != succeeded {
		v.fail(retryable(code, text, ip.ID, lb.ID, ip.ProvisioningState))
	}
}

func (f *Frontend) checkPrivate(v *checker, lb *LoadBalancer, old *Frontend) {
	v.zones(f.Zones)
	v.require(old.ID == "" || slices.Equal(old.Zones, f.Zones), "ResourceAvailabilityZonesCannotBeModified",
		"The zones of %s cannot be changed.", f.ID)
	v.enum("privateIPAddressVersion", &f.Version, ipv4, ipv6)
	subnet := v.joinSubnet(&f.Subnet)
	if subnet == nil {
		return
	}
	v.require(same(parentID(subnet.ID), parentID(lb.Frontends[0].Subnet.ID)), "LoadBalancerUsesMultipleVnets",
		"The frontends of %s must be in one virtual network.", lb.ID)
	prefix := subnet.rangeOf(f.Version)
	if !v.require(prefix.IsValid(), "PrivateIPAddressVersionNotInSubnet", "%s has no %s range.", subnet.ID, f.Version) {
		return
	}
	if f.Allocation == dynamic {
		if f.PrivateAddress = old.PrivateAddress; !prefix.Contains(f.PrivateAddress) {
			f.PrivateAddress = v.freeAddress(prefix, lb)
		}
		v.require(f.PrivateAddress.IsValid(), "SubnetIsFull", "Subnet %s has no address left.", subnet.ID)
		return
	}
	v.require(prefix.Contains(f.PrivateAddress), "PrivateIPAddressNotInSubnet",
		"Private static IP address %s does not belong to the range of subnet prefix %s.", f.PrivateAddress, prefix)
	v.require(!reserved(prefix, f.PrivateAddress), "PrivateIPAddressInReservedRange",
		"Private static IP address %s falls within reserved IP range of subnet prefix %s.", f.PrivateAddress, prefix)
	for _, h := range v.privateAddresses(lb) {
		v.require(h.addr != f.PrivateAddress || h.subnet != f.Subnet || h.id == f.ID, "PrivateIPAddressIsAllocated",
			"IP configuration %s is using the private IP address %s which is already allocated to resource %s.",
			f.ID, f.PrivateAddress, h.id)
	}
}

func (v *checker) joinSubnet(ref *Ref) *Subnet {
	subnet := v.subnet(ref.ID)
	if !v.resolved(subnet != nil, *ref) ||
		joined[*Network](v, parentID(ref.ID), "virtualNetworks/subnets/join") == nil {
		return nil
	}
	ref.ID = subnet.ID
	return subnet
}

func (p *Probe) check(v *checker) {
	p.Rules = nil
	p.Interval = cmp.Or(p.Interval, 15)
	p.NumberOfProbes, p.Threshold = cmp.Or(p.NumberOfProbes, 2), cmp.Or(p.Threshold, 1)
	v.require(p.Protocol != "", "InvalidRequestFormat", "Probe %s has no protocol.", p.ID)
	v.enum("protocol", &p.Protocol, "Tcp", "Http", "Https")
	if p.NoHealthyBackends != "" {
		v.enum("noHealthyBackendsBehavior", &p.NoHealthyBackends, "AllProbedDown", "AllProbedUp")
	}
	v.require(p.Port >= 1 && p.Port <= 65535, "PortValueIsOutOfRange", "Probe %s has an invalid port.", p.ID)
	v.require(p.Interval >= 5, "ProbeIntervalIsOutOfRange", "The interval of probe %s must be at least 5 s.", p.ID)
	v.require(p.Threshold >= 1 && p.Threshold <= 100, "ProbeThresholdIsOutOfRange",
		"The threshold of probe %s must be between 1 and 100.", p.ID)
	if p.Protocol == "Tcp" {
		v.require(p.Path == "", "ProbeRequestPathIsNotNull", "Tcp probe %s must have no request path.", p.ID)
	} else {
		v.require(p.Path != "", "ProbeRequestPathIsRequired", "Probe %s must have a request path.", p.ID)
	}
}

func (r *Rule) check(v *checker, lb *LoadBalancer) {
	r.IdleTimeout, r.BackendPort = cmp.Or(r.IdleTimeout, 4), cmp.Or(r.BackendPort, r.FrontendPort)
	v.require(r.Protocol != "", "InvalidRequestFormat", "Rule %s has no protocol.", r.ID)
	v.enum("protocol", &r.Protocol, "Tcp", "Udp")
	v.enum("loadDistribution", &r.Distribution, "Default", "SourceIP", "SourceIPProtocol")
	v.require(r.FrontendPort >= 1 && r.FrontendPort <= 65534 && r.BackendPort >= 1 && r.BackendPort <= 65535,
		"PortValueIsOutOfRange", "Rule %s needs a frontend port from 1 to 65534 and a backend port to 65535.", r.ID)
	v.require(r.IdleTimeout >= 4 && r.IdleTimeout <= 100, "LoadBalancerRuleIdleTimeoutIsOutOfRange",
		"The idle timeout of rule %s must be between 4 and 100 minutes.", r.ID)
	r.Pool = cmp.Or(r.Pool, first(r.Pools))
	v.require(len(r.Pools) <= 1 && (len(r.Pools) == 0 || same(r.Pools[0].ID, r.Pool.ID)),
		"LoadBalancingRuleCannotUseMultipleBackendPools", "Rule %s names more than one backend pool.", r.ID)

	if frontend := sibling(v, lb.Frontends, &r.Frontend); frontend != nil {
		frontend.Rules = append(frontend.Rules, Ref{r.ID})
	}
	if r.Probe.ID != "" {
		if probe := sibling(v, lb.Probes, &r.Probe); probe != nil {
			probe.Rules = append(probe.Rules, Ref{r.ID})
		}
	}
	if r.Pool.ID != "" {
		if pool := sibling(v, lb.Pools, &r.Pool); pool != nil {
			pool.Rules, r.Pools = append(pool.Rules, Ref{r.ID}), []Ref{r.Pool}
		}
	}
}

// sibling returns the child of the same balancer that ref names by its full id, and respells ref.
func sibling[T interface {
	part
	comparable
}](v *checker, children []T, ref *Ref) (found T) {
	var none T
	if found = Find(children, ref.ID); !v.resolved(found != none && strings.HasPrefix(ref.ID, "/"), *ref) {
		return none
	}
	ref.ID = found.meta().ID
	return found
}

func (r *Rule) checkBeside(v *checker, other *Rule) {
	if r.Protocol != other.Protocol {
		return
	}
	v.require(r.Frontend != other.Frontend || r.FrontendPort != other.FrontendPort,
		"RulesUseSameFrontendPortAndProtocol",
		"Load balancing rules %s and %s use the same frontend, protocol and port.", other.ID, r.ID)
	v.require(r.FloatingIP || other.FloatingIP || r.Pool.ID == "" || r.Pool != other.Pool ||
		r.BackendPort != other.BackendPort, "RulesUseSameBackendPortProtocolAndPool",
		"Load balancing rules %s and %s with floating IP disabled use the same protocol %s and backend port %d, and "+
			"must not be used with the same backend address pool %s.",
		other.ID, r.ID, r.Protocol, r.BackendPort, r.Pool.ID)
}
