package azure_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/fleet"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// member has one port, with a nodePort 30000 higher.
func member(name string, port int32, nodes ...*regions.Node) *providers.Spec {
	spec := service(name, nodes...)
	spec.Ports = []v1alpha1.Port{tcp(port, 30000+port)}
	return spec
}

func group(members ...*providers.Spec) *providers.Spec {
	var specs []providers.Spec
	roster := map[string]string{}
	for _, m := range members {
		specs, roster[m.Owner.RosterTag()] = append(specs, *m), "member"
	}
	whole := azure.New().Info().Combine(service("group_shop").Owner, specs)
	whole.Roster = roster
	return &whole
}

// wantRules takes each load-balancing rule as PORT>NODEPORT.
func (r *rig) wantRules(want string) {
	r.Helper()
	var got []string
	for _, b := range r.cloud.State().LoadBalancers {
		for _, rule := range b.Rules {
			if strings.HasPrefix(b.Name, "slb-group-") {
				got = append(got, fmt.Sprint(rule.FrontendPort, ">", rule.BackendPort))
			}
		}
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		r.Errorf("the rules are %q, want %s", got, want)
	}
}

// wantMembers takes each member's number of targets, followed by the reason of its error if it has one.
func (r *rig) wantMembers(out providers.Outcome, want ...string) {
	r.Helper()
	var got []string
	for _, m := range out.Members {
		text := fmt.Sprint(m.Targets)
		if m.Err != nil {
			text += " " + providers.AsError(m.Err).Reason
		}
		got = append(got, text)
	}
	if !slices.Equal(got, want) {
		r.Errorf("the members have %q, want %q", got, want)
	}
}

func TestANodePortInUseStopsOnlyItsMember(t *testing.T) {
	r := newRig(t)
	x, y := r.node("x"), r.node("y")
	other := member("other", 90, x)
	other.Ports = append(other.Ports, tcp(91, 30091), tcp(92, 30092))
	r.ensure(other)
	a, b, c := member("a", 80, x), member("b", 81, x), member("c", 82, x)
	r.ensure(group(a, b, c))

	// Azure refuses the balancer's write for a and b, and the pool's for the newcomer.
	newcomer := member("newcomer", 92, x)
	a.Ports, a.Targets = append(a.Ports, tcp(90, 30090)), []*regions.Node{x, y}
	b.Ports = []v1alpha1.Port{tcp(81, 30091)}
	c.Ports, c.Targets = append(c.Ports, tcp(83, 30083)), []*regions.Node{x, y}
	r.wantMembers(r.ensure(group(newcomer, a, b, c)), "0 NodePortInUse", "2 NodePortInUse", "1 NodePortInUse", "2")
	r.wantRules("80>30080 82>30082 83>30083 92>30092")

	r.delete(other)
	r.wantMembers(r.ensure(group(newcomer, a, b, c)), "1", "2", "1", "2")
	r.wantRules("80>30080 81>30091 82>30082 83>30083 90>30090 92>30092")
}

func TestARefusedSecurityRuleStopsOnlyItsMember(t *testing.T) {
	r := newRig(t)
	x := r.node("x")
	a, b := member("a", 81, x), member("b", 80, x)
	r.annotate(a, "azure-allowed-service-tags=NoSuchTag")
	out := r.ensure(group(a, b))
	r.wantMembers(out, "0 CloudRejected", "1")
	if r.WaitReply(webURL(out.Addresses[0]), "x"); out.Members[0].AccessApplied || !out.Members[1].AccessApplied {
		t.Errorf("the members are %+v", out.Members)
	}
}

// watchAccess fails the test if the outsider ever gets to one of these ports of the balancer.
func (r *rig) watchAccess(ports ...int) {
	r.before = func(req *http.Request) {
		state := r.cloud.State()
		for _, lb := range state.LoadBalancers {
			for _, rule := range lb.Rules {
				one := &cloud.LoadBalancer{}
				one.Rules, one.Pools = []*cloud.Rule{rule}, []*cloud.Pool{cloud.Find(lb.Pools, rule.Pool.ID)}
				view := *state
				if view.LoadBalancers = []*cloud.LoadBalancer{one}; slices.Contains(ports, rule.FrontendPort) &&
					reaches(&view, netip.MustParseAddr("10.9.9.9")) {
					r.Fatalf("before %s %s, the outsider gets to port %d", req.Method, req.URL.Path, rule.FrontendPort)
				}
			}
		}
	}
}

// internalPair returns a member on port 80 that lets the outsider in, and one on port 81 that does not.
func (r *rig) internalPair() (open, private *providers.Spec) {
	x := r.node("x")
	open, private = member("open", 80, x), member("private", 81, x)
	open.Internal, open.SourceRanges = true, ranges("10.9.0.0/16")
	private.Internal, private.SourceRanges = true, ranges("10.1.0.0/16")
	r.watchAccess(81)
	r.ensure(group(open, private))
	return open, private
}

// Security rules go by nodePort, and Kubernetes gives a freed nodePort to any Service.
func TestMembersSwapNodePorts(t *testing.T) {
	r := newRig(t)
	open, private := r.internalPair()
	open.Ports = []v1alpha1.Port{tcp(80, 30081)}
	r.wantMembers(r.ensure(group(open, private)), "1 NodePortInUse", "1")
	r.wantRules("81>30081")
	open.Ports = []v1alpha1.Port{tcp(80, 30080)}
	r.ensure(group(open, private))

	open.Ports, private.Ports = []v1alpha1.Port{tcp(80, 30081)}, []v1alpha1.Port{tcp(81, 30080)}
	r.wantMembers(r.ensure(group(open, private)), "1", "1")
	r.wantRules("80>30081 81>30080")
}

func TestANodePortWaitsForItsFormerSecurityRule(t *testing.T) {
	r := newRig(t)
	open, private := r.internalPair()
	// The rule that lets the outsider in cannot be rewritten, so it keeps its nodePort.
	r.cloud.SetLimits(cloud.Limits{SecurityRules: len(r.securityRules(subnetGroup))})
	open.Ports, open.DeniedRanges = []v1alpha1.Port{tcp(80, 30082)}, ranges("192.0.2.0/24")
	private.Ports = []v1alpha1.Port{tcp(81, 30080)}
	r.wantMembers(r.ensure(group(open, private)), "1 QuotaExceeded", "1 NodePortInUse")
	open.DeniedRanges = nil
	r.wantMembers(r.ensure(group(open, private)), "1", "1")
	r.wantRules("80>30082 81>30080")
}

func TestALeaversRulesOutlastAFailedWrite(t *testing.T) {
	r := newRig(t)
	open, _ := r.internalPair()
	r.Inject(sim.Fault{Kind: sim.ActionFails, Operation: "LoadBalancers_CreateOrUpdate", Count: 1})
	r.before = func(req *http.Request) {
		if req.Method == http.MethodDelete && r.cloud.State().LoadBalancers[0].ProvisioningState != "Succeeded" {
			t.Errorf("%s is deleted while its port may still get traffic", req.URL.Path)
		}
	}
	r.ensure(group(open))
	if r.wantRules("80>30080"); len(r.cloud.Leftovers()) > 0 {
		t.Errorf("%q are left", r.cloud.Leftovers())
	}
}

func TestAMemberOffTheRosterStaysClosed(t *testing.T) {
	r := newRig(t)
	x := r.node("x")
	a, b := member("a", 80, x), member("b", 81, x)
	r.ensure(group(a))
	r.cloud.Edit(func(s *cloud.State) {
		for tags := s.LoadBalancers[0].Tags; len(tags) < 50; {
			tags[fmt.Sprint("team-", len(tags))] = "x"
		}
	})
	r.wantMembers(r.refused(group(a, b), providers.ReasonCloudRejected, "tag balancer"), "1", "0")
	r.wantRules("80>30080")
}

func TestMembersKeepTheirOwnSettings(t *testing.T) {
	r := newRig(t)
	x := r.node("x")
	a, b := member("a", 80, x), member("b", 81, x)
	r.annotate(a, "azure-load-balancer-tcp-idle-timeout=30", "port_80_health-probe_interval=9")
	b.ClientAffinity = true
	whole := group(a, b)
	r.ensure(whole)
	var got []string
	lb := r.balancer(whole)
	for _, rule := range lb.Rules {
		probe := cloud.Find(lb.Probes, rule.Probe.ID)
		got = append(got, fmt.Sprint(rule.IdleTimeout, rule.Distribution, probe.Interval))
	}
	if want := []string{"30Default9", "4SourceIP5"}; !slices.Equal(got, want) || len(whole.Options) > 0 {
		t.Errorf("the rules have %q, want %q, and the members must agree on %v", got, want, whole.Options)
	}
}

func TestAGroupThatCostsMoreSaysSo(t *testing.T) {
	r := newRig(t)
	a, b := member("a", 80), member("b", 90)
	for i := range int32(4) {
		a.Ports, b.Ports = append(a.Ports, tcp(81+i, 30081+i)), append(b.Ports, tcp(91+i, 30091+i))
	}
	r.wantWarning(r.ensure(group(a, b)), "SharingCostsMore")
}

func TestTwentyMembersTakeFewRequests(t *testing.T) {
	t.Parallel()
	synctest.Test(t, twentyMembers)
}

// twentyMembers creates a group, removes a node, and moves to another. Singly, each takes over 45 requests a step.
func twentyMembers(t *testing.T) {
	env := simtest.NewWith(t, sim.Options{TimeScale: 1, NoTraffic: true, Latency: 50 * time.Millisecond})
	r := &rig{T: t, Env: env, cloud: smallCloud(env, cloud.Options{}), account: account("http://azure.invalid")}
	defer r.cloud.Close()
	r.account.Transport = fleet.InProcess{Handler: r.cloud}
	r.restart()
	var nodes []*regions.Node
	for _, name := range []string{"a", "b", "c"} {
		nodes = append(nodes, conformance.NodeOf(env.AddServer(r.cloud, name, region)))
	}
	for _, step := range []struct{ targets, standby []*regions.Node }{
		{nodes[:2], nil}, {nodes[:1], nil}, {nodes[2:], nodes[:1]},
	} {
		var specs []*providers.Spec
		for i := range int32(20) {
			specs = append(specs, member(fmt.Sprint("web-", i), 80+i, step.targets...))
			specs[i].Standby = step.standby
		}
		began, from, writes := time.Now(), len(r.Requests()), len(r.Writes())
		r.driveAll([]*providers.Spec{group(specs...)}, time.Time{})
		requests := len(r.Requests()) - from
		t.Logf("%s, %d requests, %d writes", time.Since(began), requests, len(r.Writes())-writes)
		if b := r.cloud.Balancers()[0]; requests > 20*30 || len(b.Targets) != len(step.targets) ||
			b.Targets[0] != step.targets[0].Name {
			t.Errorf("after %d requests, the balancer is %+v", requests, b)
		}
	}
}
