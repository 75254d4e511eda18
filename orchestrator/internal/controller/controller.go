// Package controller puts the leader's loops together.
package controller

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/balancerloop"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/gates"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/history"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/hold"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/serviceloop"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
	"github.com/spanlb/spanlb/orchestrator/internal/model/lifecycle"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Loops are the Service loop, the balancer loop, the accounts' sessions, and the loops for
// history, readiness gates and holders.
type Loops struct {
	sessions.Options
	Cache  cache.Cache
	Zone   serviceloop.Zone
	Probes history.Probes
	Timing lifecycle.Timing
	// GateTimeout is zero if readiness gates are off.
	GateTimeout time.Duration
	// HoldImage is empty if no node is held.
	HoldImage string
	HoldLimit time.Duration
}

// Lead runs them until ctx ends.
func (l Loops) Lead(ctx context.Context) error {
	if err := l.checkClusterID(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	l.Events = escapingRecorder{l.Events}
	pool, err := sessions.NewPool(ctx, l.Cache, l.Options)
	if err != nil {
		return err
	}
	balancers := balancerloop.New(ctx, pool)
	services, err := serviceloop.New(ctx,
		serviceloop.Options{View: l.View, Events: l.Events, Log: l.Log, Zone: l.Zone, Timing: l.Timing})
	if err != nil {
		return err
	}
	histories := history.New(history.Options{View: l.View, Events: l.Events, Log: l.Log, Probes: l.Probes})
	defer histories.Close()
	listeners := []cluster.Listener{pool, balancers, services, histories}
	var holders *hold.Loop
	if l.HoldImage != "" {
		if holders, err = hold.New(hold.Options{
			View: l.View, Events: l.Events, Log: l.Log, Namespace: l.Namespace, Image: l.HoldImage, Limit: l.HoldLimit,
		}); err != nil {
			return err
		}
		listeners = append(listeners, holders)
	}
	if err := l.View.Watch(ctx, listeners...); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	l.Log.Info("leading", "cluster", l.View.Catalog.Cluster, "install", l.View.Install)
	metrics.Count(l.View)
	group.Go(pool.Start)
	group.Go(services.Start)
	group.Go(func() error { histories.Run(ctx); return nil })
	if holders != nil {
		group.Go(func() error { return holders.Run(ctx) })
	}
	if l.GateTimeout > 0 {
		group.Go(func() error {
			return gates.Run(ctx, gates.Options{View: l.View, Events: l.Events, Log: l.Log, Timeout: l.GateTimeout})
		})
	}
	defer balancers.Wait()
	return group.Wait()
}

// checkClusterID fails if a RegionalBalancer has another cluster id. The check at startup
// misses a standby that started before the first balancer existed.
func (l Loops) checkClusterID(ctx context.Context) error {
	var all v1alpha1.RegionalBalancerList
	err := l.View.Client.List(ctx, &all, client.UnsafeDisableDeepCopy)
	for _, rb := range all.Items {
		if was := rb.Labels[v1alpha1.ClusterLabel]; was != "" && was != l.View.Catalog.Cluster {
			return fmt.Errorf("RegionalBalancer %s/%s was made with --cluster-id=%s: give every replica that id",
				rb.Namespace, rb.Name, was)
		}
	}
	return err
}

// maxNote is within the 1 KiB that the API server takes in an event.
const maxNote = 1000

// escapingRecorder keeps control characters out of events.
type escapingRecorder struct{ events.EventRecorder }

func (p escapingRecorder) Eventf(regarding, related runtime.Object, kind, reason, action, format string, args ...any) {
	note := escape.Clip(escape.Text(fmt.Sprintf(format, args...)), maxNote)
	p.EventRecorder.Eventf(regarding, related, kind, reason, action, "%s", note)
}
