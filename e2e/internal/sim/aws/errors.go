package aws

import (
	"fmt"
	"net/http"
)

// Error is an API error, with the status and code that AWS gives it.
type Error struct {
	Status  int
	Code    string
	Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

func refuse(code, format string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Code: code, Message: fmt.Sprintf(format, args...)}
}

func validation(format string, args ...any) error { return refuse("ValidationError", format, args...) }

func misconfigured(format string, args ...any) error {
	return refuse("InvalidConfigurationRequest", format, args...)
}

// conflict is misconfigured in the Classic API, which gives it another status.
func conflict(format string, args ...any) error {
	return &Error{http.StatusConflict, "InvalidConfigurationRequest", fmt.Sprintf(format, args...)}
}

// serviceError is a kind of error that EC2 names differently from ELB and STS.
type serviceError struct{ query, ec2 Error }

func (f serviceError) of(svc service) *Error {
	if svc == serviceEC2 {
		return &f.ec2
	}
	return &f.query
}

var (
	throttled = serviceError{
		Error{http.StatusBadRequest, "Throttling", "Rate exceeded"},
		Error{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."},
	}
	unknownKey = serviceError{
		Error{http.StatusForbidden, "InvalidClientTokenId", "The security token included in the request is invalid."},
		Error{http.StatusUnauthorized, "AuthFailure", "AWS was not able to validate the provided access credentials"},
	}
	badSignature = serviceError{
		Error{
			http.StatusForbidden, "SignatureDoesNotMatch",
			"The request signature we calculated does not match the signature you provided.",
		},
		unknownKey.ec2,
	}
	expiredToken = serviceError{
		Error{http.StatusForbidden, "ExpiredToken", "The security token included in the request is expired"},
		Error{http.StatusBadRequest, "RequestExpired", "Request has expired."},
	}
	internalFailure = serviceError{
		Error{
			http.StatusInternalServerError, "InternalFailure",
			"The request processing has failed because of an unknown error.",
		},
		Error{http.StatusInternalServerError, "InternalError", "An internal error has occurred"},
	}
	unavailable = serviceError{
		Error{
			http.StatusServiceUnavailable, "ServiceUnavailable",
			"The request has failed due to a temporary failure of the server.",
		},
		Error{http.StatusServiceUnavailable, "Unavailable", "The server is overloaded and can't handle the request."},
	}
)

func denied(svc service, who, permission string) *Error {
	message := fmt.Sprintf(
		"User: %s is not authorized to perform: %s because no identity-based policy allows the %s action",
		who, permission, permission)
	if svc == serviceEC2 {
		return &Error{
			http.StatusForbidden, "UnauthorizedOperation",
			"You are not authorized to perform this operation. " + message,
		}
	}
	return &Error{http.StatusForbidden, "AccessDenied", message}
}
