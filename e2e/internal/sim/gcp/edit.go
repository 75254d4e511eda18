package gcp

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// Edit changes the state as a person would, but without the API: nothing is logged, and traffic
// follows at once. Changes and removals are not checked. A resource that change adds needs a name,
// and the name of its region or zone; it is checked and completed as in an insert, and a bad one
// panics. change must not call the cloud or keep a pointer into the state.
func (c *Cloud) Edit(change func(*State)) {
	defer c.base.Lock()()
	state := stateOf(c.resources)
	change(state)
	clear(c.resources)
	clear(c.index)
	var added []Resource
	for _, r := range state.resources() {
		if r.meta().serial == 0 {
			added = append(added, r)
		} else {
			stamp(r)
			c.put(r)
		}
	}
	c.seed(added...)
}

func (c *Cloud) applyAll() {
	c.settleAll()
	c.applyTraffic(c.everyService())
}

func (c *Cloud) seed(added ...Resource) {
	for _, r := range added {
		m := r.meta()
		at := scope{project: Project}
		if m.Zone != "" {
			at.zone = path.Base(m.Zone)
			at.region = regionOf(at.zone)
		} else if m.Region != "" {
			at.region = path.Base(m.Region)
		}
		var in collection
		switch r.(type) {
		case *Address:
			in = addresses
		case *Firewall:
			in, at.project = firewalls, c.networkProject()
		case *HealthCheck:
			in = regionChecks
		case *EndpointGroup:
			in = endpointGroups
		case *BackendService:
			in = services
		case *ForwardingRule:
			in = rules
		default:
			panic(fmt.Sprintf("gcp: Edit cannot add a %T: use AddServer or AddSubnet", r))
		}
		must(0, cmp.Or(c.checkScope(at), c.prepareNew(in, at, r.(writable))))
		m.Seeded = true
		stamp(r)
		c.put(r)
	}
	c.applyAll()
}

// Remove takes resources out of the state, whatever uses them.
func (s *State) Remove(gone ...Resource) {
	drop(&s.Networks, gone)
	drop(&s.Subnetworks, gone)
	drop(&s.Instances, gone)
	drop(&s.Addresses, gone)
	drop(&s.Firewalls, gone)
	drop(&s.HealthChecks, gone)
	drop(&s.EndpointGroups, gone)
	drop(&s.BackendServices, gone)
	drop(&s.ForwardingRules, gone)
}

func drop[T Resource](items *[]T, gone []Resource) {
	*items = lists.Filter(*items, func(r T) bool { return !slices.Contains(gone, Resource(r)) })
}

// DeleteBalancer removes a backend service and its forwarding rules, as the console does. Its
// addresses, health check, groups and firewall rules stay. It panics if there is no such balancer.
func (c *Cloud) DeleteBalancer(id string) {
	c.Edit(func(s *State) {
		b := s.Balancer(id)
		if b == nil {
			panic(fmt.Sprintf("gcp: no balancer %q", id))
		}
		s.Remove(append(untyped(b.Rules), b.Service)...)
	})
}

// ReserveAddress seeds an address and returns its value. With no change it is external, IPv4 and
// Premium. An internal or IPv6 one is in the [Default] subnet unless a change names another.
//
//	cloud.ReserveAddress("us-central1", "web", func(a *gcp.Address) { a.IPVersion = "IPV6" })
func (c *Cloud) ReserveAddress(region, name string, changes ...func(*Address)) netip.Addr {
	defer c.base.Lock()()
	a := &Address{Meta: Meta{Name: name, Region: region}}
	for _, change := range changes {
		change(a)
	}
	if a.AddressType == internal || a.IPVersion == ipv6 {
		a.Subnetwork = cmp.Or(a.Subnetwork, scope{c.networkProject(), region, ""}.link(subnetworks.path, Default))
	}
	if a.AddressType != internal && a.IPVersion == ipv6 {
		a.IPv6EndpointType = cmp.Or(a.IPv6EndpointType, "NETLB")
	}
	c.seed(a)
	return a.VIP()
}

// AddForeignBalancer seeds an external TCP balancer as GKE builds one, with an ephemeral address and
// a check of port 10256, and returns its id. Its parts all have that name, but for the firewall rule
// of the checks. The servers of one zone must share a subnet.
func (c *Cloud) AddForeignBalancer(region, name string, port int, servers ...string) (id string) {
	defer c.base.Lock()()
	meta := Meta{Name: name, Region: region, Description: `{"networking.gke.io/service-name":"default/` + name + `"}`}
	at, ports := scope{Project, region, ""}, []string{strconv.Itoa(port)}
	service := &BackendService{Meta: meta, HealthChecks: []string{at.link(regionChecks.path, name)}}
	parts := []Resource{&HealthCheck{Meta: meta, Type: "HTTP", HTTP: &Probe{Port: 10256, RequestPath: "/healthz"}}}
	groups, network := map[scope]*EndpointGroup{}, ""
	for _, in := range lists.Map(servers, c.mustInstanceOf) {
		if network = in.nic().Network; groups[in.scope] == nil {
			groups[in.scope] = &EndpointGroup{
				Meta: Meta{Name: name, Zone: in.Zone, Description: meta.Description}, NetworkEndpointType: "GCE_VM_IP",
				Network: network, Subnetwork: in.nic().Subnetwork,
			}
			parts = append(parts, groups[in.scope])
			service.Backends = append(service.Backends, Backend{Group: in.scope.link(endpointGroups.path, name)})
		}
		groups[in.scope].Instances = append(groups[in.scope].Instances, in.Name)
	}
	rule := &ForwardingRule{Meta: meta, Ports: ports, BackendService: at.link(services.path, name)}
	c.seed(append(parts, service, rule)...)
	c.seed(&Firewall{
		Meta: Meta{Name: name, Description: meta.Description}, Network: network,
		DestinationRanges: []string{rule.IPAddress}, Allowed: []Traffic{{"tcp", ports}},
	}, &Firewall{
		Meta: Meta{Name: name + "-fw", Description: meta.Description}, Network: network,
		SourceRanges:      strings.Fields("35.191.0.0/16 130.211.0.0/22 209.85.152.0/22 209.85.204.0/22"),
		DestinationRanges: []string{rule.IPAddress}, Allowed: []Traffic{{"tcp", []string{"10256"}}},
	})
	return service.balancerID()
}
