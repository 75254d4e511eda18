package gcp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// refusal is GCP's error, from a reply or from a failed operation.
type refusal struct {
	status          int
	reason, message string
}

func (r refusal) Error() string { return fmt.Sprintf("%d %s: %s", r.status, r.reason, r.message) }

func refusalOf(status int, body []byte) refusal {
	var reply struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	_ = json.Unmarshal(body, &reply) // A proxy's error page has only its status.
	r := refusal{status: status, message: cmp.Or(reply.Error.Message, http.StatusText(status))}
	if len(reply.Error.Errors) > 0 {
		r.reason = reply.Error.Errors[0].Reason
	}
	return r
}

// classify says what to do about the refusal. what completes "cannot ...".
func (r refusal) classify(what string) error {
	e := &providers.Error{Kind: providers.KindNeedsUser, Cause: r, Problem: providers.Problemf(
		providers.ReasonCloudRejected, "cannot %s: %.400s", what, strings.TrimSuffix(r.message, "."))}
	// A reply has quotaExceeded where an operation has QUOTA_EXCEEDED.
	switch reason := strings.ToLower(strings.ReplaceAll(r.reason, "_", "")); {
	case r.status == http.StatusTooManyRequests, strings.HasSuffix(reason, "rateexceeded"),
		strings.HasSuffix(reason, "ratelimitexceeded"):
		return providers.Throttled(throttledFor)
	case reason == "resourcenotready":
		return providers.Working(time.Second, "waiting for GCP to be ready to %s", what)
	case reason == "quotaexceeded":
		e.Reason, e.Message = providers.ReasonQuotaExceeded, e.Message+"; raise the quota, or delete what is unused"
	case r.status == http.StatusUnauthorized:
		e.Reason, e.Message = providers.ReasonUnauthorized, "GCP does not accept the account's access token"
	case reason == "accessnotconfigured":
		e.Reason = providers.ReasonUnauthorized // The message says how to enable the API.
	case r.status == http.StatusForbidden:
		e.Reason = providers.ReasonUnauthorized
		e.Message += "; the service account needs the role in deploy/gcp-role.yaml"
	case r.status == http.StatusConflict, reason == "resourceinusebyanotherresource":
		// An earlier request may still be at work on it.
		e.Kind, e.Reason = providers.KindRetry, providers.ReasonCloudError
	case r.status < http.StatusBadRequest, r.status >= http.StatusInternalServerError,
		r.status == http.StatusRequestTimeout:
		// Such a message holds a code that differs each time.
		return providers.Retry(r, "cannot %s: GCP has an internal error", what)
	}
	return e
}

// statusOf returns the HTTP status with which GCP refused a request, or 0.
func statusOf(err error) int {
	r, _ := errors.AsType[refusal](err)
	return r.status
}

func invalidAccount(format string, args ...any) error {
	return providers.NeedsUser(providers.ReasonInvalidAccount, format, args...)
}
