// Package share counts the cloud requests that each namespace's edits cause, so
// that one busy tenant cannot spend an account's budget.
package share

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// Tenant is one namespace in one account.
type Tenant struct{ Account, Namespace string }

// Ledger holds the last hour's requests. The zero value is ready, and it is
// safe for concurrent use.
type Ledger struct {
	mu     sync.Mutex
	usages map[Tenant]*usage
	// prunedAt is when idle tenants were last forgotten.
	prunedAt time.Time
}

type usage struct {
	// spent has the time of each request, oldest first.
	spent []time.Time
	// reserved is what the edits under way are still expected to spend.
	reserved int
}

// Edit tracks the cloud requests of one edit. A nil Edit counts nothing.
type Edit struct {
	ledger   *Ledger
	tenant   Tenant
	reserved int
}

// Admit starts an edit that can be delayed, or returns nil if the share has no room for its
// estimate. A quarter of the share is kept for edits that cannot be delayed.
func (l *Ledger) Admit(tenant Tenant, share providers.Share, estimate int) *Edit {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.usage(tenant)
	fits := func(limit int, window time.Duration) bool {
		used := len(t.since(window)) + t.reserved
		// An edit that is larger than the whole share is admitted once the window is empty.
		return limit == 0 || used == 0 || used+estimate <= limit-limit/4
	}
	if !fits(share.PerMinute, time.Minute) || !fits(share.PerHour, time.Hour) {
		return nil
	}
	t.reserved += estimate
	return &Edit{l, tenant, estimate}
}

// Force starts an edit that cannot be delayed. Its requests still count.
func (l *Ledger) Force(tenant Tenant) *Edit { return &Edit{ledger: l, tenant: tenant} }

func (l *Ledger) usage(tenant Tenant) *usage {
	if time.Since(l.prunedAt) > time.Hour {
		l.prunedAt = time.Now()
		maps.DeleteFunc(l.usages, func(_ Tenant, t *usage) bool { return len(t.since(time.Hour))+t.reserved == 0 })
	}
	if l.usages == nil {
		l.usages = map[Tenant]*usage{}
	}
	if l.usages[tenant] == nil {
		l.usages[tenant] = &usage{}
	}
	return l.usages[tenant]
}

func (t *usage) since(window time.Duration) []time.Time {
	first, _ := slices.BinarySearchFunc(t.spent, time.Now().Add(-window), time.Time.Compare)
	return t.spent[first:]
}

// ReleaseEstimate gives back what is left of the edit's estimate. Later requests still count.
func (e *Edit) ReleaseEstimate() {
	if e == nil {
		return
	}
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.ledger.usage(e.tenant).reserved -= e.reserved
	e.reserved = 0
}

func (e *Edit) spend() {
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	t := e.ledger.usage(e.tenant)
	if t.spent = append(t.since(time.Hour), time.Now()); e.reserved > 0 {
		e.reserved--
		t.reserved--
	}
}

type editKey struct{}

// Charge returns a context whose requests are counted against the edit.
func (e *Edit) Charge(ctx context.Context) context.Context {
	if e == nil {
		return ctx
	}
	return context.WithValue(ctx, editKey{}, e)
}

// Counted wraps an account's transport, so that Charge takes effect.
func Counted(next http.RoundTripper) http.RoundTripper { return counted{next} }

type counted struct{ next http.RoundTripper }

func (c counted) RoundTrip(r *http.Request) (*http.Response, error) {
	if e, ok := r.Context().Value(editKey{}).(*Edit); ok {
		e.spend()
	}
	return c.next.RoundTrip(r)
}
