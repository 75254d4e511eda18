package aws_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

func TestClassicFromCreateToDelete(t *testing.T) {
	f := withClassic(start(t))
	f.cloud.SetDelays(aws.Delays{InterfaceDelete: 100 * time.Hour})
	id, _, _ := f.node("a", zoneA)
	f.sg = f.securityGroup("web")
	f.openNodes()
	name := f.create(id)
	f.do("AddTags", "LoadBalancerNames.member.1=web", "Tags.member.1.Key=k", "Tags.member.1.Value=v")
	f.waitStates(up)
	equal(f.fixture, f.cloud.Balancers(), []sim.Balancer{{
		Provider: "aws", Region: home, ID: "web", Name: "web", Addresses: f.resolve(name),
		Targets: []string{"a"}, Healthy: []string{"a"}, Tags: map[string]string{"k": "v"},
		Ports: []sim.Port{{Protocol: "tcp", Port: 80, TargetPort: nodePort}},
	}})
	equal(f.fixture, f.cloud.Leftovers()[0], home+" classic load balancer web")
	equal(f.fixture, len(must(f.elb.DescribeLoadBalancers(f.Context(), nil)).LoadBalancers), 0)

	must(f.api.DeleteLoadBalancer(f.Context(), &classic.DeleteLoadBalancerInput{LoadBalancerName: web}))
	equal(f.fixture, len(f.cloud.Balancers()), 0)
	in := &ec2.DescribeNetworkInterfacesInput{Filters: filter("description", "ELB web")}
	equal(f.fixture, len(must(f.ec2.DescribeNetworkInterfaces(f.Context(), in)).NetworkInterfaces), 2)
	deleteGroup := func() string {
		return code(f.ec2.DeleteSecurityGroup(f.Context(), &ec2.DeleteSecurityGroupInput{GroupId: &f.sg}))
	}
	equal(f.fixture, deleteGroup(), "DependencyViolation")
	f.region.Edit(func(s *aws.State) {
		for _, eni := range lists.Filter(s.Interfaces, func(eni *aws.Interface) bool { return !eni.Gone.IsZero() }) {
			eni.Gone = time.Now()
		}
	})
	equal(f.fixture, deleteGroup(), "")
	equal(f.fixture, f.cloud.Leftovers(), nil)
}

func TestRepeatedClassicCreate(t *testing.T) {
	f := withClassic(start(t))
	name, in := f.create(), f.input("web")
	in.Tags = []types.Tag{{Key: new("owner")}}
	equal(f.fixture, *must(f.api.CreateLoadBalancer(f.Context(), in)).DNSName, name)
	equal(f.fixture, len(f.cloud.Balancers()[0].Tags), 0)
	f.cloud.SetGuesses(aws.Guesses{ClassicRefusesRepeats: true})
	equal(f.fixture, code(f.api.CreateLoadBalancer(f.Context(), in)), "DuplicateLoadBalancerName")

	old := f.nodeIn(zoneA)
	f.region.Edit(func(s *aws.State) { s.ClassicBalancers = nil })
	in.SecurityGroups = nil
	equal(f.fixture, *must(f.api.CreateLoadBalancer(f.Context(), in)).DNSName != name, true)
	equal(f.fixture, f.nodeIn(zoneA) != old, true)
	equal(f.fixture, *f.describe("web").SourceSecurityGroup.GroupName, "default")
}

func (f *classicFixture) list() (names []string) {
	for pages := classic.NewDescribeLoadBalancersPaginator(f.api, nil); pages.HasMorePages(); {
		for _, lb := range must(pages.NextPage(f.Context())).LoadBalancerDescriptions {
			names = append(names, *lb.LoadBalancerName)
		}
	}
	return names
}

func TestClassicPagingAndConsistency(t *testing.T) {
	f := withClassic(start(t))
	f.limit(func(l *aws.Limits) { l.PageSize = 2 })
	f.cloud.SetDelays(aws.Delays{Consistency: 100 * time.Hour})
	for _, name := range []string{"a", "b", "c"} {
		f.region.AddClassic(name, nil)
	}
	must(f.api.CreateLoadBalancer(f.Context(), f.input("web")))
	equal(f.fixture, f.list(), []string{"a", "b", "c"})
	equal(f.fixture, len(f.env.Requests()), 3)
	in := &classic.DescribeTagsInput{LoadBalancerNames: []string{"web"}}
	equal(f.fixture, code(f.api.DescribeTags(f.Context(), in)), "LoadBalancerNotFound")
}

func TestClassicAttributesChangeByGroup(t *testing.T) {
	f := withClassic(start(t))
	f.create()
	f.set(types.LoadBalancerAttributes{ConnectionSettings: &types.ConnectionSettings{IdleTimeout: new(int32(90))}})
	f.set(types.LoadBalancerAttributes{AccessLog: &types.AccessLog{Enabled: true, S3BucketName: new("logs")}})
	f.set(types.LoadBalancerAttributes{AccessLog: &types.AccessLog{Enabled: false}})
	f.crossZone()
	equal(f.fixture, f.region.State().ClassicBalancers[0].Attributes, aws.ClassicAttributes{
		CrossZone: true, DrainTimeout: 300, IdleTimeout: 90, DesyncMitigation: "defensive",
		AccessLog: aws.AccessLog{Bucket: "logs", Interval: 60},
	})
}

func TestClassicBuckets(t *testing.T) {
	f := withClassic(start(t))
	create := func(name string) string { return code(f.api.CreateLoadBalancer(f.Context(), f.input(name))) }
	f.limit(func(l *aws.Limits) {
		l.Rates = map[aws.Bucket]aws.Rate{aws.BucketClassicIntensive: {Burst: 1}, aws.BucketClassicAll: {Burst: 3}}
	})
	equal(f.fixture, []string{create("web"), create("x")}, []string{"", "Throttling"})
	in := &classic.AttachLoadBalancerToSubnetsInput{LoadBalancerName: web, Subnets: []string{f.net.Public[zoneA]}}
	equal(f.fixture, code(f.api.AttachLoadBalancerToSubnets(f.Context(), in)), "Throttling")
	f.check("TCP:1")
	f.list()
	equal(f.fixture, code(f.api.DescribeLoadBalancers(f.Context(), nil)), "Throttling")
	must(f.elb.DescribeLoadBalancers(f.Context(), &elb.DescribeLoadBalancersInput{}))
	f.balancer("nlb")
}

func TestClassicFaults(t *testing.T) {
	f := withClassic(start(t))
	id, _, _ := f.node("a", zoneA)
	create := func(name string) string { return code(f.api.CreateLoadBalancer(f.Context(), f.input(name))) }
	for kind, want := range map[sim.FaultKind]string{
		sim.Throttle: "Throttling", sim.ServerError: "InternalFailure", sim.RevokedToken: "InvalidClientTokenId",
		sim.LostScope: "AccessDenied", sim.QuotaFull: "TooManyLoadBalancers",
	} {
		lift := f.env.Inject(sim.Fault{Kind: kind, Operation: "ClassicCreateLoadBalancer"})
		equal(f.fixture, create("web"), want)
		f.balancer("nlb")
		lift()
	}

	lift := f.env.Inject(sim.Fault{Kind: sim.ActionHangs, Operation: "ClassicCreateLoadBalancer"})
	finish := f.env.Inject(sim.Fault{Kind: sim.ActionHangs, Operation: "ClassicRegisterInstancesWithLoadBalancer"})
	name := f.create(id)
	equal(f.fixture, f.ask(name, dns.TypeA).Rcode, dns.RcodeNameError)
	lift()
	equal(f.fixture, len(f.resolve(name)), 1)
	equal(f.fixture, f.states(), []string{excluded})
	finish()
	f.waitStates(up)

	lift = f.env.Inject(sim.Fault{Kind: sim.StaleListing})
	f.env.Inject(sim.Fault{Kind: sim.LostReply, Status: 500, Count: 1})
	equal(f.fixture, create("lost"), "InternalFailure")
	equal(f.fixture, f.list(), []string{"web"})
	equal(f.fixture, *f.describe("lost").LoadBalancerName, "lost")
	lift()
	equal(f.fixture, f.list(), []string{"web", "lost"})

	lift = f.env.Inject(sim.Fault{Kind: sim.LostScope})
	equal(f.fixture, f.list(), nil)
	lift()

	f.env.Inject(sim.Fault{Kind: sim.DeadRegion, Region: home})
	equal(f.fixture, create("x"), "ServiceUnavailable")
	equal(f.fixture, f.spread(f.nodeIn(zoneA), 1), map[string]int{"": 1})
}

func TestLegacyClassic(t *testing.T) {
	f := withClassic(start(t))
	f.node("a", zoneA)
	cert, office := must(f.region.AddCertificate("one.example")), netip.MustParsePrefix("127.0.0.0/8")
	name := f.region.AddLegacyClassic(aws.Legacy{
		Namespace: "shop", Name: "web", UID: "01234567-89ab-cdef-0123-456789abcdef", Cluster: "old",
		Ports: []aws.LegacyPort{{Port: 443, NodePort: nodePort}}, HealthCheckNodePort: nodePort, Proxy: true,
		Certificate: cert, SSLPolicy: "ELBSecurityPolicy-TLS-1-2-2017-01", SourceRanges: []netip.Prefix{office},
	})
	equal(f.fixture, name, "a0123456789abcdef0123456789abcde")
	state := f.region.State()
	lb, group := state.ClassicBalancers[0], state.SecurityGroups[len(state.SecurityGroups)-1]
	equal(f.fixture, lb.Tags, aws.Tags{"kubernetes.io/service-name": "shop/web", "kubernetes.io/cluster/old": "owned"})
	equal(f.fixture, lb.Listeners, []*aws.ClassicListener{{
		ClassicPort: aws.ClassicPort{
			Protocol: "SSL", InstanceProtocol: "TCP", Port: 443, InstancePort: nodePort, Certificate: cert,
		},
		Policies: []string{"k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01"},
	}})
	equal(f.fixture, lb.BackendPolicies, map[int][]string{nodePort: {"k8s-proxyprotocol-enabled"}})
	equal(f.fixture, lb.Check,
		aws.ClassicCheck{Target: "HTTP:30080/healthz", Interval: 10, Timeout: 5, Healthy: 2, Unhealthy: 6})
	equal(f.fixture, group.Name, "k8s-elb-"+name)
	equal(f.fixture, group.Tags, aws.Tags{"kubernetes.io/cluster/old": "owned"})
	equal(f.fixture, lists.Map(group.Rules[1:], func(r *aws.Rule) string {
		return fmt.Sprint(r.Protocol, " ", r.FromPort, r.ToPort, r.CIDR)
	}), []string{"tcp 443 443 127.0.0.0/8", "icmp 3 4 127.0.0.0/8"})
	equal(f.fixture, f.env.WaitReply("https://"+f.resolve(lb.DNSName)[0]+":443", "a").Proxy, 1)
	equal(f.fixture, f.cloud.Leftovers(), nil)
}
