package aws

import (
	"context"
	"reflect"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// fullReadInterval is how long a balancer that stays in provisioning goes without a
// full read, which is what finds drift in its parts.
const fullReadInterval = time.Minute

// provisioningWait is a wait in which all parts match the spec, and only AWS has work left.
// Provisioning takes minutes, and reading every part at each look would let a
// few new balancers spend the budget that the region's serving ones need.
type provisioningWait struct {
	spec  providers.Spec
	began time.Time
}

func provisioning() error { return providers.Working(longWait, "AWS is provisioning the balancer") }

// awaitProvisioning ends a pass over a balancer that does not route yet.
func (op *operation) awaitProvisioning() error {
	if op.Deferred() == nil && len(op.Changes) == 0 {
		op.Memory.provisioningWait = &provisioningWait{spec: withoutSince(op.Spec), began: time.Now()}
	}
	return op.TryDefer(provisioning())
}

// skipWhileProvisioning stops the pass if the region's shared listing shows that the lull goes on.
func (op *operation) skipWhileProvisioning(ctx context.Context) error {
	if wait := op.Memory.provisioningWait; wait != nil && time.Since(wait.began) < fullReadInterval && reflect.DeepEqual(wait.spec, withoutSince(op.Spec)) {
		if err := op.balancers.Sync(ctx, op.since); err != nil {
			return err
		}
		if e, _ := op.balancers.Get(op.Memory.last.ID); value(e.Value.State).Code == elbtypes.LoadBalancerStateEnumProvisioning {
			op.stillProvisioning = true
			op.Defer(provisioning())
			return engine.ErrDone
		}
	}
	op.Memory.provisioningWait = nil
	return nil
}

func withoutSince(spec providers.Spec) providers.Spec {
	spec.Since = time.Time{}
	return spec
}
