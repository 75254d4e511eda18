package sim

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

// Family is an IP version.
type Family int

// The IP versions.
const (
	IPv4 Family = 4
	IPv6 Family = 6
)

// ErrUnlistenable means that a network cannot receive traffic for an address. The
// balancer keeps the address, but serves only on its other addresses.
var ErrUnlistenable = errors.New("this network cannot listen on the address")

// Network connects balancers to their clients and backends. Nothing it does
// may reach beyond loopback or its own network namespaces.
type Network interface {
	// Allocate returns an unused balancer address. An IPv6 address is the
	// first host of a /64 of its own.
	Allocate(Family) (netip.Addr, error)
	// Release gives back an allocated address.
	Release(netip.Addr)
	// ListenTCP and ListenUDP receive what clients send to addr; the socket
	// itself may be bound elsewhere. An internal balancer's address may be a
	// private one that did not come from Allocate. Both may return
	// [ErrUnlistenable].
	ListenTCP(addr netip.AddrPort) (net.Listener, error)
	ListenUDP(addr netip.AddrPort) (net.PacketConn, error)
	// Dial connects over "tcp" or "udp" to the listener that simulates a node's or a
	// Pod's address and port.
	Dial(ctx context.Context, network string, to Destination) (net.Conn, error)
}

// Destination is where a balancer sends a connection.
type Destination struct {
	netip.AddrPort
	// VIP is as in [Target].
	VIP netip.Addr
}

// DialFunc is the signature of [Network.Dial].
type DialFunc func(ctx context.Context, network string, to Destination) (net.Conn, error)
