package gcp

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

const longestWait = 2 * time.Minute

var uuidPattern = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

type operation struct {
	Meta
	ClientOperationID string `json:"clientOperationId,omitempty"`
	OperationType     string `json:"operationType"`
	TargetLink        string `json:"targetLink"`
	TargetID          string `json:"targetId"`
	Status            string `json:"status"`
	User              string `json:"user"`
	Progress          int    `json:"progress"`
	InsertTime        string `json:"insertTime"`
	StartTime         string `json:"startTime"`
	EndTime           string `json:"endTime,omitempty"`
	*Failure

	result Resource // what the target will be, or nil if it will be gone
	done   chan struct{}
}

// Failure is the part of an operation that says why it failed. It is exported only for encoding/json.
type Failure struct {
	Error struct {
		Errors []operationError `json:"errors"`
	} `json:"error"`
	HTTPErrorStatusCode int    `json:"httpErrorStatusCode"`
	HTTPErrorMessage    string `json:"httpErrorMessage"`
}

type operationError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func newFailure(status int, code, message string) *Failure {
	f := &Failure{HTTPErrorStatusCode: status, HTTPErrorMessage: strings.ToUpper(http.StatusText(status))}
	f.Error.Errors = []operationError{{code, message}}
	return f
}

// exclusive reports whether other resources must wait for the operation before they refer to its target.
func (op *operation) exclusive() bool {
	return slices.Contains([]string{"insert", "patch", "update", "delete"}, op.OperationType)
}

func (r *request) requestID() string { return r.URL.Query().Get("requestId") }

// repeated returns the operation of an earlier write with the same requestId, if there was one.
func (r *request) repeated() (*operation, error) {
	id := r.requestID()
	if id != "" && (!uuidPattern.MatchString(id) || strings.Trim(id, "0-") == "") {
		return nil, invalid("requestId", id, "Must be a valid UUID other than zero.")
	}
	return r.requests[r.scope.project+"/"+id], nil
}

// start begins an operation that replaces target with result, unless it is to end in failure.
func (r *request) start(target, result Resource, failure *Failure) *operation {
	m, now := target.meta(), time.Now()
	name := fmt.Sprintf("operation-%d-%013x", now.UnixMilli(), r.base.NextID())
	op := &operation{
		Meta: r.newMeta(globalOps, r.scope, name, ""), ClientOperationID: r.requestID(), OperationType: r.route.method,
		TargetLink: m.SelfLink, TargetID: m.ID, Status: "RUNNING", User: r.email,
		InsertTime: timestamp(now), StartTime: timestamp(now), result: result, done: make(chan struct{}),
	}
	op.CreationTimestamp, m.running = "", op
	r.operations.put(op)
	r.history.add(op)
	if op.ClientOperationID != "" {
		r.requests[r.scope.project+"/"+op.ClientOperationID] = op
	}
	if failure == nil && r.effects.ActionFails {
		failure = newFailure(http.StatusServiceUnavailable, "INTERNAL_ERROR", "Internal error. Please try again.")
	}
	if delay, hang := r.operationTime(), r.effects.ActionHangs; delay == 0 && hang == nil {
		r.finish(op, target, failure)
	} else {
		r.settle(target)
		go r.base.RunAfter(hang, delay, func() { r.finish(op, target, failure) })
	}
	return op
}

func (r *request) operationTime() time.Duration {
	delay := r.scaled(r.options.OperationTime, 2*time.Second)
	switch {
	case r.route.method == "setLabels": // the real reply is already DONE
		return 0
	case r.route.path == services.path, r.route.path == rules.path:
		return 2 * delay
	}
	return delay
}

func (c *Cloud) finish(op *operation, target Resource, failure *Failure) {
	switch {
	case c.resources[op.TargetLink] != target:
		// Either an Edit has removed the target, or a quota kept it from being stored.
		if failure == nil {
			failure = newFailure(http.StatusNotFound, "RESOURCE_NOT_FOUND", notFound(op.TargetLink).Error())
		}
	case failure == nil && op.result != nil:
		op.result.meta().running = nil
		stamp(op.result)
		c.put(op.result)
	case failure == nil, target.meta().creating():
		c.drop(op.TargetLink)
	}
	target.meta().running = nil
	c.settle(target)
	c.settle(c.resources[op.TargetLink])
	c.applyTraffic(append(c.servicesNear(target), c.servicesNear(op.result)...))
	op.Status, op.Progress, op.EndTime, op.Failure, op.result = "DONE", 100, timestamp(time.Now()), failure, nil
	close(op.done)
}

func wait(r *request) (any, error) {
	op, err := target[*operation](r)
	if err != nil {
		return nil, err
	}
	r.unlock()
	select {
	case <-op.done:
	case <-r.Context().Done():
	case <-time.After(r.world.Scaled(longestWait)):
	}
	r.unlock = r.base.Lock()
	return op, nil
}
