package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Changes a second.
const (
	moveRate      = 10
	heartbeatRate = 50
	replaceRate   = 20
)

// move is a Pod put on a node that its region's balancer does not have.
type move struct {
	service rig.Service
	region  regions.Region
	pod     int
	node    string
	// at is just before the API server was asked.
	at time.Time
}

// place names one balancer.
type place struct {
	service string
	region  regions.Region
}

func (m move) place() place { return place{m.service.Name, m.region} }

func (c *cluster) balancerIDs(ctx context.Context) (map[place]string, error) {
	var list v1alpha1.RegionalBalancerList
	err := c.Client.List(ctx, &list)
	ids := map[place]string{}
	for _, rb := range list.Items {
		ids[place{rb.Spec.Service, regions.Region{Provider: rb.Spec.Provider, Name: rb.Spec.Region}}] = rb.Status.ID
	}
	return ids, err
}

// moveUnderChurn returns the time from each move to the first cloud write for it.
func (c *cluster) moveUnderChurn(ctx context.Context) (latencies []time.Duration, err error) {
	moves := make([]move, min(int(c.churn.Seconds()*moveRate), len(c.services)))
	for i := range moves {
		// Each move has its own Service, and the regions take turns.
		turn := i % len(c.regions)
		moves[i] = move{
			service: c.services[i], region: c.regions[turn], pod: turn * podsPerRegion,
			node: c.node(c.regions[turn], (i+1)*podsPerRegion),
		}
	}
	balancers, err := c.balancerIDs(ctx)
	if err != nil {
		return nil, err
	}
	defer c.profiling(ctx, "churn")()
	meter := c.Meter()
	group, moving := errgroup.WithContext(ctx)
	group.Go(func() error { return c.noise(moving, time.Duration(len(moves))*time.Second/moveRate) })
	group.Go(func() error {
		return paced(moving, moveRate, len(moves), func(ctx context.Context, i int) error {
			m := &moves[i]
			m.at = time.Now()
			return c.MovePod(ctx, m.service, m.pod, m.node)
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := (wait.Poll{Every: time.Second}).For(ctx, func() (err error) {
		latencies, err = c.latencies(moves, balancers)
		return err
	}); err != nil {
		return nil, err
	}
	c.logLatencies(moves, latencies)
	if err := c.awaitMoves(ctx, moves, balancers); err != nil {
		return nil, err
	}
	cost, err := meter.Cost(time.Now())
	c.logf("churn: %s", cost)
	return latencies, err
}

func (c *cluster) logLatencies(moves []move, latencies []time.Duration) {
	for _, region := range c.regions {
		var there []time.Duration
		for i, m := range moves {
			if m.region == region {
				there = append(there, latencies[i])
			}
		}
		if len(there) > 0 {
			c.logf("moves in %s: median %s, p90 %s, longest %s",
				region, seconds(median(there)), seconds(percentile(there, 90)), seconds(slices.Max(there)))
		}
	}
}

func (c *cluster) latencies(moves []move, balancers map[place]string) ([]time.Duration, error) {
	writes := map[string][]time.Time{}
	for _, w := range c.World.Writes() {
		if id := balancerIn(w); id != "" {
			writes[w.Provider+id] = append(writes[w.Provider+id], w.Time)
		}
	}
	var latencies []time.Duration
	for _, m := range moves {
		times := writes[m.region.Provider+balancers[m.place()]]
		if m.region.Provider == "aws" {
			times = c.Registrations(m.service.Name, m.node)
		}
		i := slices.IndexFunc(times, func(at time.Time) bool { return at.After(m.at) })
		if i < 0 {
			return nil, fmt.Errorf("the move of %s to %s has not reached the cloud", m.service.Name, m.node)
		}
		latencies = append(latencies, times[i].Sub(m.at))
	}
	return latencies, nil
}

// balancerIn returns the id in a request to Hetzner or Linode.
func balancerIn(r sim.Request) string {
	segments := strings.Split(r.Path, "/")
	i := slices.IndexFunc(segments, func(s string) bool { return s == "load_balancers" || s == "nodebalancers" })
	if i >= 0 && i+1 < len(segments) {
		return segments[i+1]
	}
	return ""
}

// awaitMoves waits until each balancer has the new node and not the old.
func (c *cluster) awaitMoves(ctx context.Context, moves []move, balancers map[place]string) error {
	return wait.Poll{Every: rig.Quiet}.For(ctx, func() error {
		targets := map[string][]string{}
		for _, b := range c.Balancers() {
			targets[b.Provider+b.ID] = b.Targets
		}
		for _, m := range moves {
			// AWS lists a target for as long as it drains.
			has, draining := targets[m.region.Provider+balancers[m.place()]], m.region.Provider == "aws"
			if !slices.Contains(has, m.node) || slices.Contains(has, m.service.Pods[m.pod]) && !draining {
				return fmt.Errorf("after its move to %s, %s has the targets %v", m.node, m.service.Name, has)
			}
		}
		return nil
	})
}

// noise makes changes that alter no balancer.
func (c *cluster) noise(ctx context.Context, lasting time.Duration) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return paced(ctx, heartbeatRate, int(lasting.Seconds()*heartbeatRate), c.Heartbeat) })
	// An address that a Pod has had before would make a patch a no-op.
	first := c.replaced
	n := int(lasting.Seconds() * replaceRate)
	c.replaced += n
	group.Go(func() error {
		return paced(ctx, replaceRate, n, func(ctx context.Context, i int) error {
			return c.ReplacePod(ctx, c.services[i%len(c.services)], first+i)
		})
	})
	return group.Wait()
}

func (c *cluster) noiseAlone(ctx context.Context) (rig.Cost, error) {
	if err := c.AwaitHistories(ctx); err != nil {
		return rig.Cost{}, err
	}
	meter := c.Meter()
	if err := c.noise(ctx, 10*time.Second); err != nil {
		return rig.Cost{}, err
	}
	if err := wait.Sleep(ctx, rig.Quiet); err != nil {
		return rig.Cost{}, err
	}
	cost, err := meter.Cost(time.Now())
	c.logf("noise: %s", cost)
	return cost, err
}

// paced starts n calls on time, however long the earlier ones take.
func paced(ctx context.Context, perSecond, n int, call func(context.Context, int) error) error {
	group, calling := errgroup.WithContext(ctx)
	began := time.Now()
	for i := range n {
		if wait.Sleep(calling, time.Until(began.Add(time.Duration(i)*time.Second/time.Duration(perSecond)))) != nil {
			break
		}
		group.Go(func() error { return call(calling, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
