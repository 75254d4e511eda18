package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// A security group holds 60 rules, which is too few to give each balancer rules of its own. So once a group of the
// nodes gets crowded, the cluster's balancers in that VPC all join one backend group, and one rule admits them all.
// The backend group has no inbound rules, so each balancer's own group still decides which clients get in.

const (
	backendGroupPart = "backend security group"
	// crowdedAt leaves room for a burst of new balancers that have not yet seen each other's rules.
	crowdedAt            = 10
	maxGroupsPerBalancer = 5
)

// backendOwner returns the owner in the backend group's tags. No Service has it, since no namespace's name has a "_".
func backendOwner(o providers.Owner) providers.Owner {
	o.Namespace, o.Service, o.Generation = "all_namespaces", "backend", 1
	return o
}

func (g securityGroup) isBackend() bool {
	owner, ok := providers.OwnerOf(g.tags)
	return ok && owner == backendOwner(owner)
}

// backendGroups returns the cluster's backend groups in the region, one for each VPC.
func (op *operation) backendGroups() []securityGroup {
	return lookup(op.securityGroups, ownerKey(backendOwner(op.Spec.Owner)))
}

// backendGroup returns the backend group of the balancer's VPC, or nil.
func (op *operation) backendGroup() *securityGroup {
	return op.nodeGroup(first(op.backendGroups(), func(g securityGroup) bool { return g.vpc == op.vpc }).id)
}

func (op *operation) inBackendGroup() bool {
	g := op.backendGroup()
	return g != nil && slices.Contains(op.lb.SecurityGroups, g.id)
}

// sharedRule needs no ports, since a balancer connects only to its targets' traffic and health check ports.
func (op *operation) sharedRule() rule {
	return rule{protocol: allProtocols, source: op.backendGroup().id}
}

// firstSecurityGroups returns those that a balancer is created with. It joins the backend group at once, which saves a
// request. That takes no lock: if the group's last user removes its rules meanwhile, the new balancer puts them back
// before it carries traffic.
func (op *operation) firstSecurityGroups() []string {
	ids, g := op.frontendGroups(), op.backendGroup()
	if g != nil && op.plan.nodeRules && len(g.rules) == 0 && len(ids) < maxGroupsPerBalancer && !op.Memory.joinLater {
		return append(ids, g.id)
	}
	return ids
}

func (op *operation) mayJoinBackendGroup() bool {
	hasRoom := op.lb.hasSecurityGroups() && len(op.lb.SecurityGroups) < maxGroupsPerBalancer
	return op.inBackendGroup() || hasRoom && len(value(op.backendGroup()).rules) == 0
}

// emptyBackendGroup removes inbound rules that someone added, since they would open every balancer.
func (op *operation) emptyBackendGroup(ctx context.Context) error {
	g := op.backendGroup()
	return op.revoke(ctx, g, sortedRules(value(g).rules))
}

// openNodeGroups lets the balancer into the nodes' security groups, through the backend group or else with the given
// rules of its own.
func (op *operation) openNodeGroups(ctx context.Context, own map[string][]rule) error {
	if !op.mayJoinBackendGroup() {
		return op.setNodeRules(ctx, own)
	}
	groups := each(sortedKeys(own), op.nodeGroup)
	// Balancers that wait to be created will crowd the groups, and rules of their own would only have to go again.
	coming := op.waitingBalancers()
	crowded := slices.ContainsFunc(groups, func(g *securityGroup) bool { return len(g.rules)+coming >= crowdedAt })
	if !crowded && op.backendGroup() == nil {
		if err := op.setNodeRules(ctx, own); !engine.HasReason(err, providers.ReasonQuotaExceeded) {
			return err
		}
	}
	hadRules, changes := len(op.ownRules()) > 0, len(op.Changes)
	refusal := op.useBackendGroup(ctx, groups)
	if hadRules {
		op.moves += len(op.Changes) - changes
	}
	if !engine.IsKind(refusal, providers.KindNeedsUser) {
		op.nodeRulesAdded = op.nodeRulesAdded || refusal != nil
		return refusal
	}
	// One group that refuses the shared rule must not make every balancer fill the others.
	have := op.ownRules()
	maps.DeleteFunc(own, func(id string, _ []rule) bool {
		return op.inBackendGroup() && !op.nodeGroup(id).lacks(op.sharedRule()) && len(have[id]) == 0
	})
	err := op.setNodeRules(ctx, own)
	if err == nil {
		op.Warnf(reasonSecurityGroup, "the balancer keeps rules of its own in the nodes' security groups, "+
			"which can fill them: %s", providers.AsError(refusal).Message)
	}
	return err
}

// backendState is how far a balancer has come on its way into the backend group.
type backendState struct {
	// joined is set when its network interfaces have the group.
	joined bool
	// closed counts the nodes' groups that do not admit the backend group.
	closed int
}

// settled reports whether the balancer has joined, and its state is old enough to have taken effect in AWS's network.
func (op *operation) settled(s backendState) bool {
	if op.Memory.backend != s {
		op.Memory.backend, op.Memory.backendSince = s, time.Now()
	}
	return s.joined && time.Since(op.Memory.backendSince) >= shortWait
}

// useBackendGroup joins the backend group, lets it into the nodes' groups, and only then removes the balancer's own
// rules. No rule is written before a balancer has joined, so a group that no balancer has can always be deleted.
func (op *operation) useBackendGroup(ctx context.Context, groups []*securityGroup) error {
	backend := op.backendGroup()
	if backend == nil {
		owner := backendOwner(op.Spec.Owner)
		return cmp.Or(op.writeOnce(ctx, op.vpc, func() error {
			_, err := op.createGroup(ctx, owner, backendGroupPart, owner.Tags())
			return err
		}), awaitBackendGroup())
	}
	if err := op.joinBackendGroup(ctx, backend.id); err != nil {
		return err
	}
	shared := op.sharedRule()
	closed := where(groups, func(g *securityGroup) bool { return g.lacks(shared) })
	joined := !slices.ContainsFunc(op.lb.interfaces, func(n balancerInterface) bool {
		return len(n.securityGroups) > 0 && !slices.Contains(n.securityGroups, backend.id)
	})
	settled := op.settled(backendState{joined, len(closed)})
	var failure error
	for _, g := range closed {
		err := op.writeOnce(ctx, nodeRule{g.id, shared}.String(),
			func() error { return op.addSharedRule(ctx, g, shared, settled) })
		if err != nil && !waitsForAWSOrUser(err) {
			return err
		}
		failure = cmp.Or(failure, err)
	}
	switch {
	case failure != nil:
		return failure
	case settled && len(closed) == 0:
		return op.removeNodeRules(ctx)
	case len(op.ownRules()) > 0:
		return awaitBackendGroup()
	}
	op.nodeRulesAdded = true
	return nil
}

func awaitBackendGroup() error {
	return expectWait(shortWait, "waiting for the backend security group to take effect")
}

// writeOnce creates something that all balancers share, unless another has just done so and the listings miss it.
func (op *operation) writeOnce(ctx context.Context, what string, write func() error) error {
	unlock, err := op.Lock(ctx, what)
	if err != nil {
		return err
	}
	defer unlock()
	op.mu.Lock()
	last := op.sharedWrites[what]
	op.mu.Unlock()
	if time.Since(last) < readLag {
		op.securityGroups.Expire()
		return awaitBackendGroup()
	}
	defer op.securityGroups.Expire()
	if err = write(); err == nil {
		op.mu.Lock()
		defer op.mu.Unlock()
		op.sharedWrites[what] = time.Now()
	}
	return err
}

func (op *operation) joinBackendGroup(ctx context.Context, id string) error {
	if op.inBackendGroup() {
		return nil
	}
	unlock, err := op.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	err = op.setSecurityGroups(ctx, append(slices.Clone(op.lb.SecurityGroups), id))
	if isCode(err, "InvalidSecurityGroup") {
		// The group is too new for Elastic Load Balancing, or its last user has just deleted it.
		return awaitBackendGroup()
	}
	return err
}

// addSharedRule admits the backend group. If the nodes' group is full, one of the balancer's own rules is changed into
// the shared one, because removing it first would block the balancer's traffic.
func (op *operation) addSharedRule(ctx context.Context, g *securityGroup, shared rule, settled bool) error {
	// This is no owner's ruleDescription, so that only deleteOwnGroup removes the rule.
	description := descriptionPrefix + backendOwner(op.Spec.Owner).Name(backendGroupPart)
	err := op.authorizeAs(ctx, g, []rule{shared}, description)
	own := where(op.ownRules()[g.id], func(r rule) bool { return r.source == op.ownGroup.id })
	switch {
	case !engine.HasReason(err, providers.ReasonQuotaExceeded) || len(own) == 0:
		return err
	case !settled:
		return awaitBackendGroup()
	}
	return op.replaceRule(ctx, g, own[0], shared, description)
}

// releaseBackendGroups deletes the backend groups that no balancer has any more, and the rules that admit them.
func (op *operation) releaseBackendGroups(ctx context.Context) error {
	for _, g := range op.backendGroups() {
		if err := op.releaseBackendGroup(ctx, g.clone()); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) releaseBackendGroup(ctx context.Context, g *securityGroup) error {
	// No balancer may join between the check and the removal of the rules.
	unlock, err := op.Lock(ctx, g.id)
	if err != nil {
		return err
	}
	defer unlock()
	// Of balancers that are deleted at once, the last must see that the others are gone.
	if err := op.balancers.Sync(ctx, time.Now()); err != nil {
		return err
	}
	if err := op.classics.Sync(ctx, time.Now()); err != nil || op.attached(g.id) {
		return err
	}
	op.mu.Lock()
	clear(op.sharedWrites)
	op.mu.Unlock()
	return op.deleteOwnGroup(ctx, g)
}

func (r *region) attached(group string) bool {
	return slices.ContainsFunc(slices.Concat(r.balancers.All(), r.classics.All()), func(lb elbtypes.LoadBalancer) bool {
		return slices.Contains(lb.SecurityGroups, group)
	})
}

// abandoned reports whether a backend group is unused, and no balancer's Delete is left that would remove it.
func (r *region) abandoned(backend securityGroup, cluster string) bool {
	return !r.attached(backend.id) && !slices.ContainsFunc(r.securityGroups.All(), func(g securityGroup) bool {
		return !g.isBackend() && engine.Resource{Tags: g.tags}.InCluster(cluster)
	})
}
