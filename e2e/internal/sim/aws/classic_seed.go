package aws

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Legacy describes a Service for which cloud-provider-aws made a Classic balancer.
type Legacy struct {
	Namespace, Name, UID string
	// Cluster is the id in its cluster tag. It defaults to Options.ClusterName, or else "kubernetes".
	Cluster string
	Ports   []LegacyPort
	// HealthCheckNodePort is set under the traffic policy Local.
	HealthCheckNodePort int
	// SourceRanges defaults to 0.0.0.0/0.
	SourceRanges []netip.Prefix

	// The rest are its annotations: internal, proxy-protocol, ssl-cert, backend-protocol,
	// ssl-negotiation-policy, security-groups, extra-security-groups and additional-resource-tags.
	Internal, Proxy                         bool
	Certificate, BackendProtocol, SSLPolicy string
	Groups, ExtraGroups                     []string
	Tags                                    Tags
}

// LegacyPort is a port of a [Legacy] Service.
type LegacyPort struct{ Port, NodePort int }

// AddLegacyClassic makes a Classic balancer as cloud-provider-aws does, with its security group and
// the rule in the nodes' group, and returns its name. It is in every zone of the default VPC, has
// all of that VPC's running instances, and is active at once.
func (r Region) AddLegacyClassic(l Legacy) string {
	name := "a" + strings.ReplaceAll(l.UID, "-", "")
	name = name[:min(len(name), 32)]
	return seed(r, func(c *call) string {
		tags := Tags{}
		maps.Copy(tags, l.Tags)
		tags["kubernetes.io/cluster/"+cmp.Or(l.Cluster, c.cloud.cluster, "kubernetes")] = "owned"
		groups := l.Groups
		if len(groups) == 0 {
			groups = []string{c.addLegacyGroup(name, l, tags)}
		}
		tags["kubernetes.io/service-name"] = l.Namespace + "/" + l.Name
		lb := c.seedClassic(name, l, slices.Concat(groups, l.ExtraGroups), tags)
		l.addPolicies(lb)
		lb.Check = ClassicCheck{Target: l.checkTarget(), Interval: 10, Timeout: 5, Healthy: 2, Unhealthy: 6}
		nodes, rule := byID(c.SecurityGroups, c.network().NodeGroup), allFrom(groups[0])
		if !slices.ContainsFunc(nodes.ingress(), func(r *Rule) bool { return r.Permission == rule }) {
			c.addRule(nodes, rule)
		}
		for _, i := range c.Instances {
			if i.VPC == lb.VPC && i.State == instanceRunning {
				lb.Instances = append(lb.Instances, &ClassicInstance{ID: i.ID, checked: true})
			}
		}
		return name
	})
}

// AddClassic makes someone else's Classic balancer: public, active, with one TCP listener, a
// security group named after it, and no instance.
func (r Region) AddClassic(name string, tags Tags) {
	seed(r, func(c *call) *ClassicBalancer {
		group := c.newSecurityGroup(c.network().VPC, name, name, nil)
		return c.seedClassic(name, Legacy{Ports: []LegacyPort{{80, 80}}}, []string{group.ID}, tags)
	})
}

func (c *call) addLegacyGroup(name string, l Legacy, tags Tags) string {
	g := c.newSecurityGroup(c.network().VPC, "k8s-elb-"+name,
		fmt.Sprintf("Security group for Kubernetes ELB %s (%s/%s)", name, l.Namespace, l.Name), tags)
	if len(l.SourceRanges) == 0 {
		l.SourceRanges = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}
	}
	for _, cidr := range l.SourceRanges {
		for _, p := range l.Ports {
			c.addRule(g, Permission{Protocol: "tcp", FromPort: p.Port, ToPort: p.Port, CIDR: cidr})
		}
		// ICMP "fragmentation needed", for path MTU discovery.
		c.addRule(g, Permission{Protocol: "icmp", FromPort: 3, ToPort: 4, CIDR: cidr})
	}
	return g.ID
}

func (c *call) seedClassic(name string, l Legacy, groups []string, tags Tags) *ClassicBalancer {
	scheme, subnets := schemePublic, c.network().Public
	if l.Internal {
		scheme, subnets = schemeInternal, c.network().Private
	}
	params := []string{"LoadBalancerName=" + name, "Scheme=" + scheme}
	for i, zone := range slices.Sorted(maps.Keys(subnets)) {
		params = append(params, fmt.Sprintf("Subnets.member.%d=%s", i+1, subnets[zone]))
	}
	for i, id := range groups {
		params = append(params, fmt.Sprintf("SecurityGroups.member.%d=%s", i+1, id))
	}
	front, back := l.protocols()
	for i, p := range l.Ports {
		at := fmt.Sprintf("Listeners.member.%d.", i+1)
		params = append(params, at+"Protocol="+front, at+"InstanceProtocol="+back, at+"SSLCertificateId="+l.Certificate,
			fmt.Sprint(at, "LoadBalancerPort=", p.Port), fmt.Sprint(at, "InstancePort=", p.NodePort))
	}
	if _, err := c.do("ClassicCreateLoadBalancer", params); err != nil {
		panic("aws simulator: " + err.Error())
	}
	lb := byID(c.ClassicBalancers, name)
	maps.Copy(lb.Tags, tags)
	return lb
}

func (l Legacy) protocols() (front, back string) {
	switch back = l.BackendProtocol; {
	case l.Certificate == "" && back == "http":
		return back, back
	case l.Certificate == "":
		return "tcp", "tcp"
	case back == "http" || back == "https":
		return "https", back
	}
	return "ssl", cmp.Or(back, "tcp")
}

func (l Legacy) checkTarget() string {
	switch {
	case l.HealthCheckNodePort != 0:
		return fmt.Sprintf("HTTP:%d/healthz", l.HealthCheckNodePort)
	case isSecure(strings.ToUpper(l.BackendProtocol)):
		return fmt.Sprintf("SSL:%d", l.Ports[0].NodePort)
	}
	return fmt.Sprintf("TCP:%d", l.Ports[0].NodePort)
}

func (l Legacy) addPolicies(lb *ClassicBalancer) {
	if l.Proxy {
		const name = "k8s-proxyprotocol-enabled"
		lb.Policies = append(lb.Policies, &Policy{name, proxyPolicyType, Attributes{proxyAttribute: "true"}})
		lb.BackendPolicies = map[int][]string{}
		for _, p := range l.Ports {
			lb.BackendPolicies[p.NodePort] = []string{name}
		}
	}
	if l.SSLPolicy != "" {
		name := "k8s-SSLNegotiationPolicy-" + l.SSLPolicy
		lb.Policies = append(lb.Policies, &Policy{name, sslPolicyType, Attributes{referenceAttribute: l.SSLPolicy}})
		for _, listener := range lb.Listeners {
			if isSecure(listener.Protocol) {
				listener.Policies = []string{name}
			}
		}
	}
}
