package conformance

import (
	"context"
	"slices"

	"github.com/spanlb/spanlb/providers"
)

func addressCases() []Case {
	return []Case{
		check("addresses/unknown", unknownAddress),
		check("addresses/kept", addressKept, needReserve),
		check("addresses/in-use", addressInUse, needReserve),
		check("addresses/release", addressReleased, needReserve),
		check("addresses/hold", addressHeld, needReserve, needEndanger),
	}
}

func (t *trial) resolve(p *process, name string) (r *providers.Reservation) {
	t.read(p, "Resolve", func(ctx context.Context) (err error) {
		r, err = p.Resolve(ctx, t.query(t.Region), name)
		return err
	})
	return r
}

// reserved returns a spec with a new reserved address, and one of its names.
func (t *trial) reserved(p *process) (providers.Spec, string) {
	names, err := t.Reserve()
	t.must(err)
	spec := t.spec("web")
	for _, name := range names {
		r := t.resolve(p, name)
		if r == nil || r.Region != t.Region || !r.Prefix.IsValid() ||
			(len(spec.Reserved) > 0 && *r != spec.Reserved[0]) {
			t.fatalf("Resolve(%q) gives %+v, want the same address in %s by each of %q", name, r, t.Region, names)
		}
		spec.Reserved = []providers.Reservation{*r}
	}
	return spec, names[0]
}

func unknownAddress(t *trial) {
	p := t.start()
	for _, name := range []string{"missing-" + t.cluster, "192.0.2.213", "a b&c=*/?"} {
		if r := t.resolve(p, name); r != nil {
			t.errorf("Resolve(%q) gives %+v", name, r)
		}
	}
}

func addressKept(t *trial) {
	p := t.start()
	spec, _ := t.reserved(p)
	for range 2 {
		out := t.ensure(p, &spec)
		if !slices.Equal(out.Holds, spec.Reserved) || out.Hold != "" ||
			!slices.ContainsFunc(out.Addresses, func(a providers.Address) bool {
				return spec.Reserved[0].Prefix.Contains(a.IP)
			}) {
			t.errorf("the outcome is %+v, want it to hold and publish %v", out, spec.Reserved)
		}
		spec.Retiring = true
		t.delete(p, spec)
		spec.ID, spec.Retiring = "", false
	}
}

func addressInUse(t *trial) {
	p := t.start()
	spec, _ := t.reserved(p)
	t.ensure(p, &spec)
	second := t.spec("second")
	second.Reserved = spec.Reserved
	_, e := t.tryEnsure(p, &second)
	t.wantRefusal("Ensure with an address in use", e, providers.ReasonAddressUnavailable)
	if n := len(t.made()); n > 1 {
		t.errorf("there are %d balancers, want 1", n)
	}
	t.delete(p, spec)
	if out := t.ensure(p, &second); !slices.Equal(out.Holds, spec.Reserved) {
		t.errorf("once the address is free, the balancer holds %v", out.Holds)
	}
}

func addressReleased(t *trial) {
	p := t.start()
	spec, name := t.reserved(p)
	t.ensure(p, &spec)
	// A Service must not release an address that it lists but that another balancer holds.
	other := t.spec("other")
	other.Reserved, other.Release = spec.Reserved, true
	t.wantNoWrite(p, "releasing another balancer's address", func() { t.delete(p, other) })
	spec.Release = true
	t.delete(p, spec)
	if gone := t.resolve(t.start(), name) == nil; gone != t.ReleasesAddresses {
		t.errorf("after Delete with Release, the address is gone: %t; want %t", gone, t.ReleasesAddresses)
	}
}

func addressHeld(t *trial) {
	p := t.start()
	spec, _ := t.reserved(p)
	t.ensure(p, &spec)
	t.must(t.Endanger(spec.Reserved[0]))
	if out := t.ensure(p, &spec); out.Hold == "" || len(out.Warnings) == 0 {
		t.errorf("the outcome has the hold %q and the warnings %v, want both", out.Hold, out.Warnings)
	}
	spec.Retiring = true
	p = t.start()
	t.wantNoWrite(p, "retiring a balancer with a hold", func() {
		t.wantRefusal("retiring a balancer with a hold", t.tryDelete(p, spec))
	})
	spec.Retiring = false
	t.delete(p, spec)
	t.wantNothing(p)
}
