package aws_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

type counts = map[string]int

func TestCrossZone(t *testing.T) {
	f := start(t)
	f.openNodes()
	a, _, _ := f.node("a", zoneA)
	c, _, _ := f.node("c", home+"c")
	lb, group := f.balancer("web"), f.group("web", "TCP", a, c)
	f.waitHealth(group, "unused", "unused")
	f.listen(lb, group, "TCP", 80)
	f.waitHealth(group, "healthy", "unused")

	equal(f, f.spread(f.front("web", 0, 80), 2), counts{"a": 2})
	equal(f, f.spread(f.front("web", 1, 80), 2), counts{"": 2})
	f.setBalancerAttribute(lb, "load_balancing.cross_zone.enabled", "true")
	equal(f, f.spread(f.front("web", 1, 80), 2), counts{"a": 2})
	f.setGroupAttribute(group, "load_balancing.cross_zone.enabled", "false")
	equal(f, f.spread(f.front("web", 1, 80), 2), counts{"": 2})

	summary := f.cloud.Balancers()[0]
	equal(f, summary.Targets, []string{"a", "c"})
	equal(f, summary.Healthy, []string{"a"})
	equal(f, summary.Ports, []sim.Port{{Protocol: "tcp", Port: 80, TargetPort: nodePort}})
}

func (f *fixture) checkOverHTTP(group *string, port string) {
	must(f.elb.ModifyTargetGroup(f.Context(),
		&elb.ModifyTargetGroupInput{TargetGroupArn: group, HealthCheckProtocol: "HTTP", HealthCheckPort: &port}))
}

func TestHealthFailOpenAndDraining(t *testing.T) {
	f := start(t)
	f.openNodes()
	a, serverA, _ := f.node("a", zoneA)
	b, serverB, _ := f.node("b", zoneA)
	checkA, checkB := f.env.Backend(serverA, 32000), f.env.Backend(serverB, 32000)
	group := f.group("web", "TCP", a, b)
	f.checkOverHTTP(group, "32000")
	f.listen(f.balancer("web"), group, "TCP", 80)
	front := f.front("web", 0, 80)

	checkB.SetStatus(http.StatusServiceUnavailable)
	f.waitHealth(group, "healthy", "unhealthy")
	equal(f, f.spread(front, 4), counts{"a": 4})
	checkA.SetStatus(http.StatusServiceUnavailable)
	f.waitHealth(group, "unhealthy", "unhealthy")
	equal(f, f.spread(front, 4), counts{"a": 2, "b": 2})

	deregister := func(id string) {
		must(f.elb.DeregisterTargets(f.Context(),
			&elb.DeregisterTargetsInput{TargetGroupArn: group, Targets: targets(id)}))
	}
	f.setGroupAttribute(group, "deregistration_delay.timeout_seconds", "3600")
	deregister(a)
	f.waitHealth(group, "draining", "unhealthy")
	equal(f, f.spread(front, 4), counts{"b": 4})
	f.setGroupAttribute(group, "deregistration_delay.timeout_seconds", "5")
	deregister(b)
	f.waitHealth(group, "draining")

	f.cloud.SetDelays(aws.Delays{Register: forever})
	must(f.register(group, a))
	f.waitHealth(group, "initial")
	f.cloud.RemoveServer("a")
	f.waitHealth(group, "unused")
	equal(f, code(f.register(group, b, a)), "InvalidTarget")
	f.waitHealth(group, "unused")
}

func TestSecurityGroupsGuardEachHop(t *testing.T) {
	f := start(t)
	a, server, _ := f.node("a", zoneA)
	f.env.Backend(server, 32000)
	own, group := f.securityGroup("web"), f.group("web", "TCP", a)
	f.checkOverHTTP(group, "32000")
	f.listen(f.balancer("web", own), group, "TCP", 80)
	f.listen(f.balancer("other", f.securityGroup("other")), f.group("other", "TCP", a), "TCP", 80)
	front := f.front("web", 0, 80)

	f.waitHealth(group, "unhealthy")
	must(f.allow(f.net.NodeGroup, "tcp", 32000, own))
	f.waitHealth(group, "healthy")
	rule := must(f.allow(own, "tcp", 80, "127.0.0.0/8")).SecurityGroupRules[0].SecurityGroupRuleId
	equal(f, f.spread(front, 1), counts{"": 1})
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, own))
	equal(f, f.spread(front, 1), counts{"a": 1})
	equal(f, f.spread(f.front("other", 0, 80), 1), counts{"": 1})

	must(f.region.Do("RevokeSecurityGroupIngress", "GroupId="+own, "SecurityGroupRuleId.1="+*rule))
	must(f.allow(own, "tcp", 80, f.region.AddPrefixList("office", netip.MustParsePrefix("192.0.2.0/24"))))
	equal(f, f.spread(front, 1), counts{"": 1})
	equal(f, f.region.Admits(netip.MustParseAddr("192.0.2.7"), sim.TCP, front), true)
	equal(f, f.region.Admits(netip.MustParseAddr("192.0.3.7"), sim.TCP, front), false)
}

func TestNodeRulesSeeThePreservedClient(t *testing.T) {
	f := start(t)
	a, _, _ := f.node("a", zoneA)
	group := f.group("web", "TCP", a)
	f.listen(f.balancer("web"), group, "TCP", 80)
	front := f.front("web", 0, 80)
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, "172.31.0.0/16"))
	f.waitHealth(group, "healthy")

	equal(f, f.spread(front, 1), counts{"": 1})
	f.setGroupAttribute(group, "preserve_client_ip.enabled", "false")
	equal(f, f.spread(front, 1), counts{"a": 1})
	f.setGroupAttribute(group, "preserve_client_ip.enabled", "true")
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, "127.0.0.0/8"))
	equal(f, f.spread(front, 1), counts{"a": 1})
}

func TestProxyProtocolAlsoPrefixesChecks(t *testing.T) {
	f := start(t)
	f.openNodes()
	a, server, _ := f.node("a", zoneA)
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer plain.Close()
	f.env.Net.Route("tcp", netip.AddrPortFrom(server.PrivateIPv4, 32000),
		netip.MustParseAddrPort(plain.Listener.Addr().String()))
	group := f.group("web", "TCP", a)
	f.checkOverHTTP(group, "32000")
	f.listen(f.balancer("web"), group, "TCP", 80)
	f.waitHealth(group, "healthy")

	f.setGroupAttribute(group, "proxy_protocol_v2.enabled", "true")
	f.waitHealth(group, "unhealthy")
	equal(f, f.env.WaitReply("http://"+f.front("web", 0, 80).String(), "a").Proxy, 2)
}

func TestTCPAndUDPOnOnePort(t *testing.T) {
	f := start(t)
	a, _, _ := f.node("a", zoneA)
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, "0.0.0.0/0"))
	group := f.group("dns", "TCP_UDP", a)
	f.listen(f.balancer("dns"), group, "TCP_UDP", 5353)
	front := f.front("dns", 0, 5353)
	f.env.WaitReply("http://"+front.String(), "a")
	equal(f, f.region.Admits(netip.MustParseAddr("192.0.2.7"), sim.UDP, front), false)

	must(f.allow(f.net.NodeGroup, "udp", nodePort, "0.0.0.0/0"))
	conn := must(f.env.Net.DialBalancer(f.Context(), "udp", front.String()))
	defer func() { _ = conn.Close() }()
	simtest.Becomes(f, func() string {
		buf := make([]byte, 64)
		_, _ = conn.Write([]byte("ping"))
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		n, _ := conn.Read(buf)
		return string(buf[:n])
	}, "a ping")
}

func TestTLSChoosesACertificateByName(t *testing.T) {
	f := start(t)
	f.openNodes()
	a, _, _ := f.node("a", zoneA)
	in := listenerInput(f.balancer("web"), f.group("web", "TCP", a), "TLS", 443)
	in.Certificates = []types.Certificate{{CertificateArn: new(must(f.region.AddCertificate("one.example")))}}
	listener := must(f.elb.CreateListener(f.Context(), in)).Listeners[0].ListenerArn
	extra := []types.Certificate{{CertificateArn: new(must(f.region.AddCertificate("two.example")))}}
	must(f.elb.AddListenerCertificates(f.Context(),
		&elb.AddListenerCertificatesInput{ListenerArn: listener, Certificates: extra}))
	front := f.front("web", 0, 443).String()
	f.env.WaitReply("https://"+front, "a")

	served := func() string {
		config := &tls.Config{ServerName: "two.example", InsecureSkipVerify: true} //nolint:gosec // Self-signed.
		conn := tls.Client(must(f.env.Net.DialBalancer(f.Context(), "tcp", front)), config)
		defer func() { _ = conn.Close() }()
		equal(f, conn.HandshakeContext(f.Context()), nil)
		return conn.ConnectionState().PeerCertificates[0].DNSNames[0]
	}
	equal(f, served(), "two.example")
	must(f.elb.RemoveListenerCertificates(f.Context(),
		&elb.RemoveListenerCertificatesInput{ListenerArn: listener, Certificates: extra}))
	equal(f, served(), "one.example")
	removeDefault := &elb.RemoveListenerCertificatesInput{ListenerArn: listener, Certificates: in.Certificates}
	equal(f, code(f.elb.RemoveListenerCertificates(f.Context(), removeDefault)), "OperationNotPermitted")
}

func TestWeightedForward(t *testing.T) {
	f := start(t)
	f.openNodes()
	a, _, _ := f.node("a", zoneA)
	b, _, _ := f.node("b", zoneA)
	blue, green := f.group("blue", "TCP", a), f.group("green", "TCP", b)
	listener := f.listen(f.balancer("web"), blue, "TCP", 80)
	weigh := func(x, y int32) {
		must(f.elb.ModifyListener(f.Context(), &elb.ModifyListenerInput{
			ListenerArn: listener, DefaultActions: []types.Action{{
				Type: "forward",
				ForwardConfig: &types.ForwardActionConfig{
					TargetGroups: []types.TargetGroupTuple{
						{TargetGroupArn: blue, Weight: &x}, {TargetGroupArn: green, Weight: &y},
					},
				},
			}},
		}))
	}
	weigh(1, 0)
	f.waitHealth(green, "healthy")
	equal(f, f.spread(f.front("web", 0, 80), 4), counts{"a": 4})
	weigh(25, 75)
	equal(f, f.spread(f.front("web", 0, 80), 8), counts{"a": 2, "b": 6})
}

func TestInternalDualStackWithPodTargets(t *testing.T) {
	f := start(t)
	f.node("a", zoneA)
	pod := sim.Server{Name: "pod", PrivateIPv4: netip.MustParseAddr("10.244.0.5")}
	f.env.Backend(pod, nodePort)
	groupIn := f.groupInput("web", "TCP")
	groupIn.TargetType = "ip"
	group := must(f.elb.CreateTargetGroup(f.Context(), groupIn)).TargetGroups[0].TargetGroupArn
	equal(f, code(f.register(group, "198.51.100.1")), "InvalidTarget")
	equal(f, code(f.register(group, "10.244.0.5")), "ValidationError")
	equal(f, f.cloud.AddPodAddress("a", pod.PrivateIPv4), nil)
	must(f.register(group, "10.244.0.5"))

	lb := must(f.elb.CreateLoadBalancer(f.Context(), &elb.CreateLoadBalancerInput{
		Name: new("web"), Type: "network", Scheme: "internal", IpAddressType: "dualstack",
		SubnetMappings: []types.SubnetMapping{{
			SubnetId: new(f.net.Private[zoneA]), PrivateIPv4Address: new("172.31.128.50"),
		}},
	})).LoadBalancers[0]
	f.listen(lb.LoadBalancerArn, group, "TCP", 80)
	f.waitHealth(group, "unhealthy")
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, "172.31.128.0/20"))

	eni := f.interfaces("web")[0]
	equal(f, eni.Association == nil, true)
	f.env.WaitReply("http://172.31.128.50:80", "pod")
	f.env.WaitReply("http://["+*eni.Ipv6Addresses[0].Ipv6Address+"]:80", "pod")
	must(f.elb.SetIpAddressType(f.Context(),
		&elb.SetIpAddressTypeInput{LoadBalancerArn: lb.LoadBalancerArn, IpAddressType: "ipv4"}))
	equal(f, f.cloud.Balancers()[0].Addresses, []string{"172.31.128.50"})
}
