package demo

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

type progress struct {
	region regions.Region
	phase  v1alpha1.Phase
}

// showProgress prints each change of a balancer's phase.
func (t *tour) showProgress(ctx context.Context) error {
	var list v1alpha1.RegionalBalancerList
	if err := t.Client.List(ctx, &list, client.InNamespace(Namespace)); err != nil {
		return err
	}
	gone := maps.Clone(t.shown)
	for _, b := range list.Items {
		delete(gone, b.Name)
		now := progress{regions.Region{Provider: b.Spec.Provider, Name: b.Spec.Region}, b.Status.Phase}
		if now.phase != "" && now != t.shown[b.Name] {
			t.shown[b.Name] = now
			t.event(now.region, string(now.phase))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		delete(t.shown, name)
		t.event(gone[name].region, "deleted")
	}
	return nil
}

func (t *tour) event(region regions.Region, what string) {
	t.line("%5.1fs  %-16s %s", time.Since(t.began).Seconds(), region, what)
}

// settled returns the region of each published address, once the clouds, the
// Service and DNS agree on one healthy balancer for each node.
func (t *tour) settled(ctx context.Context, nodes []sandbox.Node) (map[netip.Addr]regions.Region, error) {
	svc, err := t.ReadyService(ctx, Namespace, Name)
	if err != nil {
		return nil, err
	}
	balancers := t.Balancers()
	if len(balancers) != len(nodes) || len(t.shown) != len(nodes) {
		return nil, fmt.Errorf("the clouds have %d balancers and the cluster %d, want %d",
			len(balancers), len(t.shown), len(nodes))
	}
	t.hostname = svc.Annotations[v1alpha1.HostnameAnnotation]
	answer, err := t.Controller.Lookup(ctx, t.hostname)
	if err != nil {
		return nil, err
	}
	answered := answer.Addresses()
	if inStatus := statusAddresses(svc); !slices.Equal(answered, inStatus) {
		return nil, fmt.Errorf("DNS answers %v, but the Service's status has %v", answered, inStatus)
	}
	published := map[netip.Addr]regions.Region{}
	for _, n := range nodes {
		addresses, err := servedBy(n, balancers, answered)
		if err != nil {
			return nil, err
		}
		for _, a := range addresses {
			published[a] = regionOf(n)
		}
	}
	if len(published) != len(answered) {
		return nil, fmt.Errorf("DNS answers %v, but only these are balancers: %v", answered, published)
	}
	return published, nil
}

// servedBy picks the answered addresses of the balancer in a node's region.
func servedBy(n sandbox.Node, balancers []sim.Balancer, answered []netip.Addr) ([]netip.Addr, error) {
	i := slices.IndexFunc(balancers, func(b sim.Balancer) bool {
		return b.Provider == n.Provider && b.Region == n.Region
	})
	if i < 0 {
		return nil, fmt.Errorf("%s has no balancer", regionOf(n))
	}
	b, want := balancers[i], []string{n.Name}
	if !slices.Equal(b.Targets, want) || !slices.Equal(b.Healthy, want) {
		return nil, fmt.Errorf("the balancer in %s targets %v, of which %v are healthy; want %v",
			regionOf(n), b.Targets, b.Healthy, want)
	}
	own := slices.DeleteFunc(slices.Clone(answered), func(a netip.Addr) bool {
		return !slices.Contains(b.Addresses, a.String())
	})
	if len(own) == 0 {
		return nil, fmt.Errorf("DNS answers %v, which leaves out %s", answered, regionOf(n))
	}
	return own, nil
}

func statusAddresses(svc *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		if a, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, a)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}
