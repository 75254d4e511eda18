package rig

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// AwaitHistories waits until the ServiceHistories show each balancer as it is. They are written some seconds after a
// change, and spanlb is not idle before then.
func (r *Rig) AwaitHistories(ctx context.Context) error {
	type state struct {
		phase            v1alpha1.Phase
		addresses        int
		healthy, failing bool
	}
	return wait.Poll{Every: time.Second, Factor: 1.3}.For(ctx, func() error {
		var (
			balancers v1alpha1.RegionalBalancerList
			histories v1alpha1.ServiceHistoryList
		)
		if err := errors.Join(r.Client.List(ctx, &balancers), r.Client.List(ctx, &histories)); err != nil {
			return err
		}
		recorded := map[string]state{}
		for _, h := range histories.Items {
			for _, b := range h.Last.Balancers {
				recorded[b.Name] = state{b.Phase, len(b.Addresses), b.Health == "healthy", b.Failure.Reason != ""}
			}
		}
		for _, rb := range balancers.Items {
			s := rb.Status
			want := state{s.Phase, len(s.Addresses), s.Phase.InDNS() && s.HealthyTargets > 0 && !s.NoBackends, false}
			if recorded[rb.Name] != want {
				return fmt.Errorf("the history of %s has %+v, want %+v", rb.Name, recorded[rb.Name], want)
			}
		}
		return wait.That(len(recorded) == len(balancers.Items), "a history still has a deleted balancer")
	})
}
