package controlplane

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AllowNoMore gives a namespace the ResourceQuota "none" for a kind of Service,
// such as services.loadbalancers, and returns once the API server enforces it.
//
// The limit is zero because a count cannot be relied on. A Service that is
// admitted before the API server's own cache has the quota is not counted until
// the quota controller's next resync, five minutes later.
func (c *ControlPlane) AllowNoMore(ctx context.Context, namespace, resource string) error {
	quota := fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: none, namespace: %s}, spec: {hard: {%s: 0}}}", namespace, resource)
	if err := c.Apply(ctx, quota); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		err := c.Client.Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "probe"},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
		}, client.DryRunAll)
		return strings.Contains(fmt.Sprint(err), "exceeded quota"), nil
	})
}
