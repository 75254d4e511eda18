package gcp

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	anyProtocol  = "L3_DEFAULT"
	maxRulePorts = 5
)

// ForwardingRule sends the traffic for an address, a protocol and some ports to a backend service.
type ForwardingRule struct {
	Meta
	LabelSet
	IPAddress           string   `json:"IPAddress"`
	IPProtocol          string   `json:"IPProtocol"`
	IPVersion           string   `json:"ipVersion,omitempty"`
	Ports               []string `json:"ports,omitempty"`
	PortRange           string   `json:"portRange,omitempty"`
	AllPorts            bool     `json:"allPorts,omitempty"`
	LoadBalancingScheme string   `json:"loadBalancingScheme"`
	BackendService      string   `json:"backendService"`
	Network             string   `json:"network,omitempty"`
	Subnetwork          string   `json:"subnetwork,omitempty"`
	NetworkTier         string   `json:"networkTier"`
	AllowGlobalAccess   bool     `json:"allowGlobalAccess,omitempty"`
	Fingerprint         string   `json:"fingerprint"`
}

// VIP returns the rule's address; for IPv6, the first of its range.
func (f *ForwardingRule) VIP() netip.Addr { return firstAddress(f.IPAddress) }

// portSpan is a range of ports, ends included. The zero value stands for a malformed one.
type portSpan struct{ first, last int }

var everyPort = portSpan{1, 65535}

func parseSpan(text string) portSpan {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 16)
	last, err2 := strconv.ParseUint(to, 10, 16)
	if err1 != nil || err2 != nil || first > last {
		return portSpan{}
	}
	return portSpan{int(first), int(last)}
}

func covers(spans []portSpan, wanted portSpan) bool {
	return slices.ContainsFunc(spans, func(s portSpan) bool { return s.first <= wanted.last && wanted.first <= s.last })
}

func (f *ForwardingRule) spans() []portSpan {
	switch {
	case f.AllPorts:
		return []portSpan{everyPort}
	case f.PortRange != "":
		return []portSpan{parseSpan(f.PortRange)}
	}
	return lists.Map(f.Ports, parseSpan)
}

func (f *ForwardingRule) prepare(c *Cloud) error {
	if err := cmp.Or(
		oneOf("IPProtocol", &f.IPProtocol, "TCP", "UDP", anyProtocol),
		oneOf("ipVersion", &f.IPVersion, "", ipv4, ipv6),
		oneOf("loadBalancingScheme", &f.LoadBalancingScheme, external, internal),
		oneOf("networkTier", &f.NetworkTier, premium, standard),
		f.preparePorts(),
	); err != nil {
		return err
	}
	service, err := resolve[*BackendService](c, &f.Meta, "backendService", &f.BackendService)
	if err != nil {
		return err
	}
	subnet, err := c.subnetFor(&f.Meta, &f.Subnetwork, f.LoadBalancingScheme, f.NetworkTier, f.IPVersion == ipv6)
	if err := cmp.Or(err, f.fits(service)); err != nil {
		return err
	}
	if f.LoadBalancingScheme == internal {
		err = require((f.Network == "" || expand(f.scope.project, f.Network) == subnet.Network) &&
			cmp.Or(service.Network, subnet.Network) == subnet.Network, "network", f.Network,
			"The rule, its subnetwork and its backend service must be in one network.")
		f.Network = subnet.Network
	} else {
		err = cmp.Or(
			require(f.Network == "", "network", f.Network, "Only an internal rule has a network."),
			require(!f.AllowGlobalAccess, "allowGlobalAccess", true, "Only an internal rule has global access."),
		)
	}
	if err != nil {
		return err
	}
	return f.prepareAddress(c, subnet)
}

func (f *ForwardingRule) preparePorts() error {
	ways := lists.Without([]bool{len(f.Ports) > 0, f.PortRange != "", f.AllPorts}, false)
	spans := f.spans()
	if err := cmp.Or(
		require(len(ways) == 1, "ports", f.Ports, "Exactly one of ports, portRange and allPorts must be set."),
		require(len(f.Ports) <= maxRulePorts, "ports", f.Ports, "At most 5 ports may be given."),
		require(!strings.Contains(strings.Join(f.Ports, ""), "-"), "ports", f.Ports, "Ports must be single numbers."),
		require(!covers(spans, portSpan{}), "ports", f.Ports, "Ports must be 1 to 65535."),
		require(f.PortRange == "" || f.LoadBalancingScheme == external, "portRange", f.PortRange,
			"An internal rule takes ports or allPorts."),
		require(f.AllPorts || f.IPProtocol != anyProtocol, "allPorts", false, "L3_DEFAULT requires allPorts."),
	); err != nil {
		return err
	}
	if f.PortRange != "" {
		f.PortRange = fmt.Sprintf("%d-%d", spans[0].first, spans[0].last)
	}
	return nil
}

func (f *ForwardingRule) fits(s *BackendService) error {
	return cmp.Or(
		require(f.LoadBalancingScheme == s.LoadBalancingScheme, "loadBalancingScheme", f.LoadBalancingScheme,
			"The forwarding rule and the backend service must have the same scheme."),
		require(f.IPProtocol == s.Protocol || s.Protocol == "UNSPECIFIED", "IPProtocol", f.IPProtocol,
			"The forwarding rule's protocol must match the backend service's, "+s.Protocol+"."),
	)
}

// prepareAddress turns IPAddress, which may be empty, a value, a name or a URL, into a value.
func (f *ForwardingRule) prepareAddress(c *Cloud, subnet *Subnetwork) (err error) {
	vip := f.VIP()
	switch {
	case f.IPAddress == "":
		vip, err = c.allocate(subnet, f.IPVersion == ipv6)
	case vip.IsValid():
		err = f.mayUse(c, subnet, vip)
	default:
		ref := cmp.Or(expand(f.scope.project, f.IPAddress), f.scope.link(addresses.path, f.IPAddress))
		var a *Address
		if a, err = resolve[*Address](c, &f.Meta, "IPAddress", &ref); err == nil {
			vip = a.VIP()
			err = f.mayUse(c, subnet, vip)
		}
	}
	if f.IPAddress = vip.String(); vip.Is6() {
		// The API writes out the zeros here, unlike in the address resource.
		groups := lists.Map(strings.Split(vip.StringExpanded(), ":"), func(group string) string {
			return cmp.Or(strings.TrimLeft(group, "0"), "0")
		})
		f.IPAddress = fmt.Sprintf("%s/%d", strings.Join(groups, ":"), ipv6Bits)
	}
	return err
}

func (f *ForwardingRule) mayUse(c *Cloud, subnet *Subnetwork, vip netip.Addr) error {
	check := func(ok bool, why string) error { return require(ok, "IPAddress", f.IPAddress, why) }
	holders, a := c.rulesAt(vip), c.reserved(vip)
	others := lists.Filter(holders, func(other *ForwardingRule) bool { return other.SelfLink != f.SelfLink })
	if err := check(vip.Is6() == (f.IPVersion == ipv6), "The address does not match ipVersion."); err != nil {
		return err
	}
	if a == nil {
		// An update keeps the rule's own ephemeral address.
		return check(len(others) < len(holders) || c.isFree(subnet, vip),
			"The specified IP address is in use, or was not found in this region.")
	}
	if a.running != nil && a.running.exclusive() {
		return notReady(a.SelfLink)
	}
	conflict := slices.ContainsFunc(others, func(other *ForwardingRule) bool {
		return other.IPProtocol == f.IPProtocol &&
			slices.ContainsFunc(f.spans(), func(s portSpan) bool { return covers(other.spans(), s) })
	})
	return cmp.Or(
		check(a.scope == f.scope, "The specified IP address was not found in this region."),
		check(a.AddressType == f.LoadBalancingScheme && a.IPv6EndpointType != "VM", "The address is of another type."),
		check(a.NetworkTier == f.NetworkTier, "The network tier of the address must be that of the rule."),
		check(a.Subnetwork == f.Subnetwork, "The address is in another subnetwork."),
		check(!conflict && (len(others) == 0 || a.AddressType == external || a.Purpose == sharedVIP),
			"Specified IP address is in-use and would result in a conflict."),
	)
}

func (f *ForwardingRule) mayReplace(_ *Cloud, old Resource) error {
	rest, before := *f, old.(*ForwardingRule)
	rest.NetworkTier, rest.AllowGlobalAccess = before.NetworkTier, before.AllowGlobalAccess
	rest.Fingerprint = before.Fingerprint
	return require(slices.Equal(encode(&rest), encode(before)), "name", f.Name,
		"Only networkTier and allowGlobalAccess can be patched.")
}
