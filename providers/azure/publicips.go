package azure

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// publicIPFor returns the public IP for a frontend that now has current: the reserved one, else the one that came with
// an adopted balancer, else the owner's own.
func (op *operation) publicIPFor(
	ctx context.Context, b *loadBalancer, f family, current resourceID, reserved providers.Reservation,
) (resourceID, error) {
	if reserved.ID != "" {
		op.warnOfUsersIP(f)
		return op.reservedIP(ctx, b, reserved)
	}
	if e, ok := op.addresses.Get(current.key()); ok {
		if op.hasOwnersKey(e.Value.header) {
			return current, op.updateOwnIP(ctx, current, f)
		}
		if slices.Contains(strings.Fields(b.Tags[adoptedIPsTag]), e.Value.Properties.IP.String()) {
			op.warnOfUsersIP(f)
			return current, nil
		}
	}
	id := op.idOf(publicIPs, f.name())
	return id, op.updateOwnIP(ctx, id, f)
}

func (op *operation) warnOfUsersIP(f family) {
	for _, key := range []string{optTags.Key, optIPTags.Key, optDNSLabel.Key, optIPPrefix[f].Key} {
		if _, set := op.Spec.Options[key]; set {
			op.Warnf(providers.ReasonUnsupportedSetting,
				"%s has no effect on the %s address, which is yours; set it on the public IP", key, f)
		}
	}
}

func (op *operation) reservedIP(ctx context.Context, b *loadBalancer, r providers.Reservation) (resourceID, error) {
	ip, err := op.addresses.get(ctx, resourceID(r.ID), op.Spec.Since)
	if err != nil {
		return "", err
	}
	// The grant was checked against the address, which another public IP of the same name does not have.
	if ip == nil || ip.Properties.IP != r.Prefix.Addr() {
		return "", addressUnavailable("the public IP %s no longer has the address %s", r.Name, r.Prefix.Addr())
	}
	switch holder := cmp.Or(ip.Properties.Holder.ID, ip.Properties.NATGateway.ID); {
	case !ip.SKU.isStandard():
		return "", addressUnavailable("the public IP %s must have the SKU Standard and the tier Regional", r.Name)
	case holder != "" && !holder.upTo(loadBalancers).is(b.ID):
		return "", addressUnavailable("the public IP %s is in use; free it, or list another address", r.Name)
	}
	return ip.ID, nil
}

// updateOwnIP creates or updates a public IP of the owner's, and returns nil once it has an address.
func (op *operation) updateOwnIP(ctx context.Context, id resourceID, f family) error {
	have, err := op.addresses.get(ctx, id, op.Spec.Since)
	verb := "update"
	switch {
	case err != nil:
		return err
	case have == nil:
		if have, err = op.newIP(ctx, f); err != nil {
			return err
		}
		verb = "create"
	case op.Spec.Owner.Admit(have.Tags) != nil:
		return addressUnavailable("a public IP that is not this balancer's has the name %s; delete it, or list it "+
			"as a reserved address", id.name())
	case have.Properties.State.busy():
		op.doubt(id)
		return op.working("update public IP " + id.name())
	default:
		op.Seen(id.key())
	}
	tags := op.Spec.Owner.Tags()
	maps.Copy(tags, optTags.Get(op.Spec.Options))
	want, label := *have, optDNSLabel.Get(op.Spec.Options)
	want.Tags = have.tagged(tags)
	if maps.Equal(want.Tags, have.Tags) && label == have.Properties.DNS.Label && !have.Properties.State.failed() {
		return nil
	}
	p := &want.Properties
	p.DNS.Label, p.DNS.Name, p.Holder, p.State = label, "", reference{}, ""
	if err := op.write(ctx, request{
		method: http.MethodPut, id: id, etag: have.ETag, body: want, what: verb + " public IP " + id.name(),
	}, id.key()); err != nil {
		return err
	}
	_, err = op.addresses.get(ctx, id, time.Now())
	return err
}

func (op *operation) newIP(ctx context.Context, f family) (_ *publicIP, err error) {
	ip := &publicIP{header: header{Location: op.Spec.Owner.Region, SKU: standard}}
	p := &ip.Properties
	p.Version, p.Allocation, p.Prefix.ID = f.String(), "Static", resourceID(optIPPrefix[f].Get(op.Spec.Options))
	tags := optIPTags.Get(op.Spec.Options)
	for _, key := range sortedKeys(tags) {
		p.IPTags = append(p.IPTags, ipTag{key, tags[key]})
	}
	if p.Prefix.ID == "" {
		ip.Zones, err = op.zones(ctx)
		return ip, err
	}
	var prefix header
	_, err = op.api.send(ctx,
		request{method: http.MethodGet, id: p.Prefix.ID, what: "read the prefix of " + optIPPrefix[f].Key}, &prefix)
	if err == nil && prefix.region() != op.Spec.Owner.Region {
		err = addressUnavailable("the prefix of %s is in %s; keep the Service out of Azure's other regions",
			optIPPrefix[f].Key, prefix.region())
	}
	ip.Zones = prefix.Zones // An address must have its prefix's zones.
	return ip, err
}

// removeUnusedAddresses deletes the owner's public IPs that a reserved one has replaced, or whose family has gone.
func (op *operation) removeUnusedAddresses(ctx context.Context) error {
	if op.Deferred() != nil {
		return nil // The balancer may still be waiting to get one of them.
	}
	if err := op.addresses.Sync(ctx, op.lately()); err != nil {
		return err
	}
	for _, ip := range op.addresses.named(op.name) {
		if op.hasOwnersKey(ip.header) && !op.lb.holds(ip.ID) {
			if err := op.removeIP(ctx, ip.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *loadBalancer) holds(ip resourceID) bool {
	return slices.ContainsFunc(b.Properties.Frontends, func(f frontend) bool { return f.Properties.PublicIP.ID.is(ip) })
}

// removeIP deletes a public IP if it has the owner's tags.
func (op *operation) removeIP(ctx context.Context, id resourceID) error {
	ip, err := op.addresses.get(ctx, id, time.Now())
	if ip == nil || !op.hasOwnersKey(ip.header) {
		return err
	}
	op.Seen(id.key())
	if err := op.Spec.Owner.Admit(ip.Tags); err != nil {
		return err
	}
	what := "delete public IP " + ip.Name
	if ip.Properties.State.busy() {
		return op.working(what)
	}
	return op.write(ctx, request{method: http.MethodDelete, id: id, etag: ip.ETag, what: what}, "")
}

// markReleased gives the owner's tags to the reserved addresses that the balancer holds. They are then deleted after
// it, like its own, even by a process that has not seen it hold them.
func (op *operation) markReleased(ctx context.Context) error {
	for _, r := range op.Spec.Reserved {
		if !op.Spec.Release || r.ID == "" || !op.lb.holds(resourceID(r.ID)) {
			continue
		}
		ip, err := op.addresses.get(ctx, resourceID(r.ID), time.Now())
		if ip == nil {
			return cmp.Or(err, engine.ErrChanged)
		}
		if _, owned := providers.OwnerOf(ip.Tags); owned {
			continue
		}
		if err := op.write(ctx, request{
			method: http.MethodPatch, id: ip.ID, etag: ip.ETag, what: "release public IP " + ip.Name,
			body: header{Tags: op.Spec.Owner.Tags()},
		}, ""); err != nil {
			return err
		}
		if _, err := op.addresses.get(ctx, ip.ID, time.Now()); err != nil {
			return err
		}
	}
	return nil
}
