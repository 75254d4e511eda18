package cluster

import (
	"context"
	"errors"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// A burst of node changes is reported once: after quietPeriod without a change, or after
// mergeAtMost.
const (
	quietPeriod = 100 * time.Millisecond
	mergeAtMost = time.Second
)

// Listener is told what has changed. Its methods must not block.
type Listener interface {
	// WorldChanged is called after the first sync, and when nodes, accounts, drains or policies change.
	WorldChanged(ctx context.Context)
	// ServiceChanged is called when a Service, its endpoints or its companion change.
	ServiceChanged(key types.NamespacedName)
	// BalancerChanged is called with a nil before for a new object, and a nil after for a
	// deleted one.
	BalancerChanged(before, after *v1alpha1.RegionalBalancer)
}

// Watch fills the view, and then notifies the listeners of changes until ctx ends. It
// returns once the caches are synced.
func (v *View) Watch(ctx context.Context, listeners ...Listener) error {
	var synced []toolscache.InformerSynced
	err := errors.Join(
		watch(ctx, v, &synced, &corev1.Node{}, v.nodeChanged),
		watch(ctx, v, &synced, &v1alpha1.CloudAccount{}, v.accountChanged),
		watch(ctx, v, &synced, &v1alpha1.RegionalBalancer{}, func(rb *v1alpha1.RegionalBalancer, gone bool) {
			if gone {
				v.dropBalancer(rb, true)
			} else {
				v.storeBalancer(rb, true)
			}
		}),
		watch(ctx, v, &synced, &corev1.Service{}, func(svc *corev1.Service, _ bool) {
			v.serviceChanged(svc.Namespace, svc.Name)
			v.serviceChanged(svc.Namespace, svc.Labels[v1alpha1.ServiceLabel])
		}),
		watch(ctx, v, &synced, &discoveryv1.EndpointSlice{}, func(s *discoveryv1.EndpointSlice, _ bool) {
			v.serviceChanged(s.Namespace, s.Labels[discoveryv1.LabelServiceName])
		}),
	)
	if !v.noDrains {
		err = errors.Join(err, watch(ctx, v, &synced, &v1alpha1.RegionDrain{}, v.drainChanged))
	}
	if !v.noPolicies {
		err = errors.Join(err, watch(ctx, v, &synced, &v1alpha1.BalancerPolicy{}, v.policyChanged),
			watch(ctx, v, &synced, &corev1.Namespace{}, v.namespaceChanged))
	}
	if v.pods.HolderNamespace != "" {
		err = errors.Join(err, watch(ctx, v, &synced, &corev1.Pod{}, v.holderChanged))
	}
	if err != nil {
		return err
	}
	if !toolscache.WaitForCacheSync(ctx.Done(), synced...) {
		return ctx.Err()
	}
	v.mu.Lock()
	v.listeners = listeners
	v.mu.Unlock()
	go v.notifyWorldChanges(ctx)
	return nil
}

func watch[T client.Object](
	ctx context.Context, v *View, synced *[]toolscache.InformerSynced, kind T, changed func(object T, gone bool),
) error {
	informer, err := v.informers.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	notify := func(object any, gone bool) {
		if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			changed(typed, gone)
		}
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { notify(o, false) },
		UpdateFunc: func(_, o any) { notify(o, false) },
		DeleteFunc: func(o any) { notify(o, true) },
	})
	if err == nil {
		*synced = append(*synced, registration.HasSynced)
	}
	return err
}

func (v *View) listening() []Listener {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.listeners
}

// Wake makes the listeners look at a Service again.
func (v *View) Wake(service types.NamespacedName) { v.serviceChanged(service.Namespace, service.Name) }

func (v *View) serviceChanged(namespace, name string) {
	if name == "" {
		return
	}
	for _, l := range v.listening() {
		l.ServiceChanged(types.NamespacedName{Namespace: namespace, Name: name})
	}
}

func (v *View) storeBalancer(rb *v1alpha1.RegionalBalancer, add bool) {
	if len(rb.ManagedFields) > 0 {
		// The informer strips managedFields, so this object is the reply to a write. It is
		// not shared yet, and is safe to modify.
		rb.ManagedFields = nil
	}
	if old, stored := v.Balancers.put(rb, add); stored {
		v.balancerChanged(old, rb)
	}
}

func (v *View) dropBalancer(rb *v1alpha1.RegionalBalancer, watched bool) {
	if v.Balancers.drop(rb, watched) {
		v.balancerChanged(rb, nil)
	}
}

func (v *View) balancerChanged(before, after *v1alpha1.RegionalBalancer) {
	for _, l := range v.listening() {
		l.BalancerChanged(before, after)
	}
}

// nodeChanged keeps a node's pointer while nothing that spanlb reads has
// changed, so that a heartbeat costs nothing and target lists compare cheaply.
func (v *View) nodeChanged(object *corev1.Node, gone bool) {
	node := regions.NodeOf(object)
	v.mu.Lock()
	defer v.mu.Unlock()
	if cordoned := !gone && object.Spec.Unschedulable; v.pods.HolderNamespace != "" &&
		cordoned != v.cordoned[node.Name] {
		if delete(v.cordoned, node.Name); cordoned {
			v.cordoned[node.Name] = true
		}
		v.invalidate()
	}
	switch {
	case gone:
		delete(v.nodes, node.Name)
	case reflect.DeepEqual(v.nodes[node.Name], node):
		return
	default:
		v.nodes[node.Name] = node
	}
	v.invalidate()
}

func (v *View) accountChanged(object *v1alpha1.CloudAccount, gone bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch old := v.accounts[object.Name]; {
	case gone:
		delete(v.accounts, object.Name)
	case old != nil && old.Leaving == (object.DeletionTimestamp != nil) &&
		old.Restoring == accounts.Restoring(object) && reflect.DeepEqual(old.Spec, object.Spec):
		return
	default:
		v.accounts[object.Name] = accounts.Read(v.Catalog, object)
	}
	v.invalidate()
}

func (v *View) drainChanged(object *v1alpha1.RegionDrain, gone bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if delete(v.drains, object.Name); !gone {
		v.drains[object.Name] = object
	}
	v.invalidate()
}

func (v *View) invalidate() {
	v.world = nil
	select {
	case v.changed <- struct{}{}:
	default:
	}
}

func (v *View) notifyWorldChanges(ctx context.Context) {
	for {
		for _, l := range v.listening() {
			l.WorldChanged(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case <-v.changed:
		}
		ceiling := time.After(mergeAtMost)
		for merging := true; merging; {
			select {
			case <-ctx.Done():
				return
			case <-v.changed:
			case <-time.After(quietPeriod):
				merging = false
			case <-ceiling:
				merging = false
			}
		}
	}
}
