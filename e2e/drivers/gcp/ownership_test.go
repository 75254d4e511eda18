package gcp_test

import (
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/providers"
)

func TestAdoptionKeepsTheAddressAndTheTraffic(t *testing.T) {
	r := newRig(t)
	id := r.cloud.AddForeignBalancer(region, "legacy", 80, "node-a")
	ip := r.cloud.State().Balancer(id).Rules[0].VIP()
	s := r.spec("web")
	s.Adopt, s.Targets, s.Standby = []string{ip.String()}, nil, r.nodes
	r.ensure(s)
	r.want("the old targets, while there is no new one", r.targets(s), []string{"node-a"})

	s.Targets = r.nodes
	r.must(r.settle(func() error {
		_, err := r.once(s)
		r.must(r.ask(friend, "tcp", ip, 80))
		return err
	}))
	// The address was ephemeral, and would have gone with this rule.
	s.Ports = ports(443)
	r.want("the address", r.ensure(s).Addresses[0].IP, ip)
	r.wantAnswer(friend, "tcp", ip, 443)
	r.delete(s)
	left := r.cloud.State()
	r.want("the old check, group and firewall rules",
		[]int{len(left.HealthChecks), len(left.EndpointGroups), len(left.Firewalls)}, []int{1, 1, 2})
}

func TestWhatCannotBeAdopted(t *testing.T) {
	addRule := func(r *rig, rule cloud.ForwardingRule) {
		r.cloud.Edit(func(s *cloud.State) {
			rule.Meta, rule.Ports = cloud.Meta{Name: "second", Region: region}, []string{"443"}
			rule.BackendService = s.BackendServices[len(s.BackendServices)-1].SelfLink
			s.ForwardingRules = append(s.ForwardingRules, &rule)
		})
	}
	for text, prepare := range map[string]func(*rig, *providers.Spec){
		"scheme":            func(_ *rig, s *providers.Spec) { s.Internal = true },
		"serves IPv4":       func(_ *rig, s *providers.Spec) { s.Families = dualStack[1:] },
		"several addresses": func(r *rig, _ *providers.Spec) { addRule(r, cloud.ForwardingRule{}) },
		"reserved addresses": func(r *rig, s *providers.Spec) {
			s.Reserved = append(s.Reserved, r.resolve(r.cloud.ReserveAddress(region, "mine").String()))
		},
		"shares": func(r *rig, _ *providers.Spec) {
			ip := r.cloud.ReserveAddress(region, "mine").String()
			r.cloud.Edit(func(s *cloud.State) { s.ForwardingRules[0].IPAddress = ip })
			r.cloud.AddForeignBalancer(region, "neighbour", 80, "node-a")
			addRule(r, cloud.ForwardingRule{IPAddress: ip})
		},
		"target pool": func(r *rig, s *providers.Spec) {
			s.Adopt = []string{r.cloud.State().ForwardingRules[0].IPAddress}
			r.cloud.Edit(func(s *cloud.State) { s.ForwardingRules[0].BackendService = "" })
		},
	} {
		t.Run(text, func(t *testing.T) {
			r := newRig(t)
			s := r.spec("web")
			s.Adopt = []string{r.cloud.AddForeignBalancer(region, "legacy", 80, "node-a")}
			prepare(r, s)
			out, err := r.try(s)
			wantRefusal(t, err, providers.ReasonAdoptionFailed, text)
			r.want("the id and the writes", []any{out.ID, len(r.Writes())}, []any{"", 0})
		})
	}
}

func TestABalancerThatAPersonHasKeptIsNotTakenApart(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	r.cloud.Edit(func(state *cloud.State) { state.Balancer(s.ID).Service.Description = "mine now" })
	r.want("the writes", r.writes(func() { wantRefusal(t, r.tryDelete(s), providers.ReasonNotOwned, "are left") }),
		[]string(nil))
}

func TestABorrowedHealthCheckIsAllThatIsLeft(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	other := r.cloud.AddForeignBalancer(region, "theirs", 81, "node-a")
	r.cloud.Edit(func(state *cloud.State) {
		state.Balancer(other).Service.HealthChecks = state.Balancer(s.ID).Service.HealthChecks
	})
	wantRefusal(t, r.tryDelete(s), providers.ReasonNotOwned, "are left")
	r.cloud.DeleteBalancer(other)
	r.want("the parts that are left", len(r.cloud.Leftovers()), 1)
	r.delete(s)
}

func TestResourcesOfOthersAreLeft(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	r.cloud.Edit(func(state *cloud.State) {
		own := state.Firewalls[0]
		state.Firewalls = append(state.Firewalls, &cloud.Firewall{
			Meta: cloud.Meta{Name: "copy", Description: own.Description}, Network: own.Network, Allowed: own.Allowed,
		})
		own.Description = "mine now"
	})
	_, err := r.try(s)
	wantRefusal(t, err, providers.ReasonNotOwned, "in the way")
	r.must(r.tryDelete(s))
	r.want("the firewall rules that are left", len(r.cloud.State().Firewalls), 2)
}

func TestAPartIsReadAgainBeforeItsDeletion(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	defer r.Inject(sim.Fault{Kind: sim.StaleListing})()
	r.cloud.Edit(func(state *cloud.State) { state.Firewalls[0].Description = "mine now" })
	r.restart()
	r.must(r.tryDelete(s))
	r.want("the firewall rules that are left", len(r.cloud.State().Firewalls), 1)
}

func TestPartsThatNoListingShowsAreDeleted(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	defer r.Inject(sim.Fault{Kind: sim.StaleListing, Operation: "firewalls.list"})()
	s.SourceRanges = ranges("127.0.1.0/24")
	_, err := r.try(s)
	r.must(err)
	r.restart()
	r.delete(s)
}

// Groups, addresses and rules name the old install for ever.
func TestAnHeirFinishesADeleteAfterACrash(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	old := *s
	s.Owner.Install, s.Owner.Inherits, s.Mode = "install-2", "install-1", providers.Preserve
	r.ensure(s)
	s.Owner.Inherits = ""
	r.crashAfter("regionBackendServices.delete", func() { _ = r.driver.Delete(t.Context(), *s) })
	wantRefusal(t, r.tryDelete(&old), providers.ReasonOtherInstall, "install-2")
	_, err := r.try(&old)
	wantRefusal(t, err, providers.ReasonOtherInstall, "install-2")
	r.delete(s)
}

func TestAPreservedPublicBalancerDoesNotServeAnInternalService(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	s.Mode = providers.Preserve
	r.ensure(s)
	out, err := r.try(r.spec("web", gke+"load-balancer-type", "Internal"))
	wantRefusal(t, err, providers.ReasonUnsupportedSetting, "cannot become INTERNAL")
	r.want("the targets", r.targets(s), []string(nil))
	r.want("the addresses", out.Addresses, []providers.Address(nil))
}
