package azure

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// frontendPlanes are a balancer's, by the key of a frontend's id. Each frontend needs its
// own, because two may have rules for the same port.
type frontendPlanes map[string]*sim.Plane

// applyTraffic reconfigures the balancers that a change to a resource can affect.
func (c *Cloud) applyTraffic(changed resource) {
	switch changed := changed.(type) {
	case *LoadBalancer:
		c.configure(changed.ID, sync.OnceValue(func() map[backend]machine { return c.machines(changed.Location) }))
	case *SecurityGroup, *Interface:
		if c.world.CarriesTraffic() {
			c.applyRegion(changed.top().Location)
		}
	}
}

func (c *Cloud) applyRegion(region string) {
	machines := sync.OnceValue(func() map[backend]machine { return c.machines(region) })
	for _, lb := range c.state.LoadBalancers {
		if lb.Location == region {
			c.configure(lb.ID, machines)
		}
	}
}

func (c *Cloud) configure(id string, machines func() map[backend]machine) {
	lb := c.records[key(id)].live
	if lb == nil || c.base.Closed() {
		return
	}
	// Old frontends go first, since a new one may take over an address.
	planes := frontendPlanes{}
	for frontend, plane := range c.planes[key(id)] {
		if Find(lb.Frontends, frontend) == nil {
			plane.Close()
		} else {
			planes[frontend] = plane
		}
	}
	c.planes[key(id)] = planes
	for _, f := range lb.Frontends {
		var listeners []sim.Listener
		for _, rule := range lb.Rules {
			if c.world.CarriesTraffic() && same(rule.Frontend.ID, f.ID) {
				listeners = append(listeners, c.listener(lb, f, rule, machines()))
			}
		}
		if planes[key(f.ID)] == nil {
			planes[key(f.ID)] = c.world.NewPlane(provider, lb.Location)
		}
		c.socketErr = cmp.Or(c.socketErr, planes[key(f.ID)].Configure([]netip.Addr{c.address(f)}, listeners))
	}
}

func (c *Cloud) closePlanes(id string) {
	for _, plane := range c.planes[id] {
		plane.Close()
	}
	delete(c.planes, id)
}

func (c *Cloud) address(f *Frontend) netip.Addr {
	if ip := lookup[*PublicIP](c, f.PublicIP.ID); ip != nil {
		return ip.Address
	}
	return f.PrivateAddress
}

func protocol(word string) sim.Protocol { return sim.Protocol(strings.ToLower(word)) }

func (c *Cloud) listener(lb *LoadBalancer, f *Frontend, rule *Rule, machines map[backend]machine) sim.Listener {
	l := sim.Listener{Protocol: protocol(rule.Protocol), Port: rule.FrontendPort}
	if rule.Distribution != "Default" {
		l.Algorithm = sim.SourceHash
	}
	probe, pool := Find(lb.Probes, rule.Probe.ID), Find(lb.Pools, rule.Pool.ID)
	if probe != nil {
		interval := time.Duration(probe.Interval) * time.Second
		l.FailOpen = probe.NoHealthyBackends == "AllProbedUp"
		l.Check = &sim.Check{
			Protocol: protocol(probe.Protocol), Port: probe.Port, Path: "/" + strings.TrimPrefix(probe.Path, "/"),
			Interval: interval, Timeout: min(interval, 30*time.Second), Rise: probe.Threshold, Fall: probe.Threshold,
			Accept: func(status int, _ []byte) bool { return status == http.StatusOK },
		}
	}
	for _, b := range c.backends(pool) {
		m, exists := machines[b]
		target := sim.Target{
			ID: b.addr.String(), Addr: netip.AddrPortFrom(b.addr, uint16(rule.BackendPort)), Draining: pool.isDown(b),
			Unreachable: !exists || (probe != nil && !m.allowsProbes(b.addr, probe.Port)),
		}
		if rule.FloatingIP {
			target.VIP = c.address(f)
		}
		target.Admit = m.admit(rule, cmp.Or(target.VIP, b.addr), f.PublicIP.ID != "")
		l.Targets = append(l.Targets, target)
	}
	return l
}

// isDown reports whether a person has taken the member out of service.
func (p *Pool) isDown(b backend) bool {
	return slices.ContainsFunc(p.Members, func(m *Member) bool { return m.Address == b.addr && m.AdminState == "Down" })
}

func (c *Cloud) health(lb *LoadBalancer, rule *Rule, b backend) sim.Health {
	if plane := c.planes[key(lb.ID)][key(rule.Frontend.ID)]; plane != nil {
		return plane.Health(protocol(rule.Protocol), rule.FrontendPort, b.addr.String())
	}
	return sim.Unknown
}
