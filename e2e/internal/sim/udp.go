package sim

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	udpFlowIdle = 30 * time.Second
	maxDatagram = 64 << 10
)

// udpFlows keeps each client on the target that its first datagram reached.
type udpFlows struct {
	port  *port
	front net.PacketConn

	mu        sync.Mutex
	upstreams map[netip.AddrPort]net.Conn
}

func (p *port) serveUDP(front net.PacketConn) {
	flows := &udpFlows{port: p, front: front, upstreams: map[netip.AddrPort]net.Conn{}}
	buf := make([]byte, maxDatagram)
	for {
		n, client, err := front.ReadFrom(buf)
		if err != nil {
			return
		}
		if upstream := flows.upstream(client); upstream != nil {
			_ = upstream.SetReadDeadline(time.Now().Add(udpFlowIdle))
			_, _ = upstream.Write(buf[:n]) // datagrams may be lost
		}
	}
}

// upstream returns nil if the client's datagram is to be dropped.
func (f *udpFlows) upstream(from net.Addr) net.Conn {
	client := addrPort(from)
	_, ctx, admitted := f.port.admit(client.Addr())
	if !admitted {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if upstream := f.upstreams[client]; upstream != nil {
		return upstream
	}
	target := f.port.pick(ctx, client.Addr(), "")
	if target == nil {
		return nil
	}
	upstream, err := f.port.dial(target.ctx, "udp", target.Target)
	if err != nil {
		target.release()
		return nil
	}
	context.AfterFunc(target.ctx, func() { _ = upstream.Close() })
	f.upstreams[client] = upstream
	go func() {
		defer target.release()
		f.relayReplies(upstream, from)
	}()
	return upstream
}

// relayReplies sends the target's replies to the client until the flow is idle or closed.
func (f *udpFlows) relayReplies(upstream net.Conn, client net.Addr) {
	buf := make([]byte, maxDatagram)
	for {
		n, err := upstream.Read(buf)
		if err != nil {
			break
		}
		_, _ = f.front.WriteTo(buf[:n], client)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.upstreams, addrPort(client))
}
