package linode

import (
	"context"
	"slices"
	"strconv"

	"github.com/linode/linodego/v2"
)

// syncFirewall gives an existing balancer the firewall that the spec asks for. If that fails with an error that needs
// the user, and the balancer allows more traffic than the spec does, it sets op.tooOpen.
func (op *operation) syncFirewall(ctx context.Context) error {
	want := firewallSpecOf(op.Spec, op.region)
	if !want.wanted() {
		return op.dropFirewall(ctx)
	}
	f, err := op.prepareFirewall(ctx, want)
	if err == nil {
		err = op.attach(ctx, f)
	}
	if needsUser(err) {
		// A mistyped id is a bad edit: the balancer stays in service if its previous firewall is still attached.
		attached, listErr := op.attachedFirewalls(ctx)
		if listErr != nil && !needsUser(listErr) {
			return listErr
		}
		if op.tooOpen = !op.balancer.ownerTags.has(firewallAttachedTag); listErr == nil {
			op.tooOpen = !slices.ContainsFunc(attached, func(f *firewall) bool {
				return f.enabled && (!want.managed() || want.matches(f.rules))
			})
		}
	}
	if err != nil || want.managed() {
		return err
	}
	return op.removeCachedFirewalls(ctx)
}

// dropFirewall detaches the firewall that spanlb attached, and deletes it if spanlb created it. A firewall that was
// attached by hand stays.
func (op *operation) dropFirewall(ctx context.Context) error {
	if op.balancer.ownerTags.has(firewallAttachedTag) {
		if err := op.confirmOwner(ctx); err != nil {
			return err
		}
	}
	if op.balancer.ownerTags.has(firewallAttachedTag) {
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
	if err := op.removeCachedFirewalls(ctx); err != nil {
		return err
	}
	return op.setFirewallAttachedTag(ctx, false)
}

func (op *operation) setFirewallAttachedTag(ctx context.Context, on bool) error {
	if op.balancer.ownerTags.has(firewallAttachedTag) == on {
		return nil
	}
	if err := op.confirmOwner(ctx); err != nil {
		return err
	}
	tags := op.balancer.ownerTags.with(firewallAttachedTag, on).format(op.balancer.tags)
	return op.updateBalancer(ctx, "updated the NodeBalancer's tags", tags, op.balancer.throttle)
}

// attach makes f the balancer's firewall. A balancer can have only one, so any other is detached first, and attached
// again if Linode rejects f.
func (op *operation) attach(ctx context.Context, f *firewall) error {
	if err := op.setFirewallAttachedTag(ctx, true); err != nil || slices.Contains(f.balancers, op.balancer.id) {
		return err
	}
	attached, err := op.attachedFirewalls(ctx)
	if err != nil || slices.ContainsFunc(attached, func(a *firewall) bool { return a.id == f.id }) {
		return err
	}
	// Hitting the rate limit between the detach and the attach would leave the balancer without a firewall.
	if err := op.limits.general.requireMoreThan(1); err != nil {
		return err
	}
	if err := op.confirmOwner(ctx); err != nil {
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
	_, err := op.api.CreateFirewallDevice(ctx, f.id,
		linodego.FirewallDeviceCreateOptions{ID: op.balancer.id, Type: linodego.FirewallDeviceNodeBalancer})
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
	return listAll(ctx, "the devices of firewall "+strconv.Itoa(f.id), childrenOf(f.id, op.api.ListFirewallDevices))
}

// attachedFirewalls asks Linode for the balancer's firewalls.
func (op *operation) attachedFirewalls(ctx context.Context) ([]*firewall, error) {
	all, err := listAll(ctx, "the NodeBalancer's firewalls",
		childrenOf(op.balancer.id, op.api.ListNodeBalancerFirewalls))
	attached := make([]*firewall, len(all))
	for i := range all {
		attached[i] = firewallOf(&all[i])
		op.firewalls.Put(attached[i])
	}
	return attached, err
}
