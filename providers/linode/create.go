package linode

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/sharing"
)

// Create makes the whole balancer in one request, with its firewall ready, so no step is left to run.
func (op *operation) Create(ctx context.Context) error {
	label, wantFirewall := op.Spec.Owner.Name(""), firewallSpecOf(op.Spec, op.region)
	if b := op.balancers.first(label); b != nil {
		// Labels are unique, so this balancer is either the owner's or blocks the create.
		if err := op.reload(ctx, b.id); err != nil {
			return err
		}
		if op.balancer != nil {
			return providers.Working(retrySoon, "found the NodeBalancer")
		}
	}
	options := linodego.NodeBalancerCreateOptions{
		Label: &label, Region: op.Spec.Owner.Region, ClientConnThrottle: new(op.wantedThrottle()),
		Type: valueIfSet(balancerType, op.Spec.Options),
	}
	var err error
	if options.IPv4, err = op.availableAddress(ctx); err != nil {
		return err
	}
	network, vpcs, err := op.newNetwork(ctx)
	if err != nil {
		return err
	}
	options.VPCs = vpcs
	if err := op.chooseTargets(ctx, network, targetLimit(options.Type)); err != nil {
		return err
	}
	if err := op.checkCertificates(); err != nil {
		return err
	}
	if options.FirewallID, err = op.firewallForNew(ctx, wantFirewall); err != nil {
		return err
	}
	tags := ownerTags(op.Spec.Owner.Tags()).with(firewallAttachedTag, options.FirewallID != 0)
	maps.Copy(tags, sharing.Roster(op.Spec, nil))
	options.Tags = tags.format(userTags.Get(op.Spec.Options))
	configs, offered := op.newConfigs(&options)
	empty := op.Memory.createEmpty
	nb, err := op.api.CreateNodeBalancer(ctx, options)
	if err != nil {
		err = op.createFailed(ctx, err, offered)
	}
	if op.RecordCreate(engine.TheBalancer, err); err != nil {
		return err
	}
	b := balancerOf(nb)
	op.balancers.Put(b)
	op.Changed("created NodeBalancer %s", label)
	if options.FirewallID != 0 {
		op.firewalls.Edit(strconv.Itoa(options.FirewallID), func(f *firewall) *firewall { return f.attachedTo(b.id) })
	}
	if err := op.useIfOwned(b); err != nil {
		return err
	}
	op.Memory.configs, op.Memory.network = configs, &network
	op.markRead(true)
	if options.FirewallID == 0 {
		op.findDefaultFirewall(ctx)
	}
	if op.rememberHolders(); empty {
		return nil // The steps add the configs one by one.
	}
	return engine.ErrDone
}

// checkCertificates keeps a Service that lacks a certificate from getting a balancer of its own.
func (op *operation) checkCertificates() error {
	for _, m := range op.members {
		for _, l := range m.listeners() {
			if _, err := l.certificate(); err != nil && !shared(op.Spec) {
				return err
			} else if err != nil {
				op.deferFor(m, err)
			}
		}
	}
	return nil
}

// newConfigs adds a config for each port to options. It returns the configs as they will be, without their ids, and the
// targets of each. Linode asks for a backend in each, so with no target it adds none, and syncPort adds them with the
// first.
func (op *operation) newConfigs(options *linodego.NodeBalancerCreateOptions) (configs []*config, offered [][]target) {
	for _, m := range op.members {
		for _, l := range m.listeners() {
			cert, err := l.certificate()
			if err != nil || len(m.want) == 0 || m.unprotected || op.Memory.createEmpty {
				continue
			}
			options.Configs = append(options.Configs, l.options(cert, m.want))
			c := &config{settings: l.settings, fingerprint: cert.fingerprint, counts: staleCounts, backendsKnown: true}
			c.backends = make([]backend, len(m.want))
			for i, t := range m.want {
				c.backends[i] = backend{address: l.address(t), label: backendLabel(t.name)}
			}
			configs, offered = append(configs, c), append(offered, m.want)
		}
	}
	return configs, offered
}

func (op *operation) createFailed(ctx context.Context, err error, offered [][]target) error {
	if engine.IsKind(err, providers.KindThrottled) {
		return explain(err, "create the NodeBalancer")
	}
	if len(reasonsOf(err, http.StatusBadRequest)) == 0 {
		op.balancers.Expire() // The create may have succeeded despite the error.
		return explain(err, "create the NodeBalancer")
	}
	op.ranges.release(op.Spec.Owner)
	switch {
	case op.recordRejected(err, offered...):
		return providers.Working(retrySoon, "Linode refused a node's address; going on without that node")
	case rejects(err, "label"):
		// An earlier create has succeeded, and the listing did not show it.
		op.balancers.Expire()
		if err := op.balancers.Sync(ctx, op.started); err != nil {
			return err
		}
		if op.balancers.first(op.Spec.Owner.Name("")) != nil {
			return providers.Working(retrySoon, "found a NodeBalancer of the same name")
		}
		return providers.Retry(err, "a NodeBalancer named %s exists, but Linode does not list it; "+
			"if this lasts, check the grants of the token's user", op.Spec.Owner.Name(""))
	case shared(op.Spec) && len(offered) > 0 && slices.ContainsFunc(reasonsOf(err, http.StatusBadRequest),
		func(r linodego.APIErrorReason) bool { return strings.HasPrefix(r.Field, "configs") }):
		op.Memory.createEmpty = true
		return providers.Working(retrySoon, "Linode refused one Service's port; adding the ports one by one")
	case len(op.Spec.Reserved) > 0 && (rejects(err, "ipv4") || strings.Contains(err.Error(), "IPv4 address")):
		return providers.NeedsUser(providers.ReasonAddressUnavailable, "%v",
			explain(err, "give the NodeBalancer the address %s", op.Spec.Reserved[0].Prefix.Addr()))
	}
	return explain(err, "create the NodeBalancer")
}
