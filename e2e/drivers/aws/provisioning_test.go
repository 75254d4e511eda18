package aws

import (
	"fmt"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

// holdProvisioning keeps new balancers in provisioning until the returned function is called.
func (w *world) holdProvisioning() (finish func()) {
	return w.Inject(sim.Fault{Kind: sim.ActionHangs, Operation: "CreateLoadBalancer"})
}

// provisioning calls Ensure until only AWS has work left. That takes two calls
// without a write, since the first may have learnt the balancer's id.
func (w *world) provisioning(spec *providers.Spec) (out providers.Outcome) {
	w.t.Helper()
	simtest.Eventually(w.t, func() (err error) {
		for range 2 {
			out, err = w.once(spec)
			if err == nil || err.Error() != "AWS is provisioning the balancer" || len(out.Changes) > 0 {
				return fmt.Errorf("outcome %+v: %w", out, err)
			}
		}
		return nil
	})
	return out
}

func TestProvisioningBalancersShareOneRead(t *testing.T) {
	w := newWorld(t)
	finish := w.holdProvisioning()
	node := w.node("a", zoneA, 30080)
	var specs []*providers.Spec
	for i := range 5 {
		specs = append(specs, service(fmt.Sprint("web-", i), node))
		w.provisioning(specs[i])
	}

	w.ResetRequests()
	since := time.Now()
	for _, spec := range specs {
		spec.Since = since
		out, err := w.driver.Ensure(t.Context(), *spec)
		if e := providers.AsError(err); e == nil || e.Kind != providers.KindWorking || out.ID != spec.ID ||
			out.Targets != 1 {
			t.Fatalf("outcome %+v: %v; want the balancer, still at work", out, err)
		}
	}
	equal(t, "requests", each(w.Requests(), func(r sim.Request) string { return r.Operation }),
		[]string{"DescribeLoadBalancers"})

	finish()
	for _, spec := range specs {
		if out, err := w.once(spec); err != nil || len(out.Addresses) == 0 {
			t.Errorf("outcome %+v: %v; want addresses at the first look", out, err)
		}
	}
}

func TestAProvisioningBalancerFollowsChanges(t *testing.T) {
	w := newWorld(t)
	w.holdProvisioning()
	spec := w.web()
	w.provisioning(spec)

	spec.Targets = append(spec.Targets, w.node("b", zoneB, 30080))
	w.provisioning(spec)
	equal(t, "targets after a node joined", w.targets(spec), []string{"a", "b"})

	spec.Mode = providers.Close
	w.settle(spec)
	equal(t, "targets when closed", w.targets(spec), nil)
	spec.Mode = providers.Serve
	w.provisioning(spec)
	equal(t, "targets when open again", w.targets(spec), []string{"a", "b"})

	deleted := spec.ID
	w.do("DeleteLoadBalancer", "LoadBalancerArn="+deleted)
	if out := w.provisioning(spec); out.ID == deleted {
		t.Errorf("still waiting for %s, which was deleted", deleted)
	}
	w.removeAll(spec)
}
