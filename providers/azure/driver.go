package azure

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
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
	// usualReads is enough for most calls.
	usualReads = 10
)

// The kinds of resource, as they appear in ids.
const (
	loadBalancers   = "loadBalancers"
	publicIPs       = "publicIPAddresses"
	virtualNetworks = "virtualNetworks"
	securityGroups  = "networkSecurityGroups"
	scaleSets       = "virtualMachineScaleSets"
	networkProvider = "/providers/Microsoft.Network/"
)

type driver struct {
	*engine.Engine[*loadBalancer, memory]
	account      providers.Account
	api          *client
	subscription resourceID

	balancers store[loadBalancer]
	addresses store[publicIP]
	groups    store[securityGroup]
	networks  store[virtualNetwork]
	// interfaces are listed by uniform scale set. The scope "" has those of all other machines.
	interfaces *listing.Group[string, *networkInterface]
	locations  *listing.Cache[location]
}

func (p provider) Open(account providers.Account) (providers.Driver, error) {
	if err := p.Validate(account); err != nil {
		return nil, err
	}
	if optSubscription.Get(account.Options) == "" || optResourceGroup.Get(account.Options) == "" {
		return nil, invalidAccount("the account needs the options %s and %s", optSubscription.Key, optResourceGroup.Key)
	}
	api, err := newClient(account)
	if err != nil {
		return nil, err
	}
	account.Credentials = nil
	d := &driver{account: account, api: api}
	d.subscription = resourceID("/subscriptions/" + strings.ToLower(optSubscription.Get(account.Options)))
	all := d.subscription + networkProvider
	d.balancers = newStore[loadBalancer](api, all+loadBalancers)
	d.addresses = newStore[publicIP](api, all+publicIPs)
	d.groups = newStore[securityGroup](api, all+securityGroups)
	d.groups.makeRoom = func(next, known *securityGroup) {
		// A group is read after each write, which adds at most one rule.
		next.Properties.Rules = make([]securityRule, 0, len(known.Properties.Rules)+1)
	}
	d.networks = newStore[virtualNetwork](api, all+virtualNetworks)
	d.interfaces = listing.NewGroup(d.interfacesOf)
	d.locations = listing.New(listing.Source[location]{
		List: func(ctx context.Context) ([]location, error) {
			return list[location](ctx, api, d.subscription+"/locations")
		},
		ID: func(l location) string { return l.Name },
	})
	d.Engine = engine.New(engine.Config{CreateLag: createLag}, d.start)
	return d, nil
}

// groupOf returns the resource group for a region's new resources.
func (d *driver) groupOf(region string) string {
	return cmp.Or(optResourceGroup.Get(d.account.Region(region).Options), optResourceGroup.Get(d.account.Options))
}

func (d *driver) collection(region, kind string) resourceID {
	return d.subscription.child("resourceGroups", d.groupOf(region)) + resourceID(networkProvider+kind)
}

// quotaNames has the usages that balancers count against.
var quotaNames = map[string]string{
	"PublicIPAddresses": "public IPs", "StandardSkuPublicIpAddresses": "Standard public IPs",
	"LoadBalancers": "load balancers", "StandardSkuLoadBalancers": "Standard load balancers",
}

func (d *driver) Check(ctx context.Context, q providers.Query) (providers.Standing, error) {
	// A listing of the subscription would be empty, and not fail, if the role were missing.
	if _, err := d.api.send(ctx, request{
		method: http.MethodGet, id: d.collection("", loadBalancers), what: "read resource group " + d.groupOf(""),
	}, nil); err != nil {
		return providers.Standing{}, err
	}
	standing := providers.Standing{Identity: d.subscription.name()}
	if !q.Quotas {
		return standing, nil
	}
	for _, region := range q.Regions {
		usages, err := list[struct {
			Name                struct{ Value string }
			CurrentValue, Limit int
		}](ctx, d.api, d.subscription+resourceID(networkProvider+"locations/"+region+"/usages"))
		if err != nil {
			return standing, err
		}
		for _, u := range usages {
			if name, ok := quotaNames[u.Name.Value]; ok {
				standing.Quotas = append(standing.Quotas,
					providers.Quota{Name: name, Region: region, Used: u.CurrentValue, Limit: u.Limit})
			}
		}
	}
	return standing, nil
}

func (d *driver) List(ctx context.Context, q providers.Query) (all []providers.Balancer, _ error) {
	// Without a turn, each attempt could spend the last request on the first listing.
	if err := d.api.line.Turn(providers.Owner{}, budget.Change, usualReads); err != nil {
		return nil, err
	}
	defer d.api.line.Leave(providers.Owner{})
	balancers, err := d.balancers.matching(ctx, q.Since, func(b *loadBalancer) bool {
		return b.Resource().InCluster(q.Cluster)
	})
	if err != nil {
		return nil, err
	}
	addresses, err := d.addresses.matching(ctx, q.Since, func(ip *publicIP) bool {
		return ip.Resource().InCluster(q.Cluster)
	})
	if err != nil {
		return nil, err
	}
	listed := map[providers.Owner]bool{}
	for _, b := range balancers {
		seen := d.describe(b)
		all, listed[seen.Owner.Key()] = append(all, seen), true
	}
	// Security rules are made after the balancer and deleted before it, so only an address can be left on its own.
	for _, ip := range addresses {
		if seen := ip.Resource().Describe(); !listed[seen.Owner.Key()] {
			seen.MonthlyPrice = monthlyPrice(0, familyNamed(ip.Properties.Version) == ipv4)
			all, listed[seen.Owner.Key()] = append(all, seen), true
		}
	}
	return all, nil
}

func (h header) Resource() engine.Resource {
	return engine.Resource{ID: string(h.ID), Name: h.Name, Region: h.region(), Tags: h.Tags}
}

// Resolve takes a public IP's address, id, GROUP/NAME or name, or an address in one of the subnets.
func (d *driver) Resolve(ctx context.Context, q providers.Query, name string) (*providers.Reservation, error) {
	address, _ := netip.ParseAddr(name)
	if err := d.listAddresses(ctx, q); err != nil {
		return nil, err
	}
	found, err := d.addresses.matching(ctx, q.Since, func(ip *publicIP) bool {
		// An address that spanlb has created goes with its balancer, so it cannot count as reserved.
		_, owned := providers.OwnerOf(ip.Tags)
		return !owned && ip.Properties.IP.IsValid() && (ip.Properties.IP == address || ip.ID.is(resourceID(name)) ||
			strings.EqualFold(name, d.reservation(ip).Name) || strings.EqualFold(name, ip.ID.group()+"/"+ip.Name))
	})
	if len(found) > 0 {
		// Regions with resource groups of their own can each have an address of this name.
		ip, _ := first(found, func(ip *publicIP) bool { return slices.Index(q.Regions, ip.region()) == 0 })
		return new(d.reservation(cmp.Or(ip, found[0]))), nil
	}
	if err != nil || !address.IsValid() {
		return nil, err
	}
	networks, err := d.networks.matching(ctx, q.Since, func(n *virtualNetwork) bool {
		return d.mayUse(n.region(), n.ID) &&
			slices.ContainsFunc(n.Properties.Subnets, func(s subnet) bool { return s.contains(address) })
	})
	for _, region := range q.Regions {
		if n, ok := first(networks, func(n *virtualNetwork) bool { return n.region() == region }); ok {
			return &providers.Reservation{Prefix: single(address), Region: region, Network: n.ID.key()}, nil
		}
	}
	return nil, err
}

// listAddresses reads by id those public IPs that the listing lacks and a balancer has. If one did not resolve, its
// balancer would get another address.
func (d *driver) listAddresses(ctx context.Context, q providers.Query) error {
	if err := d.addresses.Sync(ctx, q.Since); err != nil {
		return err
	}
	for _, b := range d.balancers.All() {
		for _, f := range b.Properties.Frontends {
			id := f.Properties.PublicIP.ID
			if _, listed := d.addresses.Get(id.key()); id != "" && !listed && b.Resource().InCluster(q.Cluster) {
				if _, err := d.addresses.get(ctx, id, q.Since); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// reservation gives a bare name only to an address in the account's resource group. A grant that lists the name would
// otherwise also allow every address of that name in other groups.
func (d *driver) reservation(ip *publicIP) providers.Reservation {
	r := providers.Reservation{Prefix: single(ip.Properties.IP), ID: ip.ID.key(), Name: ip.Name, Region: ip.region()}
	if group := ip.ID.group(); !strings.EqualFold(group, d.groupOf(r.Region)) {
		r.Name = strings.ToLower(group) + "/" + ip.Name
	}
	return r
}

// mayUse reports whether the account lets a region's balancers use a virtual network.
func (d *driver) mayUse(region string, network resourceID) bool {
	name := d.account.Region(region).Network
	return name == "" || network.named(name)
}
