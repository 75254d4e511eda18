package gcp_test

import (
	"slices"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

const (
	friend   = "127.0.1.1"
	banned   = "127.0.1.2"
	stranger = "127.0.2.1"
)

// allowAll adds a person's rule that opens every port of every VM to everyone.
func (r *rig) allowAll(priority int) {
	r.cloud.Edit(func(s *cloud.State) {
		s.Firewalls = append(s.Firewalls, &cloud.Firewall{
			Meta: cloud.Meta{Name: "allow-all"}, Network: s.Networks[0].SelfLink, Priority: &priority,
			SourceRanges: []string{"0.0.0.0/0"}, Allowed: []cloud.Traffic{{IPProtocol: "all"}},
		})
	})
}

func TestRangesHoldDespiteABroadRule(t *testing.T) {
	r := newRig(t)
	r.allowAll(1000)
	s := r.spec("web")
	ip := r.ensure(s).Addresses[0].IP
	r.wantAnswer(stranger, "tcp", ip, 80)
	r.want("the firewall rules of an open Service", len(r.balancer(s).Firewalls), 1)

	s.SourceRanges, s.DeniedRanges = ranges("127.0.1.0/24"), ranges(banned+"/32")
	out := r.ensure(s)
	r.want("the warnings", out.Warnings, []providers.Problem(nil))
	r.wantAnswer(friend, "tcp", ip, 80)
	r.wantNoAnswer(banned, ip, 80)
	r.wantNoAnswer(stranger, ip, 80)
	r.waitHealthy(s)

	s.SourceRanges = nil
	r.ensure(s)
	r.wantAnswer(stranger, "tcp", ip, 80)
	r.wantNoAnswer(banned, ip, 80)

	// GCP reads a rule with no source as one for everyone.
	s.SourceRanges = s.DeniedRanges
	r.ensure(s)
	r.wantNoAnswer(stranger, ip, 80)

	s.SourceRanges, s.DeniedRanges = nil, nil
	r.ensure(s)
	r.wantAnswer(banned, "tcp", ip, 80)
	r.want("the firewall rules when open again", len(r.balancer(s).Firewalls), 1)
	r.delete(s)
}

func TestARuleThatComesFirstIsNamed(t *testing.T) {
	r := newRig(t)
	r.allowAll(100)
	s := r.spec("web")
	s.SourceRanges = ranges("127.0.1.0/24")
	out := r.ensure(s)
	r.want("the warnings", reasons(out.Warnings), []string{"ForeignFirewall"})

	r.account.Options["firewall-priority"] = "50"
	r.restart()
	r.want("the warnings with a lower priority", r.ensure(s).Warnings, []providers.Problem(nil))
	r.wantAnswer(friend, "tcp", out.Addresses[0].IP, 80)
	r.wantNoAnswer(stranger, out.Addresses[0].IP, 80)

	delete(r.account.Options, "firewall-priority")
	r.restart()
	r.must(r.settle(func() error {
		r.must(r.ask(friend, "tcp", out.Addresses[0].IP, 80))
		_, err := r.once(s)
		return err
	}))
}

// exposed reports whether a balancer has a rule and a target, and no firewall rule that denies.
func (r *rig) exposed(s *providers.Spec) bool {
	b := r.balancer(s)
	return b != nil && len(b.Rules) > 0 &&
		slices.ContainsFunc(b.Groups, func(g *cloud.EndpointGroup) bool { return len(g.Instances) > 0 }) &&
		!slices.ContainsFunc(b.Firewalls, func(f *cloud.Firewall) bool { return len(f.Denied) > 0 })
}

func TestNothingOpensBeforeItsFirewallRules(t *testing.T) {
	for name, prepare := range map[string]func(*rig, *providers.Spec){
		"new": func(*rig, *providers.Spec) {},
		"preserved": func(r *rig, s *providers.Spec) {
			r.ensure(s)
			s.Mode = providers.Preserve
			r.ensure(s)
		},
		"closed": func(r *rig, s *providers.Spec) {
			r.ensure(s)
			s.Mode, s.KeepClosed = providers.Close, true
			r.ensure(s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			s := r.spec("web")
			prepare(r, s)
			s.Mode, s.SourceRanges = providers.Serve, ranges("127.0.1.0/24")
			r.cloud.SetLimits(cloud.Limits{Quotas: map[string]int{"FIREWALLS": 2}})
			_, err := r.try(s)
			if wantRefusal(t, err, providers.ReasonQuotaExceeded, "FIREWALLS"); r.exposed(s) {
				t.Error("the balancer serves without the rule that denies")
			}
			r.cloud.SetLimits(unlimited)
			r.wantAnswer(friend, "tcp", r.ensure(s).Addresses[0].IP, 80)

			r.SetHooks(sim.Hooks{BeforeWrite: func(w sim.Request) sim.Verdict {
				if b := r.balancer(s); w.Operation == "firewalls.delete" && len(b.Rules) > 0 {
					t.Error("a firewall rule is deleted before the forwarding rule")
				}
				if w.Operation == "addresses.delete" && len(r.cloud.State().Firewalls) > 0 {
					t.Error("the address is given up while firewall rules name it")
				}
				return sim.Proceed
			}})
			r.delete(s)
		})
	}
}

// The rule that denies can be read while its create is still at work, and may yet fail.
func TestAnOperationOfAnEarlierProcessIsAwaited(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	s.SourceRanges = ranges("127.0.1.0/24")
	lift := r.Inject(sim.Fault{Kind: sim.ActionHangs, Operation: "firewalls.insert", Skip: 2})
	simtest.Becomes(t, func() int {
		_, _ = r.once(s)
		return len(r.cloud.State().Firewalls)
	}, 3)
	r.restart()
	r.want("the writes meanwhile", r.writes(func() { _, _ = r.once(s) }), []string(nil))
	lift()
	r.wantAnswer(friend, "tcp", r.ensure(s).Addresses[0].IP, 80)
}

func TestARefusedRestrictionStillUpdatesTargets(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	r.cloud.SetLimits(cloud.Limits{Quotas: map[string]int{"FIREWALLS": 1}})
	s.SourceRanges, s.Targets = ranges("127.0.1.0/24"), append(s.Targets, r.addNode("node-b", "c"))
	out, err := r.try(s)
	wantRefusal(t, err, providers.ReasonQuotaExceeded, "FIREWALLS")
	r.want("AccessApplied", out.AccessApplied, false)
	r.want("the targets", r.targets(s), []string{"node-a", "node-b"})

	// An error that is not about access must not close the balancer.
	r.cloud.SetLimits(cloud.Limits{Quotas: map[string]int{"NETWORK_ENDPOINT_GROUPS": 1}})
	s.Targets = append(s.Targets, r.addNode("node-c", "d"))
	out, err = r.try(s)
	wantRefusal(t, err, providers.ReasonQuotaExceeded, "NETWORK_ENDPOINT_GROUPS")
	r.want("AccessApplied", out.AccessApplied, true)
}

func TestIPv6(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	s.Families, s.Ports = dualStack, ports(80, -53)
	out := r.ensure(s)
	v4, v6 := out.Addresses[0].IP, out.Addresses[1].IP
	r.waitHealthy(s)
	r.wantAnswer(friend, "tcp", v6, 80)
	r.wantAnswer(friend, "udp", v6, 53)

	s.SourceRanges = ranges("127.0.1.0/24")
	r.ensure(s)
	r.wantAnswer(friend, "tcp", v4, 80)
	r.wantNoAnswer(friend, v6, 80)

	// kube-proxy would stop serving an address that a report leaves out.
	s.Ports = ports(443, -53)
	r.must(r.settle(func() error {
		out, err := r.once(s)
		if len(out.Addresses) == 1 {
			t.Errorf("while rules are replaced, the addresses are %v", out.Addresses)
		}
		return err
	}))

	s.Families = dualStack[1:]
	r.want("the addresses of an IPv6 Service", r.ensure(s).Addresses, out.Addresses[1:])
	r.want("the leftovers of IPv4", r.cloud.Leftovers(), []string(nil))
	r.waitHealthy(s)
	r.delete(s)
}

func TestSharedVPC(t *testing.T) {
	r := newRigOn(t, cloud.Options{SharedVPC: true})
	s := r.spec("web", gke+"load-balancer-type", "Internal", gke+"load-balancer-subnet", cloud.Default)
	_, err := r.try(s)
	wantRefusal(t, err, providers.ReasonUnauthorized, "manage-firewall-rules")

	r.account.Options["manage-firewall-rules"] = "false"
	r.restart()
	r.ensure(s)
	r.want("the rules", r.rules(s), []string{"TCP 80"})
	r.want("the firewall rules", len(r.cloud.State().Firewalls), 0)

	delete(r.account.Options, "manage-firewall-rules")
	r.account.Credentials["key.json"] = r.cloud.AddAccount(r.account.Endpoint,
		cloud.Account{Email: "host@sandbox.iam.gserviceaccount.com", WritesHost: true})
	r.restart()
	r.wantAnswer(friend, "tcp", r.ensure(s).Addresses[0].IP, 80)

	// gc knows no node, and so no host project.
	r.cloud.DeleteBalancer(s.ID)
	r.restart()
	listed, err := r.driver.List(t.Context(), query())
	r.must(err)
	r.delete(&providers.Spec{Owner: listed[0].Owner, ID: listed[0].ID})
}
