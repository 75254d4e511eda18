package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// nlbRegions each get one NLB, so that no two share a request.
var nlbRegions = regionsOf("aws", "eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-central-2", "eu-north-1",
	"eu-south-1", "eu-south-2", "us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1")

// earlyNLB is sooner than AWS is known to finish. spanlb polls less often then.
const earlyNLB = 75 * time.Second

// provisionTime spreads all regions but the last from three minutes down to two. The step is no multiple of the polls'
// interval, so the NLBs turn active at all points between two polls.
func provisionTime(i int) time.Duration {
	if i == len(nlbRegions)-1 {
		return earlyNLB
	}
	return aws.DefaultDelays().Provision - time.Duration(i)*5400*time.Millisecond
}

// nlbCosts is by region.
type nlbCosts struct {
	requests []int
	// late is the time from active and healthy to published.
	late []time.Duration
}

func (c nlbCosts) usual() (mean, worst time.Duration) {
	usual := c.late[:len(c.late)-1]
	for _, d := range usual {
		mean += d / time.Duration(len(usual))
	}
	return mean, slices.Max(usual)
}

// newNLB runs an earlier release at the same time, if it is given one.
func (t *caseRun) newNLB(ctx context.Context) ([]row, error) {
	binaries := slices.Compact([]string{"", t.dnsOptions.Released})
	costs := make([]nlbCosts, len(binaries))
	var starting sync.WaitGroup
	group, ctx := errgroup.WithContext(ctx)
	for i, binary := range binaries {
		starting.Add(1)
		started := sync.OnceFunc(starting.Done)
		group.Go(func() (err error) {
			defer started()
			costs[i], err = t.nlbs(ctx, fmt.Sprint(t.name, i), binary, started)
			return err
		})
	}
	starting.Wait()
	t.waiting()
	if err := group.Wait(); err != nil {
		return nil, err
	}
	show := func(figure func(nlbCosts) string) string {
		if len(costs) == 1 {
			return figure(costs[0])
		}
		return fmt.Sprintf("%s (earlier release: %s)", figure(costs[0]), figure(costs[1]))
	}
	published := row{what: "From active to published, for NLBs that take 2 to 3 min"}
	published.spanlb = show(func(c nlbCosts) string {
		mean, worst := c.usual()
		return fmt.Sprintf("mean %s, worst %s", seconds(mean), seconds(worst))
	})
	if len(costs) > 1 {
		now, _ := costs[0].usual()
		before, _ := costs[1].usual()
		published.target, published.met = "no later on average", now <= before
	}
	return []row{{
		what:   "Requests to its region for one new NLB that takes 3 min",
		spanlb: show(func(c nlbCosts) string { return fmt.Sprint(c.requests[0]) }),
		target: "60", met: costs[0].requests[0] <= 60,
	}, published, {
		what:   "The same if one took " + seconds(earlyNLB),
		spanlb: show(func(c nlbCosts) string { return seconds(c.late[len(c.late)-1]) }),
	}}, nil
}

// nlbs counts all requests to each NLB's region, those of resyncs too, until rig.Quiet after it is published.
func (t *caseRun) nlbs(ctx context.Context, name, binary string, started func()) (costs nlbCosts, _ error) {
	r, err := t.start(ctx, name, rig.Options{Regions: nlbRegions, NodesPerRegion: 10})
	if err != nil {
		return costs, err
	}
	defer r.Stop()
	c, err := r.Spanlb(ctx)
	if err != nil {
		return costs, err
	}
	c.(*sandbox.Controller).Binary = binary
	if _, err := r.Restart(ctx, c); err != nil {
		return costs, err
	}
	started()
	services, active := r.Services("web", len(nlbRegions)), make([]time.Time, len(nlbRegions))
	r.World.ResetRequests()
	for i, region := range nlbRegions {
		delays := aws.DefaultDelays()
		delays.Provision, services[i].Only = provisionTime(i), region
		r.AWS.SetDelays(delays)
		if err := r.Add(ctx, services[i]); err != nil {
			return costs, err
		}
		if err := (wait.Poll{Every: 100 * time.Millisecond}).For(ctx, func() error {
			made := r.AWS.Region(region.Name).State().LoadBalancers
			if len(made) > 0 {
				active[i] = made[0].Provisioned
			}
			return wait.That(len(made) > 0, "%s has no NLB", region)
		}); err != nil {
			return costs, err
		}
	}
	if _, err := r.AwaitAddresses(ctx, services, 1); err != nil {
		return costs, err
	}
	if err := wait.Sleep(ctx, rig.Quiet); err != nil {
		return costs, err
	}
	for i, region := range nlbRegions {
		published, err := r.AwaitAddresses(ctx, services[i:i+1], 1)
		if err != nil {
			return costs, err
		}
		total, operations := 0, map[string]int{}
		for _, request := range r.World.Requests() {
			if request.Region == region.Name && request.Time.Before(published.Add(rig.Quiet)) {
				total++
				operations[request.Operation]++
			}
		}
		costs.requests, costs.late = append(costs.requests, total), append(costs.late, published.Sub(active[i]))
		t.logf("%s: %s to provision, published %s later; %d requests %v",
			name, provisionTime(i), seconds(costs.late[i]), total, operations)
	}
	return costs, nil
}
