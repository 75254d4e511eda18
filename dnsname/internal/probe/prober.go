// Package probe checks that published addresses accept connections.
//
// An address's health comes only from its own probes. What its neighbours show decides only when it is probed.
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

// An address goes down after fall consecutive failures, and up again after rise consecutive successes.
const (
	fall = 2
	rise = 3
)

// Prober keeps the health of the addresses of many names.
type Prober struct {
	ranges   Ranges
	interval time.Duration
	changed  func(name string)
	check    func(context.Context, Target) error
	// wake tells Run that an extra probe is waiting.
	wake chan struct{}

	mu      sync.Mutex
	watches map[string][]*watch
	count   int
	regions map[string]*region
	// hurried holds the regions that have extra probes waiting, in the order in which they are served.
	hurried []*region
	// stalled is when a turn last came late.
	stalled time.Time
	// start starts a region's turns. It is nil unless Run is running.
	start func(*region)
}

type watch struct {
	name   string
	target Target
	region *region
	// rank is its place in the region's turns. It is random, so that one tenant's addresses do not come in a row.
	rank    uint32
	dropped bool
	health  records.Health
	// streak counts the results in a row that contradict health.
	streak int
	// busy is set while a probe is running or waiting to. again asks for another after one that is running.
	busy, again bool
	// overdue is set if the last probe was taken for a surprise before it ended.
	overdue bool
	// began is when the last probe began, and took is how long the last one that passed took.
	began time.Time
	took  time.Duration
}

// New returns a Prober that calls changed when the health of one of a name's
// addresses has changed.
func New(ranges Ranges, interval time.Duration, changed func(name string)) *Prober {
	return &Prober{
		ranges: ranges, interval: interval, changed: changed, check: check, wake: make(chan struct{}, 1),
		watches: map[string][]*watch{}, regions: map[string]*region{},
	}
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
		w.set(records.Unprobed)
		p.drop(w)
	}
	for _, t := range targets {
		if _, known := health[t]; known || !p.ranges.Contains(t.Addr.Addr()) {
			continue
		}
		w := &watch{name: name, target: t, rank: rand.Uint32(), took: resetWithin}
		kept, health[t] = append(kept, w), w.health
		p.add(w)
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

// probe probes a busy watch once, and arranges for what has to follow.
func (p *Prober) probe(ctx context.Context, w *watch) {
	attempt, cancel := context.WithTimeout(ctx, p.interval)
	p.mu.Lock()
	w.began, w.again, w.overdue = time.Now(), false, false
	due := w.began.Add(w.took + p.interval/8)
	p.mu.Unlock()
	timer := time.AfterFunc(time.Until(due), func() { p.noteOverdue(attempt, w, due) })
	err := p.check(attempt, w.target)
	timer.Stop()
	cancel()

	p.mu.Lock()
	if w.dropped || ctx.Err() != nil {
		w.busy = false
		p.mu.Unlock()
		return
	}
	if err == nil {
		w.took = time.Since(w.began)
	}
	before := w.health
	if !w.overdue && !errors.Is(err, errCannotProbe) {
		p.note(w, err == nil)
	}
	w.observe(err)
	after := w.health
	p.followUp(w)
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
