package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
)

var awsRegions = regionsOf("aws", "eu-west-1", "eu-central-1", "us-east-1", "us-west-2")

// regionsReal runs with AWS's real provisioning time of several minutes.
func (t *caseRun) regionsReal(ctx context.Context) ([]row, error) {
	return t.twelveRegions(ctx, "1 Service in 12 regions of 3 clouds", aws.DefaultDelays(), t.waiting)
}

// regionsInstant removes AWS's delays, which would hide spanlb's own time.
func (t *caseRun) regionsInstant(ctx context.Context) ([]row, error) {
	return t.twelveRegions(ctx, "The same, if AWS took no time", aws.Delays{}, func() {})
}

// twelveRegions measures one region of each cloud alone, since a simulated cloud's regions are
// alike, and then all twelve together.
func (t *caseRun) twelveRegions(ctx context.Context, what string, delays aws.Delays, started func()) ([]row, error) {
	opts := rig.OneRegion()
	opts.Regions = slices.Concat(regionsOf("hetzner", "nbg1", "fsn1", "hel1", "ash"),
		regionsOf("linode", "us-ord", "nl-ams", "fr-par", "jp-osa"), awsRegions)
	opts.Clouds.AWS.Delays = &delays
	r, err := t.serving(ctx, t.name, opts)
	if err != nil {
		return nil, err
	}
	defer r.Stop()
	started()
	var slowest time.Duration
	for i := 0; i < len(opts.Regions); i += 4 {
		alone := r.Services(opts.Regions[i].Provider, 1)
		alone[0].Only = opts.Regions[i]
		cost, err := r.Serve(ctx, alone, 1)
		if err != nil {
			return nil, err
		}
		t.logf("%s alone: %s", opts.Regions[i], cost)
		slowest = max(slowest, cost.Took)
	}
	all, err := r.Serve(ctx, r.Services("all", 1), len(opts.Regions))
	if err != nil {
		return nil, err
	}
	t.logf("all regions: %s", all)
	return []row{{
		what: what, spanlb: fmt.Sprintf("%s, %.2f × the slowest alone", seconds(all.Took), ratio(all.Took, slowest)),
		target: "1.2 ×", met: ratio(all.Took, slowest) <= 1.2,
	}}, nil
}

// hanging times rounds of Services at Hetzner, beside as many at Linode. The
// calls that hang pile up from round to round, until they hold all the workers
// that Linode's region may have.
//
// No Service spans both clouds, because the hang would make such a Service faster: its first
// address is published at once, but a second only after a health check.
func (t *caseRun) hanging(ctx context.Context) ([]row, error) {
	opts := rig.OneRegion()
	opts.Regions = append(opts.Regions, regionsOf("linode", "us-ord")...)
	r, err := t.serving(ctx, t.name, opts)
	if err != nil {
		return nil, err
	}
	defer r.Stop()
	if _, err := r.Serve(ctx, r.Services("warm", 1), 2); err != nil {
		return nil, err
	}
	healthy, err := t.rounds(ctx, r, "healthy", opts.Regions)
	if err != nil {
		return nil, err
	}
	r.World.Inject(sim.Fault{Kind: sim.Hang, Provider: "linode"})
	hanging, err := t.rounds(ctx, r, "hanging", opts.Regions)
	if err != nil {
		return nil, err
	}
	growth := 100 * (ratio(hanging, healthy) - 1)
	return []row{{
		what: "Linode hanging: 8 Services at Hetzner", spanlb: fmt.Sprintf("%s, %+.0f%%", seconds(hanging), growth),
		target: "under +10%", met: growth < 10,
	}}, nil
}

// rounds returns the median time until the first cloud's Services have an address.
func (t *caseRun) rounds(ctx context.Context, r *rig.Rig, name string, clouds []regions.Region) (time.Duration, error) {
	const perRound = 8
	times := make([]time.Duration, t.runs)
	for i := range times {
		services := r.Services(fmt.Sprint(name, i), 2*perRound)
		for j := range services {
			services[j].Only = clouds[j/perRound]
		}
		meter, err := r.Create(ctx, services)
		if err != nil {
			return 0, err
		}
		done, err := r.AwaitAddresses(ctx, services[:perRound], 1)
		if err != nil {
			return 0, err
		}
		times[i] = done.Sub(meter.Began)
		if err := wait.Sleep(ctx, rig.Quiet); err != nil {
			return 0, err
		}
	}
	t.logf("%s: %v", name, times)
	return median(times), nil
}
