package server

import (
	"bytes"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

func dialUDP(t *testing.T, addr string) net.Conn {
	t.Helper()
	conn, err := net.Dial("udp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

// The count is the whole process's, from the query's arrival at the socket until its reply has left.
func TestAnsweringAllocatesNothing(t *testing.T) {
	z, buf := steeringZone(), make([]byte, maxUDPSize)
	signZone(t, z, 1)
	cookie, west := &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}, subnet(0, 1, 24, 0, 10, 1, 7)
	for _, name := range []string{web, near, "unknown." + apex} {
		conn := dialUDP(t, serve(t, listen(t, z, Options{RateLimit: 200})))
		for _, m := range []*dns.Msg{
			question(name, dns.TypeA), withOptions(question(name, dns.TypeA)),
			withOptions(question(name, dns.TypeAAAA), cookie), withOptions(question(name, dns.TypeA), cookie, west),
			validating(name, dns.TypeA), withOptions(validating(name, dns.TypeA), cookie, west),
			withOptions(validating(name, dns.TypeAAAA), cookie, west),
		} {
			packet := pack(t, m)
			if n := testing.AllocsPerRun(100, func() {
				_, _ = conn.Write(packet)
				if _, err := conn.Read(buf); err != nil || uint16At(buf, 2)&(flagAA|flagTC) != flagAA {
					t.Fatalf("reply %x: %v", buf[:headerSize], err)
				}
			}); n > 0 {
				t.Errorf("%v allocations for\n%s", n, m)
			}
		}
	}
	sources, one, other := sourceCache{}, []byte("one"), []byte("other")
	if n := testing.AllocsPerRun(100, func() { sources.of(one); sources.of(other) }); n > 0 {
		t.Errorf("%v allocations for queries to two addresses in turn", n)
	}
}

// oddQuery is for a name in mixed case, with any size and flags, and is often damaged.
func oddQuery(t *testing.T, r *rand.Rand) []byte {
	name := []byte([]string{web, near, "unknown." + apex, "example.org"}[r.IntN(4)])
	for i, c := range name {
		if c >= 'a' && r.IntN(2) == 0 {
			name[i] = c - 'a' + 'A'
		}
	}
	m := question(string(name), []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT}[r.IntN(3)])
	if m.Response = r.IntN(8) == 0; r.IntN(4) > 0 {
		withOptions(m.SetEdns0(uint16(r.IntN(2000)), r.IntN(2) == 0),
			subnet(0, 1, 24, 0, 10, 1, 7), &dns.EDNS0_PADDING{Padding: make([]byte, r.IntN(300))})
	}
	packet := pack(t, m)
	if r.IntN(4) == 0 {
		return packet[:r.IntN(len(packet))]
	}
	return packet
}

// The queries wait before the server starts, so they come in full batches, and in buffers that have been used.
func TestEachClientOfABatchGetsItsOwnReply(t *testing.T) {
	z, r := steeringZone(), rand.New(rand.NewPCG(1, 2))
	z.Put(records.Static(web, 30, addrs("192.0.2.1", "2001:db8::1"))) // One address does not rotate.
	z.Put(records.Resolve(near, []records.Member{member(1, nil, -74)})[0])
	signZone(t, z, 1)
	s := listen(t, z, Options{})
	want := map[net.Conn][][]byte{}
	conns := make([]net.Conn, 8)
	for i := range conns {
		conns[i] = dialUDP(t, s.Addr().String())
	}
	counted := func() float64 { return testutil.ToFloat64(udpResponses[dns.RcodeSuccess]) + testutil.ToFloat64(placed) }
	before := counted()
	for range 5 * batchSize {
		conn, packet := conns[r.IntN(len(conns))], oddQuery(t, r)
		if reply := s.respondUDP(nil, packet, s.Addr().Addr(), time.Now(), nil); reply != nil {
			want[conn] = append(want[conn], reply)
		}
		if _, err := conn.Write(packet); err != nil {
			t.Fatal(err)
		}
	}
	each := counted() - before
	serve(t, s)
	buf := make([]byte, maxUDPSize)
	for conn, replies := range want {
		for _, reply := range replies {
			if n, err := conn.Read(buf); err != nil || !bytes.Equal(buf[:n], reply) {
				t.Fatalf("got %x, want %x: %v", buf[:n], reply, err)
			}
		}
	}
	if got := counted() - before - each; got != each || each == 0 {
		t.Errorf("the batches counted %v, want %v", got, each)
	}
}
