package hetzner

import (
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"
)

// newBudget returns a project's rate limit, with that many requests left.
func (c *Cloud) newBudget(remaining int) *rate.Limiter {
	budget := c.world.NewTokenBucket(c.opts.RateLimit, 1/c.opts.RefillEvery.Seconds())
	budget.AllowN(time.Now(), c.opts.RateLimit-max(remaining, 0))
	return budget
}

// setRateLimitHeaders sets RateLimit-Reset to when the budget is full again, rounded up to a second.
func setRateLimitHeaders(h http.Header, budget *rate.Limiter, now time.Time) {
	tokens := budget.TokensAt(now)
	untilFull := time.Duration((float64(budget.Burst()) - tokens) / float64(budget.Limit()) * float64(time.Second))
	h.Set("RateLimit-Limit", strconv.Itoa(budget.Burst()))
	h.Set("RateLimit-Remaining", strconv.Itoa(int(tokens)))
	h.Set("RateLimit-Reset", strconv.FormatInt(now.Add(untilFull+time.Second-1).Unix(), 10))
}

// SetBudget sets how many requests the project has left, as if another client had used the rest.
func (p *Project) SetBudget(remaining int) {
	defer p.cloud.base.Lock()()
	p.budget = p.cloud.newBudget(remaining)
}
