package aws

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/tabletest"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func classicSpec(t *testing.T, e edit, set ...string) providers.Spec {
	return specWith(t, e, append(set, "type=Classic")...)
}

func proxiedV1(s *providers.Spec) { s.Ports[0].ProxyProtocol = v1alpha1.ProxyProtocolV1 }

func TestClassicDeclarations(t *testing.T) {
	tabletest.Check(t, classic.Annotations, seeds...)
	for suffix, bad := range map[string]string{
		"backend-protocol": "udp", "healthcheck-protocol": "udp", "connection-idle-timeout": "4001",
		"connection-draining-enabled": "2", "connection-draining-timeout": "0", "access-log-emit-interval": "10",
		"extra-security-groups": "",
	} {
		_, _, faults := annotations.Parse(map[string]string{balancerType.Key: "classic", prefix + suffix: bad})
		if len(faults) != 1 || faults[0].Key != prefix+suffix {
			t.Errorf("%s=%q: faults %v", suffix, bad, faults)
		}
	}
}

func TestAnNLBsOptionsHaveNothingOfClassic(t *testing.T) {
	got, unknown, faults := annotations.Parse(map[string]string{
		balancerType.Key: "nlb", backendProtocol.Key: "https", legacyInternal.Key: "no", idleTimeout.Key: "bad",
	})
	want := providers.Options{balancerType.Key: "nlb", backendProtocol.Key: "ssl", legacyInternal.Key: "false"}
	if diff := cmp.Diff(want, got); diff != "" || len(faults) > 0 || len(unknown) != 1 {
		t.Errorf("unknown keys %q, faults %v, options (-want +got):\n%s", unknown, faults, diff)
	}
}

func TestClassicReading(t *testing.T) {
	r, err := New().Read(options(t, "type=classic", "proxy-protocol=*", "internal=no", "extra-security-groups=a"),
		webPorts()[:1])
	want := []providers.Demand{
		{Key: legacyInternal.Key, Internal: new(true)},
		{Key: proxyAll.Key, ProxyProtocol: map[int32]v1alpha1.ProxyProtocol{80: v1alpha1.ProxyProtocolV1}},
	}
	if diff := cmp.Diff(want, r.Demands); err != nil || diff != "" {
		t.Errorf("error %v, demands (-want +got):\n%s", err, diff)
	}
	if !r.HostnameOnly || !slices.Equal(r.Uses.Firewalls, []string{"a"}) {
		t.Errorf("HostnameOnly is %t, and the grants must cover %q", r.HostnameOnly, r.Uses.Firewalls)
	}
}

func TestClassicListenersAndChecks(t *testing.T) {
	const cert = "ssl-cert=" + irishCert + "," + oregonCert
	path := func(s *providers.Spec) { s.HealthCheck.Path = "/up" }
	for _, c := range []struct {
		edit edit
		set  []string
		want string
	}{
		{nil, []string{"backend-protocol=https"}, "TCP-80 to TCP, TCP:30080"},
		{nil, []string{"backend-protocol=http"}, "HTTP-80 to HTTP, TCP:30080"},
		{secured, []string{cert}, "SSL-80 to TCP, TCP:30080"},
		{secured, []string{cert, "backend-protocol=http"}, "HTTPS-80 to HTTP, TCP:30080"},
		{nil, []string{cert, "backend-protocol=ssl"}, "SSL-80 to SSL, SSL:30080"},
		{path, []string{cert, "backend-protocol=https"}, "HTTPS-80 to HTTPS, HTTPS:30080/up"},
		{all(local, proxiedV1), nil, "TCP-80 to TCP, HTTP:32000/healthz"},
		{all(local, path), nil, "TCP-80 to TCP, HTTP:30080/up"},
		{local, []string{"healthcheck-port=http", "healthcheck-protocol=ssl"}, "TCP-80 to TCP, SSL:30080"},
		{nil, []string{"healthcheck-port=10256", "healthcheck-interval=5"}, "TCP-80 to TCP, HTTP:10256/healthz"},
	} {
		b := newPlan(classicSpec(t, c.edit, c.set...))
		if got := b.classic.listeners[0].String() + ", " + b.classic.check.target; got != c.want || b.Refusals != nil {
			t.Errorf("%q gives %s and the refusals %v; want %s", c.set, got, b.Refusals, c.want)
		}
	}
}

func TestClassicRefusals(t *testing.T) {
	refused := func(words string, e edit, set ...string) {
		t.Helper()
		refusals := New().Assess(providers.Account{}, classicSpec(t, e, set...)).Refusals
		if len(refusals) != 1 || !strings.Contains(refusals[0].Message, words) {
			t.Errorf("refusals %v; want one with %q", refusals, words)
		}
	}
	refused("not UDP", onlyUDP)
	refused("IPv6", dualStack)
	refused("not v2", proxied)
	refused("backend-protocol: tcp", proxiedV1, "backend-protocol=http")
	refused("backend-protocol: tcp", proxiedV1, "backend-protocol=ssl", "ssl-cert="+irishCert)
	refused("no certificate of eu-west-1", secured, "ssl-cert="+oregonCert)
	refused("takes one", secured, "ssl-cert="+irishCert+","+irishCert+"2")
	refused("less than the interval", nil, "healthcheck-timeout=10")
	refused("need a bucket", nil, "access-log-enabled=true")
	refused("sessionAffinity", func(s *providers.Spec) { s.ClientAffinity = true })
	refused("reserved address 192.0.2.1", func(s *providers.Spec) {
		s.Addresses = []v1alpha1.AddressRequest{{Value: "192.0.2.1", Required: true}, {Value: "another-clouds"}}
	})
	refused("at most 100", func(s *providers.Spec) { s.Ports = slices.Repeat(s.Ports, 101) })
	for _, pair := range []string{
		"name=shop", "attributes=a=b", "eip-allocations=eipalloc-1", "private-ipv4-addresses=10.0.0.1",
		"ipv6-addresses=2001:db8::1", "ip-address-type=dualstack", "enable-prefix-for-ipv6-source-nat=on",
		"source-nat-ipv6-prefixes=2001:db8::/80", "alpn-policy=None", "enable-tcp-udp-listener=true",
		"listener-attributes.TCP-80=a=b", "nlb-target-type=ip", "proxy-protocol-per-target-group=80",
		"target-group-attributes=a=b", "target-group-attributes.80=a=b", "healthcheck-success-codes=200",
		"disable-nlb-sg=true", "inbound-sg-rules-on-private-link-traffic=off",
	} {
		suffix, _, _ := strings.Cut(pair, "=")
		refused(prefix+suffix, nil, pair)
	}
}
