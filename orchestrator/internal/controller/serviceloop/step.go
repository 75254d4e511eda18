package serviceloop

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/lifecycle"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// step moves the balancers along their life cycle.
func (r *reconciliation) step(ctx context.Context) error {
	inputs := make([]lifecycle.Input, len(r.Balancers))
	for i, b := range r.Balancers {
		inputs[i] = r.observe(b)
	}
	// The API server stores microseconds.
	now := time.Now().Truncate(time.Microsecond)
	next, wake := lifecycle.Step(now, r.Timing, r.Awaited, inputs)
	if !wake.IsZero() {
		r.requeueIn(wake.Sub(now))
	}
	// Make before break: write the published balancers first. If that fails, do not start
	// to drain the ones that they replace.
	publishFailed := false
	for _, published := range []bool{true, false} {
		for i, b := range r.Balancers {
			before := b.Existing
			if next[i].Phase.InDNS() != published || publishFailed && next[i].Phase == v1alpha1.Draining {
				continue
			}
			next[i].NoBackends = published && inputs[i].NoBackends
			next[i].Decided = r.decided(before)
			after, err := r.View.SetLifecycle(ctx, before, next[i])
			publishFailed = publishFailed || err != nil && published
			if err := r.recordRefusal(regionOf(b.Spec), err); err != nil {
				return err
			}
			r.Balancers[i].Existing = after
			r.sendPhaseEvent(before, after)
			r.reportDrain(before, after)
		}
	}
	return nil
}

func (r *reconciliation) observe(b decide.Desired) lifecycle.Input {
	rb := b.Existing
	status := rb.Status
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	in := lifecycle.Input{
		State: status.Lifecycle, Wanted: b.Wanted, Keep: b.Keep, TTL: rb.Spec.DNS.TTL,
		Frozen: b.Frozen || ready != nil && ready.Reason == providers.ReasonOtherInstall,
		Exists: status.Generation != 0,
		Addressed: len(status.Addresses) > 0 && status.Applied != nil &&
			status.Applied.Internal == rb.Spec.Settings.Internal,
		Healthy:       r.healthy(b),
		NoBackends:    r.noBackends(b),
		Drain:         b.Drain,
		Closed:        rb.Spec.Closed || status.Closed,
		WrongExposure: rb.Spec.Settings.Internal != r.settings.Common.Internal && len(r.settings.Faults) == 0,
		Held:          status.Hold != "",
		Passthrough:   r.passthrough(rb),
		Listed:        r.listed(rb),
	}
	if lifecycle.AwaitsDNS(status.Lifecycle) && !b.Wanted {
		seen := r.checkDNS(rb, false, status.WithdrawnAt.Time)
		in.Answer, in.LastAnswered = seen.answer, seen.lastAnswered
	}
	if b.Drain != nil && status.Drain != nil && status.Drain.State == v1alpha1.DrainWithdrawing {
		in.DrainAnswer = r.checkDNS(rb, true, status.Drain.WithdrawnAt.Time).answer
	}
	return in
}

// checkDNS asks whether the zone's servers have dropped a balancer that retires or, with
// forDrain, one that is drained.
func (r *reconciliation) checkDNS(rb *v1alpha1.RegionalBalancer, forDrain bool, withdrawnAt time.Time) dnsCheck {
	var addresses []netip.Addr
	for _, a := range rb.Status.Addresses {
		// Skip an address that a published balancer also has, as it will never leave DNS.
		shared := slices.ContainsFunc(r.Balancers, func(o decide.Desired) bool {
			return o.Existing != rb && o.Existing.Status.Phase.InDNS() && (!forDrain || o.Drain == nil) &&
				slices.Contains(o.Existing.Status.Addresses, a)
		})
		if ip, err := netip.ParseAddr(a.IP); err == nil && !shared {
			addresses = append(addresses, ip)
		}
	}
	seen := r.dnsChecker.check(rb, forDrain, withdrawnAt, addresses)

	waited := time.Since(withdrawnAt)
	r.requeueIn(min(max(waited/10, dnsCheckInterval), 30*time.Second))
	// external-dns syncs once a minute, which a few TTLs are enough to cover.
	warnAfter := 4 * (time.Duration(rb.Status.LongestTTL)*time.Second + max(r.Timing.DrainMargin, dnsCheckInterval))
	switch {
	case seen.answer == lifecycle.Unreachable && forDrain:
		r.warn(rb, "DNSUnverified", "the zone's servers cannot be asked whether they still answer with this "+
			"balancer, so its drain does not complete; the controller's log has the cause")
	case seen.answer == lifecycle.Unreachable:
		r.warn(rb, "DNSUnverified", "the zone's servers cannot be asked whether they still answer with this "+
			"balancer, so it is kept for %s more than its TTL; the controller's log has the cause", r.Timing.DrainLimit)
	case seen.answer == lifecycle.Pending && waited > warnAfter && forDrain:
		r.warn(rb, "StillInDNS", "the zone's servers still answer with this balancer, so its drain does not complete; "+
			"`spanlb explain` shows whether the other regions fail their probes; if not, check the secondaries, "+
			"or that external-dns runs with --policy=sync")
	case seen.answer == lifecycle.Pending && waited > warnAfter:
		r.warn(rb, "StillInDNS", "the zone's servers still answer with this balancer, so it is kept; "+
			"check the secondaries, or that external-dns runs with --policy=sync")
	}
	return seen
}

func (r *reconciliation) warn(rb *v1alpha1.RegionalBalancer, reason, format string, args ...any) {
	r.Warnings = append(r.Warnings,
		decide.Problem{Region: regionOf(rb.Spec), Problem: providers.Problemf(reason, format, args...)})
}

var phaseEvents = map[v1alpha1.Phase]string{
	v1alpha1.Published: "published",
	v1alpha1.Lingering: "no longer wanted, and kept for now in case it is again",
	v1alpha1.Draining:  "out of DNS, and serving clients that cached its address",
	v1alpha1.Deleting:  "drained, and being deleted",
}

func (r *reconciliation) sendPhaseEvent(before, after *v1alpha1.RegionalBalancer) {
	what, ok := phaseEvents[after.Status.Phase]
	if !ok || before.Status.Phase == after.Status.Phase || after.Status.ID == "" {
		return
	}
	if before.Status.PublishedAt == nil && after.Status.PublishedAt != nil {
		took := time.Since(after.CreationTimestamp.Time)
		metrics.TimeToReady.WithLabelValues(after.Spec.Provider).Observe(took.Seconds())
	}
	var ips []string
	for _, a := range after.Status.Addresses {
		ips = append(ips, a.IP)
	}
	r.Log.Info("phase changed", "namespace", after.Namespace, "balancer", after.Name, "phase", after.Status.Phase)
	r.Events.Eventf(r.svc, after, corev1.EventTypeNormal, string(after.Status.Phase), "Reconcile", "%s (%s): %s",
		regionOf(after.Spec), strings.Join(ips, ", "), what)
}

func regionOf(spec v1alpha1.RegionalBalancerSpec) regions.Region {
	return regions.Region{Provider: spec.Provider, Name: spec.Region}
}
