package budget

import (
	"errors"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
)

// TestFiftyServices runs the whole controller at the clouds' real rates and delays, which takes minutes.
func TestFiftyServices(t *testing.T) {
	if os.Getenv("SPANLB_FULL") == "" {
		t.Skip("set SPANLB_FULL=1; each driver's own tests build 50 balancers without it")
	}
	for _, region := range []regions.Region{
		{Provider: "gcp", Name: "us-central1"}, {Provider: "azure", Name: "japaneast"},
		{Provider: "aws", Name: "eu-west-1"},
	} {
		t.Run(region.Provider, func(t *testing.T) {
			opts, limits := rig.Options{Regions: []regions.Region{region}, NodesPerRegion: 10}, aws.DefaultLimits()
			limits.ClassicBalancers, opts.Clouds.AWS.Limits = 50, &limits
			_, r, c := start(t, opts)
			ctx, patient := t.Context(), wait.Poll{Every: time.Second, Timeout: 20 * time.Minute}
			measured(t)(r.Restart(ctx, c))
			services := r.Services("web", 50)
			for i := range services {
				services[i].Classic = true
			}
			// report counts GCP's 403 too, which is how it throttles.
			report := func(step string, meter rig.Meter) rig.Cost {
				cost := measured(t)(meter.Cost(time.Now()))
				for _, request := range r.World.Requests() {
					if request.Status == http.StatusForbidden {
						cost.Throttled++
					}
				}
				if t.Logf("%s: %s", step, cost); cost.Throttled > 0 {
					t.Errorf("%s: %d requests were throttled", step, cost.Throttled)
				}
				return cost
			}

			meter, err := r.Create(ctx, services)
			must.OK(t, err)
			patient.Eventually(t, func() error {
				for _, s := range services {
					if _, err := r.ReadyService(ctx, "default", s.Name); err != nil {
						return errors.New(s.Name + " is not ready")
					}
				}
				return nil
			})
			report("50 Services", meter)

			c.Stop()
			meter = r.Meter()
			must.OK(t, c.Start(ctx))
			// The second resync comes after a minute.
			must.OK(t, wait.Sleep(ctx, 90*time.Second))
			if cost := report("90 s from a restart", meter); cost.Writes > 0 || cost.Requests == 0 {
				t.Errorf("a restart made %d requests with %d writes, want some with none", cost.Requests, cost.Writes)
			}

			meter = r.Meter()
			must.OK(t, r.Delete(ctx, services))
			if report("the delete", meter); len(r.Everything()) > 0 {
				t.Errorf("left: %q", r.Everything())
			}
		})
	}
}
