package hetzner_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

// fleet is Services with 2 ports on 10 nodes, in a cloud with the real rate
// limit, 50 ms of latency and actions of 1 s.
type fleet struct {
	*fixture
	specs []providers.Spec
}

func newFleet(t *testing.T, services int) *fleet {
	env := simtest.NewWith(t, sim.Options{Latency: 50 * time.Millisecond, NoTraffic: true})
	f := &fleet{fixture: fixtureOn(t, env, simulator.Options{Quota: 1000})}
	f.spec.Ports = append(f.spec.Ports, port(443))
	f.spec.Targets = append(f.spec.Targets, f.addNodes(8)...)
	for i := range services {
		f.spec.Owner.Service = fmt.Sprint("web-", i)
		f.specs = append(f.specs, f.spec)
	}
	return f
}

// startUp does what a new controller does, and shares no listing between the calls.
func (f *fleet) startUp() {
	f.restart()
	_, err := f.driver.Check(f.t.Context(), providers.Query{Cluster: "c1", Since: time.Now()})
	f.must(err)
	_, err = f.driver.List(f.t.Context(), providers.Query{Cluster: "c1", Since: time.Now()})
	f.must(err)
}

// converge drives every balancer with ten workers. A call's Since is the time of its cause: the change, or the end of
// the wait that the driver asked for.
func (f *fleet) converge() {
	changed, workers := time.Now(), make(chan struct{}, 10)
	var wg sync.WaitGroup
	for i := range f.specs {
		wg.Go(func() {
			spec := &f.specs[i]
			for spec.Since = changed; time.Since(changed) < time.Minute; spec.Since = time.Now() {
				workers <- struct{}{}
				out, err := f.driver.Ensure(f.t.Context(), *spec)
				<-workers
				if spec.ID = out.ID; err == nil && len(out.Addresses) == 2 && out.Targets == len(spec.Targets) {
					return
				}
				e := providers.AsError(err)
				if e == nil || e.Kind != providers.KindWorking {
					f.t.Errorf("Ensure gives %+v and %v", out, err)
					return
				}
				time.Sleep(e.After)
			}
			f.t.Error("a balancer did not converge")
		})
	}
	wg.Wait()
}

func (f *fleet) spent(what string, writes, most int) {
	f.t.Helper()
	counts := map[string]int{}
	for _, r := range f.Requests() {
		if counts[r.Operation]++; r.Status == http.StatusTooManyRequests {
			f.t.Errorf("%s: a request was answered with 429", what)
		}
	}
	f.t.Logf("%s: %d requests: %v", what, len(f.Requests()), counts)
	if len(f.Writes()) != writes || len(f.Requests()) > most {
		f.t.Errorf("%s: %v, want %d writes and at most %d requests", what, counts, writes, most)
	}
	f.ResetRequests()
}

func TestRequestsForOneService(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	f.startUp()
	f.converge()
	f.spent("one Service", 1, 6)
}

func TestRequestsForTwentyServices(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 20)
	f.startUp()
	f.converge()
	f.spent("20 Services", 20, 80)

	nodes := append(f.spec.Targets, f.addNode(nil))
	for i := range f.specs {
		f.specs[i].Targets = nodes
	}
	f.converge()
	f.spent("one more node", 20, 40)

	f.startUp()
	f.converge()
	f.spent("a restart", 0, 10)
}

func TestRequestsForTwoHundredServices(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 200)
	f.startUp()
	f.converge()
	f.spent("200 Services", 200, 400)

	// 15% of the hourly budget is 9 requests a minute.
	f.converge()
	f.spent("a resync", 0, 9)

	f.specs = f.specs[:1]
	f.specs[0].Targets = f.spec.Targets[1:]
	f.converge()
	f.spent("one change among 200", 1, 4)
}

func TestLowBudgetGoesToMovingTraffic(t *testing.T) {
	t.Parallel()
	env := simtest.NewWith(t, sim.Options{NoTraffic: true, TimeScale: simtest.TimeScale})
	f := fixtureOn(t, env, simulator.Options{RefillEvery: time.Minute})
	var reported atomic.Int64
	f.account.ReportBudget = func(remaining int) { reported.Store(int64(remaining)) }
	f.restart()
	f.ensure()
	f.cloud.SetBudget(100)
	_, _ = f.once()
	if n := reported.Load(); n < 99 || n > 160 {
		t.Errorf("the reported budget is %d, want about 100", n)
	}

	f.ResetRequests()
	if _, e := f.once(); e == nil || e.Kind != providers.KindThrottled || len(f.Requests()) > 0 {
		t.Errorf("a resync gives %#v after %d requests, want Throttled after none", e, len(f.Requests()))
	}
	f.spec.Targets = f.spec.Targets[:1]
	if _, e := f.try(); e != nil {
		t.Fatal(e)
	}
	equal(f, "the targets", f.targets(), []string{"node-000"})

	// However often it is called, the driver stays under the rate limit.
	f.cloud.SetBudget(40)
	f.spec.ID, f.spec.Owner.Service = "", "never-made"
	for range 100 {
		f.spec.Since = time.Now()
		_ = f.driver.Delete(t.Context(), f.spec)
	}
	for _, r := range f.Requests() {
		equal(f, "a 429", r.Status == http.StatusTooManyRequests, false)
	}
}
