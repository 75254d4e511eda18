package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

const (
	// maxAttempts bounds how often one call starts again after ErrChanged.
	maxAttempts = 4
	// lookAgain is the wait for a cloud's reads to catch up.
	lookAgain = 2 * time.Second
)

// Config describes a cloud's behaviour.
type Config struct {
	// CreateLag is how long after a create request the resource may first appear.
	CreateLag time.Duration
	// ReadsLag is set if even a read by id can miss a resource whose create has succeeded.
	ReadsLag bool
	// Deferrable picks the errors that [Call.TryDefer] keeps for the end of the call. Nil picks those that need the
	// user.
	Deferrable func(error) bool
}

// Engine implements Ensure and Delete of providers.Driver. M is what the driver remembers of one balancer between
// calls.
type Engine[B Balancer, M any] struct {
	config Config
	start  func(*Call[M]) (Operation[B], error)
	locks  locks

	mu     sync.Mutex
	states map[providers.Owner]*state[M]
}

// state is kept for each balancer until it is deleted. The balancer's lock guards it.
type state[M any] struct {
	memory  M
	pending map[string]pendingCreate
}

// New makes an engine. start makes the operation for one call, without I/O.
func New[B Balancer, M any](config Config, start func(*Call[M]) (Operation[B], error)) *Engine[B, M] {
	if config.Deferrable == nil {
		config.Deferrable = func(err error) bool { return IsKind(err, providers.KindNeedsUser) }
	}
	return &Engine[B, M]{config: config, start: start, states: map[providers.Owner]*state[M]{}}
}

// Balancers returns how many balancers the engine has been called for and has not forgotten.
func (e *Engine[B, M]) Balancers() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.states)
}

// Ensure is as in providers.Driver. An unknown mode counts as Close, which creates and deletes nothing.
func (e *Engine[B, M]) Ensure(ctx context.Context, spec providers.Spec) (out providers.Outcome, err error) {
	if spec.Mode != providers.Serve && spec.Mode != providers.Preserve {
		spec.Mode = providers.Close
	}
	err = e.call(ctx, &Call[M]{Spec: spec}, func(r run[B, M]) error {
		err := r.attempt(ctx, r.ensure)
		out = r.op.Report(err)
		out.Changes = r.Changes
		return cmp.Or(r.op.End(err), r.deferred)
	})
	return out, err
}

// Delete is as in providers.Driver.
func (e *Engine[B, M]) Delete(ctx context.Context, spec providers.Spec) error {
	return e.call(ctx, &Call[M]{Spec: spec, Deleting: true}, func(r run[B, M]) error {
		err := cmp.Or(r.op.End(r.attempt(ctx, r.delete)), r.deferred)
		r.forget = err == nil
		return err
	})
}

// call does the work of one call under the balancer's lock.
func (e *Engine[B, M]) call(ctx context.Context, c *Call[M], work func(run[B, M]) error) error {
	c.config, c.locks = &e.config, &e.locks
	unlock, err := c.Lock(ctx, c.Spec.Owner.Name(""))
	if err != nil {
		return err
	}
	defer unlock()
	key := c.Spec.Owner.Key()
	s := e.stateOf(key)
	c.Memory, c.pending = &s.memory, s.pending
	defer func() {
		if s.pending = c.pending; len(s.pending) == 0 {
			s.pending = nil // An emptied map keeps its room.
		}
	}()
	if !c.Serving() && len(c.pending) > 0 {
		// An older listing cannot show a create that took effect late. The first call after the wait needs one too.
		c.Spec.Since = time.Now()
		maps.DeleteFunc(c.pending, func(part string, _ pendingCreate) bool { return !c.Pending(part) })
	}
	op, err := e.start(c)
	if err != nil {
		return err
	}
	err = work(run[B, M]{c, op})
	if c.forget {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.states, key)
	}
	return err
}

func (e *Engine[B, M]) stateOf(key providers.Owner) *state[M] {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.states[key] == nil {
		e.states[key] = &state[M]{}
	}
	return e.states[key]
}

// run is one call, and the driver's operation for it.
type run[B Balancer, M any] struct {
	*Call[M]
	op Operation[B]
}

// attempt does the work, and does it again if the balancer changes meanwhile.
func (r run[B, M]) attempt(ctx context.Context, work Step) error {
	err := ErrChanged
	for i := 0; i < maxAttempts && errors.Is(err, ErrChanged); i++ {
		r.deferred = nil
		if err = r.op.Begin(ctx); err == nil {
			err = work(ctx)
		}
	}
	switch {
	case errors.Is(err, ErrChanged):
		return providers.Working(200*time.Millisecond, "the balancer is changing")
	case errors.Is(err, ErrDone):
		return nil
	}
	return err
}
