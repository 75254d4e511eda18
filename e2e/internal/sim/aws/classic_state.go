package aws

import (
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// ClassicBalancer is a Classic Load Balancer. Its ID is its name. Its nodes, which have its
// addresses, are the interfaces whose Classic field is its DNSName. They follow Subnets and
// Groups, so [Region.Edit] may change those, or remove the balancer.
type ClassicBalancer struct {
	Resource
	DNSName, VPC, Scheme string
	Subnets, Groups      []string
	Listeners            []*ClassicListener
	Check                ClassicCheck
	Attributes           ClassicAttributes
	Policies             []*Policy
	// BackendPolicies names the policies of each instance port. They outlive the port's listener.
	BackendPolicies map[int][]string
	Instances       []*ClassicInstance
	// Provisioned is when it becomes Active, unless an ActionHangs fault delays that.
	Provisioned time.Time
	// Active means that its name resolves and its nodes serve. The API does not show this.
	Active bool

	hang <-chan struct{}
}

// ClassicListener is a port of a Classic balancer.
type ClassicListener struct {
	ClassicPort
	Policies []string
}

// ClassicPort must be the same for a repeated CreateLoadBalancerListeners to succeed.
type ClassicPort struct {
	// Protocol and InstanceProtocol are TCP, SSL, HTTP or HTTPS.
	Protocol, InstanceProtocol string
	Port, InstancePort         int
	Certificate                string
}

// ClassicCheck is the one health check of a Classic balancer. Times are in seconds.
type ClassicCheck struct {
	// Target is written as in the API: TCP:30080, or HTTP:30080/healthz.
	Target                                string
	Interval, Timeout, Healthy, Unhealthy int
}

// ClassicAttributes are a Classic balancer's attributes. Times are in seconds.
type ClassicAttributes struct {
	CrossZone, Draining       bool
	DrainTimeout, IdleTimeout int
	AccessLog                 AccessLog
	DesyncMitigation          string
}

// AccessLog says where a Classic balancer's logs go. The interval is in minutes.
type AccessLog struct {
	Enabled        bool
	Bucket, Prefix string
	Interval       int
}

// Policy is a named setting of a Classic balancer, for its listeners or its instance ports.
type Policy struct {
	Name, Type string
	Attributes Attributes
}

// ClassicInstance is an instance that is registered with a Classic balancer.
type ClassicInstance struct {
	ID string
	// Registered is when health checks begin, unless an ActionHangs fault delays that.
	Registered time.Time
	// Drained is when a deregistered instance loses its connections.
	Drained time.Time
	Health  InstanceHealth

	hang    <-chan struct{}
	checked bool
}

// InstanceHealth is what DescribeInstanceHealth says.
type InstanceHealth struct{ State, Reason, Description string }

func (lb *ClassicBalancer) listenerOn(port int) *ClassicListener {
	return lists.Find(lb.Listeners, func(l *ClassicListener) bool { return l.Port == port })
}

func (lb *ClassicBalancer) policy(name string) *Policy {
	return lists.Find(lb.Policies, func(p *Policy) bool { return p.Name == name })
}

func (lb *ClassicBalancer) instance(id string) *ClassicInstance {
	return lists.Find(lb.Instances, func(i *ClassicInstance) bool { return i.ID == id })
}

// registered leaves out the instances that are draining.
func (lb *ClassicBalancer) registered() []*ClassicInstance {
	return lists.Filter(lb.Instances, func(i *ClassicInstance) bool { return i.Drained.IsZero() })
}

// proxyVersion is the version of the PROXY header that an instance port gets, or 0.
func (lb *ClassicBalancer) proxyVersion(port int) int {
	if slices.ContainsFunc(lb.Policies, func(p *Policy) bool {
		return p.Attributes[proxyAttribute] == "true" && slices.Contains(lb.BackendPolicies[port], p.Name)
	}) {
		return 1
	}
	return 0
}

func (s *State) enabledZones(lb *ClassicBalancer) []string {
	return lists.Map(lb.Subnets, func(id string) string { return byID(s.Subnets, id).Zone })
}

// nodesOf returns the interfaces on which a balancer serves, those that are retiring included.
func (s *State) nodesOf(lb *ClassicBalancer) []*Interface {
	return lists.Filter(s.Interfaces, func(eni *Interface) bool {
		return eni.Classic == lb.DNSName && eni.Gone.IsZero()
	})
}

func (s *State) currentNodes(lb *ClassicBalancer) []*Interface {
	return lists.Filter(s.nodesOf(lb), func(eni *Interface) bool { return eni.Retired.IsZero() })
}

// front is where clients reach a node of a Classic balancer.
func (eni *Interface) front() netip.Addr {
	if eni.PublicIP.IsValid() {
		return eni.PublicIP
	}
	return eni.PrivateIP
}
