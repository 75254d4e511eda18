package aws

import (
	"context"
	"net/netip"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spanlb/spanlb/providers/internal/listing"
)

// podInterface is a network interface that may have Pods' addresses.
type podInterface struct {
	id             string
	securityGroups []string
	// keys are its addresses and delegated prefixes.
	keys []string
}

func podInterfaceSource(api *client, vpc string) listing.Source[podInterface] {
	return listing.Source[podInterface]{
		ID:   func(n podInterface) string { return n.id },
		Keys: func(n podInterface) []string { return n.keys },
		List: func(ctx context.Context) ([]podInterface, error) {
			all, err := describeInterfaces(ctx, api, filter("vpc-id", vpc))
			return each(all, podInterfaceOf), err
		},
	}
}

func podInterfaceOf(n ec2types.NetworkInterface) podInterface {
	return podInterface{id: value(n.NetworkInterfaceId), securityGroups: groupIDs(n.Groups), keys: slices.Concat(
		[]string{value(n.PrivateIpAddress)},
		each(n.PrivateIpAddresses, func(a ec2types.NetworkInterfacePrivateIpAddress) string {
			return value(a.PrivateIpAddress)
		}),
		each(n.Ipv6Addresses, func(a ec2types.NetworkInterfaceIpv6Address) string { return value(a.Ipv6Address) }),
		each(n.Ipv4Prefixes, func(a ec2types.Ipv4PrefixSpecification) string { return value(a.Ipv4Prefix) }),
		each(n.Ipv6Prefixes, func(a ec2types.Ipv6PrefixSpecification) string { return value(a.Ipv6Prefix) }),
	)}
}

// podSecurityGroups returns the security groups of the interface that has a Pod's address.
func (op *operation) podSecurityGroups(ip netip.Addr) ([]string, bool) {
	// EC2 delegates prefixes of one size for each family.
	delegated := netip.PrefixFrom(ip, 28)
	if ip.Is6() {
		delegated = netip.PrefixFrom(ip, 80)
	}
	for _, key := range []string{ip.String(), delegated.Masked().String()} {
		if matches := lookup(op.podInterfaces.Of(op.vpc), key); len(matches) > 0 {
			return matches[0].securityGroups, true
		}
	}
	return nil, false
}
