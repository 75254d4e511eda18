package gcp

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

const (
	// createLag is how long a create that got no reply may still take effect.
	createLag = 15 * time.Second
	// zonesLast is how long a region's list of zones is used.
	zonesLast = time.Hour
	// leftoversMark is in the id of the parts whose backend service is missing. No name can hold it.
	leftoversMark = "parts-of:"
)

type driver struct {
	*engine.Engine[backendService, memory]
	account providers.Account
	project link
	api     *client
	line    *budget.Line

	services  store[backendService]
	checks    store[healthCheck]
	groups    store[group]
	addresses store[address]
	firewalls store[firewall]
	rules     store[rule]
	running   *listing.Group[link, operationState]
	// zones and instances are by region.
	zones     *listing.Group[string, link]
	instances *listing.Group[string, instance]
}

func (p provider) Open(account providers.Account) (providers.Driver, error) {
	if err := p.Validate(account); err != nil {
		return nil, err
	}
	api, err := newClient(account)
	if err != nil {
		return nil, err
	}
	project, err := projectID.Parse(cmp.Or(projectOption.Get(account.Options), api.credentials.project))
	if err != nil {
		return nil, invalidAccount("the account has no key that names a project: set the option %s", projectOption.Key)
	}
	account.Credentials = nil
	d := &driver{
		account: account, project: link("projects").join(project), api: api, line: budget.NewLine(api.reads),
		services: newStore[backendService](api), checks: newStore[healthCheck](api), groups: newStore[group](api),
		addresses: newStore[address](api), firewalls: newStore[firewall](api), rules: newStore[rule](api),
	}
	d.zones, d.instances = listing.NewGroup(d.zonesSource), listing.NewGroup(d.instancesSource)
	d.running = listing.NewGroup(d.runningSource)
	d.Engine = engine.New(engine.Config{CreateLag: createLag}, d.start)
	return d, nil
}

// in returns the link of a region's collection, or of a resource in it.
func (d *driver) in(region string, segments ...string) link {
	return d.project.join("regions", region).join(segments...)
}

// scope is a project or a region.
type scope struct {
	Name   string
	Zones  []link
	Quotas []struct {
		Metric       string
		Limit, Usage float64
	}
}

func (d *driver) zonesSource(region string) listing.Source[link] {
	list := func(ctx context.Context) ([]link, error) {
		var s scope
		err := d.api.get(ctx, d.in(region), &s)
		if status := statusOf(err); status == http.StatusNotFound || status == http.StatusBadRequest {
			return nil, invalidAccount("%s has no region %.70q; check the project, and the nodes' region label",
				d.project, region)
		}
		return s.Zones, err
	}
	return listing.Source[link]{List: list, ID: link.name}
}

func (d *driver) zonesOf(ctx context.Context, region string) ([]link, error) {
	zones := d.zones.Of(region)
	err := zones.Sync(ctx, time.Now().Add(-zonesLast))
	return zones.All(), err
}

// quotaNames has the quotas that balancers count against.
var quotaNames = map[string]string{
	"FIREWALLS": "firewall rules", "HEALTH_CHECKS": "health checks", "BACKEND_SERVICES": "backend services",
	"NETWORK_ENDPOINT_GROUPS": "network endpoint groups", "FORWARDING_RULES": "forwarding rules",
	"STATIC_ADDRESSES": "static addresses", "IN_USE_ADDRESSES": "external addresses",
	"INTERNAL_ADDRESSES":                            "internal addresses",
	"EXTERNAL_NETWORK_LB_FORWARDING_RULES":          "external passthrough forwarding rules",
	"REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES": "external passthrough backend services",
	"REGIONAL_INTERNAL_LB_BACKEND_SERVICES":         "internal passthrough backend services",
	"STATIC_EXTERNAL_IPV6_ADDRESS_RANGES":           "static external IPv6 ranges",
}

func (s scope) quotas(region string) (all []providers.Quota) {
	for _, q := range s.Quotas {
		// A project's own quotas of addresses are for global ones.
		if name, ok := quotaNames[q.Metric]; ok && q.Limit >= 0 &&
			(region != "" || !strings.HasSuffix(q.Metric, "ADDRESSES")) {
			all = append(all, providers.Quota{Name: name, Region: region, Used: int(q.Usage), Limit: int(q.Limit)})
		}
	}
	return all
}

func (d *driver) Check(ctx context.Context, q providers.Query) (providers.Standing, error) {
	regions, err := pages[[]scope](ctx, d.api, d.api.listing(d.project.join("regions")))
	if err != nil {
		return providers.Standing{}, err
	}
	standing := providers.Standing{Identity: d.project.name()}
	if q.Quotas {
		var project scope
		err = d.api.get(ctx, d.project, &project)
		standing.Quotas = project.quotas("")
	}
	for _, region := range slices.Concat(regions...) {
		standing.Regions = append(standing.Regions, region.Name)
		if q.Quotas && slices.Contains(q.Regions, region.Name) {
			standing.Quotas = append(standing.Quotas, region.quotas(region.Name)...)
		}
	}
	return standing, err
}

func (d *driver) List(ctx context.Context, q providers.Query) (all []providers.Balancer, _ error) {
	for _, region := range q.Regions {
		found, err := d.list(ctx, region, clusterKey(q.Cluster), q.Since)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (d *driver) list(ctx context.Context, region, key string, since time.Time) (all []providers.Balancer, _ error) {
	found, err := d.partsIn(ctx, region, key, since)
	if err != nil {
		return nil, err
	}
	// Rules in a Shared VPC's host project need no listing, since the health check is deleted after them.
	if manageFirewalls.Get(d.account.Region(region).Options) {
		found.firewalls, err = d.firewalls.find(ctx, d.project.join("global", kindFirewalls), key, since)
		if err != nil {
			return nil, err
		}
	}
	// These are listed last, so that parts made meanwhile do not pass for leftovers.
	services, err := d.services.find(ctx, d.in(region, kindServices), key, since)
	if err != nil {
		return nil, err
	}
	listed := map[providers.Owner]bool{}
	for _, s := range services {
		rules, err := d.rules.find(ctx, d.in(region, kindRules), string(s.Link), since)
		if err != nil {
			return nil, err
		}
		b := s.describe(rules)
		all, listed[b.Owner.Key()] = append(all, b), true
	}
	for _, part := range found.all() {
		owner, _ := providers.OwnerOf(part.Tags)
		if owner.Region == region && part.partOf(owner) && !listed[owner.Key()] {
			b := providers.Balancer{ID: region + "/" + leftoversMark + owner.Name(""), Name: part.Name, Owner: owner}
			if slices.ContainsFunc(owned(owner, found.addresses), address.billedIfIdle) {
				b.MonthlyPrice = idleAddressPrice
			}
			all, listed[owner.Key()] = append(all, b), true
		}
	}
	return all, nil
}
