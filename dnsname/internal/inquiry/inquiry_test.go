package inquiry

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/dnsname/internal/server"
)

const web = "web.default.c1.eu.lb.example.com"

var (
	old     = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	current = []netip.Addr{netip.MustParseAddr("192.0.2.2")}
)

func zone(sets ...records.Set) *server.Zone {
	z := server.NewZone("lb.example.com", []server.NameServer{{Name: "ns.example.com"}}, "h@example.com", time.Hour)
	for _, set := range sets {
		z.Put(set)
		z.Confirm(time.Now())
	}
	return z
}

func serve(t *testing.T, address string, z *server.Zone) string {
	t.Helper()
	s, err := server.Listen(address, z, server.Options{})
	if err != nil {
		t.Fatal(err)
	}
	go s.Serve(t.Context())
	return s.Addr().String()
}

// serveFunc starts a server that is not ours.
func serveFunc(t *testing.T, answer dns.HandlerFunc) string {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	go func() { _ = dns.ActivateAndServe(nil, conn, answer) }()
	return conn.LocalAddr().String()
}

type resolver struct {
	ns    map[string]string
	addrs []netip.Addr
}

func (r resolver) LookupNS(_ context.Context, name string) ([]*net.NS, error) {
	switch host := r.ns[name]; host {
	case "":
		return nil, &net.DNSError{IsNotFound: true}
	case "timeout":
		return nil, &net.DNSError{IsTimeout: true}
	default:
		return []*net.NS{{Host: host}}, nil
	}
}

func (r resolver) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return r.addrs, nil
}

func TestAnswers(t *testing.T) {
	start := func(sets ...records.Set) string { return serve(t, "127.0.0.1:0", zone(sets...)) }
	var crowd []netip.Addr
	for i := range 200 {
		crowd = append(crowd, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
	}
	moved, behind, unsynced := start(records.Static(web, 30, current)), start(records.Static(web, 30, old[1:])), start()
	rare := records.Static(web, 30, slices.Concat(old, current))
	rare.Shares = []records.Share{{Weight: 1 << 30, Addrs: current}, {Weight: 1, Addrs: old[:1]}}

	cache := serveFunc(t, func(w dns.ResponseWriter, m *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetReply(m)) })

	for name, tc := range map[string]struct {
		servers []string
		want    bool
		err     string
	}{
		"no servers":                    {nil, false, ""},
		"gone":                          {[]string{moved}, false, ""},
		"the whole name is gone":        {[]string{start(records.Static("x"+web, 30, old))}, false, ""},
		"one server still has its IPv6": {[]string{moved, behind}, true, ""},
		"rarely picked by weight":       {[]string{start(rare)}, true, ""},
		"too many for UDP":              {[]string{start(records.Static(web, 30, crowd))}, true, ""},
		"one server fails":              {[]string{moved, unsynced}, false, unsynced + ": it answered SERVFAIL"},
		"one fails, but another has it": {[]string{unsynced, behind}, true, ""},
		"not a server of the zone":      {[]string{cache}, false, "not authoritative"},
	} {
		got, err := Inquiry{Servers: tc.servers}.Answers(t.Context(), web, old)
		if got != tc.want || (err == nil) != (tc.err == "") || err != nil && !strings.Contains(err.Error(), tc.err) {
			t.Errorf("%s: got %v, %v; want %v, %q", name, got, err, tc.want, tc.err)
		}
	}
}

func TestNowLeavesOutStandbysButNoWeight(t *testing.T) {
	standby := records.Static(web, 30, slices.Concat(old, current))
	standby.Shares = []records.Share{{Weight: 1, Addrs: current}}
	rare := standby
	rare.Shares = []records.Share{{Weight: 1 << 30, Addrs: current}, {Weight: 1, Addrs: old[:1]}}
	for want, set := range map[bool]records.Set{false: standby, true: rare} {
		in := Inquiry{Servers: []string{serve(t, "127.0.0.1:0", zone(set))}, Now: true}
		if got, err := in.Answers(t.Context(), web, old); got != want || err != nil {
			t.Errorf("%v: got %v, %v; want %v", set.Shares, got, err, want)
		}
	}
}

func TestLacking(t *testing.T) {
	start := func(sets ...records.Set) string { return serve(t, "127.0.0.1:0", zone(sets...)) }
	has, lacks, unsynced := start(records.Static(web, 30, old)), start(records.Static("x"+web, 30, old)), start()
	for name, tc := range map[string]struct {
		servers []string
		want    string
		fails   bool
	}{
		"all have it":                     {[]string{has}, "", false},
		"one has it, and one lacks it":    {[]string{has, lacks}, lacks, false},
		"one has it, and one fails":       {[]string{has, unsynced}, "", true},
		"one fails, and another lacks it": {[]string{unsynced, lacks}, lacks, false},
	} {
		got, err := Inquiry{Servers: tc.servers}.Lacking(t.Context(), web, old)
		if got != tc.want || (err != nil) != tc.fails {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, tc.want)
		}
	}
}

func TestEveryAddressOfAServerIsAsked(t *testing.T) {
	_, port, _ := net.SplitHostPort(serve(t, "127.0.53.1:0", zone(records.Static(web, 30, current))))
	in := Inquiry{
		Servers:  []string{"replicas:" + port},
		Resolver: resolver{addrs: []netip.Addr{netip.MustParseAddr("127.0.53.1"), netip.MustParseAddr("127.0.53.2")}},
	}
	serve(t, "127.0.53.2:"+port, zone(records.Static(web, 30, old)))
	if got, err := in.Answers(t.Context(), web, old); !got {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestDiscover(t *testing.T) {
	discover := func(ns map[string]string) ([]string, error) {
		return Inquiry{Discover: "c1.eu.lb.example.com", Resolver: resolver{ns: ns}}.discover(t.Context())
	}
	got, err := discover(map[string]string{"lb.example.com.": "near.", "example.com.": "far."})
	if !slices.Equal(got, []string{"near.:53"}) {
		t.Errorf("got %v, %v; want the closest zone's", got, err)
	}
	if got, err := discover(map[string]string{"lb.example.com.": "timeout", "example.com.": "far."}); err == nil {
		t.Errorf("got %v after a failed lookup", got)
	}
	if got, err := discover(map[string]string{"com.": "registry."}); err == nil ||
		!strings.Contains(err.Error(), "--dns-check-servers") {
		t.Errorf("got %v, %v; want the way out", got, err)
	}
}
