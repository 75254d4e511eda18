package aws

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	minFreeAddresses = 8
	autoAssigned     = "auto_assigned"
)

// parseMappings reads and validates a balancer's subnets. checkNewZones checks separately
// that the addresses are free.
func (c *call) parseMappings(lb *LoadBalancer) ([]Mapping, error) {
	mappings, err := lists.TryMap(c.list("SubnetMappings"), parseMapping)
	if err := cmp.Or(err, c.exclusive("Subnets", "SubnetMappings")); err != nil {
		return nil, err
	}
	for _, id := range c.strs("Subnets") {
		mappings = append(mappings, Mapping{Subnet: id})
	}
	if len(mappings) == 0 {
		return nil, validation("At least one subnet must be specified")
	}
	if lb.SourceNAT == "on" && lb.IPAddressType != dualStack {
		return nil, misconfigured("EnablePrefixForIpv6SourceNat requires the IP address type 'dualstack'")
	}
	vpc, zones := lb.VPC, map[string]bool{}
	for _, m := range mappings {
		subnet := byID(c.Subnets, m.Subnet)
		switch {
		case subnet == nil:
			return nil, refuse("SubnetNotFound", "The subnet ID '%s' is not valid", m.Subnet)
		case vpc != "" && subnet.VPC != vpc:
			return nil, misconfigured("The subnets must all belong to the load balancer's VPC")
		case zones[subnet.Zone]:
			return nil, misconfigured(
				"A load balancer cannot be attached to multiple subnets in the same Availability Zone")
		}
		vpc, zones[subnet.Zone] = subnet.VPC, true
		if err := checkMapping(lb, subnet, m); err != nil {
			return nil, err
		}
	}
	return mappings, nil
}

func parseMapping(q query) (Mapping, error) {
	m := Mapping{
		Subnet: q.str("SubnetId"), Allocation: q.str("AllocationId"), SourceNATPrefix: q.str("SourceNatIpv6Prefix"),
	}
	addrs := map[string]*netip.Addr{"PrivateIPv4Address": &m.PrivateIPv4, "IPv6Address": &m.IPv6Address}
	for name, addr := range addrs {
		if addr.UnmarshalText([]byte(q.str(name))) != nil {
			return m, validation("The %s '%s' is not valid", name, q.str(name))
		}
	}
	return m, nil
}

func checkMapping(lb *LoadBalancer, subnet *Subnet, m Mapping) error {
	nat, _ := netip.ParsePrefix(m.SourceNATPrefix)
	switch internal := lb.Scheme == schemeInternal; {
	case lb.IPAddressType == dualStack && !subnet.IPv6.IsValid():
		return validation("You must specify subnets with an associated IPv6 CIDR block: '%s' has none", subnet.ID)
	case internal && m.Allocation != "":
		return misconfigured("Elastic IPs are not supported for load balancers with scheme 'internal'")
	case !internal && m.PrivateIPv4.IsValid():
		return misconfigured("Private IPv4 addresses are supported only for load balancers with scheme 'internal'")
	case m.PrivateIPv4.IsValid() && !assignable(subnet.CIDR, m.PrivateIPv4):
		return validation("The address '%s' is not a usable address of subnet '%s'", m.PrivateIPv4, subnet.ID)
	case m.IPv6Address.IsValid() && (lb.IPAddressType != dualStack || !subnet.IPv6.Contains(m.IPv6Address)):
		return validation("The address '%s' needs a dualstack load balancer and must belong to subnet '%s'",
			m.IPv6Address, subnet.ID)
	case m.SourceNATPrefix != "" && lb.SourceNAT != "on":
		return misconfigured("A source NAT prefix requires EnablePrefixForIpv6SourceNat to be 'on'")
	case m.SourceNATPrefix != "" && m.SourceNATPrefix != autoAssigned &&
		(nat.Bits() != 80 || !subnet.IPv6.Contains(nat.Addr())):
		return validation("The source NAT prefix '%s' must be a /80 of subnet '%s'", m.SourceNATPrefix, subnet.ID)
	}
	return nil
}

// assignable reports whether an interface can have addr. AWS reserves the first four
// addresses of a subnet and the last one.
func assignable(cidr netip.Prefix, addr netip.Addr) bool {
	return cidr.Contains(addr.Prev().Prev().Prev().Prev()) && cidr.Contains(addr.Next())
}

// checkNewZones checks that the subnets have room and the addresses are free.
func (c *call) checkNewZones(lb *LoadBalancer, mappings []Mapping) error {
	if lb.Scheme != schemeInternal && byID(c.VPCs, lb.VPC).Gateway == "" {
		return refuse("InvalidSubnet", "VPC %s has no internet gateway", lb.VPC)
	}
	for i, m := range mappings {
		if c.freeAddresses(byID(c.Subnets, m.Subnet)) < minFreeAddresses {
			return refuse("InvalidSubnet",
				"Not enough IP space available in %s. ELB requires at least %d free IP addresses in each subnet.",
				m.Subnet, minFreeAddresses)
		}
		for _, addr := range []netip.Addr{m.PrivateIPv4, m.IPv6Address} {
			if addr.IsValid() && c.interfaceWith(lb.VPC, addr) != nil {
				return refuse("ResourceInUse", "The address '%s' is already in use", addr)
			}
		}
		repeated := slices.ContainsFunc(mappings[:i], func(o Mapping) bool { return o.Allocation == m.Allocation })
		switch eip := byID(c.ElasticIPs, m.Allocation); {
		case m.Allocation == "":
		case eip == nil:
			return refuse("AllocationIdNotFound", "The allocation ID '%s' does not exist", m.Allocation)
		case repeated || eip.Interface != "" || c.now.Before(eip.BusyUntil):
			return refuse("ResourceInUse", "The allocation IDs are not available for use")
		}
	}
	return nil
}

// addZones gives a balancer an interface and addresses in each subnet.
func (c *call) addZones(lb *LoadBalancer, mappings []Mapping) error {
	for _, m := range mappings {
		eni := c.newInterface(byID(c.Subnets, m.Subnet), m.PrivateIPv4, lb.Groups)
		eni.Description, eni.LoadBalancer, eni.DeviceIndex = "ELB "+lb.path(), lb.ID, 1
		eni.Visible = c.after(c.cloud.delays.InterfaceCreate)
		z := &Zone{Name: eni.Zone, Mapping: m, Interface: eni.ID, PrivateIP: eni.PrivateIP, IPv4: eni.PrivateIP}
		lb.Zones = append(lb.Zones, z)
		var err error
		if eip := byID(c.ElasticIPs, m.Allocation); eip != nil {
			eip.Interface, eni.Allocation, eni.PublicIP, z.IPv4 = eni.ID, eip.ID, eip.IP, eip.IP
		} else if lb.Scheme != schemeInternal {
			eni.PublicIP, err = c.allocateAddress(eni, sim.IPv4)
			z.IPv4 = eni.PublicIP
		}
		if err := cmp.Or(err, c.applyFamily(lb, z)); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) allocateAddress(eni *Interface, family sim.Family) (netip.Addr, error) {
	addr, err := c.cloud.world.Network().Allocate(family)
	if err == nil {
		eni.allocated = append(eni.allocated, addr)
	}
	return addr, err
}

// applyFamily sets or clears a zone's IPv6 address and source NAT prefix, to match the
// balancer's settings.
func (c *call) applyFamily(lb *LoadBalancer, z *Zone) (err error) {
	eni := byID(c.Interfaces, z.Interface)
	switch {
	case lb.SourceNAT != "on":
		z.SourceNATPrefix = ""
	case z.SourceNATPrefix == "" || z.SourceNATPrefix == autoAssigned:
		prefix := byID(c.Subnets, z.Subnet).IPv6.Addr().As16()
		prefix[8], prefix[9] = byte(eni.Serial>>8), byte(eni.Serial)
		z.SourceNATPrefix = netip.PrefixFrom(netip.AddrFrom16(prefix), 80).String()
	}
	switch {
	case lb.IPAddressType != dualStack:
		z.IPv6, z.IPv6Address, eni.Addresses = netip.Addr{}, netip.Addr{}, nil
		return nil
	case z.IPv6Address.IsValid():
		z.IPv6 = z.IPv6Address
	case !z.IPv6.IsValid():
		z.IPv6, err = c.allocateAddress(eni, sim.IPv6)
	}
	eni.Addresses = []netip.Addr{z.IPv6}
	return err
}

func (c *call) removeZone(z *Zone) {
	byID(c.Interfaces, z.Interface).Gone = c.after(c.cloud.delays.InterfaceDelete)
}

func (lb *LoadBalancer) zoneIn(subnet string) *Zone {
	return lists.Find(lb.Zones, func(z *Zone) bool { return z.Subnet == subnet })
}

func (lb *LoadBalancer) zoneNamed(name string) *Zone {
	return lists.Find(lb.Zones, func(z *Zone) bool { return z.Name == name })
}

func (z *Zone) sameAddresses(m Mapping) bool {
	return z.Allocation == m.Allocation && z.PrivateIPv4 == m.PrivateIPv4 && z.IPv6Address == m.IPv6Address
}

func setSubnets(c *call, lb *LoadBalancer) (fields, error) {
	next, err := c.parseFamily(lb)
	if err != nil {
		return nil, err
	}
	mappings, err := c.parseMappings(next)
	if err != nil {
		return nil, err
	}
	var added []Mapping
	var kept []*Zone
	for _, m := range mappings {
		switch z := lb.zoneNamed(byID(c.Subnets, m.Subnet).Zone); {
		case z == nil:
			added = append(added, m)
		case z.Subnet != m.Subnet:
			return nil, misconfigured(
				"You cannot replace the subnet of Availability Zone '%s'; remove the zone, then add it", z.Name)
		case !z.sameAddresses(m) && m != Mapping{Subnet: m.Subnet, SourceNATPrefix: m.SourceNATPrefix}:
			return nil, misconfigured("You cannot change the addresses of subnet '%s'", m.Subnet)
		default:
			kept = append(kept, z)
		}
	}
	if err := c.checkNewZones(lb, added); err != nil {
		return nil, err
	}
	if lb.EndpointService != "" && len(kept) < len(lb.Zones) {
		return nil, lb.inUse()
	}
	for _, z := range lb.Zones {
		if !slices.Contains(kept, z) {
			c.removeZone(z)
		}
	}
	lb.Zones = kept
	if err := cmp.Or(c.setFamily(lb, next), c.addZones(lb, added)); err != nil {
		return nil, err
	}
	return fields{
		members("AvailabilityZones", lb.Zones, renderZone),
		text("IpAddressType", lb.IPAddressType), text("EnablePrefixForIpv6SourceNat", lb.SourceNAT),
	}, nil
}

// parseFamily returns a copy of lb with the requested address type and source NAT.
func (c *call) parseFamily(lb *LoadBalancer) (*LoadBalancer, error) {
	next := *lb
	var badFamily, badNAT error
	next.IPAddressType, badFamily = c.oneOf("IpAddressType", lb.IPAddressType, "ipv4", dualStack)
	if next.IPAddressType != dualStack {
		next.SourceNAT = "off"
	}
	next.SourceNAT, badNAT = c.oneOf("EnablePrefixForIpv6SourceNat", next.SourceNAT, "off", "on")
	udp := slices.ContainsFunc(lb.listeners, func(l *Listener) bool { return carriesUDP(l.Protocol) })
	ipv6 := slices.ContainsFunc(c.groupsOf(lb), func(g *TargetGroup) bool { return g.IPAddressType == "ipv6" })
	switch {
	case badFamily != nil || badNAT != nil:
		return nil, cmp.Or(badFamily, badNAT)
	case udp && next.IPAddressType == dualStack && next.SourceNAT != "on":
		return nil, misconfigured(
			"A dualstack load balancer with UDP listeners requires EnablePrefixForIpv6SourceNat to be 'on'")
	case ipv6 && next.IPAddressType != dualStack:
		return nil, misconfigured("A load balancer with IPv6 target groups must be dualstack")
	}
	return &next, nil
}

func (c *call) setFamily(lb, next *LoadBalancer) error {
	lb.IPAddressType, lb.SourceNAT = next.IPAddressType, next.SourceNAT
	return cmp.Or(lists.Map(lb.Zones, func(z *Zone) error { return c.applyFamily(lb, z) })...)
}

func setIPAddressType(c *call, lb *LoadBalancer) (fields, error) {
	next, err := c.parseFamily(lb)
	if err := cmp.Or(c.require("IpAddressType"), err); err != nil {
		return nil, err
	}
	for _, z := range lb.Zones {
		if err := checkMapping(next, byID(c.Subnets, z.Subnet), Mapping{}); err != nil {
			return nil, err
		}
	}
	return fields{text("IpAddressType", next.IPAddressType)}, c.setFamily(lb, next)
}

// renderZone shows only the addresses that the user supplied, as AWS does.
func renderZone(z *Zone) fields {
	supplied := !z.sameAddresses(Mapping{})
	return fields{
		text("ZoneName", z.Name), text("SubnetId", z.Subnet),
		nested("LoadBalancerAddresses", when(supplied, nested("member",
			text("AllocationId", z.Allocation), when(z.Allocation != "", address("IpAddress", z.IPv4)),
			address("PrivateIPv4Address", z.PrivateIPv4), address("IPv6Address", z.IPv6Address),
		))),
		when(z.SourceNATPrefix != "", memberTexts("SourceNatIpv6Prefixes", []string{z.SourceNATPrefix})),
	}
}

func address(name string, addr netip.Addr) element {
	return when(addr.IsValid(), text(name, addr.String()))
}
