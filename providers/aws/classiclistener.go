package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	clbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The policies have the legacy cloud provider's names, so that an adopted balancer needs no new ones.
const (
	proxyPolicy     = "k8s-proxyprotocol-enabled"
	tlsPolicyPrefix = "k8s-SSLNegotiationPolicy-"
)

// classicListener is a port of a Classic Load Balancer. The protocols are TCP, SSL, HTTP or HTTPS.
type classicListener struct {
	port, nodePort                      int32
	protocol, nodeProtocol, certificate string
}

func (l classicListener) String() string {
	return fmt.Sprintf("%s-%d to %s", l.protocol, l.port, l.nodeProtocol)
}

func classicListenerOf(l clbtypes.Listener) classicListener {
	return classicListener{
		port: l.LoadBalancerPort, nodePort: value(l.InstancePort), certificate: value(l.SSLCertificateId),
		protocol: strings.ToUpper(value(l.Protocol)), nodeProtocol: strings.ToUpper(value(l.InstanceProtocol)),
	}
}

func (l classicListener) forAPI() clbtypes.Listener {
	return clbtypes.Listener{
		LoadBalancerPort: l.port, InstancePort: &l.nodePort, Protocol: &l.protocol, InstanceProtocol: &l.nodeProtocol,
		SSLCertificateId: optional(l.certificate),
	}
}

func (op *operation) wantsProxy(l classicListener) bool {
	return slices.ContainsFunc(op.plan.ports, func(p *portPlan) bool {
		return p.NodePort == l.nodePort && p.ProxyProtocol != v1alpha1.NoProxyProtocol
	})
}

// syncClassicListeners removes unwanted listeners first, since a new one may need their nodePort with another protocol.
func (op *operation) syncClassicListeners(ctx context.Context) error {
	have, want := op.lb.classic, op.plan.classic.listeners
	unwanted := without(sortedKeys(have.listeners), each(want, func(l classicListener) int32 { return l.port }))
	if err := op.TryDefer(op.deleteListeners(ctx, unwanted...)); err != nil {
		return err
	}
	var failure error
	for _, l := range want {
		err := op.syncClassicListener(ctx, l)
		old, exists := have.listeners[l.port]
		if exists && old.nodePort != l.nodePort && engine.IsKind(err, providers.KindNeedsUser) {
			// Kubernetes may give the old nodePort to another Service, which this balancer must not expose.
			err = cmp.Or(op.deleteListeners(ctx, l.port), err)
		}
		if failure = cmp.Or(failure, err); op.TryDefer(err) != nil {
			return err
		}
	}
	op.ports[0].configured = failure == nil
	// A nodePort's policies outlive its listener.
	for _, port := range sortedKeys(have.nodePolicies) {
		if !slices.ContainsFunc(want, func(l classicListener) bool { return l.nodePort == port }) {
			if err := op.TryDefer(op.setProxy(ctx, port, false)); err != nil {
				return err
			}
		}
	}
	return nil
}

// syncClassicListener prepares the policies first, so that no connection lacks its PROXY header, and a TLS policy that
// AWS refuses leaves no listener with a weaker one.
func (op *operation) syncClassicListener(ctx context.Context, l classicListener) error {
	have, predefined := op.lb.classic, tlsPolicy.Get(op.Spec.Options)
	name := tlsPolicyPrefix + predefined
	lacksPolicy := func() bool {
		// AWS gives a new secure listener the default policy, under its own name.
		names := have.listenerPolicies[l.port]
		return l.certificate != "" && !slices.Contains(names, name) && !slices.Contains(names, predefined)
	}
	if lacksPolicy() || l.certificate != "" && l != have.listeners[l.port] {
		err := op.ensurePolicy(ctx, name, "SSLNegotiationPolicyType", "Reference-Security-Policy", predefined)
		if err != nil {
			return err
		}
	}
	if err := op.setProxy(ctx, l.nodePort, op.wantsProxy(l)); err != nil {
		return err
	}
	if err := op.putListener(ctx, l); err != nil || !lacksPolicy() {
		return err
	}
	_, err := op.api.classic.SetLoadBalancerPoliciesOfListener(ctx, &clb.SetLoadBalancerPoliciesOfListenerInput{
		LoadBalancerName: op.lb.LoadBalancerName, LoadBalancerPort: l.port, PolicyNames: []string{name},
	})
	return op.wrote(err, "set the TLS policy of port %d to %s", l.port, predefined)
}

// putListener changes a certificate in place. For any other change, AWS needs the listener deleted and created.
func (op *operation) putListener(ctx context.Context, l classicListener) error {
	old, exists := op.lb.classic.listeners[l.port]
	renewed := old
	renewed.certificate = l.certificate
	switch {
	case old == l:
		return nil
	case renewed == l:
		_, err := op.api.classic.SetLoadBalancerListenerSSLCertificate(ctx,
			&clb.SetLoadBalancerListenerSSLCertificateInput{
				LoadBalancerName: op.lb.LoadBalancerName, LoadBalancerPort: l.port, SSLCertificateId: &l.certificate,
			})
		return op.wrote(err, "changed the certificate of port %d", l.port)
	case !op.api.classic.hasWrites(listenerWrites):
		// Running out of requests half way would leave the port closed, or without its TLS policy.
		return providers.Throttled(budget.AskEvery)
	case !exists:
		return op.createListener(ctx, l)
	case l.certificate != "" && l.certificate != old.certificate:
		// The port is taken, so this fails. It shows whether AWS has the certificate, while the old listener serves.
		err := op.createListener(ctx, l)
		if isCode(err, "CertificateNotFound") || !engine.HasReason(err, providers.ReasonCloudRejected) &&
			!isCode(err, "DuplicateListener") {
			return err
		}
	}
	if err := op.deleteListeners(ctx, l.port); err != nil {
		return err
	}
	return op.createListener(ctx, l)
}

// listenerWrites is the most that replacing a listener takes.
const listenerWrites = 4

func (op *operation) createListener(ctx context.Context, l classicListener) error {
	_, err := op.api.classic.CreateLoadBalancerListeners(ctx, &clb.CreateLoadBalancerListenersInput{
		LoadBalancerName: op.lb.LoadBalancerName, Listeners: []clbtypes.Listener{l.forAPI()},
	})
	if op.wrote(err, "created listener %s", l) == nil {
		op.lb.classic.listeners[l.port] = l
	}
	return err
}

func (op *operation) deleteListeners(ctx context.Context, ports ...int32) error {
	if len(ports) == 0 {
		return nil
	}
	_, err := op.api.classic.DeleteLoadBalancerListeners(ctx,
		&clb.DeleteLoadBalancerListenersInput{LoadBalancerName: op.lb.LoadBalancerName, LoadBalancerPorts: ports})
	if op.wrote(err, "deleted the listeners of ports %s", joinNames(each(ports, portText))) != nil {
		return err
	}
	for _, port := range ports {
		delete(op.lb.classic.listeners, port)
		delete(op.lb.classic.listenerPolicies, port)
	}
	return nil
}

// setProxy turns the PROXY header on or off for a nodePort.
func (op *operation) setProxy(ctx context.Context, nodePort int32, on bool) error {
	want, state := []string{}, "off" // The SDK refuses a nil list.
	if on {
		want, state = []string{proxyPolicy}, "on"
		if err := op.ensurePolicy(ctx, proxyPolicy, "ProxyProtocolPolicyType", "ProxyProtocol", "true"); err != nil {
			return err
		}
	}
	if slices.Equal(op.lb.classic.nodePolicies[nodePort], want) {
		return nil
	}
	_, err := op.api.classic.SetLoadBalancerPoliciesForBackendServer(ctx,
		&clb.SetLoadBalancerPoliciesForBackendServerInput{
			LoadBalancerName: op.lb.LoadBalancerName, InstancePort: &nodePort, PolicyNames: want,
		})
	return op.wrote(err, "turned the PROXY header %s for nodePort %d", state, nodePort)
}

// ensurePolicy creates a policy with one attribute, unless the balancer has one of that name.
func (op *operation) ensurePolicy(ctx context.Context, name, kind, attribute, setting string) error {
	if slices.Contains(op.lb.classic.policies, name) {
		return nil
	}
	_, err := op.api.classic.CreateLoadBalancerPolicy(ctx, &clb.CreateLoadBalancerPolicyInput{
		LoadBalancerName: op.lb.LoadBalancerName, PolicyName: &name, PolicyTypeName: &kind,
		PolicyAttributes: []clbtypes.PolicyAttribute{{AttributeName: &attribute, AttributeValue: &setting}},
	})
	if err = except(op.wrote(err, "created policy %s", name), "DuplicatePolicyName"); err == nil {
		op.lb.classic.policies = append(op.lb.classic.policies, name)
	}
	return err
}
