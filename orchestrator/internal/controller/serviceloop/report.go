package serviceloop

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/balancerloop"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Reasons for which a Service is not ready though nothing has failed.
const (
	reasonProvisioning = "Provisioning"
	reasonUnhealthy    = "NoHealthyTargets"
	reasonNoEndpoints  = "NoEndpoints"
	reasonDeleting     = "Deleting"
)

// report writes the Service's addresses and conditions from its balancers' status.
func (r *reconciliation) report(ctx context.Context) error {
	summary := statusSummary{failures: r.Problems, warnings: r.Warnings}
	for _, b := range r.Balancers {
		r.summarize(b, &summary)
	}
	summary.warnings = append(summary.warnings, r.unreservedAddresses()...)
	switch err := cmp.Or(r.Zone.Trouble(), r.failedName(r.settings.Hostname)); {
	case errors.Is(err, dnsname.ErrNotInDNS):
		summary.warnings = append(summary.warnings, decide.Problem{Problem: providers.Problemf("NotInDNS", "%v", err)})
	case err != nil:
		summary.failures = append(summary.failures,
			decide.Problem{Problem: providers.Problemf("DNSNotPublished", "%v", err)})
	}
	if r.settings.Nearest() {
		if why := r.notSteered(); why != "" {
			summary.warnings = append(summary.warnings, decide.Problem{
				Problem: providers.Problemf("NotSteered", "spanlb.dev/dns-routing has no effect: %s", why),
			})
		}
	}
	for _, region := range r.Wanted {
		isCurrent := func(b decide.Desired) bool { return b.Current && regionOf(b.Spec) == region }
		if !slices.ContainsFunc(r.Balancers, isCurrent) && len(summary.failures) == 0 {
			summary.wait(region, reasonProvisioning, "waiting for the region's last balancer to be deleted")
		}
	}
	switch {
	case r.Awaited:
	case r.settings.Local():
		summary.wait(regions.Region{}, reasonNoEndpoints,
			"no Pod of the Service runs on an eligible node in an allowed region")
	default:
		summary.wait(regions.Region{}, decide.ReasonNoEligibleNodes, "no allowed region has an eligible node")
	}
	summary.published = len(r.Wanted)

	summary.warnings = append(summary.warnings, r.formerController()...)

	inherited := r.inheritedIngress()
	if len(inherited) > 0 && len(r.Balancers) == 0 {
		// The addresses may be spanlb's own, left by RegionalBalancers whose finalizer was
		// removed by hand.
		switch live, err := r.liveService(ctx, client.ObjectKeyFromObject(r.svc)); {
		case live == nil:
			return err
		case wroteIngress(live):
			inherited = nil
		}
	}
	ingress := r.ingress(inherited)
	if wait := r.firstStatusWait(summary); wait > 0 && len(ingress) == 0 {
		r.requeueIn(wait)
		return nil
	}
	return r.publish(ctx, r.svc, summary, func(status *corev1.ServiceStatus) { status.LoadBalancer.Ingress = ingress })
}

// firstStatusWait returns how long a new Service's status may wait for an address, if all that it would say is that
// the balancers are being built.
func (r *reconciliation) firstStatusWait(summary statusSummary) time.Duration {
	news := func(p decide.Problem) bool { return p.Reason != reasonProvisioning }
	if len(r.Balancers) == 0 || len(r.svc.Status.Conditions)+len(summary.failures)+len(summary.warnings) > 0 ||
		slices.ContainsFunc(summary.notReady, news) {
		return 0
	}
	if age := time.Since(r.Balancers[0].Existing.CreationTimestamp.Time); age >= 0 {
		return cluster.StageTime - age
	}
	return 0 // The API server's clock is ahead.
}

func (r *reconciliation) summarize(b decide.Desired, summary *statusSummary) {
	rb, region := b.Existing, regionOf(b.Spec)
	serving := rb.Status.Phase.InDNS() && len(rb.Status.Addresses) > 0 && r.healthy(b) && !rb.Status.NoBackends
	summary.serving = summary.serving || serving
	for _, w := range rb.Status.Warnings {
		if w.Reason != balancerloop.ReasonAddressNotFound {
			summary.warnings = append(summary.warnings, decide.Problem{Region: region, Problem: providers.Problem(w)})
		}
	}
	problem, failed := r.failure(rb)
	ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case !b.Current && failed:
		summary.warnings = append(summary.warnings, problem)
	case !b.Current:
		if rb.Status.Hold != "" && rb.Status.Phase == v1alpha1.Draining {
			summary.warnings = append(summary.warnings, decide.Problem{
				Region:  region,
				Problem: providers.Problemf("RetirementHeld", "the balancer is not deleted: %s", rb.Status.Hold),
			})
		}
	case failed:
		summary.failures = append(summary.failures, problem)
		if rb.Status.Closed && !rb.Spec.Closed {
			summary.failures = append(summary.failures, decide.Problem{
				Region: region,
				Problem: providers.Problemf(decide.ReasonClosed,
					"the balancer is closed and unpublished until it can restrict access as the Service asks"),
			})
		}
	case rb.Spec.Closed:
	case ready != nil && ready.Status != metav1.ConditionTrue:
		summary.wait(region, reasonProvisioning, ready.Message)
	case !upToDate(rb) || rb.Status.TotalTargets == 0 && len(b.Targets.Nodes) > 0 && len(rb.Status.Addresses) == 0:
		summary.wait(region, reasonProvisioning, "the balancer is being set up")
	case drained(rb) && rb.Status.Drain.State != v1alpha1.DrainStillAnswered:
		// Its Pods and nodes may have been stopped on purpose.
		summary.drained++
	case r.passthrough(rb) && rb.Status.Phase == v1alpha1.Ready && r.healthy(b):
		summary.wait(region, reasonProvisioning, "waiting for kube-proxy to serve the address")
	case !serving:
		summary.wait(region, reasonUnhealthy,
			"no target is healthy; check that the Pods are ready and that the balancer can reach their nodes")
	}
}

// failure returns a balancer's error, if it has one.
func (l *Loop) failure(rb *v1alpha1.RegionalBalancer) (decide.Problem, bool) {
	problem, failed := l.View.Failure(rb)
	return decide.Problem{Region: regionOf(rb.Spec), Problem: problem}, failed
}

// unreservedAddresses warns of addresses that no region's account has.
func (r *reconciliation) unreservedAddresses() []decide.Problem {
	current := slices.DeleteFunc(slices.Clone(r.Balancers), func(b decide.Desired) bool { return !b.Current })
	if len(current) == 0 {
		return nil
	}
	var problems []decide.Problem
	for _, w := range current[0].Existing.Status.Warnings {
		lacks := func(b decide.Desired) bool { return !slices.Contains(b.Existing.Status.Warnings, w) }
		if w.Reason == balancerloop.ReasonAddressNotFound && !slices.ContainsFunc(current, lacks) {
			problems = append(problems, decide.Problem{Problem: providers.Problem(w)})
		}
	}
	return problems
}

func byName(a, b *v1alpha1.RegionalBalancer) int { return cmp.Compare(a.Name, b.Name) }
