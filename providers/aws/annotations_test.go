package aws

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/tabletest"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	irishCert  = "arn:aws:acm:eu-west-1:111122223333:certificate/a"
	oregonCert = "arn:aws:acm:us-west-2:111122223333:certificate/b"
)

var seeds = []string{
	irishCert, irishCert + "," + oregonCert, "eipalloc-0a", "pl-0a", "subnet-1,b", "200-299,302", "traffic-port",
	"https", "on", "dualstack", "ip", "ssl",
	"proxy_protocol_v2.enabled=true", "load_balancing.cross_zone.enabled=false", "2001:db8::/80", "eu-west-1",
	"arn:aws:iam::111122223333:role/lb",
}

func TestDeclarations(t *testing.T) {
	tabletest.Check(t, annotations, seeds...)
	tabletest.Check(t, accountOptions, seeds...)
}

func FuzzAnnotations(f *testing.F) { tabletest.Fuzz(f, New(), seeds...) }

// options parses annotations written as suffix=value.
func options(t *testing.T, pairs ...string) providers.Options {
	t.Helper()
	values := map[string]string{}
	for _, pair := range pairs {
		suffix, v, _ := strings.Cut(pair, "=")
		values[prefix+suffix] = v
	}
	parsed, unknown, faults := annotations.Parse(values)
	if len(unknown)+len(faults) > 0 {
		t.Fatalf("unknown keys %q, faults %v", unknown, faults)
	}
	return parsed
}

func webPorts() []v1alpha1.Port {
	return []v1alpha1.Port{
		{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 30080},
		{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, NodePort: 30443},
		{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053},
	}
}

func TestBadValues(t *testing.T) {
	bad := map[string][]string{
		"type":                              {"alb"},
		"name":                              {"internal-x", "slb-web", "-a", "a_b", strings.Repeat("a", 33)},
		"scheme":                            {"public"},
		"internal":                          {"maybe", "0.0.0.0/33", ","},
		"attributes":                        {"novalue", "Bad Key=1", "deletion_protection.enabled=yes"},
		"cross-zone-load-balancing-enabled": {"2"},
		"access-log-enabled":                {"2"},
		"access-log-s3-bucket-name":         {"Big_Bucket"},
		"access-log-s3-bucket-prefix":       {""},
		"additional-resource-tags": {"spanlb-id=other", "SpanLB-uid=x", "aws:x=1", "elbv2.k8s.aws/cluster=c",
			"kubernetes.io/service-name=a/b", "a=<b>", strings.Repeat("k", 129) + "=v"},
		"subnets":                             {"", "a,a"},
		"eip-allocations":                     {"1.2.3.4", "eipalloc-1,eipalloc-1"},
		"private-ipv4-addresses":              {"::1"},
		"ipv6-addresses":                      {"10.0.0.1"},
		"ip-address-type":                     {"ipv6"},
		"enable-prefix-for-ipv6-source-nat":   {"true"},
		"source-nat-ipv6-prefixes":            {"2001:db8::/64", "10.0.0.0/8"},
		"ssl-cert":                            {"", "my-cert"},
		"ssl-ports":                           {"44 3"},
		"ssl-negotiation-policy":              {"a b"},
		"alpn-policy":                         {"h2"},
		"backend-protocol":                    {"udp"},
		"enable-tcp-udp-listener":             {"2"},
		"listener-attributes.<protocol-port>": {"x"},
		"nlb-target-type":                     {"alb"},
		"target-node-labels":                  {"a b=c", "a"},
		"proxy-protocol":                      {"true", "80"},
		"proxy-protocol-per-target-group":     {"*", ""},
		"target-group-attributes": {"deregistration_delay.timeout_seconds=3601",
			"deregistration_delay.timeout_seconds=+5", "proxy_protocol_v2.enabled=True"},
		"target-group-attributes.<port>":           {"preserve_client_ip.enabled=no"},
		"healthcheck-protocol":                     {"udp"},
		"healthcheck-port":                         {"0", "65536", "99999999999999999999", "a b"},
		"healthcheck-path":                         {"healthz", "/a b"},
		"healthcheck-success-codes":                {"100", "ok"},
		"healthcheck-interval":                     {"4", "301", "10s"},
		"healthcheck-timeout":                      {"1", "121"},
		"healthcheck-healthy-threshold":            {"1", "11"},
		"healthcheck-unhealthy-threshold":          {"1", "11"},
		"security-groups":                          {"", ","},
		"security-group-prefix-lists":              {"", "sg-1"},
		"manage-backend-security-group-rules":      {"2"},
		"disable-nlb-sg":                           {"2"},
		"inbound-sg-rules-on-private-link-traffic": {"true"},
		"enable-icmp-for-path-mtu-discovery":       {"true"},
	}
	for _, d := range where(annotations, func(d providers.Declaration) bool { return d.Unsupported == "" }) {
		values := bad[strings.TrimPrefix(d.Key, prefix)]
		if len(values) == 0 {
			t.Errorf("%s has no bad value in this test", d.Key)
		}
		for _, v := range values {
			_, _, faults := annotations.Parse(map[string]string{d.Key: v})
			if len(faults) != 1 || !strings.Contains(faults[0].Message, d.Key) ||
				!strings.Contains(faults[0].Message, d.Type) {
				t.Errorf("%s=%q: faults %v; want one that names the key and what is allowed", d.Key, v, faults)
			}
		}
	}
}

func TestUnsupportedAreRefusedByName(t *testing.T) {
	for _, key := range []string{prefix + "minimum-load-balancer-capacity", prefix + "multi-cluster-target-group",
		prefix + "quic-enabled-ports", actionsPrefix + "TCP-80"} {
		_, _, faults := annotations.Parse(map[string]string{key: "true"})
		if len(faults) != 1 || faults[0].Reason != providers.ReasonUnsupportedSetting ||
			!strings.Contains(faults[0].Message, key) {
			t.Errorf("%s: faults %v", key, faults)
		}
	}
}

func TestDemands(t *testing.T) {
	type versions = map[int32]v1alpha1.ProxyProtocol
	const v2 = v1alpha1.ProxyProtocolV2
	for _, c := range []struct {
		set  []string
		want []providers.Demand
	}{
		{[]string{"type=external", "healthcheck-interval=5", "target-group-attributes=stickiness.enabled=true"}, nil},
		{[]string{"scheme=internet-facing"}, []providers.Demand{{Key: scheme.Key, Internal: new(false)}}},
		{[]string{"scheme=internal"}, []providers.Demand{{Key: scheme.Key, Internal: new(true)}}},
		{[]string{"internal=true"}, []providers.Demand{{Key: legacyInternal.Key, Internal: new(true)}}},
		{[]string{"internal=0.0.0.0/0"}, []providers.Demand{{Key: legacyInternal.Key, Internal: new(true)}}},
		{[]string{"internal=false"}, []providers.Demand{{Key: legacyInternal.Key, Internal: new(false)}}},
		{[]string{"internal="}, nil},
		{[]string{"security-groups=a"}, []providers.Demand{{Key: userGroups.Key, Firewalled: true}}},
		{[]string{"security-group-prefix-lists=pl-1"}, []providers.Demand{{Key: prefixLists.Key, Firewalled: true}}},
		{[]string{"proxy-protocol=*", "proxy-protocol-per-target-group=80"},
			[]providers.Demand{{Key: proxyAll.Key, ProxyProtocol: versions{80: v2, 443: v2}}}},
		{[]string{"proxy-protocol-per-target-group=https"},
			[]providers.Demand{{Key: proxyPorts.Key, ProxyProtocol: versions{80: "", 443: v2}}}},
		{[]string{"target-group-attributes=proxy_protocol_v2.enabled=true",
			"target-group-attributes.443=proxy_protocol_v2.enabled=false"},
			[]providers.Demand{
				{Key: groupAttributes.Key, ProxyProtocol: versions{80: v2}},
				{Key: groupAttributes.Key + ".443", ProxyProtocol: versions{443: ""}},
			}},
		{[]string{"ssl-cert=" + irishCert},
			[]providers.Demand{{Key: certificates.Key, TerminateTLS: []int32{80, 443}}}},
		{[]string{"ssl-cert=" + irishCert, "ssl-ports=https", "backend-protocol=http"},
			[]providers.Demand{{Key: certificates.Key, TerminateTLS: []int32{443}}}},
		{[]string{"ssl-cert=" + irishCert, "backend-protocol=ssl"}, nil},
	} {
		r, err := New().Read(options(t, c.set...), webPorts())
		if diff := cmp.Diff(c.want, r.Demands); err != nil || diff != "" {
			t.Errorf("%q: error %v, demands (-want +got):\n%s", c.set, err, diff)
		}
		for _, d := range r.Demands {
			if declared, _ := annotations.Find(d.Key); !declared.ServiceWide {
				t.Errorf("%s makes a demand but is not declared Service-wide", d.Key)
			}
		}
	}
}

func TestReading(t *testing.T) {
	r, err := New().Read(options(t, "type=nlb-ip", "target-node-labels=pool=edge", "subnets=a,b",
		"eip-allocations=eipalloc-2,eipalloc-1",
		"ipv6-addresses=2001:DB8::1", "security-groups=web", "ssl-cert="+irishCert), webPorts())
	if err != nil {
		t.Fatal(err)
	}
	if !r.PodTargets {
		t.Error("nlb-ip does not ask for Pods")
	}
	if !r.NodeSelector.Matches(labels.Set{"pool": "edge", "x": "y"}) ||
		r.NodeSelector.Matches(labels.Set{"pool": "batch"}) {
		t.Errorf("node selector %s", r.NodeSelector)
	}
	addresses := []string{"eipalloc-2", "eipalloc-1", "2001:db8::1"}
	want := v1alpha1.AllowedResources{
		Addresses: addresses, Certificates: []string{irishCert}, Firewalls: []string{"web"},
		Subnets: []string{"a", "b"},
	}
	if diff := cmp.Diff(want, r.Uses); diff != "" {
		t.Error(diff)
	}
	requests := each(addresses, func(a string) v1alpha1.AddressRequest {
		return v1alpha1.AddressRequest{Value: a, Required: true}
	})
	if diff := cmp.Diff(requests, r.Addresses); diff != "" {
		t.Error(diff)
	}
}

func TestAFailedReadStillGivesItsDemands(t *testing.T) {
	r, err := New().Read(options(t, "scheme=internal", "ssl-ports=8443"), webPorts())
	if diff := cmp.Diff([]providers.Demand{{Key: scheme.Key, Internal: new(true)}}, r.Demands); err == nil ||
		diff != "" {
		t.Errorf("error %v, demands (-want +got):\n%s", err, diff)
	}
}

func TestContradictions(t *testing.T) {
	for _, set := range [][]string{
		{"type=nlb-ip", "nlb-target-type=instance"}, {"internal=true", "scheme=internet-facing"},
		{"security-groups=a", "disable-nlb-sg=true"}, {"security-group-prefix-lists=pl-1", "disable-nlb-sg=true"},
		{"security-group-prefix-lists=pl-1", "security-groups=a"},
		{"ssl-ports=8443"}, {"ssl-ports=dns"}, {"proxy-protocol-per-target-group=53"},
		{"target-group-attributes.81=a=b"},
	} {
		key, _, _ := strings.Cut(set[0], "=")
		if _, err := New().Read(options(t, set...), webPorts()); !engine.IsKind(err, providers.KindNeedsUser) ||
			!strings.Contains(err.Error(), prefix+key) {
			t.Errorf("%q: %v; want a refusal that names %s", set, err, key)
		}
	}
}
