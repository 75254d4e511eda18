package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// ReasonPortLeftOut is the reason of the warning that a region does not serve an optional port.
const ReasonPortLeftOut = "PortLeftOut"

// fitted is a driver's verdict on settings, without the optional ports that it cannot serve.
type fitted struct {
	providers.Assessment
	settings v1alpha1.Settings
	leftOut  []refusedPort
}

type refusedPort struct {
	v1alpha1.Port
	cause providers.Problem
}

// fit assesses the settings, and leaves out the optional ports that the driver refuses. It never leaves out all ports.
//
// A driver does not say which port it refuses, and may refuse only a combination, such as too many ports. So fit starts
// from the required ports, and adds each optional one that brings no further refusal.
func (d *decider) fit(
	q request, account *accounts.Account, s v1alpha1.Settings, optional func(v1alpha1.Port) bool,
) fitted {
	whole := fitted{Assessment: d.assess(q, account, s), settings: s}
	if len(whole.Refusals) == 0 || !slices.ContainsFunc(s.Ports, optional) {
		return whole
	}
	without := func(out []v1alpha1.Port) fitted {
		less := s
		less.Ports = slices.DeleteFunc(slices.Clone(s.Ports),
			func(p v1alpha1.Port) bool { return slices.Contains(out, p) })
		return fitted{Assessment: d.assess(q, account, less), settings: less}
	}
	out := slices.DeleteFunc(slices.Clone(s.Ports), func(p v1alpha1.Port) bool { return !optional(p) })
	best := without(out)
	var leftOut []refusedPort
	for _, p := range d.byPreference(q, out) {
		fewer := slices.DeleteFunc(slices.Clone(out), func(o v1alpha1.Port) bool { return o == p })
		with := without(fewer)
		if len(with.Refusals) <= len(best.Refusals) {
			best, out = with, fewer
			continue
		}
		i := slices.IndexFunc(with.Refusals, func(r providers.Problem) bool {
			return !slices.Contains(best.Refusals, r)
		})
		leftOut = append(leftOut, refusedPort{p, with.Refusals[max(i, 0)]})
	}
	if len(best.settings.Ports) == 0 {
		return whole
	}
	best.leftOut = leftOut
	return best
}

// byPreference orders optional ports for a region that cannot have them all. Those that it serves now come first, so
// that a new port never pushes one out. TCP comes next, since clients fall back to it.
func (d *decider) byPreference(q request, ports []v1alpha1.Port) []v1alpha1.Port {
	rank := func(p v1alpha1.Port) int {
		same := func(have v1alpha1.Port) bool { return have.Protocol == p.Protocol && have.Port == p.Port }
		serves := func(rb *v1alpha1.RegionalBalancer) bool { return slices.ContainsFunc(rb.Spec.Settings.Ports, same) }
		switch {
		case slices.ContainsFunc(d.present[q.Region], serves):
			return 0
		case p.Protocol == corev1.ProtocolTCP:
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(ports),
		func(a, b v1alpha1.Port) int { return cmp.Compare(rank(a), rank(b)) })
}

// notes says which ports are left out, and why.
func (f fitted) notes() (notes []providers.Problem) {
	for _, p := range f.leftOut {
		port := fmt.Sprintf("%s port %d", p.Protocol, p.Port.Port)
		if p.Name != "" {
			port += " (" + p.Name + ")"
		}
		notes = append(notes, providers.Problemf(ReasonPortLeftOut, "%s is left out, as %s allows: %s",
			port, settings.OptionalPortsKey, p.cause.Message))
	}
	return notes
}

// refusals returns f's refusals. If some ports alone are the cause of one, it also says how to do without them.
func (d *decider) refusals(q request, account *accounts.Account, f fitted) []providers.Problem {
	refusals := d.withKeys(q, account, f)
	if n := len(f.settings.Ports); n < 2 || n > settings.MaxOptionalPorts {
		return refusals
	}
	leftOut := d.fit(q, account, f.settings, func(v1alpha1.Port) bool { return true }).leftOut
	if len(leftOut) == 0 {
		return refusals
	}
	var refs []string
	for _, p := range leftOut {
		refs = append(refs, cmp.Or(p.Name, fmt.Sprint(p.Port.Port)))
	}
	refusals[max(slices.Index(f.Refusals, leftOut[0].cause), 0)].Message += fmt.Sprintf(
		"; to serve the other ports here, list %s in %s", Some(refs), settings.OptionalPortsKey)
	return refusals
}

// withKeys returns f's refusals, and names the annotation behind each that PROXY protocol or TLS termination causes.
// The driver cannot, since the annotation may be another cloud's.
func (d *decider) withKeys(q request, account *accounts.Account, f fitted) []providers.Problem {
	refusals := slices.Clone(f.Refusals)
	blame := func(key string, turnOff func(*v1alpha1.Port)) {
		if key == "" {
			return
		}
		plain := f.settings
		plain.Ports = slices.Clone(plain.Ports)
		for i := range plain.Ports {
			turnOff(&plain.Ports[i])
		}
		remain := d.assess(q, account, plain).Refusals
		for i, r := range f.Refusals {
			if !slices.Contains(remain, r) && !strings.Contains(r.Message, key) {
				refusals[i].Message += " (" + key + " asks for it)"
			}
		}
	}
	blame(d.service.ProxyKey, func(p *v1alpha1.Port) { p.ProxyProtocol = v1alpha1.NoProxyProtocol })
	blame(d.service.TLSKey, func(p *v1alpha1.Port) { p.TerminateTLS = false })
	return refusals
}

// probeServedPort moves the DNS probe off a port that the balancer does not serve, where it would always fail and
// so take the region out of the stable name.
func probeServedPort(spec *v1alpha1.RegionalBalancerSpec) {
	probe, ports := spec.DNS.Probe, spec.Settings.Ports
	tcp := func(p v1alpha1.Port) bool { return p.Protocol == corev1.ProtocolTCP }
	if probe == nil ||
		slices.ContainsFunc(ports, func(p v1alpha1.Port) bool { return tcp(p) && p.Port == probe.Port }) {
		return
	}
	spec.DNS.Probe = nil
	if i := slices.IndexFunc(ports, tcp); i >= 0 {
		spec.DNS.Probe = &v1alpha1.Probe{Protocol: "TCP", Port: ports[i].Port}
	}
}
