package azure

import (
	"context"
	"net/http"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// listingLag is how long Azure's listings may trail a write.
const listingLag = 10 * time.Second

type resource interface{ head() header }

// store has all resources of one kind. One listing serves every balancer's resync, and a change reads by id.
type store[T resource] struct {
	*listing.Cache[*T]
	api *client
	// makeRoom, if not nil, sizes the long lists of a resource that is about to be read again.
	makeRoom func(next, known *T)
}

func newStore[T resource](api *client, collection resourceID) store[T] {
	return store[T]{api: api, Cache: listing.New(listing.Source[*T]{
		List: func(ctx context.Context) ([]*T, error) { return list[*T](ctx, api, collection) },
		ID:   func(v *T) string { return (*v).head().ID.key() },
		Keys: func(v *T) []string {
			if owner, ok := providers.OwnerOf((*v).head().Tags); ok {
				return []string{owner.Name("")}
			}
			return nil
		},
		Same: func(known, listed *T) bool { return (*known).head().ETag == (*listed).head().ETag },
		Lag:  listingLag,
	})}
}

// get returns a resource as Azure had it at or after since, or nil if Azure says that there is none.
func (s store[T]) get(ctx context.Context, id resourceID, since time.Time) (*T, error) {
	e, known := s.Get(id.key())
	if known && e.Fresh(since) {
		return e.Value, nil
	}
	v := new(T)
	if known && s.makeRoom != nil {
		s.makeRoom(v, e.Value)
	}
	switch _, err := s.api.send(ctx, request{method: http.MethodGet, id: id, what: "read " + id.name()}, v); {
	case isNotFound(err):
		// Only a later listing drops it. Until then it is asked for by id, in case it comes back.
		if !e.Seen.IsZero() {
			s.Doubt(id.key())
		}
		return nil, nil
	case err != nil:
		return nil, err
	}
	s.Put(v)
	return v, nil
}

// matching returns the resources that pass a test, as Azure had them at or after since. Where a listing contradicts a
// recent write, it reads by id.
func (s store[T]) matching(ctx context.Context, since time.Time, test func(*T) bool) ([]*T, error) {
	if err := s.Sync(ctx, since); err != nil {
		return nil, err
	}
	return s.stillMatching(ctx, where(s.All(), test), since, test)
}

// named returns the cached resources of the owner whose balancer has this name, in any install.
func (s store[T]) named(name string) (found []*T) {
	for _, e := range s.Find(name) {
		found = append(found, e.Value)
	}
	return found
}

// stillMatching returns those of the cached resources that passed the test at or after since.
func (s store[T]) stillMatching(
	ctx context.Context, cached []*T, since time.Time, test func(*T) bool,
) (found []*T, _ error) {
	for _, known := range cached {
		v, err := s.get(ctx, (*known).head().ID, since)
		if err != nil {
			return nil, err
		}
		if v != nil && test(v) {
			found = append(found, v)
		}
	}
	return found, nil
}
