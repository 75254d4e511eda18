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
func (p *pass) withoutBalancer(ctx context.Context) error {
	switch {
	case p.lb != nil:
		return nil
	case p.memory.lagging(awaitedBalancer):
		return providers.Working(soon, "waiting for AWS to show the new balancer")
	case p.spec.Mode == providers.Preserve:
		if err := p.deleteParts(ctx); err != nil {
			return err
		}
	}
	return errDone
}

func (p *pass) deleteBalancer(ctx context.Context) error {
	if p.lb == nil {
		return nil
	}
	if p.spec.ID != "" && p.lb.arn != p.spec.ID {
		return providers.Replaced(p.lb.arn)
	}
	name := value(p.lb.LoadBalancerName)
	_, err := p.api.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: &p.lb.arn})
	if isCode(err, "OperationNotPermitted") {
		return providers.NeedsUser(reasonDeletionProtected, "balancer %s has deletion protection, which spanlb never lifts by itself: turn it off in AWS", name)
	}
	if err = p.wrote(except(err, "LoadBalancerNotFound"), "deleted balancer %s", name); err != nil {
		return err
	}
	p.balancers.Remove(p.lb.arn)
	// Its listeners went with it, seen or not.
	maps.DeleteFunc(p.memory.awaited, func(name string, _ creation) bool { return strings.HasPrefix(name, p.lb.arn) })
	return nil
}

func (p *pass) deleteParts(ctx context.Context) error {
	if p.twins > 0 {
		// The parts may be the other balancer's, and go with it.
		return nil
	}
	if p.memory.lagging(awaitedBalancer) {
		return providers.Working(soon, "waiting for AWS to show the new balancer")
	}
	for _, g := range p.groups {
		if err := p.refuseIfUsed(ctx, g); err != nil {
			return err
		}
	}
	if err := p.removeNodeRules(ctx); err != nil {
		return err
	}
	if p.memory.unsettled() {
		return providers.Working(soon, "waiting for AWS to show what was created last")
	}
	for _, g := range slices.Clone(p.groups) {
		if err := p.deleteGroup(ctx, g); err != nil {
			return err
		}
	}
	for _, g := range p.guards {
		if err := p.deleteGuard(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// refuseIfUsed asks for the group's user by ARN, since a listing that lags
// still shows the owner's own balancer after its deletion.
func (p *pass) refuseIfUsed(ctx context.Context, g *targetGroup) error {
	user := p.userOf(g)
	if user == "" {
		return nil
	}
	current, err := p.tags.read(ctx, []string{user}, nil)
	if _, exists := current[user]; !exists {
		return err
	}
	return providers.NeedsUser(providers.ReasonNotOwned,
		"balancer %s is not spanlb's, but uses its target group %s: delete that listener, or remove the group's spanlb- tags", shortID(user), g.name)
}

// userOf returns another balancer that forwards to one of the owner's groups, if there is one.
func (p *pass) userOf(g *targetGroup) string {
	return first(g.balancers, func(arn string) bool {
		_, exists := p.balancers.Get(arn)
		return exists && (p.lb == nil || arn != p.lb.arn)
	})
}
