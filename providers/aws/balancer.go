package aws

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

const protectionAdvice = "set " + attrProtection + "=false in the Service's attributes, or turn it off in AWS"

// balancer is a load balancer and its tags.
type balancer struct {
	elbtypes.LoadBalancer
	arn        string
	tags       tags
	interfaces []balancerInterface
	// classic is nil for an NLB.
	classic *classicState
}

func balancerSource(api *client) listing.Source[elbtypes.LoadBalancer] {
	return listing.Source[elbtypes.LoadBalancer]{
		ID: balancerARN,
		Keys: func(lb elbtypes.LoadBalancer) []string {
			return []string{balancerARN(lb), value(lb.LoadBalancerName), strings.ToLower(value(lb.DNSName))}
		},
		List: func(ctx context.Context) ([]elbtypes.LoadBalancer, error) {
			return pages(func(token *string) ([]elbtypes.LoadBalancer, *string, error) {
				out, err := api.DescribeLoadBalancers(ctx,
					&elb.DescribeLoadBalancersInput{Marker: token, PageSize: new(int32(pageSize))})
				return value(out).LoadBalancers, value(out).NextMarker, err
			})
		},
	}
}

func balancerARN(lb elbtypes.LoadBalancer) string { return value(lb.LoadBalancerArn) }

func isNetwork(lb elbtypes.LoadBalancer) bool { return lb.Type == elbtypes.LoadBalancerTypeEnumNetwork }

func isActive(lb elbtypes.LoadBalancer) bool {
	state := value(lb.State).Code
	return state == elbtypes.LoadBalancerStateEnumActive || state == elbtypes.LoadBalancerStateEnumActiveImpaired
}

func (b *balancer) Resource() engine.Resource {
	return engine.Resource{ID: b.id(), Name: value(b.LoadBalancerName), Region: regionOfARN(b.arn), Tags: b.tags}
}

func (b *balancer) id() string { return idOf(b.arn) }

func (b *balancer) state() elbtypes.LoadBalancerStateEnum { return value(b.State).Code }

func (b *balancer) hasSecurityGroups() bool { return len(b.SecurityGroups) > 0 }

func (op *operation) protected() bool {
	return op.details.attributes[op.lb.arn][attrProtection] == "true"
}

func (b *balancerPlan) scheme() elbtypes.LoadBalancerSchemeEnum {
	if b.spec.Internal {
		return elbtypes.LoadBalancerSchemeEnumInternal
	}
	return elbtypes.LoadBalancerSchemeEnumInternetFacing
}

func (b *balancerPlan) addressType() elbtypes.IpAddressType {
	if b.dualStack {
		return elbtypes.IpAddressTypeDualstack
	}
	return elbtypes.IpAddressTypeIpv4
}

// discardFailed deletes a balancer that AWS failed to provision. It can never carry traffic, and a new one needs its
// name.
func (op *operation) discardFailed(ctx context.Context) error {
	if op.lb.state() != elbtypes.LoadBalancerStateEnumFailed {
		return nil
	}
	if err := op.Remove(ctx); err != nil {
		return err
	}
	op.Seen(engine.TheBalancer)
	return &providers.Error{Kind: providers.KindRetry, Problem: providers.Problemf(reasonProvisioning,
		"AWS could not set up the balancer (%.200s), so it is made again", value(op.lb.State.Reason))}
}

// refuseOtherKind is for an NLB where the spec asks for a Classic Load Balancer, or the reverse. It was preserved, or
// the type was edited before its id was known. The id is not reported, or the type could no longer be set back.
func (op *operation) refuseOtherKind(context.Context) error {
	found := op.lb
	op.lb = nil
	reason, way := providers.ReasonCreateOnly, "set spanlb.dev/allow-replace"
	if found.tags[providers.PreservedTag] != "" {
		// A replacement would delete what the user has asked to keep.
		reason, way = providers.ReasonUnsupportedSetting, "delete that balancer"
	}
	return providers.NeedsUser(reason, "the Service already has the %s balancer %s: make %s fit it, or %s",
		found.Type, shortID(found.arn), balancerType.Key, way)
}

// closeIfTooOpen removes the targets of a balancer that admits more clients than the spec allows and that AWS cannot
// restrict. Assess cannot detect this, because the balancer was adopted or was created with other settings.
func (op *operation) closeIfTooOpen(ctx context.Context) error {
	var why string
	if op.Spec.Internal && op.lb.Scheme != op.plan.scheme() {
		why = "the balancer is public, and AWS cannot make it internal"
	} else if !op.lb.hasSecurityGroups() {
		why = op.plan.needsSecurityGroup()
	}
	if why == "" {
		return nil
	}
	if err := op.removeTargets(ctx); err != nil {
		return err
	}
	op.closed = true
	if err := op.removeNodeRules(ctx); err != nil {
		return err
	}
	return providers.NeedsUser(providers.ReasonUnsupportedSetting,
		"%s; it is closed until the Service allows it again or is created anew", why)
}

func (op *operation) syncAttributes(ctx context.Context) error {
	return op.setAttributes(ctx, "the balancer", op.lb.arn, op.balancerAttributes, op.plan.attributes)
}

// enableIPv6 turns on dual-stack and source NAT if the plan has them. It runs before the target groups are synced,
// since an IPv6 target group needs a dual-stack balancer.
func (op *operation) enableIPv6(ctx context.Context) error {
	if !op.plan.dualStack {
		return nil
	}
	if err := op.setAddressType(ctx); err != nil {
		return err
	}
	if op.plan.sourceNAT != "on" {
		return nil
	}
	return op.setSourceNAT(ctx)
}

// disableIPv6 turns off source NAT or dual-stack as the plan says. It runs after the target groups that needed them are
// deleted.
func (op *operation) disableIPv6(ctx context.Context) error {
	if op.plan.sourceNAT == "off" {
		return op.setSourceNAT(ctx)
	}
	if op.plan.dualStack {
		return nil
	}
	return op.setAddressType(ctx)
}

func (op *operation) setAddressType(ctx context.Context) error {
	want := op.plan.addressType()
	if cmp.Or(op.lb.IpAddressType, elbtypes.IpAddressTypeIpv4) == want {
		return nil
	}
	_, err := op.api.SetIpAddressType(ctx, &elb.SetIpAddressTypeInput{LoadBalancerArn: &op.lb.arn, IpAddressType: want})
	if op.wrote(err, "made the balancer %s", want) == nil {
		op.lb.IpAddressType = want
	}
	return err
}

func (op *operation) setSourceNAT(ctx context.Context) error {
	if cmp.Or(op.lb.EnablePrefixForIpv6SourceNat, "off") == op.plan.sourceNAT {
		return nil
	}
	return op.setSubnets(ctx, op.lb.AvailabilityZones, nil, op.plan.sourceNAT,
		fmt.Sprintf("turned IPv6 source NAT %s", op.plan.sourceNAT))
}

func (op *operation) awaitActive(context.Context) error {
	switch state := op.lb.state(); {
	case !isActive(op.lb.LoadBalancer):
		return op.awaitProvisioning()
	case !op.hasAllAddresses():
		return op.TryDefer(expectWait(longWait, "waiting for AWS to show the balancer's addresses"))
	case state == elbtypes.LoadBalancerStateEnumActiveImpaired:
		op.Warnf(providers.ReasonCloudError,
			"AWS reports the balancer as impaired: it routes traffic, but cannot scale")
	}
	return nil
}
