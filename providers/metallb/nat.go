package metallb

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/exposure"
)

// mapping is one-to-one NAT between two networks of one size.
type mapping struct{ inside, outside netip.Prefix }

type nat []mapping

var mappings = providers.List(providers.Kind[mapping]{
	Name:   "inside=outside, both an address or a CIDR of one size",
	Parse:  parseMapping,
	Format: func(m mapping) string { return m.inside.String() + "=" + m.outside.String() },
})

var natKind = providers.Kind[nat]{
	Name:   mappings.Name,
	Format: func(n nat) string { return mappings.Format(n) },
	Parse: func(s string) (nat, error) {
		all, err := mappings.Parse(s)
		for i, m := range all {
			for _, earlier := range all[:i] {
				if m.inside.Overlaps(earlier.inside) || m.outside.Overlaps(earlier.outside) {
					return nil, fmt.Errorf("the mappings of %s and %s overlap", earlier.inside, m.inside)
				}
			}
		}
		return all, err
	},
}

func parseMapping(s string) (m mapping, err error) {
	inside, outside, ok := strings.Cut(s, "=")
	if !ok {
		return m, errors.New("not inside=outside")
	}
	if m.inside, err = providers.CIDR().Parse(strings.TrimSpace(inside)); err != nil {
		return m, err
	}
	if m.outside, err = providers.CIDR().Parse(strings.TrimSpace(outside)); err != nil {
		return m, err
	}
	switch {
	case m.inside.Addr().Is4() != m.outside.Addr().Is4() || m.inside.Bits() != m.outside.Bits():
		return m, errors.New("the two sides differ in family or size")
	case !exposure.Public(m.outside.Addr()):
		return m, errors.New("the outside is not public")
	}
	return m, nil
}

// toOutside returns the address on which the outside world reaches ip.
func (n nat) toOutside(ip netip.Addr) netip.Addr {
	for _, m := range n {
		if m.inside.Contains(ip) {
			return withNetwork(ip, m.outside)
		}
	}
	return ip
}

// toInside is the inverse of outward.
func (n nat) toInside(ip netip.Addr) netip.Addr {
	for _, m := range n {
		if m.outside.Contains(ip) {
			return withNetwork(ip, m.inside)
		}
	}
	return ip
}

// withNetwork puts the host bits of ip into another network.
func withNetwork(ip netip.Addr, network netip.Prefix) netip.Addr {
	from := netip.PrefixFrom(ip, network.Bits()).Masked().Addr().AsSlice()
	bytes := network.Addr().AsSlice()
	for i, b := range ip.AsSlice() {
		bytes[i] |= b ^ from[i]
	}
	moved, _ := netip.AddrFromSlice(bytes)
	return moved
}
