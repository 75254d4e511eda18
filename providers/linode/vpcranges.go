package linode

import (
	"context"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
)

const (
	// rangeBits is the size of the range that a balancer takes in a VPC subnet.
	rangeBits = 30
	// claimTTL is longer than a create takes. After the create, the subnet shows the range as used.
	claimTTL = 2 * time.Minute
)

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

// bounds returns an IPv4 range's first address and the one after its last.
func bounds(p netip.Prefix) (first, end uint64) {
	first = uint64(binary.BigEndian.Uint32(p.Addr().AsSlice()))
	return first, first + 1<<(32-p.Bits())
}

func rangeAt(address uint64) netip.Prefix {
	ip, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, uint32(address)))
	return netip.PrefixFrom(ip, rangeBits).Masked()
}

func highestRange(pool netip.Prefix) netip.Prefix {
	_, end := bounds(pool)
	return rangeAt(end - 1)
}

// lowestFree returns the pool's lowest /30 that overlaps none of used.
func lowestFree(pool netip.Prefix, used []netip.Prefix) (netip.Prefix, bool) {
	next, end := bounds(pool)
	for _, u := range sortedRanges(used) {
		if next < end && u.Overlaps(rangeAt(next)) {
			_, after := bounds(u)
			next = (after + 3) &^ 3
		}
	}
	return rangeAt(next), next < end
}

// rangeClaims holds the ranges of creates that the subnet may not show yet.
type rangeClaims struct {
	mu      sync.Mutex
	byOwner map[providers.Owner]rangeClaim
}

type rangeClaim struct {
	subnet int
	prefix netip.Prefix
	until  time.Time
}

// claim calls pick with the ranges that other owners have claimed in a subnet, and records the result under the same
// lock.
func (c *rangeClaims) claim(
	owner providers.Owner, subnet int, pick func(claimed []netip.Prefix) (netip.Prefix, error),
) (netip.Prefix, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.byOwner, func(o providers.Owner, claim rangeClaim) bool {
		return o == owner.Key() || claim.until.Before(now)
	})
	var claimed []netip.Prefix
	for _, claim := range c.byOwner {
		if claim.subnet == subnet {
			claimed = append(claimed, claim.prefix)
		}
	}
	prefix, err := pick(claimed)
	if err != nil {
		return netip.Prefix{}, err
	}
	if c.byOwner == nil {
		c.byOwner = map[providers.Owner]rangeClaim{}
	}
	c.byOwner[owner.Key()] = rangeClaim{subnet: subnet, prefix: prefix, until: now.Add(claimTTL)}
	return prefix, nil
}

func (c *rangeClaims) release(owner providers.Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byOwner, owner.Key())
}

// allocate says which range of a subnet a new balancer takes. Linode picks it
// unless the Service does, or a reserved range must be kept clear.
func (op *operation) allocate(
	ctx context.Context, n networkSpec, vpc int, subnet linodego.VPCSubnet,
) (linodego.NodeBalancerVPCOptions, error) {
	options := linodego.NodeBalancerVPCOptions{SubnetID: subnet.ID}
	whole, _ := netip.ParsePrefix(subnet.IPv4)
	switch {
	case n.ipv4Range.IsValid() && !within(n.ipv4Range, whole):
		return options, providers.NeedsUser(reasonSubnet, "%s is %s, which is outside subnet %s (%s)",
			backendRange.Key, n.ipv4Range, subnet.Label, subnet.IPv4)
	case n.ipv4Range.IsValid():
	case !n.pool.IsValid():
		return options, nil
	case !within(n.pool, whole):
		return options, providers.NeedsUser(reasonSubnet, "%s is %s, which is outside subnet %s (%s)",
			optionName(backendPool), n.pool, subnet.Label, subnet.IPv4)
	case !n.reserved.IsValid():
		options.IPv4Range, options.IPv4RangeAutoAssign = n.pool.String(), true
		return options, nil
	}
	current, err := op.api.GetVPCSubnet(ctx, vpc, subnet.ID)
	if err != nil {
		op.vpcs.Expire()
		return options, explain(err, "read subnet %s", subnet.Label)
	}
	instances, err := op.instanceRanges(ctx, n, vpc)
	if err != nil {
		return options, err
	}
	prefix, err := op.ranges.claim(op.Spec.Owner, subnet.ID, func(claimed []netip.Prefix) (netip.Prefix, error) {
		return n.pick(slices.Concat(rangesIn(current), claimed), instances)
	})
	options.IPv4Range = prefix.String()
	return options, err
}

// instanceRanges returns the Linodes' addresses in the VPC, which an allocated range must not include.
func (op *operation) instanceRanges(ctx context.Context, n networkSpec, vpc int) ([]netip.Prefix, error) {
	if n.ipv4Range.IsValid() {
		return nil, nil
	}
	addresses := op.vpcAddresses.Of(vpc)
	if err := addresses.Sync(ctx, earlier(op.Spec.Since, op.started.Add(-addressTTL))); err != nil {
		return nil, err
	}
	var instances []netip.Prefix
	for _, a := range addresses.All() {
		instances = append(instances, netip.PrefixFrom(a.ip, 32))
	}
	return instances, nil
}

func rangesIn(subnet *linodego.VPCSubnet) (used []netip.Prefix) {
	for _, nb := range subnet.Nodebalancers {
		if p, err := providers.CIDR().Parse(nb.Ipv4Range); err == nil && p.Addr().Is4() {
			used = append(used, p)
		}
	}
	return used
}

// pick chooses a range, given those that other balancers have.
func (n networkSpec) pick(used, instances []netip.Prefix) (netip.Prefix, error) {
	if n.ipv4Range.IsValid() {
		if slices.ContainsFunc(append(used, n.reserved), n.ipv4Range.Overlaps) {
			return netip.Prefix{}, providers.NeedsUser(reasonSubnet,
				"%s is %s, which is reserved or has another NodeBalancer: choose a free range",
				backendRange.Key, n.ipv4Range)
		}
		return n.ipv4Range, nil
	}
	if slices.ContainsFunc(used, n.reserved.Overlaps) {
		return netip.Prefix{}, providers.NeedsUser(reasonSubnet,
			"the reserved range %s is assigned to a NodeBalancer: delete that one, or reserve another range",
			n.reserved)
	}
	free, ok := lowestFree(n.pool, slices.Concat(used, instances, []netip.Prefix{n.reserved}))
	if !ok {
		return netip.Prefix{}, providers.NeedsUser(reasonSubnet, "every /30 of %s is in use or reserved: widen %s",
			n.pool, optionName(backendPool))
	}
	return free, nil
}
