package aws

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/providers"
)

func ips(out providers.Outcome) []netip.Addr {
	return each(out.Addresses, func(a providers.Address) netip.Addr { return a.IP })
}

func (w *world) scale(spec *providers.Spec) []netip.Addr {
	return slices.SortedFunc(slices.Values(w.region.ScaleClassic(spec.ID, 2)), netip.Addr.Compare)
}

// refresh makes the call that Outcome.Refresh asks for, which has the last call's Since.
func (w *world) refresh(spec *providers.Spec) providers.Outcome {
	w.t.Helper()
	routine := *spec
	routine.Routine = true
	return must(w.driver.Ensure(w.t.Context(), routine))(w.t)
}

func TestClassicAddressesAreFollowedWithoutRequests(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	w.serve(spec)
	equal(t, "refresh", w.settle(spec).Refresh, 30*time.Second)
	w.ResetRequests()
	want, out := w.scale(spec), w.refresh(spec)
	equal(t, "addresses", ips(out), want)
	equal(t, "changes and requests", slices.Concat(out.Changes, w.operations()), nil)
	equal(t, "healthy targets and refresh", []int{out.Healthy, int(out.Refresh.Seconds())}, []int{1, 30})

	w.do("ClassicDeleteLoadBalancerListeners", "LoadBalancerName="+spec.ID, "LoadBalancerPorts.member.1=80")
	spec.Since = time.Now()
	equal(t, "a resync's changes", w.refresh(spec).Changes, []string{"created listener TCP-80 to TCP"})
}

func TestClassicAddressesAreFollowedWhileTheAPIFails(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	w.serve(spec)
	for _, kind := range []sim.FaultKind{sim.ServerError, sim.RevokedToken} {
		lift := w.Inject(sim.Fault{Kind: kind})
		want := w.scale(spec)
		out, err := w.once(spec)
		equal(t, "failed, with the id", err != nil && out.ID == spec.ID, true)
		equal(t, "addresses", ips(out), want)
		lift()
	}
}

func TestClassicKeepsItsAddressesWhileTheResolverFails(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	w.resolver.rcode.Store(dns.RcodeServerFailure)
	w.refused(spec, "NameUnresolved", "dns-server")
	w.resolver.rcode.Store(dns.RcodeSuccess)
	before := w.serve(spec)
	for _, rcode := range []int32{dns.RcodeServerFailure, dns.RcodeNameError, dns.RcodeRefused} {
		w.resolver.rcode.Store(rcode)
		out := w.refresh(spec)
		equal(t, "addresses", ips(out), ips(before))
		w.warned(out, before.Hostname, "does not resolve")
	}

	// With Refresh, no error and the same hostname, the orchestrator keeps the addresses that it has.
	w.restart()
	spec.Targets = append(spec.Targets, w.node("b", zoneB, 30080))
	out := w.serve(spec)
	equal(t, "after a restart", []any{len(out.Addresses), out.Refresh, out.Hostname, out.Targets},
		[]any{0, before.Refresh, before.Hostname, 2})
	w.resolver.rcode.Store(dns.RcodeSuccess)
	out = w.refresh(spec)
	equal(t, "addresses", ips(out), ips(before))
	equal(t, "warnings", out.Warnings, nil)
}

func TestARemadeClassicLosesItsOldAddresses(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	w.serve(spec)
	old := w.settle(spec)
	w.do("ClassicDeleteLoadBalancer", "LoadBalancerName="+spec.ID)
	finish := w.Inject(sim.Fault{Kind: sim.ActionHangs})
	spec.Routine = true
	out, err := w.driver.Ensure(t.Context(), *spec)
	equal(t, "a refresh finds it gone", err != nil && out.Hostname != old.Hostname && out.Refresh > 0, true)
	equal(t, "addresses", out.Addresses, nil)

	_, _ = w.once(spec)
	w.ResetRequests()
	_, err = w.once(spec)
	equal(t, "error", err.Error(), "waiting for the balancer's name to resolve")
	equal(t, "requests while waiting", w.operations(), nil)
	finish()
	w.WaitReply(url(w.serve(spec), "http", 80), "a")
}
