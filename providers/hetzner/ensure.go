package hetzner

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
)

// ccmLabel is how Hetzner's own controller finds a balancer, to change or delete it.
const ccmLabel = "hcloud-ccm/service-uid"

func (d *driver) Ensure(ctx context.Context, spec providers.Spec) (providers.Outcome, error) {
	// When the budget runs low, it goes to balancers whose traffic must move.
	routes := routesDigest(spec)
	if last, _ := d.settled.get(spec.Owner.Key()); spec.ID != "" && last != routes {
		ctx = urgently(ctx)
	}
	p := d.begin(spec)
	err := repeat(func() error { return p.ensure(ctx) })
	if err == nil || awaitsUser(err) {
		d.settled.put(spec.Owner.Key(), routes)
	}
	return p.outcome(), err
}

func routesDigest(spec providers.Spec) uint64 {
	h := fnv.New64a()
	fmt.Fprint(h, spec.Mode, spec.Internal, spec.HealthCheckNodePort)
	for _, port := range spec.Ports {
		fmt.Fprint(h, " ", port.Port, port.NodePort)
	}
	for _, n := range spec.Targets {
		h.Write([]byte("/" + n.Name))
	}
	return h.Sum64()
}

func (p *pass) ensure(ctx context.Context) error {
	p.blocked = nil
	since, err := p.resume(ctx)
	if err != nil {
		return err
	}
	refusal, err := p.find(ctx, since)
	if err != nil {
		return err
	}
	if p.lb == nil && p.spec.Mode == providers.Serve {
		if err := p.pickAdoptee(ctx); err != nil {
			return err
		}
	}
	switch {
	case p.lb == nil && (refusal != nil || p.spec.Mode != providers.Serve):
		return refusal
	case p.spec.Mode == providers.Close:
		return p.run(ctx, p.removeTargets, p.readPrimaryIPs)
	case p.spec.Mode == providers.Preserve:
		return p.run(ctx, p.removeTargets, p.syncLabels, p.readPrimaryIPs)
	case p.lb == nil:
		if err := p.create(ctx); err != nil {
			return err
		}
	}
	if p.spec.KeepClosed && !p.accessApplied() {
		if err := p.run(ctx, p.findNetwork, p.syncNetwork, p.closePublic); err != nil {
			return err
		}
	}
	// What carries traffic comes first, and a port or target before what needs it gone.
	return p.run(ctx,
		p.syncLabels, p.findNetwork, p.matchNodes, p.growType, p.openPublic, p.syncNetwork,
		p.findCertificates, p.syncServices, p.syncTargets, p.closePublic, p.shrinkType,
		p.syncAlgorithm, p.syncReverseDNS, p.syncName, p.dropOldCertificates, p.readPrimaryIPs)
}

func (p *pass) run(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		switch err := step(ctx); {
		case awaitsUser(err) && !p.adopting:
			p.block(err)
		case err != nil:
			return err
		}
	}
	return p.blocked
}

// resume follows the last call's action. It returns how old a view of the
// balancer this call may go by.
func (p *pass) resume(ctx context.Context) (since time.Time, err error) {
	if _, ok := p.actions.of(p.spec.Owner); !ok {
		return p.spec.Since, nil
	}
	j, err := p.actions.refresh(ctx, p.spec.Owner)
	if err == nil || j.overdue() {
		err = p.conclude(j)
	}
	// An action's result is news of the balancer, so a recent view will do.
	if since = time.Now().Add(-tagAge); p.spec.Since.Before(since) {
		since = p.spec.Since
	}
	if err == nil {
		return since, nil
	}
	e, _ := p.balancers.Get(idText(j.balancer))
	if providers.AsError(err).Kind == providers.KindWorking && !e.Fresh(since) {
		// Health is still reported during a slow action. If it cannot be read, the wait goes on.
		e, _ = p.balancers.get(ctx, idText(j.balancer), since)
	}
	if e.Value != nil && p.spec.Owner.Admit(e.Value.labels) == nil {
		p.use(e)
		p.unborn = j.is(creation)
	}
	return since, err
}

func (p *pass) outcome() providers.Outcome {
	out := providers.Outcome{Changes: p.changes}
	if p.lb == nil || p.adopting {
		return out
	}
	out.Balancer = p.lb.report(p.spec.Internal, !optNoIPv6.Get(p.spec.Options))
	if p.unborn || (len(p.lb.services) == 0 && terminatesTLS(p.spec)) {
		out.Addresses = nil
	}
	out.AccessApplied = p.accessApplied()
	p.reportTargets(&out)
	p.reportAddresses(&out)
	return out
}

// wantedLabels keeps the labels that are not spanlb's.
func (p *pass) wantedLabels() map[string]string {
	labels := p.spec.Owner.Tags()
	if p.lb != nil {
		labels = overlaid(p.lb.labels, labels)
	}
	delete(labels, ccmLabel)
	delete(labels, providers.PreservedTag)
	switch {
	case p.spec.Mode == providers.Preserve:
		labels[providers.PreservedTag] = "true"
	case managesCertificate(p.spec) && labels[certificateLabel] == "":
		labels[certificateLabel] = "pending"
	}
	return labels
}

func overlaid(below, above map[string]string) map[string]string {
	all := make(map[string]string, len(below)+len(above))
	maps.Copy(all, below)
	maps.Copy(all, above)
	return all
}

func (p *pass) syncLabels(ctx context.Context) error {
	labels := p.wantedLabels()
	if maps.Equal(labels, p.lb.labels) {
		return nil
	}
	c := change{verb: "update", what: "the labels"}
	if p.adopting {
		c = change{verb: "adopt", what: "balancer " + p.lb.name}
	}
	return p.update(ctx, c, hcloud.LoadBalancerUpdateOpts{Labels: labels})
}

func (p *pass) update(ctx context.Context, c change, opts hcloud.LoadBalancerUpdateOpts) error {
	if err := p.verify(ctx); err != nil {
		return err
	}
	lb, _, err := p.api.LoadBalancer.Update(ctx, p.lb.ref(), opts)
	if err != nil {
		return p.failed(ctx, c, err)
	}
	p.use(p.balancers.put(lb))
	p.changes, p.adopting = append(p.changes, c.done()), false
	return nil
}

// scoped makes a name of the user's unique among the Service's balancers.
func (p *pass) scoped(name string) string {
	if _, pinned := optLocation.Lookup(p.spec.Options); !pinned {
		name += "-" + p.spec.Owner.Region
	}
	if g := p.spec.Owner.Generation; g > 1 {
		name += fmt.Sprintf("-%d", g)
	}
	return name
}

func (p *pass) wantedName() string {
	if name, ok := optName.Lookup(p.spec.Options); ok {
		return p.scoped(name)
	}
	return p.spec.Owner.Name("")
}

// syncName leaves a name that Adopt lists, since the Service's other regions
// must go on finding it.
func (p *pass) syncName(ctx context.Context) error {
	asked, ok := optName.Lookup(p.spec.Options)
	name := p.wantedName()
	if !ok || p.lb.name == name || p.lb.name == asked || slices.Contains(p.spec.Adopt, p.lb.name) {
		return nil
	}
	return p.update(ctx, change{verb: "rename", what: "the balancer to " + name}, hcloud.LoadBalancerUpdateOpts{Name: name})
}

func (p *pass) syncAlgorithm(ctx context.Context) error {
	algorithm := optAlgorithm.Get(p.spec.Options)
	if p.lb.algorithm == algorithm {
		return nil
	}
	return p.act(ctx, change{verb: "change", what: "the algorithm to " + algorithm}, func() (*hcloud.Action, *hcloud.Response, error) {
		return p.api.LoadBalancer.ChangeAlgorithm(ctx, p.lb.ref(), hcloud.LoadBalancerChangeAlgorithmOpts{Type: hcloud.LoadBalancerAlgorithmType(algorithm)})
	})
}

func (p *pass) syncReverseDNS(ctx context.Context) error {
	set := func(address publicAddress, name string) error {
		if name == "" || name == address.rdns || !p.lb.public || !address.ip.IsValid() {
			return nil
		}
		return p.act(ctx, change{verb: "change", what: "the reverse DNS name of " + address.ip.String()}, func() (*hcloud.Action, *hcloud.Response, error) {
			return p.api.LoadBalancer.ChangeDNSPtr(ctx, p.lb.ref(), address.ip.String(), &name)
		})
	}
	if err := set(p.lb.ipv4, optIPv4RDNS.Get(p.spec.Options)); err != nil {
		return err
	}
	return set(p.lb.ipv6, optIPv6RDNS.Get(p.spec.Options))
}
