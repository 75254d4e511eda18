package azure

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// memory is what is kept of a balancer between calls.
type memory struct {
	progress
	health healthRound
	// healthy is whether the balancer had a healthy target when Azure last said.
	healthy bool
	// portsRefused is set once Azure has refused a change, until the balancer has let go of its old nodePorts.
	portsRefused bool
}

// operation is one call of Ensure or Delete.
type operation struct {
	*engine.Call[memory]
	*driver
	// name is that of a balancer that spanlb creates, and begins those of its security rules.
	name     string
	families []family
	attempt
}

// attempt is what a call has learnt since it last began.
type attempt struct {
	lb *loadBalancer
	// stranger has the spec's id, or the name that the owner's balancer would get, but not the owner's tags.
	stranger *loadBalancer
	machines *machines
	// services is empty unless the call is in mode Serve.
	services []*service
	// chosen is set once the services have their choices.
	chosen bool
	// healthErr is reported after the other steps.
	healthErr error
}

func (d *driver) start(call *engine.Call[memory]) (engine.Operation[*loadBalancer], error) {
	return &operation{Call: call, driver: d, name: call.Spec.Owner.Name(""), families: familiesOf(call.Spec)}, nil
}

func (op *operation) Begin(ctx context.Context) error {
	op.attempt = attempt{}
	if op.Serving() {
		op.services = servicesOf(op.Spec)
	}
	work := budget.Build
	if op.Spec.Routine {
		work = budget.Check
	} else if op.Memory.healthy && !op.Deleting {
		work = budget.Change
	}
	if err := op.api.line.Turn(op.Spec.Owner.Key(), work, usualReads+len(op.Spec.Ports)); err != nil {
		return err
	}
	return op.follow(ctx)
}

// End keeps the balancer's place in the line only if it has run out of requests and comes back at once.
func (op *operation) End(err error) error {
	if failure := cmp.Or(err, op.Deferred()); engine.HasReason(failure, reasonNodePortInUse) ||
		engine.HasReason(failure, providers.ReasonQuotaExceeded) {
		op.Memory.portsRefused = true
	}
	if e := providers.AsError(err); e == nil || e.Kind != providers.KindThrottled || e.After > budget.AskEvery {
		op.api.line.Leave(op.Spec.Owner.Key())
	}
	return err
}

// idOf returns the id that a new part of the owner's gets.
func (op *operation) idOf(kind, part string) resourceID {
	return op.collection(op.Spec.Owner.Region, kind) + resourceID("/"+op.Spec.Owner.Name(part))
}

func (op *operation) ByID(ctx context.Context, text string) ([]*loadBalancer, error) {
	id := resourceID(text)
	if id != id.upTo(loadBalancers) || !id.upTo("subscriptions").is(op.subscription) {
		return nil, nil // It is a leftover address from List, or the account has moved to another subscription.
	}
	since := op.Spec.Since
	if op.Deleting {
		since = time.Now()
	}
	b, err := op.balancers.get(ctx, id, since)
	if b == nil {
		return nil, err
	}
	if !op.hasOwnersKey(b.header) {
		op.stranger = b
	}
	same := *b
	same.ID = id // In other letter case it would look like another balancer.
	return []*loadBalancer{&same}, nil
}

func (op *operation) ByOwner(ctx context.Context) (found []*loadBalancer, err error) {
	if found, err = op.ByID(ctx, string(op.idOf(loadBalancers, ""))); err != nil {
		return nil, err
	}
	if len(found) > 0 && op.hasOwnersKey(found[0].header) {
		return found, nil
	}
	// An adopted balancer has another name, and the account may once have had another resource group.
	since := op.Spec.Since
	if op.reusesListings() && op.Spec.ID == "" && len(op.Spec.Adopt) == 0 {
		since = op.lately() // Only this driver makes such a balancer, and the cache holds its writes.
	}
	if err := op.balancers.Sync(ctx, since); err != nil {
		return nil, err
	}
	return op.balancers.stillMatching(ctx, op.balancers.named(op.name), op.Spec.Since,
		func(b *loadBalancer) bool { return op.hasOwnersKey(b.header) })
}

// hasOwnersKey reports whether a resource is the owner's, in any install.
func (op *operation) hasOwnersKey(h header) bool {
	owner, ok := providers.OwnerOf(h.Tags)
	return ok && owner.Key() == op.Spec.Owner.Key()
}

func (op *operation) Use(b *loadBalancer) { op.lb = b }

func (op *operation) Create(ctx context.Context) error {
	if op.stranger != nil {
		return op.Spec.Owner.Admit(op.stranger.Tags)
	}
	b := &loadBalancer{header: header{
		ID: op.idOf(loadBalancers, ""), Location: op.Spec.Owner.Region, SKU: standard, Tags: op.wantedTags(header{}),
	}}
	if err := op.findMachines(ctx); err != nil {
		return err
	}
	frontends, err := op.wantedFrontends(ctx, b)
	if err != nil {
		return err
	}
	return op.putBalancer(ctx, op.wantedBalancer(b, frontends, op.services), "create")
}

// Steps keep this order: a node or a port is added only once the security rules cover it, and the rules let go of it
// only once the balancer has.
func (op *operation) Steps() []engine.Step {
	if !op.Serving() {
		return []engine.Step{op.awaitBalancer, op.emptyPools, op.updateTags, op.removeSecurityRules}
	}
	return []engine.Step{
		op.awaitBalancer, op.Deferring(op.updateTags), op.releasePorts, op.collectHealth, op.chooseTargets,
		op.Deferring(op.updateSecurityRules), op.Deferring(op.updateBalancer), op.Deferring(op.updatePools),
		op.Deferring(op.trimSecurityRules), op.Deferring(op.removeUnusedAddresses), op.askForHealth,
	}
}

func (op *operation) awaitBalancer(context.Context) error {
	if op.lb.Properties.State.busy() {
		op.balancers.Doubt(op.lb.ID.key())
		return op.working("update balancer " + op.lb.Name)
	}
	return nil
}

func (op *operation) wantedTags(have header) map[string]string {
	tags := have.tagged(op.Spec.Owner.Tags())
	for key, value := range op.Spec.Roster {
		if tags[key] = value; value == "" {
			delete(tags, key)
		}
	}
	if op.Serving() {
		delete(tags, providers.PreservedTag)
	} else if op.Spec.Mode == providers.Preserve {
		tags[providers.PreservedTag] = "true"
	}
	return tags
}

func (op *operation) updateTags(ctx context.Context) error {
	tags := op.wantedTags(op.lb.header)
	if maps.Equal(tags, op.lb.Tags) {
		return nil
	}
	return op.writeBalancer(ctx,
		request{method: http.MethodPatch, id: op.lb.ID, body: header{Tags: tags}, what: "tag balancer " + op.lb.Name})
}
