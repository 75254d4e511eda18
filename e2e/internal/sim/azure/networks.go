package azure

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const plainMachines = "/providers/Microsoft.Compute/virtualMachines/"

var providerID = regexp.MustCompile(`(?i)^azure://(/subscriptions/[^/]+/resourceGroups/[^/]+)/providers/` +
	`Microsoft\.Compute/(?:virtualMachines/([^/]+)|virtualMachineScaleSets/([^/]+)/virtualMachines/(\d+))$`)

func inUniformSet(id string) bool { return strings.Contains(id, "/virtualMachineScaleSets/") }

// AddServer implements [sim.Cloud]. The machine gets one NIC, in the newest subnet of its
// region that holds PrivateIPv4. PublicIPv6, if that subnet holds it too, is the NIC's
// private IPv6 address. The providerID gives the resource group, which is made if need
// be, and says whether the machine is in a uniform scale set; an empty one means a plain VM.
func (c *Cloud) AddServer(s sim.Server) error {
	if !HasRegion(s.Region) {
		return fmt.Errorf("server %s: Azure has no region %q", s.Name, s.Region)
	}
	plain := "azure://" + groupID(Subscription, ResourceGroup) + plainMachines + s.Name
	parts := providerID.FindStringSubmatch(cmp.Or(s.ProviderID, plain))
	if parts == nil {
		return fmt.Errorf("server %s: providerID %q is not like %s", s.Name, s.ProviderID, plain)
	}
	defer c.base.Lock()()
	nic := newInterface(c.state.addGroup(parts[1]), parts[2], parts[3], parts[4])
	nic.Location = regionName(s.Region)
	if other, taken := c.servers[key(nic.ID)]; taken && other.Name != s.Name {
		return fmt.Errorf("server %s: %s is already %s", s.Name, s.ProviderID, other.Name)
	}
	subnet := c.subnetFor(nic, s.PrivateIPv4)
	if subnet == nil {
		return fmt.Errorf("server %s: no subnet in %s holds its private address (%s)", s.Name, s.Region, s.PrivateIPv4)
	}
	for i, addr := range lists.Filter([]netip.Addr{s.PrivateIPv4, s.PublicIPv6}, subnet.contains) {
		config := &IPConfiguration{Meta: Meta{Name: fmt.Sprint("ipconfig", i+1)}}
		config.Address, config.Subnet, config.Primary = addr, Ref{subnet.ID}, i == 0
		nic.IPConfigurations = append(nic.IPConfigurations, config)
	}
	if old := lookup[*Interface](c, nic.ID); old != nil && len(old.IPConfigurations) > 0 {
		nic.SecurityGroup, nic.IPConfigurations[0].Pools = old.SecurityGroup, old.IPConfigurations[0].Pools
	}
	if old := c.removeServer(s.Name); old != nil {
		c.link(c.around(old))
	}
	c.servers[key(nic.ID)] = s
	c.state.Interfaces = upsert(c.state.Interfaces, nic)
	(&checker{Cloud: c}).run(nic)
	c.activate(nic)
	c.link(c.around(nic))
	c.applyTraffic(nic)
	return nil
}

// newInterface takes either a VM's name, or a uniform scale set's and an index.
func newInterface(group, vm, set, index string) *Interface {
	nic := &Interface{InterfaceProperties: InterfaceProperties{Primary: true}}
	if set != "" {
		nic.Name = set + "-nic"
		nic.VirtualMachine.ID = group + "/providers/Microsoft.Compute/virtualMachineScaleSets/" + set +
			"/virtualMachines/" + index
		nic.ID = nic.VirtualMachine.ID + "/networkInterfaces/" + nic.Name
		return nic
	}
	nic.Name = vm + "-nic"
	nic.ID = group + "/providers/Microsoft.Network/networkInterfaces/" + nic.Name
	name := strings.LastIndex(group, "/")
	nic.VirtualMachine.ID = group[:name] + strings.ToUpper(group[name:]) + plainMachines + vm
	return nic
}

func (c *Cloud) subnetFor(nic *Interface, addr netip.Addr) (newest *Subnet) {
	for _, network := range c.state.Networks {
		if network.Location == nic.Location && under(network.ID, subscriptionOf(nic.ID)) {
			newest = cmp.Or(lists.Find(network.Subnets, func(s *Subnet) bool { return s.contains(addr) }), newest)
		}
	}
	return newest
}

// RemoveServer implements [sim.Cloud]. Pool members with the server's address stay, and go Down.
func (c *Cloud) RemoveServer(name string) {
	defer c.base.Lock()()
	if nic := c.removeServer(name); nic != nil {
		c.link(c.around(nic))
		c.applyTraffic(nic)
	}
}

func (c *Cloud) removeServer(name string) *Interface {
	nic := c.interfaceOf(name)
	if nic != nil {
		delete(c.servers, key(nic.ID))
		c.state.Delete(nic.ID)
		c.forget(nic)
	}
	return nic
}

func (c *Cloud) interfaceOf(server string) *Interface {
	for id, s := range c.servers {
		if s.Name == server {
			return lookup[*Interface](c, id)
		}
	}
	return nil
}

func (nic *Interface) check(*checker) {
	for _, config := range nic.IPConfigurations {
		config.Version, config.Allocation = versionOf(config.Address), cmp.Or(config.Allocation, dynamic)
	}
}

// listSetInterfaces lists the NICs of a uniform scale set, or of one of its machines. A set
// exists for as long as it has a machine.
func listSetInterfaces(r *request) *apiError {
	scope := strings.TrimSuffix(r.id, "/networkInterfaces")
	exists := slices.ContainsFunc(r.state.Interfaces, func(n *Interface) bool { return under(n.ID, scope) })
	if !exists || r.effects.LostScope {
		return r.notFound(scope)
	}
	return interfaces.sendPage(r, func(id string) bool { return under(id, scope) })
}

func (n *Network) check(*checker) {
	n.Subnets, n.AddressSpace.Prefixes = orEmpty(n.Subnets), []netip.Prefix{}
	for _, s := range n.Subnets {
		ranges := s.ranges()
		n.AddressSpace.Prefixes = append(n.AddressSpace.Prefixes, ranges...)
		if s.Prefix, s.Prefixes = (netip.Prefix{}), ranges; len(ranges) == 1 {
			s.Prefix, s.Prefixes = ranges[0], nil
		}
	}
}

func (s *Subnet) ranges() []netip.Prefix {
	return lists.Filter(append([]netip.Prefix{s.Prefix}, s.Prefixes...), netip.Prefix.IsValid)
}

func (s *Subnet) contains(addr netip.Addr) bool {
	return s.Prefix.Contains(addr) ||
		slices.ContainsFunc(s.Prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (s *Subnet) rangeOf(version string) netip.Prefix {
	return lists.Find(s.ranges(), func(p netip.Prefix) bool { return versionOf(p.Addr()) == version })
}

// reserved reports whether addr is among the first four of a subnet, or its last.
func reserved(subnet netip.Prefix, addr netip.Addr) bool {
	return !subnet.Contains(addr.Prev().Prev().Prev().Prev()) || !subnet.Contains(addr.Next())
}

// heldAddress is a private address, and the id of what has it.
type heldAddress struct {
	addr   netip.Addr
	subnet Ref
	id     string
}

// privateAddresses lists those in use, if next replaces the stored balancer.
func (c *Cloud) privateAddresses(next *LoadBalancer) (held []heldAddress) {
	for _, nic := range c.state.Interfaces {
		for _, config := range nic.IPConfigurations {
			held = append(held, heldAddress{config.Address, config.Subnet, config.ID})
		}
	}
	for _, lb := range append(without(slices.Clone(c.state.LoadBalancers), next.ID), next) {
		for _, f := range lb.Frontends {
			held = append(held, heldAddress{f.PrivateAddress, f.Subnet, f.ID})
		}
	}
	return held
}

// freeAddress returns the zero value if the subnet is full. All simulated networks are one
// real network, so it avoids the addresses of other regions too, and in a large subnet it
// starts seven eighths up, above those that nodes will come with.
func (c *Cloud) freeAddress(subnet netip.Prefix, next *LoadBalancer) netip.Addr {
	taken := map[netip.Addr]bool{}
	for _, h := range c.privateAddresses(next) {
		taken[h.addr] = true
	}
	start := subnet.Addr().AsSlice()
	if subnet.Addr().BitLen()-subnet.Bits() >= 16 {
		for bit := subnet.Bits(); bit < subnet.Bits()+3; bit++ {
			start[bit/8] |= 0x80 >> (bit % 8)
		}
	}
	for addr, _ := netip.AddrFromSlice(start); subnet.Contains(addr); addr = addr.Next() {
		if !taken[addr] && !reserved(subnet, addr) {
			return addr
		}
	}
	return netip.Addr{}
}
