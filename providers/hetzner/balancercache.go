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

// sharedPages is the longest listing that a single balancer waits for. A longer
// one is out of date before it ends, so the next balancer would begin another.
const maxSharedPages = 8

// balancers is the project's balancers, foreign ones included, since those can
// be in the way or be adopted.
type balancerCache struct {
	*listing.Cache[*balancer]
	api *hcloud.Client

	mu sync.Mutex
	// pages is the cost of the last listing, and reads counts the reads by id
	// that have stood in for one since counted.
	pages, reads int
	countedSince time.Time
}

func newBalancerCache(api *hcloud.Client) *balancerCache {
	b := &balancerCache{api: api}
	list := listAllPages("balancers", func(ctx context.Context, page hcloud.ListOpts) ([]*balancer, *hcloud.Response, error) {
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

// get returns a balancer as the cloud has shown it at or after since. Its
// value is nil only if the cloud says of that id that it is gone.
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

// worthListing says no until reads by id have lately cost what a listing does.
// One balancer then does not pay for a large project's pages, and a wave of
// them pays at most twice.
func (b *balancerCache) worthListing() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.countedSince) > maxLabelAge {
		b.reads, b.countedSince = 0, time.Now()
	}
	b.reads++
	return b.reads >= b.pages && b.pages <= maxSharedPages
}

// syncOwner makes the cache show the balancers that have had the owner's labels
// at or after since. A large project is asked for those alone.
func (b *balancerCache) syncOwner(ctx context.Context, owner providers.Owner, since time.Time) error {
	b.mu.Lock()
	large := b.pages > maxSharedPages
	b.mu.Unlock()
	if !large || b.Synced(since) {
		return b.Sync(ctx, since)
	}
	var terms []string
	for key, value := range owner.Key().Tags() {
		// A key has no install, so another install's balancer shows too.
		if value != "" {
			terms = append(terms, key+"="+value)
		}
	}
	slices.Sort(terms)
	found, err := listAllPages("balancers", func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.LoadBalancer, *hcloud.Response, error) {
		page.LabelSelector = strings.Join(terms, ",")
		return b.api.LoadBalancer.List(ctx, hcloud.LoadBalancerListOpts{ListOpts: page, Sort: sortByID})
	})(ctx)
	for _, lb := range found {
		// A filtered listing can trail a write like any other.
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
	return b.read(ctx, idText(lb.ID)) // A filtered listing can trail a write like any other.
}

func (b *balancerCache) put(lb *hcloud.LoadBalancer) listing.Entry[*balancer] {
	e := listing.Entry[*balancer]{Value: balancerOf(lb), Seen: time.Now()}
	b.Put(e.Value)
	return e
}
