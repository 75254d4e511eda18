package netns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// The ranges of balancers' addresses.
var (
	BalancersIPv4 = netip.MustParsePrefix("198.19.0.0/16")
	BalancersIPv6 = netip.MustParsePrefix("2001:db8:100::/48")
)

// inUse allows one Network at a time, since they would share the root namespace.
var inUse = make(chan struct{}, 1)

// Network is a [sim.Network] in the root namespace. Balancers listen on their
// own addresses and ports, where clients, nodes and Pods all reach them.
type Network struct {
	// Nodes takes passthrough connections. Set it before any balancer has a target.
	Nodes *Runtime

	mu        sync.Mutex
	allocated map[sim.Family]int
	local     map[netip.Addr]bool
}

// NewNetwork waits until no other Network of this process is open.
func NewNetwork(ctx context.Context) (*Network, error) {
	select {
	case inUse <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	n := &Network{allocated: map[sim.Family]int{}, local: map[netip.Addr]bool{}}
	if err := errors.Join(n.makeLocal(RootIPv4), n.makeLocal(RootIPv6)); err != nil {
		<-inUse
		return nil, err
	}
	return n, nil
}

// Close takes every address away.
func (n *Network) Close() error {
	defer func() { <-inUse }()
	return Root().IP("address flush dev lo scope global")
}

// Allocate implements [sim.Network]. No address is given out twice.
func (n *Network) Allocate(family sim.Family) (netip.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := n.allocated[family]
	if i >= 256*254 {
		return netip.Addr{}, errors.New("all balancer addresses have been used")
	}
	n.allocated[family]++
	bytes, at := BalancersIPv4.Addr().AsSlice(), 2
	if family == sim.IPv6 {
		bytes, at = BalancersIPv6.Addr().Next().AsSlice(), 6
	}
	bytes[at], bytes[at+1] = byte(i/254), byte(i%254+1)
	addr, _ := netip.AddrFromSlice(bytes)
	return addr, nil
}

// Release implements [sim.Network]. The address stays, and refuses connections.
func (n *Network) Release(netip.Addr) {}

func (n *Network) makeLocal(addr netip.Addr) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.local[addr] {
		return nil
	}
	format := "address replace %s dev lo"
	if addr.Is6() {
		format += " nodad" // or it could not be bound at once
	}
	err := Root().IP(each(format, []netip.Addr{addr})...)
	n.local[addr] = err == nil
	return err
}

// ListenTCP implements [sim.Network].
func (n *Network) ListenTCP(addr netip.AddrPort) (net.Listener, error) {
	if err := n.makeLocal(addr.Addr()); err != nil {
		return nil, err
	}
	return net.Listen("tcp", addr.String())
}

// ListenUDP implements [sim.Network].
func (n *Network) ListenUDP(addr netip.AddrPort) (net.PacketConn, error) {
	if err := n.makeLocal(addr.Addr()); err != nil {
		return nil, err
	}
	return net.ListenPacket("udp", addr.String())
}

// Dial implements [sim.Network].
func (n *Network) Dial(ctx context.Context, network string, to sim.Destination) (net.Conn, error) {
	if to.VIP.IsValid() {
		return n.Nodes.passThrough(ctx, network, to)
	}
	return Root().Dial(ctx, network, to.String())
}
