package hetzner

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// maxSharedPages is the most pages that a call for one balancer will list. A longer listing is out of date before it
// ends, so the next call could not share it and would start another.
const maxSharedPages = 8

// balancerCache holds all of the project's balancers. Those that spanlb does not own are included, since they can be
// adopted or have a name or an address that spanlb needs.
type balancerCache struct {
	*listing.Cache[*balancer]
	api *hcloud.Client

	mu sync.Mutex
	// pages is the number of requests that the last listing took. reads counts the reads by id that were made in place
	// of a listing since countedSince.
	pages, reads int
	countedSince time.Time
}

func newBalancerCache(api *hcloud.Client) *balancerCache {
	b := &balancerCache{api: api}
	list := listAllPages("balancers",
		func(ctx context.Context, page hcloud.ListOpts) ([]*balancer, *hcloud.Response, error) {
			found, resp, err := api.LoadBalancer.List(ctx, hcloud.LoadBalancerListOpts{ListOpts: page, Sort: sortByID})
			return mapSlice(found, balancerOf), resp, err
		})
	b.Cache = listing.New(listing.Source[*balancer]{
		List: func(ctx context.Context) ([]*balancer, error) {
			all, err := list(ctx)
			if err == nil {
				b.mu.Lock()
				defer b.mu.Unlock()
				b.pages, b.reads = (len(all)+pageSize-1)/pageSize, 0
			}
			return all, err
		},
		ID: func(lb *balancer) string { return idText(lb.id) },
		Keys: func(lb *balancer) []string {
			keys := indexKeys(lb.name, lb.labels)
			for _, ip := range lb.addresses() {
				keys = append(keys, ip.String())
			}
			return keys
		},
		Lag:  listLag,
		Same: (*balancer).sameAs,
	})
	return b
}

func mapSlice[T, U any](all []T, f func(T) U) []U {
	converted := make([]U, len(all))
	for i, v := range all {
		converted[i] = f(v)
	}
	return converted
}

// get returns a balancer as Hetzner has shown it at or after since. The value is nil only if a read by id has answered
// "not found".
func (b *balancerCache) get(ctx context.Context, id string, since time.Time) (listing.Entry[*balancer], error) {
	e, known := b.Get(id)
	if known && e.Fresh(since) {
		return e, nil
	}
	if doubted := known && e.Seen.IsZero(); !doubted && b.worthListing() {
		if err := b.Sync(ctx, since); err != nil && !errors.Is(err, errPagesShifted) {
			return e, err
		}
		if e, known = b.Get(id); known && e.Fresh(since) {
			return e, nil
		}
	}
	return b.read(ctx, id)
}

// worthListing returns true once the recent reads by id have cost as many requests as a listing. A single call then
// does not list a large project, and a burst of calls costs at most two listings' worth of requests.
func (b *balancerCache) worthListing() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.countedSince) > maxLabelAge {
		b.reads, b.countedSince = 0, time.Now()
	}
	b.reads++
	return b.reads >= b.pages && b.pages <= maxSharedPages
}

// syncOwner loads the balancers with the owner's labels into the cache, as of since or later. In a large project it
// uses a label selector instead of a full listing.
func (b *balancerCache) syncOwner(ctx context.Context, owner providers.Owner, since time.Time) error {
	b.mu.Lock()
	large := b.pages > maxSharedPages
	b.mu.Unlock()
	if !large || b.Synced(since) {
		return b.Sync(ctx, since)
	}
	var terms []string
	for key, value := range owner.Key().Tags() {
		// Owner.Key has an empty Install, so the selector also matches another install's balancer.
		if value != "" {
			terms = append(terms, key+"="+value)
		}
	}
	slices.Sort(terms)
	found, err := listAllPages("balancers",
		func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.LoadBalancer, *hcloud.Response, error) {
			page.LabelSelector = strings.Join(terms, ",")
			return b.api.LoadBalancer.List(ctx, hcloud.LoadBalancerListOpts{ListOpts: page, Sort: sortByID})
		})(ctx)
	for _, lb := range found {
		// A filtered listing can be stale too, so read by id.
		if _, err := b.read(ctx, idText(lb.ID)); err != nil {
			return err
		}
	}
	return err
}

func (b *balancerCache) read(ctx context.Context, id string) (listing.Entry[*balancer], error) {
	number, err := strconv.ParseInt(id, 10, 64)
	if err != nil || number <= 0 {
		return listing.Entry[*balancer]{}, nil // No balancer has such an id.
	}
	lb, _, err := b.api.LoadBalancer.GetByID(ctx, number)
	if err != nil {
		return listing.Entry[*balancer]{}, explain(err, "read the balancer")
	}
	if lb == nil {
		b.Remove(id)
		return listing.Entry[*balancer]{}, nil
	}
	return b.put(lb), nil
}

// readByName returns an entry with a nil value if no balancer has the name.
func (b *balancerCache) readByName(ctx context.Context, name string) (listing.Entry[*balancer], error) {
	lb, _, err := b.api.LoadBalancer.GetByName(ctx, name)
	if err != nil || lb == nil {
		return listing.Entry[*balancer]{}, explain(err, "look the balancer up by its name")
	}
	return b.read(ctx, idText(lb.ID)) // A filtered listing can be stale too, so read by id.
}

func (b *balancerCache) put(lb *hcloud.LoadBalancer) listing.Entry[*balancer] {
	e := listing.Entry[*balancer]{Value: balancerOf(lb), Seen: time.Now()}
	b.Put(e.Value)
	return e
}
