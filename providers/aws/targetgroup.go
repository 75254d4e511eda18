package aws

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// fixedSettings are the settings of a target group that AWS cannot change. The nodePort is not among them: each target
// is registered with its own port, so one group can hold old and new nodePorts at once.
type fixedSettings struct {
	vpc      string
	protocol elbtypes.ProtocolEnum
	kind     elbtypes.TargetTypeEnum
	family   elbtypes.TargetGroupIpAddressTypeEnum
}

type targetGroup struct {
	fixedSettings
	arn, name string
	check     healthCheck
	balancers []string
	tags      tags
	targets   targetStates
}

// portState is a port's plan with its target group and the targets that it should have.
type portState struct {
	*portPlan
	group *targetGroup
	// want are the wanted targets. retained are unwanted ones that stay until the wanted ones are checked.
	want     map[target]targetInfo
	retained map[target]bool
	// standby and unplaced are for the Outcome.
	standby, unplaced int
	// configured is set once the group has its attributes, and may get a listener.
	configured bool
}

func targetGroupSource(api *client) listing.Source[elbtypes.TargetGroup] {
	return listing.Source[elbtypes.TargetGroup]{
		ID: groupARN,
		Keys: func(g elbtypes.TargetGroup) []string {
			name := value(g.TargetGroupName)
			return append([]string{name, nameStem(name)}, g.LoadBalancerArns...)
		},
		List: func(ctx context.Context) ([]elbtypes.TargetGroup, error) {
			return pages(func(token *string) ([]elbtypes.TargetGroup, *string, error) {
				out, err := api.DescribeTargetGroups(ctx,
					&elb.DescribeTargetGroupsInput{Marker: token, PageSize: new(int32(pageSize))})
				return value(out).TargetGroups, value(out).NextMarker, err
			})
		},
	}
}

func groupARN(g elbtypes.TargetGroup) string { return value(g.TargetGroupArn) }

func newTargetGroup(g elbtypes.TargetGroup, t tags) *targetGroup {
	return &targetGroup{
		fixedSettings: fixedSettings{
			value(g.VpcId), g.Protocol, g.TargetType,
			cmp.Or(g.IpAddressType, elbtypes.TargetGroupIpAddressTypeEnumIpv4),
		},
		arn: groupARN(g), name: value(g.TargetGroupName), check: checkOf(g), balancers: g.LoadBalancerArns, tags: t,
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

func (op *operation) ownTargetGroup(arn string) *targetGroup {
	return first(op.ownTargetGroups, func(g *targetGroup) bool { return g.arn == arn })
}

func (op *operation) readTargetGroup(ctx context.Context, g *targetGroup) (err error) {
	if g.targets, err = op.readTargets(ctx, g); err != nil {
		return err
	}
	_, err = op.readAttributes(ctx, g.arn, op.groupAttributes)
	return err
}

// syncTargetGroups finds or creates a target group for each port.
func (op *operation) syncTargetGroups(ctx context.Context) error {
	var lacking []*portPlan
	var named []elbtypes.TargetGroup
	for _, p := range op.plan.ports {
		want := fixedSettings{op.vpc, p.targetProtocol, elbtypes.TargetTypeEnumInstance, p.family}
		if p.service.pods {
			want.kind = elbtypes.TargetTypeEnumIp
		}
		if g := op.targetGroupFor(p, want); g != nil {
			op.ports = append(op.ports, &portState{portPlan: p, group: g})
			continue
		}
		g, err := op.namedTargetGroup(ctx, p, want)
		if err == nil {
			lacking, named = append(lacking, p), append(named, g)
		} else if err := op.deferFor(p.service, err); err != nil {
			return err
		}
	}
	current, err := op.tags.readNew(ctx, each(named, groupARN))
	if err != nil {
		return err
	}
	for i, p := range lacking {
		g := newTargetGroup(named[i], current[groupARN(named[i])])
		err := op.useTargetGroup(ctx, g)
		if err == nil {
			op.ports = append(op.ports, &portState{portPlan: p, group: g})
		} else if err := op.deferFor(p.service, err); err != nil {
			return err
		}
	}
	return nil
}

// targetGroupFor returns the owner's group for a port, or nil.
func (op *operation) targetGroupFor(p *portPlan, want fixedSettings) *targetGroup {
	// Prefer the group that the listener forwards to, since an adopted group does not have the generated name.
	for _, arn := range value(op.listenerOn(p.Port.Port)).forwards {
		g := op.ownTargetGroup(arn)
		usesIt := func(other *portState) bool { return other.group == g }
		namesIt := func(other *portPlan) bool { return other != p && g.name == op.targetGroupName(other, want) }
		if g != nil && g.fixedSettings == want &&
			!slices.ContainsFunc(op.ports, usesIt) && !slices.ContainsFunc(op.plan.ports, namesIt) {
			return g
		}
	}
	name := op.targetGroupName(p, want)
	return first(op.ownTargetGroups, func(g *targetGroup) bool { return g.name == name })
}

// namedTargetGroup returns the group that has a port's generated name, and creates it if there is none.
func (op *operation) namedTargetGroup(
	ctx context.Context, p *portPlan, want fixedSettings,
) (elbtypes.TargetGroup, error) {
	name := op.targetGroupName(p, want)
	if g, ok := op.details.unverified[name]; ok && op.Pending(name) {
		return g, nil
	}
	if taken := lookup(op.targetGroups, name); len(taken) > 0 {
		return taken[0], nil
	}
	if err := op.AwaitListed(name, "target group "+name); err != nil {
		return elbtypes.TargetGroup{}, err
	}
	return op.createTargetGroup(ctx, p, name, want)
}

func (op *operation) targetGroupName(p *portPlan, s fixedSettings) string {
	name := op.Spec.Owner.Name(fmt.Sprintf("group/%d/%s/%s/%s/%s", p.Port.Port, s.protocol, s.kind, s.family, s.vpc))
	if op.plan.shared() {
		return op.groupStem(p) + name[len(name)-settingsDigits:]
	}
	return name
}

func (op *operation) createTargetGroup(
	ctx context.Context, p *portPlan, name string, s fixedSettings,
) (g elbtypes.TargetGroup, _ error) {
	// The group's own port is only a default, shown in the console.
	c, port := p.check, cmp.Or(p.NodePort, p.Port.Port)
	out, err := op.api.CreateTargetGroup(ctx, &elb.CreateTargetGroupInput{
		Name: &name, VpcId: &s.vpc, Protocol: s.protocol, Port: &port, TargetType: s.kind, IpAddressType: s.family,
		HealthCheckProtocol: c.protocol, HealthCheckPort: &c.port, HealthCheckPath: optional(c.path),
		Matcher: c.matcher(), HealthCheckIntervalSeconds: &c.interval, HealthCheckTimeoutSeconds: &c.timeout,
		HealthyThresholdCount: &c.healthyCount, UnhealthyThresholdCount: &c.unhealthyCount,
		Tags: op.wantedTags().forELB(),
	})
	op.RecordCreate(name, err)
	switch {
	case isCode(op.wrote(err, "created target group %s", name), "DuplicateTargetGroupName"):
		return g, providers.Working(shortWait, "waiting for AWS to show target group %s", name)
	case err != nil:
		return g, err
	case len(out.TargetGroups) == 0:
		return g, providers.Retry(nil, "AWS did not return the new target group")
	}
	op.details.unverified[name] = out.TargetGroups[0]
	return out.TargetGroups[0], nil
}

// useTargetGroup starts to use a group that has one of the owner's names, if it has the owner's tags too.
func (op *operation) useTargetGroup(ctx context.Context, g *targetGroup) error {
	if err := op.verifyOwner("target group", g.name, g.tags); err != nil {
		if g.tags != nil {
			op.Seen(g.name)
		}
		return err
	}
	if _, made := op.details.unverified[g.name]; made && op.details.created {
		// For an older balancer, the create may have returned a group that an earlier call had set up.
		op.details.targets[g.arn], op.details.attributes[g.arn] = targetStates{}, g.defaultAttributes()
	}
	if err := op.readTargetGroup(ctx, g); err != nil {
		return err
	}
	delete(op.details.unverified, g.name)
	op.ownTargetGroups = append(op.ownTargetGroups, g)
	return nil
}

// defaultAttributes are those of a new group, as far as spanlb sets them unasked.
func (s fixedSettings) defaultAttributes() map[string]string {
	preserves := s.kind == elbtypes.TargetTypeEnumInstance || slices.Contains(transports(s.protocol), "udp")
	return map[string]string{
		attrSticky: "false", attrProxyProtocol: "false", attrPreserveClient: strconv.FormatBool(preserves),
	}
}

// configureTargetGroup sets a target group's health check and attributes as planned.
func (op *operation) configureTargetGroup(ctx context.Context, p *portState) error {
	g, c := p.group, p.check
	if g.check != c {
		_, err := op.api.ModifyTargetGroup(ctx, &elb.ModifyTargetGroupInput{
			TargetGroupArn: &g.arn, HealthCheckProtocol: c.protocol, HealthCheckPort: &c.port,
			HealthCheckPath: optional(c.path), Matcher: c.matcher(),
			HealthCheckIntervalSeconds: &c.interval, HealthCheckTimeoutSeconds: &c.timeout,
			HealthyThresholdCount: &c.healthyCount, UnhealthyThresholdCount: &c.unhealthyCount,
		})
		if op.wrote(err, "changed the health check of port %d", p.Port.Port) != nil {
			return err
		}
		g.check = c
	}
	want := maps.Clone(p.groupAttributes)
	if op.hidesClient(p) {
		want[attrPreserveClient] = "false"
		if op.nodeRulesMissing {
			delete(want, attrPreserveClient) // The nodes may admit the clients, and not yet the balancer.
		}
	}
	err := op.setAttributes(ctx, fmt.Sprintf("the target group of port %d", p.Port.Port), g.arn,
		op.groupAttributes, want)
	p.configured = err == nil
	return err
}

// hidesClient reports whether to stop preserving a client address that nothing needs. A client that uses one source
// port for two of the balancer's addresses could otherwise reach one node twice, where its connections collide. Rules
// in the nodes' groups need the address if they hold the source ranges, and may if the user writes them.
func (op *operation) hidesClient(p *portState) bool {
	return p.clientUnused && op.plan.nodeRules && (op.lb.hasSecurityGroups() || len(op.plan.spec.SourceRanges) == 0)
}

// uses reports whether a port of the plan has the group, or a listener forwards to it.
func (op *operation) uses(g *targetGroup) bool {
	return slices.ContainsFunc(op.ports, func(p *portState) bool { return p.group == g }) ||
		slices.ContainsFunc(op.listeners(), func(l listener) bool {
			return slices.Contains(l.forwards, g.arn)
		})
}

// pruneTargetGroups deletes the target groups that no port of the plan and no listener uses.
func (op *operation) pruneTargetGroups(ctx context.Context) error {
	lacking := without(op.plan.ports, each(op.ports, func(p *portState) *portPlan { return p.portPlan }))
	for _, g := range slices.Clone(op.ownTargetGroups) {
		// A port that has no group yet may need this one, unless it is another member's.
		mayNeed := func(p *portPlan) bool { return !op.plan.shared() || strings.HasPrefix(g.name, op.groupStem(p)) }
		if op.uses(g) || slices.ContainsFunc(lacking, mayNeed) || op.userOf(g) != "" {
			continue
		}
		if err := op.deleteTargetGroup(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) deleteTargetGroup(ctx context.Context, g *targetGroup) error {
	_, err := op.api.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: &g.arn})
	if err = op.wrote(except(err, "TargetGroupNotFound"), "deleted target group %s", g.name); err != nil {
		return err
	}
	op.targetGroups.Remove(g.arn)
	op.ownTargetGroups = where(op.ownTargetGroups, func(other *targetGroup) bool { return other != g })
	return nil
}
