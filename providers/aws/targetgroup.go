package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// shape is what AWS cannot change in a target group. The nodePort is no part of
// it: each target is registered with its port, so that old and new nodePorts can
// stand side by side in one group.
type shape struct {
	vpc      string
	protocol elbtypes.ProtocolEnum
	kind     elbtypes.TargetTypeEnum
	family   elbtypes.TargetGroupIpAddressTypeEnum
}

type targetGroup struct {
	shape
	arn, name string
	check     healthCheck
	balancers []string
	tags      tags
	members   members
}

// lane is a route with its target group and the targets that it should have.
type lane struct {
	*route
	group *targetGroup
	// want are the targets to have, and linger the old ones that stay for now.
	want   map[target]backend
	linger map[target]bool
	// standby and unplaced are for the Outcome.
	standby, unplaced int
	// tuned is set once the group has its attributes, and may get a listener.
	tuned bool
}

func targetGroupSource(api *client) listing.Source[elbtypes.TargetGroup] {
	return listing.Source[elbtypes.TargetGroup]{
		ID: groupARN,
		List: func(ctx context.Context) ([]elbtypes.TargetGroup, error) {
			return pages(func(token *string) ([]elbtypes.TargetGroup, *string, error) {
				out, err := api.DescribeTargetGroups(ctx, &elb.DescribeTargetGroupsInput{Marker: token, PageSize: new(int32(400))})
				return value(out).TargetGroups, value(out).NextMarker, err
			})
		},
	}
}

func groupARN(g elbtypes.TargetGroup) string { return value(g.TargetGroupArn) }

func newTargetGroup(g elbtypes.TargetGroup, t tags) *targetGroup {
	return &targetGroup{
		shape: shape{value(g.VpcId), g.Protocol, g.TargetType, cmp.Or(g.IpAddressType, elbtypes.TargetGroupIpAddressTypeEnumIpv4)},
		arn:   groupARN(g), name: value(g.TargetGroupName), check: checkOf(g), balancers: g.LoadBalancerArns, tags: t,
	}
}

// transports returns the IP protocols that carry a listener's or group's protocol.
func transports(protocol elbtypes.ProtocolEnum) []string {
	switch protocol {
	case elbtypes.ProtocolEnumTcp, elbtypes.ProtocolEnumTls:
		return []string{"tcp"}
	case elbtypes.ProtocolEnumUdp:
		return []string{"udp"}
	case elbtypes.ProtocolEnumTcpUdp:
		return []string{"tcp", "udp"}
	}
	return nil
}

func (op *operation) group(arn string) *targetGroup {
	return first(op.groups, func(g *targetGroup) bool { return g.arn == arn })
}

func (op *operation) readGroup(ctx context.Context, g *targetGroup) (err error) {
	if g.members, err = op.readMembers(ctx, g); err != nil {
		return err
	}
	_, err = op.readAttributes(ctx, g.arn, op.groupAttributes)
	return err
}

// syncGroups gives each route a target group.
func (op *operation) syncGroups(ctx context.Context) error {
	for _, r := range op.plan.routes {
		g, err := op.groupFor(ctx, r)
		if g != nil {
			op.lanes = append(op.lanes, &lane{route: r, group: g})
		}
		if err := op.TryDefer(err); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) groupFor(ctx context.Context, r *route) (*targetGroup, error) {
	want := shape{op.vpc, r.backend, elbtypes.TargetTypeEnumInstance, r.family}
	if op.plan.pods {
		want.kind = elbtypes.TargetTypeEnumIp
	}
	name := op.groupName(r, want)
	// An adopted group has a name of its own, so what the listener uses comes first.
	for _, arn := range forwardsOf(op.listenerOn(r.Port.Port)) {
		g := op.group(arn)
		if g != nil && g.shape == want && !slices.ContainsFunc(op.lanes, func(l *lane) bool { return l.group == g }) &&
			!slices.ContainsFunc(op.plan.routes, func(o *route) bool { return o != r && g.name == op.groupName(o, want) }) {
			return g, nil
		}
	}
	if g := first(op.groups, func(g *targetGroup) bool { return g.name == name }); g != nil {
		return g, nil
	}
	if err := op.AwaitListed(name, "target group "+name); err != nil {
		return nil, err
	}
	if taken := first(op.targetGroups.All(), func(g elbtypes.TargetGroup) bool { return value(g.TargetGroupName) == name }); taken.TargetGroupArn != nil {
		return op.takeGroup(ctx, taken)
	}
	return op.createGroup(ctx, r, name, want)
}

func (op *operation) groupName(r *route, s shape) string {
	return op.Spec.Owner.Name(fmt.Sprintf("group/%d/%s/%s/%s/%s", r.Port.Port, s.protocol, s.kind, s.family, s.vpc))
}

func (op *operation) createGroup(ctx context.Context, r *route, name string, s shape) (*targetGroup, error) {
	// The group's own port is only a default, shown in the console.
	c, port := r.check, cmp.Or(r.NodePort, r.Port.Port)
	out, err := op.api.CreateTargetGroup(ctx, &elb.CreateTargetGroupInput{
		Name: &name, VpcId: &s.vpc, Protocol: s.protocol, Port: &port, TargetType: s.kind, IpAddressType: s.family,
		HealthCheckProtocol: c.protocol, HealthCheckPort: &c.port, HealthCheckPath: optional(c.path), Matcher: c.matcher(),
		HealthCheckIntervalSeconds: &c.interval, HealthCheckTimeoutSeconds: &c.timeout,
		HealthyThresholdCount: &c.rise, UnhealthyThresholdCount: &c.fall, Tags: op.wantedTags().forELB(),
	})
	op.RecordCreate(name, err)
	switch {
	case isCode(op.wrote(err, "created target group %s", name), "DuplicateTargetGroupName"):
		return nil, providers.Working(soon, "waiting for AWS to show target group %s", name)
	case err != nil:
		return nil, err
	case len(out.TargetGroups) == 0:
		return nil, providers.Retry(nil, "AWS did not return the new target group")
	}
	return op.takeGroup(ctx, out.TargetGroups[0])
}

// takeGroup starts to use a group that has one of the owner's names, if it has the owner's tags too.
func (op *operation) takeGroup(ctx context.Context, found elbtypes.TargetGroup) (*targetGroup, error) {
	g := newTargetGroup(found, nil)
	var err error
	if g.tags, err = op.confirm(ctx, "target group", g.name, g.arn); err != nil {
		if g.tags != nil {
			op.Seen(g.name)
		}
		return nil, err
	}
	if err := op.readGroup(ctx, g); err != nil {
		return nil, err
	}
	op.groups = append(op.groups, g)
	return g, nil
}

// tuneGroup brings a group's health check and attributes to the route's.
func (op *operation) tuneGroup(ctx context.Context, l *lane) error {
	g, c := l.group, l.check
	if g.check != c {
		_, err := op.api.ModifyTargetGroup(ctx, &elb.ModifyTargetGroupInput{
			TargetGroupArn: &g.arn, HealthCheckProtocol: c.protocol, HealthCheckPort: &c.port, HealthCheckPath: optional(c.path), Matcher: c.matcher(),
			HealthCheckIntervalSeconds: &c.interval, HealthCheckTimeoutSeconds: &c.timeout, HealthyThresholdCount: &c.rise, UnhealthyThresholdCount: &c.fall,
		})
		if op.wrote(err, "changed the health check of port %d", l.Port.Port) != nil {
			return err
		}
		g.check = c
	}
	err := op.setAttributes(ctx, fmt.Sprintf("the target group of port %d", l.Port.Port), g.arn, op.groupAttributes, l.groupAttributes)
	l.tuned = err == nil
	return err
}

// pruneGroups deletes the groups that neither a route nor a listener needs.
func (op *operation) pruneGroups(ctx context.Context) error {
	if len(op.lanes) < len(op.plan.routes) {
		return nil
	}
	for _, g := range slices.Clone(op.groups) {
		used := slices.ContainsFunc(op.lanes, func(l *lane) bool { return l.group == g }) ||
			slices.ContainsFunc(op.listeners(), func(l elbtypes.Listener) bool { return slices.Contains(forwardsOf(&l), g.arn) })
		if used || op.userOf(g) != "" {
			continue
		}
		if err := op.deleteGroup(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) deleteGroup(ctx context.Context, g *targetGroup) error {
	_, err := op.api.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: &g.arn})
	if err = op.wrote(except(err, "TargetGroupNotFound"), "deleted target group %s", g.name); err != nil {
		return err
	}
	op.targetGroups.Remove(g.arn)
	op.groups = where(op.groups, func(other *targetGroup) bool { return other != g })
	return nil
}
