package orphans

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// State is how a cloud balancer stands to the cluster.
type State string

const (
	// Orphan may be deleted, and Preserved only when asked for.
	Orphan    State = "orphan"
	Preserved State = "preserved"
	// Kept has no RegionalBalancer here, and is never deleted.
	Kept State = "kept"
	// inUse is the controller's business, and is not shown.
	inUse State = "in use"
)

// verdict is the judgement on one balancer.
type verdict struct {
	state  State
	reason string
	// namespace and service are whole if the cluster knows them.
	namespace, service string
	// objects are its RegionalBalancers.
	objects []*v1alpha1.RegionalBalancer
}

// judge knows the whole cluster as it was at one moment.
type judge struct {
	*snapshot.Snapshot
	world    decide.World
	takeOver string
	// services is keyed by names as tags spell them, which may be shortened.
	services map[providers.Owner]snapshot.Key
	// publishers maps addresses to a Service that has them in its status.
	publishers map[string]snapshot.Key
}

// readCluster fails unless every listing succeeds: what could not be read is
// not therefore absent. It goes in the order in which the objects are made, the
// last first, so that a RegionalBalancer that is seen has its Service seen too.
func readCluster(ctx context.Context, r client.Reader, catalog *settings.Catalog, takeOver string) (*judge, error) {
	s := snapshot.New()
	if err := cmp.Or(
		s.LoadInstall(ctx, r), s.LoadAccounts(ctx, r), s.LoadNodes(ctx, r),
		s.LoadBalancers(ctx, r, ""), s.LoadSlices(ctx, r, ""), s.LoadServices(ctx, r, ""),
	); err != nil {
		return nil, err
	}
	return newJudge(s, catalog, takeOver), nil
}

func newJudge(s *snapshot.Snapshot, catalog *settings.Catalog, takeOver string) *judge {
	j := &judge{Snapshot: s, world: s.World(catalog), takeOver: takeOver, services: map[providers.Owner]snapshot.Key{}, publishers: map[string]snapshot.Key{}}
	for key, svc := range s.Services {
		j.services[tagged(key.Namespace, key.Name)] = key
		for _, ingress := range svc.Status.LoadBalancer.Ingress {
			j.publishers[ingress.IP], j.publishers[ingress.Hostname] = key, key
		}
	}
	delete(j.publishers, "")
	return j
}

func tagged(namespace, service string) providers.Owner {
	return providers.Owner{Namespace: namespace, Service: service}.Key()
}

func (j *judge) verdict(provider string, b providers.Balancer) verdict {
	v := verdict{namespace: b.Owner.Namespace, service: b.Owner.Service, objects: j.objectsOf(provider, b)}
	key, lives := j.services[tagged(b.Owner.Namespace, b.Owner.Service)]
	if lives {
		v.namespace, v.service = key.Namespace, key.Name
	} else if len(v.objects) > 0 {
		v.namespace, v.service = v.objects[0].Namespace, v.objects[0].Spec.Service
	}
	v.state, v.reason = j.state(provider, b, j.Services[key], v.objects)
	return v
}

func (j *judge) state(provider string, b providers.Balancer, svc *corev1.Service, objects []*v1alpha1.RegionalBalancer) (State, string) {
	anyObject := func(is func(*v1alpha1.RegionalBalancer) bool) bool { return slices.ContainsFunc(objects, is) }
	publisher, published := j.publisher(b)
	switch {
	case b.Owner.Key().Cluster != (providers.Owner{Cluster: j.world.Catalog.Cluster}).Key().Cluster:
		return inUse, "it is another cluster's"
	case b.Owner.Install == "" || b.Owner.Install != j.Install && b.Owner.Install != j.takeOver:
		return Kept, "it belongs to another install, " + b.Owner.Install
	case anyObject(j.driven):
		return inUse, "its Service has it"
	case published:
		return Kept, "the Service " + publisher.String() + " publishes its address"
	case svc != nil && svc.DeletionTimestamp != nil:
		return Kept, "its Service is still being deleted"
	case svc != nil && j.wants(svc, provider, b.Owner):
		return Kept, "its Service wants this region"
	case b.Preserved || anyObject(func(rb *v1alpha1.RegionalBalancer) bool { return rb.Spec.Preserve }):
		return Preserved, "its Service asked for it to be preserved"
	case svc != nil:
		return Orphan, "its Service does not want this region"
	}
	return Orphan, "its Service is gone"
}

// objectsOf does not go by account, since two may reach the same project.
func (j *judge) objectsOf(provider string, b providers.Balancer) (found []*v1alpha1.RegionalBalancer) {
	for _, all := range j.Balancers {
		for _, rb := range all {
			sameID := rb.Status.ID == b.ID && b.ID != "" && j.world.Catalog.Owner(rb).Key().Region == b.Owner.Key().Region
			if rb.Spec.Provider == provider && (sameID || j.world.Catalog.Owner(rb).Key() == b.Owner.Key()) {
				found = append(found, rb)
			}
		}
	}
	return found
}

// driven reports whether the controller serves or removes an object's balancer.
func (j *judge) driven(rb *v1alpha1.RegionalBalancer) bool {
	return j.Services[snapshot.Key{Namespace: rb.Namespace, Name: rb.Spec.Service}] != nil || rb.Status.Phase == v1alpha1.Deleting
}

// publisher finds a balancer that was handed to another controller with its tags on.
func (j *judge) publisher(b providers.Balancer) (snapshot.Key, bool) {
	for _, a := range b.Addresses {
		if key, ok := j.publishers[a.IP.String()]; ok {
			return key, true
		}
	}
	key, ok := j.publishers[b.Hostname]
	return key, ok
}

// wants does not ask whether the Service is claimed: a forgotten flag must not
// make orphans.
func (j *judge) wants(svc *corev1.Service, provider string, owner providers.Owner) bool {
	if svc.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return false
	}
	return slices.ContainsFunc(j.Decide(j.world, client.ObjectKeyFromObject(svc)).Wanted, func(r regions.Region) bool {
		return r.Provider == provider && providers.Owner{Region: r.Name}.Key().Region == owner.Key().Region
	})
}
