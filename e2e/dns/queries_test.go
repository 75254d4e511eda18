//go:build interop

package dns

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// ofLength is a missing name that takes so many bytes on the wire, and whose first label has so many.
func ofLength(total, first int) string {
	name := strings.Repeat("a", first) + "."
	for left := total - len(name+zone) - 2; left > 0; left = total - len(name+zone) - 2 {
		name += strings.Repeat("b", min(left, 64)-1) + "."
	}
	return name + zone
}

func (z *signedZone) rareQueries(t *testing.T, tags string) {
	server, resolver := z.replicas[0].ip, z.unbound(t)
	questions := []question{
		{boston, zone, dns.TypeNS, "ns1." + zone + ". ns2." + zone + "."},
		{boston, zone, dns.TypeDNSKEY, "257 257 257"},
		{boston, zone, dns.TypeCDNSKEY, "257 257 257"},
		{boston, zone, dns.TypeCDS, tags},
		{boston, zone, dns.TypeA, noData},
		{boston, zone, dns.TypeNSEC, `\000.` + zone + "."},
		{boston, web, dns.TypeNSEC, `\000.` + web + "."},
		{boston, named("none"), dns.TypeNSEC, `\000.` + named("none") + "."},
		{boston, web, dns.TypeDS, noData},
		{boston, web, dns.TypeCNAME, noData},
		{boston, web, dns.TypeHTTPS, noData},
		{boston, "ns2." + zone, dns.TypeA, z.replicas[1].ip},
		{boston, "east.static." + web, dns.TypeA, eastIP},
		{unplaced, web, dns.TypeA, westIP + " " + eastIP},
		{boston, web, dns.TypeANY, westIP}, // one record set (RFC 8482)
		{boston, "default." + suffix, dns.TypeANY, noData},
		{boston, named("absent"), dns.TypeANY, noData},
	}
	for _, name := range []string{
		"static." + web, "*." + zone, "*." + web, named("*a"), named("a.*"), named("*.*"), `\000.` + web,
		named(`a\.b`), named(`\255\200\032\\`), named(`\195\137\@\[Z`), "1.2.3.4.5.6.7.8.9.10.11.12." + web,
		ofLength(253, 10), ofLength(254, 10), ofLength(255, 10), ofLength(254, 63), ofLength(255, 63),
		strings.Replace(ofLength(255, 1), "a", `\255`, 1), strings.Replace(ofLength(255, 1), "a", `\@`, 1),
		strings.Replace(ofLength(255, 1), "a", "*", 1),
	} {
		questions = append(questions, question{boston, name, dns.TypeA, noData})
	}
	for _, v := range []validator{delv(t, server, z.ds), delv(t, server, z.ds, "+tcp"), resolver} {
		v.validates(t, questions...)
		for _, qtype := range []uint16{dns.TypeSOA, dns.TypeANY} {
			// The serial changes at midnight, so any will do.
			if got := v.ask(boston, zone, qtype); !regexp.MustCompile(`^secure \d+`).MatchString(got) {
				t.Errorf("%s: the apex's %s is %q", v, dns.Type(qtype), got)
			}
		}
	}
	// An RRSIG record is not signed itself, so it cannot be secure.
	for _, name := range []string{zone, web, named("none")} {
		if got := resolver.ask(boston, name, dns.TypeRRSIG); got != "NSEC NSEC NSEC" {
			t.Errorf("the RRSIG records of %s cover %q", name, got)
		}
	}
	// delv follows the customer's CNAME, with the keys from the root down.
	delv(t, resolver.server, dsOf(t, signedRoot, ".")).validates(t, question{galway, www, dns.TypeA, eastIP})

	// Each choice of a weighted answer has signatures of its own.
	for _, want := range []string{westIP, eastIP} {
		v := delv(t, server, z.ds)
		eventually(t, "secure "+want, func() string { return v.ask(boston, named("weighted"), dns.TypeA) })
	}
}

// Unbound denies names and types from the NSEC records in its cache (RFC 8198).
func (z *signedZone) cachedDenials(t *testing.T) {
	v := z.unbound(t, `module-config: "validator iterator"`)
	v.validates(t,
		question{boston, zone, dns.TypeTXT, noData},
		question{boston, zone, dns.TypeCDNSKEY, "257 257 257"},
		question{boston, "default." + suffix, dns.TypeTXT, noData},
		// A browser asks for these three types.
		question{boston, named("v4"), dns.TypeHTTPS, noData},
		question{boston, named("v4"), dns.TypeAAAA, noData},
		question{boston, named("v4"), dns.TypeA, eastIP},
		question{boston, named("plain"), dns.TypeHTTPS, noData},
		question{boston, named("plain"), dns.TypeAAAA, "2001:db8::1 2001:db8::2"},
		question{boston, named("later"), dns.TypeA, noData},
	)
	z.west.share("later", v1alpha1.DNS{TTL: 1})
	t.Log("a new name is found after",
		eventually(t, "secure "+westIP, func() string { return v.ask(boston, named("later"), dns.TypeA) }))
}

func (z *signedZone) nxdomain(t *testing.T) {
	for _, c := range []struct {
		name   string
		qtype  uint16
		do, co bool
		rcode  int
	}{
		{named("none"), dns.TypeA, true, false, dns.RcodeSuccess},
		{named("none"), dns.TypeA, true, true, dns.RcodeNameError},
		{named("none"), dns.TypeA, false, false, dns.RcodeNameError},
		{"default." + suffix, dns.TypeA, true, true, dns.RcodeSuccess},
		{web, dns.TypeNXNAME, true, false, dns.RcodeFormatError},
	} {
		q := new(dns.Msg).SetQuestion(c.name+".", c.qtype).SetEdns0(1232, c.do)
		q.IsEdns0().SetCo(c.co)
		r, err := dns.Exchange(q, z.replicas[0].ip+":53")
		must.OK(t, err)
		nxname := slices.ContainsFunc(r.Ns, func(rr dns.RR) bool {
			nsec, ok := rr.(*dns.NSEC)
			return ok && slices.Contains(nsec.TypeBitMap, dns.TypeNXNAME)
		})
		if r.Rcode != c.rcode || r.IsEdns0().Co() != c.co || nxname != (c.do && c.name == named("none")) {
			t.Errorf("%+v gives\n%s", c, r)
		}
	}
}
