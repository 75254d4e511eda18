package hetzner

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// cachedBalancer is a balancer, with the time at which Hetzner last returned it.
type cachedBalancer listing.Entry[*balancer]

func (s cachedBalancer) Resource() engine.Resource { return s.Value.Resource() }

func oneOrNone(e listing.Entry[*balancer], err error) ([]cachedBalancer, error) {
	if err != nil || e.Value == nil {
		return nil, err
	}
	return []cachedBalancer{cachedBalancer(e)}, nil
}

func (op *operation) Use(s cachedBalancer) { op.use(listing.Entry[*balancer](s)) }

// freshSince returns op.since. After a delete it accepts a listing of any age, since only a duplicate is left to look
// for.
func (op *operation) freshSince() time.Time {
	if op.deletedID != "" {
		return time.Time{}
	}
	return op.since
}

func (op *operation) ByID(ctx context.Context, id string) ([]cachedBalancer, error) {
	if id == op.deletedID {
		return nil, nil
	}
	return oneOrNone(op.balancers.get(ctx, id, op.freshSince()))
}

// ByOwner lists the balancers only if the cache has none of the owner's.
func (op *operation) ByOwner(ctx context.Context) ([]cachedBalancer, error) {
	found, err := op.cachedByOwner(ctx)
	if err != nil || slices.ContainsFunc(found, op.owns) {
		return found, err
	}
	if len(op.Spec.Adopt) > 0 {
		err = op.balancers.Sync(ctx, op.freshSince()) // ByName needs the whole project.
	} else {
		err = op.balancers.syncOwner(ctx, op.Spec.Owner, op.freshSince())
	}
	if err != nil {
		return nil, err
	}
	return op.cachedByOwner(ctx)
}

func (op *operation) owns(s cachedBalancer) bool { return op.Spec.Owner.Admit(s.Value.labels) == nil }

// cachedByOwner returns only the owner's balancer if there is one, since the engine stops at another install's.
func (op *operation) cachedByOwner(ctx context.Context) (all []cachedBalancer, _ error) {
	for _, e := range op.balancers.Find(ownerKey(op.Spec.Owner)) {
		found, err := op.ByID(ctx, idText(e.Value.id))
		if err != nil || slices.ContainsFunc(found, op.owns) {
			return found, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// ByName takes an id, a name or an address. Balancers in different networks can have the same private address.
func (op *operation) ByName(ctx context.Context, name string) ([]cachedBalancer, error) {
	lb, ok := findByIDOrName(op.balancers.Cache, name)
	if ip, err := netip.ParseAddr(name); !ok && err == nil {
		key := ip.Unmap().String()
		if found := op.balancers.Find(key); len(found) > 1 {
			return mapSlice(found, func(e listing.Entry[*balancer]) cachedBalancer { return cachedBalancer(e) }), nil
		}
		lb, ok = firstByKey(op.balancers.Cache, key)
	}
	if ok {
		name = idText(lb.id)
	}
	// The listing's labels could be from before another Service adopted it.
	return oneOrNone(op.balancers.read(ctx, name))
}
