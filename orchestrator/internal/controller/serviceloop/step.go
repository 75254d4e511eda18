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
func (p *pass) step(ctx context.Context) error {
	inputs := make([]lifecycle.Input, len(p.Balancers))
	for i, b := range p.Balancers {
		inputs[i] = p.observe(b)
	}
	// The API server stores microseconds.
	now := time.Now().Truncate(time.Microsecond)
	next, wake := lifecycle.Step(now, p.Timing, p.Awaited, inputs)
	if !wake.IsZero() {
		p.soon(wake.Sub(now))
	}
	// Make before break: what is published is written before what it relieves.
	unrelieved := false
	for _, published := range []bool{true, false} {
		for i, b := range p.Balancers {
			before := b.Existing
			if next[i].Phase.InDNS() != published || unrelieved && next[i].Phase == v1alpha1.Draining {
				continue
			}
			next[i].NoBackends = published && p.noBackends(b)
			next[i].Decided = p.decided(before)
			after, err := p.View.SetLifecycle(ctx, before, next[i])
			unrelieved = unrelieved || err != nil && published
			if err := p.tolerate(regionOf(b.Spec), err); err != nil {
				return err
			}
			p.Balancers[i].Existing = after
			p.announce(before, after)
		}
	}
	return nil
}

func (p *pass) observe(b decide.Desired) lifecycle.Input {
	rb := b.Existing
	status := rb.Status
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	in := lifecycle.Input{
		State: status.Lifecycle, Wanted: b.Wanted, Keep: b.Keep, TTL: rb.Spec.DNS.TTL,
		Frozen:    b.Frozen || ready != nil && ready.Reason == providers.ReasonOtherInstall,
		Exists:    status.Generation != 0,
		Addressed: len(status.Addresses) > 0 && status.Applied != nil && status.Applied.Internal == rb.Spec.Settings.Internal,
		Healthy:   p.healthy(b),
		Closed:    rb.Spec.Closed || status.Closed,
		Misfit:    rb.Spec.Settings.Internal != p.settings.Common.Internal && len(p.settings.Faults) == 0,
		Held:      status.Hold != "",
	}
	if lifecycle.AwaitsDNS(status.Lifecycle) && !b.Wanted {
		p.askDNS(rb, &in)
	}
	return in
}

func (p *pass) askDNS(rb *v1alpha1.RegionalBalancer, in *lifecycle.Input) {
	var addresses []netip.Addr
	for _, a := range rb.Status.Addresses {
		// An address that a published balancer has too will never leave DNS.
		shared := slices.ContainsFunc(p.Balancers, func(o decide.Desired) bool {
			return o.Existing.Status.Phase.InDNS() && slices.Contains(o.Existing.Status.Addresses, a)
		})
		if ip, err := netip.ParseAddr(a.IP); err == nil && !shared {
			addresses = append(addresses, ip)
		}
	}
	seen := p.drains.ask(rb, addresses)
	in.Answer, in.LastAnswered = seen.answer, seen.lastAnswered

	waited := time.Since(rb.Status.WithdrawnAt.Time)
	p.soon(min(max(waited/10, askEvery), 30*time.Second))
	// external-dns syncs once a minute, which a few TTLs are enough to cover.
	patience := 4 * (time.Duration(rb.Status.LongestTTL)*time.Second + max(p.Timing.DrainMargin, askEvery))
	switch {
	case seen.answer == lifecycle.Unreachable:
		p.warn(rb, "DNSUnverified", "the zone's servers cannot be asked whether they still answer with this balancer, so it is kept for %s more than its TTL; the controller's log has the cause", p.Timing.DrainLimit)
	case seen.answer == lifecycle.Pending && waited > patience:
		p.warn(rb, "StillInDNS", "the zone's servers still answer with this balancer, so it is kept; check the secondaries, or that external-dns runs with --policy=sync")
	}
}

func (p *pass) warn(rb *v1alpha1.RegionalBalancer, reason, format string, args ...any) {
	p.Warnings = append(p.Warnings, decide.Problem{Region: regionOf(rb.Spec), Problem: providers.Problemf(reason, format, args...)})
}

var phaseEvents = map[v1alpha1.Phase]string{
	v1alpha1.Published: "published",
	v1alpha1.Lingering: "no longer wanted, and kept for now in case it is again",
	v1alpha1.Draining:  "out of DNS, and serving clients that cached its address",
	v1alpha1.Deleting:  "drained, and being deleted",
}

func (p *pass) announce(before, after *v1alpha1.RegionalBalancer) {
	what, ok := phaseEvents[after.Status.Phase]
	if !ok || before.Status.Phase == after.Status.Phase || after.Status.ID == "" {
		return
	}
	if before.Status.PublishedAt == nil && after.Status.PublishedAt != nil {
		metrics.TimeToReady.WithLabelValues(after.Spec.Provider).Observe(time.Since(after.CreationTimestamp.Time).Seconds())
	}
	var ips []string
	for _, a := range after.Status.Addresses {
		ips = append(ips, a.IP)
	}
	p.Log.Info("phase changed", "namespace", after.Namespace, "balancer", after.Name, "phase", after.Status.Phase)
	p.Events.Eventf(p.svc, after, corev1.EventTypeNormal, string(after.Status.Phase), "Reconcile", "%s (%s): %s", regionOf(after.Spec), strings.Join(ips, ", "), what)
}

func regionOf(spec v1alpha1.RegionalBalancerSpec) regions.Region {
	return regions.Region{Provider: spec.Provider, Name: spec.Region}
}
