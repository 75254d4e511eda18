package probe

import (
	"net/netip"
	"slices"
)

// Ranges says which addresses may be probed.
type Ranges struct {
	Public bool
	Others []netip.Prefix
}

// reserved lists ranges that are global unicast and not private, but in which no public balancer can be.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, VPN meshes
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's host services
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("192.0.2.0/24"),
	netip.MustParsePrefix("192.88.99.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("198.51.100.0/24"),
	netip.MustParsePrefix("203.0.113.0/24"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("2001::/23"), // Teredo, benchmarks
	netip.MustParsePrefix("2001:db8::/32"),
	netip.MustParsePrefix("2002::/16"), // 6to4 can wrap any IPv4 address
	netip.MustParsePrefix("3fff::/20"),
}

var globalIPv6 = netip.MustParsePrefix("2000::/3")

// Contains reports whether a may be probed.
func (r Ranges) Contains(a netip.Addr) bool {
	a = a.Unmap()
	holds := func(p netip.Prefix) bool { return p.Contains(a) }
	if slices.ContainsFunc(r.Others, holds) {
		return true
	}
	return r.Public && a.IsGlobalUnicast() && !a.IsPrivate() &&
		(a.Is4() || globalIPv6.Contains(a)) && !slices.ContainsFunc(reserved, holds)
}
