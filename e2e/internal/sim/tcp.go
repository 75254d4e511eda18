package sim

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"time"

	proxyproto "github.com/pires/go-proxyproto"
)

const dialTimeout = 5 * time.Second

func (p *port) serveTCP(ln net.Listener, front netip.AddrPort) {
	for {
		conn, err := ln.Accept()
		switch {
		case err == nil:
			go p.serveConn(conn, front)
		case errors.Is(err, net.ErrClosed):
			return
		case !sleep(p.plane.world.ctx, minCheckInterval): // probably out of file descriptors: retry
			return
		}
	}
}

func (p *port) serveConn(raw net.Conn, front netip.AddrPort) {
	client := addrPort(raw.RemoteAddr())
	l, ctx, admitted := p.admit(client.Addr())
	if !admitted {
		reset(raw)
		return
	}
	defer func() { _ = raw.Close() }()
	defer context.AfterFunc(ctx, func() { reset(raw) })()

	conn := raw
	if len(l.Certificates) > 0 {
		conn = tls.Server(raw, &tls.Config{Certificates: l.Certificates, MinVersion: tls.VersionTLS12})
	}
	pre := preamble{proxy: l.Proxy, tls: l.BackendTLS, client: client, front: front}
	if l.Protocol == HTTP {
		p.serveHTTP(ctx, conn, l, pre)
	} else if !p.forward(ctx, conn, pre) {
		reset(raw)
	}
}

// forward proxies the connection to one target, and reports whether it could connect.
// Like the real balancers, it does not try a second target.
func (p *port) forward(ctx context.Context, conn net.Conn, pre preamble) bool {
	target := p.pick(ctx, pre.client.Addr(), "")
	if target == nil {
		slog.Debug("A balancer has no usable target", "address", pre.front)
		return false
	}
	defer target.release()
	upstream, err := p.connect(target.ctx, target.Target, pre)
	if err != nil {
		slog.Debug("A balancer cannot reach its target", "address", pre.front, "target", target.ID, "error", err)
		return false
	}
	context.AfterFunc(target.ctx, func() {
		_ = upstream.Close()
		_ = conn.Close()
	})
	sent := make(chan struct{})
	go func() {
		relay(upstream, conn)
		close(sent)
	}()
	relay(conn, upstream)
	<-sent
	return true
}

// relay copies src to dst. It then closes dst for writing, or resets it if the copy failed.
func relay(dst, src net.Conn) {
	_, err := io.Copy(dst, src)
	if half, ok := dst.(interface{ CloseWrite() error }); ok && err == nil {
		_ = half.CloseWrite()
	} else if err == nil {
		_ = dst.Close()
	} else {
		reset(dst)
	}
}

// reset closes a connection so that the peer sees an error, not an empty answer.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// preamble is what precedes the payload on a connection to a backend.
type preamble struct {
	proxy         int
	tls           bool
	client, front netip.AddrPort
}

func (p *port) dial(ctx context.Context, network string, target Target) (net.Conn, error) {
	if target.Unreachable {
		return nil, refused(network, target.Addr)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return p.plane.world.Network().Dial(ctx, network, Destination{target.Addr, target.VIP})
}

func (p *port) connect(ctx context.Context, target Target, pre preamble) (net.Conn, error) {
	conn, err := p.dial(ctx, "tcp", target)
	if err != nil {
		return nil, err
	}
	if pre.proxy != 0 {
		if _, err := pre.header().WriteTo(conn); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	if pre.tls {
		config := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // Cloud balancers do not verify backends.
		return tls.Client(conn, config), nil
	}
	return conn, nil
}

func (pre preamble) header() *proxyproto.Header {
	client := pre.client
	if client.Addr().Is4() != pre.front.Addr().Is4() {
		// The loopback network serves IPv6 frontends over IPv4, but both addresses in a
		// PROXY header must be of one family.
		client = netip.AddrPortFrom(netip.IPv6Loopback(), client.Port())
	}
	return proxyproto.HeaderProxyFromAddrs(byte(pre.proxy), net.TCPAddrFromAddrPort(client),
		net.TCPAddrFromAddrPort(pre.front))
}
