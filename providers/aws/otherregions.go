package aws

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const (
	// regionTimeout is how long to wait for one region when other regions can answer too.
	regionTimeout = 8 * time.Second
	// locationTTL is how long a result of inOtherRegion is cached.
	locationTTL = 10 * time.Minute
)

type location struct {
	region string
	at     time.Time
}

// regionCheck reports whether a region has the resource that is searched for.
type regionCheck func(context.Context, *region) (bool, error)

// askRegions runs a check in several regions at once, and returns those where it is true. With untilFound, it stops at
// the first such region. The error is that of the first region that failed.
func askRegions(ctx context.Context, regions []*region, untilFound bool, has regionCheck) ([]*region, error) {
	ctx, cancel := context.WithTimeout(ctx, regionTimeout)
	defer cancel()
	yes, errs := make([]*region, len(regions)), make([]error, len(regions))
	var wg sync.WaitGroup
	for i, r := range regions {
		wg.Go(func() {
			var ok bool
			if ok, errs[i] = has(ctx, r); ok {
				if yes[i] = r; untilFound {
					cancel()
				}
			}
		})
	}
	wg.Wait()
	return where(yes, func(r *region) bool { return r != nil }), cmp.Or(errs...)
}

// otherRegions returns the account's enabled regions, except the given ones.
func (d *driver) otherRegions(ctx context.Context, known []string) ([]*region, error) {
	d.mu.Lock()
	names := d.enabled
	d.mu.Unlock()
	if names == nil {
		standing, err := d.Check(ctx, providers.Query{Regions: known})
		if err != nil {
			return nil, err
		}
		names = standing.Regions
	}
	return d.usable(where(names, func(name string) bool { return !slices.Contains(known, name) })), nil
}

// locationOf returns where inOtherRegion last found a resource.
func (d *driver) locationOf(kind, name string) location {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.locations[kind+"/"+name]
}

// inOtherRegion reports whether another region has a resource that this one lacks. That tells a name meant for another
// of the Service's regions from a misspelt one.
func (op *operation) inOtherRegion(ctx context.Context, kind, name string, has regionCheck) (bool, error) {
	d := op.driver
	if last := d.locationOf(kind, name); time.Since(last.at) < locationTTL && last.region != op.name {
		return true, nil
	}
	others, err := d.otherRegions(ctx, []string{op.name})
	if err != nil {
		return false, err
	}
	holders, err := askRegions(ctx, others, true, func(ctx context.Context, r *region) (bool, error) {
		ok, err := has(ctx, r)
		if engine.HasReason(err, providers.ReasonUnauthorized) {
			// Organisations commonly forbid the regions that they do not use.
			return false, nil
		}
		return ok, err
	})
	if len(holders) == 0 {
		return false, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for k, old := range d.locations {
		if time.Since(old.at) >= locationTTL {
			delete(d.locations, k)
		}
	}
	d.locations[kind+"/"+name] = location{region: holders[0].name, at: time.Now()}
	return true, nil
}

// resolveNames looks up an annotation's names in this region, and skips those that belong to other regions. A name that
// no region has is an error.
func resolveNames[V any](
	ctx context.Context, op *operation, o providers.Option[[]string], reason string,
	look func(context.Context, *region, string) ([]V, error),
) ([]V, error) {
	var here []V
	var searchErr error
	for _, name := range o.Get(op.Spec.Options) {
		matches, err := look(ctx, op.region, name)
		if err != nil {
			return nil, err
		}
		if len(matches) > 1 {
			return nil, providers.NeedsUser(reason, "%s: %d in %s are named %q; use an id",
				o.Key, len(matches), op.name, name)
		}
		if len(matches) == 1 {
			here = append(here, matches[0])
			continue
		}
		ok, err := op.inOtherRegion(ctx, o.Key, name, func(ctx context.Context, r *region) (bool, error) {
			matches, err := look(ctx, r, name)
			return len(matches) > 0, err
		})
		if err == nil && !ok {
			return nil, providers.NeedsUser(reason,
				"%s: %q is neither in the balancer's VPC in %s nor in another region", o.Key, name, op.name)
		}
		searchErr = cmp.Or(searchErr, err)
	}
	// An unreachable region matters only if the annotation names nothing in this one.
	if len(here) == 0 && searchErr != nil {
		return nil, providers.Working(longWait, "%s names nothing in %s, and another region does not answer",
			o.Key, op.name)
	}
	return here, nil
}
