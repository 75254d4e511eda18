package aws

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

const (
	publicRole   = "kubernetes.io/role/elb"
	internalRole = "kubernetes.io/role/internal-elb"
	// minFreeIPs is how many free addresses AWS requires in a balancer's subnet.
	minFreeIPs = 8
	// classicSubnetBits is the smallest subnet that a Classic Load Balancer takes.
	classicSubnetBits = 27
)

type subnet struct {
	id, vpc, zone string
	ranges        []netip.Prefix
	free          int32
	// edge is set in Local Zones, Wavelength Zones and Outposts, which cannot be mixed with others.
	edge bool
	tags tags
}

func subnetSource(api *client) listing.Source[subnet] {
	return listing.Source[subnet]{
		ID:   func(s subnet) string { return s.id },
		Keys: func(s subnet) []string { return []string{s.id, s.tags["Name"]} },
		List: func(ctx context.Context) ([]subnet, error) {
			return pages(func(token *string) ([]subnet, *string, error) {
				out, err := api.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{NextToken: token, MaxResults: ec2Page})
				return each(value(out).Subnets, subnetOf), value(out).NextToken, err
			})
		},
	}
}

var (
	ec2Page      = new(int32(1000))
	standardZone = fullMatch(`[a-z]+(-[a-z]+)+-\d+[a-z]`)
)

func filter(name string, values ...string) []ec2types.Filter {
	return []ec2types.Filter{{Name: &name, Values: values}}
}

func subnetOf(s ec2types.Subnet) subnet {
	out := subnet{
		id: value(s.SubnetId), vpc: value(s.VpcId), zone: value(s.AvailabilityZone),
		free: value(s.AvailableIpAddressCount), tags: ec2Tags(s.Tags),
		edge: value(s.OutpostArn) != "" || !standardZone.MatchString(value(s.AvailabilityZone)),
	}
	blocks := []*string{s.CidrBlock}
	for _, a := range s.Ipv6CidrBlockAssociationSet {
		if !strings.HasPrefix(string(value(a.Ipv6CidrBlockState).State), "disassoc") {
			blocks = append(blocks, a.Ipv6CidrBlock)
		}
	}
	for _, block := range blocks {
		if prefix, err := netip.ParsePrefix(value(block)); err == nil {
			out.ranges = append(out.ranges, prefix)
		}
	}
	return out
}

func (s subnet) contains(ip netip.Addr) bool {
	return slices.ContainsFunc(s.ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
}

func (s subnet) hasIPv6() bool {
	return slices.ContainsFunc(s.ranges, func(p netip.Prefix) bool { return p.Addr().Is6() })
}

func noSubnet(format string, args ...any) error {
	return providers.NeedsUser(reasonNoSubnet, format, args...)
}

// network returns the id of the VPC that the account names for the region, if it names one.
func (r *region) network(ctx context.Context) (string, error) {
	name := r.settings.Network
	if name == "" || vpcID.MatchString(name) {
		return name, nil
	}
	vpcs, err := pages(func(token *string) ([]ec2types.Vpc, *string, error) {
		out, err := r.api.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{NextToken: token, MaxResults: ec2Page})
		return value(out).Vpcs, value(out).NextToken, err
	})
	if err != nil {
		return "", err
	}
	vpcs = where(vpcs, func(v ec2types.Vpc) bool { return ec2Tags(v.Tags)["Name"] == name })
	if len(vpcs) != 1 {
		return "", providers.NeedsUser(providers.ReasonInvalidAccount,
			"%d VPCs in %s are named %q: give the account's network as an id", len(vpcs), r.name, name)
	}
	return value(vpcs[0].VpcId), nil
}

var vpcID = fullMatch(`vpc-[0-9a-f]{8,17}`)

// chooseVPC chooses a new balancer's VPC: the account's network, else that of the account's subnets, else the one with
// most nodes.
func (op *operation) chooseVPC(ctx context.Context) (err error) {
	if op.vpc, err = op.network(ctx); err != nil || op.vpc != "" {
		return err
	}
	for _, name := range op.settings.Subnets {
		if matches := lookup(op.subnets, name); len(matches) == 1 {
			op.vpc = matches[0].vpc
			return nil
		}
	}
	votes, spansVPCs := map[string]int{}, op.fleet().spansVPCs
	for _, n := range slices.Concat(op.Spec.Targets, op.Spec.Standby) {
		if i, err := op.instanceOf(n); err == nil {
			if votes[i.vpc]++; !spansVPCs {
				break
			}
		}
	}
	if len(votes) == 0 {
		// No node matches an instance, so the candidate subnets must all be in one VPC.
		all := op.subnets.All()
		listed := where(all, func(s subnet) bool {
			return slices.ContainsFunc(subnetNames.Get(op.Spec.Options), func(name string) bool {
				return name == s.id || name == s.tags["Name"]
			})
		})
		for _, s := range firstNonEmpty(listed, where(all, op.hasRole), all) {
			votes[s.vpc]++
		}
		if len(votes) != 1 {
			return noSubnet("no node in %s matches an EC2 instance, so the VPC is unknown: "+
				"set regions.%s.network in the CloudAccount", op.name, op.name)
		}
	}
	op.vpc = slices.MaxFunc(sortedKeys(votes), func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
	return nil
}

func (op *operation) inVPC(s subnet) bool { return s.vpc == op.vpc }

// namedSubnets returns the subnets that the Service's annotation names in this region.
func (op *operation) namedSubnets(ctx context.Context) ([]subnet, error) {
	subnets, err := resolveNames(ctx, op, subnetNames, reasonNoSubnet,
		func(ctx context.Context, r *region, name string) ([]subnet, error) {
			err := r.subnets.Sync(ctx, op.details.since)
			return where(lookup(r.subnets, name), func(s subnet) bool { return r != op.region || op.inVPC(s) }), err
		})
	if err != nil {
		return nil, err
	}
	return subnets, op.checkSubnets(subnets, subnetNames.Key)
}

func (op *operation) checkSubnets(subnets []subnet, source string) error {
	for i, s := range subnets {
		if other := first(subnets[:i], func(o subnet) bool { return o.zone == s.zone }); other.id != "" {
			return noSubnet("%s: %s and %s are both in %s, and a balancer takes one subnet per zone",
				source, other.id, s.id, s.zone)
		}
		if op.plan.dualStack && !s.hasIPv6() {
			return noSubnet("%s: %s has no IPv6 range, which a dual-stack balancer needs", source, s.id)
		}
	}
	return nil
}

func (op *operation) roleTag() string {
	if op.Spec.Internal {
		return internalRole
	}
	return publicRole
}

func (op *operation) hasRole(s subnet) bool {
	v, ok := s.tags[op.roleTag()]
	return ok && (v == "" || v == "1")
}

// eligibleSubnets returns the subnets for a Service that names none, sorted by zone with the best of each zone first.
// They are chosen from the account's subnets, or from all in the VPC if the account lists none.
func (op *operation) eligibleSubnets(ctx context.Context) ([]subnet, error) {
	pool := where(op.subnets.All(), func(s subnet) bool {
		return op.inVPC(s) && !s.edge && !op.onlyForOtherClusters(s)
	})
	if len(op.settings.Subnets) > 0 {
		pool = nil
		for _, name := range op.settings.Subnets {
			matches := where(lookup(op.subnets, name), op.inVPC)
			if len(matches) != 1 {
				return nil, providers.NeedsUser(providers.ReasonInvalidAccount,
					"the account's subnet %q matches %d subnets of %s in %s, not one",
					name, len(matches), op.vpc, op.name)
			}
			pool = append(pool, matches[0])
		}
	}
	suitable := where(pool, op.hasRole)
	if len(suitable) == 0 {
		public, err := op.publicSubnets(ctx)
		if err != nil {
			return nil, err
		}
		suitable = where(pool, func(s subnet) bool { return public(s) != op.Spec.Internal })
		if len(suitable) == 0 && op.Spec.Internal && len(op.settings.Subnets) > 0 {
			suitable = pool // An internal balancer works in a public subnet too.
		}
	}
	suitable = where(suitable, func(s subnet) bool {
		tooSmall := op.plan.classic != nil && cmp.Or(s.ranges...).Bits() > classicSubnetBits
		return s.free >= minFreeIPs && !tooSmall && (s.hasIPv6() || !op.plan.dualStack)
	})
	rank := func(s subnet) int {
		if _, ours := s.tags[op.clusterTag()]; ours {
			return 0
		}
		return 1
	}
	slices.SortFunc(suitable, func(a, b subnet) int {
		return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.id, b.id))
	})
	return suitable, nil
}

func bestPerZone(eligible []subnet) []subnet {
	return slices.CompactFunc(slices.Clone(eligible), func(a, b subnet) bool { return a.zone == b.zone })
}

// onlyForOtherClusters reports whether a subnet is tagged for other clusters and not for this one.
func (op *operation) onlyForOtherClusters(s subnet) bool {
	_, ours := s.tags[op.clusterTag()]
	return !ours && len(s.tags.clusterKeys()) > 0
}

// publicSubnets tells which of the VPC's subnets route to an internet gateway.
func (op *operation) publicSubnets(ctx context.Context) (func(subnet) bool, error) {
	tables, err := pages(func(token *string) ([]ec2types.RouteTable, *string, error) {
		out, err := op.api.DescribeRouteTables(ctx,
			&ec2.DescribeRouteTablesInput{Filters: filter("vpc-id", op.vpc), NextToken: token})
		return value(out).RouteTables, value(out).NextToken, err
	})
	public := map[string]bool{}
	var byDefault bool
	for _, t := range tables {
		gateway := slices.ContainsFunc(t.Routes, func(r ec2types.Route) bool {
			return strings.HasPrefix(value(r.GatewayId), "igw-")
		})
		for _, a := range t.Associations {
			if value(a.Main) {
				byDefault = gateway
			} else {
				public[value(a.SubnetId)] = gateway
			}
		}
	}
	return func(s subnet) bool {
		v, own := public[s.id]
		return v || (!own && byDefault)
	}, err
}
