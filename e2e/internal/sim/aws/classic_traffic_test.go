package aws_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func TestClassicZonesAndHealth(t *testing.T) {
	f := withClassic(start(t))
	a, _, _ := f.node("a", zoneA)
	b, _, backendB := f.node("b", zoneB)
	c, _, _ := f.node("c", home+"c")
	name := f.create(a, b, c)
	f.waitStates(up, up, excluded)
	inA, inB := f.nodeIn(zoneA), f.nodeIn(zoneB)
	both := sorted([]string{inA.Addr().String(), inB.Addr().String()})
	equal(f.fixture, f.spread(inA, 4), map[string]int{"a": 4})
	equal(f.fixture, f.resolve(name), both)

	f.check("HTTP:30080/healthz")
	backendB.SetStatus(http.StatusNoContent)
	f.waitStates(up, failing, excluded)
	equal(f.fixture, f.resolve(name), []string{inA.Addr().String()})
	f.cloud.SetGuesses(aws.Guesses{ClassicKeepsEmptyZones: true})
	equal(f.fixture, f.resolve(name), both)
	f.cloud.SetGuesses(aws.Guesses{})
	f.crossZone()
	equal(f.fixture, f.resolve(name), both)
	equal(f.fixture, f.spread(inB, 4), map[string]int{"a": 4})

	backendB.SetStatus(http.StatusOK)
	f.do("AttachLoadBalancerToSubnets", "Subnets.member.1="+f.net.Public[home+"c"])
	f.do("DetachLoadBalancerFromSubnets", "Subnets.member.1="+f.net.Public[zoneB])
	f.waitStates(up, excluded, up)
	equal(f.fixture, f.spread(inA, 4), map[string]int{"a": 2, "c": 2})
	equal(f.fixture, f.spread(inB, 1), map[string]int{"": 1})

	// Nothing listens on the checked port. The backends still work, but get no traffic.
	f.check("TCP:1")
	f.waitStates(failing, excluded, failing)
	equal(f.fixture, f.spread(inA, 2), map[string]int{"": 2})

	f.cloud.RemoveServer("c")
	f.waitStates(failing, excluded)
}

func TestClassicProtocols(t *testing.T) {
	for _, c := range []struct {
		front, scheme, forwarded string
		proxy                    int
	}{{"TCP", "http", "", 1}, {"SSL", "https", "", 1}, {"HTTP", "http", "http", 0}, {"HTTPS", "https", "https", 0}} {
		t.Run(c.front, func(t *testing.T) {
			f := withClassic(start(t))
			id, _, _ := f.node("a", zoneA)
			f.create(id)
			listener := []string{"Protocol=" + c.front, "LoadBalancerPort=80", "InstancePort=30080"}
			if c.scheme == "https" {
				listener = append(listener, "SSLCertificateId="+must(f.region.AddCertificate("example.com")))
			}
			f.proxy(30080)
			f.do("DeleteLoadBalancerListeners", "LoadBalancerPorts.member.1=80")
			f.do("CreateLoadBalancerListeners",
				lists.Map(listener, func(p string) string { return "Listeners.member.1." + p })...)
			url := c.scheme + "://" + f.nodeIn(zoneA).String()
			reply := f.env.WaitReply(url, "a")
			equal(f.fixture, reply.Proxy, c.proxy)
			equal(f.fixture, reply.Header.Get("X-Forwarded-Proto"), c.forwarded)

			f.do("SetLoadBalancerPoliciesForBackendServer", "InstancePort=30080", "PolicyNames=")
			f.proxy(80)
			equal(f.fixture, f.env.WaitReply(url, "a").Proxy, 0)
		})
	}
}

func (f *classicFixture) proxy(port int) {
	f.do("CreateLoadBalancerPolicy", "PolicyName=proxy", "PolicyTypeName=ProxyProtocolPolicyType",
		"PolicyAttributes.member.1.AttributeName=ProxyProtocol", "PolicyAttributes.member.1.AttributeValue=true")
	f.do("SetLoadBalancerPoliciesForBackendServer", fmt.Sprint("InstancePort=", port), "PolicyNames.member.1=proxy")
}

// serveOn puts a test's own server on a port of a node.
func (f *classicFixture) serveOn(server sim.Server, port uint16, local *httptest.Server) {
	f.Cleanup(local.Close)
	f.env.Net.Route("tcp", netip.AddrPortFrom(server.PrivateIPv4, port),
		netip.MustParseAddrPort(local.Listener.Addr().String()))
}

var answersOK = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") })

// Like kube-proxy's health port, the checked server here does not understand PROXY.
func TestClassicCheckGetsProxyOnlyOnAProxyPort(t *testing.T) {
	f := withClassic(start(t))
	id, server, _ := f.node("a", zoneA)
	f.serveOn(server, 31000, httptest.NewServer(answersOK))
	f.create(id)
	f.proxy(nodePort)
	f.check("TCP:1")
	f.waitStates(failing)
	f.check("HTTP:31000/healthz")
	f.waitStates(up)
	f.proxy(31000)
	f.waitStates(failing)
}

func TestClassicTLSToInstances(t *testing.T) {
	f := withClassic(start(t))
	id, server, _ := f.node("a", zoneA)
	secure := httptest.NewUnstartedServer(answersOK)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	f.serveOn(server, 30443, secure)
	f.create(id)
	f.waitStates(up)
	f.check("SSL:30080")
	f.waitStates(failing)
	f.check("SSL:30443")
	f.waitStates(up)

	// The server would refuse a PROXY header.
	f.proxy(30443)
	f.check("TCP:30080")
	f.region.Edit(func(s *aws.State) {
		l := s.ClassicBalancers[0].Listeners[0]
		l.InstanceProtocol, l.InstancePort = "SSL", 30443
	})
	must(f.env.Get("http://" + f.nodeIn(zoneA).String()))
}

func TestClassicSecurityGroups(t *testing.T) {
	f := withClassic(start(t))
	id, _, _ := f.node("a", zoneA)
	f.create(id)
	f.waitStates(up)
	front, stranger := f.nodeIn(zoneA), netip.MustParseAddr("203.0.113.9")
	equal(f.fixture, f.region.Admits(stranger, sim.TCP, front), true)

	other := f.securityGroup("other")
	must(f.allow(other, "tcp", 80, "203.0.113.0/24"))
	f.do("ApplySecurityGroupsToLoadBalancer", "SecurityGroups.member.1="+other)
	f.waitStates(failing)
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, other))
	f.waitStates(up)
	equal(f.fixture, f.region.Admits(stranger, sim.TCP, front), true)
	equal(f.fixture, f.spread(front, 1), map[string]int{"": 1})
	must(f.allow(other, "tcp", 80, "127.0.0.0/8"))
	equal(f.fixture, f.spread(front, 1), map[string]int{"a": 1})

	// The check's port is open, and the listener's is not.
	f.region.Edit(func(s *aws.State) { s.ClassicBalancers[0].Listeners[0].InstancePort = 30081 })
	equal(f.fixture, f.region.Admits(stranger, sim.TCP, front), false)
}

// works reports whether a request on an open connection is answered.
func works(conn net.Conn) bool {
	_, _ = io.WriteString(conn, "HEAD / HTTP/1.1\r\nHost: web\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
	return err == nil && reply.Body.Close() == nil
}

func TestClassicDraining(t *testing.T) {
	for _, draining := range []bool{false, true} {
		t.Run(fmt.Sprint(draining), func(t *testing.T) {
			f := withClassic(start(t))
			id, _, _ := f.node("a", zoneA)
			f.create(id)
			f.set(types.LoadBalancerAttributes{
				ConnectionDraining: &types.ConnectionDraining{Enabled: draining, Timeout: new(int32(3600))},
			})
			f.waitStates(up)
			conn := must(f.env.Net.DialBalancer(f.Context(), "tcp", f.nodeIn(zoneA).String()))
			defer func() { _ = conn.Close() }()
			equal(f.fixture, works(conn), true)

			f.do("DeregisterInstancesFromLoadBalancer", "Instances.member.1.InstanceId="+id)
			equal(f.fixture, len(f.describe("web").Instances), 0)
			equal(f.fixture, f.spread(f.nodeIn(zoneA), 1), map[string]int{"": 1})
			if draining {
				equal(f.fixture, f.do("DescribeInstanceHealth").Text("Description"),
					"Instance deregistration currently in progress.")
				equal(f.fixture, works(conn), true)
				f.region.Edit(func(s *aws.State) { s.ClassicBalancers[0].Instances[0].Drained = time.Now() })
			}
			simtest.Becomes(f, func() bool { return works(conn) }, false)
			equal(f.fixture, len(f.states()), 0)
		})
	}
}

func TestClassicName(t *testing.T) {
	f := withClassic(start(t))
	f.cloud.SetDelays(aws.Delays{ClassicProvision: 100 * time.Hour})
	name := f.create()
	equal(f.fixture, f.ask(name, dns.TypeA).Rcode, dns.RcodeNameError)
	f.region.Edit(func(s *aws.State) { s.ClassicBalancers[0].Provisioned = time.Now() })
	equal(f.fixture, f.resolve(strings.ToUpper(name)), sorted(f.cloud.Balancers()[0].Addresses))
	equal(f.fixture, f.ask(name, dns.TypeA).Answer[0].Header().Ttl, 60)
	noIPv6 := f.ask(name, dns.TypeAAAA)
	equal(f.fixture, []int{noIPv6.Rcode, len(noIPv6.Answer)}, []int{dns.RcodeSuccess, 0})
	equal(f.fixture, f.ask("example.com", dns.TypeA).Rcode, dns.RcodeRefused)

	equal(f.fixture, len(f.region.ScaleClassic("web", 5)), 10)
	seen := map[string]bool{}
	simtest.Becomes(f, func() int {
		answer := f.resolve(name)
		equal(f.fixture, len(answer), 8)
		for _, addr := range answer {
			seen[addr] = true
		}
		return len(seen)
	}, 10)

	f.do("DeleteLoadBalancer")
	equal(f.fixture, f.ask(name, dns.TypeA).Rcode, dns.RcodeNameError)
}

func TestClassicScaling(t *testing.T) {
	f := withClassic(start(t))
	f.cloud.SetDelays(aws.Delays{ClassicRetire: 100 * time.Hour})
	id, _, _ := f.node("a", zoneA)
	name := f.create(id)
	f.waitStates(up)
	old := f.nodeIn(zoneA)
	added := netip.AddrPortFrom(f.region.ScaleClassic("web", 1)[0], 80)
	equal(f.fixture, added != old, true)
	equal(f.fixture, f.resolve(name), []string{added.Addr().String()})
	equal(f.fixture, f.spread(old, 1), map[string]int{"a": 1})

	f.region.Edit(func(s *aws.State) {
		lists.Find(s.Interfaces, func(eni *aws.Interface) bool { return eni.PublicIP == old.Addr() }).Retired =
			time.Now().Add(50 * time.Millisecond)
	})
	simtest.Becomes(f, func() int { return f.spread(old, 1)[""] }, 1)
	equal(f.fixture, f.spread(added, 1), map[string]int{"a": 1})
}

func TestClassicInternal(t *testing.T) {
	f := withClassic(start(t))
	f.node("a", zoneA)
	name := *f.describe(f.region.AddLegacyClassic(aws.Legacy{
		UID: "1", Internal: true, Ports: []aws.LegacyPort{{Port: 80, NodePort: nodePort}},
	})).DNSName
	equal(f.fixture, strings.HasPrefix(name, "internal-a1-"), true)
	addr := netip.MustParseAddr(f.resolve(name)[0])
	equal(f.fixture, addr.IsPrivate(), true)
	f.env.WaitReply("http://"+addr.String()+":80", "a")
}
