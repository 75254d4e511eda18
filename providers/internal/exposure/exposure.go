// Package exposure tells public addresses from the rest.
package exposure

import (
	"net/netip"

	"github.com/spanlb/spanlb/providers"
)

var carrierGrade = netip.MustParsePrefix("100.64.0.0/10")

// Public reports whether an address may stand in a public Service's answer.
// The documentation ranges may.
func Public(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierGrade.Contains(ip)
}

// Reservation describes an address of a site. A private one is that site's
// alone, since another site may use the same range.
func Reservation(ip netip.Addr, site string) *providers.Reservation {
	r := &providers.Reservation{Prefix: netip.PrefixFrom(ip, ip.BitLen()), Region: site}
	if !Public(ip) {
		r.Network = site
	}
	return r
}
