package linode

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// listingLag is how long after its own write the driver ignores a listing that contradicts the write.
const listingLag = 30 * time.Second

// resourceCache caches one kind of resource, which can be listed or read by id.
type resourceCache[V any] struct {
	*listing.Cache[*V]
	noun     string
	get      func(context.Context, int) (*V, error)
	listings *window
	// lastSince is the Since of the last call that the cache could not serve.
	lastSince atomic.Int64
}

// resourceSource says how to fetch one kind of resource as the SDK's type T, and how to convert it to V.
type resourceSource[T, V any] struct {
	noun    string
	list    lister[T]
	get     func(context.Context, int) (*T, error)
	convert func(*T) *V
	id      func(*V) int
	keys    func(*V) []string
	same    func(known, listed *V) bool
}

func newResourceCache[T, V any](listings *window, r resourceSource[T, V]) *resourceCache[V] {
	list := func(ctx context.Context) ([]*V, error) {
		all, err := listAll(ctx, r.noun+"s", r.list)
		converted := make([]*V, len(all))
		for i := range all {
			converted[i] = r.convert(&all[i])
		}
		return converted, err
	}
	get := func(ctx context.Context, id int) (*V, error) {
		t, err := r.get(ctx, id)
		if err != nil {
			return nil, err
		}
		if v := r.convert(t); r.id(v) == id {
			return v, nil
		}
		return nil, providers.Retry(nil, "could not read %s %d: the reply is of something else", r.noun, id)
	}
	id := func(v *V) string { return strconv.Itoa(r.id(v)) }
	return &resourceCache[V]{
		Cache: listing.New(listing.Source[*V]{List: list, ID: id, Keys: r.keys, Same: r.same, Lag: listingLag}),
		noun:  r.noun, get: get, listings: listings,
	}
}

// read asks Linode for one resource. It returns nil if Linode says it is gone.
func (s *resourceCache[V]) read(ctx context.Context, id int) (*V, error) {
	v, err := s.get(ctx, id)
	switch {
	case isNotFound(err):
		s.Remove(strconv.Itoa(id))
		return nil, nil
	case err != nil:
		return nil, explain(err, "read %s %d", s.noun, id)
	}
	s.Put(v)
	return v, nil
}

// byID returns the cached resource if it was seen at or after since, and else reads it.
func (s *resourceCache[V]) byID(ctx context.Context, id int, since time.Time) (*V, error) {
	if v, err := s.recent(ctx, id, since); v != nil || err != nil {
		return v, err
	}
	return s.read(ctx, id)
}

// recent returns a resource that was seen at or after since, or nil.
func (s *resourceCache[V]) recent(ctx context.Context, id int, since time.Time) (*V, error) {
	if v := s.fresh(id, since); v != nil {
		return v, nil
	}
	// Listings have a lower rate limit than reads, so list only if a second call comes with the same Since.
	if at := since.UnixNano(); s.lastSince.Swap(at) != at || !s.listings.hasMoreThan(lowReserve) {
		return nil, nil
	}
	err := s.Sync(ctx, since)
	return s.fresh(id, since), err
}

func (s *resourceCache[V]) fresh(id int, since time.Time) *V {
	if e, ok := s.Get(strconv.Itoa(id)); ok && e.Fresh(since) {
		return e.Value
	}
	return nil
}

// first returns the first value that has one of the keys, or nil.
func (s *resourceCache[V]) first(keys ...string) *V {
	for _, key := range keys {
		if found := s.Find(key); len(found) > 0 {
			return found[0].Value
		}
	}
	return nil
}

// ownerKey is the cache key of the resources that have an owner's tags, whatever their labels.
func ownerKey(owner providers.Owner) string { return "owner/" + owner.Name("") }

// keysOf returns the index keys of a tagged resource.
func keysOf(t ownerTags, names ...string) []string {
	if owner, ok := providers.OwnerOf(t); ok {
		return append(names, ownerKey(owner))
	}
	return names
}
