package conformance

import (
	"fmt"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// operation is a change that a crash or a fault can interrupt.
type operation string

const (
	creating operation = "create"
	updating operation = "update"
	deleting operation = "delete"
)

// prepare brings a new Service's balancer to where the operation begins, and
// returns the spec that the operation takes.
func (t *trial) prepare(p *process, op operation, service string) providers.Spec {
	spec := t.spec(service)
	spec.Ports = []v1alpha1.Port{port(80, NodePort), port(443, SecondNodePort)}
	if op != creating {
		t.ensure(p, &spec)
	}
	if op == updating {
		spec.Targets, spec.Ports = t.Nodes[1:3], []v1alpha1.Port{port(80, MovedNodePort), port(8443, SecondNodePort)}
	}
	return spec
}

func (t *trial) attempt(p *process, op operation, spec *providers.Spec) *providers.Error {
	if op == deleting {
		return t.deleteOnce(p, spec)
	}
	_, e := t.ensureOnce(p, spec)
	return e
}

// finish checks that the operation ends with exactly what the spec asks for.
func (t *trial) finish(p *process, op operation, spec *providers.Spec) {
	if op == deleting {
		t.delete(p, *spec)
		t.wantNothing(p)
		return
	}
	id := spec.ID
	out := t.ensure(p, spec)
	t.wantServing(*spec, out)
	if t.wantOnly(p, out.ID); op == updating && out.ID != id {
		t.errorf("balancer %s was replaced by %s", id, out.ID)
	}
}

// aftermath is what the next process does after a crash.
type aftermath string

const (
	thenConverge aftermath = "converge"
	thenDelete   aftermath = "delete"
	// thenCollect deletes only what a listing shows, as for a Service that has gone.
	thenCollect aftermath = "collect"
)

func crashCases() (cases []Case) {
	for _, plan := range []struct {
		op   operation
		then aftermath
	}{
		{creating, thenConverge}, {creating, thenDelete}, {creating, thenCollect},
		{updating, thenConverge}, {updating, thenDelete}, {deleting, thenDelete}, {deleting, thenCollect},
	} {
		for _, when := range []string{"before", "after"} {
			cases = append(cases, check(fmt.Sprintf("crashes/%s-%s-then-%s", plan.op, when, plan.then), func(t *trial) {
				writes := 0
				for t.crash(plan.op, writes+1, when, plan.then) {
					writes++
				}
				if writes == 0 {
					t.errorf("no write was seen: the driver must use the account's Transport, and IsWrite must " +
						"know its writes")
				}
			}))
		}
	}
	return cases
}

// crash reports false if the operation has fewer than n writes.
func (t *trial) crash(op operation, n int, when string, then aftermath) bool {
	t.stage = fmt.Sprintf("crash %s write %d: ", when, n)
	p := t.start()
	spec := t.prepare(p, op, fmt.Sprint("web-", n))
	p.crashAt(n, when == "after")
	e := t.settle(p, string(op), func() *providers.Error { return t.attempt(p, op, &spec) })
	if !p.crashed() {
		if e != nil {
			t.fatalf("%s: %v", op, e)
		}
		p.crashAt(0, false)
		t.finish(p, deleting, &spec)
		return false
	}
	p = t.start()
	switch then {
	case thenConverge:
		t.finish(p, op, &spec)
		t.finish(p, deleting, &spec)
	case thenDelete:
		t.finish(p, deleting, &spec)
	case thenCollect:
		for _, b := range t.list(p) {
			t.delete(p, providers.Spec{Owner: b.Owner, ID: b.ID})
		}
		t.wantNothing(p)
	}
	return true
}
