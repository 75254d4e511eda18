package settings

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const sourceRangesField = "spec.loadBalancerSourceRanges"

func (s *Service) portableDemands(svc *corev1.Service) []providers.Demand {
	var demands []providers.Demand
	if v, ok := internal.Lookup(s.portable); ok {
		demands = append(demands, providers.Demand{Key: internal.Key, Internal: &v})
	}
	ranges := providers.Demand{Key: sourceRanges.Key, SourceRanges: sourceRanges.Get(s.portable)}
	if field := svc.Spec.LoadBalancerSourceRanges; len(field) > 0 {
		parsed, err := providers.List(providers.CIDR()).Parse(strings.Join(field, ","))
		if err != nil {
			s.fault(providers.ReasonInvalidAnnotation, "%s: %v", sourceRangesField, err)
		}
		ranges = providers.Demand{Key: sourceRangesField, SourceRanges: parsed}
	}
	return append(demands, ranges, s.proxyDemand())
}

func (s *Service) proxyDemand() providers.Demand {
	d := providers.Demand{Key: proxyProtocol.Key, ProxyProtocol: map[int32]v1alpha1.ProxyProtocol{}}
	listed := proxyProtocol.Get(s.portable)
	if len(listed) > 0 {
		// The list also says which ports get no header, so a cloud's switch for all ports contradicts it.
		for _, p := range s.Common.Ports {
			d.ProxyProtocol[p.Port] = v1alpha1.NoProxyProtocol
		}
	}
	for _, name := range listed {
		found := false
		for _, p := range s.Common.Ports {
			if p.Protocol == corev1.ProtocolTCP && refersTo(name, p) {
				d.ProxyProtocol[p.Port], found = proxyVersion.Get(s.portable), true
			}
		}
		if !found {
			s.fault(providers.ReasonInvalidAnnotation,
				"%s: bad value %q: the Service has no such TCP port; want a TCP port's number or name, or *",
				d.Key, name)
		}
	}
	return d
}

// merge combines the annotations' demands into the common settings. If two contradict each
// other, the Service is refused and the settings take the narrower one, so that a running
// balancer is not left open.
func (s *Service) merge(demands []providers.Demand, internalByDefault bool) {
	// An invalid annotation may have asked for a public Service. Do not apply an internal
	// default then, as it would look like an edit that restricts access.
	s.Common.Internal = internalByDefault && len(s.Faults) == 0
	var exposureKey, rangesKey string
	for _, d := range demands {
		switch {
		case d.Internal == nil:
		case exposureKey == "":
			exposureKey, s.Common.Internal = d.Key, *d.Internal
		case s.Common.Internal != *d.Internal:
			s.conflict(exposureKey, d.Key, "whether the Service is internal")
			s.Common.Internal = true
		}
		switch ranges := sortedStrings(d.SourceRanges); {
		case len(ranges) == 0 || s.admitsEveryone(ranges):
		case rangesKey == "":
			rangesKey, s.Common.SourceRanges = d.Key, ranges
		case !slices.Equal(ranges, s.Common.SourceRanges):
			s.conflict(rangesKey, d.Key, "which clients get in")
		}
		s.Common.DeniedRanges = append(s.Common.DeniedRanges, sortedStrings(d.DeniedRanges)...)
	}
	slices.Sort(s.Common.DeniedRanges)
	s.Common.DeniedRanges = slices.Compact(s.Common.DeniedRanges)
	for i := range s.Common.Ports {
		if p := &s.Common.Ports[i]; p.Protocol == corev1.ProtocolTCP {
			s.mergePort(p, demands)
		}
	}
}

func (s *Service) mergePort(p *v1alpha1.Port, demands []providers.Demand) {
	key := ""
	for _, d := range demands {
		if slices.Contains(d.TerminateTLS, p.Port) {
			p.TerminateTLS, s.TLSKey = true, d.Key
		}
		switch version, ok := d.ProxyProtocol[p.Port]; {
		case !ok:
		case key == "":
			key, p.ProxyProtocol = d.Key, version
		case version != p.ProxyProtocol:
			s.conflict(key, d.Key, "the PROXY protocol of port "+strconv.Itoa(int(p.Port)))
		}
	}
	if p.ProxyProtocol != v1alpha1.NoProxyProtocol {
		s.ProxyKey = key
	}
}

// admitsEveryone spots the "0.0.0.0/0" that many charts write to mean no limit.
func (s *Service) admitsEveryone(ranges []string) bool {
	if !slices.Contains(ranges, "0.0.0.0/0") {
		return false
	}
	hasIPv6 := slices.Contains(s.Common.Families, corev1.IPv6Protocol) ||
		slices.ContainsFunc(ranges, func(r string) bool { return strings.Contains(r, ":") })
	return !hasIPv6 || slices.Contains(ranges, "::/0")
}

func (s *Service) conflict(a, b, about string) {
	s.fault(ReasonConflict, "%s and %s disagree on %s; remove one or make them agree", a, b, about)
}

func sortedStrings(prefixes []netip.Prefix) []string {
	var texts []string
	for _, p := range prefixes {
		texts = append(texts, p.String())
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// Prefixes reads stored ranges. One that does not parse stays in the list as
// an invalid Prefix, which matches nothing: dropping it could empty an access
// list and so let everyone in.
func Prefixes(texts []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range texts {
		p, _ := netip.ParsePrefix(text)
		prefixes = append(prefixes, p)
	}
	return prefixes
}

// Narrower reports whether want blocks a client that have allows.
func Narrower(want, have v1alpha1.Access) bool {
	if want.Internal && !have.Internal || want.Firewalled && !have.Firewalled {
		return true
	}
	if len(want.SourceRanges) > 0 && (len(have.SourceRanges) == 0 || !within(have.SourceRanges, want.SourceRanges)) {
		return true
	}
	return !within(want.DeniedRanges, have.DeniedRanges)
}

func within(inner, outer []string) bool {
	wide := Prefixes(outer)
	for _, p := range Prefixes(inner) {
		contains := func(w netip.Prefix) bool { return w.Bits() <= p.Bits() && w.Contains(p.Addr()) }
		if !slices.ContainsFunc(wide, contains) {
			return false
		}
	}
	return true
}
