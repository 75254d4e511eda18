package server

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/spanlb/spanlb/dnsname/internal/dnssec"
	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

func signZone(t testing.TB, z *Zone, count int) []dnssec.Key {
	t.Helper()
	var file []byte
	for range count {
		key, _ := dnssec.Generate(apex)
		file = append(file, key...)
	}
	keys, err := dnssec.ParseKeys(file)
	if err != nil {
		t.Fatal(err)
	}
	signer, err := dnssec.NewSigner(keys)
	if err != nil {
		t.Fatal(err)
	}
	z.SetSigner(signer)
	return keys
}

func validating(name string, qtype uint16) *dns.Msg {
	return question(name, qtype).SetEdns0(1232, true)
}

// verify checks that each key has signed each record set, for a day or more. It returns the rcode, the types of the
// sets, and the data of any NSEC record.
func verify(t testing.TB, m *dns.Msg, keys []dnssec.Key, now time.Time) string {
	t.Helper()
	parts := []string{dns.RcodeToString[m.Rcode]}
	for all := slices.Concat(m.Answer, m.Ns); len(all) > 0; {
		n := slices.IndexFunc(all, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeRRSIG })
		if n < 1 || len(all) < n+len(keys) {
			t.Fatalf("not signed:\n%s", m)
		}
		for i, key := range keys {
			sig, _ := all[n+i].(*dns.RRSIG)
			labels := dns.CountLabel(strings.TrimPrefix(all[0].Header().Name, "*."))
			if err := sig.Verify(key.Public, all[:n]); err != nil || !sig.ValidityPeriod(now.Add(-time.Hour)) ||
				!sig.ValidityPeriod(now.Add(48*time.Hour)) || int(sig.Labels) != labels || sig.Hdr.Ttl != sig.OrigTtl {
				t.Fatalf("%v in\n%s", err, m)
			}
		}
		if parts = append(parts, dns.Type(all[0].Header().Rrtype).String()); all[0].Header().Rrtype == dns.TypeNSEC {
			parts = append(parts, strings.TrimPrefix(all[0].String(), all[0].Header().String()))
		}
		all = all[n+len(keys):]
	}
	return strings.ReplaceAll(strings.Join(parts, " "), "."+apex+".", "")
}

func TestSignedAnswers(t *testing.T) {
	s := &Server{zone: steeringZone()}
	keys := signZone(t, s.zone, 3)
	compact := validating("x."+apex, dns.TypeA)
	compact.IsEdns0().SetCo()
	for query, want := range map[*dns.Msg]string{
		validating(web, dns.TypeA):                     "NOERROR A",
		validating(strings.ToUpper(web), dns.TypeAAAA): "NOERROR AAAA",
		validating(near, dns.TypeANY):                  "NOERROR A",
		validating(apex, dns.TypeSOA):                  "NOERROR SOA",
		validating(apex, dns.TypeNS):                   "NOERROR NS",
		validating(apex, dns.TypeDNSKEY):               "NOERROR DNSKEY",
		validating(apex, dns.TypeCDS):                  "NOERROR CDS",
		validating(apex, dns.TypeCDNSKEY):              "NOERROR CDNSKEY",

		validating(apex, dns.TypeDS):         `NOERROR SOA NSEC \000 NS SOA RRSIG NSEC DNSKEY CDS CDNSKEY`,
		validating(near, dns.TypeAAAA):       `NOERROR SOA NSEC \000.near.default.c1.eu A RRSIG NSEC`,
		validating(near, dns.TypeDNSKEY):     `NOERROR SOA NSEC \000.near.default.c1.eu A AAAA RRSIG NSEC`,
		validating(near, dns.TypeNSEC):       `NOERROR NSEC \000.near.default.c1.eu A AAAA RRSIG NSEC`,
		validating("EU."+apex, dns.TypeA):    `NOERROR SOA NSEC \000.eu RRSIG NSEC`,
		validating("x."+apex, dns.TypeA):     `NOERROR SOA NSEC \000.x RRSIG NSEC NXNAME`,
		validating("*x."+apex, dns.TypeA):    `NOERROR SOA NSEC \000.*x RRSIG NSEC NXNAME`,
		validating("*."+apex, dns.TypeA):     `NOERROR SOA NSEC \000.* RRSIG NSEC NXNAME`,
		compact:                              `NXDOMAIN SOA NSEC \000.x RRSIG NSEC NXNAME`,
		validating(web, dns.TypeNXNAME):      "FORMERR",
		validating("example.net", dns.TypeA): "REFUSED",
	} {
		r := respond(t, s, pack(t, query), "10.2.0.53", time.Now())
		if got := verify(t, r, keys, time.Now()); got != want || r.IsEdns0().Co() != (query == compact) {
			t.Errorf("%s: got %s, want %s", &query.Question[0], got, want)
		}
	}

	r := respond(t, s, pack(t, question("x."+apex, dns.TypeA)), "10.2.0.53", time.Now())
	if summary(r) != "NXDOMAIN aa" || len(r.Ns) != 1 {
		t.Errorf("without the DO flag:\n%s", r)
	}
}

func TestEachSetIsSignedOnceADay(t *testing.T) {
	s, now := listen(t, steeringZone(), Options{}), time.Now().Truncate(24*time.Hour)
	defer s.Close()
	keys := signZone(t, s.zone, 1)
	s.zone.expiry = 1000 * time.Hour // The API server is never heard of again.
	for _, days := range []time.Duration{0, 1, 20, 2} {
		before := testutil.ToFloat64(metrics.Signatures)
		for i := range time.Duration(40) {
			at := now.Add(days*24*time.Hour + i*time.Minute)
			for _, name := range []string{web, strings.ToUpper(web), near, "eu." + apex, "missing." + apex} {
				client := fmt.Sprintf("10.%d.0.1", 1+i%2)
				verify(t, respond(t, s, pack(t, validating(name, dns.TypeA)), client, at), keys, at)
			}
		}
		// One plain set, two steered ones, the SOA and two NSEC records.
		if got := testutil.ToFloat64(metrics.Signatures) - before; got != 6 {
			t.Errorf("day %d: %v signatures, want 6", days, got)
		}
	}
}

func TestAFloodOfMissingNamesIsCappedApart(t *testing.T) {
	s := listen(t, testZone(), Options{})
	defer s.Close()
	keys, now, client := signZone(t, s.zone, 1), time.Now(), netip.MustParseAddr("192.0.2.9")
	counts := map[string]int{}
	for i := range 2 * denialBurst {
		counts[summary(respond(t, s, pack(t, validating(fmt.Sprint(i, ".", apex), dns.TypeA)), "192.0.2.9", now))]++
		_ = s.respondTCP(pack(t, validating(fmt.Sprint(i, ".t.", apex), dns.TypeA)), client, now, func(b []byte) error {
			counts[dns.RcodeToString[int(b[3]&0xf)]]++
			return nil
		})
	}
	if got := fmt.Sprint(counts); got != "map[NOERROR:50 NOERROR aa:50 NOERROR aa tc:50 SERVFAIL:50]" {
		t.Errorf("got %s", got)
	}
	for qtype, want := range map[uint16]string{dns.TypeA: "NOERROR A", dns.TypeMX: "NOERROR SOA NSEC"} {
		got := verify(t, respond(t, s, pack(t, validating(web, qtype)), "192.0.2.9", now), keys, now)
		if !strings.HasPrefix(got, want) {
			t.Errorf("a real name gets %s, want %s", got, want)
		}
	}

	// Though a denial says NOERROR, random names share one rate limit.
	s, answered := &Server{zone: s.zone, limiter: newLimiter(1)}, 0
	for i := range 20 {
		r := respond(t, s, pack(t, validating(fmt.Sprint(i, ".", apex), dns.TypeA)), "192.0.2.9", s.limiter.epoch)
		if r != nil && !r.Truncated {
			answered++
		}
	}
	if answered != 5 {
		t.Errorf("%d were answered, want the burst of 5", answered)
	}
}

func TestSuccessorOfALongName(t *testing.T) {
	x := func(n int) string { return strings.Repeat("x", n) }
	top := func(n int) string { return strings.Repeat("\xff", n) }
	parent := []string{x(63), x(63), x(60), "com"}
	for _, tc := range [][2][]string{
		{{x(58)}, {"\x00", x(58)}},
		{{x(59)}, {x(59) + "\x00"}},
		{{x(60)}, {x(59) + "y"}},
		{{x(58) + "@\xff"}, {x(58) + "["}},
		{{top(30), x(29)}, {x(29) + "\x00"}},
		{{top(60)}, nil},
	} {
		name, want := wireLabels(append(tc[0], parent...)), wireLabels(append(tc[1], parent...))
		if got := appendSuccessor(nil, name, len(name)-len(wireLabels(parent))); !bytes.Equal(got, want) {
			t.Errorf("after %q comes %q, want %q", tc[0], got, tc[1])
		}
	}
}
