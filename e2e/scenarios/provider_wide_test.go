package scenarios

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
)

func TestOneCloudsKeyHoldsInTheOthers(t *testing.T) {
	const domain = "shop.example.com"
	f := start(t, "n1 "+nuremberg, "l1 "+chicago, "e1 "+ireland)
	f.quickAWS()
	for _, node := range lines("n1", "l1", "e1") {
		f.pod(node)
	}
	f.tlsSecret("web-tls", domain)
	_, err := f.Hetzner.AddCertificate(f.ns, domain)
	f.must(err)
	hetznerCertificate := "${hetzner}http-certificates: " + f.ns
	awsCertificate := "${aws}ssl-cert: " + f.acmCertificate(ireland, domain)
	firewall := f.Linode.AddFirewall(f.ns, linode.Rules{})
	everywhere := lines(nuremberg, chicago, ireland)
	f.runCases(
		serviceCase{
			name: "hetzner-proxy", annotations: lines(`${hetzner}uses-proxyprotocol: "true"`), in: everywhere,
			check: sendsProxyHeader(2),
		},
		serviceCase{
			name: "aws-proxy-local", annotations: lines(`${aws}proxy-protocol: "*"`), spec: lines(policyLocal),
			in: everywhere, check: sendsProxyHeader(2),
		},
		serviceCase{
			name: "linode-proxy-v1", annotations: lines("${linode}default-proxy-protocol: v1"),
			in: lines(chicago), refusal: lines("UnsupportedSetting", nuremberg, ireland, "v1"),
			check: sendsProxyHeader(1),
		},
		serviceCase{
			name:        "proxy-conflict",
			annotations: lines("${linode}default-proxy-protocol: none", `${aws}proxy-protocol: "*"`),
			refusal:     lines("ConflictingAnnotations", "default-proxy-protocol", awsPrefix+"proxy-protocol"),
		},
		serviceCase{
			name: "hetzner-tls", annotations: lines("${hetzner}protocol: https", hetznerCertificate),
			spec: lines(tlsPort),
			in:   lines(nuremberg), refusal: lines("UnsupportedSetting", "tls-secret-name", "ssl-cert"),
			check: terminatesTLS(domain),
		},
		serviceCase{
			name: "tls-everywhere", annotations: lines(linodeTLS, hetznerCertificate, awsCertificate),
			spec: lines(tlsPort), in: everywhere, check: terminatesTLS(domain),
		},
		serviceCase{
			name: "linode-acl", annotations: lines(`${linode}firewall-acl: '{"allowList": {"ipv4": ["127.0.0.0/8"]}}'`),
			in: lines(chicago, ireland), refusal: lines("UnsupportedSetting", nuremberg, "cannot filter"),
			check: func(f *fixture, svc *corev1.Service, addresses []netip.Addr) {
				f.wantOutsidersRefused(addresses)
				rules := f.Linode.State().FirewallOf(f.nodeBalancer(svc).ID).Rules
				wantSame(f, "the firewall", fmt.Sprint(rules.InboundPolicy, rules.Inbound[0].Addresses.IPv4),
					"DROP[127.0.0.0/8]")
			},
		},
		serviceCase{
			name: "linode-firewall", annotations: lines(fmt.Sprintf(`${linode}firewall-id: "%d"`, firewall)),
			in: lines(chicago), refusal: lines("UnsupportedSetting", "hetzner cannot read", "aws cannot read"),
		},
	)
}

// The annotations of a running balancer may name a port that a bad edit takes away.
func TestBadEditThatDropsANamedPortLeavesNothingStale(t *testing.T) {
	f := start(t, "l1 "+chicago, "e1 "+ireland)
	f.restart(claimAWSClass)
	f.quickAWS()
	f.pod("l1")
	nlb := f.applyService(manifest{"nlb", lines(
		"spanlb.dev/regions: aws", internetFacing, "${aws}ssl-cert: "+f.acmCertificate(ireland, "shop.example.com"),
		`${aws}ssl-ports: "443"`,
		"${aws}target-group-attributes.443: deregistration_delay.timeout_seconds=5",
		"${aws}listener-attributes.TCP-444: tcp.idle_timeout.seconds=400",
		"${aws}healthcheck-port: c",
	), lines(awsClass, "ports: [{name: a, port: 80}, {name: b, port: 443}, {name: c, port: 444}]")})
	nodeBalancer := f.applyService(manifest{"nodebalancer", lines(
		"spanlb.dev/regions: linode", "${linode}default-protocol: udp",
		"${linode}nodebalancer-type: premium", ipv6Backends,
	), lines(bothStacks, "ports: [{name: a, port: 80}, {name: b, port: 5300, protocol: UDP}]")})
	services := map[string]*corev1.Service{ireland: nlb, chicago: nodeBalancer}
	for _, svc := range services {
		f.awaitReady(svc)
		defer f.watchStatus(svc, statusEntries(svc)[0])()
		edit(f, svc, func(svc *corev1.Service) { svc.Spec.Ports = svc.Spec.Ports[:1] })
	}
	for region, svc := range services {
		f.awaitProblem(svc, "InvalidAnnotation", "has no")
		f.awaitPorts(svc, region, "80")
	}

	// An invalid scheme must not make the balancer internal, although that is this class's default.
	edit(f, nlb, annotated(awsPrefix+"scheme", "internet-facin"))
	f.awaitProblem(nlb, "InvalidAnnotation", "internet-facin")
	f.addNodes("l2 "+chicago, "e2 "+ireland)
	f.awaitTargets(nlb, ireland, "e1", "e2")
	f.awaitTargets(nodeBalancer, chicago, "l1", "l2")
	f.awaitTraffic(slices.Concat(f.awaitPublished(nlb, ireland), f.awaitPublished(nodeBalancer, chicago)))
}
