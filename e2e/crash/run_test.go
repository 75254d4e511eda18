package crash

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// write is the nth write of one operation that commits in a stage.
type write struct {
	provider, operation string
	n                   int
}

// death is a point at which the controller dies.
type death struct {
	write
	after bool
	// abandon deletes the Service before the controller is back.
	abandon bool
}

func (d death) String() string {
	when := map[bool]string{false: "before", true: "after"}[d.after]
	return fmt.Sprintf("%s %s %s #%d", when, d.provider, d.operation, d.n)
}

// fuse records a stage's writes, and kills the controller at one of them.
type fuse struct {
	at   death
	kill func()

	mu        sync.Mutex
	committed []write
	blown     bool
}

func (f *fuse) pass(r sim.Request, after bool) sim.Verdict {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := write{r.Provider, r.Operation, 1}
	for slices.Contains(f.committed, w) {
		w.n++
	}
	if after {
		f.committed = append(f.committed, w)
	}
	if f.blown || w != f.at.write || after != f.at.after {
		return sim.Proceed
	}
	f.blown = true
	f.kill()
	return sim.Drop
}

func (f *fuse) state() (committed []write, blown bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.committed), f.blown
}

// run is one performance of a script.
type run struct {
	*lab.Lab
	service lab.Service
	// seen holds every balancer that has existed, by provider and id.
	mu   sync.Mutex
	seen map[string]lab.Balancer
}

// outcome has an entry for each stage that was played.
type outcome struct {
	writes [][]write
	died   []bool
}

// perform plays a script in a lab, with at most one death in each stage.
func perform(ctx context.Context, l *lab.Lab, s script, deaths map[int]death) (o outcome, err error) {
	defer func() {
		if violations := l.Journal.Violations(); err != nil || len(violations) > 0 {
			err = fmt.Errorf("%w %q\n%s", err, violations, l.Story())
		}
	}()
	r := &run{Lab: l, service: lab.Service{Name: web, Local: true}.Clone(), seen: map[string]lab.Balancer{}}
	for _, n := range s.nodes {
		if err := l.SetNode(ctx, n); err != nil {
			return o, err
		}
	}
	if err := l.Controller.Start(ctx); err != nil {
		return o, err
	}
	for i, stage := range s.stages {
		f := &fuse{at: deaths[i], kill: l.Controller.Kill}
		if err := r.play(ctx, stage, f); err != nil {
			return o, fmt.Errorf("stage %s, death %v: %w", stage.name, f.at, err)
		}
		writes, blown := f.state()
		if o.writes, o.died = append(o.writes, writes), append(o.died, blown); blown && f.at.abandon {
			break
		}
	}
	return o, nil
}

func (r *run) play(ctx context.Context, s stage, f *fuse) error {
	r.Journal.Note("stage %s", s.name)
	before := r.Balancers()
	r.mu.Lock()
	clear(r.seen)
	r.mu.Unlock()
	r.look()
	r.World.SetHooks(sim.Hooks{
		BeforeWrite: func(req sim.Request) sim.Verdict { return f.pass(req, false) },
		AfterWrite: func(req sim.Request) sim.Verdict {
			r.look()
			return f.pass(req, true)
		},
	})
	if err := s.begin(ctx, r.Lab, &r.service); err != nil {
		return err
	}
	settled := func() error {
		if s.replaces && slices.ContainsFunc(r.Balancers(), func(b lab.Balancer) bool { return b.ID == before[0].ID }) {
			return errors.New("the old balancer is still there")
		}
		return r.Converged(ctx)
	}
	died := func() bool { _, blown := f.state(); return blown }
	if err := lab.Convergence.For(ctx, func() error {
		if died() {
			return nil
		}
		return settled()
	}); err != nil || !died() {
		return errors.Join(err, r.checkChurn(s))
	}
	if f.at.abandon {
		if err := r.DeleteService(ctx, web); err != nil {
			return err
		}
	}
	if err := r.Controller.Start(ctx); err != nil {
		return err
	}
	return errors.Join(lab.Convergence.For(ctx, settled), r.checkChurn(s))
}

func (r *run) look() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range r.Balancers() {
		r.seen[b.Provider+"/"+b.ID] = b
	}
}

// checkChurn finds what the end state cannot show: a balancer that was doubled
// for a while, or deleted and made again.
func (r *run) checkChurn(s stage) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	allowed, ids := 1, map[lab.Place][]string{}
	if s.replaces {
		allowed = 2
	}
	for id, b := range r.seen {
		if ids[b.Place] = append(ids[b.Place], id); len(ids[b.Place]) > allowed {
			return fmt.Errorf("%v has had the balancers %s", b.Place, strings.Join(ids[b.Place], " and "))
		}
	}
	return nil
}
