package azure_test

import (
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/providers"
)

func TestAddressesAreSwappedInPlace(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	first := r.ensure(spec)
	if own := r.resolve(first.Addresses[0].IP.String()); own != nil {
		t.Errorf("an address that goes with its balancer counts as reserved: %+v", own)
	}
	for _, name := range []string{"one", "two"} {
		ip := r.cloud.ReservePublicIP(region, name)
		r.reserve(spec, name)
		if out := r.ensure(spec); out.ID != first.ID || out.Addresses[0].IP != ip.Address || len(out.Holds) != 1 {
			t.Errorf("with %s, the outcome is %+v", name, out)
		}
	}
	if left := r.cloud.Leftovers(); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	spec.Reserved = nil
	r.WaitReply(webURL(r.ensure(spec).Addresses[0]), "a")
	r.delete(spec)
	if r.resolve("one") == nil || r.resolve("two") == nil || len(r.cloud.State().PublicIPs) != 2 {
		t.Errorf("the public IPs are %+v", r.cloud.State().PublicIPs)
	}
}

func TestABadAddressLeavesTheRestWorking(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	first := r.ensure(spec)
	r.cloud.ReservePublicIP(region, "basic", func(ip *cloud.PublicIP) { ip.SKU.Name, ip.Zones = "Basic", nil })
	r.cloud.ReservePublicIP(region, "six", func(ip *cloud.PublicIP) { ip.Version = "IPv6" })
	for name, text := range map[string]string{
		"basic": "SKU Standard", "six": "ipFamilies", "10.0.9.9": "does not fit",
	} {
		node := "for-" + strings.ReplaceAll(name, ".", "-")
		spec.Targets[0] = r.node(node)
		r.reserve(spec, name)
		out := r.refused(spec, providers.ReasonAddressUnavailable, text)
		if r.wantTargets(spec, node); !out.AccessApplied || out.Addresses[0] != first.Addresses[0] {
			t.Errorf("with %s, the outcome is %+v", name, out)
		}
	}
}

// A grant that lists "web" must not allow every address of that name in the subscription.
func TestOnlyTheAccountsGroupHasBareNames(t *testing.T) {
	r := newRig(t)
	ip := r.cloud.ReservePublicIP(region, "web", func(ip *cloud.PublicIP) {
		ip.ID = cloud.ID("Other", "publicIPAddresses", "web")
	})
	if found := r.resolve("web"); found != nil {
		t.Errorf("the bare name gives %+v", found)
	}
	spec := service("web", r.node("a"))
	r.reserve(spec, "OTHER/web")
	if spec.Reserved[0].Name != "other/web" || r.ensure(spec).Addresses[0].IP != ip.Address {
		t.Errorf("the reservation is %+v", spec.Reserved)
	}
}

func TestAHeldAddressResolvesThoughAListingLacksIt(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.resolve("web")
	lift := r.Inject(sim.Fault{Kind: sim.StaleListing, Operation: "PublicIPAddresses_ListAll"})
	defer lift()
	ip := r.cloud.ReservePublicIP(region, "web")
	spec.Reserved = []providers.Reservation{{
		Prefix: ranges(ip.Address.String() + "/32")[0], ID: strings.ToLower(ip.ID), Name: "web", Region: region,
	}}
	r.ensure(spec)
	r.restart()
	if _, err := r.driver.List(t.Context(), query()); err != nil || r.resolve("web") == nil {
		t.Errorf("the address does not resolve (error %v)", err)
	}
}

func TestReleaseSurvivesACrash(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.cloud.ReservePublicIP(region, "held")
	r.cloud.ReservePublicIP(region, "free")
	r.reserve(spec, "held")
	r.ensure(spec)
	spec.Release, spec.Reserved = true, append(spec.Reserved, *r.resolve("free"))
	for len(r.cloud.Balancers()) > 0 {
		r.restart()
		spec.Since = time.Now()
		if e := providers.AsError(r.driver.Delete(t.Context(), *spec)); e != nil && e.Kind != providers.KindWorking {
			t.Fatal(e)
		}
	}
	r.restart()
	r.delete(service("web"))
	if left := r.cloud.State().PublicIPs; len(left) != 1 || left[0].Name != "free" {
		t.Errorf("the public IPs are %+v", left)
	}
}

func TestInternalAddressAndSubnet(t *testing.T) {
	r := newRig(t)
	r.cloud.AddSubnet(region, "sandbox-"+region, "front", "10.1.0.0/24")
	spec := service("web", r.node("a"))
	spec.Internal = true
	r.ensure(spec)
	if zones := r.balancer(spec).Frontends[0].Zones; len(zones) != 3 {
		t.Errorf("the zones are %q", zones)
	}
	// An address must not lead into a subnet that the grant does not list.
	r.reserve(spec, "10.1.0.77")
	r.refused(spec, providers.ReasonAddressUnavailable, "is not in subnet nodes")
	r.annotate(spec, "azure-load-balancer-internal-subnet=back")
	r.refused(spec, "SubnetUnavailable", `no subnet "back"`)
	r.annotate(spec, "azure-load-balancer-internal-subnet=front")
	out := r.ensure(spec)
	if r.WaitReply(webURL(out.Addresses[0]), "a"); out.Addresses[0].IP.String() != "10.1.0.77" || len(out.Holds) != 1 {
		t.Errorf("the outcome is %+v", out)
	}

	r.account.Regions = map[string]providers.RegionSettings{region: {Subnets: []string{"front"}}}
	r.restart()
	second := service("second", r.node("b"))
	second.Internal, second.Reserved = true, spec.Reserved
	r.refused(second, providers.ReasonAddressUnavailable, "10.1.0.77")
	if second.Reserved = nil; !ranges("10.1.0.0/24")[0].Contains(r.ensure(second).Addresses[0].IP) {
		t.Error("the account's subnet is not used")
	}
}

func TestExposureIsFixed(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.ensure(spec)
	next := *spec
	next.ID, next.Owner.Generation, next.Internal = "", 2, true
	r.refused(&next, "NodePortInUse", "soon lets go")
	spec.Mode = providers.Close
	r.ensure(spec)
	r.ensure(&next)
	r.wantTargets(&next, "a")
	r.delete(&next)

	spec.Mode = providers.Preserve
	if r.ensure(spec); len(r.securityRules(subnetGroup)) > 0 {
		t.Error("a preserved balancer leaves its nodePorts open")
	}
	spec.Mode, spec.Internal = providers.Serve, true
	r.refused(spec, providers.ReasonUnsupportedSetting, "between public and internal")
	r.wantTargets(spec)
}

func TestAdoption(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.cloud.AddSharedBalancer(region, "kubernetes", 80, 30001, "a")
	r.cloud.AddSharedBalancer(region, "by-interface", 81, 30002, "a")
	for name, text := range map[string]string{"kubernetes": "shares it", "by-interface": "network interfaces"} {
		spec.Adopt = []string{name}
		r.refused(spec, providers.ReasonAdoptionFailed, text)
	}
	if writes := r.Writes(); len(writes) > 0 {
		t.Errorf("a refusal wrote %v", writes)
	}
	id := r.cloud.AddBalancer(region, "legacy", 80, nodePort, "a")
	address := r.resolve("legacy").Prefix.Addr()
	spec.Adopt = []string{address.String()}
	out := r.ensure(spec)
	if r.WaitReply(webURL(out.Addresses[0]), "a"); out.ID != id || out.Addresses[0].IP != address {
		t.Errorf("the outcome is %+v", out)
	}
	if r.delete(spec); r.resolve("legacy") == nil {
		t.Error("the user's public IP went with the balancer")
	}
}
