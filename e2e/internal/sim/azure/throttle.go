package azure

import (
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// globalFactor is how many clients' worth of requests a subscription may make. That limit
// is reported, and not enforced.
const globalFactor = 15

// throttle has Resource Manager's token buckets and the network provider's windows.
type throttle struct {
	buckets map[string]*rate.Limiter
	windows map[string]*sim.FixedWindow
}

func newThrottle() throttle {
	return throttle{buckets: map[string]*rate.Limiter{}, windows: map[string]*sim.FixedWindow{}}
}

func (r *request) takeToken() *apiError {
	class, size, refill := "writes", r.options.Limits.Writes, 20.0
	switch r.http.Method {
	case http.MethodGet:
		class, size, refill = "reads", r.options.Limits.Reads, 10
	case http.MethodDelete:
		class, size = "deletes", r.options.Limits.Deletes
	}
	if size < 0 {
		return nil
	}
	bucket := r.throttle.buckets[r.client.ID+class]
	if bucket == nil {
		bucket = r.world.NewTokenBucket(size, float64(size)/refill)
		r.throttle.buckets[r.client.ID+class] = bucket
	}
	allowed, left := bucket.Allow(), int(bucket.Tokens())
	r.header().Set("X-Ms-Ratelimit-Remaining-Subscription-"+class, strconv.Itoa(left))
	r.header().Set("X-Ms-Ratelimit-Remaining-Subscription-Global-"+class, strconv.Itoa((globalFactor-1)*size+left))
	if !allowed {
		return throttled(time.Duration(float64(time.Second) / float64(bucket.Limit())))
	}
	return nil
}

func (r *request) countNetworkCall() *apiError {
	class, limit := "write", r.options.Limits.NetworkWrites
	if r.http.Method == http.MethodGet {
		class, limit = "read", r.options.Limits.NetworkReads
	}
	name := key(r.subscription + r.region + class)
	if r.throttle.windows[name] == nil {
		r.throttle.windows[name] = &sim.FixedWindow{}
	}
	if count, left := r.throttle.windows[name].Count(time.Now(), r.world.Scaled(5*time.Minute)); !within(count, limit) {
		return networkError(http.StatusTooManyRequests, "TooManyRequests",
			"The subscription has made more than %d %s calls in 5 minutes.", limit, class).after(left)
	}
	return nil
}
