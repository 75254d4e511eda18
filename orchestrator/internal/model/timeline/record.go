package timeline

import (
	"slices"
	"time"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// MaxEntries bounds one Service's history.
	MaxEntries = 200
	// Retention is how long a history outlives its Service.
	Retention = 7 * 24 * time.Hour
	// MaxGone bounds the histories of deleted Services in one namespace.
	MaxGone = 500

	// An event that comes again within repeatGap is a repeat.
	repeatGap = time.Hour
	// A full history drops repeats first, so that a flapping region does not push out all else. It keeps the first
	// keptRepeats of a run, and the newest keptNewest entries.
	keptRepeats, keptNewest = 2, 40
)

// Record adds to a history what happened up to each of the observations.
func Record(h *v1alpha1.ServiceHistory, observations []Observation) {
	for i, o := range observations {
		if !o.Time.After(h.Last.Time.Time) {
			// A write whose reply was lost has recorded it, or the last leader's clock was ahead. The newest is safe
			// in either case, since only what differs gives entries.
			if i < len(observations)-1 {
				continue
			}
			o.Time = h.Last.Time
		}
		for _, c := range Changes(h.Last, o) {
			add(h, c.HistoryEntry)
		}
		h.Last = o.State
	}
}

func add(h *v1alpha1.ServiceHistory, e v1alpha1.HistoryEntry) {
	for _, before := range slices.Backward(h.Entries) {
		if before.Event == e.Event && before.Region == e.Region && e.Time.Sub(before.Time.Time) < repeatGap {
			e.Repeats = before.Repeats + 1
			break
		}
	}
	for h.Entries = append(h.Entries, e); len(h.Entries) > MaxEntries; h.Dropped++ {
		repeat := func(e v1alpha1.HistoryEntry) bool { return e.Repeats > keptRepeats }
		i := max(slices.IndexFunc(h.Entries[:len(h.Entries)-keptNewest], repeat), 0)
		h.Entries = slices.Delete(h.Entries, i, i+1)
	}
}
