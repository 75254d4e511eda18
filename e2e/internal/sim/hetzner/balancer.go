package hetzner

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// LoadBalancer is a balancer's full state.
type LoadBalancer struct {
	Meta
	Type      string
	Location  string
	Algorithm string
	Protected bool
	// Internal says that the public interface is off. The addresses stay.
	Internal   bool
	IPv4, IPv6 PublicIP
	// Network is 0 when the balancer is attached to none.
	Network   int64
	PrivateIP netip.Addr
	Services  []Service
	Targets   []Target
}

// PublicIP is one of a balancer's two public addresses.
type PublicIP struct {
	// PrimaryIP is 0 for an address that is created and deleted with the balancer.
	PrimaryIP int64
	Addr      netip.Addr
	DNSPtr    string
}

type balancer struct {
	LoadBalancer
	plane   *sim.Plane
	live    bool // sync has configured its plane
	running int  // number of running actions
}

func (b *LoadBalancer) clone() LoadBalancer {
	copied := *b
	copied.Meta = b.Meta.clone()
	copied.Targets = slices.Clone(b.Targets)
	copied.Services = slices.Clone(b.Services)
	for i, s := range b.Services {
		copied.Services[i] = s.clone()
	}
	return copied
}

// addresses returns the addresses that the balancer listens on.
func (b *LoadBalancer) addresses() []netip.Addr {
	var addrs []netip.Addr
	if !b.Internal {
		addrs = append(addrs, b.IPv4.Addr, b.IPv6.Addr)
	}
	if b.Network != 0 {
		addrs = append(addrs, b.PrivateIP)
	}
	return addrs
}

func (b *LoadBalancer) zone() string { return locationOf(b.Location).NetworkZone }

type algorithmJSON struct {
	Type string `json:"type"`
}

type createRequest struct {
	Name            string            `json:"name"`
	Labels          map[string]string `json:"labels"`
	Type            typeRef           `json:"load_balancer_type"`
	Location        string            `json:"location"`
	NetworkZone     string            `json:"network_zone"`
	Algorithm       algorithmJSON     `json:"algorithm"`
	Network         int64             `json:"network"`
	PublicInterface bool              `json:"public_interface"`
	PublicNet       struct {
		IPv4 int64 `json:"ipv4"`
		IPv6 int64 `json:"ipv6"`
	} `json:"public_net"`
	Services []json.RawMessage `json:"services"`
	Targets  []targetJSON      `json:"targets"`
}

func (in createRequest) location() (location, error) {
	if (in.Location == "") == (in.NetworkZone == "") {
		return location{}, invalid("location", "give either location or network_zone")
	}
	if at := locationOf(in.Location); at.ID != 0 {
		return at, nil
	}
	if i := slices.IndexFunc(locations, func(l location) bool { return l.NetworkZone == in.NetworkZone }); i >= 0 {
		return locations[i], nil
	}
	if in.Location == "" {
		return location{}, invalid("network_zone", "unknown network zone")
	}
	return location{}, invalid("location", "unknown location")
}

func (p *Project) createBalancer(r *request) (response, error) {
	in := createRequest{Algorithm: algorithmJSON{roundRobin}, PublicInterface: true}
	if err := decode(r.body, &in); err != nil {
		return response{}, err
	}
	wanted, err := p.buildBalancer(in)
	if err != nil {
		return response{}, err
	}
	c := p.cloud
	if r.effects.QuotaFull || c.balancerCount() >= c.opts.Quota {
		return response{}, overLimit("load_balancer_limit", "load balancer limit reached")
	}
	b, err := p.insert(wanted)
	if err != nil {
		return response{}, err
	}
	a := p.startOn(b, "create_load_balancer", r, func() error { return p.sync(b) }, func(err error) {
		if err != nil && !c.opts.KeepFailedCreates {
			p.destroy(b)
		}
	})
	return response{http.StatusCreated, envelope{"load_balancer": p.balancerJSON(b), "action": a}}, nil
}

// buildBalancer returns the balancer that a create request asks for. It validates each
// part with the code of the matching action, such as add_service.
func (p *Project) buildBalancer(in createRequest) (LoadBalancer, error) {
	at, err := in.location()
	b := LoadBalancer{
		Meta: Meta{Name: in.Name, Labels: in.Labels}, Location: at.Name, Internal: !in.PublicInterface,
		IPv4: PublicIP{PrimaryIP: in.PublicNet.IPv4}, IPv6: PublicIP{PrimaryIP: in.PublicNet.IPv6},
	}
	err = cmp.Or(err, p.setType(&b, in.Type), p.setAlgorithm(&b, in.Algorithm), p.balancers.validateMeta(&b.Meta))
	if err != nil {
		return b, err
	}
	if in.Network != 0 {
		err = p.attach(&b, attachRequest{Network: in.Network})
	}
	for _, s := range in.Services {
		err = cmp.Or(err, p.addService(&b, s))
	}
	for _, t := range in.Targets {
		err = cmp.Or(err, p.addTarget(&b, t))
	}
	return b, err
}

func (c *Cloud) balancerCount() (n int) {
	for _, p := range c.projects {
		n += len(p.balancers)
	}
	return n
}

// insert stores a balancer and gives it an id and addresses. It carries no traffic until
// sync is called.
func (p *Project) insert(wanted LoadBalancer) (*balancer, error) {
	b := &balancer{LoadBalancer: wanted}
	if err := cmp.Or(p.checkPrimaryIP(b, b.IPv4, sim.IPv4), p.checkPrimaryIP(b, b.IPv6, sim.IPv6)); err != nil {
		return nil, err
	}
	p.cloud.initMeta(&b.Meta)
	b.plane = p.cloud.world.NewPlane(Provider, b.Location)
	p.balancers.put(b)
	if err := cmp.Or(p.assignAddress(b, &b.IPv4, sim.IPv4), p.assignAddress(b, &b.IPv6, sim.IPv6)); err != nil {
		p.destroy(b)
		return nil, err
	}
	return b, nil
}

func (p *Project) destroy(b *balancer) {
	if p.balancers.get(b.ID) == nil {
		return
	}
	b.plane.Close()
	p.balancers.remove(b.ID)
	p.releaseAddress(b.IPv4)
	p.releaseAddress(b.IPv6)
}

func (p *Project) updateBalancer(r *request) (response, error) {
	b, err := find(p.balancers, "load_balancer", r)
	if err != nil {
		return response{}, err
	}
	err = p.balancers.updateMeta(&b.Meta, r)
	return response{http.StatusOK, envelope{"load_balancer": p.balancerJSON(b)}}, err
}

func (p *Project) deleteBalancer(r *request) (response, error) {
	b, err := p.idleBalancer(r)
	if err != nil {
		return response{}, err
	}
	if b.Protected {
		return response{}, fail("protected", "load balancer deletion is protected")
	}
	a := p.startOn(b, "delete_load_balancer", r, func() error {
		p.destroy(b)
		return nil
	}, nil)
	return response{http.StatusCreated, envelope{"action": a}}, nil
}

// idleBalancer returns the balancer that the path names, if it can take an action.
func (p *Project) idleBalancer(r *request) (*balancer, error) {
	b, err := find(p.balancers, "load_balancer", r)
	switch busy := p.cloud.opts.Busy; {
	case err != nil || b.running == 0 || busy == Overlap:
		return b, err
	case busy == Conflict:
		return nil, fail("conflict", "the load balancer changed during the request, please retry")
	}
	return nil, fail("locked", "there is already an action running on this load balancer")
}

// startOn starts an action that keeps the balancer busy. ended may be nil.
func (p *Project) startOn(b *balancer, command string, r *request, apply func() error, ended func(error)) *action {
	b.running++
	return p.start(actionSpec{
		command: command, on: resourceRef{b.ID, "load_balancer"}, takes: p.cloud.opts.ActionTime,
		apply: func() error {
			if p.balancers.get(b.ID) == nil {
				return fail("not_found", "the load balancer was deleted")
			}
			return apply()
		},
		ended: func(err error) {
			b.running--
			if ended != nil {
				ended(err)
			}
		},
	}, r.effects)
}
