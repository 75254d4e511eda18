package conformance

import "github.com/spanlb/spanlb/providers"

func adoptionCases() []Case {
	return []Case{
		check("adoption/takes-over", adopts, needForeign, needInspect),
		check("adoption/not-found", adopteeMissing),
		check("adoption/owned", adopteeOwned),
		check("adoption/other-region", adopteeElsewhere, needForeign, needInspect, needOtherRegion),
		check("adoption/two-candidates", twoCandidates, needForeign, needInspect),
	}
}

func adopts(t *trial) {
	id, untouched := t.makeForeign("legacy")
	p, spec := t.start(), t.spec("web")
	spec.Adopt = []string{"legacy"}
	t.wantNoWrite(p, "Close or Delete with Adopt", func() {
		closed := spec
		closed.Mode = providers.Close
		if out := t.ensure(p, &closed); out.ID != "" {
			t.errorf("Close adopted %s", out.ID)
		}
		t.delete(p, spec)
	})
	untouched()
	delete(t.foreign, id)
	_ = t.settle(p, "Ensure", func() *providers.Error {
		_, e := t.ensureOnce(p, &spec)
		if seen, _ := t.see(id); len(seen.Targets) == 0 || len(seen.Ports) == 0 {
			t.fatalf("during adoption, the balancer is %+v", seen)
		}
		return e
	})
	t.wantServing(spec, t.ensure(p, &spec))
	t.wantOnly(p, id)
	// After adoption the tags alone identify the balancer.
	p, spec = t.start(), t.spec("web")
	t.wantNoWrite(p, "Ensure of an adopted balancer", func() { t.ensure(p, &spec) })
	t.wantOnly(p, id)
}

func adopteeMissing(t *trial) {
	p, spec := t.start(), t.spec("web")
	spec.Adopt = []string{"missing-" + t.cluster}
	t.wantNoWrite(p, "adopting what is not there", func() {
		_, e := t.tryEnsure(p, &spec)
		t.wantRefusal("adopting what is not there", e, providers.ReasonAdoptionFailed)
	})
}

func adopteeOwned(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.ensure(p, &spec)
	intruder := t.spec("intruder")
	intruder.Adopt = []string{spec.ID}
	t.wantNoWrite(p, "adopting another Service's balancer", func() {
		_, e := t.tryEnsure(p, &intruder)
		t.wantRefusal("adopting another Service's balancer", e, providers.ReasonAdoptionFailed,
			providers.ReasonNotOwned)
	})
}

func adopteeElsewhere(t *trial) {
	id, untouched := t.makeForeign("legacy")
	p, spec := t.start(), t.specIn("web", t.OtherRegion, t.OtherNodes)
	spec.Adopt = []string{id}
	t.wantServing(spec, t.ensure(p, &spec))
	untouched()
	t.wantOnly(p, spec.ID)
}

func twoCandidates(t *trial) {
	id, firstUntouched := t.makeForeign("legacy")
	_, secondUntouched := t.makeForeign("other")
	p, spec := t.start(), t.spec("web")
	spec.Adopt = []string{"legacy", "other"}
	t.wantNoWrite(p, "adopting two balancers", func() {
		_, e := t.tryEnsure(p, &spec)
		t.wantRefusal("adopting two balancers", e, providers.ReasonAdoptionFailed)
	})
	firstUntouched()
	secondUntouched()
	// Two names for one balancer are one candidate.
	delete(t.foreign, id)
	spec.Adopt = []string{"legacy", id}
	t.wantServing(spec, t.ensure(p, &spec))
	t.wantOnly(p, id)
}
