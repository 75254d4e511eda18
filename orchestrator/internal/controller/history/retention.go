package history

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
)

// gone has, by namespace and name, when the history of each deleted Service ends. The zero Time is for one that ends
// early, to make room.
type gone map[string]map[string]time.Time

func (g gone) forget(key types.NamespacedName) {
	if delete(g[key.Namespace], key.Name); len(g[key.Namespace]) == 0 {
		delete(g, key.Namespace)
	}
}

// setGone schedules the end of a history. If its namespace has too many, the oldest ends now.
func (w *writer) setGone(key types.NamespacedName, at time.Time) {
	if w.gone[key.Namespace] == nil {
		w.gone[key.Namespace] = map[string]time.Time{}
	}
	ends := w.gone[key.Namespace]
	ends[key.Name] = at.Add(timeline.Retention)
	w.queue.AddAfter(key, time.Until(ends[key.Name]))
	oldest, count := key, 0
	for name, end := range ends {
		if end.IsZero() {
			continue
		}
		if count++; end.Before(ends[oldest.Name]) {
			oldest.Name = name
		}
	}
	if count > timeline.MaxGone {
		ends[oldest.Name] = time.Time{}
		w.queue.Add(oldest)
	}
}

// expire deletes a history if that is due.
func (w *writer) expire(ctx context.Context, key types.NamespacedName) error {
	end, isGone := w.gone[key.Namespace][key.Name]
	if !isGone {
		return nil
	}
	if wait := time.Until(end); wait > 0 {
		w.queue.AddAfter(key, wait)
		return nil
	}
	err := client.IgnoreNotFound(w.View.Client.Delete(ctx, named(key)))
	if err == nil {
		w.gone.forget(key)
	}
	return err
}
