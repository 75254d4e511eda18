// Package wait polls for a condition. A check returns nil once the condition
// holds, and otherwise an error that describes the state it saw. After a timeout
// that last error is reported.
package wait

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	k8swait "k8s.io/apimachinery/pkg/util/wait"
)

// Poll says how often and how long to check.
type Poll struct {
	Every time.Duration
	// Factor, if set, multiplies the interval after each check.
	Factor float64
	// Timeout is zero for a wait that only its context ends.
	Timeout time.Duration
}

// Default allows for a machine that is very busy.
var Default = Poll{Every: 100 * time.Millisecond, Timeout: 2 * time.Minute}

// For is [Poll.For] with [Default].
func For(ctx context.Context, check func() error) error { return Default.For(ctx, check) }

// Eventually is [Poll.Eventually] with [Default].
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Default.Eventually(t, check)
}

// For calls check at once, and then until it returns nil or an [Abort].
func (p Poll) For(ctx context.Context, check func() error) error {
	if p.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.Timeout)
		defer cancel()
	}
	var last error
	delay := k8swait.Backoff{Duration: p.Every, Factor: p.Factor, Steps: math.MaxInt}.DelayFunc()
	if delay.Until(ctx, true, true, func(context.Context) (bool, error) {
		last = check()
		if abort, ok := errors.AsType[aborted](last); ok {
			// The mark must not also end a wait that surrounds this one.
			last = abort.error
			return true, nil
		}
		return last == nil, nil
	}) != nil {
		return fmt.Errorf("%w (%w)", last, context.Cause(ctx))
	}
	return last
}

// Eventually fails the test unless check passes in time.
func (p Poll) Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := p.For(t.Context(), check); err != nil {
		t.Fatal(err)
	}
}

type aborted struct{ error }

// Abort marks an error that further checks cannot cure, so that the wait ends with it.
func Abort(err error) error { return aborted{err} }

// That is the result of a check: nil if ok, and else an error that describes the state.
func That(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Sleep is for a measurement that needs a fixed time to pass. It fails if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
