package aws

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// call is one API request, run under the simulator's lock.
type call struct {
	*region
	query
	caller *identity
	now    time.Time
	// seeding marks a call that a test makes through [Region]. It ignores eventual
	// consistency, and [Cloud.Leftovers] does not list what it creates.
	seeding bool
	effects sim.Effects
}

// create returns the common fields of a new resource. Its id is format with the serial
// number filled in.
func (c *call) create(format string, tags Tags) Resource {
	serial := c.cloud.base.NextID()
	r := Resource{ID: fmt.Sprintf(format, serial), Tags: Tags{}, Serial: serial, Created: c.now, Seeded: c.seeding}
	maps.Copy(r.Tags, tags)
	if !c.seeding {
		r.Visible = c.after(c.cloud.delays.Consistency)
	}
	return r
}

// after returns the time at which a delay of the real cloud ends.
func (c *call) after(d time.Duration) time.Time { return c.now.Add(c.cloud.world.Scaled(d)) }

func (c *call) canSee(r resource) bool {
	return c.seeding || !c.now.Before(r.resource().Visible) && !c.effects.Hides(r.resource().Created)
}

// kind is a type of resource, with the error for one that is not found.
type kind struct{ code, noun string }

var (
	loadBalancerKind = kind{"LoadBalancerNotFound", "load balancer"}
	targetGroupKind  = kind{"TargetGroupNotFound", "target group"}
	listenerKind     = kind{"ListenerNotFound", "listener"}
	vpcKind          = kind{"InvalidVpcID.NotFound", "vpc ID"}
	subnetKind       = kind{"InvalidSubnetID.NotFound", "subnet ID"}
	routeTableKind   = kind{"InvalidRouteTableID.NotFound", "routeTable ID"}
	gatewayKind      = kind{"InvalidInternetGatewayID.NotFound", "internetGateway ID"}
	groupKind        = kind{"InvalidGroup.NotFound", "security group"}
	ruleKind         = kind{"InvalidSecurityGroupRuleId.NotFound", "security group rule ID"}
	prefixListKind   = kind{"InvalidPrefixListID.NotFound", "prefix list ID"}
	instanceKind     = kind{"InvalidInstanceID.NotFound", "instance ID"}
	interfaceKind    = kind{"InvalidNetworkInterfaceID.NotFound", "networkInterface ID"}
	allocationKind   = kind{"InvalidAllocationID.NotFound", "allocation ID"}
)

func (k kind) missing(id string) error {
	return refuse(k.code, "The %s '%s' does not exist", k.noun, id)
}

// lookup finds a resource by id, unless eventual consistency or a stale listing still hides it.
func lookup[T resource](c *call, k kind, list []T, id string) (T, error) {
	if item, ok := search(list, id); ok && c.canSee(item) {
		return item, nil
	}
	var none T
	return none, k.missing(id)
}

// listed returns the resources that a Describe call without ids shows.
func listed[T resource](c *call, list []T) []T {
	return lists.Filter(list, func(item T) bool { return c.canSee(item) })
}

// elbPage renders one page of an ELB listing.
func elbPage[T resource](c *call, name string, list []T, render func(T) fields) (fields, error) {
	size, err := c.intIn("PageSize", 400, 1, 400)
	if err != nil {
		return nil, err
	}
	list, next, ok := sim.PageByToken(list, c.str("Marker"), min(size, c.cloud.limits.PageSize), serialOf)
	if !ok {
		return nil, validation("The marker '%s' is not valid", c.str("Marker"))
	}
	return fields{members(name, list, render), text("NextMarker", next)}, nil
}

// elbLookup finds an ELB resource. A malformed ARN is a ValidationError, and an unknown
// one is the kind's NotFound error.
func elbLookup[T resource](c *call, k kind, list []T, arn string) (T, error) {
	if !strings.HasPrefix(arn, c.arn(serviceELB, strings.ReplaceAll(k.noun, " ", "")+"/")) {
		var none T
		return none, validation("'%s' is not a valid %s ARN", arn, k.noun)
	}
	return lookup(c, k, list, arn)
}

// elbBatch finds the resources that a list parameter names; all must exist.
func elbBatch[T resource](c *call, param string, find func(string) (T, error)) ([]T, error) {
	names := c.strs(param)
	if len(names) > c.cloud.limits.ARNsPerCall {
		return nil, validation("You cannot specify more than '%d' %s at a time", c.cloud.limits.ARNsPerCall, param)
	}
	return lists.TryMap(names, find)
}

func (c *call) loadBalancer(arn string) (*LoadBalancer, error) {
	return elbLookup(c, loadBalancerKind, c.LoadBalancers, arn)
}

func (c *call) targetGroup(arn string) (*TargetGroup, error) {
	return elbLookup(c, targetGroupKind, c.TargetGroups, arn)
}

func (c *call) listener(arn string) (*Listener, error) {
	return elbLookup(c, listenerKind, c.Listeners, arn)
}

// onBalancer, onGroup and onListener adapt an action on one ELB resource.
func onBalancer(f func(*call, *LoadBalancer) (fields, error)) handler {
	return on("LoadBalancerArn", (*call).loadBalancer, f)
}

func onGroup(f func(*call, *TargetGroup) (fields, error)) handler {
	return on("TargetGroupArn", (*call).targetGroup, f)
}

func onListener(f func(*call, *Listener) (fields, error)) handler {
	return on("ListenerArn", (*call).listener, f)
}

func on[T any](param string, find func(*call, string) (T, error), f func(*call, T) (fields, error)) handler {
	return func(c *call) (fields, error) {
		if err := c.require(param); err != nil {
			return nil, err
		}
		item, err := find(c, c.str(param))
		if err != nil {
			return nil, err
		}
		return f(c, item)
	}
}
