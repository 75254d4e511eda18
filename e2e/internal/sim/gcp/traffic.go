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

// servicesNear returns the links of the backend services whose traffic may depend on r, which can be nil.
func (c *Cloud) servicesNear(r Resource) (links []string) {
	switch r := r.(type) {
	case *BackendService:
		return []string{r.SelfLink}
	case *ForwardingRule:
		return []string{r.BackendService}
	case *EndpointGroup, *HealthCheck:
		for _, user := range c.index[indexKey{uses: r.meta().SelfLink}] {
			links = append(links, user.meta().SelfLink)
		}
	case *Firewall:
		if r.destinations() == nil {
			return c.everyService()
		}
		for _, vip := range r.destinations() {
			for _, rule := range c.rulesAt(vip) {
				links = append(links, rule.BackendService)
			}
		}
	}
	return links
}

// everyService includes those that are gone but still have a plane.
func (c *Cloud) everyService() []string {
	links := lists.Map(all[*BackendService](c.resources), func(s *BackendService) string { return s.SelfLink })
	return slices.AppendSeq(links, maps.Keys(c.planes))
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

// applyTraffic brings the planes of some backend services in line with the resources.
func (c *Cloud) applyTraffic(services []string) {
	services = slices.Compact(slices.Sorted(slices.Values(services)))
	// Old planes go first, since a new one may take over an address.
	for _, link := range services {
		c.updatePlanes(link)
	}
	for _, link := range services {
		for _, dp := range c.planes[link] {
			c.configure(dp)
		}
	}
}

// updatePlanes gives a backend service one plane for each of its frontends, and closes its others.
func (c *Cloud) updatePlanes(link string) {
	service, old := find[*BackendService](c.resources, link), c.planes[link]
	rulesAt := map[netip.Addr][]*ForwardingRule{}
	for _, rule := range c.rulesOf(link) {
		if service != nil && !rule.creating() && !c.base.Closed() {
			rulesAt[rule.VIP()] = append(rulesAt[rule.VIP()], rule)
		}
	}
	delete(c.planes, link)
	for _, dp := range old {
		if rulesAt[dp.vip] == nil {
			dp.plane.Close()
		}
	}
	for _, vip := range slices.SortedFunc(maps.Keys(rulesAt), netip.Addr.Compare) {
		dp := lists.Find(old, func(dp *dataPlane) bool { return dp.vip == vip })
		if dp == nil {
			dp = &dataPlane{plane: c.world.NewPlane(provider, service.scope.region), vms: map[string]*backendVM{}}
		}
		dp.frontend, c.planes[link] = &frontend{service, vip, rulesAt[vip]}, append(c.planes[link], dp)
	}
}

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
			go c.base.RunAfter(nil, drain, func() { c.applyTraffic([]string{dp.service.SelfLink}) })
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
	if !c.world.CarriesTraffic() {
		vms = nil
	}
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

// health is the worst result among the listeners, each of which runs the one check for itself.
func (dp *dataPlane) health(in *Instance) (health sim.Health) {
	if vm := dp.vms[in.SelfLink]; vm != nil && !time.Now().Before(vm.reported) {
		for _, l := range dp.listeners {
			health = max(health, dp.plane.Health(l.Protocol, l.Port, in.SelfLink))
		}
	}
	return health
}
