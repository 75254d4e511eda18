// Package queue runs one account's cloud work: urgent items first, one run per
// item at a time, and never all workers on one region.
package queue

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Priority orders waiting items.
type Priority int

// The priorities, the most pressing first.
const (
	// Urgent is a change to a balancer that carries traffic.
	Urgent Priority = iota
	Normal
	// Routine is a resync.
	Routine
	priorities
)

// Queue runs items on a limited number of goroutines, which it starts on demand.
type Queue[K comparable] struct {
	ctx context.Context
	// run returns how soon to run the item again, or zero for never.
	run func(context.Context, K) time.Duration

	mu    sync.Mutex
	free  int
	items map[K]*item[K]
	lanes []*lane[K]
	busy  sync.WaitGroup
}

type item[K comparable] struct {
	key  K
	lane *lane[K]
	// asked is set from a call of Add until the run that it asked for begins.
	asked, running bool
	priority       Priority
	timer          *time.Timer
}

// lane holds one region's waiting items. An entry is skipped if its item has since run or
// moved to a higher priority.
type lane[K comparable] struct {
	region  string
	busy    int
	waiting [priorities][]*item[K]
}

// New makes a queue that works until ctx ends.
func New[K comparable](ctx context.Context, workers int, run func(context.Context, K) time.Duration) *Queue[K] {
	return &Queue[K]{ctx: ctx, run: run, free: workers, items: map[K]*item[K]{}}
}

// Add asks for a run of key. Requests that arrive before it begins are merged.
func (q *Queue[K]) Add(key K, region string, priority Priority) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[key]
	if it == nil {
		it = &item[K]{key: key, lane: q.lane(region)}
		q.items[key] = it
	}
	if it.asked && it.priority <= priority {
		return
	}
	it.asked, it.priority = true, priority
	if !it.running {
		it.lane.waiting[priority] = append(it.lane.waiting[priority], it)
		q.dispatch()
	}
}

// Wait returns once ctx has ended and no run is under way.
func (q *Queue[K]) Wait() {
	<-q.ctx.Done()
	// A dispatch that held the lock when ctx ended may still start a run. Take the lock, so
	// that busy counts it.
	q.mu.Lock()
	q.free = 0
	q.mu.Unlock()
	q.busy.Wait()
}

func (q *Queue[K]) lane(region string) *lane[K] {
	i := slices.IndexFunc(q.lanes, func(l *lane[K]) bool { return l.region == region })
	if i < 0 {
		i, q.lanes = len(q.lanes), append(q.lanes, &lane[K]{region: region})
	}
	return q.lanes[i]
}

func (q *Queue[K]) dispatch() {
	for q.ctx.Err() == nil {
		it := q.next()
		if it == nil {
			return
		}
		if it.timer != nil {
			it.timer.Stop()
		}
		it.asked, it.running, it.timer = false, true, nil
		it.lane.busy++
		q.free--
		q.busy.Go(func() { q.finish(it, q.run(q.ctx, it.key)) })
	}
}

// next takes the most urgent item. A region gets another worker only while it uses fewer
// than are free, so a region that hangs leaves about half of the workers to the others.
func (q *Queue[K]) next() *item[K] {
	for p := range priorities {
		for i, l := range q.lanes {
			for l.busy < q.free && len(l.waiting[p]) > 0 {
				it := l.waiting[p][0]
				l.waiting[p] = l.waiting[p][1:]
				if it.asked && !it.running && it.priority == p {
					// The regions take turns.
					q.lanes = append(slices.Delete(q.lanes, i, i+1), l)
					return it
				}
			}
		}
	}
	return nil
}

func (q *Queue[K]) finish(it *item[K], again time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it.running = false
	it.lane.busy--
	q.free++
	switch {
	case it.asked:
		it.lane.waiting[it.priority] = append(it.lane.waiting[it.priority], it)
	case again > 0:
		// The requeue of an urgent item stays urgent. That of a resync becomes Normal.
		priority := min(it.priority, Normal)
		it.timer = time.AfterFunc(again, func() { q.Add(it.key, it.lane.region, priority) })
	default:
		delete(q.items, it.key)
	}
	q.dispatch()
}
