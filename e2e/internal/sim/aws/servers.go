package aws

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// AddServer implements [sim.Cloud]: the server becomes a running instance in
// the default VPC of its region, in the account AccountID.
func (s *Cloud) AddServer(server sim.Server) error {
	_, err := s.Region(server.Region).AddServer(server, "")
	return err
}

// AddServer starts an instance and returns its id, which comes from the
// providerID if that has one. With no subnet, it goes in the default VPC.
func (r Region) AddServer(server sim.Server, subnet string) (string, error) {
	if !slices.Contains(regionNames, r.name) {
		return "", fmt.Errorf("server %s: AWS has no region %q: use one of %v", server.Name, r.name, regionNames)
	}
	zone := r.name + "a"
	rest, ok := strings.CutPrefix(server.ProviderID, "aws:///")
	if ok && path.Dir(rest) != "." && path.Dir(rest) != "/" {
		zone = path.Dir(rest)
	}
	zone = cmp.Or(server.Zone, zone)
	if letter, ok := strings.CutPrefix(zone, r.name); !ok || len(letter) != 1 || letter < "a" || letter > "f" {
		return "", fmt.Errorf("server %s: %s has no zone %q: use %[2]sa to %[2]sf", server.Name, r.name, zone)
	}
	var id string
	err := seed(r, func(c *call) error {
		id = path.Base(server.ProviderID)
		if owner, taken := c.nodes[id]; taken && owner != server.Name {
			return fmt.Errorf("server %s: instance %s is already server %s", server.Name, id, owner)
		}
		if subnet == "" {
			subnet = c.defaultSubnet(zone, server.PublicIPv4.IsValid())
		}
		id = c.addInstance(server, id, existing(c.Subnets, subnet))
		return nil
	})
	return id, err
}

func (c *call) defaultSubnet(zone string, public bool) string {
	if c.network().Public[zone] == "" {
		c.addDefaultZone(zone)
	}
	if public {
		return c.defaults.Public[zone]
	}
	return c.defaults.Private[zone]
}

func (r *region) instanceNamed(name string) *Instance {
	return lists.Find(r.Instances, func(i *Instance) bool { return r.nodes[i.ID] == name })
}

func (c *call) addInstance(server sim.Server, id string, subnet *Subnet) string {
	instance := c.instanceNamed(server.Name)
	if instance == nil || instance.Subnet != subnet.ID || instanceID.MatchString(id) && instance.ID != id {
		for _, r := range c.cloud.regions {
			r.terminate(server.Name)
		}
		instance = c.launch(server.Name, id, subnet)
	}
	eni := instance.primaryInterface()
	eni.PrivateIP, eni.PublicIP = cmp.Or(server.PrivateIPv4, eni.PrivateIP), server.PublicIPv4
	if server.PublicIPv6.IsValid() {
		eni.Addresses = append([]netip.Addr{server.PublicIPv6}, lists.Without(eni.Addresses, server.PublicIPv6)...)
	}
	c.extendVPC(eni.VPC, eni.PrivateIP)
	return instance.ID
}

func (c *call) launch(name, id string, subnet *Subnet) *Instance {
	// The leading f keeps a generated id from colliding with the ids in providerIDs.
	instance := &Instance{
		Resource: c.create("i-f%016x", Tags{"Name": name}), VPC: subnet.VPC, Subnet: subnet.ID, Zone: subnet.Zone,
		State: instanceRunning,
	}
	if instanceID.MatchString(id) {
		instance.ID = id
	}
	c.Instances = append(lists.Without(c.Instances, c.instances[instance.ID]), instance)
	c.instances[instance.ID], c.nodes[instance.ID] = instance, name
	var groups []string
	if c.defaults != nil && c.defaults.VPC == subnet.VPC {
		groups = []string{c.defaults.NodeGroup}
	}
	instance.attach(c.newInterface(subnet, netip.Addr{}, groups))
	return instance
}

// extendVPC adds a secondary CIDR to a VPC if addr is an IPv4 address outside its ranges.
func (s *State) extendVPC(id string, addr netip.Addr) {
	vpc := byID(s.VPCs, id)
	if addr.Is4() && !slices.ContainsFunc(vpc.CIDRs, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		vpc.CIDRs = append(vpc.CIDRs, netip.PrefixFrom(addr, 16).Masked())
	}
}

// RemoveServer implements [sim.Cloud]. The instance stays listed as terminated.
func (s *Cloud) RemoveServer(name string) {
	s.eachRegion(func(r *region) { r.terminate(name) })
}

func (r *region) terminate(name string) {
	instance := r.instanceNamed(name)
	if instance == nil {
		return
	}
	instance.State, instance.interfaces, r.changed = instanceTerminated, nil, true
	delete(r.nodes, instance.ID)
	r.Interfaces = lists.Filter(r.Interfaces, func(eni *Interface) bool { return eni.Instance != instance.ID })
}

// AddPodAddress puts a Pod's address on a server's primary ENI, as VPC-native
// networking does. Given security groups, the Pod gets an ENI of its own.
func (s *Cloud) AddPodAddress(server string, addr netip.Addr, groups ...string) error {
	var home Region
	s.eachRegion(func(r *region) {
		if r.instanceNamed(server) != nil {
			home = Region{s, r.account, r.name}
		}
	})
	unknown := fmt.Errorf("no AWS server is named %q", server)
	if home.cloud == nil {
		return unknown
	}
	return seed(home, func(c *call) error {
		instance := c.instanceNamed(server)
		if instance == nil {
			return unknown
		}
		c.removePodAddress(addr)
		c.extendVPC(instance.VPC, addr)
		eni := instance.primaryInterface()
		if len(groups) > 0 {
			eni = c.newInterface(byID(c.Subnets, instance.Subnet), netip.Addr{}, slices.Clone(groups))
			eni.DeviceIndex = len(instance.interfaces)
			instance.attach(eni)
		}
		eni.Addresses = append(eni.Addresses, addr)
		return nil
	})
}

// RemovePodAddress takes a Pod's address off its ENI.
func (s *Cloud) RemovePodAddress(addr netip.Addr) {
	s.eachRegion(func(r *region) { r.removePodAddress(addr) })
}

func (r *region) removePodAddress(addr netip.Addr) {
	for _, eni := range r.Interfaces {
		if eni.Instance != "" && slices.Contains(eni.Addresses, addr) {
			eni.Addresses, r.changed = lists.Without(eni.Addresses, addr), true
		}
	}
}
