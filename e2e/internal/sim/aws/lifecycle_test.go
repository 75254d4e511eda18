package aws_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// forever outlasts any test, even when scaled.
const forever = 1000 * time.Hour

func (f *fixture) state(lb *string) string {
	out, err := f.elb.DescribeLoadBalancers(f.Context(),
		&elb.DescribeLoadBalancersInput{LoadBalancerArns: []string{*lb}})
	if err != nil {
		return code(out, err)
	}
	return string(out.LoadBalancers[0].State.Code)
}

func (f *fixture) deleteBalancer(lb *string) string {
	return code(f.elb.DeleteLoadBalancer(f.Context(), &elb.DeleteLoadBalancerInput{LoadBalancerArn: lb}))
}

func (f *fixture) deleteGroup(group *string) string {
	return code(f.elb.DeleteTargetGroup(f.Context(), &elb.DeleteTargetGroupInput{TargetGroupArn: group}))
}

func (f *fixture) deleteSecurityGroup(id string) string {
	return code(f.ec2.DeleteSecurityGroup(f.Context(), &ec2.DeleteSecurityGroupInput{GroupId: &id}))
}

func TestDefaultDelaysAllEnd(t *testing.T) {
	f := start(t)
	f.openNodes()
	a, _, _ := f.node("a", zoneA)
	own, group := f.securityGroup("web"), f.group("web", "TCP")
	f.cloud.SetDelays(aws.DefaultDelays())
	lb := f.balancer("web", own)
	simtest.Becomes(f, func() string {
		return code(f.elb.CreateListener(f.Context(), listenerInput(lb, group, "TCP", 80)))
	}, "")
	must(f.register(group, a))
	f.waitHealth(group, "healthy")
	equal(f, f.state(lb), "active")
	equal(f, len(f.interfaces("web")), 2)

	equal(f, f.deleteBalancer(lb), "")
	simtest.Becomes(f, func() string { return f.deleteGroup(group) }, "")
	simtest.Becomes(f, func() string { return f.deleteSecurityGroup(own) }, "")
	equal(f, f.cloud.Leftovers(), nil)
}

func TestWhatLagsBehind(t *testing.T) {
	f := start(t)
	own, group := f.securityGroup("web"), f.group("web", "TCP")
	f.cloud.SetDelays(aws.Delays{
		Provision: forever, InterfaceCreate: forever, InterfaceDelete: forever, GroupRelease: forever,
	})
	lb := f.balancer("web", own)
	f.listen(lb, group, "TCP", 80)
	equal(f, f.state(lb), "provisioning")
	equal(f, len(f.interfaces("web")), 0)
	equal(f, f.deleteBalancer(lb), "")
	equal(f, f.deleteGroup(group), "ResourceInUse")
	equal(f, f.deleteSecurityGroup(own), "DependencyViolation")

	f.cloud.SetDelays(aws.Delays{Consistency: forever})
	fresh := f.balancer("fresh")
	equal(f, f.state(fresh), "LoadBalancerNotFound")
	equal(f, f.deleteBalancer(fresh), "LoadBalancerNotFound")
	equal(f, len(must(f.elb.DescribeLoadBalancers(f.Context(), nil)).LoadBalancers), 0)
	equal(f, *f.balancer("fresh"), *fresh)
	equal(f, code(f.allow(f.securityGroup("fresh"), "tcp", 80, "0.0.0.0/0")), "InvalidGroup.NotFound")
}

func TestDeletionOrderAndLeftovers(t *testing.T) {
	f := start(t)
	own, group := f.securityGroup("web"), f.group("web", "TCP")
	lb := f.balancer("web", own)
	f.listen(lb, group, "TCP", 80)
	must(f.allow(f.net.NodeGroup, "tcp", nodePort, own))
	equal(f, len(f.cloud.Leftovers()), 5)

	equal(f, f.deleteGroup(group), "ResourceInUse")
	f.setBalancerAttribute(lb, "deletion_protection.enabled", "true")
	equal(f, f.deleteBalancer(lb), "OperationNotPermitted")
	f.setBalancerAttribute(lb, "deletion_protection.enabled", "false")
	for range 2 {
		equal(f, f.deleteBalancer(lb), "")
		equal(f, f.deleteGroup(group), "")
	}
	equal(f, f.deleteSecurityGroup(own), "DependencyViolation")
	revoke := &ec2.RevokeSecurityGroupIngressInput{
		GroupId: &f.net.NodeGroup, IpPermissions: permission("tcp", nodePort, own),
	}
	must(f.ec2.RevokeSecurityGroupIngress(f.Context(), revoke))
	equal(f, code(f.ec2.RevokeSecurityGroupIngress(f.Context(), revoke)), "InvalidPermission.NotFound")
	equal(f, f.deleteSecurityGroup(own), "")
	equal(f, f.cloud.Leftovers(), nil)
}

func TestCreateReturnsAnotherOwnersBalancer(t *testing.T) {
	f := start(t)
	theirs := must(f.region.Do("CreateLoadBalancer", "Name=web", "Type=network", "Tags.member.1.Key=owner",
		"Tags.member.1.Value=them",
		"Subnets.member.1="+f.net.Public[zoneB], "Subnets.member.2="+f.net.Public[zoneA])).Text("LoadBalancerArn")
	in := f.balancerInput("web")
	in.Tags = []types.Tag{{Key: new("owner"), Value: new("us")}}
	got := must(f.elb.CreateLoadBalancer(f.Context(), in)).LoadBalancers[0]
	equal(f, *got.LoadBalancerArn, theirs)
	equal(f, len(got.AvailabilityZones[0].LoadBalancerAddresses), 0)
	equal(f, f.region.State().LoadBalancers[0].Tags, aws.Tags{"owner": "them"})
	equal(f, f.cloud.Leftovers(), nil)
	in.Scheme = "internal"
	equal(f, code(f.elb.CreateLoadBalancer(f.Context(), in)), "DuplicateLoadBalancerName")

	group := f.group("web", "TCP")
	equal(f, *f.group("web", "TCP"), *group)
	equal(f, *f.listen(&theirs, group, "TCP", 80), *f.listen(&theirs, group, "TCP", 80))
}

func TestElasticIP(t *testing.T) {
	f := start(t)
	eip := must(f.region.AddElasticIP(nil))
	create := func(name string) (*elb.CreateLoadBalancerOutput, error) {
		return f.elb.CreateLoadBalancer(f.Context(), &elb.CreateLoadBalancerInput{
			Name: &name, Type: "network",
			SubnetMappings: []types.SubnetMapping{{SubnetId: new(f.net.Public[zoneA]), AllocationId: &eip.ID}},
		})
	}
	release := func() string {
		return code(f.ec2.ReleaseAddress(f.Context(), &ec2.ReleaseAddressInput{AllocationId: &eip.ID}))
	}
	lb := must(create("one")).LoadBalancers[0]
	equal(f, *lb.AvailabilityZones[0].LoadBalancerAddresses[0].IpAddress, eip.IP.String())
	described := must(f.ec2.DescribeAddresses(f.Context(),
		&ec2.DescribeAddressesInput{PublicIps: []string{eip.IP.String()}})).Addresses[0]
	equal(f, described.NetworkInterfaceId, f.interfaces("one")[0].NetworkInterfaceId)
	equal(f, code(create("one")), "")
	equal(f, code(create("two")), "ResourceInUse")
	equal(f, release(), "InvalidIPAddress.InUse")

	f.cloud.SetDelays(aws.Delays{AddressRelease: forever})
	equal(f, f.deleteBalancer(lb.LoadBalancerArn), "")
	equal(f, code(create("two")), "ResourceInUse")
	equal(f, release(), "")
	equal(f, code(create("two")), "AllocationIdNotFound")
}

func TestSetSubnetsKeepsTheOtherZonesAddress(t *testing.T) {
	f := start(t)
	lb := f.balancer("web")
	before := f.cloud.Balancers()[0].Addresses
	set := func(subnets ...string) string {
		return code(f.elb.SetSubnets(f.Context(), &elb.SetSubnetsInput{LoadBalancerArn: lb, Subnets: subnets}))
	}
	equal(f, set(f.net.Public[zoneA], f.net.Private[zoneB]), "InvalidConfigurationRequest")
	equal(f, set(f.net.Public[zoneA]), "")
	equal(f, len(f.interfaces("web")), 1)
	equal(f, set(f.net.Public[zoneA], f.net.Private[zoneB]), "")
	after := f.cloud.Balancers()[0].Addresses
	equal(f, []bool{after[0] == before[0], after[1] == before[1]}, []bool{true, false})
}

func TestPagingSurvivesDeletion(t *testing.T) {
	f := start(t)
	f.limit(func(l *aws.Limits) { l.PageSize = 2 })
	for i := range 5 {
		f.group(fmt.Sprint("g", i), "TCP")
	}
	var sizes []int
	for pages := elb.NewDescribeTargetGroupsPaginator(f.elb, nil); pages.HasMorePages(); {
		groups := must(pages.NextPage(f.Context())).TargetGroups
		sizes = append(sizes, len(groups))
		equal(f, f.deleteGroup(groups[0].TargetGroupArn), "")
	}
	public := &ec2.DescribeSubnetsInput{Filters: filter("tag:kubernetes.io/role/elb", "", "1")}
	for pages := ec2.NewDescribeSubnetsPaginator(f.ec2, public); pages.HasMorePages(); {
		sizes = append(sizes, len(must(pages.NextPage(f.Context())).Subnets))
	}
	equal(f, sizes, []int{2, 2, 1, 2, 1})
}

func TestTaggedRules(t *testing.T) {
	f := start(t)
	in := &ec2.AuthorizeSecurityGroupIngressInput{
		GroupId: &f.net.NodeGroup, IpPermissions: permission("tcp", 80, "2001:db8::1/32"),
		TagSpecifications: []ec2types.TagSpecification{{
			ResourceType: "security-group-rule", Tags: []ec2types.Tag{{Key: new("owner"), Value: new("a*<b>")}},
		}},
	}
	must(f.ec2.AuthorizeSecurityGroupIngress(f.Context(), in))
	equal(f, code(f.ec2.AuthorizeSecurityGroupIngress(f.Context(), in)), "InvalidPermission.Duplicate")
	in.IpPermissions[0].Ipv6Ranges[0].Description = new("ours")
	must(f.ec2.UpdateSecurityGroupRuleDescriptionsIngress(f.Context(),
		&ec2.UpdateSecurityGroupRuleDescriptionsIngressInput{GroupId: in.GroupId, IpPermissions: in.IpPermissions}))
	find := func(value string) []ec2types.SecurityGroupRule {
		return must(f.ec2.DescribeSecurityGroupRules(f.Context(),
			&ec2.DescribeSecurityGroupRulesInput{Filters: filter("tag:owner", value)})).SecurityGroupRules
	}
	equal(f, []int{len(find(`a*`)), len(find(`a\*`)), len(find(`a\*<b>`))}, []int{1, 0, 1})
	rule := find("*")[0]
	equal(f, []string{*rule.CidrIpv6, *rule.Description, *rule.Tags[0].Value},
		[]string{"2001:db8::/32", "ours", "a*<b>"})
	must(f.ec2.RevokeSecurityGroupIngress(f.Context(), &ec2.RevokeSecurityGroupIngressInput{
		GroupId: in.GroupId, SecurityGroupRuleIds: []string{*rule.SecurityGroupRuleId},
	}))
	equal(f, f.cloud.Leftovers(), nil)
}

func TestServersBecomeInstances(t *testing.T) {
	f := start(t)
	server := f.env.NewServer("aws", "a", home)
	server.Zone, server.ProviderID = "", "aws:///eu-west-1d/i-0123456789abcdef0"
	for range 2 {
		equal(f, f.cloud.AddServer(server), nil)
	}
	pod := netip.MustParseAddr("10.244.0.5")
	equal(f, f.cloud.AddPodAddress("a", pod), nil)
	byPod := &ec2.DescribeInstancesInput{
		Filters: filter("network-interface.addresses.private-ip-address", pod.String()),
	}
	found := must(f.ec2.DescribeInstances(f.Context(), byPod)).Reservations
	equal(f, len(found), 1)
	i := found[0].Instances[0]
	equal(f,
		[]string{
			*i.InstanceId, *i.Placement.AvailabilityZone, string(i.State.Name), *i.PrivateIpAddress, *i.VpcId,
			*i.NetworkInterfaces[0].Groups[0].GroupId,
		},
		[]string{
			"i-0123456789abcdef0", "eu-west-1d", "running", server.PrivateIPv4.String(), f.net.VPC, f.net.NodeGroup,
		})
	f.cloud.RemovePodAddress(pod)
	equal(f, len(must(f.ec2.DescribeInstances(f.Context(), byPod)).Reservations), 0)

	server.Zone = "us-east-1a"
	equal(f, f.cloud.AddServer(server) != nil, true)
	server.Region, server.Zone = "fsn1", ""
	equal(f, f.cloud.AddServer(server) != nil, true)
}
