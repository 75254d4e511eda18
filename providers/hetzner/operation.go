package hetzner

import (
	"context"
	"errors"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

// operation is one call of Ensure or Delete.
type operation struct {
	*driver
	spec providers.Spec
	net  networking

	// lb is the owner's balancer, or nil, and seen is when the cloud showed it.
	lb   *balancer
	seen time.Time
	// adopting is set while lb is a foreign balancer that may be taken over.
	adopting bool
	// unborn is set until the action that creates lb has succeeded.
	unborn bool

	network *hcloud.Network
	size    balancerType
	nodes   map[*regions.Node]match
	// guessed is set when nodes needs a listing of servers that has not been fetched.
	guessed bool
	// ghosts are targets that Hetzner lists but can no longer remove.
	ghosts map[targetKey]bool
	tls    tlsState

	changes []string
	// blocked is the first setting that cannot be written now. It holds up no other.
	blocked error
}

// errChanged says that the balancer differs from the one that a write was
// worked out for, so that the pass must begin again.
var errChanged = errors.New("the balancer has changed")

func (d *driver) begin(spec providers.Spec) *operation {
	return &operation{driver: d, spec: spec, net: networkingOf(d.account, spec), ghosts: map[targetKey]bool{}}
}

// repeat runs steps, and runs them again if the balancer changes under them.
func repeat(steps func() error) error {
	for range 4 {
		if err := steps(); !errors.Is(err, errChanged) {
			return err
		}
	}
	return providers.Working(pollGrid, "the balancer is changing")
}

func (op *operation) use(e listing.Entry[*balancer]) { op.lb, op.seen = e.Value, e.Seen }

func (op *operation) block(err error) {
	if op.blocked == nil {
		op.blocked = err
	}
}

// find sets p.lb to the owner's balancer, if it has one. Beside a nil error it
// can return why a balancer that has the spec's id or tags is not the owner's.
func (op *operation) find(ctx context.Context, since time.Time) (refusal, err error) {
	op.lb, op.adopting = nil, false
	try := func(id string) bool {
		var e listing.Entry[*balancer]
		if e, err = op.balancers.get(ctx, id, since); err != nil || e.Value == nil {
			return err != nil
		}
		if why := op.spec.Owner.Admit(e.Value.labels); why != nil {
			refusal = why
			return false
		}
		op.use(e)
		op.unsure.forget(op.spec.Owner.Key())
		refusal = nil
		return true
	}
	if op.spec.ID != "" && try(op.spec.ID) {
		return refusal, err
	}
	key := ownerKey(op.spec.Owner)
	for _, listed := range []bool{false, true} {
		if listed {
			if err := op.lookForOwn(ctx, since); err != nil {
				return nil, err
			}
		}
		for _, e := range op.balancers.Find(key) {
			if try(idText(e.Value.id)) {
				return refusal, err
			}
		}
	}
	return refusal, nil
}

// lookForOwn lists the whole project for an adoption, which goes by names and addresses.
func (op *operation) lookForOwn(ctx context.Context, since time.Time) error {
	if len(op.spec.Adopt) > 0 {
		return op.balancers.Sync(ctx, since)
	}
	return op.balancers.syncOwner(ctx, op.spec.Owner, since)
}

// verify makes sure, just before a write, that the balancer is still the owner's.
func (op *operation) verify(ctx context.Context) error {
	since := time.Now().Add(-tagAge)
	if op.seen.After(since) {
		return nil
	}
	e, err := op.balancers.get(ctx, idText(op.lb.id), since)
	if err != nil {
		return err
	}
	if e.Value == nil || !e.Value.sameAs(op.lb) {
		return errChanged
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
	if e.Value == nil || (op.spec.Owner.Admit(e.Value.labels) != nil && !op.adopting) {
		return errChanged
	}
	op.use(e)
	return nil
}

// act makes one write to the balancer. It returns nil only if the action has
// already succeeded, and p.lb then shows it.
func (op *operation) act(ctx context.Context, c change, write func() (*hcloud.Action, *hcloud.Response, error)) error {
	if err := op.verify(ctx); err != nil {
		return err
	}
	action, _, err := write()
	if err != nil {
		return op.failed(ctx, c, err)
	}
	op.changes = append(op.changes, c.done())
	if err := op.conclude(op.actions.start(op.spec.Owner, job{change: c, balancer: op.lb.id, action: action})); err != nil {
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
func (op *operation) failed(ctx context.Context, c change, cause error) error {
	err := explain(cause, c.String())
	if providers.AsError(err).Kind == providers.KindThrottled {
		return err
	}
	op.balancers.Doubt(idText(op.lb.id))
	if awaitsUser(err) || hcloud.IsError(cause, hcloud.ErrorCodeNotFound) {
		assumed := op.lb
		if err := op.reread(ctx); err != nil {
			return err
		}
		if !op.lb.sameAs(assumed) {
			return errChanged
		}
	}
	return err
}

// conclude returns Working while a job runs. Once it has ended, the cache
// takes in the result and the job is forgotten.
func (op *operation) conclude(j job) error {
	if j.running() && !j.overdue() {
		return j.working()
	}
	op.actions.forget(op.spec.Owner)
	id := idText(j.balancer)
	succeeded := j.action != nil && j.action.Status == hcloud.ActionStatusSuccess
	if j.is(creation) || j.is(deletion) {
		op.primaryIPs.Expire()
	}
	switch {
	case succeeded && j.is(deletion):
		op.balancers.Remove(id)
	case succeeded && j.apply != nil:
		op.balancers.Edit(id, j.apply)
	default:
		op.balancers.Doubt(id)
	}
	switch {
	case succeeded:
		op.stumbled.forget(j.adds)
		return nil
	case j.action == nil:
		return providers.Retry(nil, "Hetzner no longer knows the action to %s", j.change)
	case j.running():
		return providers.Retry(nil, "Hetzner has not finished the action to %s", j.change)
	}
	said := describe(hcloud.Error{Code: hcloud.ErrorCode(j.action.ErrorCode), Message: j.action.ErrorMessage})
	op.stumble(j.adds, said)
	return providers.Retry(j.action.Error(), "Hetzner failed to %s: %s", j.change, said)
}
