package server

import (
	"net/netip"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
)

// Offsets in the client subnet option of RFC 7871, counted from its code.
const (
	subnetFamily  = 4
	subnetSource  = 6
	subnetScope   = 7
	subnetAddress = 8
)

// parseSubnet reads a client subnet option. The result is invalid if the option is malformed.
func parseSubnet(option []byte) netip.Prefix {
	if len(option) < subnetAddress || option[subnetScope] != 0 ||
		len(option[subnetAddress:]) != (int(option[subnetSource])+7)/8 {
		return netip.Prefix{}
	}
	var bytes [16]byte
	copy(bytes[:], option[subnetAddress:])
	addr, bits := netip.AddrFrom16(bytes), int(option[subnetSource])
	switch family := uint16At(option, subnetFamily); {
	case family == 1, family == 0 && bits == 0: // Some clients give no family when they opt out.
		addr = netip.AddrFrom4([4]byte(bytes[:4]))
	case family != 2:
		return netip.Prefix{}
	}
	if subnet := netip.PrefixFrom(addr, bits); subnet == subnet.Masked() {
		return subnet
	}
	return netip.Prefix{}
}

// readSubnet prepares the reply for a client subnet, and reports whether that is well formed.
func (z *Zone) readSubnet(r *reply, q *query) bool {
	subnet := parseSubnet(q.subnet)
	if !subnet.IsValid() || q.subnets > 1 {
		return false
	}
	r.subnet = q.subnet
	// With a length of 0 the client opts out, so its resolver's address counts, and the scope must be 0.
	if subnet.Bits() > 0 {
		r.client, r.scoped = subnet.Addr(), true
	}
	if q.wantsPublished && z.Locator.Ready() {
		r.scope = subnet.Bits()
	}
	return true
}

// steer returns the shares of the regions nearest to the client, and sets the reply's scope.
func (z *Zone) steer(r *reply, e *entry, f *family) shares {
	client, scope := z.Locator.Locate(r.client)
	if r.scoped {
		r.scope = scope
	}
	if client == (geo.Client{}) {
		r.counts.add(unplaced)
		return f.shares
	}
	r.counts.add(placed)
	is4 := f == &e.a
	near := e.set.Near(client, is4)
	known, ok := f.steered.Load(near)
	if !ok {
		known, _ = f.steered.LoadOrStore(near, packShares(e.set.Among(near), e.set.TTL, is4))
	}
	chosen, _ := known.(shares)
	return chosen
}
