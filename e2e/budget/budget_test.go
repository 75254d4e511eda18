package budget

import (
	"context"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// noResync keeps the count of a slow run from growing with its length.
const noResync = "--resync=1h"

func start(t *testing.T, opts rig.Options, args ...string) (context.Context, *rig.Rig, rig.Controller) {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	r, err := rig.Start(ctx, opts)
	must.OK(t, err)
	t.Cleanup(r.Stop)
	c, err := r.Spanlb(ctx, args...)
	must.OK(t, err)
	return ctx, r, c
}

// measured returns a function that ends the test if a step failed, and else returns its cost.
func measured(t *testing.T) func(rig.Cost, error) rig.Cost {
	return func(cost rig.Cost, err error) rig.Cost {
		t.Helper()
		must.OK(t, err)
		return cost
	}
}

func TestBasics(t *testing.T) {
	ctx, r, c := start(t, rig.OneRegion(), noResync)
	got, err := r.Basics(ctx, c)
	must.OK(t, err)
	for _, step := range []struct {
		name             string
		cost             rig.Cost
		requests, writes int
	}{
		{"one Service", got.One, 6, 1},
		{"20 Services at once", got.Twenty, 80, 20},
		{"a node added", got.NodeAdded, 40, 20},
		{"a restart", got.Restart, 10, 0},
	} {
		t.Logf("%s: %s", step.name, step.cost)
		if step.cost.Requests > step.requests || step.cost.Writes != step.writes {
			t.Errorf("%s: want at most %d requests, with exactly %d writes", step.name, step.requests, step.writes)
		}
	}
	if got.One.KubeWrites == 0 {
		t.Error("the audit log shows no write for a new Service, so it would show none at all")
	}
	for _, write := range []string{"patch services", "patch services/status", "patch regionalbalancers",
		"patch regionalbalancers/status"} {
		if n := got.Restart.KubeOperations[write]; n > 0 {
			t.Errorf("a restart made %d writes of the kind %q, want none", n, write)
		}
	}
}

// TestManyBalancers shortens the resync interval. Each resync must use so few requests that, at the
// default of one resync a minute, they stay within 15% of Hetzner's hourly limit.
func TestManyBalancers(t *testing.T) {
	const resyncs, pages, perResync = 3, 200 / 50, 3600 * 15 / 100 / 60
	ctx, r, c := start(t, rig.OneRegion(), noResync)
	measured(t)(r.Restart(ctx, c))
	if burst := measured(t)(r.Serve(ctx, r.Services("web", 200), 1)); burst.Throttled > 0 || burst.Writes != 200 {
		t.Errorf("200 Services at once: %s; want 200 writes and no 429", burst)
	}

	measured(t)(r.Restart(ctx, c, "--resync=5s"))
	must.OK(t, r.AwaitHistories(ctx))
	meter := r.Meter()
	var idle rig.Cost
	wait.Eventually(t, func() error {
		idle = measured(t)(meter.Cost(time.Now()))
		listed := idle.Operations["list_load_balancers"]
		return wait.That(listed >= resyncs*pages, "fewer than %d resyncs: %s", resyncs, idle)
	})
	if idle.Requests >= resyncs*perResync || idle.Took < (resyncs-1)*5*time.Second || idle.Writes+idle.KubeWrites > 0 {
		t.Errorf("%d resyncs: %s; want under %d requests each, and no write anywhere", resyncs, idle, perResync)
	}
	if drift := measured(t)(r.Drift(ctx)); drift.Writes != 1 {
		t.Errorf("putting a target back: %s; want one write", drift)
	}
}

func TestChangesThatAlterNothing(t *testing.T) {
	opts := rig.OneRegion()
	opts.Regions = append(opts.Regions, regions.Region{Provider: "linode", Name: "us-ord"})
	ctx, r, c := start(t, opts, noResync)
	measured(t)(r.Restart(ctx, c))
	services := r.Services("web", 4)
	services[0].Local, services[1].Local = true, true
	measured(t)(r.Serve(ctx, services, len(opts.Regions)))
	must.OK(t, r.AwaitHistories(ctx))

	meter := r.Meter()
	for i := range 40 {
		must.OK(t, r.Heartbeat(ctx, i))
		must.OK(t, r.ReplacePod(ctx, services[i%len(services)], i))
	}
	must.OK(t, wait.Sleep(ctx, rig.Quiet))
	if noise := measured(t)(meter.Cost(time.Now())); noise.Requests+noise.KubeWrites > 0 {
		t.Errorf("heartbeats and replaced Pods: %s; want nothing", noise)
	}

	// This shows that the controller was watching: a relevant change does reach the cloud.
	must.OK(t, r.MovePod(ctx, services[0], 0, rig.NodeName(opts.Regions[0], 5)))
	wait.Eventually(t, func() error {
		moved := measured(t)(meter.Cost(time.Now()))
		return wait.That(moved.Operations["add_target"] == 1, "a moved Pod: %s; want one target added", moved)
	})
}
