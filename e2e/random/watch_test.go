package random

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	askEvery = 100 * time.Millisecond
	// watchLag is how long DNS may take to show what the API server has, on a
	// busy machine.
	watchLag = 20 * time.Second
)

// watch holds DNS and the clouds to the invariants while a sequence runs. It
// dates an answer before it was given and a deletion after it happened, so a
// slow machine can hide a violation but cannot invent one.
type watch struct {
	lab   *lab.Lab
	tally *tally
	stop  func()

	mu        sync.Mutex
	services  map[string]*watched
	balancers map[string]*history
	// answered is when each address was last in an answer.
	answered map[string]time.Time
	// fuse counts down the hooks until the controller dies. Zero is never.
	fuse int
}

type watched struct {
	living bool
	// resumedAt is when a change of type was undone. The balancers from before
	// may still go at once.
	resumedAt time.Time
	// steady is set while the Service has always wanted some region.
	steady bool
	last   []string
}

// history is what is known of a balancer that exists or once did.
type history struct {
	lab.Balancer
	firstSeen time.Time
	gone      bool
	// retiredAt is when spanlb deleted it while its Service lived.
	retiredAt time.Time
}

func startWatch(ctx context.Context, l *lab.Lab, total *tally) *watch {
	w := &watch{lab: l, tally: total, services: map[string]*watched{}, balancers: map[string]*history{}, answered: map[string]time.Time{}}
	l.World.SetHooks(sim.Hooks{BeforeWrite: w.atWrite, AfterWrite: w.atWrite})
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	for _, name := range serviceNames {
		asking.Go(func() { w.follow(ctx, name) })
	}
	w.stop = func() {
		cancel()
		asking.Wait()
	}
	return w
}

func (w *watch) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *watch) created(name string) {
	w.locked(func() {
		// What went with an earlier Service of this name must be seen to go first.
		w.survey()
		w.services[name] = &watched{living: true, steady: true}
	})
}

func (w *watch) ended(name string) { w.locked(func() { w.services[name] = &watched{} }) }

func (w *watch) resumed(name string) {
	w.locked(func() { w.services[name] = &watched{living: true, resumedAt: time.Now()} })
}

// excuse allows the Service an empty answer while none of its balancers is published.
func (w *watch) excuse(name string) { w.locked(func() { w.services[name].steady = false }) }

// lose is told of a balancer that the test is about to delete.
func (w *watch) lose(b lab.Balancer) {
	w.locked(func() {
		w.balancers[b.Provider+b.ID] = &history{Balancer: b, gone: true}
		w.services[b.Place.Service].steady = false
	})
}

func (w *watch) arm(hooks int) { w.locked(func() { w.fuse = hooks }) }

func (w *watch) kill() {
	w.tally.add(countDeaths, 1)
	w.lab.Controller.Kill()
}

func (w *watch) atWrite(sim.Request) sim.Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.survey()
	if w.fuse--; w.fuse != 0 {
		return sim.Proceed
	}
	w.kill()
	return sim.Drop
}

func (w *watch) survey() {
	present := map[string]bool{}
	for _, b := range w.lab.Balancers() {
		key := b.Provider + b.ID
		if present[key] = true; w.balancers[key] == nil {
			w.balancers[key] = &history{firstSeen: time.Now()}
			w.tally.add(countCreated, 1)
		}
		w.balancers[key].Balancer = b
	}
	for key, h := range w.balancers {
		if h.gone || present[key] {
			continue
		}
		h.gone = true
		if s := w.services[h.Place.Service]; s.living && h.firstSeen.After(s.resumedAt) {
			if h.retiredAt = time.Now(); w.checkDrained(h) {
				w.tally.add(countRetired, 1)
			}
		}
	}
}

// checkDrained reports whether the balancer was ever in an answer.
func (w *watch) checkDrained(h *history) (answered bool) {
	for _, address := range h.Addresses {
		last, ok := w.answered[address]
		if answered = answered || ok; ok && h.retiredAt.Before(last.Add(lab.TTL)) {
			w.lab.Journal.Violate("deleted within a TTL of its last answer: balancer %s of %v", h.ID, h.Place)
		}
	}
	return answered
}

func (w *watch) follow(ctx context.Context, name string) {
	var nextInquiry time.Time
	for ; ctx.Err() == nil; time.Sleep(askEvery) {
		if w.ask(name) && time.Now().After(nextInquiry) {
			w.inquire(ctx, name)
			nextInquiry = time.Now().Add(time.Second)
		}
	}
}

// ask reports whether the answer is empty though the Service has a healthy balancer.
func (w *watch) ask(name string) (doubtful bool) {
	var s *watched
	if w.locked(func() { s = w.services[name] }); s == nil || !s.living {
		return false
	}
	asked := time.Now()
	answer, err := w.lab.Lookup(name)
	if err != nil {
		// The controller is dead, or starting.
		return false
	}
	w.tally.add(countAnswers, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(answer) > 0 {
		w.record(answer, asked)
		s.last = answer
		return false
	}
	for _, b := range w.lab.Balancers() {
		if b.Place.Service != name || len(b.Healthy) == 0 {
			continue
		}
		doubtful = true
		// Make before break: only a published successor may end the last balancer's turn.
		if s == w.services[name] && s.steady && overlap(b.Addresses, s.last) {
			w.lab.Journal.Violate("an empty answer: %s has always wanted a region, and its last balancer %s is healthy", name, b.ID)
		}
	}
	return doubtful
}

func (w *watch) record(answer []string, asked time.Time) {
	for _, address := range answer {
		w.answered[address] = asked
	}
	for _, h := range w.balancers {
		if !h.retiredAt.IsZero() && overlap(h.Addresses, answer) {
			w.checkDrained(h)
		}
	}
}

// inquire holds an empty answer against the RegionalBalancers, for as long as
// one of them stays published and healthy.
func (w *watch) inquire(ctx context.Context, name string) {
	began := time.Now()
	// There is no Timeout, because only a query that was sent after watchLag shows a violation.
	_ = wait.Poll{Every: askEvery}.For(ctx, func() error {
		objects, _ := w.lab.Objects(ctx) // fails only when the sequence is over
		i := slices.IndexFunc(objects, func(rb v1alpha1.RegionalBalancer) bool {
			return rb.Spec.Service == name && rb.Status.Phase.InDNS() && slices.ContainsFunc(w.lab.Balancers(), func(b lab.Balancer) bool {
				return b.ID == rb.Status.ID && len(b.Healthy) > 0
			})
		})
		late := time.Since(began) > watchLag
		if i < 0 || !w.ask(name) {
			return nil
		}
		if late {
			w.lab.Journal.Violate("an empty answer: %s is published and healthy", objects[i].Name)
		}
		return wait.That(late, "the answer is still empty")
	})
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(x string) bool { return slices.Contains(b, x) })
}
