package gcp_test

import (
	"path"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestInternalAnnotations(t *testing.T) {
	for _, subnetKey := range []string{"load-balancer-subnet", "internal-load-balancer-subnet"} {
		t.Run(subnetKey, func(t *testing.T) {
			r := newRig(t)
			r.cloud.AddSubnet(cloud.Subnet{Region: region, Name: "front", Range: "10.8.0.0/24", IPv6: "INTERNAL"})
			r.cloud.MoveServer("node-a", "front")
			r.cloud.AddSubnet(cloud.Subnet{Region: region, Name: "vips", Range: "10.9.0.0/24", IPv6: "INTERNAL"})
			annotations := []string{"cloud.google.com/load-balancer-type", "internal", gke + subnetKey, "vips"}
			s := r.spec("web", append(annotations, gke+"internal-load-balancer-allow-global-access", "true")...)
			s.Families = dualStack
			out := r.ensure(s)
			r.waitHealthy(s)
			r.want("the address is in the subnet", ranges("10.9.0.0/24")[0].Contains(out.Addresses[0].IP), true)
			for _, global := range []bool{true, false} {
				for _, rule := range r.balancer(s).Rules {
					r.want("the rule",
						[]any{rule.LoadBalancingScheme, path.Base(rule.Subnetwork), rule.AllowGlobalAccess},
						[]any{"INTERNAL", "vips", global})
				}
				s.Options = r.spec("web", annotations...).Options
				if writes := r.writes(func() { r.ensure(s) }); global {
					r.want("the writes", writes, []string{"forwardingRules.patch", "forwardingRules.patch"})
				}
			}
			r.delete(s)
		})
	}
}

func TestTuning(t *testing.T) {
	r := newRig(t)
	s := r.spec("web", "cloud.google.com/network-tier", "Standard", "cloud.google.com/l4-rbs", "enabled",
		gke+"weighted-load-balancing", "pods-per-node")
	s.Policy, s.HealthCheckNodePort, s.ClientAffinity = corev1.ServiceExternalTrafficPolicyLocal, 443, true
	s.HealthCheck = v1alpha1.HealthCheck{
		Interval: metav1.Duration{Duration: 7 * time.Second}, Timeout: metav1.Duration{Duration: 4 * time.Second},
		Threshold: 5,
	}
	settings := func() []any {
		r.ensure(s)
		r.waitHealthy(s)
		b := r.balancer(s)
		c := b.HealthCheck
		return []any{
			b.Rules[0].NetworkTier, b.Service.LocalityLbPolicy, b.Service.SessionAffinity, c.HTTP.Port,
			c.HTTP.RequestPath, c.CheckIntervalSec, c.TimeoutSec, c.UnhealthyThreshold,
		}
	}
	r.want("the settings", settings(), []any{"STANDARD", "WEIGHTED_MAGLEV", "CLIENT_IP", 443, "/healthz", 7, 4, 5})
	s.Policy, s.HealthCheckNodePort, s.ClientAffinity = corev1.ServiceExternalTrafficPolicyCluster, 0, false
	s.HealthCheck = v1alpha1.HealthCheck{}
	r.want("the defaults", settings(), []any{"STANDARD", "MAGLEV", "NONE", 10256, "/healthz", 3, 2, 2})
	s.HealthCheck.Path = "/ready"
	r.want("with a path", settings(), []any{"STANDARD", "MAGLEV", "NONE", 80, "/ready", 3, 2, 2})
}

func TestReservedAddresses(t *testing.T) {
	const key = gke + "load-balancer-ip-addresses"
	r := newRig(t)
	v4 := r.cloud.ReserveAddress(region, "v4", func(a *cloud.Address) { a.NetworkTier = "STANDARD" })
	v6 := r.cloud.ReserveAddress(region, "v6", func(a *cloud.Address) { a.IPVersion = "IPV6" })
	r.cloud.ReserveAddress(otherRegion, "far")
	r.want("the region of an address elsewhere", r.resolve("far").Region, otherRegion)
	r.want("an IPv6 address by its value", r.resolve(v6.String()), r.resolve("v6"))

	for text, s := range map[string]*providers.Spec{
		"IP families": r.spec("web", key, "v4,v6"),
		"STANDARD":    r.spec("web", key, "v4", "cloud.google.com/network-tier", "Premium"),
		"INTERNAL":    r.spec("web", key, "v4", gke+"load-balancer-type", "Internal"),
	} {
		r.want("the writes", r.writes(func() {
			_, err := r.try(s)
			wantRefusal(t, err, providers.ReasonAddressUnavailable, text)
		}), []string(nil))
	}

	s := r.spec("web", key, "v4, v6")
	s.Families = dualStack
	out := r.ensure(s)
	r.want("the addresses", []any{out.Addresses[0].IP, out.Addresses[1].IP, out.Holds}, []any{v4, v6, s.Reserved})

	// After the rules have gone, only the backend service shows that the addresses were this balancer's.
	s.Release = true
	r.crashAfter("forwardingRules.delete", func() { _ = r.driver.Delete(t.Context(), *s) })
	r.delete(s)
	r.want("the addresses that are left", len(r.cloud.State().Addresses), 1)
}

func TestAnAddressInUseGetsNoFirewallRule(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"taken", "free"} {
		r.cloud.ReserveAddress(region, name, func(a *cloud.Address) { a.IPVersion = "IPV6" })
	}
	first := r.spec("first", gke+"load-balancer-ip-addresses", "taken")
	first.Families = dualStack[1:]
	r.ensure(first)
	s := r.spec("web")
	r.ensure(s)
	s.Families, s.Reserved, s.SourceRanges = dualStack, first.Reserved, ranges("127.0.1.0/24")
	_, err := r.try(s)
	wantRefusal(t, err, providers.ReasonAddressUnavailable, "in use")
	r.want("the firewall rules on that address", len(r.balancer(first).Firewalls), 1)
	s.Reserved = []providers.Reservation{r.resolve("free")}
	r.want("the corrected address", r.ensure(s).Holds, s.Reserved)
}

func TestABalancersOwnAddressCannotBeListed(t *testing.T) {
	r := newRig(t)
	_, err := r.driver.Resolve(t.Context(), query(), r.ensure(r.spec("web")).Addresses[0].IP.String())
	wantRefusal(t, err, providers.ReasonAddressUnavailable, "shop/web")
}

func TestNodesAreFound(t *testing.T) {
	r := newRig(t)
	r.cloud.AddSubnet(cloud.Subnet{Region: region, Name: "second", Range: "10.8.0.0/24"})
	r.cloud.AddSubnet(cloud.Subnet{Region: region, Name: "apart", Network: "other", Range: "10.9.0.0/24"})
	b, c, d := r.addNode("node-b", "c"), r.addNode("node-c", "d"), r.addNode("node-d", "b")
	r.addNode("node-e", "b")
	r.cloud.MoveServer("node-e", "second")
	apart := r.addNode("node-f", "b")
	r.cloud.MoveServer("node-f", "apart")
	s := r.spec("web")
	s.Targets = []*regions.Node{
		r.nodes[0],
		{Name: "by-annotation", ProviderID: "k3s://x", InstanceID: region + "-b/node-e"},
		{Name: "by-external", ProviderID: "k3s://x", ExternalIPs: b.ExternalIPs, InternalIPs: d.InternalIPs},
		{Name: "by-internal", InternalIPs: c.InternalIPs},
		{Name: "node-d.c.sandbox.internal", ProviderID: "k3s://node-d"},
		apart,
		{Name: "other-project", ProviderID: "gce://elsewhere/" + region + "-b/node-f"},
	}
	out := r.ensure(s)
	r.want("the targets", r.targets(s), []string{"node-a", "node-b", "node-c", "node-d", "node-e"})
	r.want("the groups", len(r.balancer(s).Groups), 4)
	r.want("the warnings", out.Warnings, []providers.Problem{
		{Reason: "NodeSkipped", Message: "skipped node-f: the VM has no interface in the balancer's network, " +
			"projects/sandbox/global/networks/default"},
		{Reason: "NodeSkipped", Message: "skipped other-project: the VM is not in the account's project, sandbox"},
	})
	r.delete(s)

	r.account.Regions = map[string]providers.RegionSettings{region: {Network: "other", Options: r.account.Options}}
	r.restart()
	s.ID = ""
	r.ensure(s)
	r.want("the targets in the account's network", r.targets(s), []string{"node-f"})
}

// Under policy Local a Service has no target until its Pods are ready.
func TestABalancerWithoutTargetsGetsItsAddress(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	s.Targets, s.Standby = nil, r.nodes
	ip := r.ensure(s).Addresses[0].IP
	s.Targets = r.nodes
	r.ensure(s)
	r.wantAnswer(friend, "tcp", ip, 80)
}
