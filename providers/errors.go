package providers

import (
	"errors"
	"fmt"
	"time"
)

// Reasons that several providers share. A driver may add its own, in CamelCase.
const (
	ReasonUnsupportedProtocol = "UnsupportedProtocol"
	ReasonUnsupportedSetting  = "UnsupportedSetting"
	ReasonNoNodePort          = "NoNodePort"
	ReasonInvalidAnnotation   = "InvalidAnnotation"
	ReasonInvalidAccount      = "InvalidAccount"
	ReasonUnauthorized        = "Unauthorized"
	ReasonQuotaExceeded       = "QuotaExceeded"
	ReasonNotOwned            = "NotOwned"
	ReasonOtherInstall        = "OtherInstall"
	ReasonAdoptionFailed      = "AdoptionFailed"
	ReasonAddressUnavailable  = "AddressUnavailable"
	ReasonNodeSkipped         = "NodeSkipped"
	ReasonTooManyTargets      = "TooManyTargets"
	ReasonCloudRejected       = "CloudRejected"
	ReasonCloudError          = "CloudError"
	ReasonReplaced            = "Replaced"
	// ReasonCreateOnly, from Ensure with no id, says that the owner has a balancer that cannot be given the spec's
	// create-only settings. With spanlb.dev/allow-replace, it is retired for the next generation.
	ReasonCreateOnly = "CreateOnlySetting"
)

// Problem is something that the user should know. Its message names the cause and how to fix it.
type Problem struct {
	Reason  string
	Message string
}

// Problemf makes a Problem.
func Problemf(reason, format string, args ...any) Problem {
	return Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// ErrorKind says what the caller does next.
type ErrorKind int

const (
	// KindRetry is a transient error. A write may have taken effect.
	KindRetry ErrorKind = iota
	// KindWorking is not a failure: an operation is in progress in the cloud, so call again.
	KindWorking
	// KindThrottled means that the account's request budget is exhausted.
	KindThrottled
	// KindNeedsUser lasts until the user changes something. The caller still retries, at long intervals.
	KindNeedsUser
)

// Error is a driver's error. Its message goes into status and events, so it must hold no secret. Nor may it hold a
// request id or a time, which would cause a status write for every failure. Those belong in Cause, which is only
// logged.
type Error struct {
	Kind ErrorKind
	Problem
	// After is how long to wait, for KindWorking and KindThrottled.
	After time.Duration
	Cause error
	// Replacement is the other balancer's id, with ReasonReplaced.
	Replacement string
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Cause }

// Working returns a KindWorking error: an operation is in progress, so call again after the delay.
func Working(after time.Duration, format string, args ...any) error {
	return &Error{Kind: KindWorking, After: after, Problem: Problemf("Working", format, args...)}
}

// Throttled returns a KindThrottled error: send no request until the delay has passed.
func Throttled(after time.Duration) error {
	return &Error{
		Kind: KindThrottled, After: after, Problem: Problem{"Throttled", "waiting for the account's request budget"},
	}
}

// NeedsUser returns a KindNeedsUser error: retries will fail until the user changes something.
func NeedsUser(reason, format string, args ...any) error {
	return &Error{Kind: KindNeedsUser, Problem: Problemf(reason, format, args...)}
}

// Retry returns a KindRetry error, for a failure that may be transient.
func Retry(cause error, format string, args ...any) error {
	return &Error{Kind: KindRetry, Cause: cause, Problem: Problemf(ReasonCloudError, format, args...)}
}

// Replaced is returned by Delete when the balancer with Spec.ID is gone, but another balancer, id, has the owner's
// tags. That one may belong to a newer Service of the same name.
func Replaced(id string) error {
	return &Error{
		Kind: KindNeedsUser, Replacement: id,
		Problem: Problemf(ReasonReplaced, "the balancer is gone, and %s has its tags", id),
	}
}

// AsError returns err as an *Error, or nil for nil. An error of another type becomes KindRetry, with its text in Cause
// and not in the message.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{
		Kind: KindRetry, Cause: err,
		Problem: Problem{ReasonCloudError, "the request failed; the controller's log has the cause"},
	}
}
