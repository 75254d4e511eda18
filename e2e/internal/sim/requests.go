package sim

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// maxRequests bounds the log of a sandbox that is left running. When the log is full, its
// older half is dropped.
const maxRequests = 400_000

// Request is an entry of the request log. It never holds a credential.
type Request struct {
	Provider string `json:"provider"`
	Method   string `json:"method"`
	Path     string `json:"path"`
	Write    bool   `json:"write"`
	// Status is 0 while the request is open, and if the client got no answer.
	Status int `json:"status"`

	Time      time.Time `json:"time"` // of arrival
	Operation string    `json:"operation"`
	Region    string    `json:"region,omitempty"`
	Query     string    `json:"query,omitempty"`
	// Committed says that the cloud accepted this write, whatever the client saw.
	Committed bool `json:"committed,omitempty"`
}

type requestLog struct {
	mu      sync.Mutex
	entries []*Request
	tally   Tally
}

// Tally sums up the requests since the log was emptied, those that a full log has dropped included.
type Tally struct {
	// Writes and Throttled, which counts the status 429, are among Requests.
	Requests, Writes, Throttled int
	// Operations and Providers count requests by each.
	Operations, Providers map[string]int
	// Last is when the latest request arrived.
	Last time.Time
}

func (t *Tally) count(r Request) {
	if t.Requests == 0 {
		t.Operations, t.Providers = map[string]int{}, map[string]int{}
	}
	t.Requests++
	t.Operations[r.Operation]++
	t.Providers[r.Provider]++
	if r.Write {
		t.Writes++
	}
	t.Last = r.Time
}

func (l *requestLog) add(r Request) *Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) >= maxRequests {
		l.entries = slices.Delete(l.entries, 0, maxRequests/2)
	}
	l.entries = append(l.entries, &r)
	l.tally.count(r)
	return &r
}

func (l *requestLog) answered(r *Request, status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Status = status; status == http.StatusTooManyRequests {
		l.tally.Throttled++
	}
}

// update changes an entry and returns a copy of it.
func (l *requestLog) update(r *Request, change func(*Request)) Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(r)
	return *r
}

// Requests returns the log in order of arrival.
func (w *World) Requests() []Request {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	return lists.Map(w.log.entries, func(r *Request) Request { return *r })
}

// Writes returns the requests that tried to change something.
func (w *World) Writes() []Request {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	writes := lists.Filter(w.log.entries, func(r *Request) bool { return r.Write })
	return lists.Map(writes, func(r *Request) Request { return *r })
}

// Tally costs the same however long the log is.
func (w *World) Tally() Tally {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	t := w.log.tally
	t.Operations, t.Providers = maps.Clone(t.Operations), maps.Clone(t.Providers)
	return t
}

// ResetRequests empties the log.
func (w *World) ResetRequests() {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.log.entries, w.log.tally = nil, Tally{}
}
