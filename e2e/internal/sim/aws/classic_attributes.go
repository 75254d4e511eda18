package aws

import (
	"cmp"
	"strings"
)

const attrDesync = "elb.http.desyncmitigationmode"

// enabled reads the switch of a group of attributes, or returns fallback if the group is absent.
func (q query) enabled(group string, fallback bool) (bool, error) {
	if !q.has(group) {
		return fallback, nil
	}
	value, err := q.oneOf(group+".Enabled", "", "true", "false")
	return value == "true", err
}

func parseAccessLog(q query, old AccessLog) (AccessLog, error) {
	if !q.has("AccessLog") {
		return old, nil
	}
	log := AccessLog{Bucket: q.str("AccessLog.S3BucketName"), Prefix: q.str("AccessLog.S3BucketPrefix")}
	var badSwitch, badInterval error
	log.Enabled, badSwitch = q.enabled("AccessLog", false)
	log.Interval, badInterval = q.intIn("AccessLog.EmitInterval", 60, 5, 60)
	switch err := cmp.Or(badSwitch, badInterval); {
	case err != nil:
		return log, err
	case log.Interval != 5 && log.Interval != 60:
		return log, validation("EmitInterval must be 5 or 60")
	case !log.Enabled:
		// AWS goes on showing where the logs went.
		old.Enabled = false
		return old, nil
	case log.Bucket == "":
		return log, validation("S3BucketName must be specified when access logs are enabled")
	case strings.Contains(log.Prefix, "AWSLogs"):
		return log, validation("S3BucketPrefix cannot contain 'AWSLogs'")
	}
	return log, nil
}

// modifyClassicAttributes keeps the groups of attributes that the request leaves out, and
// replies with only those that it gives.
func modifyClassicAttributes(c *call, lb *ClassicBalancer) (fields, error) {
	q, a := query{c.form, "LoadBalancerAttributes"}, lb.Attributes
	var errs [6]error
	a.CrossZone, errs[0] = q.enabled("CrossZoneLoadBalancing", a.CrossZone)
	a.Draining, errs[1] = q.enabled("ConnectionDraining", a.Draining)
	a.DrainTimeout, errs[2] = q.intIn("ConnectionDraining.Timeout", a.DrainTimeout, 1, 3600)
	a.IdleTimeout, errs[3] = q.intIn("ConnectionSettings.IdleTimeout", a.IdleTimeout, 1, 4000)
	a.AccessLog, errs[4] = parseAccessLog(q, a.AccessLog)
	for _, extra := range q.list("AdditionalAttributes") {
		_, badKey := extra.oneOf("Key", "", attrDesync)
		mode, badMode := extra.oneOf("Value", "", "monitor", "defensive", "strictest")
		a.DesyncMitigation, errs[5] = mode, cmp.Or(errs[5], badKey, badMode)
	}
	if err := cmp.Or(q.require(""), cmp.Or(errs[:]...)); err != nil {
		return nil, err
	}
	lb.Attributes = a
	reply := a.render()
	for i, group := range reply.children {
		reply.children[i] = when(q.has(group.name), group)
	}
	return fields{text("LoadBalancerName", lb.ID), reply}, nil
}

func describeClassicAttributes(_ *call, lb *ClassicBalancer) (fields, error) {
	return fields{lb.Attributes.render()}, nil
}

func (a ClassicAttributes) render() element {
	log := a.AccessLog
	return nested("LoadBalancerAttributes",
		nested("CrossZoneLoadBalancing", flag("Enabled", a.CrossZone)),
		nested("ConnectionDraining", flag("Enabled", a.Draining), number("Timeout", a.DrainTimeout)),
		nested("ConnectionSettings", number("IdleTimeout", a.IdleTimeout)),
		nested("AccessLog", flag("Enabled", log.Enabled), text("S3BucketName", log.Bucket),
			when(log.Bucket != "", always("S3BucketPrefix", log.Prefix)),
			when(log.Bucket != "", number("EmitInterval", log.Interval))),
		nested("AdditionalAttributes", nested("member", text("Key", attrDesync), text("Value", a.DesyncMitigation))))
}

// onTagged adapts AddTags and RemoveTags, which take a list of one name.
func onTagged(f func(*call, *ClassicBalancer) error) handler {
	return on("LoadBalancerNames.member.1", (*call).classic, func(c *call, lb *ClassicBalancer) (fields, error) {
		if len(c.list("LoadBalancerNames")) > 1 {
			return nil, validation("Only one load balancer can be tagged at a time")
		}
		return nil, cmp.Or(c.require("Tags.member.1"), f(c, lb))
	})
}

func addClassicTags(c *call, lb *ClassicBalancer) error {
	tags, err := c.elbTags()
	if err != nil {
		return err
	}
	return c.tag([]resource{lb}, tags)
}

func removeClassicTags(c *call, lb *ClassicBalancer) error {
	for _, tag := range c.list("Tags") {
		delete(lb.Tags, tag.str("Key"))
	}
	return nil
}

func describeClassicTags(c *call) (fields, error) {
	list, err := elbBatch(c, "LoadBalancerNames", c.classic)
	return fields{members("TagDescriptions", list, func(lb *ClassicBalancer) fields {
		return fields{text("LoadBalancerName", lb.ID), lb.Tags.members()}
	})}, cmp.Or(c.require("LoadBalancerNames.member.1"), err)
}
