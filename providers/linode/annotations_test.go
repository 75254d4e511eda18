package linode

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/tabletest"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var (
	tcp80  = v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 30080}
	tcp443 = v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: 443, NodePort: 30443}
	udp53  = v1alpha1.Port{Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053}

	ownValues = []string{
		`{"protocol":"https","tls-secret-name":"web","proxy-protocol":"v2"}`,
		`{"algorithm":"ring_hash","stickiness":"source_ip","udp-check-port":8080}`,
		`{"allowList":{"ipv4":["10.1.2.3/8","192.0.2.1"],"ipv6":["2001:db8::/32"]}}`,
		`{"denyList":{"ipv6":["::/0"]}}`, "10.100.0.252/30", "10.100.0.0/24", "0.0.0.0/0", "premium_40gb", "http_body",
		"v2", "udp", "one, two",
	}
)

type values = map[string]string

// parse reads annotations given by their suffix.
func parse(t *testing.T, bySuffix values) providers.Options {
	t.Helper()
	all := values{}
	for suffix, value := range bySuffix {
		all[prefix+suffix] = value
	}
	options, unknown, faults := annotations.Parse(all)
	if len(unknown)+len(faults) > 0 {
		t.Fatalf("unknown keys %q, faults %v", unknown, faults)
	}
	return options
}

func TestDeclarations(t *testing.T) {
	tabletest.Check(t, annotations, ownValues...)
	tabletest.Check(t, accountOptions, ownValues...)
}

func FuzzAnnotations(f *testing.F) { tabletest.Fuzz(f, New(), ownValues...) }

func TestEveryAnnotationRefusesABadValue(t *testing.T) {
	bad := map[string][]string{
		"default-protocol": {"sctp"}, "default-proxy-protocol": {"true"}, "proxy-protocol": {"v3"},
		"default-algorithm": {"random"}, "default-stickiness": {"cookie"},
		"port-443": {
			"https", "null", `{"protocol":"https"`, `{"protcol":"https"}`, `{"protocol":"tls"}`, `{} {}`,
			`{"protocol":["tcp"]}`,
			`{"udp-check-port":"0"}`, `{"tls-secret-name":"kube-system/token"}`,
		},
		"check-type": {"tcp"}, "check-path": {"healthz", "/_health"}, "check-body": {""},
		"check-interval": {"1", "3601"}, "check-timeout": {"31"}, "check-attempts": {"0"}, "check-passive": {"maybe"},
		"udp-check-port": {"65536"}, "throttle": {"-1", "fast"},
		"tags":     {"ab", strings.Repeat("x", 51), "web,spanlb-ns:other", "SPANLB-id:c2"},
		"preserve": {"forever"}, "nodebalancer-id": {"0", "web"}, "nodebalancer-type": {"large"},
		"hostname-only-ingress": {"2"}, "enable-ipv6-ingress": {"both"}, "enable-ipv6-backends": {"v6"},
		"reserved-ipv4": {"2001:db8::1", "192.0.2"}, "retain-reserved-ipv4": {"release"}, "firewall-id": {"-4"},
		"firewall-acl": {
			`{}`, `{"allowList":{}}`, `{"allowList":{"ipv4":[]}}`, `{"allowList":{"ipv4":["x"]}}`,
			`{"allowList":["10.0.0.0/8"]}`,
			`{"allowList":{"ipv4":["10.0.0.0/8"]},"denyList":{"ipv4":["10.0.0.1"]}}`,
			`{"allowList":{"ip4":["10.0.0.0/8"]}}`,
		},
		"backend-ipv4-range": {"10.0.0.0/31", "2001:db8::/30"}, "backend-vpc-name": {""},
		"backend-subnet-name": {"a\x00b"}, "backend-subnet-id": {"main"},
		"frontend-subnet-id": {"main"}, "frontend-vpc-name": {""}, "frontend-subnet-name": {""},
		"frontend-ipv4-range": {"wide"}, "frontend-ipv6-range": {"::/129"},
	}
	for _, d := range annotations {
		key := strings.Replace(d.Key, "<port>", "443", 1)
		cases := bad[strings.TrimPrefix(key, prefix)]
		if len(cases) == 0 {
			t.Errorf("%s has no bad value in this test", key)
		}
		for _, value := range cases {
			_, _, faults := annotations.Parse(values{key: value})
			if len(faults) != 1 || !strings.Contains(faults[0].Message, key) ||
				!strings.Contains(faults[0].Message, d.Type) {
				t.Errorf("%s=%q: got %v, want a fault that names the key and what is allowed", key, value, faults)
			}
		}
	}
}

func TestValuesAsTyped(t *testing.T) {
	typed := values{
		"preserve": " True", "tags": "one , two,", "nodebalancer-type": "Premium", "default-protocol": "HTTP",
		"port-443": "{\r\n  \"protocol\": \"HTTPS\",\n  \"tls-secret-name\": \"web\", \"udp-check-port\": " +
			"\"81\", \"algorithm\": \"\"\n}\n",
		"firewall-acl": `{"allowList": {"ipv4": ["192.0.2.9", " 10.1.2.3/8", "10.0.0.0/8"], "ipv6": []}}`,
	}
	clean := values{
		"preserve": "true", "tags": "one,two", "nodebalancer-type": "premium", "default-protocol": "http",
		"port-443":     `{"protocol":"https","udp-check-port":81,"tls-secret-name":"web"}`,
		"firewall-acl": `{"allowList":{"ipv4":["10.0.0.0/8","192.0.2.9/32"]}}`,
	}
	for key, got := range parse(t, typed) {
		if want := clean[strings.TrimPrefix(key, prefix)]; got != want {
			t.Errorf("%s = %s, want %s", key, got, want)
		}
	}
}

func TestRead(t *testing.T) {
	type proxy = map[int32]v1alpha1.ProxyProtocol
	ranges := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	demands := func(d ...providers.Demand) providers.Reading { return providers.Reading{Demands: d} }
	for name, tc := range map[string]struct {
		annotations values
		want        providers.Reading
	}{
		"nothing": {},
		"life cycle": {
			values{
				"preserve": "true", "retain-reserved-ipv4": "false", "hostname-only-ingress": "true",
				"nodebalancer-id": "7", "reserved-ipv4": "192.0.2.1",
			},
			providers.Reading{
				Preserve: true, ReleaseAddresses: true, HostnameOnly: true, Adopt: []string{"7"},
				Addresses: []v1alpha1.AddressRequest{{Value: "192.0.2.1", Required: true}},
			},
		},
		"a port's PROXY protocol wins over the default, and that over the old key": {
			values{"proxy-protocol": "v1", "default-proxy-protocol": "v2", "port-443": `{"proxy-protocol":"none"}`},
			demands(providers.Demand{Key: defaultProxyProtocol.Key, ProxyProtocol: proxy{80: "v2"}},
				providers.Demand{Key: portKey(443), ProxyProtocol: proxy{443: ""}}),
		},
		"TLS": {
			values{"port-443": `{"protocol":"https","tls-secret-name":"web"}`},
			providers.Reading{
				TLSSecrets: []string{"web"},
				Demands:    []providers.Demand{{Key: portKey(443), TerminateTLS: []int32{443}}},
			},
		},
		"allow list": {values{"firewall-acl": `{"allowList":{"ipv4":["10.0.0.0/8"]}}`},
			demands(providers.Demand{Key: firewallACL.Key, SourceRanges: ranges})},
		"deny list": {values{"firewall-acl": `{"denyList":{"ipv4":["10.0.0.0/8"]}}`},
			demands(providers.Demand{Key: firewallACL.Key, DeniedRanges: ranges})},
		"what grants can limit": {
			values{
				"firewall-id": "9", "backend-vpc-name": "vpc", "backend-subnet-name": "net", "backend-subnet-id": "4",
			},
			providers.Reading{
				Demands: []providers.Demand{{Key: firewallID.Key, Firewalled: true}},
				Uses:    v1alpha1.AllowedResources{Firewalls: []string{"9"}, Subnets: []string{"vpc", "net", "4"}},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := New().Read(parse(t, tc.annotations), []v1alpha1.Port{tcp80, tcp443, udp53})
			if diff := cmp.Diff(tc.want, got, cmpopts.EquateComparable(netip.Prefix{})); err != nil || diff != "" {
				t.Errorf("error %v, difference:\n%s", err, diff)
			}
		})
	}
}

func TestAPrivateFrontendMakesTheServiceInternal(t *testing.T) {
	for suffix, value := range (values{
		"subnet-id": "4", "vpc-name": "vpc", "subnet-name": "net", "ipv4-range": "10.0.0.0/24",
		"ipv6-range": "2001:db8::/64",
	}) {
		r, err := New().Read(parse(t, values{"frontend-" + suffix: value}), nil)
		if err != nil || len(r.Demands) != 1 || r.Demands[0].Internal == nil || !*r.Demands[0].Internal {
			t.Errorf("frontend-%s: got %+v, %v", suffix, r.Demands, err)
		}
	}
}

func TestReadRefusesWhatDoesNotFit(t *testing.T) {
	for want, annotations := range map[string]values{
		"needs " + checkBody.Key:      {"check-type": "http_body"},
		"must be less than":           {"check-interval": "5", "check-timeout": "5"},
		"must end in a port number":   {"port-https": "{}"},
		"port-080":                    {"port-080": "{}"},
		"port 80 of the Service is":   {"port-80": `{"protocol":"udp"}`},
		"port 53 of the Service is":   {"port-53": `{"protocol":"http"}`},
		"only TCP ports can have":     {"port-53": `{"proxy-protocol":"v1"}`},
		"port 80 is https but has no": {"default-protocol": "https"},
	} {
		_, err := New().Read(parse(t, annotations), []v1alpha1.Port{tcp80, udp53})
		if !needsUser(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", annotations, err, want)
		}
	}
	if _, err := New().Read(parse(t, values{"default-protocol": "udp"}), []v1alpha1.Port{tcp80}); !needsUser(err) {
		t.Errorf("udp for a TCP Service: got %v", err)
	}
}
