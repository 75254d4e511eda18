package aws

import (
	"cmp"
	"context"
	"slices"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// generatedPrefix begins every name that Owner.Name gives.
const generatedPrefix = "slb-"

// probeTag is a tag that neither spanlb nor a Service ever sets, so removing it changes nothing.
const probeTag = providers.TagPrefix + "probe"

// discover finds the candidate balancers, and the owner's target groups and security groups. The shared listings and
// the tag index only narrow the search: each operation reads the tags of the balancers and target groups again before
// it treats them as the owner's. It asks the API of the other kind of balancer only while it has found none.
func (op *operation) discover(ctx context.Context) error {
	if op.Memory.snapshot = nil; op.details.recalled {
		op.details = newDetails(op.details.since)
	}
	strict := op.since
	op.since = op.searchSince()
	err := op.search(ctx)
	if err != nil || op.since.Equal(strict) || len(op.candidates)+len(op.ownTargetGroups)+len(op.ownGroups) == 0 {
		return err
	}
	op.since = strict
	return op.search(ctx)
}

func (op *operation) search(ctx context.Context) (err error) {
	op.candidates, op.ownTargetGroups, op.ownGroups = nil, nil, nil
	found := func() bool {
		return slices.ContainsFunc(op.candidates, func(b *balancer) bool { return op.owns(b.tags) })
	}
	if isClassicID(op.Spec.ID) {
		err = op.addClassicCandidates(ctx, op.Spec.ID)
	}
	if err == nil && (!found() || op.Deleting) {
		err = op.discoverNetwork(ctx)
	}
	if err == nil && !found() {
		err = op.searchClassics(ctx)
	}
	if err == nil {
		err = op.securityGroups.Sync(ctx, op.since)
	}
	if err != nil {
		return err
	}
	if !op.Deleting && op.hasID() && len(op.candidates)+op.securityGroups.Len() == 0 {
		// Not even a VPC's default group shows, so the credentials may be those of another account.
		return providers.Retry(nil,
			"AWS shows no balancer and no VPC in %s: check that the account's credentials are the same", op.name)
	}
	return op.findOwnGroups()
}

// hasID reports whether the spec has the id of a balancer in this region.
func (op *operation) hasID() bool { return regionOfARN(arnOf(op.name, op.Spec.ID)) == op.name }

// discoverNetwork finds the candidate NLBs and the owner's target groups.
func (op *operation) discoverNetwork(ctx context.Context) error {
	if err := op.sync(ctx, op.since); err != nil {
		return err
	}
	balancers, err := op.candidateBalancers(ctx)
	if err != nil {
		return err
	}
	groups, err := op.candidateTargetGroups(ctx, balancers)
	if err != nil {
		return err
	}
	current, err := op.tags.read(ctx, slices.Concat(each(balancers, balancerARN), each(groups, groupARN)), nil)
	if err != nil {
		return err
	}
	for _, lb := range balancers {
		if t, exists := current[balancerARN(lb)]; exists {
			op.candidates = append(op.candidates, &balancer{LoadBalancer: lb, arn: balancerARN(lb), tags: t})
			if _, err := op.admit(t); err != nil {
				return err
			}
		}
	}
	for _, g := range groups {
		if ok, err := op.admit(current[groupARN(g)]); err != nil {
			return err
		} else if ok {
			op.ownTargetGroups = append(op.ownTargetGroups, newTargetGroup(g, current[groupARN(g)]))
			op.Seen(value(g.TargetGroupName))
		}
	}
	return nil
}

func (op *operation) ByID(_ context.Context, id string) ([]*balancer, error) {
	return where(op.candidates, func(b *balancer) bool { return b.id() == id }), nil
}

func (op *operation) ByOwner(context.Context) ([]*balancer, error) { return op.candidates, nil }

func (op *operation) Use(b *balancer) {
	op.lb, op.vpc, op.Memory.queued = b, value(b.VpcId), false
	if _, listed := op.balancers.Get(b.arn); op.recalled && !listed && time.Since(value(b.CreatedTime)) < readLag {
		op.RecordCreate(engine.TheBalancer, nil) // The snapshot does not show that a read would find it.
	}
}

// StillExists sends a request only if the listings show none of the balancer's parts either. Then either everything was
// deleted, or the credentials can no longer see it. Only a write tells which, so it removes probeTag.
func (op *operation) StillExists(ctx context.Context, id string) (bool, error) {
	if !op.hasID() || len(op.ownTargetGroups)+len(op.ownGroups) > 0 && op.securityGroups.Len() > 0 {
		return false, nil
	}
	err := op.removeTags(ctx, arnOf(op.name, id), []string{probeTag})
	return err == nil, except(err, "LoadBalancerNotFound")
}

// admit reports whether tags are the owner's. It fails for those of another install.
func (op *operation) admit(t tags) (bool, error) {
	err := op.Spec.Owner.Admit(t)
	if engine.HasReason(err, providers.ReasonOtherInstall) {
		return false, err
	}
	return err == nil, nil
}

func (op *operation) owns(t tags) bool { return op.Spec.Owner.Admit(t) == nil }

func (op *operation) hasOwnerKey(t tags) bool {
	owner, ok := providers.OwnerOf(t)
	return ok && owner.Key() == op.Spec.Owner.Key()
}

// candidateBalancers returns the balancers that may be the owner's, the likeliest first.
func (op *operation) candidateBalancers(ctx context.Context) ([]elbtypes.LoadBalancer, error) {
	var known []elbtypes.LoadBalancer
	if regionOfARN(op.Spec.ID) == op.name {
		byARN := &elb.DescribeLoadBalancersInput{LoadBalancerArns: []string{op.Spec.ID}}
		if e, ok := op.balancers.Get(op.Spec.ID); ok {
			known = append(known, e.Value)
		} else if lb, err := op.readBalancer(ctx, byARN); err != nil {
			return nil, err
		} else if lb != nil {
			known = append(known, *lb)
		}
	}
	name := op.Spec.Owner.Name("")
	tagged, err := op.taggedBalancers(ctx, func(e tagEntry) bool {
		// If the spec's id found no balancer, an adoption may just have tagged any unowned one, so read those again.
		return len(known) > 0 || e.owned() || !e.at.Before(op.details.since)
	})
	if err != nil {
		return nil, err
	}
	arns := slices.Concat(tagged, each(where(lookup(op.balancers, name), isNetwork), balancerARN))
	for _, arn := range slices.Compact(slices.Sorted(slices.Values(arns))) {
		if e, ok := op.balancers.Get(arn); ok && arn != op.Spec.ID {
			known = append(known, e.Value)
		}
	}
	if len(known) > 0 {
		return known, nil
	}
	if op.isNew() {
		if err := op.awaitCreateTurn(); err != nil {
			return nil, err
		}
	}
	op.details.unusedName = ""
	lb, err := op.readBalancer(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
	if lb != nil {
		known = append(known, *lb)
	} else if err == nil {
		op.details.unusedName = name
	}
	return known, err
}

// readBalancer asks for one balancer, and returns nil if AWS says that there is none.
func (r *region) readBalancer(ctx context.Context, in *elb.DescribeLoadBalancersInput) (*elbtypes.LoadBalancer, error) {
	out, err := r.api.DescribeLoadBalancers(ctx, in)
	if err != nil {
		return nil, except(err, "LoadBalancerNotFound")
	}
	if len(out.LoadBalancers) == 0 {
		return nil, providers.Retry(nil, "AWS gave neither the balancer nor word that it is gone")
	}
	return &out.LoadBalancers[0], nil
}

func (op *operation) candidateTargetGroups(
	ctx context.Context, balancers []elbtypes.LoadBalancer,
) ([]elbtypes.TargetGroup, error) {
	var attached []elbtypes.TargetGroup
	for _, lb := range balancers {
		attached = append(attached, lookup(op.targetGroups, balancerARN(lb))...)
	}
	seen := map[string]bool{}
	isFirst := func(g elbtypes.TargetGroup) bool {
		defer func() { seen[groupARN(g)] = true }()
		return !seen[groupARN(g)]
	}
	attached = where(attached, isFirst)
	rest := where(slices.Concat(lookup(op.targetGroups, nameStem(op.Spec.Owner.Name(""))), op.unattachedGroups()),
		isFirst)
	cached, err := op.tags.read(ctx, each(rest, groupARN), func(e tagEntry) bool {
		return e.owned() || time.Since(e.at) < maxCacheAge
	})
	return append(attached, where(rest, func(g elbtypes.TargetGroup) bool {
		return op.Pending(value(g.TargetGroupName)) || op.hasOwnerKey(cached[groupARN(g)])
	})...), err
}

func (op *operation) findOwnGroups() error {
	for _, g := range lookup(op.securityGroups, ownerKey(op.Spec.Owner)) {
		if ok, err := op.admit(g.tags); err != nil {
			return err
		} else if ok && !g.isBackend() {
			op.ownGroups = append(op.ownGroups, g.clone())
			op.Seen(ownGroupPart)
		}
	}
	if len(op.backendGroups()) > 0 {
		op.Seen(backendGroupPart)
	}
	return nil
}

// observe reads all that Report needs. It runs before the writes, so that a failed write still has an outcome.
func (op *operation) observe(ctx context.Context) error {
	read := op.readNetworkParts
	if op.lb.classic != nil {
		read = op.readInstanceHealth
	}
	if err := read(ctx); err != nil {
		return err
	}
	if op.observed = op.knowsInterfaces(); op.observed {
		return nil
	}
	interfaces, err := op.balancerInterfaces(ctx, op.lb.LoadBalancer)
	op.lb.interfaces, op.observed = interfaces[op.lb.arn], err == nil
	return err
}

func (op *operation) readNetworkParts(ctx context.Context) error {
	if _, err := op.readAttributes(ctx, op.lb.arn, op.balancerAttributes); err != nil {
		return err
	}
	if err := op.readListeners(ctx); err != nil {
		return err
	}
	for _, g := range op.ownTargetGroups {
		if err := op.readTargetGroup(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// notOwned returns the error for a resource that has the name which the owner needs, but is not known to be the
// owner's.
func (op *operation) notOwned(kind, name string, t tags) error {
	if _, ok := providers.OwnerOf(t); ok {
		return cmp.Or(op.Spec.Owner.Admit(t), providers.Working(shortWait, "waiting for AWS to show %s %s", kind, name))
	}
	advice := "rename or delete it"
	if kind == "balancer" {
		advice += ", or adopt it with spanlb.dev/adopt"
	}
	return providers.NeedsUser(providers.ReasonNotOwned, "%s has a %s named %s that spanlb does not own: %s",
		op.name, kind, name, advice)
}

// verifyOwner checks the tags of the resource that a create returned. If a resource with the same name and settings
// exists, AWS returns that one, whoever owns it.
func (op *operation) verifyOwner(kind, name string, t tags) error {
	switch {
	case t == nil:
		return expectWait(shortWait, "waiting for AWS to show %s %s", kind, name)
	case !op.owns(t):
		return op.notOwned(kind, name, t)
	}
	return nil
}
