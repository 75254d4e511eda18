package hetzner

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

type balancerJSON struct {
	Meta
	Type       typeJSON         `json:"load_balancer_type"`
	Location   location         `json:"location"`
	Algorithm  algorithmJSON    `json:"algorithm"`
	Protection protectionJSON   `json:"protection"`
	PublicNet  publicNetJSON    `json:"public_net"`
	PrivateNet []privateNetJSON `json:"private_net"`
	Services   []Service        `json:"services"`
	Targets    []targetJSON     `json:"targets"`
	trafficJSON
}

type trafficJSON struct {
	Included int64 `json:"included_traffic"`
	Ingoing  int64 `json:"ingoing_traffic"`
	Outgoing int64 `json:"outgoing_traffic"`
}

type protectionJSON struct {
	Delete bool `json:"delete"`
}

type publicNetJSON struct {
	Enabled bool         `json:"enabled"`
	IPv4    publicIPJSON `json:"ipv4"`
	IPv6    publicIPJSON `json:"ipv6"`
}

type publicIPJSON struct {
	ID      *int64     `json:"id"`
	IP      netip.Addr `json:"ip"`
	Blocked bool       `json:"blocked"`
	DNSPtr  *string    `json:"dns_ptr"`
}

type privateNetJSON struct {
	Network int64      `json:"network"`
	IP      netip.Addr `json:"ip"`
}

type healthJSON struct {
	ListenPort int    `json:"listen_port"`
	Status     string `json:"status"`
}

func (p *Project) balancerJSON(b *balancer) balancerJSON {
	out := balancerJSON{
		Meta: b.Meta, Type: p.cloud.typeJSON(b.Type), Location: locationOf(b.Location),
		Algorithm: algorithmJSON{b.Algorithm}, Protection: protectionJSON{b.Protected},
		PublicNet:  publicNetJSON{!b.Internal, p.publicIPJSON(b.IPv4), p.publicIPJSON(b.IPv6)},
		PrivateNet: []privateNetJSON{}, Services: append([]Service{}, b.Services...),
		Targets:     lists.Map(b.Targets, func(t Target) targetJSON { return p.targetJSON(b, t) }),
		trafficJSON: trafficJSON{Included: includedTraffic},
	}
	if b.Network != 0 {
		out.PrivateNet = append(out.PrivateNet, privateNetJSON{b.Network, b.PrivateIP})
	}
	return out
}

func (p *Project) publicIPJSON(ip PublicIP) publicIPJSON {
	primary := p.primaryIPs.get(ip.PrimaryIP)
	return publicIPJSON{
		orNull(ip.PrimaryIP), ip.Addr, primary != nil && primary.Blocked,
		orNull(cmp.Or(ip.DNSPtr, defaultPtr(ip.Addr))),
	}
}

// defaultPtr is empty for IPv6.
func defaultPtr(addr netip.Addr) string {
	if !addr.Is4() {
		return ""
	}
	octets := strings.Split(addr.String(), ".")
	slices.Reverse(octets)
	return "static." + strings.Join(octets, ".") + ".clients.example.net"
}

func (p *Project) targetJSON(b *balancer, t Target) targetJSON {
	members := p.membersOf(&b.LoadBalancer, t)
	serverTarget := func(m member) targetJSON {
		return targetJSON{
			Type: "server", Server: &idJSON{m.server}, UsePrivateIP: &t.UsePrivateIP, Health: b.healthJSON(m),
		}
	}
	switch {
	case t.IP.IsValid():
		return targetJSON{Type: "ip", IP: &ipJSON{t.IP.String()}, Health: b.healthJSON(members[0])}
	case t.isServer() && len(members) == 0:
		return serverTarget(member{server: t.Server}) // a seeded target whose server does not exist
	case t.isServer():
		return serverTarget(members[0])
	}
	return targetJSON{
		Type: "label_selector", Selector: &selectorJSON{t.Selector}, UsePrivateIP: &t.UsePrivateIP,
		Targets: lists.Map(members, serverTarget),
	}
}

func (b *balancer) healthJSON(m member) []healthJSON {
	return lists.Map(b.Services, func(s Service) healthJSON {
		return healthJSON{s.ListenPort, b.health(s, m).String()}
	})
}
