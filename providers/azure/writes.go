package azure

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const (
	pollEvery = time.Second
	// tagsLast is how old the balancer's ownership tags may be at a write.
	tagsLast = 3 * time.Second
)

// progress is what Azure was still doing when the last call ended. A waiting call costs one read with it. Without it,
// as after a restart, the resources' provisioning states say the same, except why a write has failed.
type progress struct {
	writes []runningWrite
	// busyGroup is a security group in which another's write is running.
	busyGroup resourceID
	// serving is whether that call was an Ensure in mode Serve.
	serving bool
}

type runningWrite struct {
	link, what string
	id         resourceID
	began      time.Time
}

// working returns the error for a call that waits for Azure. what completes "to".
func (op *operation) working(what string) error {
	after := pollEvery
	if writes := op.Memory.writes; len(writes) > 0 {
		after = min(max(after, time.Since(writes[0].began)/5), 15*time.Second)
	}
	return providers.Working(after, "waiting for Azure to %s", what)
}

// follow returns nil once the earlier calls' writes have ended, or the error of one that has failed.
func (op *operation) follow(ctx context.Context) error {
	p := &op.Memory.progress
	if p.serving != op.Serving() {
		*p = progress{serving: op.Serving()} // A write that hangs must not keep a balancer from being closed.
	}
	for len(p.writes) > 0 {
		w := p.writes[0]
		var result struct {
			Status state
			Error  apiError
		}
		_, err := op.api.send(ctx, request{method: http.MethodGet, link: w.link, what: w.what}, &result)
		if err != nil && !answered(err, http.StatusForbidden) && !answered(err, http.StatusNotFound) {
			return err
		}
		if result.Status.busy() {
			return op.working(w.what)
		}
		p.writes = p.writes[1:]
		op.doubt(w.id)
		if result.Status.failed() {
			return op.api.explain(&result.Error, w.what)
		}
	}
	if p.busyGroup != "" {
		g, err := op.groups.get(ctx, p.busyGroup, time.Now().Add(-pollEvery/10))
		if g != nil && g.Properties.State.busy() {
			return op.working("finish a change to security group " + g.Name)
		}
		p.busyGroup = ""
		return err
	}
	return nil
}

// doubt makes the next use of a resource, or of the one that it is part of, read it again.
func (op *operation) doubt(id resourceID) {
	op.balancers.Doubt(id.upTo(loadBalancers).key())
	op.addresses.Doubt(id.upTo(publicIPs).key())
	op.groups.Doubt(id.upTo(securityGroups).key())
}

// write sends a write. It returns Working if Azure goes on with it in the background, and ErrChanged if the resource
// is no longer as it was read. A create is recorded under part.
func (op *operation) write(ctx context.Context, r request, part string) error {
	if err := op.confirmOwner(ctx); err != nil {
		return err
	}
	var written struct {
		Properties struct{ ProvisioningState state }
	}
	answer, err := op.api.send(ctx, r, &written)
	if r.method == http.MethodPut && r.etag == "" && !isConflict(err) {
		op.RecordCreate(part, err)
	}
	op.doubt(r.id)
	switch {
	case isConflict(err), isNotFound(err) && r.etag != "":
		return engine.ErrChanged
	case err != nil:
		return err
	}
	op.Changed("%s", r.what)
	if answer.status != http.StatusAccepted && !written.Properties.ProvisioningState.busy() &&
		!written.Properties.ProvisioningState.failed() {
		return nil
	}
	if link := answer.header.Get("Azure-AsyncOperation"); link != "" {
		op.Memory.writes = append(op.Memory.writes, runningWrite{link, r.what, r.id, time.Now()})
	}
	return op.working(r.what)
}

// confirmOwner starts the call again if the balancer, whose tags permit the write, has changed since it was read.
func (op *operation) confirmOwner(ctx context.Context) error {
	if op.lb == nil {
		return nil
	}
	b, err := op.balancers.get(ctx, op.lb.ID, time.Now().Add(-tagsLast))
	if err == nil && (b == nil || b.ETag != op.lb.ETag) {
		return engine.ErrChanged
	}
	return err
}

// writeBalancer writes the balancer or a part of it, and then reads the result.
func (op *operation) writeBalancer(ctx context.Context, r request) error {
	if op.lb != nil {
		r.etag = op.lb.ETag
	}
	err := op.write(ctx, r, engine.TheBalancer)
	if err != nil && (op.lb != nil || !engine.IsKind(err, providers.KindWorking)) {
		return err
	}
	// A new balancer is read even while Azure works on it, so that its id is reported.
	id := r.id.upTo(loadBalancers)
	found, readErr := op.ByID(ctx, string(id))
	if len(found) == 0 || op.Spec.Owner.Admit(found[0].Tags) != nil {
		return cmp.Or(err, readErr, engine.ErrChanged)
	}
	op.lb = found[0]
	return cmp.Or(err, op.awaitBalancer(ctx))
}
