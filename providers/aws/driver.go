package aws

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

type driver struct {
	*engine.Engine[*balancer, memory]
	account providers.Account
	session *session

	mu      sync.Mutex
	regions map[string]*region
	// enabled are the regions that are enabled for the account. It is nil until Check has succeeded.
	enabled []string
	// locations holds the region in which inOtherRegion last found each resource.
	locations map[string]location
	// reservations are the addresses resolved so far, by name.
	reservations map[string]providers.Reservation
}

func newDriver(account providers.Account, s *session) *driver {
	d := &driver{
		account: account, session: s,
		regions: map[string]*region{}, locations: map[string]location{},
		reservations: map[string]providers.Reservation{},
	}
	d.Engine = engine.New(engine.Config{CreateLag: readLag, ReadsLag: true, Deferrable: waitsForAWSOrUser}, d.start)
	return d
}

func (d *driver) region(name string) (*region, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r, ok := d.regions[name]; ok {
		return r, nil
	}
	if err := checkRegion(d.account, name); err != nil {
		return nil, err
	}
	settings := d.account.Region(name)
	api := newClient(d.session.in(name), rateFactor.Get(settings.Options))
	d.regions[name] = newRegion(name, d.account.Endpoint, settings, api)
	return d.regions[name], nil
}

// usable returns the named regions that the account may call, without duplicates.
func (d *driver) usable(names []string) (regions []*region) {
	for _, name := range names {
		if r, err := d.region(name); err == nil && !slices.Contains(regions, r) {
			regions = append(regions, r)
		}
	}
	return regions
}

// Check tries one region after another until one answers, since any region can verify the credentials.
func (d *driver) Check(ctx context.Context, q providers.Query) (providers.Standing, error) {
	names := slices.Concat(q.Regions, sortedKeys(d.account.Regions), onlyRegions.Get(d.account.Options),
		[]string{d.session.base.Region, fallbackRegion, "eu-west-1"})
	candidates := d.usable(names)
	var failure error
	for i, r := range candidates {
		standing, err := d.checkIn(ctx, r, len(candidates)-i)
		if err == nil {
			if q.Quotas {
				for _, r := range d.usable(q.Regions) {
					standing.Quotas = append(standing.Quotas, r.classicQuota(ctx, q.Since)...)
				}
			}
			return standing, nil
		}
		if failure == nil {
			failure = err
		}
	}
	return providers.Standing{}, failure
}

func (d *driver) checkIn(ctx context.Context, r *region, left int) (providers.Standing, error) {
	timeout := regionTimeout
	if deadline, ok := ctx.Deadline(); ok && left > 1 {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	who, err := r.api.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return providers.Standing{}, err
	}
	out, err := r.api.DescribeRegions(ctx, &ec2.DescribeRegionsInput{})
	if err != nil {
		return providers.Standing{}, err
	}
	names := each(out.Regions, func(r ec2types.Region) string { return value(r.RegionName) })
	names = where(append(names, r.name), func(name string) bool { return checkRegion(d.account, name) == nil })
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	d.mu.Lock()
	defer d.mu.Unlock()
	d.enabled = names
	// The quota differs from region to region, so none is given.
	return providers.Standing{Identity: value(who.Account), Regions: slices.Clone(names)}, nil
}

func (d *driver) List(ctx context.Context, q providers.Query) ([]providers.Balancer, error) {
	if len(q.Regions) != 1 {
		return nil, providers.NeedsUser(providers.ReasonInvalidAccount, "AWS is listed one region at a time, not %d",
			len(q.Regions))
	}
	r, err := d.region(q.Regions[0])
	if err != nil {
		return nil, err
	}
	return r.list(ctx, q)
}
