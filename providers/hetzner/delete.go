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

func (p *pass) delete(ctx context.Context) error {
	last, resumed := p.actions.of(p.spec.Owner)
	since, err := p.resume(ctx)
	if err != nil {
		// A creation that never ends must not keep its balancer from being deleted.
		if !last.is(creation) || time.Since(last.began) < patience {
			return err
		}
		p.actions.forget(p.spec.Owner)
	}
	deleted, only := resumed && last.is(deletion), p.spec.ID
	if deleted && idText(last.balancer) == p.spec.ID {
		p.spec.ID = ""
	}
	for {
		if err := p.findDoomed(ctx, since, deleted); err != nil {
			return err
		}
		if p.lb == nil {
			break
		}
		if id := idText(p.lb.id); only != "" && id != only {
			return providers.Replaced(id)
		}
		if err := p.deleteBalancer(ctx); err != nil {
			return err
		}
		deleted, p.spec.ID = true, ""
	}
	if p.unsure.has(p.spec.Owner.Key()) {
		p.balancers.Expire()
		return errUnsure
	}
	if deleted {
		return nil
	}
	return p.deleteCertificates(ctx) // Someone else may have deleted the balancer.
}

// findDoomed counts a foreign balancer as none.
func (p *pass) findDoomed(ctx context.Context, since time.Time, deleted bool) error {
	if deleted {
		since = time.Time{} // Only a second balancer with the same tags is left to look for.
	}
	refusal, err := p.find(ctx, since)
	switch {
	case err != nil:
		return err
	case refusal != nil && providers.AsError(refusal).Reason == providers.ReasonOtherInstall:
		return refusal
	case refusal == nil && p.lb == nil:
		return p.confirmGone(ctx)
	}
	return nil
}

// confirmGone follows a 404 for the stored id. A token that has lost its access
// may read the same, but is forbidden to write. The write changes nothing, since
// the balancer's tags are unknown.
func (p *pass) confirmGone(ctx context.Context) error {
	id, _ := strconv.ParseInt(p.spec.ID, 10, 64)
	if id <= 0 {
		return nil
	}
	_, _, err := p.api.LoadBalancer.Update(ctx, &hcloud.LoadBalancer{ID: id}, hcloud.LoadBalancerUpdateOpts{})
	switch {
	case hcloud.IsError(err, hcloud.ErrorCodeNotFound):
		return nil
	case err == nil:
		p.balancers.Expire()
		return providers.Working(time.Second, "the balancer is still there; reading it again")
	}
	return explain(err, "confirm that the balancer is gone")
}

func (p *pass) deleteBalancer(ctx context.Context) error {
	if p.lb.protected {
		return providers.NeedsUser(reasonProtected, "balancer %q has delete protection; turn it off in Hetzner's console", p.lb.name)
	}
	if p.spec.Retiring {
		if recent := time.Now().Add(-tagAge); p.spec.Since.Before(recent) {
			p.spec.Since = recent
		}
		if err := p.readPrimaryIPs(ctx); err != nil {
			return err
		}
		if hold := p.hold(); hold != "" {
			return providers.NeedsUser(reasonAutoDelete, "%s", hold)
		}
	}
	if p.lb.labels[certificateLabel] != "" {
		if err := p.deleteCertificates(ctx); err != nil {
			return err
		}
	}
	return p.act(ctx, deletion, func() (*hcloud.Action, *hcloud.Response, error) {
		result, resp, err := p.api.LoadBalancer.DeleteWithResult(ctx, p.lb.ref())
		return result.Action, resp, err
	})
}
