package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/providers"
)

// faultChecks has an entry for each kind of fault, or faultCases fails.
var faultChecks = map[sim.FaultKind]func(*trial){
	sim.Latency:     passing(sim.Fault{Kind: sim.Latency, Delay: 30 * time.Millisecond}),
	sim.LostReply:   passing(sim.Fault{Kind: sim.LostReply, Count: 3}),
	sim.ActionFails: passing(sim.Fault{Kind: sim.ActionFails, Count: 1}),
	sim.Throttle:    stopping(sim.Fault{Kind: sim.Throttle}, providers.KindThrottled, ""),
	sim.ServerError: stopping(sim.Fault{Kind: sim.ServerError}, providers.KindRetry, ""),
	sim.RevokedToken: stopping(sim.Fault{Kind: sim.RevokedToken}, providers.KindNeedsUser,
		providers.ReasonUnauthorized),
	sim.Hang:         hang,
	sim.LateCommit:   lateCommit,
	sim.ActionHangs:  actionHangs,
	sim.StaleListing: staleListing,
	sim.LostScope:    lostScope,
	sim.QuotaFull:    quotaFull,
	sim.DeadRegion:   deadRegion,
}

func faultCases() (cases []Case) {
	for _, kind := range sim.FaultKinds() {
		run, ok := faultChecks[kind]
		if !ok {
			run = func(t *trial) { t.errorf("the suite has no check for this fault") }
		}
		cases = append(cases, check("faults/"+string(kind), run, needWorld, needInspect, needOtherRegion))
	}
	return append(cases, check("faults/each-read", eachRead, needWorld),
		check("faults/sight-returns", sightReturns, needWorld, needInspect),
		check("faults/lost-create", lostCreate, needWorld, needInspect))
}

// eachRead fails the requests of a new process one at a time. The driver must never
// conclude from a failed read that the balancer does not exist.
func eachRead(t *trial) {
	spec := t.spec("web")
	t.ensure(t.start(), &spec)
	for call, f := range map[string]func(*process){
		"List": func(p *process) {
			if listed, err := p.List(t.ctx, t.query(t.Region)); t.vet(err) == nil &&
				(len(listed) != 1 || listed[0].ID != spec.ID) {
				t.errorf("List returns %+v without an error", listed)
			}
		},
		"Ensure": func(p *process) { t.wantNoWrite(p, "Ensure", func() { _, _ = t.ensureOnce(p, new(spec)) }) },
	} {
		for n, hit := 0, true; hit; n++ {
			t.stage = fmt.Sprintf("request %d of %s fails: ", n+1, call)
			t.World.Inject(sim.Fault{Kind: sim.ServerError, Skip: n, Count: 1})
			f(t.start())
			hit = t.World.Faults()[0].Hits > 0
			t.World.ClearFaults()
		}
	}
}

// throughLife creates, updates and deletes one balancer. disturb runs before each of those is finished.
func (t *trial) throughLife(disturb func(*process, operation, *providers.Spec)) {
	p := t.start()
	for _, op := range []operation{creating, updating, deleting} {
		t.stage = string(op) + ": "
		spec := t.prepare(p, op, "web")
		disturb(p, op, &spec)
		t.finish(p, op, &spec)
		t.World.ClearFaults()
	}
}

// tryAFewTimes calls under a fault, and checks that there is no duplicate and no Delete succeeds too early.
func (t *trial) tryAFewTimes(p *process, op operation, spec *providers.Spec) {
	for range 5 {
		e := t.attempt(p, op, spec)
		made := t.made()
		if len(made) > 1 {
			t.fatalf("there are %d balancers", len(made))
		}
		if e == nil && op == deleting && len(made) > 0 {
			t.fatalf("Delete returned nil while the balancer exists")
		}
		t.pause(0)
	}
}

// passing is for temporary faults, after which the driver must converge by itself.
func passing(fault sim.Fault) func(*trial) {
	return func(t *trial) {
		t.throughLife(func(*process, operation, *providers.Spec) { t.World.Inject(fault) })
	}
}

// stopping is for faults that fail every request.
func stopping(fault sim.Fault, kind providers.ErrorKind, reason string) func(*trial) {
	want := func(t *trial, call string, e *providers.Error) string {
		if e == nil || e.Kind != kind || (reason != "" && e.Reason != reason) {
			t.fatalf("%s gives %#v, want kind %d %s", call, e, kind, reason)
		}
		return e.Message
	}
	return func(t *trial) {
		t.throughLife(func(p *process, op operation, spec *providers.Spec) {
			defer t.World.Inject(fault)()
			var first string
			sent, _ := p.during(func() { first = want(t, string(op), t.attempt(p, op, spec)) })
			for i, r := range sent {
				if slices.Contains(sent[:i], r) {
					t.errorf("one call repeated %s", r.line)
				}
			}
			a, b :=
				want(t, string(op), t.attempt(t.start(), op, spec)), want(t, string(op), t.attempt(t.start(), op, spec))
			if a != b {
				t.errorf("the same failure reads %q, %q and %q", first, a, b)
			}
			_, err := t.start().Check(t.ctx, t.query(t.Region))
			want(t, "Check", t.vet(err))
			_, err = t.start().List(t.ctx, t.query(t.Region))
			want(t, "List", t.vet(err))
			_, err = t.start().Resolve(t.ctx, t.query(t.Region), "192.0.2.213")
			want(t, "Resolve", t.vet(err))
		})
	}
}

// hang checks that a call keeps to its own deadline while it shares another call's hanging request.
func hang(t *trial) {
	t.throughLife(func(p *process, op operation, spec *providers.Spec) {
		lift := t.World.Inject(sim.Fault{Kind: sim.Hang})
		together(func() {
			_, err := p.List(t.ctx, t.query(t.Region))
			_ = t.vet(err)
		}, func() {
			defer lift()
			t.waitFor("a hanging request", func() bool { return t.World.Faults()[0].Hits > 0 })
			ctx, cancel := context.WithTimeout(t.ctx, 200*time.Millisecond)
			defer cancel()
			call := *spec
			call.Since = time.Now()
			done := make(chan error, 1)
			go func() {
				if op == deleting {
					done <- p.Delete(ctx, call)
					return
				}
				_, err := p.Ensure(ctx, call)
				done <- err
			}()
			select {
			case err := <-done:
				if e := t.vet(err); e == nil || e.Kind != providers.KindRetry {
					t.errorf("a call that timed out gives %#v, want Retry", e)
				}
			case <-time.After(callTimeout):
				t.errorf("a call outlived its context by %s", callTimeout)
			}
		})
	})
}

// lateCommit lets a write land after the driver has had the chance to repeat it.
func lateCommit(t *trial) {
	const delay = 500 * time.Millisecond
	t.throughLife(func(p *process, op operation, spec *providers.Spec) {
		t.World.Inject(sim.Fault{Kind: sim.LateCommit, Count: 1, Delay: delay})
		_ = t.settle(p, string(op), func() *providers.Error { return t.attempt(p, op, spec) })
		t.sleep(2 * delay)
	})
}

// lostCreate deletes a Service whose create got no reply and has not taken effect yet. The Delete must not finish
// before the balancer appears, since nothing would delete it afterwards.
func lostCreate(t *trial) {
	create := t.createOperation()
	p, spec := t.start(), t.spec("web")
	commit := t.World.Inject(sim.Fault{Kind: sim.LateCommit, Operation: create, Count: 1})
	t.waitFor("the create", func() bool {
		_, _ = t.ensureOnce(p, &spec)
		return t.World.Faults()[0].Hits > 0
	})
	closed := spec
	closed.Mode = providers.Close
	if _, e := t.ensureOnce(p, &closed); e == nil || e.Kind != providers.KindWorking {
		t.errorf("Close gives %#v while the balancer may still appear, want Working", e)
	}
	if e := t.deleteOnce(p, &spec); e == nil || e.Kind != providers.KindWorking {
		t.errorf("Delete gives %#v while the balancer may still appear, want Working", e)
	}
	commit()
	t.waitFor("the late balancer", func() bool { return len(t.made()) > 0 })
	t.finish(p, deleting, &spec)
}

// createOperation returns the simulator's name for the request that creates a balancer. It finds that request by
// stopping a process after each write in turn.
func (t *trial) createOperation() string {
	for n := 1; ; n++ {
		p, spec := t.start(), t.spec(fmt.Sprint("probe-", n))
		p.crashAt(n, true)
		_, e := t.tryEnsure(p, &spec)
		if !p.crashed() {
			t.fatalf("Ensure gives %#v before any write has created a balancer", e)
		}
		created, writes := len(t.made()) > 0, t.World.Writes()
		if t.delete(t.start(), spec); created {
			return writes[len(writes)-1].Operation
		}
	}
}

func actionHangs(t *trial) {
	t.throughLife(func(p *process, op operation, spec *providers.Spec) {
		defer t.World.Inject(sim.Fault{Kind: sim.ActionHangs})()
		t.tryAFewTimes(p, op, spec)
	})
}

func staleListing(t *trial) {
	t.list(t.start()) // The listings are stuck at this, with no balancer.
	lift := t.World.Inject(sim.Fault{Kind: sim.StaleListing})
	p, spec := t.start(), t.spec("web")
	t.tryAFewTimes(p, creating, &spec)
	t.stage = "with no id: "
	t.tryAFewTimes(t.start(), creating, new(t.spec("web")))
	lift()
	t.finish(p, creating, &spec)

	t.stage = "update: "
	lift = t.World.Inject(sim.Fault{Kind: sim.StaleListing})
	spec.Targets = t.Nodes[1:3]
	t.tryAFewTimes(p, updating, &spec)
	lift()
	t.finish(p, updating, &spec)
	t.finish(p, deleting, &spec)

	t.stage = "delete: "
	spec = t.spec("web")
	t.list(t.start())
	lift = t.World.Inject(sim.Fault{Kind: sim.StaleListing})
	if t.tryAFewTimes(p, creating, &spec); spec.ID != "" {
		p = t.start()
		t.tryAFewTimes(p, deleting, &spec)
	}
	lift()
	t.finish(p, deleting, &spec)

	// The orchestrator abandons a delete if the balancer has another owner, so a lagging listing must not suggest that.
	t.stage = "listings that still show the deleted balancer: "
	p, spec = t.start(), t.spec("lagging")
	t.ensure(p, &spec)
	t.list(p)
	lift = t.World.Inject(sim.Fault{Kind: sim.ServerError, WritesOnly: true, Skip: 1})
	_ = t.deleteOnce(p, &spec)
	lift()
	lift = t.World.Inject(sim.Fault{Kind: sim.StaleListing})
	for _, p := range []*process{p, t.start()} {
		if e := t.deleteOnce(p, &spec); e != nil && e.Kind == providers.KindNeedsUser {
			t.errorf("Delete stops with %s: %v", e.Reason, e)
		}
	}
	lift()
	t.finish(p, deleting, &spec)
}

func lostScope(t *trial) {
	p, spec := t.start(), t.spec("web")
	id := t.ensure(p, &spec).ID
	lift := t.World.Inject(sim.Fault{Kind: sim.LostScope})
	for _, p := range []*process{p, t.start()} {
		t.tryAFewTimes(p, updating, &spec)
	}
	lift()
	if t.finish(p, updating, &spec); spec.ID != id {
		t.errorf("balancer %s was replaced by %s", id, spec.ID)
	}
	lift = t.World.Inject(sim.Fault{Kind: sim.LostScope})
	for _, p := range []*process{p, t.start()} {
		t.tryAFewTimes(p, deleting, &spec)
	}
	lift()
	t.finish(p, deleting, &spec)

	// The scope may also go between two requests of one call.
	for skip := 1; skip <= 5; skip++ {
		t.stage = fmt.Sprintf("the scope goes after request %d of Delete: ", skip)
		p, spec = t.start(), t.spec(fmt.Sprint("web-", skip))
		t.ensure(p, &spec)
		lift = t.World.Inject(sim.Fault{Kind: sim.LostScope, Skip: skip})
		t.tryAFewTimes(p, deleting, &spec)
		lift()
		t.finish(p, deleting, &spec)
	}
}

// sightReturns hides all resources from the first requests of a Delete, after another install has taken over the
// balancer with the stored id. The driver must not delete by that id without seeing the tags.
func sightReturns(t *trial) {
	spec := t.spec("web")
	t.ensure(t.start(), &spec)
	heir := spec
	heir.Owner.Install, heir.Owner.Inherits = "second-install", spec.Owner.Install
	t.ensure(t.start(), &heir)
	for blind := 1; blind <= 10; blind++ {
		lift := t.World.Inject(sim.Fault{Kind: sim.LostScope, Count: blind})
		_ = t.tryDelete(t.start(), spec)
		lift()
		if _, exists := t.see(spec.ID); !exists {
			t.fatalf("after %d requests that showed nothing, Delete deleted another install's balancer", blind)
		}
	}
	t.wantServing(heir, t.ensure(t.start(), &heir))
}

func quotaFull(t *trial) {
	p := t.start()
	spec, second := t.prepare(p, updating, "web"), t.spec("second")
	lift := t.World.Inject(sim.Fault{Kind: sim.QuotaFull})
	_, e := t.tryEnsure(p, &second)
	t.wantRefusal("creating over the quota", e, providers.ReasonQuotaExceeded)
	t.wantServing(spec, t.ensure(p, &spec))
	lift()
	t.wantServing(second, t.ensure(p, &second))
	t.wantOnly(p, spec.ID, second.ID)
}

func deadRegion(t *trial) {
	t.throughLife(func(p *process, op operation, spec *providers.Spec) {
		defer t.World.Inject(sim.Fault{Kind: sim.DeadRegion, Region: t.Region})()
		if e := t.attempt(p, op, spec); e == nil || e.Kind != providers.KindRetry {
			t.errorf("in a dead region the call gives %#v, want Retry", e)
		}
		there := t.specIn(fmt.Sprint("other-", op), t.OtherRegion, t.OtherNodes)
		t.wantServing(there, t.ensure(p, &there))
		t.delete(p, there)
	})
}
