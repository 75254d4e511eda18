package gcp

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// State is the resources of all projects, each kind oldest first.
type State struct {
	Networks        []*Network
	Subnetworks     []*Subnetwork
	Instances       []*Instance
	Addresses       []*Address
	Firewalls       []*Firewall
	HealthChecks    []*HealthCheck
	EndpointGroups  []*EndpointGroup
	BackendServices []*BackendService
	ForwardingRules []*ForwardingRule
}

func stateOf(s store) *State {
	return &State{
		all[*Network](s), all[*Subnetwork](s), all[*Instance](s), all[*Address](s), all[*Firewall](s),
		all[*HealthCheck](s), all[*EndpointGroup](s), all[*BackendService](s), all[*ForwardingRule](s),
	}
}

func untyped[T Resource](items []T) []Resource {
	return lists.Map(items, func(r T) Resource { return r })
}

// resources returns each resource after those that it may refer to.
func (s *State) resources() []Resource {
	return slices.Concat(
		untyped(s.Networks), untyped(s.Subnetworks), untyped(s.Instances), untyped(s.Addresses), untyped(s.Firewalls),
		untyped(s.HealthChecks), untyped(s.EndpointGroups), untyped(s.BackendServices), untyped(s.ForwardingRules),
	)
}

// State returns a copy of everything, whatever faults are on.
func (c *Cloud) State() *State {
	defer c.base.Lock()()
	copied := store{}
	for _, r := range c.resources {
		copied.put(clone(r))
	}
	return stateOf(copied)
}

// Busy reports whether any operation is still running.
func (c *Cloud) Busy() bool {
	defer c.base.Lock()()
	return slices.ContainsFunc(all[*operation](c.operations), func(op *operation) bool { return op.EndTime == "" })
}

// Balancer is a backend service and what belongs to it. It points into its [State].
type Balancer struct {
	Service     *BackendService
	Rules       []*ForwardingRule
	Addresses   []*Address
	HealthCheck *HealthCheck // nil if it has none
	Groups      []*EndpointGroup
	// Firewalls are those with one of its addresses as a destination. One without a destination
	// counts if it has the backend service's description, or a name that begins with the service's.
	Firewalls []*Firewall
}

func (s *BackendService) balancerID() string { return s.scope.region + "/" + s.Name }

// Balancer returns the balancer with an id such as "us-central1/web", or nil.
func (s *State) Balancer(id string) *Balancer {
	service := lists.Find(s.BackendServices, func(b *BackendService) bool { return b.balancerID() == id })
	if service == nil {
		return nil
	}
	link := service.SelfLink
	used := func(m Meta) bool { return slices.Contains(uses(service), m.SelfLink) }
	rules := lists.Filter(s.ForwardingRules, func(f *ForwardingRule) bool { return f.BackendService == link })
	vips := lists.Map(rules, (*ForwardingRule).VIP)
	return &Balancer{
		Service: service, Rules: rules,
		Addresses:   lists.Filter(s.Addresses, func(a *Address) bool { return slices.Contains(vips, a.VIP()) }),
		HealthCheck: lists.Find(s.HealthChecks, func(h *HealthCheck) bool { return used(h.Meta) }),
		Groups:      lists.Filter(s.EndpointGroups, func(g *EndpointGroup) bool { return used(g.Meta) }),
		Firewalls: lists.Filter(s.Firewalls, func(f *Firewall) bool {
			if len(f.DestinationRanges) == 0 {
				return strings.HasPrefix(f.Name, service.Name) ||
					f.Description != "" && f.Description == service.Description
			}
			return slices.ContainsFunc(f.DestinationRanges, func(text string) bool {
				return slices.Contains(vips, firstAddress(text))
			})
		}),
	}
}

func (b *Balancer) resources() []Resource {
	parts := slices.Concat(
		[]Resource{b.Service}, untyped(b.Rules), untyped(b.Addresses), untyped(b.Groups), untyped(b.Firewalls))
	if b.HealthCheck != nil {
		parts = append(parts, b.HealthCheck)
	}
	return parts
}

// Leftovers returns the path of each resource that was made through the API and belongs to no
// complete balancer, which is a backend service with a forwarding rule.
func (c *Cloud) Leftovers() []string {
	defer c.base.Lock()()
	state, left := stateOf(c.resources), maps.Clone(c.resources)
	maps.DeleteFunc(left, func(_ string, r Resource) bool { return r.meta().Seeded })
	for _, service := range state.BackendServices {
		if b := state.Balancer(service.balancerID()); len(b.Rules) > 0 {
			for _, part := range b.resources() {
				delete(left, part.meta().SelfLink)
			}
		}
	}
	var paths []string
	for _, link := range slices.Sorted(maps.Keys(left)) {
		paths = append(paths, relative(link))
	}
	return paths
}

// Balancers implements [sim.Cloud]. It has one for each backend service, with or without rules.
func (c *Cloud) Balancers() []sim.Balancer {
	defer c.base.Lock()()
	return lists.Map(all[*BackendService](c.resources), c.summarize)
}

func (c *Cloud) summarize(s *BackendService) sim.Balancer {
	b := sim.Balancer{
		Provider: provider, Region: s.scope.region, ID: s.balancerID(), Name: s.Name, Addresses: []string{},
	}
	if json.Unmarshal([]byte(s.Description), &b.Tags) != nil || b.Tags == nil {
		b.Tags = map[string]string{}
	}
	planes := c.planes[s.SelfLink]
	for _, dp := range planes {
		b.Addresses = append(b.Addresses, dp.vip.String())
		b.Ports = sortPorts(append(b.Ports, dp.ports...))
	}
	healthy := map[string]bool{}
	for _, in := range c.backendsOf(s) {
		healthy[in.Server.Name] = len(planes) > 0 &&
			!slices.ContainsFunc(planes, func(dp *dataPlane) bool { return dp.health(in) != sim.Healthy })
	}
	b.SetTargets(healthy)
	return b
}
