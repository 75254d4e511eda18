package aws

import (
	"cmp"
	"crypto/tls"
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// classicChecker checks the instances of one Classic balancer. Like a [healthChecker], it has
// a plane with no address.
type classicChecker struct {
	plane    *sim.Plane
	backends []classicBackend
}

// classicBackend is a registered instance with its place in the network.
type classicBackend struct {
	*ClassicInstance
	zone string
	eni  *Interface
	// unchecked, if set, is the health of an instance that gets no checks.
	unchecked InstanceHealth
}

// advanceClassic applies the delayed changes that are due, then updates nodes and health checks.
// It reports whether any instance's health changed.
func (r *region) advanceClassic(now time.Time) (healthChanged bool) {
	for _, lb := range r.ClassicBalancers {
		r.finishClassicWork(lb, now)
	}
	// A balancer that has just been deleted still has its checker.
	if r.changed && len(r.ClassicBalancers)+len(r.classicCheckers) > 0 {
		(&call{region: r, now: now}).updateNodes()
		r.updateClassicCheckers()
	}
	for _, m := range r.classicCheckers {
		for _, b := range m.backends {
			health := cmp.Or(b.unchecked, m.result(b))
			healthChanged, b.Health = healthChanged || health != b.Health, health
		}
	}
	return healthChanged
}

func (r *region) finishClassicWork(lb *ClassicBalancer, now time.Time) {
	if !lb.Active && !now.Before(lb.Provisioned) && !hanging(lb.hang) {
		lb.Active, r.changed = true, true
	}
	for _, i := range lb.Instances {
		if due(i.Drained, now) {
			lb.Instances, r.changed = lists.Without(lb.Instances, i), true
		} else if !i.checked && lb.Active && !now.Before(i.Registered) && !hanging(i.hang) {
			i.checked, r.changed = true, true
		}
	}
}

func (r *region) updateClassicCheckers() {
	old := r.classicCheckers
	r.classicCheckers = map[*ClassicBalancer]*classicChecker{}
	for _, lb := range r.ClassicBalancers {
		m := old[lb]
		delete(old, lb)
		if m == nil {
			m = &classicChecker{plane: r.cloud.world.NewPlane(provider, r.name)}
		}
		r.classicCheckers[lb] = m
		m.backends = lists.Map(lb.Instances, func(i *ClassicInstance) classicBackend { return r.locate(lb, i) })
		check, nodes := lb.Check.parse(), r.currentNodes(lb)
		if check == nil {
			panic("aws simulator: Edit set the check target " + lb.Check.Target + ", which is not valid")
		}
		check.Proxy = lb.proxyVersion(check.Port)
		var targets []sim.Target
		for _, b := range m.backends {
			node := lists.Find(nodes, func(eni *Interface) bool { return eni.Zone == b.zone })
			if node != nil && b.unchecked == (InstanceHealth{}) {
				targets = append(targets, r.classicTarget(node, b, check.Port))
			}
		}
		// With no address there is no socket that could fail.
		_ = m.plane.Configure(nil,
			[]sim.Listener{{Protocol: sim.TCP, Port: checkerPort, Targets: targets, Check: check}})
	}
	for _, m := range old {
		m.plane.Close()
	}
}

func (r *region) locate(lb *ClassicBalancer, i *ClassicInstance) classicBackend {
	instance := r.instanceOrGone(i.ID)
	b := classicBackend{ClassicInstance: i, zone: instance.Zone, eni: instance.primaryInterface()}
	switch {
	case instance.State != instanceRunning:
		b.unchecked = outOfService("Instance", "Instance is in "+instance.State+" state.")
	case !i.Drained.IsZero():
		b.unchecked = deregistering
	case !slices.Contains(r.enabledZones(lb), b.zone):
		b.unchecked = outsideZones
	case !i.checked:
		b.unchecked = registering
	}
	return b
}

func (m *classicChecker) result(b classicBackend) InstanceHealth {
	switch verdict := m.plane.Health(sim.TCP, checkerPort, b.ID); {
	case verdict == sim.Healthy:
		return inService
	case verdict == sim.Unhealthy:
		return failingChecks
	case b.Health == inService || b.Health == failingChecks:
		// The check has moved to another port. Keep the last result until there is a new one.
		return b.Health
	}
	return registering
}

// classicTarget is an instance's port as one node reaches it. The instance's security groups see
// the node, never the client.
func (r *region) classicTarget(node *Interface, b classicBackend, port int) sim.Target {
	return sim.Target{
		ID: b.ID, Addr: netip.AddrPortFrom(b.eni.PrivateIP, uint16(port)), //nolint:gosec // Ports were checked.
		Unreachable: !r.firewall(b.eni, "tcp", port).admits(source{node.PrivateIP, node.Groups}),
	}
}

// classicSockets returns what each node of each active Classic balancer serves.
func (r *region) classicSockets() []sockets {
	var all []sockets
	for _, lb := range lists.Filter(r.ClassicBalancers, func(lb *ClassicBalancer) bool { return lb.Active }) {
		for _, node := range r.nodesOf(lb) {
			serve := func(l *ClassicListener) sim.Listener { return r.classicListener(lb, node, l) }
			all = append(all, sockets{lb.ID, node.front(), lists.Map(lb.Listeners, serve)})
		}
	}
	return all
}

func (r *region) classicListener(lb *ClassicBalancer, node *Interface, l *ClassicListener) sim.Listener {
	out := sim.Listener{
		Protocol: sim.TCP, Port: l.Port, BackendTLS: isSecure(l.InstanceProtocol), CutRemoved: true,
	}
	if isHTTP(l.Protocol) {
		out.Protocol, out.Algorithm = sim.HTTP, sim.LeastConnections
	}
	if l.InstanceProtocol == "TCP" {
		// AWS has no PROXY header for HTTP, nor for TLS to the instance.
		out.Proxy = lb.proxyVersion(l.InstancePort)
	}
	if c := byID(r.Certificates, l.Certificate); c != nil {
		out.Certificates = []tls.Certificate{c.pair}
	}
	for _, b := range r.classicCheckers[lb].backends {
		t := r.classicTarget(node, b, l.InstancePort)
		t.Draining = b.Health != inService || !lb.Attributes.CrossZone && b.zone != node.Zone
		// Without connection draining, an instance that is out of service loses its connections.
		if b.Health == inService || lb.Attributes.Draining {
			out.Targets = append(out.Targets, t)
		}
	}
	own := r.firewall(node, "tcp", l.Port)
	out.Admit = func(client netip.Addr) bool { return own.admits(source{addr: client.Unmap()}) }
	return out
}
