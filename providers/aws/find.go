package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

// generatedPrefix begins every name that Owner.Name gives.
const generatedPrefix = "slb-"

// neverSet is a tag that neither spanlb nor a Service sets.
const neverSet = providers.TagPrefix + "probe"

// find gathers what the owner has. The shared listings and the tag index only
// say where to look: each pass reads the tags of a balancer and its target
// groups afresh before it believes that they are the owner's.
func (op *operation) find(ctx context.Context) error {
	if err := op.sync(ctx, op.since); err != nil {
		return err
	}
	balancers, err := op.suspectBalancers(ctx)
	if err != nil {
		return err
	}
	groups, err := op.suspectGroups(ctx, balancers)
	if err != nil {
		return err
	}
	current, err := op.tags.read(ctx, slices.Concat(each(balancers, balancerARN), each(groups, groupARN)), nil)
	if err != nil {
		return err
	}
	for _, lb := range balancers {
		if err := op.considerBalancer(lb, current); err != nil {
			return err
		}
	}
	for _, g := range groups {
		if ok, err := op.admit(current[groupARN(g)]); err != nil {
			return err
		} else if ok {
			op.groups = append(op.groups, newTargetGroup(g, current[groupARN(g)]))
			delete(op.memory.awaited, value(g.TargetGroupName))
		}
	}
	if op.lb == nil && regionOfARN(op.spec.ID) == op.name && len(balancers)+len(op.securityGroups.All()) == 0 {
		return op.doubtEmptiness(ctx)
	}
	if err := op.findGuards(); err != nil {
		return err
	}
	// The credentials may have gone blind between two of the reads above.
	if _, seen := current[op.spec.ID]; op.removing && !seen && regionOfARN(op.spec.ID) == op.name && op.lb == nil && len(op.groups)+len(op.guards) == 0 {
		return op.doubtEmptiness(ctx)
	}
	return nil
}

// doubtEmptiness handles a region that held the balancer and now shows nothing,
// not even a VPC's default group. Either all of it was deleted, or the
// credentials have gone blind, and only a write tells which. It changes nothing,
// since the balancer's tags are unknown.
func (op *operation) doubtEmptiness(ctx context.Context) error {
	if !op.removing {
		return providers.Retry(nil, "AWS shows no balancer and no VPC in %s: check that the account's credentials are the same", op.name)
	}
	_, err := op.api.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{op.spec.ID}, TagKeys: []string{neverSet}})
	if err == nil {
		return providers.Working(soon, "the balancer is still there; reading it again")
	}
	return except(err, "LoadBalancerNotFound")
}

// admit reports whether tags are the owner's. Those of another install stop the pass.
func (op *operation) admit(t tags) (bool, error) {
	err := op.spec.Owner.Admit(t)
	if isReason(err, providers.ReasonOtherInstall) {
		return false, err
	}
	return err == nil, nil
}

func (op *operation) suspects(t tags) bool {
	owner, ok := providers.OwnerOf(t)
	return ok && owner.Key() == op.spec.Owner.Key()
}

func (op *operation) considerBalancer(lb elbtypes.LoadBalancer, current map[string]tags) error {
	t, exists := current[balancerARN(lb)]
	ok, err := op.admit(t)
	switch {
	case err != nil:
		return err
	case ok && op.lb == nil:
		op.lb, op.vpc = &balancer{LoadBalancer: lb, arn: balancerARN(lb), tags: t}, value(lb.VpcId)
		delete(op.memory.awaited, awaitedBalancer)
		op.memory.queued = false
	case ok:
		op.twins++
	case exists && balancerARN(lb) == op.spec.ID && !op.removing:
		// It was ours. Making another would leave two, and Delete alone may pass it by.
		return op.spec.Owner.Admit(t)
	}
	return nil
}

// suspectBalancers returns those that may be the owner's, the likeliest first.
func (op *operation) suspectBalancers(ctx context.Context) ([]elbtypes.LoadBalancer, error) {
	var known []elbtypes.LoadBalancer
	if regionOfARN(op.spec.ID) == op.name {
		if e, ok := op.balancers.Get(op.spec.ID); ok {
			known = append(known, e.Value)
		} else if lb, err := op.readBalancer(ctx, &elb.DescribeLoadBalancersInput{LoadBalancerArns: []string{op.spec.ID}}); err != nil {
			return nil, err
		} else if lb != nil {
			known = append(known, *lb)
		}
	}
	name := op.spec.Owner.Name("")
	rest := where(op.balancers.All(), func(lb elbtypes.LoadBalancer) bool { return isNetwork(lb) && balancerARN(lb) != op.spec.ID })
	hints, err := op.tags.read(ctx, each(rest, balancerARN), func(e tagEntry) bool {
		// With no balancer in hand, an adoption may have tagged any of them just now.
		return len(known) > 0 || e.owned() || !e.at.Before(op.details.since)
	})
	if err != nil {
		return nil, err
	}
	known = append(known, where(rest, func(lb elbtypes.LoadBalancer) bool {
		return value(lb.LoadBalancerName) == name || op.suspects(hints[balancerARN(lb)])
	})...)
	if len(known) > 0 {
		return known, nil
	}
	lb, err := op.readBalancer(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
	if lb != nil {
		known = append(known, *lb)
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

func (op *operation) suspectGroups(ctx context.Context, balancers []elbtypes.LoadBalancer) ([]elbtypes.TargetGroup, error) {
	name := op.spec.Owner.Name("")
	stem := name[:strings.LastIndex(name, "-")+1]
	var attached, rest []elbtypes.TargetGroup
	for _, g := range op.targetGroups.All() {
		if slices.ContainsFunc(balancers, func(lb elbtypes.LoadBalancer) bool { return slices.Contains(g.LoadBalancerArns, balancerARN(lb)) }) {
			attached = append(attached, g)
		} else if op.loose(g) || strings.HasPrefix(value(g.TargetGroupName), stem) {
			rest = append(rest, g)
		}
	}
	hints, err := op.tags.read(ctx, each(rest, groupARN), func(e tagEntry) bool { return e.owned() || time.Since(e.at) < hintAge })
	return append(attached, where(rest, func(g elbtypes.TargetGroup) bool {
		_, awaited := op.memory.awaited[value(g.TargetGroupName)]
		return awaited || op.suspects(hints[groupARN(g)])
	})...), err
}

func (op *operation) findGuards() error {
	for _, g := range found(op.securityGroups, ownerKey(op.spec.Owner)) {
		if ok, err := op.admit(g.tags); err != nil {
			return err
		} else if ok {
			op.guards = append(op.guards, g.clone())
			delete(op.memory.awaited, awaitedGuard)
		}
	}
	return nil
}

// observe reads all that the report needs, before the first write can fail.
func (op *operation) observe(ctx context.Context) error {
	if _, err := op.readAttributes(ctx, op.lb.arn, op.balancerAttributes); err != nil {
		return err
	}
	if err := op.readListeners(ctx); err != nil {
		return err
	}
	for _, g := range op.groups {
		if err := op.readGroup(ctx, g); err != nil {
			return err
		}
	}
	fronts, err := op.frontsOf(ctx, op.lb.LoadBalancer)
	op.lb.fronts, op.observed = fronts[op.lb.arn], err == nil
	return err
}

// notOwned is the error for a foreign resource that has the name of one of ours.
func (op *operation) notOwned(kind, name string, t tags) error {
	if _, ok := providers.OwnerOf(t); ok {
		return cmp.Or(op.spec.Owner.Admit(t), providers.Working(soon, "waiting for AWS to show %s %s", kind, name))
	}
	advice := "rename or delete it"
	if kind == "balancer" {
		advice += ", or adopt it with spanlb.dev/adopt"
	}
	return providers.NeedsUser(providers.ReasonNotOwned, "%s has a %s named %s that spanlb does not own: %s", op.name, kind, name, advice)
}

// confirm checks the tags of what a create returned. AWS answers a create with
// the existing resource of that name and those settings, whoever owns it.
func (op *operation) confirm(ctx context.Context, kind, name, arn string) (tags, error) {
	current, err := op.tags.read(ctx, []string{arn}, nil)
	if err != nil {
		return nil, err
	}
	t, ok := current[arn]
	if !ok {
		return nil, providers.Working(soon, "waiting for AWS to show %s %s", kind, name)
	}
	if op.spec.Owner.Admit(t) != nil {
		return t, op.notOwned(kind, name, t)
	}
	return t, nil
}
