package linode

import (
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// State is everything the simulated cloud holds, across all accounts, oldest
// first. Cloud.State returns a copy and Cloud.Edit changes the original.
type State struct {
	NodeBalancers []*NodeBalancer
	Firewalls     []*Firewall
	ReservedIPs   []*ReservedIP
	VPCs          []*VPC
	Instances     []*Instance
}

// Meta has the fields common to all resources with a numeric id.
type Meta struct {
	ID               int
	Account          string
	Label            string
	Created, Updated time.Time
}

func (m *Meta) meta() Meta { return *m }

// resource is a pointer to a type that embeds Meta.
type resource interface {
	comparable
	meta() Meta
}

// NodeBalancer is one balancer.
type NodeBalancer struct {
	Meta
	Region     string
	Type       string // common, premium, premium_40gb or enterprise
	IPv4, IPv6 netip.Addr
	Tags       []string
	// Throttle and UDPThrottle limit the new connections per second from one address.
	Throttle, UDPThrottle int
	// Connectivity is legacy, vpc, ipv6, ipv6_and_vpc, or undefined until the
	// first node decides it.
	Connectivity string
	// Locks holds cannot_delete or cannot_delete_with_subresources.
	Locks   []string
	VPCs    []VPCConfig
	Configs []*Config
}

// VPCConfig is the range from which a balancer reaches backends in a subnet.
type VPCConfig struct {
	ID       int          `json:"id"`
	VPCID    int          `json:"vpc_id"`
	SubnetID int          `json:"subnet_id"`
	Range    netip.Prefix `json:"ipv4_range"`
}

// Config is one port of a balancer.
type Config struct {
	ID            int    `json:"id"`
	Port          int    `json:"port"`
	Protocol      string `json:"protocol"`
	ProxyProtocol string `json:"proxy_protocol"`
	Algorithm     string `json:"algorithm"`
	Stickiness    string `json:"stickiness"`
	Check         string `json:"check"`
	CheckInterval int    `json:"check_interval"`
	CheckTimeout  int    `json:"check_timeout"`
	CheckAttempts int    `json:"check_attempts"`
	CheckPath     string `json:"check_path"`
	CheckBody     string `json:"check_body"`
	CheckPassive  bool   `json:"check_passive"`
	UDPCheckPort  int    `json:"udp_check_port"`
	CipherSuite   string `json:"cipher_suite"`
	CommonName    string `json:"ssl_commonname"`
	Fingerprint   string `json:"ssl_fingerprint"`
	// Cert and Key are PEM. The API never shows them.
	Cert  string  `json:"-"`
	Key   string  `json:"-"`
	Nodes []*Node `json:"-"`
	// Rebuilds counts the calls that replaced the node set.
	Rebuilds int `json:"-"`
}

// Node is one backend of a config.
type Node struct {
	ID      int            `json:"id"`
	Address netip.AddrPort `json:"address"`
	Label   string         `json:"label"`
	Weight  int            `json:"weight"`
	Mode    string         `json:"mode"`
	// Status is UP, DOWN or Unknown. It follows the health checks, so editing it
	// has no effect.
	Status string `json:"status"`
	// SubnetID is zero for a backend outside any VPC.
	SubnetID int `json:"-"`
}

// Firewall filters what reaches the balancers and instances it is attached to.
type Firewall struct {
	Meta
	Status  string // enabled or disabled
	Tags    []string
	Rules   Rules
	Version int
	Devices []*Device
}

// Rules are applied in order; the policy decides when none matches.
type Rules struct {
	Inbound        []Rule `json:"inbound"`
	InboundPolicy  string `json:"inbound_policy"`
	Outbound       []Rule `json:"outbound"`
	OutboundPolicy string `json:"outbound_policy"`
}

// Rule accepts or drops traffic by protocol, port and address.
type Rule struct {
	Action      string    `json:"action"`
	Label       string    `json:"label,omitempty"`
	Description string    `json:"description,omitempty"`
	Protocol    string    `json:"protocol"`
	Ports       string    `json:"ports,omitempty"`
	Addresses   Addresses `json:"addresses"`
}

// Addresses are networks in CIDR form.
type Addresses struct {
	IPv4 []string `json:"ipv4,omitzero"`
	IPv6 []string `json:"ipv6,omitzero"`
}

// Device attaches a firewall to a balancer or an instance.
type Device struct {
	ID       int
	Type     string // nodebalancer or linode
	EntityID int
	Created  time.Time
}

// ReservedIP is an address that outlives the balancer that uses it.
type ReservedIP struct {
	Address netip.Addr
	Account string
	Region  string
	Tags    []string
}

// VPC is a private network in one region.
type VPC struct {
	Meta
	Region      string
	Description string
	Subnets     []*Subnet
}

// Subnet is a range of a VPC.
type Subnet struct {
	Meta
	Range netip.Prefix
}

// Instance is a server. An address that it does not have is the zero Addr.
type Instance struct {
	Meta
	Region                        string
	Tags                          []string
	PublicIPv4, PrivateIPv4, IPv6 netip.Addr
	SubnetID                      int
	VPCIPv4                       netip.Addr
}

// NodeBalancer returns the balancer with that id, or nil.
func (s *State) NodeBalancer(id int) *NodeBalancer {
	return lists.Find(s.NodeBalancers, func(nb *NodeBalancer) bool { return nb.ID == id })
}

// Firewall returns the firewall with that id, or nil.
func (s *State) Firewall(id int) *Firewall {
	return lists.Find(s.Firewalls, func(f *Firewall) bool { return f.ID == id })
}

// FirewallOf returns the firewall attached to a balancer, or nil.
func (s *State) FirewallOf(balancerID int) *Firewall { return s.attachedTo(deviceBalancer, balancerID) }

func (s *State) attachedTo(kind string, id int) *Firewall {
	return lists.Find(s.Firewalls, func(f *Firewall) bool {
		return slices.ContainsFunc(f.Devices, func(d *Device) bool { return d.Type == kind && d.EntityID == id })
	})
}

// ReservedIP returns the reservation of an address, or nil.
func (s *State) ReservedIP(addr netip.Addr) *ReservedIP {
	return lists.Find(s.ReservedIPs, func(ip *ReservedIP) bool { return ip.Address == addr })
}

// Instance returns the instance with that id, or nil.
func (s *State) Instance(id int) *Instance {
	return lists.Find(s.Instances, func(in *Instance) bool { return in.ID == id })
}

// Subnet returns the subnet with that id and its VPC, or two nils.
func (s *State) Subnet(id int) (*Subnet, *VPC) {
	for _, vpc := range s.VPCs {
		if subnet := lists.Find(vpc.Subnets, func(sn *Subnet) bool { return sn.ID == id }); subnet != nil {
			return subnet, vpc
		}
	}
	return nil, nil
}

// DeleteNodeBalancer removes a balancer and detaches its firewall.
func (s *State) DeleteNodeBalancer(id int) {
	s.NodeBalancers = lists.Without(s.NodeBalancers, s.NodeBalancer(id))
	s.Detach(id)
}

// Detach takes the firewall off a balancer.
func (s *State) Detach(balancerID int) { s.detach(deviceBalancer, balancerID) }

func (s *State) detach(kind string, id int) {
	if f := s.attachedTo(kind, id); f != nil {
		f.Devices = lists.Filter(f.Devices, func(d *Device) bool { return d.Type != kind || d.EntityID != id })
	}
}

// Config returns the first config on a port, or nil.
func (nb *NodeBalancer) Config(port int) *Config {
	return lists.Find(nb.Configs, func(c *Config) bool { return c.Port == port })
}

func (s *State) clone() *State {
	return &State{
		NodeBalancers: lists.Map(s.NodeBalancers, (*NodeBalancer).clone),
		Firewalls:     lists.Map(s.Firewalls, (*Firewall).clone),
		ReservedIPs:   copies(s.ReservedIPs, func(ip *ReservedIP) { ip.Tags = slices.Clone(ip.Tags) }),
		VPCs:          copies(s.VPCs, func(v *VPC) { v.Subnets = copies(v.Subnets, nil) }),
		Instances:     copies(s.Instances, func(in *Instance) { in.Tags = slices.Clone(in.Tags) }),
	}
}

func (nb *NodeBalancer) clone() *NodeBalancer {
	out := *nb
	out.Tags, out.Locks, out.VPCs = slices.Clone(nb.Tags), slices.Clone(nb.Locks), slices.Clone(nb.VPCs)
	out.Configs = copies(nb.Configs, func(c *Config) { c.Nodes = copies(c.Nodes, nil) })
	return &out
}

func (f *Firewall) clone() *Firewall {
	out := *f
	out.Tags, out.Devices = slices.Clone(f.Tags), copies(f.Devices, nil)
	for _, rules := range []*[]Rule{&out.Rules.Inbound, &out.Rules.Outbound} {
		*rules = slices.Clone(*rules)
		for i := range *rules {
			a := &(*rules)[i].Addresses
			a.IPv4, a.IPv6 = slices.Clone(a.IPv4), slices.Clone(a.IPv6)
		}
	}
	return &out
}

// copies returns a shallow copy of each item. copyFields, if not nil, then copies the
// item's slices and pointers.
func copies[T any](items []*T, copyFields func(*T)) []*T {
	return lists.Map(items, func(item *T) *T {
		out := *item
		if copyFields != nil {
			copyFields(&out)
		}
		return &out
	})
}

// timeLayout is UTC without a zone, as the API writes it.
const timeLayout = "2006-01-02T15:04:05"

// metaView is Meta on the wire.
type metaView struct {
	ID      int    `json:"id"`
	Label   string `json:"label"`
	Created string `json:"created"`
	Updated string `json:"updated"`
}

func (m Meta) view() metaView {
	return metaView{m.ID, m.Label, m.Created.UTC().Format(timeLayout), m.Updated.UTC().Format(timeLayout)}
}
