package cluster

import (
	"net/netip"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/spanlb/spanlb/orchestrator/internal/model/groups"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Balancers caches the newest known version of every RegionalBalancer. It is updated by the
// watch and by the loops' own writes, so a loop never reads a version older than its last
// write. The objects are shared and must not be modified.
type Balancers struct {
	mu        sync.RWMutex
	all       map[types.NamespacedName]*v1alpha1.RegionalBalancer
	byService map[types.NamespacedName]map[string]struct{}
	index     groups.Index
	// gone has the objects that a write found deleted, until the watch shows that too. Its earlier events must not
	// bring them back.
	gone map[types.UID]bool
	// stored has the API server's version of each object whose status is staged.
	stored map[types.UID]*v1alpha1.RegionalBalancer
	// targets is keyed by RegionalBalancer.
	targets map[types.UID]Seen
}

// Seen is what a balancer's last cloud call showed of its targets. It is too large for the status.
type Seen struct {
	// Nodes are the wanted targets that the cloud accepted.
	Nodes []*regions.Node
	// Standby and HealthyEndpoints are as in providers.Outcome.
	Standby          int
	HealthyEndpoints []netip.Addr
}

func newBalancers() *Balancers {
	return &Balancers{
		all:       map[types.NamespacedName]*v1alpha1.RegionalBalancer{},
		byService: map[types.NamespacedName]map[string]struct{}{},
		gone:      map[types.UID]bool{},
		stored:    map[types.UID]*v1alpha1.RegionalBalancer{},
		targets:   map[types.UID]Seen{},
	}
}

// KeyOf returns a RegionalBalancer's own key.
func KeyOf(rb *v1alpha1.RegionalBalancer) types.NamespacedName {
	return types.NamespacedName{Namespace: rb.Namespace, Name: rb.Name}
}

// ServiceOf returns the key of a RegionalBalancer's Service.
func ServiceOf(rb *v1alpha1.RegionalBalancer) types.NamespacedName {
	return types.NamespacedName{Namespace: rb.Namespace, Name: rb.Spec.Service}
}

// Get returns nil if there is none.
func (b *Balancers) Get(key types.NamespacedName) *v1alpha1.RegionalBalancer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.all[key]
}

// OfService returns a Service's RegionalBalancers, in no order.
func (b *Balancers) OfService(service types.NamespacedName) []*v1alpha1.RegionalBalancer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	var found []*v1alpha1.RegionalBalancer
	for name := range b.byService[service] {
		found = append(found, b.all[types.NamespacedName{Namespace: service.Namespace, Name: name}])
	}
	return found
}

// OfGroup returns a group's members, in no order.
func (b *Balancers) OfGroup(g settings.Group) []*v1alpha1.RegionalBalancer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.index.OfGroup(g)
}

// OfNamespace returns a namespace's RegionalBalancers, in no order.
func (b *Balancers) OfNamespace(name string) []*v1alpha1.RegionalBalancer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.index.OfNamespace(name)
}

// OfAccount returns an account's RegionalBalancers, or all for "", in no order.
func (b *Balancers) OfAccount(account string) []*v1alpha1.RegionalBalancer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	var found []*v1alpha1.RegionalBalancer
	for _, rb := range b.all {
		if account == "" || rb.Spec.Account == account {
			found = append(found, rb)
		}
	}
	return found
}

// Len counts all RegionalBalancers.
func (b *Balancers) Len() int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.all)
}

// Seen returns what a balancer is known to point at, or the zero value if this
// process has not given it any target.
func (b *Balancers) Seen(rb *v1alpha1.RegionalBalancer) Seen {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.targets[rb.UID]
}

// SetSeen records a balancer's targets.
func (v *View) SetSeen(rb *v1alpha1.RegionalBalancer, seen Seen) {
	b := v.Balancers
	b.mu.Lock()
	now, changed := b.all[KeyOf(rb)], !slices.Equal(b.targets[rb.UID].Nodes, seen.Nodes)
	if now != nil && now.UID == rb.UID {
		b.targets[rb.UID] = seen
	}
	b.mu.Unlock()
	if changed && now != nil && now.Status.NoBackends {
		v.serviceChanged(rb.Namespace, rb.Spec.Service)
	}
}

// put stores rb if it is newer than what is there, and returns what it
// replaced. Unless add is set it only updates: the reply to a write may arrive
// after the watch has shown the object's deletion.
func (b *Balancers) put(rb *v1alpha1.RegionalBalancer, add bool) (old *v1alpha1.RegionalBalancer, stored bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old = b.all[KeyOf(rb)]
	if old == nil && (!add || b.gone[rb.UID]) {
		return nil, false
	}
	if old != nil {
		order, err := resourceversion.CompareResourceVersion(rb.ResourceVersion, old.ResourceVersion)
		if err == nil && order == 0 && add && b.stored[rb.UID] == nil {
			// The watch repeats the reply to a write. The informer keeps its copy anyway, so drop the other.
			b.replace(old, rb)
		}
		if err == nil && order <= 0 {
			return old, false
		}
	}
	b.replace(old, rb)
	return old, true
}

func (b *Balancers) replace(old, rb *v1alpha1.RegionalBalancer) {
	if old != nil {
		if b.unindex(old); old.UID != rb.UID {
			delete(b.targets, old.UID)
		}
	}
	b.all[KeyOf(rb)] = rb
	b.index.Add(rb)
	service := ServiceOf(rb)
	if b.byService[service] == nil {
		b.byService[service] = map[string]struct{}{}
	}
	b.byService[service][rb.Name] = struct{}{}
}

// drop removes rb, unless a newer object with the same name has replaced it.
func (b *Balancers) drop(rb *v1alpha1.RegionalBalancer, watched bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if watched {
		delete(b.gone, rb.UID)
	}
	old := b.all[KeyOf(rb)]
	if old == nil || old.UID != rb.UID {
		return false
	}
	if !watched {
		b.gone[rb.UID] = true
	}
	delete(b.all, KeyOf(rb))
	delete(b.targets, rb.UID)
	b.unindex(old)
	return true
}

func (b *Balancers) unindex(rb *v1alpha1.RegionalBalancer) {
	b.index.Remove(rb)
	delete(b.stored, rb.UID)
	service := ServiceOf(rb)
	if delete(b.byService[service], rb.Name); len(b.byService[service]) == 0 {
		delete(b.byService, service)
	}
}
