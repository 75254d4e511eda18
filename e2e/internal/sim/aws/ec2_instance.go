package aws

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	instanceRunning    = "running"
	instanceTerminated = "terminated"
)

var instanceStateCodes = map[string]int{
	"pending": 0, instanceRunning: 16, "shutting-down": 32, instanceTerminated: 48, "stopping": 64, "stopped": 80,
}

func (s *State) interfaceWith(vpc string, addr netip.Addr) *Interface {
	return lists.Find(s.Interfaces, func(eni *Interface) bool {
		return (eni.PrivateIP == addr || slices.Contains(eni.Addresses, addr)) && eni.VPC == vpc
	})
}

func (eni *Interface) ipv4s() []netip.Addr {
	return lists.Filter(append([]netip.Addr{eni.PrivateIP}, eni.Addresses...), netip.Addr.Is4)
}

func (eni *Interface) ipv6s() []netip.Addr { return lists.Filter(eni.Addresses, netip.Addr.Is6) }

func (eni *Interface) ipv6() netip.Addr { return cmp.Or(eni.ipv6s()...) }

func (eni *Interface) interfaceType() string {
	if eni.LoadBalancer != "" {
		return "network_load_balancer"
	}
	return "interface"
}

// newInterface creates an ENI, with the subnet's next address if addr is zero. All
// regions take addresses from one counter per CIDR, because they share one simulated
// network.
func (c *call) newInterface(subnet *Subnet, addr netip.Addr, groups []string) *Interface {
	for tries := 1 << (32 - subnet.CIDR.Bits()); !addr.IsValid() && tries > 0; tries-- {
		next := c.cloud.lastHost[subnet.CIDR].Next()
		if !subnet.CIDR.Contains(next) {
			next = subnet.CIDR.Addr()
		}
		c.cloud.lastHost[subnet.CIDR] = next
		if assignable(subnet.CIDR, next) && c.interfaceWith(subnet.VPC, next) == nil {
			addr = next
		}
	}
	eni := &Interface{
		Resource: c.create("eni-%017x", nil), VPC: subnet.VPC, Subnet: subnet.ID, Zone: subnet.Zone, PrivateIP: addr,
		Groups: groups,
	}
	c.Interfaces = append(c.Interfaces, eni)
	return eni
}

func (r *region) privateDNSName(addr netip.Addr) string {
	host := "ip-" + strings.ReplaceAll(addr.String(), ".", "-")
	switch {
	case !addr.IsValid():
		return ""
	case r.name == "us-east-1":
		return host + ".ec2.internal"
	}
	return host + "." + r.name + ".compute.internal"
}

func addressTexts(addrs ...netip.Addr) []string {
	return lists.Map(lists.Filter(addrs, netip.Addr.IsValid), netip.Addr.String)
}

func (c *call) groupSet(ids []string) element {
	return items("groupSet", ids, func(id string) fields {
		return fields{text("groupId", id), text("groupName", cmp.Or(byID(c.SecurityGroups, id), &SecurityGroup{}).Name)}
	})
}

// renderInterface renders an ENI for DescribeNetworkInterfaces if alone is set, or else
// with fewer fields for DescribeInstances.
func (c *call) renderInterface(eni *Interface, alone bool) fields {
	allocation := when(alone, text("allocationId", eni.Allocation))
	association := when(eni.PublicIP.IsValid(), nested("association", address("publicIp", eni.PublicIP), allocation))
	return fields{
		text("networkInterfaceId", eni.ID), text("vpcId", eni.VPC), text("subnetId", eni.Subnet),
		text("ownerId", c.account),
		always("description", eni.Description), text("status", "in-use"), text("interfaceType", eni.interfaceType()),
		address("privateIpAddress", eni.PrivateIP), text("privateDnsName", c.privateDNSName(eni.PrivateIP)),
		association, c.groupSet(eni.Groups),
		nested("attachment", number("deviceIndex", eni.DeviceIndex), text("status", "attached"),
			when(alone, text("instanceId", eni.Instance))),
		items("privateIpAddressesSet", eni.ipv4s(), func(addr netip.Addr) fields {
			return fields{
				address("privateIpAddress", addr), flag("primary", addr == eni.PrivateIP),
				when(addr == eni.PrivateIP, association),
			}
		}),
		items("ipv6AddressesSet", eni.ipv6s(), func(addr netip.Addr) fields {
			return fields{address("ipv6Address", addr)}
		}),
	}
}

func describeInterfaces(c *call) (fields, error) {
	return listing[*Interface]{
		kind: interfaceKind, ids: "NetworkInterfaceId", set: "networkInterfaceSet",
		filters: filters[*Interface]{
			"network-interface-id":         func(e *Interface) []string { return one(e.ID) },
			"description":                  func(e *Interface) []string { return one(e.Description) },
			"vpc-id":                       func(e *Interface) []string { return one(e.VPC) },
			"subnet-id":                    func(e *Interface) []string { return one(e.Subnet) },
			"availability-zone":            func(e *Interface) []string { return one(e.Zone) },
			"interface-type":               func(e *Interface) []string { return one(e.interfaceType()) },
			"status":                       func(*Interface) []string { return one("in-use") },
			"group-id":                     func(e *Interface) []string { return e.Groups },
			"attachment.instance-id":       func(e *Interface) []string { return one(e.Instance) },
			"attachment.device-index":      func(e *Interface) []string { return one(strconv.Itoa(e.DeviceIndex)) },
			"association.allocation-id":    func(e *Interface) []string { return one(e.Allocation) },
			"association.public-ip":        func(e *Interface) []string { return addressTexts(e.PublicIP) },
			"private-ip-address":           func(e *Interface) []string { return addressTexts(e.PrivateIP) },
			"addresses.private-ip-address": func(e *Interface) []string { return addressTexts(e.ipv4s()...) },
			"ipv6-addresses.ipv6-address":  func(e *Interface) []string { return addressTexts(e.ipv6s()...) },
		},
		render: func(eni *Interface) fields {
			return append(c.renderInterface(eni, true),
				text("availabilityZone", eni.Zone),
				flag("requesterManaged", eni.LoadBalancer != "" || eni.Classic != ""), eni.Tags.tagSet())
		},
	}.describe(c, lists.Filter(c.Interfaces, func(eni *Interface) bool {
		return eni.Instance == "" || c.shows(c.instances[eni.Instance])
	}))
}

func describeInstances(c *call) (fields, error) {
	ofInterfaces := func(addrs func(*Interface) []netip.Addr) func(*Instance) []string {
		return func(i *Instance) []string {
			return addressTexts(slices.Concat(lists.Map(i.interfaces, addrs)...)...)
		}
	}
	return listing[*Instance]{
		kind: instanceKind, ids: "InstanceId", set: "reservationSet",
		filters: filters[*Instance]{
			"instance-id":         func(i *Instance) []string { return one(i.ID) },
			"instance-state-name": func(i *Instance) []string { return one(i.State) },
			"vpc-id":              func(i *Instance) []string { return one(i.VPC) },
			"subnet-id":           func(i *Instance) []string { return one(i.Subnet) },
			"availability-zone":   func(i *Instance) []string { return one(i.Zone) },
			"instance.group-id":   func(i *Instance) []string { return i.primaryInterface().Groups },
			"ip-address":          func(i *Instance) []string { return addressTexts(i.primaryInterface().PublicIP) },
			"ipv6-address":        func(i *Instance) []string { return addressTexts(i.primaryInterface().ipv6()) },
			"private-ip-address":  func(i *Instance) []string { return addressTexts(i.primaryInterface().PrivateIP) },
			"private-dns-name": func(i *Instance) []string {
				return one(c.privateDNSName(i.primaryInterface().PrivateIP))
			},

			"network-interface.addresses.private-ip-address": ofInterfaces((*Interface).ipv4s),
			"network-interface.ipv6-addresses.ipv6-address":  ofInterfaces((*Interface).ipv6s),
		},
		render: func(i *Instance) fields {
			return fields{
				text("reservationId", "r"+i.ID[1:]), text("ownerId", c.account),
				nested("instancesSet", nested("item", c.renderInstance(i)...)),
			}
		},
	}.describe(c, lists.Filter(c.Instances, c.shows))
}

func (c *call) shows(i *Instance) bool {
	return i == nil || !i.Hidden || c.str("IncludeManagedResources") == "true"
}

func (c *call) renderInstance(i *Instance) fields {
	eni := i.primaryInterface()
	return fields{
		text("instanceId", i.ID), text("instanceType", "m6i.large"), instant("launchTime", i.Created),
		nested("instanceState", number("code", instanceStateCodes[i.State]), text("name", i.State)),
		nested("placement", text("availabilityZone", i.Zone)), text("vpcId", eni.VPC), text("subnetId", eni.Subnet),
		address("privateIpAddress", eni.PrivateIP), address("ipAddress", eni.PublicIP),
		address("ipv6Address", eni.ipv6()),
		always("privateDnsName", c.privateDNSName(eni.PrivateIP)), c.groupSet(eni.Groups), i.Tags.tagSet(),
		items("networkInterfaceSet", i.interfaces, func(eni *Interface) fields {
			return c.renderInterface(eni, false)
		}),
	}
}

func (c *call) elasticIP(id string) (*ElasticIP, error) {
	return lookup(c, allocationKind, c.ElasticIPs, id)
}

func describeAddresses(c *call) (fields, error) {
	list := c.ElasticIPs
	if asked := c.strs("PublicIp"); len(asked) > 0 {
		var err error
		if list, err = lists.TryMap(asked, func(ip string) (*ElasticIP, error) {
			if eip := lists.Find(c.ElasticIPs, func(e *ElasticIP) bool { return e.IP.String() == ip }); eip != nil {
				return eip, nil
			}
			return nil, refuse("InvalidAddress.NotFound", "Address '%s' not found", ip)
		}); err != nil {
			return nil, err
		}
	}
	return listing[*ElasticIP]{
		kind: allocationKind, ids: "AllocationId", set: "addressesSet", unpaged: true,
		filters: filters[*ElasticIP]{
			"allocation-id":        func(e *ElasticIP) []string { return one(e.ID) },
			"public-ip":            func(e *ElasticIP) []string { return addressTexts(e.IP) },
			"network-interface-id": func(e *ElasticIP) []string { return one(e.Interface) },
		},
		render: func(e *ElasticIP) fields {
			out := fields{
				text("allocationId", e.ID), address("publicIp", e.IP), text("domain", "vpc"),
				text("networkBorderGroup", c.name), e.Tags.tagSet(),
			}
			if eni := byID(c.Interfaces, e.Interface); eni != nil && c.canSee(eni) {
				out = append(out, text("associationId", "eipassoc"+strings.TrimPrefix(eni.ID, "eni")),
					text("networkInterfaceId", eni.ID),
					text("instanceId", eni.Instance), address("privateIpAddress", eni.PrivateIP))
			}
			return out
		},
	}.describe(c, list)
}

func releaseAddress(c *call, eip *ElasticIP) (fields, error) {
	if eip.Interface != "" {
		return nil, refuse("InvalidIPAddress.InUse", "Address %s is in use", eip.IP)
	}
	c.release(eip.IP)
	c.ElasticIPs = lists.Without(c.ElasticIPs, eip)
	return succeeded(), nil
}
