package budget

import (
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

const (
	// AskEvery is how often a waiting balancer asks for its turn.
	AskEvery = time.Second
	// claimLasts is how long a balancer that has stopped asking, or whose call hangs, holds up those behind it.
	claimLasts = 3 * AskEvery
	// placeLasts is how long a balancer that has stopped asking can come back to its place.
	placeLasts = time.Minute
	// checkPatience is how long a Check lets later work go first. It has an end, so that drift is still found.
	checkPatience = 5 * time.Minute
)

// Work is what a balancer needs requests for. It sets the order in a Line.
type Work int

const (
	// Change is work on a balancer that carries traffic. It goes before all other work.
	Change Work = iota
	// Build is work on any other balancer.
	Build
	// Check only looks for drift.
	Check
)

// Line gives balancers turns at a Budget that is too small for all of them at once. Without turns, each would spend a
// few requests, run out, and begin again with the same reads. It is safe for concurrent use.
type Line struct {
	budget *Budget

	mu     sync.Mutex
	places map[providers.Owner]place
}

type place struct {
	work          Work
	requests      int
	joined, asked time.Time
	hasTurn       bool
}

// NewLine makes an empty line.
func NewLine(b *Budget) *Line { return &Line{budget: b, places: map[providers.Owner]place{}} }

// Turn returns nil if the budget covers about this many requests for the owner, and those of everyone ahead of it.
// Otherwise it fails with providers.Throttled. Either way the owner keeps its place until Leave.
func (l *Line) Turn(owner providers.Owner, work Work, requests int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	spare, most := l.budget.spare()
	now := l.budget.now()
	// A call that needs more than the bucket holds must still get turns.
	mine := place{work: work, requests: min(requests, most*2/3), joined: now, asked: now}
	if p, ok := l.places[owner]; ok && now.Sub(p.asked) <= placeLasts {
		mine.joined = p.joined
	}
	delete(l.places, owner)
	for o, p := range l.places {
		switch idle := now.Sub(p.asked); {
		case idle > placeLasts:
			delete(l.places, o)
		case idle < claimLasts && (p.hasTurn || p.before(mine)):
			spare -= p.requests
		}
		if spare < mine.requests {
			break
		}
	}
	mine.hasTurn = spare >= mine.requests
	l.places[owner] = mine
	if !mine.hasTurn {
		return providers.Throttled(AskEvery)
	}
	return nil
}

// Leave gives up the owner's place, if it has one.
func (l *Line) Leave(owner providers.Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.places, owner)
}

func (p place) before(other place) bool {
	if (p.work == Change) != (other.work == Change) {
		return p.work == Change
	}
	return p.due().Before(other.due())
}

func (p place) due() time.Time {
	if p.work == Check {
		return p.joined.Add(checkPatience)
	}
	return p.joined
}
