package gcp

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// change is one write.
type change struct {
	// what completes "cannot ...", and done is for the outcome.
	what, done string
	method     string
	// target is the resource that changes, and path is where the request goes.
	target, path link
	body         any
	store        tracker
}

func (op *operation) create(ctx context.Context, in tracker, l link, body resource) error {
	return op.write(ctx, change{
		"create " + l.String(), "created " + l.String(), http.MethodPost, l, l.parent(), body, in,
	})
}

// update takes the resource as the call has read it. method is PATCH, or PUT to reset the fields that body lacks.
func update[T resource](ctx context.Context, op *operation, in store[T], method string, seen T, body any) error {
	l := seen.head().Link
	return modify(ctx, op, in, seen, change{"update " + l.String(), "updated " + l.String(), method, l, l, body, in})
}

func remove[T resource](ctx context.Context, op *operation, in store[T], all ...T) error {
	for _, seen := range all {
		l := seen.head().Link
		c := change{"delete " + l.String(), "deleted " + l.String(), http.MethodDelete, l, l, nil, in}
		if err := modify(ctx, op, in, seen, c); err != nil {
			return err
		}
	}
	return nil
}

// modify writes to an existing resource, but only if that is still as the call has read it. The API takes names, which
// a later resource may have too, and few of its writes have a precondition.
func modify[T resource](ctx context.Context, op *operation, in store[T], seen T, c change) error {
	if err := unchanged(ctx, in, seen); err != nil {
		return err
	}
	op.confirmed = op.confirmed || op.lb != nil && op.lb.Link == c.target
	return op.write(ctx, c)
}

func unchanged[T resource](ctx context.Context, in store[T], seen T) error {
	now, err := in.read(ctx, seen.head().Link)
	if err == nil && !reflect.DeepEqual(now, &seen) {
		return engine.ErrChanged
	}
	return err
}

// confirm comes before a call's first write. It checks that the tags which make the parts the owner's are current.
func (op *operation) confirm(ctx context.Context) (err error) {
	switch {
	case op.confirmed:
	case op.lb != nil:
		err = unchanged(ctx, op.services, *op.lb)
	case op.check() != nil:
		err = unchanged(ctx, op.checks, *op.check())
	}
	op.confirmed = err == nil
	return err
}

// write starts a change, which a later call finds finished. If the change has failed, that call starts from what the
// resources then show, and gets the error here if it wants the same change again.
func (op *operation) write(ctx context.Context, c change) error {
	r := request{budget: op.api.writes, method: c.method, path: c.path, what: c.what}
	if c.body != nil {
		r.body, _ = json.Marshal(c.body) // Every field has a JSON form.
	}
	j := job{change: c, key: c.method + string(c.path) + string(r.body), started: time.Now()}
	if err := op.Memory.failed[j.key]; err != nil {
		return err
	}
	if err := op.confirm(ctx); err != nil {
		return err
	}
	err := op.api.send(ctx, r, &j.state)
	if statusOf(err) != http.StatusForbidden {
		delete(op.Memory.members, c.target)
	}
	if c.path == c.target.parent() {
		op.RecordCreate(partName(c.target), err)
	}
	switch status := statusOf(err); {
	case err == nil:
		op.Memory.jobs = append(op.Memory.jobs, j)
		op.Changed("%s", c.done)
	case status == http.StatusForbidden, status == http.StatusUnauthorized:
		op.Memory.fail(j.key, err)
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError:
		// An earlier process may have made the same change.
		if err := c.store.refresh(ctx, c.target); err != nil {
			return err
		}
		op.Memory.fail(j.key, err)
		return engine.ErrChanged
	case engine.IsKind(err, providers.KindRetry):
		c.store.doubt(c.target)
		op.Memory.caughtUp, op.Memory.lostAt = false, time.Now()
	}
	return err
}

// partName is the engine's name for a resource.
func partName(l link) string {
	if l.parent().name() == kindServices {
		return engine.TheBalancer
	}
	return string(l)
}
