package metallb_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/build"
	standin "github.com/spanlb/spanlb/e2e/internal/metallb"
	"github.com/spanlb/spanlb/providers"
)

func (f *fixture) lan(last byte) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 200, byte(f.n), last})
}

func TestChoiceOfPool(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	internal, named, elsewhere := f.spec("internal"), f.spec("named"), f.spec("elsewhere")
	internal.Internal = true
	named.Options = providers.Options{"metallb.universe.tf/address-pool": f.pool("fra") + "," + f.pool("spare")}
	elsewhere.Options = providers.Options{"metallb.io/address-pool": f.pool("fra")}
	f.wantAddresses(&internal, f.lan(16))
	f.wantAddresses(&named, f.ip(100))
	f.wantAddresses(&elsewhere, f.ip(16))

	f.apply(build.YAML("metallb.io/v1beta1", "IPAddressPool", f.pool("ams"), "namespace: "+standin.Namespace,
		fmt.Sprintf("spec: {addresses: [%s/32]}\nstatus: {availableIPv4: 0}", f.ip(16))))
	f.wantAddresses(new(f.spec("overflow")), f.ip(101))
	f.wantAddresses(&elsewhere, f.ip(16))
}

func TestAFullPoolFixesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.apply(standin.Pool(f.pool("ams"), f.ip(16).String()+"/32"))
	f.serve(new(f.spec("first")))
	spec := f.spec("web")
	if f.wantRefusal(&spec, providers.ReasonAddressUnavailable, "no available IPs"); spec.ID != "" {
		t.Errorf("the id %s would make the pool create-only", spec.ID)
	}
	spec.Options = providers.Options{"metallb.io/address-pool": f.pool("spare")}
	f.wantAddresses(&spec, f.ip(100))
}

func TestAMissingPoolStopsNoOtherEdit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	f.serve(&spec)
	f.set("public-pools", "typo")
	spec.Ports[0].Port = 8080
	f.wantRefusal(&spec, providers.ReasonInvalidAccount, `no IPAddressPool ["typo"]`)
	child := f.child(spec)
	if child.Spec.Ports[0].Port != 8080 || child.Annotations["metallb.io/address-pool"] != f.pool("ams") {
		t.Errorf("the child has the ports %v and the annotations %v", child.Spec.Ports, child.Annotations)
	}
}

func TestFamiliesChangeAndTheFirstAddressStays(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	f.wantAddresses(&spec, f.ip(16))
	spec.Families = dualStack
	f.wantAddresses(&spec, f.ip(16), netip.MustParseAddr(fmt.Sprintf("2001:db8:%d::", f.n)))
	spec.Families = dualStack[:1]
	f.wantAddresses(&spec, f.ip(16))

	spec = f.spec("lan")
	spec.Internal, spec.Families = true, dualStack
	f.wantRefusal(&spec, providers.ReasonUnsupportedSetting, "families")
}

func TestReservedAddressesMustFit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	internal, two, half := f.spec("web"), f.spec("web"), f.spec("web")
	f.reserve(&internal, f.lan(20))
	f.wantRefusal(&internal, providers.ReasonAddressUnavailable, "spanlb.dev/internal")
	f.reserve(&two, f.ip(20), f.ip(21))
	f.wantRefusal(&two, providers.ReasonAddressUnavailable, "exactly one address")
	half.Families = dualStack
	f.reserve(&half, f.ip(20))
	f.wantRefusal(&half, providers.ReasonAddressUnavailable, "exactly one address")

	v6 := netip.MustParseAddr(fmt.Sprintf("2001:db8:%d::7", f.n))
	f.reserve(&half, v6)
	f.wantAddresses(&half, f.ip(20), v6)
	found, err := f.open().Resolve(t.Context(), providers.Query{}, f.ip(201).String())
	if err != nil || found == nil || found.Region != "fra" {
		t.Errorf("an address of the other site resolves to %+v, %v", found, err)
	}
}

func TestAPrivateAddressIsPublishedOnlyThroughNAT(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.set("public-pools", f.pool("lan"))
	delete(f.account.Regions["ams"].Options, "internal-pools")
	spec := f.spec("web")
	f.wantRefusal(&spec, "PrivateAddress", f.lan(16).String())

	f.set("nat", f.lan(16).String()+"/28=203.0.113.32/28")
	f.wantAddresses(&spec, netip.MustParseAddr("203.0.113.32"))
	for name, outside := range map[netip.Addr]string{
		netip.MustParseAddr("203.0.113.37"): "203.0.113.37", f.lan(22): "203.0.113.38",
	} {
		spec = f.spec(fmt.Sprint("web-", name.As4()[3]))
		f.reserve(&spec, name)
		f.wantAddresses(&spec, netip.MustParseAddr(outside))
	}
}
