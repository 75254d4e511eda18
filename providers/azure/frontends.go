package azure

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// frontendsOf returns a balancer's first frontend of each family.
func (op *operation) frontendsOf(ctx context.Context, b *loadBalancer) (found byFamily[*frontend], _ error) {
	for _, fe := range b.Properties.Frontends {
		version := fe.Properties.Version
		if id := fe.Properties.PublicIP.ID; id != "" {
			ip, err := op.addresses.get(ctx, id, op.Spec.Since)
			if ip == nil {
				return found, cmp.Or(err, providers.Retry(nil, "Azure does not show the public IP %s", id.name()))
			}
			version = ip.Properties.Version
		}
		if f := familyNamed(version); found[f] == nil || fe.Name == f.name() {
			found[f] = &fe
		}
	}
	return found, nil
}

// wantedFrontends creates the public IPs that the frontends need. With an error that needs the user, it returns the
// present frontends, so that the ports can still be updated.
func (op *operation) wantedFrontends(ctx context.Context, b *loadBalancer) (byFamily[*frontend], error) {
	have, err := op.frontendsOf(ctx, b)
	if err != nil {
		return byFamily[*frontend]{}, err
	}
	if op.lb != nil && !op.exposedAsAsked() {
		return have, providers.NeedsUser(providers.ReasonUnsupportedSetting, "Azure cannot change balancer %s between "+
			"public and internal; give the Service the exposure that it had, or delete the balancer", b.Name)
	}
	reserved, err := op.reservedByFamily()
	if err != nil {
		return have, err
	}
	var want byFamily[*frontend]
	for _, f := range op.families {
		// The name stays, which in an adopted balancer is the user's.
		fe := *cmp.Or(have[f], &frontend{Name: f.name()})
		if op.Spec.Internal {
			err = op.placeInSubnet(ctx, &fe, f, reserved[f].Prefix.Addr())
		} else {
			fe.Properties.PublicIP.ID, err = op.publicIPFor(ctx, b, f, fe.Properties.PublicIP.ID, reserved[f])
		}
		if err != nil {
			return have, err
		}
		want[f] = &fe
	}
	return want, nil
}

func (op *operation) reservedByFamily() (found byFamily[providers.Reservation], _ error) {
	for _, r := range op.Spec.Reserved {
		switch ip, f := r.Prefix.Addr(), familyOf(r.Prefix.Addr()); {
		case found[f].Prefix.IsValid():
			return found, addressUnavailable("a balancer has one %s address; remove %s or %s",
				f, found[f].Prefix.Addr(), ip)
		case !slices.Contains(op.families, f):
			return found, addressUnavailable("%s is an %s address; add that to the Service's ipFamilies", ip, f)
		case op.Spec.Internal != (r.Network != ""):
			return found, addressUnavailable("%s does not fit: an internal balancer takes an address of its subnet, "+
				"and a public one a public IP", ip)
		default:
			found[f] = r
		}
	}
	return found, nil
}

// placeInSubnet completes an internal frontend. One that exists moves only if the Service names another subnet or
// address.
func (op *operation) placeInSubnet(ctx context.Context, fe *frontend, f family, address netip.Addr) error {
	p, name := &fe.Properties, optSubnet.Get(op.Spec.Options)
	moves := p.Subnet.ID == "" || name != "" && !p.Subnet.ID.named(name)
	if !moves && (!address.IsValid() || address == p.PrivateIP) {
		return nil
	}
	if !moves {
		name = string(p.Subnet.ID)
	}
	s, err := op.subnetNamed(ctx, name)
	if err != nil {
		return err
	}
	if address.IsValid() && !s.contains(address) {
		return addressUnavailable("%s is not in subnet %s; name its subnet in %s", address, s.ID.name(), optSubnet.Key)
	}
	if p.Subnet.ID == "" {
		if fe.Zones, err = op.zones(ctx); err != nil {
			return err
		}
	}
	p.Subnet.ID, p.Version, p.PrivateIP, p.Allocation = s.ID, f.String(), address, "Dynamic"
	if address.IsValid() {
		p.Allocation = "Static"
	}
	return nil
}

// subnetNamed finds a subnet of the nodes' virtual network. With no name it takes the account's, else a node's.
func (op *operation) subnetNamed(ctx context.Context, name string) (subnet, error) {
	nodes := op.machines.subnet
	if nodes == "" {
		return subnet{}, providers.NeedsUser(reasonSubnet, "an internal balancer lies in its nodes' virtual network, "+
			"and no node in %s is a machine that the account can see", op.Spec.Owner.Region)
	}
	if subnets := op.account.Region(op.Spec.Owner.Region).Subnets; name == "" && len(subnets) > 0 {
		name = subnets[0]
	}
	name = cmp.Or(name, string(nodes))
	network, err := op.networks.get(ctx, nodes.upTo(virtualNetworks), op.Spec.Since)
	if err != nil {
		return subnet{}, err
	}
	if network != nil {
		if s, ok := first(network.Properties.Subnets, func(s subnet) bool { return s.ID.named(name) }); ok {
			return s, nil
		}
	}
	return subnet{}, providers.NeedsUser(reasonSubnet, "the nodes' virtual network %s has no subnet %q",
		nodes.upTo(virtualNetworks).name(), name)
}

// location is a region of Azure.
type location struct {
	Name                     string
	AvailabilityZoneMappings []struct{ LogicalZone string }
}

// zones returns all of the region's zones, with which an address outlasts the loss of one. Some regions have none.
func (op *operation) zones(ctx context.Context) (zones []string, _ error) {
	err := op.locations.Sync(ctx, time.Time{})
	region, _ := op.locations.Get(op.Spec.Owner.Region)
	for _, z := range region.Value.AvailabilityZoneMappings {
		zones = append(zones, z.LogicalZone)
	}
	return zones, err
}
