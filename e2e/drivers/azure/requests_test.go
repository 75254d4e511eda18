package azure_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/fleet"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

func count(requests []sim.Request, operation string) int {
	return len(slices.DeleteFunc(slices.Clone(requests), func(r sim.Request) bool { return r.Operation != operation }))
}

// driveAll calls Ensure as the balancer loop does, until each balancer has reported its health. A resync has the time
// of its listing.
func (r *rig) driveAll(specs []*providers.Spec, resync time.Time) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
	defer cancel()
	var all sync.WaitGroup
	for _, spec := range specs {
		all.Go(func() {
			for spec.Since, spec.Routine = resync, !resync.IsZero(); ; {
				if !spec.Routine {
					spec.Since = time.Now().Add(-time.Second)
				}
				out, err := r.driver.Ensure(ctx, *spec)
				delay := time.Second
				spec.ID = cmp.Or(out.ID, spec.ID)
				switch e := providers.AsError(err); {
				case e == nil && !out.HealthUnknown:
					return
				case e == nil:
					spec.Routine = true
				case e.Kind == providers.KindWorking, e.Kind == providers.KindThrottled:
					delay = e.After
				default:
					r.Errorf("%s: %v", spec.Owner.Service, e)
					return
				}
				if wait.Sleep(ctx, delay) != nil {
					r.Errorf("%s has not finished: %v", spec.Owner.Service, err)
					return
				}
			}
		})
	}
	all.Wait()
}

func TestTheRateFactorRaisesTheBudget(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		env := simtest.NewWith(t, sim.Options{NoTraffic: true})
		c := smallCloud(env, cloud.Options{Limits: cloud.NoRateLimits()})
		defer c.Close()
		r := &rig{T: t, Env: env, cloud: c, account: account("http://azure.invalid")}
		r.account.Transport = fleet.InProcess{Handler: c}
		for factor, want := range map[string]int{"1": 225, "2": 475} {
			r.account.Options["request-rate-factor"] = factor
			r.restart()
			reads := 0
			for ; reads < 1000; reads++ {
				if _, err := r.driver.Check(t.Context(), query()); err != nil {
					break
				}
			}
			if reads != want {
				t.Errorf("the factor %s allows %d reads at once, want %d", factor, reads, want)
			}
		}
	})
}

func TestFiftyBalancersAreNeverThrottled(t *testing.T) {
	t.Parallel()
	synctest.Test(t, fiftyBalancers)
}

// fiftyBalancers has Azure's rate limits, and the simulator's delays in full.
func fiftyBalancers(t *testing.T) {
	env := simtest.NewWith(t, sim.Options{TimeScale: 1, NoTraffic: true, Latency: 50 * time.Millisecond})
	r := &rig{T: t, Env: env, cloud: smallCloud(env, cloud.Options{}), account: account("http://azure.invalid")}
	defer r.cloud.Close()
	r.account.Transport = fleet.InProcess{Handler: r.cloud}
	r.restart()
	var nodes []*regions.Node
	for _, name := range []string{"a", "b", "c"} {
		nodes = append(nodes, conformance.NodeOf(env.AddServer(r.cloud, name, region)))
	}
	var specs []*providers.Spec
	for i := range 50 {
		specs = append(specs, service(fmt.Sprint("web-", i), nodes...))
		specs[i].Ports[0].NodePort += int32(i)
	}
	began := time.Now()
	r.driveAll(specs, time.Time{})
	built, writes := len(r.Requests()), len(r.Writes())
	t.Logf("building took %s, %d requests and %d writes", time.Since(began), built, writes)

	r.restart()
	q := query()
	if err := r.settle(func(ctx context.Context) error {
		_, err := r.driver.List(ctx, q)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	r.driveAll(specs, q.Since)
	resync := len(r.Requests()) - built
	t.Logf("a restart took %d requests", resync)
	if writes != 4*50 || len(r.Writes()) != writes || resync > 6*50 {
		t.Errorf("building took %d writes, and a restart %d requests and %d writes",
			writes, resync, len(r.Writes())-writes)
	}
	for _, b := range r.cloud.Balancers() {
		if len(b.Healthy) != 3 {
			t.Errorf("a balancer is %+v", b)
		}
	}

	began, built = time.Now(), len(r.Requests())
	for _, spec := range specs {
		spec.Targets = nodes[:2]
	}
	r.driveAll(specs, time.Time{})
	var removed time.Duration
	defer func() {
		t.Logf("removing a node took %s, and %s with the security rules, and %d requests",
			removed, time.Since(began), len(r.Requests())-built)
	}()
	for _, request := range r.Requests() {
		if request.Operation == "LoadBalancerBackendAddressPools_CreateOrUpdate" {
			removed = request.Time.Sub(began)
		}
		if request.Status == http.StatusTooManyRequests {
			t.Fatalf("%s was answered with 429", request.Operation)
		}
	}
}
