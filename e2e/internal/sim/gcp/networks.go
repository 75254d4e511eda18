package gcp

import (
	"cmp"
	"fmt"
	"net/netip"
)

// Network is a VPC network in custom subnet mode.
type Network struct {
	Meta
	AutoCreateSubnetworks bool     `json:"autoCreateSubnetworks"`
	Subnetworks           []string `json:"subnetworks,omitempty"`
}

// Subnetwork is a network's range in one region.
type Subnetwork struct {
	Meta
	Network            string `json:"network"`
	IPCidrRange        string `json:"ipCidrRange"`
	GatewayAddress     string `json:"gatewayAddress"`
	Purpose            string `json:"purpose"`
	StackType          string `json:"stackType"`
	IPv6AccessType     string `json:"ipv6AccessType,omitempty"`
	ExternalIPv6Prefix string `json:"externalIpv6Prefix,omitempty"`
	InternalIPv6Prefix string `json:"internalIpv6Prefix,omitempty"`
}

func (s *Subnetwork) prefix() netip.Prefix { return parseRange(s.IPCidrRange) }

// Subnet describes a subnet for [Cloud.AddSubnet].
type Subnet struct {
	Region, Name string
	// Network is a name; the default is [Default].
	Network string
	// Range is such as "10.1.0.0/24".
	Range string
	// IPv6 is the access type, "EXTERNAL" or "INTERNAL", or empty for IPv4 alone.
	IPv6 string
}

// AddSubnet seeds a subnet, and its network if that is new, and returns the subnet's URL. It
// replaces a subnet of the same name, and panics on a bad region or range.
func (c *Cloud) AddSubnet(s Subnet) string {
	defer c.base.Lock()()
	defer c.applyAll()
	return c.addSubnet(s).SelfLink
}

func (c *Cloud) addSubnet(s Subnet) *Subnetwork {
	at := scope{c.networkProject(), s.Region, ""}
	must(0, c.checkScope(at))
	network := &Network{Meta: c.newMeta(networks, scope{project: at.project}, cmp.Or(s.Network, Default), "")}
	subnet := &Subnetwork{
		Meta: c.newMeta(subnetworks, at, s.Name, ""), Network: network.SelfLink, IPCidrRange: s.Range,
		GatewayAddress: netip.MustParsePrefix(s.Range).Addr().Next().String(), Purpose: "PRIVATE",
		StackType: dualStack, IPv6AccessType: s.IPv6,
	}
	switch s.IPv6 {
	case external:
		subnet.ExternalIPv6Prefix = fmt.Sprintf("2001:db8:fffe:%x:0:0:0:0/64", uint16(subnet.serial))
	case internal:
		subnet.InternalIPv6Prefix = fmt.Sprintf("fd20:0:0:%x:0:0:0:0/64", uint16(subnet.serial))
	default:
		subnet.StackType = ipv4Only
	}
	network.Seeded, subnet.Seeded = true, true
	if c.resources[network.SelfLink] == nil {
		c.put(network)
	}
	c.put(subnet)
	return subnet
}

func (c *Cloud) networkProject() string {
	if c.options.SharedVPC {
		return HostProject
	}
	return Project
}

func (c *Cloud) subnet(region, name string) *Subnetwork {
	return find[*Subnetwork](c.resources, scope{c.networkProject(), region, ""}.link(subnetworks.path, name))
}
