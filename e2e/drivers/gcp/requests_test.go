package gcp_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
)

// drive calls Ensure as the controller does: it waits as long as it is told, and takes listings up to a second old.
func (r *rig) drive(s *providers.Spec) {
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); {
		s.Since = time.Now().Add(-time.Second)
		out, err := r.driver.Ensure(r.t.Context(), *s)
		e := providers.AsError(err)
		if s.ID = out.ID; e == nil {
			return
		}
		if e.After == 0 || wait.Sleep(r.t.Context(), e.After) != nil {
			r.t.Errorf("%s: %v", s.Owner.Service, e)
			return
		}
	}
	r.t.Errorf("%s has not converged", s.Owner.Service)
}

func TestFiftyBalancersAtOnce(t *testing.T) {
	r := newRig(t)
	// The driver's budget is in real time, and so the simulator's minute has to be.
	r.cloud.SetLimits(cloud.Limits{Window: time.Duration(float64(time.Minute) / simtest.TimeScale)})
	r.account.Options = nil
	r.restart()
	r.addNode("node-b", "b")
	var specs []*providers.Spec
	var wg sync.WaitGroup
	for i := range 50 {
		s := r.spec(fmt.Sprint("web-", i))
		s.HealthCheck.Interval.Duration = 5 * time.Minute // Checks would take most of the test's CPU time.
		specs = append(specs, s)
		wg.Go(func() { r.drive(s) })
	}
	wg.Wait()
	t.Logf("building took %d requests, %d of them writes", len(r.Requests()), len(r.Writes()))
	r.want("the balancers and leftovers", []int{len(r.cloud.Balancers()), len(r.cloud.Leftovers())}, []int{50, 0})

	resync := func(what string, most int) {
		from, q := len(r.Requests()), query()
		r.want("the writes of "+what, r.writes(func() {
			_, err := r.driver.List(t.Context(), q)
			r.must(err)
			for _, s := range specs {
				s.Since, s.Routine = q.Since, true
				_, err := r.driver.Ensure(t.Context(), *s)
				r.must(err)
			}
		}), []string(nil))
		if n := len(r.Requests()) - from; n > most {
			t.Errorf("%s took %d requests, want at most %d", what, n, most)
		}
	}
	r.restart()
	resync("a restart", 118)
	for _, s := range specs {
		r.waitHealthy(s)
	}
	resync("a resync", 58)
	for _, request := range r.Requests() {
		if request.Status == http.StatusForbidden {
			t.Fatalf("GCP throttled %s", request.Operation)
		}
	}
}

func TestTheBudgetKeepsToTheRateQuota(t *testing.T) {
	r := newRig(t)
	r.cloud.SetLimits(cloud.Limits{Listings: 60, Window: time.Duration(float64(time.Minute) / simtest.TimeScale)})
	r.account.Options["requests-per-minute"] = "60"
	r.restart()
	for range 100 {
		_, _ = r.driver.Check(t.Context(), query())
	}
	for _, request := range r.Requests() {
		r.want("the status of "+request.Operation, request.Status, http.StatusOK)
	}
}

func TestHealthIsUnknownWhileGCPDoesNotSay(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	r.waitHealthy(s)
	r.want("HealthUnknown", r.ensure(s).HealthUnknown, false)
	defer r.Inject(sim.Fault{Kind: sim.ServerError, Operation: "regionBackendServices.getHealth"})()
	s.Targets = append(s.Targets, r.addNode("node-b", "b"))
	out := r.ensure(s)
	r.want("HealthUnknown and the targets", []any{out.HealthUnknown, out.Targets}, []any{true, 2})
}

func TestAFullBalancerSwapsItsTargets(t *testing.T) {
	r := newRig(t)
	for i := range 260 {
		server := r.NewServer("gcp", fmt.Sprint("many-", i), region)
		r.must(r.cloud.AddServer(server))
		r.nodes = append(r.nodes, conformance.NodeOf(server))
	}
	s := r.spec("web", gke+"load-balancer-type", "Internal")
	s.HealthCheck.Interval.Duration = 5 * time.Minute
	out := r.ensure(s)
	r.want("the targets and warnings", []any{out.Targets, reasons(out.Warnings)},
		[]any{250, []string{"TooManyTargets"}})
	s.Targets = r.nodes[11:]
	r.must(r.settle(func() error {
		_, err := r.once(s)
		if n := len(r.targets(s)); n > 250 || n < 239 {
			t.Errorf("there are %d targets", n)
		}
		return err
	}))
	r.want("the targets", len(r.targets(s)), 250)
}
