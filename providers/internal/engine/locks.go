package engine

import (
	"context"
	"sync"

	"github.com/spanlb/spanlb/providers"
)

// locks has one lock for each resource of an account.
type locks struct {
	mu sync.Mutex
	// held has a channel for each locked resource, which is closed on unlock.
	held map[string]chan struct{}
}

// Lock keeps the account's other calls from locking a resource, and waits while one of them has it. Each call holds
// the lock of its own balancer from the start; a driver needs this for what several balancers share.
func (c *Call[M]) Lock(ctx context.Context, resource string) (unlock func(), _ error) {
	for {
		released, ok := c.locks.try(resource)
		if ok {
			return func() { c.locks.release(resource) }, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, providers.Retry(ctx.Err(), "an earlier call to the cloud has not finished")
		}
	}
}

// try takes a lock, or returns a channel that is closed when its holder lets go.
func (l *locks) try(resource string) (released <-chan struct{}, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, held := l.held[resource]; held {
		return released, false
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	l.held[resource] = make(chan struct{})
	return nil, true
}

func (l *locks) release(resource string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[resource])
	delete(l.held, resource)
}
