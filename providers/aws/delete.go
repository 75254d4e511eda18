package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/spanlb/spanlb/providers"
)

// withoutBalancer ends a closing pass that finds no balancer. Nobody will come
// back for the parts of one that was to be preserved, so they go now.
func (op *operation) withoutBalancer(ctx context.Context) error {
	switch {
	case op.lb != nil:
		return nil
	case op.memory.lagging(awaitedBalancer):
		return providers.Working(soon, "waiting for AWS to show the new balancer")
	case op.spec.Mode == providers.Preserve:
		if err := op.deleteParts(ctx); err != nil {
			return err
		}
	}
	return errDone
}

func (op *operation) deleteBalancer(ctx context.Context) error {
	if op.lb == nil {
		return nil
	}
	if op.spec.ID != "" && op.lb.arn != op.spec.ID {
		return providers.Replaced(op.lb.arn)
	}
	name := value(op.lb.LoadBalancerName)
	_, err := op.api.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: &op.lb.arn})
	if isCode(err, "OperationNotPermitted") {
		return providers.NeedsUser(reasonDeletionProtected, "balancer %s has deletion protection, which spanlb never lifts by itself: turn it off in AWS", name)
	}
	if err = op.wrote(except(err, "LoadBalancerNotFound"), "deleted balancer %s", name); err != nil {
		return err
	}
	op.balancers.Remove(op.lb.arn)
	// Its listeners went with it, seen or not.
	maps.DeleteFunc(op.memory.awaited, func(name string, _ creation) bool { return strings.HasPrefix(name, op.lb.arn) })
	return nil
}

func (op *operation) deleteParts(ctx context.Context) error {
	if op.twins > 0 {
		// The parts may be the other balancer's, and go with it.
		return nil
	}
	if op.memory.lagging(awaitedBalancer) {
		return providers.Working(soon, "waiting for AWS to show the new balancer")
	}
	for _, g := range op.groups {
		if err := op.refuseIfUsed(ctx, g); err != nil {
			return err
		}
	}
	if err := op.removeNodeRules(ctx); err != nil {
		return err
	}
	if op.memory.unsettled() {
		return providers.Working(soon, "waiting for AWS to show what was created last")
	}
	for _, g := range slices.Clone(op.groups) {
		if err := op.deleteGroup(ctx, g); err != nil {
			return err
		}
	}
	for _, g := range op.guards {
		if err := op.deleteGuard(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// refuseIfUsed asks for the group's user by ARN, since a listing that lags
// still shows the owner's own balancer after its deletion.
func (op *operation) refuseIfUsed(ctx context.Context, g *targetGroup) error {
	user := op.userOf(g)
	if user == "" {
		return nil
	}
	current, err := op.tags.read(ctx, []string{user}, nil)
	if _, exists := current[user]; !exists {
		return err
	}
	return providers.NeedsUser(providers.ReasonNotOwned,
		"balancer %s is not spanlb's, but uses its target group %s: delete that listener, or remove the group's spanlb- tags", shortID(user), g.name)
}

// userOf returns another balancer that forwards to one of the owner's groups, if there is one.
func (op *operation) userOf(g *targetGroup) string {
	return first(g.balancers, func(arn string) bool {
		_, exists := op.balancers.Get(arn)
		return exists && (op.lb == nil || arn != op.lb.arn)
	})
}
