package gcp

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
)

// sharedVIP lets several internal rules use one address.
const sharedVIP = "SHARED_LOADBALANCER_VIP"

type address struct {
	meta
	Address          string `json:"address,omitempty"`
	PrefixLength     int    `json:"prefixLength,omitempty"`
	Type             scheme `json:"addressType"`
	IPVersion        string `json:"ipVersion,omitempty"`
	IPv6EndpointType string `json:"ipv6EndpointType,omitempty"`
	Tier             string `json:"networkTier,omitempty"`
	Purpose          string `json:"purpose,omitempty"`
	Subnetwork       link   `json:"subnetwork,omitempty"`
	Users            []link `json:"users,omitempty"`
}

// prefix is invalid while the address is being reserved. In IPv6 it is a /96.
func (a address) prefix() netip.Prefix {
	p := prefixOf(a.Address)
	return netip.PrefixFrom(p.Addr(), cmp.Or(a.PrefixLength, p.Bits()))
}

// idleAddressPrice is that of an external IPv4 address with no rule, at $0.01 an hour.
var idleAddressPrice = providers.Price{Cents: 7_30, Currency: "USD"}

func (a address) billedIfIdle() bool { return a.Type == external && a.prefix().Addr().Is4() }

func (a address) keys() []string { return append(a.meta.keys(), a.Name, a.prefix().Addr().String()) }

func (d *driver) Resolve(ctx context.Context, q providers.Query, name string) (*providers.Reservation, error) {
	if p := prefixOf(name); p.IsValid() {
		name = p.Addr().String()
	}
	named := func(a address) bool {
		return a.prefix().IsValid() && (a.Name == name || a.prefix().Addr().String() == name)
	}
	for _, region := range q.Regions {
		found, err := d.addresses.find(ctx, d.in(region, kindAddresses), name, q.Since)
		if a := first(found, named); a != nil || err != nil {
			return reservationOf(a, err)
		}
	}
	all, err := everywhere[address](ctx, d.api, d.project, kindAddresses)
	return reservationOf(first(all, named), err)
}

func reservationOf(a *address, err error) (*providers.Reservation, error) {
	if a == nil || err != nil {
		return nil, err
	}
	if owner, ok := providers.OwnerOf(a.Tags); ok && a.partOf(owner) {
		return nil, unavailable("spanlb made %s for Service %s/%s, and deletes it with that balancer; list an "+
			"address that you have reserved, or keep this one with spanlb.dev/preserve",
			a.Address, owner.Namespace, owner.Service)
	}
	r := &providers.Reservation{Prefix: a.prefix(), Name: a.Name, Region: a.Link.scope()}
	if a.Type == internal {
		r.Network = string(a.Subnetwork)
	}
	return r, nil
}

func unavailable(format string, args ...any) error {
	return providers.NeedsUser(providers.ReasonAddressUnavailable, format, args...)
}

// front is the side of a balancer that the clients of one family see.
type front struct {
	family family
	wanted bool
	// prefix is invalid while there is no address.
	prefix netip.Prefix
	// address is nil if prefix is, or if an adopted rule's address is ephemeral.
	address *address
	// borrowed is set if the address is the user's, and refused if the balancer cannot use it.
	borrowed, refused bool
	rules             []rule
	// guarded is set once the firewall rules are known to be right.
	guarded bool
}

// addressTag holds the name of a user's address. The rules alone would not do, since they are replaced and deleted.
func addressTag(f family) string { return providers.TagPrefix + f.lower() }

func (op *operation) readFronts(ctx context.Context) error {
	var fronts []*front
	for _, family := range families {
		f := &front{family: family, wanted: slices.Contains(familiesOf(op.Spec), family)}
		rules := where(op.own.rules, func(r rule) bool { return r.family() == family })
		var err error
		if f.address, err = op.addressOf(ctx, f, rules); err != nil {
			return err
		}
		if f.address != nil {
			f.prefix, f.borrowed = f.address.prefix(), !f.address.partOf(op.Spec.Owner)
		} else if len(rules) > 0 {
			f.prefix = rules[0].prefix()
		}
		for _, r := range rules {
			if r.prefix().Addr() == f.prefix.Addr() || r.partOf(op.Spec.Owner) {
				f.rules = append(f.rules, r)
			} else {
				op.Warnf("ForeignRule", "%s sends the traffic of another address to the balancer; the Service's "+
					"source ranges do not apply to it, and it is deleted with the balancer", r.Link)
			}
		}
		fronts = append(fronts, f)
	}
	op.fronts = fronts
	return nil
}

// addressOf returns the address that a front has had so far, or else the reserved one.
func (op *operation) addressOf(ctx context.Context, f *front, rules []rule) (*address, error) {
	collection, since := op.in(op.region, kindAddresses), op.since
	if own := first(op.own.addresses, func(a address) bool { return a.Name == op.addressPart(f).Name }); own != nil {
		return own, nil
	}
	if op.lb != nil {
		if name, err := resourceName.Parse(op.lb.Tags[addressTag(f.family)]); err == nil {
			if a, err := op.addresses.get(ctx, collection.join(name), since); a != nil || err != nil {
				return a, err
			}
		}
	}
	if len(rules) > 0 {
		found, err := op.addresses.find(ctx, collection, rules[0].prefix().Addr().String(), since)
		return first(found, func(a address) bool { return slices.Contains(a.Users, rules[0].Link) }), err
	}
	for _, r := range op.Spec.Reserved {
		if f.wanted && op.Serving() && familyOf(r.Prefix.Addr()) == f.family {
			a, err := op.addresses.get(ctx, collection.join(r.Name), since)
			if err == nil && (a == nil || a.prefix() != r.Prefix) {
				return nil, unavailable("%s is no longer reserved as %s", r.Prefix.Addr(), r.Name)
			}
			return a, err
		}
	}
	return nil, nil
}

func (op *operation) addressPart(f *front) meta { return op.newPart(f.family.lower()) }

// checkReserved refuses reserved addresses that a new balancer would not use.
func (op *operation) checkReserved(context.Context) error {
	free := familiesOf(op.Spec)
	for _, r := range op.Spec.Reserved {
		i := slices.Index(free, familyOf(r.Prefix.Addr()))
		if i < 0 {
			return unavailable("%s cannot be used: a balancer has one address in each of the Service's IP families",
				r.Name)
		}
		free = slices.Delete(free, i, i+1)
	}
	return nil
}

// checkAddresses refuses a user's address on which the balancer has no rule yet, and can have none.
func (op *operation) checkAddresses(ctx context.Context) (refusal error) {
	for _, f := range op.fronts {
		if !f.wanted || !f.borrowed || len(f.rules) > 0 {
			continue
		}
		a, tier := f.address, strings.ToUpper(networkTier.Get(op.Spec.Options))
		var err error
		switch {
		case a.Type != schemeOf(op.Spec):
			err = unavailable("%s is %s, and the balancer is %s", a.Link, a.Type, schemeOf(op.Spec))
		case tier != "" && a.Tier != tier:
			err = unavailable("%s is in the tier %s, which %s rules out", a.Link, a.Tier, networkTier.Key)
		case len(a.Users) > 0:
			// The listing may be from before a rule's deletion.
			err = cmp.Or(unchanged(ctx, op.addresses, *a),
				unavailable("%s is in use by %s; spanlb shares no address", a.Link, a.Users[0]))
		}
		f.refused, refusal = err != nil, cmp.Or(refusal, err)
	}
	return refusal
}

// createAddresses reserves an address for each front, so that it outlasts the rules.
func (op *operation) createAddresses(ctx context.Context) error {
	for _, f := range where(op.fronts, func(f *front) bool { return f.wanted }) {
		if f.address != nil && !f.prefix.IsValid() {
			return providers.Working(time.Second, "waiting for GCP to reserve %s", f.address.Link)
		}
		if f.address != nil {
			continue
		}
		a, err := op.newAddress(ctx, f)
		if err == nil {
			err = createPart(ctx, op, op.addresses, op.in(op.region, kindAddresses), a)
		}
		if err := op.TryDefer(err); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) newAddress(ctx context.Context, f *front) (a address, err error) {
	a = address{meta: op.addressPart(f), Type: schemeOf(op.Spec)}
	if f.prefix.IsValid() {
		// Reserving a rule's ephemeral address by its value keeps it.
		if a.Address = f.prefix.Addr().String(); f.family == ipv6 {
			a.PrefixLength = f.prefix.Bits()
		}
		if op.Spec.Internal {
			a.Subnetwork = f.rules[0].Subnetwork
		} else {
			a.Tier = f.rules[0].Tier
		}
		return a, nil
	}
	if f.family == ipv6 {
		a.IPVersion = "IPV6"
	}
	switch {
	case !op.Spec.Internal && f.family == ipv4:
		a.Tier = strings.ToUpper(cmp.Or(networkTier.Get(op.Spec.Options), "Premium"))
		return a, nil
	case !op.Spec.Internal:
		a.Tier, a.IPv6EndpointType = "PREMIUM", "NETLB"
	case f.family == ipv4:
		a.Purpose = sharedVIP
	}
	a.Subnetwork, err = op.subnet(ctx)
	return a, err
}

func vip(ip netip.Addr) providers.Address {
	return providers.Address{IP: ip, Mode: corev1.LoadBalancerIPModeVIP}
}

// published returns the addresses to report. While a rule is being replaced it returns none, which leaves the last
// report standing: kube-proxy would stop serving an address that a report leaves out.
func (op *operation) published(complete bool) (all []providers.Address) {
	for _, f := range where(op.fronts, func(f *front) bool { return f.wanted }) {
		if !f.prefix.IsValid() || len(f.rules) == 0 && !complete {
			return nil
		}
		all = append(all, vip(f.prefix.Addr()))
	}
	return all
}

// holds returns those of the spec's reserved addresses that the balancer has.
func (op *operation) holds() []providers.Reservation {
	return where(op.Spec.Reserved, func(r providers.Reservation) bool {
		return slices.ContainsFunc(op.fronts, func(f *front) bool {
			return f.borrowed && !f.refused && f.address.Name == r.Name && f.prefix == r.Prefix
		})
	})
}

// dropFamilies deletes what is left of a family that the Service no longer has, once its rules are gone.
func (op *operation) dropFamilies(ctx context.Context) error {
	for _, f := range where(op.fronts, func(f *front) bool { return !f.wanted && len(f.rules) == 0 }) {
		// The firewall rules go first, since the address may soon be someone else's.
		err := cmp.Or(remove(ctx, op, op.firewalls, op.firewallsOf(f)...), op.await(ctx))
		if err == nil && f.address != nil && !f.borrowed {
			err = remove(ctx, op, op.addresses, *f.address)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
