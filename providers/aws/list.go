package aws

import (
	"cmp"
	"context"
	"slices"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// partsID is the prefix of the id that List gives to an owner's parts when the owner has no balancer.
const partsID = "parts:"

func (r *region) list(ctx context.Context, q providers.Query) ([]providers.Balancer, error) {
	began := time.Now()
	r.mu.Lock()
	if time.Since(r.interrupted) < resumeWithin {
		// Resume the throttled List. Tags are read 20 at a time, so a large account can take several calls.
		began, q.Since = r.interrupted, earliest(q.Since, r.interrupted)
	}
	r.mu.Unlock()
	all, err := r.listSince(ctx, q.Cluster, q.Since)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupted = (time.Time{}); engine.IsKind(err, providers.KindThrottled) {
		r.interrupted = began
	}
	return all, err
}

func (r *region) listSince(ctx context.Context, cluster string, since time.Time) ([]providers.Balancer, error) {
	if err := r.sync(ctx, since); err != nil {
		return nil, err
	}
	classics, err := listAll(ctx, r.classics, since)
	if err != nil {
		return nil, err
	}
	ours := func(t tags) bool { return engine.Resource{Tags: t}.InCluster(cluster) }
	balancers, groups := r.networkBalancers(), r.targetGroups.All()
	r.tags.keepOnly(slices.Concat(each(balancers, balancerARN), each(classics, balancerARN), each(groups, groupARN)))
	balancerTags, err := r.tags.read(ctx, each(balancers, balancerARN), func(e tagEntry) bool {
		return !e.at.Before(since)
	})
	if err != nil {
		return nil, err
	}
	balancers = where(balancers, func(lb elbtypes.LoadBalancer) bool { return ours(balancerTags[balancerARN(lb)]) })
	interfaces, err := r.balancerInterfaces(ctx, where(balancers, isActive)...)
	if err != nil {
		return nil, err
	}
	var all []providers.Balancer
	seen := map[providers.Owner]bool{}
	for _, lb := range balancers {
		b := describe(lb, balancerTags[balancerARN(lb)])
		if isActive(lb) {
			b.Addresses = addressesIn(lb, interfaces[balancerARN(lb)], func(string) bool { return true })
		}
		all, seen[b.Owner.Key()] = append(all, b), true
	}

	freshOrForeign := func(e tagEntry) bool {
		return !e.at.Before(since) || (!e.owned() && time.Since(e.at) < maxCacheAge)
	}
	classicTags, err := r.tags.read(ctx, each(classics, balancerARN), freshOrForeign)
	if err != nil {
		return nil, err
	}
	for _, lb := range classics {
		if t := classicTags[balancerARN(lb)]; ours(t) {
			b := describe(lb, t)
			all, seen[b.Owner.Key()] = append(all, b), true
		}
	}

	groupTags, err := r.tags.read(ctx, each(where(groups, r.unattached), groupARN), freshOrForeign)
	if err != nil {
		return nil, err
	}
	var parts []tags
	for _, g := range r.securityGroups.All() {
		if !g.isBackend() || r.abandoned(g, cluster) {
			parts = append(parts, g.tags)
		}
	}
	for _, arn := range sortedKeys(groupTags) {
		parts = append(parts, groupTags[arn])
	}
	for _, t := range where(parts, ours) {
		if owner, _ := providers.OwnerOf(t); !seen[owner.Key()] {
			seen[owner.Key()] = true
			all = append(all, providers.Balancer{ID: partsID + owner.Name(""), Name: owner.Name(""), Owner: owner})
		}
	}
	slices.SortFunc(all, func(a, b providers.Balancer) int { return cmp.Compare(a.ID, b.ID) })
	return all, nil
}

// sync refreshes the listings of NLBs and their parts.
func (r *region) sync(ctx context.Context, since time.Time) error {
	if err := r.balancers.Sync(ctx, since); err != nil {
		return err
	}
	if err := r.targetGroups.Sync(ctx, since); err != nil {
		return err
	}
	return r.securityGroups.Sync(ctx, since)
}

// unattached reports whether a target group has an NLB protocol and belongs to no existing balancer.
func (r *region) unattached(g elbtypes.TargetGroup) bool {
	return len(transports(g.Protocol)) > 0 && !slices.ContainsFunc(g.LoadBalancerArns, func(arn string) bool {
		_, ok := r.balancers.Get(arn)
		return ok
	})
}

func describe(lb elbtypes.LoadBalancer, t tags) providers.Balancer {
	seen := engine.Resource{ID: idOf(balancerARN(lb)), Name: value(lb.LoadBalancerName), Tags: t}.Describe()
	seen.Hostname, seen.MonthlyPrice = value(lb.DNSName), monthlyPrice
	if isClassic(lb) {
		seen.MonthlyPrice = classicPrice
	}
	return seen
}
