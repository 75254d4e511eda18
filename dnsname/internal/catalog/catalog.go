// Package catalog turns RegionalBalancers and probe results into record sets, one name at a time, and passes each
// change to the DNS server and the DNSEndpoint writer.
package catalog

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// A Sink is called with each set that changed. A set without Shares means that the name was removed. A Sink must
// neither block nor call the Catalog.
type Sink func(records.Set)

// Catalog is the current records of all Services.
type Catalog struct {
	// SkipVIPs leaves balancers with an address of mode VIP unprobed. Set it before the first Put.
	SkipVIPs bool

	suffix string
	prober *probe.Prober
	sinks  []Sink

	mu        sync.Mutex
	hostnames map[types.NamespacedName]string
	services  map[string]*service
	onVerdict func(hostname string)
}

type service struct {
	members map[types.NamespacedName]member
	sets    []records.Set
}

// New returns an empty Catalog for the names <service>.<namespace>.<suffix>.
func New(suffix string, ranges probe.Ranges, interval time.Duration) *Catalog {
	c := &Catalog{suffix: suffix, hostnames: map[types.NamespacedName]string{}, services: map[string]*service{}}
	c.prober = probe.New(ranges, interval, func(hostname string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.refresh(hostname)
		if c.onVerdict != nil {
			c.onVerdict(hostname)
		}
	})
	return c
}

// Subscribe adds a sink. It must be called before the first Put.
func (c *Catalog) Subscribe(s Sink) { c.sinks = append(c.sinks, s) }

// Probe checks the published addresses until ctx ends.
func (c *Catalog) Probe(ctx context.Context) { c.prober.Run(ctx) }

// Survey is as [probe.Prober.Survey].
func (c *Catalog) Survey(ctx context.Context) { c.prober.Survey(ctx) }

// Verdicts is as [probe.Prober.Verdicts].
func (c *Catalog) Verdicts(hostname string) map[netip.Addr]bool { return c.prober.Verdicts(hostname) }

// OnVerdict sets a function to call when a name's verdicts change. It must neither block nor call the Catalog.
func (c *Catalog) OnVerdict(changed func(hostname string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onVerdict = changed
}

// Put adds or updates a RegionalBalancer. If its hostname is not its own Service's stable name, it is left out and Put
// returns an error.
func (c *Catalog) Put(rb *v1alpha1.RegionalBalancer) error {
	key := types.NamespacedName{Namespace: rb.Namespace, Name: rb.Name}
	hostname, m := rb.Spec.DNS.Hostname, read(rb, c.SkipVIPs)
	if !m.published {
		c.Remove(key)
		return nil
	}
	own := rb.Spec.Service + "." + rb.Namespace + "." + c.suffix
	if hostname != own || !records.IsLabel(rb.Spec.Service) {
		c.Remove(key)
		return fmt.Errorf("it asks for %q, but its Service's name here is %q: "+
			"give every spanlb process the same zone, cluster id and control plane region", hostname, own)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hostnames[key] != hostname {
		c.remove(key)
	}
	if c.services[hostname] == nil {
		c.services[hostname] = &service{members: map[types.NamespacedName]member{}}
		metrics.Names.Inc()
	}
	c.hostnames[key] = hostname
	c.services[hostname].members[key] = m
	c.refresh(hostname)
	return nil
}

// Remove forgets a RegionalBalancer.
func (c *Catalog) Remove(key types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(key)
}

// Lookup returns the set of a stable name. It does not find the per-region names.
func (c *Catalog) Lookup(hostname string) (records.Set, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.services[hostname]; s != nil {
		return s.sets[0], true
	}
	return records.Set{}, false
}

// Hostnames returns the stable names that have an address.
func (c *Catalog) Hostnames() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.services))
}

func (c *Catalog) remove(key types.NamespacedName) {
	hostname, ok := c.hostnames[key]
	if !ok {
		return
	}
	delete(c.hostnames, key)
	delete(c.services[hostname].members, key)
	c.refresh(hostname)
}

// refresh recomputes one Service's sets, and sends the changed ones to the sinks.
func (c *Catalog) refresh(hostname string) {
	s := c.services[hostname]
	if s == nil {
		return
	}
	sets := records.Resolve(hostname, c.probed(hostname, s))
	for _, set := range sets {
		if !slices.ContainsFunc(s.sets, set.Equal) {
			c.emit(set)
		}
	}
	for _, old := range s.sets {
		if !slices.ContainsFunc(sets, func(set records.Set) bool { return set.Name == old.Name }) {
			c.emit(records.Set{Name: old.Name})
		}
	}
	if s.sets = sets; len(sets) == 0 {
		delete(c.services, hostname)
		metrics.Names.Dec()
	}
}

func (c *Catalog) emit(set records.Set) {
	for _, sink := range c.sinks {
		sink(set)
	}
}

// probed registers the Service's addresses with the prober, and returns its balancers with their health filled in.
func (c *Catalog) probed(hostname string, s *service) []records.Member {
	members := oneExposure(slices.Collect(maps.Values(s.members)))
	var targets []probe.Target
	for _, m := range members {
		for _, a := range m.balancer.Addresses {
			if m.probe.Protocol != "" {
				targets = append(targets, m.target(a.Addr))
			}
		}
	}
	health := c.prober.Watch(hostname, targets)
	balancers := make([]records.Member, 0, len(members))
	for _, m := range members {
		for i, a := range m.balancer.Addresses {
			m.balancer.Addresses[i].Health = health[m.target(a.Addr)]
		}
		balancers = append(balancers, m.balancer)
	}
	return balancers
}
