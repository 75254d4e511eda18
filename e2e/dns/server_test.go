//go:build !interop

package dns

import (
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// No controller runs here, so the DNS servers make each failover by themselves.
func TestStandaloneServers(t *testing.T) {
	t.Parallel()
	const both = "127.0.61.1 127.0.61.2"
	cp := controlplane.ForTest(t)
	kubeconfig := readOnlyKubeconfig(t, cp)
	nbg := publish(t, cp, "hetzner", "nbg1", "127.0.61.1", "2001:db8::1")
	aws := publish(t, cp, "aws", "us-east-1", "127.0.61.2")
	aws.update(func(s *v1alpha1.RegionalBalancerStatus) { s.Hostname = "web-1.elb.example.net" })

	one, two := reserve(t, "127.0.0.1"), reserve(t, "127.0.0.1")
	brief, metrics := reserve(t, "127.0.0.1"), reserve(t, "127.0.0.1")
	runServer(t, kubeconfig, one, "--metrics-listen", metrics)
	second := runServer(t, kubeconfig, two)
	runServer(t, kubeconfig, brief, "--dns-expiry=3s")
	expect := func(name string, qtype uint16, want string) {
		t.Helper()
		for _, server := range []string{one, two} {
			eventually(t, want, func() string { return lookup(server, name, qtype) })
		}
	}

	t.Log("A cloud that gives a hostname stands beside one that gives addresses, and IPv6 is AAAA")
	expect(web, dns.TypeA, both)
	expect(web, dns.TypeAAAA, "2001:db8::1")
	expect(web, dns.TypeCNAME, "NOERROR")
	expect("us-east-1.aws."+web, dns.TypeA, "127.0.61.2")
	awaitA(t, brief, web, both)
	eventually(t, "equal", func() string {
		if a, b := lookup(one, zone, dns.TypeSOA), lookup(two, zone, dns.TypeSOA); a != b {
			return a + " and " + b
		}
		return "equal"
	})

	t.Log("A region that refuses connections leaves, with its unprobed IPv6 address")
	nbg.close()
	t.Log("out after", awaitA(t, one, web, "127.0.61.2"))
	expect(web, dns.TypeAAAA, "NOERROR")
	expect("nbg1.hetzner."+web, dns.TypeA, "127.0.61.1")
	body, err := sandbox.Fetch(t.Context(), "http://"+metrics+"/metrics")
	must.OK(t, err)
	if !strings.Contains(body, "\nspanlb_dns_addresses_down 1\n") || !strings.Contains(body, "\nspanlb_dns_names 1\n") {
		t.Errorf("metrics do not show one name and one dead address:\n%s", body)
	}

	t.Log("With the other region's targets unhealthy too, both are answered")
	aws.update(func(s *v1alpha1.RegionalBalancerStatus) { s.HealthyTargets = 0 })
	expect(web, dns.TypeA, both)
	aws.update(func(s *v1alpha1.RegionalBalancerStatus) { s.HealthyTargets = 1 })
	expect(web, dns.TypeA, "127.0.61.2")

	t.Log("Without the API server, answers and probes go on, up to the expiry")
	cp.StopAPIServer()
	nbg.open()
	t.Log("back after", awaitA(t, one, web, both))
	aws.close()
	expect(web, dns.TypeA, "127.0.61.1")
	awaitA(t, brief, web, "SERVFAIL")

	t.Log("A replica that starts now says SERVFAIL, and is not ready")
	serial, health := lookup(two, zone, dns.TypeSOA), reserve(t, "127.0.0.1")
	second.Kill()
	runServer(t, kubeconfig, two, "--health-listen", health)
	awaitA(t, two, web, "SERVFAIL")
	ready := func() error { _, err := sandbox.Fetch(t.Context(), "http://"+health+"/readyz"); return err }
	wait.Eventually(t, func() error {
		err := ready()
		return wait.That(strings.Contains(fmt.Sprint(err), "500 Internal Server Error"), "/readyz gives %v", err)
	})

	t.Log("All follow again when the API server is back")
	must.OK(t, cp.StartAPIServer(t.Context()))
	aws.open()
	nbg.drain()
	expect(web, dns.TypeA, "127.0.61.2")
	awaitA(t, brief, web, "127.0.61.2")
	wait.Eventually(t, ready)
	if after := lookup(two, zone, dns.TypeSOA); after <= serial {
		t.Errorf("across a restart and a change the serial went from %s to %s", serial, after)
	}
	must.OK(t, cp.Client.Delete(t.Context(), aws.rb))
	expect(web, dns.TypeA, "NXDOMAIN")
}
