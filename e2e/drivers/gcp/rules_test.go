package gcp_test

import (
	"slices"
	"strings"
	"testing"

	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/providers"
)

func TestPortEdits(t *testing.T) {
	type step struct {
		ports   []int32
		rules   string
		deleted int
	}
	for kind, steps := range map[string][]step{
		"External": {
			{[]int32{80}, "TCP 80", 0},
			{[]int32{80, 443}, "TCP 443; TCP 80", 0},
			{[]int32{80, 443, -53}, "TCP 443; TCP 80; UDP 53", 0},
			{[]int32{80, -53}, "TCP 80; UDP 53", 1},
			{[]int32{-53}, "UDP 53", 1},
			{[]int32{80, 443}, "TCP 80,443", 1},
			{[]int32{80}, "TCP 80", 1},
			{[]int32{80, 1001, 1002, 1003, 1004, 1005, 1006}, "TCP all", 1},
			{[]int32{443}, "TCP all", 0},
		},
		"Internal": {
			{[]int32{-53}, "UDP 53", 0},
			{[]int32{80}, "TCP 80", 1},
			{[]int32{80, 443}, "TCP 443; TCP 80", 0},
			{[]int32{80, -53}, "L3_DEFAULT all", 2},
			{[]int32{443}, "L3_DEFAULT all", 0},
		},
	} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			r.allowAll(1000)
			s := r.spec("web", gke+"load-balancer-type", kind)
			var addresses []providers.Address
			for _, step := range steps {
				s.Ports = ports(step.ports...)
				writes := r.writes(func() { addresses = append(addresses, r.ensure(s).Addresses...) })
				r.want("the rules", strings.Join(r.rules(s), "; "), step.rules)
				r.want("the rules deleted for "+step.rules,
					len(slices.DeleteFunc(writes, func(w string) bool { return w != "forwardingRules.delete" })),
					step.deleted)
				for _, p := range s.Ports {
					if p.Port < 1000 {
						r.wantAnswer(friend, strings.ToLower(string(p.Protocol)), addresses[0].IP, uint16(p.Port))
					}
				}
			}
			r.want("the number of addresses", len(slices.Compact(addresses)), 1)

			// A rule for all ports must not expose the nodes' own.
			r.cloud.Edit(func(state *cloud.State) {
				broad := state.Firewalls[0]
				broad.Allowed = []cloud.Traffic{{IPProtocol: "tcp", Ports: []string{"22"}}}
			})
			r.wantAnswer(friend, "tcp", addresses[0].IP, 443)
			r.wantNoAnswer(friend, addresses[0].IP, 22)
			r.wantNoAnswer(friend, addresses[0].IP, 10256)
			r.delete(s)
		})
	}
}

func TestAddedPortsMakeOnlyAFewRules(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	for _, port := range []int32{81, 82, 83, 84, 85} {
		r.ensure(s)
		s.Ports = append(s.Ports, ports(port)...)
	}
	r.want("the rules", r.rules(s), []string{"TCP 80,81,82,83,84"})
}

func TestAPersonsRuleOnAnotherAddressIsLeft(t *testing.T) {
	r := newRig(t)
	s := r.spec("web")
	r.ensure(s)
	r.cloud.Edit(func(state *cloud.State) {
		state.ForwardingRules = append(state.ForwardingRules, &cloud.ForwardingRule{
			Meta: cloud.Meta{Name: "second", Region: region}, Ports: []string{"443"},
			BackendService: state.Balancer(s.ID).Service.SelfLink,
		})
	})
	out := r.ensure(s)
	r.want("the warnings and addresses", []any{reasons(out.Warnings), len(out.Addresses)},
		[]any{[]string{"ForeignRule"}, 1})
	s.Ports = ports(-53)
	_, err := r.try(s)
	wantRefusal(t, err, providers.ReasonNotOwned, "cannot change its protocol")
	r.delete(s)
}

func TestAnInternalAddressThatTakesOneRule(t *testing.T) {
	r := newRig(t)
	ip := r.cloud.ReserveAddress(region, "mine", func(a *cloud.Address) { a.AddressType = "INTERNAL" })
	s := r.spec("web", gke+"load-balancer-type", "Internal", gke+"load-balancer-ip-addresses", "mine")
	r.ensure(s)
	// The balancer keeps the address after the Service stops listing it, even across a crash with no rule.
	s.Ports, s.Reserved = ports(80, 443), nil
	r.crashAfter("forwardingRules.delete", func() { _, _ = r.once(s) })
	r.want("the address", r.ensure(s).Addresses[0].IP, ip)
	r.want("the rules", r.rules(s), []string{"TCP 80,443"})
	r.delete(s)
	r.resolve("mine")
}
