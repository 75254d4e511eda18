package hetzner

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// networking is what a balancer needs of the private network.
type networking struct {
	// network is the account's, by name or id.
	network                string
	attach, privateTargets bool
	ip                     netip.Addr
	subnet                 netip.Prefix
}

func networkingOf(account providers.Account, spec providers.Spec) networking {
	region := account.Region(spec.Owner.Region)
	n := networking{
		network: cmp.Or(region.Network, accountNetwork.Get(region.Options)),
		ip:      optPrivateIPv4.Get(spec.Options), subnet: optPrivateSubnet.Get(spec.Options),
	}
	private, own := optPrivateTargets.Lookup(spec.Options)
	n.privateTargets = spec.Internal || private || (!own && accountPrivateTargets.Get(region.Options))
	hidden, set := optNoPrivateIngress.Lookup(spec.Options)
	n.attach = n.privateTargets || n.ip.IsValid() || n.subnet.IsValid() || (set && !hidden && n.network != "")
	return n
}

func newNetworks(api *hcloud.Client) *listing.Cache[*hcloud.Network] {
	return listing.New(listing.Source[*hcloud.Network]{
		ID:   func(n *hcloud.Network) string { return idText(n.ID) },
		Keys: func(n *hcloud.Network) []string { return []string{nameKey(n.Name)} },
		List: listAllPages("networks",
			func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.Network, *hcloud.Response, error) {
				return api.Network.List(ctx, hcloud.NetworkListOpts{ListOpts: page, Sort: sortByID})
			}),
	})
}

func (op *operation) findNetwork(ctx context.Context) error {
	if !op.net.attach {
		return nil
	}
	// An old listing is enough if the balancer is attached to the network already. Otherwise fetch a fresh one.
	for _, since := range []time.Time{time.Now().Add(-inventoryTTL), op.Spec.Since} {
		if err := op.networks.Sync(ctx, since); err != nil {
			return err
		}
		if op.network, _ = findByIDOrName(op.networks, op.net.network); op.attached() {
			return nil
		}
	}
	if op.network == nil {
		return providers.NeedsUser(reasonNetwork,
			"the project has no network %q; correct the CloudAccount's network for %s",
			op.net.network, op.Spec.Owner.Region)
	}
	return nil
}

func (op *operation) attached() bool {
	return op.lb != nil && op.network != nil &&
		slices.ContainsFunc(op.lb.private, func(a attachment) bool { return a.network == op.network.ID })
}

// syncNetwork attaches the balancer to the wanted network. If none is wanted, existing attachments stay.
func (op *operation) syncNetwork(ctx context.Context) error {
	if op.network == nil {
		return nil
	}
	if slices.ContainsFunc(op.lb.private, func(a attachment) bool {
		return a.network == op.network.ID && (a.ip == op.net.ip || !op.net.ip.IsValid())
	}) {
		return nil
	}
	if err := op.checkPrivateAddress(ctx); err != nil {
		return err
	}
	for _, a := range op.lb.private {
		c := change{verb: "detach", what: "network " + idText(a.network)}
		err := op.runAction(ctx, c, func() (*hcloud.Action, *hcloud.Response, error) {
			return op.api.LoadBalancer.DetachFromNetwork(ctx, op.lb.ref(),
				hcloud.LoadBalancerDetachFromNetworkOpts{Network: &hcloud.Network{ID: a.network}})
		})
		if err != nil {
			return err
		}
	}
	opts := hcloud.LoadBalancerAttachToNetworkOpts{Network: op.network}
	if op.net.ip.IsValid() {
		opts.IP = op.net.ip.AsSlice()
	}
	if s := op.net.subnet; s.IsValid() {
		opts.IPRange = &net.IPNet{IP: s.Addr().AsSlice(), Mask: net.CIDRMask(s.Bits(), 32)}
	}
	c := change{verb: "attach", what: "network " + op.network.Name}
	return op.runAction(ctx, c, func() (*hcloud.Action, *hcloud.Response, error) {
		return op.api.LoadBalancer.AttachToNetwork(ctx, op.lb.ref(), opts)
	})
}

// checkPrivateAddress runs before a create or a detach, so that a mistyped address neither creates a useless balancer
// nor makes an existing one lose its address.
func (op *operation) checkPrivateAddress(ctx context.Context) error {
	ip, subnet := op.net.ip, op.net.subnet
	if !ip.IsValid() && !subnet.IsValid() {
		return nil
	}
	if err := op.networks.Sync(ctx, op.Spec.Since); err != nil {
		return err
	}
	network, ok := findByIDOrName(op.networks, op.net.network)
	if !ok || !slices.ContainsFunc(network.Subnets, func(s hcloud.NetworkSubnet) bool {
		return s.IPRange != nil && (!ip.IsValid() || s.IPRange.Contains(ip.AsSlice())) &&
			(!subnet.IsValid() || s.IPRange.String() == subnet.String())
	}) {
		return providers.NeedsUser(reasonNetwork, "network %q has no subnet that fits %s and %s",
			op.net.network, optPrivateIPv4.Key, optPrivateSubnet.Key)
	}
	if !ip.IsValid() {
		return nil
	}
	if err := op.servers.Sync(ctx, op.Spec.Since); err != nil {
		return err
	}
	byServer := slices.ContainsFunc(op.servers.Find(addressBlock(ip).String()), func(e listing.Entry[*server]) bool {
		return slices.ContainsFunc(network.Servers, func(s *hcloud.Server) bool { return s.ID == e.Value.id })
	})
	byBalancer := slices.ContainsFunc(op.balancers.Find(ip.String()), func(e listing.Entry[*balancer]) bool {
		return slices.Contains(e.Value.private, attachment{network.ID, ip})
	})
	if byServer || byBalancer {
		return providers.NeedsUser(providers.ReasonAddressUnavailable,
			"%s is in use in network %q; change %s, or keep the Service to one location",
			ip, network.Name, optPrivateIPv4.Key)
	}
	return nil
}

// accessApplied checks only the public interface, since Hetzner has no access lists.
func (op *operation) accessApplied() bool { return op.lb.public != op.Spec.Internal }

func (op *operation) enablePublic(ctx context.Context) error {
	if op.Spec.Internal || op.lb.public {
		return nil
	}
	c := change{verb: "enable", what: "the public interface"}
	return op.runAction(ctx, c, func() (*hcloud.Action, *hcloud.Response, error) {
		return op.api.LoadBalancer.EnablePublicInterface(ctx, op.lb.ref())
	})
}

// disablePublic runs after syncTargets, since Hetzner requires all targets to be private first.
func (op *operation) disablePublic(ctx context.Context) error {
	if !op.Spec.Internal || !op.lb.public || !op.attached() {
		return nil
	}
	c := change{verb: "disable", what: "the public interface"}
	return op.runAction(ctx, c, func() (*hcloud.Action, *hcloud.Response, error) {
		return op.api.LoadBalancer.DisablePublicInterface(ctx, op.lb.ref())
	})
}
