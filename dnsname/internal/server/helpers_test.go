package server

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const (
	apex     = "lb.example.com"
	web      = "web.default.c1.eu." + apex
	patience = time.Minute
)

func addrs(ips ...string) (out []netip.Addr) {
	for _, ip := range ips {
		out = append(out, netip.MustParseAddr(ip))
	}
	return out
}

func unsyncedZone() *Zone {
	z := NewZone(apex, []NameServer{{Name: "ns1." + apex, Addrs: addrs("192.0.2.53")}, {Name: "ns.example.net"}},
		"dns.team@example.com", time.Hour)
	z.Put(records.Static(web, 30, addrs("192.0.2.1", "192.0.2.2", "2001:db8::1")))
	return z
}

func testZone() *Zone {
	z := unsyncedZone()
	z.Confirm(time.Now())
	return z
}

func manyNames(z *Zone, n int) {
	for i := range n {
		z.Put(records.Static(fmt.Sprintf("s%d.default.c1.eu.%s", i, apex), 30,
			addrs("192.0.2.1", "192.0.2.2", "192.0.2.3")))
	}
}

func listen(t testing.TB, z *Zone, o Options) *Server {
	t.Helper()
	s, err := Listen("127.0.0.1:0", z, o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func serve(t testing.TB, s *Server) string {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { s.Serve(ctx); close(done) }()
	t.Cleanup(func() { cancel(); <-done })
	return s.Addr().String()
}

func question(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

func roundTrip(t testing.TB, transport, addr string, m *dns.Msg) *dns.Msg {
	t.Helper()
	r, _, err := (&dns.Client{Net: transport, Timeout: patience}).Exchange(m, addr)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func pack(t testing.TB, m *dns.Msg) []byte {
	t.Helper()
	packet, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

// respond goes through the packet path without a socket. It returns nil for no reply.
func respond(t testing.TB, s *Server, packet []byte, client string, now time.Time) *dns.Msg {
	t.Helper()
	response := s.respondUDP(nil, packet, netip.MustParseAddr(client), now, nil)
	if response == nil {
		return nil
	}
	var m dns.Msg
	if err := m.Unpack(response); err != nil {
		t.Fatalf("reply %x: %v", response, err)
	}
	return &m
}

// summary is the rcode, the AA and TC flags, and the sorted answers.
func summary(m *dns.Msg) string {
	parts := []string{dns.RcodeToString[m.Rcode]}
	if m.Authoritative {
		parts = append(parts, "aa")
	}
	if m.Truncated {
		parts = append(parts, "tc")
	}
	var data []string
	for _, rr := range m.Answer {
		data = append(data, dns.Field(rr, 1))
	}
	slices.Sort(data)
	return strings.Join(append(parts, data...), " ")
}
