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

func (op *operation) readListeners(ctx context.Context) error {
	_, err := once(op.details.listeners, op.lb.arn, func() ([]elbtypes.Listener, error) {
		return pages(func(token *string) ([]elbtypes.Listener, *string, error) {
			out, err := op.api.DescribeListeners(ctx, &elb.DescribeListenersInput{LoadBalancerArn: &op.lb.arn, Marker: token})
			for _, l := range value(out).Listeners {
				op.Seen(op.awaitedListener(value(l.Port)))
			}
			return value(out).Listeners, value(out).NextMarker, err
		})
	})
	return err
}

func (op *operation) awaitedListener(port int32) string { return op.lb.arn + " " + portText(port) }

func (op *operation) listeners() []elbtypes.Listener { return op.details.listeners[op.lb.arn] }

func (op *operation) listenerOn(port int32) *elbtypes.Listener {
	all := op.listeners()
	if i := slices.IndexFunc(all, func(l elbtypes.Listener) bool { return value(l.Port) == port }); i >= 0 {
		return &all[i]
	}
	return nil
}

// replaceListener records that a port has these listeners now.
func (op *operation) replaceListener(port int32, now ...elbtypes.Listener) {
	op.details.listeners[op.lb.arn] = append(where(op.listeners(), func(l elbtypes.Listener) bool { return value(l.Port) != port }), now...)
}

// forwardsOf returns a listener's target groups, the one with most traffic first.
func forwardsOf(l *elbtypes.Listener) []string {
	for _, a := range value(l).DefaultActions {
		if groups := slices.Clone(value(a.ForwardConfig).TargetGroups); len(groups) > 0 {
			slices.SortStableFunc(groups, func(a, b elbtypes.TargetGroupTuple) int { return cmp.Compare(value(b.Weight), value(a.Weight)) })
			return each(groups, func(g elbtypes.TargetGroupTuple) string { return value(g.TargetGroupArn) })
		}
		if a.TargetGroupArn != nil {
			return []string{*a.TargetGroupArn}
		}
	}
	return nil
}

// servingGroup returns the owner's group that gets a listener's traffic, if it is the owner's.
func (op *operation) servingGroup(l *elbtypes.Listener) *targetGroup {
	return op.group(cmp.Or(forwardsOf(l)...))
}

func (op *operation) servingGroups() (groups []*targetGroup) {
	for _, l := range op.listeners() {
		if g := op.servingGroup(&l); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

// tlsSettings are all empty on a listener that is not TLS.
type tlsSettings struct{ certificate, policy, alpn string }

func tlsOf(l *elbtypes.Listener) tlsSettings {
	if l.Protocol != elbtypes.ProtocolEnumTls {
		return tlsSettings{}
	}
	s := tlsSettings{policy: value(l.SslPolicy), alpn: cmp.Or(cmp.Or(l.AlpnPolicy...), noALPN)}
	if len(l.Certificates) > 0 {
		s.certificate = value(l.Certificates[0].CertificateArn)
	}
	return s
}

func (op *operation) wantedTLS(l *lane) tlsSettings {
	if l.protocol != elbtypes.ProtocolEnumTls {
		return tlsSettings{}
	}
	return tlsSettings{l.certificates[0], tlsPolicy.Get(op.Spec.Options), alpnPolicy.Get(op.Spec.Options)}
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

func (op *operation) syncListener(ctx context.Context, l *lane) error {
	port, tls := l.Port.Port, op.wantedTLS(l)
	forward := []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: &l.group.arn}}
	have := op.listenerOn(port)
	linked := slices.Equal(forwardsOf(have), []string{l.group.arn})
	switch {
	case !linked && !l.tuned:
		// Without its attributes the group might not send the PROXY header that the Pods expect.
		return nil
	case have == nil:
		if err := op.AwaitListed(op.awaitedListener(port), "listener "+l.route.String()); err != nil {
			return err
		}
		out, err := op.api.CreateListener(ctx, &elb.CreateListenerInput{
			LoadBalancerArn: &op.lb.arn, Port: &port, Protocol: l.protocol, DefaultActions: forward,
			Certificates: tls.certificates(), SslPolicy: optional(tls.policy), AlpnPolicy: nonEmpty(tls.alpn),
		})
		op.RecordCreate(op.awaitedListener(port), err)
		if op.wrote(err, "created listener %s", l.route) != nil {
			return err
		}
		op.replaceListener(port, out.Listeners...)
	case !linked || have.Protocol != l.protocol || tlsOf(have) != tls:
		if err := op.warmUp(ctx, l, have); err != nil {
			return err
		}
		out, err := op.api.ModifyListener(ctx, &elb.ModifyListenerInput{
			ListenerArn: have.ListenerArn, Protocol: l.protocol, DefaultActions: forward,
			Certificates: tls.certificates(), SslPolicy: optional(tls.policy), AlpnPolicy: nonEmpty(tls.alpn),
		})
		if op.wrote(err, "changed listener %s", l.route) != nil {
			return err
		}
		op.replaceListener(port, out.Listeners...)
	}
	arn := value(value(op.listenerOn(port)).ListenerArn)
	if err := op.syncCertificates(ctx, l, arn); err != nil {
		return err
	}
	return op.setAttributes(ctx, "listener "+l.String(), arn, op.listenerAttributes, l.attributes)
}

// warmUp delays the switch to a new target group until AWS has checked it. AWS
// checks only groups that a listener names, so the new one joins at weight 0.
// It returns nil when the switch is due.
func (op *operation) warmUp(ctx context.Context, l *lane, have *elbtypes.Listener) error {
	old := op.servingGroup(have)
	if old == nil || old == l.group || have.Protocol != l.protocol || old.protocol != l.group.protocol || old.family != l.group.family {
		return nil
	}
	initial := func(m member) bool { return m.state == elbtypes.TargetHealthStateEnumInitial }
	if !old.members.any(member.healthy) || l.group.members.any(member.healthy) || !l.group.members.any(initial) {
		return nil
	}
	waiting := providers.Working(soon, "old targets serve until AWS has checked the new ones")
	if slices.Contains(forwardsOf(have), l.group.arn) {
		return waiting
	}
	out, err := op.api.ModifyListener(ctx, &elb.ModifyListenerInput{ListenerArn: have.ListenerArn, DefaultActions: []elbtypes.Action{{
		Type: elbtypes.ActionTypeEnumForward,
		ForwardConfig: &elbtypes.ForwardActionConfig{TargetGroups: []elbtypes.TargetGroupTuple{
			{TargetGroupArn: &old.arn, Weight: new(int32(1))}, {TargetGroupArn: &l.group.arn, Weight: new(int32(0))},
		}},
	}}})
	if engine.HasReason(op.wrote(err, "added the new target group to listener %s, without traffic", l.route), providers.ReasonCloudRejected) {
		// Where AWS will not mix the two, a short gap is the only way across.
		return nil
	}
	if err == nil {
		op.replaceListener(l.Port.Port, out.Listeners...)
	}
	return cmp.Or(err, waiting)
}

func (all members) any(is func(member) bool) bool {
	for _, m := range all {
		if is(m) {
			return true
		}
	}
	return false
}

// syncCertificates keeps the certificates that a TLS listener picks by SNI.
func (op *operation) syncCertificates(ctx context.Context, l *lane, arn string) error {
	if l.protocol != elbtypes.ProtocolEnumTls {
		return nil
	}
	have, err := once(op.details.certificates, arn, func() ([]string, error) {
		all, err := pages(func(token *string) ([]elbtypes.Certificate, *string, error) {
			out, err := op.api.DescribeListenerCertificates(ctx, &elb.DescribeListenerCertificatesInput{ListenerArn: &arn, Marker: token})
			return value(out).Certificates, value(out).NextMarker, err
		})
		all = where(all, func(c elbtypes.Certificate) bool { return !value(c.IsDefault) })
		return each(all, func(c elbtypes.Certificate) string { return value(c.CertificateArn) }), err
	})
	if err != nil {
		return err
	}
	// AWS takes one certificate a call. Old ones go first only if the list is full.
	add, remove := without(l.certificates[1:], have), without(have, l.certificates)
	for len(add)+len(remove) > 0 {
		if len(add) > 0 && (len(have) < maxCertificates-1 || len(remove) == 0) {
			_, err = op.api.AddListenerCertificates(ctx, &elb.AddListenerCertificatesInput{ListenerArn: &arn, Certificates: certificateList(add[:1])})
			err = op.wrote(err, "added certificate %s to listener %s", add[0], l.route)
			have, add = append(slices.Clone(have), add[0]), add[1:]
		} else {
			_, err = op.api.RemoveListenerCertificates(ctx, &elb.RemoveListenerCertificatesInput{ListenerArn: &arn, Certificates: certificateList(remove[:1])})
			err = op.wrote(err, "removed certificate %s from listener %s", remove[0], l.route)
			have, remove = without(have, remove[:1]), remove[1:]
		}
		if err != nil {
			return err
		}
		op.details.certificates[arn] = have
	}
	return nil
}

func without[T comparable](all, others []T) []T {
	return where(all, func(v T) bool { return !slices.Contains(others, v) })
}

func (op *operation) pruneListeners(ctx context.Context) error {
	for _, l := range op.listeners() {
		port := value(l.Port)
		if slices.ContainsFunc(op.plan.routes, func(r *route) bool { return r.Port.Port == port }) {
			continue
		}
		_, err := op.api.DeleteListener(ctx, &elb.DeleteListenerInput{ListenerArn: l.ListenerArn})
		if err = op.wrote(except(err, "ListenerNotFound"), "deleted listener %s-%d", l.Protocol, port); err != nil {
			return err
		}
		op.replaceListener(port)
	}
	return nil
}
