package azure

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"strings"
)

// These types have the fields of Microsoft.Network's resources that the driver uses. The SDK's package for them
// takes a minute of CPU time to compile.

// resourceID is a path such as /subscriptions/S/resourceGroups/G/providers/Microsoft.Network/loadBalancers/NAME. Azure
// ignores its letter case, and does not always return the same.
type resourceID string

func (id resourceID) key() string              { return strings.ToLower(string(id)) }
func (id resourceID) is(other resourceID) bool { return strings.EqualFold(string(id), string(other)) }
func (id resourceID) name() string             { return string(id[strings.LastIndex(string(id), "/")+1:]) }
func (id resourceID) group() string            { return id.upTo("resourceGroups").name() }

func (id resourceID) child(kind, name string) resourceID {
	return id + resourceID("/"+kind+"/"+name)
}

// upTo returns the id of the resource of this kind that id is or lies in, or "" if there is none.
func (id resourceID) upTo(kind string) resourceID {
	_, rest, more := strings.Cut(string(id), "/")
	for more {
		segment, named, ok := strings.Cut(rest, "/")
		name, _, _ := strings.Cut(named, "/")
		if ok && strings.EqualFold(segment, kind) {
			return id[:len(id)-len(named)+len(name)]
		}
		_, rest, more = strings.Cut(named, "/")
	}
	return ""
}

// named reports whether text is the resource's id or name.
func (id resourceID) named(text string) bool {
	return id.is(resourceID(text)) || strings.EqualFold(id.name(), text)
}

type reference struct {
	ID resourceID `json:"id"`
}

// state is a provisioningState.
type state string

func (s state) failed() bool { return s == "Failed" || s == "Canceled" }
func (s state) busy() bool   { return s != "" && s != "Succeeded" && !s.failed() }

// header is what all resources have. A part of another resource has only an id, a name and its parent's ETag.
type header struct {
	ID       resourceID        `json:"id,omitempty"`
	Name     string            `json:"name,omitempty"`
	ETag     string            `json:"etag,omitempty"`
	Location string            `json:"location,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	Zones    []string          `json:"zones,omitempty"`
	SKU      sku               `json:"sku,omitzero"`
}

func (h header) head() header { return h }

// region is the location as nodes' labels have it: "westeurope" for "West Europe".
func (h header) region() string { return strings.ToLower(strings.ReplaceAll(h.Location, " ", "")) }

// tagged returns the resource's tags with more laid over them. Azure ignores the letter case of keys.
func (h header) tagged(more map[string]string) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, h.Tags)
	for key, value := range more {
		var same string
		for k := range tags {
			if strings.EqualFold(k, key) && (same == "" || k < same) {
				same = k
			}
		}
		tags[cmp.Or(same, key)] = value
	}
	return tags
}

type sku struct {
	Name string `json:"name"`
	Tier string `json:"tier,omitempty"`
}

var standard = sku{Name: "Standard", Tier: "Regional"}

func (s sku) isStandard() bool { return s.Name == standard.Name && s.Tier != "Global" }

type loadBalancer struct {
	header
	Properties struct {
		State     state      `json:"provisioningState,omitempty"`
		Frontends []frontend `json:"frontendIPConfigurations"`
		Pools     []pool     `json:"backendAddressPools"`
		Rules     []rule     `json:"loadBalancingRules"`
		Probes    []probe    `json:"probes"`
		// spanlb makes none of these.
		NATRules      []json.RawMessage `json:"inboundNatRules"`
		NATPools      []json.RawMessage `json:"inboundNatPools,omitempty"`
		OutboundRules []json.RawMessage `json:"outboundRules"`
	} `json:"properties"`
}

type frontend struct {
	Name       string   `json:"name"`
	Zones      []string `json:"zones,omitempty"`
	Properties struct {
		PublicIP   reference  `json:"publicIPAddress,omitzero"`
		Subnet     reference  `json:"subnet,omitzero"`
		PrivateIP  netip.Addr `json:"privateIPAddress,omitzero"`
		Allocation string     `json:"privateIPAllocationMethod,omitempty"`
		Version    string     `json:"privateIPAddressVersion,omitempty"`
		Gateway    reference  `json:"gatewayLoadBalancer,omitzero"`
	} `json:"properties"`
}

type pool struct {
	Name       string `json:"name"`
	Properties struct {
		State   state     `json:"provisioningState,omitempty"`
		Network reference `json:"virtualNetwork,omitzero"`
		Members []member  `json:"loadBalancerBackendAddresses,omitzero"`
		// Interfaces are the members of a pool that is not one of IP addresses.
		Interfaces []reference `json:"backendIPConfigurations,omitempty"`
	} `json:"properties"`
}

type member struct {
	Name       string `json:"name"`
	Properties struct {
		IP         netip.Addr `json:"ipAddress,omitzero"`
		Network    reference  `json:"virtualNetwork,omitzero"`
		Subnet     reference  `json:"subnet,omitzero"`
		AdminState string     `json:"adminState,omitempty"`
	} `json:"properties"`
}

type rule struct {
	Name       string       `json:"name"`
	Properties ruleSettings `json:"properties"`
}

type ruleSettings struct {
	Frontend     reference `json:"frontendIPConfiguration"`
	Pool         reference `json:"backendAddressPool,omitzero"`
	Probe        reference `json:"probe,omitzero"`
	Protocol     string    `json:"protocol"`
	FrontendPort int32     `json:"frontendPort"`
	BackendPort  int32     `json:"backendPort"`
	Distribution string    `json:"loadDistribution"`
	IdleMinutes  int       `json:"idleTimeoutInMinutes"`
	FloatingIP   bool      `json:"enableFloatingIP"`
	TCPReset     bool      `json:"enableTcpReset"`
	NoSNAT       bool      `json:"disableOutboundSnat"`
}

func (r rule) backend() backendPort {
	return backendPort{r.Properties.Protocol, r.Properties.BackendPort}
}

type probe struct {
	Name       string `json:"name"`
	Properties struct {
		probeSettings
		WhenAllDown string `json:"noHealthyBackendsBehavior,omitempty"`
	} `json:"properties"`
}

type probeSettings struct {
	Protocol  string `json:"protocol"`
	Port      int32  `json:"port"`
	Path      string `json:"requestPath,omitempty"`
	Interval  int    `json:"intervalInSeconds"`
	Threshold int    `json:"probeThreshold"`
}

type publicIP struct {
	header
	Properties struct {
		State      state      `json:"provisioningState,omitempty"`
		IP         netip.Addr `json:"ipAddress,omitzero"`
		Version    string     `json:"publicIPAddressVersion"`
		Allocation string     `json:"publicIPAllocationMethod"`
		Prefix     reference  `json:"publicIPPrefix,omitzero"`
		IPTags     []ipTag    `json:"ipTags,omitempty"`
		DNS        struct {
			Label   string `json:"domainNameLabel,omitempty"`
			Name    string `json:"fqdn,omitempty"`
			Reverse string `json:"reverseFqdn,omitempty"`
		} `json:"dnsSettings,omitzero"`
		Holder     reference `json:"ipConfiguration,omitzero"`
		NATGateway reference `json:"natGateway,omitzero"`
		// These are the user's to set, and must survive a write.
		IdleMinutes int             `json:"idleTimeoutInMinutes,omitempty"`
		DDoS        json.RawMessage `json:"ddosSettings,omitempty"`
	} `json:"properties"`
}

type ipTag struct {
	Type string `json:"ipTagType"`
	Tag  string `json:"tag"`
}

type securityGroup struct {
	header
	Properties struct {
		State state          `json:"provisioningState"`
		Rules []securityRule `json:"securityRules"`
	} `json:"properties"`
}

// securityRule has each list twice, since Azure takes "*" and service tags only in the singular field. It leaves out
// the rest of a header, since a group may have a thousand rules.
type securityRule struct {
	Name       string `json:"name,omitempty"`
	ETag       string `json:"etag,omitempty"`
	Properties struct {
		State        state    `json:"provisioningState,omitempty"`
		Description  string   `json:"description"`
		Priority     int      `json:"priority"`
		Direction    string   `json:"direction"`
		Access       string   `json:"access"`
		Protocol     string   `json:"protocol"`
		Source       string   `json:"sourceAddressPrefix,omitempty"`
		Sources      []string `json:"sourceAddressPrefixes,omitempty"`
		SourcePort   string   `json:"sourcePortRange"`
		Destination  string   `json:"destinationAddressPrefix,omitempty"`
		Destinations []string `json:"destinationAddressPrefixes,omitempty"`
		Port         string   `json:"destinationPortRange,omitempty"`
		Ports        []string `json:"destinationPortRanges,omitempty"`
	} `json:"properties"`
}

type virtualNetwork struct {
	header
	Properties struct {
		Subnets []subnet `json:"subnets"`
	} `json:"properties"`
}

type subnet struct {
	ID         resourceID `json:"id"`
	Properties struct {
		Prefix   string      `json:"addressPrefix"`
		Prefixes []string    `json:"addressPrefixes"`
		Group    reference   `json:"networkSecurityGroup"`
		Users    []reference `json:"ipConfigurations"`
	} `json:"properties"`
}

func (s subnet) contains(ip netip.Addr) bool {
	return anyContains(both(s.Properties.Prefix, s.Properties.Prefixes), ip)
}

type networkInterface struct {
	header
	Properties struct {
		Primary        bool              `json:"primary"`
		Machine        reference         `json:"virtualMachine"`
		Group          reference         `json:"networkSecurityGroup"`
		Configurations []ipConfiguration `json:"ipConfigurations"`
	} `json:"properties"`
}

type ipConfiguration struct {
	Properties struct {
		Primary bool       `json:"primary"`
		IP      netip.Addr `json:"privateIPAddress"`
		Subnet  reference  `json:"subnet"`
	} `json:"properties"`
}
