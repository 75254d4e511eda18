package engine

import (
	"context"

	"github.com/spanlb/spanlb/providers"
)

func (r run[B, M]) delete(ctx context.Context) error {
	f, err := r.find(ctx)
	switch {
	case err != nil:
	case f.id != "" && r.Spec.ID != "" && f.id != r.Spec.ID:
		err = providers.Replaced(f.id)
	case f.id != "":
		err = r.op.Remove(ctx)
	case r.Spec.ID != "" && f.disowned == nil:
		err = r.confirmGone(ctx)
	}
	if err != nil {
		return err
	}
	return r.removeParts(ctx)
}

func (r run[B, M]) confirmGone(ctx context.Context) error {
	exists, err := r.op.StillExists(ctx, r.Spec.ID)
	if exists {
		return providers.Working(lookAgain, "the balancer is still there; reading it again")
	}
	return err
}

// removeParts returns nil once the owner has nothing, and nothing can still appear.
func (r run[B, M]) removeParts(ctx context.Context) error {
	// A balancer that appears late needs its firewall and its other parts.
	if err := r.AwaitCreate(TheBalancer); err != nil {
		return err
	}
	if err := r.op.RemoveParts(ctx); err != nil {
		return err
	}
	return r.AwaitCreates()
}
