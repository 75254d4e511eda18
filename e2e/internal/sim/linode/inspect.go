package linode

import (
	"strconv"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// State returns a copy of everything, whatever faults are on.
func (c *Cloud) State() *State {
	defer c.base.Lock()()
	s := c.state.clone()
	for _, nb := range s.NodeBalancers {
		for _, config := range nb.Configs {
			for _, node := range config.Nodes {
				node.Status = c.status(nb, config, node)
			}
		}
	}
	return s
}

// Balancers implements [sim.Cloud]. Backends in mode reject are left out.
func (c *Cloud) Balancers() []sim.Balancer {
	defer c.base.Lock()()
	return lists.Map(c.state.NodeBalancers, c.summarize)
}

func (c *Cloud) summarize(nb *NodeBalancer) sim.Balancer {
	b := sim.Balancer{
		Provider: provider, Region: nb.Region, ID: strconv.Itoa(nb.ID), Name: nb.Label,
		Addresses: []string{nb.IPv4.String(), nb.IPv6.String()}, Tags: map[string]string{},
	}
	for _, tag := range nb.Tags {
		b.Tags[tag] = ""
	}
	healthy := map[string]bool{}
	for _, config := range nb.Configs {
		port := sim.Port{Protocol: config.Protocol, Port: config.Port}
		for _, node := range config.Nodes {
			if node.Mode == modeReject {
				continue
			}
			name := node.Address.Addr().String()
			if in := c.backend(nb, node); in != nil {
				name = c.nameOf(in)
			}
			soFar, seen := healthy[name]
			healthy[name] = (soFar || !seen) && c.status(nb, config, node) == statusUp
			port.TargetPort = int(node.Address.Port())
		}
		b.Ports = append(b.Ports, port)
	}
	b.SetTargets(healthy)
	return b
}
