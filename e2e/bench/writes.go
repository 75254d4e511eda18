package main

import (
	"context"
	"fmt"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/regions"
)

// writes counts the Kubernetes writes for a new Service, until its history is written.
func (t *caseRun) writes(ctx context.Context) (rows []row, _ error) {
	opts := rig.OneRegion()
	opts.Regions = append(opts.Regions, regions.Region{Provider: "linode", Name: "us-ord"})
	r, err := t.serving(ctx, t.name, opts)
	if err != nil {
		return nil, err
	}
	defer r.Stop()
	// An account's first balancer also costs it a finalizer.
	if _, err := r.Serve(ctx, r.Services("first", 1), len(opts.Regions)); err != nil {
		return nil, err
	}
	t.waiting()
	for _, region := range opts.Regions {
		services := r.Services(region.Provider, 1)
		services[0].Only = region
		cost, err := newService(ctx, r, services)
		if err != nil {
			return nil, err
		}
		t.logf("%s: %v", region, cost.KubeOperations)
		rows = append(rows, row{
			what:   "Kubernetes writes for a new Service in one region of " + cloudNames[region.Provider],
			spanlb: fmt.Sprint(cost.KubeWrites), target: "8", met: cost.KubeWrites <= 8,
		})
	}
	return rows, nil
}

func newService(ctx context.Context, r *rig.Rig, services []rig.Service) (rig.Cost, error) {
	if err := r.AwaitHistories(ctx); err != nil {
		return rig.Cost{}, err
	}
	meter, err := r.Create(ctx, services)
	if err != nil {
		return rig.Cost{}, err
	}
	done, err := r.AwaitAddresses(ctx, services, 1)
	if err != nil {
		return rig.Cost{}, err
	}
	if err := r.AwaitHistories(ctx); err != nil {
		return rig.Cost{}, err
	}
	return meter.Settled(ctx, done, rig.Quiet)
}
