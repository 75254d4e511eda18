// Package server is an authoritative DNS server for one zone of address records.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

// Options are a server's settings besides its zone.
type Options struct {
	// RateLimit caps the identical UDP answers per second to one network. 0 means no limit.
	RateLimit int
	// Key and TransferTo must both match for a transfer. Key may be nil.
	Key        *Key
	TransferTo []netip.Prefix
	// Notify lists secondaries as host:port.
	Notify []string
}

// Server answers from a Zone over UDP and TCP.
type Server struct {
	zone    *Zone
	options Options
	limiter *limiter
	udp     []*net.UDPConn
	tcp     net.Listener
	conns   *connections
	// These cap the signatures for missing names.
	udpDenials, tcpDenials *rate.Limiter
}

// Listen opens the sockets. With port 0 it finds one that is free for both transports.
func Listen(address string, zone *Zone, options Options) (*Server, error) {
	s := &Server{
		zone: zone, options: options, limiter: newLimiter(options.RateLimit), conns: newConnections(),
		udpDenials: rate.NewLimiter(udpDenialsPerSecond, denialBurst),
		tcpDenials: rate.NewLimiter(tcpDenialsPerSecond, denialBurst),
	}
	_, port, _ := net.SplitHostPort(address)
	err := s.listen(address)
	for tries := 0; err != nil && port == "0" && tries < 10; tries++ {
		err = s.listen(address)
	}
	if err != nil {
		return nil, fmt.Errorf("open the DNS server's port: %w", err)
	}
	return s, nil
}

func (s *Server) listen(address string) (err error) {
	if s.tcp, err = net.Listen("tcp", address); err != nil {
		return err
	}
	if s.udp, err = openUDP(s.Addr()); err != nil {
		return errors.Join(err, s.tcp.Close())
	}
	return nil
}

// Addr is the address of every socket.
func (s *Server) Addr() netip.AddrPort { return addrPort(s.tcp.Addr()) }

// Serve answers until ctx ends, and then closes the sockets.
func (s *Server) Serve(ctx context.Context) {
	var wg sync.WaitGroup
	for _, conn := range s.udp {
		wg.Go(func() { s.serveUDP(conn) })
	}
	wg.Go(func() { s.serveTCP(ctx) })
	wg.Go(func() { s.notify(ctx) })
	<-ctx.Done()
	s.Close()
	wg.Wait()
}

// Close closes the sockets of a server that will not Serve.
func (s *Server) Close() {
	_ = s.tcp.Close()
	for _, conn := range s.udp {
		_ = conn.Close()
	}
}

// respondUDP returns the reply to a datagram, built in buf's memory, or nil for none.
func (s *Server) respondUDP(buf, packet []byte, client netip.Addr, now time.Time, counts *tally) []byte {
	if !isQuery(packet) {
		return nil
	}
	var q query
	rcode := q.parse(packet)
	r := newReply(buf, &q, rcode)
	r.counts = counts
	if r.rcode == dns.RcodeSuccess && !q.signed {
		s.zone.answer(&r, &q, client, q.udpSize, now)
	}
	// Rate-limit a signed query before spending CPU on its signature.
	name := q.name()
	if q.signed {
		name = nil
	}
	switch s.limiter.check(client, name, r.rcode, now) {
	case drop:
		counts.add(dropped)
		return nil
	case slip:
		counts.add(slipped)
		r.truncate(&q)
	case send:
		if r.rcode == dns.RcodeSuccess && q.signed {
			return s.respondSignedUDP(packet, client, now)
		}
		// Only now does a missing name lose its NXDOMAIN, which the rate limit goes by.
		if r.signer != nil {
			s.zone.secureUDP(&r, &q, s.udpDenials, now)
		}
	}
	counts.add(udpResponses[r.rcode])
	return r.finish(&q, q.udpSize)
}

// respondTCP writes the reply to one query, which for a transfer is many messages.
func (s *Server) respondTCP(packet []byte, client netip.Addr, now time.Time, write func([]byte) error) error {
	if !isQuery(packet) {
		return errors.New("not a query")
	}
	var q query
	rcode := q.parse(packet)
	r := newReply(nil, &q, rcode)
	if r.rcode == dns.RcodeSuccess {
		if q.signed {
			return s.respondSigned(exchange{query: &q, client: client, now: now, tcp: true, write: write})
		}
		if q.isTransfer() {
			metrics.Transfers.WithLabelValues("refused").Inc()
		}
		if s.zone.answer(&r, &q, client, dns.MaxMsgSize, now); r.signer != nil {
			_ = s.zone.secure(&r, &q, s.tcpDenials, now) // The reply then says SERVFAIL.
		}
	}
	tcpResponses[r.rcode].Inc()
	return write(r.finish(&q, dns.MaxMsgSize))
}

func addrPort(a net.Addr) netip.AddrPort {
	var ap netip.AddrPort
	switch a := a.(type) {
	case *net.TCPAddr:
		ap = a.AddrPort()
	case *net.UDPAddr:
		ap = a.AddrPort()
	}
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// pause waits for d, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
