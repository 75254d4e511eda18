package hetzner

import (
	"fmt"
	"net/netip"
	"net/url"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// PrimaryIP is an address that can outlive the balancer or server it is assigned to. The
// simulated API can only read Primary IPs; tests create and change them in Go.
type PrimaryIP struct {
	Meta
	Location string
	// Addr is what a balancer gets. For IPv6 it is the first host of the /64.
	Addr       netip.Addr
	AutoDelete bool
	Blocked    bool
	// Assignee is the id of a balancer or a server, or 0.
	Assignee int64
}

// String is the address as the API shows it: a /64 for IPv6.
func (ip PrimaryIP) String() string {
	if ip.Addr.Is6() {
		return subnet64(ip.Addr).String()
	}
	return ip.Addr.String()
}

func (ip *PrimaryIP) snapshot() PrimaryIP {
	copied := *ip
	copied.Meta = ip.clone()
	return copied
}

// AddPrimaryIP seeds a free Primary IP.
func (p *Project) AddPrimaryIP(name, location string, family sim.Family) (PrimaryIP, error) {
	defer p.cloud.base.Lock()()
	if locationOf(location).ID == 0 {
		return PrimaryIP{}, invalid("location", "unknown location %q", location)
	}
	ip, err := p.newPrimaryIP(name, location, family)
	if err != nil {
		return PrimaryIP{}, err
	}
	return ip.snapshot(), nil
}

func (p *Project) newPrimaryIP(name, location string, family sim.Family) (*PrimaryIP, error) {
	ip := &PrimaryIP{Meta: Meta{Name: name}, Location: location}
	err := p.primaryIPs.validateMeta(&ip.Meta)
	if err != nil {
		return nil, err
	}
	if ip.Addr, err = p.cloud.allocate(family); err != nil {
		return nil, err
	}
	p.cloud.initMeta(&ip.Meta)
	p.primaryIPs.put(ip)
	return ip, nil
}

// PrimaryIPs returns copies of the project's Primary IPs.
func (p *Project) PrimaryIPs() []PrimaryIP {
	defer p.cloud.base.Lock()()
	return lists.Map(p.primaryIPs, (*PrimaryIP).snapshot)
}

// ChangePrimaryIP edits a Primary IP, for example to block or assign it, and reports
// whether it exists.
func (p *Project) ChangePrimaryIP(id int64, edit func(*PrimaryIP)) bool {
	defer p.cloud.base.Lock()()
	ip := p.primaryIPs.get(id)
	if ip != nil {
		edit(ip)
	}
	return ip != nil
}

// DeletePrimaryIP deletes a Primary IP unless a balancer uses it, and reports whether it did.
func (p *Project) DeletePrimaryIP(id int64) bool {
	defer p.cloud.base.Lock()()
	ip := p.primaryIPs.get(id)
	if ip == nil || p.balancers.get(ip.Assignee) != nil {
		return false
	}
	p.primaryIPs.remove(id)
	p.cloud.world.Network().Release(ip.Addr)
	return true
}

func (c *Cloud) allocate(family sim.Family) (netip.Addr, error) {
	addr, err := c.world.Network().Allocate(family)
	if err != nil {
		return addr, fail("resource_unavailable", "%v", err)
	}
	return addr, nil
}

func (p *Project) checkPrimaryIP(b *balancer, wanted PublicIP, family sim.Family) error {
	field := fmt.Sprintf("public_net.ipv%d", family)
	switch ip := p.primaryIPs.get(wanted.PrimaryIP); {
	case wanted.PrimaryIP == 0:
	case b.Internal:
		return invalid(field, "needs the public interface")
	case ip == nil:
		return invalid(field, "Primary IP with ID %d was not found", wanted.PrimaryIP)
	case ip.Addr.Is4() != (family == sim.IPv4):
		return fail("primary_ip_version_mismatch", "Primary IP %d is not IPv%d", ip.ID, family)
	case ip.Location != b.Location:
		return fail("primary_ip_location_mismatch", "Primary IP %d is in %s", ip.ID, ip.Location)
	case ip.Assignee != 0:
		return fail("primary_ip_assigned", "Primary IP %d is already assigned", ip.ID)
	case ip.Blocked:
		return fail("primary_ip_blocked", "Primary IP %d is blocked", ip.ID)
	}
	return nil
}

func (p *Project) assignAddress(b *balancer, slot *PublicIP, family sim.Family) (err error) {
	ip := p.primaryIPs.get(slot.PrimaryIP)
	if ip == nil && !p.cloud.opts.ImplicitPrimaryIPs {
		slot.Addr, err = p.cloud.allocate(family)
		return err
	}
	if ip == nil {
		if ip, err = p.newPrimaryIP(fmt.Sprintf("primary_ip-%d-v%d", b.ID, family), b.Location, family); err != nil {
			return err
		}
		ip.AutoDelete = true
	}
	ip.Assignee, slot.PrimaryIP, slot.Addr = b.ID, ip.ID, ip.Addr
	return nil
}

func (p *Project) releaseAddress(slot PublicIP) {
	if ip := p.primaryIPs.get(slot.PrimaryIP); ip != nil && !ip.AutoDelete {
		ip.Assignee = 0
		return
	}
	p.primaryIPs.remove(slot.PrimaryIP)
	if slot.Addr.IsValid() {
		p.cloud.world.Network().Release(slot.Addr)
	}
}

// matches applies the ip filter. An IPv6 Primary IP matches its /64 or that network's
// address, but not a host inside it, because the API does not promise that.
func (ip *PrimaryIP) matches(query url.Values) bool {
	return filterMatches(query, "ip", ip.String()) ||
		(ip.Addr.Is6() && filterMatches(query, "ip", subnet64(ip.Addr).Addr().String()))
}

type primaryIPJSON struct {
	Meta
	Type         string         `json:"type"`
	IP           string         `json:"ip"`
	Location     location       `json:"location"`
	AssigneeID   *int64         `json:"assignee_id"`
	AssigneeType string         `json:"assignee_type"`
	AutoDelete   bool           `json:"auto_delete"`
	Blocked      bool           `json:"blocked"`
	DNSPtr       []dnsPtrJSON   `json:"dns_ptr"`
	Protection   protectionJSON `json:"protection"`
}

func (p *Project) primaryIPJSON(ip *PrimaryIP) primaryIPJSON {
	out := primaryIPJSON{
		Meta: ip.Meta, Type: "ipv6", IP: ip.String(), Location: locationOf(ip.Location),
		AssigneeID:   orNull(ip.Assignee),
		AssigneeType: "unassigned", AutoDelete: ip.AutoDelete, Blocked: ip.Blocked, DNSPtr: []dnsPtrJSON{},
	}
	if ip.Addr.Is4() {
		out.Type, out.DNSPtr = "ipv4", []dnsPtrJSON{{out.IP, defaultPtr(ip.Addr)}}
	}
	if p.balancers.get(ip.Assignee) != nil {
		out.AssigneeType = "load_balancer"
	} else if ip.Assignee != 0 {
		out.AssigneeType = "server"
	}
	return out
}
