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
	mu   sync.Mutex
	tabs map[Tenant]*tab
	// swept is when idle tenants were last forgotten.
	swept time.Time
}

type tab struct {
	// spent has the time of each request, oldest first.
	spent []time.Time
	// promised is what the edits under way are still expected to spend.
	promised int
}

// Edit is one edit on its way to the cloud. A nil Edit counts nothing.
type Edit struct {
	ledger   *Ledger
	tenant   Tenant
	promised int
}

// Admit begins an edit that may wait, or returns nil if the share has no room
// for its estimate. A quarter of the share is left for edits that may not wait.
func (l *Ledger) Admit(tenant Tenant, share providers.Share, estimate int) *Edit {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tab(tenant)
	fits := func(limit int, window time.Duration) bool {
		used := len(t.since(window)) + t.promised
		// An edit that is larger than the whole share gets an empty window to itself.
		return limit == 0 || used == 0 || used+estimate <= limit-limit/4
	}
	if !fits(share.PerMinute, time.Minute) || !fits(share.PerHour, time.Hour) {
		return nil
	}
	t.promised += estimate
	return &Edit{l, tenant, estimate}
}

// Force begins an edit that counts but may not wait.
func (l *Ledger) Force(tenant Tenant) *Edit { return &Edit{ledger: l, tenant: tenant} }

func (l *Ledger) tab(tenant Tenant) *tab {
	if time.Since(l.swept) > time.Hour {
		l.swept = time.Now()
		maps.DeleteFunc(l.tabs, func(_ Tenant, t *tab) bool { return len(t.since(time.Hour))+t.promised == 0 })
	}
	if l.tabs == nil {
		l.tabs = map[Tenant]*tab{}
	}
	if l.tabs[tenant] == nil {
		l.tabs[tenant] = &tab{}
	}
	return l.tabs[tenant]
}

func (t *tab) since(window time.Duration) []time.Time {
	first, _ := slices.BinarySearchFunc(t.spent, time.Now().Add(-window), time.Time.Compare)
	return t.spent[first:]
}

// Settle gives back what is left of the edit's estimate. Later requests still count.
func (e *Edit) Settle() {
	if e == nil {
		return
	}
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.ledger.tab(e.tenant).promised -= e.promised
	e.promised = 0
}

func (e *Edit) spend() {
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	t := e.ledger.tab(e.tenant)
	if t.spent = append(t.since(time.Hour), time.Now()); e.promised > 0 {
		e.promised--
		t.promised--
	}
}

type editKey struct{}

// Charge has the requests made under the returned context counted for the edit.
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
