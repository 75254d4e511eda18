package linode

import (
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

type instanceView struct {
	metaView
	Region string        `json:"region"`
	Status string        `json:"status"`
	Type   string        `json:"type"`
	IPv4   []netip.Addr  `json:"ipv4"`
	IPv6   *netip.Prefix `json:"ipv6"`
	Tags   []string      `json:"tags"`
}

type instanceAddresses struct {
	IPv4 struct {
		Public   []addressView    `json:"public"`
		Private  []addressView    `json:"private"`
		Shared   []addressView    `json:"shared"`
		Reserved []addressView    `json:"reserved"`
		VPC      []vpcAddressView `json:"vpc"`
	} `json:"ipv4"`
	IPv6 *instanceIPv6 `json:"ipv6"`
}

type instanceIPv6 struct {
	SLAAC  addressView `json:"slaac"`
	Global []empty     `json:"global"`
}

type vpcAddressView struct {
	Address      netip.Addr    `json:"address"`
	AddressRange *netip.Prefix `json:"address_range"`
	VPCID        int           `json:"vpc_id"`
	SubnetID     int           `json:"subnet_id"`
	Region       string        `json:"region"`
	LinodeID     int           `json:"linode_id"`
	Active       bool          `json:"active"`
	NAT          netip.Addr    `json:"nat_1_1"`
	Gateway      netip.Addr    `json:"gateway"`
	Prefix       int           `json:"prefix"`
	SubnetMask   string        `json:"subnet_mask"`
}

func validAddrs(addrs ...netip.Addr) []netip.Addr {
	return orEmpty(lists.Filter(addrs, netip.Addr.IsValid))
}

func viewInstance(in *Instance) instanceView {
	v := instanceView{
		metaView: in.view(), Region: in.Region, Status: "running", Type: "g6-standard-2",
		IPv4: validAddrs(in.PublicIPv4, in.PrivateIPv4), Tags: orEmpty(in.Tags),
	}
	if in.IPv6.IsValid() {
		v.IPv6 = new(netip.PrefixFrom(in.IPv6, 128))
	}
	return v
}

func (in *Instance) viewAddresses(addrs ...netip.Addr) []addressView {
	return lists.Map(validAddrs(addrs...), func(addr netip.Addr) addressView {
		v := viewAddress(addr, in.Region)
		v.LinodeID, v.Holder = &in.ID, new(viewEntity(deviceInstance, in.Meta))
		return v
	})
}

var instanceColumns = columns[*Instance]{
	"id":     func(in *Instance) []string { return number(in.ID) },
	"label":  func(in *Instance) []string { return text(in.Label) },
	"region": func(in *Instance) []string { return text(in.Region) },
	"ipv4": func(in *Instance) []string {
		return lists.Map(validAddrs(in.PublicIPv4, in.PrivateIPv4), netip.Addr.String)
	},
	"tags": func(in *Instance) []string { return in.Tags },
}

func (r *request) visibleInstances() []*Instance {
	return lists.Filter(r.state.Instances, func(in *Instance) bool { return r.canSee(in.Meta) })
}

func (r *request) listInstances() (any, error) {
	return listing(r, r.visibleInstances(), instanceColumns, viewInstance)
}

func onInstance(h func(*request, *Instance) (any, error)) handler {
	return onGranted("instance", (*State).Instance, h)
}

func (r *request) getInstance(in *Instance) (any, error) { return viewInstance(in), nil }

func (r *request) getInstanceAddresses(in *Instance) (any, error) {
	var v instanceAddresses
	v.IPv4.Public, v.IPv4.Private = in.viewAddresses(in.PublicIPv4), in.viewAddresses(in.PrivateIPv4)
	v.IPv4.Shared, v.IPv4.Reserved = []addressView{}, []addressView{}
	v.IPv4.VPC = r.vpcAddresses(in)
	if in.IPv6.IsValid() {
		v.IPv6 = &instanceIPv6{SLAAC: in.viewAddresses(in.IPv6)[0], Global: []empty{}}
	}
	return v, nil
}

func (r *request) vpcAddresses(instances ...*Instance) []vpcAddressView {
	views := []vpcAddressView{}
	for _, in := range instances {
		if subnet, vpc := r.state.Subnet(in.SubnetID); subnet != nil {
			views = append(views, vpcAddressView{
				Address: in.VPCIPv4, VPCID: vpc.ID, SubnetID: subnet.ID, Region: in.Region,
				LinodeID: in.ID, Active: true,
				NAT: in.PublicIPv4, Gateway: gateway(subnet.Range), Prefix: subnet.Range.Bits(),
				SubnetMask: mask(subnet.Range),
			})
		}
	}
	return views
}

var vpcAddressColumns = columns[vpcAddressView]{
	"active":    func(vpcAddressView) []string { return text("true") },
	"linode_id": func(v vpcAddressView) []string { return number(v.LinodeID) },
	"region":    func(v vpcAddressView) []string { return text(v.Region) },
	"subnet_id": func(v vpcAddressView) []string { return number(v.SubnetID) },
	"vpc_id":    func(v vpcAddressView) []string { return number(v.VPCID) },
}

func (r *request) listAllVPCAddresses() (any, error) {
	return listing(r, r.vpcAddresses(r.visibleInstances()...), vpcAddressColumns, identity)
}

func (r *request) listVPCAddresses(vpc *VPC) (any, error) {
	inside := slices.DeleteFunc(r.vpcAddresses(r.visibleInstances()...), func(v vpcAddressView) bool {
		return v.VPCID != vpc.ID
	})
	return listing(r, inside, vpcAddressColumns, identity)
}

// listVPCIPv6 is empty: the simulated VPCs are IPv4 only.
func (r *request) listVPCIPv6(*VPC) (any, error) { return listing(r, nil, vpcAddressColumns, identity) }
