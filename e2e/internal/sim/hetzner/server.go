package hetzner

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

type server struct {
	Meta
	machine  sim.Server
	location location
}

// AddServer creates or updates a machine in this project. Its providerID gives
// its kind and id: hcloud://ID is a cloud server, and hrobot://N or
// hcloud://bm-N a dedicated one, which can be an IP target in every project.
// With any other providerID it is a cloud server with a new id.
func (p *Project) AddServer(machine sim.Server) error {
	c := p.cloud
	defer c.base.Lock()()
	s := &server{
		Meta: Meta{Name: machine.Name, Labels: machine.Labels}, machine: machine,
		location: locationOf(strings.ToLower(machine.Region)),
	}
	if s.location.ID == 0 {
		return fmt.Errorf("server %s: Hetzner has no location %q: use fsn1, nbg1, hel1, ash, hil or sin",
			machine.Name, machine.Region)
	}
	if strings.HasPrefix(machine.ProviderID, "hrobot://") || strings.HasPrefix(machine.ProviderID, "hcloud://bm-") {
		c.removeServer(machine.Name)
		c.dedicated[machine.Name] = machine
		c.resyncIPTargets()
		return nil
	}
	c.initMeta(&s.Meta)
	old := p.servers.named(s.Name)
	if id, err := strconv.ParseInt(strings.TrimPrefix(machine.ProviderID, "hcloud://"), 10, 64); err == nil && id > 0 {
		s.ID = id
	} else if old != nil {
		s.ID = old.ID
	}
	switch holder := p.servers.get(s.ID); holder {
	case nil:
		c.removeServer(s.Name)
	case old:
		s.Created = old.Created
	default:
		return fmt.Errorf("server %s: id %d belongs to %s", s.Name, s.ID, holder.Name)
	}
	p.servers.put(s)
	p.resync(func(b *balancer) bool { return b.mayTarget(s.ID) })
	return nil
}

// RemoveServer implements [sim.Cloud]. A cloud server is removed from the targets of
// every balancer; a dedicated server's IP target stays.
func (c *Cloud) RemoveServer(name string) {
	defer c.base.Lock()()
	c.removeServer(name)
}

func (c *Cloud) removeServer(name string) {
	if _, known := c.dedicated[name]; known {
		delete(c.dedicated, name)
		c.resyncIPTargets()
	}
	for _, p := range c.projects {
		s := p.servers.named(name)
		if s == nil {
			continue
		}
		p.servers.remove(s.ID)
		affected := map[*balancer]bool{}
		for _, b := range p.balancers {
			if b.mayTarget(s.ID) {
				affected[b] = true
				b.Targets = slices.DeleteFunc(b.Targets, Target{Server: s.ID}.same)
			}
		}
		p.resync(func(b *balancer) bool { return affected[b] })
	}
}

func (c *Cloud) resyncIPTargets() {
	for _, p := range c.projects {
		p.resync(func(b *balancer) bool {
			return slices.ContainsFunc(b.Targets, func(t Target) bool { return t.IP.IsValid() })
		})
	}
}

func (b *LoadBalancer) mayTarget(server int64) bool {
	return slices.ContainsFunc(b.Targets, func(t Target) bool { return t.Server == server || t.Selector != "" })
}

// ServerID returns the id of the cloud server with that name, or 0.
func (p *Project) ServerID(name string) int64 {
	defer p.cloud.base.Lock()()
	if s := p.servers.named(name); s != nil {
		return s.ID
	}
	return 0
}

func (c *Cloud) dedicatedServerAt(ip netip.Addr) (sim.Server, bool) {
	for _, machine := range c.dedicated {
		if slices.Contains(machine.Addresses(), ip) || subnet64(machine.PublicIPv6).Contains(ip) {
			return machine, true
		}
	}
	return sim.Server{}, false
}

func subnet64(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, 64).Masked() }

func (*server) matches(query url.Values) bool { return filterMatches(query, "status", "running") }

type serverJSON struct {
	Meta
	Status    string   `json:"status"`
	Location  location `json:"location"`
	PublicNet struct {
		IPv4        *serverIPJSON `json:"ipv4"`
		IPv6        *serverIPJSON `json:"ipv6"`
		FloatingIPs []int64       `json:"floating_ips"`
	} `json:"public_net"`
	PrivateNet    []privateNetJSON `json:"private_net"`
	LoadBalancers []int64          `json:"load_balancers"`
	trafficJSON

	// The API always returns these fields. They do not affect balancers.
	Type       json.RawMessage `json:"server_type"`
	Protection json.RawMessage `json:"protection"`
	Image      json.RawMessage `json:"image"`
	ISO        json.RawMessage `json:"iso"`
	Backup     json.RawMessage `json:"backup_window"`
	DiskSize   int             `json:"primary_disk_size"`
	Locked     bool            `json:"locked"`
	Rescue     bool            `json:"rescue_enabled"`
}

type serverIPJSON struct {
	IP      string  `json:"ip"`
	Blocked bool    `json:"blocked"`
	DNSPtr  *string `json:"dns_ptr"`
}

const serverTypeJSON = `{"id": 114, "name": "cx23", "description": "CX23", "architecture": "x86", "cores": 2,
	"cpu_type": "shared", "memory": 4, "disk": 40, "storage_type": "local", "deprecated": false,
	"locations": [], "prices": []}`

func (p *Project) serverJSON(s *server) serverJSON {
	out := serverJSON{
		Meta: s.Meta, Status: "running", Location: s.location, PrivateNet: []privateNetJSON{},
		LoadBalancers: p.balancerIDs(func(b *balancer) bool {
			return slices.ContainsFunc(b.Targets, Target{Server: s.ID}.same)
		}),
		trafficJSON: trafficJSON{Included: includedTraffic},
		Type:        json.RawMessage(serverTypeJSON), DiskSize: 40,
		Protection: json.RawMessage(`{"delete": false, "rebuild": false}`),
	}
	out.PublicNet.FloatingIPs = []int64{}
	if addr := s.machine.PublicIPv4; addr.IsValid() {
		out.PublicNet.IPv4 = &serverIPJSON{IP: addr.String(), DNSPtr: new(defaultPtr(addr))}
	}
	if addr := s.machine.PublicIPv6; addr.IsValid() {
		out.PublicNet.IPv6 = &serverIPJSON{IP: subnet64(addr).String()}
	}
	if network := p.networkOf(s); network != 0 {
		out.PrivateNet = append(out.PrivateNet, privateNetJSON{network, s.machine.PrivateIPv4})
	}
	return out
}

func (p *Project) balancerIDs(matches func(*balancer) bool) []int64 {
	return lists.Map(lists.Filter(p.balancers, matches), func(b *balancer) int64 { return b.ID })
}
