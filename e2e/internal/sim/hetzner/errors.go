package hetzner

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// apiError is the API's error object.
type apiError struct {
	Code    string        `json:"code"`
	Message string        `json:"message"`
	Details *errorDetails `json:"details,omitempty"`
}

type errorDetails struct {
	Fields []fieldError `json:"fields,omitempty"`
	Limits []limitError `json:"limits,omitempty"`
}

type fieldError struct {
	Name     string   `json:"name"`
	Messages []string `json:"messages,omitempty"`
}

type limitError struct {
	Name string `json:"name"`
}

func (e *apiError) Error() string {
	if e.Details != nil && len(e.Details.Fields) > 0 {
		return fmt.Sprintf("%s %v (%s)", e.Message, e.Details.Fields[0].Messages, e.Code)
	}
	return fmt.Sprintf("%s (%s)", e.Message, e.Code)
}

// statuses has the codes whose HTTP status is not 422.
var statuses = map[string]int{
	"json_error":                  http.StatusBadRequest,
	"unauthorized":                http.StatusUnauthorized,
	"forbidden":                   http.StatusForbidden,
	"resource_limit_exceeded":     http.StatusForbidden,
	"not_found":                   http.StatusNotFound,
	"conflict":                    http.StatusConflict,
	"uniqueness_error":            http.StatusConflict,
	"resource_unavailable":        http.StatusPreconditionFailed,
	"source_port_already_used":    http.StatusPreconditionFailed,
	"primary_ip_version_mismatch": http.StatusPreconditionFailed,
	"locked":                      http.StatusLocked,
	"protected":                   http.StatusLocked,
	"rate_limit_exceeded":         http.StatusTooManyRequests,
	"server_error":                http.StatusInternalServerError,
	"bad_gateway":                 http.StatusBadGateway,
	"unavailable":                 http.StatusServiceUnavailable,
	"timeout":                     http.StatusGatewayTimeout,
}

func fail(code, format string, args ...any) *apiError {
	return &apiError{Code: code, Message: fmt.Sprintf(format, args...)}
}

func invalid(field, format string, args ...any) error {
	err := fail("invalid_input", "invalid input in field '%s'", field)
	err.Details = &errorDetails{Fields: []fieldError{{field, []string{fmt.Sprintf(format, args...)}}}}
	return err
}

func overLimit(name, message string) error {
	err := fail("resource_limit_exceeded", "%s", message)
	err.Details = &errorDetails{Limits: []limitError{{name}}}
	return err
}

func within(field string, value, low, high int) error {
	if value < low || value > high {
		return invalid(field, "must be between %d and %d", low, high)
	}
	return nil
}

var (
	errUnauthorized = fail("unauthorized", "unable to authenticate")
	errRateLimit    = fail("rate_limit_exceeded", "limit of requests per hour reached")
)

func asAPIError(err error) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	return fail("server_error", "%v", err)
}

func errorResponse(err error) response {
	known := asAPIError(err)
	return response{cmp.Or(statuses[known.Code], http.StatusUnprocessableEntity), envelope{"error": known}}
}

func refusalResponse(r sim.Refusal) response {
	switch r.Kind {
	case sim.Throttle:
		return errorResponse(errRateLimit)
	case sim.RevokedToken:
		return errorResponse(errUnauthorized)
	}
	code := "server_error"
	for name, status := range statuses {
		if status == r.Status {
			code = name
		}
	}
	return response{r.Status, envelope{"error": fail(code, "%s", strings.ToLower(http.StatusText(r.Status)))}}
}

// decode unmarshals body into a value that may already hold defaults. Fields that the
// client left out keep them.
func decode[T any](body []byte, into *T) error {
	if !json.Valid(body) {
		return fail("json_error", "invalid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid(mismatch.Field, "cannot be a %s", mismatch.Value)
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return invalid(strings.Trim(field, `"`), "unknown field")
	}
	return invalid("body", "%v", err)
}
