package aws

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// The tags with which the AWS Load Balancer Controller (lbc) and the legacy cloud provider mark their resources.
const (
	lbcCluster      = "elbv2.k8s.aws/cluster"
	lbcStack        = "service.k8s.aws/stack"
	lbcResource     = "service.k8s.aws/resource"
	legacyService   = "kubernetes.io/service-name"
	lbcManagedGroup = "ManagedLBSecurityGroup"
)

var controllerTagPrefixes = []string{"elbv2.k8s.aws/", "service.k8s.aws/", "ingress.k8s.aws/", "gateway.k8s.aws"}

func isControllerTag(key string) bool {
	return key == legacyService ||
		slices.ContainsFunc(controllerTagPrefixes, func(p string) bool { return strings.HasPrefix(key, p) })
}

// Adopt makes the balancer the owner's with one write, and tags it so that finishAdoption takes over its parts.
func (op *operation) Adopt(ctx context.Context, b *balancer) error {
	if err := op.checkAdoptable(ctx, b); err != nil {
		return err
	}
	want := tags(op.Spec.Owner.Tags())
	want[adoptingTag] = "true"
	if err := op.retag(ctx, b.arn, &b.tags, want, nil); err != nil {
		return err
	}
	op.Changed("adopted balancer %s", shortID(b.arn))
	op.Use(b)
	return nil
}

// ByName takes an ARN, a name, a DNS name or an address.
func (op *operation) ByName(ctx context.Context, name string) (found []*balancer, _ error) {
	if region := regionOfARN(name); region != "" && region != op.name {
		return nil, nil
	}
	matches, err := op.balancersNamed(ctx, op.region, name, op.since)
	if err != nil {
		return nil, err
	}
	current, err := op.tags.read(ctx, slices.DeleteFunc(each(matches, balancerARN), isClassicARN), nil)
	if err != nil {
		return nil, err
	}
	for _, lb := range matches {
		b := &balancer{LoadBalancer: lb, arn: balancerARN(lb), tags: current[balancerARN(lb)]}
		if isClassic(lb) {
			if b, err = op.readClassic(ctx, b.id()); err != nil {
				return nil, err
			}
		}
		if b == nil || b.tags == nil {
			return nil, providers.Working(shortWait, "waiting for AWS to show balancer %s", shortID(balancerARN(lb)))
		}
		found = append(found, b)
	}
	return found, nil
}

// ExistsElsewhere trusts an ARN that names another region, and searches all regions for any other name.
func (op *operation) ExistsElsewhere(ctx context.Context, name string) (bool, error) {
	otherRegion := regionOfARN(name)
	if otherRegion == "" || otherRegion == op.name {
		exists, err := op.inOtherRegion(ctx, "balancer", name, func(ctx context.Context, r *region) (bool, error) {
			matches, err := op.balancersNamed(ctx, r, name, op.details.since)
			return len(matches) > 0, err
		})
		if !exists {
			return false, err
		}
		otherRegion = op.driver.locationOf("balancer", name).region
	}
	return true, op.checkOtherRegion(ctx, name, otherRegion)
}

// checkOtherRegion checks a balancer in another region. It reads the tags only if that region is none of the Service's,
// since they do not matter otherwise.
func (op *operation) checkOtherRegion(ctx context.Context, name, otherRegion string) error {
	refusal := op.CheckOtherRegion(name, engine.Resource{Region: otherRegion})
	if refusal == nil {
		return nil
	}
	r, err := op.driver.region(otherRegion)
	if err != nil {
		return refusal
	}
	matches, err := op.balancersNamed(ctx, r, name, op.details.since)
	if err != nil {
		return err
	}
	current, err := r.tags.read(ctx, each(matches, balancerARN), nil)
	if err != nil {
		return err
	}
	for _, t := range current {
		if err := op.CheckOtherRegion(name, engine.Resource{Region: otherRegion, Tags: t}); err != nil {
			return err
		}
	}
	return nil
}

// balancersNamed prefers the kind that the Service asks for. It finds the other kind too, to say why that is refused.
func (op *operation) balancersNamed(
	ctx context.Context, r *region, name string, since time.Time,
) ([]elbtypes.LoadBalancer, error) {
	wanted, other := r.balancers, r.classics
	if op.plan.classic != nil {
		wanted, other = other, wanted
	}
	if matches, err := r.namedIn(ctx, wanted, name, since); len(matches) > 0 || err != nil {
		return matches, err
	}
	return r.namedIn(ctx, other, name, since)
}

func (r *region) namedIn(
	ctx context.Context, cache *listing.Cache[elbtypes.LoadBalancer], name string, since time.Time,
) ([]elbtypes.LoadBalancer, error) {
	all, err := listAll(ctx, cache, since)
	if err != nil {
		return nil, err
	}
	ip, err := netip.ParseAddr(name)
	if err != nil {
		if strings.Contains(name, ".") {
			name = strings.ToLower(strings.TrimSuffix(name, "."))
		}
		return lookup(cache, name), nil
	}
	interfaces, err := r.balancerInterfaces(ctx, where(all, func(lb elbtypes.LoadBalancer) bool {
		return isNetwork(lb) || isClassic(lb)
	})...)
	return where(all, func(lb elbtypes.LoadBalancer) bool {
		return slices.ContainsFunc(interfaces[balancerARN(lb)], func(n balancerInterface) bool {
			return slices.Contains(n.addresses, ip)
		})
	}), err
}

func (op *operation) checkAdoptable(ctx context.Context, b *balancer) error {
	lb, t := b.LoadBalancer, b.tags
	name, owner := value(lb.LoadBalancerName), op.Spec.Owner
	for _, key := range sortedKeys(t) {
		cluster, set := clusterName.Lookup(op.settings.Options)
		namesService := strings.HasSuffix(key, "/stack") || key == legacyService
		otherService := namesService && t[key] != owner.Namespace+"/"+owner.Service
		otherCluster := key == lbcCluster && set && t[key] != cluster
		if isControllerTag(key) && (otherService || otherCluster) {
			return providers.NeedsUser(providers.ReasonNotOwned,
				"balancer %s is another's, by its tag %s=%s: remove that tag if it no longer holds", name, key, t[key])
		}
	}
	switch {
	case !isNetwork(lb) && !isClassic(lb):
		return engine.AdoptionFailed("balancer %s is of type %s; only a Network Load Balancer or a Classic one can be "+
			"adopted", name, lb.Type)
	case isClassic(lb) != (op.plan.classic != nil):
		return engine.AdoptionFailed("balancer %s is of type %s: set %s: classic for a Classic Load Balancer, and "+
			"for no other", name, lb.Type, balancerType.Key)
	case value(lb.State).Code == elbtypes.LoadBalancerStateEnumFailed:
		return engine.AdoptionFailed(
			"balancer %s has failed and carries no traffic: delete it, and remove spanlb.dev/adopt", name)
	case lb.Scheme != op.plan.scheme():
		return engine.AdoptionFailed("balancer %s is %s, which AWS cannot change: set %s: %s",
			name, lb.Scheme, scheme.Key, lb.Scheme)
	case isClassic(lb):
		return op.checkClassicAdoptable(ctx, b)
	case len(lb.SecurityGroups) == 0 && op.plan.needsSecurityGroup() != "":
		return engine.AdoptionFailed("balancer %s cannot be adopted: %s", name, op.plan.needsSecurityGroup())
	case op.restrictsAccess():
		return nil
	}
	for _, id := range lb.SecurityGroups {
		e, _ := op.securityGroups.Get(id)
		if g := e.Value; g.tags[lbcCluster] == "" && !op.owns(g.tags) && !g.isBackend() {
			return engine.AdoptionFailed("adopting balancer %s would replace its security group %s with one open to "+
				"all: keep the group with %s, or set loadBalancerSourceRanges", name, id, userGroups.Key)
		}
	}
	return nil
}

func (op *operation) restrictsAccess() bool {
	options := op.Spec.Options
	return len(op.Spec.SourceRanges)+len(userGroups.Get(options))+len(prefixLists.Get(options)) > 0
}

// finishAdoption takes over the listeners' target groups, and the security group that the AWS controller made for this
// balancer alone. They are only retagged, so traffic is not interrupted. It removes that controller's tags, or the
// controller would delete these resources with its Service.
func (op *operation) finishAdoption(ctx context.Context) error {
	if op.lb.tags[adoptingTag] == "" {
		return nil
	}
	if err := op.adoptTargetGroups(ctx); err != nil {
		return err
	}
	for _, id := range op.lb.SecurityGroups {
		e, _ := op.securityGroups.Get(id)
		_, owned := providers.OwnerOf(e.Value.tags)
		managed := e.Value.tags[lbcResource] == lbcManagedGroup && e.Value.tags[lbcStack] == op.lb.tags[lbcStack]
		if !owned && (managed && op.lb.classic == nil || op.isLegacyGroup(e.Value)) {
			g := e.Value.clone()
			if err := op.retag(ctx, id, &g.tags, op.Spec.Owner.Tags(), nil); err != nil {
				return err
			}
			op.ownGroups = append(op.ownGroups, g)
		}
	}
	release := func(id string, t *tags) error {
		keys := where(sortedKeys(*t), func(key string) bool { return isControllerTag(key) || key == adoptingTag })
		return op.retag(ctx, id, t, nil, keys)
	}
	for _, g := range op.ownGroups {
		if err := release(g.id, &g.tags); err != nil {
			return err
		}
	}
	for _, g := range op.ownTargetGroups {
		if err := release(g.arn, &g.tags); err != nil {
			return err
		}
	}
	return release(op.lb.arn, &op.lb.tags)
}

func (op *operation) adoptTargetGroups(ctx context.Context) error {
	attached := where(op.targetGroups.All(), func(g elbtypes.TargetGroup) bool {
		return slices.Contains(g.LoadBalancerArns, op.lb.arn) && op.ownTargetGroup(groupARN(g)) == nil
	})
	current, err := op.tags.read(ctx, each(attached, groupARN), nil)
	if err != nil {
		return err
	}
	for _, found := range attached {
		g := newTargetGroup(found, current[groupARN(found)])
		if _, owned := providers.OwnerOf(g.tags); owned {
			continue
		}
		if err := op.readTargetGroup(ctx, g); err != nil {
			return err
		}
		if err := op.retag(ctx, g.arn, &g.tags, op.Spec.Owner.Tags(), nil); err != nil {
			return err
		}
		op.ownTargetGroups = append(op.ownTargetGroups, g)
	}
	return nil
}
