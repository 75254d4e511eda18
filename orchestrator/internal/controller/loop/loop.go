// Package loop wraps a controller-runtime controller, so that keys can be queued before it
// starts and the caller decides when it starts.
package loop

import (
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const minBackoff = 20 * time.Millisecond

// maxBackoff is short, so that the loop recovers soon after an outage, without a restart.
const maxBackoff = 30 * time.Second

// Loop reconciles the keys that it is given.
type Loop struct {
	controller.Controller
	queue priorityqueue.PriorityQueue[reconcile.Request]
}

// New makes a loop; its Start runs it.
func New(name string, workers int, log logr.Logger, r reconcile.Reconciler) (*Loop, error) {
	l := &Loop{queue: priorityqueue.New(name, func(o *priorityqueue.Opts[reconcile.Request]) {
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](minBackoff, maxBackoff)
	})}
	var err error
	l.Controller, err = controller.NewUnmanaged(name, controller.Options{
		Reconciler: r, MaxConcurrentReconciles: workers, Logger: log,
		// Tests run several controllers in one process.
		SkipNameValidation: new(true),
		NewQueue: func(
			string, workqueue.TypedRateLimiter[reconcile.Request],
		) workqueue.TypedRateLimitingInterface[reconcile.Request] {
			return l.queue
		},
	})
	return l, err
}

// Add asks for a key to be reconciled.
func (l *Loop) Add(key types.NamespacedName) { l.queue.Add(reconcile.Request{NamespacedName: key}) }

// AddSoon is Add with a short delay, which merges a burst of changes.
func (l *Loop) AddSoon(key types.NamespacedName) {
	l.queue.AddAfter(reconcile.Request{NamespacedName: key}, 250*time.Millisecond)
}

// AddLast is Add with low priority, so that single changes overtake a requeue of all keys.
func (l *Loop) AddLast(key types.NamespacedName) {
	l.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority)},
		reconcile.Request{NamespacedName: key})
}
