package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/spanlb/spanlb/providers"
)

// Call is one call of Ensure or Delete. A driver's operation embeds it.
type Call[M any] struct {
	Spec providers.Spec
	// Deleting is set in a call of Delete.
	Deleting bool
	// Memory lasts from one call for this balancer to the next. Those never overlap, so it needs no lock. It is only a
	// cache: the process may die between any two requests.
	Memory *M
	// Changes and Warnings are for the Outcome.
	Changes  []string
	Warnings []providers.Problem

	config   *Config
	locks    *locks
	pending  map[string]pendingCreate
	deferred error
	forget   bool
}

// Serving reports whether the call is an Ensure in mode Serve, the only kind that may create anything.
func (c *Call[M]) Serving() bool { return !c.Deleting && c.Spec.Mode == providers.Serve }

// Changed records a write that succeeded, such as "added target node-a".
func (c *Call[M]) Changed(format string, args ...any) {
	c.Changes = append(c.Changes, fmt.Sprintf(format, args...))
}

// Warnf records a warning.
func (c *Call[M]) Warnf(reason, format string, args ...any) {
	c.Warn(providers.Problemf(reason, format, args...))
}

// Warn records warnings, each once.
func (c *Call[M]) Warn(problems ...providers.Problem) {
	for _, problem := range problems {
		if !slices.Contains(c.Warnings, problem) {
			c.Warnings = append(c.Warnings, problem)
		}
	}
}

// Defer keeps an error for the end of the call, so that one bad setting does not stop the targets from being updated.
// The first error is reported, except that one which needs the user replaces one that does not.
func (c *Call[M]) Defer(err error) {
	if c.deferred == nil || IsKind(err, providers.KindNeedsUser) && !IsKind(c.deferred, providers.KindNeedsUser) {
		c.deferred = err
	}
}

// TryDefer defers an error that Config.Deferrable picks, and returns any other.
func (c *Call[M]) TryDefer(err error) error {
	if err == nil || !c.config.Deferrable(err) {
		return err
	}
	c.Defer(err)
	return nil
}

// Deferring returns a step whose error goes to TryDefer.
func (c *Call[M]) Deferring(step Step) Step {
	return func(ctx context.Context) error { return c.TryDefer(step(ctx)) }
}

// Deferred returns the error that has been deferred so far, or nil.
func (c *Call[M]) Deferred() error { return c.deferred }

// Forget drops Memory when the call ends. A finished Delete does so by itself.
func (c *Call[M]) Forget() { c.forget = true }

// Begin is the default of [Operation].
func (*Call[M]) Begin(context.Context) error { return nil }

// End is the default of [Operation].
func (*Call[M]) End(err error) error { return err }

// ExistsElsewhere is the default of [Operation], for a cloud with one API.
func (*Call[M]) ExistsElsewhere(context.Context, string) (bool, error) { return false, nil }

// RemoveParts is the default of [Operation], for a cloud where a balancer is a single resource.
func (*Call[M]) RemoveParts(context.Context) error { return nil }
