package dnsname

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestHostname(t *testing.T) {
	x := func(n int) string { return strings.Repeat("x", n) }
	long := x(63) + "." + x(55)
	for _, tc := range []struct{ zone, cluster, region, namespace, service, want, err string }{
		{"LB.Example.com.", "79f9275a-EEC6", "europe-central-1a", "default", "web",
			"web.default.79f9275a-eec6.europe-central-1a.lb.example.com", ""},
		{"", "", "", "default", "web", "", ""},
		{long, "c1", "eu", x(63), x(63), x(63) + "." + x(63) + ".c1.eu." + long, ""},
		{long + "x", "c1", "eu", x(63), x(63), "", "has 254 bytes and DNS allows 253: shorten"},
		{long + "." + x(63), x(63), "eu", "a", "b", "", "leaves no room"},
		{"lb..com", "c1", "eu", "a", "b", "", `zone "lb..com" is not a domain name`},
		{"*.example.com", "c1", "eu", "a", "b", "", `"*" is not a DNS label`},
		{".", "c1", "eu", "a", "b", "", "is not a domain name"},
		{"example.com", "", "eu", "a", "b", "", "cluster id is empty"},
		{"example.com", "c.1", "eu", "a", "b", "", `cluster id "c.1" is not a DNS label`},
		{"example.com", "\u212a1", "eu", "a", "b", "", "is not a DNS label"},
		{"example.com", x(64), "eu", "a", "b", "", "at most 63"},
		{"example.com", "c1", "eu-", "a", "b", "", `control plane region "eu-"`},
		{"example.com", "c1", "eu", "a", "b.c", "", `the Service's name "b.c"`},
	} {
		var got string
		z, err := NewZone(tc.zone, tc.cluster, tc.region)
		if err == nil {
			got, err = z.Hostname(tc.namespace, tc.service)
		}
		if got != tc.want || (err == nil) != (tc.err == "") || err != nil && !strings.Contains(err.Error(), tc.err) {
			t.Errorf("%+v: got %q, %v", tc, got, err)
		}
	}
}

const testKey = "hmac-sha256:k:MDEyMzQ1Njc4OWFiY2RlZg=="

var (
	testZone, _ = NewZone("lb.example.com", "c1", "eu")
	secondaries = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
)

func TestValidate(t *testing.T) {
	if err := (Config{Listen: ":53"}).Validate(); err == nil || !strings.Contains(err.Error(), "needs --zone") {
		t.Errorf("a server without a zone: %v", err)
	}
	for want, c := range map[string]Config{
		"--dns-listen: ":           {Listen: "5353"},
		"--dns-expiry":             {Expiry: -time.Hour},
		"--dns-probe-interval":     {ProbeInterval: time.Millisecond},
		"--dns-rate-limit":         {RateLimit: -1},
		"needs --namespace":        {ExternalDNS: true},
		`"example.com" must be`:    {Apex: "example.com"},
		`"c2.eu.lb.example.com"`:   {Apex: "c2.eu.lb.example.com"},
		"--dns-hostmaster":         {Hostmaster: "nobody"},
		"needs an address":         {NameServers: []string{"ns1.lb.example.com"}},
		"not an IP address":        {NameServers: []string{"ns1.lb.example.com=x"}},
		"a name, not an address":   {NameServers: []string{"192.0.2.1"}},
		"could be a Service's":     {NameServers: []string{"ns.dns.c1.eu.lb.example.com=192.0.2.1"}},
		"need both":                {Listen: ":53", TransferTo: secondaries},
		"--dns-transfer-to and":    {Listen: ":53", TransferKey: testKey},
		"secondaries need":         {Listen: ":53", Notify: []string{"192.0.2.1"}},
		"need --dns-listen":        {TransferKey: testKey, TransferTo: secondaries},
		"is not usable":            {Listen: ":53", TransferKey: "x", TransferTo: secondaries},
		`--dns-check-servers: "a:`: {CheckServers: []string{"a:b"}},
	} {
		c.Zone = testZone
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestServersToAsk(t *testing.T) {
	c := Config{
		Zone: testZone, Listen: ":53", ExternalDNS: true, Namespace: "spanlb", TransferKey: testKey,
		TransferTo:  secondaries,
		NameServers: []string{"ns1.lb.example.com=192.0.2.1", "NS1.lb.example.com.=2001:db8::1", "ns.example.net"},
		Notify:      []string{"192.0.2.1", "192.0.2.2:5353"},
	}
	expect := func(discover string, want ...string) {
		t.Helper()
		s, err := c.parse()
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(s.inquiry.Servers, want) || s.inquiry.Discover != discover {
			t.Errorf("got %+v, want %v and discovery from %q", s.inquiry, want, discover)
		}
	}
	expect("c1.eu.lb.example.com", "192.0.2.1:53", "192.0.2.2:5353", "[2001:db8::1]:53", "ns.example.net.:53")
	c.CheckServers = []string{"2001:db8::2"}
	expect("", "[2001:db8::2]:53")
	c = Config{Zone: testZone, Listen: ":53"}
	expect("")
}
