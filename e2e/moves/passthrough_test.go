//go:build e2e

package moves

import (
	"slices"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
)

const (
	gcpRegion, azureRegion = "europe-west4", "westeurope"
	// untilPublished is ample time from the opening of a gate until the new region is healthy and in DNS.
	untilPublished = 25 * time.Second
)

// GCP has no bridge. Under Local its Pods must outlast the clients' caches, and under Cluster its address must stay in
// the Service's status while it drains.
func TestThroughGCPAndAzure(t *testing.T) {
	s := start(t, quickAWS, slices.Concat(nodesIn("hetzner", hetznerRegion, 1), nodesIn("gcp", gcpRegion, 2),
		nodesIn("azure", azureRegion, 2)), "--readiness-gates=true")
	round := []string{hetznerRegion, gcpRegion, azureRegion}
	moves := len(round) * profile.cloudRounds
	tests := map[string]func(*testing.T){
		"Local": func(t *testing.T) {
			a := compared(t, s, "local", true)
			a.gated, a.preStop = true, untilPublished+a.cache
			wantNoFailure(t, a.moveBackAndForth(moves, round...), "hetzner", "gcp", "azure")
		},
		"Cluster": func(t *testing.T) {
			wantNoFailure(t, newApp(t, s, "cluster", cluster, nil).shift(moves, round), "hetzner")
		},
	}
	if profile.comparedTTL > profile.preStop {
		tests["Local, with a preStop shorter than the TTL"] = func(t *testing.T) {
			a := compared(t, s, "short", true)
			if a.gated = true; len(a.moveBackAndForth(moves, round...).failures) == 0 {
				t.Error("no request failed, though nothing covered the client's cached address")
			}
		}
	}
	runConcurrently(t, tests)
}

// shift leaves the Pods where they are, and moves the Service's balancer between the regions under load.
func (a *app) shift(moves int, regions []string) result {
	allow := func(region string) {
		must.OK(a.t, a.Client.Patch(a.t.Context(), build.ServiceRef(namespace, a.name),
			build.MergePatch(`{"metadata": {"annotations": {"spanlb.dev/regions": "`+region+`"}}}`)))
	}
	allow(regions[0])
	a.deploy("web", regions[0], 2)
	c := a.load(regions[0])
	for i := 1; i <= moves; i++ {
		to := regions[i%len(regions)]
		allow(to)
		patient.Eventually(a.t, func() error { return a.settledIn(to) })
	}
	r := c.finish()
	a.t.Logf("%d moves: %v", moves, r)
	return r
}
