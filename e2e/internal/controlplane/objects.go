package controlplane

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Edit reads an object again, changes it and writes it. It starts over after a conflict.
func (c *ControlPlane) Edit(ctx context.Context, object client.Object, change func()) error {
	backoff := retry.DefaultRetry
	backoff.Steps, backoff.Duration = 50, 20*time.Millisecond
	return retry.RetryOnConflict(backoff, func() error {
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change()
		return c.Client.Update(ctx, object)
	})
}

// Gone returns a check that passes once the API server no longer has the object.
func (c *ControlPlane) Gone(ctx context.Context, object client.Object) func() error {
	return func() error {
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s is still there: %v", object.GetName(), object)
	}
}

// ReadyService returns a Service, and an error unless spanlb reports it ready.
func (c *ControlPlane) ReadyService(ctx context.Context, namespace, name string) (*corev1.Service, error) {
	svc := &corev1.Service{}
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, svc); err != nil {
		return nil, err
	}
	ready := meta.IsStatusConditionTrue(svc.Status.Conditions, v1alpha1.ServiceReady)
	return svc, wait.That(ready, "the Service %s is not ready: %v", name, svc.Status.Conditions)
}
