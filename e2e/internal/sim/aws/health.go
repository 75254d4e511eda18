package aws

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	healthInitial   = "initial"
	healthHealthy   = "healthy"
	healthUnhealthy = "unhealthy"
	healthDraining  = "draining"
	healthUnused    = "unused"

	// checkerPort is the port of the only listener of a healthChecker's plane.
	checkerPort = 1
)

// healthChecker checks the targets of one target group, on a plane with no address.
// Checks and traffic use separate planes because security groups may admit one and not
// the other, and because each target group of a listener has its own check.
type healthChecker struct {
	plane     *sim.Plane
	endpoints []*endpoint
}

// endpoint is a target with its resolved address and interface.
type endpoint struct {
	*Target
	id   string
	addr netip.AddrPort
	// eni is nil if no interface has the address. No security group applies then.
	eni *Interface
	// unused, if set, is the reason code for a target that gets neither checks nor traffic.
	unused  string
	checked bool
}

func (r *region) resolve(lb *LoadBalancer, g *TargetGroup, t *Target) *endpoint {
	e := &endpoint{Target: t, id: t.key()}
	addr, _ := netip.ParseAddr(t.ID)
	if g.TargetType != targetInstance {
		e.eni = r.interfaceWith(g.VPC, addr)
	} else if instance := r.instances[t.ID]; instance == nil || instance.State != instanceRunning {
		e.unused = "Target.InvalidState"
	} else if e.eni = instance.primaryInterface(); g.IPAddressType == "ipv6" {
		addr = e.eni.ipv6()
	} else {
		addr = e.eni.PrivateIP
	}
	e.addr = netip.AddrPortFrom(addr, uint16(t.Port)) //nolint:gosec // Ports were checked.
	if lb == nil || t.Zone != allZones && lb.zoneNamed(t.Zone) == nil {
		e.unused = "Target.NotInUse"
	}
	return e
}

func (lb *LoadBalancer) servesTraffic() bool {
	return lb.State == stateActive || lb.State == stateImpaired
}

// advanceGroups brings every target group up to date, and reports whether any target's health changed.
func (r *region) advanceGroups(now time.Time) (healthChanged bool) {
	for _, g := range r.TargetGroups {
		r.changed = g.finishDraining(now) || g.firstCheckDue(now) || r.changed
	}
	for _, g := range r.TargetGroups {
		if r.changed {
			r.updateChecker(g, now)
		}
		healthChanged = r.checkers[g].readHealth(now) || healthChanged
	}
	return healthChanged
}

// catchUp comes before a look at a group's targets. Without traffic nothing else depends on them, so
// advance leaves them alone.
func (r *region) catchUp(g *TargetGroup, now time.Time) {
	if !r.cloud.world.CarriesTraffic() {
		g.finishDraining(now)
		r.updateChecker(g, now)
		r.checkers[g].readHealth(now)
	}
}

func (g *TargetGroup) finishDraining(now time.Time) (changed bool) {
	before := len(g.Targets)
	g.Targets = slices.DeleteFunc(g.Targets, func(t *Target) bool { return due(t.Drained, now) })
	return len(g.Targets) != before
}

func (g *TargetGroup) firstCheckDue(now time.Time) bool {
	return slices.ContainsFunc(g.Targets, func(t *Target) bool {
		return t.Reason == "Elb.RegistrationInProgress" && !now.Before(t.Registered)
	})
}

func (r *region) updateChecker(g *TargetGroup, now time.Time) {
	if r.checkers[g] == nil {
		r.checkers[g] = &healthChecker{plane: r.cloud.world.NewPlane(provider, r.name)}
	}
	m, lb := r.checkers[g], g.balancer()
	m.endpoints = lists.Map(g.Targets, func(t *Target) *endpoint {
		e := r.resolve(lb, g, t)
		e.checked = e.unused == "" && !e.draining() && lb.servesTraffic() && !now.Before(e.Registered)
		return e
	})
	if !r.cloud.world.CarriesTraffic() {
		return
	}
	var targets []sim.Target
	for _, e := range m.endpoints {
		if e.checked {
			from := r.sourceOf(cmp.Or(lb.zoneNamed(e.Zone), lb.Zones[0]), e)
			open := r.firewall(e.eni, "tcp", g.checkPort(e.Target)).admits(from)
			targets = append(targets, sim.Target{ID: e.id, Addr: e.addr, Unreachable: !open})
		}
	}
	// With no address there is no socket that could fail.
	_ = m.plane.Configure(nil,
		[]sim.Listener{{Protocol: sim.TCP, Port: checkerPort, Targets: targets, Check: g.check()}})
}

// closeCheckers ends the checks of the groups that have been deleted.
func (r *region) closeCheckers() {
	for g, m := range r.checkers {
		if byID(r.TargetGroups, g.ID) != g {
			m.plane.Close()
			delete(r.checkers, g)
		}
	}
}

func (g *TargetGroup) check() *sim.Check {
	h := g.Check
	codes := parseMatcher(h.Matcher)
	return &sim.Check{
		Protocol: sim.Protocol(strings.ToLower(h.Protocol)), Port: g.checkPort(&Target{}), Path: h.Path,
		Interval: time.Duration(h.Interval) * time.Second, Timeout: time.Duration(h.Timeout) * time.Second,
		Rise: h.Healthy, Fall: h.Unhealthy, Proxy: g.proxyVersion(),
		Accept: func(status int, _ []byte) bool { return slices.Contains(codes, status) },
	}
}

func (g *TargetGroup) proxyVersion() int {
	if g.Attributes[attrProxyProtocol] == "true" {
		return 2
	}
	return 0
}

// readHealth copies the check results to the targets, and reports whether any target's
// health changed.
func (m *healthChecker) readHealth(now time.Time) (changed bool) {
	for _, e := range m.endpoints {
		health, reason := m.targetHealth(e, now)
		changed = changed || health != e.Health
		e.Health, e.Reason = health, reason
	}
	return changed
}

func (m *healthChecker) targetHealth(e *endpoint, now time.Time) (health, reason string) {
	switch {
	case e.draining():
		return healthDraining, "Target.DeregistrationInProgress"
	case e.unused != "":
		return healthUnused, e.unused
	case now.Before(e.Registered):
		return healthInitial, "Elb.RegistrationInProgress"
	case !e.checked:
		return healthInitial, "Elb.InitialHealthChecking"
	}
	switch verdict := m.plane.Health(sim.TCP, checkerPort, e.id); {
	case verdict == sim.Healthy:
		return healthHealthy, ""
	case verdict == sim.Unhealthy:
		return healthUnhealthy, "Target.FailedHealthChecks"
	case e.Health == healthHealthy || e.Health == healthUnhealthy:
		// The check has moved to another port. Keep the last result until there is a new one.
		return e.Health, e.Reason
	}
	return healthInitial, "Elb.InitialHealthChecking"
}
