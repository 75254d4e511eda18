package aws

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

func unavailable(format string, args ...any) error {
	return providers.NeedsUser(providers.ReasonAddressUnavailable, format, args...)
}

// Resolve looks in the regions in use, and only then in the rest.
func (d *driver) Resolve(ctx context.Context, q providers.Query, name string) (*providers.Reservation, error) {
	matches, err := reservationsIn(ctx, d.usable(q.Regions), name, q.Since)
	var inUseAnswered bool
	if len(matches) == 0 && err == nil {
		inUseAnswered = len(q.Regions) > 0
		var others []*region
		if others, err = d.otherRegions(ctx, q.Regions); err != nil {
			return nil, err
		}
		matches, err = reservationsIn(ctx, others, name, q.Since)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	known, seen := d.reservations[name]
	switch {
	case len(matches) > 1:
		return nil, unavailable(
			"%.100q stands for %d addresses, in %s: use an allocation id, or an address that only one VPC holds",
			name, len(matches), joinNames(each(matches, func(r providers.Reservation) string { return r.Region })))
	case len(matches) == 1:
		d.reservations[name] = matches[0]
		return &matches[0], nil
	case err != nil && seen:
		// An address never changes region, so use the earlier answer. An unreachable region must not block the
		// Service's other regions.
		return &known, nil
	case inUseAnswered:
		// Ignore the error of a region that is not in use: no balancer could take an address from there.
		err = nil
	}
	delete(d.reservations, name)
	return nil, err
}

func reservationsIn(
	ctx context.Context, regions []*region, name string, since time.Time,
) ([]providers.Reservation, error) {
	var mu sync.Mutex
	var all []providers.Reservation
	// Only an allocation id or a public address is unique across regions, so that the first match is enough.
	ip, _ := netip.ParseAddr(name)
	unique := allocationID.MatchString(name) || (ip.IsValid() && !isPrivate(ip))
	_, err := askRegions(ctx, regions, unique, func(ctx context.Context, r *region) (bool, error) {
		matches, err := r.reservations(ctx, name, since)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, matches...)
		return len(matches) > 0, err
	})
	return all, err
}

var (
	allocationID = fullMatch(`eipalloc-[0-9a-z]+`)
	sharedSpace  = netip.MustParsePrefix("100.64.0.0/10")
)

func isPrivate(ip netip.Addr) bool { return ip.IsPrivate() || sharedSpace.Contains(ip) }

// reservations finds an Elastic IP by id, address or Name tag, or else an
// address within a subnet. AWS has no way to reserve the latter.
func (r *region) reservations(ctx context.Context, name string, since time.Time) ([]providers.Reservation, error) {
	ip, notIP := providers.IP().Parse(name)
	elastic, err := r.elasticIPs(ctx)
	if err != nil {
		return nil, err
	}
	var matches []providers.Reservation
	for _, a := range elastic {
		public, err := netip.ParseAddr(value(a.PublicIp))
		label := ec2Tags(a.Tags)["Name"]
		if err == nil && (name == value(a.AllocationId) || public == ip || (label != "" && name == label)) {
			matches = append(matches,
				providers.Reservation{Prefix: host(public), ID: value(a.AllocationId), Name: label, Region: r.name})
		}
	}
	if len(matches) > 0 || notIP != nil {
		return matches, nil
	}
	subnets, err := listAll(ctx, r.subnets, since)
	if err != nil {
		return nil, err
	}
	vpc, err := r.network(ctx)
	s := first(subnets, func(s subnet) bool { return s.contains(ip) && (vpc == "" || s.vpc == vpc) })
	if err == nil && s.vpc != "" {
		matches = append(matches, providers.Reservation{Prefix: host(ip), Region: r.name, Network: s.vpc})
	}
	return matches, err
}

func host(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }

func (r *region) elasticIPs(ctx context.Context) ([]ec2types.Address, error) {
	out, err := r.api.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{})
	return value(out).Addresses, err
}

// reservedSet is a balancer's reserved addresses by kind.
type reservedSet struct {
	elastic       []providers.Reservation
	private, ipv6 []netip.Addr
}

// checkReserved checks that the reserved addresses suit a new balancer and are free.
func (op *operation) checkReserved(ctx context.Context) (set reservedSet, err error) {
	for _, r := range op.Spec.Reserved {
		switch ip := r.Prefix.Addr(); {
		case r.ID != "" && op.Spec.Internal:
			return set, unavailable("Elastic IP %s needs a public balancer, and the Service is internal", ip)
		case r.ID != "":
			set.elastic = append(set.elastic, r)
		case ip.Is6() && !op.plan.dualStack:
			return set, unavailable("address %s needs a dual-stack balancer: set %s: dualstack", ip, addressType.Key)
		case ip.Is6():
			set.ipv6 = append(set.ipv6, ip)
		case !op.Spec.Internal:
			return set, unavailable("private address %s needs an internal balancer, and the Service is public", ip)
		default:
			set.private = append(set.private, ip)
		}
	}
	if len(set.elastic) == 0 {
		return set, nil
	}
	all, err := op.elasticIPs(ctx)
	if err != nil {
		return set, err
	}
	for _, r := range set.elastic {
		a := first(all, func(a ec2types.Address) bool { return value(a.AllocationId) == r.ID })
		if a.AllocationId == nil {
			return set, unavailable("Elastic IP %s (%s) is no longer in %s", r.Prefix.Addr(), r.ID, op.name)
		}
		if value(a.AssociationId) != "" {
			return set, unavailable("Elastic IP %s (%s) is in use: disassociate it. "+
				"It stays busy for some minutes after its balancer is deleted", r.Prefix.Addr(), r.ID)
		}
	}
	return set, nil
}

// assign gives Elastic IPs to the subnets in order, and other addresses to the subnets that hold them.
func (set reservedSet) assign(subnets []subnet, mappings []elbtypes.SubnetMapping) error {
	for _, ip := range slices.Concat(set.private, set.ipv6) {
		i := slices.IndexFunc(subnets, func(s subnet) bool { return s.contains(ip) })
		if i < 0 {
			return unavailable("address %s lies in none of the balancer's subnets: name its subnet in %s",
				ip, subnetNames.Key)
		}
		slot := &mappings[i].PrivateIPv4Address
		if ip.Is6() {
			slot = &mappings[i].IPv6Address
		}
		if *slot != nil {
			return unavailable("addresses %s and %s are both in %s, which takes one of each family",
				**slot, ip, subnets[i].id)
		}
		*slot = new(ip.String())
	}
	if n := len(set.elastic); n > 0 && n != len(subnets) {
		return unavailable(
			"the region has %d Elastic IPs for %d subnets: list one for each, or name as many subnets in %s",
			n, len(subnets), subnetNames.Key)
	}
	for i, r := range set.elastic {
		mappings[i].AllocationId = &r.ID
	}
	return nil
}

// holds reports whether the balancer has a reserved address.
func (op *operation) holds(r providers.Reservation) bool {
	for _, z := range op.lb.AvailabilityZones {
		for _, a := range z.LoadBalancerAddresses {
			if (r.ID != "" && value(a.AllocationId) == r.ID) ||
				slices.Contains(parseIPs(a.IpAddress, a.PrivateIPv4Address, a.IPv6Address), r.Prefix.Addr()) {
				return true
			}
		}
	}
	return slices.ContainsFunc(op.lb.interfaces, func(n balancerInterface) bool {
		return slices.Contains(n.addresses, r.Prefix.Addr())
	})
}
