package gcp

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/tabletest"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestDeclarations(t *testing.T) {
	tabletest.Check(t, slices.Concat(annotations, accountOptions), "Internal", "pods-per-node", "example.com:project")
}

func FuzzOptions(f *testing.F) {
	tabletest.Fuzz(f, New(), "Internal", "Standard", "pods-per-node", "web")
}

func TestWhichUndeclaredKeysAreWarnedOf(t *testing.T) {
	warned := func(key string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(key, p) })
	}
	for _, key := range append(sortedKeys(inapplicable), gke+"load-balancer-typo", google+"network-teir") {
		if !warned(key) {
			t.Errorf("%s is silently ignored", key)
		}
	}
	for _, key := range []string{
		google + "neg", google + "neg-status", google + "backend-config", google + "app-protocols", gke + "target-pool",
	} {
		if warned(key) {
			t.Errorf("%s causes a warning", key)
		}
	}
}

func TestRead(t *testing.T) {
	r, err := New().Read(providers.Options{subnetName.Key: "a", internalSubnetName.Key: "b"}, nil)
	if err == nil || !slices.Equal(r.Uses.Subnets, []string{"a", "b"}) {
		t.Errorf("two subnets give the uses %v and the error %v", r.Uses, err)
	}
}

func TestAssess(t *testing.T) {
	type spec = providers.Spec
	noFirewalls := providers.Options{manageFirewalls.Key: "false"}
	onlyIPv4 := []netip.Prefix{prefixOf("192.0.2.0/24")}
	for _, c := range []struct {
		refusal, warning string
		account          providers.Options
		change           func(*spec)
	}{
		{change: func(*spec) {}, account: noFirewalls},
		{refusal: "port 80 has PROXY protocol", change: func(s *spec) { s.Ports[0].ProxyProtocol = "v2" }},
		{refusal: "port 80 has TLS termination", change: func(s *spec) { s.Ports[0].TerminateTLS = true }},
		{refusal: "SCTP", change: func(s *spec) { s.Ports[0].Protocol = corev1.ProtocolSCTP }},
		{refusal: "always Premium", change: func(s *spec) {
			s.Options[networkTier.Key], s.Internal = "Standard", true
		}},
		{refusal: "source ranges need", account: noFirewalls, change: func(s *spec) { s.DeniedRanges = onlyIPv4 }},
		{refusal: "all ports", account: noFirewalls, change: func(s *spec) {
			s.Internal, s.Ports = true, append(s.Ports, v1alpha1.Port{Protocol: corev1.ProtocolUDP, Port: 53})
		}},
		{refusal: "deny fewer", change: func(s *spec) {
			s.Families = []corev1.IPFamily{corev1.IPv6Protocol}
			for i := range 70 {
				s.DeniedRanges = append(s.DeniedRanges, prefixOf(fmt.Sprintf("2001:db8:%x::1", i)))
			}
		}},
		{warning: "no IPv6 client", change: func(s *spec) {
			s.Families, s.SourceRanges = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}, onlyIPv4
		}},
		{warning: "policy Local", change: func(s *spec) { s.Options[weighted.Key] = "pods-per-node" }},
		{warning: "an internal balancer", change: func(s *spec) { s.Options[globalAccess.Key] = "true" }},
		{warning: "or IPv6", change: func(s *spec) { s.Options[subnetName.Key] = "front" }},
		{warning: "every 300 s", change: func(s *spec) { s.HealthCheck.Interval.Duration = time.Hour }},
		{warning: "kube-proxy", change: func(s *spec) { s.HealthCheck.Path, s.SourceRanges = "/ready", onlyIPv4 }},
	} {
		s := spec{Ports: []v1alpha1.Port{{Protocol: corev1.ProtocolTCP, Port: 80}}, Options: providers.Options{}}
		c.change(&s)
		a := New().Assess(providers.Account{Options: c.account}, s)
		only := func(problems []providers.Problem, text string) bool {
			return len(problems) == min(len(text), 1) && strings.Contains(fmt.Sprint(problems), text)
		}
		if !only(a.Refusals, c.refusal) || !only(a.Warnings, c.warning) || a.MonthlyPrice.Cents != 18_25 {
			t.Errorf("got %+v, want the refusal %q and the warning %q", a, c.refusal, c.warning)
		}
	}
}

// Open sends no request, so none of these reaches a metadata server.
func TestCredentialsThatCannotBeUsed(t *testing.T) {
	t.Setenv("GCE_METADATA_HOST", "")
	key := func(text string) providers.Account {
		return providers.Account{Credentials: map[string][]byte{secretKey: []byte(text)}}
	}
	for want, account := range map[string]providers.Account{
		`["token"], but not "key.json"`: {Credentials: map[string][]byte{"token": []byte("hush")}},
		"not JSON":                      key("hush"),
		"a user's login":                key(`{"type": "authorized_user", "refresh_token": "hush"}`),
		"federation":                    key(`{"type": "external_account"}`),
		"lacks":                         key(`{"type": "service_account", "private_key": "hush"}`),
		"damaged": key(`{"type": "service_account", "client_email": "a", "token_uri": "b",
			"private_key": "hush"}`),
		"only `spanlb run`": {},
		"no endpoint":       {Controller: true, Endpoint: "http://127.0.0.1:1"},
		"not a URL":         {Endpoint: "compute"},
		"the name alone": {
			Regions: map[string]providers.RegionSettings{"r": {Network: "global/networks/main"}},
		},
	} {
		_, err := New().Open(account)
		if e := providers.AsError(err); e == nil || e.Reason != providers.ReasonInvalidAccount ||
			!strings.Contains(e.Message, want) || strings.Contains(fmt.Sprint(e.Message, e.Cause), "hush") {
			t.Errorf("got %#v, want %q", e, want)
		}
	}
}

func TestSourcesAreTheAllowedWithoutTheDenied(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at := func(b byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, b}) }
		prefixes := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
			return netip.PrefixFrom(at(rapid.Byte().Draw(t, "host")), rapid.IntRange(23, 32).Draw(t, "bits")).Masked()
		}), 0, 4)
		spec := providers.Spec{SourceRanges: prefixes.Draw(t, "allowed"), DeniedRanges: prefixes.Draw(t, "denied")}
		sources := sourcesOf(spec, ipv4)
		for b := range 256 {
			in := func(all []netip.Prefix) bool {
				return slices.ContainsFunc(all, func(p netip.Prefix) bool { return p.Contains(at(byte(b))) })
			}
			want := (len(spec.SourceRanges) == 0 || in(spec.SourceRanges)) && !in(spec.DeniedRanges)
			if in(sources) != want {
				t.Fatalf("%v admits host %d: %t", sources, b, !want)
			}
		}
	})
}
