package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// move is a Pod put on a node that its region's balancer does not have.
type move struct {
	service rig.Service
	region  regions.Region
	pod     int
	node    string
	// balancer is the cloud's id. A write is for the move if its path has one of paths.
	balancer string
	paths    []string
	// at is just before the API server was asked, and took runs until the first write arrived.
	at   time.Time
	took time.Duration
}

// planMoves gives each move its own Service, from all over the cluster. The sites take turns.
func (c *cluster) planMoves(ctx context.Context, n int) ([]move, error) {
	var list v1alpha1.RegionalBalancerList
	if err := c.Client.List(ctx, &list); err != nil {
		return nil, err
	}
	type place struct {
		service string
		region  regions.Region
	}
	ids := map[place]string{}
	for _, rb := range list.Items {
		ids[place{rb.Spec.Service, regions.Region{Provider: rb.Spec.Provider, Name: rb.Spec.Region}}] = rb.Status.ID
	}
	inGCP, inAzure := sync.OnceValue(c.GCP.State), sync.OnceValue(c.Azure.State)
	moves := make([]move, n)
	for i, service := range rand.New(rand.NewPCG(1, 1)).Perm(len(c.services))[:n] { //nolint:gosec // It must repeat.
		site := i % len(c.sites)
		m := move{
			service: c.services[service], region: c.region(site, service), pod: site * podsPerRegion,
			node: c.node(site, service, podsPerRegion),
		}
		switch m.balancer = ids[place{m.service.Name, m.region}]; m.region.Provider {
		case "gcp":
			m.paths = gcpPaths(inGCP().Balancer(m.balancer))
		case "azure":
			m.paths = azurePaths(inAzure(), m.balancer)
		default:
			m.paths = []string{"balancers/" + m.balancer + "/"}
		}
		if m.balancer == "" || m.paths == nil {
			return nil, fmt.Errorf("%s has no balancer %q in %s", m.service.Name, m.balancer, m.region)
		}
		moves[i] = m
	}
	return moves, nil
}

func gcpPaths(b *gcp.Balancer) (paths []string) {
	if b == nil {
		return nil
	}
	for _, group := range b.Groups {
		paths = append(paths, "/"+group.Name+"/attachNetworkEndpoints", "/"+group.Name+"/detachNetworkEndpoints")
	}
	return paths
}

// azurePaths has the balancer, and the security rules that lead to its nodePorts.
func azurePaths(s *azure.State, id string) []string {
	lb := azure.Find(s.LoadBalancers, id)
	if lb == nil || len(lb.Rules) == 0 {
		return nil
	}
	paths, port := []string{"/loadBalancers/" + lb.Name + "/"}, strconv.Itoa(lb.Rules[0].BackendPort)
	for _, group := range s.SecurityGroups {
		for _, rule := range group.Rules {
			opens := rule.DestinationPort == port || slices.Contains(rule.DestinationPorts, port)
			if opens && group.Location == lb.Location {
				paths = append(paths, "/securityRules/"+rule.Name+"/")
			}
		}
	}
	return paths
}

// timeMoves fills in how long each move took, or names one that has not reached its cloud.
func (c *cluster) timeMoves(moves []move) error {
	writes := c.World.Writes()
	for i := range moves {
		m := &moves[i]
		if m.took > 0 {
			continue
		}
		times := m.among(writes)
		if m.region.Provider == "aws" {
			times = c.Registrations(m.service.Name, m.node)
		}
		first := slices.IndexFunc(times, m.at.Before)
		if first < 0 {
			return fmt.Errorf("the move of %s to %s has not reached the cloud", m.service.Name, m.node)
		}
		m.took = times[first].Sub(m.at)
	}
	return nil
}

// among returns the times of the writes that are for the move's balancer.
func (m move) among(writes []sim.Request) (times []time.Time) {
	for _, w := range writes {
		if w.Provider == m.region.Provider &&
			slices.ContainsFunc(m.paths, func(path string) bool { return strings.Contains(w.Path+"/", path) }) {
			times = append(times, w.Time)
		}
	}
	return times
}

// awaitMoves waits until each balancer has the new node and not the old.
func (c *cluster) awaitMoves(ctx context.Context, moves []move) error {
	return wait.Poll{Every: rig.Quiet, Factor: 1.3}.For(ctx, func() error {
		targets := map[string][]string{}
		for _, b := range c.Balancers() {
			targets[b.Provider+strings.ToLower(b.ID)] = b.Targets
		}
		for _, m := range moves {
			has := targets[m.region.Provider+strings.ToLower(m.balancer)]
			if !slices.Contains(has, m.node) || slices.Contains(has, m.service.Pods[m.pod]) {
				return fmt.Errorf("after its move to %s, %s has the targets %v", m.node, m.service.Name, has)
			}
		}
		return nil
	})
}

// moveRows has a row for all moves, and one for those in each cloud.
func moveRows(moves []move) (rows []row) {
	took := map[string][]time.Duration{}
	for _, m := range moves {
		cloud := cloudNames[m.region.Provider]
		took["its cloud"], took[cloud] = append(took["its cloud"], m.took), append(took[cloud], m.took)
	}
	for _, provider := range slices.Concat([]string{""}, sandbox.Providers) {
		cloud := cmp.Or(cloudNames[provider], "its cloud")
		if times := took[cloud]; times != nil {
			p99 := percentile(times, 99)
			rows = append(rows, row{
				what:   fmt.Sprintf("Scale: a moved Pod reaches %s, %d moves", cloud, len(times)),
				spanlb: fmt.Sprintf("median %s, p99 %s", seconds(median(times)), seconds(p99)),
				target: "p99 " + seconds(scaleLatency), met: p99 <= scaleLatency,
			})
		}
	}
	return rows
}
