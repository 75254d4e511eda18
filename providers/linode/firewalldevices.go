package linode

import (
	"context"
	"slices"
	"strconv"

	"github.com/linode/linodego/v2"
)

// guard gives a balancer that exists the firewall of its spec. If that needs
// the user, and the balancer lets in more than the spec allows, it is shut.
func (op *operation) guard(ctx context.Context) error {
	g := guardOf(op.Spec, op.region)
	if !g.wanted() {
		return op.unguard(ctx)
	}
	f, err := op.prepareFirewall(ctx, g)
	if err == nil {
		err = op.attach(ctx, f)
	}
	if needsUser(err) {
		// A mistyped id is a bad edit, after which the last firewall still holds.
		attached, listErr := op.attachedFirewalls(ctx)
		if listErr != nil && !needsUser(listErr) {
			return listErr
		}
		if op.shut = !op.balancer.marks.has(guardedTag); listErr == nil {
			op.shut = !slices.ContainsFunc(attached, func(f *firewall) bool { return f.enabled && (!g.own() || g.matches(f.rules)) })
		}
	}
	if err != nil || g.own() {
		return err
	}
	return op.removeSeenFirewalls(ctx)
}

// unguard undoes what spanlb did. A firewall that was attached by hand stays.
func (op *operation) unguard(ctx context.Context) error {
	if op.balancer.marks.has(guardedTag) {
		if err := op.confirm(ctx); err != nil {
			return err
		}
	}
	if op.balancer.marks.has(guardedTag) {
		attached, err := op.attachedFirewalls(ctx)
		if err != nil {
			return err
		}
		for _, f := range attached {
			if err := op.detach(ctx, f); err != nil {
				return err
			}
		}
	}
	if err := op.removeSeenFirewalls(ctx); err != nil {
		return err
	}
	return op.markGuarded(ctx, false)
}

func (op *operation) markGuarded(ctx context.Context, on bool) error {
	if op.balancer.marks.has(guardedTag) == on {
		return nil
	}
	if err := op.confirm(ctx); err != nil {
		return err
	}
	return op.put(ctx, "updated the NodeBalancer's tags", op.balancer.marks.with(guardedTag, on).tags(op.balancer.tags), op.balancer.throttle)
}

// attach makes f the balancer's firewall. A balancer takes only one, so another
// must go first; it is put back if f is refused.
func (op *operation) attach(ctx context.Context, f *firewall) error {
	if err := op.markGuarded(ctx, true); err != nil || slices.Contains(f.balancers, op.balancer.id) {
		return err
	}
	attached, err := op.attachedFirewalls(ctx)
	if err != nil || slices.ContainsFunc(attached, func(a *firewall) bool { return a.id == f.id }) {
		return err
	}
	// Running out of requests half way would leave the balancer open.
	if err := op.limits.plain.keep(1); err != nil {
		return err
	}
	if err := op.confirm(ctx); err != nil {
		return err
	}
	for _, old := range attached {
		if err := op.detach(ctx, old); err != nil {
			return err
		}
	}
	if err = op.addDevice(ctx, f); err != nil && len(attached) > 0 {
		_ = op.addDevice(ctx, attached[0]) // The next call sees whether this worked.
	}
	return err
}

func (op *operation) addDevice(ctx context.Context, f *firewall) error {
	_, err := op.api.CreateFirewallDevice(ctx, f.id, linodego.FirewallDeviceCreateOptions{ID: op.balancer.id, Type: linodego.FirewallDeviceNodeBalancer})
	op.firewalls.Doubt(strconv.Itoa(f.id))
	if err == nil {
		op.Changed("attached firewall %s", f.label)
	}
	return explain(err, "attach firewall %d", f.id)
}

func (op *operation) detach(ctx context.Context, f *firewall) error {
	devices, err := op.devices(ctx, f)
	for _, d := range devices {
		if d.Entity.Type != linodego.FirewallDeviceNodeBalancer || d.Entity.ID != op.balancer.id {
			continue
		}
		err := op.api.DeleteFirewallDevice(ctx, f.id, d.ID)
		op.firewalls.Doubt(strconv.Itoa(f.id))
		if err != nil && !isNotFound(err) {
			return explain(err, "detach firewall %d", f.id)
		}
		op.Changed("detached firewall %s", f.label)
	}
	return err
}

func (op *operation) devices(ctx context.Context, f *firewall) ([]linodego.FirewallDevice, error) {
	return listAll(ctx, "the devices of firewall "+strconv.Itoa(f.id), under(f.id, op.api.ListFirewallDevices))
}

// attachedFirewalls asks Linode for the balancer's firewalls.
func (op *operation) attachedFirewalls(ctx context.Context) ([]*firewall, error) {
	all, err := listAll(ctx, "the NodeBalancer's firewalls", under(op.balancer.id, op.api.ListNodeBalancerFirewalls))
	attached := make([]*firewall, len(all))
	for i := range all {
		attached[i] = firewallOf(&all[i])
		op.firewalls.Put(attached[i])
	}
	return attached, err
}
