package hetzner

import (
	"net/netip"
	"slices"
)

// Network is a private network. A server is attached to the first network whose
// range holds its private address.
type Network struct {
	Meta
	IPRange netip.Prefix
	Subnets []Subnet
}

// Subnet is a part of a network.
type Subnet struct {
	IPRange netip.Prefix
	Zone    string // such as eu-central
	// VSwitch is not 0 in a subnet for dedicated servers.
	VSwitch int64
}

// AddNetwork seeds a network and returns its id. Given no subnet, it gets one
// in eu-central over its whole range, such as "10.0.0.0/16".
func (p *Project) AddNetwork(name, ipRange string, subnets ...Subnet) int64 {
	defer p.cloud.base.Lock()()
	n := &Network{Meta: Meta{Name: name}, IPRange: netip.MustParsePrefix(ipRange), Subnets: slices.Clone(subnets)}
	if len(subnets) == 0 {
		n.Subnets = []Subnet{{IPRange: n.IPRange, Zone: euCentral}}
	}
	p.cloud.initMeta(&n.Meta)
	p.networks.put(n)
	return n.ID
}

func (p *Project) networkOf(s *server) int64 {
	for _, n := range p.networks {
		if n.IPRange.Contains(s.machine.PrivateIPv4) {
			return n.ID
		}
	}
	return 0
}

func (n *Network) gateway() netip.Addr { return n.IPRange.Addr().Next() }

var errNotAttached = fail("load_balancer_not_attached_to_network", "the load balancer is not attached to the network")

type attachRequest struct {
	Network int64        `json:"network"`
	IP      netip.Addr   `json:"ip"`
	IPRange netip.Prefix `json:"ip_range"`
}

func (p *Project) attach(b *LoadBalancer, in attachRequest) error {
	n := p.networks.get(in.Network)
	switch {
	case n == nil:
		return invalid("network", "network with ID %d was not found", in.Network)
	case b.Network != 0:
		return fail("load_balancer_already_attached", "the load balancer is already attached to a network")
	}
	taken := p.addressesIn(n)
	for _, s := range n.Subnets {
		if s.VSwitch != 0 || s.Zone != b.zone() || (in.IPRange.IsValid() && in.IPRange != s.IPRange) {
			continue
		}
		addr := in.IP
		if !addr.IsValid() {
			addr = s.IPRange.Addr().Next()
			for taken[addr] {
				addr = addr.Next()
			}
		}
		// A subnet's first and last addresses cannot be assigned.
		if !taken[addr] && s.IPRange.Contains(addr.Prev()) && s.IPRange.Contains(addr.Next()) {
			b.Network, b.PrivateIP = n.ID, addr
			return nil
		}
	}
	if in.IP.IsValid() {
		return fail("ip_not_available", "%s is not available in the network", in.IP)
	}
	return fail("no_subnet_available", "the network has no subnet with a free address in %s", b.zone())
}

func (p *Project) addressesIn(n *Network) map[netip.Addr]bool {
	taken := map[netip.Addr]bool{n.gateway(): true}
	for _, s := range p.servers {
		if p.networkOf(s) == n.ID {
			taken[s.machine.PrivateIPv4] = true
		}
	}
	for _, b := range p.balancers {
		if b.Network == n.ID {
			taken[b.PrivateIP] = true
		}
	}
	return taken
}

type detachRequest struct {
	Network int64 `json:"network"`
}

func (*Project) detach(b *LoadBalancer, in detachRequest) error {
	if b.Network == 0 || b.Network != in.Network {
		return errNotAttached
	}
	b.Network, b.PrivateIP = 0, netip.Addr{}
	b.Targets = slices.DeleteFunc(b.Targets, Target.private)
	return nil
}

type networkJSON struct {
	Meta
	IPRange       netip.Prefix   `json:"ip_range"`
	Subnets       []subnetJSON   `json:"subnets"`
	Routes        [0]struct{}    `json:"routes"`
	Servers       []int64        `json:"servers"`
	LoadBalancers []int64        `json:"load_balancers"`
	Protection    protectionJSON `json:"protection"`
	ExposeRoutes  bool           `json:"expose_routes_to_vswitch"`
}

type subnetJSON struct {
	Type    string       `json:"type"`
	IPRange netip.Prefix `json:"ip_range"`
	Zone    string       `json:"network_zone"`
	Gateway netip.Addr   `json:"gateway"`
	VSwitch *int64       `json:"vswitch_id"`
}

func (p *Project) networkJSON(n *Network) networkJSON {
	out := networkJSON{
		Meta: n.Meta, IPRange: n.IPRange, Servers: []int64{},
		LoadBalancers: p.balancerIDs(func(b *balancer) bool { return b.Network == n.ID }),
	}
	for _, s := range n.Subnets {
		kind := "cloud"
		if s.VSwitch != 0 {
			kind = "vswitch"
		}
		out.Subnets = append(out.Subnets, subnetJSON{kind, s.IPRange, s.Zone, n.gateway(), orNull(s.VSwitch)})
	}
	for _, s := range p.servers {
		if p.networkOf(s) == n.ID {
			out.Servers = append(out.Servers, s.ID)
		}
	}
	return out
}
