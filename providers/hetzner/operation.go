package hetzner

import (
	"context"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

// operation is one call of Ensure or Delete.
type operation struct {
	*engine.Call[struct{}]
	*driver
	net networking
	// since is how old a view of the balancer may be.
	since time.Time
	// deleted is the id of the balancer that this Delete has seen deleted.
	deletedID string

	// lb is the owner's balancer, or nil, and seen is when the cloud showed it.
	lb     *balancer
	seenAt time.Time
	// adopting is set while lb is a foreign balancer that may be taken over.
	adopting bool
	// unborn is set until the action that creates lb has succeeded.
	creating bool

	network     *hcloud.Network
	desiredType balancerType
	nodes       map[*regions.Node]nodeMatch
	// guessed is set when nodes needs a listing of servers that has not been fetched.
	serversUnlisted bool
	// ghosts are targets that Hetzner lists but can no longer remove.
	unremovable map[targetKey]bool
	tls         tlsState
}

func (d *driver) start(call *engine.Call[struct{}]) (engine.Operation[cachedBalancer], error) {
	return &operation{Call: call, driver: d, net: networkingOf(d.account, call.Spec), unremovable: map[targetKey]bool{}}, nil
}

// Begin waits for the action that the last call started, since Hetzner takes one write to a balancer at a time.
func (op *operation) Begin(ctx context.Context) error {
	op.lb, op.adopting, op.since = nil, false, op.Spec.Since
	last, resumed := op.actions.of(op.Spec.Owner)
	if !resumed {
		return nil
	}
	err := op.awaitLastAction(ctx)
	switch {
	case !op.Deleting:
	case err == nil && last.is(deletion):
		op.deletedID = idText(last.balancer)
	case err != nil && last.is(creation) && time.Since(last.started) >= actionTimeout:
		// A create that never finishes must not keep its balancer from being deleted.
		op.actions.forget(op.Spec.Owner)
		op.lb = nil
		return nil
	}
	return err
}

// resume returns nil if the last call's action has succeeded.
func (op *operation) awaitLastAction(ctx context.Context) error {
	t, err := op.actions.refresh(ctx, op.Spec.Owner)
	if err == nil || t.timedOut() {
		err = op.checkAction(t)
	}
	// The action's result shows what changed in the balancer, so a recent view of the rest is enough.
	if recent := time.Now().Add(-maxLabelAge); recent.Before(op.since) {
		op.since = recent
	}
	if err == nil {
		return nil
	}
	e, _ := op.balancers.Get(idText(t.balancer))
	if engine.IsKind(err, providers.KindWorking) && !e.Fresh(op.since) {
		// Health is still reported during a slow action. If it cannot be read, the wait goes on.
		e, _ = op.balancers.get(ctx, idText(t.balancer), op.since)
	}
	if e.Value != nil && op.Spec.Owner.Admit(e.Value.labels) == nil {
		op.use(e)
		op.creating = t.is(creation)
	}
	return err
}

func (op *operation) use(e listing.Entry[*balancer]) { op.lb, op.seenAt = e.Value, e.Seen }

// verify makes sure, just before a write, that the balancer is still the owner's.
func (op *operation) verifyUnchanged(ctx context.Context) error {
	since := time.Now().Add(-maxLabelAge)
	if op.seenAt.After(since) {
		return nil
	}
	e, err := op.balancers.get(ctx, idText(op.lb.id), since)
	if err != nil {
		return err
	}
	if e.Value == nil || !e.Value.sameAs(op.lb) {
		return engine.ErrChanged
	}
	op.use(e)
	return nil
}

// reread replaces p.lb with what the cloud shows now.
func (op *operation) reread(ctx context.Context) error {
	e, err := op.balancers.read(ctx, idText(op.lb.id))
	if err != nil {
		return err
	}
	if e.Value == nil || (op.Spec.Owner.Admit(e.Value.labels) != nil && !op.adopting) {
		return engine.ErrChanged
	}
	op.use(e)
	return nil
}

// act makes one write to the balancer. It returns nil only if the action has
// already succeeded, and p.lb then shows it.
func (op *operation) runAction(ctx context.Context, c change, write func() (*hcloud.Action, *hcloud.Response, error)) error {
	if err := op.verifyUnchanged(ctx); err != nil {
		return err
	}
	action, _, err := write()
	if err != nil {
		return op.writeFailed(ctx, c, err)
	}
	op.Changed("%s", c.pastTense())
	if err := op.checkAction(op.actions.start(op.Spec.Owner, trackedAction{change: c, balancer: op.lb.id, action: action})); err != nil {
		return err
	}
	switch {
	case c.is(deletion):
		op.lb = nil
	case c.apply == nil:
		return op.reread(ctx)
	default:
		op.lb = c.apply(op.lb)
	}
	return nil
}

// failed blames the user for a rejection only if the write was worked out for
// the balancer as it really is.
func (op *operation) writeFailed(ctx context.Context, c change, cause error) error {
	err := explain(cause, c.String())
	if providers.AsError(err).Kind == providers.KindThrottled {
		return err
	}
	op.balancers.Doubt(idText(op.lb.id))
	if isSettingError(err) || hcloud.IsError(cause, hcloud.ErrorCodeNotFound) {
		assumed := op.lb
		if err := op.reread(ctx); err != nil {
			return err
		}
		if !op.lb.sameAs(assumed) {
			return engine.ErrChanged
		}
	}
	return err
}

// conclude returns Working while a job runs. Once it has ended, the cache
// takes in the result and the job is forgotten.
func (op *operation) checkAction(t trackedAction) error {
	if t.running() && !t.timedOut() {
		return t.waitError()
	}
	op.actions.forget(op.Spec.Owner)
	id := idText(t.balancer)
	succeeded := t.action != nil && t.action.Status == hcloud.ActionStatusSuccess
	if t.is(creation) || t.is(deletion) {
		op.primaryIPs.Expire()
	}
	switch {
	case succeeded && t.is(deletion):
		op.balancers.Remove(id)
	case succeeded && t.apply != nil:
		op.balancers.Edit(id, t.apply)
	default:
		op.balancers.Doubt(id)
	}
	switch {
	case succeeded:
		op.failedOnce.forget(t.addedTarget)
		return nil
	case t.action == nil:
		return providers.Retry(nil, "Hetzner no longer knows the action to %s", t.change)
	case t.running():
		return providers.Retry(nil, "Hetzner has not finished the action to %s", t.change)
	}
	detail := describe(hcloud.Error{Code: hcloud.ErrorCode(t.action.ErrorCode), Message: t.action.ErrorMessage})
	op.recordAddFailure(t.addedTarget, detail)
	return providers.Retry(t.action.Error(), "Hetzner failed to %s: %s", t.change, detail)
}
