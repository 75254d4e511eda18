package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// The targets of the scale case.
const (
	scaleMiB     = 700
	scaleGrowth  = 11
	scaleLatency = 500 * time.Millisecond
)

// cluster is one size of the scale case.
type cluster struct {
	*caseRun
	*rig.Rig
	layout
	spanlb rig.Controller
	pprof  string
	abort  context.CancelCauseFunc
	// replaced counts the Pods that noise has replaced.
	replaced int
}

// start is the cost of one run of spanlb, from its start until it is idle.
type start struct {
	rig.Cost
	rig.Usage
	overhead rig.Overhead
}

type scaleResult struct {
	nodes, balancers int
	// build starts with empty clouds, and restart with all balancers there.
	build, restart start
	// peakMiB covers both, and the churn.
	peakMiB float64
	moves   []move
	noise   *rig.Cost
}

// atScale returns the rows that it has measured, also after an error.
func (t *caseRun) atScale(ctx context.Context) ([]row, error) {
	// The simulators share the cores with what is measured, and memory is plentiful.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	nodes := cmp.Or(t.scaleNodes, t.scale*5/4)
	tenth, err := t.atSize(ctx, t.scale/10, nodes/10, false)
	if err != nil {
		return nil, err
	}
	full, err := t.atSize(ctx, t.scale, nodes, true)
	if full.build.CPU == 0 {
		return nil, err
	}
	rows := []row{
		{
			what:   fmt.Sprintf("Scale, %d nodes and %d balancers: peak memory", full.nodes, full.balancers),
			spanlb: fmt.Sprintf("%.0f MiB", full.peakMiB),
			target: fmt.Sprint(scaleMiB, " MiB"), met: full.peakMiB <= scaleMiB,
		},
		growthRow("start with empty clouds", full.build, tenth.build),
		{what: "Scale: the other programs' CPU during that start", spanlb: full.build.overhead.String()},
	}
	if full.restart.CPU > 0 {
		rows = append(rows, growthRow("start with all balancers there", full.restart, tenth.restart))
	}
	rows = append(rows, moveRows(full.moves)...)
	if noise := full.noise; noise != nil {
		rows = append(rows, row{
			what:   "Scale: heartbeats and endpoint changes that alter nothing",
			spanlb: fmt.Sprintf("%d cloud requests, %d Kubernetes writes", noise.Requests, noise.KubeWrites),
			target: "0 and 0", met: noise.Requests+noise.KubeWrites == 0,
		})
	}
	return rows, err
}

// inTwoClouds is the scale case with 5,000 balancers, at Hetzner and Linode alone.
func (t *caseRun) inTwoClouds(ctx context.Context) ([]row, error) {
	flags, smaller := *t.bench, *t
	flags.scale, flags.scaleNodes = 1000, 2000
	flags.scaleRegions = "hetzner/nbg1,hetzner/fsn1,hetzner/hel1,linode/us-ord,linode/nl-ams"
	smaller.bench = &flags
	rows, err := smaller.atScale(ctx)
	for i := range rows {
		rows[i].what = strings.Replace(rows[i].what, "Scale", "Two clouds", 1)
	}
	return rows, err
}

func growthRow(what string, full, tenth start) row {
	cpu, memory := ratio(full.CPU, tenth.CPU), ratio(full.PeakMiB, tenth.PeakMiB)
	return row{
		what:   fmt.Sprintf("Scale: %s (%s), against a tenth", what, seconds(full.Took)),
		spanlb: fmt.Sprintf("%s of CPU, %.1f ×; %.0f MiB, %.1f ×", seconds(full.CPU), cpu, full.PeakMiB, memory),
		target: fmt.Sprint(scaleGrowth, " ×"), met: max(cpu, memory) <= scaleGrowth,
	}
}

func (t *caseRun) atSize(ctx context.Context, services, nodes int, churn bool) (result scaleResult, err error) {
	c := &cluster{caseRun: t}
	defer c.close()
	ctx, c.abort = context.WithCancelCause(ctx)
	defer c.abort(nil)
	if err := c.prepare(ctx, services, nodes); err != nil {
		return result, err
	}
	result.balancers = c.balancers()
	for _, n := range c.nodes {
		result.nodes += n
	}
	if result.build, err = c.measureStart(ctx, "build", c.build); err != nil {
		return result, err
	}
	result.peakMiB = result.build.PeakMiB
	if churn {
		if result.moves, err = c.moveUnderChurn(ctx); err != nil {
			return result, err
		}
	}
	first, err := rig.UsageOf(c.spanlb)
	if err != nil {
		return result, err
	}
	result.restart, err = c.measureStart(ctx, "restart", c.restart)
	result.peakMiB = max(first.PeakMiB, result.restart.PeakMiB)
	if churn && err == nil {
		result.noise, err = c.noiseAlone(ctx)
	}
	return result, err
}

func (c *cluster) prepare(ctx context.Context, services, nodes int) error {
	began := time.Now()
	listed, err := parseRegions(c.scaleRegions)
	if err != nil {
		return err
	}
	if c.layout, err = newLayout(listed, services, nodes); err != nil {
		return err
	}
	if c.Rig, err = c.start(ctx, fmt.Sprint(c.name, "-", services), c.options()); err != nil {
		return err
	}
	c.widenSubnets(c.AWS)
	if _, err := c.Create(ctx, c.services); err != nil {
		return err
	}
	c.logf("%d Services in %d regions: made in %s", services, len(c.nodes), seconds(time.Since(began)))
	// This API server gives leases no priority, and its queue can be seconds long here.
	args := []string{"--lease-duration=2m"}
	if c.profile {
		if c.pprof, err = c.ReservePort(); err != nil {
			return err
		}
		args = append(args, "--pprof-listen="+c.pprof)
	}
	c.spanlb, err = c.Spanlb(ctx, args...)
	return err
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
	defer c.reporting(ctx, name)()
	before := c.Overhead()
	if s.Cost, err = run(ctx); err != nil {
		return s, err
	}
	s.Usage, err = rig.UsageOf(c.spanlb)
	s.overhead = c.Overhead().Since(before)
	c.logf("%d Services, %s: %.0f MiB; CPU of spanlb %s, %s; %s",
		len(c.services), name, s.PeakMiB, seconds(s.CPU), s.overhead, s.Cost)
	return s, err
}

// reporting logs the progress of a step until stop is called. It aborts the run if spanlb has ended.
func (c *cluster) reporting(ctx context.Context, name string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var logging sync.WaitGroup
	before := c.Overhead()
	logging.Go(func() {
		for wait.Sleep(ctx, 30*time.Second) == nil {
			usage, err := rig.UsageOf(c.spanlb)
			if err != nil {
				c.abort(err)
				return
			}
			c.logf("%s: %d of %d balancers; requests %v; %.0f MiB; CPU of spanlb %s, %s", name, c.Published(),
				c.balancers(), c.World.Tally().Providers, usage.PeakMiB, seconds(usage.CPU), c.Overhead().Since(before))
		}
	})
	return func() {
		cancel()
		logging.Wait()
	}
}

func (c *cluster) build(ctx context.Context) (rig.Cost, error) {
	meter := c.Meter()
	if err := c.spanlb.Start(ctx); err != nil {
		return rig.Cost{}, err
	}
	done, err := c.AwaitAddresses(ctx, c.services, len(c.sites))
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
