package sim

import (
	"sync"
	"time"
)

// Base is the state that every simulator needs: one lock for all its resources,
// an id counter, and a signal that stops its background work.
type Base struct {
	mu     sync.Mutex
	lastID int
	closed chan struct{}
}

// NewBase returns a base whose first id is lastID + 1.
func NewBase(lastID int) *Base { return &Base{lastID: lastID, closed: make(chan struct{})} }

// Lock takes the simulator's lock. Use it as "defer base.Lock()()".
func (b *Base) Lock() (unlock func()) {
	b.mu.Lock()
	return b.mu.Unlock
}

// NextID returns an id that is unique across all kinds of resource, so a client
// that mixes up two kinds of id gets an error. The caller holds the lock.
func (b *Base) NextID() int {
	b.lastID++
	return b.lastID
}

// Close stops background work. It returns false if the base was already closed.
// The caller holds the lock.
func (b *Base) Close() bool {
	if b.Closed() {
		return false
	}
	close(b.closed)
	return true
}

// Closed reports whether Close has been called.
func (b *Base) Closed() bool {
	select {
	case <-b.closed:
		return true
	default:
		return false
	}
}

// RunAfter waits until hang is closed, then for delay, and then runs work with
// the lock held. Pass [Effects.ActionHangs] as hang; nil means no wait. If the
// base is closed first, RunAfter returns without running work.
func (b *Base) RunAfter(hang <-chan struct{}, delay time.Duration, work func()) {
	if hang != nil {
		select {
		case <-hang:
		case <-b.closed:
		}
	}
	select {
	case <-time.After(delay):
	case <-b.closed:
	}
	defer b.Lock()()
	if !b.Closed() {
		work()
	}
}
