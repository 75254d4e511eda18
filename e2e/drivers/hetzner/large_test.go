package hetzner_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

func TestLargeProjectIsNotListedForOneBalancer(t *testing.T) {
	t.Parallel()
	env := simtest.NewWith(t, sim.Options{NoTraffic: true, TimeScale: simtest.TimeScale})
	f := fixtureOn(t, env, simulator.Options{Quota: 1000})
	for i := range 450 {
		_, err := f.cloud.AddLoadBalancer(simulator.LoadBalancer{
			Meta: simulator.Meta{Name: fmt.Sprint("other-", i)}, Location: "nbg1",
		})
		f.must(err)
	}
	_, err := f.driver.Check(t.Context(), providers.Query{Cluster: "c1", Since: time.Now()})
	f.must(err)
	f.ResetRequests()

	// This balancer appears after the listing, and its name differs from the one that a create would use. Only a search
	// by labels can prevent a duplicate.
	own, err := f.cloud.AddLoadBalancer(simulator.LoadBalancer{
		Meta: simulator.Meta{Name: "renamed", Labels: f.spec.Owner.Tags()}, Location: "nbg1",
	})
	f.must(err)
	f.spec.Owner.Install = "restored"
	if _, e := f.once(); e == nil || e.Reason != providers.ReasonOtherInstall {
		t.Errorf("another install's balancer gives %v, want %s", e, providers.ReasonOtherInstall)
	}
	f.spec.Owner.Install = "uid"
	out, e := f.try()
	equal(f, "the balancer found", out.ID, strconv.FormatInt(own.ID, 10))
	equal(f, "the error", e, nil)

	f.spec.ID, f.spec.Owner.Service = "", "new"
	_, e = f.try()
	equal(f, "the error of a create", e, nil)
	for range 20 {
		_, _ = f.once()
	}
	equal(f, "the balancers", len(f.cloud.LoadBalancers()), 452)
	for _, r := range f.Requests() {
		if r.Operation == "list_load_balancers" && !strings.Contains(r.Query, "label_selector") {
			t.Fatalf("the whole project was listed: %s", r.Query)
		}
	}
}
