package server

import (
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const near = "near.default.c1.eu." + apex

func member(n int, weight *int32, longitude float64) records.Member {
	m := records.Member{
		Region: fmt.Sprint(n), Serving: true, TTL: 30, Weight: weight, Nearest: true, At: geo.At(0, longitude),
	}
	m.Addresses = []records.Address{{Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})}}
	return m
}

// steeringZone sends 10.1.0.0/16 to 192.0.2.1, and 10.2.0.0/16 and 2001:db8::/32 to 192.0.2.2.
func steeringZone() *Zone {
	z := testZone()
	z.Locator = new(geo.Locator)
	for clients, longitude := range map[string]float64{"10.1.0.0/16": -70, "10.2.0.0/16": 0, "2001:db8::/32": 0} {
		z.Locator.Map(netip.MustParsePrefix(clients), geo.Client{At: geo.At(0, longitude)})
	}
	z.Put(records.Resolve(near, []records.Member{member(1, nil, -74), member(2, nil, 11)})[0])
	return z
}

func withOptions(m *dns.Msg, options ...dns.EDNS0) *dns.Msg {
	if m.IsEdns0() == nil {
		m.SetEdns0(1232, false)
	}
	m.IsEdns0().Option = append(m.IsEdns0().Option, options...)
	return m
}

// subnet makes the option from raw bytes, which may be malformed.
func subnet(data ...byte) dns.EDNS0 { return &dns.EDNS0_LOCAL{Code: dns.EDNS0SUBNET, Data: data} }

func TestClientSubnet(t *testing.T) {
	const resolver = "10.2.0.53"
	west, published := subnet(0, 1, 24, 0, 10, 1, 7), &dns.EDNS0_LOCAL{Code: OptionPublished}
	a := func(options ...dns.EDNS0) *dns.Msg { return withOptions(question(near, dns.TypeA), options...) }
	for name, tc := range map[string]struct {
		query *dns.Msg
		want  string
	}{
		"no subnet": {a(), "NOERROR aa 192.0.2.2 []"},
		"a subnet":  {a(west), "NOERROR aa 192.0.2.1 [10.1.7.0/24/16]"},
		"IPv6": {
			a(subnet(0, 2, 33, 0, 0x20, 1, 0xd, 0xb8, 0x80)), "NOERROR aa 192.0.2.2 [[2001:db8:8000::]/33/32]"},
		"a miss":         {a(subnet(0, 1, 24, 0, 10, 3, 0)), "NOERROR aa 192.0.2.1 192.0.2.2 [10.3.0.0/24/16]"},
		"opting out":     {a(subnet(0, 1, 0, 0)), "NOERROR aa 192.0.2.2 [0.0.0.0/0/0]"},
		"draining":       {a(published), "NOERROR aa 192.0.2.1 192.0.2.2 []"},
		"does it steer":  {a(published, west), "NOERROR aa 192.0.2.1 192.0.2.2 [10.1.7.0/24/24]"},
		"a drain":        {a(published, &dns.EDNS0_LOCAL{Code: OptionAnswered}), "NOERROR aa 192.0.2.1 192.0.2.2 []"},
		"no AAAA":        {withOptions(question(near, dns.TypeAAAA), west), "NOERROR aa [10.1.7.0/24/0]"},
		"a missing name": {withOptions(question("x."+apex, dns.TypeA), west), "NXDOMAIN aa [10.1.7.0/24/0]"},
		"a plain name": {
			withOptions(question(web, dns.TypeAAAA), west), "NOERROR aa 2001:db8::1 [10.1.7.0/24/0]"},
		"twice":          {a(west, west), "FORMERR []"},
		"with a scope":   {a(subnet(0, 1, 0, 48)), "FORMERR []"},
		"cut short":      {a(subnet(0, 1, 24)), "FORMERR []"},
		"too many bytes": {a(subnet(0, 1, 16, 0, 10, 1, 0)), "FORMERR []"},
		"bits beyond":    {a(subnet(0, 1, 23, 0, 10, 1, 1)), "FORMERR []"},
		"too long":       {a(subnet(0, 1, 33, 0, 10, 1, 1, 1, 0)), "FORMERR []"},
		"another family": {a(subnet(0, 3, 8, 0, 10)), "FORMERR []"},
	} {
		r := respond(t, &Server{zone: steeringZone()}, pack(t, tc.query), resolver, time.Now())
		if got := fmt.Sprint(summary(r), " ", r.IsEdns0().Option); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}

	s := &Server{zone: steeringZone()}
	s.zone.Locator = nil
	r := respond(t, s, pack(t, a(west, west)), resolver, time.Now())
	if got := fmt.Sprint(summary(r), " ", r.IsEdns0().Option); got != "NOERROR aa 192.0.2.1 192.0.2.2 []" {
		t.Errorf("a server that cannot place clients says %s", got)
	}
}

func TestTheServerGivesTheSharesThatAreExplained(t *testing.T) {
	const queries = 10_000
	members := []records.Member{member(1, new(int32(7)), 0), member(2, new(int32(3)), 4), member(3, new(int32(5)), 9)}
	s, set := &Server{zone: steeringZone()}, records.Resolve(near, members)[0]
	s.zone.Put(set)
	counts, packet := map[string]float64{}, pack(t, question(near, dns.TypeA))
	for range queries {
		counts[dns.Field(respond(t, s, packet, "10.2.0.53", time.Now()).Answer[0], 1)]++
	}
	for i, want := range []float64{0.7, 0.3, 0} {
		got := counts[members[i].Addresses[0].Addr.String()] / queries
		explained := members[i].Chance(set.Answers(geo.Client{At: geo.At(0, 0)}, true))
		if math.Abs(got-want) > 0.03 || explained != want { // More than six standard deviations.
			t.Errorf("region %d gets %v, and is said to get %v; want %v", i+1, got, explained, want)
		}
	}
}

// FuzzOptions compares the reply to any client subnet, with any flags, with what miekg/dns reads in it.
func FuzzOptions(f *testing.F) {
	f.Add([]byte{0, 1, 24, 0, 10, 1, 7}, uint16(0xc000), dns.TypeA, "near.default.c1.eu")
	f.Add([]byte{0, 2, 33, 0, 0x20, 1, 0xd, 0xb8, 0x80}, uint16(0x8000), dns.TypeRRSIG, `*x\255.eu`)
	f.Add([]byte{0, 0, 0, 0}, uint16(0), dns.TypeNSEC, "eu")
	s := &Server{zone: steeringZone()}
	keys := signZone(f, s.zone, 1)
	f.Fuzz(func(t *testing.T, option []byte, flags, qtype uint16, labels string) {
		m := withOptions(question(labels+"."+apex, qtype), subnet(option...))
		m.IsEdns0().Hdr.Ttl = uint32(flags)
		packet, err := m.Pack()
		if err != nil || len(packet) > maxQuerySize {
			return
		}
		r := respond(t, s, packet, "10.2.0.53", time.Now())
		if r.Rcode == dns.RcodeFormatError {
			return
		}
		if err := m.Unpack(packet); err != nil {
			t.Fatalf("the option %x was accepted: %v", option, err)
		}
		asked, _ := m.IsEdns0().Option[0].(*dns.EDNS0_SUBNET)
		echoed, _ := r.IsEdns0().Option[0].(*dns.EDNS0_SUBNET)
		if asked.SourceScope = echoed.SourceScope; asked.String() != echoed.String() {
			t.Fatalf("%s was echoed as %s", asked, echoed)
		}
		if m.IsEdns0().Do() && r.Authoritative && !r.Truncated && qtype != dns.TypeRRSIG {
			verify(t, r, keys, time.Now())
		}
	})
}
