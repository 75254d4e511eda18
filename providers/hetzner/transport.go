package hetzner

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
)

const (
	// hourlyLimit is the assumed rate limit of a project, until a reply's headers give the real one.
	hourlyLimit = 3600
	// pauseAfter429 is long enough for the rate limit to refill by a few requests.
	pauseAfter429 = 3 * time.Second
)

type urgentKey struct{}

// withUrgentPriority lets the requests made with the context use the rate limit's reserve.
func withUrgentPriority(ctx context.Context) context.Context {
	return context.WithValue(ctx, urgentKey{}, true)
}

// budgetTransport counts every request against the project's rate limit, and fails it with Throttled if none is left.
type budgetTransport struct {
	next   http.RoundTripper
	budget *budget.Budget
	report func(remaining int)
}

func newBudgetTransport(account providers.Account) *budgetTransport {
	t := &budgetTransport{
		next: account.Transport, budget: budget.New(limitOf(hourlyLimit, 0), nil), report: account.ReportBudget,
	}
	if t.next == nil {
		t.next = http.DefaultTransport
	}
	return t
}

func limitOf(burst int, perSecond float64) budget.Limit {
	return budget.Limit{
		Burst: burst, PerSecond: max(perSecond, float64(burst)/3600), Reserve: burst / 10, Margin: min(burst/10, 32),
	}
}

func (t *budgetTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	priority := budget.Routine
	if req.Context().Value(urgentKey{}) != nil {
		priority = budget.Urgent
	}
	ticket, err := t.budget.Take(priority)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	t.observe(ticket, resp.Header)
	if resp.StatusCode == http.StatusTooManyRequests {
		resp.Body.Close()
		pause := pauseAfter429
		if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil && seconds > 0 {
			pause = time.Duration(min(seconds, 60)) * time.Second
		}
		t.budget.Pause(pause)
		return nil, providers.Throttled(pause)
	}
	return resp, nil
}

func (t *budgetTransport) observe(ticket budget.Ticket, h http.Header) {
	limit, _ := strconv.Atoi(h.Get("RateLimit-Limit"))
	remaining, err := strconv.Atoi(h.Get("RateLimit-Remaining"))
	if err != nil || limit <= 0 {
		return
	}
	// Reset is when the bucket will be full, by the server's clock and to the
	// second, which gives a lower bound on the refill.
	var perSecond float64
	reset, _ := strconv.ParseInt(h.Get("RateLimit-Reset"), 10, 64)
	if now, err := http.ParseTime(h.Get("Date")); err == nil && reset >= now.Unix() {
		perSecond = float64(limit-remaining) / float64(reset-now.Unix()+2)
	}
	t.budget.SetLimit(limitOf(limit, perSecond))
	t.budget.Observe(ticket, remaining)
	if t.report != nil {
		t.report(remaining)
	}
}
