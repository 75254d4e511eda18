package gcp

import (
	"context"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// parts are the resources that belong to backend services.
//
// The description of a group, an address or a rule cannot be changed, so it still names the old install after a
// take-over. Which install a part belongs to is therefore read from the backend service or, without one, from the
// health check. That is created first and deleted last.
type parts struct {
	checks    []healthCheck
	groups    []group
	addresses []address
	rules     []rule
	firewalls []firewall
}

// partsIn finds a region's parts by a key of their tags. It leaves out the firewall rules, which are global.
func (d *driver) partsIn(ctx context.Context, region, key string, since time.Time) (p parts, err error) {
	if p.checks, err = d.checks.find(ctx, d.in(region, kindChecks), key, since); err != nil {
		return p, err
	}
	if p.addresses, err = d.addresses.find(ctx, d.in(region, kindAddresses), key, since); err != nil {
		return p, err
	}
	if p.rules, err = d.rules.find(ctx, d.in(region, kindRules), key, since); err != nil {
		return p, err
	}
	zones, err := d.zonesOf(ctx, region)
	for _, zone := range zones {
		groups, err := d.groups.find(ctx, zone.join(kindGroups), key, since)
		if err != nil {
			return p, err
		}
		p.groups = append(p.groups, groups...)
	}
	return p, err
}

// all returns the parts, the health checks first.
func (p parts) all() []meta {
	return slices.Concat(heads(p.checks), heads(p.groups), heads(p.addresses), heads(p.rules), heads(p.firewalls))
}

func heads[T resource](all []T) (metas []meta) {
	for _, v := range all {
		metas = append(metas, v.head())
	}
	return metas
}

func owned[T resource](owner providers.Owner, all []T) []T {
	return where(all, func(v T) bool { return v.head().partOf(owner) })
}

// readParts reads the owner's parts, but not its firewall rules: a balancer must close even if those cannot be read.
func (op *operation) readParts(ctx context.Context) error {
	owner, since := op.Spec.Owner, op.since
	p, err := op.partsIn(ctx, op.region, op.name, since)
	if err != nil {
		return err
	}
	op.own = parts{
		checks: owned(owner, p.checks), groups: owned(owner, p.groups),
		addresses: owned(owner, p.addresses), rules: owned(owner, p.rules),
	}
	if op.lb != nil {
		// A forwarding rule belongs to the backend service that it points at, whoever made it.
		rules, err := op.rules.find(ctx, op.in(op.region, kindRules), string(op.lb.Link), since)
		if err != nil {
			return err
		}
		diverted := where(op.own.rules, func(r rule) bool { return r.BackendService != op.lb.Link })
		op.own.rules = append(diverted, rules...)
		for _, b := range op.lb.Backends {
			if b.Group.parent().name() == kindGroups {
				if err := complete(ctx, op, op.groups, &op.own.groups, b.Group); err != nil {
					return err
				}
			}
		}
	}
	for _, part := range op.own.all() {
		op.Seen(partName(part.Link))
	}
	return nil
}

// complete asks for a resource that a listing may have left out, and adds it to parts if it is the owner's.
func complete[T resource](ctx context.Context, op *operation, in store[T], parts *[]T, l link) error {
	if slices.ContainsFunc(*parts, func(v T) bool { return v.head().Link == l }) {
		return nil
	}
	v, err := in.get(ctx, l, op.since)
	if v != nil && (*v).head().partOf(op.Spec.Owner) {
		*parts = append(*parts, *v)
	}
	return err
}

// admitLeftovers fails if the owner has parts with no backend service, and they belong to another install.
func (op *operation) admitLeftovers(context.Context) error {
	if all := where(op.own.all(), func(m meta) bool { return m.partOf(op.Spec.Owner) }); len(all) > 0 {
		return op.Spec.Owner.Admit(all[0].Tags)
	}
	return nil
}

// newPart names one of the owner's parts.
func (op *operation) newPart(suffix string) meta {
	return meta{Name: op.name + "-" + suffix, Tags: op.Spec.Owner.Tags()}
}

// createPart creates a part in a collection, unless someone else's resource has its name.
func createPart[T resource](ctx context.Context, op *operation, in store[T], collection link, part T) error {
	l := collection.join(part.head().Name)
	if other := in.known(l); other != nil && !(*other).head().partOf(op.Spec.Owner) {
		return providers.NeedsUser(providers.ReasonNotOwned,
			"%s is in the way, and its description does not say that it is this Service's: delete it", l)
	}
	return op.create(ctx, in, l, part)
}
