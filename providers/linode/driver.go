package linode

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

type driver struct {
	account   providers.Account
	api       *linodego.Client
	transport *transport
	limits    *limits

	balancers    *shelf[balancer]
	firewalls    *shelf[firewall]
	instances    *shelf[instance]
	vpcs         *listing.Cache[linodego.VPC]
	vpcAddresses *listing.Group[int, vpcAddress]

	memories memories
	ranges   rangeClaims
}

func (p provider) Open(account providers.Account) (providers.Driver, error) {
	if err := p.Validate(account); err != nil {
		return nil, err
	}
	api, t, err := newClient(account)
	if err != nil {
		return nil, err
	}
	account.Credentials = nil
	return &driver{
		account: account, api: api, transport: t, limits: t.limits,
		balancers:    newShelf(&t.limits.paged, balancersOf(api)),
		firewalls:    newShelf(&t.limits.paged, firewallsOf(api)),
		instances:    newShelf(&t.limits.paged, instancesOf(api)),
		vpcs:         listing.New(vpcsOf(api)),
		vpcAddresses: listing.NewGroup(vpcAddressesOf(api)),
		memories:     memories{byOwner: map[providers.Owner]*memory{}, known: map[int]bool{}},
	}, nil
}

var neededScopes = []string{"nodebalancers:read_write", "firewall:read_write", "linodes:read_only"}

func (d *driver) Check(ctx context.Context, _ providers.Query) (providers.Standing, error) {
	// No earlier listing proves that the token still works.
	if err := d.balancers.Sync(ctx, time.Now()); err != nil {
		return providers.Standing{}, err
	}
	token := d.transport.bearer.Load()
	for _, scope := range neededScopes {
		if !token.scopes.allow(scope) {
			return providers.Standing{}, providers.NeedsUser(providers.ReasonUnauthorized,
				"the token lacks the scope %s; it needs %s", scope, strings.Join(neededScopes, ", "))
		}
	}
	return providers.Standing{Identity: token.customer}, nil
}

func (d *driver) List(ctx context.Context, q providers.Query) ([]providers.Balancer, error) {
	if err := d.firewalls.Sync(ctx, q.Since); err != nil {
		return nil, err
	}
	balancers, err := d.taggedBalancers(ctx, q.Since)
	if err != nil {
		return nil, err
	}
	var all []providers.Balancer
	key, cluster := providers.ClusterTag(q.Cluster)
	built := map[providers.Owner]bool{}
	for _, b := range balancers {
		if b.marks[key] == cluster {
			seen := b.describe(true)
			all, built[seen.Owner.Key()] = append(all, seen), true
		}
	}
	for _, f := range d.firewalls.All() {
		if owner, ok := providers.OwnerOf(f.marks); ok && f.marks[key] == cluster && !built[owner.Key()] {
			all = append(all, providers.Balancer{ID: firewallPart + strconv.Itoa(f.id), Name: f.label, Owner: owner})
		}
	}
	return all, nil
}

// taggedBalancers returns the balancers that have an owner. One that was seen
// before and is not listed now is asked for by id, since a token that loses a
// grant gets shorter listings and no error.
func (d *driver) taggedBalancers(ctx context.Context, since time.Time) ([]*balancer, error) {
	if err := d.balancers.Sync(ctx, since); err != nil {
		return nil, err
	}
	for _, b := range d.balancers.All() {
		if b.owned() {
			d.memories.note(b.id, true)
		}
	}
	var tagged []*balancer
	for _, id := range d.memories.ids() {
		b, err := d.balancers.byID(ctx, id, since)
		if err != nil {
			return nil, err
		}
		if b != nil && b.owned() {
			tagged = append(tagged, b)
		} else {
			d.memories.note(id, false)
		}
	}
	return tagged, nil
}

// operation is one call of Ensure or Delete.
type operation struct {
	*driver
	spec   providers.Spec
	region providers.RegionSettings
	memory *memory
	began  time.Time
	// since is how fresh the balancer's own record and its firewall must be.
	since time.Time
	// changed is set when the nodes or ports differ from the last call's, and
	// polling when the call only asks whether the targets are healthy yet.
	changed, polling bool
	// creates is set when finding no balancer leads to a create.
	creates bool

	balancer *balancer
	// confirmed is set once this call has read the balancer's tags by its id.
	confirmed bool
	// shut is set while the balancer lacks the firewall that it must have.
	shut bool
	out  providers.Outcome
	// blocked is the first thing that needs the user but did not stop the rest.
	blocked error
}

// pollSlack is how long a health poll goes without reading more than health.
const pollSlack = 10 * time.Second

func (d *driver) begin(spec providers.Spec) *operation {
	return &operation{
		driver: d, spec: spec, region: d.account.Region(spec.Owner.Region),
		memory: d.memories.of(spec.Owner), began: time.Now(), since: spec.Since,
	}
}

func (d *driver) Ensure(ctx context.Context, spec providers.Spec) (providers.Outcome, error) {
	p, asked := d.begin(spec), digest(spec)
	p.changed, p.creates = asked != p.memory.asked, spec.Mode == providers.Serve && len(spec.Adopt) == 0
	p.polling = p.memory.waiting && !p.changed && spec.Mode == providers.Serve && p.began.Sub(p.memory.audited) < auditGap
	if p.polling {
		p.since = earlier(spec.Since, p.began.Add(-pollSlack))
		if err := d.limits.plain.keep(enough); err != nil {
			return providers.Outcome{}, err
		}
	}
	err := p.ensure(ctx)
	p.report()
	switch {
	case isNotFound(err):
		// A part was removed behind the driver's back.
		p.memory.read = time.Time{}
		d.balancers.Doubt(strconv.Itoa(p.memory.id))
		return p.out, &providers.Error{Kind: providers.KindWorking, After: time.Second, Cause: err, Problem: providers.AsError(err).Problem}
	case err != nil:
		return p.out, err
	case spec.Mode == providers.Preserve:
		d.memories.drop(spec.Owner)
	}
	p.memory.asked, p.memory.waiting = asked, p.out.Healthy < p.out.Targets
	return p.out, p.blocked
}

func (op *operation) ensure(ctx context.Context) error {
	if err := op.find(ctx); err != nil {
		return err
	}
	if op.spec.Mode != providers.Serve {
		return op.close(ctx)
	}
	if op.balancer == nil {
		if err := op.adopt(ctx); err != nil {
			return err
		}
	}
	if op.balancer == nil {
		return op.create(ctx)
	}
	if err := op.update(ctx); err != nil {
		return err
	}
	if err := op.readConfigs(ctx); err != nil {
		return err
	}
	if err := op.block(op.guard(ctx)); err != nil {
		return err
	}
	op.out.AccessApplied = op.blocked == nil
	if op.shut = op.shut || op.spec.KeepClosed && !op.out.AccessApplied; op.shut {
		err := op.empty(ctx)
		op.out.Closed = err == nil
		return err
	}
	return op.serve(ctx)
}

func (op *operation) close(ctx context.Context) error {
	if op.balancer == nil {
		return nil
	}
	if err := op.readConfigs(ctx); err != nil {
		return err
	}
	if err := op.empty(ctx); err != nil {
		return err
	}
	return op.update(ctx)
}

func (d *driver) Delete(ctx context.Context, spec providers.Spec) error {
	p := d.begin(spec)
	if spec.ID == "" {
		p.since = p.began // Only a listing can show that there is none.
	}
	if err := p.find(ctx); err != nil && !notOwned(err) {
		return err
	}
	if b := p.balancer; b != nil && spec.ID != "" && strconv.Itoa(b.id) != spec.ID {
		return providers.Replaced(strconv.Itoa(b.id))
	}
	if err := p.remove(ctx); err != nil {
		return err
	}
	d.memories.drop(spec.Owner)
	d.ranges.release(spec.Owner)
	return nil
}

// report fills in the outcome from what is known now.
func (op *operation) report() {
	if op.balancer == nil {
		return
	}
	op.out.Balancer = op.balancer.describe(publishesIPv6(op.spec, op.region))
	if op.shut {
		op.out.Addresses = nil
	}
	for _, r := range op.spec.Reserved {
		if r.Prefix.Addr() == op.balancer.ipv4 {
			op.out.Holds = append(op.out.Holds, r)
		} else {
			op.warn(providers.ReasonAddressUnavailable, "the NodeBalancer has address %s and cannot change to %s; that takes a new balancer", op.balancer.ipv4, r.Prefix.Addr())
		}
	}
	for _, healthy := range op.health() {
		if op.out.Targets++; healthy {
			op.out.Healthy++
		}
	}
}

// block keeps an error that needs the user for the end of the call, so that
// targets go on being reconciled. It returns any other error.
func (op *operation) block(err error) error {
	if !needsUser(err) {
		return err
	}
	if op.blocked == nil {
		op.blocked = err
	}
	return nil
}

func (op *operation) warn(reason, format string, args ...any) {
	op.out.Warnings = appendNew(op.out.Warnings, providers.Problemf(reason, format, args...))
}

func (op *operation) did(format string, args ...any) {
	op.out.Changes = append(op.out.Changes, fmt.Sprintf(format, args...))
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
