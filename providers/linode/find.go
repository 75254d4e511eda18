package linode

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// foundBalancer is the result of a lookup. readByID is set if this call has read it by id, and not from the cache.
type foundBalancer struct {
	*balancer
	readByID bool
}

func (op *operation) ByID(ctx context.Context, text string) ([]foundBalancer, error) {
	id, _ := strconv.Atoi(text)
	if id <= 0 {
		return nil, nil
	}
	b, err := op.balancers.recent(ctx, id, op.since)
	if err != nil {
		return nil, err
	}
	if b != nil && op.Spec.Owner.Admit(b.ownerTags) == nil {
		return []foundBalancer{{balancer: b}}, nil
	}
	return op.read(ctx, id)
}

func (op *operation) read(ctx context.Context, id int) ([]foundBalancer, error) {
	b, err := op.balancers.read(ctx, id)
	if b == nil {
		return nil, err
	}
	return []foundBalancer{{balancer: b, readByID: true}}, nil
}

// ByOwner stops at the first balancer that has the owner's tags.
func (op *operation) ByOwner(ctx context.Context) ([]foundBalancer, error) {
	tagged := func(b foundBalancer) bool { return b.ownerTags.belongTo(op.Spec.Owner) }
	// The last call may have created a balancer whose id the spec does not have yet.
	if last := strconv.Itoa(op.Memory.id); last != op.Spec.ID {
		found, err := op.ByID(ctx, last)
		if err != nil || slices.ContainsFunc(found, tagged) {
			return found, err
		}
	}
	op.Memory.resetFor(0)
	since := op.since
	creates := op.Serving() && len(op.Spec.Adopt) == 0
	if creates && (op.balancers.Len() > pageSize || !op.limits.listings.hasMoreThan(highReserve)) {
		// A listing is expensive here, and an older one is safe: Linode refuses a second balancer with the label.
		since = earlier(since, op.started.Add(-maxCacheAge*time.Duration(1+op.balancers.Len()/pageSize)))
	}
	if err := op.balancers.Sync(ctx, since); err != nil {
		return nil, err
	}
	for _, e := range op.balancers.Find(ownerKey(op.Spec.Owner)) {
		// The listing may show one that is gone, or that has another owner by now.
		found, err := op.read(ctx, e.Value.id)
		if err != nil || slices.ContainsFunc(found, tagged) {
			return found, err
		}
	}
	return nil, nil
}

// ByName takes an id, a label, a hostname or an address.
func (op *operation) ByName(ctx context.Context, name string) (found []foundBalancer, err error) {
	if id, parseErr := ids.Parse(name); parseErr == nil {
		found, err = op.read(ctx, id)
	}
	key := name
	if ip := addressOf(name); ip.IsValid() {
		key = ip.String()
	}
	if b := op.balancers.first(key); b != nil && found == nil && err == nil {
		found, err = op.read(ctx, b.id)
	}
	if needsUser(err) {
		return nil, engine.AdoptionFailed("cannot adopt %.100q: %v", name, err)
	}
	return found, err
}

// StillExists needs no request: Linode answers a token that has lost its grant with 403, not with 404.
func (*operation) StillExists(context.Context, string) (bool, error) { return false, nil }

func (op *operation) Use(b foundBalancer) {
	op.balancer, op.ownerConfirmed = b.balancer, b.readByID
	op.Memory.resetFor(b.id)
	op.tagged.set(b.id, true)
}

// useIfOwned sets op.balancer to one that Linode has just returned, or fails if it is not the owner's. b is nil if the
// balancer is gone.
func (op *operation) useIfOwned(b *balancer) error {
	op.balancer = nil
	if b == nil {
		return nil
	}
	if err := op.Spec.Owner.Admit(b.ownerTags); err != nil {
		return err
	}
	op.Use(foundBalancer{balancer: b, readByID: true})
	return nil
}

func (op *operation) reload(ctx context.Context, id int) error {
	b, err := op.balancers.read(ctx, id)
	if err != nil {
		return err
	}
	return op.useIfOwned(b)
}

// confirmOwner runs before every write. It fails unless the balancer is still the owner's.
func (op *operation) confirmOwner(ctx context.Context) error {
	if op.ownerConfirmed || op.balancer == nil {
		return nil
	}
	if err := op.reload(ctx, op.balancer.id); err != nil || op.balancer != nil {
		return err
	}
	return providers.Working(retrySoon, "the NodeBalancer has been deleted")
}
