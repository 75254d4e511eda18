package gcp_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

var (
	both    = map[string]int{"a": 2, "b": 2}
	onlyA   = map[string]int{"a": 2, "": 2}
	refused = map[string]int{"": 4}
)

// watchedNetwork records where balancers connect to.
type watchedNetwork struct {
	sim.Network
	dialled sync.Map
}

func (n *watchedNetwork) Dial(ctx context.Context, network string, to sim.Destination) (net.Conn, error) {
	n.dialled.Store(to.String()+" as "+to.VIP.String(), true)
	return n.Network.Dial(ctx, network, to)
}

func TestNodesGetConnectionsAndChecksAtTheBalancersAddress(t *testing.T) {
	t.Parallel()
	env := simtest.New(t)
	network := &watchedNetwork{Network: env.Net}
	world := sim.NewWorld(sim.Options{Network: network, TimeScale: simtest.TimeScale})
	t.Cleanup(world.Close)
	f := serve(t, env, gcp.New(world, instant))
	f.nodes(80)
	url := f.balancer()
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY")
	f.WaitReply(url, "a")
	for _, port := range []string{":80", ":10256"} {
		_, dialled := network.dialled.Load(f.a.PrivateIPv4.String() + port + " as " + f.get(address).Address)
		equal(t, dialled, true)
	}
}

func TestUnhealthyNodesGetTrafficOnlyIfAllAre(t *testing.T) {
	f := start(t, instant)
	a, b := f.nodes(80)
	url := f.balancer()
	a.SetStatus(http.StatusNoContent) // only 200 passes
	simtest.Becomes(t, f.health, "UNHEALTHY HEALTHY")
	equal(t, f.Spread(url, 4), map[string]int{"b": 4})
	equal(t, f.cloud.Balancers()[0].Healthy, []string{"b"})
	b.SetStatus(http.StatusServiceUnavailable)
	simtest.Becomes(t, f.health, "UNHEALTHY UNHEALTHY")
	equal(t, f.Spread(url, 4), both)
}

func TestHealthIsEmptyAtFirst(t *testing.T) {
	f := start(t, gcp.Options{OperationTime: -1, HealthDelay: 100 * time.Hour})
	a, _ := f.nodes(80)
	a.SetHealthy(false)
	url := f.balancer()
	simtest.Becomes(t, func() int { return f.Spread(url, 4)["b"] }, 4) // so the checks have run
	equal(t, f.health(), "")
}

func TestChecksNeedEveryRangeOfTheirs(t *testing.T) {
	f := start(t, instant)
	f.nodes(80)
	url := f.balancer()
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY")
	f.cloud.SetNetworkTags("b", "node")
	f.patch("200", checkers, `"targetTags":["node"]`)
	simtest.Becomes(t, f.health, "UNHEALTHY HEALTHY")
	f.patch("200", checkers, `"sourceRanges":["35.191.0.0/16","130.211.0.0/22"]`) // enough for an internal balancer
	simtest.Becomes(t, f.health, "UNHEALTHY UNHEALTHY")
	equal(t, f.Spread(url, 4), both)
}

func TestFirewallsDecideWhoGetsIn(t *testing.T) {
	f := start(t, instant)
	f.nodes(80)
	url := f.balancer()
	f.cloud.SetNetworkTags("a", "node")
	f.cloud.AddSubnet(gcp.Subnet{Region: "us-central1", Name: "other", Network: "second", Range: "10.9.0.0/24"})
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY")
	f.do("DELETE", clients, "")
	const (
		allow = `"allowed":[{"IPProtocol":"tcp","ports":["70-90"]}],`
		deny  = `"denied":[{"IPProtocol":"6","ports":["80"]}],`
	)
	for _, c := range []struct {
		rules []string
		want  map[string]int
	}{
		{nil, refused},
		{[]string{allow}, both},
		{[]string{allow + `"sourceRanges":["127.0.0.0/8"]`}, both},
		{[]string{allow + `"sourceRanges":["192.0.2.0/24"]`}, refused},
		{[]string{allow + `"destinationRanges":["192.0.2.1"]`}, refused},
		{[]string{allow + `"disabled":true`}, refused},
		{[]string{allow + `"direction":"EGRESS","sourceRanges":["0.0.0.0/0"]`}, refused},
		{[]string{allow + `"network":"global/networks/second"`}, refused},
		{[]string{allow + `"targetTags":["node"]`}, onlyA},
		{[]string{allow + `"targetTags":["node"]`, allow + `"sourceRanges":["192.0.2.1"]`}, onlyA},
		{[]string{`"allowed":[{"IPProtocol":"udp"},{"IPProtocol":"tcp","ports":["81"]}]`}, refused},
		{[]string{allow, deny}, refused},
		{[]string{allow + `"priority":0`, deny}, both},
		{[]string{allow, deny + `"priority":1,"sourceRanges":["192.0.2.0/24"]`}, both},
		{[]string{allow, deny + `"targetTags":["node"]`}, map[string]int{"b": 2, "": 2}},
	} {
		for i, fields := range c.rules {
			f.create(clients+strings.Repeat("x", i), fields)
		}
		t.Log(c.rules)
		equal(t, f.Spread(url, 4), c.want)
		for i := range c.rules {
			f.do("DELETE", clients+strings.Repeat("x", i), "")
		}
	}
}

func TestAffinity(t *testing.T) {
	f := start(t, instant)
	f.nodes(80)
	url := f.balancer()
	f.patch("200", service, `"sessionAffinity":"CLIENT_IP"`)
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY")
	equal(t, f.Spread(url, 4), map[string]int{f.WaitReply(url, "").Server: 4})
}

func (f *fixture) dial(network, hostPort string) net.Conn {
	conn, err := f.Net.DialBalancer(f.Context(), network, hostPort)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

func answers(conn net.Conn) bool {
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	return err == nil && resp.Body.Close() == nil
}

func TestConnectionsDrain(t *testing.T) {
	for timeout, survives := range map[string]bool{"0": false, "5": false, "3600": true} {
		t.Run(timeout, func(t *testing.T) {
			f := start(t, instant)
			f.nodes(80)
			url := f.balancer()
			f.do("POST", group+"/detachNetworkEndpoints", firstVM)
			f.patch("200", service, `"connectionDraining":{"drainingTimeoutSec":`+timeout+`}`)
			conn := f.dial("tcp", f.hostPort(rule, 80))
			equal(t, answers(conn), true)
			f.patch("200", service, `"backends":[]`)
			equal(t, f.Spread(url, 4), refused)
			simtest.Becomes(t, func() bool { return answers(conn) }, survives)
		})
	}
}

func TestIPv6HasItsOwnAddressFirewallsAndHealth(t *testing.T) {
	f := start(t, instant)
	f.nodes(80)
	f.balancer()
	const v6 = `"ipVersion":"IPV6","subnetwork":"` + subnet + `",`
	f.create(address+"6", v6+`"ipv6EndpointType":"NETLB"`)
	vip := f.get(address + "6").Address
	f.create(rule+"6", toService+v6+`"IPAddress":"`+vip+`/96","ports":["80"]`)
	equal(t, strings.HasSuffix(f.get(rule+"6").IPAddress, ":8000:0:0:0/96"), true)
	url := "http://[" + vip + "]:80/"
	simtest.Becomes(t, f.health, "HEALTHY UNHEALTHY HEALTHY UNHEALTHY")
	equal(t, f.Spread(url, 4), refused)

	f.create(clients+"6", `"sourceRanges":["::/0"],"destinationRanges":["`+vip+`/96"],"allowed":[{"IPProtocol":"tcp"}]`)
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY HEALTHY HEALTHY")
	equal(t, f.Spread(url, 4), both)
	equal(t, f.cloud.Balancers()[0].Addresses[1], vip)
}

func TestAnInternalRuleForAllPortsAndProtocols(t *testing.T) {
	f := start(t, instant)
	f.nodes(53, 8080)
	f.backends(`"loadBalancingScheme":"INTERNAL","protocol":"UNSPECIFIED"`)
	equal(t, f.health(), "")
	f.create(checkers, `"sourceRanges":["35.191.0.0/16","130.211.0.0/22"],
		"allowed":[{"IPProtocol":"tcp","ports":["10256"]}]`)
	f.create(rule, toService+`"loadBalancingScheme":"INTERNAL","subnetwork":"`+subnet+`",
		"IPProtocol":"L3_DEFAULT","allPorts":true`)
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY")
	f.create(clients, `"allowed":[{"IPProtocol":"tcp","ports":["8080"]},{"IPProtocol":"udp","ports":["53"]}]`)
	equal(t, f.cloud.Balancers()[0].Ports,
		[]sim.Port{{Protocol: "udp", Port: 53, TargetPort: 53}, {Protocol: "tcp", Port: 8080, TargetPort: 8080}})
	equal(t, f.WaitReply("http://"+f.hostPort(rule, 8080), "").Port, 8080)

	conn, answer := f.dial("udp", f.hostPort(rule, 53)), make([]byte, 16)
	_, _ = io.WriteString(conn, "ping")
	n, err := conn.Read(answer)
	equal(t, err, nil)
	equal(t, string(answer[1:n]), " ping")
}
