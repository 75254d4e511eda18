package probe

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

// Each address is probed in its turn. Extra probes confirm a result, or sweep a region whose addresses are changing
// together. The two kinds have separate budgets, so no number of failures delays a turn.
const (
	// spacing stretches the interval when there are many addresses, which bounds the turns at 1,000 a second.
	spacing = time.Millisecond
	// maxGap is the longest that stretching leaves a region without a turn, so that a small one's death shows soon.
	maxGap = 100 * time.Millisecond
	// extraRate bounds the extra probes a second.
	extraRate = 5000
	// catchUp is how much lost time is made up for. Timers are coarser than the gaps between probes.
	catchUp = 20 * time.Millisecond

	// From the sweepAfter'th surprise in a row, each brings the probes of sweepStep more addresses forward. A sweep
	// therefore grows in a dead region, and dies out where less than about a third of the results are surprises.
	sweepAfter = 3
	sweepStep  = 32
)

// region schedules the probes of one region's addresses.
type region struct {
	// watches is in the order of the turns, and keeps dropped ones until the round ends. count leaves those out.
	watches []*watch
	count   int
	// turn and sweep are the positions in watches that come next.
	turn, sweep int
	// falling counts the surprises in a row from addresses that are not down, and rising those from the others.
	falling, rising int
	// extra holds the watches that wait for an extra probe.
	extra []*watch
}

// Run probes until ctx ends. It may be called again, and keeps the earlier results.
func (p *Prober) Run(ctx context.Context) {
	p.mu.Lock()
	p.start = func(r *region) { go p.takeTurns(ctx, r) }
	for _, r := range p.regions {
		p.start(r)
	}
	p.mu.Unlock()

	limiter := rate.NewLimiter(extraRate, int(extraRate*catchUp/time.Second))
	for sleep(ctx, limiter.Reserve().Delay()) {
		if w := p.nextExtra(); w != nil {
			go p.probe(ctx, w)
			continue
		}
		select {
		case <-ctx.Done():
		case <-p.wake:
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.start = nil
}

// Survey probes the addresses that have no verdict without waiting for their turns. It returns when each has one or
// cannot be probed, or when ctx ends. It needs Run.
func (p *Prober) Survey(ctx context.Context) {
	var open []*watch
	p.mu.Lock()
	for _, r := range p.regions {
		r.newRound() // The turns would otherwise begin in the order of arrival.
		for _, w := range r.watches {
			if w.health != records.Unprobed {
				continue
			}
			if open = append(open, w); !w.busy {
				p.hurry(w)
			}
		}
	}
	p.mu.Unlock()
	for len(open) > 0 && sleep(ctx, 50*time.Millisecond) {
		p.mu.Lock()
		open = slices.DeleteFunc(open, func(w *watch) bool {
			return w.dropped || !w.busy || w.health != records.Unprobed
		})
		p.mu.Unlock()
	}
}

func (p *Prober) add(w *watch) {
	r := p.regions[w.target.Region]
	if r == nil {
		r = &region{}
		if p.regions[w.target.Region] = r; p.start != nil {
			p.start(r)
		}
	}
	w.region, r.watches = r, append(r.watches, w)
	r.count++
	p.count++
}

func (p *Prober) drop(w *watch) {
	w.dropped = true
	p.count--
	if w.region.count--; w.region.count == 0 {
		delete(p.regions, w.target.Region)
	}
}

// period is the time between an address's turns.
func (p *Prober) period(r *region) time.Duration {
	return max(p.interval, min(time.Duration(p.count)*spacing, time.Duration(r.count)*maxGap))
}

// takeTurns probes a region's addresses one after another, evenly spaced, for as long as it has any.
func (p *Prober) takeTurns(ctx context.Context, r *region) {
	for due := time.Now().Add(rand.N(p.interval)); sleep(ctx, time.Until(due)); {
		p.mu.Lock()
		if r.count == 0 {
			p.mu.Unlock()
			return
		}
		if w := r.nextTurn(); w.busy {
			w.again = true
		} else {
			w.busy = true
			go p.probe(ctx, w)
		}
		if time.Since(due) > p.grace() {
			p.stalled = time.Now()
		}
		late := min(time.Since(due), catchUp)
		due = time.Now().Add(p.period(r)/time.Duration(r.count) - late)
		p.mu.Unlock()
	}
}

func (r *region) nextTurn() *watch {
	for {
		if r.turn == len(r.watches) {
			r.newRound()
		}
		w := r.watches[r.turn]
		if r.turn++; !w.dropped {
			return w
		}
	}
}

func (r *region) newRound() {
	r.turn, r.watches = 0, slices.DeleteFunc(r.watches, func(w *watch) bool { return w.dropped })
	slices.SortFunc(r.watches, func(a, b *watch) int { return cmp.Compare(a.rank, b.rank) })
}

// note takes a probe's outcome as news of its region. It is a surprise if it contradicts the address's health.
func (p *Prober) note(w *watch, passed bool) {
	r, down := w.region, w.health == records.Down
	surprises := &r.falling
	if down {
		surprises = &r.rising
	}
	if passed != down {
		*surprises = 0
		return
	}
	if w.streak > 0 { // It confirms a surprise that has been counted.
		return
	}
	if *surprises++; *surprises < sweepAfter || p.period(r) == p.interval {
		return
	}
	for range min(sweepStep, len(r.watches)) {
		r.sweep = (r.sweep + 1) % len(r.watches)
		if o := r.watches[r.sweep]; (o.health == records.Down) == down && o.streak == 0 && o.began.Before(w.began) {
			p.hurry(o)
		}
	}
}

// grace is how late a timer may be before that counts as a stall.
func (p *Prober) grace() time.Duration { return p.interval / 24 }

// noteOverdue takes a probe that has not ended by due for a surprise. Waiting for its timeout would leave too little
// time to probe the rest of a silent region twice.
func (p *Prober) noteOverdue(attempt context.Context, w *watch, due time.Time) {
	// When this process is short of CPU, every probe seems overdue, and a sweep would make that worse.
	sleep(attempt, max(p.grace(), time.Since(due)))
	p.mu.Lock()
	defer p.mu.Unlock()
	if attempt.Err() == nil && w.health != records.Down && p.stalled.Before(w.began) {
		w.overdue = true
		p.note(w, false)
	}
}

// followUp decides what comes after a watch's probe.
func (p *Prober) followUp(w *watch) {
	if w.streak == 0 {
		if w.busy = false; w.again {
			p.hurry(w)
		}
		return
	}
	// The result awaits confirmation: soon for a failure, and over whole intervals for a recovery.
	wait := p.interval / 2
	if w.health == records.Down {
		wait = p.interval
	}
	time.AfterFunc(wait-time.Since(w.began), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		w.busy = false
		p.hurry(w)
	})
}

// hurry asks for an extra probe.
func (p *Prober) hurry(w *watch) {
	if w.busy || w.dropped {
		w.again = true
		return
	}
	w.busy = true
	if w.region.extra = append(w.region.extra, w); len(w.region.extra) == 1 {
		p.hurried = append(p.hurried, w.region)
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// nextExtra returns the watch whose extra probe is next, or nil. The regions share the budget equally.
func (p *Prober) nextExtra() *watch {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.hurried) > 0 {
		r := p.hurried[0]
		w := r.extra[0]
		if p.hurried, r.extra = p.hurried[1:], r.extra[1:]; len(r.extra) > 0 {
			p.hurried = append(p.hurried, r)
		}
		if !w.dropped {
			return w
		}
	}
	return nil
}

// sleep waits for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}
