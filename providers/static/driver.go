package static

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/exposure"
)

type driver struct {
	account providers.Account

	mu sync.Mutex
	// served holds, by id, the balancers that this process has been asked to publish. There is no cloud to list them
	// from, but the account's maxBalancers must count them.
	served map[string]providers.Balancer
}

func (*driver) Check(context.Context, providers.Query) (providers.Standing, error) {
	return providers.Standing{}, nil
}

func (d *driver) List(_ context.Context, q providers.Query) ([]providers.Balancer, error) {
	_, cluster := providers.ClusterTag(q.Cluster)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(d.served)), func(b providers.Balancer) bool {
		return b.Owner.Cluster != cluster
	}), nil
}

func (d *driver) Resolve(_ context.Context, _ providers.Query, name string) (*providers.Reservation, error) {
	ip, err := providers.IP().Parse(name)
	if err != nil {
		return nil, nil
	}
	for _, site := range slices.Sorted(maps.Keys(d.account.Regions)) {
		options := d.account.Regions[site].Options
		for _, o := range []option[[]netip.Addr]{optPublic, optInternal} {
			lists := slices.AppendSeq([][]netip.Addr{o.site.Get(options)}, maps.Values(o.service.All(options)))
			if slices.Contains(slices.Concat(lists...), ip) {
				return exposure.Reservation(ip, site), nil
			}
		}
	}
	return nil, nil
}

func (d *driver) Ensure(ctx context.Context, spec providers.Spec) (out providers.Outcome, _ error) {
	switch {
	case spec.Mode == providers.Preserve:
		// The addresses stay in the account, so there is nothing to keep.
		return out, d.Delete(ctx, spec)
	case spec.Mode != providers.Serve:
		out.ID = spec.ID
		return out, nil
	case len(spec.Adopt) > 0 && spec.ID == "":
		return out, providers.NeedsUser(providers.ReasonAdoptionFailed,
			"a static site adopts nothing; limit spanlb.dev/adopt to a cloud")
	}
	addresses, err := addressesFor(d.account, spec)
	if err != nil {
		return out, err
	}
	for _, r := range spec.Reserved {
		if !slices.Contains(addresses, r.Prefix.Addr()) {
			return out, providers.NeedsUser(providers.ReasonAddressUnavailable,
				"CloudAccount %s gives this Service %v at the site, and not %s; change either",
				d.account.Name, addresses, r.Prefix.Addr())
		}
	}
	var failures []providers.Problem
	if optHealthCheck.get(d.account, spec.Owner) {
		if failures = check(ctx, addresses, spec); ctx.Err() != nil {
			return out, providers.Retry(ctx.Err(), "the health check was cut short")
		}
	}
	out.Balancer, out.Changes = d.record(spec, addresses)
	out.Holds, out.Warnings, out.Targets = spec.Reserved, failures, len(spec.Targets)
	if out.Targets == 0 && spec.Published {
		out.Targets, out.Standby = len(spec.Standby), len(spec.Standby)
	}
	// The health of single targets is unknown, so all count as healthy while any address passes. The DNS server's own
	// probes drop the failing addresses.
	if len(failures) < len(addresses) {
		out.Healthy = out.Targets
	}
	return out, nil
}

func (d *driver) record(spec providers.Spec, addresses []netip.Addr) (b providers.Balancer, changes []string) {
	b = providers.Balancer{ID: spec.Owner.Name(""), Name: spec.Owner.Name(""), Owner: spec.Owner.Key()}
	b.Owner.Install = spec.Owner.Install
	for _, ip := range addresses {
		b.Addresses = append(b.Addresses, providers.Address{IP: ip, Mode: corev1.LoadBalancerIPModeProxy})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.served[b.ID]; !known && spec.ID == "" {
		changes = []string{"took the site's addresses"}
	}
	d.served[b.ID] = b
	return b, changes
}

func (d *driver) Delete(_ context.Context, spec providers.Spec) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.served, spec.Owner.Name(""))
	return nil
}
