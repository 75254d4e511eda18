package aws_test

import (
	"errors"
	"net/http"
	"net/netip"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/google/go-cmp/cmp"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

const (
	home     = "eu-west-1"
	zoneA    = home + "a"
	zoneB    = home + "b"
	nodePort = 30080
)

// fixture is a cloud with no delays or throttling, and SDK clients for it.
type fixture struct {
	testing.TB
	env    *simtest.Env
	cloud  *aws.Cloud
	region aws.Region
	net    aws.Network
	url    string
	elb    *elb.Client
	ec2    *ec2.Client
}

func start(t *testing.T) *fixture {
	t.Parallel()
	return startIn(t, simtest.New(t))
}

func startIn(t testing.TB, env *simtest.Env) *fixture {
	f := &fixture{TB: t, env: env}
	f.cloud = aws.New(f.env.World, aws.Options{Delays: &aws.Delays{}})
	f.limit(func(*aws.Limits) {})
	f.url, f.region = f.env.Start(f.cloud), f.cloud.Region(home)
	f.net = f.region.Network()
	config := f.config(home, aws.AccessKeyID, aws.SecretAccessKey)
	f.elb, f.ec2 = elb.NewFromConfig(config), ec2.NewFromConfig(config)
	return f
}

// config is built by hand, so that no credential chain or metadata is consulted.
func (f *fixture) config(region, key, secret string) sdk.Config {
	return sdk.Config{
		Region: region, BaseEndpoint: &f.url,
		HTTPClient:  &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		Credentials: credentials.NewStaticCredentialsProvider(key, secret, ""),
		Retryer:     func() sdk.Retryer { return sdk.NopRetryer{} },
	}
}

func (f *fixture) limit(change func(*aws.Limits)) {
	limits := aws.DefaultLimits()
	limits.Rates = nil
	change(&limits)
	f.cloud.SetLimits(limits)
}

// must panics if a setup step fails.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// code returns a call's error code, "" if it succeeded.
func code[T any](_ T, err error) string {
	var api interface{ ErrorCode() string }
	var direct *aws.Error
	switch {
	case err == nil:
		return ""
	case errors.As(err, &api):
		return api.ErrorCode()
	case errors.As(err, &direct):
		return direct.Code
	}
	return err.Error()
}

func equal[T any](f *fixture, got, want T) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Fatalf("-want +got:\n%s", diff)
	}
}

// node adds a server with a backend on nodePort, and returns its instance id.
func (f *fixture) node(name, zone string) (string, sim.Server, *simtest.Backend) {
	server := f.env.NewServer("aws", name, home)
	server.Zone = zone
	return must(f.region.AddServer(server, "")), server, f.env.Backend(server, nodePort)
}

func (f *fixture) balancerInput(name string) *elb.CreateLoadBalancerInput {
	return &elb.CreateLoadBalancerInput{
		Name: &name, Type: "network", Subnets: []string{f.net.Public[zoneA], f.net.Public[zoneB]},
	}
}

func (f *fixture) balancer(name string, groups ...string) *string {
	in := f.balancerInput(name)
	in.SecurityGroups = groups
	return must(f.elb.CreateLoadBalancer(f.Context(), in)).LoadBalancers[0].LoadBalancerArn
}

func (f *fixture) groupInput(name string, protocol types.ProtocolEnum) *elb.CreateTargetGroupInput {
	return &elb.CreateTargetGroupInput{
		Name: &name, Protocol: protocol, Port: new(int32(nodePort)), VpcId: &f.net.VPC,
		HealthCheckIntervalSeconds: new(int32(5)), HealthyThresholdCount: new(int32(2)),
	}
}

func (f *fixture) group(name string, protocol types.ProtocolEnum, ids ...string) *string {
	arn := must(f.elb.CreateTargetGroup(f.Context(), f.groupInput(name, protocol))).TargetGroups[0].TargetGroupArn
	if len(ids) > 0 {
		must(f.register(arn, ids...))
	}
	return arn
}

func targets(ids ...string) (list []types.TargetDescription) {
	for _, id := range ids {
		list = append(list, types.TargetDescription{Id: &id})
	}
	return list
}

func (f *fixture) register(group *string, ids ...string) (*elb.RegisterTargetsOutput, error) {
	return f.elb.RegisterTargets(f.Context(),
		&elb.RegisterTargetsInput{TargetGroupArn: group, Targets: targets(ids...)})
}

func listenerInput(lb, group *string, protocol types.ProtocolEnum, port int32) *elb.CreateListenerInput {
	return &elb.CreateListenerInput{
		LoadBalancerArn: lb, Protocol: protocol, Port: &port,
		DefaultActions: []types.Action{{Type: "forward", TargetGroupArn: group}},
	}
}

func (f *fixture) listen(lb, group *string, protocol types.ProtocolEnum, port int32) *string {
	return must(f.elb.CreateListener(f.Context(), listenerInput(lb, group, protocol, port))).Listeners[0].ListenerArn
}

func (f *fixture) securityGroup(name string) string {
	return *must(f.ec2.CreateSecurityGroup(f.Context(),
		&ec2.CreateSecurityGroupInput{GroupName: &name, Description: &name, VpcId: &f.net.VPC})).GroupId
}

// permission admits a range, a security group or a prefix list to one port.
func permission(protocol string, port int32, from string) []ec2types.IpPermission {
	p := ec2types.IpPermission{IpProtocol: &protocol, FromPort: &port, ToPort: &port}
	switch cidr, _ := netip.ParsePrefix(from); {
	case cidr.Addr().Is4():
		p.IpRanges = []ec2types.IpRange{{CidrIp: &from}}
	case cidr.Addr().Is6():
		p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &from}}
	case from[0] == 'p':
		p.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &from}}
	default:
		p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &from}}
	}
	return []ec2types.IpPermission{p}
}

func (f *fixture) allow(
	group, protocol string, port int32, from string,
) (*ec2.AuthorizeSecurityGroupIngressOutput, error) {
	return f.ec2.AuthorizeSecurityGroupIngress(f.Context(),
		&ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: permission(protocol, port, from)})
}

func (f *fixture) openNodes() {
	f.region.AddRule(f.net.NodeGroup, aws.Permission{Protocol: "-1", CIDR: netip.MustParsePrefix("0.0.0.0/0")})
}

func (f *fixture) setGroupAttribute(group *string, key, value string) {
	must(f.elb.ModifyTargetGroupAttributes(f.Context(), &elb.ModifyTargetGroupAttributesInput{
		TargetGroupArn: group, Attributes: []types.TargetGroupAttribute{{Key: &key, Value: &value}},
	}))
}

func (f *fixture) setBalancerAttribute(lb *string, key, value string) {
	must(f.elb.ModifyLoadBalancerAttributes(f.Context(), &elb.ModifyLoadBalancerAttributesInput{
		LoadBalancerArn: lb, Attributes: []types.LoadBalancerAttribute{{Key: &key, Value: &value}},
	}))
}

func (f *fixture) waitHealth(group *string, want ...string) {
	f.Helper()
	simtest.Becomes(f, func() (states []string) {
		in := &elb.DescribeTargetHealthInput{TargetGroupArn: group}
		for _, d := range must(f.elb.DescribeTargetHealth(f.Context(), in)).TargetHealthDescriptions {
			states = append(states, string(d.TargetHealth.State))
		}
		return states
	}, want)
}

func filter(name string, values ...string) []ec2types.Filter {
	return []ec2types.Filter{{Name: &name, Values: values}}
}

// interfaces finds a balancer's ENIs the way a controller must.
func (f *fixture) interfaces(name string) []ec2types.NetworkInterface {
	in := &ec2.DescribeNetworkInterfacesInput{Filters: filter("description", "ELB net/"+name+"/*")}
	return must(f.ec2.DescribeNetworkInterfaces(f.Context(), in)).NetworkInterfaces
}

// front returns the public address of a balancer's nth zone.
func (f *fixture) front(name string, n int, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(*f.interfaces(name)[n].Association.PublicIp), port)
}

// spread sends n requests and counts the answers by server. Failures count under "".
func (f *fixture) spread(to netip.AddrPort, n int) map[string]int {
	return f.env.Spread("http://"+to.String(), n)
}
