package balancerloop

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// drive brings the cloud balancer to what the cluster asks now, if that has
// changed or it is time to look.
func (p *pass) drive(ctx context.Context) time.Duration {
	svc, err := p.View.Service(ctx, cluster.ServiceOf(p.rb))
	if err != nil {
		return p.conclude(err)
	}
	if svc == nil || svc.DeletionTimestamp != nil || !p.View.Catalog.Claims(svc) {
		// The Service loop says whether it is deleted, frozen or an orphan.
		return 0
	}
	account, err := p.accounts.Usable(p.rb.Spec.Account, p.rb.Namespace)
	if err != nil {
		p.blocked(err)
		return 0
	}
	session := p.pool.Session(account.Name)
	if session == nil {
		return 0
	}
	state := session.State(p.rb.Spec.Region)
	if !state.Usable {
		p.blocked(state.Trouble)
		return 0
	}
	if p.admit(account) {
		return p.follow(ctx, svc, account, session, state)
	}
	wait := whileWaiting
	if p.observed.ID != "" {
		// The targets follow all the same.
		wait = min(wait, cmp.Or(p.follow(ctx, svc, account, session, state), wait))
	}
	if p.backoff == nil {
		p.setReady(metav1.ConditionFalse, waiting(account, p.rb.Namespace))
	}
	return wait
}

// follow brings the balancer to the admitted settings and the present targets.
func (p *pass) follow(ctx context.Context, svc *corev1.Service, account *accounts.Account, session *sessions.Session, state sessions.State) time.Duration {
	w, err := p.wish(ctx, svc, account, session)
	if err != nil {
		p.last = nil
		return p.conclude(err)
	}
	if wait := p.awaitDecision(w); wait > 0 {
		return wait
	}
	since, wait := p.freshness(w, state)
	if since.IsZero() {
		p.restate(state)
		return wait
	}
	w.spec.Since = since

	p.calledAt = time.Now()
	outcome, err := p.ensure(p.edit.Charge(ctx), svc, w)
	wait = p.conclude(err)
	if err == nil {
		wait = p.settle(w, outcome)
	}
	p.endEdit(err, wait)
	if p.due = (time.Time{}); wait > 0 {
		p.due = time.Now().Add(wait)
	}
	return wait
}

// restate keeps the Ready condition current after an edit that needs no call,
// such as one of the TTL, or one that undoes an edit that was waiting.
func (p *pass) restate(state sessions.State) {
	switch ready := meta.FindStatusCondition(p.observed.Conditions, v1alpha1.ConditionReady); {
	case ready == nil:
	case ready.Reason == reasonEditsWaiting && p.admitted.matches(&p.rb.Spec) && p.converged && state.Trouble == nil:
		p.setReady(metav1.ConditionTrue, inSync)
	default:
		ready.ObservedGeneration = p.rb.Generation
	}
}

// freshness returns how fresh a listing the driver needs, or the zero time and
// how long to wait if the driver need not be called now.
func (p *pass) freshness(w *wish, state sessions.State) (since time.Time, wait time.Duration) {
	now := time.Now()
	if !w.same(p.last, p.keptStandby) {
		first := p.last == nil
		p.last, p.changedAt, p.converged, p.backoff = w, now, false, nil
		if first && p.rb.Status.ID != "" && !state.ListedAt.IsZero() {
			// After a restart all balancers share the first listing.
			return state.ListedAt, 0
		}
		return now.Add(-shared), 0
	}
	switch {
	case state.Trouble != nil && p.converged:
		// Calls for each balancer would only spend the budget on the same error.
		p.blocked(state.Trouble)
		p.calledAt, p.due = time.Time{}, time.Time{}
	case !p.due.IsZero() && !now.Before(p.due):
		return now.Add(-max(shared, now.Sub(p.calledAt)/2)), 0
	case p.calledAt.Before(state.ListedAt) && (p.converged || p.due.IsZero()):
		return state.ListedAt, 0
	case !p.due.IsZero():
		wait = p.due.Sub(now)
	}
	return time.Time{}, wait
}

// settle records that the cloud matches, and returns when to look again.
func (p *pass) settle(w *wish, outcome providers.Outcome) time.Duration {
	p.converged = true
	// The bridge's way out ends only when the nodes without Pods are gone.
	leaving := !w.bridged && outcome.Standby > 0 && len(w.spec.Targets) > 0
	if w.bridged != p.observed.Bridged && !leaving {
		p.observed.Bridged = w.bridged
		return time.Millisecond
	}
	return p.healthPoll(outcome, w.pods && !w.doomed)
}

func (p *pass) ensure(ctx context.Context, svc *corev1.Service, w *wish) (providers.Outcome, error) {
	tooWide := func() bool {
		return p.observed.Applied != nil && settings.Narrower(w.admitted.settings.Access, *p.observed.Applied)
	}
	spec := w.spec
	spec.KeepClosed = p.observed.Closed && tooWide()
	var outcome providers.Outcome
	notes, err := p.prepare(ctx, svc, w, &spec)
	if err == nil {
		outcome, err = p.call(ctx, w.session, spec)
		p.observe(w, spec, outcome, notes, err)
		p.noteChanges(svc, outcome)
	}

	stillClosed := spec.KeepClosed && outcome.ID != "" && outcome.Targets == 0
	if e := providers.AsError(err); e != nil && e.Kind == providers.KindNeedsUser && tooWide() && !stillClosed {
		// The cloud cannot restrict access as asked, so no one gets in.
		p.observed.Closed = true
		spec.Mode = providers.Close
		if _, closing := p.call(ctx, w.session, spec); closing != nil && providers.AsError(closing).Kind != providers.KindNeedsUser {
			return outcome, closing
		}
	}
	return outcome, err
}

// call runs Ensure and keeps the session's inventory current.
func (p *pass) call(ctx context.Context, session *sessions.Session, spec providers.Spec) (outcome providers.Outcome, err error) {
	spec.ID = p.observed.ID
	err = session.Call(ctx, func(ctx context.Context) (err error) {
		outcome, err = session.Driver.Ensure(ctx, spec)
		return err
	})
	e := providers.AsError(err)
	switch {
	case e == nil:
		session.Saw(spec.Owner, outcome.Balancer)
	case e.Kind == providers.KindNeedsUser && outcome.ID == "":
		session.Dismiss(spec.Owner)
	case e.Kind == providers.KindRetry && spec.Mode == providers.Serve:
		// A running balancer gets new parts too, such as a firewall.
		p.unsureUntil = time.Now().Add(p.Timeout)
	}
	if len(outcome.Changes) > 0 {
		p.log().Info("changed the balancer", "id", outcome.ID, "changes", outcome.Changes)
	}
	return outcome, err
}

// noteChanges reports writes that nothing in the cluster asked for.
func (p *pass) noteChanges(svc *corev1.Service, outcome providers.Outcome) {
	if len(outcome.Changes) > outcome.Deferred && p.converged {
		if !p.keptStandby && !p.settling {
			metrics.DriftRepairs.WithLabelValues(p.rb.Spec.Provider).Inc()
			p.event(svc, corev1.EventTypeWarning, "DriftRepaired", "the balancer had been changed in the cloud: "+strings.Join(outcome.Changes, ", "))
		}
		p.converged, p.changedAt = false, time.Now()
	}
	// A call that failed early has counted nothing.
	blind := outcome.Targets == 0
	p.keptStandby, p.settling = outcome.Standby > 0 || p.keptStandby && blind, outcome.Settling || p.settling && blind
}
