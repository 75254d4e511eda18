package azure

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// apiError is an error reply. The network provider's have details, if only an empty list;
// those of Resource Manager, the gateway in front of it, have none.
type apiError struct {
	Code    string      `json:"code"`
	Message string      `json:"message"`
	Details []*apiError `json:"details,omitzero"`

	status     int
	retryAfter time.Duration
}

func gatewayError(status int, code, format string, args ...any) *apiError {
	return &apiError{status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func networkError(status int, code, format string, args ...any) *apiError {
	e := gatewayError(status, code, format, args...)
	e.Details = []*apiError{}
	return e
}

func (e *apiError) because(code, format string, args ...any) *apiError {
	e.Details = append(e.Details, gatewayError(0, code, format, args...))
	return e
}

func (e *apiError) after(wait time.Duration) *apiError {
	e.retryAfter = wait
	return e
}

func (e *apiError) write(rw http.ResponseWriter) {
	if e.Details == nil {
		rw.Header().Set("X-Ms-Failure-Cause", "gateway")
	}
	if e.Details == nil && e.status == http.StatusNotFound {
		maps.DeleteFunc(rw.Header(), func(name string, _ []string) bool { return strings.Contains(name, "Ratelimit") })
	}
	if e.retryAfter > 0 {
		rw.Header().Set("Retry-After", strconv.Itoa(wholeSeconds(e.retryAfter)))
	}
	sim.WriteJSON(rw, e.status, map[string]*apiError{"error": e})
}

func wholeSeconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

func childNotFound(id string) *apiError {
	return networkError(http.StatusNotFound, "NotFound", "Resource %s not found.", id)
}

func internalError(status int) *apiError {
	return networkError(status, "InternalServerError", "An error occurred.")
}

func retryable(code, format string, args ...any) *apiError {
	return networkError(http.StatusTooManyRequests, "RetryableError", "A retryable error occurred.").
		because(code, format, args...)
}

func throttled(wait time.Duration) *apiError {
	return gatewayError(http.StatusTooManyRequests, "SubscriptionRequestsThrottled",
		"Number of requests for the subscription exceeded the limit. Please try again after '%d' seconds.",
		wholeSeconds(wait)).after(wait)
}

func invalidToken() *apiError {
	return gatewayError(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is invalid.")
}

// refuse answers for a fault.
func refuse(rw http.ResponseWriter, refusal sim.Refusal) {
	switch {
	case refusal.Kind == sim.Throttle:
		throttled(refusal.RetryAfter).write(rw)
	case refusal.Kind == sim.RevokedToken:
		invalidToken().write(rw)
	case refusal.Status == http.StatusServiceUnavailable:
		gatewayError(refusal.Status, "ServiceUnavailable", "The service is unavailable. Try again later.").write(rw)
	default:
		internalError(refusal.Status).write(rw)
	}
}
