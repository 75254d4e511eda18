package doctor

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func newChecker(t *testing.T) *checker {
	zone, err := dnsname.NewZone("lb.example.com", "c1", "eu")
	if err != nil {
		t.Fatal(err)
	}
	c := &checker{Snapshot: snapshot.New()}
	c.Catalog = settings.NewCatalog(settings.Defaults{Zone: zone},
		[]providers.Provider{aws.New(), hetzner.New(), linode.New()})
	c.Client, c.Namespace = fake.NewClientBuilder().Build(), "spanlb-system"
	return c
}

// troubles returns the findings that are not ok, a line each.
func (c *checker) troubles() string {
	var lines []string
	for _, check := range c.Checks {
		if check.Result != OK {
			lines = append(lines, strings.Join([]string{check.Result, check.Subject, check.Message, check.Next}, " "))
		}
	}
	return strings.Join(lines, "\n")
}

func TestNodePortAddresses(t *testing.T) {
	const private, public, vpn = "10.0.0.2", "192.0.2.7", "100.64.0.9"
	balancer := func(protocol corev1.Protocol, healthy int32, internal bool) *v1alpha1.RegionalBalancer {
		rb := &v1alpha1.RegionalBalancer{Spec: v1alpha1.RegionalBalancerSpec{Account: "main", Region: "here"}}
		rb.Spec.Settings.Ports, rb.Spec.Settings.Internal = []v1alpha1.Port{{Protocol: protocol}}, internal
		rb.Status.HealthyTargets, rb.Status.TotalTargets = healthy, 1
		return rb
	}
	for name, test := range map[string]struct {
		provider, internalIP string
		options              map[string]string
		network              string
		balancer             *v1alpha1.RegionalBalancer
		// kind is the address that the warning names, if there is one.
		kind string
	}{
		"Hetzner's default":  {provider: "hetzner", internalIP: private, kind: "public IPv4"},
		"no private address": {provider: "hetzner"},
		"an IPv6 InternalIP": {provider: "hetzner", internalIP: "fd00::2"},
		"private targets": {
			provider: "hetzner", internalIP: private,
			options: map[string]string{"use-private-ip": "true", "network": "n"},
		},
		"a healthy balancer": {provider: "hetzner", internalIP: private, balancer: balancer("TCP", 1, false)},
		"an unhealthy one": {
			provider: "hetzner", internalIP: private, balancer: balancer("TCP", 0, false), kind: "public IPv4",
		},
		"an internal one":      {provider: "hetzner", balancer: balancer("TCP", 0, true), kind: "private IPv4"},
		"Linode's default":     {provider: "linode", kind: "private IPv4"},
		"Linode's private":     {provider: "linode", internalIP: "192.168.130.2"},
		"unchecked UDP":        {provider: "linode", balancer: balancer("UDP", 1, false), kind: "private IPv4"},
		"a VPC":                {provider: "linode", internalIP: private, network: "main"},
		"a VPC is not primary": {provider: "linode", internalIP: "192.168.130.2", network: "main", kind: "VPC"},
		"IPv6 backends": {
			provider: "linode", options: map[string]string{"enable-ipv6-backends": "true"}, kind: "public IPv6",
		},
		"AWS":              {provider: "aws", internalIP: private},
		"AWS behind a VPN": {provider: "aws", internalIP: vpn, kind: "VPC"},
	} {
		t.Run(name, func(t *testing.T) {
			c, node, account := newChecker(t), &corev1.Node{}, &v1alpha1.CloudAccount{}
			node.Name, account.Name = "a", "main"
			node.Labels = map[string]string{"spanlb.dev/provider": test.provider, "spanlb.dev/region": "here"}
			node.Status.Addresses = []corev1.NodeAddress{
				{Type: corev1.NodeExternalIP, Address: public}, {Type: corev1.NodeInternalIP, Address: test.internalIP},
			}
			account.Spec = v1alpha1.CloudAccountSpec{
				Provider: test.provider, Options: test.options,
				Regions: map[string]v1alpha1.RegionSettings{"here": {Network: test.network}},
			}
			c.Nodes["a"], c.Accounts["main"] = node, account
			if test.balancer != nil {
				c.Balancers[snapshot.Key{Name: "web"}] = []*v1alpha1.RegionalBalancer{test.balancer}
			}
			c.world = c.World(c.Catalog)
			c.nodes()
			got := c.troubles()
			warned := strings.HasPrefix(got, "warn "+test.provider+"/here a: balancers connect to the "+test.kind) &&
				strings.Contains(got, "--nodeport-addresses")
			if test.kind == "" && got != "" || test.kind != "" && !warned {
				t.Errorf("got %q, want a warning only of the address %q", got, test.kind)
			}
		})
	}
}

// resolverOf returns a resolver that knows only these records. If edit is not nil, it changes each reply.
func resolverOf(t *testing.T, edit func(network string, reply *dns.Msg), records ...string) *net.Resolver {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		reply, asked := new(dns.Msg).SetRcode(query, dns.RcodeNameError), query.Question[0]
		reply.RecursionAvailable = true
		for _, text := range records {
			if rr, _ := dns.NewRR(text); rr.Header().Name == asked.Name {
				if reply.Rcode = dns.RcodeSuccess; rr.Header().Rrtype == asked.Qtype {
					reply.Answer = append(reply.Answer, rr)
				}
			}
		}
		if edit != nil {
			edit(w.LocalAddr().Network(), reply)
		}
		_ = w.WriteMsg(reply)
	}
	go func() { _ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(answer)) }()
	go func() { _ = dns.ActivateAndServe(listener, nil, dns.HandlerFunc(answer)) }()
	addresses := map[string]net.Addr{"udp": conn.LocalAddr(), "tcp": listener.Addr()}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addresses[network].String())
	}}
}

func TestAMissingNameIsNotBlamedOnTheDelegation(t *testing.T) {
	const (
		suffix     = ".default.c1.eu.lb.example.com"
		ns         = "lb.example.com. NS ns1.example.com."
		api, web   = "api" + suffix + ". A 192.0.2.1", "web" + suffix + ". A 192.0.2.1"
		neverGotIt = "allows a TTL of 30 s"
	)
	for name, test := range map[string]struct {
		records     []string
		externalDNS bool
		want        string
		blamed      bool
	}{
		"all is well":               {records: []string{ns, api, web}},
		"the zone is delegated":     {records: []string{ns}, want: neverGotIt},
		"a later name resolves":     {records: []string{web}, want: neverGotIt},
		"a later name is missing":   {records: []string{ns, api}, want: "web" + suffix + " is published, but"},
		"external-dns has no names": {externalDNS: true, want: neverGotIt},
		"a stray address":           {records: []string{ns, api, "web" + suffix + ". A 192.0.2.9"}, want: "192.0.2.9"},
		"nothing serves the zone":   {want: "has no NS records", blamed: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newChecker(t)
			c.Resolver = resolverOf(t, nil, test.records...)
			for _, service := range []string{"api", "web"} {
				rb := &v1alpha1.RegionalBalancer{}
				rb.Spec.DNS = v1alpha1.DNS{Hostname: service + suffix, TTL: 30}
				rb.Status.Phase, rb.Status.Addresses = v1alpha1.Published, []v1alpha1.Address{{IP: "192.0.2.1"}}
				c.Balancers[snapshot.Key{Name: service}] = []*v1alpha1.RegionalBalancer{rb}
			}
			if test.externalDNS {
				endpoint := &unstructured.Unstructured{}
				endpoint.SetAPIVersion("externaldns.k8s.io/v1alpha1")
				endpoint.SetKind("DNSEndpoint")
				endpoint.SetNamespace(c.Namespace)
				endpoint.SetName("web")
				c.Client = fake.NewClientBuilder().WithObjects(endpoint).Build()
			}
			c.zone(t.Context())
			got := c.troubles()
			if !strings.Contains(got, test.want) || (got == "") != (test.want == "") ||
				strings.Contains(got, "delegation") != test.blamed {
				t.Errorf("want %q, and the delegation blamed: %t; got:\n%s", test.want, test.blamed, got)
			}
		})
	}
}
