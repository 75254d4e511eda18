package inquiry

import (
	"net"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

// The tests' queries come from beside the region near.
var (
	near    = netip.MustParseAddr("192.0.2.2")
	far4    = netip.MustParseAddr("198.51.100.7")
	far6    = netip.MustParseAddr("2001:db8:f::7")
	boston  = geo.At(42.36, -71.06)
	galway  = geo.At(53.27, -9.05)
	sources = netip.MustParsePrefix("127.0.0.0/8")
)

// route53 shows a query for web one region: far to a client in far's own network, and else near. It knows none of our
// own EDNS options.
func route53(t *testing.T, far, witness []netip.Addr) string {
	return serveFunc(t, func(w dns.ResponseWriter, m *dns.Msg) {
		q, addrs := m.Question[0], []netip.Addr{near}
		for _, o := range m.IsEdns0().Option {
			if subnet, ok := o.(*dns.EDNS0_SUBNET); ok {
				client, _ := netip.AddrFromSlice(subnet.Address)
				for _, a := range far {
					if netip.PrefixFrom(client.Unmap(), int(subnet.SourceNetmask)).Contains(a) {
						addrs = far
					}
				}
			}
		}
		reply := new(dns.Msg).SetReply(m)
		if reply.Authoritative = true; q.Name != web+"." {
			if addrs = witness; q.Name != "all."+web+"." || witness == nil {
				addrs, reply.Rcode = nil, dns.RcodeNameError
			}
		}
		for _, a := range addrs {
			header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
			if a.Is4() && q.Qtype == dns.TypeA {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.IP(a.AsSlice())})
			} else if a.Is6() && q.Qtype == dns.TypeAAAA {
				reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: net.IP(a.AsSlice())})
			}
		}
		_ = w.WriteMsg(reply)
	})
}

func TestAFarRegionIsSeenAtRoute53(t *testing.T) {
	for _, retiring := range []netip.Addr{far4, far6} {
		far := []netip.Addr{retiring}
		for name, tc := range map[string]struct {
			placed, witness []netip.Addr
			want            bool
		}{
			"Route 53 places its network elsewhere": {nil, []netip.Addr{near, retiring}, true},
			"only the witness was updated":          {far, []netip.Addr{near}, true},
			"the witness was never written":         {far, nil, true},
			"gone":                                  {nil, []netip.Addr{near}, false},
			"gone, from a name with no witness":     {nil, nil, false},
		} {
			in := Inquiry{Servers: []string{route53(t, tc.placed, tc.witness)}, Route53: true}
			if got, err := in.Answers(t.Context(), web, far); got != tc.want || err != nil {
				t.Errorf("%s, %s: got %v, %v; want %v", retiring, name, got, err, tc.want)
			}
		}
	}
}

// serveSteering starts our own server with a steered name.
func serveSteering(t *testing.T, locator *geo.Locator) string {
	set := records.Static(web, 30, []netip.Addr{near, far4})
	set.Regions = []records.Region{
		{Name: "static/boston", At: boston, Addrs: []netip.Addr{near}},
		{Name: "static/galway", At: galway, Addrs: []netip.Addr{far4}},
	}
	z := zone(set)
	z.Locator = locator
	return serve(t, "127.0.0.1:0", z)
}

func inBoston() *geo.Locator {
	var l geo.Locator
	l.Map(sources, geo.Client{At: boston})
	return &l
}

func TestOurOwnServerShowsAFarRegion(t *testing.T) {
	at := serveSteering(t, inBoston())
	response, err := dns.Exchange(new(dns.Msg).SetQuestion(web+".", dns.TypeA), at)
	if err != nil || len(response.Answer) != 1 || answered(response)[0] != near {
		t.Fatalf("an ordinary client is not steered: %v, %v", response, err)
	}
	for _, now := range []bool{false, true} {
		in := Inquiry{Servers: []string{at}, Now: now}
		if got, err := in.Answers(t.Context(), web, []netip.Addr{far4}); !got {
			t.Errorf("Now %v: got %v, %v", now, got, err)
		}
	}
}

func TestNotSteering(t *testing.T) {
	steers, ignores, empty := serveSteering(t, inBoston()), serveSteering(t, nil), serveSteering(t, &geo.Locator{})
	noEDNS, unsynced := route53(t, nil, nil), serve(t, "127.0.0.1:0", zone())
	for name, tc := range map[string]struct {
		servers []string
		want    string
	}{
		"all steer":                     {[]string{steers}, ""},
		"one ignores client subnets":    {[]string{steers, ignores}, ignores},
		"one still awaits its database": {[]string{steers, empty}, empty},
		"one answers without EDNS":      {[]string{noEDNS}, noEDNS},
		"one cannot be asked":           {[]string{unsynced, steers}, ""},
	} {
		// The controller asks for the suffix of all stable names, which has no records.
		if got := (Inquiry{Servers: tc.servers}).NotSteering(t.Context(), "c1.eu.lb.example.com"); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
