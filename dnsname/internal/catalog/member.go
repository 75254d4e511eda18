package catalog

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// member is what DNS needs of one RegionalBalancer.
type member struct {
	balancer records.Member
	// probe is complete except for Addr. Its Protocol is empty if the balancer is not probed.
	probe               probe.Target
	port                uint16
	internal, published bool
	// object is set only by Members.
	object *v1alpha1.RegionalBalancer
}

func (m member) target(addr netip.Addr) probe.Target {
	t := m.probe
	t.Addr = netip.AddrPortFrom(addr, m.port)
	return t
}

func read(rb *v1alpha1.RegionalBalancer, skipVIPs bool) member {
	dns := rb.Spec.DNS
	m := member{balancer: records.Member{
		Provider:    strings.ToLower(rb.Spec.Provider),
		Region:      strings.ToLower(rb.Spec.Region),
		Serving:     rb.Status.HealthyTargets > 0 && !rb.Status.NoBackends,
		TTL:         uint32(max(dns.TTL, 0)),
		Weight:      dns.Weight,
		Priority:    dns.Priority,
		DrainRank:   rb.Status.Drain.Rank(),
		Nearest:     dns.Nearest,
		AAAAFromAll: dns.AAAAFromAll,
	}}
	if at, err := regions.ParseCoordinates(dns.Coordinates); err == nil {
		m.balancer.At = geo.At(at.Latitude, at.Longitude)
	}
	m.internal = rb.Status.Applied != nil && rb.Status.Applied.Internal
	for _, a := range rb.Status.Addresses {
		addr, err := netip.ParseAddr(a.IP)
		if addr = addr.Unmap(); err == nil && addr.Zone() == "" && !addr.IsUnspecified() {
			m.balancer.Addresses = append(m.balancer.Addresses, records.Address{Addr: addr})
		}
	}
	m.published = dns.Hostname != "" && rb.Status.Phase.InDNS() && len(m.balancer.Addresses) > 0
	skip := !m.published || skipVIPs && rb.Status.Addresses[0].Mode == corev1.LoadBalancerIPModeVIP
	if p := dns.Probe; p != nil && !skip {
		m.probe = probe.Target{Protocol: p.Protocol, Host: p.Host, Path: p.Path}
		m.probe.Region, m.port = m.balancer.Provider+"/"+m.balancer.Region, uint16(p.Port)
		if p.Host == "" {
			m.probe.Host = dns.Hostname
		}
	}
	return m
}

// oneExposure leaves out the internal balancers of a Service that also has public ones, as it does while its exposure
// changes. A private address in a public answer would be cached for a whole TTL.
func oneExposure(members []member) []member {
	if slices.ContainsFunc(members, func(m member) bool { return !m.internal }) {
		return slices.DeleteFunc(members, func(m member) bool { return m.internal })
	}
	return members
}
