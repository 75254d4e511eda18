package hetzner_test

import (
	"net/netip"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/providers"
)

func (f *fixture) primaryIP(name, location string, family sim.Family) simulator.PrimaryIP {
	ip, err := f.cloud.AddPrimaryIP(name, location, family)
	f.must(err)
	return ip
}

// unusable checks that a problem with a Primary IP is reported, causes no write, and clears once it is fixed.
func unusable(text string, spoil func(*simulator.PrimaryIP)) func(*fixture) {
	return func(f *fixture) {
		ip := f.primaryIP("web-ipv4", "nbg1", sim.IPv4)
		f.annotate(primaryIPs + "=web-ipv4")
		f.cloud.ChangePrimaryIP(ip.ID, spoil)
		f.refused(providers.ReasonAddressUnavailable, `"web-ipv4" (`+ip.String()+") "+text)
		equal(f, "the writes", len(f.Writes()), 0)
		f.cloud.ChangePrimaryIP(ip.ID, func(p *simulator.PrimaryIP) { *p = ip })
		equal(f, "the address", published(f.ensure())[0], ip.Addr)
	}
}

func TestPrimaryIPs(t *testing.T) {
	concurrently(t, map[string]func(*fixture){
		"every spelling gives the same addresses again": func(f *fixture) {
			v4, v6 := f.primaryIP("web-ipv4", "nbg1", sim.IPv4), f.primaryIP("web-ipv6", "nbg1", sim.IPv6)
			for _, value := range []string{"web-ipv4,web-ipv6", v6.String() + " , " + v4.String() + ",",
				"web-ipv4," + v6.Addr.Next().Next().String()} {
				for _, a := range f.annotate(primaryIPs + "=" + value).Addresses {
					equal(f, "required and anchored", a.Required && a.Anchored, true)
				}
				out := f.ensure()
				equal(f, value, published(out), []netip.Addr{v4.Addr, v6.Addr})
				equal(f, "the holds", out.Holds, f.spec.Reserved)
				f.spec.Release = true
				f.delete()
				equal(f, "the Primary IPs", f.cloud.PrimaryIPs(), []simulator.PrimaryIP{v4, v6})
			}
		},
		"blocked": unusable("is blocked", func(ip *simulator.PrimaryIP) { ip.Blocked = true }),
		"assigned": unusable("is assigned to server 1001",
			func(ip *simulator.PrimaryIP) { ip.Assignee = 1001 }),
		"in another location": unusable("is in fsn1", func(ip *simulator.PrimaryIP) { ip.Location = "fsn1" }),
		"missing": func(f *fixture) {
			ip := f.primaryIP("web-ipv4", "nbg1", sim.IPv4)
			f.annotate(primaryIPs + "=web-ipv4")
			f.cloud.DeletePrimaryIP(ip.ID)
			f.refused(providers.ReasonAddressUnavailable, "does not exist")
		},
		"internal": func(f *fixture) {
			f.primaryIP("web-ipv4", "nbg1", sim.IPv4)
			f.annotate(primaryIPs + "=web-ipv4")
			f.spec.Internal = true
			f.refused(providers.ReasonAddressUnavailable, "internal")
		},
		"two of a family, by name": func(f *fixture) {
			f.primaryIP("a", "nbg1", sim.IPv4)
			f.primaryIP("b", "nbg1", sim.IPv4)
			f.annotate(primaryIPs + "=a,b")
			f.refused(providers.ReasonAddressUnavailable, "same family")
		},
		"listed after the balancer was made": func(f *fixture) {
			before := f.ensure()
			f.primaryIP("web-ipv4", "nbg1", sim.IPv4)
			f.annotate(primaryIPs + "=web-ipv4")
			after := f.ensure()
			equal(f, "the addresses", after.Addresses, before.Addresses)
			equal(f, "the holds", len(after.Holds), 0)
		},
		"a hold ends when auto-delete is turned off": func(f *fixture) {
			ip := f.primaryIP("web-ipv4", "nbg1", sim.IPv4)
			f.cloud.ChangePrimaryIP(ip.ID, func(ip *simulator.PrimaryIP) { ip.AutoDelete = true })
			f.annotate(primaryIPs + "=web-ipv4")
			f.warned(f.ensure(), "AddressAutoDelete", "web-ipv4")
			f.spec.Retiring = true
			if e := f.tryDelete(); e == nil || e.Reason != "AddressAutoDelete" {
				f.t.Fatalf("retiring gives %#v", e)
			}
			f.cloud.ChangePrimaryIP(ip.ID, func(ip *simulator.PrimaryIP) { ip.AutoDelete = false })
			equal(f, "the hold", f.ensure().Hold, "")
			f.delete()
			equal(f, "the Primary IPs", len(f.cloud.PrimaryIPs()), 1)
		},
		"blocked while in use": func(f *fixture) {
			ip := f.primaryIP("web-ipv4", "nbg1", sim.IPv4)
			f.annotate(primaryIPs + "=web-ipv4")
			f.ensure()
			f.cloud.ChangePrimaryIP(ip.ID, func(ip *simulator.PrimaryIP) { ip.Blocked = true })
			out := f.ensure()
			f.warned(out, providers.ReasonAddressUnavailable, ip.String())
			equal(f, "the addresses", published(out), []netip.Addr{f.lb().IPv6.Addr})
		},
	})
}
