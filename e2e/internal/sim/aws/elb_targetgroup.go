package aws

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	protocolTCP = "TCP"
	protocolTLS = "TLS"

	targetInstance = "instance"
	trafficPort    = "traffic-port"
)

var protocols = []string{protocolTCP, protocolTLS, "UDP", "TCP_UDP", "QUIC", "TCP_QUIC"}

func carriesUDP(protocol string) bool { return protocol != protocolTCP && protocol != protocolTLS }

func carriesTCP(protocol string) bool { return protocol != "UDP" && protocol != "QUIC" }

func (c *call) parseGroup() (GroupSettings, error) {
	s := GroupSettings{Name: c.str("Name"), VPC: c.str("VpcId")}
	var errs [5]error
	s.Protocol, errs[0] = c.oneOf("Protocol", "", protocols...)
	s.Port, errs[1] = c.intIn("Port", 0, 1, 65535)
	s.TargetType, errs[2] = c.oneOf("TargetType", targetInstance, targetInstance, "ip")
	s.IPAddressType, errs[3] = c.oneOf("IpAddressType", "ipv4", "ipv4", "ipv6")
	s.Check, errs[4] = c.parseCheck(HealthCheck{
		Protocol: protocolTCP, Port: trafficPort, Interval: 30, Healthy: 5, Unhealthy: 2,
	})
	missing := c.require("Name", "Protocol", "Port", "VpcId")
	if err := cmp.Or(missing, checkName(s.Name), cmp.Or(errs[:]...)); err != nil {
		return s, err
	}
	switch vpc := byID(c.VPCs, s.VPC); {
	case vpc == nil:
		return s, validation("The VPC ID '%s' is not found", s.VPC)
	case s.IPAddressType == "ipv6" && !vpc.IPv6.IsValid():
		return s, misconfigured("The VPC '%s' has no IPv6 CIDR block", s.VPC)
	}
	return s, nil
}

// parseCheck applies the request's health check parameters to h.
func (c *call) parseCheck(h HealthCheck) (HealthCheck, error) {
	var errs [7]error
	h.Protocol, errs[0] = c.oneOf("HealthCheckProtocol", h.Protocol, protocolTCP, "HTTP", "HTTPS")
	h.Interval, errs[1] = c.intIn("HealthCheckIntervalSeconds", h.Interval, 5, 300)
	defaultTimeout := 10
	if h.Protocol == "HTTP" {
		defaultTimeout = 6
	}
	h.Timeout, errs[2] = c.intIn("HealthCheckTimeoutSeconds",
		cmp.Or(h.Timeout, min(defaultTimeout, h.Interval)), 2, 120)
	h.Healthy, errs[3] = c.intIn("HealthyThresholdCount", h.Healthy, 2, 10)
	h.Unhealthy, errs[4] = c.intIn("UnhealthyThresholdCount", h.Unhealthy, 2, 10)
	_, errs[5] = c.oneOf("HealthCheckEnabled", "true", "true")
	if h.Port = c.strOr("HealthCheckPort", h.Port); h.Port != trafficPort {
		_, errs[6] = c.intIn("HealthCheckPort", 0, 1, 65535)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return h, err
	}
	if h.Timeout > h.Interval {
		return h, validation("Health check timeout '%d' must be smaller than or equal to the interval '%d'",
			h.Timeout, h.Interval)
	}
	if h.Protocol == protocolTCP {
		if c.has("HealthCheckPath") || c.has("Matcher") {
			return h, validation("Health check paths and matchers are not supported for TCP health checks")
		}
		h.Path, h.Matcher = "", ""
		return h, nil
	}
	h.Path = c.strOr("HealthCheckPath", cmp.Or(h.Path, "/"))
	h.Matcher = c.strOr("Matcher.HttpCode", cmp.Or(h.Matcher, "200-399"))
	if !strings.HasPrefix(h.Path, "/") || len(h.Path) > 1024 ||
		strings.ContainsFunc(h.Path, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return h, validation("Health check path '%s' must begin with a '/' character and can only contain printable "+
			"ASCII characters, without spaces", h.Path)
	}
	if parseMatcher(h.Matcher) == nil {
		return h, validation("Health check matcher HTTP code '%s' must be within '200-599' inclusive", h.Matcher)
	}
	return h, nil
}

// parseMatcher expands "200,300-399" into status codes; nil means invalid.
func parseMatcher(matcher string) []int {
	var codes []int
	for part := range strings.SplitSeq(matcher, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		low, _ := strconv.Atoi(from)
		high, _ := strconv.Atoi(to)
		if low < 200 || high > 599 || low > high {
			return nil
		}
		for code := low; code <= high; code++ {
			codes = append(codes, code)
		}
	}
	return codes
}

func createTargetGroup(c *call) (fields, error) {
	settings, err := c.parseGroup()
	tags, badTags := c.elbTags()
	if err := cmp.Or(err, badTags); err != nil {
		return nil, err
	}
	g := lists.Find(c.TargetGroups, func(g *TargetGroup) bool { return g.Name == settings.Name })
	switch {
	case g != nil && g.GroupSettings != settings:
		return nil, refuse("DuplicateTargetGroupName",
			"A target group with the same name '%s' exists, but with different settings", g.Name)
	case g != nil:
	case len(c.TargetGroups) >= c.cloud.limits.TargetGroups:
		return nil, refuse("TooManyTargetGroups", "The quota for the number of target groups has been reached")
	default:
		g = &TargetGroup{
			Resource: c.create(c.arn(serviceELB, "targetgroup/"+settings.Name+"/%016x"), tags), GroupSettings: settings,
		}
		g.Attributes = defaults(groupAttributes(g))
		c.TargetGroups = append(c.TargetGroups, g)
	}
	return fields{members("TargetGroups", []*TargetGroup{g}, c.renderGroup)}, nil
}

func modifyTargetGroup(c *call, g *TargetGroup) (fields, error) {
	check, err := c.parseCheck(g.Check)
	if err != nil {
		return nil, err
	}
	g.Check = check
	return fields{members("TargetGroups", []*TargetGroup{g}, c.renderGroup)}, nil
}

func deleteTargetGroup(c *call) (fields, error) {
	g, err := c.targetGroup(c.str("TargetGroupArn"))
	switch {
	case alreadyGone(err, targetGroupKind, c.TargetGroups, c.str("TargetGroupArn")):
		return nil, nil
	case err != nil:
		return nil, err
	case g.balancer() != nil || !c.seeding && c.now.Before(g.InUseUntil):
		return nil, refuse("ResourceInUse", "Target group '%s' is currently in use by a listener or a rule", g.ID)
	}
	c.TargetGroups = lists.Without(c.TargetGroups, g)
	c.closeCheckers()
	return nil, nil
}

func describeTargetGroups(c *call) (fields, error) {
	err := c.exclusive("LoadBalancerArn", "TargetGroupArns", "Names")
	var list []*TargetGroup
	switch {
	case err != nil:
	case c.has("LoadBalancerArn"):
		var lb *LoadBalancer
		if lb, err = c.loadBalancer(c.str("LoadBalancerArn")); err == nil {
			list = listed(c, c.groupsOf(lb))
		}
	case len(c.list("TargetGroupArns")) > 0:
		list, err = elbBatch(c, "TargetGroupArns", c.targetGroup)
	case len(c.list("Names")) > 0:
		list, err = elbBatch(c, "Names", func(name string) (*TargetGroup, error) {
			return named(c, targetGroupKind, c.TargetGroups, name, func(g *TargetGroup) string { return g.Name })
		})
	default:
		list = listed(c, c.TargetGroups)
	}
	if err != nil {
		return nil, err
	}
	return elbPage(c, "TargetGroups", list, c.renderGroup)
}

func (l *Listener) forwardsTo(g *TargetGroup) bool {
	return slices.ContainsFunc(l.Forward, func(f Forward) bool { return f.TargetGroup == g.ID })
}

func (s *State) groupsOf(lb *LoadBalancer) []*TargetGroup {
	var groups []*TargetGroup
	for _, l := range lb.listeners {
		for _, f := range l.Forward {
			if g := byID(s.TargetGroups, f.TargetGroup); !slices.Contains(groups, g) {
				groups = append(groups, g)
			}
		}
	}
	return groups
}

func (c *call) renderGroup(g *TargetGroup) fields {
	var balancers []string
	if lb := g.balancer(); lb != nil {
		balancers = []string{lb.ID}
	}
	h := g.Check
	return fields{
		text("TargetGroupArn", g.ID), text("TargetGroupName", g.Name), text("VpcId", g.VPC),
		text("Protocol", g.Protocol), number("Port", g.Port), text("TargetType", g.TargetType),
		text("IpAddressType", g.IPAddressType),
		flag("HealthCheckEnabled", true), text("HealthCheckProtocol", h.Protocol), text("HealthCheckPort", h.Port),
		text("HealthCheckPath", h.Path), when(h.Matcher != "", nested("Matcher", text("HttpCode", h.Matcher))),
		number("HealthCheckIntervalSeconds", h.Interval), number("HealthCheckTimeoutSeconds", h.Timeout),
		number("HealthyThresholdCount", h.Healthy), number("UnhealthyThresholdCount", h.Unhealthy),
		memberTexts("LoadBalancerArns", balancers),
	}
}
