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

// A security group holds a rule only once, so balancers without a group of
// their own can depend on the same node rule. Its description names one of them.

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

// transferRules passes unwanted rules on to other balancers that need them, and
// returns the rest.
func (op *operation) transferRules(ctx context.Context, g *securityGroup, unwanted, wanted []rule) (rest []rule, err error) {
	for _, r := range unwanted {
		op.mu.Lock()
		newOwner := first(sortedKeys(op.neededRules), func(description string) bool { return op.neededRules[description][nodeRule{g.id, r}] })
		op.mu.Unlock()
		// The owner is narrowing this port, so the old rule must not stay on a guess.
		narrowing := slices.ContainsFunc(wanted, func(w rule) bool { return w.protocol == r.protocol && w.from == r.from })
		if newOwner == "" && !narrowing && !strings.HasPrefix(r.source, "sg-") {
			if newOwner, err = op.findRuleUser(ctx, g.vpc, r); err != nil {
				return nil, err
			}
		}
		if newOwner == "" {
			rest = append(rest, r)
			continue
		}
		_, err := op.api.UpdateSecurityGroupRuleDescriptionsIngress(ctx, &ec2.UpdateSecurityGroupRuleDescriptionsIngressInput{
			GroupId: &g.id, IpPermissions: []ec2types.IpPermission{r.permission(newOwner)},
		})
		if op.wrote(err, "left %s in %s to another balancer", r, g.id) != nil {
			return nil, err
		}
		g.rules[r] = newOwner
	}
	return rest, nil
}

// findRuleUser looks for a rule's user among the cluster's balancers that this
// process has not driven, as after a restart or in `spanlb gc`. AWS shows which
// ports they reach but not from where, so one may be given a rule that it does
// not need. Its own next pass removes that.
func (op *operation) findRuleUser(ctx context.Context, vpc string, r rule) (description string, err error) {
	candidates := each(where(op.balancers.All(), func(lb elbtypes.LoadBalancer) bool {
		return isNetwork(lb) && len(lb.SecurityGroups) == 0 && value(lb.VpcId) == vpc
	}), balancerARN)
	known, err := op.tags.read(ctx, candidates, func(e tagEntry) bool { return e.owned() || !e.at.Before(op.details.since) })
	if err != nil {
		return "", err
	}
	for _, listed := range op.targetGroups.All() {
		owner, ok := providers.OwnerOf(known[first(listed.LoadBalancerArns, func(arn string) bool { return known[arn] != nil })])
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
