package hetzner

import (
	"context"
	"strconv"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
)

var errUnsure = providers.Working(2*time.Second, "waiting to see whether a request without an answer created something")

// Delete ignores spec.Release: spanlb never deletes a Primary IP.
func (d *driver) Delete(ctx context.Context, spec providers.Spec) error {
	p := d.begin(spec)
	err := repeat(func() error { return p.delete(urgently(ctx)) })
	if err == nil {
		d.settled.forget(spec.Owner.Key())
	}
	return err
}

func (op *operation) delete(ctx context.Context) error {
	last, resumed := op.actions.of(op.spec.Owner)
	since, err := op.resume(ctx)
	if err != nil {
		// A creation that never ends must not keep its balancer from being deleted.
		if !last.is(creation) || time.Since(last.began) < patience {
			return err
		}
		op.actions.forget(op.spec.Owner)
	}
	deleted, only := resumed && last.is(deletion), op.spec.ID
	if deleted && idText(last.balancer) == op.spec.ID {
		op.spec.ID = ""
	}
	for {
		if err := op.findDoomed(ctx, since, deleted); err != nil {
			return err
		}
		if op.lb == nil {
			break
		}
		if id := idText(op.lb.id); only != "" && id != only {
			return providers.Replaced(id)
		}
		if err := op.deleteBalancer(ctx); err != nil {
			return err
		}
		deleted, op.spec.ID = true, ""
	}
	if op.unsure.has(op.spec.Owner.Key()) {
		op.balancers.Expire()
		return errUnsure
	}
	if deleted {
		return nil
	}
	return op.deleteCertificates(ctx) // Someone else may have deleted the balancer.
}

// findDoomed counts a foreign balancer as none.
func (op *operation) findDoomed(ctx context.Context, since time.Time, deleted bool) error {
	if deleted {
		since = time.Time{} // Only a second balancer with the same tags is left to look for.
	}
	refusal, err := op.find(ctx, since)
	switch {
	case err != nil:
		return err
	case refusal != nil && providers.AsError(refusal).Reason == providers.ReasonOtherInstall:
		return refusal
	case refusal == nil && op.lb == nil:
		return op.confirmGone(ctx)
	}
	return nil
}

// confirmGone follows a 404 for the stored id. A token that has lost its access
// may read the same, but is forbidden to write. The write changes nothing, since
// the balancer's tags are unknown.
func (op *operation) confirmGone(ctx context.Context) error {
	id, _ := strconv.ParseInt(op.spec.ID, 10, 64)
	if id <= 0 {
		return nil
	}
	_, _, err := op.api.LoadBalancer.Update(ctx, &hcloud.LoadBalancer{ID: id}, hcloud.LoadBalancerUpdateOpts{})
	switch {
	case hcloud.IsError(err, hcloud.ErrorCodeNotFound):
		return nil
	case err == nil:
		op.balancers.Expire()
		return providers.Working(time.Second, "the balancer is still there; reading it again")
	}
	return explain(err, "confirm that the balancer is gone")
}

func (op *operation) deleteBalancer(ctx context.Context) error {
	if op.lb.protected {
		return providers.NeedsUser(reasonProtected, "balancer %q has delete protection; turn it off in Hetzner's console", op.lb.name)
	}
	if op.spec.Retiring {
		if recent := time.Now().Add(-tagAge); op.spec.Since.Before(recent) {
			op.spec.Since = recent
		}
		if err := op.readPrimaryIPs(ctx); err != nil {
			return err
		}
		if hold := op.hold(); hold != "" {
			return providers.NeedsUser(reasonAutoDelete, "%s", hold)
		}
	}
	if op.lb.labels[certificateLabel] != "" {
		if err := op.deleteCertificates(ctx); err != nil {
			return err
		}
	}
	return op.act(ctx, deletion, func() (*hcloud.Action, *hcloud.Response, error) {
		result, resp, err := op.api.LoadBalancer.DeleteWithResult(ctx, op.lb.ref())
		return result.Action, resp, err
	})
}
