package scenarios

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const primaryIPs = "networking.cfke.io/hetzner-primary-ips"

func (f *fixture) addPrimaryIP(name, location string, family sim.Family) hetzner.PrimaryIP {
	ip, err := f.Hetzner.AddPrimaryIP(name, location, family)
	f.must(err)
	return ip
}

func (f *fixture) primaryIP(name, location string) string {
	return f.addPrimaryIP(name, location, sim.IPv4).String()
}

func (f *fixture) primaryIPv6(name, location string) string {
	return f.addPrimaryIP(name, location, sim.IPv6).String()
}

func (f *fixture) wantAddresses(got []netip.Addr, want ...string) {
	f.t.Helper()
	for _, address := range want {
		if !slices.Contains(got, netip.MustParseAddr(address)) {
			f.t.Fatalf("the addresses are %v; want %s among them", got, address)
		}
	}
}

func TestReservedAddressesOutliveTheirBalancers(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	primary, reserved := f.primaryIP("kept", "nbg1"), f.Linode.ReserveIP("us-east")
	own := []option{local, annotated("spanlb.dev/addresses", "hetzner=kept, "+reserved.String()+",")}
	up := func(svc *corev1.Service) {
		f.pod("n1")
		f.pod("l1")
		f.wantAddresses(f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"), primary, reserved.String())
	}
	svc := f.service("web", own...)
	up(svc)

	// Another tenant lists the same addresses under other annotations, and asks to release them.
	tenant := &fixture{Sandbox: f.Sandbox, t: t, ns: f.namespace()}
	f.editAccount("linode", func(a *v1alpha1.CloudAccountSpec) {
		a.Grants = []v1alpha1.Grant{{Namespaces: []string{tenant.ns}, ReleaseAddresses: true}}
	})
	rival := tenant.service("web", annotated(primaryIPs, primary),
		annotated(linodePrefix+"reserved-ipv4", reserved.String()),
		annotated(linodePrefix+"retain-reserved-ipv4", "false"))
	f.awaitProblem(rival, "AddressClaimed", primary, reserved.String(), f.ns+"/web")

	f.must(f.Client.DeleteAllOf(f.ctx(), &corev1.Pod{}, client.InNamespace(f.ns)))
	f.awaitClouds()
	f.restart()
	f.awaitResyncs("linode")
	f.must(equal("at zero Pods the clouds hold", f.layout(), nil))
	up(svc)

	f.delete(svc)
	f.awaitGone(svc)
	f.restart()
	f.awaitProblem(rival, "AddressClaimed", "stays with that namespace")
	f.delete(rival)
	f.awaitGone(rival)
	up(f.service("web", own...))
}

func TestReleaseNeedsAGrant(t *testing.T) {
	for _, granted := range []bool{false, true} {
		t.Run(fmt.Sprint("granted=", granted), func(t *testing.T) {
			f := start(t, "l1 linode/us-east")
			f.pod("l1")
			reserved := f.Linode.ReserveIP("us-east")
			f.editAccount("linode", func(a *v1alpha1.CloudAccountSpec) {
				a.Grants = []v1alpha1.Grant{{Namespaces: []string{"*"}, ReleaseAddresses: granted}}
			})
			svc := f.service("web", annotated(linodePrefix+"retain-reserved-ipv4", "false"), func(svc *corev1.Service) {
				svc.Spec.LoadBalancerIP = reserved.String()
			})
			f.wantAddresses(f.awaitPublished(svc, "linode/us-east"), reserved.String())
			if !granted {
				f.awaitWarning(svc, "releaseAddresses")
			}
			f.delete(svc)
			f.awaitGone(svc)
			if released := f.Linode.State().ReservedIP(reserved) == nil; released != granted {
				t.Errorf("released is %t", released)
			}
		})
	}
}

func TestGrantLimitsAddresses(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	f.pod("n1")
	allowed := f.primaryIP("allowed", "nbg1")
	f.primaryIP("barred", "nbg1")
	f.editAccount("hetzner", func(a *v1alpha1.CloudAccountSpec) {
		a.Grants = []v1alpha1.Grant{{
			Namespaces: []string{f.ns}, Only: &v1alpha1.AllowedResources{Addresses: []string{allowed}},
		}}
	})
	f.awaitResyncs("hetzner")
	svc := f.service("web", annotated(primaryIPs, "barred"))
	f.awaitProblem(svc, "NotGranted", "only.addresses")
	f.wantNoWrites()
	edit(f, svc, annotated(primaryIPs, "allowed"))
	f.wantAddresses(f.awaitPublished(svc, "hetzner/nbg1"), allowed)
}

func TestPrimaryIPsAsCFKEDocumentsThem(t *testing.T) {
	f := start(t, "f1 hetzner/fsn1")
	f.pod("f1")
	svc := f.service("web", annotated(primaryIPs, "web-ipv4, web-ipv6"))
	f.awaitProblem(svc, "AddressUnavailable", "web-ipv4", "not a reserved address")

	v4, v6 := f.primaryIP("web-ipv4", "nbg1"), netip.MustParsePrefix(f.primaryIPv6("web-ipv6", "nbg1"))
	f.awaitProblem(svc, "AddressUnavailable", "is in nbg1")
	f.awaitEvent(svc, "AddressUnavailable")
	f.wantNoWrites()

	f.addNodes("n1 hetzner/nbg1")
	addresses := f.awaitPublished(svc, "hetzner/fsn1", "hetzner/nbg1")
	if f.wantAddresses(addresses, v4); !slices.ContainsFunc(addresses, v6.Contains) {
		t.Errorf("the addresses are %v; want one in %s", addresses, v6)
	}
	f.awaitEvent(svc, "OrdinaryAddress")
}

func TestAutoDeletePrimaryIPHoldsRetirementBack(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "f1 hetzner/fsn1")
	f.pod("f1")
	ip := f.addPrimaryIP("fragile", "nbg1", sim.IPv4)
	f.Hetzner.ChangePrimaryIP(ip.ID, func(ip *hetzner.PrimaryIP) { ip.AutoDelete = true })
	svc := f.service("web", annotated(primaryIPs, "fragile"))
	f.awaitReady(svc)
	f.awaitWarning(svc, "auto")

	f.must(f.RemoveNodes(f.ctx(), "n1"))
	f.awaitWarning(svc, "is not deleted")
	f.awaitResyncs("hetzner")
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Draining)

	f.Hetzner.ChangePrimaryIP(ip.ID, func(ip *hetzner.PrimaryIP) { ip.AutoDelete = false })
	f.awaitClouds("hetzner/fsn1 f1")
	if !slices.ContainsFunc(f.Hetzner.PrimaryIPs(), func(p hetzner.PrimaryIP) bool { return p.ID == ip.ID }) {
		t.Error("the Primary IP is gone")
	}
}

func TestAddressOfNoAccountIsNotIgnored(t *testing.T) {
	f, svc := running(t, annotated("spanlb.dev/addresses", "192.0.2.77"))
	f.awaitWarning(svc, `"192.0.2.77" is not reserved`)
}
