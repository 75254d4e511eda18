package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

const (
	// claimPort stays bound on a block's first address, so that two processes never
	// choose the same block.
	claimPort = 19999
	// privilegedShift is added to a port that only root may bind, which gives a port that
	// is easy to guess.
	privilegedShift = 20000
	// hostsPerBlock leaves out x.x.0.x, and addresses that end in 0 or 255.
	hostsPerBlock = 255 * 254
)

// Loopback is a [Network] that needs no privileges. Balancers get IPv4
// addresses from a 127.x.0.0/16 block of its own and IPv6 addresses from
// 2001:db8::/32.
//
// A port below 1024 that cannot be bound moves up by 20000, so 80 becomes
// 20080. IPv6 and private addresses are served on a spare loopback port.
// [Loopback.Resolve] says where, and [Loopback.DialBalancer] goes there.
type Loopback struct {
	block    byte
	claim    io.Closer
	backends DialFunc

	mu        sync.Mutex
	next      map[Family]int
	allocated map[netip.Addr]bool
	bound     map[socket]netip.AddrPort // balancers
	routes    map[socket]netip.AddrPort // backends
}

type socket struct {
	network string
	addr    netip.AddrPort
}

// NewLoopback claims a random block. Backends without a [Loopback.Route] are
// dialled through backends, or refuse the connection if that is nil.
func NewLoopback(backends DialFunc) (*Loopback, error) {
	l := &Loopback{
		backends:  backends,
		next:      map[Family]int{},
		allocated: map[netip.Addr]bool{},
		bound:     map[socket]netip.AddrPort{},
		routes:    map[socket]netip.AddrPort{},
	}
	var err error
	for _, n := range rand.Perm(253) {
		l.block = byte(n + 2)
		addr := netip.AddrPortFrom(l.firstAddr(), claimPort)
		if l.claim, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)); err == nil {
			return l, nil
		}
	}
	return nil, fmt.Errorf("no block of 127.0.0.0/8 is free: %w", err)
}

// Close gives up the block.
func (l *Loopback) Close() error { return l.claim.Close() }

// Block is the range of the balancers' IPv4 addresses.
func (l *Loopback) Block() netip.Prefix { return netip.PrefixFrom(l.firstAddr(), 16).Masked() }

func (l *Loopback) firstAddr() netip.Addr { return netip.AddrFrom4([4]byte{127, l.block, 0, 1}) }

// Allocate implements [Network]. A released address is reused only after all the others,
// so a test can tell a new balancer from an old one.
func (l *Loopback) Allocate(family Family) (netip.Addr, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range hostsPerBlock {
		n := l.next[family]
		l.next[family] = (n + 1) % hostsPerBlock
		hi, lo := byte(n/254+1), byte(n%254+1)
		addr := netip.AddrFrom4([4]byte{127, l.block, hi, lo})
		if family == IPv6 {
			addr = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, l.block, hi, lo, 15: 1})
		}
		if !l.allocated[addr] {
			l.allocated[addr] = true
			return addr, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("all %d IPv%d addresses are in use", hostsPerBlock, family)
}

// Release implements [Network].
func (l *Loopback) Release(addr netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.allocated, addr)
}

// ListenTCP implements [Network].
func (l *Loopback) ListenTCP(addr netip.AddrPort) (net.Listener, error) {
	var ln *net.TCPListener
	unbind, err := l.bind(socket{"tcp", addr}, func(at netip.AddrPort) (_ net.Addr, err error) {
		if ln, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(at)); err != nil {
			return nil, err
		}
		return ln.Addr(), nil
	})
	if err != nil {
		return nil, err
	}
	return boundListener{ln, unbind}, nil
}

// ListenUDP implements [Network].
func (l *Loopback) ListenUDP(addr netip.AddrPort) (net.PacketConn, error) {
	var conn *net.UDPConn
	unbind, err := l.bind(socket{"udp", addr}, func(at netip.AddrPort) (_ net.Addr, err error) {
		if conn, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(at)); err != nil {
			return nil, err
		}
		return conn.LocalAddr(), nil
	})
	if err != nil {
		return nil, err
	}
	return boundPacketConn{conn, unbind}, nil
}

func (l *Loopback) bind(s socket, listen func(netip.AddrPort) (net.Addr, error)) (unbind func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, taken := l.bound[s]; taken {
		// Two private networks may use the same address.
		return nil, fmt.Errorf("%s is taken: %w", s.addr, ErrUnlistenable)
	}
	for _, at := range l.bindCandidates(s.addr) {
		var local net.Addr
		if local, err = listen(at); err == nil {
			l.bound[s] = addrPort(local)
			return sync.OnceFunc(func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.bound, s)
			}), nil
		}
	}
	return nil, err
}

// bindCandidates lists where a balancer's socket may be bound, best first.
func (l *Loopback) bindCandidates(addr netip.AddrPort) []netip.AddrPort {
	if !l.Block().Contains(addr.Addr()) {
		return []netip.AddrPort{netip.AddrPortFrom(l.firstAddr(), 0)}
	}
	places := []netip.AddrPort{addr}
	if addr.Port() < 1024 {
		places = append(places, netip.AddrPortFrom(addr.Addr(), addr.Port()+privilegedShift))
	}
	return append(places, netip.AddrPortFrom(addr.Addr(), 0))
}

// Resolve returns where a balancer's "tcp" or "udp" port is really bound.
func (l *Loopback) Resolve(network string, addr netip.AddrPort) (netip.AddrPort, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	local, ok := l.bound[socket{network, addr}]
	return local, ok
}

// DialBalancer connects as a client to a balancer's "host:port". It fits
// [net/http.Transport.DialContext].
func (l *Loopback) DialBalancer(ctx context.Context, network, address string) (net.Conn, error) {
	addr, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	local, ok := l.Resolve(network, addr)
	if !ok {
		return nil, refused(network, addr)
	}
	return new(net.Dialer).DialContext(ctx, network, local.String())
}

// Route sends connections for a backend address to a loopback listener, until remove is called.
func (l *Loopback) Route(network string, backend, local netip.AddrPort) (remove func()) {
	s := socket{network, backend}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.routes[s] = local
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.routes[s] == local {
			delete(l.routes, s)
		}
	}
}

// Dial implements [Network].
func (l *Loopback) Dial(ctx context.Context, network string, backend Destination) (net.Conn, error) {
	l.mu.Lock()
	local, routed := l.routes[socket{network, backend.AddrPort}]
	l.mu.Unlock()
	switch {
	case routed && !local.Addr().IsLoopback():
		return nil, errors.New("the route for " + backend.String() + " leaves loopback")
	case routed:
		return new(net.Dialer).DialContext(ctx, network, local.String())
	case l.backends != nil:
		return l.backends(ctx, network, backend)
	}
	return nil, refused(network, backend.AddrPort)
}

func refused(network string, addr netip.AddrPort) error {
	return fmt.Errorf("dial %s %s: %w", network, addr, syscall.ECONNREFUSED)
}

// addrPort returns the zero value for an address that is not IP, such as a pipe's.
func addrPort(a net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(a.String())
	return parsed
}

type boundListener struct {
	net.Listener
	unbind func()
}

func (b boundListener) Close() error {
	b.unbind()
	return b.Listener.Close()
}

type boundPacketConn struct {
	net.PacketConn
	unbind func()
}

func (b boundPacketConn) Close() error {
	b.unbind()
	return b.PacketConn.Close()
}
