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

func (op *operation) ensure(ctx context.Context) error {
	op.blocked = nil
	since, err := op.resume(ctx)
	if err != nil {
		return err
	}
	refusal, err := op.find(ctx, since)
	if err != nil {
		return err
	}
	if op.lb == nil && op.spec.Mode == providers.Serve {
		if err := op.pickAdoptee(ctx); err != nil {
			return err
		}
	}
	switch {
	case op.lb == nil && (refusal != nil || op.spec.Mode != providers.Serve):
		return refusal
	case op.spec.Mode == providers.Close:
		return op.run(ctx, op.removeTargets, op.readPrimaryIPs)
	case op.spec.Mode == providers.Preserve:
		return op.run(ctx, op.removeTargets, op.syncLabels, op.readPrimaryIPs)
	case op.lb == nil:
		if err := op.create(ctx); err != nil {
			return err
		}
	}
	if op.spec.KeepClosed && !op.accessApplied() {
		if err := op.run(ctx, op.findNetwork, op.syncNetwork, op.closePublic); err != nil {
			return err
		}
	}
	// What carries traffic comes first, and a port or target before what needs it gone.
	return op.run(ctx,
		op.syncLabels, op.findNetwork, op.matchNodes, op.growType, op.openPublic, op.syncNetwork,
		op.findCertificates, op.syncServices, op.syncTargets, op.closePublic, op.shrinkType,
		op.syncAlgorithm, op.syncReverseDNS, op.syncName, op.dropOldCertificates, op.readPrimaryIPs)
}

func (op *operation) run(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		switch err := step(ctx); {
		case awaitsUser(err) && !op.adopting:
			op.block(err)
		case err != nil:
			return err
		}
	}
	return op.blocked
}

// resume follows the last call's action. It returns how old a view of the
// balancer this call may go by.
func (op *operation) resume(ctx context.Context) (since time.Time, err error) {
	if _, ok := op.actions.of(op.spec.Owner); !ok {
		return op.spec.Since, nil
	}
	j, err := op.actions.refresh(ctx, op.spec.Owner)
	if err == nil || j.overdue() {
		err = op.conclude(j)
	}
	// An action's result is news of the balancer, so a recent view will do.
	if since = time.Now().Add(-tagAge); op.spec.Since.Before(since) {
		since = op.spec.Since
	}
	if err == nil {
		return since, nil
	}
	e, _ := op.balancers.Get(idText(j.balancer))
	if providers.AsError(err).Kind == providers.KindWorking && !e.Fresh(since) {
		// Health is still reported during a slow action. If it cannot be read, the wait goes on.
		e, _ = op.balancers.get(ctx, idText(j.balancer), since)
	}
	if e.Value != nil && op.spec.Owner.Admit(e.Value.labels) == nil {
		op.use(e)
		op.unborn = j.is(creation)
	}
	return since, err
}

func (op *operation) outcome() providers.Outcome {
	out := providers.Outcome{Changes: op.changes}
	if op.lb == nil || op.adopting {
		return out
	}
	out.Balancer = op.lb.report(op.spec.Internal, !optNoIPv6.Get(op.spec.Options))
	if op.unborn || (len(op.lb.services) == 0 && terminatesTLS(op.spec)) {
		out.Addresses = nil
	}
	out.AccessApplied = op.accessApplied()
	op.reportTargets(&out)
	op.reportAddresses(&out)
	return out
}

// wantedLabels keeps the labels that are not spanlb's.
func (op *operation) wantedLabels() map[string]string {
	labels := op.spec.Owner.Tags()
	if op.lb != nil {
		labels = overlaid(op.lb.labels, labels)
	}
	delete(labels, ccmLabel)
	delete(labels, providers.PreservedTag)
	switch {
	case op.spec.Mode == providers.Preserve:
		labels[providers.PreservedTag] = "true"
	case managesCertificate(op.spec) && labels[certificateLabel] == "":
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

func (op *operation) syncLabels(ctx context.Context) error {
	labels := op.wantedLabels()
	if maps.Equal(labels, op.lb.labels) {
		return nil
	}
	c := change{verb: "update", what: "the labels"}
	if op.adopting {
		c = change{verb: "adopt", what: "balancer " + op.lb.name}
	}
	return op.update(ctx, c, hcloud.LoadBalancerUpdateOpts{Labels: labels})
}

func (op *operation) update(ctx context.Context, c change, opts hcloud.LoadBalancerUpdateOpts) error {
	if err := op.verify(ctx); err != nil {
		return err
	}
	lb, _, err := op.api.LoadBalancer.Update(ctx, op.lb.ref(), opts)
	if err != nil {
		return op.failed(ctx, c, err)
	}
	op.use(op.balancers.put(lb))
	op.changes, op.adopting = append(op.changes, c.done()), false
	return nil
}

// scoped makes a name of the user's unique among the Service's balancers.
func (op *operation) scoped(name string) string {
	if _, pinned := optLocation.Lookup(op.spec.Options); !pinned {
		name += "-" + op.spec.Owner.Region
	}
	if g := op.spec.Owner.Generation; g > 1 {
		name += fmt.Sprintf("-%d", g)
	}
	return name
}

func (op *operation) wantedName() string {
	if name, ok := optName.Lookup(op.spec.Options); ok {
		return op.scoped(name)
	}
	return op.spec.Owner.Name("")
}

// syncName leaves a name that Adopt lists, since the Service's other regions
// must go on finding it.
func (op *operation) syncName(ctx context.Context) error {
	asked, ok := optName.Lookup(op.spec.Options)
	name := op.wantedName()
	if !ok || op.lb.name == name || op.lb.name == asked || slices.Contains(op.spec.Adopt, op.lb.name) {
		return nil
	}
	return op.update(ctx, change{verb: "rename", what: "the balancer to " + name}, hcloud.LoadBalancerUpdateOpts{Name: name})
}

func (op *operation) syncAlgorithm(ctx context.Context) error {
	algorithm := optAlgorithm.Get(op.spec.Options)
	if op.lb.algorithm == algorithm {
		return nil
	}
	return op.act(ctx, change{verb: "change", what: "the algorithm to " + algorithm}, func() (*hcloud.Action, *hcloud.Response, error) {
		return op.api.LoadBalancer.ChangeAlgorithm(ctx, op.lb.ref(), hcloud.LoadBalancerChangeAlgorithmOpts{Type: hcloud.LoadBalancerAlgorithmType(algorithm)})
	})
}

func (op *operation) syncReverseDNS(ctx context.Context) error {
	set := func(address publicAddress, name string) error {
		if name == "" || name == address.rdns || !op.lb.public || !address.ip.IsValid() {
			return nil
		}
		return op.act(ctx, change{verb: "change", what: "the reverse DNS name of " + address.ip.String()}, func() (*hcloud.Action, *hcloud.Response, error) {
			return op.api.LoadBalancer.ChangeDNSPtr(ctx, op.lb.ref(), address.ip.String(), &name)
		})
	}
	if err := set(op.lb.ipv4, optIPv4RDNS.Get(op.spec.Options)); err != nil {
		return err
	}
	return set(op.lb.ipv6, optIPv6RDNS.Get(op.spec.Options))
}
