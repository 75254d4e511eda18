package status

import (
	"context"
	"errors"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/pause"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// mergeDelay merges a burst of changes into one report.
	mergeDelay = 500 * time.Millisecond
	// recheck is how often to poll for changes that no watch shows, such as an expired lease.
	recheck = 15 * time.Second
)

// Watch calls show with the state now and after each change, until ctx ends. After the
// first report it keeps running even if the API server is down or the Service is deleted.
func Watch(ctx context.Context, c client.WithWatch, q Query, show func(*Report) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := make(chan struct{}, 1)
	go follow(ctx, c, &corev1.ServiceList{}, q.Namespace, changed)
	go follow(ctx, c, &v1alpha1.RegionalBalancerList{}, q.Namespace, changed)
	var last *Report
	for {
		report, err := Collect(ctx, c, q)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, ErrNoService):
			report = &Report{namespace: q.Namespace}
		case err != nil && last == nil:
			return err
		case err != nil:
			report = &Report{Services: last.Services, namespace: q.Namespace, Problems: []Problem{
				{Warning, "NoCluster", "the cluster cannot be read, so this is its last known state",
					"wait; the watch goes on"},
			}}
		}
		if !reflect.DeepEqual(report, last) {
			if err := show(report); err != nil {
				return err
			}
			last = report
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(recheck):
		}
		if !pause.For(ctx, mergeDelay) {
			return nil
		}
	}
}

// follow signals each change. A new watch begins by sending every object, so
// nothing between two watches is missed.
func follow(
	ctx context.Context, c client.WithWatch, list client.ObjectList, namespace string, changed chan<- struct{},
) {
	for {
		if w, err := c.Watch(ctx, list, client.InNamespace(namespace)); err == nil {
			for range w.ResultChan() {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
			w.Stop()
		}
		if !pause.For(ctx, time.Second) {
			return
		}
	}
}
