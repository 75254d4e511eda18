package azure_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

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
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Minute)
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
				switch e := providers.AsError(err); {
				case e == nil && !out.HealthUnknown:
					return
				case e == nil:
					spec.ID, spec.Routine = out.ID, true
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

// The rate limits are Azure's, in real time. Only the operations are quicker.
func TestFiftyBalancersAreNeverThrottled(t *testing.T) {
	t.Parallel()
	env := simtest.NewWith(t, sim.Options{NoTraffic: true})
	r := rigWith(t, env, cloud.New(env.World, cloud.Options{OperationDelay: time.Millisecond, HealthDelay: time.Millisecond}))
	nodes := []*regions.Node{r.node("a"), r.node("b"), r.node("c")}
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
	if writes != 4*50 || len(r.Writes()) != writes || resync > 3*50 {
		t.Errorf("building took %d writes, and a restart %d requests and %d writes", writes, resync, len(r.Writes())-writes)
	}
	for _, request := range r.Requests() {
		if request.Status == http.StatusTooManyRequests {
			t.Fatalf("%s was answered with 429", request.Operation)
		}
	}
	for _, b := range r.cloud.Balancers() {
		if len(b.Healthy) != 3 {
			t.Errorf("a balancer is %+v", b)
		}
	}
}
