package linode

import (
	"context"

	"github.com/spanlb/spanlb/providers/internal/engine"
)

func (op *operation) Adopt(ctx context.Context, b foundBalancer) error {
	if len(b.ownerTags) > 0 {
		// It has some of spanlb's tags, or those of two owners.
		return op.Spec.Owner.Admit(b.ownerTags)
	}
	for _, r := range op.Spec.Reserved {
		if r.Prefix.Addr() != b.ipv4 {
			return engine.AdoptionFailed("cannot adopt NodeBalancer %d: it has address %s, not the reserved %s",
				b.id, b.ipv4, r.Prefix.Addr())
		}
	}
	op.balancer = b.balancer
	err := op.updateBalancer(ctx, "adopted NodeBalancer "+b.label, op.wantedTags(), op.wantedThrottle())
	if err != nil {
		op.balancer = nil
	}
	if needsUser(err) {
		return engine.AdoptionFailed("cannot adopt NodeBalancer %d: %v", b.id, err)
	}
	return err
}
