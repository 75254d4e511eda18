package linode

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// AddServer implements [sim.Cloud]. The instance takes its id from a
// linode://ID providerID, and a new one is in [DefaultAccount].
//
// A PrivateIPv4 in 192.168.128.0/17 becomes its private address, and one inside
// a subnet of its region its VPC address. For any other, the simulator chooses a
// private address and forwards its traffic to PrivateIPv4. A server without a
// PrivateIPv4 gets no private address.
func (c *Cloud) AddServer(s sim.Server) error {
	if checkRegion(strings.ToLower(s.Region)) != nil {
		return fmt.Errorf("server %s: Linode has no region %q", s.Name, s.Region)
	}
	defer c.base.Lock()()
	old := c.instanceNamed(s.Name)
	in := Instance{Meta: c.newMeta(DefaultAccount, s.Name)}
	if old != nil {
		in = *old
	}
	if raw, ok := strings.CutPrefix(s.ProviderID, "linode://"); ok {
		var err error
		if in.ID, err = strconv.Atoi(raw); err != nil || in.ID <= 0 {
			return fmt.Errorf("server %s: providerID %q is not linode://NUMBER", s.Name, s.ProviderID)
		}
	}
	if other := c.state.Instance(in.ID); other != nil && other != old {
		return fmt.Errorf("server %s: instance %d is already %s", s.Name, in.ID, other.Label)
	}
	in.Region, in.PublicIPv4, in.IPv6 = strings.ToLower(s.Region), s.PublicIPv4, s.PublicIPv6
	c.assignPrivateAddress(&in, s.PrivateIPv4)
	if old == nil {
		c.state.Instances = append(c.state.Instances, &in)
	} else {
		delete(c.servers, old.ID)
		*old = in
	}
	c.servers[in.ID] = s
	c.applyRegion(in.Region)
	return nil
}

func (c *Cloud) assignPrivateAddress(in *Instance, addr netip.Addr) {
	if !addr.IsValid() || privateRange.Contains(addr) {
		in.PrivateIPv4 = addr
		return
	}
	for _, vpc := range c.state.VPCs {
		subnet := lists.Find(vpc.Subnets, func(s *Subnet) bool { return s.Range.Contains(addr) })
		if subnet != nil && vpc.Region == in.Region && vpc.Account == in.Account {
			in.SubnetID, in.VPCIPv4 = subnet.ID, addr
			return
		}
	}
	if !in.PrivateIPv4.IsValid() {
		// Use the upper half of privateRange, to avoid the addresses that servers come with.
		pool := netip.MustParsePrefix("192.168.192.0/18")
		taken := lists.Map(c.state.Instances, func(other *Instance) netip.Prefix {
			return netip.PrefixFrom(other.PrivateIPv4, 32)
		})
		free, _ := firstFree(pool, 32, append(taken, netip.PrefixFrom(pool.Addr(), 32)))
		in.PrivateIPv4 = free.Addr()
	}
}

// RemoveServer implements [sim.Cloud]. Balancer nodes with the server's address stay, and
// their status becomes DOWN.
func (c *Cloud) RemoveServer(name string) {
	defer c.base.Lock()()
	if in := c.instanceNamed(name); in != nil {
		c.state.Instances = lists.Without(c.state.Instances, in)
		c.state.detach(deviceInstance, in.ID)
		delete(c.servers, in.ID)
		c.applyRegion(in.Region)
	}
}

// JoinSubnet gives a server an address in a subnet and returns it: its own
// PrivateIPv4 if that fits, else the lowest free one. It panics if it cannot.
func (c *Cloud) JoinSubnet(server string, subnetID int) netip.Addr {
	defer c.base.Lock()()
	in := c.instanceNamed(server)
	subnet, vpc := c.state.Subnet(subnetID)
	if in == nil || subnet == nil || vpc.Region != in.Region {
		panic(fmt.Sprintf("linode: no server %q with a subnet %d in its region", server, subnetID))
	}
	addr := c.servers[in.ID].PrivateIPv4
	if !subnet.Range.Contains(addr) {
		free, ok := firstFree(subnet.Range, 32, append(c.state.takenIn(subnetID), subnet.reservedAddresses()))
		if !ok {
			panic(fmt.Sprintf("linode: subnet %s is full", subnet.Range))
		}
		addr = free.Addr()
	}
	in.SubnetID, in.VPCIPv4 = subnetID, addr
	c.applyRegion(in.Region)
	return addr
}

func (c *Cloud) instanceNamed(name string) *Instance {
	return lists.Find(c.state.Instances, func(in *Instance) bool { return c.nameOf(in) == name })
}

// nameOf is the node's name, even if the instance has been given another label.
func (c *Cloud) nameOf(in *Instance) string { return cmp.Or(c.servers[in.ID].Name, in.Label) }

// dialAddress returns where to connect for addr. If the simulator made addr up, the
// network cannot reach it, so one of the server's own addresses is used.
func (c *Cloud) dialAddress(in *Instance, addr netip.AddrPort) netip.AddrPort {
	s := c.servers[in.ID]
	if slices.Contains(s.Addresses(), addr.Addr()) {
		return addr
	}
	return netip.AddrPortFrom(cmp.Or(s.PrivateIPv4, s.PublicIPv4, addr.Addr()), addr.Port())
}
