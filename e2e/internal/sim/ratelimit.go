package sim

import (
	"time"

	"golang.org/x/time/rate"
)

// NewTokenBucket returns a full bucket of size tokens. perSecond is the real
// cloud's refill rate: the world's time scale is applied to it.
func (w *World) NewTokenBucket(size int, perSecond float64) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond/w.opts.TimeScale), size)
}

// FixedWindow counts requests for a rate limit that resets all at once. The
// zero value is ready to use.
type FixedWindow struct {
	ends  time.Time
	count int
}

// Count records a request. It returns the window's count, this request included,
// and the time left in it. The first request after a window has ended starts a
// new one of the given length.
func (w *FixedWindow) Count(now time.Time, length time.Duration) (count int, left time.Duration) {
	if !now.Before(w.ends) {
		*w = FixedWindow{ends: now.Add(length)}
	}
	w.count++
	return w.count, w.ends.Sub(now)
}
