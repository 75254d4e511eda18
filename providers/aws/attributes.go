package aws

import (
	"context"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
)

// The attributes that spanlb itself sets or reads. Others are passed through from annotations.
const (
	attrCrossZone      = "load_balancing.cross_zone.enabled"
	attrProtection     = "deletion_protection.enabled"
	attrLogs           = "access_logs.s3.enabled"
	attrLogBucket      = "access_logs.s3.bucket"
	attrLogPrefix      = "access_logs.s3.prefix"
	attrProxyProtocol  = "proxy_protocol_v2.enabled"
	attrPreserveClient = "preserve_client_ip.enabled"
	attrSticky         = "stickiness.enabled"
	attrStickyType     = "stickiness.type"
	attrDrainSeconds   = "deregistration_delay.timeout_seconds"

	attributeBatch = 20
)

type attribute struct{ key, value *string }

// attributeAPI sets the given attributes, or reads all of them if none is given. It hides the SDK's separate calls and
// types for balancers, target groups and listeners.
type attributeAPI func(ctx context.Context, arn string, set []attribute) ([]attribute, error)

func (op *operation) balancerAttributes(ctx context.Context, arn string, set []attribute) ([]attribute, error) {
	if len(set) > 0 {
		list := each(set, func(a attribute) elbtypes.LoadBalancerAttribute {
			return elbtypes.LoadBalancerAttribute{Key: a.key, Value: a.value}
		})
		_, err := op.api.ModifyLoadBalancerAttributes(ctx,
			&elb.ModifyLoadBalancerAttributesInput{LoadBalancerArn: &arn, Attributes: list})
		return nil, err
	}
	out, err := op.api.DescribeLoadBalancerAttributes(ctx,
		&elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &arn})
	return each(value(out).Attributes, func(a elbtypes.LoadBalancerAttribute) attribute {
		return attribute{a.Key, a.Value}
	}), err
}

func (op *operation) groupAttributes(ctx context.Context, arn string, set []attribute) ([]attribute, error) {
	if len(set) > 0 {
		list := each(set, func(a attribute) elbtypes.TargetGroupAttribute {
			return elbtypes.TargetGroupAttribute{Key: a.key, Value: a.value}
		})
		_, err := op.api.ModifyTargetGroupAttributes(ctx,
			&elb.ModifyTargetGroupAttributesInput{TargetGroupArn: &arn, Attributes: list})
		return nil, err
	}
	out, err := op.api.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
	return each(value(out).Attributes, func(a elbtypes.TargetGroupAttribute) attribute {
		return attribute{a.Key, a.Value}
	}), err
}

func (op *operation) listenerAttributes(ctx context.Context, arn string, set []attribute) ([]attribute, error) {
	if len(set) > 0 {
		list := each(set, func(a attribute) elbtypes.ListenerAttribute {
			return elbtypes.ListenerAttribute{Key: a.key, Value: a.value}
		})
		_, err := op.api.ModifyListenerAttributes(ctx,
			&elb.ModifyListenerAttributesInput{ListenerArn: &arn, Attributes: list})
		return nil, err
	}
	out, err := op.api.DescribeListenerAttributes(ctx, &elb.DescribeListenerAttributesInput{ListenerArn: &arn})
	return each(value(out).Attributes, func(a elbtypes.ListenerAttribute) attribute {
		return attribute{a.Key, a.Value}
	}), err
}

func (op *operation) readAttributes(ctx context.Context, arn string, api attributeAPI) (map[string]string, error) {
	return readOnce(op.details.attributes, arn, func() (map[string]string, error) {
		list, err := api(ctx, arn, nil)
		have := make(map[string]string, len(list))
		for _, a := range list {
			have[value(a.key)] = value(a.value)
		}
		return have, err
	})
}

// dropUnusedAttributes forgets those that no call for this plan looks at, which are most.
func (op *operation) dropUnusedAttributes() {
	used := func(key string) bool {
		_, ok := op.plan.attributes[key]
		return ok || key == attrCrossZone || key == attrProtection || key == attrPreserveClient ||
			slices.ContainsFunc(op.plan.ports, func(p *portPlan) bool {
				_, ofGroup := p.groupAttributes[key]
				_, ofListener := p.attributes[key]
				return ofGroup || ofListener
			})
	}
	for arn, all := range op.details.attributes {
		kept := map[string]string{}
		for _, key := range where(sortedKeys(all), used) {
			kept[key] = all[key]
		}
		op.details.attributes[arn] = kept
	}
}

// setAttributes writes the attributes in want that differ, and leaves all others alone.
func (op *operation) setAttributes(
	ctx context.Context, what, arn string, api attributeAPI, want map[string]string,
) error {
	if len(want) == 0 {
		return nil
	}
	have, err := op.readAttributes(ctx, arn, api)
	if err != nil {
		return err
	}
	differing := where(sortedKeys(want), func(key string) bool { return have[key] != want[key] })
	for keys := range slices.Chunk(differing, attributeBatch) {
		_, err := api(ctx, arn, each(keys, func(key string) attribute { return attribute{&key, new(want[key])} }))
		if op.wrote(err, "set %s on %s", joinNames(keys), what) != nil {
			return err
		}
		for _, key := range keys {
			have[key] = want[key]
		}
	}
	return nil
}
