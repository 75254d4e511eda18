// Package records computes the address records of a Service's names from plain values.
package records

import (
	"net/netip"
	"slices"
)

// Set is the address records of one name.
type Set struct {
	// Name is in lower case, with no final dot.
	Name string
	TTL  uint32
	// Shares are the possible answers. Each answer is one of those that have the
	// family asked for, picked by weight.
	Shares []Share
	// Published is every address that the name may answer with as health changes: those in Shares, the standbys and
	// those that are down.
	Published []netip.Addr
	// Regions is set for a name that steers clients to their nearest region. Shares is then for the clients that
	// cannot be placed.
	Regions []Region
	// Unhealthy is set when no region is healthy, so that every client gets all.
	Unhealthy bool
}

// Share is one possible answer.
type Share struct {
	// Weight is at least 1.
	Weight uint32
	Addrs  []netip.Addr
}

// Flat returns the addresses of all shares, sorted, for servers that know no
// weights.
func (s Set) Flat() []netip.Addr {
	var addrs []netip.Addr
	for _, share := range s.Shares {
		addrs = append(addrs, share.Addrs...)
	}
	return sorted(addrs)
}

// Equal reports whether two sets give the same answers.
func (s Set) Equal(o Set) bool {
	return s.Name == o.Name && s.TTL == o.TTL && slices.Equal(s.Published, o.Published) &&
		(s.Unhealthy == o.Unhealthy || len(s.Regions) == 0) && slices.EqualFunc(s.Regions, o.Regions, Region.equal) &&
		slices.EqualFunc(s.Shares, o.Shares, func(a, b Share) bool {
			return a.Weight == b.Weight && slices.Equal(a.Addrs, b.Addrs)
		})
}

// Static returns a set that always answers with all of addrs.
func Static(name string, ttl uint32, addrs []netip.Addr) Set {
	addrs = sorted(slices.Clone(addrs))
	return Set{Name: name, TTL: ttl, Shares: []Share{{Weight: 1, Addrs: addrs}}, Published: addrs}
}

// Overlap reports whether a and b have an address in common.
func Overlap(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(addr netip.Addr) bool { return slices.Contains(b, addr) })
}

func sorted(addrs []netip.Addr) []netip.Addr {
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}
