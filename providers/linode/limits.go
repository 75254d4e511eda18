package linode

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// limits mirrors Linode's rate limits. They are counts in fixed windows, which
// a token bucket would overrun.
type limits struct{ general, listings, reservedIPs window }

const windowLength = time.Minute

func newLimits() *limits {
	return &limits{general: window{limit: 1600}, listings: window{limit: 200}, reservedIPs: window{limit: 5}}
}

func (l *limits) of(req *http.Request) *window {
	switch {
	case req.URL.Query().Has("page"):
		return &l.listings
	case strings.Contains(req.URL.Path, "/networking/reserved/ips/"):
		return &l.reservedIPs
	}
	return &l.general
}

// window is one limit. It begins with the documented figure and then follows
// the headers of replies, which also count the token's other users.
type window struct {
	mu sync.Mutex
	// used counts the answered requests of this window, and inFlight the unanswered.
	limit, used, inFlight int
	// booked counts the requests that running audits expect to make.
	booked int
	ends   time.Time
	// reset is the window's end by Linode's clock. It identifies the window that a reply belongs to.
	reset int64
}

// free returns how many requests are left, less 2% of the limit for requests by the token's other users that no reply
// has shown yet.
func (w *window) free() int {
	if now := time.Now(); !now.Before(w.ends) {
		w.used, w.reset, w.ends = 0, 0, now.Add(windowLength)
	}
	return w.limit - w.limit/50 - w.used - w.inFlight
}

// take spends one request, or says how long to wait.
func (w *window) take() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.free() <= 0 {
		return providers.Throttled(time.Until(w.ends))
	}
	w.inFlight++
	return nil
}

// recordReply counts a finished request. resp is nil if no reply came. It returns the time until the window ends.
func (w *window) recordReply(resp *http.Response) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inFlight--
	// Without rate-limit headers, assume that Linode counted a failed request. It sends them with every success that it
	// counts.
	if resp == nil || !w.observe(resp.Header) && resp.StatusCode != http.StatusOK {
		w.used++
	}
	if resp != nil && resp.StatusCode == http.StatusTooManyRequests {
		w.used = w.limit
		if seconds, ok := intHeader(resp.Header, "Retry-After"); ok {
			w.ends = time.Now().Add(clampedWait(seconds))
		}
	}
	return max(time.Until(w.ends), time.Second)
}

func (w *window) observe(header http.Header) bool {
	limit, hasLimit := intHeader(header, "X-RateLimit-Limit")
	remaining, hasRemaining := intHeader(header, "X-RateLimit-Remaining")
	reset, hasReset := intHeader(header, "X-RateLimit-Reset")
	if !hasLimit || !hasRemaining || !hasReset || limit == 0 {
		return false
	}
	switch used := int(limit - remaining); {
	case max(reset-w.reset, w.reset-reset) <= 1 && int(limit) == w.limit:
		w.used = max(w.used, used) // Same window: replies arrive out of order, and reset is rounded.
	case reset >= w.reset:
		// Retry-After gives the same time as reset, but does not depend on the two clocks agreeing.
		seconds, ok := intHeader(header, "Retry-After")
		if !ok {
			seconds = reset - time.Now().Unix()
		}
		w.limit, w.used, w.reset, w.ends = int(limit), used, reset, time.Now().Add(clampedWait(seconds+1))
	}
	return true
}

// clampedWait bounds a wait, so that one bad header cannot block the account for long.
func clampedWait(seconds int64) time.Duration {
	return time.Duration(min(max(seconds, 1), 600)) * time.Second
}

func intHeader(header http.Header, name string) (int64, bool) {
	n, err := strconv.ParseInt(header.Get(name), 10, 64)
	return n, err == nil && n >= 0
}

func (w *window) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.limit
}

func (w *window) left() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(w.free(), 0)
}

// The percentage of a window that work which can wait must leave for changes. Optional reads leave highReserve. Audits,
// health polls and shared listings leave lowReserve.
const (
	highReserve = 50
	lowReserve  = 20
)

// hasMoreThan reports whether more than this percentage of the window is left.
func (w *window) hasMoreThan(percent int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.free()*100 > w.limit*percent
}

// book is like hasMoreThan, but counts n requests as spent until unbook. Otherwise workers that ask at the same moment
// would all see the same free requests, and together use too many.
func (w *window) book(n, percent int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if (w.free()-w.booked)*100 <= w.limit*percent {
		return false
	}
	w.booked += n
	return true
}

func (w *window) unbook(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.booked -= n
}

// requireMoreThan fails with Throttled unless more than this percentage of the window is left.
func (w *window) requireMoreThan(percent int) error {
	if w.hasMoreThan(percent) {
		return nil
	}
	return w.throttled()
}

func (w *window) throttled() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return providers.Throttled(time.Until(w.ends))
}
