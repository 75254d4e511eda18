package gcp

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/targets"
)

// memory is what one balancer's calls pass on to each other.
type memory struct {
	jobs []job
	// caughtUp is set while jobs has all the balancer's operations. lostAt is when a write last got no answer.
	caughtUp bool
	lostAt   time.Time
	// failed has the errors of changes, until a call has reported them.
	failed map[string]error
	// members has the names of each group's instances.
	members map[link][]string
	// serving is set while a target is healthy, and emptied once the last part has been deleted.
	serving, emptied bool
}

// operation is one call of Ensure or Delete. A call reads the balancer, starts the first changes that it needs, and
// ends. So no step sees what an earlier step of the same call has written.
type operation struct {
	*engine.Call[memory]
	*driver
	// name is that of the owner's backend service, unless it was adopted. The names of its parts begin with it.
	name, region string
	settings     providers.RegionSettings
	// since is the result of listedSince.
	since time.Time
	observed
}

// observed is what a call has read since it last began.
type observed struct {
	lb      *backendService
	own     parts
	network link
	fronts  []*front
	// current has the targets, each true if it is healthy. It is nil until they are read.
	current     map[string]bool
	healthKnown bool
	choice      targets.Choice[string]
	// members has an entry for each of the spec's, once the firewall rules have been read.
	members []providers.MemberOutcome
	// confirmed is set once the tags have been read again for a write.
	confirmed bool
	// notFound is set in a Delete if no backend service has the spec's id.
	notFound bool
}

func (d *driver) start(call *engine.Call[memory]) (engine.Operation[backendService], error) {
	if call.Memory.failed == nil {
		*call.Memory = memory{failed: map[string]error{}, members: map[link][]string{}}
	}
	if isShared(call.Spec) {
		call.Spec.HealthCheck = commonCheck(call.Spec.Members)
	}
	owner := call.Spec.Owner
	return &operation{
		Call: call, driver: d, name: owner.Name(""), region: owner.Region, settings: d.account.Region(owner.Region),
	}, nil
}

func (op *operation) Begin(ctx context.Context) error {
	op.observed, op.since = observed{}, op.listedSince()
	if err := op.finishJobs(ctx); err != nil {
		return err
	}
	work := budget.Build
	if op.Spec.Routine {
		work = budget.Check
	} else if op.Memory.serving && !op.Deleting {
		work = budget.Change
	}
	if err := op.line.Turn(op.Spec.Owner.Key(), work, 6+3*len(op.Memory.members)); err != nil {
		return err
	}
	if err := op.services.caches.Of(op.in(op.region, kindServices)).Sync(ctx, op.since); err != nil {
		return err
	}
	return op.catchUp(ctx)
}

func (op *operation) End(err error) error {
	throttled := engine.IsKind(err, providers.KindThrottled)
	if !throttled {
		op.line.Leave(op.Spec.Owner.Key())
	}
	if !throttled && !engine.IsKind(err, providers.KindWorking) {
		clear(op.Memory.failed)
	}
	return err
}

// ByID takes REGION/NAME.
func (op *operation) ByID(ctx context.Context, id string) ([]backendService, error) {
	region, name, _ := strings.Cut(id, "/")
	if _, err := resourceName.Parse(name); err != nil || region != op.region {
		return nil, nil
	}
	s, err := op.services.get(ctx, op.in(region, kindServices, name), op.since)
	if s == nil {
		return nil, err
	}
	return []backendService{*s}, nil
}

func (op *operation) ByOwner(ctx context.Context) ([]backendService, error) {
	named, err := op.ByID(ctx, op.region+"/"+op.name)
	if err != nil {
		return nil, err
	}
	tagged, err := op.services.find(ctx, op.in(op.region, kindServices), op.name, op.since)
	return append(named, tagged...), err
}

func (op *operation) Use(s backendService) { op.lb = &s }

// Create makes what a backend service refers to, and in a later call the backend service.
func (op *operation) Create(ctx context.Context) error {
	l := op.in(op.region, kindServices, op.name)
	if other := op.services.known(l); other != nil {
		return cmp.Or(op.Spec.Owner.Admit(other.Tags), engine.ErrChanged)
	}
	create := func(ctx context.Context) error {
		s := op.wantedService()
		s.Name, s.Scheme = op.name, schemeOf(op.Spec)
		if op.Spec.Internal {
			s.Network = op.network
		}
		return op.create(ctx, op.services, l, s)
	}
	return inOrder(ctx,
		op.readParts, op.admitLeftovers, op.checkUnused, op.checkReserved,
		op.findNetwork, op.readFirewalls, op.readFronts, op.checkAddresses, op.readTargets,
		op.syncCheck, op.createGroups, op.await, create, op.await)
}

func inOrder(ctx context.Context, steps ...engine.Step) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) Steps() []engine.Step {
	try := op.Deferring
	if !op.Serving() {
		return []engine.Step{op.readParts, op.readTargets, try(op.detach), try(op.closeService), op.await}
	}
	return []engine.Step{
		op.readParts, op.findNetwork, op.readTargets, op.checkExposure, op.readFronts, try(op.checkAddresses),
		try(op.syncFirewalls), try(op.createAddresses), try(op.createGroups), try(op.attach), op.await,
		try(op.syncCheck), try(op.syncService), op.await,
		try(op.syncRules), try(op.detach), op.await,
		try(op.dropFamilies), op.await,
	}
}

// checkExposure keeps a Service from taking back a preserved balancer of the other kind.
func (op *operation) checkExposure(context.Context) error {
	if want := schemeOf(op.Spec); op.lb.Scheme != want {
		return providers.NeedsUser(providers.ReasonUnsupportedSetting, "%s is %s and cannot become %s; delete it, "+
			"or set spanlb.dev/allow-replace", op.lb.Link, op.lb.Scheme, want)
	}
	return nil
}

func (op *operation) Report(err error) (out providers.Outcome) {
	if op.lb == nil {
		return out
	}
	out.Balancer, out.Warnings = op.lb.describe(op.own.rules), slices.Concat(op.Warnings, op.choice.Warnings)
	out.Targets, out.HealthUnknown = len(op.current), op.Serving() && !op.healthKnown
	out.Standby, out.Unplaced = op.choice.Standby, op.choice.Unplaced
	for _, healthy := range op.current {
		if healthy {
			out.Healthy++
		}
	}
	if op.healthKnown {
		op.Memory.serving = out.Healthy > 0
	}
	if op.Serving() {
		out.Addresses, out.Holds = op.published(err == nil && op.Deferred() == nil), op.holds()
		out.AccessApplied = op.accessApplied()
	}
	if len(op.members) > 0 {
		out.Members = op.reportMembers(out)
		out.Warnings = where(out.Warnings, func(p providers.Problem) bool {
			return p.Reason != providers.ReasonNodeSkipped // The members have these.
		})
	}
	return out
}
