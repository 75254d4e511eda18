package catalog

import (
	"sync"

	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Members reads one Service's balancers as a Catalog does, and returns those that its name is resolved from. It calls
// health concurrently for the addresses that are probed.
func Members(
	balancers []*v1alpha1.RegionalBalancer, skipVIPs bool, health func(probe.Target) records.Health,
) map[*v1alpha1.RegionalBalancer]records.Member {
	var published []member
	for _, rb := range balancers {
		if m := read(rb, skipVIPs); m.published {
			m.object = rb
			published = append(published, m)
		}
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	members := map[*v1alpha1.RegionalBalancer]records.Member{}
	for _, m := range oneExposure(published) {
		members[m.object] = m.balancer
		for i, a := range m.balancer.Addresses {
			if health != nil && m.probe.Protocol != "" {
				probes.Go(func() { m.balancer.Addresses[i].Health = health(m.target(a.Addr)) })
			}
		}
	}
	return members
}
