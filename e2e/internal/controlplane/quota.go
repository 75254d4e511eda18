package controlplane

import (
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// AllowNoMore gives a namespace the ResourceQuota "none" for a kind of Service,
// such as services.loadbalancers, and returns once the API server enforces it.
//
// The limit is zero because a count cannot be relied on. A Service that is
// admitted before the API server's own cache has the quota is not counted until
// the quota controller's next resync, five minutes later.
func (c *ControlPlane) AllowNoMore(ctx context.Context, namespace, resource string) error {
	quota := build.YAML("v1", "ResourceQuota", "none", "namespace: "+namespace, "spec: {hard: {"+resource+": 0}}")
	if err := c.Apply(ctx, quota); err != nil {
		return err
	}
	return takesEffect.For(ctx, func() error {
		err := c.Client.Create(ctx, build.Service(namespace, "probe"), client.DryRunAll)
		return wait.That(strings.Contains(fmt.Sprint(err), "exceeded quota"), "the quota is not enforced: %v", err)
	})
}
