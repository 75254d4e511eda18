package hetzner

import (
	"context"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func (op *operation) Adopt(ctx context.Context, s cachedBalancer) error {
	if err := checkAdoptable(s.Value, op.Spec); err != nil {
		return err
	}
	op.Use(s)
	op.adopting = true
	return op.syncLabels(ctx)
}

// checkAdoptable refuses an adoption that would make an internal balancer public, or stop a PROXY header that the Pods
// expect. Hetzner's controller can take both settings from its environment, so the Service's annotations may not show
// them.
func checkAdoptable(lb *balancer, spec providers.Spec) error {
	if !lb.public && !spec.Internal {
		return engine.AdoptionFailed(
			`balancer %q is internal, and adopting it would make it public; `+
				`set %s: "true", and change that afterwards if you mean to`, lb.name, optInternal.Key)
	}
	for _, port := range spec.Ports {
		if lb.services[int(port.Port)].proxy && port.ProxyProtocol == v1alpha1.NoProxyProtocol {
			return engine.AdoptionFailed(
				`balancer %q sends a PROXY header on port %d, and adopting it would stop that; `+
					`set %s: "true", and change that afterwards if you mean to`,
				lb.name, port.Port, optProxyProtocol.Key)
		}
	}
	return nil
}
