package conformance

import (
	"reflect"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// tagsGoStale is longer than a driver may use cached tags before a write.
const tagsGoStale = 11 * time.Second

func ownershipCases() []Case {
	return []Case{
		check("ownership/other-install", otherInstall),
		check("ownership/old-tags", oldTags),
		check("ownership/other-service", otherService),
		check("ownership/later-balancer", laterBalancer),
		check("ownership/same-name", sameName, needForeign, needInspect),
	}
}

func otherInstall(t *trial) {
	spec := t.spec("web")
	first := t.ensure(t.start(), &spec)
	p, restored := t.start(), t.spec("web")
	restored.Owner.Install, restored.Targets = "second-install", t.Nodes[2:3]
	if listed := t.list(p); len(listed) != 1 || listed[0].Owner.Install != spec.Owner.Install {
		t.errorf("List shows %+v, want the first install's balancer", listed)
	}
	for _, id := range []string{"", spec.ID} {
		t.wantNoWrite(p, "a restored copy", func() {
			for _, restored.Mode = range []providers.Mode{providers.Close, providers.Preserve, providers.Serve} {
				restored.ID = id
				_, e := t.tryEnsure(p, &restored)
				t.wantRefusal("Ensure by a restored copy", e, providers.ReasonOtherInstall)
			}
			restored.ID = id
			t.wantRefusal("Delete by a restored copy", t.tryDelete(p, restored), providers.ReasonOtherInstall)
		})
	}
	restored.Owner.Inherits = spec.Owner.Install
	out := t.ensure(p, &restored)
	t.wantServing(restored, out)
	t.wantAddresses(out.Balancer, first.Balancer)
	// Every part now has the new install's tags, so Inherits is no longer needed.
	restored.Owner.Inherits = ""
	t.delete(t.start(), restored)
	t.wantNothing(t.start())
}

// oldTags checks that a process with cached tags writes nothing after another install has taken over.
func oldTags(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.ensure(p, &spec)
	heir := spec
	heir.Owner.Install, heir.Owner.Inherits = "second-install", spec.Owner.Install
	t.ensure(t.start(), &heir)
	if sent, _ := p.during(func() { t.sleep(tagsGoStale) }); len(sent) > 0 {
		t.errorf("between calls, the driver sent %s", sent[0].line)
	}
	spec.Targets, spec.Since = t.Nodes[:3], time.Time{}
	t.wantNoWrite(p, "a process with old tags", func() {
		t.wantRefusal("Ensure with old tags", t.settle(p, "Ensure", func() *providers.Error {
			_, err := p.Ensure(t.ctx, spec)
			return t.vet(err)
		}), providers.ReasonOtherInstall)
	})
}

func otherService(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.ensure(p, &spec)
	intruder := t.spec("intruder")
	intruder.Targets = t.Nodes[2:3]
	t.wantNoWrite(p, "a Service with another's id", func() {
		intruder.ID = spec.ID
		_, e := t.tryEnsure(p, &intruder)
		t.wantRefusal("Ensure with another Service's id", e, providers.ReasonNotOwned)
		intruder.ID, intruder.Mode = spec.ID, providers.Close
		_, _ = t.tryEnsure(p, &intruder)
		intruder.ID = spec.ID
		_ = t.tryDelete(p, intruder)
	})
	t.wantServing(spec, t.ensure(p, &spec))
}

// laterBalancer checks that a paused process, which resumes a delete that another has finished, does not delete the
// balancer of a new Service of the same name.
func laterBalancer(t *trial) {
	paused, old := t.start(), t.spec("web")
	t.ensure(paused, &old)
	p, spec := t.start(), t.spec("web")
	t.delete(p, old)
	// A cloud whose ids are names cannot tell the two apart.
	if t.ensure(p, &spec); spec.ID == old.ID {
		return
	}
	for _, stale := range []*process{paused, t.start()} {
		if e := t.tryDelete(stale, old); e == nil || e.Reason != providers.ReasonReplaced || e.Replacement != spec.ID {
			t.errorf("Delete with the earlier balancer's id gives %#v, want Replaced with %s", e, spec.ID)
		}
		t.wantOnly(t.start(), spec.ID)
		t.wantNoWrite(p, "Ensure of the later balancer", func() { t.wantServing(spec, t.ensure(p, &spec)) })
	}
}

// makeForeign returns a balancer's id, and a check that it is as it was made.
func (t *trial) makeForeign(name string) (id string, untouched func()) {
	id, err := t.Foreign(name)
	t.must(err)
	t.foreign[id] = true
	before, _ := t.see(id)
	return id, func() {
		after, _ := t.see(id)
		if after.Healthy, before.Healthy = nil, nil; !reflect.DeepEqual(after, before) {
			t.errorf("the foreign balancer was %+v, and is %+v", before, after)
		}
	}
}

func sameName(t *trial) {
	p, spec := t.start(), t.spec("web")
	_, untouched := t.makeForeign(spec.Owner.Name(""))
	_, e := t.tryEnsure(p, &spec)
	if t.wantRefusal("Ensure with a foreign balancer in the way", e, providers.ReasonNotOwned); spec.ID != "" {
		t.errorf("the outcome has the id %q", spec.ID)
	}
	spec.Mode = providers.Close
	_, _ = t.tryEnsure(p, &spec)
	t.delete(p, spec)
	untouched()
	t.wantNothing(p)
}
