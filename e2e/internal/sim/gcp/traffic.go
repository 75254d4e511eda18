package gcp

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// widestServed is the longest range in a firewall rule whose every port gets a socket.
const widestServed = 128

// frontend is one address of a backend service, with the forwarding rules between the two.
type frontend struct {
	service *BackendService
	vip     netip.Addr
	rules   []*ForwardingRule
}

type frontendKey struct {
	service string
	vip     netip.Addr
}

func (f *frontend) dependsOn(r Resource) bool {
	if firewall, ok := r.(*Firewall); ok {
		return firewall.guards(f.vip)
	}
	link := r.meta().SelfLink
	return link == f.service.SelfLink || slices.Contains(uses(f.service), link) ||
		slices.Contains(uses(r), f.service.SelfLink)
}

// dataPlane is the traffic state of one frontend.
type dataPlane struct {
	*frontend
	plane     *sim.Plane
	ports     []sim.Port
	listeners []sim.Listener
	vms       map[string]*backendVM // by selfLink
}

type backendVM struct {
	*Instance
	reported time.Time // when its health begins to show
	drained  time.Time // when its connections are cut; zero while it is a backend
}

// applyTraffic brings the planes of the frontends that have changed in line with the resources.
func (c *Cloud) applyTraffic(changed func(*frontend) bool) {
	frontends := map[frontendKey]*frontend{}
	for _, rule := range all[*ForwardingRule](c.resources) {
		service := find[*BackendService](c.resources, rule.BackendService)
		if service != nil && !rule.creating() && !c.base.Closed() {
			key := frontendKey{rule.BackendService, rule.VIP()}
			f := cmp.Or(frontends[key], &frontend{service: service, vip: key.vip})
			f.rules, frontends[key] = append(f.rules, rule), f
		}
	}
	for key, dp := range c.planes {
		if frontends[key] == nil {
			dp.plane.Close()
			delete(c.planes, key)
		}
	}
	for key, f := range frontends {
		dp, existed := c.planes[key]
		if !existed {
			dp = &dataPlane{plane: c.world.NewPlane(provider, f.service.scope.region), vms: map[string]*backendVM{}}
			c.planes[key] = dp
		}
		if dp.frontend = f; !existed || changed(f) {
			c.configure(dp)
		}
	}
}

func everyFrontend(*frontend) bool { return true }

func (c *Cloud) backendsOf(s *BackendService) (backends []*Instance) {
	for _, link := range s.groups() {
		backends = append(backends, c.members(find[*EndpointGroup](c.resources, link))...)
	}
	return backends
}

// trackVMs keeps a VM that has left the backends for as long as its connections may drain.
func (c *Cloud) trackVMs(dp *dataPlane) {
	now, current := time.Now(), map[string]*backendVM{}
	for _, in := range c.backendsOf(dp.service) {
		reported := now.Add(c.scaled(c.options.HealthDelay, 5*time.Second))
		if old := dp.vms[in.SelfLink]; old != nil {
			reported = old.reported
		}
		current[in.SelfLink] = &backendVM{Instance: in, reported: reported}
	}
	drain := c.world.Scaled(time.Duration(dp.service.ConnectionDraining.DrainingTimeoutSec) * time.Second)
	for link, vm := range dp.vms {
		if current[link] != nil || c.resources[link] == nil {
			continue
		}
		if vm.drained.IsZero() {
			vm.drained = now.Add(drain)
			go c.base.RunAfter(nil, drain, func() {
				c.applyTraffic(func(f *frontend) bool { return f == dp.frontend })
			})
		}
		if now.Before(vm.drained) {
			current[link] = vm
		}
	}
	dp.vms = current
}

func (c *Cloud) configure(dp *dataPlane) {
	c.trackVMs(dp)
	vms := lists.Map(slices.Sorted(maps.Keys(dp.vms)), func(link string) *backendVM { return dp.vms[link] })
	guards := c.guardsOf(dp.vip)
	var check *sim.Check
	if links := dp.service.HealthChecks; len(links) > 0 {
		check = find[*HealthCheck](c.resources, links[0]).planeCheck()
	}
	from := checkers(dp.service.LoadBalancingScheme, dp.vip)
	unchecked := lists.Filter(vms, func(vm *backendVM) bool {
		return check != nil && slices.ContainsFunc(from, func(a netip.Addr) bool {
			return !policyOf(guards, vm.Instance, sim.TCP, check.Port).admits(a)
		})
	})
	if check != nil && len(unchecked) == len(vms) {
		// Fail the check itself. To make the VMs unreachable would stop the clients too, who now get all of them.
		check.Protocol, check.Accept, unchecked = sim.HTTP, func(int, []byte) bool { return false }, nil
	}

	dp.ports = servedPorts(dp.rules, guards)
	addrs, ports := []netip.Addr{dp.vip}, dp.ports
	if len(ports) == 0 { // The checks need a listener to run in.
		addrs, ports = nil, []sim.Port{{Protocol: string(sim.TCP), Port: 1}}
	}
	dp.listeners = lists.Map(ports, func(port sim.Port) sim.Listener {
		l := sim.Listener{
			Protocol: sim.Protocol(port.Protocol), Port: port.Port, Algorithm: dp.service.algorithm(),
			Check: check, FailOpen: true, CutRemoved: true,
		}
		for _, vm := range vms {
			t := dp.target(vm, l.Port, policyOf(guards, vm.Instance, l.Protocol, l.Port))
			t.Unreachable = t.Unreachable || slices.Contains(unchecked, vm)
			l.Targets = append(l.Targets, t)
		}
		return l
	})
	c.socketErr = cmp.Or(c.socketErr, dp.plane.Configure(addrs, dp.listeners))
}

func (c *Cloud) guardsOf(vip netip.Addr) []*Firewall {
	return lists.Filter(all[*Firewall](c.resources), func(f *Firewall) bool { return f.guards(vip) })
}

func (f *frontend) target(vm *backendVM, port int, firewall policy) sim.Target {
	addr, is6 := vm.machine(f.vip), f.vip.Is6()
	return sim.Target{
		ID: vm.SelfLink, Addr: netip.AddrPortFrom(addr, uint16(port)), VIP: f.vip,
		Draining: !vm.drained.IsZero(), Unreachable: !addr.IsValid(),
		Admit: func(client netip.Addr) bool {
			if is6 && client.Is4() { // The loopback network serves IPv6 addresses over IPv4.
				client = netip.IPv6Loopback()
			}
			return firewall.admits(client)
		},
	}
}

func (s *BackendService) algorithm() sim.Algorithm {
	switch s.SessionAffinity {
	case "CLIENT_IP", "CLIENT_IP_PROTO", "CLIENT_IP_NO_DESTINATION":
		return sim.SourceHash
	}
	return sim.RoundRobin
}

// servedPorts returns the ports of the rules that are worth a socket.
func servedPorts(rules []*ForwardingRule, guards []*Firewall) (ports []sim.Port) {
	for _, rule := range rules {
		for _, protocol := range []sim.Protocol{sim.TCP, sim.UDP} {
			if rule.IPProtocol != anyProtocol && !strings.EqualFold(rule.IPProtocol, string(protocol)) {
				continue
			}
			spans, numbers := rule.spans(), namedPorts(rule, guards, protocol)
			for _, s := range lists.Without(spans, everyPort) {
				numbers = append(numbers, s.first, s.last)
			}
			for _, n := range numbers {
				if covers(spans, portSpan{n, n}) {
					ports = append(ports, sim.Port{Protocol: string(protocol), Port: n, TargetPort: n})
				}
			}
		}
	}
	return sortPorts(ports)
}

// sortPorts also drops duplicates.
func sortPorts(ports []sim.Port) []sim.Port {
	slices.SortFunc(ports, func(a, b sim.Port) int {
		return cmp.Or(a.Port-b.Port, cmp.Compare(a.Protocol, b.Protocol))
	})
	return slices.Compact(ports)
}

// namedPorts returns the ports that firewall rules open, other than those for health checks.
func namedPorts(rule *ForwardingRule, guards []*Firewall, protocol sim.Protocol) (numbers []int) {
	checker := checkers(rule.LoadBalancingScheme, rule.VIP())[0]
	for _, f := range guards {
		sources := lists.Filter(lists.Map(f.SourceRanges, parseRange), func(source netip.Prefix) bool {
			return source.Addr().Is4() == checker.Is4()
		})
		forChecks := slices.ContainsFunc(sources, func(p netip.Prefix) bool {
			return p.Bits() >= 16 && p.Contains(checker)
		})
		if !f.allows() || len(sources) == 0 || forChecks {
			continue
		}
		for _, s := range f.spans(protocol) {
			for n := s.first; n <= s.last && s.last-s.first < widestServed; n++ {
				numbers = append(numbers, n)
			}
		}
	}
	return numbers
}

// planesOf returns a backend service's planes, IPv4 first.
func (c *Cloud) planesOf(s *BackendService) []*dataPlane {
	planes := lists.Filter(slices.Collect(maps.Values(c.planes)), func(dp *dataPlane) bool {
		return dp.service.SelfLink == s.SelfLink
	})
	slices.SortFunc(planes, func(a, b *dataPlane) int { return a.vip.Compare(b.vip) })
	return planes
}

// health is the worst result among the listeners, each of which runs the one check for itself.
func (dp *dataPlane) health(in *Instance) (health sim.Health) {
	if vm := dp.vms[in.SelfLink]; vm != nil && !time.Now().Before(vm.reported) {
		for _, l := range dp.listeners {
			health = max(health, dp.plane.Health(l.Protocol, l.Port, in.SelfLink))
		}
	}
	return health
}
