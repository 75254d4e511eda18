package serviceloop

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// report folds the balancers into the Service's status.
func (p *pass) report(ctx context.Context) error {
	o := outlook{failures: p.Problems, warnings: p.Warnings}
	for _, b := range p.Balancers {
		p.judge(b, &o)
	}
	o.warnings = append(o.warnings, p.unreservedAddresses()...)
	if err := cmp.Or(p.Zone.Trouble(), p.failedName(p.settings.Hostname)); err != nil {
		o.failures = append(o.failures, decide.Problem{Problem: providers.Problemf("DNSNotPublished", "%v", err)})
	}
	for _, region := range p.Wanted {
		if !slices.ContainsFunc(p.Balancers, func(b decide.Desired) bool { return b.Current && regionOf(b.Spec) == region }) && len(o.failures) == 0 {
			o.wait(region, reasonProvisioning, "waiting for the region's last balancer to be deleted")
		}
	}
	switch {
	case p.Awaited:
	case p.settings.Local():
		o.wait(regions.Region{}, reasonNoEndpoints, "no Pod of the Service runs on an eligible node in an allowed region")
	default:
		o.wait(regions.Region{}, decide.ReasonNoEligibleNodes, "no allowed region has an eligible node")
	}
	o.published = len(p.Wanted)

	o.warnings = append(o.warnings, p.formerController()...)

	inherited := p.inherited()
	if len(inherited) > 0 && len(p.Balancers) == 0 {
		// The addresses may be left from RegionalBalancers that were forced away.
		switch live, err := p.liveService(ctx, client.ObjectKeyFromObject(p.svc)); {
		case live == nil:
			return err
		case wroteIngress(live):
			inherited = nil
		}
	}
	return p.publish(ctx, p.svc, o, func(status *corev1.ServiceStatus) {
		status.LoadBalancer.Ingress = append(inherited, p.ingress()...)
	})
}

func (p *pass) judge(b decide.Desired, o *outlook) {
	rb, region := b.Existing, regionOf(b.Spec)
	serving := rb.Status.Phase.InDNS() && len(rb.Status.Addresses) > 0 && p.healthy(b) && !rb.Status.NoBackends
	o.serving = o.serving || serving
	for _, w := range rb.Status.Warnings {
		if w.Reason != balancerloop.ReasonNotHere {
			o.warnings = append(o.warnings, decide.Problem{Region: region, Problem: providers.Problem(w)})
		}
	}
	problem, failed := p.failure(rb)
	ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case !b.Current && failed:
		o.warnings = append(o.warnings, problem)
	case !b.Current:
		if rb.Status.Hold != "" && rb.Status.Phase == v1alpha1.Draining {
			o.warnings = append(o.warnings, decide.Problem{Region: region, Problem: providers.Problemf("RetirementHeld", "the balancer is not deleted: %s", rb.Status.Hold)})
		}
	case failed:
		o.failures = append(o.failures, problem)
		if rb.Status.Closed && !rb.Spec.Closed {
			o.failures = append(o.failures, decide.Problem{Region: region, Problem: providers.Problemf(decide.ReasonClosed, "the balancer is closed and unpublished until it can restrict access as the Service asks")})
		}
	case rb.Spec.Closed:
	case ready != nil && ready.Status != metav1.ConditionTrue:
		o.wait(region, reasonProvisioning, ready.Message)
	case !upToDate(rb) || rb.Status.TotalTargets == 0 && len(b.Targets.Nodes) > 0 && len(rb.Status.Addresses) == 0:
		o.wait(region, reasonProvisioning, "the balancer is being set up")
	case !serving:
		o.wait(region, reasonUnhealthy, "no target is healthy yet; check that the Pods are ready and that the balancer can reach their nodes")
	}
}

// failure returns a balancer's error, unless it is merely at work.
func (l *Loop) failure(rb *v1alpha1.RegionalBalancer) (decide.Problem, bool) {
	if problem, refused := cluster.Refusal(l.View.RefusedStatus(rb)); refused {
		return decide.Problem{Region: regionOf(rb.Spec), Problem: problem}, true
	}
	ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.Status == metav1.ConditionTrue || ready.Reason == "Working" || ready.Reason == "Throttled" {
		return decide.Problem{}, false
	}
	return decide.Problem{Region: regionOf(rb.Spec), Problem: providers.Problem{Reason: ready.Reason, Message: ready.Message}}, true
}

// unreservedAddresses warns of addresses that no region's account has.
func (p *pass) unreservedAddresses() []decide.Problem {
	current := slices.DeleteFunc(slices.Clone(p.Balancers), func(b decide.Desired) bool { return !b.Current })
	if len(current) == 0 {
		return nil
	}
	var problems []decide.Problem
	for _, w := range current[0].Existing.Status.Warnings {
		lacks := func(b decide.Desired) bool { return !slices.Contains(b.Existing.Status.Warnings, w) }
		if w.Reason == balancerloop.ReasonNotHere && !slices.ContainsFunc(current, lacks) {
			problems = append(problems, decide.Problem{Problem: providers.Problem(w)})
		}
	}
	return problems
}

// ingress lists the published addresses by region, and IPv4 first within each.
func (p *pass) ingress() []corev1.LoadBalancerIngress {
	var all []corev1.LoadBalancerIngress
	add := func(entry corev1.LoadBalancerIngress) {
		if !slices.ContainsFunc(all, func(e corev1.LoadBalancerIngress) bool { return e.IP == entry.IP && e.Hostname == entry.Hostname }) {
			all = append(all, entry)
		}
	}
	for _, b := range p.Balancers {
		status := b.Existing.Status
		if !status.Phase.InDNS() {
			continue
		}
		if name := p.statusHostname(b.Existing); name != "" {
			add(corev1.LoadBalancerIngress{Hostname: name})
			continue
		}
		for _, a := range status.Addresses {
			add(corev1.LoadBalancerIngress{IP: a.IP, IPMode: &a.Mode})
		}
	}
	return all
}

// statusHostname returns the name that stands for a balancer's addresses in
// the Service's status, or "" if they stand there themselves.
func (p *pass) statusHostname(rb *v1alpha1.RegionalBalancer) string {
	if p.settings.HostnameOnly && p.settings.Hostname != "" {
		return p.settings.Hostname
	}
	cloud, known := p.View.Catalog.Clouds[rb.Spec.Provider]
	if !known {
		return ""
	}
	if reading := cloud.Reading(rb.Spec.Settings); reading.HostnameOnly {
		return cmp.Or(reading.StatusHostname, rb.Status.Hostname)
	}
	return ""
}

func byName(a, b *v1alpha1.RegionalBalancer) int { return cmp.Compare(a.Name, b.Name) }
