package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions"
)

const (
	podsPerRegion = 10
	unlimited     = 10_000_000
)

// cluster is one size of the scale case. Every Service has policy Local and ten
// Pods in each region, each on a node of its own.
type cluster struct {
	*caseRun
	*rig.Rig
	regions        []regions.Region
	nodesPerRegion int
	services       []rig.Service
	spanlb         rig.Controller
	pprof          string
	// replaced counts the Pods that noise has replaced.
	replaced int
}

// start is the cost of one run of spanlb, from its start until it is idle.
type start struct {
	rig.Cost
	rig.Usage
}

type scaleResult struct {
	// build starts with empty clouds, and restart with all balancers there.
	build, restart start
	// peakMiB covers both, and the churn.
	peakMiB   float64
	latencies []time.Duration
	noise     rig.Cost
}

func (t *caseRun) atScale(ctx context.Context) ([]row, error) {
	tenth, err := t.atSize(ctx, t.scale/10, false)
	if err != nil {
		return nil, err
	}
	full, err := t.atSize(ctx, t.scale, true)
	if err != nil {
		return nil, err
	}
	growth := func(what string, full, tenth start) row {
		cpu, memory := ratio(full.CPU, tenth.CPU), ratio(full.PeakMiB, tenth.PeakMiB)
		return row{
			what:   fmt.Sprintf("Scale: %s (%s), against a tenth", what, seconds(full.Took)),
			spanlb: fmt.Sprintf("%s of CPU, %.1f ×; %.0f MiB, %.1f ×", seconds(full.CPU), cpu, full.PeakMiB, memory),
			target: "12 ×", met: cpu <= 12 && memory <= 12,
		}
	}
	p99 := percentile(full.latencies, 99)
	return []row{
		{
			what:   fmt.Sprintf("Scale, %d Services: peak memory", t.scale),
			spanlb: fmt.Sprintf("%.0f MiB", full.peakMiB), target: "400 MiB", met: full.peakMiB <= 400,
		},
		growth("start with empty clouds", full.build, tenth.build),
		growth("start with all balancers there", full.restart, tenth.restart),
		{
			what:   fmt.Sprintf("Scale: a moved Pod reaches the cloud, %d moves", len(full.latencies)),
			spanlb: fmt.Sprintf("median %s, p99 %s", seconds(median(full.latencies)), seconds(p99)), target: "p99 1 s",
			met: p99 <= time.Second,
		},
		{
			what:   "Scale: heartbeats and endpoint changes that alter nothing",
			spanlb: fmt.Sprintf("%d cloud requests, %d Kubernetes writes", full.noise.Requests, full.noise.KubeWrites),
			target: "0 and 0", met: full.noise.Requests+full.noise.KubeWrites == 0,
		},
	}, nil
}

func (t *caseRun) atSize(ctx context.Context, services int, churn bool) (result scaleResult, err error) {
	c := &cluster{caseRun: t}
	defer c.close()
	if err := c.prepare(ctx, services); err != nil {
		return result, err
	}
	if result.build, err = c.measureStart(ctx, "build", c.build); err != nil {
		return result, err
	}
	if churn {
		if result.latencies, err = c.moveUnderChurn(ctx); err != nil {
			return result, err
		}
	}
	first, err := rig.UsageOf(c.spanlb)
	if err != nil {
		return result, err
	}
	if result.restart, err = c.measureStart(ctx, "restart", c.restart); err != nil {
		return result, err
	}
	result.peakMiB = max(first.PeakMiB, result.restart.PeakMiB)
	if churn {
		result.noise, err = c.noiseAlone(ctx)
	}
	return result, err
}

func raisedLimits() sandbox.CloudOptions {
	limits := aws.DefaultLimits()
	limits.Rates = nil
	limits.LoadBalancers, limits.TargetGroups = unlimited, unlimited
	limits.SecurityGroups, limits.RulesPerGroup = unlimited, unlimited
	return sandbox.CloudOptions{
		Hetzner: hetzner.Options{Quota: unlimited, RateLimit: unlimited},
		Linode:  linode.Options{Limits: linode.Limits{Requests: unlimited, Listings: unlimited}},
		AWS:     aws.Options{Limits: &limits, Delays: &aws.Delays{}},
	}
}

func (c *cluster) prepare(ctx context.Context, services int) (err error) {
	if c.regions, err = parseRegions(c.scaleRegions); err != nil {
		return err
	}
	// A Pod needs nodes to move to.
	c.nodesPerRegion = max(2*services/len(c.regions), 2*podsPerRegion)
	opts := rig.Options{Regions: c.regions, NodesPerRegion: c.nodesPerRegion, Clouds: raisedLimits()}
	if c.Rig, err = c.start(ctx, fmt.Sprint("scale-", services), opts); err != nil {
		return err
	}
	for i := range services {
		s := rig.Service{Name: fmt.Sprint("s", i), Local: true}
		for _, region := range c.regions {
			for pod := range podsPerRegion {
				s.Pods = append(s.Pods, c.node(region, i*podsPerRegion+pod))
			}
		}
		c.services = append(c.services, s)
	}
	if _, err := c.Create(ctx, c.services); err != nil {
		return err
	}
	var args []string
	if c.profile {
		if c.pprof, err = c.ReservePort(); err != nil {
			return err
		}
		args = []string{"--pprof-listen=" + c.pprof}
	}
	c.spanlb, err = c.Spanlb(ctx, args...)
	return err
}

func (c *cluster) node(region regions.Region, n int) string {
	return rig.NodeName(region, n%c.nodesPerRegion)
}

func (c *cluster) close() {
	if c.Rig != nil {
		c.Stop()
	}

}

func (c *cluster) measureStart(
	ctx context.Context, name string, run func(context.Context) (rig.Cost, error),
) (s start, err error) {
	c.spanlb.Stop()
	defer c.profiling(ctx, name)()
	if s.Cost, err = run(ctx); err != nil {
		return s, err
	}
	s.Usage, err = rig.UsageOf(c.spanlb)
	c.logf("%d Services, %s: %s of CPU, %.0f MiB, %s", len(c.services), name, seconds(s.CPU), s.PeakMiB, s.Cost)
	return s, err
}

func (c *cluster) build(ctx context.Context) (rig.Cost, error) {
	meter := c.Meter()
	if err := c.spanlb.Start(ctx); err != nil {
		return rig.Cost{}, err
	}
	done, err := c.AwaitAddresses(ctx, c.services, len(c.regions))
	if err != nil {
		return rig.Cost{}, err
	}
	return meter.Cost(done)
}

// restart delays the next resync. The start is then exactly one reconciliation of each balancer at
// either size, and any later request has another cause.
func (c *cluster) restart(ctx context.Context) (rig.Cost, error) {
	return c.Restart(ctx, c.spanlb, "--resync=1h")
}
