package endpoints

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	externaldns "sigs.k8s.io/external-dns/apis/v1alpha1"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const web = "web.default.c1.eu.lb.example.com"

var frankfurt, newark, nowhere = geo.At(50.1109, 8.6821), geo.At(40.7, -74.166), geo.Point{}

func member(region string, at geo.Point, addrs ...string) records.Member {
	m := records.Member{
		Provider: "static", Region: region, Serving: true, TTL: 60, Nearest: true, AAAAFromAll: true, At: at,
	}
	for _, a := range addrs {
		m.Addresses = append(m.Addresses, records.Address{Addr: netip.MustParseAddr(a)})
	}
	return m
}

func failing(m records.Member) records.Member    { m.Serving = false; return m }
func notNearest(m records.Member) records.Member { m.Nearest = false; return m }
func alwaysAAAA(m records.Member) records.Member { m.AAAAFromAll = false; return m }

// describe gives a line for each record.
func describe(t *testing.T, w *Writer, members []records.Member) (lines []string) {
	t.Helper()
	spec := w.spec(records.Resolve(web, members)[0])
	// The writer would patch for ever if what it reads back differed.
	var stored externaldns.DNSEndpointSpec
	if text, err := json.Marshal(spec); err != nil || json.Unmarshal(text, &stored) != nil ||
		!reflect.DeepEqual(stored, spec) {
		t.Errorf("%v is read back as %v", spec, stored)
	}
	for _, e := range spec.Endpoints {
		line := fmt.Sprint(strings.Replace(e.DNSName, web, "web", 1), " ", e.RecordType, " ", []string(e.Targets))
		at, steered := e.GetProviderSpecificProperty("aws/geoproximity-coordinates")
		if steered {
			line += " at " + at
		}
		if e.SetIdentifier != at || e.RecordTTL != 60 {
			t.Errorf("%s has the set identifier %q and a TTL of %d", line, e.SetIdentifier, e.RecordTTL)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestRecordsOfASteeredName(t *testing.T) {
	fra, ewr := member("fra", frankfurt, "192.0.2.1"), member("ewr", newark, "192.0.2.2")
	fra6 := member("fra", frankfurt, "192.0.2.1", "2001:db8::1")
	ewr6 := member("ewr", newark, "192.0.2.2", "2001:db8::2")
	site := member("site", nowhere, "192.0.2.3", "2001:db8::3")
	const atFra, atEwr = "web A [192.0.2.1] at 50.11,8.68", "web A [192.0.2.2] at 40.70,-74.17"
	plain := []string{"web A [192.0.2.1 192.0.2.2]"}
	steered := []string{atEwr, atFra, "all.web A [192.0.2.1 192.0.2.2]"}

	if got := describe(t, &Writer{}, []records.Member{fra, ewr}); !slices.Equal(got, plain) {
		t.Errorf("without Route 53: got %q", got)
	}
	for name, tc := range map[string]struct {
		members []records.Member
		want    []string
	}{
		"two regions":       {[]records.Member{fra, ewr}, steered},
		"not steered":       {[]records.Member{notNearest(fra), notNearest(ewr)}, plain},
		"one is unhealthy":  {[]records.Member{fra, failing(ewr)}, []string{atFra, "all.web A [192.0.2.1]"}},
		"all are unhealthy": {[]records.Member{failing(fra), failing(ewr)}, plain},
		"two in one city": {
			[]records.Member{fra, member("ffm", geo.At(50.11, 8.68), "192.0.2.2")},
			[]string{"web A [192.0.2.1 192.0.2.2] at 50.11,8.68", "all.web A [192.0.2.1 192.0.2.2]"},
		},
		"one has no coordinates": {[]records.Member{fra, ewr, site}, steered},
		"only that one is healthy": {
			[]records.Member{failing(fra), site}, []string{"web A [192.0.2.3]", "web AAAA [2001:db8::3]"},
		},
		"only that one has IPv6": {
			[]records.Member{fra, ewr, alwaysAAAA(site)}, append(slices.Clone(steered), "web AAAA [2001:db8::3]"),
		},
		"AAAA is withheld": {[]records.Member{fra6, ewr}, steered},
		"all have IPv6": {[]records.Member{fra6, ewr6}, append(slices.Clone(steered),
			"web AAAA [2001:db8::2] at 40.70,-74.17", "web AAAA [2001:db8::1] at 50.11,8.68",
			"all.web AAAA [2001:db8::1 2001:db8::2]")},
	} {
		if got := describe(t, &Writer{Route53: true}, tc.members); !slices.Equal(got, tc.want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, tc.want)
		}
	}
}

func TestMorePlacesThanRoute53TakesGetOnePlainRecord(t *testing.T) {
	var members []records.Member
	for i := range 31 {
		members = append(members, member(fmt.Sprint(i), geo.At(float64(i), 1), fmt.Sprint("192.0.2.", i)))
	}
	w := &Writer{Route53: true}
	if got := describe(t, w, members[:30]); len(got) != 31 {
		t.Errorf("30 places: got %q, want a record for each and the witness", got)
	}
	if got := describe(t, w, members); len(got) != 1 || strings.Count(got[0], "192.0.2.") != 31 {
		t.Errorf("31 places: got %q", got)
	}
}
