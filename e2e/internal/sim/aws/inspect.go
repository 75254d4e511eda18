package aws

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// clone copies a value's exported fields, at any depth.
func clone[T any](value T) (copied T) {
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &copied)
	}
	if err != nil {
		panic("aws simulator: the state must be plain data: " + err.Error())
	}
	return copied
}

func inspect[T any](r Region, f func(*region) T) T {
	defer r.cloud.base.Lock()()
	live := r.cloud.region(r.account, r.name)
	live.advanceAll(time.Now())
	return f(live)
}

// advanceAll is advance for a caller that looks at every target group.
func (r *region) advanceAll(now time.Time) {
	r.advance(now)
	for _, g := range r.TargetGroups {
		r.catchUp(g, now)
	}
}

// State returns a copy of the region's resources, including those that the API does not show yet.
func (r Region) State() State {
	return inspect(r, func(live *region) State { return clone(live.State) })
}

// Admits reports whether a client would reach a target through one of the region's
// balancer addresses. It only evaluates the rules, so the client can have any address.
func (r Region) Admits(client netip.Addr, protocol sim.Protocol, to netip.AddrPort) bool {
	return inspect(r, func(live *region) bool {
		at := lists.Find(live.allSockets(), func(s sockets) bool { return s.addr == to.Addr() })
		return slices.ContainsFunc(at.listeners, func(l sim.Listener) bool {
			return (l.Protocol == sim.UDP) == (protocol == sim.UDP) && l.Port == int(to.Port()) && l.Admit(client) &&
				slices.ContainsFunc(l.Targets, func(t sim.Target) bool { return !t.Draining && !t.Unreachable })
		})
	})
}

// BalancerAt returns the ARN of the NLB, or the DNS name of the Classic balancer, that has an IPv4 address.
// It is empty if none has.
func (s *Cloud) BalancerAt(addr netip.Addr) (id string) {
	s.eachRegion(func(r *region) {
		if eni := lists.Find(r.Interfaces, func(eni *Interface) bool { return eni.front() == addr }); eni != nil {
			id = cmp.Or(id, eni.LoadBalancer, eni.Classic)
		}
	})
	return id
}

// Leftovers describes everything that API clients created and have not deleted, in all
// accounts and regions: balancers, listeners, target groups, security groups, and rules
// in seeded groups. ENIs are left out, because AWS deletes them itself.
func (s *Cloud) Leftovers() []string {
	var left []string
	s.eachRegion(func(r *region) {
		note := func(item resource, what string) {
			if !item.resource().Seeded {
				left = append(left, r.name+" "+what+" "+idOf(item))
			}
		}
		for _, lb := range r.LoadBalancers {
			note(lb, "load balancer")
		}
		for _, lb := range r.ClassicBalancers {
			note(lb, "classic load balancer")
		}
		for _, l := range r.Listeners {
			note(l, "listener")
		}
		for _, g := range r.TargetGroups {
			note(g, "target group")
		}
		for _, g := range r.SecurityGroups {
			note(g, "security group "+g.Name)
		}
		for _, rule := range lists.Filter(r.rules(), func(rule ownedRule) bool { return rule.owner.Seeded }) {
			note(rule, "rule in "+rule.owner.Name+" ("+rule.String()+")")
		}
	})
	return left
}

// Balancers implements [sim.Cloud]. Draining targets are left out, and an ip target on a
// server's ENI is listed under the server's name. A Classic balancer has the addresses
// that its name leads to, or will lead to once it is active.
func (s *Cloud) Balancers() []sim.Balancer {
	var all []sim.Balancer
	s.eachRegion(func(r *region) {
		r.advanceAll(time.Now())
		all = append(all, lists.Map(r.LoadBalancers, r.summarize)...)
		all = append(all, lists.Map(r.ClassicBalancers, r.summarizeClassic)...)
	})
	return all
}

func (r *region) summarizeClassic(lb *ClassicBalancer) sim.Balancer {
	b := sim.Balancer{
		Provider: provider, Region: r.name, ID: lb.ID, Name: lb.ID, Tags: maps.Clone(lb.Tags),
		Addresses: addressTexts(r.classicAddresses(lb)...),
		Ports: lists.Map(lb.Listeners, func(l *ClassicListener) sim.Port {
			return sim.Port{Protocol: strings.ToLower(l.Protocol), Port: l.Port, TargetPort: l.InstancePort}
		}),
	}
	healthy := map[string]bool{}
	for _, i := range lb.registered() {
		healthy[cmp.Or(r.nodes[i.ID], i.ID)] = i.Health == inService
	}
	b.SetTargets(healthy)
	return b
}

func (r *region) summarize(lb *LoadBalancer) sim.Balancer {
	b := sim.Balancer{
		Provider: provider, Region: r.name, ID: lb.ID, Name: lb.Name, Tags: maps.Clone(lb.Tags),
		Addresses: lists.Map(r.frontendsOf(lb), func(f frontend) string { return f.addr.String() }),
	}
	healthy := map[string]bool{}
	for _, l := range lb.listeners {
		port := sim.Port{Protocol: strings.ToLower(l.Protocol), Port: l.Port}
		for _, forward := range lists.Filter(l.Forward, func(f Forward) bool { return f.Weight > 0 }) {
			g := byID(r.TargetGroups, forward.TargetGroup)
			port.TargetPort = g.Port
			for _, e := range lists.Filter(r.checkers[g].endpoints, func(e *endpoint) bool { return !e.draining() }) {
				name := r.nameOf(e)
				soFar, seen := healthy[name]
				healthy[name], port.TargetPort = (soFar || !seen) && e.Health == healthHealthy, e.Port
			}
		}
		b.Ports = append(b.Ports, port)
	}
	b.SetTargets(healthy)
	return b
}

func (r *region) nameOf(e *endpoint) string {
	instance := e.ID
	if e.eni != nil {
		instance = e.eni.Instance
	}
	if name := r.nodes[instance]; name != "" {
		return name
	}
	return e.ID
}
