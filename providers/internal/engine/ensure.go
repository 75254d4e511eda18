package engine

import (
	"context"

	"github.com/spanlb/spanlb/providers"
)

// finding is the result of looking for the owner's balancer.
type finding struct {
	// id is that of the owner's balancer, or empty if it has none.
	id string
	// disowned is set if the balancer with the spec's id exists, but no longer has the owner's tags.
	disowned error
}

// find looks for the owner's balancer by its id and then by its tags, and hands it to the operation. It fails if the
// balancer belongs to another install of the cluster.
func (r run[B, M]) find(ctx context.Context) (f finding, _ error) {
	lookups := []func(context.Context) ([]B, error){r.op.ByOwner}
	if r.Spec.ID != "" {
		byID := func(ctx context.Context) ([]B, error) { return r.op.ByID(ctx, r.Spec.ID) }
		lookups = []func(context.Context) ([]B, error){byID, r.op.ByOwner}
	}
	for _, lookup := range lookups {
		candidates, err := lookup(ctx)
		if err != nil {
			return f, err
		}
		for _, b := range candidates {
			found := b.Resource()
			switch err := r.Spec.Owner.Admit(found.Tags); {
			case err == nil:
				r.Seen(TheBalancer)
				r.op.Use(b)
				return finding{id: found.ID}, nil
			case HasReason(err, providers.ReasonOtherInstall):
				return f, err
			case found.ID == r.Spec.ID:
				f.disowned = err
			}
		}
		if f.disowned != nil && !r.Deleting {
			break // It may still carry the traffic, so a duplicate must not take its place unnoticed.
		}
	}
	return f, nil
}

func (r run[B, M]) ensure(ctx context.Context) error {
	f, err := r.find(ctx)
	switch {
	case err != nil:
		return err
	case f.id == "" && !r.Serving():
		return r.closeNothing(ctx, f)
	case f.id == "":
		if err := r.adoptOrCreate(ctx, f); err != nil {
			return err
		}
	}
	for _, step := range r.op.Steps() {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r run[B, M]) adoptOrCreate(ctx context.Context, f finding) error {
	if adopted, err := r.adopt(ctx, f); adopted || err != nil {
		return err
	}
	if f.disowned != nil {
		// The old balancer still runs, and a new one would make two.
		return f.disowned
	}
	if err := r.AwaitListed(TheBalancer, "the new balancer"); err != nil {
		return err
	}
	return r.op.Create(ctx)
}

// closeNothing handles Close and Preserve for an owner that has no balancer.
func (r run[B, M]) closeNothing(ctx context.Context, f finding) error {
	switch {
	case f.disowned != nil:
		return f.disowned
	case r.Spec.Mode == providers.Preserve:
		// No Delete follows a Preserve, so the parts would be left behind.
		return r.removeParts(ctx)
	}
	return r.AwaitCreate(TheBalancer)
}
