package simtest

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"

	proxyproto "github.com/pires/go-proxyproto"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// Reply is what a [Backend] says about itself and the request it got.
type Reply struct {
	Server string
	Port   int
	Proxy  int    // version of the PROXY header, or 0
	Client string // address and port, from the PROXY header if there was one
	Host   string
	Path   string
	Header http.Header
}

// Backend listens on one port of all of a server's addresses. It answers HTTP,
// with or without a PROXY header, with a [Reply] in JSON, and a UDP datagram
// with the server's name, a space and the datagram.
type Backend struct {
	env      *Env
	server   sim.Server
	port     int
	tcp, udp netip.AddrPort
	status   atomic.Int32

	mu      sync.Mutex
	unroute []func()
}

type connKey struct{}

// Backend starts a healthy backend. A port without one refuses connections.
func (e *Env) Backend(server sim.Server, port int) *Backend {
	e.t.Helper()
	b := &Backend{env: e, server: server, port: port}
	b.SetStatus(http.StatusOK)

	web := httptest.NewUnstartedServer(http.HandlerFunc(b.serveHTTP))
	web.Listener = &proxyproto.Listener{Listener: web.Listener}
	web.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, c)
	}
	web.Start()
	e.t.Cleanup(web.Close)

	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		e.t.Fatal(err)
	}
	e.t.Cleanup(func() { _ = packets.Close() })
	go b.serveUDP(packets)

	b.tcp = netip.MustParseAddrPort(web.Listener.Addr().String())
	b.udp = netip.MustParseAddrPort(packets.LocalAddr().String())
	b.SetHealthy(true)
	return b
}

// SetHealthy makes the backend accept or refuse new connections.
func (b *Backend) SetHealthy(healthy bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !healthy {
		for _, remove := range b.unroute {
			remove()
		}
		b.unroute = nil
		return
	}
	for _, addr := range b.server.Addresses() {
		at := netip.AddrPortFrom(addr, uint16(b.port))
		b.unroute = append(b.unroute, b.env.Net.Route("tcp", at, b.tcp), b.env.Net.Route("udp", at, b.udp))
	}
}

// SetStatus sets the HTTP status. With 503 the backend passes a TCP check and
// fails an HTTP one, like the health port of a node that has no Pod.
func (b *Backend) SetStatus(status int) { b.status.Store(int32(status)) }

func (b *Backend) serveHTTP(rw http.ResponseWriter, r *http.Request) {
	reply := Reply{
		Server: b.server.Name, Port: b.port, Client: r.RemoteAddr, Host: r.Host, Path: r.URL.Path, Header: r.Header,
	}
	if conn, ok := r.Context().Value(connKey{}).(*proxyproto.Conn); ok && conn.ProxyHeader() != nil {
		reply.Proxy = int(conn.ProxyHeader().Version)
	}
	rw.WriteHeader(int(b.status.Load()))
	_ = json.NewEncoder(rw).Encode(reply) // a check may hang up early
}

func (b *Backend) serveUDP(conn net.PacketConn) {
	buf := make([]byte, 64<<10)
	for {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(append([]byte(b.server.Name+" "), buf[:n]...), from)
	}
}
