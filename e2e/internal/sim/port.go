package sim

import (
	"cmp"
	"context"
	"hash/fnv"
	"io"
	"net/netip"
	"slices"
	"sync"
)

// port is a running [Listener]. It tracks its targets' health and picks a target for each connection.
type port struct {
	plane   *Plane
	sockets map[netip.Addr]io.Closer

	mu       sync.Mutex
	config   Listener
	backends map[string]*backend
	turn     int
	conns    context.Context // cancelled to close every open connection
	cut      context.CancelFunc
}

// backend is a running [Target]. The port's lock guards it.
type backend struct {
	Target
	checked   netip.AddrPort // zero without a check
	stopCheck context.CancelFunc
	health    Health
	streak    int // results in a row that contradict health
	open      int
	conns     context.Context
	cut       context.CancelFunc
}

func newPort(plane *Plane) *port {
	p := &port{plane: plane, sockets: map[netip.Addr]io.Closer{}}
	p.conns, p.cut = context.WithCancel(context.Background())
	return p
}

func (p *port) configure(l Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.backends
	p.config, p.backends = l, make(map[string]*backend, len(l.Targets))
	for _, t := range l.Targets {
		if p.backends[t.ID] != nil {
			continue
		}
		b := old[t.ID]
		delete(old, t.ID)
		if b == nil {
			b = &backend{health: Healthy, stopCheck: func() {}}
			b.conns, b.cut = context.WithCancel(context.Background())
		}
		b.Target = t
		p.backends[t.ID] = b
		p.updateCheck(b, l.Check)
	}
	for _, b := range old {
		b.stopCheck()
		if l.CutRemoved {
			b.cut()
		}
	}
}

// updateCheck restarts the backend's health check if the address to check has changed.
func (p *port) updateCheck(b *backend, check *Check) {
	var addr netip.AddrPort
	if check != nil {
		addr = netip.AddrPortFrom(b.Addr.Addr(), cmp.Or(uint16(check.Port), b.Addr.Port()))
	}
	if addr == b.checked {
		return
	}
	b.stopCheck()
	b.checked, b.health, b.streak = addr, Healthy, 0
	if check != nil {
		var ctx context.Context
		ctx, b.stopCheck = context.WithCancel(p.plane.world.ctx)
		b.health = Unknown
		go p.runChecks(ctx, b)
	}
}

func (p *port) health(id string) Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b := p.backends[id]; b != nil {
		return b.health
	}
	return Unknown
}

func (p *port) close() {
	for _, s := range p.sockets {
		_ = s.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	for _, b := range p.backends {
		b.stopCheck()
	}
}

func (p *port) cutConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	p.conns, p.cut = context.WithCancel(context.Background())
}

// admit returns the listener's settings, a context that ends when the connection must be
// closed, and whether the client may connect.
func (p *port) admit(client netip.Addr) (Listener, context.Context, bool) {
	p.mu.Lock()
	l, ctx := p.config, p.conns
	p.mu.Unlock()
	return l, ctx, !p.plane.dead() && (l.Admit == nil || l.Admit(client))
}

// pickedTarget is the target of one connection. Call release when the connection ends.
type pickedTarget struct {
	Target
	ctx     context.Context // ends when the connection must be closed
	release func()
}

// pick chooses a target, or returns nil if none is usable or it drops the client. sticky is the
// client's cookie, if any: the [cookieFor] value of the target it prefers.
func (p *port) pick(ctx context.Context, client netip.Addr, sticky string) *pickedTarget {
	p.mu.Lock()
	defer p.mu.Unlock()
	usable := p.usable()
	if len(usable) == 0 {
		return nil
	}
	b := p.choose(usable, client, sticky)
	if b.Admit != nil && !b.Admit(client) {
		return nil
	}
	b.open++
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(b.conns, cancel)
	return &pickedTarget{b.Target, ctx, func() {
		stop()
		cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		b.open--
	}}
}

func (p *port) usable() []*backend {
	var primary, backup, failing []*backend
	for _, t := range p.config.Targets {
		switch b := p.backends[t.ID]; {
		case b.Draining:
		case b.health == Unhealthy, b.health == Unknown && !p.config.UseUnknown:
			failing = append(failing, b)
		case b.Backup:
			backup = append(backup, b)
		default:
			primary = append(primary, b)
		}
	}
	switch {
	case len(primary) > 0:
		return primary
	case len(backup) > 0 || !p.config.FailOpen:
		return backup
	}
	return failing
}

func (p *port) choose(usable []*backend, client netip.Addr, sticky string) *backend {
	if sticky != "" {
		if i := slices.IndexFunc(usable, func(b *backend) bool { return cookieFor(b.ID) == sticky }); i >= 0 {
			return usable[i]
		}
	}
	p.turn++
	switch p.config.Algorithm {
	case SourceHash:
		return usable[hash(client.String())%uint32(len(usable))]
	case LeastConnections:
		// Rotate among tied targets, or short connections would all reach the same one.
		start := p.turn % len(usable)
		return slices.MinFunc(slices.Concat(usable[start:], usable[:start]), func(a, b *backend) int {
			return a.open - b.open
		})
	default:
		return byWeight(usable, p.turn)
	}
}

// byWeight is interleaved weighted round robin: a target is in as many rounds as its
// weight. Targets of equal weight therefore alternate, however large the weight is.
func byWeight(usable []*backend, turn int) *backend {
	total := 0
	for _, b := range usable {
		total += max(b.Weight, 1)
	}
	turn %= total
	for round := 0; ; round++ {
		for _, b := range usable {
			if max(b.Weight, 1) <= round {
				continue
			}
			if turn == 0 {
				return b
			}
			turn--
		}
	}
}

func hash(s string) uint32 {
	h := fnv.New32a()
	h.Write([]byte(s))
	return h.Sum32()
}
