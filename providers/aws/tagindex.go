package aws

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/providers"
)

// tagIndex caches the tags of balancers and target groups. AWS's listings neither include tags nor filter by them.
type tagIndex struct {
	api     *client
	mu      sync.Mutex
	entries map[string]tagEntry
	// disowned counts the entries that have lost their owner.
	disowned int
}

type tagEntry struct {
	tags tags
	// owner is the key of the owner in the tags, or zero.
	owner providers.Owner
	at    time.Time
}

func (e tagEntry) owned() bool { return e.owner != providers.Owner{} }

func (x *tagIndex) cached(arn string) tagEntry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.entries[arn]
}

// differs reports whether other tags than these are cached.
func (x *tagIndex) differs(arn string, t tags) bool {
	e := x.cached(arn)
	return e.tags != nil && !maps.Equal(e.tags, t)
}

// version grows whenever a resource's cached tags no longer have the owner that they had.
func (x *tagIndex) version() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.disowned
}

// read returns tags by ARN, and leaves out resources that are gone. It uses the cached entries that good accepts, and
// asks AWS for the rest. A nil good accepts none.
func (x *tagIndex) read(ctx context.Context, arns []string, good func(tagEntry) bool) (map[string]tags, error) {
	result := make(map[string]tags, len(arns))
	var missing []string
	x.mu.Lock()
	for _, arn := range arns {
		if e, ok := x.entries[arn]; ok && good != nil && good(e) {
			result[arn] = e.tags
		} else {
			missing = append(missing, arn)
		}
	}
	x.mu.Unlock()
	// AWS does not say that one request may name both balancers and target groups.
	isGroup := func(arn string) bool { return strings.Contains(arn, ":targetgroup/") }
	balancers := where(missing, func(arn string) bool { return !isGroup(arn) && !isClassicARN(arn) })
	for _, kind := range [][]string{balancers, where(missing, isGroup), where(missing, isClassicARN)} {
		if err := x.fetchAll(ctx, kind, result); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// fetchAll sends a few requests at a time, or the tags of thousands would take longer than a call may.
func (x *tagIndex) fetchAll(ctx context.Context, arns []string, into map[string]tags) error {
	if len(arns) == 0 {
		return nil
	}
	// A failure stops further requests, but not those under way: a throttled List goes on from their replies.
	requests, running := errgroup.WithContext(context.WithoutCancel(ctx))
	requests.SetLimit(4)
	for batch := range slices.Chunk(arns, tagBatch) {
		if running.Err() == nil {
			requests.Go(func() error { return x.fetch(ctx, batch, into) })
		}
	}
	return requests.Wait()
}

func (x *tagIndex) fetch(ctx context.Context, arns []string, into map[string]tags) error {
	began := time.Now()
	found, err := x.describe(ctx, arns)
	if isCode(err, "LoadBalancerNotFound", "TargetGroupNotFound") {
		// One resource that was deleted since the listing fails the whole request, so split the batch.
		if len(arns) == 1 {
			return nil
		}
		if err := x.fetch(ctx, arns[:len(arns)/2], into); err != nil {
			return err
		}
		return x.fetch(ctx, arns[len(arns)/2:], into)
	}
	x.store(found, began, into)
	return err
}

// readNew is read for resources that were just created. AWS may not show them yet, and then it returns none.
func (x *tagIndex) readNew(ctx context.Context, arns []string) (map[string]tags, error) {
	result := map[string]tags{}
	for batch := range slices.Chunk(arns, tagBatch) {
		began := time.Now()
		found, err := x.describe(ctx, batch)
		if err := except(err, "TargetGroupNotFound"); err != nil {
			return nil, err
		}
		x.store(found, began, result)
	}
	return result, nil
}

func (x *tagIndex) store(found map[string]tags, at time.Time, into map[string]tags) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for arn, t := range found {
		old, e := x.entries[arn], tagEntry{tags: t, at: at}
		if maps.Equal(old.tags, t) && old.tags != nil {
			e.tags, e.owner = old.tags, old.owner // Snapshots share this copy.
		} else if owner, ok := providers.OwnerOf(t); ok {
			e.owner = owner.Key()
		}
		if old.owned() && old.owner != e.owner {
			x.disowned++
		}
		into[arn], x.entries[arn] = e.tags, e
	}
}

// describe sends one request, for resources of one kind.
func (x *tagIndex) describe(ctx context.Context, arns []string) (map[string]tags, error) {
	found := map[string]tags{}
	if isClassicARN(arns[0]) {
		out, err := x.api.classic.DescribeTags(ctx, &clb.DescribeTagsInput{LoadBalancerNames: each(arns, idOf)})
		for _, d := range value(out).TagDescriptions {
			t := make(tags, len(d.Tags))
			for _, tag := range d.Tags {
				t[value(tag.Key)] = value(tag.Value)
			}
			found[arnOf(regionOfARN(arns[0]), value(d.LoadBalancerName))] = t
		}
		return found, err
	}
	out, err := x.api.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: arns})
	for _, d := range value(out).TagDescriptions {
		t := make(tags, len(d.Tags))
		for _, tag := range d.Tags {
			t[value(tag.Key)] = value(tag.Value)
		}
		found[value(d.ResourceArn)] = t
	}
	return found, err
}

func (x *tagIndex) drop(arn string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.entries, arn)
	x.disowned++
}

func (x *tagIndex) keepOnly(arns []string) {
	slices.Sort(arns)
	x.mu.Lock()
	defer x.mu.Unlock()
	maps.DeleteFunc(x.entries, func(arn string, _ tagEntry) bool {
		_, ok := slices.BinarySearch(arns, arn)
		return !ok
	})
}
