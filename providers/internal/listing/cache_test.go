package listing_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/providers/internal/listing"
)

const (
	latency = time.Second
	lag     = 10 * time.Second
)

type item struct {
	id, name string
	health   int
}

// cloud answers with what it held when a listing began.
type cloud struct {
	*listing.Cache[item]
	t *testing.T

	mu      sync.Mutex
	items   []item
	err     error
	fetches int
}

func run(t *testing.T, test func(*testing.T, *cloud)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{t: t, items: []item{{id: "1", name: "a"}}}
		c.Cache = listing.New(listing.Source[item]{
			List: c.list, Lag: lag,
			ID:   func(i item) string { return i.id },
			Keys: func(i item) []string { return []string{i.name} },
			Same: func(a, b item) bool { return a.name == b.name },
		})
		test(t, c)
	})
}

func (c *cloud) list(ctx context.Context) ([]item, error) {
	c.mu.Lock()
	c.fetches++
	items, err := slices.Clone(c.items), c.err
	c.mu.Unlock()
	select {
	case <-time.After(latency):
		return items, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// sync lists anew, and returns the Since that it used.
func (c *cloud) sync() time.Time {
	c.t.Helper()
	time.Sleep(time.Millisecond)
	since := time.Now()
	if err := c.Sync(c.t.Context(), since); err != nil {
		c.t.Error(err)
	}
	return since
}

func (c *cloud) want(fetches int, items ...item) {
	c.t.Helper()
	if got := c.All(); c.fetches != fetches || !slices.Equal(got, items) {
		c.t.Errorf("after %d fetches the cache has %v; want %d and %v", c.fetches, got, fetches, items)
	}
	for _, i := range items {
		if found := c.Find(i.name); len(found) != 1 || found[0].Value != i {
			c.t.Errorf("Find(%q) = %v", i.name, found)
		}
	}
}

func TestCallersShareAFetch(t *testing.T) {
	run(t, func(t *testing.T, c *cloud) {
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { c.sync() })
		}
		time.Sleep(latency / 2)
		for range 20 { // These start after the first fetch began, so they share the next one.
			wg.Go(func() { c.sync() })
		}
		wg.Wait()
		if err := c.Sync(t.Context(), time.Time{}); err != nil {
			t.Error(err)
		}
		c.want(2, item{id: "1", name: "a"})
		c.Expire()
		time.Sleep(time.Millisecond)
		if err := c.Sync(t.Context(), time.Time{}); err != nil {
			t.Error(err)
		}
		c.want(3, item{id: "1", name: "a"})
	})
}

func TestEachCallerKeepsItsDeadline(t *testing.T) {
	run(t, func(t *testing.T, c *cloud) {
		var wg sync.WaitGroup
		for _, patience := range []time.Duration{latency / 2, latency / 4, time.Hour} {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				began := time.Now()
				if err := c.Sync(ctx, time.Time{}); (err == nil) != (patience > latency) ||
					time.Since(began) > patience {
					t.Errorf("with %s of patience: %v after %s", patience, err, time.Since(began))
				}
			})
			synctest.Wait()
		}
		wg.Wait()
		c.want(2, item{id: "1", name: "a"})
	})
}

func TestAFailureIsSharedAndLosesNothing(t *testing.T) {
	run(t, func(t *testing.T, c *cloud) {
		c.sync()
		c.items, c.err = nil, errors.New("down")
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() {
				if err := c.Sync(t.Context(), time.Now()); !errors.Is(err, c.err) {
					t.Errorf("Sync = %v", err)
				}
			})
		}
		wg.Wait()
		c.want(2, item{id: "1", name: "a"})
	})
}

func TestWritesOutliveAnEarlierListing(t *testing.T) {
	run(t, func(t *testing.T, c *cloud) {
		c.items = append(c.items, item{id: "2", name: "b"})
		c.sync()
		var wg sync.WaitGroup
		wg.Go(func() { c.sync() })
		time.Sleep(latency / 2)
		c.Remove("1")
		c.Edit("2", func(i item) item { i.health = 1; return i })
		c.Put(item{id: "3", name: "c"})
		wg.Wait()
		c.want(2, item{"2", "b", 1}, item{id: "3", name: "c"})
		if found := c.Find("a"); len(found) > 0 {
			t.Errorf("a removed value is found: %v", found)
		}
	})
}

func TestStaleListings(t *testing.T) {
	run(t, func(t *testing.T, c *cloud) {
		fresh := func(want bool) {
			t.Helper()
			since := c.sync()
			if e, _ := c.Get("1"); e.Fresh(since) != want {
				t.Errorf("%v is fresh: %t", e, !want)
			}
		}
		c.Put(item{id: "1", name: "renamed"})
		fresh(false)
		c.want(1, item{id: "1", name: "renamed"})

		c.items = []item{{"1", "renamed", 5}}
		fresh(true)
		c.want(2, c.items...)

		c.items = nil // Another replica of the cloud is behind again.
		fresh(false)
		c.want(3, item{"1", "renamed", 5})

		c.items = []item{{"1", "renamed", 6}}
		c.Doubt("1")
		fresh(false)

		c.items = []item{{id: "1", name: "drifted"}}
		time.Sleep(lag)
		fresh(true)
		c.want(5, c.items...)
	})
}

func TestGroup(t *testing.T) {
	g := listing.NewGroup(func(region string) listing.Source[string] {
		return listing.Source[string]{
			ID:   func(s string) string { return s },
			List: func(context.Context) ([]string, error) { return []string{region}, nil },
		}
	})
	if err := g.Of("a").Sync(t.Context(), time.Time{}); err != nil {
		t.Fatal(err)
	}
	if a, b := g.Of("a").All(), g.Of("b").All(); !slices.Equal(a, []string{"a"}) || len(b) > 0 {
		t.Errorf("the scopes hold %q and %q", a, b)
	}
}

func TestAListingReplacesOnlyTheValuesThatDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := []*item{{id: "1", name: "a"}, {id: "2", name: "b"}, {id: "3", name: "c"}}
		items := first
		c := listing.New(listing.Source[*item]{
			List: func(context.Context) ([]*item, error) { return items, nil },
			ID:   func(i *item) string { return i.id },
			Keys: func(i *item) []string { return []string{i.name} },
		})
		for range 2 {
			time.Sleep(time.Second)
			if err := c.Sync(t.Context(), time.Now()); err != nil {
				t.Fatal(err)
			}
			items = []*item{{id: "1", name: "a"}, {id: "2", name: "d"}}
		}
		if e, _ := c.Get("1"); e.Value != first[0] || !e.Fresh(time.Now()) {
			t.Errorf("an unchanged value is %p, seen at %s; want %p, seen now", e.Value, e.Seen, first[0])
		}
		for key, want := range map[string]int{"a": 1, "b": 0, "c": 0, "d": 1} {
			if found := c.Find(key); len(found) != want {
				t.Errorf("Find(%q) = %v, want %d", key, found, want)
			}
		}
	})
}
