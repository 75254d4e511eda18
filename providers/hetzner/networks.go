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
	hidden, said := optNoPrivateIngress.Lookup(spec.Options)
	n.attach = n.privateTargets || n.ip.IsValid() || n.subnet.IsValid() || (said && !hidden && n.network != "")
	return n
}

func newNetworks(api *hcloud.Client) *listing.Cache[*hcloud.Network] {
	return listing.New(listing.Source[*hcloud.Network]{
		ID:   func(n *hcloud.Network) string { return idText(n.ID) },
		Keys: func(n *hcloud.Network) []string { return []string{nameKey(n.Name)} },
		List: everyPage("networks", func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.Network, *hcloud.Response, error) {
			return api.Network.List(ctx, hcloud.NetworkListOpts{ListOpts: page, Sort: byID})
		}),
	})
}

func (p *pass) findNetwork(ctx context.Context) error {
	if !p.net.attach {
		return nil
	}
	// An old listing is good enough to confirm a balancer's network, not to choose one.
	for _, since := range []time.Time{time.Now().Add(-slowChange), p.spec.Since} {
		if err := p.networks.Sync(ctx, since); err != nil {
			return err
		}
		if p.network, _ = named(p.networks, p.net.network); p.attached() {
			return nil
		}
	}
	if p.network == nil {
		return providers.NeedsUser(reasonNetwork, "the project has no network %q; correct the CloudAccount's network for %s", p.net.network, p.spec.Owner.Region)
	}
	return nil
}

func (p *pass) attached() bool {
	return p.lb != nil && p.network != nil && slices.ContainsFunc(p.lb.private, func(a attachment) bool { return a.network == p.network.ID })
}

// syncNetwork leaves a balancer that needs no network attached to any that it has.
func (p *pass) syncNetwork(ctx context.Context) error {
	if p.network == nil {
		return nil
	}
	if slices.ContainsFunc(p.lb.private, func(a attachment) bool {
		return a.network == p.network.ID && (a.ip == p.net.ip || !p.net.ip.IsValid())
	}) {
		return nil
	}
	if err := p.checkPrivateAddress(ctx); err != nil {
		return err
	}
	for _, a := range p.lb.private {
		err := p.act(ctx, change{verb: "detach", what: "network " + idText(a.network)}, func() (*hcloud.Action, *hcloud.Response, error) {
			return p.api.LoadBalancer.DetachFromNetwork(ctx, p.lb.ref(), hcloud.LoadBalancerDetachFromNetworkOpts{Network: &hcloud.Network{ID: a.network}})
		})
		if err != nil {
			return err
		}
	}
	opts := hcloud.LoadBalancerAttachToNetworkOpts{Network: p.network}
	if p.net.ip.IsValid() {
		opts.IP = p.net.ip.AsSlice()
	}
	if s := p.net.subnet; s.IsValid() {
		opts.IPRange = &net.IPNet{IP: s.Addr().AsSlice(), Mask: net.CIDRMask(s.Bits(), 32)}
	}
	return p.act(ctx, change{verb: "attach", what: "network " + p.network.Name}, func() (*hcloud.Action, *hcloud.Response, error) {
		return p.api.LoadBalancer.AttachToNetwork(ctx, p.lb.ref(), opts)
	})
}

// checkPrivateAddress comes before a create or a detach, so that a mistyped
// address costs neither a useless balancer nor the address that one has.
func (p *pass) checkPrivateAddress(ctx context.Context) error {
	ip, subnet := p.net.ip, p.net.subnet
	if !ip.IsValid() && !subnet.IsValid() {
		return nil
	}
	if err := p.networks.Sync(ctx, p.spec.Since); err != nil {
		return err
	}
	network, ok := named(p.networks, p.net.network)
	if !ok || !slices.ContainsFunc(network.Subnets, func(s hcloud.NetworkSubnet) bool {
		return s.IPRange != nil && (!ip.IsValid() || s.IPRange.Contains(ip.AsSlice())) && (!subnet.IsValid() || s.IPRange.String() == subnet.String())
	}) {
		return providers.NeedsUser(reasonNetwork, "network %q has no subnet that fits %s and %s", p.net.network, optPrivateIPv4.Key, optPrivateSubnet.Key)
	}
	if !ip.IsValid() {
		return nil
	}
	if err := p.servers.Sync(ctx, p.spec.Since); err != nil {
		return err
	}
	byServer := slices.ContainsFunc(p.servers.Find(blockOf(ip).String()), func(e listing.Entry[*server]) bool {
		return slices.ContainsFunc(network.Servers, func(s *hcloud.Server) bool { return s.ID == e.Value.id })
	})
	byBalancer := slices.ContainsFunc(p.balancers.Find(ip.String()), func(e listing.Entry[*balancer]) bool {
		return slices.Contains(e.Value.private, attachment{network.ID, ip})
	})
	if byServer || byBalancer {
		return providers.NeedsUser(providers.ReasonAddressUnavailable, "%s is in use in network %q; change %s, or keep the Service to one location", ip, network.Name, optPrivateIPv4.Key)
	}
	return nil
}

// accessApplied goes by the public interface alone, as Hetzner has no access lists.
func (p *pass) accessApplied() bool { return p.lb.public != p.spec.Internal }

func (p *pass) openPublic(ctx context.Context) error {
	if p.spec.Internal || p.lb.public {
		return nil
	}
	return p.act(ctx, change{verb: "enable", what: "the public interface"}, func() (*hcloud.Action, *hcloud.Response, error) {
		return p.api.LoadBalancer.EnablePublicInterface(ctx, p.lb.ref())
	})
}

// closePublic comes after the targets, which Hetzner wants private by then.
func (p *pass) closePublic(ctx context.Context) error {
	if !p.spec.Internal || !p.lb.public || !p.attached() {
		return nil
	}
	return p.act(ctx, change{verb: "disable", what: "the public interface"}, func() (*hcloud.Action, *hcloud.Response, error) {
		return p.api.LoadBalancer.DisablePublicInterface(ctx, p.lb.ref())
	})
}
