package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/spanlb/spanlb/providers"
)

// AdoptionFailed is the error for a balancer that cannot be adopted.
func AdoptionFailed(format string, args ...any) error {
	return providers.NeedsUser(providers.ReasonAdoptionFailed, format, args...)
}

// adopt takes over the balancer that Spec.Adopt names in this region. It returns false and no error if the owner may
// create one instead: the spec names none, or only those that other regions will adopt.
func (r run[B, M]) adopt(ctx context.Context, f finding) (adopted bool, _ error) {
	if len(r.Spec.Adopt) == 0 {
		return false, nil
	}
	// Two Services that name one balancer must not both see it without an owner.
	unlock, err := r.Lock(ctx, "adoption in "+r.Spec.Owner.Region)
	if err != nil {
		return false, err
	}
	defer unlock()
	candidates, err := r.candidates(ctx)
	if len(candidates) == 0 {
		return false, err
	}
	found := candidates[0].Resource()
	if len(candidates) > 1 {
		return false, AdoptionFailed("balancers %.200q and %.200q are both in %s; keep one of them in the annotation",
			found.Name, candidates[1].Resource().Name, found.Region)
	}
	if f.disowned != nil && found.ID != r.Spec.ID {
		return false, f.disowned // The old balancer still runs, and adopting another would make two.
	}
	other, owned := providers.OwnerOf(found.Tags)
	if !owned {
		return true, r.op.Adopt(ctx, candidates[0])
	}
	refusal := r.Spec.Owner.Admit(found.Tags)
	if refusal == nil {
		return false, ErrChanged // It is adopted already, which the listing did not show.
	}
	predecessor := r.Spec.Owner
	if predecessor.Generation = other.Generation; predecessor.Admit(found.Tags) == nil {
		return false, nil // An earlier generation adopted it, and this one is its replacement.
	}
	return false, refusal
}

// candidates returns the balancers in this region that Spec.Adopt names. If there are none, the error says why none
// may be created either.
func (r run[B, M]) candidates(ctx context.Context) (here []B, refusal error) {
	var missing []string
	for _, name := range r.Spec.Adopt {
		matches, err := r.op.ByName(ctx, name)
		switch {
		case HasReason(err, providers.ReasonAdoptionFailed):
			refusal = cmp.Or(refusal, err)
		case err != nil:
			return nil, err
		case len(matches) == 0:
			missing = append(missing, name)
		case len(matches) > 1:
			return nil, AdoptionFailed("several balancers match %.200q; name the one to adopt by its id", name)
		case matches[0].Resource().Region != r.Spec.Owner.Region:
			refusal = cmp.Or(refusal, r.CheckOtherRegion(name, matches[0].Resource()))
		case !slices.ContainsFunc(here, func(b B) bool { return b.Resource().ID == matches[0].Resource().ID }):
			here = append(here, matches[0])
		}
	}
	if len(here) > 0 {
		return here, nil
	}
	for _, name := range missing {
		if exists, err := r.op.ExistsElsewhere(ctx, name); !exists || err != nil {
			return nil, cmp.Or(err, AdoptionFailed("the account has no balancer %.200q to adopt, and none is created "+
				"in its place; correct the annotation, or remove it to get a new balancer", name))
		}
	}
	return nil, refusal
}

// CheckOtherRegion checks a balancer that Spec.Adopt names and that lies in another region. It fails if that balancer
// has no owner and the Service has no balancer there: the Service would get new addresses while the old one runs on.
func (c *Call[M]) CheckOtherRegion(name string, found Resource) error {
	_, owned := providers.OwnerOf(found.Tags)
	if owned || len(c.Spec.Regions) == 0 || slices.Contains(c.Spec.Regions, found.Region) {
		return nil
	}
	return AdoptionFailed("the balancer %.200q is in %s, which is none of the Service's regions; give the Service a "+
		"node there, and under policy Local a Pod, or remove the annotation to get new addresses", name, found.Region)
}
