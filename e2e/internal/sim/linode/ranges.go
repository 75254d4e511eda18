package linode

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// smallestRange is the prefix length that a balancer needs in a subnet.
const smallestRange = 30

type vpcInput struct {
	SubnetID   int    `json:"subnet_id"`
	Range      string `json:"ipv4_range"`
	AutoAssign bool   `json:"ipv4_range_auto_assign"`
}

type vpcConfigView struct {
	VPCConfig
	BalancerID int `json:"nodebalancer_id"`
}

func (nb *NodeBalancer) vpcConfig(subnetID int) (VPCConfig, bool) {
	if i := slices.IndexFunc(nb.VPCs, func(v VPCConfig) bool { return v.SubnetID == subnetID }); i >= 0 {
		return nb.VPCs[i], true
	}
	return VPCConfig{}, false
}

func (r *request) listVPCConfigs(nb *NodeBalancer) (any, error) {
	return listing(r, nb.VPCs, nil, func(v VPCConfig) vpcConfigView { return vpcConfigView{v, nb.ID} })
}

func (r *request) getVPCConfig(nb *NodeBalancer) (any, error) {
	for _, v := range nb.VPCs {
		if v.ID == r.pathID("vpc") {
			return vpcConfigView{v, nb.ID}, nil
		}
	}
	return nil, errNotFound
}

// joinSubnet gives a new balancer its range in a subnet.
func (r *request) joinSubnet(p problems, nb *NodeBalancer, in vpcInput) {
	subnet, vpc := r.state.Subnet(in.SubnetID)
	_, twice := nb.vpcConfig(in.SubnetID)
	if !p.require(subnet != nil && r.owns(vpc.Account), "subnet_id", "Subnet not found") ||
		!p.require(vpc.Region == nb.Region, "subnet_id", "The subnet must be in the NodeBalancer's region") ||
		!p.require(!twice && (len(nb.VPCs) == 0 || nb.VPCs[0].VPCID == vpc.ID), "subnet_id",
			"Subnets must be distinct and in one VPC") {
		return
	}
	nb.VPCs = append(nb.VPCs,
		VPCConfig{ID: r.base.NextID(), VPCID: vpc.ID, SubnetID: subnet.ID, Range: r.chooseRange(p, subnet, in)})
}

func (r *request) chooseRange(p problems, subnet *Subnet, in vpcInput) netip.Prefix {
	const field = "ipv4_range"
	wanted, ok := subnet.Range, true
	if in.Range != "" {
		wanted, ok = parseRange(p, field, in.Range)
	}
	if !ok || !p.require(wanted.Bits() <= smallestRange, field, "Must be a /30 or larger") ||
		!p.require(wanted.Bits() >= subnet.Range.Bits() && subnet.Range.Overlaps(wanted), field,
			"Must be within the subnet "+subnet.Range.String()) {
		return wanted
	}
	taken := r.state.takenIn(subnet.ID)
	if in.Range != "" && !in.AutoAssign {
		p.require(!slices.ContainsFunc(taken, wanted.Overlaps), field,
			"Overlaps addresses already in use in the subnet")
		return wanted
	}
	free, ok := firstFree(wanted, smallestRange, append(taken, subnet.reservedAddresses()))
	p.require(ok, field, "No free /30 is left in "+wanted.String())
	return free
}

// reservedAddresses returns the subnet's network address and its gateway.
func (s *Subnet) reservedAddresses() netip.Prefix { return netip.PrefixFrom(s.Range.Addr(), 31) }

// takenIn lists what balancers and instances use of a subnet.
func (s *State) takenIn(subnetID int) []netip.Prefix {
	return slices.Concat(
		lists.Map(s.balancersIn(subnetID), func(b subnetBalancer) netip.Prefix { return b.Range }),
		lists.Map(s.instancesIn(subnetID), func(in *Instance) netip.Prefix { return netip.PrefixFrom(in.VPCIPv4, 32) }))
}

// firstFree returns the lowest block of that length in an IPv4 pool that
// overlaps nothing taken.
func firstFree(pool netip.Prefix, bits int, taken []netip.Prefix) (netip.Prefix, bool) {
	for next := pool.Addr().As4(); pool.Contains(netip.AddrFrom4(next)); {
		block := netip.PrefixFrom(netip.AddrFrom4(next), bits)
		if !slices.ContainsFunc(taken, block.Overlaps) {
			return block, true
		}
		binary.BigEndian.PutUint32(next[:], binary.BigEndian.Uint32(next[:])+1<<(32-bits))
	}
	return netip.Prefix{}, false
}
