package aws

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	clbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// A Classic Load Balancer's id is its name. Within the driver it is described as an NLB is, with an ARN that has no
// account, so that both kinds share the code for tags, subnets, security groups and targets.

const typeClassic elbtypes.LoadBalancerTypeEnum = "classic"

func isClassic(lb elbtypes.LoadBalancer) bool { return lb.Type == typeClassic }

// isClassicID tells a name from an ARN, and from the id that List gives to parts.
func isClassicID(id string) bool { return id != "" && !strings.Contains(id, ":") }

// arnOf returns the ARN for a balancer's id.
func arnOf(region, id string) string {
	if isClassicID(id) {
		return "arn:aws:elasticloadbalancing:" + region + "::loadbalancer/" + id
	}
	return id
}

// idOf undoes arnOf.
func idOf(arn string) string {
	if _, name, ok := strings.Cut(arn, "::loadbalancer/"); ok {
		return name
	}
	return arn
}

func isClassicARN(arn string) bool { return idOf(arn) != arn }

func classicView(region string, d clbtypes.LoadBalancerDescription) elbtypes.LoadBalancer {
	zones := each(d.Subnets, func(id string) elbtypes.AvailabilityZone {
		return elbtypes.AvailabilityZone{SubnetId: &id}
	})
	return elbtypes.LoadBalancer{
		Type: typeClassic, LoadBalancerArn: new(arnOf(region, value(d.LoadBalancerName))),
		LoadBalancerName: d.LoadBalancerName, DNSName: d.DNSName, VpcId: d.VPCId, AvailabilityZones: zones,
		Scheme: elbtypes.LoadBalancerSchemeEnum(value(d.Scheme)), SecurityGroups: d.SecurityGroups,
		State: &elbtypes.LoadBalancerState{Code: elbtypes.LoadBalancerStateEnumActive},
	}
}

func classicSource(api *client, region string) listing.Source[elbtypes.LoadBalancer] {
	view := func(d clbtypes.LoadBalancerDescription) elbtypes.LoadBalancer { return classicView(region, d) }
	source := balancerSource(api)
	source.List = func(ctx context.Context) ([]elbtypes.LoadBalancer, error) {
		return pages(func(token *string) ([]elbtypes.LoadBalancer, *string, error) {
			out, err := api.classic.DescribeLoadBalancers(ctx,
				&clb.DescribeLoadBalancersInput{Marker: token, PageSize: new(int32(pageSize))})
			return each(value(out).LoadBalancerDescriptions, view), value(out).NextMarker, err
		})
	}
	return source
}

// readClassic asks for one balancer and its tags, and returns nil if AWS says that there is none.
func (r *region) readClassic(ctx context.Context, name string) (*balancer, error) {
	out, err := r.api.classic.DescribeLoadBalancers(ctx,
		&clb.DescribeLoadBalancersInput{LoadBalancerNames: []string{name}})
	if err != nil {
		return nil, except(err, "LoadBalancerNotFound")
	}
	if len(out.LoadBalancerDescriptions) == 0 {
		return nil, providers.Retry(nil, "AWS gave neither the balancer nor word that it is gone")
	}
	d, arn := out.LoadBalancerDescriptions[0], arnOf(r.name, name)
	current, err := r.tags.read(ctx, []string{arn}, nil)
	if t, exists := current[arn]; exists {
		return &balancer{LoadBalancer: classicView(r.name, d), arn: arn, tags: t, classic: classicStateOf(d)}, nil
	}
	return nil, err
}

// addClassicCandidates reads the named balancers that exist.
func (op *operation) addClassicCandidates(ctx context.Context, names ...string) error {
	for _, name := range names {
		b, err := op.readClassic(ctx, name)
		if err != nil {
			return err
		}
		if b != nil {
			op.candidates = append(op.candidates, b)
		}
	}
	return nil
}

// searchClassics looks for the owner's balancer by its tags. It runs for an NLB's spec too, since the type may have
// been edited after a create whose reply was lost, or since a Service of the same name was preserved.
func (op *operation) searchClassics(ctx context.Context) error {
	all, err := listAll(ctx, op.classics, op.since)
	if err != nil {
		return err
	}
	cached, err := op.tags.read(ctx, each(all, balancerARN), func(e tagEntry) bool {
		return e.owned() || !e.at.Before(op.details.since) || !op.expectsClassic() && time.Since(e.at) < maxCacheAge
	})
	if err != nil {
		return err
	}
	names := each(where(sortedKeys(cached), func(arn string) bool { return op.hasOwnerKey(cached[arn]) }), idOf)
	if name := op.Spec.Owner.Name(""); op.expectsClassic() && !slices.Contains(names, name) {
		names = append(names, name) // The listing may lag.
	}
	return op.addClassicCandidates(ctx, without(names, []string{op.Spec.ID})...)
}

// expectsClassic says which kind of balancer the spec suggests. An orphan's spec has only an id.
func (op *operation) expectsClassic() bool {
	return isClassicID(op.Spec.ID) || wantsClassic(op.Spec.Options)
}

// classicQuota returns nothing if AWS does not answer, as under an older IAM policy. Check must not fail for that.
func (r *region) classicQuota(ctx context.Context, since time.Time) []providers.Quota {
	ctx, cancel := context.WithTimeout(ctx, regionTimeout)
	defer cancel()
	out, _ := r.api.classic.DescribeAccountLimits(ctx, &clb.DescribeAccountLimitsInput{})
	found := first(value(out).Limits, func(l clbtypes.Limit) bool { return value(l.Name) == "classic-load-balancers" })
	limit, err := strconv.Atoi(value(found.Max))
	if err != nil || r.classics.Sync(ctx, since) != nil {
		return nil
	}
	return []providers.Quota{{Name: "Classic Load Balancers", Region: r.name, Used: r.classics.Len(), Limit: limit}}
}
