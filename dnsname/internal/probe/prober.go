// Package probe checks that published addresses accept connections.
package probe

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

// DefaultInterval detects an unresponsive address within three intervals, 4.5 s.
const DefaultInterval = 1500 * time.Millisecond

const (
	// An address goes down after fall consecutive failures, and up again after rise consecutive successes.
	fall = 2
	rise = 3
	// spacing stretches the interval when there are many addresses, which bounds
	// the rate of probes at about 1,000 a second.
	spacing = time.Millisecond
)

// Prober keeps the health of the addresses of many names.
type Prober struct {
	ranges   Ranges
	interval time.Duration
	changed  func(name string)
	check    func(context.Context, Target) error

	mu      sync.Mutex
	watches map[string][]*watch
	count   int
	// start starts a watch's timer. It is nil unless Run is running.
	start func(*watch)
}

// A watch has a timer rather than a goroutine, as there may be tens of thousands.
type watch struct {
	name    string
	target  Target
	timer   *time.Timer
	dropped bool
	health  records.Health
	// streak counts the results in a row that contradict health.
	streak int
}

// New returns a Prober that calls changed when the health of one of a name's
// addresses has changed.
func New(ranges Ranges, interval time.Duration, changed func(name string)) *Prober {
	return &Prober{ranges: ranges, interval: interval, changed: changed, check: check, watches: map[string][]*watch{}}
}

// Watch replaces the targets of a name, and returns the health of those that
// are probed.
func (p *Prober) Watch(name string, targets []Target) map[Target]records.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	health := map[Target]records.Health{}
	var kept []*watch
	for _, w := range p.watches[name] {
		if slices.Contains(targets, w.target) {
			kept, health[w.target] = append(kept, w), w.health
			continue
		}
		w.dropped = true
		w.set(records.Unprobed)
		if w.timer != nil {
			w.timer.Stop()
		}
		p.count--
	}
	for _, t := range targets {
		if _, known := health[t]; known || !p.ranges.Contains(t.Addr.Addr()) {
			continue
		}
		w := &watch{name: name, target: t}
		kept, health[t] = append(kept, w), w.health
		p.count++
		if p.start != nil {
			p.start(w)
		}
	}
	if len(kept) == 0 {
		delete(p.watches, name)
	} else {
		p.watches[name] = kept
	}
	return health
}

// Verdicts returns whether each of a name's addresses passes its probes. It leaves out those without a result.
func (p *Prober) Verdicts(name string) map[netip.Addr]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	verdicts := map[netip.Addr]bool{}
	for _, w := range p.watches[name] {
		if w.health != records.Unprobed {
			verdicts[w.target.Addr.Addr()] = w.health == records.Up
		}
	}
	return verdicts
}

// Run probes until ctx ends. It may be called again, and keeps the earlier results.
func (p *Prober) Run(ctx context.Context) {
	p.mu.Lock()
	p.start = func(w *watch) {
		// Spread the first probes, so that the later ones do not come in waves.
		w.timer = time.AfterFunc(rand.N(p.period()), func() { p.probe(ctx, w) })
	}
	p.each(p.start)
	p.mu.Unlock()

	<-ctx.Done()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.start = nil
	p.each(func(w *watch) { w.timer.Stop() })
}

// Once probes a target now, as often as it takes to call it down.
func Once(ctx context.Context, ranges Ranges, timeout time.Duration, target Target) records.Health {
	var w watch
	for i := 0; i < fall && w.health != records.Up && ranges.Contains(target.Addr.Addr()); i++ {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		w.observe(check(attempt, target))
		cancel()
	}
	return w.health
}

func (p *Prober) each(f func(*watch)) {
	for _, watches := range p.watches {
		for _, w := range watches {
			f(w)
		}
	}
}

func (p *Prober) period() time.Duration {
	return max(p.interval, time.Duration(p.count)*spacing)
}

func (p *Prober) probe(ctx context.Context, w *watch) {
	began := time.Now()
	attempt, cancel := context.WithTimeout(ctx, p.interval)
	err := p.check(attempt, w.target)
	cancel()

	p.mu.Lock()
	if w.dropped || ctx.Err() != nil {
		p.mu.Unlock()
		return
	}
	before := w.health
	w.observe(err)
	after, wait := w.health, p.period()
	if w.streak > 0 && after != records.Down {
		wait = p.interval / 2 // Confirm a failure soon.
	}
	w.timer.Reset(wait - time.Since(began))
	p.mu.Unlock()

	if before == after {
		return
	}
	if after == records.Down {
		log.FromContext(ctx).Info("Address fails its probes",
			"hostname", w.name, "address", w.target.Addr.String(), "cause", err.Error())
	} else if before == records.Down {
		log.FromContext(ctx).Info("Address no longer fails its probes",
			"hostname", w.name, "address", w.target.Addr.String())
	}
	p.changed(w.name)
}

func (w *watch) observe(err error) {
	if errors.Is(err, errCannotProbe) {
		metrics.Probes.WithLabelValues("skipped").Inc()
		w.set(records.Unprobed)
		return
	}
	metrics.Probes.WithLabelValues(metrics.Result(err)).Inc()
	seen, needed := records.Up, 1
	if err != nil {
		seen, needed = records.Down, fall
	} else if w.health == records.Down {
		needed = rise
	}
	if w.streak++; seen == w.health || w.streak >= needed {
		w.set(seen)
	}
}

func (w *watch) set(h records.Health) {
	if w.health == records.Down {
		metrics.AddressesDown.Dec()
	}
	if h == records.Down {
		metrics.AddressesDown.Inc()
	}
	w.health, w.streak = h, 0
}
