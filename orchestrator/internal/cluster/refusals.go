package cluster

import (
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spanlb/spanlb/providers"
)

// ReasonRefused marks a write that a quota, an admission policy, a webhook or
// RBAC did not let through.
const ReasonRefused = "Refused"

const (
	longestBackoff = 30 * time.Second
	// forgetAfter is how long a refused write is remembered if it is not retried.
	forgetAfter = 2 * time.Minute
)

// refusals holds the writes whose last attempt was refused, keyed by their description.
type refusals struct {
	mu   sync.Mutex
	last map[string]*refusal
}

type refusal struct {
	err     error
	backoff wait.Backoff
	due     time.Time
}

// Try performs a write on behalf of a Service. what describes the write to the user and is
// also its key. If the API server refuses the write, Try returns the same error without
// retrying until a backoff has passed, and then requeues the Service.
func (v *View) Try(service types.NamespacedName, what string, write func() error) error {
	last := v.refusals.get(what)
	if last != nil && time.Now().Before(last.due) {
		return last.err
	}
	err := write()
	if err == nil {
		v.forgetRefusal(service, what)
	}
	// A webhook can deny with any of these. InternalError also means that the webhook is down.
	if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) &&
		!apierrors.IsInternalError(err) {
		return err
	}
	problem := providers.Problemf(ReasonRefused, "the API server refused %s: %.700v", what, err)
	next := &refusal{
		err:     &providers.Error{Kind: providers.KindNeedsUser, Cause: err, Problem: problem},
		backoff: wait.Backoff{Duration: time.Second, Factor: 2, Cap: longestBackoff, Steps: math.MaxInt},
	}
	if last != nil {
		next.backoff = last.backoff
	}
	delay := next.backoff.Step()
	next.due = time.Now().Add(delay)
	v.refusals.replace(what, last, next)
	wake := func() { v.serviceChanged(service.Namespace, service.Name) }
	wake()
	time.AfterFunc(delay, wake)
	time.AfterFunc(delay+forgetAfter, func() { v.refusals.replace(what, next, nil) })
	return next.err
}

// forgetRefusal drops a refusal and requeues the Service, so that its conditions are updated.
func (v *View) forgetRefusal(service types.NamespacedName, what string) {
	if last := v.refusals.get(what); last != nil {
		v.refusals.replace(what, last, nil)
		v.serviceChanged(service.Namespace, service.Name)
	}
}

// Refusal returns the problem if err is a refusal from Try.
func Refusal(err error) (providers.Problem, bool) {
	if e := providers.AsError(err); e != nil && e.Reason == ReasonRefused {
		return e.Problem, true
	}
	return providers.Problem{}, false
}

func (r *refusals) get(what string) *refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last[what]
}

// replace swaps old for next, unless a later attempt has already replaced old.
func (r *refusals) replace(what string, old, next *refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.last[what] != old:
	case next == nil:
		delete(r.last, what)
	case r.last == nil:
		r.last = map[string]*refusal{what: next}
	default:
		r.last[what] = next
	}
}
