// Package pod is what every Pod of the sandbox runs, whatever its image: a
// server that says who it is.
package pod

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	proxyproto "github.com/pires/go-proxyproto"
)

// Identity says which Pod answered.
type Identity struct {
	Pod       string `json:"pod"`
	Namespace string `json:"namespace"`
	Node      string `json:"node"`
	Provider  string `json:"provider"`
	Region    string `json:"region"`
}

// Reply is the answer, in JSON, to any HTTP request and any UDP datagram.
type Reply struct {
	Identity
	// Client is the address in the PROXY header, or else the peer's.
	Client netip.Addr `json:"client"`
	// Proxy is the version of the PROXY header, or 0.
	Proxy int `json:"proxy,omitempty"`
}

// Server answers for one Pod. The query ?delay=2s makes an HTTP answer slow.
type Server struct {
	// TCP and UDP are where it listens.
	TCP, UDP net.Addr

	id       Identity
	web      *http.Server
	listener net.Listener
	packets  net.PacketConn
	accepted chan struct{} // closed when the server has stopped accepting connections
	open     sync.WaitGroup
}

type connKey struct{}

// Listen starts a server on a host:port.
func Listen(id Identity, address string) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s := &Server{
		TCP: listener.Addr(), UDP: packets.LocalAddr(), id: id, listener: listener, packets: packets,
		accepted: make(chan struct{}),
	}
	s.web = &http.Server{
		Handler:  http.HandlerFunc(s.serveHTTP),
		ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
		ConnState: s.count,
	}
	go func() {
		defer close(s.accepted)
		_ = s.web.Serve(&proxyproto.Listener{Listener: listener}) // ends when the listener is closed
	}()
	go s.serveUDP()
	return s, nil
}

func (s *Server) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.open.Add(1)
	case http.StateClosed:
		s.open.Done()
	}
}

// Stop refuses new connections, and answers those it has until ctx ends.
func (s *Server) Stop(ctx context.Context) {
	_ = s.packets.Close()
	_ = s.listener.Close()
	<-s.accepted
	// http.Server.Shutdown would drop a connection whose request is still on its way.
	s.web.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = s.web.Close() })()
	s.open.Wait()
}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if delay, err := time.ParseDuration(r.URL.Query().Get("delay")); err == nil {
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
			return
		}
	}
	reply := s.reply(r.RemoteAddr)
	if conn, ok := r.Context().Value(connKey{}).(*proxyproto.Conn); ok && conn.ProxyHeader() != nil {
		reply.Proxy = int(conn.ProxyHeader().Version)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply) // a health check may hang up early
}

func (s *Server) serveUDP() {
	for buf := make([]byte, 1); ; {
		_, from, err := s.packets.ReadFrom(buf)
		if err != nil {
			return
		}
		if answer, err := json.Marshal(s.reply(from.String())); err == nil {
			_, _ = s.packets.WriteTo(append(answer, '\n'), from) // datagrams may be lost
		}
	}
}

func (s *Server) reply(peer string) Reply {
	client, _ := netip.ParseAddrPort(peer)
	return Reply{Identity: s.id, Client: client.Addr().Unmap()}
}
