package aws

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// frontend is one address of a balancer. Each has its own plane, because zones have
// different targets, and IPv4 and IPv6 admit different clients.
type frontend struct {
	*region
	lb   *LoadBalancer
	zone *Zone
	addr netip.Addr
}

func (r *region) frontendsOf(lb *LoadBalancer) []frontend {
	var frontends []frontend
	for _, z := range lb.Zones {
		for _, addr := range lists.Filter([]netip.Addr{z.IPv4, z.IPv6}, netip.Addr.IsValid) {
			frontends = append(frontends, frontend{r, lb, z, addr})
		}
	}
	return frontends
}

// sockets are the listeners on one address of a balancer of either kind.
type sockets struct {
	balancer  string
	addr      netip.Addr
	listeners []sim.Listener
}

func (r *region) allSockets() []sockets {
	all := r.classicSockets()
	for _, lb := range lists.Filter(r.LoadBalancers, (*LoadBalancer).servesTraffic) {
		for _, f := range r.frontendsOf(lb) {
			all = append(all, sockets{lb.Name, f.addr, f.listeners()})
		}
	}
	return all
}

func (r *region) updatePlanes() {
	old := r.planes
	r.planes = map[netip.Addr]*sim.Plane{}
	for _, s := range r.allSockets() {
		plane := cmp.Or(old[s.addr], r.planes[s.addr])
		delete(old, s.addr)
		if plane == nil {
			plane = r.cloud.world.NewPlane(provider, r.name)
		}
		r.planes[s.addr] = plane
		if err := plane.Configure([]netip.Addr{s.addr}, s.listeners); err != nil {
			slog.Error("The AWS simulator cannot serve a balancer", "name", s.balancer, "error", err)
		}
	}
	for _, plane := range old {
		plane.Close()
	}
}

func (f frontend) listeners() []sim.Listener {
	var out []sim.Listener
	for _, l := range f.lb.listeners {
		if carriesTCP(l.Protocol) {
			out = append(out, f.listener(l, sim.TCP))
		}
		if carriesUDP(l.Protocol) {
			out = append(out, f.listener(l, sim.UDP))
		}
	}
	return out
}

func (f frontend) listener(l *Listener, protocol sim.Protocol) sim.Listener {
	heaviest := slices.MaxFunc(l.Forward, func(a, b Forward) int { return a.Weight - b.Weight })
	main := byID(f.TargetGroups, heaviest.TargetGroup)
	out := sim.Listener{
		Protocol: protocol, Port: l.Port, Proxy: main.proxyVersion(),
		Certificates: f.keyPairs(l), BackendTLS: main.Protocol == protocolTLS,
		CutRemoved: main.Attributes["deregistration_delay.connection_termination.enabled"] == "true",
	}
	if main.Attributes["stickiness.enabled"] == "true" {
		out.Algorithm = sim.SourceHash
	}
	var targetAdmits []func(netip.Addr) bool
	for _, forward := range l.Forward {
		g := byID(f.TargetGroups, forward.TargetGroup)
		chosen := f.activeTargets(g)
		for _, e := range f.checkers[g].endpoints {
			admits, reachable := f.targetAdmission(g, e, protocol)
			// A target that gets no new connections is listed as draining, so that its
			// open ones are kept.
			t := sim.Target{ID: g.Name + "/" + e.id, Addr: e.addr, Unreachable: !reachable, Draining: true}
			if forward.Weight > 0 && slices.Contains(chosen, e) {
				t.Draining, t.Weight = false, max(1, forward.Weight*weightUnit/len(chosen))
				targetAdmits = append(targetAdmits, admits)
			}
			out.Targets = append(out.Targets, t)
		}
	}
	reduceWeights(out.Targets)
	out.Admit = f.admission(f.firewall(byID(f.Interfaces, f.zone.Interface), string(protocol), l.Port), targetAdmits)
	return out
}

// weightUnit lets a group's weight be shared evenly by up to six targets.
const weightUnit = 60

// reduceWeights divides out the common factor, so that the proportions show in
// a short run of connections.
func reduceWeights(targets []sim.Target) {
	factor := 0
	for _, t := range targets {
		for rest := t.Weight; rest != 0; {
			factor, rest = rest, factor%rest
		}
	}
	for i := range targets {
		targets[i].Weight /= max(factor, 1)
	}
}

// admission admits a client if the balancer's security groups do, and those of at least one target.
func (f frontend) admission(own firewall, targetAdmits []func(netip.Addr) bool) func(netip.Addr) bool {
	ipv6 := f.addr.Is6()
	return func(client netip.Addr) bool {
		if client = client.Unmap(); ipv6 && client.Is4() {
			// The loopback network serves IPv6 addresses over IPv4.
			client = netip.IPv6Loopback()
		}
		return own.admits(source{addr: client}) &&
			slices.ContainsFunc(targetAdmits, func(admits func(netip.Addr) bool) bool { return admits(client) })
	}
}

// targetAdmission returns a function that reports whether a target's security groups
// admit a client, and whether they admit any client at all.
func (f frontend) targetAdmission(
	g *TargetGroup, e *endpoint, protocol sim.Protocol,
) (admits func(netip.Addr) bool, reachable bool) {
	rules, from := f.firewall(e.eni, string(protocol), e.Port), f.sourceOf(f.zone, e)
	if g.Attributes[attrPreserveClient] != "true" || f.addr.Is6() != e.addr.Addr().Is6() {
		open := rules.admits(from)
		return func(netip.Addr) bool { return open }, open
	}
	return func(client netip.Addr) bool { return rules.admits(source{client, from.groups}) },
		len(rules.ranges) > 0 || rules.admits(source{groups: from.groups})
}

// activeTargets returns the targets that get this zone's new connections: the healthy
// ones, or all of them if too few are healthy.
func (f frontend) activeTargets(g *TargetGroup) []*endpoint {
	const threshold = "target_group_health.unhealthy_state_routing.minimum_healthy_targets."
	across := crossZone(f.lb, g)
	candidates := lists.Filter(f.checkers[g].endpoints, func(e *endpoint) bool {
		return e.checked && (across || e.Zone == f.zone.Name || e.Zone == allZones)
	})
	healthy := lists.Filter(candidates, func(e *endpoint) bool { return e.Health == healthHealthy })
	if len(healthy) < g.Attributes.number(threshold+"count") ||
		100*len(healthy) < g.Attributes.number(threshold+"percentage")*len(candidates) {
		return candidates
	}
	return healthy
}

func (f frontend) keyPairs(l *Listener) []tls.Certificate {
	var pairs []tls.Certificate
	for _, arn := range append([]string{l.Certificate}, l.Certificates...) {
		if c := byID(f.Certificates, arn); c != nil {
			pairs = append(pairs, c.pair)
		}
	}
	return pairs
}
