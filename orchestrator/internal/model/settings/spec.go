package settings

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Spec turns stored settings into a driver's spec, less its nodes and all that
// takes I/O to learn.
func Spec(owner providers.Owner, s v1alpha1.Settings) providers.Spec {
	return providers.Spec{
		Owner: owner, Policy: s.Policy, Ports: s.Ports, Selector: s.Selector,
		HealthCheckNodePort: s.HealthCheckNodePort, HealthCheck: s.HealthCheck,
		Internal: s.Internal, Families: s.Families,
		SourceRanges: Prefixes(s.SourceRanges), DeniedRanges: Prefixes(s.DeniedRanges),
		ClientAffinity: s.ClientAffinity, AffinitySeconds: s.AffinitySeconds, PublishNotReady: s.PublishNotReady,
		Options: s.Options, Addresses: s.Addresses, Adopt: s.Adopt,
	}
}

// Reading returns what stored settings' options mean.
func (c Cloud) Reading(s v1alpha1.Settings) providers.Reading {
	if len(s.Options) == 0 {
		return providers.Reading{}
	}
	// They were accepted once. That a port which they name has gone since must
	// not stop the targets from being kept current.
	reading, _ := c.Read(s.Options, slices.Clone(s.Ports))
	return reading
}

// Owner returns whose a RegionalBalancer's cloud balancer is, less the install.
func (c *Catalog) Owner(rb *v1alpha1.RegionalBalancer) providers.Owner {
	return providers.Owner{
		Cluster: c.Cluster, Namespace: rb.Namespace, Service: rb.Spec.Service, Region: rb.Spec.Region,
		Generation: cmp.Or(rb.Status.Generation, rb.Spec.Generation),
	}
}

// RegionOf returns a RegionalBalancer's region.
func RegionOf(rb *v1alpha1.RegionalBalancer) regions.Region {
	return regions.Region{Provider: rb.Spec.Provider, Name: rb.Spec.Region}
}

// Held describes a reservation as it is stored.
func Held(r providers.Reservation) v1alpha1.HeldAddress {
	held := v1alpha1.HeldAddress{Address: r.Prefix.String()}
	if r.Prefix.IsSingleIP() {
		held.Address = r.Prefix.Addr().String()
	}
	for _, name := range []string{r.ID, r.Name} {
		if name != "" && name != held.Address && !slices.Contains(held.Names, name) {
			held.Names = append(held.Names, name)
		}
	}
	return held
}

// Names reports whether text, as a Service or a grant lists it, means the
// address: by a name, as an address in it, or as a network around it.
func Names(text string, held v1alpha1.HeldAddress) bool {
	if text == held.Address || slices.ContainsFunc(held.Names, func(n string) bool { return strings.EqualFold(n, text) }) {
		return true
	}
	listed, own := parsePrefix(text), parsePrefix(held.Address)
	return listed.Overlaps(own)
}

func parsePrefix(text string) netip.Prefix {
	p, _ := providers.CIDR().Parse(text) // A name gives the invalid Prefix, which overlaps nothing.
	return p
}
