package static

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/tabletest"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestDeclarations(t *testing.T) {
	tabletest.Check(t, accountOptions, "203.0.113.7, 2001:db8::7", "V2")
}

func TestAPublicAddressIsPublic(t *testing.T) {
	for _, ip := range []string{"10.0.0.1", "100.64.0.1", "127.0.0.1", "169.254.0.1", "fd00::1",
		"::ffff:192.168.0.1", "0.0.0.0"} {
		if tabletest.Value(t, accountOptions, "public-addresses.shop/web", ip) != nil {
			t.Errorf("%s is accepted", ip)
		}
	}
}

func site(options providers.Options) providers.Account {
	return providers.Account{Name: "appliance", Regions: map[string]providers.RegionSettings{"lon": {Options: options}}}
}

func TestValidate(t *testing.T) {
	for want, account := range map[string]providers.Account{
		"endpoint":              {Endpoint: "https://example.com"},
		"no site":               {},
		"no meaning":            {Regions: map[string]providers.RegionSettings{"lon": {Network: "n"}}},
		"<namespace>/<service>": site(providers.Options{"public-addresses.web": "192.0.2.1"}),
	} {
		if err := New().Validate(account); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Validate gives %v, want %q", err, want)
		}
	}
}

func TestAssess(t *testing.T) {
	account := site(providers.Options{"public-addresses.shop/web": "192.0.2.1", "proxy-protocol": "v2"})
	for want, edit := range map[string]func(*providers.Spec){
		"":                              func(*providers.Spec) {},
		`"public-addresses.other/web"`:  func(s *providers.Spec) { s.Owner.Namespace = "other" },
		`"internal-addresses.shop/web"`: func(s *providers.Spec) { s.Internal = true },
		"no IPv6 address": func(s *providers.Spec) {
			s.Families = []corev1.IPFamily{corev1.IPv6Protocol}
		},
		"cannot limit": func(s *providers.Spec) {
			s.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		},
		"nodePort for port 80":             func(s *providers.Spec) { s.Ports[0].NodePort = 0 },
		"TLS on port 80":                   func(s *providers.Spec) { s.Ports[0].TerminateTLS = true },
		"expects the PROXY header none, a": func(s *providers.Spec) { s.Ports[0].ProxyProtocol = "" },
	} {
		spec := providers.Spec{
			Owner: providers.Owner{Namespace: "shop", Service: "web", Region: "lon"}, Ports: []v1alpha1.Port{
				{Port: 80, NodePort: 30080, Protocol: corev1.ProtocolTCP, ProxyProtocol: v1alpha1.ProxyProtocolV2},
				{Port: 53, NodePort: 30053, Protocol: corev1.ProtocolUDP},
			},
		}
		edit(&spec)
		got := New().Assess(account, spec).Refusals
		if len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0].Message, want) {
			t.Errorf("the refusals are %v, want %q", got, want)
		}
	}
}
