package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// searchListTTL is how old the listings may be in which a new Service looks for a balancer that it has already.
const searchListTTL = 90 * time.Second

// isNew reports whether nothing suggests that the owner has a balancer, so that the call is likely to create an NLB.
func (op *operation) isNew() bool {
	return op.Serving() && op.Spec.ID == "" && len(op.Spec.Adopt) == 0 && !op.expectsClassic() &&
		!op.Pending(engine.TheBalancer)
}

// searchSince returns how recent a listing must be for the search by tags. Until this process has written something
// for the owner, only an earlier one can have, and a listing shows that from readLag after the start. Whether the
// balancer exists is also asked by name, and each create fails or is checked if its name is taken.
func (op *operation) searchSince() time.Time {
	if !op.isNew() || !op.Memory.staleAt.IsZero() {
		return op.since
	}
	return earliest(op.since, latest(op.opened.Add(readLag), time.Now().Add(-searchListTTL)))
}

// Create checks all that it can before the first write, so that a refusal leaves nothing behind.
func (op *operation) Create(ctx context.Context) error {
	if op.Memory.createdClassic != (op.plan.classic != nil) {
		// AWS would not refuse this name if a create of the other kind took effect late.
		if err := op.AwaitCreate(engine.TheBalancer); err != nil {
			return err
		}
	}
	if op.Memory.createdClassic = op.plan.classic != nil; op.Memory.createdClassic {
		return op.createClassic(ctx)
	}
	name, err := op.freeName(ctx)
	if err != nil {
		return err
	}
	mappings, err := op.subnetMappings(ctx)
	if err != nil {
		return err
	}
	var groups []string
	if !noBalancerGroup.Get(op.Spec.Options) {
		had := len(op.ownGroups)
		if err := op.ensureOwnGroup(ctx); err != nil {
			return err
		}
		if op.keepsCreateTurn = len(op.ownGroups) > had && op.waitingBalancers() > 0; op.keepsCreateTurn {
			// AWS may not know the group yet, and a refused create would take one from those that wait.
			return awaitOwnGroup()
		}
		groups = op.firstSecurityGroups()
	}
	repeated := op.Pending(engine.TheBalancer)
	out, err := op.api.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		Name: &name, Type: elbtypes.LoadBalancerTypeEnumNetwork, Scheme: op.plan.scheme(),
		IpAddressType: op.plan.addressType(), EnablePrefixForIpv6SourceNat: op.plan.sourceNAT,
		SubnetMappings: mappings, SecurityGroups: groups, Tags: op.withRoster(op.wantedTags()).forELB(),
	})
	if isCode(err, "InvalidSecurityGroup") && !op.Pending(ownGroupPart) &&
		slices.Contains(groups, value(op.backendGroup()).id) {
		// The backend group may be gone. If it is one of the user's groups, the next attempt says so.
		op.Memory.joinLater = true
		return providers.Working(shortWait, "AWS refuses one of the balancer's security groups")
	}
	if err := op.created(name, err); err != nil {
		return err
	}
	if len(out.LoadBalancers) == 0 {
		return providers.Retry(nil, "AWS did not return the new balancer")
	}
	lb := &balancer{LoadBalancer: out.LoadBalancers[0], arn: balancerARN(out.LoadBalancers[0])}
	if !repeated && op.Spec.ID == "" && len(op.ownTargetGroups) == 0 {
		// A new balancer has no listener, and AWS's default attributes.
		op.details.created, op.details.listeners[lb.arn] = true, nil
		op.details.attributes[lb.arn] = map[string]string{attrCrossZone: "false"}
	}
	if lb.tags, err = op.verifyBalancer(ctx, lb); err == nil {
		op.lb = lb
	} else {
		op.unverified = lb
	}
	return err
}

func awaitOwnGroup() error {
	return expectWait(shortWait, "waiting for AWS to show the new security group")
}

// verifyBalancer returns the tags of the balancer that a create has returned, if they are the owner's.
func (op *operation) verifyBalancer(ctx context.Context, lb *balancer) (tags, error) {
	current, err := op.tags.read(ctx, []string{lb.arn}, nil)
	if err != nil {
		return nil, err
	}
	t := current[lb.arn]
	if err := op.verifyOwner("balancer", value(lb.LoadBalancerName), t); err != nil {
		if t != nil {
			op.Seen(engine.TheBalancer)
		}
		return nil, err
	}
	// The listing of balancers may still miss it, although its tags could be read.
	op.RecordCreate(engine.TheBalancer, nil)
	return t, nil
}

// created records the result of the request that creates the balancer, and explains its error.
func (op *operation) created(name string, err error) error {
	op.RecordCreate(engine.TheBalancer, err)
	op.Memory.queued = engine.IsKind(err, providers.KindThrottled)
	op.endCreateTurn()
	if isCode(err, "InvalidSecurityGroup") && op.Pending(ownGroupPart) {
		return awaitOwnGroup()
	}
	switch {
	case op.wrote(err, "created balancer %s", name) == nil:
	case isCode(err, "DuplicateLoadBalancerName"):
		// The next call finds that balancer by name, and reports who owns it.
		return providers.Working(shortWait, "waiting for AWS to show balancer %s", name)
	case isCode(err, "ResourceInUse", "AllocationIdNotFound"):
		return providers.NeedsUser(providers.ReasonAddressUnavailable,
			"a reserved address is in use or gone; an Elastic IP stays busy for some minutes after its "+
				"balancer is deleted")
	}
	return err
}

// freeName returns the name for a new balancer, or an error if it is taken. If another generation of the same Service
// has the name, it appends the generation.
func (op *operation) freeName(ctx context.Context) (string, error) {
	name := cmp.Or(customName.Get(op.Spec.Options), op.Spec.Owner.Name(""))
	if name == op.details.unusedName {
		return name, nil
	}
	holder, taken, err := op.tagsByName(ctx, name)
	if owner, ok := providers.OwnerOf(holder); ok && owner.Generation != op.Spec.Owner.Generation {
		if owner.Generation = op.Spec.Owner.Generation; owner.Key() == op.Spec.Owner.Key() {
			suffix := fmt.Sprintf("-%d", owner.Generation)
			name = strings.TrimRight(name[:min(len(name), 32-len(suffix))], "-") + suffix
			holder, taken, err = op.tagsByName(ctx, name)
		}
	}
	if err == nil && taken {
		err = op.notOwned("balancer", name, holder)
	}
	return name, err
}

func (op *operation) tagsByName(ctx context.Context, name string) (t tags, taken bool, err error) {
	lb, err := op.readBalancer(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
	if lb == nil {
		return nil, false, err
	}
	current, err := op.tags.read(ctx, []string{balancerARN(*lb)}, nil)
	t, taken = current[balancerARN(*lb)]
	return t, taken, err
}
