package aws

import (
	"strings"
	"time"
)

// Delays say how long things take before the world's time scale is applied.
// The zero value makes everything immediate.
type Delays struct {
	// Provision is how long a load balancer, or a capacity reservation, takes.
	Provision time.Duration
	// Consistency is how long a new resource answers NotFound and is unlisted.
	Consistency time.Duration
	// InterfaceCreate and InterfaceDelete are how far a load balancer's ENIs
	// lag behind it. A lingering ENI blocks the deletion of its groups.
	InterfaceCreate, InterfaceDelete time.Duration
	// AddressRelease is how long an Elastic IP stays busy after its ENI is deleted.
	AddressRelease time.Duration
	// GroupRelease is how long a target group stays in use after its listener is deleted.
	GroupRelease time.Duration
	// Register is how long a new target waits for its first health check.
	Register time.Duration
	// GroupChange is how long a load balancer's ENIs keep their security groups after SetSecurityGroups.
	GroupChange time.Duration
	// ClassicProvision is how long a new Classic balancer's name does not resolve.
	ClassicProvision time.Duration
	// ClassicRetire is how long a Classic balancer's old addresses serve after [Region.ScaleClassic].
	ClassicRetire time.Duration
}

// DefaultDelays are roughly the delays that AWS users report.
func DefaultDelays() Delays {
	return Delays{
		Provision: 3 * time.Minute, Consistency: 2 * time.Second,
		InterfaceCreate: 20 * time.Second, InterfaceDelete: time.Minute,
		AddressRelease: time.Minute, GroupRelease: 10 * time.Second,
		Register: time.Minute, ClassicProvision: time.Minute, ClassicRetire: 5 * time.Minute,
	}
}

// Limits are quotas and batch sizes. Start from DefaultLimits.
type Limits struct {
	// Per account and region.
	LoadBalancers, TargetGroups, SecurityGroups int
	// Per load balancer. With cross-zone on, TargetsPerZone limits the total.
	Listeners, Certificates, Targets, TargetsPerZone        int
	TargetsPerGroup, RulesPerGroup, GroupsPerBalancer, Tags int
	// ClassicBalancers is per account and region, and the others per Classic balancer.
	ClassicBalancers, ClassicListeners, ClassicInstances int
	// Per call. PageSize caps every page, whatever size the client asks for.
	PageSize, ARNsPerCall, AttributesPerCall, TargetsPerCall, FilterValues int
	// Rates throttle each account in each region. A bucket that is left out has no limit.
	Rates map[Bucket]Rate
}

// DefaultLimits are those of a new AWS account.
func DefaultLimits() Limits {
	return Limits{
		LoadBalancers: 50, TargetGroups: 3000, SecurityGroups: 2500,
		Listeners: 50, Certificates: 25, Targets: 3000, TargetsPerZone: 500,
		TargetsPerGroup: 1000, RulesPerGroup: 60, GroupsPerBalancer: 5, Tags: 50,
		ClassicBalancers: 20, ClassicListeners: 100, ClassicInstances: 1000,
		PageSize: 1000, ARNsPerCall: 20, AttributesPerCall: 20, TargetsPerCall: 200, FilterValues: 200,
		Rates: map[Bucket]Rate{
			BucketDescribe: {40, 10}, BucketRegister: {20, 4}, BucketModify: {20, 3}, BucketIntensive: {10, 0.2},
			BucketEC2Describe: {100, 20}, BucketEC2Modify: {50, 5},
			BucketClassicDescribe: {200, 50}, BucketClassicRegister: {20, 4}, BucketClassicModify: {20, 3},
			BucketClassicIntensive: {10, 0.2}, BucketClassicAll: {40, 10},
		},
	}
}

// Guesses choose between two readings where AWS's documents allow both. The zero value is the lenient one.
type Guesses struct {
	// TagsOfOneKind makes DescribeTags refuse ARNs of more than one kind of resource.
	TagsOfOneKind bool
	// ImpliedPermissions makes a call need the permissions that AWS's controller holds for it, besides its own.
	ImpliedPermissions bool
	// ClassicRefusesRepeats refuses to create a Classic balancer or policy again, even with the same settings.
	ClassicRefusesRepeats bool
	// ClassicKeepsEmptyZones leaves a zone that cannot serve in a Classic balancer's DNS answer.
	ClassicKeepsEmptyZones bool
}

// Rate is a token bucket's size and refill. The refill follows the time scale.
type Rate struct {
	Burst     int
	PerSecond float64
}

// Bucket is a set of actions that share a rate.
type Bucket string

// The buckets of ELB and of EC2. STS is not throttled.
const (
	BucketDescribe    Bucket = "describe"
	BucketRegister    Bucket = "register"
	BucketModify      Bucket = "modify"
	BucketIntensive   Bucket = "intensive"
	BucketEC2Describe Bucket = "ec2-describe"
	BucketEC2Modify   Bucket = "ec2-modify"
)

// The Classic API has buckets of its own. Each of its requests also takes a token from BucketClassicAll.
const (
	BucketClassicDescribe  = "classic-" + BucketDescribe
	BucketClassicRegister  = "classic-" + BucketRegister
	BucketClassicModify    = "classic-" + BucketModify
	BucketClassicIntensive = "classic-" + BucketIntensive
	BucketClassicAll       = Bucket("classic-all")
)

func bucketOf(svc service, action string) Bucket {
	switch {
	case svc == serviceClassic:
		return "classic-" + bucketOf(serviceELB, action)
	case svc == serviceSTS:
		return ""
	case svc == serviceEC2 && writes(action):
		return BucketEC2Modify
	case svc == serviceEC2:
		return BucketEC2Describe
	case !writes(action):
		return BucketDescribe
	case strings.HasPrefix(action, "Register") || strings.HasPrefix(action, "Deregister"):
		return BucketRegister
	case action == "CreateLoadBalancer" || strings.HasSuffix(action, "Subnets"):
		return BucketIntensive
	}
	return BucketModify
}

type limit struct {
	name string
	max  int
}

func (l limit) render() fields { return fields{text("Name", l.name), number("Max", l.max)} }

func describeClassicLimits(c *call) (fields, error) {
	l := c.cloud.limits
	return fields{members("Limits", []limit{
		{"classic-load-balancers", l.ClassicBalancers},
		{"classic-listeners", l.ClassicListeners},
		{"classic-registered-instances", l.ClassicInstances},
	}, limit.render)}, nil
}

func describeAccountLimits(c *call) (fields, error) {
	l := c.cloud.limits
	return fields{members("Limits", []limit{
		{"network-load-balancers", l.LoadBalancers},
		{"target-groups", l.TargetGroups},
		{"listeners-per-network-load-balancer", l.Listeners},
		{"certificates-per-network-load-balancer", l.Certificates},
		{"targets-per-network-load-balancer", l.Targets},
		{"targets-per-availability-zone-per-network-load-balancer", l.TargetsPerZone},
		{"targets-per-target-group", l.TargetsPerGroup},
	}, limit.render)}, nil
}
