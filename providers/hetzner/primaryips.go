package hetzner

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

func newPrimaryIPs(api *hcloud.Client) *listing.Cache[*hcloud.PrimaryIP] {
	return listing.New(listing.Source[*hcloud.PrimaryIP]{
		ID: func(ip *hcloud.PrimaryIP) string { return idText(ip.ID) },
		Keys: func(ip *hcloud.PrimaryIP) []string {
			return []string{nameKey(ip.Name), addressBlock(addrOf(ip.IP)).String()}
		},
		List: listAllPages("Primary IPs",
			func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.PrimaryIP, *hcloud.Response, error) {
				return api.PrimaryIP.List(ctx, hcloud.PrimaryIPListOpts{ListOpts: page, Sort: sortByID})
			}),
	})
}

// primaryPrefix reads an IPv4 address, an IPv6 /64 or any address in one.
func primaryPrefix(text string) (netip.Prefix, bool) {
	p, err := providers.CIDR().Parse(text)
	if err != nil || p.Bits() < min(p.Addr().BitLen(), 64) {
		return netip.Prefix{}, false
	}
	return addressBlock(p.Addr()), true
}

func (d *driver) Resolve(ctx context.Context, q providers.Query, name string) (*providers.Reservation, error) {
	if err := d.primaryIPs.Sync(ctx, q.Since); err != nil {
		return nil, err
	}
	// If name parses as an address, look it up as one, even if another Primary IP has that text as its name.
	var ip *hcloud.PrimaryIP
	if block, ok := primaryPrefix(name); ok {
		ip, _ = firstByKey(d.primaryIPs, block.String())
	} else if ip, ok = firstByKey(d.primaryIPs, nameKey(name)); !ok {
		ip, _ = findByIDOrName(d.primaryIPs, name)
	}
	if ip == nil {
		return nil, nil
	}
	return &providers.Reservation{
		Prefix: addressBlock(addrOf(ip.IP)), ID: idText(ip.ID), Name: ip.Name, Region: locationOf(ip),
	}, nil
}

func locationOf(ip *hcloud.PrimaryIP) string {
	if ip.Location == nil {
		return ""
	}
	return ip.Location.Name
}

func (op *operation) readPrimaryIPs(ctx context.Context) error {
	if len(op.Spec.Reserved) == 0 {
		return nil
	}
	return op.primaryIPs.Sync(ctx, op.Spec.Since)
}

// availablePrimaryIPs returns the reserved addresses for a new balancer, or why one of them cannot be used.
func (op *operation) availablePrimaryIPs(ctx context.Context) (*hcloud.LoadBalancerCreateOptsPublicNet, error) {
	if len(op.Spec.Reserved) == 0 {
		return nil, nil
	}
	if err := op.readPrimaryIPs(ctx); err != nil {
		return nil, err
	}
	var chosen hcloud.LoadBalancerCreateOptsPublicNet
	for _, r := range op.Spec.Reserved {
		ip, _ := firstByKey(op.primaryIPs, r.Prefix.String())
		slot := &chosen.IPv6
		if r.Prefix.Addr().Is4() {
			slot = &chosen.IPv4
		}
		var why string
		switch {
		case ip == nil:
			why = "does not exist in the project"
		case op.Spec.Internal:
			why = "cannot be on an internal balancer; remove it, or make the Service public"
		case locationOf(ip) != op.Spec.Owner.Region:
			why = fmt.Sprintf("is in %s, and the balancer in %s", locationOf(ip), op.Spec.Owner.Region)
		case ip.Blocked:
			why = "is blocked; ask Hetzner's support to unblock it"
		case ip.AssigneeID != 0 && op.Pending(engine.TheBalancer):
			return nil, providers.Retry(nil, "%s may be on a balancer that Hetzner does not list yet", describeIP(r))
		case ip.AssigneeID != 0:
			why = fmt.Sprintf("is assigned to %s %d; unassign it",
				strings.ReplaceAll(ip.AssigneeType, "_", " "), ip.AssigneeID)
		case *slot != nil && (*slot).ID != ip.ID:
			why = fmt.Sprintf("is of the same family as %q; list one IPv4 and one IPv6 at most", (*slot).Name)
		default:
			*slot = ip
			continue
		}
		return nil, providers.NeedsUser(providers.ReasonAddressUnavailable, "%s %s", describeIP(r), why)
	}
	return &chosen, nil
}

func describeIP(r providers.Reservation) string {
	address := r.Prefix.String()
	if r.Prefix.IsSingleIP() {
		address = r.Prefix.Addr().String()
	}
	return fmt.Sprintf("Primary IP %q (%s)", r.Name, address)
}

func (op *operation) heldReservations() (held []providers.Reservation) {
	for _, r := range op.Spec.Reserved {
		if slices.ContainsFunc(op.lb.addresses(), r.Prefix.Contains) {
			held = append(held, r)
		}
	}
	return held
}

// autoDeleteWarning names the Primary IPs that Hetzner would delete with the balancer. It checks only those that the
// Service lists: an address that Hetzner created for the balancer may have auto-delete on too, as intended.
func (op *operation) autoDeleteWarning() string {
	var autoDeleted []string
	for _, r := range op.heldReservations() {
		if ip, ok := firstByKey(op.primaryIPs, r.Prefix.String()); ok && ip.AutoDelete {
			autoDeleted = append(autoDeleted, describeIP(r))
		}
	}
	if len(autoDeleted) == 0 {
		return ""
	}
	return "Hetzner would delete " + strings.Join(autoDeleted, " and ") + " with the balancer; turn auto-delete off"
}

func (op *operation) reportAddresses(out *providers.Outcome) {
	if out.Holds, out.Hold = op.heldReservations(), op.autoDeleteWarning(); out.Hold != "" {
		out.Warnings = append(out.Warnings, providers.Problem{Reason: reasonAutoDelete, Message: out.Hold})
	}
	for _, a := range []publicAddress{op.lb.ipv4, op.lb.ipv6} {
		if a.blocked && op.lb.public {
			out.Warnings = append(out.Warnings, providers.Problemf(providers.ReasonAddressUnavailable,
				"Hetzner has blocked %s, so it is not published; ask Hetzner's support to unblock it", a.ip))
		}
	}
}
