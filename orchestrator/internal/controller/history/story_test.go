package history_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// written is long enough for any change to reach the history, and resync for the cloud's health to be read.
	written, resync = 15 * time.Second, 90 * time.Second
	redLeft         = "RegionLeftAnswer: red (198.18.0.1) left the DNS answer: "
	redRejoined     = "RegionRejoinedAnswer: red (198.18.0.1) rejoined the DNS answer: "
	noPod, hasOne   = "no ready Pod or node is behind it", "it has a healthy target"
)

var stories atomic.Int32

// story is a Service with a node and a Pod in each cloud. Its checks take what is new since the last one, and name a
// region by its cloud.
type story struct {
	*testbed.Bed
	svc *corev1.Service
	// id is the namespace and the name of both regions. The metrics are global, and the tests run side by side.
	id string
	// redFails fails the cloud's health checks.
	redFails atomic.Bool
	// refuse, if set, answers the writes of histories. writes counts them.
	refuse          atomic.Pointer[func(client.Object) error]
	writes          atomic.Int32
	entries, events int
}

// begin runs a test before the Service exists.
func begin(t *testing.T, test func(*story)) {
	testbed.Run(t, func(b *testbed.Bed) {
		s := &story{Bed: b, id: fmt.Sprint("test", stories.Add(1))}
		b.Stop()
		b.Red.Passes = func(string, int32) bool { return !s.redFails.Load() }
		// Both clouds count their addresses from the same one, and a probe's verdict goes by address.
		b.Blue.Remove(b.Blue.Put(fakecloud.Balancer{}).ID)
		b.Start()
		b.Admit(func(_ string, o client.Object) error {
			if _, ok := o.(*v1alpha1.ServiceHistory); !ok {
				return nil
			}
			s.writes.Add(1)
			if refuse := s.refuse.Load(); refuse != nil {
				return (*refuse)(o)
			}
			return nil
		})
		b.AddNodes("a red/"+s.id, "c blue/"+s.id)
		test(s)
	})
}

// run runs a test once the Service's beginning is recorded.
func run(t *testing.T, test func(*story), options ...func(*corev1.Service)) {
	begin(t, func(s *story) {
		s.expose(options...)
		s.Pass(written)
		s.newEntries()
		s.newEvents()
		s.writes.Store(0)
		test(s)
	})
}

func (s *story) expose(options ...func(*corev1.Service)) {
	s.SetPods(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.id, Name: "web"}}, "a", "c")
	s.svc = s.Service(s.id+"/web", append(options, testbed.Local, func(svc *corev1.Service) {
		svc.CreationTimestamp = metav1.Now()
	})...)
}

func (s *story) pods(nodes ...string) {
	s.SetPods(s.svc, nodes...)
	s.Pass(testbed.Moment)
}

func (s *story) refuseWith(err error) {
	s.refuse.Store(new(func(client.Object) error { return err }))
}

// kill stops the controller before it can write what it has collected.
func (s *story) kill() {
	s.refuseWith(errors.New("killed"))
	s.Stop()
	s.refuse.Store(nil)
}

func (s *story) history(name string) (*v1alpha1.ServiceHistory, bool) {
	h := &v1alpha1.ServiceHistory{ObjectMeta: metav1.ObjectMeta{Namespace: s.id, Name: name}}
	return h, s.Exists(h)
}

func (s *story) short(text string) string { return strings.ReplaceAll(text, "/"+s.id, "") }

// newEntries gives each as "red Unhealthy left: reason".
func (s *story) newEntries() (lines []string) {
	s.Helper()
	h, _ := s.history("web")
	if !slices.IsSortedFunc(h.Entries, func(a, b v1alpha1.HistoryEntry) int { return a.Time.Compare(b.Time.Time) }) {
		s.Fatalf("the entries are out of order: %+v", h.Entries)
	}
	for _, e := range h.Entries[s.entries:] {
		lines = append(lines, s.short(strings.TrimSpace(e.Region+" "+e.Event+" "+e.Answer)+": "+e.Reason))
	}
	s.entries = len(h.Entries)
	return lines
}

// newEvents leaves out those of the other loops.
func (s *story) newEvents() (lines []string) {
	all := s.Events()
	for _, event := range all[s.events:] {
		switch reason, _, _ := strings.Cut(event, ":"); reason {
		case "RegionLeftAnswer", "RegionRejoinedAnswer", "RegionFlapping", "NoHealthyRegion", "HealthyAgain":
			lines = append(lines, s.short(event))
		}
	}
	s.events = len(all)
	return lines
}

// wantEntries takes the beginnings of the lines.
func (s *story) wantEntries(want ...string) {
	s.Helper()
	s.Pass(written)
	s.wantLines("entries", s.newEntries(), want)
}

// wantEntriesOf is wantEntries for one region, where the order between regions is open.
func (s *story) wantEntriesOf(region string, want ...string) {
	s.Helper()
	s.Pass(written)
	other := func(line string) bool { return !strings.HasPrefix(line, region) }
	s.wantLines("entries", slices.DeleteFunc(s.newEntries(), other), want)
}

func (s *story) wantEvents(want ...string) {
	s.Helper()
	s.wantLines("events", s.newEvents(), want)
}

func (s *story) wantLines(what string, got, want []string) {
	s.Helper()
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		s.Fatalf("new %s:\n%s\nwant:\n%s", what, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// wantSeries checks this test's series of a metric, each as its other labels' values and then its own.
func (s *story) wantSeries(name string, want ...string) {
	s.Helper()
	families, err := metrics.Registry.Gather()
	s.Must(err)
	var got []string
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var values []string
			for _, label := range m.GetLabel() {
				values = append(values, label.GetValue())
			}
			if i := slices.Index(values, s.id); i >= 0 && family.GetName() == "spanlb_"+name {
				value := m.GetGauge().GetValue() + m.GetCounter().GetValue()
				got = append(got, fmt.Sprint(strings.Join(slices.Delete(values, i, i+1), " "), " ", value))
			}
		}
	}
	testbed.Want(s.Bed, name, got, want)
}
