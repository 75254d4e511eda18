package settings

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// InRegion reports whether the Service's annotations allow a region.
func (s *Service) InRegion(r regions.Region) bool {
	covers := func(scope Scope) bool { return scope.Covers(r) }
	if slices.ContainsFunc(s.not, covers) || len(s.only) > 0 && !slices.ContainsFunc(s.only, covers) {
		return false
	}
	in := s.Clouds[r.Provider].InRegion
	return in == nil || in(r.Name)
}

// UnmatchedScopes returns the scopes in the Service's annotations that match neither a
// known region nor a provider. They are probably typos.
func (s *Service) UnmatchedScopes(known []regions.Region) []string {
	scopes := slices.Concat(s.only, s.not)
	for _, v := range slices.Concat(addresses.Get(s.portable), adopt.Get(s.portable)) {
		scopes = append(scopes, v.Scope)
	}
	for _, v := range slices.Concat(dnsWeights.Get(s.portable), dnsPriorities.Get(s.portable)) {
		scopes = append(scopes, v.Scope)
	}
	var unmatched []string
	for _, scope := range scopes {
		_, provider := s.catalog.Clouds[string(scope)]
		if scope != "" && !provider && !slices.ContainsFunc(known, scope.Covers) {
			unmatched = append(unmatched, string(scope))
		}
	}
	slices.Sort(unmatched)
	return slices.Compact(unmatched)
}

// Selectors returns the node selectors of the providers that have one.
func (s *Service) Selectors() map[string]labels.Selector {
	selectors := map[string]labels.Selector{}
	for name, c := range s.Clouds {
		if c.NodeSelector != nil {
			selectors[name] = c.NodeSelector
		}
	}
	return selectors
}

// For returns the Service's settings for one region, and any faults that make them
// unusable. soleProvider says that no other provider has an account, so an address listed
// without a provider must belong to this one.
func (s *Service) For(r regions.Region, soleProvider bool) (v1alpha1.Settings, []providers.Problem) {
	cloud := s.Clouds[r.Provider]
	settings := s.Common
	settings.Options = cloud.Options
	settings.Addresses = s.addressesFor(r, soleProvider)
	settings.Adopt = slices.Clone(cloud.Adopt)
	for _, a := range adopt.Get(s.portable) {
		if a.Scope.Covers(r) {
			settings.Adopt = append(settings.Adopt, a.Value)
		}
	}

	faults := slices.Concat(s.Faults, cloud.Faults)
	_, settings.Firewalled = s.firewalls[r.Provider]
	if len(s.firewalls) > 0 && !settings.Firewalled && len(settings.SourceRanges) == 0 {
		settings.Firewalled = true
		faults = append(faults, providers.Problemf(providers.ReasonUnsupportedSetting,
			"%s limits access with a list that %s cannot read; set %s too, or leave the region out with %s",
			strings.Join(slices.Sorted(maps.Values(s.firewalls)), " and "), r.Provider, sourceRangesField,
			notRegions.Key))
	}
	return settings, faults
}

func (s *Service) addressesFor(r regions.Region, soleProvider bool) []v1alpha1.AddressRequest {
	requests := slices.Clone(s.Clouds[r.Provider].Addresses)
	listed := addresses.Get(s.portable)
	if s.loadBalancerIP != "" {
		listed = append(listed, Scoped[string]{Value: s.loadBalancerIP})
	}
	for _, a := range listed {
		if a.Scope.Covers(r) &&
			!slices.ContainsFunc(requests, func(q v1alpha1.AddressRequest) bool { return q.Value == a.Value }) {
			requests = append(requests,
				v1alpha1.AddressRequest{Value: a.Value, Required: a.Scope != "" || soleProvider})
		}
	}
	return requests
}

// Listed returns every reserved address that the Service names, for any region.
func (s *Service) Listed() []string {
	var names []string
	for _, a := range addresses.Get(s.portable) {
		names = append(names, a.Value)
	}
	for _, c := range s.Clouds {
		for _, a := range c.Addresses {
			names = append(names, a.Value)
		}
	}
	if s.loadBalancerIP != "" {
		names = append(names, s.loadBalancerIP)
	}
	return names
}

// Faulty reports whether an annotation that affects the provider is invalid.
func (s *Service) Faulty(provider string) bool {
	return len(s.Faults) > 0 || len(s.Clouds[provider].Faults) > 0
}

// Disposal returns whether a provider's balancers are preserved, and its addresses
// released, when the Service is deleted.
func (s *Service) Disposal(provider string) (preserved, release bool) {
	cloud := s.Clouds[provider]
	return cloud.Preserve || preserve.Get(s.portable), cloud.ReleaseAddresses || releaseAddresses.Get(s.portable)
}

// DNS returns a region's DNS settings for the stable name.
func (s *Service) DNS(r regions.Region) v1alpha1.DNS {
	ttl, ok := dnsTTL.Lookup(s.portable)
	if !ok {
		ttl = s.catalog.TTL
	}
	dns := v1alpha1.DNS{
		Hostname: s.Hostname, TTL: int32(ttl / time.Second), Probe: s.probe,
		Priority: int32(pick(dnsPriorities.Get(s.portable), r, 0)),
	}
	if weights := dnsWeights.Get(s.portable); len(weights) > 0 {
		dns.Weight = new(int32(pick(weights, r, 1)))
	}
	dns.Nearest = s.Nearest()
	dns.AAAAFromAll = (dns.Nearest || dns.Weight != nil) && dnsAAAA.Get(s.portable) != "always"
	return dns
}

// Nearest reports whether clients are steered to their nearest region.
func (s *Service) Nearest() bool { return dnsRouting.Get(s.portable) == "nearest" }

func (s *Service) readProbe() {
	protocol, set := dnsProbe.Lookup(s.portable)
	// The DNS servers are seldom on the access list, so their probes would fail in every region.
	restricted := s.Common.Internal || len(s.Common.SourceRanges) > 0 || len(s.firewalls) > 0
	if protocol == "none" || !set && restricted {
		return
	}
	port, portSet := dnsProbePort.Lookup(s.portable)
	i := slices.IndexFunc(s.Common.Ports, func(p v1alpha1.Port) bool {
		return p.Protocol == corev1.ProtocolTCP && (!portSet || int(p.Port) == port)
	})
	switch {
	case i >= 0:
	case portSet:
		s.fault(providers.ReasonInvalidAnnotation, "%s: bad value \"%d\": want one of the Service's TCP ports",
			dnsProbePort.Key, port)
		return
	case set:
		s.fault(providers.ReasonInvalidAnnotation, "%s: bad value %q: the Service has no TCP port; want none",
			dnsProbe.Key, protocol)
		return
	default:
		return
	}
	s.probe = &v1alpha1.Probe{Protocol: "TCP", Port: s.Common.Ports[i].Port}
	if set && protocol != "tcp" {
		s.probe.Protocol = strings.ToUpper(protocol)
		s.probe.Path, s.probe.Host = dnsProbePath.Get(s.portable), dnsProbeHost.Get(s.portable)
	}
}
