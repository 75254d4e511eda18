package sim

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
)

// Plane is the data plane of one balancer: its listeners, health checks and connections.
// It is safe for concurrent use, and a simulator may call it while holding its own lock.
type Plane struct {
	world            *World
	provider, region string

	mu     sync.Mutex
	closed bool
	ports  map[portKey]*port
}

type portKey struct {
	udp    bool
	number int
}

// NewPlane returns a plane with no listeners.
func (w *World) NewPlane(provider, region string) *Plane {
	p := &Plane{world: w, provider: provider, region: region, ports: map[portKey]*port{}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.planes[p] = struct{}{}
	return p
}

// Configure makes the plane serve exactly these listeners on exactly these
// addresses. A listener that stays keeps its sockets, health and open
// connections; one that is removed has its connections closed. With no address,
// checks still run. The plane keeps the listeners' slices, so do not change them
// afterwards.
//
// An error names the sockets that could not be opened; everything else is applied.
func (p *Plane) Configure(addrs []netip.Addr, listeners []Listener) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.world.opts.NoTraffic {
		return nil
	}
	wanted := map[portKey]Listener{}
	for _, l := range listeners {
		wanted[portKey{l.Protocol == UDP, l.Port}] = l
	}
	for key, old := range p.ports {
		if _, ok := wanted[key]; !ok {
			old.close()
			delete(p.ports, key)
		}
	}
	var errs []error
	for key, l := range wanted {
		if p.ports[key] == nil {
			p.ports[key] = newPort(p)
		}
		p.ports[key].configure(l)
		errs = append(errs, p.ports[key].listen(addrs, key))
	}
	return errors.Join(errs...)
}

// Health returns the health of a target of the listener with that protocol and port. All
// protocols except UDP refer to the same listener.
func (p *Plane) Health(protocol Protocol, port int, targetID string) Health {
	switch {
	case p.dead():
		return Unhealthy
	case p.world.opts.NoTraffic:
		return Healthy
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if found := p.ports[portKey{protocol == UDP, port}]; found != nil {
		return found.health(targetID)
	}
	return Unknown
}

// Close ends the listeners, checks and connections. It releases no address.
func (p *Plane) Close() {
	p.mu.Lock()
	p.closed = true
	for _, old := range p.ports {
		old.close()
	}
	clear(p.ports)
	p.mu.Unlock()

	p.world.mu.Lock()
	defer p.world.mu.Unlock()
	delete(p.world.planes, p)
}

func (p *Plane) dead() bool { return p.world.RegionDead(p.provider, p.region) }

func (p *Plane) cutConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, each := range p.ports {
		each.cutConnections()
	}
}

// listen opens and closes sockets. The plane's lock guards them.
func (p *port) listen(addrs []netip.Addr, key portKey) error {
	for addr, s := range p.sockets {
		if !slices.Contains(addrs, addr) {
			_ = s.Close()
			delete(p.sockets, addr)
		}
	}
	var errs []error
	for _, addr := range addrs {
		if !addr.IsValid() || p.sockets[addr] != nil {
			continue
		}
		front := netip.AddrPortFrom(addr, uint16(key.number))
		s, err := p.open(front, key.udp)
		if err == nil {
			p.sockets[addr] = s
		} else if !errors.Is(err, ErrUnlistenable) {
			errs = append(errs, fmt.Errorf("listen on %s: %w", front, err))
		}
	}
	return errors.Join(errs...)
}

func (p *port) open(front netip.AddrPort, udp bool) (io.Closer, error) {
	network := p.plane.world.Network()
	if udp {
		conn, err := network.ListenUDP(front)
		if err == nil {
			go p.serveUDP(conn)
		}
		return conn, err
	}
	ln, err := network.ListenTCP(front)
	if err == nil {
		go p.serveTCP(ln, front)
	}
	return ln, err
}
