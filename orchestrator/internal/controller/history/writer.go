package history

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/orchestrator/internal/pause"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// A Service's changes are collected for batchTime. A new balancer's first steps can wait for longer, since its
	// RegionalBalancer has their times should the leader die.
	batchTime, newBatchTime = 2 * time.Second, 10 * time.Second
	// writeGap keeps the writes under 50 a second, when a region's outage changes every Service.
	writeGap       = 20 * time.Millisecond
	requestTimeout = 10 * time.Second
	// flushTime is how long a leader that stops goes on writing.
	flushTime = 500 * time.Millisecond
	// While writes fail, a Service has at most maxPending observations, and a deleted one's are kept for giveUpTime.
	maxPending, giveUpTime = 50, time.Hour
)

// everything is the key in the writer's queue for reading all histories.
var everything types.NamespacedName

// writer writes the ServiceHistories, one at a time.
type writer struct {
	Options
	queue workqueue.TypedRateLimitingInterface[types.NamespacedName]
	// found is given the stored state of each Service that is not gone.
	found func(types.NamespacedName, timeline.State)
	// gone is used only by try.
	gone    gone
	logging rate.Sometimes

	mu      sync.Mutex
	pending map[types.NamespacedName][]timeline.Observation
}

func newWriter(o Options, found func(types.NamespacedName, timeline.State)) *writer {
	metrics.HistoryWrites.WithLabelValues("success")
	metrics.HistoryWrites.WithLabelValues("failure")
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](time.Second, 5*time.Minute)
	return &writer{
		Options: o, queue: workqueue.NewTypedRateLimitingQueue(backoff), found: found, gone: gone{},
		logging: rate.Sometimes{Interval: time.Hour}, pending: map[types.NamespacedName][]timeline.Observation{},
	}
}

func (w *writer) add(key types.NamespacedName, o timeline.Observation, changes []timeline.Change) {
	w.mu.Lock()
	if w.pending[key] = append(w.pending[key], o); len(w.pending[key]) > maxPending {
		// The changes around it merge into one. The history still ends in the right state.
		w.pending[key] = slices.Delete(w.pending[key], maxPending/2, maxPending/2+1)
	}
	w.mu.Unlock()
	wait := newBatchTime
	for _, c := range changes {
		firstStep := c.Event == timeline.Created || c.Event == timeline.Published || c.Event == timeline.Healthy
		if !firstStep || c.Answer != "" {
			wait = batchTime
		}
	}
	if w.queue.NumRequeues(key) == 0 { // Otherwise it backs off.
		w.queue.AddAfter(key, wait)
	}
}

func (w *writer) run(ctx context.Context) {
	for pause.For(ctx, writeGap) {
		if key, ended := w.queue.Get(); !ended {
			w.try(ctx, key)
			w.queue.Done(key)
		}
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	w.mu.Lock()
	keys := slices.Collect(maps.Keys(w.pending))
	w.mu.Unlock()
	for _, key := range keys {
		if ctx.Err() == nil { // Otherwise the next leader records the difference.
			w.try(ctx, key)
		}
	}
}

// try does what is due for a key, and queues it again if that fails.
func (w *writer) try(ctx context.Context, key types.NamespacedName) {
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var err error
	switch batch := w.waiting(key); {
	case key == everything:
		err = w.load(ctx)
	case len(batch) == 0:
		err = w.expire(request, key)
	default:
		err = w.write(request, key, batch)
		if last := batch[len(batch)-1]; err == nil || last.Gone && time.Since(last.Time.Time) > giveUpTime {
			w.drop(key, last.Time.Time)
		}
	}
	if err == nil {
		if w.queue.Forget(key); len(w.waiting(key)) > 0 {
			w.queue.AddAfter(key, batchTime)
		}
	} else if ctx.Err() == nil {
		w.queue.AddRateLimited(key)
		metrics.HistoryWrites.WithLabelValues("failure").Inc()
		w.logging.Do(func() {
			w.Log.Error(err, "history is not recorded; the balancers are not affected; "+
				"look for a quota or policy that refuses it, or CRDs and RBAC older than this image",
				"namespace", key.Namespace, "service", key.Name)
		})
	}
}

func (w *writer) waiting(key types.NamespacedName) []timeline.Observation {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.pending[key])
}

// drop removes a Service's pending observations up to a time.
func (w *writer) drop(key types.NamespacedName, until time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	done := func(o timeline.Observation) bool { return !o.Time.After(until) }
	if w.pending[key] = slices.DeleteFunc(w.pending[key], done); len(w.pending[key]) == 0 {
		delete(w.pending, key)
	}
}

func (w *writer) load(ctx context.Context) error {
	for next := ""; ; {
		var page v1alpha1.ServiceHistoryList
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		err := w.View.Reader.List(request, &page, client.Limit(200), client.Continue(next))
		if cancel(); err != nil {
			return err
		}
		for _, h := range page.Items {
			if key := client.ObjectKeyFromObject(&h); h.Last.Gone {
				w.setGone(key, h.Last.Time.Time)
			} else {
				w.found(key, h.Last)
			}
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

func (w *writer) write(ctx context.Context, key types.NamespacedName, batch []timeline.Observation) error {
	h := named(key)
	err := client.IgnoreNotFound(w.View.Reader.Get(ctx, key, h))
	if err != nil {
		return err
	}
	timeline.Record(h, batch)
	if h.ManagedFields = nil; h.ResourceVersion == "" {
		err = w.View.Client.Create(ctx, h)
	} else {
		err = w.View.Client.Update(ctx, h)
	}
	if namespaceIsGone(err) {
		return nil // A history goes with its namespace.
	}
	if err != nil {
		return err
	}
	metrics.HistoryWrites.WithLabelValues("success").Inc()
	if w.gone.forget(key); h.Last.Gone {
		w.setGone(key, h.Last.Time.Time)
	}
	return nil
}

func named(key types.NamespacedName) *v1alpha1.ServiceHistory {
	return &v1alpha1.ServiceHistory{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
}

func namespaceIsGone(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) {
		return status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
	}
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
