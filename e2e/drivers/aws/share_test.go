package aws

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const inside, outside = "192.0.2.1", "198.51.100.1"

// members returns Services on a node, with the ports 80, 81, ... and the nodePorts 30080, 30081, ...
func (w *world) members(n int32, node *regions.Node) (specs []*providers.Spec) {
	for i := range n {
		w.Backend(w.servers[node.Name], int(30080+i))
		specs = append(specs, service(fmt.Sprint("web-", i), node))
		specs[i].Ports = []v1alpha1.Port{tcp(80+i, 30080+i)}
	}
	return specs
}

// share gives a group's spec these members, as the orchestrator does. A nil spec begins a new group.
func share(group *providers.Spec, members ...*providers.Spec) *providers.Spec {
	group = cmp.Or(group, service("group_web"))
	next := aws.New().Info().Combine(group.Owner, each(members, func(m *providers.Spec) providers.Spec { return *m }))
	next.ID, next.Roster = group.ID, map[string]string{}
	for key := range group.Roster {
		next.Roster[key] = ""
	}
	for _, m := range members {
		next.Roster[m.Owner.RosterTag()] = "member"
	}
	*group = next
	return group
}

// serveMembers settles a shared balancer with all targets healthy, but for those of members with an error.
func (w *world) serveMembers(group *providers.Spec) providers.Outcome {
	w.t.Helper()
	return w.until(group, func(out providers.Outcome) bool {
		return len(out.Changes) == 0 && !slices.ContainsFunc(out.Members, func(m providers.MemberOutcome) bool {
			return m.Err == nil && (m.Healthy == 0 || m.Healthy < m.Targets)
		})
	})
}

func reasons(out providers.Outcome) []string {
	return each(out.Members, func(m providers.MemberOutcome) string {
		return cmp.Or(providers.AsError(m.Err), &providers.Error{}).Reason
	})
}

func (w *world) count(operation string) int {
	return len(slices.DeleteFunc(w.operations(), func(op string) bool { return op != operation }))
}

func TestMembersKeepTheirOwnSettings(t *testing.T) {
	w := newWorld(t)
	a, b := w.node("a", zoneA), w.node("b", zoneB, 30081, 32000)
	m := w.members(4, a)
	w.annotate(m[0], "proxy-protocol=*", "target-group-attributes=deregistration_delay.timeout_seconds=7")
	m[1].Policy, m[1].HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	m[1].Targets = []*regions.Node{b}
	w.annotate(m[2], "ssl-cert="+must(w.region.AddCertificate("shop.test"))(t), "alpn-policy=HTTP1Only")
	w.annotate(m[3], "nlb-target-type=ip")
	pod := w.pod(a, "10.0.0.200")
	pod.Ports = map[string]int32{"tcp-83": 8080}
	m[3].Endpoints = []providers.Endpoint{pod}
	group := share(nil, m...)
	out := w.serveMembers(group)

	equal(t, "errors", reasons(out), []string{"", "", "", ""})
	equal(t, "PROXY versions", []int{
		w.WaitReply(url(out, "http", 80), "a").Proxy, w.WaitReply(url(out, "http", 81), "b").Proxy,
		w.WaitReply(url(out, "https", 82), "a").Proxy, w.WaitReply(url(out, "http", 83), "pod-10.0.0.200").Proxy,
	}, []int{2, 0, 0, 0})
	const drain = "deregistration_delay.timeout_seconds"
	equal(t, "drain times", []string{w.group(group, 80).Attributes[drain], w.group(group, 81).Attributes[drain]},
		[]string{"7", "300"})
	equal(t, "healthy Pods", each(out.Members, func(m providers.MemberOutcome) []netip.Addr {
		return m.HealthyEndpoints
	}), [][]netip.Addr{nil, nil, nil, {pod.Address}})
	state := w.region.State()
	for _, tags := range append(each(state.TargetGroups, func(g *awssim.TargetGroup) awssim.Tags { return g.Tags }),
		w.securityGroup(w.ownGroup(group)).Tags) {
		equal(t, "a part's roster tag", tags[m[0].Owner.RosterTag()], "")
	}
	w.removeAll(group)
}

func TestAMembersNodeAddsItsZone(t *testing.T) {
	w := newWorld(t)
	m := w.members(2, w.node("a", zoneA))
	group := share(nil, m[0])
	before := w.serveMembers(group)
	w.region.AddSubnet(awssim.Subnet{
		VPC: w.net.VPC, Zone: ireland + "d", CIDR: ranges("10.0.200.0/24")[0],
		Resource: awssim.Resource{Tags: awssim.Tags{"kubernetes.io/role/elb": "1"}},
	}, true)
	m[1].Targets = []*regions.Node{w.node("d", ireland+"d", 30081)}
	after := w.serveMembers(share(group, m...))
	w.WaitReply(url(after, "http", 81), "d")
	equal(t, "addresses", len(after.Addresses), len(before.Addresses)+1)
	equal(t, "addresses once it has left", w.serveMembers(share(group, m[0])).Addresses, after.Addresses)
}

func TestOneMembersMistakeLeavesTheOthersServed(t *testing.T) {
	w := newWorld(t)
	limits := unthrottled()
	limits.RulesPerGroup = 8
	w.cloud.SetLimits(*limits)
	m := w.members(4, w.node("a", zoneA))
	w.annotate(m[0], "ssl-cert=arn:aws:acm:eu-west-1:123456789012:certificate/none")
	for i := range 9 {
		m[1].SourceRanges = append(m[1].SourceRanges, ranges(fmt.Sprintf("192.0.2.%d/32", i))...)
	}
	m[2].Ports[0].NodePort = 0
	group := share(nil, m...)
	out := w.serveMembers(group)
	equal(t, "errors", reasons(out),
		[]string{providers.ReasonCloudRejected, providers.ReasonQuotaExceeded, providers.ReasonNoNodePort, ""})
	equal(t, "healthy", each(out.Members, func(m providers.MemberOutcome) int { return m.Healthy }), []int{0, 0, 0, 1})
	equal(t, "listeners", len(w.region.State().Listeners), 1)
	w.WaitReply(url(out, "http", 83), "a")
	w.removeAll(group)
}

func TestThirtyMembersTakeOneRuleOfTheNodesAndKeepTheirRanges(t *testing.T) {
	w := newWorld(t)
	m := w.members(30, w.node("a", zoneA))
	m[0].SourceRanges, m[1].SourceRanges = ranges("192.0.2.0/24"), ranges("198.51.100.0/24")
	w.annotate(m[2], "security-group-prefix-lists="+w.region.AddPrefixList("office", ranges("192.0.2.0/24")...))
	group := share(nil, m...)
	out := w.serveMembers(group)
	equal(t, "nodes' rules", w.rules(w.net.NodeGroup), []string{"tcp 30080-30109 " + w.ownGroup(group)})
	admitted := func() (all []bool) {
		for port := range uint16(4) {
			all = append(all, w.admits(out, inside, 80+port), w.admits(out, outside, 80+port))
		}
		return all
	}
	equal(t, "admitted", admitted(), []bool{true, false, false, true, true, false, true, true})

	m[0].SourceRanges, m[3].SourceRanges = nil, ranges("198.51.100.0/24")
	w.serveMembers(share(group, m...))
	equal(t, "admitted after edits", admitted(), []bool{true, true, false, true, true, false, false, true})
	w.removeAll(group)
}

func TestAPortPassesOnWithoutItsTargetsOrItsAccessList(t *testing.T) {
	for _, refused := range []string{"", "ec2:RevokeSecurityGroupIngress", "elasticloadbalancing:RemoveTags"} {
		t.Run("denied="+refused, func(t *testing.T) {
			w := newWorld(t)
			w.cloud.SetDelays(awssim.Delays{Consistency: 2 * time.Second, GroupRelease: 10 * time.Second})
			m := w.members(3, w.node("a", zoneA))
			old, heir, other := m[0], m[1], m[2]
			old.SourceRanges, heir.SourceRanges = ranges("192.0.2.0/24"), ranges("198.51.100.0/24")
			heir.Ports[0].Port = 80
			group := share(nil, old, other)
			out := w.serveMembers(group)
			oldGroup := w.group(group, 80).ID
			w.SetHooks(sim.Hooks{AfterWrite: func(r sim.Request) sim.Verdict {
				isOld := slices.ContainsFunc(w.region.State().Listeners, func(l *awssim.Listener) bool {
					return l.Forward[0].TargetGroup == oldGroup
				})
				if isOld && w.admits(out, outside, 80) || !isOld && w.admits(out, inside, 80) {
					t.Errorf("after %s, port 80 admits the other member's clients", r.Operation)
				}
				if !w.admits(out, inside, 82) {
					t.Errorf("after %s, the third member is cut off", r.Operation)
				}
				return sim.Proceed
			}})
			share(group, heir, other)
			if refused != "" {
				w.cloud.SetDelays(awssim.Delays{}) // Only the refusal must hold the new listener back.
				w.deny(refused)
				w.refused(group, providers.ReasonUnauthorized, refused)
				w.refused(group, providers.ReasonUnauthorized, refused)
				equal(t, "listeners", len(w.region.State().Listeners), 1)
				w.deny()
			}
			w.serveMembers(group)
			equal(t, "admitted", w.admits(out, outside, 80), true)
			equal(t, "nodePorts", each(w.group(group, 80).Targets, func(t *awssim.Target) int { return t.Port }),
				[]int{30081})
			equal(t, "target groups", len(w.region.State().TargetGroups), 2)
		})
	}
}

func TestAListenerThatAWSDoesNotShowYetGetsNoOtherMembersClients(t *testing.T) {
	w := newWorld(t)
	m := w.members(3, w.node("a", zoneA))
	old, heir, other := m[0], m[1], m[2]
	old.SourceRanges, heir.SourceRanges = ranges("192.0.2.0/24"), ranges("198.51.100.0/24")
	heir.Ports[0].Port = 80
	group := share(nil, other)
	out := w.serveMembers(group)
	w.Inject(sim.Fault{Kind: sim.LateCommit, Operation: "CreateListener", Count: 1})
	if _, err := w.once(share(group, old, other)); err == nil {
		t.Fatal("the listener's create did not fail")
	}
	_, _ = w.once(share(group, heir, other))
	equal(t, "rules while the listener may appear", w.rules(w.ownGroup(group)), []string{"tcp 82-82 0.0.0.0/0"})
	w.ClearFaults()
	w.restart() // Or the driver would wait 20 s for the listener.
	w.serveMembers(group)
	equal(t, "admitted", []bool{w.admits(out, inside, 80), w.admits(out, outside, 80)}, []bool{false, true})
}

func TestMembersWithoutASecurityGroup(t *testing.T) {
	w := newWorld(t)
	m := w.members(2, w.node("a", zoneA))
	for _, spec := range m {
		spec.SourceRanges = ranges("192.0.2.0/24")
		w.annotate(spec, "disable-nlb-sg=true")
	}
	group := share(nil, m...)
	out := w.serveMembers(group)
	equal(t, "admitted", []bool{w.admits(out, inside, 81), w.admits(out, outside, 81)}, []bool{true, false})
	w.serveMembers(share(group, m[0]))
	equal(t, "rules of the one that left", strings.Contains(fmt.Sprint(w.rules(w.net.NodeGroup)), "30081"), false)

	// The annotation is gone, but the balancer cannot get a group any more.
	m[0].Options, m[1].Options, m[1].SourceRanges = nil, nil, ranges("198.51.100.0/24")
	out = w.refused(share(group, m...), providers.ReasonUnsupportedSetting, "need the same source ranges")
	equal(t, "closed", each(out.Members, func(m providers.MemberOutcome) bool { return m.Closed }), []bool{true, true})
	w.removeAll(group)
}

func TestOneMembersChangeDoesNotReadTheOthers(t *testing.T) {
	w := newWorld(t)
	m := w.members(20, w.node("a", zoneA))
	group := share(nil, m...)
	w.serveMembers(group)
	m[0].Targets = append(m[0].Targets, w.node("b", zoneA, 30080))
	w.ResetRequests()
	out := must(w.once(share(group, m...)))(t)
	t.Logf("a change takes %d requests", len(w.Requests()))
	equal(t, "reads of health and attributes",
		[]int{w.count("DescribeTargetHealth"), w.count("DescribeTargetGroupAttributes")}, []int{1, 1})
	equal(t, "targets and healthy ones", []int{out.Members[0].Targets, out.Members[19].Healthy}, []int{2, 1})

	group.Routine = true
	w.ResetRequests()
	must(w.once(group))(t)
	t.Logf("a resync takes %d requests", len(w.Requests()))
	equal(t, "a resync's reads of health", w.count("DescribeTargetHealth"), 20)
}

func TestTwentyMembersNeedFewerRequestsThanTwentyServices(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		node := w.node("a", zoneA)
		build := func(specs ...*providers.Spec) int {
			w.restartWithFullBuckets()
			began := time.Now()
			took := w.publish(specs...).Sub(began)
			equal(w.t, "balancers", w.count("CreateLoadBalancer"), len(specs))
			equal(w.t, "listeners", w.count("CreateListener"), 20)
			w.t.Logf("%d requests, %d writes, %s", len(w.Requests()), len(w.Writes()), took)
			return len(w.Requests())
		}
		var members []*providers.Spec
		for i := range int32(20) {
			members = append(members, service(fmt.Sprint("web-", i), node))
			members[i].Ports = []v1alpha1.Port{tcp(80+i, 30080+i)}
		}
		if shared, apart := build(share(nil, members...)), build(members...); shared > apart {
			w.t.Errorf("20 members took %d requests, and 20 Services %d", shared, apart)
		}
	})
}
