package aws_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
)

// seedClassic makes web, with TCP on port 80, SSL on port 443, an instance and the PROXY
// policy. The replacer that it returns turns each $name in a request into its value.
func (f *classicFixture) seedClassic() *strings.Replacer {
	node, _, _ := f.node("a", zoneA)
	spare, _, _ := f.node("b", zoneB)
	stopped, _, _ := f.node("c", zoneB)
	f.region.Edit(func(s *aws.State) { s.Instances[2].State = "stopped" })
	subnet := func(vpc, cidr string, occupied int) string {
		s := aws.Subnet{VPC: vpc, Zone: home + "c", CIDR: netip.MustParsePrefix(cidr), Occupied: occupied}
		return f.region.AddSubnet(s, true)
	}
	vpc := f.region.AddVPC(netip.MustParsePrefix("10.9.0.0/16"), netip.Prefix{})
	far, cert := subnet(vpc, "10.9.0.0/24", 0), must(f.region.AddCertificate("one.example"))
	f.create(node)
	f.proxy(nodePort)
	f.do("CreateLoadBalancerListeners", "Listeners.member.1.Protocol=SSL", "Listeners.member.1.LoadBalancerPort=443",
		"Listeners.member.1.InstancePort=30443", "Listeners.member.1.SSLCertificateId="+cert)
	f.waitStates(up)
	return strings.NewReplacer(
		"$web", "LoadBalancerName=web", "$l.", "Listeners.member.1.", "$a.", "LoadBalancerAttributes.",
		"$i=", "Instances.member.1.InstanceId=", "$p.", "PolicyAttributes.member.1.Attribute",
		"$sg", f.sg, "$node", node, "$spare", spare, "$stopped", stopped, "$cert", cert,
		"$publicA", f.net.Public[zoneA], "$publicB", f.net.Public[zoneB], "$publicC", f.net.Public[home+"c"],
		"$private", f.net.Private[zoneA], "$small", subnet("", "172.31.255.0/28", 0),
		"$full", subnet("", "172.31.255.32/27", 20), "$farSubnet", far,
		"$farGroup", f.region.AddSecurityGroup(vpc, "far", nil),
		"$farNode", must(f.region.AddServer(f.env.NewServer("aws", "far", home), far)),
	)
}

const (
	onePort    = "$l.Protocol=TCP $l.LoadBalancerPort=81 $l.InstancePort=30081 "
	newClassic = "CreateLoadBalancer LoadBalancerName=x Subnets.member.1=$publicA SecurityGroups.member.1=$sg " +
		onePort
	newPort  = "CreateLoadBalancerListeners $web " + onePort
	newProxy = "CreateLoadBalancerPolicy $web PolicyName=p PolicyTypeName=ProxyProtocolPolicyType " +
		"$p.Name=ProxyProtocol $p.Value=true "
	newSSLPolicy = "CreateLoadBalancerPolicy $web PolicyName=tls PolicyTypeName=SSLNegotiationPolicyType " +
		"$p.Name=Reference-Security-Policy $p.Value=ELBSecurityPolicy-TLS-1-2-2017-01 "
	newCheck = "ConfigureHealthCheck $web HealthCheck.Target=HTTP:30080/healthz HealthCheck.Interval=10 " +
		"HealthCheck.Timeout=5 HealthCheck.HealthyThreshold=2 HealthCheck.UnhealthyThreshold=6 "
	newClassicTag  = "AddTags LoadBalancerNames.member.1=web Tags.member.1.Key=k Tags.member.1.Value=v "
	attach         = "AttachLoadBalancerToSubnets $web Subnets.member.1="
	enrol          = "RegisterInstancesWithLoadBalancer $web $i="
	modify         = "ModifyLoadBalancerAttributes $web $a."
	setCertificate = "SetLoadBalancerListenerSSLCertificate $web SSLCertificateId=$cert LoadBalancerPort="
	setListener    = "SetLoadBalancerPoliciesOfListener $web PolicyNames.member.1=ELBSecurityPolicy-2016-08 " +
		"LoadBalancerPort="
	setBackend = "SetLoadBalancerPoliciesForBackendServer $web InstancePort=30443 PolicyNames.member.1="
)

var badClassicRequests = map[string][]string{
	"ValidationError": {
		newClassic + "LoadBalancerName=-x", newClassic + "LoadBalancerName=" + strings.Repeat("x", 33),
		newClassic + "AvailabilityZones.member.1=" + zoneA, "CreateLoadBalancer LoadBalancerName=x " + onePort,
		"CreateLoadBalancer LoadBalancerName=x Subnets.member.1=$publicA",
		newClassic + "Tags.member.1.Key=a,b Tags.member.1.Value=v",
		newPort + "$l.InstancePort=0", newPort + "$l.InstanceProtocol=HTTP", newPort + "$l.Protocol=SSL",
		newPort + "$l.SSLCertificateId=$cert", newProxy + "PolicyName=a_b",
		newCheck + "HealthCheck.Timeout=10", newCheck + "HealthCheck.Interval=301",
		newCheck + "HealthCheck.HealthyThreshold=1", newCheck + "HealthCheck.Target=HTTP:80",
		newCheck + "HealthCheck.Target=TCP:80/", newCheck + "HealthCheck.Target=TCP:65536",
		modify + "ConnectionSettings.IdleTimeout=4001", modify + "AccessLog.Enabled=true",
		modify + "ConnectionDraining.Enabled=true $a.ConnectionDraining.Timeout=3601",
		modify + "AccessLog.Enabled=true $a.AccessLog.S3BucketName=b $a.AccessLog.EmitInterval=10",
		modify + "AdditionalAttributes.member.1.Key=x $a.AdditionalAttributes.member.1.Value=monitor",
		newClassicTag + "LoadBalancerNames.member.2=web", "DescribeTags", "DescribeLoadBalancers PageSize=401",
		"SetLoadBalancerPoliciesForBackendServer $web InstancePort=30080",
	},
	"InvalidConfigurationRequest": {
		newClassic + "Subnets.member.2=$private", attach + "$private",
		"DetachLoadBalancerFromSubnets $web Subnets.member.1=$publicA Subnets.member.2=$publicB",
		"ApplySecurityGroupsToLoadBalancer $web SecurityGroups=",
		newPort + "$l.InstancePort=30080 $l.InstanceProtocol=SSL", newProxy + "$p.Value=yes",
		newSSLPolicy + "$p.Value=ELBSecurityPolicy-TLS13-1-2-2021-06", setCertificate + "80", setListener + "80",
		setListener + "443 PolicyNames.member.1=proxy", setBackend + "ELBSecurityPolicy-2016-08",
		"DeleteLoadBalancerPolicy $web PolicyName=proxy",
		"DeleteLoadBalancerPolicy $web PolicyName=ELBSecurityPolicy-2016-08",
	},
	"LoadBalancerNotFound": {
		"DescribeLoadBalancers LoadBalancerNames.member.1=web LoadBalancerNames.member.2=x",
		"DescribeTags LoadBalancerNames.member.1=x", newCheck + "LoadBalancerName=x",
	},
	"InvalidInstance": {
		enrol + "$stopped", enrol + "$farNode", enrol + "$spare Instances.member.2.InstanceId=i-0123456789abcdef0",
		"DeregisterInstancesFromLoadBalancer $web $i=$node Instances.member.2.InstanceId=i-0123456789abcdef0",
	},
	"InvalidSubnet":             {attach + "$small", attach + "$full", attach + "$farSubnet"},
	"SubnetNotFound":            {attach + "subnet-0"},
	"InvalidScheme":             {newClassic + "Scheme=private"},
	"UnsupportedProtocol":       {newPort + "$l.Protocol=UDP"},
	"ListenerNotFound":          {setCertificate + "444", setListener + "444"},
	"PolicyNotFound":            {setBackend + "x", "DescribeLoadBalancerPolicies $web PolicyNames.member.1=x"},
	"PolicyTypeNotFound":        {newProxy + "PolicyTypeName=x"},
	"DuplicateLoadBalancerName": {newClassic + "$web"},
	"DuplicatePolicyName":       {newProxy + "PolicyName=proxy $p.Value=false"},
	"DuplicateTagKeys":          {newClassicTag + "Tags.member.2.Key=k Tags.member.2.Value=w"},
	"InvalidSecurityGroup": {
		newClassic + "SecurityGroups.member.1=sg-0", newClassic + "SecurityGroups.member.2=$farGroup",
	},
	"CertificateNotFound": {
		newPort + "$l.Protocol=HTTPS $l.SSLCertificateId=x", setCertificate + "443 SSLCertificateId=x",
	},
	"DuplicateListener": {
		newPort + "Listeners.member.2.Protocol=TCP Listeners.member.2.LoadBalancerPort=80 " +
			"Listeners.member.2.InstancePort=1",
	},
	// These succeed, and have nothing to do.
	"": {
		"DeleteLoadBalancer LoadBalancerName=x", "DeleteLoadBalancerPolicy $web PolicyName=x",
		"DeleteLoadBalancerListeners $web LoadBalancerPorts.member.1=1", attach + "$publicA", enrol + "$node",
		"DeregisterInstancesFromLoadBalancer $web $i=$spare", newProxy + "PolicyName=proxy",
		newPort + "$l.LoadBalancerPort=80 $l.InstancePort=30080",
	},
}

func TestBadClassicRequestsChangeNothing(t *testing.T) {
	f := withClassic(start(t))
	names := f.seedClassic()
	for want, requests := range badClassicRequests {
		for _, request := range requests {
			f.refuses(names, "Classic"+request, want)
		}
	}
}

func TestClassicQuotas(t *testing.T) {
	f := withClassic(start(t))
	names := f.seedClassic()
	for _, c := range []struct {
		lower         func(*aws.Limits)
		request, want string
	}{
		{func(l *aws.Limits) { l.ClassicListeners = 2 }, newPort, "InvalidConfigurationRequest"},
		{func(l *aws.Limits) { l.ClassicInstances = 1 }, enrol + "$spare", "ValidationError"},
		{func(l *aws.Limits) { l.Tags = 1 }, newClassicTag + "Tags.member.2.Key=j", "TooManyTags"},
		{func(l *aws.Limits) { l.GroupsPerBalancer = 0 }, newClassic, "InvalidConfigurationRequest"},
		{func(l *aws.Limits) { l.ARNsPerCall = 0 }, "DescribeTags LoadBalancerNames.member.1=web", "ValidationError"},
	} {
		f.limit(c.lower)
		f.refuses(names, "Classic"+c.request, c.want)
	}

	f.limit(func(l *aws.Limits) { l.LoadBalancers = 1 })
	for i := range 19 {
		f.region.AddClassic(fmt.Sprint("other-", i), nil)
	}
	f.refuses(names, "Classic"+newClassic, "TooManyLoadBalancers")
	f.balancer("web") // An NLB shares neither their quota nor their names.
	f.limit(func(l *aws.Limits) { l.ClassicBalancers = 21 })
	equal(f.fixture, f.do("DescribeAccountLimits").Text("Max"), "21")
	must(f.api.CreateLoadBalancer(f.Context(), f.input("x")))
}
