package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// The metrics of outages. Their help texts say what they count.
var (
	ServiceDown = newTally("spanlb_service_down", "1 while a Service has no healthy region.",
		"service_namespace", "service_name")
	Unhealthy = newTally("spanlb_balancers_unhealthy", "Published balancers that are unhealthy, drained ones aside.",
		"provider", "region", "cause")
	Flapping = newTally("spanlb_balancers_flapping", "Balancers that keep leaving and rejoining their DNS answer.",
		"provider", "region")
	AnswerChanges = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "spanlb_answer_changes_total", Help: "Times that a published balancer left or rejoined its DNS answer.",
	}, []string{"provider", "region", "change", "cause"})
	HistoryWrites = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "spanlb_history_writes_total", Help: "Writes of ServiceHistories.",
	}, []string{"result"})
)

// Labels are the values of a Tally's labels.
type Labels [3]string

// Tally is a gauge that has a series only while its count is above 0.
type Tally struct {
	gauge  *prometheus.GaugeVec
	labels int
	mu     sync.Mutex
	counts map[Labels]int
}

func newTally(name, help string, labels ...string) *Tally {
	gauge := factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	return &Tally{gauge: gauge, labels: len(labels), counts: map[Labels]int{}}
}

// Add changes a count.
func (t *Tally) Add(labels Labels, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts[labels] += n; t.counts[labels] > 0 {
		t.gauge.WithLabelValues(labels[:t.labels]...).Set(float64(t.counts[labels]))
		return
	}
	delete(t.counts, labels)
	t.gauge.DeleteLabelValues(labels[:t.labels]...)
}
