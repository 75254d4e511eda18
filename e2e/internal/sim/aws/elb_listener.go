package aws

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const maxGroupsPerAction = 5

// parseListener applies the request's parameters to s and checks the result.
func (c *call) parseListener(lb *LoadBalancer, s ListenerSettings) (ListenerSettings, error) {
	var err error
	if s.Protocol = c.strOr("Protocol", s.Protocol); !slices.Contains(protocols, s.Protocol) {
		return s, refuse("UnsupportedProtocol", "Listener protocol '%s' must be one of %v", s.Protocol, protocols)
	}
	if s.Port, err = c.intIn("Port", s.Port, 1, 65535); err != nil {
		return s, err
	}
	if c.has("DefaultActions") {
		if s.Forward, s.Sticky, err = c.parseAction(); err != nil {
			return s, err
		}
	}
	if err := c.parseTLS(&s); err != nil {
		return s, err
	}
	if carriesUDP(s.Protocol) && lb.IPAddressType == dualStack && lb.SourceNAT != "on" {
		return s, misconfigured(
			"A %s listener on a dualstack load balancer requires EnablePrefixForIpv6SourceNat to be 'on'", s.Protocol)
	}
	return s, c.checkForward(lb, s)
}

func (c *call) parseAction() (forward []Forward, sticky bool, err error) {
	actions := c.list("DefaultActions")
	if len(actions) != 1 || actions[0].str("Type") != "forward" {
		return nil, false, refuse("InvalidLoadBalancerAction",
			"A Network Load Balancer's listener takes exactly one action, of type 'forward'")
	}
	action := actions[0]
	forward, err = lists.TryMap(action.list("ForwardConfig.TargetGroups"), func(q query) (Forward, error) {
		weight, err := q.intIn("Weight", 1, 0, 999)
		return Forward{q.str("TargetGroupArn"), weight}, err
	})
	arn := action.str("TargetGroupArn")
	switch {
	case err != nil:
	case len(forward) == 0:
		forward = []Forward{{arn, 1}}
	case len(forward) > maxGroupsPerAction:
		err = validation("A forward action cannot have more than %d target groups", maxGroupsPerAction)
	case arn != "" && (len(forward) > 1 || forward[0].TargetGroup != arn):
		err = validation("TargetGroupArn and ForwardConfig must name the same single target group")
	}
	return forward, action.str("ForwardConfig.TargetGroupStickinessConfig.Enabled") == "true", err
}

func (c *call) checkForward(lb *LoadBalancer, s ListenerSettings) error {
	groups, err := lists.TryMap(s.Forward, func(f Forward) (*TargetGroup, error) {
		return c.targetGroup(f.TargetGroup)
	})
	if err != nil {
		return err
	}
	all := c.groupsOf(lb)
	for i, g := range groups {
		owner := g.balancer()
		switch {
		case slices.Contains(groups[:i], g):
			return validation("The target group '%s' appears more than once in the action", g.ID)
		case owner != nil && owner != lb:
			return refuse("TargetGroupAssociationLimit",
				"The following target groups cannot be associated with more than one load balancer: %s", g.ID)
		case g.VPC != lb.VPC:
			return misconfigured("The following target groups are in a different VPC than load balancer '%s': %s",
				lb.ID, g.ID)
		case !compatible(s.Protocol, g.Protocol) || g.Protocol != groups[0].Protocol:
			return refuse("IncompatibleProtocols",
				"The listener and the following target groups have incompatible protocols: %s", g.ID)
		case g.IPAddressType != groups[0].IPAddressType:
			return misconfigured("The target groups of an action must have the same IP address type")
		case g.IPAddressType == "ipv6" && lb.IPAddressType != dualStack:
			return misconfigured("The IPv6 target group '%s' needs a dualstack load balancer", g.ID)
		case owner == nil:
			all = append(all, g)
		}
	}
	return c.checkTargetQuota(lb, all)
}

func compatible(listener, group string) bool {
	return listener == group || listener == protocolTLS && group == protocolTCP ||
		strings.HasPrefix(group, "TCP_") && slices.Contains(strings.Split(group, "_"), listener)
}

func (lb *LoadBalancer) listenerOn(port int) *Listener {
	return lists.Find(lb.listeners, func(l *Listener) bool { return l.Port == port })
}

func duplicateListener() error {
	return refuse("DuplicateListener", "A listener already exists on this port for this load balancer")
}

func createListener(c *call, lb *LoadBalancer) (fields, error) {
	settings, err := c.parseListener(lb, ListenerSettings{})
	tags, badTags := c.elbTags()
	if err := cmp.Or(c.require("Protocol", "Port", "DefaultActions"), err, badTags); err != nil {
		return nil, err
	}
	l := lb.listenerOn(settings.Port)
	switch {
	case l != nil && !reflect.DeepEqual(l.ListenerSettings, settings):
		return nil, duplicateListener()
	case l != nil:
	case len(lb.listeners) >= c.cloud.limits.Listeners:
		return nil, refuse("TooManyListeners",
			"The quota for the number of listeners per load balancer has been reached")
	default:
		l = &Listener{
			Resource:     c.create(c.arn(serviceELB, "listener/"+lb.path()+"/%016x"), tags),
			LoadBalancer: lb.ID, ListenerSettings: settings,
			Attributes: defaults(listenerAttributes(settings.Protocol)),
		}
		c.Listeners, lb.listeners = append(c.Listeners, l), append(lb.listeners, l)
		c.useGroups(lb, l)
	}
	return fields{members("Listeners", []*Listener{l}, renderListener)}, nil
}

// path is the tail of the ARN: net/<name>/<id>.
func (lb *LoadBalancer) path() string {
	_, tail, _ := strings.Cut(lb.ID, ":loadbalancer/")
	return tail
}

func modifyListener(c *call, l *Listener) (fields, error) {
	lb := byID(c.LoadBalancers, l.LoadBalancer)
	settings, err := c.parseListener(lb, l.ListenerSettings)
	if err != nil {
		return nil, err
	}
	if other := lb.listenerOn(settings.Port); other != nil && other != l {
		return nil, duplicateListener()
	}
	if settings.Protocol != l.Protocol {
		l.Certificates, l.Attributes = nil, defaults(listenerAttributes(settings.Protocol))
	}
	c.releaseGroups(l)
	l.ListenerSettings = settings
	c.useGroups(lb, l)
	return fields{members("Listeners", []*Listener{l}, renderListener)}, nil
}

func deleteListener(c *call, l *Listener) (fields, error) {
	c.removeListener(l)
	return nil, nil
}

func (c *call) removeListener(l *Listener) {
	c.releaseGroups(l)
	lb := byID(c.LoadBalancers, l.LoadBalancer)
	c.Listeners, lb.listeners = lists.Without(c.Listeners, l), lists.Without(lb.listeners, l)
}

func (c *call) releaseGroups(l *Listener) {
	for _, f := range l.Forward {
		byID(c.TargetGroups, f.TargetGroup).InUseUntil = c.after(c.cloud.delays.GroupRelease)
	}
}

func describeListeners(c *call) (fields, error) {
	var list []*Listener
	err := c.exclusive("LoadBalancerArn", "ListenerArns")
	switch {
	case err != nil:
	case c.has("LoadBalancerArn"):
		var lb *LoadBalancer
		if lb, err = c.loadBalancer(c.str("LoadBalancerArn")); err == nil {
			list = listed(c, lb.listeners)
		}
	case len(c.list("ListenerArns")) > 0:
		list, err = elbBatch(c, "ListenerArns", c.listener)
	default:
		err = validation("You must specify either listener ARNs or a load balancer ARN")
	}
	if err != nil {
		return nil, err
	}
	return elbPage(c, "Listeners", list, renderListener)
}

func renderListener(l *Listener) fields {
	action := nested("member",
		text("Type", "forward"),
		when(len(l.Forward) == 1, text("TargetGroupArn", l.Forward[0].TargetGroup)),
		nested("ForwardConfig",
			members("TargetGroups", l.Forward, func(f Forward) fields {
				return fields{text("TargetGroupArn", f.TargetGroup), number("Weight", f.Weight)}
			}),
			nested("TargetGroupStickinessConfig", flag("Enabled", l.Sticky)),
		),
	)
	return fields{
		text("ListenerArn", l.ID), text("LoadBalancerArn", l.LoadBalancer), text("Protocol", l.Protocol),
		number("Port", l.Port),
		nested("DefaultActions", action), text("SslPolicy", l.SSLPolicy),
		when(l.Certificate != "", nested("Certificates", nested("member", text("CertificateArn", l.Certificate)))),
		when(cmp.Or(l.ALPN, "None") != "None", memberTexts("AlpnPolicy", []string{l.ALPN})),
	}
}
