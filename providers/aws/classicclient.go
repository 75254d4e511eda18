package aws

import (
	sdk "github.com/aws/aws-sdk-go-v2/aws"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
)

// classicClient is to Classic Load Balancers what client is to NLBs. Their API has token buckets of its own.
type classicClient struct {
	balancingLimits

	DescribeAccountLimits  call[clb.DescribeAccountLimitsInput, clb.DescribeAccountLimitsOutput]
	DescribeInstanceHealth call[clb.DescribeInstanceHealthInput, clb.DescribeInstanceHealthOutput]
	DescribeLoadBalancers  call[clb.DescribeLoadBalancersInput, clb.DescribeLoadBalancersOutput]
	DescribeTags           call[clb.DescribeTagsInput, clb.DescribeTagsOutput]
	AddTags                call[clb.AddTagsInput, clb.AddTagsOutput]
	RemoveTags             call[clb.RemoveTagsInput, clb.RemoveTagsOutput]
	CreateLoadBalancer     call[clb.CreateLoadBalancerInput, clb.CreateLoadBalancerOutput]
	DeleteLoadBalancer     call[clb.DeleteLoadBalancerInput, clb.DeleteLoadBalancerOutput]
	ConfigureHealthCheck   call[clb.ConfigureHealthCheckInput, clb.ConfigureHealthCheckOutput]

	ModifyLoadBalancerAttributes  call[clb.ModifyLoadBalancerAttributesInput, clb.ModifyLoadBalancerAttributesOutput]
	AttachLoadBalancerToSubnets   call[clb.AttachLoadBalancerToSubnetsInput, clb.AttachLoadBalancerToSubnetsOutput]
	DetachLoadBalancerFromSubnets call[clb.DetachLoadBalancerFromSubnetsInput, clb.DetachLoadBalancerFromSubnetsOutput]
	CreateLoadBalancerListeners   call[clb.CreateLoadBalancerListenersInput, clb.CreateLoadBalancerListenersOutput]
	DeleteLoadBalancerListeners   call[clb.DeleteLoadBalancerListenersInput, clb.DeleteLoadBalancerListenersOutput]
	CreateLoadBalancerPolicy      call[clb.CreateLoadBalancerPolicyInput, clb.CreateLoadBalancerPolicyOutput]

	DescribeLoadBalancerAttributes call[
		clb.DescribeLoadBalancerAttributesInput, clb.DescribeLoadBalancerAttributesOutput,
	]
	ApplySecurityGroupsToLoadBalancer call[
		clb.ApplySecurityGroupsToLoadBalancerInput, clb.ApplySecurityGroupsToLoadBalancerOutput,
	]
	SetLoadBalancerListenerSSLCertificate call[
		clb.SetLoadBalancerListenerSSLCertificateInput, clb.SetLoadBalancerListenerSSLCertificateOutput,
	]
	SetLoadBalancerPoliciesOfListener call[
		clb.SetLoadBalancerPoliciesOfListenerInput, clb.SetLoadBalancerPoliciesOfListenerOutput,
	]
	SetLoadBalancerPoliciesForBackendServer call[
		clb.SetLoadBalancerPoliciesForBackendServerInput, clb.SetLoadBalancerPoliciesForBackendServerOutput,
	]
	RegisterInstancesWithLoadBalancer call[
		clb.RegisterInstancesWithLoadBalancerInput, clb.RegisterInstancesWithLoadBalancerOutput,
	]
	DeregisterInstancesFromLoadBalancer call[
		clb.DeregisterInstancesFromLoadBalancerInput, clb.DeregisterInstancesFromLoadBalancerOutput,
	]
}

func newClassicClient(cfg sdk.Config, l balancingLimits) *classicClient {
	c := clb.NewFromConfig(cfg)
	return &classicClient{
		balancingLimits: l,

		DescribeAccountLimits:  bind(l.reads, "DescribeAccountLimits", c.DescribeAccountLimits),
		DescribeInstanceHealth: bind(l.reads, "DescribeInstanceHealth", c.DescribeInstanceHealth),
		DescribeLoadBalancers:  bind(l.reads, "DescribeLoadBalancers", c.DescribeLoadBalancers),
		DescribeTags:           bind(l.reads, "DescribeTags", c.DescribeTags),
		AddTags:                bind(l.writes, "AddTags", c.AddTags),
		RemoveTags:             bind(l.writes, "RemoveTags", c.RemoveTags),
		CreateLoadBalancer:     bind(l.heavy, "CreateLoadBalancer", c.CreateLoadBalancer),
		DeleteLoadBalancer:     bind(l.writes, "DeleteLoadBalancer", c.DeleteLoadBalancer),
		ConfigureHealthCheck:   bind(l.writes, "ConfigureHealthCheck", c.ConfigureHealthCheck),

		ModifyLoadBalancerAttributes:  bind(l.writes, "ModifyLoadBalancerAttributes", c.ModifyLoadBalancerAttributes),
		AttachLoadBalancerToSubnets:   bind(l.heavy, "AttachLoadBalancerToSubnets", c.AttachLoadBalancerToSubnets),
		DetachLoadBalancerFromSubnets: bind(l.heavy, "DetachLoadBalancerFromSubnets", c.DetachLoadBalancerFromSubnets),
		CreateLoadBalancerListeners:   bind(l.writes, "CreateLoadBalancerListeners", c.CreateLoadBalancerListeners),
		DeleteLoadBalancerListeners:   bind(l.writes, "DeleteLoadBalancerListeners", c.DeleteLoadBalancerListeners),
		CreateLoadBalancerPolicy:      bind(l.writes, "CreateLoadBalancerPolicy", c.CreateLoadBalancerPolicy),

		DescribeLoadBalancerAttributes: bind(l.reads, "DescribeLoadBalancerAttributes",
			c.DescribeLoadBalancerAttributes),
		ApplySecurityGroupsToLoadBalancer: bind(l.writes, "ApplySecurityGroupsToLoadBalancer",
			c.ApplySecurityGroupsToLoadBalancer),
		SetLoadBalancerListenerSSLCertificate: bind(l.writes, "SetLoadBalancerListenerSSLCertificate",
			c.SetLoadBalancerListenerSSLCertificate),
		SetLoadBalancerPoliciesOfListener: bind(l.writes, "SetLoadBalancerPoliciesOfListener",
			c.SetLoadBalancerPoliciesOfListener),
		SetLoadBalancerPoliciesForBackendServer: bind(l.writes, "SetLoadBalancerPoliciesForBackendServer",
			c.SetLoadBalancerPoliciesForBackendServer),
		RegisterInstancesWithLoadBalancer: bind(l.targets, "RegisterInstancesWithLoadBalancer",
			c.RegisterInstancesWithLoadBalancer),
		DeregisterInstancesFromLoadBalancer: bind(l.targets, "DeregisterInstancesFromLoadBalancer",
			c.DeregisterInstancesFromLoadBalancer),
	}
}
