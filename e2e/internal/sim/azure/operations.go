package azure

import (
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
)

const (
	inProgress = "InProgress"
	// keptOperations is how many can be polled. Older ones are forgotten.
	keptOperations = 20_000
	pollInterval   = 10 * time.Second
)

// operation is the background work of a request. Its exported fields are what a poll shows.
type operation struct {
	Status string    `json:"status"`
	Error  *apiError `json:"error,omitempty"`

	id, region string
	deletes    bool
	health     *ruleHealth // the result, if it is one
}

func (r *request) newOperation(region string) *operation {
	r.lastOperation++
	op := &operation{Status: inProgress, id: guid(r.lastOperation), region: region}
	r.operations[op.id] = op
	delete(r.operations, guid(r.lastOperation-keptOperations))
	return op
}

// pointTo sets a header to the operation's URL in "operations" or "operationResults".
func (r *request) pointTo(op *operation, header, kind string) {
	at := r.subscription + "/providers/Microsoft.Network/locations/" + op.region + "/" + kind + "/" + op.id
	r.header().Set(header, r.url(at, url.Values{}))
	r.suggestWait(op)
}

// suggestWait sends no Retry-After in a world so fast that a second would be too long.
func (r *request) suggestWait(op *operation) {
	if wait := r.world.Scaled(pollInterval); wait >= time.Second && op.Status == inProgress {
		r.header().Set("Retry-After", strconv.Itoa(wholeSeconds(wait)))
	}
}

// mayWrite checks a write's preconditions, and that the top-level resource with that id is
// free. exists says whether what the path names, which may be its child, is there.
func (r *request) mayWrite(id string, exists bool) *apiError {
	var etag string
	var running *operation
	if rec := r.records[key(id)]; rec != nil {
		etag, running = rec.current.meta().ETag, rec.running
	}
	weak := func(tag string) string { return `W/"` + strings.Trim(strings.TrimPrefix(tag, "W/"), `"`) + `"` }
	matches := func(header string) bool { return weak(header) == etag || (header == "*" && exists) }
	mismatch := networkError(http.StatusPreconditionFailed, "PreconditionFailed", "Precondition failed.")
	switch match, noneMatch := r.http.Header.Get("If-Match"), r.http.Header.Get("If-None-Match"); {
	case match != "" && !matches(match):
		return mismatch.because("PreconditionFailedEtagMismatch",
			"Etag provided in if-match header %s does not match etag %s of resource %s in NRP data store.",
			weak(match), etag, id)
	case noneMatch != "" && matches(noneMatch):
		return mismatch.because("PreconditionFailedResourceAlreadyExists", "Resource %s already exists.", r.id)
	case running == nil, r.options.Busy == BusySupersede && !running.deletes:
		return nil
	case r.options.Busy == BusyRetryable:
		wait := r.world.Scaled(r.options.OperationDelay)
		return retryable("RetryableErrorDueToAnotherOperation",
			"Operation %s is updating resource %s. The call can be retried in %d seconds.",
			running.id, id, wholeSeconds(wait))
	}
	return networkError(http.StatusConflict, "AnotherOperationInProgress",
		"Another operation on this or dependent resource is in progress. Its id is %s.", running.id)
}

// startUpdate runs the operation of a PUT. As in recordings, one that changes nothing ends
// at once, and so does one on a balancer that has no backend.
func (r *request) startUpdate(next resource, existed bool) {
	atOnce := false
	if rec := r.records[key(next.meta().ID)]; existed && rec.running == nil {
		*next.status() = *rec.current.status()
		next.stampChildren()
		r.relink(next)
		atOnce = next.status().ProvisioningState == succeeded && encode(next) == encode(rec.current)
	}
	if lb, ok := next.(*LoadBalancer); ok && same(r.id, lb.ID) && !lb.hasBackends() {
		atOnce = true
	}
	rec := r.stamp(next, updating)
	r.relink(next)
	op := r.begin(rec)
	if atOnce && r.effects.ActionHangs == nil && !r.effects.ActionFails {
		r.finish(rec, op, nil)
	} else {
		go r.finishLater(rec, op, nil)
	}
	r.pointTo(op, "Azure-AsyncOperation", "operations")
}

// startDelete runs the operation of a DELETE, on res or its child. remove takes it out of the state.
func (r *request) startDelete(res resource, target part, remove func()) {
	state := updating
	if target == part(res) {
		state = deleting
	}
	rec := r.stamp(res, state)
	target.status().ProvisioningState = deleting
	op := r.begin(rec)
	op.deletes = true
	go r.finishLater(rec, op, remove)
	r.pointTo(op, "Azure-AsyncOperation", "operations")
	r.pointTo(op, "Location", "operationResults")
	r.rw.WriteHeader(http.StatusAccepted)
}

func (r *request) begin(rec *record) *operation {
	op := r.newOperation(rec.current.top().Location)
	if earlier := rec.running; earlier != nil {
		earlier.Status = "Canceled"
		earlier.Error = networkError(http.StatusConflict, "Canceled", "Operation was canceled.").because(
			"CanceledAndSupersededDueToAnotherOperation",
			"Operation %s was canceled and superseded by operation %s.", earlier.id, op.id)
	}
	rec.running = op
	r.header().Set("Azure-AsyncNotification", "Enabled")
	return op
}

func (r *request) finishLater(rec *record, op *operation, remove func()) {
	delay := r.world.Scaled(r.options.OperationDelay)
	r.base.RunAfter(r.effects.ActionHangs, delay, func() { r.finish(rec, op, remove) })
}

func (r *request) finish(rec *record, op *operation, remove func()) {
	if rec.running != op {
		return // superseded
	}
	rec.running, op.Status = nil, succeeded
	res := rec.current
	switch {
	case r.records[key(res.meta().ID)] != rec: // deleted by Edit meanwhile
	case r.effects.ActionFails:
		op.Status, op.Error = failed, internalError(http.StatusInternalServerError)
		r.stamp(res, failed)
	case remove != nil && same(r.id, res.meta().ID):
		remove()
		r.forget(res)
		r.relink(res)
	default:
		if remove != nil {
			remove()
		}
		r.activate(res)
		r.relink(res)
		r.applyTraffic(res)
	}
}

// relink follows a write to res or its child. Nothing refers to a security rule, and it refers to nothing.
func (r *request) relink(res resource) {
	if _, isGroup := res.(*SecurityGroup); !isGroup || same(r.id, res.meta().ID) {
		r.link(r.around(res))
	}
}

// activate marks a resource as Succeeded and makes it the one that traffic follows.
func (c *Cloud) activate(res resource) {
	rec := c.stamp(res, succeeded)
	switch res := res.(type) {
	case *PublicIP:
		c.allocateAddress(res)
	case *LoadBalancer:
		rec.live = clone(res)
	case *SecurityGroup:
		if c.world.CarriesTraffic() {
			rec.filter = newFilter(res)
		}
	}
}

// forget drops what the cloud holds for a resource that has left the state.
func (c *Cloud) forget(res resource) {
	id := key(res.meta().ID)
	delete(c.records, id)
	delete(c.seeded, id)
	c.closePlanes(id)
	if ip, ok := res.(*PublicIP); ok && c.allocated[ip.Address] {
		delete(c.allocated, ip.Address)
		c.world.Network().Release(ip.Address)
	}
}

func (r *request) findOperation() (*operation, *apiError) {
	if op := r.operations[key(path.Base(r.id))]; op != nil && op.region == r.region && !r.effects.LostScope {
		return op, nil
	}
	return nil, childNotFound(r.id)
}

func getOperation(r *request) *apiError {
	op, err := r.findOperation()
	if err != nil {
		return err
	}
	r.suggestWait(op)
	return send(r, http.StatusOK, op)
}

func getOperationResult(r *request) *apiError {
	switch op, err := r.findOperation(); {
	case err != nil:
		return err
	case op.Error != nil:
		return op.Error
	case op.Status == inProgress:
		r.pointTo(op, "Location", "operationResults")
		r.rw.WriteHeader(http.StatusAccepted)
	case op.health != nil:
		return send(r, http.StatusOK, op.health)
	default:
		r.rw.WriteHeader(http.StatusNoContent)
	}
	return nil
}
