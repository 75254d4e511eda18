package hetzner_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/providers"
)

// ccmBalancer seeds what Hetzner's own controller would have made.
func (f *fixture) ccmBalancer(targets ...simulator.Target) simulator.LoadBalancer {
	lb, err := f.cloud.AddLoadBalancer(simulator.LoadBalancer{
		Meta: simulator.Meta{
			Name: "shop", Labels: map[string]string{"hcloud-ccm/service-uid": "1234", "team": "web"},
		},
		Location: "nbg1", Services: []simulator.Service{simulator.TCPService(80, nodePort)}, Targets: targets,
	})
	f.must(err)
	return lb
}

// ownedBalancer seeds a balancer that has an owner's labels.
func (f *fixture) ownedBalancer(name string, owner providers.Owner) simulator.LoadBalancer {
	meta := simulator.Meta{Name: name, Labels: owner.Tags()}
	lb, err := f.cloud.AddLoadBalancer(simulator.LoadBalancer{Meta: meta, Location: "nbg1"})
	f.must(err)
	return lb
}

func adoptBy(name func(simulator.LoadBalancer) string) func(*fixture) {
	return func(f *fixture) {
		f.backends(nodePort)
		lb := f.ccmBalancer(simulator.Target{Server: f.cloud.ServerID("node-000")})
		url := "http://" + lb.IPv4.Addr.String() + "/"
		f.WaitReply(url, "")
		f.spec.Adopt = []string{name(lb)}
		var out providers.Outcome
		_ = f.settle(func() (e *providers.Error) {
			out, e = f.once()
			_, err := f.Get(url)
			f.must(err)
			return e
		})
		equal(f, "the addresses", published(out), []netip.Addr{lb.IPv4.Addr, lb.IPv6.Addr})
		want := f.spec.Owner.Tags()
		want["team"] = "web"
		equal(f, "the labels", f.lb().Labels, want)
		equal(f, "the name and targets", append(f.targets(), f.lb().Name), []string{"node-000", "node-001", "shop"})
	}
}

func TestOwnership(t *testing.T) {
	concurrently(t, map[string]func(*fixture){
		"adopt by id":      adoptBy(func(lb simulator.LoadBalancer) string { return fmt.Sprint(lb.ID) }),
		"adopt by name":    adoptBy(nameOf),
		"adopt by address": adoptBy(func(lb simulator.LoadBalancer) string { return lb.IPv6.Addr.String() }),
		"a label selector serves until its successor can": func(f *fixture) {
			f.addNode(func(s *sim.Server) { s.Labels = map[string]string{"role": "old"} })
			f.Backend(f.servers[2], nodePort)
			f.ccmBalancer(simulator.Target{Selector: "role=old"})
			f.spec.Adopt = []string{"shop"}
			equal(f, "the standby targets", f.ensure().Standby, 1)
			equal(f, "the targets", f.targets(), []string{"node-000", "node-001", "node-002"})
			f.Backend(f.servers[0], nodePort)
			f.waitHealthy(1)
			f.ensure()
			equal(f, "the targets", f.targets(), []string{"node-000", "node-001"})
		},
		"a refused adoption makes no second balancer": func(f *fixture) {
			f.ccmBalancer()
			f.cloud.AddToken("read-only", true)
			f.account.Credentials["token"] = []byte("read-only")
			f.restart()
			f.spec.Adopt = []string{"shop"}
			f.refused(providers.ReasonUnauthorized, "Read & Write")
			equal(f, "the id and name", f.spec.ID+f.lb().Name, "shop")
		},
		"the name annotation takes nothing over": func(f *fixture) {
			before := f.ccmBalancer()
			f.annotate("name=shop", "location=nbg1")
			f.refused(providers.ReasonNotOwned, `"shop"`)
			f.delete()
			equal(f, "the balancer", f.lb(), before)
		},
		"a balancer stripped of its labels is left alone": func(f *fixture) {
			f.ensure()
			f.must(f.cloud.ChangeLoadBalancer(f.lb().ID, func(lb *simulator.LoadBalancer) { lb.Labels = nil }))
			f.ResetRequests()
			f.spec.Targets = nil
			f.refused(providers.ReasonNotOwned, "does not own")
			f.delete()
			equal(f, "the writes", len(f.Writes()), 0)
		},
		"another install's balancer does not hide the owner's": func(f *fixture) {
			other := f.spec.Owner
			other.Install = "other-uid"
			before := f.ownedBalancer("theirs", other)
			own := f.ownedBalancer("ours", f.spec.Owner)
			equal(f, "the id", f.ensure().ID, fmt.Sprint(own.ID))
			equal(f, "the other install's balancer", f.cloud.LoadBalancers()[0], before)
		},
		"Delete without an id removes every balancer with the owner's labels": func(f *fixture) {
			for i := range 5 {
				f.ownedBalancer(fmt.Sprint("copy-", i), f.spec.Owner)
			}
			f.delete()
			equal(f, "the balancers", len(f.cloud.Balancers()), 0)
		},
		"delete protection is respected": func(f *fixture) {
			f.ensure()
			f.must(f.cloud.ChangeLoadBalancer(f.lb().ID, func(lb *simulator.LoadBalancer) { lb.Protected = true }))
			f.ResetRequests()
			if e := f.tryDelete(); e == nil || e.Reason != "DeletionProtected" || len(f.Writes()) > 0 {
				f.t.Errorf("Delete gives %#v after %d writes", e, len(f.Writes()))
			}
		},
		"Delete waits for a create that had no answer": func(f *fixture) {
			commit := f.Inject(sim.Fault{Kind: sim.LateCommit, Count: 1})
			_, _ = f.once()
			e := providers.AsError(f.driver.Delete(f.t.Context(), f.spec))
			if e == nil || e.Kind != providers.KindWorking {
				f.t.Fatalf("Delete gives %#v, want Working", e)
			}
			commit()
			f.delete()
			equal(f, "the balancers", len(f.cloud.Balancers()), 0)
		},
		"no address is given before the balancer exists": func(f *fixture) {
			finish := f.Inject(sim.Fault{Kind: sim.ActionHangs})
			for range 2 {
				out, e := f.once()
				equal(f, "the result", []any{out.ID != "", len(out.Addresses), e.Kind},
					[]any{true, 0, providers.KindWorking})
			}
			finish()
			equal(f, "the addresses", len(f.ensure().Addresses), 2)
		},
	})
}
