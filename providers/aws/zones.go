package aws

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// subnetMappings chooses a new balancer's VPC and subnets, and gives each its reserved addresses.
func (op *operation) subnetMappings(ctx context.Context) ([]elbtypes.SubnetMapping, error) {
	since := op.since
	if op.recalled {
		since = op.Memory.snapshot.details.oldest.Add(-searchListTTL) // The last attempt has chosen from the same.
	}
	if err := op.subnets.Sync(ctx, since); err != nil {
		return nil, err
	}
	if err := op.syncInstances(ctx); err != nil {
		return nil, err
	}
	if err := op.chooseVPC(ctx); err != nil {
		return nil, err
	}
	reserved, err := op.checkReserved(ctx)
	if err != nil {
		return nil, err
	}
	subnets, err := op.namedSubnets(ctx)
	if err == nil && len(subnets) == 0 {
		subnets, err = op.defaultSubnets(ctx, reserved)
	}
	if err != nil {
		return nil, err
	}
	mappings := each(subnets, func(s subnet) elbtypes.SubnetMapping { return op.mapping(s, op.plan.sourceNAT) })
	return mappings, reserved.assign(subnets, mappings)
}

// defaultSubnets takes a subnet in every zone, or as many as there are reserved addresses.
func (op *operation) defaultSubnets(ctx context.Context, reserved reservedSet) ([]subnet, error) {
	eligible, err := op.eligibleSubnets(ctx)
	if err != nil {
		return nil, err
	}
	if len(eligible) == 0 {
		needs := "8 free addresses"
		if op.plan.dualStack {
			needs += " and an IPv6 range"
		} else if op.plan.classic != nil {
			needs += " in a /27 or larger"
		}
		return nil, noSubnet("%s in %s has no subnet for an %s balancer: tag one per zone %s=1, or name them in %s. "+
			"Each needs %s, and one tagged for other clusters needs the tag %s too (see the account option %s)",
			op.vpc, op.name, op.plan.scheme(), op.roleTag(), subnetNames.Key, needs, op.clusterTag(), clusterName.Key)
	}
	if fixed := firstNonEmpty(reserved.private, reserved.ipv6); len(fixed) > 0 {
		subnets := where(eligible, func(s subnet) bool { return slices.ContainsFunc(fixed, s.contains) })
		return subnets, op.checkSubnets(subnets, "the reserved addresses")
	}
	subnets := bestPerZone(eligible)
	if n := len(reserved.elastic); n > 0 && n < len(subnets) {
		nodes := op.nodesByZone()
		slices.SortStableFunc(subnets, func(a, b subnet) int { return cmp.Compare(nodes[b.zone], nodes[a.zone]) })
		subnets = subnets[:n]
	}
	return subnets, nil
}

func (op *operation) nodesByZone() map[string]int {
	nodes := map[string]int{}
	for _, n := range op.Spec.Targets {
		if i, err := op.instanceOf(n); err == nil && i.vpc == op.vpc {
			nodes[i.zone]++
		}
	}
	return nodes
}

func (op *operation) mapping(s subnet, nat elbtypes.EnablePrefixForIpv6SourceNatEnum) elbtypes.SubnetMapping {
	m := elbtypes.SubnetMapping{SubnetId: &s.id}
	if nat == "on" {
		m.SourceNatIpv6Prefix = new("auto_assigned")
		inSubnet := func(n netip.Prefix) bool { return s.contains(n.Addr()) }
		if prefix := first(sourceNATPrefixes.Get(op.Spec.Options), inSubnet); prefix.IsValid() {
			m.SourceNatIpv6Prefix = new(prefix.String())
		}
	}
	return m
}

func (b *balancer) inZone(name string) bool {
	return slices.ContainsFunc(b.AvailabilityZones, func(z elbtypes.AvailabilityZone) bool {
		return value(z.ZoneName) == name
	})
}

// syncZones gives the balancer the subnets that the Service names. If it names none, a zone is added when a target
// appears there, and none is removed: each zone has a published address, which a change of subnet tags must not take
// away.
func (op *operation) syncZones(ctx context.Context) error {
	if !isActive(op.lb.LoadBalancer) {
		return nil
	}
	want, err := op.namedSubnets(ctx)
	if err != nil {
		return err
	}
	if len(want) > 0 {
		return op.moveToSubnets(ctx, want)
	}
	nodes := op.nodesByZone()
	if len(op.Spec.Reserved) > 0 ||
		!slices.ContainsFunc(sortedKeys(nodes), func(zone string) bool { return !op.lb.inZone(zone) }) {
		return nil
	}
	if err := op.subnets.Sync(ctx, op.details.since); err != nil {
		return err
	}
	eligible, err := op.eligibleSubnets(ctx)
	if err != nil {
		return err
	}
	add := where(bestPerZone(eligible), func(s subnet) bool { return nodes[s.zone] > 0 && !op.lb.inZone(s.zone) })
	return op.addSubnets(ctx, add)
}

func (op *operation) addSubnets(ctx context.Context, add []subnet) error {
	if len(add) == 0 {
		return nil
	}
	change := "added subnets " + joinNames(each(add, func(s subnet) string { return s.id }))
	return op.setSubnets(ctx, op.lb.AvailabilityZones, add, op.lb.EnablePrefixForIpv6SourceNat, change)
}

// moveToSubnets adds subnets before it removes any. AWS cannot replace a zone's subnet in one request, so this call
// removes the zone, and the next one adds it again.
func (op *operation) moveToSubnets(ctx context.Context, want []subnet) error {
	wanted := func(z elbtypes.AvailabilityZone) bool {
		return slices.ContainsFunc(want, func(s subnet) bool { return s.id == value(z.SubnetId) })
	}
	add := where(want, func(s subnet) bool { return !op.lb.inZone(s.zone) })
	keep := where(op.lb.AvailabilityZones, wanted)
	switch {
	case len(add) == 0 && len(keep) == len(op.lb.AvailabilityZones):
		return nil
	case len(op.Spec.Reserved) > 0:
		op.Warnf(reasonNoSubnet, "%s changed, but a balancer with reserved addresses keeps its subnets",
			subnetNames.Key)
		return nil
	case len(add) > 0:
		return cmp.Or(op.addSubnets(ctx, add), providers.Working(longWait, "AWS is changing the balancer's subnets"))
	case len(keep) == 0:
		return noSubnet("%s replaces the subnet of every zone at once, which would drop all addresses: "+
			"change one zone at a time, or add a zone first", subnetNames.Key)
	case !op.canServeFrom(keep):
		return providers.Working(longWait, "waiting for the new zones before the old ones go")
	}
	err := op.setSubnets(ctx, keep, nil, op.lb.EnablePrefixForIpv6SourceNat,
		"removed the subnets that the Service no longer names")
	return cmp.Or(err, providers.Working(longWait, "AWS is changing the balancer's subnets"))
}

// canServeFrom reports whether the other zones can go. A Classic Load Balancer need not have an address in every zone.
func (op *operation) canServeFrom(zones []elbtypes.AvailabilityZone) bool {
	if op.lb.classic == nil {
		return op.hasAllAddresses()
	}
	return slices.ContainsFunc(zones, func(z elbtypes.AvailabilityZone) bool {
		return len(zoneAddresses(op.lb.LoadBalancer, op.lb.interfaces, z)) > 0
	})
}

// setSubnets keeps some zones and adds subnets.
func (op *operation) setSubnets(
	ctx context.Context, keep []elbtypes.AvailabilityZone, add []subnet, nat elbtypes.EnablePrefixForIpv6SourceNatEnum,
	change string,
) (err error) {
	var zones []elbtypes.AvailabilityZone
	if op.lb.classic != nil {
		zones, err = op.setClassicSubnets(ctx, keep, add)
	} else {
		zones, err = op.setNetworkSubnets(ctx, keep, add, nat)
	}
	if engine.IsKind(err, providers.KindThrottled) {
		// This budget gains one request in five seconds. Working lets the later steps update the targets meanwhile.
		return providers.Working(longWait, "waiting for the request budget to change the balancer's subnets")
	}
	// With new subnets, the same code can mean that an Elastic IP is still busy.
	if isCode(err, "ResourceInUse") && len(add) == 0 {
		return op.heldByService("taken out of a zone")
	}
	if op.wrote(err, "%s", change) == nil {
		op.lb.AvailabilityZones, op.lb.EnablePrefixForIpv6SourceNat = zones, nat
	}
	return err
}

// setNetworkSubnets must repeat the addresses of the kept zones, since AWS cannot change them.
func (op *operation) setNetworkSubnets(
	ctx context.Context, keep []elbtypes.AvailabilityZone, add []subnet, nat elbtypes.EnablePrefixForIpv6SourceNatEnum,
) ([]elbtypes.AvailabilityZone, error) {
	in := &elb.SetSubnetsInput{LoadBalancerArn: &op.lb.arn}
	if op.lb.IpAddressType == elbtypes.IpAddressTypeDualstack {
		in.EnablePrefixForIpv6SourceNat = nat
	}
	for _, z := range keep {
		m := op.mapping(subnet{id: value(z.SubnetId)}, nat)
		if nat == "on" && len(z.SourceNatIpv6Prefixes) > 0 {
			m.SourceNatIpv6Prefix = &z.SourceNatIpv6Prefixes[0]
		}
		for _, a := range z.LoadBalancerAddresses {
			m.AllocationId, m.IPv6Address = cmp.Or(a.AllocationId, m.AllocationId), cmp.Or(a.IPv6Address, m.IPv6Address)
			if op.lb.Scheme == elbtypes.LoadBalancerSchemeEnumInternal {
				m.PrivateIPv4Address = cmp.Or(a.PrivateIPv4Address, m.PrivateIPv4Address)
			}
		}
		in.SubnetMappings = append(in.SubnetMappings, m)
	}
	for _, s := range add {
		in.SubnetMappings = append(in.SubnetMappings, op.mapping(s, nat))
	}
	out, err := op.api.SetSubnets(ctx, in)
	return value(out).AvailabilityZones, err
}
