package sim

import (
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
}

func (l *requestLog) add(r Request) *Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) >= maxRequests {
		l.entries = slices.Delete(l.entries, 0, maxRequests/2)
	}
	l.entries = append(l.entries, &r)
	return &r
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
	return slices.DeleteFunc(w.Requests(), func(r Request) bool { return !r.Write })
}

// ResetRequests empties the log.
func (w *World) ResetRequests() {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.log.entries = nil
}
