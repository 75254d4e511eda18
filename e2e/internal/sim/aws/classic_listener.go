package aws

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

var classicProtocols = []string{"TCP", "SSL", "HTTP", "HTTPS"}

func isSecure(protocol string) bool { return protocol == "SSL" || protocol == "HTTPS" }

func isHTTP(protocol string) bool { return strings.HasPrefix(protocol, "HTTP") }

// port reads a port number that must be given.
func (q query) port(name string) (int, error) {
	port, err := q.intIn(name, 0, 1, 65535)
	return port, cmp.Or(q.require(name), err)
}

func (c *call) parseClassicPort(q query) (ClassicPort, error) {
	p := ClassicPort{Protocol: strings.ToUpper(q.str("Protocol")), Certificate: q.str("SSLCertificateId")}
	plain := "TCP"
	if isHTTP(p.Protocol) {
		plain = "HTTP"
	}
	p.InstanceProtocol = strings.ToUpper(q.strOr("InstanceProtocol", plain))
	var badPort, badInstancePort error
	p.Port, badPort = q.port("LoadBalancerPort")
	p.InstancePort, badInstancePort = q.port("InstancePort")
	switch err := cmp.Or(q.require("Protocol"), badPort, badInstancePort); {
	case err != nil:
		return p, err
	case !slices.Contains(classicProtocols, p.Protocol) || !slices.Contains(classicProtocols, p.InstanceProtocol):
		return p, refuse("UnsupportedProtocol", "A listener's protocols must be among %v", classicProtocols)
	case isHTTP(p.Protocol) != isHTTP(p.InstanceProtocol):
		return p, validation("A %s listener cannot forward to %s", p.Protocol, p.InstanceProtocol)
	case isSecure(p.Protocol) != (p.Certificate != ""):
		return p, validation("SSLCertificateId is required for SSL and HTTPS listeners, and allowed for no other")
	case isSecure(p.Protocol):
		return p, c.checkCertificate(p.Certificate)
	}
	return p, nil
}

func (c *call) checkCertificate(arn string) error {
	if byID(c.Certificates, arn) == nil {
		return refuse("CertificateNotFound", "Server Certificate not found for the key: %s", arn)
	}
	return nil
}

// addClassicListeners adds all of the request's listeners, or none.
func (c *call) addClassicListeners(lb *ClassicBalancer) error {
	ports, err := lists.TryMap(c.list("Listeners"), c.parseClassicPort)
	if err := cmp.Or(c.require("Listeners.member.1"), err); err != nil {
		return err
	}
	next := ClassicBalancer{Listeners: slices.Clone(lb.Listeners), Policies: slices.Clone(lb.Policies)}
	for _, p := range ports {
		switch old := next.listenerOn(p.Port); {
		case old != nil && old.ClassicPort == p:
			continue
		case old != nil:
			return refuse("DuplicateListener", "A listener already exists with LoadBalancerPort %d, but with a "+
				"different InstancePort, Protocol, or SSLCertificateId", p.Port)
		case len(next.Listeners) >= c.cloud.limits.ClassicListeners:
			return conflict("A load balancer cannot have more than %d listeners", c.cloud.limits.ClassicListeners)
		case slices.ContainsFunc(next.Listeners, func(l *ClassicListener) bool {
			return l.InstancePort == p.InstancePort && isSecure(l.InstanceProtocol) != isSecure(p.InstanceProtocol)
		}):
			return conflict("Listeners cannot use InstancePort %d with both secure and insecure protocols",
				p.InstancePort)
		}
		next.addListener(p)
	}
	lb.Listeners, lb.Policies = next.Listeners, next.Policies
	return nil
}

// addListener gives a secure listener the default policy, as AWS does.
func (lb *ClassicBalancer) addListener(p ClassicPort) {
	l := &ClassicListener{ClassicPort: p}
	lb.Listeners = append(lb.Listeners, l)
	if !isSecure(p.Protocol) {
		return
	}
	l.Policies = []string{defaultSSLPolicy}
	if lb.policy(defaultSSLPolicy) == nil {
		lb.Policies = append(lb.Policies, predefinedPolicy(defaultSSLPolicy))
	}
}

func (l *ClassicListener) render() fields {
	return fields{memberTexts("PolicyNames", l.Policies), nested("Listener",
		text("Protocol", l.Protocol), number("LoadBalancerPort", l.Port), text("InstanceProtocol", l.InstanceProtocol),
		number("InstancePort", l.InstancePort), text("SSLCertificateId", l.Certificate))}
}

func createClassicListeners(c *call, lb *ClassicBalancer) (fields, error) {
	return nil, c.addClassicListeners(lb)
}

func deleteClassicListeners(c *call, lb *ClassicBalancer) (fields, error) {
	lb.Listeners = lists.Filter(lb.Listeners, func(l *ClassicListener) bool {
		return !slices.Contains(c.strs("LoadBalancerPorts"), strconv.Itoa(l.Port))
	})
	return nil, c.require("LoadBalancerPorts")
}

func onClassicListener(f func(*call, *ClassicBalancer, *ClassicListener) error) handler {
	return onClassic(func(c *call, lb *ClassicBalancer) (fields, error) {
		port, err := c.port("LoadBalancerPort")
		if l := lb.listenerOn(port); l != nil {
			return nil, f(c, lb, l)
		}
		return nil, cmp.Or(err, refuse("ListenerNotFound", "LoadBalancer %s has no listener on port %d", lb.ID, port))
	})
}

func setListenerCertificate(c *call, _ *ClassicBalancer, l *ClassicListener) error {
	arn := c.str("SSLCertificateId")
	if !isSecure(l.Protocol) {
		return conflict("The listener on port %d is not SSL or HTTPS", l.Port)
	}
	if err := c.checkCertificate(arn); err != nil {
		return err
	}
	l.Certificate = arn
	return nil
}
