package hetzner_test

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// effect is the expected result of some annotations, on both a new balancer and a running one.
type effect struct {
	annotations []string
	check       func(*fixture, providers.Reading, providers.Outcome)
}

func balancerHas[T any](get func(simulator.LoadBalancer) T, want T, annotations ...string) effect {
	return effect{annotations, func(f *fixture, _ providers.Reading, _ providers.Outcome) {
		equal(f, "the balancer", get(f.lb()), want)
	}}
}

func checkIs(want simulator.HealthCheck, annotations ...string) effect {
	return balancerHas(func(lb simulator.LoadBalancer) simulator.HealthCheck {
		return lb.Services[0].HealthCheck
	}, want, annotations...)
}

func tcpCheck(port, interval, timeout, retries int) simulator.HealthCheck {
	return simulator.HealthCheck{Protocol: "tcp", Port: port, Interval: interval, Timeout: timeout, Retries: retries}
}

func httpCheck(h simulator.CheckHTTP) simulator.HealthCheck {
	c := tcpCheck(30443, 3, 3, 2)
	c.Protocol, c.HTTP = "http", h
	return c
}

func inRegions(want []string, annotations ...string) effect {
	return effect{annotations, func(f *fixture, r providers.Reading, _ providers.Outcome) {
		equal(f, "the locations",
			slices.DeleteFunc([]string{"ash", "fsn1", "nbg1"}, func(l string) bool { return !r.InRegion(l) }), want)
		equal(f, "the balancer's location", f.lb().Location, "nbg1")
	}}
}

func nameOf(lb simulator.LoadBalancer) string { return lb.Name }

var effects = map[string]effect{
	"location":     inRegions([]string{"nbg1"}, "location=NBG1"),
	"network-zone": inRegions([]string{"fsn1", "nbg1"}, "network-zone=eu-central"),
	"name":         balancerHas(nameOf, "shop front-nbg1", "name=shop front"),
	"name, pinned": balancerHas(nameOf, "shop", "name=shop", "location=nbg1"),
	"algorithm-type": balancerHas(func(lb simulator.LoadBalancer) string { return lb.Algorithm }, "least_connections",
		"algorithm-type=Least_Connections"),
	"rdns": balancerHas(func(lb simulator.LoadBalancer) []string { return []string{lb.IPv4.DNSPtr, lb.IPv6.DNSPtr} },
		[]string{"four.example.com", "six.example.com"}, "ipv4-rdns=four.example.com", "ipv6-rdns=Six.example.com."),
	"type": {[]string{"type=lb21"}, func(f *fixture, _ providers.Reading, out providers.Outcome) {
		equal(f, "the type", f.lb().Type, "lb21")
		equal(f, "the price", out.MonthlyPrice, providers.Price{Cents: 2149, Currency: "EUR"})
	}},
	"hostname": {[]string{"hostname=lb.example.com"}, func(f *fixture, r providers.Reading, out providers.Outcome) {
		equal(f, "the status", []any{r.HostnameOnly, r.StatusHostname, len(out.Addresses)},
			[]any{true, "lb.example.com", 2})
	}},
	"node-selector": {[]string{"node-selector=pool in (a, b), !spot,"},
		func(f *fixture, r providers.Reading, _ providers.Outcome) {
			equal(f, "the matches", []bool{
				r.NodeSelector.Matches(labels.Set{"pool": "a"}),
				r.NodeSelector.Matches(labels.Set{"pool": "a", "spot": ""}),
			}, []bool{true, false})
		}},
	"ipv6-disabled": {[]string{"ipv6-disabled=True"}, func(f *fixture, _ providers.Reading, out providers.Outcome) {
		equal(f, "the addresses", published(out), []netip.Addr{f.lb().IPv4.Addr})
	}},
	"leftovers": {[]string{"id=7", "ipv4=192.0.2.1", "ipv6=2001:db8::1"},
		func(f *fixture, _ providers.Reading, out providers.Outcome) {
			equal(f, "the addresses", published(out), []netip.Addr{f.lb().IPv4.Addr, f.lb().IPv6.Addr})
			equal(f, "the warnings", len(hetzner.New().Assess(f.account, f.spec).Warnings), 3)
		}},
	"disable-public-network": {[]string{"disable-public-network=true"},
		func(f *fixture, _ providers.Reading, out providers.Outcome) {
			equal(f, "internal", f.lb().Internal, true)
			equal(f, "the addresses", published(out), []netip.Addr{f.lb().PrivateIP})
			f.WaitReply(urlOf("http", out, 443), "")
		}},
	"use-private-ip": {[]string{"use-private-ip=true", "disable-private-ingress=true"},
		func(f *fixture, _ providers.Reading, out providers.Outcome) {
			lb := f.lb()
			equal(f, "private targets", []bool{lb.Targets[0].UsePrivateIP, lb.Targets[1].UsePrivateIP},
				[]bool{true, true})
			equal(f, "the addresses", published(out), []netip.Addr{lb.IPv4.Addr, lb.IPv6.Addr})
		}},
	"disable-private-ingress": {[]string{"disable-private-ingress=false"},
		func(f *fixture, _ providers.Reading, out providers.Outcome) {
			equal(f, "the network and addresses", []any{f.lb().Network, len(out.Addresses)}, []any{f.network, 2})
		}},
	"private-ipv4": balancerHas(func(lb simulator.LoadBalancer) string { return lb.PrivateIP.String() }, "10.0.8.77",
		"private-ipv4=10.0.8.77", "disable-public-network=true"),
	"private-subnet-ip-range": balancerHas(func(lb simulator.LoadBalancer) bool {
		return netip.MustParsePrefix("10.0.8.0/24").Contains(lb.PrivateIP)
	},
		true, "private-subnet-ip-range=10.0.8.0/24"),
	"uses-proxyprotocol": {[]string{"uses-proxyprotocol=true"},
		func(f *fixture, _ providers.Reading, out providers.Outcome) {
			equal(f, "the PROXY version", f.WaitReply(urlOf("http", out, 443), "").Proxy, 2)
			for _, a := range out.Addresses {
				equal(f, "the ipMode", a.Mode, "Proxy")
			}
		}},
	"http": balancerHas(
		func(lb simulator.LoadBalancer) []any { return []any{lb.Services[0].Protocol, lb.Services[0].HTTP} },
		[]any{
			"http",
			simulator.ServiceHTTP{StickySessions: true, CookieName: "cart", CookieLifetime: 3600, TimeoutIdle: 90},
		},
		"protocol=HTTP", "http-sticky-sessions=true", "http-cookie-name=cart", "http-cookie-lifetime=1h",
		"http-timeout-idle=90"),
	"https": {[]string{"protocol=https", "certificate-type=uploaded", "http-certificates= shop ,",
		"http-redirect-http=true"}, func(f *fixture, r providers.Reading, out providers.Outcome) {
		equal(f, "the grants needed", r.Uses.Certificates, []string{"shop"})
		f.WaitReply(urlOf("https", out, 443), "")
		resp, err := f.Client().Get(urlOf("http", out, 80))
		f.must(err)
		defer resp.Body.Close()
		equal(f, "the status on port 80", resp.StatusCode, http.StatusMovedPermanently)
	}},
	"managed": {[]string{
		"protocol=https", "certificate-type=managed", "http-managed-certificate-domains=example.com, *.example.com",
		"http-managed-certificate-name=site", "http-managed-certificate-acme-staging=true",
	}, func(f *fixture, _ providers.Reading, out providers.Outcome) {
		c := f.cloud.Certificates()[1]
		equal(f, "the certificate", []any{c.Name, c.Domains, c.Labels["HC-Use-Staging-CA"]},
			[]any{"site-nbg1", []string{"*.example.com", "example.com"}, "true"})
		f.WaitReply(urlOf("https", out, 443), "")
	}},
	"no check annotation": checkIs(tcpCheck(30443, 3, 3, 2)),
	"check timings": checkIs(tcpCheck(30443, 20, 7, 5), "health-check-interval=20s",
		"health-check-timeout=7", "health-check-retries=5"),
	"a timeout sets an interval": checkIs(tcpCheck(30443, 10, 10, 2), "health-check-timeout=10s"),
	"health-check-port":          checkIs(tcpCheck(10256, 3, 3, 2), "health-check-port=10256"),
	"a path alone, on TCP":       checkIs(tcpCheck(30443, 3, 3, 2), "health-check-http-path=/up"),
	"HTTPS check": checkIs(httpCheck(simulator.CheckHTTP{
		Path: "/", StatusCodes: []string{"2??", "3??"}, TLS: true,
	}), "health-check-protocol=https"),
	"HTTP check": checkIs(httpCheck(simulator.CheckHTTP{
		Domain: "example.com", Path: "/up?a=b", StatusCodes: []string{"200", "4??"}, TLS: true,
	}),
		"health-check-protocol=http", "health-check-http-domain=example.com", "health-check-http-path=/up?a=b",
		"http-status-codes=4??, 200", "health-check-http-validate-certificate=true"),
}

func TestAnnotations(t *testing.T) {
	tests := map[string]func(*fixture){}
	tested := map[string]bool{primaryIPs: true} // It has tests of its own.
	for name, e := range effects {
		for _, pair := range e.annotations {
			key, _, _ := strings.Cut(pair, "=")
			tested[prefix+key] = true
		}
		tests[name] = func(f *fixture) {
			_, err := f.cloud.AddCertificate("shop", "example.com")
			f.must(err)
			f.backends(30443)
			f.spec.Ports = []v1alpha1.Port{port(443)}
			for _, running := range []bool{false, true} {
				if running {
					f.annotate()
					f.ensure()
				}
				reading := f.annotate(e.annotations...)
				e.check(f, reading, f.ensure())
				f.delete()
				equal(f, "the certificates left", len(f.cloud.Certificates()), 1)
			}
		}
	}
	for _, d := range hetzner.New().Info().Annotations {
		if !tested[d.Key] {
			t.Errorf("%s has no test of its effect", d.Key)
		}
	}
	concurrently(t, tests)
}

func TestAnnotationsTakenAway(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.backends(nodePort)
	f.ensure()
	plain := f.lb()
	f.annotate("protocol=http", "uses-proxyprotocol=true", "health-check-protocol=http", "health-check-retries=1",
		"algorithm-type=least_connections", "disable-public-network=true")
	f.ensure()
	f.annotate()
	f.WaitReply(urlOf("http", f.ensure(), 80), "")
	lb := f.lb()
	equal(f, "the ports", lb.Services, plain.Services)
	equal(f, "the rest", []any{lb.Algorithm, lb.Internal, lb.Targets[0].UsePrivateIP, lb.Targets[1].UsePrivateIP},
		[]any{"round_robin", false, false, false})
}

func TestHealthChecks(t *testing.T) {
	local := func(f *fixture) { f.spec.Policy, f.spec.HealthCheckNodePort = "Local", 32000 }
	concurrently(t, map[string]func(*fixture){
		"Local asks kube-proxy": func(f *fixture) {
			local(f)
			f.backends(nodePort)
			f.backends(32000)[0].SetStatus(http.StatusServiceUnavailable)
			f.ensure()
			f.waitHealthy(1)
			check := f.lb().Services[0].HealthCheck
			equal(f, "the check", []any{check.Port, check.HTTP.Path}, []any{32000, "/healthz"})
		},
		"on the bridge the check keeps its port and needs no Pod": func(f *fixture) {
			f.spec.Policy, f.spec.HealthCheckNodePort = "Cluster", 32000
			f.backends(nodePort)
			f.backends(32000)[0].SetStatus(http.StatusServiceUnavailable)
			f.ensure()
			f.waitHealthy(2)
			equal(f, "the check's port", f.lb().Services[0].HealthCheck.Port, 32000)
		},
		"Local with PROXY spares kube-proxy the header": func(f *fixture) {
			local(f)
			f.annotate("uses-proxyprotocol=true")
			f.ensure()
			equal(f, "the check", f.lb().Services[0].HealthCheck, tcpCheck(nodePort, 3, 3, 2))
		},
		"portable, and Hetzner's own annotation wins": func(f *fixture) {
			local(f)
			f.spec.HealthCheck = v1alpha1.HealthCheck{Path: "/ready", Threshold: 9}
			f.spec.HealthCheck.Interval.Duration = 30e9
			f.annotate("health-check-interval=5s")
			f.ensure()
			check := f.lb().Services[0].HealthCheck
			equal(f, "the check", []any{check.Port, check.HTTP.Path, check.Interval, check.Retries},
				[]any{nodePort, "/ready", 5, 5})
		},
	})
}

func TestAccountOptions(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.account.Regions, f.account.Options = nil, providers.Options{"network": "cluster", "use-private-ip": "true"}
	f.restart()
	f.spec.Targets = append(f.spec.Targets[:0], f.addNode(func(s *sim.Server) { s.PublicIPv4 = netip.Addr{} }))
	f.ensure()
	equal(f, "the targets", f.lb().Targets,
		[]simulator.Target{{Server: f.cloud.ServerID("node-002"), UsePrivateIP: true}})
	equal(f, "the labels", slices.Sorted(maps.Keys(f.lb().Labels)), slices.Sorted(maps.Keys(f.spec.Owner.Tags())))
}
