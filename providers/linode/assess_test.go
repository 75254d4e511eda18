package linode

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestAssess(t *testing.T) {
	ports := func(p ...v1alpha1.Port) func(*providers.Spec) { return func(s *providers.Spec) { s.Ports = p } }
	inVPC := providers.RegionSettings{
		Network: "vpc",
		Options: providers.Options{backendPool.Key: "10.100.0.0/24", reservedRange.Key: "10.100.0.252/30"},
	}
	hosts := func(n int) func(*providers.Spec) {
		return func(s *providers.Spec) {
			for i := range n {
				s.SourceRanges = append(s.SourceRanges,
					netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 32))
			}
		}
	}
	premium := values{"nodebalancer-type": "premium"}
	for name, tc := range map[string]struct {
		annotations      values
		region           providers.RegionSettings
		change           func(*providers.Spec)
		refusal, warning string
	}{
		"plain":    {},
		"internal": {change: func(s *providers.Spec) { s.Internal = true }, refusal: "always public"},
		"SCTP": {
			change: ports(v1alpha1.Port{Protocol: corev1.ProtocolSCTP, Port: 9, NodePort: 30009}), refusal: "SCTP",
		},
		"no nodePort": {
			change: ports(v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: 80}), refusal: "no nodePort",
		},
		"UDP unasked": {change: ports(udp53), refusal: "15 times"},
		"UDP asked":   {annotations: premium, region: inVPC, change: ports(udp53)},
		"UDP behind a list": {
			annotations: premium, region: inVPC, change: func(s *providers.Spec) { ports(udp53)(s); hosts(1)(s) },
			refusal: "only a NodeBalancer's TCP",
		},
		"UDP open to all": {annotations: premium, region: inVPC, change: func(s *providers.Spec) {
			ports(udp53)(s)
			s.SourceRanges = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}
		}},
		"premium with no VPC": {annotations: premium, refusal: "cannot reach private IPv4"},
		"unlisted price": {
			annotations: values{"nodebalancer-type": "enterprise"}, region: inVPC, warning: "no price",
		},
		"PROXY with http": {
			annotations: values{"default-protocol": "http"},
			change:      func(s *providers.Spec) { s.Ports[0].ProxyProtocol = "v2" }, refusal: "only on tcp",
		},
		"another cloud's TLS": {
			change: func(s *providers.Spec) { s.Ports[0].TerminateTLS = true }, refusal: "no certificate",
		},
		"Secret without https": {
			annotations: values{"port-80": `{"tls-secret-name":"web"}`}, warning: "names a TLS Secret",
		},
		"unknown port":      {annotations: values{"port-81": `{}`}, warning: "does not have"},
		"stickiness on tcp": {annotations: values{"default-stickiness": "http_cookie"}, warning: "not for tcp"},
		"affinity overridden": {
			annotations: values{"default-algorithm": "leastconn"},
			change:      func(s *providers.Spec) { s.ClientAffinity = true }, warning: "sessionAffinity",
		},
		"high throttle":  {annotations: values{"throttle": "100"}, warning: "20"},
		"unused path":    {annotations: values{"check-path": "/up"}, warning: "no effect"},
		"short interval": {annotations: values{"check-interval": "2"}},
		"portable interval": {
			change:  func(s *providers.Spec) { s.HealthCheck.Interval.Duration = time.Second },
			warning: "every 2 s with a timeout of 1 s",
		},
		"portable path": {change: func(s *providers.Spec) { s.HealthCheck.Path = "/_up" }, refusal: "/_up"},
		"longest list":  {change: hosts(25 * 255)},
		"list too long": {change: hosts(25*255 + 1), refusal: "26 firewall rules"},
		"firewall over ranges": {
			annotations: values{"firewall-id": "9"}, change: hosts(1), warning: "firewall 9 alone",
		},
		"IPv6 to IPv4 Service": {annotations: values{"enable-ipv6-backends": "true"}, warning: "RequireDualStack"},
		"IPv4 to IPv6 Service": {
			change:  func(s *providers.Spec) { s.Families = []corev1.IPFamily{corev1.IPv6Protocol} },
			refusal: "IPv6 only",
		},
		"range without a VPC": {annotations: values{"backend-ipv4-range": "10.100.0.0/30"}, refusal: "no VPC"},
		"pool without a VPC":  {region: providers.RegionSettings{Options: inVPC.Options}, warning: "no network"},
		"range in the pool":   {annotations: values{"backend-ipv4-range": "10.100.0.4/30"}, region: inVPC},
		"range outside": {
			annotations: values{"backend-ipv4-range": "10.100.1.0/30"}, region: inVPC,
			refusal: "outside the backend subnet",
		},
		"range reserved": {
			annotations: values{"backend-ipv4-range": "10.100.0.248/29"}, region: inVPC,
			refusal: "overlaps the reserved",
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := providers.Spec{
				Owner: providers.Owner{Region: "us-east"}, Ports: []v1alpha1.Port{tcp80},
				Options: parse(t, tc.annotations),
			}
			if tc.change != nil {
				tc.change(&spec)
			}
			account := providers.Account{Regions: map[string]providers.RegionSettings{"us-east": tc.region}}
			got := New().Assess(account, spec)
			says := func(problems []providers.Problem, text string) bool {
				return text == "" && len(problems) == 0 ||
					text != "" && slices.ContainsFunc(problems, func(p providers.Problem) bool {
						return strings.Contains(p.Message, text)
					})
			}
			if !says(got.Refusals, tc.refusal) || !says(got.Warnings, tc.warning) {
				t.Errorf("got refusals %v and warnings %v, want %q and %q",
					got.Refusals, got.Warnings, tc.refusal, tc.warning)
			}
		})
	}
}

func TestPrice(t *testing.T) {
	for _, tc := range []struct {
		plan, region string
		cents        int64
	}{
		{"common", "us-east", 10_00}, {"common", "id-cgk", 12_00}, {"premium", "us-east", 150_00},
		{"premium", "br-gru", 210_00},
	} {
		spec := providers.Spec{
			Owner: providers.Owner{Region: tc.region}, Options: parse(t, values{"nodebalancer-type": tc.plan}),
		}
		got := New().Assess(providers.Account{}, spec).MonthlyPrice
		if got != (providers.Price{Cents: tc.cents, Currency: "USD"}) {
			t.Errorf("%s in %s costs %v, want %d cents", tc.plan, tc.region, got, tc.cents)
		}
	}
}

func TestValidate(t *testing.T) {
	for _, tc := range []struct{ pool, reserved, want string }{
		{"10.100.0.0/24", "10.100.0.252/30", ""},
		{"10.100.0.0/24", "", ""},
		{"", "10.100.0.252/30", "needs backend-ipv4-subnet (--nodebalancer-backend-ipv4-subnet)"},
		{"10.100.0.0/24", "10.100.0.248/29", "must be a /30"},
		{"10.100.0.0/24", "10.100.0.248/30", "which is 10.100.0.252/30"},
		{"10.100.0.0/24", "10.100.1.252/30", "highest /30"},
	} {
		options := providers.Options{}
		for key, value := range (values{backendPool.Key: tc.pool, reservedRange.Key: tc.reserved}) {
			if value != "" {
				options[key] = value
			}
		}
		for _, account := range []providers.Account{
			{Options: options}, {Regions: map[string]providers.RegionSettings{"us-east": {Options: options}}},
		} {
			err := New().Validate(account)
			if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
				t.Errorf("%+v: got %v, want %q", account, err, tc.want)
			}
		}
	}
	noNetwork := map[string]providers.RegionSettings{"us-east": {Subnets: []string{"net"}}}
	if err := New().Validate(providers.Account{Regions: noNetwork}); !needsUser(err) {
		t.Errorf("a subnet with no VPC: got %v", err)
	}
}
