package aws

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

// atEveryWrite runs a scenario with a crash at the first write, then at the second, and so on, until there is no such
// write. The function crash calls Ensure until that write has committed, drops the reply and restarts the driver. It
// reports whether the write was reached.
func atEveryWrite(t *testing.T, scenario func(w *world, crash func(*providers.Spec) bool) bool) {
	t.Parallel()
	for n, more := int32(1), true; more; n++ {
		more = false
		t.Run(fmt.Sprint("write ", n), func(t *testing.T) {
			w := worldIn(t, simtest.New(t))
			more = scenario(w, func(spec *providers.Spec) bool { return w.crashAt(n, spec) })
		})
	}
}

func (w *world) crashAt(n int32, spec *providers.Spec) bool {
	var writes atomic.Int32
	ctx, kill := context.WithCancel(w.t.Context())
	defer kill()
	w.SetHooks(sim.Hooks{AfterWrite: func(sim.Request) sim.Verdict {
		if writes.Add(1) != n {
			return sim.Proceed
		}
		kill()
		return sim.Drop
	}})
	simtest.Eventually(w.t, func() error {
		spec.Since = time.Now()
		if _, err := w.driver.Ensure(ctx, *spec); ctx.Err() == nil {
			return err
		}
		return nil
	})
	w.SetHooks(sim.Hooks{})
	w.restart()
	return ctx.Err() != nil
}

func TestAHalfBuiltSetIsListedAndDeletedAsAnOrphan(t *testing.T) {
	for name, annotations := range map[string][]string{
		"with a group": nil, "without a group": {"disable-nlb-sg=true", "name=custom"},
	} {
		t.Run(name, func(t *testing.T) {
			atEveryWrite(t, func(w *world, crash func(*providers.Spec) bool) bool {
				spec := w.web()
				spec.Ports = append(spec.Ports, tcp(443, 30443))
				w.annotate(spec, annotations...)
				crashed := crash(spec)
				listed := only(w.t, must(w.driver.List(w.t.Context(), query(ireland)))(w.t),
					func(providers.Balancer) bool { return true })
				equal(w.t, "owner", listed.Owner, spec.Owner)
				w.removeAll(&providers.Spec{Owner: listed.Owner, ID: listed.ID})
				return crashed
			})
		})
	}
}

func TestPartsOfABalancerDeletedByHandAreListed(t *testing.T) {
	withAndWithoutGroup(t, func(w *world, annotations ...string) {
		spec := w.web()
		w.annotate(spec, annotations...)
		w.serve(spec)
		w.do("DeleteLoadBalancer", "LoadBalancerArn="+spec.ID)
		listed := only(w.t, must(w.driver.List(w.t.Context(), query(ireland)))(w.t),
			func(providers.Balancer) bool { return true })
		w.removeAll(&providers.Spec{Owner: listed.Owner, ID: listed.ID})
	})
}

func TestADeleteAfterAThrottledCallFindsAPartThatAppearedLate(t *testing.T) {
	for name, throttled := range map[string]func(*world, *providers.Spec) error{
		"Ensure": func(w *world, spec *providers.Spec) error { _, err := w.once(spec); return err },
		"Delete": func(w *world, spec *providers.Spec) error { return w.driver.Delete(w.t.Context(), *spec) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			spec := w.web()
			w.serve(spec)
			spec.Ports = append(spec.Ports, tcp(443, 30443))
			commit := w.Inject(sim.Fault{Kind: sim.LateCommit, Operation: "CreateTargetGroup", Count: 1})
			_, _ = w.once(spec)
			w.restart() // The new driver does not know of that create.
			w.Inject(sim.Fault{Kind: sim.Throttle, Operation: "DescribeTags", Count: 1})
			if err := throttled(w, spec); err == nil || providers.AsError(err).Kind != providers.KindThrottled {
				t.Fatalf("got %v; want it throttled", err)
			}
			commit()
			simtest.Eventually(t, func() error {
				if n := len(w.state(spec).TargetGroups); n != 2 {
					return fmt.Errorf("%d target groups; want the late one too", n)
				}
				return nil
			})
			w.removeAll(spec)
		})
	}
}

func TestWithTheDelaysOfAWS(t *testing.T) {
	w := newWorld(t)
	w.cloud.SetDelays(awssim.DefaultDelays())
	spec := w.web()
	simtest.Eventually(t, func() error {
		out, err := w.once(spec)
		if e := providers.AsError(err); e != nil && e.Kind != providers.KindWorking {
			t.Fatalf("Ensure: %v (%v); want nothing but Working", err, e.Cause)
		}
		if len(out.Addresses) > 0 && w.balancer(spec).State != "active" {
			t.Fatal("addresses are published while the balancer provisions")
		}
		return err
	})
	w.WaitReply(url(w.serve(spec), "http", 80), "a")
	creates := map[string]int{}
	for _, r := range w.Writes() {
		if strings.HasPrefix(r.Operation, "Create") && r.Committed {
			creates[r.Operation]++
		}
	}
	equal(t, "creates", creates,
		map[string]int{"CreateSecurityGroup": 1, "CreateLoadBalancer": 1, "CreateTargetGroup": 1, "CreateListener": 1})
	w.removeAll(spec)
}

func TestDeleteWaitsForWhatAWSDoesNotShowYet(t *testing.T) {
	w := newWorld(t)
	w.cloud.SetDelays(awssim.Delays{Consistency: 50 * time.Second})
	spec := w.web()
	w.annotate(spec, "disable-nlb-sg=true")
	if _, err := w.once(spec); err == nil || len(w.cloud.Leftovers()) == 0 {
		t.Fatalf("Ensure: %v; want it to create something and wait", err)
	}
	w.removeAll(spec)
}

func TestFailedProvisioning(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	w.Inject(sim.Fault{Kind: sim.ActionFails, Operation: "CreateLoadBalancer", Count: 1})
	simtest.Eventually(t, func() error {
		out, err := w.once(spec)
		if e := providers.AsError(err); e == nil || e.Reason != "ProvisioningFailed" || len(out.Addresses) > 0 {
			return fmt.Errorf("outcome %+v: %w", out, err)
		}
		return nil
	})
	w.serve(spec)
	equal(t, "balancers", len(w.cloud.Balancers()), 1)
	w.removeAll(spec)
}

func TestDriftInTheParts(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	spec.SourceRanges = ranges("127.0.0.0/8")
	w.serve(spec)
	own, group := w.ownGroup(spec), w.group(spec, 80)
	open := w.region.AddSecurityGroup("", "open", nil)
	everyone := awssim.Permission{Protocol: "-1", FromPort: -1, ToPort: -1, CIDR: ranges("0.0.0.0/0")[0]}
	w.region.AddRule(open, everyone)
	w.region.AddRule(own, everyone)
	w.do("SetSecurityGroups", "LoadBalancerArn="+spec.ID, "SecurityGroups.member.1="+open)
	w.do("RevokeSecurityGroupIngress", "GroupId="+w.net.NodeGroup, "IpPermissions.1.IpProtocol=tcp",
		"IpPermissions.1.FromPort=30080", "IpPermissions.1.ToPort=30080", "IpPermissions.1.Groups.1.GroupId="+own)
	w.do("ModifyTargetGroup", "TargetGroupArn="+group.ID, "HealthCheckPort=1")
	w.do("ModifyTargetGroupAttributes", "TargetGroupArn="+group.ID, "Attributes.member.1.Key=proxy_protocol_v2.enabled",
		"Attributes.member.1.Value=true")
	w.do("ModifyLoadBalancerAttributes", "LoadBalancerArn="+spec.ID,
		"Attributes.member.1.Key=load_balancing.cross_zone.enabled", "Attributes.member.1.Value=false")
	w.do("SetSubnets", "LoadBalancerArn="+spec.ID, "Subnets.member.1="+w.net.Public[zoneB])

	out := w.serve(spec)
	equal(t, "groups", w.balancer(spec).Groups, []string{own})
	equal(t, "addresses", len(out.Addresses), 2)
	equal(t, "a stranger is admitted", w.admits(out, "192.0.2.1", 80), false)
	equal(t, "PROXY version", w.WaitReply(url(out, "http", 80), "a").Proxy, 0)
}

func TestADeadRegionStopsNoOther(t *testing.T) {
	for _, kind := range []sim.FaultKind{sim.DeadRegion, sim.Hang} {
		t.Run(string(kind), func(t *testing.T) {
			onTheTestsClock(t, func(w *world) { withADeadRegion(w, kind) })
		})
	}
}

func withADeadRegion(w *world, kind sim.FaultKind) {
	t := w.t
	eip := must(w.region.AddElasticIP(awssim.Tags{"Name": "shop"}))(t)
	far := must(w.cloud.Region("us-east-1").AddElasticIP(nil))(t)
	resolve := func(name string) (*providers.Reservation, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		return w.driver.Resolve(ctx, query("us-east-1", ireland), name)
	}
	must(resolve(far.ID))(t)
	w.Inject(sim.Fault{Kind: kind, Region: "us-east-1"})

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	equal(t, "identity", must(w.driver.Check(ctx, query("us-east-1", ireland)))(t).Identity, awssim.AccountID)
	equal(t, "a living region's address", must(resolve(eip.IP.String()))(t).Name, "shop")
	equal(t, "an address seen before", must(resolve(far.ID))(t).Region, "us-east-1")
	if r, err := resolve("eipalloc-0"); err == nil {
		t.Errorf("Resolve gives %v while a region in use is dead; want an error", r)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	equal(t, "another cloud's address, the dead region unused",
		must(w.driver.Resolve(ctx, query(ireland), "192.0.2.1"))(t), nil)
	w.publish(service("web", w.node("a", zoneA)))
}

// newRateLimitedWorld runs at real speed under AWS's rate limits, and forwards no traffic.
func newRateLimitedWorld(t *testing.T) *world {
	t.Parallel()
	w := worldIn(t, simtest.NewWith(t, sim.Options{NoTraffic: true}))
	w.cloud.SetLimits(awssim.DefaultLimits())
	delete(w.account.Options, "request-rate-factor")
	w.restart()
	t.Cleanup(func() {
		for _, r := range w.Requests() {
			if r.Status != http.StatusOK && r.Operation != "DescribeLoadBalancers" {
				t.Errorf("%s answered %d", r.Operation, r.Status)
			}
		}
	})
	return w
}

// settleWithinBudget calls Ensure until it succeeds, and waits between calls as the errors ask, like the orchestrator.
func (w *world) settleWithinBudget(spec *providers.Spec) {
	for deadline := time.Now().Add(6 * time.Minute); time.Now().Before(deadline); {
		_, err := w.once(spec)
		e := providers.AsError(err)
		if e == nil {
			return
		}
		if (e.Kind != providers.KindThrottled && e.Kind != providers.KindWorking) || e.Cause != nil {
			w.t.Errorf("Ensure: %v (%v); want only the driver's own budget to hold it back", e, e.Cause)
			return
		}
		time.Sleep(min(e.After, time.Second))
	}
	w.t.Errorf("%s never settled", spec.Owner.Service)
}

func TestABalancerLargerThanTheBudgetSettles(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		spec := service("web", w.node("a", zoneA))
		for i := range int32(49) {
			spec.Ports = append(spec.Ports, tcp(1000+i, 31000+i))
		}
		w.settleWithinBudget(spec)
		// Reading 50 target groups takes 100 requests, and the bucket holds 40.
		w.restartWithFullBuckets()
		w.settleWithinBudget(spec)
		spec.Routine = true
		w.settleWithinBudget(spec)
		w.noWrites()
	})
}

func TestListingsArePaged(t *testing.T) {
	w := newWorld(t)
	limits := unthrottled()
	limits.PageSize = 1
	w.cloud.SetLimits(*limits)
	nodes := append(w.web().Targets, w.node("b", zoneB, 30080))
	one, two := service("one", nodes...), service("two", nodes...)
	two.Ports = append(two.Ports, tcp(81, 30080))
	w.serve(one)
	out := w.serve(two)
	equal(t, "targets and addresses", []int{out.Targets, len(out.Addresses)}, []int{2, 3})
	equal(t, "listed", len(must(w.driver.List(t.Context(), query(ireland)))(t)), 2)
	w.removeAll(two, one)
}
