package conformance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func contractCases() []Case {
	return []Case{
		check("contract/provider", providerWithoutIO),
		check("contract/create-and-delete", createAndDelete),
		check("contract/restart", restart),
		check("contract/ports", changePorts),
		check("contract/no-ports", noPorts),
		check("contract/shared-listing", sharedListing),
		check("contract/long-names", longNames),
		check("contract/at-once", atOnce),
		check("contract/close", closing),
		check("contract/unknown-mode", unknownMode),
		check("contract/preserve", preserve),
		check("contract/orphan", orphan),
		check("contract/cancelled", cancelled),
		check("contract/regions", twoRegions, needOtherRegion),
		check("drift/edited", edited, needDrifts, needInspect),
		check("drift/deleted", destroyed, needDestroy),
	}
}

func providerWithoutIO(t *trial) {
	if name := t.Provider.Info().Name; name == "" || name != strings.ToLower(name) {
		t.errorf("the provider's name is %q", name)
	}
	bare, spec := t.Account, t.spec("web")
	bare.Credentials = nil
	p := &process{dead: true}
	bare.Transport = p.tap(nil)
	if err := t.Provider.Validate(bare); err != nil {
		t.errorf("Validate without credentials: %v", err)
	}
	if _, err := t.Provider.Read(spec.Options, spec.Ports); err != nil {
		t.errorf("Read: %v", err)
	}
	if verdict := t.Provider.Assess(bare, spec); len(verdict.Refusals) > 0 {
		t.errorf("Assess refuses a plain Service: %v", verdict.Refusals)
	}
	spec.Ports = []v1alpha1.Port{port(80, 0)}
	if refusals := t.Provider.Assess(bare, spec).Refusals; !t.Direct && !slices.ContainsFunc(refusals,
		func(p providers.Problem) bool { return p.Reason == providers.ReasonNoNodePort }) {
		t.errorf("Assess of a port without a nodePort gives %v, want %s", refusals, providers.ReasonNoNodePort)
	}
	if opened := t.start(); len(opened.requests) > 0 {
		t.errorf("Open sent %v", opened.requests[0].line)
	}
}

func createAndDelete(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.read(p, "Check", func(ctx context.Context) error {
		_, err := p.Check(ctx, t.query(t.Region))
		return err
	})
	t.wantNothing(p)
	t.wantNoWrite(p, "deleting what never was", func() { t.delete(p, spec) })
	out := t.ensure(p, &spec)
	t.wantServing(spec, out)
	if out.Owner.Key() != spec.Owner.Key() || out.Owner.Install != spec.Owner.Install || out.Preserved ||
		len(out.Changes) == 0 {
		t.errorf("the outcome is %+v, want the spec's owner and some changes", out)
	}
	if !slices.ContainsFunc(out.Addresses, func(a providers.Address) bool { return a.IP.Is4() }) {
		t.errorf("the addresses %v have none of the family asked for", out.Addresses)
	}
	for _, a := range out.Addresses {
		if !a.IP.IsValid() || a.IP.Is4In6() || a.IP.IsUnspecified() ||
			(a.Mode != corev1.LoadBalancerIPModeProxy && a.Mode != corev1.LoadBalancerIPModeVIP) {
			t.errorf("bad address %+v", a)
		}
	}
	if listed := t.list(p); len(listed) != 1 || listed[0].ID != out.ID || listed[0].Owner != out.Owner {
		t.errorf("List shows %+v, want only %+v", listed, out.Balancer)
	}
	t.read(p, "List", func(ctx context.Context) error {
		q := t.query(t.Region)
		q.Cluster += "-other"
		others, err := p.List(ctx, q)
		if len(others) > 0 {
			t.errorf("another cluster's List shows %+v", others)
		}
		return err
	})
	t.delete(p, spec)
	if len(t.made()) > 0 {
		t.errorf("Delete returned nil before the balancer was gone")
	}
	t.wantNothing(p)
	t.delete(p, spec)
}

func restart(t *trial) {
	p, spec := t.start(), t.spec("web")
	first := t.ensure(p, &spec)
	for _, forget := range []bool{false, false, true} {
		if forget {
			spec.ID = ""
		}
		t.wantNoWrite(p, "Ensure with nothing changed", func() {
			out := t.ensure(p, &spec)
			if t.wantAddresses(out.Balancer, first.Balancer); len(out.Changes) > 0 ||
				!slices.Equal(out.Warnings, first.Warnings) {
				t.errorf("with nothing changed, the changes are %q and the warnings %v, after %v",
					out.Changes, out.Warnings, first.Warnings)
			}
		})
		p = t.start()
	}
}

func changePorts(t *trial) {
	p, spec := t.start(), t.spec("web")
	first := t.ensure(p, &spec)
	for _, ports := range [][]v1alpha1.Port{
		{port(80, NodePort), port(443, SecondNodePort)},
		{port(80, MovedNodePort), port(443, SecondNodePort)},
		{port(8443, SecondNodePort)},
	} {
		spec.Ports = ports
		out := t.ensure(p, &spec)
		t.wantServing(spec, out)
		if t.wantAddresses(out.Balancer, first.Balancer); len(out.Changes) == 0 && !t.Direct {
			t.errorf("a change of ports to %v is not among the changes", ports)
		}
		t.wantNoWrite(p, "Ensure after a change of ports", func() { t.ensure(p, &spec) })
	}
}

// noPorts checks a spec with no ports. A balancer gets one when its Service has released all its old nodePorts, and the
// new ones wait for the namespace's share of the request budget.
func noPorts(t *trial) {
	if t.Direct {
		return
	}
	p, spec := t.start(), t.spec("web")
	first := t.ensure(p, &spec)
	for _, ports := range [][]v1alpha1.Port{nil, {port(443, SecondNodePort)}} {
		spec.Ports = ports
		t.ensure(p, &spec)
		t.wantPorts(spec)
		t.wantNoWrite(p, "Ensure with the same ports", func() { t.ensure(p, &spec) })
	}
	out := t.ensure(p, &spec)
	t.wantServing(spec, out)
	t.wantAddresses(out.Balancer, first.Balancer)
}

func sharedListing(t *trial) {
	p, spec := t.start(), t.spec("web")
	q := t.query(t.Region)
	list := func(ctx context.Context) error {
		_, err := p.List(ctx, q)
		return err
	}
	t.read(p, "List", list)
	for _, q.Since = range []time.Time{q.Since, {}} {
		if again, _ := p.during(func() { t.read(p, "List", list) }); len(again) > 0 {
			t.errorf("a List whose Since is before the last listing sent %s", again[0].line)
		}
	}
	// A listing with a later Since must show the balancer that another process has created.
	t.ensure(t.start(), &spec)
	t.wantOnly(p, spec.ID)
}

func longNames(t *trial) {
	p, stem := t.start(), strings.Repeat("n", 62)
	var ids []string
	for _, last := range []string{"a", "b"} {
		spec := t.spec(stem + last)
		if t.OwnNodePorts && len(ids) > 0 {
			spec.Ports = []v1alpha1.Port{port(80, MovedNodePort)}
		}
		out := t.ensure(p, &spec)
		t.wantServing(spec, out)
		if ids = append(ids, out.ID); out.Owner.Key() != spec.Owner.Key() {
			t.errorf("the owner reads back as %+v, want %+v", out.Owner, spec.Owner.Key())
		}
	}
	t.wantOnly(t.start(), ids...)
}

func atOnce(t *trial) {
	p := t.start()
	// The last differs from the first only in its generation.
	specs := []providers.Spec{t.spec("a"), t.spec("b"), t.spec("a")}
	specs[1].Targets, specs[2].Owner.Generation = t.Nodes[2:3], 2
	if t.OwnNodePorts {
		specs[2].Ports = []v1alpha1.Port{port(80, MovedNodePort)}
	}
	each := func(f func(*providers.Spec)) {
		var calls []func()
		for i := range specs {
			calls = append(calls, func() { f(&specs[i]) })
		}
		together(calls...)
	}
	each(func(spec *providers.Spec) { t.ensure(p, spec) })
	t.wantOnly(p, specs[0].ID, specs[1].ID, specs[2].ID)
	t.delete(p, specs[0])
	t.wantOnly(p, specs[1].ID, specs[2].ID)
	for _, spec := range specs[1:] {
		t.wantNoWrite(p, "Ensure after a neighbour's deletion", func() { t.wantServing(spec, t.ensure(p, &spec)) })
	}
	each(func(spec *providers.Spec) { t.delete(p, *spec) })
	t.wantNothing(p)
}

func closing(t *trial) {
	p, spec := t.start(), t.spec("web")
	for _, spec.Mode = range []providers.Mode{providers.Close, providers.Preserve} {
		t.wantNoWrite(p, "closing what never was", func() {
			if out := t.ensure(p, &spec); out.ID != "" {
				t.errorf("closing what never was gives id %q", out.ID)
			}
		})
	}
	spec.Mode = providers.Serve
	first := t.ensure(p, &spec)
	closed := spec
	closed.Mode, closed.Published, closed.Standby = providers.Close, true, t.Nodes[2:]
	closed.Ports = []v1alpha1.Port{port(80, NodePort), port(443, SecondNodePort)}
	out := t.ensure(p, &closed)
	if t.wantTargets(out); out.Preserved || out.ID != first.ID {
		t.errorf("closed, the balancer is %+v", out.Balancer)
	}
	t.wantPorts(spec)
	t.wantNoWrite(p, "closing again", func() { t.ensure(p, &closed) })
	out = t.ensure(p, &spec)
	t.wantServing(spec, out)
	t.wantAddresses(out.Balancer, first.Balancer)
}

// unknownMode checks that a mode which a later version may add counts as Close: it creates nothing, and removes only
// the targets.
func unknownMode(t *trial) {
	const unknown = providers.Preserve + 1
	p, spec := t.start(), t.spec("web")
	spec.Mode = unknown
	if out := t.ensure(p, &spec); out.ID != "" {
		t.errorf("an unknown mode created %s", out.ID)
	}
	spec.Mode = providers.Serve
	first := t.ensure(p, &spec)
	edited := spec
	edited.Mode, edited.Ports = unknown, []v1alpha1.Port{port(443, SecondNodePort)}
	out := t.ensure(p, &edited)
	if t.wantTargets(out); out.Preserved || out.ID != first.ID {
		t.errorf("in an unknown mode, the balancer is %+v", out.Balancer)
	}
	t.wantPorts(spec)
}

func preserve(t *trial) {
	p, spec := t.start(), t.spec("web")
	first := t.ensure(p, &spec)
	spec.Mode = providers.Preserve
	out := t.ensure(p, &spec)
	t.wantTargets(out)
	p = t.start()
	if listed := t.list(p); !out.Preserved || len(listed) != 1 || !listed[0].Preserved {
		t.errorf("preserved, the balancer is %+v and listed as %+v", out.Balancer, listed)
	}
	// A new Service of the same name knows no id, and has other nodePorts.
	spec = t.spec("web")
	spec.Ports = []v1alpha1.Port{port(80, MovedNodePort)}
	out = t.ensure(p, &spec)
	t.wantServing(spec, out)
	t.wantAddresses(out.Balancer, first.Balancer)
	if listed := t.list(p); out.Preserved || len(listed) != 1 || listed[0].Preserved {
		t.errorf("taken back, the balancer is %+v and listed as %+v", out.Balancer, listed)
	}
}

func orphan(t *trial) {
	spec := t.spec(strings.Repeat("orphan", 10))
	t.ensure(t.start(), &spec)
	p := t.start()
	for _, b := range t.list(p) {
		t.delete(p, providers.Spec{Owner: b.Owner, ID: b.ID})
	}
	t.wantNothing(p)
}

// cancelled checks that a call with a cancelled context fails, and does not report the balancer as absent.
func cancelled(t *trial) {
	spec := t.spec("web")
	t.ensure(t.start(), &spec)
	ctx, cancel := context.WithCancel(t.ctx)
	cancel()
	p := t.start()
	_, listErr := p.List(ctx, t.query(t.Region))
	_, ensureErr := p.Ensure(ctx, spec)
	for call, err := range map[string]error{"List": listErr, "Ensure": ensureErr, "Delete": p.Delete(ctx, spec)} {
		if e := t.vet(err); e == nil || e.Kind != providers.KindRetry {
			t.errorf("%s with a cancelled context gives %#v, want Retry", call, e)
		}
	}
	t.wantOnly(p, spec.ID)
}

func twoRegions(t *trial) {
	p, here, there := t.start(), t.spec("web"), t.specIn("web", t.OtherRegion, t.OtherNodes)
	t.ensure(p, &here)
	t.ensure(p, &there)
	t.wantOnly(p, here.ID, there.ID)
	t.wantServing(here, t.ensure(p, &here))
	t.delete(p, here)
	t.wantServing(there, t.ensure(p, &there))
	t.wantOnly(p, there.ID)
}

func edited(t *trial) {
	p, spec := t.start(), t.spec("web")
	spec.Ports = append(spec.Ports, port(443, SecondNodePort))
	first := t.ensure(p, &spec)
	for _, name := range slices.Sorted(maps.Keys(t.Drifts)) {
		t.stage = fmt.Sprintf("drift %q: ", name)
		t.must(t.Drifts[name](spec.ID))
		out := t.ensureUntil(p, &spec, "put right", func(o providers.Outcome) bool { return len(o.Changes) > 0 })
		t.wantServing(spec, out)
		t.wantAddresses(out.Balancer, first.Balancer)
		t.wantNoWrite(p, "Ensure after the repair", func() { t.ensure(p, &spec) })
	}
}

func destroyed(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.must(t.Destroy(t.ensure(p, &spec).ID))
	out := t.ensureUntil(p, &spec, "made anew", func(o providers.Outcome) bool { return len(o.Changes) > 0 })
	t.wantServing(spec, out)
	t.wantOnly(p, out.ID)
	t.must(t.Destroy(out.ID))
	t.delete(p, spec)
	t.wantNothing(p)
}
