package aws

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	proxyPolicyType    = "ProxyProtocolPolicyType"
	proxyAttribute     = "ProxyProtocol"
	sslPolicyType      = "SSLNegotiationPolicyType"
	referenceAttribute = "Reference-Security-Policy"
	defaultSSLPolicy   = "ELBSecurityPolicy-2016-08"
	policiesPerClassic = 98
)

var (
	policyName = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
	// classicSSLPolicies gives the oldest TLS version that each predefined policy allows. None has TLS 1.3.
	classicSSLPolicies = map[string]string{
		defaultSSLPolicy: "1", "ELBSecurityPolicy-TLS-1-1-2017-01": "1.1", "ELBSecurityPolicy-TLS-1-2-2017-01": "1.2",
		"ELBSecurityPolicy-2015-05": "1", "ELBSecurityPolicy-2015-03": "1", "ELBSecurityPolicy-2015-02": "1",
		"ELBSecurityPolicy-2014-10": "1", "ELBSecurityPolicy-2014-01": "1", "ELBSecurityPolicy-2011-08": "1",
	}
)

func predefinedPolicy(name string) *Policy {
	return &Policy{Name: name, Type: sslPolicyType, Attributes: Attributes{referenceAttribute: name}}
}

func (c *call) parsePolicy() (*Policy, error) {
	p := &Policy{Name: c.str("PolicyName"), Type: c.str("PolicyTypeName"), Attributes: Attributes{}}
	for _, a := range c.list("PolicyAttributes") {
		p.Attributes[a.str("AttributeName")] = a.str("AttributeValue")
	}
	switch {
	case !policyName.MatchString(p.Name):
		return nil, validation("The policy name '%s' must consist of letters, digits and hyphens", p.Name)
	case p.Type != proxyPolicyType && p.Type != sslPolicyType:
		return nil, refuse("PolicyTypeNotFound", "The policy type is '%s'; only %s and %s are simulated",
			p.Type, proxyPolicyType, sslPolicyType)
	case len(p.Attributes) != 1:
		return nil, conflict("Policy %s must have one attribute, %s or %s", p.Name, proxyAttribute, referenceAttribute)
	case p.Type == proxyPolicyType && !boolean(false).allows(p.Attributes[proxyAttribute]):
		return nil, conflict("The attribute %s must be true or false", proxyAttribute)
	case p.Type == sslPolicyType && classicSSLPolicies[p.Attributes[referenceAttribute]] == "":
		return nil, conflict("The referenced security policy '%s' is not valid", p.Attributes[referenceAttribute])
	}
	return p, nil
}

func createPolicy(c *call, lb *ClassicBalancer) (fields, error) {
	p, err := c.parsePolicy()
	if err != nil {
		return nil, err
	}
	switch old := lb.policy(p.Name); {
	case old != nil && (c.cloud.guesses.ClassicRefusesRepeats || !maps.Equal(old.Attributes, p.Attributes)):
		return nil, refuse("DuplicatePolicyName", "Policy %s already exists for this load balancer", p.Name)
	case old != nil:
	case len(lb.Policies) >= policiesPerClassic:
		return nil, refuse("TooManyPolicies", "The quota for the number of policies has been reached")
	default:
		lb.Policies = append(lb.Policies, p)
	}
	return nil, nil
}

func deletePolicy(c *call, lb *ClassicBalancer) (fields, error) {
	name := c.str("PolicyName")
	inUse := slices.AppendSeq(lists.Map(lb.Listeners, func(l *ClassicListener) []string { return l.Policies }),
		maps.Values(lb.BackendPolicies))
	if slices.Contains(slices.Concat(inUse...), name) {
		return nil, conflict("You cannot delete policy %s while it is enabled", name)
	}
	lb.Policies = lists.Without(lb.Policies, lb.policy(name))
	return nil, c.require("PolicyName")
}

// namedPolicies finds the policies that the request names; all must exist.
func (c *call) namedPolicies(lb *ClassicBalancer) ([]*Policy, error) {
	return lists.TryMap(c.strs("PolicyNames"), func(name string) (*Policy, error) {
		if p := lb.policy(name); p != nil {
			return p, nil
		}
		return nil, refuse("PolicyNotFound", "There is no policy with name %s", name)
	})
}

// describePolicies describes the predefined policies if the request names no balancer.
func describePolicies(c *call) (_ fields, err error) {
	lb := &ClassicBalancer{Policies: lists.Map(slices.Sorted(maps.Keys(classicSSLPolicies)), predefinedPolicy)}
	if c.has("LoadBalancerName") {
		if lb, err = c.classic(c.str("LoadBalancerName")); err != nil {
			return nil, err
		}
	}
	list, err := c.namedPolicies(lb)
	if len(list) == 0 {
		list = lb.Policies
	}
	return fields{members("PolicyDescriptions", list, (*Policy).render)}, err
}

// render adds the protocol versions that a referenced policy implies. AWS adds its ciphers too.
func (p *Policy) render() fields {
	all := Attributes{}
	if oldest := classicSSLPolicies[p.Attributes[referenceAttribute]]; oldest != "" {
		for _, version := range []string{"1", "1.1", "1.2"} {
			all["Protocol-TLSv"+version] = strconv.FormatBool(version >= oldest)
		}
	}
	maps.Copy(all, p.Attributes)
	return fields{
		text("PolicyName", p.Name), text("PolicyTypeName", p.Type),
		members("PolicyAttributeDescriptions", slices.Sorted(maps.Keys(all)), func(name string) fields {
			return fields{text("AttributeName", name), text("AttributeValue", all[name])}
		}),
	}
}

// checkPolicies checks that the request names at most one policy, and that it has the type.
func (c *call) checkPolicies(lb *ClassicBalancer, policyType string) error {
	list, err := c.namedPolicies(lb)
	if len(list) > 1 || len(list) == 1 && list[0].Type != policyType {
		return conflict("Only one policy, of type %s, can be enabled here", policyType)
	}
	return cmp.Or(c.require("PolicyNames"), err)
}

func setListenerPolicies(c *call, lb *ClassicBalancer, l *ClassicListener) error {
	if err := c.checkPolicies(lb, sslPolicyType); err != nil {
		return err
	}
	names := c.strs("PolicyNames")
	if len(names) > 0 && !isSecure(l.Protocol) {
		return conflict("%s can be enabled only for SSL and HTTPS listeners", sslPolicyType)
	}
	l.Policies = names
	return nil
}

func setBackendPolicies(c *call, lb *ClassicBalancer) (fields, error) {
	port, err := c.port("InstancePort")
	if err := cmp.Or(err, c.checkPolicies(lb, proxyPolicyType)); err != nil {
		return nil, err
	}
	if lb.BackendPolicies == nil {
		lb.BackendPolicies = map[int][]string{}
	}
	if lb.BackendPolicies[port] = c.strs("PolicyNames"); len(lb.BackendPolicies[port]) == 0 {
		delete(lb.BackendPolicies, port)
	}
	return nil, nil
}
