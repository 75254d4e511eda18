package server

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

func TestAnswers(t *testing.T) {
	z := testZone()
	z.Put(records.Static("six.default.c1.eu."+apex, 30, addrs("2001:db8::6")))
	addr := serve(t, listen(t, z, Options{}))
	for _, tc := range []struct {
		name  string
		qtype uint16
		want  string
	}{
		{web, dns.TypeA, "NOERROR aa 192.0.2.1 192.0.2.2"},
		{"wEb.DEFAULT.c1.Eu.LB.example.COM", dns.TypeAAAA, "NOERROR aa 2001:db8::1"},
		{web, dns.TypeANY, "NOERROR aa 192.0.2.1 192.0.2.2"},
		{web, dns.TypeHTTPS, "NOERROR aa"},
		{web, dns.TypeSOA, "NOERROR aa"},
		{web, dns.TypeNS, "NOERROR aa"},
		{"six.default.c1.eu." + apex, dns.TypeA, "NOERROR aa"},
		{"six.default.c1.eu." + apex, dns.TypeANY, "NOERROR aa 2001:db8::6"},
		{"default.c1.eu." + apex, dns.TypeA, "NOERROR aa"},
		{"eu." + apex, dns.TypeNS, "NOERROR aa"},
		{"other.default.c1.eu." + apex, dns.TypeA, "NXDOMAIN aa"},
		{"below." + web, dns.TypeA, "NXDOMAIN aa"},
		{`web\.default.c1.eu.` + apex, dns.TypeA, "NXDOMAIN aa"},
		{apex, dns.TypeA, "NOERROR aa"},
		{apex, dns.TypeSOA, "NOERROR aa ns1.lb.example.com."},
		{apex, dns.TypeANY, "NOERROR aa ns1.lb.example.com."},
		{apex, dns.TypeNS, "NOERROR aa ns.example.net. ns1.lb.example.com."},
		{"ns1." + apex, dns.TypeA, "NOERROR aa 192.0.2.53"},
		{apex, dns.TypeAXFR, "REFUSED"},
		{"example.com", dns.TypeA, "REFUSED"},
		{"xlb.example.com", dns.TypeA, "REFUSED"},
		{`x\002lb.example.com`, dns.TypeA, "REFUSED"},
		{".", dns.TypeNS, "REFUSED"},
	} {
		for _, transport := range []string{"udp", "tcp"} {
			t.Run(fmt.Sprint(transport, " ", tc.name, " ", dns.Type(tc.qtype)), func(t *testing.T) {
				q := question(tc.name, tc.qtype)
				r := roundTrip(t, transport, addr, q)
				if got := summary(r); got != tc.want {
					t.Errorf("got %s, want %s", got, tc.want)
				}
				if r.RecursionAvailable || !r.RecursionDesired || r.IsEdns0() != nil || r.Question[0] != q.Question[0] {
					t.Errorf("wrong flags, question or OPT:\n%s", r)
				}
				for _, rr := range r.Answer {
					if rr.Header().Name != q.Question[0].Name {
						t.Errorf("%s does not echo the name's letter case", rr)
					}
				}
				negative := r.Authoritative && len(r.Answer) == 0
				hasSOA := len(r.Ns) == 1 && strings.HasPrefix(r.Ns[0].String(),
					apex+".\t5\tIN\tSOA\t"+`ns1.lb.example.com. dns\.team.example.com.`)
				if hasSOA != negative {
					t.Errorf("authority is %v", r.Ns)
				}
			})
		}
	}
	if r := roundTrip(t, "udp", addr, question(apex, dns.TypeNS)); len(r.Extra) != 1 ||
		dns.Field(r.Extra[0], 1) != "192.0.2.53" {
		t.Errorf("glue is %v", r.Extra)
	}
}

func TestUnusualQueries(t *testing.T) {
	s := &Server{zone: testZone()}
	edited := func(edit func(*dns.Msg)) []byte {
		m := question(web, dns.TypeA)
		edit(m)
		return pack(t, m)
	}
	plain := edited(func(*dns.Msg) {})
	const silence = -1
	for name, tc := range map[string]struct {
		packet []byte
		want   int
	}{
		"a response":      {edited(func(m *dns.Msg) { m.Response = true }), silence},
		"half a header":   {plain[:6], silence},
		"half a question": {plain[:20], dns.RcodeFormatError},
		"trailing bytes":  {append(bytes.Clone(plain), 0), dns.RcodeFormatError},
		"a pointer loop":  {append(bytes.Clone(plain[:12]), 0xc0, 12, 0, 1, 0, 1), dns.RcodeFormatError},
		"a name too long": {append(append(bytes.Clone(plain[:12]), wireName(strings.Repeat("a.", 127)+"a")...), 0, 1, 0,
			1), dns.RcodeFormatError},
		"no question": {edited(func(m *dns.Msg) { m.Question = nil }), dns.RcodeFormatError},
		"two questions": {edited(func(m *dns.Msg) { m.Question = append(m.Question, m.Question[0]) }),
			dns.RcodeFormatError},
		"two OPT records": {edited(func(m *dns.Msg) { m.SetEdns0(512, false).SetEdns0(512, false) }),
			dns.RcodeFormatError},
		"an update":   {edited(func(m *dns.Msg) { m.SetUpdate(apex + ".") }), dns.RcodeNotImplemented},
		"class CHAOS": {edited(func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }), dns.RcodeRefused},
		"EDNS version 1": {edited(func(m *dns.Msg) { m.SetEdns0(512, false).IsEdns0().SetVersion(1) }),
			dns.RcodeBadVers},
		"an option of any": {edited(func(m *dns.Msg) {
			m.SetEdns0(1, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte{1}}}
		}), dns.RcodeSuccess},
	} {
		got := silence
		if r := respond(t, s, tc.packet, "192.0.2.9", time.Now()); r != nil {
			got = r.Rcode
		}
		if got != tc.want {
			t.Errorf("%s: rcode %d, want %d", name, got, tc.want)
		}
	}
}

func TestTruncation(t *testing.T) {
	z := testZone()
	addr := serve(t, listen(t, z, Options{}))
	for _, tc := range []struct {
		addresses int
		transport string
		edns      uint16
		truncated bool
	}{
		{28, "udp", 0, false}, {29, "udp", 0, true}, {28, "udp", 512, true}, {72, "udp", 4096, false},
		{73, "udp", 4096, true}, {250, "tcp", 512, false},
	} {
		var many []netip.Addr
		for i := range tc.addresses {
			many = append(many, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
		}
		z.Put(records.Static("website."+web[4:], 30, many))
		q := question("website."+web[4:], dns.TypeA)
		if tc.edns > 0 {
			q.SetEdns0(tc.edns, true)
		}
		r := roundTrip(t, tc.transport, addr, q)
		if r.Truncated != tc.truncated || !r.Truncated && len(r.Answer) != tc.addresses {
			t.Errorf("%+v: got %d answers, truncated %v", tc, len(r.Answer), r.Truncated)
		}
		if opt := r.IsEdns0(); tc.edns > 0 && (opt == nil || !opt.Do() || opt.UDPSize() != maxUDPSize) {
			t.Errorf("%+v: OPT is %v", tc, opt)
		}
	}
}

func TestServerFailureUnlessSyncedAndFresh(t *testing.T) {
	s, now := &Server{zone: unsyncedZone()}, time.Now()
	expect := func(at time.Time, want int) {
		t.Helper()
		if r := respond(t, s, pack(t, question("unknown."+apex, dns.TypeA)), "192.0.2.9", at); r.Rcode != want {
			t.Errorf("got %s", summary(r))
		}
	}
	expect(now, dns.RcodeServerFailure)
	s.zone.Confirm(now)
	expect(now.Add(59*time.Minute), dns.RcodeNameError)
	expect(now.Add(61*time.Minute), dns.RcodeServerFailure)
}

func TestNonTerminalsGoWithTheirLastName(t *testing.T) {
	z := testZone()
	exists := func(name string) bool { return z.names.get(wireName(name)) != nil }
	z.Put(records.Static("nbg1.hetzner."+web, 30, addrs("192.0.2.1")))
	z.Put(records.Set{Name: web})
	z.Put(records.Set{Name: web})
	if z.names.get(wireName(web)) != nonTerminal {
		t.Error("a name with one below it must stay, without records")
	}
	z.Put(records.Set{Name: "nbg1.hetzner." + web})
	if exists(web) || exists("eu."+apex) || !exists(apex) {
		t.Errorf("names are %v, want only the apex and its name server", z.names.below)
	}
}

func TestWeights(t *testing.T) {
	s := &Server{zone: testZone()}
	s.zone.Put(records.Set{
		Name: web,
		Shares: []records.Share{
			{Weight: 3, Addrs: addrs("192.0.2.1")}, {Weight: 1, Addrs: addrs("192.0.2.2", "2001:db8::2")},
		},
		Published: addrs("192.0.2.1", "192.0.2.2", "192.0.2.3"),
	})
	counts := map[string]int{}
	for range 4000 {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
			counts[summary(respond(t, s, pack(t, question(web, qtype)), "192.0.2.9", time.Now()))]++
		}
	}
	// The bounds are more than seven standard deviations out.
	if n := counts["NOERROR aa 192.0.2.1"]; n < 2800 || n > 3200 || counts["NOERROR aa 2001:db8::2"] != 4000 ||
		len(counts) != 3 {
		t.Errorf("got %v, want 3 to 1, and IPv6 always from the region that has it", counts)
	}
}

func TestSerial(t *testing.T) {
	now := time.Now()
	a, b := testZone(), unsyncedZone()
	b.Confirm(now.Add(-9 * time.Second))
	first := a.serial(now)
	if other := b.serial(now); other != first {
		t.Errorf("replicas give %d and %d", first, other)
	}
	if got := a.serial(now.Add(-time.Hour)); got != first {
		t.Errorf("after the clock stepped back: %d, want %d", got, first)
	}

	later := now.Add(10 * time.Minute)
	b.Confirm(later)
	cutOff := a.serial(later)
	if cutOff >= b.serial(later) {
		t.Error("a replica without the API server must fall behind one with it")
	}
	a.changed.Store(later.Unix())
	if got := a.serial(later.Add(time.Second)); got <= cutOff {
		t.Error("a failover without the API server must still reach secondaries")
	}
}

func TestRateLimit(t *testing.T) {
	s, now := &Server{zone: testZone(), limiter: newLimiter(10)}, time.Now()
	outcomes := func(client string, at time.Time, name func(int) string) string {
		var full, truncated, dropped int
		for i := range 100 {
			switch r := respond(t, s, pack(t, question(name(i), dns.TypeA)), client, at); {
			case r == nil:
				dropped++
			case r.Truncated && len(r.Answer)+len(r.Ns) == 0:
				truncated++
			default:
				full++
			}
		}
		return fmt.Sprint(full, truncated, dropped)
	}
	same := func(int) string { return web }
	for _, tc := range []struct{ step, got, want string }{
		{"a burst", outcomes("192.0.2.1", now, same), "50 25 25"},
		{"the same network", outcomes("192.0.2.2", now, same), "0 50 50"},
		{"a second later", outcomes("192.0.2.1", now.Add(time.Second), same), "10 45 45"},
		{"another network", outcomes("2001:db8::1", now, same), "50 25 25"},
		{"random names", outcomes("192.0.2.1", now, func(i int) string { return fmt.Sprint(i, ".", apex) }),
			"50 25 25"},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: full, truncated and dropped are %s, want %s", tc.step, tc.got, tc.want)
		}
	}
}

func TestNoNameIsMissedWhileRecordsChange(t *testing.T) {
	s := &Server{zone: testZone()}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for range 5000 {
			s.zone.Put(records.Static(web, 30, addrs("192.0.2.1", "192.0.2.3")))
			s.zone.Put(records.Static("a."+web, 30, addrs("192.0.2.1")))
			s.zone.Put(records.Set{Name: "a." + web})
		}
	})
	for packet, i := pack(t, question(web, dns.TypeA)), 0; i < 20000; i++ {
		if r := respond(t, s, packet, "192.0.2.9", time.Now()); len(r.Answer) != 2 {
			t.Fatalf("got %s", summary(r))
		}
	}
}

// So many names share thousands of chains.
func TestChangesLeaveTheOtherNamesOfAChain(t *testing.T) {
	const names = 20_000
	z, name := testZone(), func(i int) string { return fmt.Sprintf("s%d.default.c1.eu.%s", i, apex) }
	manyNames(z, names)
	for i := 0; i < names; i += 3 {
		z.Put(records.Set{Name: name(i)})
		z.Put(records.Static(name(i+1), 60, addrs("192.0.2.9")))
	}
	for i := range names {
		var ttl uint32
		if e := z.names.get(wireName(name(i))); e != nil {
			ttl = e.set.TTL
		}
		if want := []uint32{0, 60, 30}[i%3]; ttl != want {
			t.Fatalf("%s has the TTL %d, want %d", name(i), ttl, want)
		}
	}
}

func FuzzRespond(f *testing.F) {
	for _, m := range []*dns.Msg{
		question(web, dns.TypeA), question(apex, dns.TypeNS).SetEdns0(4096, true), question("x."+apex, dns.TypeANY),
		new(dns.Msg).SetIxfr(apex+".", 1, "ns.", "h."),
	} {
		f.Add(pack(f, m))
		signed, _, err := dns.TsigGenerate(sign(m), secret, "", false)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(signed)
	}
	s, client := &Server{zone: testZone(), options: transferOptions(f)}, netip.MustParseAddr("192.0.2.9")
	f.Fuzz(func(t *testing.T, packet []byte) {
		check := func(response []byte) error {
			var m dns.Msg
			if err := m.Unpack(response); err != nil || !m.Response || m.Id != uint16At(packet, 0) ||
				len(response) > maxUDPSize {
				t.Fatalf("bad reply %x: %v", response, err)
			}
			if len(m.Answer) > 0 && (m.Question[0].Qtype == dns.TypeAXFR || m.Question[0].Qtype == dns.TypeIXFR) {
				t.Fatalf("a transfer to a client that is not allowed:\n%s", &m)
			}
			return nil
		}
		s.prefetch([]datagram{{query: packet, client: client}})
		if response := s.respondUDP(nil, packet, client, time.Now(), nil); response != nil {
			_ = check(response)
		}
		_ = s.respondTCP(packet, client, time.Now(), check)
	})
}

// With -cpu 1,2 the time halves unless the workers are in each other's way.
func BenchmarkRespond(b *testing.B) {
	s := &Server{zone: steeringZone(), limiter: newLimiter(1e9)}
	manyNames(s.zone, 10_000)
	signZone(b, s.zone, 1)
	for _, kind := range []string{"plain", "signed", "steered"} {
		packets := make([][]byte, 10_000)
		for i := range packets {
			m := question(fmt.Sprintf("s%d.default.c1.eu.%s", i, apex), dns.TypeA).SetEdns0(1232, kind == "signed")
			if kind == "steered" {
				m = withOptions(question(near, dns.TypeA), subnet(0, 1, 24, 0, 10, 1, byte(i)))
			}
			packets[i] = pack(b, m)
			s.respondUDP(nil, packets[i], netip.IPv6Loopback(), time.Now(), nil) // It is signed now.
		}
		b.Run(kind, func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				var counts tally
				for buf, now, i := make([]byte, maxUDPSize), time.Now(), rand.IntN(1<<16); pb.Next(); i++ {
					client := netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 1})
					if s.respondUDP(buf, packets[i%len(packets)], client, now, &counts); i%batchSize == 0 {
						counts.flush()
					}
				}
			})
		})
	}
}

func BenchmarkPut(b *testing.B) {
	z, set := testZone(), records.Static(web, 30, addrs("192.0.2.1", "192.0.2.2", "192.0.2.3"))
	manyNames(z, 10_000)
	for b.Loop() {
		z.Put(set)
	}
}
