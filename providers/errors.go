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
)

// Problem is something that the user should know. Its message names the cause
// and the way out.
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
	// KindRetry is a fault that may pass. A write may have taken effect.
	KindRetry ErrorKind = iota
	// KindWorking is no fault: the cloud is at work, so call again.
	KindWorking
	// KindThrottled is a spent request budget.
	KindThrottled
	// KindNeedsUser lasts until someone acts. The caller still looks again now
	// and then.
	KindNeedsUser
)

// Error is a driver's error. Its message goes into status and events, so it
// holds no secret, and no request id or time that would make each failure a
// new write. Those belong in Cause, which is only logged.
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

// Working says that the cloud is still at work.
func Working(after time.Duration, format string, args ...any) error {
	return &Error{Kind: KindWorking, After: after, Problem: Problemf("Working", format, args...)}
}

// Throttled says that no request should be sent for a while.
func Throttled(after time.Duration) error {
	return &Error{Kind: KindThrottled, After: after, Problem: Problem{"Throttled", "waiting for the account's request budget"}}
}

// NeedsUser says that nothing will change until someone acts.
func NeedsUser(reason, format string, args ...any) error {
	return &Error{Kind: KindNeedsUser, Problem: Problemf(reason, format, args...)}
}

// Retry says that a call failed in a way that may pass.
func Retry(cause error, format string, args ...any) error {
	return &Error{Kind: KindRetry, Cause: cause, Problem: Problemf(ReasonCloudError, format, args...)}
}

// Replaced ends a Delete: the balancer with the spec's id is gone, and the one
// with this id has the owner's tags. It may be a later Service's.
func Replaced(id string) error {
	return &Error{Kind: KindNeedsUser, Replacement: id, Problem: Problemf(ReasonReplaced, "the balancer is gone, and %s has its tags", id)}
}

// AsError returns err as an *Error, or nil for nil. An error of another type
// is one to retry, and its text stays out of the message.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Kind: KindRetry, Cause: err, Problem: Problem{ReasonCloudError, "the request failed; the controller's log has the cause"}}
}
