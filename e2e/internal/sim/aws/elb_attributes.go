package aws

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	attrCrossZone      = "load_balancing.cross_zone.enabled"
	attrProxyProtocol  = "proxy_protocol_v2.enabled"
	attrPreserveClient = "preserve_client_ip.enabled"
	attrDrainSeconds   = "deregistration_delay.timeout_seconds"
	attrCutUnhealthy   = "target_health_state.unhealthy.connection_termination.enabled"
	attrUnhealthyDrain = "target_health_state.unhealthy.draining_interval_seconds"
	attrSecondaryIPs   = "secondary_ips.auto_assigned.per_subnet"
)

// attribute is a key's default and the values it takes.
type attribute struct {
	initial string
	allows  func(string) bool
}

type attributeRules map[string]attribute

func choice(initial string, others ...string) attribute {
	return attribute{initial, func(v string) bool { return v == initial || slices.Contains(others, v) }}
}

func boolean(initial bool) attribute { return choice(strconv.FormatBool(initial), "true", "false") }

func between(initial string, low, high int, words ...string) attribute {
	return attribute{initial, func(v string) bool {
		n, err := strconv.Atoi(v)
		return err == nil && n >= low && n <= high || slices.Contains(words, v)
	}}
}

func balancerAttributes(lb *LoadBalancer) attributeRules {
	free := attribute{"", func(v string) bool { return len(v) <= 1024 }}
	return attributeRules{
		"deletion_protection.enabled": boolean(false),
		attrCrossZone:                 boolean(false),
		"access_logs.s3.enabled":      boolean(false),
		"access_logs.s3.bucket":       free,
		"access_logs.s3.prefix":       free,
		"ipv6.deny_all_igw_traffic":   boolean(lb.Scheme == schemeInternal),
		"zonal_shift.config.enabled":  boolean(false),
		"dns_record.client_routing_policy": choice("any_availability_zone", "availability_zone_affinity",
			"partial_availability_zone_affinity"),
		attrSecondaryIPs: between("0", 0, 7),
	}
}

func groupAttributes(g *TargetGroup) attributeRules {
	udp := carriesUDP(g.Protocol)
	return attributeRules{
		attrDrainSeconds: between("300", 0, 3600),
		"deregistration_delay.connection_termination.enabled": boolean(udp),
		"stickiness.enabled": boolean(false),
		"stickiness.type":    choice("source_ip"),
		attrCrossZone:        choice("use_load_balancer_configuration", "true", "false"),
		attrPreserveClient:   boolean(udp || g.TargetType == targetInstance),
		attrProxyProtocol:    boolean(false),
		attrCutUnhealthy:     boolean(!udp),
		attrUnhealthyDrain:   between("0", 0, 360000),
		"target_group_health.dns_failover.minimum_healthy_targets.count":                 between("1", 1, 1000, "off"),
		"target_group_health.dns_failover.minimum_healthy_targets.percentage":            between("off", 1, 100, "off"),
		"target_group_health.unhealthy_state_routing.minimum_healthy_targets.count":      between("1", 1, 1000),
		"target_group_health.unhealthy_state_routing.minimum_healthy_targets.percentage": between("off", 1, 100, "off"),
	}
}

// listenerAttributes has no idle timeout for TLS and UDP listeners, where it cannot be changed.
func listenerAttributes(protocol string) attributeRules {
	if !strings.HasPrefix(protocol, "TCP") {
		return nil
	}
	return attributeRules{"tcp.idle_timeout.seconds": between("350", 60, 6000)}
}

func defaults(rules attributeRules) Attributes {
	a := Attributes{}
	for key, rule := range rules {
		a[key] = rule.initial
	}
	return a
}

func (a Attributes) number(key string) int {
	n, _ := strconv.Atoi(a[key]) // Values were checked when they were set.
	return n
}

func (a Attributes) render() fields {
	return fields{members("Attributes", slices.Sorted(maps.Keys(a)), func(key string) fields {
		return fields{text("Key", key), always("Value", a[key])}
	})}
}

// changedAttributes returns a copy of current with the request's changes.
func (c *call) changedAttributes(current Attributes, rules attributeRules) (Attributes, error) {
	changes := c.list("Attributes")
	if n := len(changes); n == 0 || n > c.cloud.limits.AttributesPerCall {
		return nil, validation("Between 1 and %d attributes must be specified", c.cloud.limits.AttributesPerCall)
	}
	next, seen := maps.Clone(current), map[string]bool{}
	for _, change := range changes {
		key, value := change.str("Key"), change.str("Value")
		rule, known := rules[key]
		switch {
		case !known:
			return nil, validation("Attribute key '%s' is not recognized", key)
		case seen[key]:
			return nil, validation("Attribute key '%s' has been specified more than once", key)
		case !rule.allows(value):
			return nil, validation("The value '%s' is not valid for attribute '%s'", value, key)
		}
		next[key], seen[key] = value, true
	}
	return next, nil
}

func describeBalancerAttributes(_ *call, lb *LoadBalancer) (fields, error) {
	return lb.Attributes.render(), nil
}

func modifyBalancerAttributes(c *call, lb *LoadBalancer) (fields, error) {
	next, err := c.changedAttributes(lb.Attributes, balancerAttributes(lb))
	switch {
	case err != nil:
		return nil, err
	case next["access_logs.s3.enabled"] == "true" && next["access_logs.s3.bucket"] == "":
		return nil, validation("The value of 'access_logs.s3.bucket' cannot be empty")
	case next.number(attrSecondaryIPs) < lb.Attributes.number(attrSecondaryIPs):
		return nil, misconfigured("The value of '%s' cannot be decreased", attrSecondaryIPs)
	}
	changed := *lb
	changed.Attributes = next
	if c.checkTargetQuota(&changed, c.groupsOf(lb)) != nil {
		return nil, misconfigured("Cross-zone load balancing allows no more than %d targets",
			c.cloud.limits.TargetsPerZone)
	}
	lb.Attributes = next
	return next.render(), nil
}

func describeGroupAttributes(_ *call, g *TargetGroup) (fields, error) {
	return g.Attributes.render(), nil
}

func modifyGroupAttributes(c *call, g *TargetGroup) (fields, error) {
	next, err := c.changedAttributes(g.Attributes, groupAttributes(g))
	switch {
	case err != nil:
		return nil, err
	case carriesUDP(g.Protocol) && next[attrPreserveClient] != "true":
		return nil, misconfigured("Client IP preservation cannot be disabled for %s target groups", g.Protocol)
	case carriesUDP(g.Protocol) && next[attrCutUnhealthy] == "true":
		return nil, misconfigured("'%s' cannot be enabled for %s target groups", attrCutUnhealthy, g.Protocol)
	case next[attrCutUnhealthy] == "true" && next.number(attrUnhealthyDrain) > 0:
		return nil, misconfigured("'%s' can be set only when '%s' is false", attrUnhealthyDrain, attrCutUnhealthy)
	case g.Protocol == protocolTLS && next["stickiness.enabled"] == "true":
		return nil, misconfigured("Stickiness is not supported for TLS target groups")
	}
	g.Attributes = next
	return next.render(), nil
}

func describeListenerAttributes(_ *call, l *Listener) (fields, error) {
	return l.Attributes.render(), nil
}

func modifyListenerAttributes(c *call, l *Listener) (fields, error) {
	next, err := c.changedAttributes(l.Attributes, listenerAttributes(l.Protocol))
	if err != nil {
		return nil, err
	}
	l.Attributes = next
	return next.render(), nil
}
