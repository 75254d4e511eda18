// Package sessions keeps a session open for each CloudAccount. A session holds the driver,
// checks that the credentials reach the right project, and lists the cluster's balancers
// there.
package sessions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// Session is one account with one set of credentials and settings.
type Session struct {
	// Driver is nil if the account could not be opened.
	Driver providers.Driver

	pool        *Pool
	name        string
	provider    string
	config      providers.Account
	fingerprint string
	stop        context.CancelFunc
	// search closes searchWanted, which makes searchAll list every region once.
	search       func()
	searchWanted <-chan struct{}

	mu sync.Mutex
	// verified is set once the credentials are known to belong to the project that holds
	// the balancers. Until then, "not found" from the cloud cannot be trusted.
	verified bool
	// lastErr is an error of the whole account. Errors of listings are in scopes.
	lastErr  error
	standing providers.Standing
	// checkedAt is when the last check of the credentials began.
	checkedAt time.Time
	// scopes is keyed by region, or by "" if one listing covers the account.
	scopes map[string]*scope
	// admitted holds the balancers that count against the caps but may not be
	// in the cloud yet.
	admitted map[providers.Owner]struct{}
}

// State is what a session knows of a region.
type State struct {
	// Usable is whether the driver may be called.
	Usable bool
	// Err is why the driver may not be called, or why the last listing failed. It is nil
	// while the first check is running.
	Err error
	// ListedAt is when the last successful listing began.
	ListedAt time.Time
}

// State returns what is known of a region.
func (s *Session) State(region string) State {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.verified {
		return State{Err: s.lastErr}
	}
	sc := s.scope(region)
	return State{Usable: true, Err: sc.lastErr, ListedAt: sc.listedAt}
}

func (s *Session) scopeKey(region string) string {
	if len(s.standing.Regions) == 0 {
		return ""
	}
	return region
}

func (s *Session) scope(region string) *scope {
	key := s.scopeKey(region)
	if s.scopes[key] == nil {
		s.scopes[key] = &scope{
			balancers: map[providers.Owner][]providers.Balancer{}, recordedAt: map[providers.Owner]time.Time{},
		}
	}
	return s.scopes[key]
}

// Call runs one driver call with a timeout, and reports a timeout in the same words for
// every driver.
func (s *Session) Call(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.pool.Timeout)
	defer cancel()
	err := call(ctx)
	e := providers.AsError(err)
	if e != nil && e.Kind == providers.KindRetry && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return providers.Retry(err, "the %s API did not answer within %s", s.provider, s.pool.Timeout)
	}
	return err
}

// Query scopes a read to this cluster.
func (s *Session) Query(since time.Time, regions ...string) providers.Query {
	return providers.Query{Cluster: s.pool.View.Catalog.Cluster, Regions: regions, Since: since}
}
