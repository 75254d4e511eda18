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

// pass is one call of Ensure or Delete.
type pass struct {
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

func (d *driver) begin(spec providers.Spec) *pass {
	return &pass{driver: d, spec: spec, net: networkingOf(d.account, spec), ghosts: map[targetKey]bool{}}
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

func (p *pass) use(e listing.Entry[*balancer]) { p.lb, p.seen = e.Value, e.Seen }

func (p *pass) block(err error) {
	if p.blocked == nil {
		p.blocked = err
	}
}

// find sets p.lb to the owner's balancer, if it has one. Beside a nil error it
// can return why a balancer that has the spec's id or tags is not the owner's.
func (p *pass) find(ctx context.Context, since time.Time) (refusal, err error) {
	p.lb, p.adopting = nil, false
	try := func(id string) bool {
		var e listing.Entry[*balancer]
		if e, err = p.balancers.get(ctx, id, since); err != nil || e.Value == nil {
			return err != nil
		}
		if why := p.spec.Owner.Admit(e.Value.labels); why != nil {
			refusal = why
			return false
		}
		p.use(e)
		p.unsure.forget(p.spec.Owner.Key())
		refusal = nil
		return true
	}
	if p.spec.ID != "" && try(p.spec.ID) {
		return refusal, err
	}
	key := ownerKey(p.spec.Owner)
	for _, listed := range []bool{false, true} {
		if listed {
			if err := p.lookForOwn(ctx, since); err != nil {
				return nil, err
			}
		}
		for _, e := range p.balancers.Find(key) {
			if try(idText(e.Value.id)) {
				return refusal, err
			}
		}
	}
	return refusal, nil
}

// lookForOwn lists the whole project for an adoption, which goes by names and addresses.
func (p *pass) lookForOwn(ctx context.Context, since time.Time) error {
	if len(p.spec.Adopt) > 0 {
		return p.balancers.Sync(ctx, since)
	}
	return p.balancers.syncOwner(ctx, p.spec.Owner, since)
}

// verify makes sure, just before a write, that the balancer is still the owner's.
func (p *pass) verify(ctx context.Context) error {
	since := time.Now().Add(-tagAge)
	if p.seen.After(since) {
		return nil
	}
	e, err := p.balancers.get(ctx, idText(p.lb.id), since)
	if err != nil {
		return err
	}
	if e.Value == nil || !e.Value.sameAs(p.lb) {
		return errChanged
	}
	p.use(e)
	return nil
}

// reread replaces p.lb with what the cloud shows now.
func (p *pass) reread(ctx context.Context) error {
	e, err := p.balancers.read(ctx, idText(p.lb.id))
	if err != nil {
		return err
	}
	if e.Value == nil || (p.spec.Owner.Admit(e.Value.labels) != nil && !p.adopting) {
		return errChanged
	}
	p.use(e)
	return nil
}

// act makes one write to the balancer. It returns nil only if the action has
// already succeeded, and p.lb then shows it.
func (p *pass) act(ctx context.Context, c change, write func() (*hcloud.Action, *hcloud.Response, error)) error {
	if err := p.verify(ctx); err != nil {
		return err
	}
	action, _, err := write()
	if err != nil {
		return p.failed(ctx, c, err)
	}
	p.changes = append(p.changes, c.done())
	if err := p.conclude(p.actions.start(p.spec.Owner, job{change: c, balancer: p.lb.id, action: action})); err != nil {
		return err
	}
	switch {
	case c.is(deletion):
		p.lb = nil
	case c.apply == nil:
		return p.reread(ctx)
	default:
		p.lb = c.apply(p.lb)
	}
	return nil
}

// failed blames the user for a rejection only if the write was worked out for
// the balancer as it really is.
func (p *pass) failed(ctx context.Context, c change, cause error) error {
	err := explain(cause, c.String())
	if providers.AsError(err).Kind == providers.KindThrottled {
		return err
	}
	p.balancers.Doubt(idText(p.lb.id))
	if awaitsUser(err) || hcloud.IsError(cause, hcloud.ErrorCodeNotFound) {
		assumed := p.lb
		if err := p.reread(ctx); err != nil {
			return err
		}
		if !p.lb.sameAs(assumed) {
			return errChanged
		}
	}
	return err
}

// conclude returns Working while a job runs. Once it has ended, the cache
// takes in the result and the job is forgotten.
func (p *pass) conclude(j job) error {
	if j.running() && !j.overdue() {
		return j.working()
	}
	p.actions.forget(p.spec.Owner)
	id := idText(j.balancer)
	succeeded := j.action != nil && j.action.Status == hcloud.ActionStatusSuccess
	if j.is(creation) || j.is(deletion) {
		p.primaryIPs.Expire()
	}
	switch {
	case succeeded && j.is(deletion):
		p.balancers.Remove(id)
	case succeeded && j.apply != nil:
		p.balancers.Edit(id, j.apply)
	default:
		p.balancers.Doubt(id)
	}
	switch {
	case succeeded:
		p.stumbled.forget(j.adds)
		return nil
	case j.action == nil:
		return providers.Retry(nil, "Hetzner no longer knows the action to %s", j.change)
	case j.running():
		return providers.Retry(nil, "Hetzner has not finished the action to %s", j.change)
	}
	said := describe(hcloud.Error{Code: hcloud.ErrorCode(j.action.ErrorCode), Message: j.action.ErrorMessage})
	p.stumble(j.adds, said)
	return providers.Retry(j.action.Error(), "Hetzner failed to %s: %s", j.change, said)
}
