package linode

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

// addressKind is the kind of address on which a balancer reaches nodes.
type addressKind string

const (
	overPrivate addressKind = "private IPv4"
	overVPC     addressKind = "a VPC"
	overIPv6    addressKind = "public IPv6"
)

// networkSpec is how the Service and the account want nodes to be reached.
type networkSpec struct {
	kind addressKind
	// vpc and subnet are names or ids. Either may be empty.
	vpc, subnet string
	// ipv4Range is the Service's own choice; pool and reserved are the account's.
	ipv4Range, pool, reserved netip.Prefix
}

func networkSpecOf(spec providers.Spec, region providers.RegionSettings) networkSpec {
	n := networkSpec{
		kind: overPrivate, vpc: region.Network,
		ipv4Range: backendRange.Get(spec.Options), pool: backendPool.Get(region.Options),
		reserved: reservedRange.Get(region.Options),
	}
	if len(region.Subnets) > 0 {
		n.subnet = region.Subnets[0]
	}
	if name, ok := backendVPC.Lookup(spec.Options); ok && name != n.vpc {
		n.vpc, n.subnet = name, ""
	}
	n.subnet = cmp.Or(backendSubnet.Get(spec.Options), n.subnet)
	id, byID := backendSubnetID.Lookup(spec.Options)
	if byID {
		n.vpc, n.subnet = "", strconv.Itoa(id)
	}
	switch {
	case annotationOrOption(ipv6Backends, spec, ipv6BackendsDefault, region):
		n.kind = overIPv6
	case byID || n.vpc != "":
		n.kind = overVPC
	}
	return n
}

// backendNetwork is how one balancer reaches nodes.
type backendNetwork struct {
	kind        addressKind
	vpc, subnet int
}

func (n backendNetwork) target(ip netip.Addr, name string) target {
	if n.kind == overVPC && ip.Is4() {
		return target{ip: ip, name: name, subnet: n.subnet}
	}
	return target{ip: ip, name: name}
}

// chooseNetwork returns the wanted backend network if the balancer can switch to it, and else the one that it was
// created with.
func (op *operation) chooseNetwork(ctx context.Context) (backendNetwork, error) {
	current, err := op.currentNetwork(ctx)
	if err != nil {
		return backendNetwork{}, err
	}
	wanted := networkSpecOf(op.Spec, op.region).kind
	// Only older balancers, which have no fixed backend connectivity, can switch.
	fixed := slices.Contains([]linodego.NodeBalancerBackendConnectivity{
		linodego.NBBackendConnectivityLegacy, linodego.NBBackendConnectivityVPC, linodego.NBBackendConnectivityIPv6,
	}, op.balancer.connectivity)
	switch {
	case wanted == overIPv6 && !fixed:
		return backendNetwork{kind: overIPv6}, nil
	case current.kind == overIPv6 && !fixed && wanted == overPrivate:
		return backendNetwork{kind: overPrivate}, nil
	case wanted != current.kind && wanted != overPrivate, current.kind == overIPv6 && wanted == overPrivate:
		op.Warnf(reasonSettingIgnored,
			"the NodeBalancer reaches nodes over %s and cannot change to %s; that takes a new balancer",
			current.kind, wanted)
	}
	return current, nil
}

func (op *operation) currentNetwork(ctx context.Context) (backendNetwork, error) {
	switch op.balancer.connectivity {
	case linodego.NBBackendConnectivityLegacy:
		return backendNetwork{kind: overPrivate}, nil
	case linodego.NBBackendConnectivityIPv6:
		return backendNetwork{kind: overIPv6}, nil
	}
	if op.Memory.network == nil {
		vpcs, err := listAll(ctx, "the NodeBalancer's VPCs",
			childrenOf(op.balancer.id, op.api.ListNodeBalancerVPCConfigs))
		if err != nil {
			return backendNetwork{}, err
		}
		op.Memory.network = &backendNetwork{kind: overPrivate}
		if len(vpcs) > 0 {
			op.Memory.network = &backendNetwork{kind: overVPC, vpc: vpcs[0].VPCID, subnet: vpcs[0].SubnetID}
		}
	}
	return *op.Memory.network, nil
}

// newNetwork resolves the backend network for a balancer that is about to be created.
func (op *operation) newNetwork(ctx context.Context) (backendNetwork, []linodego.NodeBalancerVPCOptions, error) {
	n := networkSpecOf(op.Spec, op.region)
	if n.kind != overVPC {
		return backendNetwork{kind: n.kind}, nil, nil
	}
	vpc, subnet, err := op.findSubnet(ctx, n, earlier(op.Spec.Since, op.started.Add(-addressTTL)))
	if needsUser(err) {
		vpc, subnet, err = op.findSubnet(ctx, n, op.Spec.Since)
	}
	if err != nil {
		return backendNetwork{}, nil, err
	}
	options, err := op.allocate(ctx, n, vpc, subnet)
	return backendNetwork{kind: overVPC, vpc: vpc, subnet: subnet.ID}, []linodego.NodeBalancerVPCOptions{options}, err
}

func (op *operation) findSubnet(
	ctx context.Context, n networkSpec, since time.Time,
) (vpcID int, subnet linodego.VPCSubnet, err error) {
	if err := op.vpcs.Sync(ctx, since); err != nil {
		return 0, subnet, err
	}
	named := func(name string, id int, label string) bool {
		return name == "" || name == label || name == strconv.Itoa(id)
	}
	region := op.Spec.Owner.Region
	vpcs := slices.DeleteFunc(op.vpcs.All(), func(v linodego.VPC) bool {
		return v.Region != region || !named(n.vpc, v.ID, v.Label)
	})
	if len(vpcs) == 0 && n.vpc != "" {
		return 0, subnet, providers.NeedsUser(reasonSubnet, "the account has no VPC %.100q in %s", n.vpc, region)
	}
	for _, vpc := range vpcs {
		if n.subnet == "" && len(vpc.Subnets) != 1 {
			return 0, subnet, providers.NeedsUser(reasonSubnet,
				"VPC %s has %d subnets: name one in the CloudAccount, or with %s",
				vpc.Label, len(vpc.Subnets), backendSubnet.Key)
		}
		i := slices.IndexFunc(vpc.Subnets, func(s linodego.VPCSubnet) bool { return named(n.subnet, s.ID, s.Label) })
		if i >= 0 {
			return vpc.ID, vpc.Subnets[i], nil
		}
	}
	if n.vpc != "" {
		return 0, subnet, providers.NeedsUser(reasonSubnet, "VPC %.100q has no subnet %.100q", n.vpc, n.subnet)
	}
	return 0, subnet, providers.NeedsUser(reasonSubnet, "no VPC in %s has subnet %s", region, n.subnet)
}

func vpcsOf(api *linodego.Client) listing.Source[linodego.VPC] {
	return listing.Source[linodego.VPC]{
		List: func(ctx context.Context) ([]linodego.VPC, error) { return listAll(ctx, "VPCs", api.ListVPCs) },
		ID:   func(v linodego.VPC) string { return strconv.Itoa(v.ID) },
	}
}

// vpcAddress is a Linode's address in a VPC.
type vpcAddress struct {
	ip               netip.Addr
	instance, subnet int
}

func vpcAddressesOf(api *linodego.Client) func(vpc int) listing.Source[vpcAddress] {
	return func(vpc int) listing.Source[vpcAddress] {
		return listing.Source[vpcAddress]{
			List: func(ctx context.Context) (addresses []vpcAddress, err error) {
				all, err := listAll(ctx, "the addresses of VPC "+strconv.Itoa(vpc),
					childrenOf(vpc, api.ListVPCIPAddresses))
				for _, a := range all {
					// The rest are routed ranges, and addresses of balancers and databases.
					if a.Address != nil && a.LinodeID != 0 && addressOf(*a.Address).Is4() {
						addresses = append(addresses,
							vpcAddress{ip: addressOf(*a.Address), instance: a.LinodeID, subnet: a.SubnetID})
					}
				}
				return addresses, err
			},
			ID:   func(a vpcAddress) string { return a.ip.String() },
			Keys: func(a vpcAddress) []string { return []string{strconv.Itoa(a.instance)} },
		}
	}
}

// vpcAddressOf prefers the node's own address, and then one in the balancer's subnet.
func (op *operation) vpcAddressOf(network backendNetwork, in *instance, n *regions.Node) (ip netip.Addr, subnet int) {
	for _, e := range op.vpcAddresses.Of(network.vpc).Find(strconv.Itoa(in.id)) {
		switch a := e.Value; {
		case slices.Contains(n.InternalIPs, a.ip):
			return a.ip, a.subnet
		case !ip.IsValid() || a.subnet == network.subnet && subnet != network.subnet:
			ip, subnet = a.ip, a.subnet
		}
	}
	return ip, subnet
}
