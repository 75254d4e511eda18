// Package cluster is the loops' shared view of the Kubernetes API: what is
// there, what has changed, and the writes to RegionalBalancers.
package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/drains"
	"github.com/spanlb/spanlb/orchestrator/internal/model/policies"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const byService = "service"

// View is the loops' cache of the cluster. Do not read it before Watch has returned: an
// unsynced cache looks like an empty cluster.
type View struct {
	Catalog *settings.Catalog
	// Client reads from the cache, and Reader from the API server.
	Client    client.Client
	Reader    client.Reader
	Balancers *Balancers
	// Install is the kube-system UID.
	Install string

	informers  cache.Informers
	listeners  []Listener
	refusals   refusals
	groupLocks [256]sync.Mutex
	// written has, by key, each Service that this process has written and the cache may not show yet.
	written sync.Map
	pods    PodWatch
	// noDrains and noPolicies are set if the cluster lacks that CRD, or the permission to read it.
	noDrains, noPolicies bool

	mu       sync.Mutex
	nodes    map[string]*regions.Node
	accounts accounts.Set
	drains   drains.Set
	policies map[string]*v1alpha1.BalancerPolicy
	// namespaces has their labels.
	namespaces map[string]labels.Set
	// cordoned and holders are filled only if nodes are held. holders has the node of each
	// holder Pod that has not been evicted.
	cordoned map[string]bool
	holders  map[string]string
	// world is reset to nil by a change, and rebuilt when it is next needed.
	world *decide.World
	// changed wakes notifyWorldChanges.
	changed chan struct{}
}

// API is the part of a manager that a View needs.
type API interface {
	GetClient() client.Client
	GetAPIReader() client.Reader
	GetCache() cache.Cache
}

// NewView prepares a view of a cluster.
func NewView(ctx context.Context, api API, catalog *settings.Catalog, pods PodWatch) (*View, error) {
	v := &View{
		Catalog: catalog, Client: api.GetClient(), Reader: api.GetAPIReader(), informers: api.GetCache(),
		Balancers: newBalancers(), nodes: map[string]*regions.Node{}, accounts: accounts.Set{},
		pods: pods, drains: drains.Set{}, cordoned: map[string]bool{}, holders: map[string]string{},
		policies: map[string]*v1alpha1.BalancerPolicy{}, namespaces: map[string]labels.Set{},
		changed: make(chan struct{}, 1),
	}
	var err error
	if v.Install, err = InstallOf(ctx, v.Reader); err != nil {
		return nil, err
	}
	kinds := []client.Object{
		&corev1.Node{}, &corev1.Service{}, &corev1.Secret{}, &v1alpha1.CloudAccount{}, &v1alpha1.RegionalBalancer{},
	}
	reads, err := readsDrains(ctx, v.Reader)
	if err != nil {
		return nil, err
	}
	if v.noDrains = !reads; reads {
		kinds = append(kinds, &v1alpha1.RegionDrain{})
	}
	if reads, err = readsPolicies(ctx, v.Reader); err != nil {
		return nil, err
	}
	if v.noPolicies = !reads; reads {
		kinds = append(kinds, &v1alpha1.BalancerPolicy{}, &corev1.Namespace{})
	}
	if pods.on() {
		if err := v.informers.IndexField(ctx, &corev1.Pod{}, ByGate, GateKeys); err != nil {
			return nil, fmt.Errorf("watching Pods: %w", err)
		}
	}
	// Asking for the informers now keeps a standby replica's caches warm.
	for _, kind := range kinds {
		if _, err := v.informers.GetInformer(ctx, kind); err != nil {
			return nil, fmt.Errorf("watching %T (are spanlb's CRDs installed?): %w", kind, err)
		}
	}
	return v, v.informers.IndexField(ctx, &discoveryv1.EndpointSlice{}, byService, func(o client.Object) []string {
		return []string{o.GetLabels()[discoveryv1.LabelServiceName]}
	})
}

// InstallOf returns the UID of kube-system, which distinguishes a cluster from a restored
// copy of it.
func InstallOf(ctx context.Context, reader client.Reader) (string, error) {
	var ns corev1.Namespace
	if err := reader.Get(ctx, types.NamespacedName{Name: metav1.NamespaceSystem}, &ns); err != nil {
		return "", fmt.Errorf("reading the namespace kube-system: %w", err)
	}
	return string(ns.UID), nil
}

// World returns the nodes, accounts, drains and policies as they are now.
func (v *View) World() decide.World {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.world == nil {
		v.world = new(decide.NewWorld(v.Catalog, maps.Clone(v.accounts), slices.Collect(maps.Values(v.nodes))))
		v.world.Drains, v.world.Install, v.world.Evicted = maps.Clone(v.drains), v.Install, v.evicted(v.world.Map)
		v.world.Fleet = v.Balancers
		if len(v.policies) > 0 {
			v.world.Catalog.Policies = policies.NewSet(v.policies, maps.Clone(v.namespaces))
		}
	}
	return *v.world
}

// Wrote takes the reply to a write of a Service. Without it, the next write would conflict until the cache caught up.
func (v *View) Wrote(svc *corev1.Service) {
	svc.ManagedFields = nil
	v.written.Store(client.ObjectKeyFromObject(svc), svc)
}

// Service returns a cached Service, which must not be changed, or nil.
func (v *View) Service(ctx context.Context, key types.NamespacedName) (*corev1.Service, error) {
	var svc corev1.Service
	err := v.Client.Get(ctx, key, &svc, client.UnsafeDisableDeepCopy)
	if written, ok := v.written.Load(key); ok {
		own := written.(*corev1.Service)
		order, _ := resourceversion.CompareResourceVersion(own.ResourceVersion, svc.ResourceVersion)
		if err == nil && order > 0 {
			return own, nil
		}
		v.written.CompareAndDelete(key, own)
	}
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &svc, nil
}

// Slices returns a Service's cached EndpointSlices, which must not be changed.
func (v *View) Slices(ctx context.Context, service types.NamespacedName) (Slices, error) {
	var list discoveryv1.EndpointSliceList
	err := v.Client.List(ctx, &list, client.InNamespace(service.Namespace),
		client.MatchingFields{byService: service.Name}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// Bridge returns the companion NodePort Service that implements a Service's bridge, or nil.
// A Service with the companion's name but not its label is ignored.
func (v *View) Bridge(ctx context.Context, service types.NamespacedName) (*corev1.Service, error) {
	key := types.NamespacedName{Namespace: service.Namespace, Name: decide.BridgeName(service.Name)}
	companion, err := v.Service(ctx, key)
	if companion == nil || companion.Labels[v1alpha1.ServiceLabel] != service.Name {
		return nil, err
	}
	return companion, nil
}
