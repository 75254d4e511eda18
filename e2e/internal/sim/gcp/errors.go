package gcp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// apiError is the "error" object of a reply.
type apiError struct {
	Code    int           `json:"code"`
	Message string        `json:"message"`
	Errors  []errorDetail `json:"errors"`
}

type errorDetail struct {
	Message string `json:"message"`
	Domain  string `json:"domain"`
	Reason  string `json:"reason"`
}

func (e *apiError) Error() string { return e.Message }

func refuse(status int, reason, format string, args ...any) error {
	message, domain := fmt.Sprintf(format, args...), "global"
	if reason == "rateLimitExceeded" || reason == "quotaExceeded" {
		domain = "usageLimits"
	}
	return &apiError{status, message, []errorDetail{{message, domain, reason}}}
}

var errCredentials = refuse(http.StatusUnauthorized, "authError", "Request had invalid authentication credentials. "+
	"Expected OAuth 2 access token, login cookie or other valid authentication credential.")

func invalid[T any](field string, value T, why string) error {
	return refuse(http.StatusBadRequest, "invalid", "Invalid value for field '%s': '%v'. %s", field, value, why)
}

// require returns an error about a field of the resource unless ok. Pass several to [cmp.Or] for the first.
func require[T any](ok bool, field string, value T, why string) error {
	if ok {
		return nil
	}
	return invalid("resource."+field, value, why)
}

// oneOf checks an enum. An empty one becomes the first of allowed.
func oneOf(field string, value *string, allowed ...string) error {
	*value = cmp.Or(*value, allowed[0])
	return require(slices.Contains(allowed, *value), field, *value, fmt.Sprintf("Must be one of %q.", allowed))
}

// between checks a number. A zero becomes fallback.
func between(field string, value *int, fallback, least, most int) error {
	*value = cmp.Or(*value, fallback)
	return require(*value >= least && *value <= most, field, *value, fmt.Sprintf("Must be %d to %d.", least, most))
}

func unchanged(field, value, old string) error {
	return require(value == old, field, value, "The field cannot be modified.")
}

func notFound(link string) error {
	return refuse(http.StatusNotFound, "notFound", "The resource '%s' was not found", relative(link))
}

func notReady(link string) error {
	return refuse(http.StatusBadRequest, "resourceNotReady", "The resource '%s' is not ready", relative(link))
}

func forbidden(permission, path string) error {
	return refuse(http.StatusForbidden, "forbidden", "Required '%s' permission for '%s'", permission, path)
}

func staleFingerprint(which string) error {
	return refuse(http.StatusPreconditionFailed, "conditionNotMet", "%s fingerprint is invalid or stale", which)
}

func rateLimited(group string) error {
	return refuse(http.StatusForbidden, "rateLimitExceeded",
		"Quota exceeded for quota metric '%s' and limit '%[1]s per minute' of service 'compute.googleapis.com'.", group)
}

func writeError(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*apiError](err)
	if !ok {
		writeError(w, refuse(http.StatusInternalServerError, "internalError", "%v", err))
		return
	}
	sim.WriteJSON(w, refusal.Code, map[string]*apiError{"error": refusal})
}

func refuseForFault(w http.ResponseWriter, refusal sim.Refusal) {
	switch refusal.Kind {
	case sim.Throttle:
		writeError(w, rateLimited("Queries"))
	case sim.RevokedToken:
		writeError(w, errCredentials)
	default:
		writeError(w, refuse(refusal.Status, "backendError", "Internal error. Please try again."))
	}
}
