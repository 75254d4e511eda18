package aws_test

import (
	"net"
	"net/netip"
	"slices"
	"time"

	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// web is the name of the Classic balancer that the fixture's methods work on.
var web = new("web")

// classicFixture adds a client for the Classic API, and a security group that admits
// everyone to port 80 and that the nodes admit.
type classicFixture struct {
	*fixture
	api *classic.Client
	sg  string
}

func withClassic(f *fixture) *classicFixture {
	c := &classicFixture{fixture: f, api: classic.NewFromConfig(f.config(home, aws.AccessKeyID, aws.SecretAccessKey))}
	c.sg = f.region.AddSecurityGroup("", "front", nil)
	f.region.AddRule(c.sg, aws.Permission{
		Protocol: "tcp", FromPort: 80, ToPort: 80, CIDR: netip.MustParsePrefix("0.0.0.0/0"),
	})
	f.region.AddRule(f.net.NodeGroup, aws.Permission{Protocol: "-1", Group: c.sg})
	return c
}

func (f *classicFixture) input(name string) *classic.CreateLoadBalancerInput {
	return &classic.CreateLoadBalancerInput{
		LoadBalancerName: &name, SecurityGroups: []string{f.sg},
		Subnets:   []string{f.net.Public[zoneA], f.net.Public[zoneB]},
		Listeners: []types.Listener{{Protocol: new("tcp"), LoadBalancerPort: 80, InstancePort: new(int32(nodePort))}},
	}
}

// create makes the balancer web, which checks nodePort, and returns its DNS name.
func (f *classicFixture) create(ids ...string) string {
	name := *must(f.api.CreateLoadBalancer(f.Context(), f.input(*web))).DNSName
	f.check("TCP:30080")
	if len(ids) > 0 {
		must(f.api.RegisterInstancesWithLoadBalancer(f.Context(),
			&classic.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: web, Instances: instances(ids...)}))
	}
	return name
}

func instances(ids ...string) []types.Instance {
	return lists.Map(ids, func(id string) types.Instance { return types.Instance{InstanceId: &id} })
}

func (f *classicFixture) check(target string) {
	two := new(int32(2))
	must(f.api.ConfigureHealthCheck(f.Context(), &classic.ConfigureHealthCheckInput{
		LoadBalancerName: web, HealthCheck: &types.HealthCheck{
			Target: &target, Interval: new(int32(5)), Timeout: two, HealthyThreshold: two, UnhealthyThreshold: two,
		},
	}))
}

func (f *classicFixture) set(a types.LoadBalancerAttributes) {
	must(f.api.ModifyLoadBalancerAttributes(f.Context(),
		&classic.ModifyLoadBalancerAttributesInput{LoadBalancerName: web, LoadBalancerAttributes: &a}))
}

func (f *classicFixture) crossZone() {
	f.set(types.LoadBalancerAttributes{CrossZoneLoadBalancing: &types.CrossZoneLoadBalancing{Enabled: true}})
}

// do calls the Classic API for web, as another client.
func (f *classicFixture) do(action string, params ...string) aws.Reply {
	return must(f.region.Do("Classic"+action, append(params, "LoadBalancerName=web")...))
}

func (f *classicFixture) describe(name string) types.LoadBalancerDescription {
	in := &classic.DescribeLoadBalancersInput{LoadBalancerNames: []string{name}}
	return must(f.api.DescribeLoadBalancers(f.Context(), in)).LoadBalancerDescriptions[0]
}

const (
	up       = "InService N/A"
	failing  = "OutOfService Instance"
	excluded = "OutOfService ELB"
)

// states gives each instance's state and reason.
func (f *classicFixture) states() []string {
	out := must(f.api.DescribeInstanceHealth(f.Context(), &classic.DescribeInstanceHealthInput{LoadBalancerName: web}))
	return lists.Map(out.InstanceStates, func(s types.InstanceState) string { return *s.State + " " + *s.ReasonCode })
}

func (f *classicFixture) waitStates(want ...string) {
	f.Helper()
	simtest.Becomes(f, f.states, want)
}

// ask sends one query to the cloud's DNS handler.
func (f *classicFixture) ask(name string, qtype uint16) *dns.Msg {
	conn := must(new(net.ListenConfig).ListenPacket(f.Context(), "udp", "127.0.0.1:0"))
	defer func() { _ = conn.Close() }()
	go func() { _ = (&dns.Server{PacketConn: conn, Handler: f.cloud}).ActivateAndServe() }()
	query := new(dns.Msg).SetQuestion(name+".", qtype)
	reply, _, err := (&dns.Client{Timeout: time.Minute}).ExchangeContext(f.Context(), query, conn.LocalAddr().String())
	return must(reply, err)
}

// resolve returns a name's addresses, sorted.
func (f *classicFixture) resolve(name string) []string {
	return sorted(lists.Map(f.ask(name, dns.TypeA).Answer, func(rr dns.RR) string { return dns.Field(rr, 1) }))
}

func sorted(list []string) []string { return slices.Sorted(slices.Values(list)) }

// nodeIn returns the host and port 80 of web's newest node in a zone.
func (f *classicFixture) nodeIn(zone string) netip.AddrPort {
	enis := lists.Filter(f.region.State().Interfaces, func(eni *aws.Interface) bool {
		return eni.Description == "ELB web" && eni.Zone == zone
	})
	return netip.AddrPortFrom(enis[len(enis)-1].PublicIP, 80)
}
