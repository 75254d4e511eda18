package aws

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	schemePublic   = "internet-facing"
	schemeInternal = "internal"
	dualStack      = "dualstack"

	stateProvisioning = "provisioning"
	stateActive       = "active"
	stateImpaired     = "active_impaired"
	stateFailed       = "failed"
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?$`)

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return validation(
			"The name '%s' must be 1 to 32 alphanumeric characters or hyphens, and cannot begin or end with a hyphen",
			name)
	}
	return nil
}

func (c *call) parseBalancer() (*LoadBalancer, error) {
	lb := &LoadBalancer{
		Name: c.str("Name"), Groups: c.strs("SecurityGroups"), PrivateLinkRules: "on", State: stateProvisioning,
	}
	var badScheme, badFamily, badNAT error
	lb.Scheme, badScheme = c.oneOf("Scheme", schemePublic, schemePublic, schemeInternal)
	lb.IPAddressType, badFamily = c.oneOf("IpAddressType", "ipv4", "ipv4", dualStack)
	lb.SourceNAT, badNAT = c.oneOf("EnablePrefixForIpv6SourceNat", "off", "off", "on")
	if err := cmp.Or(checkName(lb.Name), badScheme, badFamily, badNAT); err != nil {
		return nil, err
	}
	if strings.HasPrefix(lb.Name, "internal-") {
		return nil, validation("The load balancer name '%s' cannot begin with 'internal-'", lb.Name)
	}
	if t := c.strOr("Type", "application"); t != "network" {
		return nil, validation("The load balancer type is '%s'; only 'network' is simulated", t)
	}
	return lb, nil
}

func createLoadBalancer(c *call) (fields, error) {
	lb, err := c.parseBalancer()
	if err != nil {
		return nil, err
	}
	tags, badTags := c.elbTags()
	mappings, badMappings := c.parseMappings(lb)
	if err := cmp.Or(badTags, badMappings); err != nil {
		return nil, err
	}
	lb.VPC = byID(c.Subnets, mappings[0].Subnet).VPC
	if old := lists.Find(c.LoadBalancers, func(o *LoadBalancer) bool { return o.Name == lb.Name }); old != nil {
		// AWS does not compare tags here, so the caller may get another owner's balancer.
		if !old.sameSettings(lb, mappings) {
			return nil, refuse("DuplicateLoadBalancerName",
				"A load balancer with the same name '%s' exists, but with different settings", lb.Name)
		}
		return fields{members("LoadBalancers", []*LoadBalancer{old}, c.renderBalancer)}, nil
	}
	if err := cmp.Or(c.checkBalancerGroups(lb.VPC, lb.Groups), c.checkNewZones(lb, mappings)); err != nil {
		return nil, err
	}
	if c.effects.QuotaFull || len(c.LoadBalancers) >= c.cloud.limits.LoadBalancers {
		return nil, refuse("TooManyLoadBalancers", "The quota for the number of load balancers has been reached")
	}
	lb.Resource = c.create(c.arn(serviceELB, "loadbalancer/net/"+lb.Name+"/%016x"), tags)
	lb.DNSName = lb.Name + "-" + lb.ID[len(lb.ID)-16:] + ".elb." + c.name + ".amazonaws.com"
	lb.Provisioned, lb.fails, lb.hang = c.after(c.cloud.delays.Provision), c.effects.ActionFails, c.effects.ActionHangs
	lb.Attributes = defaults(balancerAttributes(lb))
	if err := c.addZones(lb, mappings); err != nil {
		c.removeBalancer(lb)
		return nil, err
	}
	c.LoadBalancers = append(c.LoadBalancers, lb)
	return fields{members("LoadBalancers", []*LoadBalancer{lb}, c.renderBalancer)}, nil
}

func (lb *LoadBalancer) sameSettings(other *LoadBalancer, mappings []Mapping) bool {
	sameGroups := slices.Equal(slices.Sorted(slices.Values(lb.Groups)), slices.Sorted(slices.Values(other.Groups)))
	moved := slices.ContainsFunc(mappings, func(m Mapping) bool {
		z := lb.zoneIn(m.Subnet)
		return z == nil || !z.sameAddresses(m)
	})
	return lb.Scheme == other.Scheme && lb.IPAddressType == other.IPAddressType && sameGroups && !moved &&
		len(mappings) == len(lb.Zones)
}

func (c *call) checkBalancerGroups(vpc string, ids []string) error {
	if len(ids) > c.cloud.limits.GroupsPerBalancer {
		return misconfigured("A load balancer cannot have more than %d security groups",
			c.cloud.limits.GroupsPerBalancer)
	}
	for _, id := range ids {
		group, err := c.securityGroup(id)
		if err != nil {
			return refuse("InvalidSecurityGroup", "Security group '%s' does not exist", id)
		}
		if group.VPC != vpc {
			return misconfigured("Security group '%s' does not belong to VPC '%s'", id, vpc)
		}
	}
	return nil
}

// alreadyGone reports whether a lookup failed because there is no such resource
// at all, rather than one too new to be seen.
func alreadyGone[T resource](err error, k kind, list []T, id string) bool {
	var e *Error
	return errors.As(err, &e) && e.Code == k.code && !slices.Contains(lists.Map(list, idOf), id)
}

func deleteLoadBalancer(c *call) (fields, error) {
	lb, err := c.loadBalancer(c.str("LoadBalancerArn"))
	switch {
	case alreadyGone(err, loadBalancerKind, c.LoadBalancers, c.str("LoadBalancerArn")):
		return nil, nil
	case err != nil:
		return nil, err
	case lb.Attributes["deletion_protection.enabled"] == "true":
		return nil, refuse("OperationNotPermitted",
			"Load balancer '%s' cannot be deleted because deletion protection is enabled", lb.ID)
	case lb.EndpointService != "":
		return nil, lb.inUse()
	}
	c.removeBalancer(lb)
	return nil, nil
}

func (lb *LoadBalancer) inUse() error {
	return refuse("ResourceInUse", "Load balancer '%s' is currently associated with another service", lb.ID)
}

func (c *call) removeBalancer(lb *LoadBalancer) {
	for _, l := range lb.listeners {
		c.removeListener(l)
	}
	for _, z := range lb.Zones {
		c.removeZone(z)
	}
	c.LoadBalancers = lists.Without(c.LoadBalancers, lb)
}

func describeLoadBalancers(c *call) (fields, error) {
	err := c.exclusive("LoadBalancerArns", "Names")
	var list []*LoadBalancer
	switch {
	case err != nil:
	case len(c.list("LoadBalancerArns")) > 0:
		list, err = elbBatch(c, "LoadBalancerArns", c.loadBalancer)
	case len(c.list("Names")) > 0:
		list, err = elbBatch(c, "Names", func(name string) (*LoadBalancer, error) {
			return named(c, loadBalancerKind, c.LoadBalancers, name, func(lb *LoadBalancer) string { return lb.Name })
		})
	default:
		list = listed(c, c.LoadBalancers)
	}
	if err != nil {
		return nil, err
	}
	return elbPage(c, "LoadBalancers", list, c.renderBalancer)
}

func named[T resource](c *call, k kind, list []T, name string, nameOf func(T) string) (none T, _ error) {
	if err := checkName(name); err != nil {
		return none, err
	}
	if i := slices.IndexFunc(list, func(item T) bool { return nameOf(item) == name && c.canSee(item) }); i >= 0 {
		return list[i], nil
	}
	return none, k.missing(name)
}

func (c *call) renderBalancer(lb *LoadBalancer) fields {
	return fields{
		text("LoadBalancerArn", lb.ID), text("LoadBalancerName", lb.Name), text("DNSName", lb.DNSName),
		text("CanonicalHostedZoneId", "Z2SIMULATEDNLB"), instant("CreatedTime", lb.Created),
		text("Type", "network"), text("Scheme", lb.Scheme), text("VpcId", lb.VPC),
		text("IpAddressType", lb.IPAddressType),
		nested("State", text("Code", lb.State),
			when(lb.State == stateFailed, text("Reason", "An internal error occurred during provisioning"))),
		members("AvailabilityZones", lb.Zones, renderZone),
		text("EnablePrefixForIpv6SourceNat", lb.SourceNAT),
		when(len(lb.Groups) > 0, memberTexts("SecurityGroups", lb.Groups)),
		when(len(lb.Groups) > 0, text("EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic", lb.PrivateLinkRules)),
	}
}

func setSecurityGroups(c *call, lb *LoadBalancer) (fields, error) {
	const param = "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"
	groups := c.strs("SecurityGroups")
	enforce, err := c.oneOf(param, lb.PrivateLinkRules, "on", "off")
	switch {
	case err != nil:
		return nil, err
	case len(lb.Groups) == 0:
		return nil, misconfigured(
			"You cannot set security groups on a Network Load Balancer which was created without any security groups")
	case len(groups) == 0:
		return nil, validation("At least one security group must be specified")
	}
	if err := c.checkBalancerGroups(lb.VPC, groups); err != nil {
		return nil, err
	}
	lb.Groups, lb.PrivateLinkRules = groups, enforce
	for _, z := range lb.Zones {
		byID(c.Interfaces, z.Interface).Regrouped = c.after(c.cloud.delays.GroupChange)
	}
	return fields{memberTexts("SecurityGroupIds", groups), text(param, enforce)}, nil
}

const decreasesPerDay = 2

func (c *call) capacityPending(lb *LoadBalancer) bool {
	return c.now.Before(lb.Capacity.Modified.Add(c.cloud.world.Scaled(c.cloud.delays.Provision)))
}

func describeCapacity(c *call, lb *LoadBalancer) (fields, error) {
	state, units := "provisioned", lb.Capacity.Units
	if c.capacityPending(lb) {
		state = "pending"
	}
	return fields{
		instant("LastModifiedTime", lb.Capacity.Modified),
		number("DecreaseRequestsRemaining", decreasesPerDay-lb.Capacity.Decreases),
		when(units > 0, nested("MinimumLoadBalancerCapacity", number("CapacityUnits", units))),
		when(units > 0, members("CapacityReservationState", lb.Zones, func(z *Zone) fields {
			return fields{
				text("AvailabilityZone", z.Name), nested("State", text("Code", state)),
				number("EffectiveCapacityUnits", units/len(lb.Zones)),
			}
		})),
	}, nil
}

func modifyCapacity(c *call, lb *LoadBalancer) (fields, error) {
	const param = "MinimumLoadBalancerCapacity.CapacityUnits"
	units, err := c.intIn(param, 0, 0, 1<<31-1)
	decrease := units < lb.Capacity.Units
	switch {
	case err != nil:
		return nil, err
	case c.has(param) == (c.str("ResetCapacityReservation") == "true"):
		return nil, validation("Specify either MinimumLoadBalancerCapacity or ResetCapacityReservation")
	case lb.State == stateProvisioning:
		return nil, refuse("PriorRequestNotComplete", "The load balancer is still provisioning")
	case c.capacityPending(lb):
		return nil, refuse("CapacityReservationPending", "There is a pending capacity reservation")
	case decrease && lb.Capacity.Decreases >= decreasesPerDay:
		return nil, refuse("CapacityDecreaseRequestLimitExceeded",
			"You've exceeded the daily capacity decrease limit for this reservation")
	case decrease:
		lb.Capacity.Decreases++
	}
	lb.Capacity.Units, lb.Capacity.Modified = units, c.now
	return describeCapacity(c, lb)
}
