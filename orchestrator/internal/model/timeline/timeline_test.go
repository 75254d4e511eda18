package timeline_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var start = time.Date(2027, 1, 31, 22, 0, 0, 0, time.UTC)

// watcher observes one balancer.
type watcher struct {
	rb       v1alpha1.RegionalBalancer
	failure  providers.Problem
	now      time.Time
	state    timeline.State
	observed []timeline.Observation
}

func newWatcher() *watcher {
	w := &watcher{now: start}
	w.rb.Name, w.rb.CreationTimestamp = "web.red.north", metav1.NewTime(start)
	w.rb.Spec.Provider, w.rb.Spec.Region, w.rb.Spec.Generation = "red", "north", 1
	s := &w.rb.Status
	s.Phase, s.PublishedAt, s.HealthyTargets = v1alpha1.Published, new(metav1.NewMicroTime(start)), 1
	s.Addresses = []v1alpha1.Address{{IP: "192.0.2.1"}}
	return w
}

func (w *watcher) observe(after time.Duration) {
	w.now = w.now.Add(after)
	o := timeline.Observe(w.state, timeline.Input{
		Service: &corev1.Service{}, Balancers: []*v1alpha1.RegionalBalancer{&w.rb},
		Failure: func(*v1alpha1.RegionalBalancer) (providers.Problem, bool) {
			return w.failure, w.failure.Reason != ""
		},
		WhyUnwanted: func(*v1alpha1.RegionalBalancer) string { return "no node" },
	}, w.now)
	w.state, w.observed = o.State, append(w.observed, o)
}

func (w *watcher) flap(times int, every time.Duration) {
	for range times {
		w.rb.Status.NoBackends = !w.rb.Status.NoBackends
		w.observe(every)
	}
}

func (w *watcher) history() *v1alpha1.ServiceHistory {
	h := &v1alpha1.ServiceHistory{}
	timeline.Record(h, w.observed)
	return h
}

func wantEvents(t *testing.T, entries []v1alpha1.HistoryEntry, want string) {
	t.Helper()
	var got []string
	for _, e := range entries {
		got = append(got, e.Event)
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Fatalf("the events are %s, want %s", got, want)
	}
}

func TestFlappingDoesNotPushOutTheOlderStory(t *testing.T) {
	w := newWatcher()
	w.observe(0)
	w.rb.Status.Addresses[0].IP = "192.0.2.2"
	w.observe(time.Hour)
	w.flap(1000, time.Minute)
	h := w.history()
	if len(h.Entries) != timeline.MaxEntries || h.Dropped != 3+2000-timeline.MaxEntries {
		t.Errorf("%d entries, and %d dropped", len(h.Entries), h.Dropped)
	}
	wantEvents(t, h.Entries[:5], "Created Published AddressesChanged Unhealthy NoHealthyRegion")
	if last := h.Entries[len(h.Entries)-1]; !last.Time.Time.Equal(w.now) || last.Repeats != 499 {
		t.Errorf("the last entry is %+v", last)
	}
}

func TestAFullHistoryWithoutRepeatsDropsTheOldest(t *testing.T) {
	w := newWatcher()
	w.observe(0)
	w.flap(timeline.MaxEntries/2, 24*time.Hour)
	wantEvents(t, w.history().Entries[:2], "Unhealthy NoHealthyRegion")
}

func TestAHistoryIsBoundedInBytes(t *testing.T) {
	w := newWatcher()
	for i := range 16 {
		w.rb.Status.Addresses = append(w.rb.Status.Addresses,
			v1alpha1.Address{IP: fmt.Sprintf("2001:db8:ffff:ffff:ffff:ffff:ffff:ff%02x", i)})
	}
	for i := range timeline.MaxEntries {
		// JSON takes six bytes for this character.
		text := fmt.Sprint(i, strings.Repeat("<", 10_000))
		w.failure = providers.Problem{Reason: fmt.Sprint("Error", i), Message: text}
		w.rb.Status.Drain = &v1alpha1.DrainStatus{Cause: v1alpha1.ByRegionDrain, Reason: text}
		w.observe(time.Minute)
	}
	// The API server takes 1.5 MiB.
	if stored, err := json.Marshal(w.history()); err != nil || len(stored) > 600<<10 {
		t.Errorf("%d bytes, %v", len(stored), err)
	}
}

func TestWhatIsRecordedIsNotRecordedAgain(t *testing.T) {
	w := newWatcher()
	w.observe(0)
	w.flap(2, time.Minute)
	h := w.history()
	const story = "Created Published Unhealthy NoHealthyRegion Healthy HealthyAgain"
	timeline.Record(h, w.observed)
	wantEvents(t, h.Entries, story)

	// The observation that the history ends with has been dropped to save memory.
	w.flap(1, time.Minute)
	timeline.Record(h, slices.Delete(w.observed, 2, 3))
	wantEvents(t, h.Entries, story+" Unhealthy NoHealthyRegion")
}

func TestALeaderWithASlowClockKeepsTheOrder(t *testing.T) {
	w := newWatcher()
	w.observe(time.Hour)
	h := w.history()
	// It could not read the history, so it knows nothing of the last leader's clock.
	w.state, w.observed = timeline.State{}, nil
	w.flap(1, -time.Minute)
	timeline.Record(h, w.observed)
	wantEvents(t, h.Entries, "Created Published Unhealthy NoHealthyRegion")
	if got := h.Entries[3].Time; !got.Time.Equal(start.Add(time.Hour)) {
		t.Errorf("the last entry is of %s", got)
	}
}

func TestABalancerFirstSeenOnItsWayOutHasItsEarlierSteps(t *testing.T) {
	w := newWatcher()
	w.rb.Status.Phase, w.rb.Status.WithdrawnAt = v1alpha1.Draining, new(metav1.NewMicroTime(start.Add(time.Hour)))
	w.observe(2 * time.Hour)
	entries := w.history().Entries
	wantEvents(t, entries, "Created Published Draining")
	if !entries[1].Time.Time.Equal(start) || !entries[2].Time.Time.Equal(start.Add(time.Hour)) {
		t.Errorf("the steps lack their own times: %+v", entries)
	}
}
