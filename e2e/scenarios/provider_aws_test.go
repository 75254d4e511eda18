package scenarios

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	claimAWSClass  = "--load-balancer-class=service.k8s.aws/nlb"
	internetFacing = "${aws}scheme: internet-facing"
)

func find[T any](all []T, match func(T) bool) T { return all[slices.IndexFunc(all, match)] }

// nlbIs checks the scheme and the target type of a Service's NLB.
func nlbIs(scheme, targetType string) func(*fixture, *corev1.Service, []netip.Addr) {
	return func(f *fixture, svc *corev1.Service, addresses []netip.Addr) {
		state, id := f.awsRegion(ireland).State(), f.balancerOf(svc, ireland).ID
		lb := find(state.LoadBalancers, func(lb *aws.LoadBalancer) bool { return lb.ID == id })
		listener := find(state.Listeners, func(l *aws.Listener) bool { return l.LoadBalancer == id })
		group := find(state.TargetGroups, func(g *aws.TargetGroup) bool {
			return g.ID == listener.Forward[0].TargetGroup
		})
		wantSame(f, "the scheme", lb.Scheme, scheme)
		wantSame(f, "the target type", group.TargetType, targetType)
		wantSame(f, "the number of addresses", len(addresses), len(lb.Zones))
	}
}

// nodeRules describes the rules that spanlb wrote for a Service in the nodes' security group.
func (f *fixture) nodeRules(svc *corev1.Service) (sources []string) {
	region := f.awsRegion(ireland)
	for _, g := range region.State().SecurityGroups {
		for _, r := range g.Rules {
			if g.ID == region.Network().NodeGroup && strings.Contains(r.Description, svc.Namespace+"/"+svc.Name+" ") {
				sources = append(sources, r.Group+strings.TrimPrefix(r.CIDR.String(), "invalid Prefix"))
			}
		}
	}
	return sources
}

func TestAWSKindsOfService(t *testing.T) {
	const external, byIP = "${aws}type: external", "${aws}nlb-target-type: ip"
	const byInstance = "${aws}nlb-target-type: instance"
	f := start(t, "e1 "+ireland)
	f.pod("e1")
	// Without its class, the AWS controller's Services are not spanlb's.
	left := []*corev1.Service{
		f.applyService(manifest{"class-instance", lines(byInstance), lines(awsClass)}),
		f.applyService(manifest{name: "type-instance", annotations: lines(external, byInstance)}),
	}
	f.awaitCondition(f.applyService(manifest{name: "witness", annotations: lines("spanlb.dev/regions: nowhere")}),
		v1alpha1.ServiceReady, metav1.ConditionFalse, "")
	for _, svc := range left {
		f.must(f.refresh(svc))
		f.must(equal("the finalizers are", svc.Finalizers, nil))
	}

	f.restart(claimAWSClass)
	f.quickAWS()
	other := f.applyService(manifest{
		"other-class", lines(external, byInstance), lines("loadBalancerClass: example.com/other"),
	})
	here := lines(ireland)
	f.runCases(
		serviceCase{
			name: "class-instance", annotations: lines(byInstance), spec: lines(awsClass), in: here,
			check: nlbIs("internal", "instance"),
		},
		serviceCase{
			name: "class-ip", annotations: lines(byIP), spec: lines(awsClass, "allocateLoadBalancerNodePorts: false"),
			in: here, check: nlbIs("internal", "ip"),
		},
		serviceCase{
			name: "type-instance", annotations: lines(external, byInstance), in: here,
			check: nlbIs("internal", "instance"),
		},
		serviceCase{
			name: "type-ip", annotations: lines(external, byIP, internetFacing), in: here,
			check: nlbIs("internet-facing", "ip"),
		},
		serviceCase{name: "nlb-ip", annotations: lines("${aws}type: nlb-ip"), in: here, check: nlbIs("internal", "ip")},
		serviceCase{name: "classless", in: here, check: nlbIs("internet-facing", "instance")},
		serviceCase{
			name: "udp", annotations: lines(internetFacing), spec: lines(awsClass, udpPort, policyLocal), in: here,
			check: answersUDP,
		},
		serviceCase{
			name:        "tls",
			annotations: lines(internetFacing, "${aws}ssl-cert: "+f.acmCertificate(ireland, "shop.example.com")),
			spec:        lines(awsClass, tlsPort),
			in:          here, check: terminatesTLS("shop.example.com"),
		},
		serviceCase{
			name: "node-rules", annotations: lines(internetFacing, `${aws}disable-nlb-sg: "true"`),
			spec: lines(awsClass, "loadBalancerSourceRanges: [127.0.0.0/8]"), in: here,
			check: func(f *fixture, svc *corev1.Service, addresses []netip.Addr) {
				wantSame(f, "the nodes admit the source range", slices.Contains(f.nodeRules(svc), "127.0.0.0/8"), true)
				f.wantOutsidersRefused(addresses)
			},
		},
		serviceCase{
			name: "own-rules", annotations: lines(internetFacing, `${aws}manage-backend-security-group-rules: "false"`),
			spec: lines(awsClass, "ports: [{port: 81}]"),
			in:   here, refusal: lines("NoHealthyTargets"),
			check: func(f *fixture, svc *corev1.Service, _ []netip.Addr) {
				f.must(equal("the node rules are", f.nodeRules(svc), nil))
			},
		},
	)
	f.must(f.refresh(other))
	f.must(equal("another class's finalizers are", other.Finalizers, nil))

	// ip targets follow the Pods, and a change of type removes the NLB.
	svc := build.ServiceRef(f.ns, "class-ip")
	f.addNodes("e2 " + ireland)
	f.pod("e2")
	f.awaitTargets(svc, ireland, "e1", "e2")
	edit(f, svc, toClusterIP)
	f.awaitRegions(svc)
}

func (f *fixture) wantOutsidersRefused(addresses []netip.Addr) {
	f.t.Helper()
	for _, a := range addresses {
		if region := f.regionOf(a); strings.HasPrefix(region, "aws/") {
			wantSame(f, "a client outside the ranges gets in",
				f.awsRegion(region).Admits(netip.MustParseAddr("203.0.113.9"), sim.TCP, netip.AddrPortFrom(a, 80)),
				false)
		}
	}
}

func TestAWSSettingsApplyInTheirOwnRegions(t *testing.T) {
	f := start(t, "e1 "+ireland, "w1 "+oregon)
	f.quickAWS()
	f.pod("e1")
	west := f.pod("w1")
	var allocations, want, subnets, certificates []string
	for _, region := range lines(ireland, oregon) {
		for _, zone := range lines("a", "b") {
			ip, err := f.awsRegion(region).AddElasticIP(nil)
			f.must(err)
			allocations, want = append(allocations, ip.ID), append(want, ip.IP.String())
			subnets = append(subnets, "public-"+strings.TrimPrefix(region, "aws/")+zone)
		}
		certificates = append(certificates, f.acmCertificate(region, "shop.example.com"))
	}
	svc := f.applyService(manifest{"web", lines(
		"${aws}eip-allocations: "+strings.Join(allocations, ", "), "${aws}subnets: "+strings.Join(subnets, ","),
		"${aws}ssl-cert: "+strings.Join(certificates, ","),
	), lines(tlsPort, policyLocal)})
	serves := func() {
		f.awaitReady(svc)
		addresses := f.awaitPublished(svc, ireland, oregon)
		f.must(equal("the status lists", slices.Sorted(slices.Values(statusEntries(svc))),
			slices.Sorted(slices.Values(want))))
		terminatesTLS("shop.example.com")(f, svc, addresses)
	}
	serves()

	f.delete(west)
	f.awaitRegions(svc, ireland)
	f.pod("w1")
	serves()
}

func TestAWSSlowBalancerDelaysNothingElse(t *testing.T) {
	f := start(t, "n1 "+nuremberg, "e1 "+ireland, "w1 "+oregon)
	f.quickAWS()
	first := f.pod("n1")
	moving := f.applyService(manifest{name: "moving", spec: lines(policyLocal)})
	replaced := f.applyService(manifest{
		name: "replaced", annotations: lines("spanlb.dev/regions: eu-west-1", `spanlb.dev/allow-replace: "true"`),
	})
	f.awaitReady(moving)
	f.awaitReady(replaced)
	old := f.awaitPublished(replaced, ireland)
	watches := []func(){
		f.watchStatus(moving, statusEntries(moving)[0]), f.watchStatus(replaced, statusEntries(replaced)[0]),
	}

	// From here on, a new NLB in Ireland stays in provisioning.
	finish := f.World.Inject(sim.Fault{
		Kind: sim.ActionHangs, Provider: "aws", Region: "eu-west-1", Operation: "CreateLoadBalancer",
	})
	f.pod("e1")
	f.delete(first)
	edit(f, replaced, annotated(awsPrefix+"name", f.ns))
	f.awaitPhase(moving, ireland, v1alpha1.Provisioning)
	f.awaitPhase(moving, nuremberg, v1alpha1.Lingering)
	f.awaitPhase(replaced, ireland+".g2", v1alpha1.Provisioning)

	later := f.applyService(manifest{name: "later"})
	f.awaitTraffic(f.awaitPublished(later, nuremberg, oregon))
	f.addNodes("e2 " + ireland)
	f.awaitTargets(replaced, ireland, "e1", "e2")
	f.awaitResyncs("hetzner")
	f.awaitPublished(moving, nuremberg)
	f.awaitTraffic(old)
	for _, stop := range watches {
		stop()
	}

	finish()
	f.awaitTraffic(f.awaitPublished(moving, ireland))
	f.awaitPublished(later, nuremberg, oregon, ireland)
	f.awaitRegions(replaced, ireland)
	wantSame(f, "the NLB's name", f.balancerOf(replaced, ireland).Name, f.ns)
}

func (f *fixture) awaitPorts(svc *corev1.Service, region string, want ...string) {
	f.t.Helper()
	f.eventually(func() error {
		var ports []string
		for _, p := range f.balancerOf(svc, region).Ports {
			ports = append(ports, strconv.Itoa(p.Port))
		}
		slices.Sort(ports)
		return equal("the ports in "+region+" are", ports, want)
	})
}
