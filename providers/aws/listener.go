package aws

import (
	"cmp"
	"context"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// listener has what the driver uses of the SDK's type, which is several times as large. Snapshots keep it.
type listener struct {
	arn      string
	port     int32
	protocol elbtypes.ProtocolEnum
	tls      tlsSettings
	// forwards are its target groups, the one with most traffic first.
	forwards []string
}

func listenerOf(l elbtypes.Listener) listener {
	return listener{
		arn: value(l.ListenerArn), port: value(l.Port), protocol: l.Protocol, tls: tlsOf(l), forwards: forwardsOf(l),
	}
}

func (op *operation) readListeners(ctx context.Context) error {
	_, err := readOnce(op.details.listeners, op.lb.arn, func() ([]listener, error) {
		return pages(func(token *string) ([]listener, *string, error) {
			out, err := op.api.DescribeListeners(ctx,
				&elb.DescribeListenersInput{LoadBalancerArn: &op.lb.arn, Marker: token})
			for _, l := range value(out).Listeners {
				op.Seen(op.listenerPart(value(l.Port)))
			}
			return each(value(out).Listeners, listenerOf), value(out).NextMarker, err
		})
	})
	return err
}

func (op *operation) listenerPart(port int32) string { return op.lb.arn + " " + portText(port) }

func (op *operation) listeners() []listener { return op.details.listeners[op.lb.arn] }

func (op *operation) listenerOn(port int32) *listener {
	all := op.listeners()
	if i := slices.IndexFunc(all, func(l listener) bool { return l.port == port }); i >= 0 {
		return &all[i]
	}
	return nil
}

// replaceListener records that a port has these listeners now.
func (op *operation) replaceListener(port int32, now ...elbtypes.Listener) {
	others := where(op.listeners(), func(l listener) bool { return l.port != port })
	op.details.listeners[op.lb.arn] = slices.Concat(others, each(now, listenerOf))
}

func forwardsOf(l elbtypes.Listener) []string {
	for _, a := range l.DefaultActions {
		if groups := slices.Clone(value(a.ForwardConfig).TargetGroups); len(groups) > 0 {
			slices.SortStableFunc(groups, func(a, b elbtypes.TargetGroupTuple) int {
				return cmp.Compare(value(b.Weight), value(a.Weight))
			})
			return each(groups, func(g elbtypes.TargetGroupTuple) string { return value(g.TargetGroupArn) })
		}
		if a.TargetGroupArn != nil {
			return []string{*a.TargetGroupArn}
		}
	}
	return nil
}

// servingGroup returns the target group that gets a listener's traffic, or nil if it is not the owner's.
func (op *operation) servingGroup(l *listener) *targetGroup {
	return op.ownTargetGroup(cmp.Or(value(l).forwards...))
}

func (op *operation) servingGroups() (groups []*targetGroup) {
	if op.lb.classic != nil {
		return op.groupsOfTargets()
	}
	for _, l := range op.listeners() {
		if g := op.servingGroup(&l); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

// tlsSettings are all empty on a listener that is not TLS.
type tlsSettings struct{ certificate, policy, alpn string }

func tlsOf(l elbtypes.Listener) tlsSettings {
	if l.Protocol != elbtypes.ProtocolEnumTls {
		return tlsSettings{}
	}
	s := tlsSettings{policy: value(l.SslPolicy), alpn: cmp.Or(cmp.Or(l.AlpnPolicy...), noALPN)}
	if len(l.Certificates) > 0 {
		s.certificate = value(l.Certificates[0].CertificateArn)
	}
	return s
}

func (p *portPlan) wantedTLS() tlsSettings {
	if p.protocol != elbtypes.ProtocolEnumTls {
		return tlsSettings{}
	}
	options := p.service.spec.Options
	return tlsSettings{p.certificates[0], tlsPolicy.Get(options), alpnPolicy.Get(options)}
}

func (s tlsSettings) certificates() []elbtypes.Certificate {
	return certificateList(nonEmpty(s.certificate))
}

func nonEmpty(s string) []string {
	if s == "" {
		return nil
	}
	return []string{s}
}

func certificateList(arns []string) []elbtypes.Certificate {
	return each(arns, func(arn string) elbtypes.Certificate { return elbtypes.Certificate{CertificateArn: &arn} })
}

func (op *operation) syncListener(ctx context.Context, p *portState) error {
	port, tls := p.Port.Port, p.wantedTLS()
	forward := []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: &p.group.arn}}
	have := op.listenerOn(port)
	linked := slices.Equal(value(have).forwards, []string{p.group.arn})
	switch {
	case !linked && !p.configured:
		// Without its attributes the group might not send the PROXY header that the Pods expect.
		return nil
	case have == nil:
		err := cmp.Or(op.AwaitListed(op.listenerPart(port), "listener "+p.String()), op.awaitOpening(p))
		if err != nil {
			return err
		}
		out, err := op.api.CreateListener(ctx, &elb.CreateListenerInput{
			LoadBalancerArn: &op.lb.arn, Port: &port, Protocol: p.protocol, DefaultActions: forward,
			Certificates: tls.certificates(), SslPolicy: optional(tls.policy), AlpnPolicy: nonEmpty(tls.alpn),
		})
		op.RecordCreate(op.listenerPart(port), err)
		if op.wrote(err, "created listener %s", p.portPlan) != nil {
			return err
		}
		op.replaceListener(port, out.Listeners...)
	case !linked || have.protocol != p.protocol || have.tls != tls:
		if err := op.awaitHealthChecks(ctx, p, have); err != nil {
			return err
		}
		out, err := op.api.ModifyListener(ctx, &elb.ModifyListenerInput{
			ListenerArn: &have.arn, Protocol: p.protocol, DefaultActions: forward,
			Certificates: tls.certificates(), SslPolicy: optional(tls.policy), AlpnPolicy: nonEmpty(tls.alpn),
		})
		if op.wrote(err, "changed listener %s", p.portPlan) != nil {
			return err
		}
		op.replaceListener(port, out.Listeners...)
	}
	p.group.balancers = []string{op.lb.arn}
	arn := value(op.listenerOn(port)).arn
	if err := op.syncCertificates(ctx, p, arn); err != nil {
		return err
	}
	return op.setAttributes(ctx, "listener "+p.String(), arn, op.listenerAttributes, p.attributes)
}

// awaitHealthChecks delays a listener's switch to a new target group until AWS has checked its targets. AWS checks only
// groups that a listener forwards to, so the new one is first added with weight 0. It returns nil when the listener
// should switch.
func (op *operation) awaitHealthChecks(ctx context.Context, p *portState, have *listener) error {
	old := op.servingGroup(have)
	if old == nil || old == p.group || have.protocol != p.protocol || old.protocol != p.group.protocol ||
		old.family != p.group.family {
		return nil
	}
	initial := func(s targetState) bool { return s.state == elbtypes.TargetHealthStateEnumInitial }
	if !old.targets.any(targetState.healthy) || p.group.targets.any(targetState.healthy) ||
		!p.group.targets.any(initial) {
		return nil
	}
	waiting := providers.Working(shortWait, "old targets serve until AWS has checked the new ones")
	if slices.Contains(have.forwards, p.group.arn) {
		return waiting
	}
	out, err := op.api.ModifyListener(ctx, &elb.ModifyListenerInput{
		ListenerArn: &have.arn, DefaultActions: []elbtypes.Action{{
			Type: elbtypes.ActionTypeEnumForward,
			ForwardConfig: &elbtypes.ForwardActionConfig{TargetGroups: []elbtypes.TargetGroupTuple{
				{TargetGroupArn: &old.arn, Weight: new(int32(1))},
				{TargetGroupArn: &p.group.arn, Weight: new(int32(0))},
			}},
		}},
	})
	err = op.wrote(err, "added the new target group to listener %s, without traffic", p.portPlan)
	if engine.HasReason(err, providers.ReasonCloudRejected) {
		// AWS refuses both groups on one listener. Switch at once, although traffic stops for a moment.
		return nil
	}
	if err == nil {
		op.replaceListener(p.Port.Port, out.Listeners...)
	}
	return cmp.Or(err, waiting)
}

func (all targetStates) any(is func(targetState) bool) bool {
	for _, s := range all {
		if is(s) {
			return true
		}
	}
	return false
}

// syncCertificates syncs the additional certificates of a TLS listener, which it chooses by SNI.
func (op *operation) syncCertificates(ctx context.Context, p *portState, arn string) error {
	if p.protocol != elbtypes.ProtocolEnumTls {
		return nil
	}
	have, err := readOnce(op.details.certificates, arn, func() ([]string, error) {
		all, err := pages(func(token *string) ([]elbtypes.Certificate, *string, error) {
			out, err := op.api.DescribeListenerCertificates(ctx,
				&elb.DescribeListenerCertificatesInput{ListenerArn: &arn, Marker: token})
			return value(out).Certificates, value(out).NextMarker, err
		})
		all = where(all, func(c elbtypes.Certificate) bool { return !value(c.IsDefault) })
		return each(all, func(c elbtypes.Certificate) string { return value(c.CertificateArn) }), err
	})
	if err != nil {
		return err
	}
	// AWS takes one certificate per request. Add before removing, unless the list is full.
	add, remove := without(p.certificates[1:], have), without(have, p.certificates)
	for len(add)+len(remove) > 0 {
		if len(add) > 0 && (len(have) < maxCertificates-1 || len(remove) == 0) {
			_, err = op.api.AddListenerCertificates(ctx,
				&elb.AddListenerCertificatesInput{ListenerArn: &arn, Certificates: certificateList(add[:1])})
			err = op.wrote(err, "added certificate %s to listener %s", add[0], p.portPlan)
			have, add = append(slices.Clone(have), add[0]), add[1:]
		} else {
			_, err = op.api.RemoveListenerCertificates(ctx,
				&elb.RemoveListenerCertificatesInput{ListenerArn: &arn, Certificates: certificateList(remove[:1])})
			err = op.wrote(err, "removed certificate %s from listener %s", remove[0], p.portPlan)
			have, remove = without(have, remove[:1]), remove[1:]
		}
		if err != nil {
			return err
		}
		op.details.certificates[arn] = have
	}
	return nil
}

func (op *operation) pruneListeners(ctx context.Context) error {
	return op.deleteListenersWhere(ctx, func(l listener) bool { return op.plan.portOn(l.port) == nil })
}

func (op *operation) deleteListenersWhere(ctx context.Context, unwanted func(listener) bool) error {
	for _, l := range where(op.listeners(), unwanted) {
		_, err := op.api.DeleteListener(ctx, &elb.DeleteListenerInput{ListenerArn: &l.arn})
		if err = op.wrote(except(err, "ListenerNotFound"), "deleted listener %s-%d", l.protocol, l.port); err != nil {
			return err
		}
		op.replaceListener(l.port)
	}
	return nil
}
