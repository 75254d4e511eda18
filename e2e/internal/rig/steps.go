package rig

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
)

// Quiet is how long the clouds must go without a request for a step to be
// over. It is longer than any pause between the polls of an action.
const Quiet = 3 * time.Second

// healthQuiet is longer than spanlb's delay before it checks a new target's health.
const healthQuiet = 12 * time.Second

// OneRegion is ten nodes at Hetzner, with the real rate limit.
func OneRegion() Options {
	return Options{
		Regions: []regions.Region{{Provider: "hetzner", Name: "nbg1"}}, NodesPerRegion: 10,
		Clouds: sandbox.CloudOptions{Hetzner: hetzner.Options{Quota: 1000}},
	}
}

// Restart starts a controller, stopping it first if it runs. Cost.Took ends at the controller's
// last cloud request.
func (r *Rig) Restart(ctx context.Context, c Controller, args ...string) (Cost, error) {
	c.Stop()
	meter := r.Meter()
	if err := c.Start(ctx, args...); err != nil {
		return Cost{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p := c.Process()
	go func() {
		select {
		case <-p.Done():
			cancel(p.Ended())
		case <-ctx.Done():
		}
	}()
	last, err := r.AwaitQuiet(ctx, Quiet)
	if err != nil {
		return Cost{}, err
	}
	return meter.Cost(last)
}

// Serve creates Services concurrently. Cost.Took ends when each has that many balancers in its status.
func (r *Rig) Serve(ctx context.Context, services []Service, balancers int) (Cost, error) {
	meter, err := r.Create(ctx, services)
	if err != nil {
		return Cost{}, err
	}
	done, err := r.AwaitAddresses(ctx, services, balancers)
	if err != nil {
		return Cost{}, err
	}
	return meter.Settled(ctx, done, Quiet)
}

// AddNode adds a node to a rig of [OneRegion]. Cost.Took ends when every balancer has the node as a target.
func (r *Rig) AddNode(ctx context.Context) (Cost, error) {
	added := node(r.opts.Regions[0], r.opts.NodesPerRegion)
	meter := r.Meter()
	if err := r.AddNodes(ctx, added); err != nil {
		return Cost{}, err
	}
	if err := r.awaitTarget(ctx, added.Name, 20*time.Millisecond); err != nil {
		return Cost{}, err
	}
	return meter.Settled(ctx, time.Now(), healthQuiet)
}

// Drift removes a target from one balancer, directly in the cloud, on a rig of [OneRegion].
// Cost.Took ends when the controller has put it back.
func (r *Rig) Drift(ctx context.Context) (Cost, error) {
	id := r.Hetzner.LoadBalancers()[0].ID
	before := r.Hetzner.Balancers()[0].Targets
	meter := r.Meter()
	dropTarget := func(lb *hetzner.LoadBalancer) { lb.Targets = lb.Targets[1:] }
	if err := r.Hetzner.ChangeLoadBalancer(id, dropTarget); err != nil {
		return Cost{}, err
	}
	for _, node := range before {
		if err := r.awaitTarget(ctx, node, 500*time.Millisecond); err != nil {
			return Cost{}, err
		}
	}
	return meter.Cost(time.Now())
}

func (r *Rig) awaitTarget(ctx context.Context, node string, every time.Duration) error {
	return wait.Poll{Every: every}.For(ctx, func() error {
		for _, b := range r.Hetzner.Balancers() {
			if !slices.Contains(b.Targets, node) {
				return fmt.Errorf("the balancer %s lacks the target %s", b.Name, node)
			}
		}
		return nil
	})
}

// Basics are the steps that any controller for Hetzner can take.
type Basics struct {
	One, Twenty, NodeAdded, Restart Cost
	Usage                           Usage
}

// Basics starts a controller on a rig of [OneRegion] and takes it through: one
// Service, which is then deleted; twenty at once; a further node; a restart.
func (r *Rig) Basics(ctx context.Context, c Controller) (b Basics, err error) {
	one := r.Services("one", 1)
	for _, step := range []func() error{
		func() error { _, err := r.Restart(ctx, c); return err },
		func() (err error) { b.One, err = r.Serve(ctx, one, 1); return err },
		func() error { return r.Delete(ctx, one) },
		func() error { _, err := r.AwaitQuiet(ctx, Quiet); return err },
		func() (err error) { b.Twenty, err = r.Serve(ctx, r.Services("twenty", 20), 1); return err },
		func() (err error) { b.NodeAdded, err = r.AddNode(ctx); return err },
		func() (err error) { b.Restart, err = r.Restart(ctx, c); return err },
		func() (err error) { b.Usage, err = UsageOf(c); return err },
	} {
		if err := step(); err != nil {
			return b, err
		}
	}
	return b, nil
}
