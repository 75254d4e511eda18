package azure_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// admits reports whether a client at a loopback address gets an answer on port 80.
func (r *rig) admits(a providers.Address, client string) bool {
	at, ok := r.Net.Resolve("tcp", netip.AddrPortFrom(a.IP, 80))
	if !ok {
		return false
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(client)}}
	conn, err := dialer.DialContext(r.Context(), "tcp", at.String())
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(300 * time.Millisecond))
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	n, _ := conn.Read(make([]byte, 1))
	return n > 0
}

// wantAccess waits until the first client gets in, which shows that the others are not kept out by chance.
func (r *rig) wantAccess(out providers.Outcome, admitted string, excluded ...string) {
	r.Helper()
	simtest.Becomes(r, func() bool { return r.admits(out.Addresses[0], admitted) }, true)
	for _, client := range excluded {
		if r.admits(out.Addresses[0], client) {
			r.Errorf("%s gets in", client)
		}
	}
}

func TestRangesLimitTraffic(t *testing.T) {
	t.Parallel()
	for _, internal := range []bool{false, true} {
		t.Run(fmt.Sprint("internal=", internal), func(t *testing.T) {
			r := newRig(t)
			spec := service("web", r.node("a"))
			spec.Internal = internal
			r.cloud.SetSecurityGroup("a", r.cloud.AddSecurityGroup(region, "interface"))
			r.wantAccess(r.ensure(spec), "127.0.1.1")
			spec.SourceRanges = ranges("127.0.0.0/24", "127.0.0.8/30", "2001:db8::/32")
			r.wantAccess(r.ensure(spec), "127.0.0.9", "127.0.1.1")
			spec.DeniedRanges = ranges("127.0.0.9/32")
			r.wantAccess(r.ensure(spec), "127.0.0.8", "127.0.0.9", "127.0.1.1")
			spec.SourceRanges = nil
			r.wantAccess(r.ensure(spec), "127.0.1.1", "127.0.0.9")
			spec.DeniedRanges = nil
			r.wantAccess(r.ensure(spec), "127.0.0.9")
		})
	}
}

// reaches evaluates the stored rules of the subnet's group for an internal client, for each rule and member.
func reaches(s *cloud.State, client netip.Addr) bool {
	has := func(one string, many []string, ip netip.Addr) bool {
		return slices.ContainsFunc(append(many, one), func(text string) bool {
			p, _ := providers.CIDR().Parse(text)
			return text == "*" || p.Contains(ip)
		})
	}
	rules := cloud.Find(s.SecurityGroups, subnetGroup).Rules
	slices.SortFunc(rules, func(a, b *cloud.SecurityRule) int { return a.Priority - b.Priority })
	for _, lb := range s.LoadBalancers {
		for _, forward := range lb.Rules {
			for _, m := range lb.Pools[0].Members {
				i := slices.IndexFunc(rules, func(r *cloud.SecurityRule) bool {
					return has(r.Source, r.Sources, client) && has(r.Destination, r.Destinations, m.Address) &&
						slices.Contains(append(r.DestinationPorts, r.DestinationPort), fmt.Sprint(forward.BackendPort))
				})
				if i < 0 || rules[i].Access == "Allow" {
					return true
				}
			}
		}
	}
	return false
}

// An internal balancer is open unless a rule denies, so every step of a change must be covered.
func TestAccessIsNeverWiderThanAsked(t *testing.T) {
	r := newRig(t)
	a, b := r.node("a"), r.node("b")
	outsider, moments := netip.MustParseAddr("10.9.9.9"), 0
	r.before = func(req *http.Request) {
		if moments++; reaches(r.cloud.State(), outsider) {
			t.Fatalf("before %s %s, the outsider gets in", req.Method, req.URL.Path)
		}
	}
	spec := service("web", a)
	spec.Internal, spec.SourceRanges = true, ranges("10.1.0.0/16")
	for _, edit := range []func(){
		func() {},
		func() { spec.Targets, spec.Ports = []*regions.Node{b}, []v1alpha1.Port{tcp(80, 30081)} },
		func() { spec.SourceRanges, spec.DeniedRanges = ranges("10.0.0.0/8"), ranges("10.9.0.0/16") },
		func() { spec.SourceRanges, spec.DeniedRanges = ranges("10.2.0.0/16"), ranges("10.2.2.0/24") },
		func() { spec.SourceRanges, spec.DeniedRanges = nil, ranges("10.9.9.0/24") },
		func() { spec.SourceRanges, spec.DeniedRanges = ranges("2001:db8::/32"), nil },
		func() { spec.Mode = providers.Close },
		func() { spec.Mode, spec.KeepClosed = providers.Serve, true },
	} {
		edit()
		r.ensure(spec)
	}
	r.delete(spec)
	if left := r.cloud.Leftovers(); len(left) > 0 || moments == 0 {
		t.Errorf("after %d requests, %q are left", moments, left)
	}
}

func TestNothingIsAddedWithoutItsSecurityRule(t *testing.T) {
	r := newRig(t)
	a, b, c := r.node("a"), r.node("b"), r.node("c")
	spec := service("web", a, b)
	r.ensure(spec)
	r.cloud.SetLimits(cloud.Limits{SecurityRules: 1})
	spec.Targets, spec.DeniedRanges = []*regions.Node{b, c}, ranges("192.0.2.0/24")
	spec.Ports = append(spec.Ports, tcp(443, 30443))
	if out := r.refused(spec, providers.ReasonQuotaExceeded, "security group"); out.AccessApplied {
		t.Error("the outcome says that access is applied")
	}
	if r.wantTargets(spec, "b"); len(r.balancer(spec).Rules) != 1 {
		t.Error("the new port was opened")
	}
}

func TestOthersEditsOfTheBalancerOpenNothing(t *testing.T) {
	r := newRig(t)
	spec, other := service("web", r.node("a")), r.node("other")
	r.ensure(spec)
	r.cloud.Edit(func(s *cloud.State) {
		lb := s.LoadBalancers[0]
		lb.Rules[0].BackendPort, lb.Pools[0].Members[0].Address = 22, other.InternalIPs[0]
	})
	r.before = func(req *http.Request) {
		if req.Method == http.MethodPut && strings.Contains(req.URL.Path, "securityRules") {
			t.Errorf("%s is written", req.URL.Path)
		}
	}
	r.ensure(spec)
	r.wantTargets(spec, "a")
}

func TestForeignRulesSurvive(t *testing.T) {
	t.Parallel()
	for _, busy := range []cloud.Busy{cloud.BusyRetryable, cloud.BusyConflict, cloud.BusySupersede} {
		env := simtest.New(t)
		r := rigWith(t, env, quickCloud(env, cloud.Options{Busy: busy}))
		// Before two of every three writes, someone takes the priority that spanlb would choose next.
		var added []string
		writes := 0
		r.before = func(req *http.Request) {
			if req.Method == http.MethodGet || !strings.Contains(req.URL.Path, "networkSecurityGroups") {
				return
			}
			if writes++; writes%3 == 0 {
				return
			}
			priority := 1000
			for slices.ContainsFunc(r.securityRules(subnetGroup), func(r *cloud.SecurityRule) bool {
				return r.Priority == priority
			}) {
				priority++
			}
			added = append(added, fmt.Sprint("foreign-", writes))
			r.cloud.AddSecurityRule(subnetGroup, added[len(added)-1],
				cloud.SecurityRuleProperties{Priority: priority, DestinationPort: "22"})
		}
		spec := service("web", r.node("a"))
		r.WaitReply(webURL(r.ensure(spec).Addresses[0]), "a")
		spec.SourceRanges = ranges("127.0.0.0/8")
		r.ensure(spec)
		r.delete(spec)
		var left []string
		for _, rule := range r.securityRules(subnetGroup) {
			left = append(left, rule.Name)
		}
		if len(added) < 4 || !slices.Equal(left, added) {
			t.Errorf("the group has %q, want %q", left, added)
		}
	}
}

func TestEveryWriteIsConditional(t *testing.T) {
	r := newRig(t)
	r.before = func(req *http.Request) {
		if req.Method != http.MethodGet && req.Method != http.MethodPost &&
			req.Header.Get("If-Match")+req.Header.Get("If-None-Match") == "" {
			t.Errorf("%s %s has no condition", req.Method, req.URL.Path)
		}
	}
	spec := service("web", r.node("a"))
	r.ensure(spec)
	spec.Mode = providers.Preserve
	r.ensure(spec)
	r.delete(spec)
}

func TestARuleIsNotOursByItsName(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	theirs := "Managed by spanlb for " + spec.Owner.Name("") + ", install another"
	r.cloud.AddSecurityRule(subnetGroup, spec.Owner.Name("")+"-tcp-ipv4-allow",
		cloud.SecurityRuleProperties{Description: theirs, DestinationPort: "30080", Destination: "10.0.200.1"})
	r.refused(spec, "SecurityGroupUnavailable", "delete that rule")
	r.wantTargets(spec)
	r.delete(spec)
	if rules := r.securityRules(subnetGroup); len(rules) != 1 || rules[0].Description != theirs {
		t.Errorf("the rules are %+v", rules)
	}
}

func TestRulesFollowGroupsAndOutliveNodes(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.ensure(spec)
	second := r.cloud.AddSecurityGroup(region, "second")
	r.cloud.SetSecurityGroup(cloud.DefaultSubnet(region), second)
	r.restart()
	if r.WaitReply(webURL(r.ensure(spec).Addresses[0]), "a"); len(r.securityRules(subnetGroup)) > 0 {
		t.Error("the former group still has rules")
	}
	r.cloud.RemoveServer("a")
	r.cloud.SetSecurityGroup(cloud.DefaultSubnet(region), "")
	r.cloud.Edit(func(s *cloud.State) { s.Delete(spec.ID) })
	r.cloud.AddSecurityRule(second, "theirs", cloud.SecurityRuleProperties{Destination: "10.0.200.1"})
	r.restart()
	r.delete(service("web"))
	if left := r.cloud.Leftovers(); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
}

func TestABalancerThatLostItsTagsKeepsItsParts(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	spec.Internal, spec.SourceRanges = true, ranges("127.0.0.0/24")
	out := r.ensure(spec)
	r.cloud.Edit(func(s *cloud.State) { s.LoadBalancers[0].Tags = nil })
	spec.Since = time.Now()
	err := r.settle(func(ctx context.Context) error { return r.driver.Delete(ctx, *spec) })
	if e := providers.AsError(err); e == nil || e.Reason != providers.ReasonNotOwned {
		t.Errorf("Delete gives %#v", e)
	}
	r.wantAccess(out, "127.0.0.1", "127.0.1.1")
}

func TestNodesNeedASecurityGroup(t *testing.T) {
	r := newRig(t)
	r.cloud.SetSecurityGroup(cloud.DefaultSubnet(region), "")
	public, internal := service("public", r.node("a")), service("internal", r.node("b"))
	r.wantWarning(r.ensure(public), "skipped a: it needs a network security group")
	r.wantTargets(public)
	internal.Internal = true
	r.wantAccess(r.ensure(internal), "127.0.0.1")
	internal.Published, internal.SourceRanges = true, ranges("10.0.0.0/8")
	if r.refused(internal, "SecurityGroupUnavailable", "attach one").AccessApplied {
		t.Error("the outcome says that access is applied")
	}
}

func TestOverridingRulesAreReported(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.cloud.AddSecurityRule(subnetGroup, "node-ports", cloud.SecurityRuleProperties{DestinationPort: "30000-32767"})
	r.cloud.AddSecurityRule(subnetGroup, "last", cloud.SecurityRuleProperties{Access: "Deny", Priority: 4096})
	if out := r.ensure(spec); len(out.Warnings) > 0 {
		t.Errorf("the warnings are %v", out.Warnings)
	}
	spec.SourceRanges = ranges("192.0.2.0/24")
	r.wantWarning(r.ensure(spec), "ForeignSecurityRule rule node-ports ")
	r.cloud.AddSecurityRule(subnetGroup, "nobody", cloud.SecurityRuleProperties{Access: "Deny", Source: "Internet"})
	r.wantWarning(r.ensure(spec), "ForeignSecurityRule rule nobody ")
}

func TestAFailedWriteKeepsTheOldMembersCovered(t *testing.T) {
	r := newRig(t)
	a := r.node("a")
	spec := service("web", a, r.node("b"))
	spec.Internal, spec.SourceRanges = true, ranges("10.1.0.0/16")
	r.ensure(spec)
	r.Inject(sim.Fault{Kind: sim.ActionFails, Operation: "LoadBalancerBackendAddressPools_CreateOrUpdate", Count: 1})
	r.before = func(req *http.Request) {
		if req.Method == http.MethodPut && strings.Contains(req.URL.Path, "securityRules") &&
			r.balancer(spec).ProvisioningState != "Succeeded" {
			t.Error("a rule lets go of a node that may still get traffic")
		}
	}
	spec.Targets = []*regions.Node{a}
	reported := false
	_ = r.settle(func(context.Context) error {
		_, err := r.once(spec)
		reported = reported || err != nil && strings.Contains(err.Error(), "could not set pool")
		return err
	})
	if r.wantTargets(spec, "a"); !reported {
		t.Error("the failure was not reported")
	}
}

func TestUDPAndIPv6(t *testing.T) {
	r := newRig(t)
	spec := service("dns", r.node("a"))
	spec.Families = dualStack
	spec.Ports = append(spec.Ports, v1alpha1.Port{Protocol: corev1.ProtocolUDP, Port: 53, NodePort: nodePort})
	out := r.ensure(spec)
	if len(out.Addresses) != 2 || !out.Addresses[1].IP.Is6() || out.Addresses[1].Mode != corev1.LoadBalancerIPModeVIP {
		t.Fatalf("the addresses are %v", out.Addresses)
	}
	for _, a := range out.Addresses {
		r.WaitReply(webURL(a), "a")
		conn, err := r.Net.DialBalancer(t.Context(), "udp", netip.AddrPortFrom(a.IP, 53).String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		simtest.Becomes(t, func() string {
			reply := make([]byte, 64)
			_, _ = conn.Write([]byte("ping"))
			_ = conn.SetReadDeadline(time.Now().Add(time.Second))
			n, _ := conn.Read(reply)
			return string(reply[:n])
		}, "a ping")
	}
	spec.Families = dualStack[:1]
	kept, state := r.ensure(spec).Addresses, r.cloud.State()
	if !slices.Equal(kept, out.Addresses[:1]) || len(state.PublicIPs) != 1 || len(r.securityRules(subnetGroup)) != 2 {
		t.Errorf("without IPv6 there are the addresses %v, %d public IPs and the rules %+v",
			kept, len(state.PublicIPs), r.securityRules(subnetGroup))
	}
}

func TestServicesThatSwapNodePortsLetGoOfTheOldOnes(t *testing.T) {
	r := newRig(t)
	node := r.node("a")
	open, restricted := service("open", node), service("restricted", node)
	restricted.Ports, restricted.SourceRanges = []v1alpha1.Port{tcp(80, 30443)}, ranges("192.0.2.0/24")
	r.ensure(open)
	r.ensure(restricted)

	open.Ports, restricted.Ports = restricted.Ports, open.Ports
	r.refused(open, "NodePortInUse", "another balancer")
	if out := r.refused(open, "NodePortInUse", "another balancer"); out.HealthUnknown || out.Healthy > 0 {
		t.Errorf("a balancer with no rule reports %+v", out)
	}
	if rules := r.balancer(open).Rules; len(rules) > 0 {
		t.Errorf("the open balancer still has %d rules, and their nodePort is now the restricted Service's", len(rules))
	}
	r.ensure(restricted)
	if r.ensure(open); len(r.balancer(open).Rules) != 1 {
		t.Error("the open balancer has not got its new port")
	}
}
