package azure

import (
	"encoding/json"
	"net/netip"
)

// The types of this file are both the state and the wire format. Each embeds its
// properties, so that Go code reads lb.Rules where JSON has properties.loadBalancingRules.
// A json.RawMessage is a setting that is stored and does nothing.

// Ref names another resource.
type Ref struct {
	ID string `json:"id"`
}

// UnmarshalJSON keeps only the id: a client may send the whole resource in its place.
func (r *Ref) UnmarshalJSON(data []byte) error {
	type plain Ref
	return json.Unmarshal(data, (*plain)(r))
}

// Meta is what every resource and every child of one has. Children share their parent's ETag.
type Meta struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	ETag string `json:"etag"`
	Type string `json:"type"`
}

// Resource is what every top-level resource has.
type Resource struct {
	Meta
	Location string            `json:"location"`
	Tags     map[string]string `json:"tags,omitzero"`
}

// Status is part of all properties. Only top-level resources have a GUID.
type Status struct {
	ProvisioningState string `json:"provisioningState"`
	ResourceGUID      string `json:"resourceGuid,omitzero"`
}

// SKU is Basic or Standard, and Regional or Global.
type SKU struct {
	Name string `json:"name"`
	Tier string `json:"tier"`
}

// PublicIP is a public IP address.
type PublicIP struct {
	Resource
	SKU                SKU      `json:"sku"`
	Zones              []string `json:"zones,omitempty"`
	PublicIPProperties `json:"properties"`
}

// PublicIPProperties belong to [PublicIP].
type PublicIPProperties struct {
	Status
	Address         netip.Addr      `json:"ipAddress,omitzero"`
	Version         string          `json:"publicIPAddressVersion"`
	Allocation      string          `json:"publicIPAllocationMethod"`
	IdleTimeout     int             `json:"idleTimeoutInMinutes"`
	DNS             DNSSettings     `json:"dnsSettings,omitzero"`
	IPTags          []IPTag         `json:"ipTags"`
	Prefix          Ref             `json:"publicIPPrefix,omitzero"`
	IPConfiguration Ref             `json:"ipConfiguration,omitzero"` // what holds the address
	DDoS            json.RawMessage `json:"ddosSettings,omitzero"`
	DeleteOption    json.RawMessage `json:"deleteOption,omitzero"`
}

// DNSSettings give a public IP a name.
type DNSSettings struct {
	Label       string `json:"domainNameLabel,omitzero"`
	Scope       string `json:"domainNameLabelScope,omitzero"`
	FQDN        string `json:"fqdn,omitzero"`
	ReverseFQDN string `json:"reverseFqdn,omitzero"`
}

// IPTag chooses the range that a public IP comes from.
type IPTag struct {
	Type string `json:"ipTagType"`
	Tag  string `json:"tag"`
}

// PublicIPPrefix is a block that public IPs can be taken from.
type PublicIPPrefix struct {
	Resource
	SKU              SKU      `json:"sku"`
	Zones            []string `json:"zones,omitempty"`
	PrefixProperties `json:"properties"`
}

// PrefixProperties belong to [PublicIPPrefix].
type PrefixProperties struct {
	Status
	Length    int    `json:"prefixLength"`
	Version   string `json:"publicIPAddressVersion"`
	PublicIPs []Ref  `json:"publicIPAddresses,omitempty"`
}

// LoadBalancer is a load balancer.
type LoadBalancer struct {
	Resource
	SKU                SKU `json:"sku"`
	BalancerProperties `json:"properties"`
}

// BalancerProperties belong to [LoadBalancer].
type BalancerProperties struct {
	Status
	Frontends       []*Frontend       `json:"frontendIPConfigurations"`
	Pools           []*Pool           `json:"backendAddressPools"`
	Rules           []*Rule           `json:"loadBalancingRules"`
	Probes          []*Probe          `json:"probes"`
	InboundNATRules []json.RawMessage `json:"inboundNatRules"`
	OutboundRules   []json.RawMessage `json:"outboundRules"`
	InboundNATPools []json.RawMessage `json:"inboundNatPools"`
	Scope           json.RawMessage   `json:"scope,omitzero"`
}

// Frontend is an address of a balancer: a public IP, or a private address in a subnet.
type Frontend struct {
	Meta
	Zones              []string `json:"zones,omitempty"`
	FrontendProperties `json:"properties"`
}

// FrontendProperties belong to [Frontend].
type FrontendProperties struct {
	Status
	PrivateAddress netip.Addr `json:"privateIPAddress,omitzero"`
	Allocation     string     `json:"privateIPAllocationMethod"`
	Version        string     `json:"privateIPAddressVersion,omitzero"`
	PublicIP       Ref        `json:"publicIPAddress,omitzero"`
	Subnet         Ref        `json:"subnet,omitzero"`
	Rules          []Ref      `json:"loadBalancingRules,omitempty"`
}

// Pool is a backend pool. It has members by address, or the NICs that name it.
type Pool struct {
	Meta
	PoolProperties `json:"properties"`
}

// PoolProperties belong to [Pool].
type PoolProperties struct {
	Status
	Members          []*Member       `json:"loadBalancerBackendAddresses"`
	Network          Ref             `json:"virtualNetwork,omitzero"`
	IPConfigurations []Ref           `json:"backendIPConfigurations,omitempty"`
	Rules            []Ref           `json:"loadBalancingRules,omitempty"`
	Location         json.RawMessage `json:"location,omitzero"`
	SyncMode         json.RawMessage `json:"syncMode,omitzero"`
	DrainPeriod      json.RawMessage `json:"drainPeriodInSeconds,omitzero"`
}

// Member is an address in a pool.
type Member struct {
	Meta
	MemberProperties `json:"properties"`
}

// MemberProperties belong to [Member].
type MemberProperties struct {
	Status
	Address     netip.Addr      `json:"ipAddress"`
	Network     Ref             `json:"virtualNetwork,omitzero"`
	Subnet      Ref             `json:"subnet,omitzero"`
	AdminState  string          `json:"adminState,omitzero"`
	PortMapping json.RawMessage `json:"inboundNatRulesPortMapping,omitzero"`
}

// Rule is a load balancing rule.
type Rule struct {
	Meta
	RuleProperties `json:"properties"`
}

// RuleProperties belong to [Rule].
type RuleProperties struct {
	Status
	Frontend            Ref             `json:"frontendIPConfiguration"`
	FrontendPort        int             `json:"frontendPort"`
	BackendPort         int             `json:"backendPort"`
	FloatingIP          bool            `json:"enableFloatingIP"`
	IdleTimeout         int             `json:"idleTimeoutInMinutes"`
	Protocol            string          `json:"protocol"`
	TCPReset            bool            `json:"enableTcpReset"`
	Distribution        string          `json:"loadDistribution"`
	DisableOutboundSNAT bool            `json:"disableOutboundSnat"`
	Pool                Ref             `json:"backendAddressPool,omitzero"`
	Pools               []Ref           `json:"backendAddressPools,omitempty"` // repeats Pool
	Probe               Ref             `json:"probe,omitzero"`
	ConnectionTracking  json.RawMessage `json:"enableConnectionTracking,omitzero"`
}

// Probe is a health probe.
type Probe struct {
	Meta
	ProbeProperties `json:"properties"`
}

// ProbeProperties belong to [Probe].
type ProbeProperties struct {
	Status
	Protocol          string `json:"protocol"`
	Port              int    `json:"port"`
	Path              string `json:"requestPath,omitzero"`
	Interval          int    `json:"intervalInSeconds"`
	NumberOfProbes    int    `json:"numberOfProbes"` // has no effect, as in Azure
	Threshold         int    `json:"probeThreshold"`
	NoHealthyBackends string `json:"noHealthyBackendsBehavior,omitzero"`
	Rules             []Ref  `json:"loadBalancingRules,omitempty"`
}

// SecurityGroup is a network security group.
type SecurityGroup struct {
	Resource
	GroupProperties `json:"properties"`
}

// GroupProperties belong to [SecurityGroup].
type GroupProperties struct {
	Status
	Rules           []*SecurityRule `json:"securityRules"`
	DefaultRules    []*SecurityRule `json:"defaultSecurityRules"`
	Subnets         []Ref           `json:"subnets,omitempty"`
	Interfaces      []Ref           `json:"networkInterfaces,omitempty"`
	FlushConnection json.RawMessage `json:"flushConnection,omitzero"`
}

// SecurityRule is a rule of a security group.
type SecurityRule struct {
	Meta
	SecurityRuleProperties `json:"properties"`
}

// SecurityRuleProperties belong to [SecurityRule]. Of a single value and its list, only one is set.
type SecurityRuleProperties struct {
	Status
	Description      string   `json:"description,omitzero"`
	Protocol         string   `json:"protocol"`
	Access           string   `json:"access"`
	Priority         int      `json:"priority"`
	Direction        string   `json:"direction"`
	Source           string   `json:"sourceAddressPrefix,omitzero"`
	Sources          []string `json:"sourceAddressPrefixes"`
	SourcePort       string   `json:"sourcePortRange,omitzero"`
	SourcePorts      []string `json:"sourcePortRanges"`
	Destination      string   `json:"destinationAddressPrefix,omitzero"`
	Destinations     []string `json:"destinationAddressPrefixes"`
	DestinationPort  string   `json:"destinationPortRange,omitzero"`
	DestinationPorts []string `json:"destinationPortRanges"`
	// No machine is in an application security group, so these match nothing.
	SourceGroups      []Ref `json:"sourceApplicationSecurityGroups,omitempty"`
	DestinationGroups []Ref `json:"destinationApplicationSecurityGroups,omitempty"`
}

// Network is a virtual network.
type Network struct {
	Resource
	NetworkProperties `json:"properties"`
}

// NetworkProperties belong to [Network].
type NetworkProperties struct {
	Status
	AddressSpace struct {
		Prefixes []netip.Prefix `json:"addressPrefixes"`
	} `json:"addressSpace"` // the subnets' ranges
	Subnets []*Subnet `json:"subnets"`
}

// Subnet is a subnet of a virtual network.
type Subnet struct {
	Meta
	SubnetProperties `json:"properties"`
}

// SubnetProperties belong to [Subnet]. It has Prefix if it has one range, else Prefixes.
type SubnetProperties struct {
	Status
	Prefix        netip.Prefix   `json:"addressPrefix,omitzero"`
	Prefixes      []netip.Prefix `json:"addressPrefixes,omitempty"`
	SecurityGroup Ref            `json:"networkSecurityGroup,omitzero"`
	// IPConfigurations are those of NICs and of private frontends.
	IPConfigurations []Ref `json:"ipConfigurations,omitempty"`
}

// Interface is a machine's network interface, or NIC.
type Interface struct {
	Resource
	InterfaceProperties `json:"properties"`
}

// InterfaceProperties belong to [Interface].
type InterfaceProperties struct {
	Status
	IPConfigurations []*IPConfiguration `json:"ipConfigurations"`
	SecurityGroup    Ref                `json:"networkSecurityGroup,omitzero"`
	Primary          bool               `json:"primary"`
	VirtualMachine   Ref                `json:"virtualMachine,omitzero"`
}

// IPConfiguration is one private address of a NIC.
type IPConfiguration struct {
	Meta
	IPConfigurationProperties `json:"properties"`
}

// IPConfigurationProperties belong to [IPConfiguration].
type IPConfigurationProperties struct {
	Status
	Address    netip.Addr `json:"privateIPAddress"`
	Allocation string     `json:"privateIPAllocationMethod"`
	Version    string     `json:"privateIPAddressVersion"`
	Subnet     Ref        `json:"subnet"`
	Primary    bool       `json:"primary"`
	PublicIP   Ref        `json:"publicIPAddress,omitzero"`
	Pools      []Ref      `json:"loadBalancerBackendAddressPools,omitempty"`
}
