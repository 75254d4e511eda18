package catalog

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Follow feeds the Catalog from the cache, and returns once it holds every RegionalBalancer. It retries while the API
// server or the CRD is missing, and returns false only when ctx ends.
func (c *Catalog) Follow(ctx context.Context, informers cache.Informers) bool {
	backoff := wait.Backoff{Duration: time.Second, Factor: 2, Cap: 8 * time.Second, Steps: math.MaxInt}
	for {
		registration, err := c.register(ctx, informers)
		if err == nil {
			return toolscache.WaitForCacheSync(ctx.Done(), registration.HasSynced)
		}
		if ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot read RegionalBalancers, so no name is published yet")
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(backoff.Step()):
		}
	}
}

func (c *Catalog) register(
	ctx context.Context, informers cache.Informers,
) (toolscache.ResourceEventHandlerRegistration, error) {
	informer, err := informers.GetInformer(ctx, &v1alpha1.RegionalBalancer{}, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	put := func(obj any) {
		if rb, ok := obj.(*v1alpha1.RegionalBalancer); ok {
			if err := c.Put(rb); err != nil {
				log.FromContext(ctx).Error(err, "A RegionalBalancer is left out of DNS",
					"namespace", rb.Namespace, "name", rb.Name)
			}
		}
	}
	return informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, obj any) { put(obj) },
		DeleteFunc: func(obj any) {
			if name, err := toolscache.DeletionHandlingObjectToName(obj); err == nil {
				c.Remove(types.NamespacedName{Namespace: name.Namespace, Name: name.Name})
			}
		},
	})
}
