package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
)

const (
	many = 200
	// hourlyBudget is what Hetzner refills in an hour.
	hourlyBudget = 3600
)

func (t *caseRun) idleHour(ctx context.Context) ([]row, error) {
	r, err := t.serving(ctx, t.name, rig.OneRegion())
	if err != nil {
		return nil, err
	}
	defer r.Stop()
	if _, err := r.Serve(ctx, r.Services("idle", many), 1); err != nil {
		return nil, err
	}
	if err := r.AwaitHistories(ctx); err != nil {
		return nil, err
	}
	t.waiting()
	meter := r.Meter()
	if err := wait.Sleep(ctx, t.idle); err != nil {
		return nil, err
	}
	idle, err := meter.Cost(time.Now())
	if err != nil {
		return nil, err
	}
	t.logf("%s", idle)
	// Drift that comes just after a resync waits the longest.
	r.Meter()
	if _, err := r.AwaitQuiet(ctx, time.Second); err != nil {
		return nil, err
	}
	drift, err := r.Drift(ctx)
	if err != nil {
		return nil, err
	}
	what, hourly := "Idle, 200 Hetzner balancers: ", float64(idle.Requests)*ratio(time.Hour, t.idle)
	window := fmt.Sprintf("%.0f min", t.idle.Minutes())
	return []row{
		{
			what:   what + "requests an hour, from " + window,
			spanlb: fmt.Sprintf("%.0f, %.1f%% of the budget", hourly, 100*hourly/hourlyBudget),
			target: "under 15%", met: hourly < 0.15*hourlyBudget,
		},
		{
			what:   what + "Kubernetes writes in " + window,
			spanlb: fmt.Sprintf("%d, and %d lease renewals", idle.KubeWrites, idle.LeaseWrites),
			target: "0 but for the lease", met: idle.KubeWrites == 0,
		},
		{
			what: what + "a removed target is back", spanlb: seconds(drift.Took), target: "5 min",
			met: drift.Took <= 5*time.Minute,
		},
	}, nil
}

// burst gives a cloud 200 Services at once, under its real rate limits.
func (t *caseRun) burst(ctx context.Context) ([]row, error) {
	hetzner, hetznerErr := t.burstIn(ctx, regionsOf("hetzner", "nbg1"), func() {})
	linode, linodeErr := t.burstIn(ctx, regionsOf("linode", "us-ord"), func() {})
	return append(hetzner, linode...), errors.Join(hetznerErr, linodeErr)
}

// burstAWS needs four regions, as each takes 50 balancers. It lasts minutes,
// since a region allows one create in five seconds.
func (t *caseRun) burstAWS(ctx context.Context) ([]row, error) {
	return t.burstIn(ctx, awsRegions, t.waiting)
}

func (t *caseRun) burstIn(ctx context.Context, in []regions.Region, started func()) ([]row, error) {
	opts := rig.OneRegion()
	opts.Regions, opts.Clouds.AWS.Delays = in, &aws.Delays{}
	r, err := t.serving(ctx, "burst-"+in[0].Provider, opts)
	if err != nil {
		return nil, err
	}
	defer r.Stop()
	services := r.Services("burst", many)
	for i := range services {
		services[i].Only = in[i%len(in)]
	}
	meter, err := r.Create(ctx, services)
	if err != nil {
		return nil, err
	}
	started()
	done, err := r.AwaitAddresses(ctx, services, 1)
	if err != nil {
		return nil, err
	}
	cost, err := meter.Cost(done)
	cloud := cloudNames[in[0].Provider]
	t.logf("%s: %s", cloud, cost)
	result := row{
		what:   "200 Services at once at " + cloud,
		spanlb: fmt.Sprintf("%s, %d requests, %d throttled", seconds(cost.Took), cost.Requests, cost.Throttled),
		target: "0 throttled", met: cost.Throttled == 0,
	}
	if in[0].Provider == "aws" {
		result.target, result.met = "5,000 requests, 0 throttled", result.met && cost.Requests <= 5000
	}
	return []row{result}, err
}
