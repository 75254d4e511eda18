package gcp

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers/internal/listing"
)

// listLag is how long a listing may trail a write.
const listLag = 10 * time.Second

// store shares the listings of one kind of resource between all balancers. It has one for each region, zone or project.
type store[T resource] struct {
	api    *client
	caches *listing.Group[link, T]
}

// tracker is a store of any kind, as a write needs it.
type tracker interface {
	refresh(ctx context.Context, l link) error
	doubt(l link)
}

func newStore[T resource](api *client) store[T] {
	return store[T]{api, listing.NewGroup(func(collection link) listing.Source[T] {
		return listing.Source[T]{
			List: func(ctx context.Context) ([]T, error) {
				all, err := pages[[]T](ctx, api, api.listing(collection))
				return slices.Concat(all...), err
			},
			ID: func(v T) string { return string(v.head().Link) }, Keys: T.keys,
			Lag: listLag, Same: func(known, listed T) bool { return reflect.DeepEqual(known, listed) },
		}
	})}
}

// find returns the resources of a collection that have a key, as they were at or after since.
func (s store[T]) find(ctx context.Context, collection link, key string, since time.Time) (found []T, _ error) {
	cache := s.caches.Of(collection)
	if err := cache.Sync(ctx, since); err != nil {
		return nil, err
	}
	for _, entry := range cache.Find(key) {
		v, err := s.get(ctx, entry.Value.head().Link, since)
		if err != nil {
			return nil, err
		}
		if v != nil && slices.Contains((*v).keys(), key) {
			found = append(found, *v)
		}
	}
	return found, nil
}

// get returns a resource as it was at or after since. It returns nil only if a request for it says that it is gone.
func (s store[T]) get(ctx context.Context, l link, since time.Time) (*T, error) {
	if entry, ok := s.caches.Of(l.parent()).Get(string(l)); ok && entry.Fresh(since) {
		return &entry.Value, nil
	}
	return s.read(ctx, l)
}

// known returns a resource as it was last seen, or nil if it may be gone.
func (s store[T]) known(l link) *T {
	if entry, ok := s.caches.Of(l.parent()).Get(string(l)); ok && entry.Fresh(time.Time{}) {
		return &entry.Value
	}
	return nil
}

func (s store[T]) read(ctx context.Context, l link) (*T, error) {
	var v T
	switch err := s.api.get(ctx, l, &v); {
	case err == nil:
		s.caches.Of(l.parent()).Put(v)
		return &v, nil
	case statusOf(err) != http.StatusNotFound:
		return nil, err
	case s.known(l) != nil:
		// For a while a listing that shows it may be old or right, so only a request for it can tell.
		s.caches.Of(l.parent()).Doubt(string(l))
	}
	return nil, nil
}

func (s store[T]) refresh(ctx context.Context, l link) error {
	_, err := s.read(ctx, l)
	return err
}

// doubt records a write that got no answer.
func (s store[T]) doubt(l link) {
	cache := s.caches.Of(l.parent())
	cache.Doubt(string(l))
	cache.Expire()
}
