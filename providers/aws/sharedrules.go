package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

// A security group cannot hold the same rule twice, so several balancers without a security group can depend on one
// node rule. The rule's description names only one of them.

// recordNeededRules records the rules that the owner needs, whoever wrote them.
func (op *operation) recordNeededRules(want map[string][]rule) {
	needs := map[nodeRule]bool{}
	for id, rules := range want {
		for _, r := range rules {
			needs[nodeRule{id, r}] = true
		}
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	op.neededRules[ruleDescription(op.Spec.Owner)] = needs
}

// transferRules gives each unwanted rule that another balancer needs to that balancer, by changing its description. It
// returns the rest, which can be revoked.
func (op *operation) transferRules(
	ctx context.Context, g *securityGroup, unwanted, wanted []rule,
) (rest []rule, err error) {
	for _, r := range unwanted {
		op.mu.Lock()
		newOwner := first(sortedKeys(op.neededRules), func(description string) bool {
			return op.neededRules[description][nodeRule{g.id, r}]
		})
		op.mu.Unlock()
		// findRuleUser can be wrong. Skip it if the owner is restricting this port, so that the wider rule does not
		// stay by mistake.
		narrowing := slices.ContainsFunc(wanted, func(w rule) bool {
			return w.protocol == r.protocol && w.from == r.from
		})
		if newOwner == "" && !narrowing && !strings.HasPrefix(r.source, "sg-") {
			if newOwner, err = op.findRuleUser(ctx, g.vpc, r); err != nil {
				return nil, err
			}
		}
		if newOwner == "" {
			rest = append(rest, r)
			continue
		}
		_, err := op.api.UpdateSecurityGroupRuleDescriptionsIngress(ctx,
			&ec2.UpdateSecurityGroupRuleDescriptionsIngressInput{
				GroupId: &g.id, IpPermissions: []ec2types.IpPermission{r.permission(newOwner)},
			})
		op.expireUnlessOwn(g)
		if op.wrote(err, "left %s in %s to another balancer", r, g.id) != nil {
			return nil, err
		}
		g.rules[r] = newOwner
	}
	return rest, nil
}

// findRuleUser looks for a balancer of the cluster that needs a rule and that is not in neededRules, as after a restart
// or in `spanlb gc`. AWS shows a balancer's target ports but not its source ranges, so a balancer may be given a rule
// that it does not need. Its next Ensure removes that rule.
func (op *operation) findRuleUser(ctx context.Context, vpc string, r rule) (description string, err error) {
	candidates := each(where(op.balancers.All(), func(lb elbtypes.LoadBalancer) bool {
		return isNetwork(lb) && len(lb.SecurityGroups) == 0 && value(lb.VpcId) == vpc
	}), balancerARN)
	known, err := op.tags.read(ctx, candidates, func(e tagEntry) bool {
		return e.owned() || !e.at.Before(op.details.since)
	})
	if err != nil {
		return "", err
	}
	for _, listed := range op.targetGroups.All() {
		arn := first(listed.LoadBalancerArns, func(arn string) bool { return known[arn] != nil })
		owner, ok := providers.OwnerOf(known[arn])
		if !ok || owner.Cluster != op.Spec.Owner.Key().Cluster {
			continue
		}
		op.mu.Lock()
		_, recorded := op.neededRules[ruleDescription(owner)]
		op.mu.Unlock()
		if recorded {
			continue
		}
		g := newTargetGroup(listed, nil)
		states, err := op.readTargets(ctx, g)
		if err != nil {
			return "", err
		}
		for t := range states {
			traffic := t.port == r.from && slices.Contains(transports(g.protocol), r.protocol)
			if traffic || r.protocol == "tcp" && g.check.portFor(t.port) == r.from {
				return ruleDescription(owner), nil
			}
		}
	}
	return "", nil
}
