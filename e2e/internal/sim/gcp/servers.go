package gcp

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	ipv4Only  = "IPV4_ONLY"
	dualStack = "IPV4_IPV6"
)

// Instance is a VM. It has one interface.
type Instance struct {
	Meta
	Status string `json:"status"`
	Tags   struct {
		Items []string `json:"items,omitempty"`
	} `json:"tags"`
	NetworkInterfaces [1]NetworkInterface `json:"networkInterfaces"`
	Server            sim.Server          `json:"-"`
}

// NetworkInterface joins a VM to a subnet.
type NetworkInterface struct {
	Name              string         `json:"name"`
	Network           string         `json:"network"`
	Subnetwork        string         `json:"subnetwork"`
	NetworkIP         string         `json:"networkIP"`
	StackType         string         `json:"stackType"`
	IPv6AccessType    string         `json:"ipv6AccessType,omitempty"`
	IPv6Address       string         `json:"ipv6Address,omitempty"`
	AccessConfigs     []AccessConfig `json:"accessConfigs,omitempty"`
	IPv6AccessConfigs []AccessConfig `json:"ipv6AccessConfigs,omitempty"`
}

// AccessConfig is an external address of a VM.
type AccessConfig struct {
	Type         string `json:"type"`
	NatIP        string `json:"natIP,omitempty"`
	ExternalIPv6 string `json:"externalIpv6,omitempty"`
}

func (in *Instance) nic() *NetworkInterface { return &in.NetworkInterfaces[0] }

func (n *NetworkInterface) ipv6() string {
	if len(n.IPv6AccessConfigs) > 0 {
		return n.IPv6AccessConfigs[0].ExternalIPv6
	}
	return n.IPv6Address
}

// machine returns where the network reaches the VM with traffic for vip, if it does.
func (in *Instance) machine(vip netip.Addr) (addr netip.Addr) {
	if vip.Is4() {
		return cmp.Or(in.Server.PrivateIPv4, in.Server.PublicIPv4)
	} else if in.nic().StackType == dualStack {
		return in.Server.PublicIPv6
	}
	return addr
}

// AddServer implements [sim.Cloud]. The VM takes its zone and name from a gce://PROJECT/ZONE/NAME
// providerID. Failing that it takes the server's own, or the region's first zone. A zone that is
// not real, such as europe-west1-a, is added to its region. A new VM is in the region's [Default]
// subnet, and has no network tags.
func (c *Cloud) AddServer(s sim.Server) error {
	var named struct{ project, zone, name string }
	if rest, ok := strings.CutPrefix(s.ProviderID, "gce://"); ok {
		parts := strings.Split(rest, "/")
		if named.name = parts[len(parts)-1]; len(parts) == 3 {
			named.project, named.zone = parts[0], parts[1]
		}
	}
	region := strings.ToLower(s.Region)
	zone := strings.ToLower(cmp.Or(named.zone, s.Zone, realZones(region)[0]))
	if !HasRegion(region) || regionOf(zone) != region || len(zone) != len(region+"-a") {
		return fmt.Errorf("server %s: GCP has no region %q with a zone %q", s.Name, s.Region, zone)
	}
	defer c.base.Lock()()
	if !slices.Contains(c.zones[region], zone) {
		c.zones[region] = append(c.zones[region], zone)
	}
	at := scope{cmp.Or(named.project, Project), region, zone}
	in := &Instance{Meta: c.newMeta(instances, at, cmp.Or(named.name, s.Name), ""), Status: "RUNNING"}
	old, subnet := c.instanceOf(s.Name), c.subnet(region, Default)
	if other := find[*Instance](c.resources, in.SelfLink); other != nil && other != old {
		return fmt.Errorf("server %s: instance %s is already %s", s.Name, in.Name, other.Server.Name)
	} else if other != nil {
		in, subnet = old, find[*Subnetwork](c.resources, old.nic().Subnetwork)
	}
	if subnet == nil {
		return fmt.Errorf("server %s: its subnet in %s has been removed", s.Name, region)
	}
	in.Server, in.Seeded = s, true
	if err := c.connect(in, subnet); err != nil {
		return fmt.Errorf("server %s: %w", s.Name, err)
	}
	c.put(in)
	if old != nil {
		if old != in {
			c.drop(old.SelfLink)
		}
		c.applyAll()
	}
	return nil
}

// connect makes up an internal address if the server's own is outside the subnet.
func (c *Cloud) connect(in *Instance, subnet *Subnetwork) (err error) {
	s := in.Server
	addr := lists.Find([]netip.Addr{s.PrivateIPv4, firstAddress(in.nic().NetworkIP)}, subnet.prefix().Contains)
	if !addr.IsValid() {
		if addr, err = c.allocateIn(subnet); err != nil {
			return err
		}
	}
	nic := NetworkInterface{
		Name: "nic0", Network: subnet.Network, Subnetwork: subnet.SelfLink, NetworkIP: addr.String(),
		StackType: ipv4Only,
	}
	if s.PublicIPv4.IsValid() {
		nic.AccessConfigs = []AccessConfig{{Type: "ONE_TO_ONE_NAT", NatIP: s.PublicIPv4.String()}}
	}
	if s.PublicIPv6.IsValid() && subnet.StackType == dualStack {
		if nic.StackType, nic.IPv6AccessType = dualStack, subnet.IPv6AccessType; nic.IPv6AccessType == internal {
			nic.IPv6Address = s.PublicIPv6.String()
		} else {
			nic.IPv6AccessConfigs = []AccessConfig{{Type: "DIRECT_IPV6", ExternalIPv6: s.PublicIPv6.String()}}
		}
	}
	*in.nic() = nic
	return nil
}

// RemoveServer implements [sim.Cloud]. The VM leaves its endpoint groups.
func (c *Cloud) RemoveServer(name string) {
	defer c.base.Lock()()
	if in := c.instanceOf(name); in != nil {
		c.drop(in.SelfLink)
		c.applyAll()
	}
}

// MoveServer puts a server in the named subnet of its region. It panics if either is missing.
func (c *Cloud) MoveServer(server, subnetName string) {
	defer c.base.Lock()()
	in := c.mustInstanceOf(server)
	subnet := c.subnet(in.scope.region, subnetName)
	if subnet == nil {
		panic(fmt.Sprintf("gcp: no subnet %q in %s", subnetName, in.scope.region))
	}
	must(0, c.connect(in, subnet))
	c.applyAll()
}

// SetNetworkTags replaces a server's network tags. It panics if there is no such server.
func (c *Cloud) SetNetworkTags(server string, tags ...string) {
	defer c.base.Lock()()
	c.mustInstanceOf(server).Tags.Items = slices.Clone(tags)
	c.applyAll()
}

func (c *Cloud) instanceOf(server string) *Instance {
	in, _ := lists.Find(c.index[indexKey{kind: "compute#instance"}], func(r Resource) bool {
		return r.(*Instance).Server.Name == server
	}).(*Instance)
	return in
}

func (c *Cloud) mustInstanceOf(server string) *Instance {
	in := c.instanceOf(server)
	if in == nil {
		panic(fmt.Sprintf("gcp: no server %q", server))
	}
	return in
}
