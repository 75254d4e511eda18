package aws

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const available = "available"

func (c *call) vpc(id string) (*VPC, error) { return lookup(c, vpcKind, c.VPCs, id) }

// zones lists the three usual zones and any other that has a subnet.
func (r *region) zones() []string {
	zones := append(lists.Map(r.Subnets, func(s *Subnet) string { return s.Zone }), r.name+"a", r.name+"b", r.name+"c")
	slices.Sort(zones)
	return slices.Compact(zones)
}

// zoneID turns eu-west-1b into euw1-az2.
func zoneID(zone string) string {
	short := strings.NewReplacer("-", "", "north", "n", "south", "s", "east", "e", "west", "w", "central", "c")
	last := len(zone) - 1
	return short.Replace(zone[:last]) + "-az" + strconv.Itoa(int(zone[last]-'a')+1)
}

func describeAccountAttributes(*call) (fields, error) {
	attributes := Tags{
		"supported-platforms": "VPC", "default-vpc": "none", "vpc-max-security-groups-per-interface": "5",
	}
	return fields{items("accountAttributeSet", attributes.keys(), func(name string) fields {
		return fields{
			text("attributeName", name),
			nested("attributeValueSet", nested("item", text("attributeValue", attributes[name]))),
		}
	})}, nil
}

// selectNames returns the known names that a list parameter gives, or all of them if it
// is empty. An unknown name is an error.
func (c *call) selectNames(param string, known []string) ([]string, error) {
	asked := c.strs(param)
	for _, name := range asked {
		if !slices.Contains(known, name) {
			return nil, c.invalid("Invalid %s: [%s]", param, name)
		}
	}
	return lists.Filter(known, func(name string) bool { return len(asked) == 0 || slices.Contains(asked, name) }), nil
}

func describeRegions(c *call) (fields, error) {
	status := func(name string) string {
		switch {
		case slices.Contains(enabledRegions, name):
			return "opt-in-not-required"
		case c.cloud.enabled(c.account, name):
			return "opted-in"
		}
		return "not-opted-in"
	}
	names, err := c.selectNames("RegionName", lists.Filter(regionNames, func(name string) bool {
		return c.str("AllRegions") == "true" || c.cloud.enabled(c.account, name)
	}))
	if err != nil {
		return nil, err
	}
	names, err = filters[string]{
		"region-name": one, "opt-in-status": func(name string) []string { return one(status(name)) },
	}.apply(c, names)
	return fields{items("regionInfo", names, func(name string) fields {
		return fields{
			text("regionName", name), text("regionEndpoint", "ec2."+name+".amazonaws.com"),
			text("optInStatus", status(name)),
		}
	})}, err
}

func describeAvailabilityZones(c *call) (fields, error) {
	zones, badName := c.selectNames("ZoneName", c.zones())
	ids, badID := c.selectNames("ZoneId", lists.Map(c.zones(), zoneID))
	zones, badFilter := filters[string]{
		"zone-name":   one,
		"zone-id":     func(zone string) []string { return one(zoneID(zone)) },
		"zone-type":   func(string) []string { return one("availability-zone") },
		"region-name": func(string) []string { return one(c.name) },
		"state":       func(string) []string { return one(available) },
	}.apply(c, lists.Filter(zones, func(zone string) bool { return slices.Contains(ids, zoneID(zone)) }))
	return fields{items("availabilityZoneInfo", zones, func(zone string) fields {
		return fields{
			text("zoneName", zone), text("zoneId", zoneID(zone)), text("zoneState", available),
			text("zoneType", "availability-zone"),
			text("regionName", c.name), text("optInStatus", "opt-in-not-required"),
		}
	})}, cmp.Or(badName, badID, badFilter)
}

func ipv6Blocks(block netip.Prefix) element {
	return nested("ipv6CidrBlockAssociationSet", when(block.IsValid(), nested("item",
		text("ipv6CidrBlock", block.String()), nested("ipv6CidrBlockState", text("state", "associated")))))
}

func describeVPCs(c *call) (fields, error) {
	return listing[*VPC]{
		kind: vpcKind, ids: "VpcId", set: "vpcSet",
		filters: filters[*VPC]{
			"vpc-id":     func(v *VPC) []string { return one(v.ID) },
			"cidr":       func(v *VPC) []string { return one(v.CIDRs[0].String()) },
			"is-default": func(*VPC) []string { return one("false") },
			"state":      func(*VPC) []string { return one(available) },
		},
		render: func(v *VPC) fields {
			return fields{
				text("vpcId", v.ID), text("ownerId", c.account), text("state", available), flag("isDefault", false),
				text("cidrBlock", v.CIDRs[0].String()), ipv6Blocks(v.IPv6), v.Tags.tagSet(),
				items("cidrBlockAssociationSet", v.CIDRs, func(p netip.Prefix) fields {
					return fields{text("cidrBlock", p.String()), nested("cidrBlockState", text("state", "associated"))}
				}),
			}
		},
	}.describe(c, c.VPCs)
}

func (s *State) freeAddresses(subnet *Subnet) int {
	const reservedByAWS = 5
	used := lists.Count(s.Interfaces, func(eni *Interface) bool { return eni.Subnet == subnet.ID })
	return max(0, 1<<(32-subnet.CIDR.Bits())-reservedByAWS-subnet.Occupied-used)
}

func describeSubnets(c *call) (fields, error) {
	return listing[*Subnet]{
		kind: subnetKind, ids: "SubnetId", set: "subnetSet",
		filters: filters[*Subnet]{
			"subnet-id":            func(s *Subnet) []string { return one(s.ID) },
			"vpc-id":               func(s *Subnet) []string { return one(s.VPC) },
			"availability-zone":    func(s *Subnet) []string { return one(s.Zone) },
			"availability-zone-id": func(s *Subnet) []string { return one(zoneID(s.Zone)) },
			"cidr-block":           func(s *Subnet) []string { return one(s.CIDR.String()) },
			"state":                func(*Subnet) []string { return one(available) },
		},
		render: func(s *Subnet) fields {
			return fields{
				text("subnetId", s.ID), text("subnetArn", c.arn(serviceEC2, "subnet/"+s.ID)), text("vpcId", s.VPC),
				text("ownerId", c.account), text("state", available),
				text("availabilityZone", s.Zone), text("availabilityZoneId", zoneID(s.Zone)),
				text("cidrBlock", s.CIDR.String()), ipv6Blocks(s.IPv6),
				number("availableIpAddressCount", c.freeAddresses(s)),
				s.Tags.tagSet(),
			}
		},
	}.describe(c, c.Subnets)
}

func describeRouteTables(c *call) (fields, error) {
	route := func(destination element, gateway string) element {
		return nested("item", destination, text("gatewayId", gateway), text("state", "active"))
	}
	return listing[*RouteTable]{
		kind: routeTableKind, ids: "RouteTableId", set: "routeTableSet",
		filters: filters[*RouteTable]{
			"route-table-id":        func(t *RouteTable) []string { return one(t.ID) },
			"vpc-id":                func(t *RouteTable) []string { return one(t.VPC) },
			"association.subnet-id": func(t *RouteTable) []string { return t.Subnets },
			"association.main":      func(t *RouteTable) []string { return one(strconv.FormatBool(t.Main)) },
			"route.gateway-id":      func(t *RouteTable) []string { return []string{"local", t.Gateway} },
		},
		render: func(t *RouteTable) fields {
			associations := items("associationSet", t.Subnets, func(id string) fields {
				return fields{text("routeTableId", t.ID), text("subnetId", id), flag("main", false)}
			})
			associations.children = append(associations.children,
				when(t.Main, nested("item", text("routeTableId", t.ID), flag("main", true))))
			vpc := byID(c.VPCs, t.VPC)
			return fields{
				text("routeTableId", t.ID), text("vpcId", t.VPC), text("ownerId", c.account), associations,
				t.Tags.tagSet(),
				nested("routeSet",
					route(text("destinationCidrBlock", vpc.CIDRs[0].String()), "local"),
					when(t.Gateway != "", route(text("destinationCidrBlock", "0.0.0.0/0"), t.Gateway)),
					when(t.Gateway != "" && vpc.IPv6.IsValid(),
						route(text("destinationIpv6CidrBlock", "::/0"), t.Gateway)),
				),
			}
		},
	}.describe(c, c.RouteTables)
}

func describeInternetGateways(c *call) (fields, error) {
	type gateway struct {
		Resource
		vpc string
	}
	gateways := lists.Map(lists.Filter(c.VPCs, func(v *VPC) bool { return v.Gateway != "" }), func(v *VPC) *gateway {
		return &gateway{Resource{ID: v.Gateway, Serial: v.Serial}, v.ID}
	})
	return listing[*gateway]{
		kind: gatewayKind, ids: "InternetGatewayId", set: "internetGatewaySet",
		filters: filters[*gateway]{
			"internet-gateway-id": func(g *gateway) []string { return one(g.ID) },
			"attachment.vpc-id":   func(g *gateway) []string { return one(g.vpc) },
		},
		render: func(g *gateway) fields {
			return fields{
				text("internetGatewayId", g.ID),
				nested("attachmentSet", nested("item", text("vpcId", g.vpc), text("state", available))),
			}
		},
	}.describe(c, gateways)
}

func (l *PrefixList) isIPv6() bool { return len(l.Entries) > 0 && l.Entries[0].Addr().Is6() }

func describePrefixLists(c *call) (fields, error) {
	return listing[*PrefixList]{
		kind: prefixListKind, ids: "PrefixListId", set: "prefixListSet",
		filters: filters[*PrefixList]{
			"prefix-list-id":   func(l *PrefixList) []string { return one(l.ID) },
			"prefix-list-name": func(l *PrefixList) []string { return one(l.Name) },
		},
		render: func(l *PrefixList) fields {
			family := "IPv4"
			if l.isIPv6() {
				family = "IPv6"
			}
			return fields{
				text("prefixListId", l.ID), text("prefixListName", l.Name), text("addressFamily", family),
				text("state", "create-complete"), number("maxEntries", len(l.Entries)), text("ownerId", c.account),
				l.Tags.tagSet(),
			}
		},
	}.describe(c, c.PrefixLists)
}
