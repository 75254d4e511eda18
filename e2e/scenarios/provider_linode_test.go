package scenarios

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	linodeTLS    = `${linode}port-443: '{"protocol": "https", "tls-secret-name": "web-tls"}'`
	ipv6Backends = `${linode}enable-ipv6-backends: "true"`
)

func (f *fixture) nodeBalancer(svc *corev1.Service) *linode.NodeBalancer {
	f.t.Helper()
	id, err := strconv.Atoi(f.balancerOf(svc, chicago).ID)
	f.must(err)
	return f.Linode.State().NodeBalancer(id)
}

// onLinode is a case in which property must return want for the Service's NodeBalancer.
func onLinode(m manifest, want string, property func(*linode.NodeBalancer) string) serviceCase {
	check := func(f *fixture, svc *corev1.Service, _ []netip.Addr) {
		wantSame(f, "the NodeBalancer", property(f.nodeBalancer(svc)), want)
	}
	return serviceCase{name: m.name, annotations: m.annotations, spec: m.spec, in: lines(chicago), check: check}
}

func backendFamily(nb *linode.NodeBalancer) string {
	if nb.Configs[0].Nodes[0].Address.Addr().Is6() {
		return "IPv6"
	}
	return "IPv4"
}

func backendRange(nb *linode.NodeBalancer) string {
	if len(nb.VPCs) == 0 {
		return "no VPC"
	}
	return nb.VPCs[0].Range.String()
}

func publishes(n int) func(*fixture, *corev1.Service, []netip.Addr) {
	return func(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
		wantSame(f, "the number of addresses", len(addresses), n)
	}
}

func linodeChecks() (cases []serviceCase) {
	for check, want := range map[string]string{
		"none": "none  ", "connection": "connection  ", "http": "http /up ", "http_body": "http_body /up pod",
	} {
		m := manifest{name: "check-" + strings.ReplaceAll(check, "_", "-"), annotations: lines(
			"${linode}check-type: "+check, "${linode}check-path: /up", "${linode}check-body: pod",
			`${linode}check-interval: "20"`, `${linode}check-timeout: "19"`, `${linode}check-attempts: "4"`)}
		cases = append(cases, onLinode(m, want+" 20 19 4", func(nb *linode.NodeBalancer) string {
			c := nb.Config(80)
			return fmt.Sprintf("%s %s %s %d %d %d",
				c.Check, c.CheckPath, c.CheckBody, c.CheckInterval, c.CheckTimeout, c.CheckAttempts)
		}))
	}
	return cases
}

func TestLinodeKindsOfService(t *testing.T) {
	f := start(t, "l1 "+chicago)
	f.must(f.AddNodes(f.ctx(), sandbox.Node{
		Name: "l2", Provider: "linode", Region: "us-ord",
		Labels: map[string]string{corev1.LabelNodeExcludeBalancers: "true"},
	}))
	f.pod("l1")
	f.tlsSecret("web-tls", "shop.example.com")
	reserved := f.Linode.ReserveIP("us-ord")
	here := lines(chicago)
	f.runCases(append(linodeChecks(),
		serviceCase{name: "basic", in: here, check: func(f *fixture, svc *corev1.Service, addresses []netip.Addr) {
			publishes(1)(f, svc, addresses)
			f.awaitTargets(svc, chicago, "l1")
		}},
		serviceCase{
			name: "ipv6-ingress", annotations: lines(`${linode}enable-ipv6-ingress: "True"`), in: here,
			check: publishes(2),
		},
		onLinode(manifest{"ipv6-backends", lines(ipv6Backends), lines(bothStacks, "ipFamilies: [IPv4, IPv6]")}, "IPv6",
			backendFamily),
		onLinode(manifest{name: "http", annotations: lines("${linode}default-protocol: http")}, "http",
			func(nb *linode.NodeBalancer) string { return nb.Config(80).Protocol }),
		serviceCase{
			name: "https", annotations: lines(linodeTLS), spec: lines(tlsPort), in: here,
			check: terminatesTLS("shop.example.com"),
		},
		serviceCase{
			name:        "udp",
			annotations: lines("${linode}default-protocol: udp", "${linode}nodebalancer-type: premium", ipv6Backends),
			spec:        lines(udpPort, bothStacks),
			in:          here, check: answersUDP,
		},
		serviceCase{
			name: "udp-unasked", annotations: lines("${linode}default-protocol: udp"), spec: lines(udpPort),
			refusal: lines("UnsupportedProtocol", "15 times"),
		},
		onLinode(manifest{name: "throttle", annotations: lines(`${linode}throttle: "7"`)}, "7",
			func(nb *linode.NodeBalancer) string { return strconv.Itoa(nb.Throttle) }),
		serviceCase{
			name: "proxy", annotations: lines("${linode}default-proxy-protocol: v2"), in: here,
			check: sendsProxyHeader(2),
		},
		serviceCase{
			name: "https-proxy",
			annotations: lines(
				`${linode}port-443: '{"protocol": "https", "tls-secret-name": "web-tls", "proxy-protocol": "v2"}'`),
			spec:    lines(tlsPort),
			refusal: lines("UnsupportedSetting", "only on tcp ports"),
		},
		onLinode(manifest{name: "tags", annotations: lines("${linode}tags: shop , edge,")}, "edge shop",
			func(nb *linode.NodeBalancer) string {
				return strings.Join(slices.DeleteFunc(slices.Sorted(slices.Values(nb.Tags)), func(tag string) bool {
					return strings.HasPrefix(tag, "spanlb-")
				}), " ")
			}),
		serviceCase{
			name:        "reserved",
			annotations: lines("${linode}reserved-ipv4: "+reserved.String(), `${linode}retain-reserved-ipv4: "true"`),
			in:          here,
			check: func(f *fixture, svc *corev1.Service, addresses []netip.Addr) {
				f.wantAddresses(addresses, reserved.String())
				f.delete(svc)
				f.awaitGone(svc)
				wantSame(f, "the address is still reserved", f.Linode.State().ReservedIP(reserved) != nil, true)
			},
		},
		serviceCase{
			name: "preserved", annotations: lines(`${linode}preserve: "true"`), in: here,
			check: func(f *fixture, svc *corev1.Service, _ []netip.Addr) {
				f.delete(svc)
				f.awaitGone(svc)
				f.awaitTargets(svc, chicago)
			},
		},
	)...)
}

func TestLinodeCertificateFollowsItsSecret(t *testing.T) {
	f := start(t, "l1 "+chicago)
	f.pod("l1")
	// A Secret of that name in another namespace is not the Service's.
	(&fixture{Sandbox: f.Sandbox, t: t, ns: f.namespace()}).tlsSecret("web-tls", "other.example.com")
	svc := f.applyService(manifest{"web", lines(linodeTLS), lines(tlsPort)})
	f.awaitProblem(svc, "CertificateUnavailable", "web-tls")
	f.wantNoWrites()

	f.tlsSecret("web-tls", "first.example.com")
	addresses := f.awaitPublished(svc, chicago)
	terminatesTLS("first.example.com")(f, svc, addresses)
	backend := f.nodeBalancer(svc).Config(443).Nodes[0].ID

	f.tlsSecret("web-tls", "second.example.com")
	terminatesTLS("second.example.com")(f, svc, addresses)
	wantSame(f, "the backend's id", f.nodeBalancer(svc).Config(443).Nodes[0].ID, backend)

	f.must(f.Clientset.CoreV1().Secrets(f.ns).Delete(f.ctx(), "web-tls", metav1.DeleteOptions{}))
	f.awaitWarning(svc, "web-tls")
	f.addNodes("l2 " + chicago)
	f.awaitTargets(svc, chicago, "l1", "l2")
	terminatesTLS("second.example.com")(f, svc, addresses)
}

func TestLinodeFlagsAreCheckedAtStart(t *testing.T) {
	const pool = "--nodebalancer-backend-ipv4-subnet=10.100.0.0/24"
	const reserved = "--nodebalancer-backend-ipv4-reserved-range="
	f := start(t)
	for words, args := range map[string][]string{
		"needs backend-ipv4-subnet":       {reserved + "10.100.0.252/30"},
		"must be a /30":                   {pool, reserved + "10.100.0.248/29"},
		"which is 10.100.0.252/30":        {pool, reserved + "10.100.0.4/30"},
		"--enable-ipv6-for-loadbalancers": {"--enable-ipv6-for-loadbalancers=maybe"},
	} {
		replica, err := f.NewController(args...)
		f.must(err)
		if err := replica.Start(f.ctx()); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("with %q the start gives %v; want an error with %q", args, err, words)
		}
		replica.Kill()
	}
}

func TestLinodeVPCRangesFromFlags(t *testing.T) {
	f := start(t, "l1 "+chicago)
	f.pod("l1")
	_, subnet := f.Linode.AddVPC("us-ord", f.ns, "nodes", "10.100.0.0/16")
	f.Linode.AddVPC("us-ord", f.ns, "small", "10.200.0.0/24")
	f.Linode.JoinSubnet("l1", subnet)
	f.editAccount("linode", func(a *v1alpha1.CloudAccountSpec) {
		a.Regions = map[string]v1alpha1.RegionSettings{"us-ord": {Network: f.ns, Subnets: lines("nodes")}}
	})
	f.restart("--nodebalancer-backend-ipv4-subnet=10.100.1.0/27",
		"--nodebalancer-backend-ipv4-reserved-range=10.100.1.28/30", "--enable-ipv6-for-loadbalancers=true")

	const asked = "${linode}backend-ipv4-range: "
	f.runCases(
		onLinode(manifest{name: "range", annotations: lines(asked + "10.100.1.4/30")}, "10.100.1.4/30", backendRange),
		onLinode(manifest{
			name: "named",
			annotations: lines(asked+"10.100.1.16/29", "${linode}backend-vpc-name: "+f.ns,
				"${linode}backend-subnet-name: nodes"),
		}, "10.100.1.16/29", backendRange),
		serviceCase{
			name: "on-reserved", annotations: lines(asked + "10.100.1.28/30"),
			refusal: lines("InvalidAnnotation", "overlaps the reserved range"),
		},
		serviceCase{
			name: "other-subnet", annotations: lines("${linode}backend-subnet-name: small"),
			refusal: lines("", "outside subnet small"),
		},
	)

	var atOnce []serviceCase
	var ranges []string
	for i := range 4 {
		atOnce = append(atOnce, serviceCase{
			name: fmt.Sprint("picked-", i), in: lines(chicago),
			check: func(f *fixture, svc *corev1.Service, addresses []netip.Addr) {
				publishes(2)(f, svc, addresses)
				ranges = append(ranges, backendRange(f.nodeBalancer(svc)))
			},
		})
	}
	f.runCases(atOnce...)
	slices.Sort(ranges)
	f.must(equal("the picked ranges are", ranges,
		lines("10.100.1.0/30", "10.100.1.12/30", "10.100.1.24/30", "10.100.1.8/30")))
	f.runCases(serviceCase{name: "one-too-many", refusal: lines("", "every /30")})
}

func TestLinodeIPv6BackendsFromFlag(t *testing.T) {
	const optOut = `${linode}enable-ipv6-backends: "false"`
	f := start(t, "l1 "+chicago)
	f.pod("l1")
	older := f.applyService(manifest{name: "older", spec: lines(bothStacks)})
	f.awaitReady(older)

	f.restart("--enable-ipv6-for-nodebalancer-backends=true")
	f.runCases(
		onLinode(manifest{name: "newer", spec: lines(bothStacks)}, "IPv6", backendFamily),
		onLinode(manifest{"opted-out", lines(optOut), lines(bothStacks)}, "IPv4", backendFamily),
	)
	f.awaitWarning(older, "cannot change to public IPv6")

	// Opting a running Service out changes nothing of its balancer, so it is no create-only edit.
	older = f.applyService(manifest{"older", lines(optOut), lines(bothStacks)})
	f.awaitCondition(older, v1alpha1.ServiceWarning, metav1.ConditionFalse, "")
	f.awaitReady(older)
	wantSame(f, "the backends", backendFamily(f.nodeBalancer(older)), "IPv4")

	older = f.applyService(manifest{"older", lines(ipv6Backends, `${linode}throttle: "9"`), lines(bothStacks)})
	f.awaitProblem(older, "CreateOnlySetting", "enable-ipv6-backends")
	f.eventually(func() error {
		return equal("the throttle is", lines(strconv.Itoa(f.nodeBalancer(older).Throttle)), lines("9"))
	})

	edit(f, older, annotated("spanlb.dev/allow-replace", "true"))
	f.awaitPhase(older, chicago+".g2", v1alpha1.Published)
	f.awaitRegions(older, chicago)
	wantSame(f, "the new backends", backendFamily(f.nodeBalancer(older)), "IPv6")
}

func TestTheEndOfADrainIsNoDrift(t *testing.T) {
	f := start(t, "l1 "+chicago, "l2 "+chicago)
	f.editAccount("linode", func(spec *v1alpha1.CloudAccountSpec) {
		spec.Options = map[string]string{"backend-drain-time": "2s"}
	})
	f.pod("l1")
	svc := f.service("web")
	f.awaitReady(svc)
	edit(f, node("l2"), func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "true" })
	f.eventually(func() error {
		backends := f.nodeBalancer(svc).Config(80).Nodes
		return wait.That(len(backends) == 1, "there are %d backends", len(backends))
	})
	f.awaitResyncs("linode")
	events, err := f.Clientset.EventsV1().Events(f.ns).List(f.ctx(),
		metav1.ListOptions{FieldSelector: "reason=DriftRepaired"})
	f.must(err)
	wantSame(f, "the number of drift events", len(events.Items), 0)
}
