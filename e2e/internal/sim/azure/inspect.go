package azure

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// State returns a copy of everything, whatever faults are on.
func (c *Cloud) State() *State {
	defer c.base.Lock()()
	return clone(c.state)
}

// Balancers implements [sim.Cloud].
func (c *Cloud) Balancers() []sim.Balancer {
	defer c.base.Lock()()
	machines := map[string]map[backend]machine{}
	return lists.Map(c.state.LoadBalancers, func(lb *LoadBalancer) sim.Balancer {
		if machines[lb.Location] == nil {
			machines[lb.Location] = c.machines(lb.Location)
		}
		return c.summarize(lb, machines[lb.Location])
	})
}

func (c *Cloud) summarize(lb *LoadBalancer, machines map[backend]machine) sim.Balancer {
	out := sim.Balancer{Provider: provider, Region: lb.Location, ID: lb.ID, Name: lb.Name, Tags: map[string]string{}}
	maps.Copy(out.Tags, lb.Tags)
	for _, f := range lb.Frontends {
		if addr := c.address(f); addr.IsValid() {
			out.Addresses = append(out.Addresses, addr.String())
		}
	}
	for _, rule := range lb.Rules {
		// Each family has its own rule for a port.
		port := sim.Port{
			Protocol: string(protocol(rule.Protocol)), Port: rule.FrontendPort, TargetPort: rule.BackendPort,
		}
		if !slices.Contains(out.Ports, port) {
			out.Ports = append(out.Ports, port)
		}
	}
	healthy := map[string]bool{}
	for _, pool := range lb.Pools {
		for _, b := range c.backends(pool) {
			name := cmp.Or(machines[b].name, b.addr.String())
			soFar, seen := healthy[name]
			fails := func(r *Rule) bool { return same(r.Pool.ID, pool.ID) && c.health(lb, r, b) != sim.Healthy }
			healthy[name] = (soFar || !seen) && len(pool.Rules) > 0 && !slices.ContainsFunc(lb.Rules, fails)
		}
	}
	out.SetTargets(healthy)
	return out
}

// Leftovers returns the ids of the public IPs and security rules that were made through the
// API and belong to no balancer. A security rule belongs to a balancer of its region if it
// covers one of that balancer's backend or probe ports.
func (c *Cloud) Leftovers() (ids []string) {
	defer c.base.Lock()()
	for _, ip := range c.state.PublicIPs {
		if !c.seeded[key(ip.ID)] && ip.IPConfiguration.ID == "" {
			ids = append(ids, ip.ID)
		}
	}
	for _, group := range c.state.SecurityGroups {
		for _, rule := range group.Rules {
			if !c.seeded[key(rule.ID)] && !c.servesBalancer(rule.parse(&checker{}), group.Location) {
				ids = append(ids, rule.ID)
			}
		}
	}
	return ids
}

func (c *Cloud) servesBalancer(rule filterRule, region string) bool {
	return slices.ContainsFunc(c.state.LoadBalancers, func(lb *LoadBalancer) bool {
		return lb.Location == region &&
			(slices.ContainsFunc(lb.Rules, func(r *Rule) bool { return rule.hasPort(r.Protocol, r.BackendPort) }) ||
				slices.ContainsFunc(lb.Probes, func(p *Probe) bool { return rule.hasPort("Tcp", p.Port) }))
	})
}

// leavable returns the keys of what could become a leftover.
func (s *State) leavable() map[string]bool {
	ids := map[string]bool{}
	for _, ip := range s.PublicIPs {
		ids[key(ip.ID)] = true
	}
	for _, group := range s.SecurityGroups {
		for _, rule := range group.Rules {
			ids[key(rule.ID)] = true
		}
	}
	return ids
}
