package aws

import "strings"

// service is an AWS service, by the name it has in a SigV4 signature.
type service string

const (
	serviceELB service = "elasticloadbalancing"
	serviceEC2 service = "ec2"
	serviceSTS service = "sts"
	// serviceClassic is ELB's first API. Its requests are signed as serviceELB, and differ in their version.
	serviceClassic service = "classic"
)

// handler runs an action. It changes nothing unless it succeeds.
type handler func(*call) (fields, error)

type api struct {
	version, namespace string
	// actions are keyed by operation: the action's name, after "Classic" in that API.
	actions map[string]handler
}

var apis = map[service]api{
	serviceELB: {"2015-12-01", "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/", map[string]handler{
		"CreateLoadBalancer":             createLoadBalancer,
		"DeleteLoadBalancer":             deleteLoadBalancer,
		"DescribeLoadBalancers":          describeLoadBalancers,
		"DescribeLoadBalancerAttributes": onBalancer(describeBalancerAttributes),
		"ModifyLoadBalancerAttributes":   onBalancer(modifyBalancerAttributes),
		"DescribeCapacityReservation":    onBalancer(describeCapacity),
		"ModifyCapacityReservation":      onBalancer(modifyCapacity),
		"SetIpAddressType":               onBalancer(setIPAddressType),
		"SetSecurityGroups":              onBalancer(setSecurityGroups),
		"SetSubnets":                     onBalancer(setSubnets),
		"CreateTargetGroup":              createTargetGroup,
		"DeleteTargetGroup":              deleteTargetGroup,
		"DescribeTargetGroups":           describeTargetGroups,
		"ModifyTargetGroup":              onGroup(modifyTargetGroup),
		"DescribeTargetGroupAttributes":  onGroup(describeGroupAttributes),
		"ModifyTargetGroupAttributes":    onGroup(modifyGroupAttributes),
		"RegisterTargets":                onGroup(registerTargets),
		"DeregisterTargets":              onGroup(deregisterTargets),
		"DescribeTargetHealth":           onGroup(describeTargetHealth),
		"CreateListener":                 onBalancer(createListener),
		"DeleteListener":                 onListener(deleteListener),
		"DescribeListeners":              describeListeners,
		"ModifyListener":                 onListener(modifyListener),
		"DescribeListenerAttributes":     onListener(describeListenerAttributes),
		"ModifyListenerAttributes":       onListener(modifyListenerAttributes),
		"DescribeListenerCertificates":   onListener(describeListenerCertificates),
		"AddListenerCertificates":        onListener(addListenerCertificates),
		"RemoveListenerCertificates":     onListener(removeListenerCertificates),
		"AddTags":                        addTags,
		"RemoveTags":                     removeTags,
		"DescribeTags":                   describeTags,
		"DescribeAccountLimits":          describeAccountLimits,
		"DescribeSSLPolicies":            describeSSLPolicies,
	}},
	serviceClassic: {"2012-06-01", "http://elasticloadbalancing.amazonaws.com/doc/2012-06-01/", map[string]handler{
		"ClassicCreateLoadBalancer":                      createClassic,
		"ClassicDeleteLoadBalancer":                      deleteClassic,
		"ClassicDescribeLoadBalancers":                   describeClassics,
		"ClassicAttachLoadBalancerToSubnets":             onClassic(attachSubnets),
		"ClassicDetachLoadBalancerFromSubnets":           onClassic(detachSubnets),
		"ClassicApplySecurityGroupsToLoadBalancer":       onClassic(applySecurityGroups),
		"ClassicDescribeLoadBalancerAttributes":          onClassic(describeClassicAttributes),
		"ClassicModifyLoadBalancerAttributes":            onClassic(modifyClassicAttributes),
		"ClassicCreateLoadBalancerListeners":             onClassic(createClassicListeners),
		"ClassicDeleteLoadBalancerListeners":             onClassic(deleteClassicListeners),
		"ClassicSetLoadBalancerListenerSSLCertificate":   onClassicListener(setListenerCertificate),
		"ClassicCreateLoadBalancerPolicy":                onClassic(createPolicy),
		"ClassicDeleteLoadBalancerPolicy":                onClassic(deletePolicy),
		"ClassicDescribeLoadBalancerPolicies":            describePolicies,
		"ClassicSetLoadBalancerPoliciesOfListener":       onClassicListener(setListenerPolicies),
		"ClassicSetLoadBalancerPoliciesForBackendServer": onClassic(setBackendPolicies),
		"ClassicConfigureHealthCheck":                    onClassic(configureHealthCheck),
		"ClassicRegisterInstancesWithLoadBalancer":       onClassic(registerInstances),
		"ClassicDeregisterInstancesFromLoadBalancer":     onClassic(deregisterInstances),
		"ClassicDescribeInstanceHealth":                  onClassic(describeInstanceHealth),
		"ClassicAddTags":                                 onTagged(addClassicTags),
		"ClassicRemoveTags":                              onTagged(removeClassicTags),
		"ClassicDescribeTags":                            describeClassicTags,
		"ClassicDescribeAccountLimits":                   describeClassicLimits,
	}},
	serviceEC2: {"2016-11-15", "http://ec2.amazonaws.com/doc/2016-11-15/", map[string]handler{
		"DescribeAccountAttributes":                  describeAccountAttributes,
		"DescribeAvailabilityZones":                  describeAvailabilityZones,
		"DescribeRegions":                            describeRegions,
		"DescribeVpcs":                               describeVPCs,
		"DescribeSubnets":                            describeSubnets,
		"DescribeRouteTables":                        describeRouteTables,
		"DescribeInternetGateways":                   describeInternetGateways,
		"DescribeManagedPrefixLists":                 describePrefixLists,
		"DescribeInstances":                          describeInstances,
		"DescribeNetworkInterfaces":                  describeInterfaces,
		"DescribeAddresses":                          describeAddresses,
		"ReleaseAddress":                             on("AllocationId", (*call).elasticIP, releaseAddress),
		"CreateSecurityGroup":                        createSecurityGroup,
		"DeleteSecurityGroup":                        onSecurityGroup(deleteSecurityGroup),
		"DescribeSecurityGroups":                     describeSecurityGroups,
		"GetSecurityGroupsForVpc":                    on("VpcId", (*call).vpc, getSecurityGroupsForVPC),
		"DescribeSecurityGroupRules":                 describeRules,
		"AuthorizeSecurityGroupIngress":              onSecurityGroup(authorizeIngress),
		"ModifySecurityGroupRules":                   onSecurityGroup(modifyRules),
		"RevokeSecurityGroupIngress":                 onSecurityGroup(revokeIngress),
		"UpdateSecurityGroupRuleDescriptionsIngress": onSecurityGroup(updateRuleDescriptions),
		"CreateTags":                                 createTags,
		"DeleteTags":                                 deleteTags,
	}},
	serviceSTS: {"2011-06-15", "https://sts.amazonaws.com/doc/2011-06-15/", map[string]handler{
		"GetCallerIdentity": getCallerIdentity,
		"AssumeRole":        assumeRole,
	}},
}

// writes reports whether an action changes resources.
func writes(action string) bool {
	return !strings.HasPrefix(action, "Describe") && !strings.HasPrefix(action, "Get") && action != "AssumeRole"
}
