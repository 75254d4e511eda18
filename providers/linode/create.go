package linode

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/adoption"
)

// create makes the whole balancer in one request, with its firewall ready.
func (op *operation) create(ctx context.Context) error {
	label, g := op.spec.Owner.Name(""), guardOf(op.spec, op.region)
	if b := op.balancers.first(label); b != nil {
		// Labels are unique, so it is either the owner's or in the way.
		if err := op.reload(ctx, b.id); err != nil {
			return err
		}
		if op.balancer != nil {
			return providers.Working(soon, "found the NodeBalancer")
		}
	}
	options := linodego.NodeBalancerCreateOptions{
		Label: &label, Region: op.spec.Owner.Region, ClientConnThrottle: new(op.wantedThrottle()),
		Tags: marks(op.spec.Owner.Tags()).with(guardedTag, g.wanted()).tags(userTags.Get(op.spec.Options)),
		Type: given(balancerType, op.spec.Options),
	}
	var err error
	if options.IPv4, err = op.freeAddress(ctx); err != nil {
		return err
	}
	link, vpcs, err := op.newUplink(ctx)
	if err != nil {
		return err
	}
	options.VPCs = vpcs
	want, err := op.choose(ctx, link, targetLimit(options.Type))
	if err != nil {
		return err
	}
	configs, err := op.newConfigs(want, &options)
	if err != nil {
		return err
	}
	if options.FirewallID, err = op.firewallForNew(ctx, g); err != nil {
		return err
	}
	nb, err := op.api.CreateNodeBalancer(ctx, options)
	if err != nil {
		return op.createFailed(ctx, err, want)
	}
	b := balancerOf(nb)
	op.balancers.Put(b)
	op.did("created NodeBalancer %s", label)
	if options.FirewallID != 0 {
		op.firewalls.Edit(strconv.Itoa(options.FirewallID), func(f *firewall) *firewall { return f.guarding(b.id) })
	}
	if err := op.take(b); err != nil {
		return err
	}
	op.memory.configs, op.memory.read, op.memory.audited, op.memory.uplink = configs, op.began, op.began, &link
	return nil
}

// newConfigs adds a config for each port to options, and returns them as they
// will be, less their ids.
func (op *operation) newConfigs(want []target, options *linodego.NodeBalancerCreateOptions) (configs []*config, err error) {
	for _, l := range listenersOf(op.spec) {
		cert, err := op.certificate(l)
		if err != nil {
			return nil, err
		}
		options.Configs = append(options.Configs, l.options(cert, want))
		c := &config{settings: l.settings, fingerprint: cert.fingerprint, known: true}
		for _, t := range want {
			c.backends = append(c.backends, backend{address: l.address(t), label: backendLabel(t.name)})
		}
		configs = append(configs, c)
	}
	return configs, nil
}

func (op *operation) createFailed(ctx context.Context, err error, want []target) error {
	if throttled(err) {
		return explain(err, "create the NodeBalancer")
	}
	if len(reasonsOf(err, http.StatusBadRequest)) == 0 {
		op.balancers.Expire() // It may exist all the same.
		return explain(err, "create the NodeBalancer")
	}
	op.ranges.release(op.spec.Owner)
	switch {
	case op.noteRejected(err, want):
		return providers.Working(soon, "Linode refused a node's address; going on without that node")
	case rejects(err, "label"):
		// An earlier create has committed, which the listing did not show.
		op.balancers.Expire()
		if err := op.balancers.Sync(ctx, op.began); err != nil {
			return err
		}
		if op.balancers.first(op.spec.Owner.Name("")) != nil {
			return providers.Working(soon, "found a NodeBalancer of the same name")
		}
		return providers.Retry(err, "a NodeBalancer named %s exists, but Linode does not list it; if this lasts, check the grants of the token's user", op.spec.Owner.Name(""))
	case len(op.spec.Reserved) > 0 && (rejects(err, "ipv4") || strings.Contains(err.Error(), "IPv4 address")):
		return providers.NeedsUser(providers.ReasonAddressUnavailable, "%v", explain(err, "give the NodeBalancer the address %s", op.spec.Reserved[0].Prefix.Addr()))
	}
	return explain(err, "create the NodeBalancer")
}

// adopt takes over the first of the spec's foreign balancers that is in this
// region. It leaves the pass without a balancer if all are elsewhere.
func (op *operation) adopt(ctx context.Context) error {
	var missing error
	for _, name := range op.spec.Adopt {
		b, err := op.lookUp(ctx, name)
		switch {
		case needsUser(err):
			missing = providers.NeedsUser(providers.ReasonAdoptionFailed, "cannot adopt %.100q: %v", name, err)
		case err != nil:
			return err
		case b == nil:
			missing = providers.NeedsUser(providers.ReasonAdoptionFailed, "cannot adopt %.100q: the account has no such NodeBalancer; mend or remove the annotation", name)
		case b.region == op.spec.Owner.Region && !op.succeeds(b):
			return op.takeOver(ctx, b)
		case !b.owned():
			missing = cmp.Or(missing, adoption.PassOver(op.spec, name, b.region))
		}
	}
	return missing
}

// lookUp reads a balancer by id, label, hostname or address.
func (op *operation) lookUp(ctx context.Context, name string) (*balancer, error) {
	if id, err := ids.Parse(name); err == nil {
		if b, err := op.balancers.read(ctx, id); b != nil || err != nil {
			return b, err
		}
	}
	if ip := addressOf(name); ip.IsValid() {
		name = ip.String()
	}
	if b := op.balancers.first(name); b != nil {
		return op.balancers.read(ctx, b.id)
	}
	return nil, nil
}

// succeeds reports whether the spec is the replacement of b, which the Service
// adopted before.
func (op *operation) succeeds(b *balancer) bool {
	earlier, ok := providers.OwnerOf(b.marks)
	next := op.spec.Owner
	next.Generation = earlier.Generation
	return ok && earlier.Generation != op.spec.Owner.Generation && earlier.Key() == next.Key()
}

func (op *operation) takeOver(ctx context.Context, b *balancer) error {
	op.confirmed = true
	if len(b.marks) > 0 {
		return op.take(b)
	}
	if i := slices.IndexFunc(op.spec.Reserved, func(r providers.Reservation) bool { return r.Prefix.Addr() != b.ipv4 }); i >= 0 {
		return providers.NeedsUser(providers.ReasonAdoptionFailed, "cannot adopt NodeBalancer %d: it has address %s, not the reserved %s", b.id, b.ipv4, op.spec.Reserved[i].Prefix.Addr())
	}
	op.balancer = b
	err := op.put(ctx, "adopted NodeBalancer "+b.label, op.wantedTags(), op.wantedThrottle())
	if err != nil {
		op.balancer = nil
	}
	if needsUser(err) {
		return providers.NeedsUser(providers.ReasonAdoptionFailed, "cannot adopt NodeBalancer %d: %v", b.id, err)
	}
	return err
}
