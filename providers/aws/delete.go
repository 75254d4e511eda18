package aws

import (
	"context"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/spanlb/spanlb/providers"
)

func (op *operation) Remove(ctx context.Context) error {
	if op.lb.classic != nil {
		return op.removeClassic(ctx)
	}
	name := value(op.lb.LoadBalancerName)
	_, err := op.api.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: &op.lb.arn})
	if isCode(err, "OperationNotPermitted") {
		return providers.NeedsUser(reasonDeletionProtected,
			"balancer %s has deletion protection, which spanlb never lifts by itself: turn it off in AWS", name)
	}
	if isCode(err, "ResourceInUse") {
		return op.heldByService("deleted")
	}
	if err = op.wrote(except(err, "LoadBalancerNotFound"), "deleted balancer %s", name); err != nil {
		return err
	}
	op.balancers.Remove(op.lb.arn)
	// AWS deletes the listeners with the balancer, including any that no read has shown yet.
	op.SeenAll(op.lb.arn)
	return nil
}

// heldByService explains ResourceInUse for a balancer, which does not pass by itself.
func (op *operation) heldByService(change string) error {
	return providers.NeedsUser(reasonInUse, "balancer %s cannot be %s while another AWS service uses it: "+
		"remove it from its VPC endpoint service, or delete its API Gateway VPC link", shortID(op.lb.arn), change)
}

// RemoveParts deletes the tagged parts last, so that List shows the owner for as long as anything is left.
func (op *operation) RemoveParts(ctx context.Context) error {
	op.SeenAll("arn:") // The listeners are gone with their balancer, whoever deleted it.
	duplicate := func(b *balancer) bool { return b != op.lb && op.owns(b.tags) }
	if slices.ContainsFunc(op.candidates, duplicate) {
		// A second balancer has the owner's tags and may use the parts, so they stay until it is deleted. Do not wait
		// for pending parts either: the next call would report that balancer as a replacement.
		op.SeenAll("")
		return nil
	}
	// Someone has taken the tags off a Classic balancer to keep it. It needs its group, and the nodes' rules.
	if kept := first(op.candidates, op.usesOwnGroup); kept != nil {
		return providers.NeedsUser(providers.ReasonNotOwned, "balancer %s is not spanlb's, but uses its security "+
			"group: give it another, or remove the group's spanlb- tags", idOf(kept.arn))
	}
	for _, g := range op.ownTargetGroups {
		if err := op.refuseIfUsed(ctx, g); err != nil {
			return err
		}
	}
	if err := op.removeNodeRules(ctx); err != nil {
		return err
	}
	if err := op.AwaitCreates(); err != nil {
		return err
	}
	for _, g := range slices.Clone(op.ownTargetGroups) {
		if err := op.deleteTargetGroup(ctx, g); err != nil {
			return err
		}
	}
	if err := op.releaseBackendGroups(ctx); err != nil {
		return err
	}
	for _, g := range op.ownGroups {
		if err := op.deleteOwnGroup(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) usesOwnGroup(b *balancer) bool {
	return b != op.lb && b.classic != nil && slices.ContainsFunc(op.ownGroups, func(g *securityGroup) bool {
		return slices.Contains(b.SecurityGroups, g.id)
	})
}

// refuseIfUsed fails if another balancer forwards to the target group. It checks by ARN that this balancer exists,
// since a listing can still show the owner's balancer after its deletion.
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
		"balancer %s is not spanlb's, but uses its target group %s: "+
			"delete that listener, or remove the group's spanlb- tags", shortID(user), g.name)
}

// userOf returns another balancer that forwards to one of the owner's groups, if there is one.
func (op *operation) userOf(g *targetGroup) string {
	return first(g.balancers, func(arn string) bool {
		_, exists := op.balancers.Get(arn)
		return exists && (op.lb == nil || arn != op.lb.arn)
	})
}
