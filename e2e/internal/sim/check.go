package sim

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// Lower bounds that ignore the time scale, so that checks neither overload the test
// machine nor fail when it is busy.
const (
	minCheckInterval = 25 * time.Millisecond
	minCheckTimeout  = 2 * time.Second
	maxCheckedBody   = 64 << 10
)

// runChecks checks a backend until ctx ends.
func (p *port) runChecks(ctx context.Context, b *backend) {
	for {
		p.mu.Lock()
		if ctx.Err() != nil {
			p.mu.Unlock()
			return
		}
		check, target := *p.config.Check, b.Target
		target.Addr = b.checked
		p.mu.Unlock()

		passed := p.probe(ctx, check, target)

		p.mu.Lock()
		if ctx.Err() == nil {
			b.record(passed, check)
		}
		p.mu.Unlock()
		sleep(ctx, max(p.plane.world.Scaled(check.Interval), minCheckInterval))
	}
}

func (b *backend) record(passed bool, check Check) {
	result, needed := Unhealthy, check.Fall
	if passed {
		result, needed = Healthy, check.Rise
	}
	b.streak++
	if result == b.health || b.streak >= needed || (passed && b.health == Unknown) {
		b.health, b.streak = result, 0
	}
}

func (p *port) probe(ctx context.Context, check Check, target Target) bool {
	if p.plane.dead() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, max(p.plane.world.Scaled(check.Timeout), minCheckTimeout))
	defer cancel()
	conn, err := p.connect(ctx, target, preamble{
		proxy: check.Proxy, tls: check.Protocol == HTTPS || check.Protocol == TLS,
		client: netip.AddrPortFrom(target.Addr.Addr(), 1), front: target.Addr,
	})
	if err != nil {
		return false
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if secure, ok := conn.(*tls.Conn); ok && secure.HandshakeContext(ctx) != nil {
		return false
	}
	if check.Protocol != HTTP && check.Protocol != HTTPS {
		return true
	}
	return checkHTTP(ctx, conn, check, target.Addr)
}

func checkHTTP(ctx context.Context, conn net.Conn, check Check, addr netip.AddrPort) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr.String()+cmp.Or(check.Path, "/"), nil)
	if err != nil {
		return false
	}
	req.Host, req.Close = cmp.Or(check.Host, req.Host), true
	req.Header.Set("User-Agent", "sim-health-check")
	if req.Write(conn) != nil {
		return false
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), req)
	if err != nil {
		return false
	}
	defer func() { _ = resp.Body.Close() }()
	if check.Accept == nil {
		return resp.StatusCode >= http.StatusOK && resp.StatusCode < http.StatusBadRequest
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxCheckedBody))
	return err == nil && check.Accept(resp.StatusCode, body)
}
