package gcp

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// Values that several resources share.
const (
	external = "EXTERNAL"
	internal = "INTERNAL"
	premium  = "PREMIUM"
	standard = "STANDARD"
	ipv4     = "IPV4"
	ipv6     = "IPV6"

	sharedVIP = "SHARED_LOADBALANCER_VIP"
	// ipv6Bits is the length of the range that a balancer gets in place of one IPv6 address.
	ipv6Bits = 96
)

// Address is a reserved regional address.
type Address struct {
	Meta
	LabelSet
	Address          string   `json:"address,omitempty"`
	PrefixLength     int      `json:"prefixLength,omitempty"`
	AddressType      string   `json:"addressType"`
	IPVersion        string   `json:"ipVersion,omitempty"`
	IPv6EndpointType string   `json:"ipv6EndpointType,omitempty"`
	NetworkTier      string   `json:"networkTier"`
	Purpose          string   `json:"purpose,omitempty"`
	Subnetwork       string   `json:"subnetwork,omitempty"`
	Status           string   `json:"status"`
	Users            []string `json:"users,omitempty"`
}

// MarshalJSON leaves out the value of an address that is still being reserved.
func (a *Address) MarshalJSON() ([]byte, error) {
	type plain Address
	shown := plain(*a)
	if a.creating() {
		shown.Address = ""
	}
	return json.Marshal(shown)
}

// VIP returns the address; for IPv6, the first of its range.
func (a *Address) VIP() netip.Addr { return firstAddress(a.Address) }

func firstAddress(text string) netip.Addr {
	text, _, _ = strings.Cut(text, "/")
	addr, _ := netip.ParseAddr(text)
	return addr
}

func (a *Address) prepare(c *Cloud) error {
	if err := cmp.Or(
		oneOf("addressType", &a.AddressType, external, internal),
		oneOf("ipVersion", &a.IPVersion, "", ipv4, ipv6),
		oneOf("ipv6EndpointType", &a.IPv6EndpointType, "", "NETLB", "VM"),
		oneOf("networkTier", &a.NetworkTier, premium, standard),
	); err != nil {
		return err
	}
	isInternal, is6 := a.AddressType == internal, a.IPVersion == ipv6
	purposes, bits := []string{""}, 0
	if isInternal {
		purposes = []string{"GCE_ENDPOINT", sharedVIP}
	}
	if is6 {
		bits = ipv6Bits
	}
	subnet, err := c.subnetFor(&a.Meta, &a.Subnetwork, a.AddressType, a.NetworkTier, is6)
	if err := cmp.Or(err,
		oneOf("purpose", &a.Purpose, purposes...),
		between("prefixLength", &a.PrefixLength, bits, bits, bits),
		require((a.IPv6EndpointType != "") == (is6 && !isInternal), "ipv6EndpointType", a.IPv6EndpointType,
			"External IPv6 addresses, and only those, have an endpoint type."),
	); err != nil {
		return err
	}
	if a.Address == "" {
		addr, err := c.allocate(subnet, is6)
		a.Address = addr.String()
		return err
	}
	return a.checkChosen(c, subnet)
}

// checkChosen accepts a free internal address, or the ephemeral address of a forwarding rule.
func (a *Address) checkChosen(c *Cloud, subnet *Subnetwork) error {
	addr, err := netip.ParseAddr(a.Address)
	if err != nil || addr.Is6() != (a.IPVersion == ipv6) || c.reserved(addr) != nil {
		return invalid("resource.address", a.Address, "Specified IP address is invalid or already reserved.")
	}
	a.Address = addr.String()
	if holders := c.rulesAt(addr); len(holders) > 0 {
		rule := holders[0]
		return require(rule.scope == a.scope && rule.LoadBalancingScheme == a.AddressType &&
			rule.NetworkTier == a.NetworkTier, "address", addr, "The address is of another scope, type or tier.")
	}
	return require(c.isFree(subnet, addr), "address", addr,
		"Specified IP address is not allocated to the project or does not belong to the specified scope.")
}

// subnetFor checks the subnet of an address or a rule. External IPv4 has none, which gives nil.
func (c *Cloud) subnetFor(m *Meta, ref *string, access, tier string, is6 bool) (*Subnetwork, error) {
	if access == external && !is6 {
		return nil, require(*ref == "", "subnetwork", *ref, "An external IPv4 address has no subnetwork.")
	}
	subnet, err := resolve[*Subnetwork](c, m, "subnetwork", ref)
	if err != nil {
		return nil, err
	}
	return subnet, cmp.Or(
		require(tier == premium, "networkTier", tier, "Internal and IPv6 addresses are always PREMIUM."),
		require(!is6 || subnet.IPv6AccessType == access, "subnetwork", *ref,
			"The subnetwork must have IPv6 with access type "+access+"."),
	)
}

func (c *Cloud) allocate(subnet *Subnetwork, is6 bool) (netip.Addr, error) {
	if subnet != nil && !is6 {
		return c.allocateIn(subnet)
	}
	family := sim.IPv4
	if is6 {
		family = sim.IPv6
	}
	given, err := c.world.Network().Allocate(family)
	if err != nil {
		return given, err
	}
	addr := given
	if is6 {
		bytes := given.As16()
		bytes[8], bytes[15] = 0x80, 0
		addr = netip.AddrFrom16(bytes)
	}
	c.allocated[addr] = given
	return addr, nil
}

// allocateIn starts high in the range, away from servers and other clouds' balancers, and goes
// round it before it gives out an address again.
func (c *Cloud) allocateIn(subnet *Subnetwork) (netip.Addr, error) {
	prefix := subnet.prefix()
	size, first := 1<<(32-prefix.Bits()), binary.BigEndian.Uint32(prefix.Addr().AsSlice())
	for range size {
		c.lastHost++
		addr, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, first+uint32((size/16*13+c.lastHost)%size)))
		if c.isFree(subnet, addr) {
			return addr, nil
		}
	}
	return netip.Addr{}, invalid("resource.subnetwork", subnet.SelfLink, "The IP space is exhausted.")
}

// isFree reports whether an internal address can be taken. A subnet keeps two at each end for itself.
func (c *Cloud) isFree(subnet *Subnetwork, addr netip.Addr) bool {
	return subnet != nil &&
		subnet.prefix().Contains(addr.Prev().Prev()) && subnet.prefix().Contains(addr.Next().Next()) &&
		c.reserved(addr) == nil && c.rulesAt(addr) == nil &&
		!slices.ContainsFunc(all[*Instance](c.resources), func(in *Instance) bool {
			return in.nic().NetworkIP == addr.String()
		})
}

// settleAddress works out the status of an address, and gives it back if nothing holds it.
func (c *Cloud) settleAddress(vip netip.Addr) {
	a, holders := c.reserved(vip), c.rulesAt(vip)
	if a != nil {
		a.Users, a.Status = nil, "RESERVED"
		for _, rule := range holders {
			a.Users, a.Status = append(a.Users, rule.SelfLink), "IN_USE"
		}
		if a.creating() {
			a.Status = "RESERVING"
		}
	} else if given, ok := c.allocated[vip]; ok && holders == nil {
		c.world.Network().Release(given)
		delete(c.allocated, vip)
	}
}
