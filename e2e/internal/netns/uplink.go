package netns

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
)

// Every veth pair has the same link-local addresses, which are the next hops for both IP families.
// So a host can have any address, and no subnets need planning.
const (
	parentEnd = "fe80::1"
	hostEnd   = "fe80::2"
)

// The root namespace's own addresses. Balancers' connections come from them.
var (
	RootIPv4 = netip.MustParseAddr("192.168.255.1")
	RootIPv6 = netip.MustParseAddr("2001:db8:fffe::1")
)

var links atomic.Int64

func newLinkName() string { return fmt.Sprint("veth", links.Add(1)) }

// Host is a namespace whose eth0 and default routes lead to a parent.
type Host struct {
	*Namespace
	parent    *Namespace
	link      string // the parent's end
	addresses []netip.Addr
}

// NewHost makes a host that the parent routes to.
func NewHost(parent *Namespace, addresses ...netip.Addr) (*Host, error) {
	ns, err := New()
	if err != nil {
		return nil, err
	}
	h := &Host{Namespace: ns, parent: parent, link: newLinkName()}
	if err := h.connect(addresses); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Host) connect(addresses []netip.Addr) error {
	if err := Link(h.parent, h.link, h.Namespace, "eth0"); err != nil {
		return err
	}
	return errors.Join(
		h.parent.IP("address add "+parentEnd+"/64 dev "+h.link),
		h.IP("address add "+hostEnd+"/64 dev eth0",
			"route add 0.0.0.0/0 via inet6 "+parentEnd+" dev eth0", "route add ::/0 via "+parentEnd+" dev eth0"),
		h.setAddresses(addresses),
	)
}

func (h *Host) setAddresses(addresses []netip.Addr) error {
	added, removed := without(addresses, h.addresses), without(h.addresses, addresses)
	if len(added)+len(removed) == 0 {
		return nil
	}
	// Adding comes first: an interface that loses its last IPv4 address loses its routes.
	err := h.IP(slices.Concat(each("address replace %s dev eth0", added), each("address del %s dev eth0", removed))...)
	if err != nil {
		return err
	}
	h.addresses = addresses
	h.unroute(removed)
	return h.Route(added...)
}

// Route makes the parent send more addresses to this host.
func (h *Host) Route(addresses ...netip.Addr) error {
	commands := each("route replace %s via inet6 "+hostEnd+" dev "+h.link, addresses)
	if h.parent.file == nil {
		// Without this the root would send from any balancer's address.
		for i, a := range addresses {
			source := RootIPv6
			if a.Is4() {
				source = RootIPv4
			}
			commands[i] += " src " + source.String()
		}
	}
	return h.parent.IP(commands...)
}

func (h *Host) unroute(addresses []netip.Addr) {
	if len(addresses) > 0 {
		_ = h.parent.IP(each("route del %s dev "+h.link, addresses)...) // the link may be gone, and its routes with it
	}
}

// Close deletes the veth pair at once, and releases the namespace.
func (h *Host) Close() error {
	_ = h.parent.IP("link del dev " + h.link) // the parent may be gone, and the link with it
	return h.Namespace.Close()
}

func each(format string, addresses []netip.Addr) (commands []string) {
	for _, a := range addresses {
		commands = append(commands, fmt.Sprintf(format, netip.PrefixFrom(a, a.BitLen())))
	}
	return commands
}

func without(list, unwanted []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(list), func(a netip.Addr) bool { return slices.Contains(unwanted, a) })
}
