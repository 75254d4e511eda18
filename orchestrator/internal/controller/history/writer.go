package history

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
	// maxPending bounds the memory for a Service while its writes fail.
	maxPending = 50
)

// writer writes the ServiceHistories, one at a time.
type writer struct {
	Options
	queue workqueue.TypedRateLimitingInterface[types.NamespacedName]
	// gone has the time at which each Service that still has a history went. Only load and run use it.
	gone    map[types.NamespacedName]time.Time
	failing bool

	mu      sync.Mutex
	pending map[types.NamespacedName][]timeline.Observation
}

func newWriter(o Options) *writer {
	metrics.HistoryWrites.WithLabelValues("success")
	metrics.HistoryWrites.WithLabelValues("failure")
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](time.Second, 5*time.Minute)
	return &writer{
		Options: o, queue: workqueue.NewTypedRateLimitingQueue(backoff),
		gone: map[types.NamespacedName]time.Time{}, pending: map[types.NamespacedName][]timeline.Observation{},
	}
}

// load returns the last recorded states. Without them, outages are still told, and each write still goes on from the
// stored history.
func (w *writer) load(ctx context.Context) map[types.NamespacedName]timeline.State {
	states := map[types.NamespacedName]timeline.State{}
	for next := ""; ; {
		var page v1alpha1.ServiceHistoryList
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		err := w.View.Reader.List(request, &page, client.Limit(200), client.Continue(next))
		if cancel(); err != nil {
			w.report(err)
			return states
		}
		for _, h := range page.Items {
			if key := client.ObjectKeyFromObject(&h); h.Last.Gone {
				w.setGone(key, h.Last.Time.Time)
			} else {
				states[key] = h.Last
			}
		}
		if next = page.Continue; next == "" {
			return states
		}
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
		if c.Event != timeline.Created && c.Event != timeline.Published && (c.Event != timeline.Healthy || c.Answer != "") {
			wait = batchTime
		}
	}
	if w.queue.NumRequeues(key) == 0 { // Otherwise it backs off.
		w.queue.AddAfter(key, wait)
	}
}

func (w *writer) run(ctx context.Context) {
	for pause.For(ctx, writeGap) {
		key, ended := w.queue.Get()
		if ended {
			break
		}
		if err := w.sync(ctx, key); err != nil && ctx.Err() == nil {
			w.report(err)
			w.queue.AddRateLimited(key)
		} else if w.queue.Forget(key); len(w.waiting(key)) > 0 {
			w.queue.AddAfter(key, batchTime)
		}
		w.queue.Done(key)
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	w.mu.Lock()
	keys := slices.Collect(maps.Keys(w.pending))
	w.mu.Unlock()
	for _, key := range keys {
		if w.sync(ctx, key) != nil {
			return // The next leader records the difference.
		}
	}
}

func (w *writer) waiting(key types.NamespacedName) []timeline.Observation {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.pending[key])
}

// sync writes what is pending for a Service, or deletes its history when that is due.
func (w *writer) sync(ctx context.Context, key types.NamespacedName) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	h := &v1alpha1.ServiceHistory{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	batch := w.waiting(key)
	if len(batch) == 0 {
		return w.expire(ctx, h)
	}
	if err := w.View.Reader.Get(ctx, key, h); client.IgnoreNotFound(err) != nil {
		return err
	}
	timeline.Record(h, batch)
	var err error
	if h.ManagedFields = nil; h.ResourceVersion == "" {
		err = w.View.Client.Create(ctx, h)
	} else {
		err = w.View.Client.Update(ctx, h)
	}
	// A history goes with its namespace.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return err
	}
	w.report(nil)
	last := batch[len(batch)-1]
	w.mu.Lock()
	w.pending[key] = slices.DeleteFunc(w.pending[key], func(o timeline.Observation) bool {
		return !o.Time.After(last.Time.Time)
	})
	if len(w.pending[key]) == 0 {
		delete(w.pending, key)
	}
	w.mu.Unlock()
	if delete(w.gone, key); last.Gone && err == nil {
		w.setGone(key, last.Time.Time)
	}
	return nil
}

// setGone schedules the end of a history. If its namespace has too many, the oldest ends now.
func (w *writer) setGone(key types.NamespacedName, at time.Time) {
	w.gone[key] = at
	w.queue.AddAfter(key, time.Until(at.Add(timeline.Retention)))
	oldest, count := key, 0
	for other, went := range w.gone {
		if other.Namespace == key.Namespace && !went.IsZero() {
			if count++; went.Before(w.gone[oldest]) {
				oldest = other
			}
		}
	}
	if count > timeline.MaxGone {
		w.gone[oldest] = time.Time{}
		w.queue.Add(oldest)
	}
}

func (w *writer) expire(ctx context.Context, h *v1alpha1.ServiceHistory) error {
	key := client.ObjectKeyFromObject(h)
	at, gone := w.gone[key]
	if !gone {
		return nil
	}
	if wait := time.Until(at.Add(timeline.Retention)); wait > 0 {
		w.queue.AddAfter(key, wait)
		return nil
	}
	err := client.IgnoreNotFound(w.View.Client.Delete(ctx, h))
	if err == nil {
		delete(w.gone, key)
	}
	return err
}

// report counts a result, and logs the first of a run of failures.
func (w *writer) report(err error) {
	result := "success"
	if err != nil {
		result = "failure"
	}
	metrics.HistoryWrites.WithLabelValues(result).Inc()
	if err != nil && !w.failing {
		w.Log.Error(err, "history is not recorded; the balancers are not affected; "+
			"if spanlb's CRDs and RBAC are older than this image, upgrade them")
	}
	w.failing = err != nil
}
