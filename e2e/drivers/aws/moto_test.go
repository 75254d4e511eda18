//go:build interop

package aws

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	isolated = "SPANLB_TEST_ISOLATED"
	// The namespace is the test's own, so any port is free.
	motoAddress = "127.0.0.1:5000"
)

// TestMoto runs itself again in a network namespace that has only loopback.
func TestMoto(t *testing.T) {
	if _, err := exec.LookPath("moto_server"); err != nil {
		t.Fatal("moto_server is not on PATH; install it with: " +
			"micromamba create -p DIR -c conda-forge moto flask flask-cors")
	}
	if os.Getenv(isolated) == "" {
		cmd := exec.CommandContext(t.Context(), "unshare", "-Urn", "sh", "-c",
			`ip link set lo up && exec "$0" -test.run '^TestMoto$' -test.v -test.timeout 8m`, os.Args[0])
		cmd.Env = append(os.Environ(), isolated+"=1")
		out, err := cmd.CombinedOutput()
		if t.Logf("%s", out); err != nil {
			t.Fatalf("in the namespace, which needs unshare and ip: %v", err)
		}
		return
	}
	m := startMoto(t)
	t.Run("with a group", func(t *testing.T) { m.lifeCycle(t) })
	t.Run("without a group", func(t *testing.T) { m.lifeCycle(t, "disable-nlb-sg=true") })
	t.Run("classic", m.classicLifeCycle)
	t.Run("in the backend group", func(t *testing.T) {
		for port := range int32(10) {
			must(m.ec2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{
				GroupId: &m.nodeGroup, IpProtocol: new("tcp"), FromPort: new(port + 1), ToPort: new(port + 1),
				CidrIp: new("10.0.0.0/8"),
			}))(t)
		}
		equal(t, "rules for TCP and UDP", m.lifeCycle(t), 1)
	})
}

type moto struct {
	ec2       *ec2.Client
	elb       *elb.Client
	clb       *clb.Client
	nodes     []*regions.Node
	nodeGroup string
}

func startMoto(t *testing.T) *moto {
	host, port, _ := net.SplitHostPort(motoAddress)
	cmd := exec.Command("moto_server", "-H", host, "-p", port)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	simtest.Eventually(t, func() error {
		conn, err := net.Dial("tcp", motoAddress)
		if err == nil {
			conn.Close()
		}
		return err
	})
	cfg := sdk.Config{
		Region: ireland, BaseEndpoint: new("http://" + motoAddress),
		Credentials: credentials.NewStaticCredentialsProvider("moto", "moto", ""),
	}
	m, ctx := &moto{ec2: ec2.NewFromConfig(cfg), elb: elb.NewFromConfig(cfg)}, t.Context()
	m.clb = clb.NewFromConfig(cfg)
	vpc := must(m.ec2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")}))(t).Vpc.VpcId
	m.nodeGroup = *must(m.ec2.CreateSecurityGroup(ctx,
		&ec2.CreateSecurityGroupInput{VpcId: vpc, GroupName: new("nodes"), Description: new("nodes")}))(t).GroupId
	image := must(m.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{}))(t).Images[0].ImageId
	for i, zone := range []string{zoneA, zoneB} {
		subnet := must(m.ec2.CreateSubnet(ctx, &ec2.CreateSubnetInput{
			VpcId: vpc, AvailabilityZone: &zone, CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", i)),
			TagSpecifications: []ec2types.TagSpecification{{
				ResourceType: "subnet", Tags: []ec2types.Tag{{Key: new("kubernetes.io/role/elb"), Value: new("1")}},
			}},
		}))(t).Subnet.SubnetId
		id := must(m.ec2.RunInstances(ctx, &ec2.RunInstancesInput{
			ImageId: image, MinCount: new(int32(1)), MaxCount: new(int32(1)), SubnetId: subnet,
			SecurityGroupIds: []string{m.nodeGroup},
		}))(t).Instances[0].InstanceId
		m.nodes = append(m.nodes,
			&regions.Node{Name: "node-" + zone, Zone: zone, ProviderID: "aws:///" + zone + "/" + *id})
	}
	return m
}

// converge calls Ensure until it writes nothing. moto gives a balancer no
// network interfaces, so the driver rightly goes on waiting for its addresses.
func converge(w *world, spec *providers.Spec) (out providers.Outcome) {
	w.t.Helper()
	var err error
	for range 10 {
		out, err = w.once(spec)
		if e := providers.AsError(err); e != nil && e.Kind != providers.KindWorking {
			w.t.Fatalf("Ensure: %v (%v)", e, e.Cause)
		}
		if len(out.Changes) == 0 && (err == nil || strings.Contains(err.Error(), "the balancer's addresses")) {
			return out
		}
	}
	w.t.Fatalf("Ensure still gives %v after %q", err, out.Changes)
	return out
}

// forwarding describes each listener and target of a balancer.
func (m *moto) forwarding(t *testing.T, arn string) (all []string) {
	listed := must(m.elb.DescribeListeners(t.Context(), &elb.DescribeListenersInput{LoadBalancerArn: &arn}))(t)
	for _, l := range listed.Listeners {
		health := must(m.elb.DescribeTargetHealth(t.Context(),
			&elb.DescribeTargetHealthInput{TargetGroupArn: l.DefaultActions[0].TargetGroupArn}))(t)
		for _, d := range health.TargetHealthDescriptions {
			all = append(all, fmt.Sprintf("%s-%d %s:%d", l.Protocol, *l.Port, *d.Target.Id, *d.Target.Port))
		}
	}
	slices.Sort(all)
	return all
}

func (m *moto) nodeRules(t *testing.T) int {
	return len(must(m.ec2.DescribeSecurityGroups(t.Context(),
		&ec2.DescribeSecurityGroupsInput{GroupIds: []string{m.nodeGroup}}))(t).SecurityGroups[0].IpPermissions)
}

// lifeCycle returns how many rules the new balancer added to the nodes' group.
func (m *moto) lifeCycle(t *testing.T, annotations ...string) (added int) {
	ctx := t.Context()
	w := &world{t: t, account: providers.Account{
		Endpoint: "http://" + motoAddress, Credentials: secret("moto", "moto"),
		Options: providers.Options{"request-rate-factor": "1000"},
	}}
	w.restart()
	equal(t, "identity", must(w.driver.Check(ctx, query(ireland)))(t).Identity, "123456789012")
	groups := func() int {
		return len(must(m.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{}))(t).SecurityGroups)
	}
	groupsBefore, rulesBefore, a, b := groups(), m.nodeRules(t), instanceID(m.nodes[0]), instanceID(m.nodes[1])

	spec := service("web", m.nodes[0])
	spec.Ports = append(spec.Ports, tcp(53, 30053), udp(53, 30053))
	w.annotate(spec, append(annotations, "additional-resource-tags=team=shop")...)
	equal(t, "healthy", converge(w, spec).Healthy, 1)
	equal(t, "created", m.forwarding(t, spec.ID), []string{"TCP-80 " + a + ":30080", "TCP_UDP-53 " + a + ":30053"})
	added = m.nodeRules(t) - rulesBefore
	equal(t, "the nodes are opened", added > 0, true)

	w.restart()
	spec.Targets, spec.SourceRanges = m.nodes[1:], ranges("192.0.2.0/24")
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	spec.Ports = []v1alpha1.Port{tcp(80, 31080), udp(5353, 30054)}
	w.annotate(spec, append(annotations, "target-group-attributes=deregistration_delay.timeout_seconds=30")...)
	converge(w, spec)
	equal(t, "updated", m.forwarding(t, spec.ID), []string{"TCP-80 " + b + ":31080", "UDP-5353 " + b + ":30054"})
	equal(t, "listed", each(must(w.driver.List(ctx, query(ireland)))(t),
		func(b providers.Balancer) string { return b.ID }), []string{spec.ID})

	w.remove(*spec)
	equal(t, "balancers",
		len(must(m.elb.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{}))(t).LoadBalancers), 0)
	equal(t, "target groups",
		len(must(m.elb.DescribeTargetGroups(ctx, &elb.DescribeTargetGroupsInput{}))(t).TargetGroups), 0)
	equal(t, "security groups and nodes' rules", []int{groups(), m.nodeRules(t)}, []int{groupsBefore, rulesBefore})
	return added
}

// classicForwarding describes the listeners, PROXY policies, check and instances of the Classic balancers.
func (m *moto) classicForwarding(t *testing.T) (all []string) {
	listed := must(m.clb.DescribeLoadBalancers(t.Context(), &clb.DescribeLoadBalancersInput{}))(t)
	for _, lb := range listed.LoadBalancerDescriptions {
		for _, d := range lb.ListenerDescriptions {
			l := d.Listener
			all = append(all, fmt.Sprintf("%s-%d %d", *l.Protocol, l.LoadBalancerPort, *l.InstancePort))
		}
		for _, b := range lb.BackendServerDescriptions {
			if len(b.PolicyNames) > 0 {
				all = append(all, fmt.Sprint("PROXY ", *b.InstancePort))
			}
		}
		all = append(all, *lb.HealthCheck.Target)
		for _, i := range lb.Instances {
			all = append(all, *i.InstanceId)
		}
	}
	return all
}

func (m *moto) classicLifeCycle(t *testing.T) {
	// moto has no DNS, so every name gets one address.
	names := startResolver(t, dns.HandlerFunc(func(w dns.ResponseWriter, req *dns.Msg) {
		reply := new(dns.Msg).SetReply(req)
		record, _ := dns.NewRR(req.Question[0].Name + " 60 A 192.0.2.1")
		reply.Answer, reply.Authoritative = []dns.RR{record}, true
		_ = w.WriteMsg(reply)
	}))
	w := &world{t: t, account: providers.Account{
		Endpoint: "http://" + motoAddress, Credentials: secret("moto", "moto"),
		Options: providers.Options{"request-rate-factor": "1000", "dns-server": names.address},
	}}
	w.restart()
	rulesBefore, a, b := m.nodeRules(t), instanceID(m.nodes[0]), instanceID(m.nodes[1])
	spec := service("classic", m.nodes[0])
	w.annotateClassic(spec, "proxy-protocol=*", "additional-resource-tags=team=shop")
	out := converge(w, spec)
	equal(t, "healthy targets and addresses", []int{out.Healthy, len(out.Addresses)}, []int{1, 1})
	equal(t, "created", m.classicForwarding(t), []string{"TCP-80 30080", "PROXY 30080", "TCP:30080", a})

	w.restart()
	spec.Targets, spec.SourceRanges = m.nodes[1:], ranges("192.0.2.0/24")
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	spec.Ports = []v1alpha1.Port{tcp(80, 31080), tcp(81, 31081)}
	w.annotateClassic(spec, "backend-protocol=http", "connection-idle-timeout=120")
	converge(w, spec)
	equal(t, "updated", m.classicForwarding(t), []string{"HTTP-80 31080", "HTTP-81 31081", "HTTP:32000/healthz", b})
	equal(t, "listed", each(must(w.driver.List(t.Context(), query(ireland)))(t),
		func(b providers.Balancer) string { return b.ID }), []string{spec.ID})

	w.remove(*spec)
	equal(t, "deleted", m.classicForwarding(t), nil)
	equal(t, "listed", must(w.driver.List(t.Context(), query(ireland)))(t), nil)
	equal(t, "nodes' rules", m.nodeRules(t), rulesBefore)
}
