package balancerloop

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// remove deletes or preserves the cloud balancer, and then lets the
// RegionalBalancer go.
func (p *pass) remove(ctx context.Context) time.Duration {
	if !p.removing {
		// What the last wish was waiting for no longer matters, and whoever
		// waits for the delete is told at once what it is doing.
		p.removing, p.last, p.due, p.backoff = true, nil, time.Time{}, nil
		p.workingSince = time.Now().Add(-slow)
		p.edit.Settle()
	}
	if wait := time.Until(p.due); wait > 0 {
		return wait
	}
	// A namespace that has lost its right to the account may still clean up.
	account, session := p.accounts[p.rb.Spec.Account], p.pool.Session(p.rb.Spec.Account)
	state := sessions.State{Trouble: accounts.Missing(p.rb.Spec.Account)}
	if account != nil {
		if state.Trouble = nil; session != nil {
			state = session.State(p.rb.Spec.Region)
		}
	}
	var err error
	switch untouched := p.observed.Generation == 0; {
	case account != nil && account.Restoring:
		// The balancer may have been wanted again since the snapshot. It is found
		// by its tags if it still is, and reported as an orphan if not.
	case untouched && state.Trouble != nil:
		// Nothing was ever sent for it, so bad credentials hold nothing up.
	case untouched && p.rb.Status.DeleteReason == v1alpha1.Drained:
		// Whatever the cloud has under its tags has not drained.
	case !state.Usable:
		p.blocked(state.Trouble)
		return 0
	default:
		err = p.dispose(ctx, account, session)
	}
	if e := providers.AsError(err); e != nil && e.Reason == providers.ReasonReplaced {
		// It is this object's own if the object outlives the lookup, which the
		// next attempt checks first.
		p.observed.ID = e.Replacement
		return time.Millisecond
	}
	if left := time.Until(p.unsureUntil); err == nil && left > 0 {
		err = providers.Working(min(left+shared, 5*time.Second), "waiting in case a create whose reply was lost takes effect")
	}
	if err == nil {
		if err = p.View.Release(ctx, p.rb); err == nil {
			p.log().Info("released the balancer", "id", p.observed.ID, "reason", p.rb.Status.DeleteReason, "preserved", p.preserves())
			return 0
		}
	}
	wait := p.conclude(err)
	p.due = time.Now().Add(wait)
	return wait
}

// preserves is about the Service's going: a region that retires is deleted.
func (p *pass) preserves() bool {
	return p.rb.Spec.Preserve && p.rb.Status.DeleteReason != v1alpha1.Drained
}

func (p *pass) dispose(ctx context.Context, account *accounts.Account, session *sessions.Session) error {
	// The cache may be old. While this very object exists, no later Service of
	// the same name can have a balancer with these tags.
	switch live, err := p.View.Live(ctx, p.rb); {
	case apierrors.IsNotFound(err), err == nil && live.Status.Phase != v1alpha1.Deleting:
		return providers.Working(time.Second, "waiting for the cache to show what became of the RegionalBalancer")
	case err != nil:
		return providers.Retry(err, "reading the RegionalBalancer failed")
	}
	spec := settings.Spec(p.owner(), p.rb.Spec.Settings)
	spec.ID, spec.Since, spec.Adopt = p.observed.ID, time.Now().Add(-shared), nil
	if spec.Since.Before(p.unsureUntil) {
		spec.Since = time.Now()
	}
	generations, err := session.Generations(ctx, spec.Owner)
	if err != nil {
		return err
	}
	if p.observed.Applied == nil && slices.ContainsFunc(generations, func(b providers.Balancer) bool {
		return b.Preserved && b.Owner.Generation == spec.Owner.Generation
	}) {
		// An earlier Service preserved it, and this one never took it back.
		return nil
	}

	if p.preserves() {
		spec.Mode = providers.Preserve
		_, err = p.call(ctx, session, spec)
	} else {
		err = p.delete(ctx, account, session, spec)
	}
	if e := providers.AsError(err); e != nil && (e.Reason == providers.ReasonOtherInstall || e.Reason == providers.ReasonNotOwned) {
		// It is someone else's now, and no reason to hold the Service.
		return nil
	}
	return err
}

func (p *pass) delete(ctx context.Context, account *accounts.Account, session *sessions.Session, spec providers.Spec) (err error) {
	spec.Retiring = p.rb.Status.DeleteReason == v1alpha1.Drained
	if p.rb.Spec.ReleaseAddresses && !spec.Retiring && account.Grant(p.rb.Namespace).ReleaseAddresses {
		if spec.Reserved, err = p.releasable(ctx, account, session, spec); err != nil {
			return err
		}
		spec.Release = len(spec.Reserved) > 0
	}
	err = session.Call(ctx, func(ctx context.Context) error { return session.Driver.Delete(ctx, spec) })
	if err == nil {
		session.Saw(spec.Owner, providers.Balancer{})
	}
	return err
}

// releasable returns the held addresses that the Service lists and that are its own.
func (p *pass) releasable(ctx context.Context, account *accounts.Account, session *sessions.Session, spec providers.Spec) ([]providers.Reservation, error) {
	held, err := p.held(ctx, session, spec.Since)
	if err != nil {
		return nil, err
	}
	var own []providers.Reservation
	for _, r := range held {
		if !slices.ContainsFunc(spec.Addresses, func(a v1alpha1.AddressRequest) bool { return settings.Names(a.Value, settings.Held(r)) }) {
			continue
		}
		switch e := providers.AsError(p.claim(ctx, account, r)); {
		case e == nil:
			own = append(own, r)
		case e.Kind != providers.KindNeedsUser:
			return nil, e
		}
	}
	return own, nil
}
