// Package listing lets all balancers of an account share one listing of a
// cloud's resources.
package listing

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// Source describes one kind of resource. Values are shared between goroutines, so they must not be modified once the
// cache has them.
type Source[V any] struct {
	// List fetches all of them, or fails.
	List func(ctx context.Context) ([]V, error)
	ID   func(V) string
	// Keys, if not nil, gives the other names under which Find finds a value.
	Keys func(V) []string
	// Lag is how long the cloud's listings may trail a write.
	Lag time.Duration
	// Same reports whether a listed value reflects the driver's writes to known. Within Lag of a Put or an Edit, a
	// listed value replaces the known one only if it does. If Same is nil, any listed value does, and the known one is
	// kept only if the listing lacks it.
	Same func(known, listed V) bool
	// Now is the clock. Nil means time.Now.
	Now func() time.Time
}

// Entry is a value and its age.
type Entry[V any] struct {
	Value V
	// Seen is when the cloud last returned the value. It is not advanced by a listing that contradicts a recent write,
	// and is zero after Doubt. The driver should then read the resource by its id, and call Put or Remove.
	Seen time.Time
}

// Fresh reports whether the cloud showed the value at or after since.
func (e Entry[V]) Fresh(since time.Time) bool { return !e.Seen.IsZero() && !e.Seen.Before(since) }

// Cache holds the last listing, with the driver's own writes laid over it.
type Cache[V any] struct {
	source Source[V]

	mu      sync.Mutex
	entries map[string]Entry[V]
	index   map[string][]string
	// written holds the time of each id's last Put, Edit, Doubt or Remove.
	written map[string]time.Time
	listed  time.Time
	expired time.Time
	running *fetch
	version int
}

type fetch struct {
	began time.Time
	done  chan struct{}
	// err is also nil if the fetching caller's context ended, since that is no error of the cloud's.
	err error
}

// New makes an empty cache.
func New[V any](source Source[V]) *Cache[V] {
	if source.Now == nil {
		source.Now = time.Now
	}
	return &Cache[V]{
		source: source, entries: map[string]Entry[V]{}, index: map[string][]string{}, written: map[string]time.Time{},
	}
}

// Sync returns nil once the cache holds a listing begun at or after since. One
// caller fetches, on its own goroutine and context, and the others share its
// result. If that caller gives up, another takes over.
func (c *Cache[V]) Sync(ctx context.Context, since time.Time) error {
	if now := c.source.Now(); since.After(now) {
		since = now
	}
	for {
		c.mu.Lock()
		if c.listedSince(since) {
			c.mu.Unlock()
			return nil
		}
		f := c.running
		if f == nil {
			f = &fetch{began: c.source.Now(), done: make(chan struct{})}
			c.running = f
			c.mu.Unlock()
			return c.run(ctx, f)
		}
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return providers.Retry(ctx.Err(), "the cloud did not answer in time")
		case <-f.done:
			if f.err != nil {
				return f.err
			}
		}
	}
}

// Synced reports whether Sync would return at once.
func (c *Cache[V]) Synced(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listedSince(since)
}

func (c *Cache[V]) listedSince(since time.Time) bool {
	return !c.listed.IsZero() && !c.listed.Before(since) && c.listed.After(c.expired)
}

func (c *Cache[V]) run(ctx context.Context, f *fetch) error {
	defer func() { // Deferred, so that waiters are released if List panics.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.running = nil
		close(f.done)
	}()
	values, err := c.source.List(ctx)
	if err != nil {
		if ctx.Err() == nil {
			f.err = err
		}
		return err
	}
	c.merge(values, f.began)
	return nil
}

func (c *Cache[V]) merge(values []V, began time.Time) {
	next := make(map[string]Entry[V], len(values))
	for _, v := range values {
		// Drivers keep parts of the values that they were given, so an equal copy would stay in memory next to them.
		if known, ok := c.Get(c.source.ID(v)); ok && reflect.DeepEqual(known.Value, v) {
			v = known.Value
		}
		next[c.source.ID(v)] = Entry[V]{Value: v, Seen: began}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, at := range c.written {
		known, exists := c.entries[id]
		listed, shown := next[id]
		switch {
		case began.After(at.Add(c.source.Lag)):
			delete(c.written, id)
		case !exists:
			delete(next, id)
		case began.After(at) && shown && !known.Seen.IsZero() &&
			(c.source.Same == nil || c.source.Same(known.Value, listed.Value)):
			// The listing has caught up with the write.
		default:
			next[id] = known
		}
	}
	c.entries, c.index, c.listed = next, make(map[string][]string, len(next)), began
	c.version++
	for id, e := range next {
		c.link(id, e.Value)
	}
}

// All returns every value, sorted by id.
func (c *Cache[V]) All() []V {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]V, 0, len(c.entries))
	ids := slices.AppendSeq(make([]string, 0, len(c.entries)), maps.Keys(c.entries))
	slices.Sort(ids)
	for _, id := range ids {
		all = append(all, c.entries[id].Value)
	}
	return all
}

// Len returns the number of values.
func (c *Cache[V]) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.entries)
}

// Version grows whenever the values may have changed. It is zero for a cache that has never held any.
func (c *Cache[V]) Version() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// Get looks a value up by its id.
func (c *Cache[V]) Get(id string) (Entry[V], bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries[id]
	return e, ok
}

// Find returns the values that have key among their Keys, sorted by id.
func (c *Cache[V]) Find(key string) []Entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	var found []Entry[V]
	for _, id := range slices.Sorted(slices.Values(c.index[key])) {
		found = append(found, c.entries[id])
	}
	return found
}

// Put records a value that the cloud has just returned, from a write or from a
// read by id.
func (c *Cache[V]) Put(v V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.set(c.source.ID(v), Entry[V]{Value: v, Seen: c.source.Now()})
}

// Edit records the effect of a write whose reply does not hold the resource.
// change returns a changed copy. The entry keeps its age.
func (c *Cache[V]) Edit(id string, change func(V) V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[id]; ok {
		c.set(id, Entry[V]{Value: change(e.Value), Seen: e.Seen})
	}
}

// Doubt records a write whose result is unknown. The entry is not Fresh again
// until a Put, or a listing begun more than Lag later.
func (c *Cache[V]) Doubt(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[id]; ok {
		c.set(id, Entry[V]{Value: e.Value})
	}
}

// Remove records that the cloud says a resource is gone.
func (c *Cache[V]) Remove(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unlink(id)
	delete(c.entries, id)
	c.written[id] = c.source.Now()
	c.version++
}

// Expire makes every listing begun so far too old, as after a create whose
// reply was lost.
func (c *Cache[V]) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expired = c.source.Now()
}

func (c *Cache[V]) set(id string, e Entry[V]) {
	// Unlinking takes long for a key that most values have.
	if old, ok := c.entries[id]; !ok || !slices.Equal(c.keys(old.Value), c.keys(e.Value)) {
		c.unlink(id)
		c.link(id, e.Value)
	}
	c.entries[id] = e
	c.written[id] = c.source.Now()
	c.version++
}

func (c *Cache[V]) keys(v V) []string {
	if c.source.Keys == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(c.source.Keys(v))))
}

func (c *Cache[V]) link(id string, v V) {
	for _, key := range c.keys(v) {
		c.index[key] = append(c.index[key], id)
	}
}

func (c *Cache[V]) unlink(id string) {
	e, ok := c.entries[id]
	if !ok {
		return
	}
	for _, key := range c.keys(e.Value) {
		c.index[key] = slices.DeleteFunc(c.index[key], func(other string) bool { return other == id })
		if len(c.index[key]) == 0 {
			delete(c.index, key)
		}
	}
}
