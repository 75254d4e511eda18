package azure_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// summary describes a balancer's rules and probes, and the subnet's security rules.
func summary(lb *cloud.LoadBalancer, security []*cloud.SecurityRule) string {
	var lines []string
	for _, rule := range lb.Rules {
		probe := "none"
		if p := cloud.Find(lb.Probes, rule.Probe.ID); p != nil {
			probe = fmt.Sprintf("%s:%d%s %dx%d", p.Protocol, p.Port, p.Path, p.Interval, p.Threshold)
		}
		lines = append(lines, fmt.Sprintf("%d probe=%s idle=%d reset=%t floating=%t snat=%t %s", rule.FrontendPort,
			probe, rule.IdleTimeout, rule.TCPReset, rule.FloatingIP, !rule.DisableOutboundSNAT, rule.Distribution))
	}
	slices.SortFunc(security, func(a, b *cloud.SecurityRule) int { return a.Priority - b.Priority })
	var access []string
	for _, rule := range security {
		access = append(access, rule.Access+" "+rule.Source+strings.Join(rule.Sources, ","))
	}
	return fmt.Sprintf("%q [%s]", lines, strings.Join(access, "; "))
}

func TestAnnotationsOfRulesAndProbes(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	spec.Ports = []v1alpha1.Port{tcp(80, 30080), tcp(443, 30443), tcp(5432, 30432)}
	check := func(annotations string, want ...string) {
		t.Helper()
		r.annotate(spec, strings.Fields(strings.ReplaceAll(annotations, "lb-", "azure-load-balancer-"))...)
		r.ensure(spec)
		got := summary(r.balancer(spec), r.securityRules(subnetGroup))
		for _, text := range want {
			if !strings.Contains(got, text) {
				t.Errorf("%q gives %s, want %s", annotations, got, text)
			}
		}
	}
	check("", `"80 probe=Tcp:30080 5x2 idle=4 reset=true floating=false snat=false Default"`, "[Allow Internet]")
	check("lb-tcp-idle-timeout=100 lb-disable-tcp-reset=true azure-disable-load-balancer-floating-ip=false",
		"idle=100 reset=false floating=false")
	check("lb-health-probe-request-path=/healthz", "80 probe=Http:30080/healthz", "443 probe=Https:30443/healthz",
		"5432 probe=Tcp:30432 ")
	check("lb-health-probe-protocol=http lb-health-probe-interval=10 lb-health-probe-num-of-probe=3 "+
		"port_443_health-probe_protocol=tcp port_443_health-probe_interval=7 port_443_health-probe_num-of-probe=1",
		"80 probe=Http:30080/ 10x3", "443 probe=Tcp:30443 7x1")
	check("port_443_health-probe_port=80 port_5432_health-probe_port=10256 port_5432_health-probe_request-path=/up",
		"443 probe=Tcp:30080 ", "5432 probe=Http:10256/up")
	check("port_80_no_lb_rule=true port_443_no_probe_rule=true", `["443 probe=none`)
	check("azure-disable-load-balancer-nsg-rule=true", "] []")
	check("azure-allowed-service-tags=AzureFrontDoor.Backend", "[Allow AzureFrontDoor.Backend; Deny Internet]")

	spec.SourceRanges = ranges("192.0.2.0/25", "192.0.2.128/25", "192.0.2.7/32", "198.51.100.1/32")
	check("azure-deny-all-except-load-balancer-source-ranges=true",
		"Allow 192.0.2.0/24,198.51.100.1", "Allow AzureLoadBalancer", "Deny *]")
	spec.ClientAffinity, spec.HealthCheck = true, v1alpha1.HealthCheck{Path: "/ready", Threshold: 4}
	spec.HealthCheck.Interval.Duration = 20 * time.Second
	check("", "5432 probe=Http:30432/ready 20x4", "SourceIP")
	spec.HealthCheckNodePort = 32000 // With policy Cluster, this is the bridge.
	check("", "80 probe=Tcp:32000 ")
}

func TestAnnotationsOfPublicIPs(t *testing.T) {
	r := newRig(t)
	prefixes := []string{r.cloud.AddPublicIPPrefix(region, "four", 30), r.cloud.AddPublicIPPrefix(region, "six", 126)}
	spec := service("web", r.node("a"))
	spec.Families = dualStack
	r.annotate(spec, "azure-pip-prefix-id="+r.cloud.AddPublicIPPrefix(otherRegion, "far", 30))
	r.refused(spec, "AddressUnavailable", "is in "+otherRegion)
	r.annotate(spec, "azure-pip-prefix-id="+prefixes[0], "azure-pip-prefix-id-ipv6="+prefixes[1],
		"azure-pip-tags=team=a", "azure-dns-label-name=shop")
	if out := r.ensure(spec); out.Hostname != "shop.westeurope.cloudapp.azure.com" {
		t.Errorf("the hostname is %q", out.Hostname)
	}
	r.cloud.Edit(func(s *cloud.State) { s.PublicIPs[0].Tags["policy"], s.PublicIPs[0].DNS.Label = "kept", "other" })
	spec.Options["service.beta.kubernetes.io/azure-pip-tags"] = "TEAM=b"
	r.ensure(spec)
	for i, ip := range r.cloud.State().PublicIPs {
		if ip.Prefix.ID != prefixes[i] || ip.Tags["team"] != "b" || ip.DNS.Label != "shop" || len(ip.Zones) != 3 ||
			i == 0 && ip.Tags["policy"] != "kept" {
			t.Errorf("a public IP is %+v", ip)
		}
	}
	r.delete(spec)

	spec = service("routed", spec.Targets...)
	r.annotate(spec, "azure-pip-ip-tags=RoutingPreference=Internet")
	r.ensure(spec)
	if tags := r.cloud.State().PublicIPs[0].IPTags; fmt.Sprint(tags) != "[{RoutingPreference Internet}]" {
		t.Errorf("the IP tags are %v", tags)
	}
	r.cloud.ReservePublicIP(region, "mine")
	r.reserve(spec, "mine")
	r.wantWarning(r.ensure(spec), "azure-pip-ip-tags has no effect")
}
