package aws_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// Without traffic, a group's targets are brought up to date only when someone looks.
func TestTargetsWithoutTraffic(t *testing.T) {
	t.Parallel()
	f := startIn(t, simtest.NewWith(t, sim.Options{NoTraffic: true, TimeScale: simtest.TimeScale}))
	id := must(f.region.AddServer(f.env.NewServer("aws", "a", home), ""))
	group := f.group("web", "TCP", id)
	f.waitHealth(group, "unused")
	listener := f.listen(f.balancer("web"), group, "TCP", 80)
	equal(f, f.cloud.Balancers()[0].Healthy, []string{"a"})

	must(f.elb.DeregisterTargets(f.Context(), &elb.DeregisterTargetsInput{TargetGroupArn: group, Targets: targets(id)}))
	f.waitHealth(group, "draining")
	f.region.Edit(func(s *aws.State) { s.TargetGroups[0].Targets[0].Drained = time.Now() })
	f.waitHealth(group)

	must(f.register(group, id))
	f.waitHealth(group, "healthy")
	must(f.elb.DeleteListener(f.Context(), &elb.DeleteListenerInput{ListenerArn: listener}))
	equal(f, f.region.State().TargetGroups[0].Targets[0].Health, "unused")
}

func BenchmarkBalancer(b *testing.B) {
	simtest.AtSizes(b, func(b *testing.B, env *simtest.Env, size int) func(string) {
		f := startIn(b, env)
		f.limit(func(l *aws.Limits) { l.LoadBalancers, l.TargetGroups, l.SecurityGroups = 1e6, 1e6, 1e6 })
		f.region.Edit(func(s *aws.State) {
			for i, subnet := range s.Subnets {
				subnet.CIDR = netip.MustParsePrefix(fmt.Sprintf("172.%d.0.0/16", 16+i))
			}
		})
		var ids []string
		for n := range size / 4 {
			ids = append(ids, must(f.region.AddServer(env.NewServer("aws", fmt.Sprint("node", n), home), "")))
		}
		return func(name string) {
			firewall, group := f.securityGroup(name), f.group(name, "TCP", ids[len(ids)-10:]...)
			must(f.allow(firewall, "tcp", 80, "0.0.0.0/0"))
			lb := f.balancer(name, firewall)
			f.listen(lb, group, "TCP", 80)
			must(f.elb.DescribeLoadBalancers(f.Context(), &elb.DescribeLoadBalancersInput{Names: []string{name}}))
			must(f.elb.DescribeListeners(f.Context(), &elb.DescribeListenersInput{LoadBalancerArn: lb}))
			must(f.elb.DescribeTargetHealth(f.Context(), &elb.DescribeTargetHealthInput{TargetGroupArn: group}))
			equal(f, len(f.interfaces(name)), 2)
		}
	})
}
