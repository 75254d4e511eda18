package aws

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
)

// call is one API action. It keeps to the request budget and classifies its errors.
type call[I, O any] func(context.Context, *I) (*O, error)

// client has every API action that the driver uses in a region. It holds functions and not the SDK's clients, because
// the linker would keep all of EC2's actions for a client that is reachable through an interface.
type client struct {
	balancingLimits
	classic *classicClient

	DescribeLoadBalancers          call[elb.DescribeLoadBalancersInput, elb.DescribeLoadBalancersOutput]
	DescribeLoadBalancerAttributes call[
		elb.DescribeLoadBalancerAttributesInput, elb.DescribeLoadBalancerAttributesOutput,
	]
	DescribeListeners             call[elb.DescribeListenersInput, elb.DescribeListenersOutput]
	DescribeListenerAttributes    call[elb.DescribeListenerAttributesInput, elb.DescribeListenerAttributesOutput]
	DescribeListenerCertificates  call[elb.DescribeListenerCertificatesInput, elb.DescribeListenerCertificatesOutput]
	DescribeTargetGroups          call[elb.DescribeTargetGroupsInput, elb.DescribeTargetGroupsOutput]
	DescribeTargetGroupAttributes call[elb.DescribeTargetGroupAttributesInput, elb.DescribeTargetGroupAttributesOutput]
	DescribeTargetHealth          call[elb.DescribeTargetHealthInput, elb.DescribeTargetHealthOutput]
	DescribeTags                  call[elb.DescribeTagsInput, elb.DescribeTagsOutput]
	CreateLoadBalancer            call[elb.CreateLoadBalancerInput, elb.CreateLoadBalancerOutput]
	SetSubnets                    call[elb.SetSubnetsInput, elb.SetSubnetsOutput]
	RegisterTargets               call[elb.RegisterTargetsInput, elb.RegisterTargetsOutput]
	DeregisterTargets             call[elb.DeregisterTargetsInput, elb.DeregisterTargetsOutput]
	DeleteLoadBalancer            call[elb.DeleteLoadBalancerInput, elb.DeleteLoadBalancerOutput]
	ModifyLoadBalancerAttributes  call[elb.ModifyLoadBalancerAttributesInput, elb.ModifyLoadBalancerAttributesOutput]
	SetIpAddressType              call[elb.SetIpAddressTypeInput, elb.SetIpAddressTypeOutput]
	SetSecurityGroups             call[elb.SetSecurityGroupsInput, elb.SetSecurityGroupsOutput]
	CreateListener                call[elb.CreateListenerInput, elb.CreateListenerOutput]
	ModifyListener                call[elb.ModifyListenerInput, elb.ModifyListenerOutput]
	DeleteListener                call[elb.DeleteListenerInput, elb.DeleteListenerOutput]
	ModifyListenerAttributes      call[elb.ModifyListenerAttributesInput, elb.ModifyListenerAttributesOutput]
	AddListenerCertificates       call[elb.AddListenerCertificatesInput, elb.AddListenerCertificatesOutput]
	RemoveListenerCertificates    call[elb.RemoveListenerCertificatesInput, elb.RemoveListenerCertificatesOutput]
	CreateTargetGroup             call[elb.CreateTargetGroupInput, elb.CreateTargetGroupOutput]
	ModifyTargetGroup             call[elb.ModifyTargetGroupInput, elb.ModifyTargetGroupOutput]
	DeleteTargetGroup             call[elb.DeleteTargetGroupInput, elb.DeleteTargetGroupOutput]
	ModifyTargetGroupAttributes   call[elb.ModifyTargetGroupAttributesInput, elb.ModifyTargetGroupAttributesOutput]
	AddTags                       call[elb.AddTagsInput, elb.AddTagsOutput]
	RemoveTags                    call[elb.RemoveTagsInput, elb.RemoveTagsOutput]

	DescribeRegions           call[ec2.DescribeRegionsInput, ec2.DescribeRegionsOutput]
	DescribeVpcs              call[ec2.DescribeVpcsInput, ec2.DescribeVpcsOutput]
	DescribeSubnets           call[ec2.DescribeSubnetsInput, ec2.DescribeSubnetsOutput]
	DescribeRouteTables       call[ec2.DescribeRouteTablesInput, ec2.DescribeRouteTablesOutput]
	DescribeAddresses         call[ec2.DescribeAddressesInput, ec2.DescribeAddressesOutput]
	DescribeInstances         call[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeNetworkInterfaces call[ec2.DescribeNetworkInterfacesInput, ec2.DescribeNetworkInterfacesOutput]
	DescribeSecurityGroups    call[ec2.DescribeSecurityGroupsInput, ec2.DescribeSecurityGroupsOutput]
	CreateSecurityGroup       call[ec2.CreateSecurityGroupInput, ec2.CreateSecurityGroupOutput]
	DeleteSecurityGroup       call[ec2.DeleteSecurityGroupInput, ec2.DeleteSecurityGroupOutput]

	AuthorizeSecurityGroupIngress call[ec2.AuthorizeSecurityGroupIngressInput, ec2.AuthorizeSecurityGroupIngressOutput]
	RevokeSecurityGroupIngress    call[ec2.RevokeSecurityGroupIngressInput, ec2.RevokeSecurityGroupIngressOutput]

	UpdateSecurityGroupRuleDescriptionsIngress call[
		ec2.UpdateSecurityGroupRuleDescriptionsIngressInput, ec2.UpdateSecurityGroupRuleDescriptionsIngressOutput,
	]

	DescribeSecurityGroupRules call[ec2.DescribeSecurityGroupRulesInput, ec2.DescribeSecurityGroupRulesOutput]
	ModifySecurityGroupRules   call[ec2.ModifySecurityGroupRulesInput, ec2.ModifySecurityGroupRulesOutput]

	CreateTags call[ec2.CreateTagsInput, ec2.CreateTagsOutput]
	DeleteTags call[ec2.DeleteTagsInput, ec2.DeleteTagsOutput]

	GetCallerIdentity call[sts.GetCallerIdentityInput, sts.GetCallerIdentityOutput]
}

// limiter mirrors one of AWS's token buckets.
type limiter struct {
	cfg     sdk.Config
	service string
	own     *budget.Budget
	// shared, if not nil, is a second bucket that all of the service's actions spend from.
	shared *budget.Budget
}

const (
	createBurst = 10
	writeBurst  = 20
	sharedBurst = 40
	// 1/marginShare of each bucket stays unspent, since requests can reach AWS closer together than they were sent.
	marginShare = 5
)

// balancingLimits are the token buckets of one of the two APIs of Elastic Load Balancing.
type balancingLimits struct {
	// line is for the budget of reads, which all requests share. That of heavy, for creates, refills slowest.
	line                          *budget.Line
	reads, heavy, targets, writes limiter
}

// hasWrites reports whether n writes can be sent at once.
func (l balancingLimits) hasWrites(n int) bool {
	return l.writes.own.Remaining() >= writeBurst/marginShare+n && l.reads.own.Remaining() >= sharedBurst/marginShare+n
}

func newClient(cfg sdk.Config, factor int) *client {
	bucket := func(burst int, perSecond float64) *budget.Budget {
		return budget.New(budget.Limit{
			Burst: burst * factor, PerSecond: perSecond * float64(factor), Margin: burst / marginShare,
		}, nil)
	}
	balancing := func() balancingLimits {
		const service = "elasticloadbalancing"
		all := bucket(sharedBurst, 10)
		return balancingLimits{
			line:    budget.NewLine(all),
			reads:   limiter{cfg, service, all, nil},
			heavy:   limiter{cfg, service, bucket(createBurst, 0.2), all},
			targets: limiter{cfg, service, bucket(20, 4), all},
			writes:  limiter{cfg, service, bucket(writeBurst, 3), all},
		}
	}
	limits := balancing()
	reads, heavy, targets, writes := limits.reads, limits.heavy, limits.targets, limits.writes
	var (
		ec2Reads  = limiter{cfg, "ec2", bucket(50, 10), nil}
		ec2Writes = limiter{cfg, "ec2", bucket(50, 5), nil}
		stsCalls  = limiter{cfg, "sts", bucket(50, 10), nil}
	)
	l, e, s := elb.NewFromConfig(cfg), ec2.NewFromConfig(cfg), sts.NewFromConfig(cfg)
	return &client{
		balancingLimits: limits, classic: newClassicClient(cfg, balancing()),

		DescribeLoadBalancers:          bind(reads, "DescribeLoadBalancers", l.DescribeLoadBalancers),
		DescribeLoadBalancerAttributes: bind(reads, "DescribeLoadBalancerAttributes", l.DescribeLoadBalancerAttributes),
		DescribeListeners:              bind(reads, "DescribeListeners", l.DescribeListeners),
		DescribeListenerAttributes:     bind(reads, "DescribeListenerAttributes", l.DescribeListenerAttributes),
		DescribeListenerCertificates:   bind(reads, "DescribeListenerCertificates", l.DescribeListenerCertificates),
		DescribeTargetGroups:           bind(reads, "DescribeTargetGroups", l.DescribeTargetGroups),
		DescribeTargetGroupAttributes:  bind(reads, "DescribeTargetGroupAttributes", l.DescribeTargetGroupAttributes),
		DescribeTargetHealth:           bind(reads, "DescribeTargetHealth", l.DescribeTargetHealth),
		DescribeTags:                   bind(reads, "DescribeTags", l.DescribeTags),
		CreateLoadBalancer:             bind(heavy, "CreateLoadBalancer", l.CreateLoadBalancer),
		SetSubnets:                     bind(heavy, "SetSubnets", l.SetSubnets),
		RegisterTargets:                bind(targets, "RegisterTargets", l.RegisterTargets),
		DeregisterTargets:              bind(targets, "DeregisterTargets", l.DeregisterTargets),
		DeleteLoadBalancer:             bind(writes, "DeleteLoadBalancer", l.DeleteLoadBalancer),
		ModifyLoadBalancerAttributes:   bind(writes, "ModifyLoadBalancerAttributes", l.ModifyLoadBalancerAttributes),
		SetIpAddressType:               bind(writes, "SetIpAddressType", l.SetIpAddressType),
		SetSecurityGroups:              bind(writes, "SetSecurityGroups", l.SetSecurityGroups),
		CreateListener:                 bind(writes, "CreateListener", l.CreateListener),
		ModifyListener:                 bind(writes, "ModifyListener", l.ModifyListener),
		DeleteListener:                 bind(writes, "DeleteListener", l.DeleteListener),
		ModifyListenerAttributes:       bind(writes, "ModifyListenerAttributes", l.ModifyListenerAttributes),
		AddListenerCertificates:        bind(writes, "AddListenerCertificates", l.AddListenerCertificates),
		RemoveListenerCertificates:     bind(writes, "RemoveListenerCertificates", l.RemoveListenerCertificates),
		CreateTargetGroup:              bind(writes, "CreateTargetGroup", l.CreateTargetGroup),
		ModifyTargetGroup:              bind(writes, "ModifyTargetGroup", l.ModifyTargetGroup),
		DeleteTargetGroup:              bind(writes, "DeleteTargetGroup", l.DeleteTargetGroup),
		ModifyTargetGroupAttributes:    bind(writes, "ModifyTargetGroupAttributes", l.ModifyTargetGroupAttributes),
		AddTags:                        bind(writes, "AddTags", l.AddTags),
		RemoveTags:                     bind(writes, "RemoveTags", l.RemoveTags),

		DescribeRegions:           bind(ec2Reads, "DescribeRegions", e.DescribeRegions),
		DescribeVpcs:              bind(ec2Reads, "DescribeVpcs", e.DescribeVpcs),
		DescribeSubnets:           bind(ec2Reads, "DescribeSubnets", e.DescribeSubnets),
		DescribeRouteTables:       bind(ec2Reads, "DescribeRouteTables", e.DescribeRouteTables),
		DescribeAddresses:         bind(ec2Reads, "DescribeAddresses", e.DescribeAddresses),
		DescribeInstances:         bind(ec2Reads, "DescribeInstances", e.DescribeInstances),
		DescribeNetworkInterfaces: bind(ec2Reads, "DescribeNetworkInterfaces", e.DescribeNetworkInterfaces),
		DescribeSecurityGroups:    bind(ec2Reads, "DescribeSecurityGroups", e.DescribeSecurityGroups),
		CreateSecurityGroup:       bind(ec2Writes, "CreateSecurityGroup", e.CreateSecurityGroup),
		DeleteSecurityGroup:       bind(ec2Writes, "DeleteSecurityGroup", e.DeleteSecurityGroup),

		AuthorizeSecurityGroupIngress: bind(ec2Writes, "AuthorizeSecurityGroupIngress",
			e.AuthorizeSecurityGroupIngress),
		RevokeSecurityGroupIngress: bind(ec2Writes, "RevokeSecurityGroupIngress", e.RevokeSecurityGroupIngress),

		UpdateSecurityGroupRuleDescriptionsIngress: bind(ec2Writes, "UpdateSecurityGroupRuleDescriptionsIngress",
			e.UpdateSecurityGroupRuleDescriptionsIngress),

		DescribeSecurityGroupRules: bind(ec2Reads, "DescribeSecurityGroupRules", e.DescribeSecurityGroupRules),
		ModifySecurityGroupRules:   bind(ec2Writes, "ModifySecurityGroupRules", e.ModifySecurityGroupRules),

		CreateTags: bind(ec2Writes, "CreateTags", e.CreateTags),
		DeleteTags: bind(ec2Writes, "DeleteTags", e.DeleteTags),

		GetCallerIdentity: bind(stsCalls, "GetCallerIdentity", s.GetCallerIdentity),
	}
}

type writeGuard struct{}

// withWriteGuard returns a context in which no write is sent unless guard returns nil just before it.
func withWriteGuard(ctx context.Context, guard func(context.Context) error) context.Context {
	return context.WithValue(ctx, writeGuard{}, guard)
}

func bind[I, O, Options any](
	l limiter, name string, send func(context.Context, *I, ...func(*Options)) (*O, error),
) call[I, O] {
	writes := !strings.HasPrefix(name, "Describe") && !strings.HasPrefix(name, "Get")
	return func(ctx context.Context, in *I) (*O, error) {
		if err := fetchCredentials(ctx, l.cfg); err != nil {
			return nil, err
		}
		if guard, ok := ctx.Value(writeGuard{}).(func(context.Context) error); ok && writes {
			if err := guard(ctx); err != nil {
				return nil, err
			}
		}
		if err := l.take(); err != nil {
			return nil, err
		}
		out, err := send(ctx, in)
		if err == nil {
			return out, nil
		}
		e := classify(l.service+":"+name, l.cfg.Region, err)
		if e.Kind == providers.KindThrottled {
			// AWS throttled a request within our budget, so another client uses the account's rate limit too.
			l.own.Pause(e.After)
		}
		return nil, e
	}
}

func (l limiter) take() error {
	var err error
	if l.shared != nil {
		_, err = l.shared.Take(budget.Urgent)
	}
	if err == nil {
		_, err = l.own.Take(budget.Urgent)
	}
	if e := providers.AsError(err); e != nil {
		// Wait at least a second. With only one new token, the next call would spend it on repeating its reads.
		return providers.Throttled(max(e.After, budget.AskEvery))
	}
	return nil
}

const (
	// pageSize is the most that a page of balancers or target groups can hold.
	pageSize = 400
	// maxPages stops a listing whose tokens never end.
	maxPages = 1000
)

// pages joins the pages of a listing. fetch gets a page's token, nil at first,
// and returns the next one.
func pages[T any](fetch func(token *string) ([]T, *string, error)) ([]T, error) {
	var all [][]T
	var token *string
	for range maxPages {
		items, next, err := fetch(token)
		if err != nil {
			return nil, err
		}
		all = append(all, items)
		if token = next; value(token) == "" {
			return slices.Concat(all...), nil
		}
	}
	return nil, providers.Retry(nil, "a listing did not end within %d pages", maxPages)
}
