package aws

import (
	"crypto/tls"
	"net/netip"
	"time"
)

// State is all that one account has in one region, each list oldest first.
type State struct {
	VPCs           []*VPC
	Subnets        []*Subnet
	RouteTables    []*RouteTable
	SecurityGroups []*SecurityGroup
	PrefixLists    []*PrefixList
	Instances      []*Instance
	Interfaces     []*Interface
	ElasticIPs     []*ElasticIP
	Certificates   []*Certificate
	LoadBalancers  []*LoadBalancer
	TargetGroups   []*TargetGroup
	Listeners      []*Listener

	ClassicBalancers []*ClassicBalancer
}

// Tags are a resource's tags.
type Tags map[string]string

// Resource is what every resource has.
type Resource struct {
	// ID is the EC2 id, the name of a Classic balancer, or else the ARN.
	ID   string
	Tags Tags
	// Serial orders resources by creation; page markers are made of it.
	Serial  int
	Created time.Time
	// Visible is when eventual consistency stops hiding the resource.
	Visible time.Time
	// Seeded is true if a test or the sandbox created the resource, and false if an API client did.
	Seeded bool
}

func (r *Resource) resource() *Resource { return r }

type resource interface{ resource() *Resource }

// VPC is a network.
type VPC struct {
	Resource
	CIDRs []netip.Prefix
	IPv6  netip.Prefix
	// Gateway is the id of its internet gateway, if it has one.
	Gateway string
}

// Subnet is part of a VPC in one zone.
type Subnet struct {
	Resource
	VPC, Zone  string
	CIDR, IPv6 netip.Prefix
	// Occupied counts addresses held by things that are not simulated.
	Occupied int
}

// RouteTable applies to the listed subnets and, if Main, to every subnet that no table lists.
type RouteTable struct {
	Resource
	VPC     string
	Main    bool
	Subnets []string
	// Gateway is the internet gateway of its default route, if any.
	Gateway string
}

// SecurityGroup is a firewall. Like a new one in AWS, it lets everything out.
type SecurityGroup struct {
	Resource
	VPC, Name, Description string
	Rules                  []*Rule
}

// Rule is one rule of a security group.
type Rule struct {
	Resource
	Permission
	Egress      bool
	Description string
}

// Permission is what a rule admits. It has one of CIDR, Group and PrefixList.
type Permission struct {
	// Protocol is tcp, udp, icmp, icmpv6, a number, or -1 for all.
	Protocol          string
	FromPort, ToPort  int
	CIDR              netip.Prefix
	Group, PrefixList string
}

// PrefixList is a managed list of ranges of one family.
type PrefixList struct {
	Resource
	Name    string
	Entries []netip.Prefix
}

// Instance is a server.
type Instance struct {
	Resource
	VPC, Subnet, Zone string
	// State is running, stopped, terminated or another EC2 state name.
	State string
	// Hidden is set for an instance that AWS manages, in an account that hides those. It and its ENIs are listed only
	// on request.
	Hidden bool

	interfaces []*Interface
}

// Interface is an ENI, of an instance or of one zone of a load balancer.
type Interface struct {
	Resource
	VPC, Subnet, Zone, Description string
	Instance                       string
	DeviceIndex                    int
	LoadBalancer                   string
	Groups                         []string
	PrivateIP, PublicIP            netip.Addr
	// Allocation is the Elastic IP that PublicIP comes from, if any.
	Allocation string
	// Addresses holds the secondary IPv4 addresses and all IPv6 ones.
	Addresses []netip.Addr
	// Gone is when the interface of a removed zone disappears.
	Gone time.Time
	// Regrouped is when it gets its load balancer's new security groups.
	Regrouped time.Time
	// Classic is the DNS name of the Classic balancer that it is a node of, if any.
	Classic string
	// Retired is when a node that has left that name stops serving.
	Retired time.Time

	// allocated are the addresses to give back to the network.
	allocated []netip.Addr
}

// ElasticIP is a reserved public address.
type ElasticIP struct {
	Resource
	IP netip.Addr
	// Interface is the ENI that holds it.
	Interface string
	// BusyUntil is when the address can be used again after a load balancer released it.
	BusyUntil time.Time
}

// Certificate is an ACM certificate.
type Certificate struct {
	Resource
	CertPEM []byte

	pair tls.Certificate
}

// Attributes are the attributes of an ELB resource, defaults included.
type Attributes map[string]string

// LoadBalancer is an NLB.
type LoadBalancer struct {
	Resource
	Name, DNSName, VPC, Scheme, IPAddressType string
	// State is provisioning, active, active_impaired or failed.
	State string
	// Provisioned is when it leaves provisioning, unless an ActionHangs fault delays that.
	Provisioned time.Time
	Zones       []*Zone
	Groups      []string
	// SourceNAT and PrivateLinkRules are "on" or "off".
	SourceNAT, PrivateLinkRules string
	Attributes                  Attributes
	Capacity                    Capacity
	// EndpointService is the VPC endpoint service or API Gateway VPC link that uses it, if any.
	EndpointService string

	fails     bool
	hang      <-chan struct{}
	listeners []*Listener
}

// Zone is a load balancer's subnet, interface and addresses in one Availability Zone.
type Zone struct {
	Name string
	Mapping
	Interface string
	// PrivateIP is its address in the subnet, which security groups see.
	PrivateIP netip.Addr
	// IPv4 and IPv6 are where clients reach it.
	IPv4, IPv6 netip.Addr
}

// Mapping is a subnet with the addresses that the user supplied for it.
type Mapping struct {
	Subnet, Allocation       string
	PrivateIPv4, IPv6Address netip.Addr
	SourceNATPrefix          string
}

// Capacity is a capacity reservation.
type Capacity struct {
	Units, Decreases int
	Modified         time.Time
}

// TargetGroup is a set of targets with a health check.
type TargetGroup struct {
	Resource
	GroupSettings
	Attributes Attributes
	Targets    []*Target
	// InUseUntil is when the group can be deleted, after a listener stopped using it.
	InUseUntil time.Time

	// lastUser is the latest load balancer to have forwarded to it.
	lastUser *LoadBalancer
}

// GroupSettings must be the same for a repeated CreateTargetGroup to succeed.
type GroupSettings struct {
	Name, VPC, Protocol, TargetType, IPAddressType string
	Port                                           int
	Check                                          HealthCheck
}

// HealthCheck is a target group's check. Times are in seconds.
type HealthCheck struct {
	Protocol, Port, Path, Matcher         string
	Interval, Timeout, Healthy, Unhealthy int
}

// Target is a registered instance or address.
type Target struct {
	ID                 string
	Port               int
	Zone, QUICServerID string
	// Registered is when health checks begin.
	Registered time.Time
	// Drained is when a deregistered target leaves the list.
	Drained time.Time
	// Health and Reason are what DescribeTargetHealth says.
	Health, Reason string
}

// Listener is a port of a load balancer.
type Listener struct {
	Resource
	LoadBalancer string
	ListenerSettings
	// Certificates are the additional certificates, without the default one.
	Certificates []string
	Attributes   Attributes
}

// ListenerSettings must be the same for a repeated CreateListener to succeed.
type ListenerSettings struct {
	Protocol                     string
	Port                         int
	Certificate, SSLPolicy, ALPN string
	Forward                      []Forward
	Sticky                       bool
}

// Forward is a target group's share of a listener's traffic.
type Forward struct {
	TargetGroup string
	Weight      int
}
