package linode

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// createLag is how long a create that got no reply may still take effect.
const createLag = 15 * time.Second

type driver struct {
	*engine.Engine[foundBalancer, memory]
	account   providers.Account
	api       *client
	transport *transport
	limits    *limits

	balancers    *resourceCache[balancer]
	firewalls    *resourceCache[firewall]
	instances    *resourceCache[instance]
	vpcs         *listing.Cache[linodego.VPC]
	vpcAddresses *listing.Group[int, vpcAddress]

	clock shareClock
	// numbered is the highest memory.number.
	numbered atomic.Int64

	tagged taggedIDs
	ranges rangeClaims
	// noDefaultFirewallAt is when a new balancer last showed that the account has no default firewall, in Unix seconds.
	noDefaultFirewallAt atomic.Int64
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
	d := &driver{
		account: account, api: api, transport: t, limits: t.limits, clock: shareClock{at: time.Now()},
		balancers:    newResourceCache(&t.limits.listings, balancersOf(api.Client)),
		firewalls:    newResourceCache(&t.limits.listings, firewallsOf(api.Client)),
		instances:    newResourceCache(&t.limits.listings, instancesOf(api.Client)),
		vpcs:         listing.New(vpcsOf(api.Client)),
		vpcAddresses: listing.NewGroup(vpcAddressesOf(api.Client)),
		tagged:       taggedIDs{ids: map[int]bool{}},
	}
	d.Engine = engine.New(engine.Config{CreateLag: createLag}, d.start)
	return d, nil
}

var neededScopes = []string{"nodebalancers:read_write", "firewall:read_write", "linodes:read_only"}

func (d *driver) Check(ctx context.Context, _ providers.Query) (providers.Standing, error) {
	// Only a new request proves that the token still works.
	if err := d.balancers.Sync(ctx, time.Now()); err != nil {
		return providers.Standing{}, err
	}
	token := d.transport.token.Load()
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
	hasBalancer := map[providers.Owner]bool{}
	for _, b := range balancers {
		if b.Resource().InCluster(q.Cluster) {
			seen := b.describe(true)
			all, hasBalancer[seen.Owner.Key()] = append(all, seen), true
		}
	}
	for _, f := range d.firewalls.All() {
		part := engine.Resource{ID: firewallPart + strconv.Itoa(f.id), Name: f.label, Tags: f.ownerTags}
		if seen := part.Describe(); part.InCluster(q.Cluster) && !hasBalancer[seen.Owner.Key()] {
			all = append(all, seen)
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
			d.tagged.set(b.id, true)
		}
	}
	var tagged []*balancer
	for _, id := range d.tagged.all() {
		b, err := d.balancers.byID(ctx, id, since)
		if err != nil {
			return nil, err
		}
		if b != nil && b.owned() {
			tagged = append(tagged, b)
		} else {
			d.tagged.set(id, false)
		}
	}
	return tagged, nil
}
