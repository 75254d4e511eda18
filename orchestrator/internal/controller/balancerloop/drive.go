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

// drive reconciles a balancer that is not being deleted. It calls the cloud only if the
// desired state has changed or a check is due.
func (r *reconciliation) drive(ctx context.Context) time.Duration {
	svc, err := r.View.Service(ctx, cluster.ServiceOf(r.rb))
	if err != nil {
		return r.recordResult(err)
	}
	if svc == nil || svc.DeletionTimestamp != nil || !r.View.Catalog.Claims(svc) {
		// The Service loop decides whether the balancer is deleted, frozen or orphaned.
		return 0
	}
	account, err := r.accounts.Usable(r.rb.Spec.Account, r.rb.Namespace)
	if err != nil {
		r.reportAccountError(err)
		return 0
	}
	session := r.pool.Session(account.Name)
	if session == nil {
		return 0
	}
	state := session.State(r.rb.Spec.Region)
	if !state.Usable {
		r.reportAccountError(state.Err)
		return 0
	}
	if r.admit(account) {
		return r.syncCloud(ctx, svc, account, session, state)
	}
	wait := editPollInterval
	if r.observed.ID != "" {
		// The edit has to wait, but the targets are still kept current.
		wait = min(wait, cmp.Or(r.syncCloud(ctx, svc, account, session, state), wait))
	}
	if r.backoff == nil {
		r.setReady(metav1.ConditionFalse, editWaitingProblem(account, r.rb.Namespace))
	}
	return wait
}

// syncCloud brings the balancer to the admitted settings and the present targets.
func (r *reconciliation) syncCloud(
	ctx context.Context, svc *corev1.Service, account *accounts.Account, session *sessions.Session,
	state sessions.State,
) time.Duration {
	d, err := r.desiredState(ctx, svc, account, session)
	if err != nil {
		r.last = nil
		return r.recordResult(err)
	}
	if wait := r.awaitDecision(d); wait > 0 {
		return wait
	}
	since, wait := r.scheduleCall(d, state)
	if since.IsZero() {
		r.refreshReady(state)
		return wait
	}
	d.spec.Since, d.spec.Routine, d.spec.WatchHealth = since, r.settled, r.watchesHealth()

	r.calledAt = time.Now()
	outcome, err := r.ensure(r.edit.Charge(ctx), svc, d)
	return r.recordCall(d, state, outcome, err)
}

// recordCall takes the result of a call for d, and returns when to look again.
func (r *reconciliation) recordCall(
	d *desired, state sessions.State, outcome providers.Outcome, err error,
) (wait time.Duration) {
	switch {
	case err == nil:
		r.recordResult(nil)
		wait = r.recordConverged(d, outcome)
		r.settled, r.checkedAt = wait == 0, time.Now()
	case r.resyncWaits(err):
		wait = r.retryDelay(providers.AsError(err))
	default:
		wait, r.settled = r.recordResult(err), false
	}
	r.endEdit(err, wait)
	if err == nil {
		if wait = r.followUp(outcome, wait); r.refreshes && r.settled && state.Err != nil {
			// A call that only refreshes the addresses does not show that the API works.
			r.reportAccountError(state.Err)
		}
	}
	if r.due = (time.Time{}); wait > 0 {
		r.due = time.Now().Add(wait)
	}
	return wait
}

// resyncWaits reports whether err only says that a resync must wait for requests. Many balancers share one budget, so
// that is no fault unless it lasts. The first call after a restart counts as a resync if the balancer was ready.
func (r *reconciliation) resyncWaits(err error) bool {
	resync, since := r.settled, r.checkedAt
	if since.IsZero() {
		ready := meta.FindStatusCondition(r.observed.Conditions, v1alpha1.ConditionReady)
		resync = ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == r.rb.Generation
		since = r.started
	}
	return resync && providers.AsError(err).Kind == providers.KindThrottled &&
		time.Since(since) < r.Resync+maxResyncDelay
}

// refreshReady updates the Ready condition after an edit that needs no cloud call, such as
// a new TTL or the undoing of an edit that was waiting.
func (r *reconciliation) refreshReady(state sessions.State) {
	switch ready := meta.FindStatusCondition(r.observed.Conditions, v1alpha1.ConditionReady); {
	case ready == nil:
	case ready.Reason == reasonEditsWaiting && r.admitted.matches(&r.rb.Spec) && r.converged && state.Err == nil:
		r.setReady(metav1.ConditionTrue, inSync)
	default:
		ready.ObservedGeneration = r.rb.Generation
	}
}

// scheduleCall decides whether to call the driver now. If so, since is the start time of
// the oldest listing that the driver may use. If not, since is zero and wait is when to
// check again.
func (r *reconciliation) scheduleCall(d *desired, state sessions.State) (since time.Time, wait time.Duration) {
	now := time.Now()
	if next := d.given(); !next.same(r.last, r.keptStandby) {
		first := r.last == nil
		r.last, r.changedAt, r.converged, r.settled, r.backoff = next, now, false, false, nil
		if first && r.rb.Status.ID != "" && !state.ListedAt.IsZero() {
			// After a restart all balancers share the first listing.
			return state.ListedAt, 0
		}
		return now.Add(-maxListingAge), 0
	}
	switch {
	case state.Err != nil && r.converged && !r.refreshes:
		// The account's listing fails. A call for each balancer would spend the request
		// budget on the same error. Addresses that change must still be followed.
		r.reportAccountError(state.Err)
		r.calledAt, r.due = time.Time{}, time.Time{}
	case !r.due.IsZero() && !now.Before(r.due):
		if r.settled && !state.ListedAt.IsZero() {
			return state.ListedAt, 0 // A resync that had to wait still shares the listing.
		}
		return now.Add(-max(maxListingAge, now.Sub(r.calledAt)/2)), 0
	case r.calledAt.Before(state.ListedAt) && (r.converged || r.due.IsZero()):
		return state.ListedAt, 0
	case !r.due.IsZero():
		wait = r.due.Sub(now)
	}
	return time.Time{}, wait
}

// recordConverged records that the cloud matches, and returns when to look again.
func (r *reconciliation) recordConverged(d *desired, outcome providers.Outcome) time.Duration {
	r.converged = true
	if outcome.HealthUnknown {
		outcome.Healthy = int(r.observed.HealthyTargets)
	}
	// Stay on the bridge's nodePorts until the nodes without Pods have been removed.
	leaving := !d.bridged && outcome.Standby > 0 && len(d.spec.Targets) > 0
	if d.bridged != r.observed.Bridged && !leaving {
		r.observed.Bridged = d.bridged
		return time.Millisecond
	}
	if age := time.Since(r.changedAt); d.gated && outcome.Healthy < outcome.Targets && age < healthPollLimit {
		return min(max(age/5, time.Second), firstChecksDelay)
	}
	return r.healthPoll(outcome, d.hasPods && !d.noReadyPods)
}

// tooWide reports whether the balancer may still admit clients that the Service now keeps out.
func (r *reconciliation) tooWide() bool {
	return r.observed.Applied != nil && settings.Narrower(r.admitted.settings.Access, *r.observed.Applied)
}

func (r *reconciliation) ensure(ctx context.Context, svc *corev1.Service, d *desired) (providers.Outcome, error) {
	spec := d.spec
	spec.KeepClosed = r.observed.Closed && r.tooWide()
	var outcome providers.Outcome
	warnings, err := r.prepare(ctx, svc, d, &spec)
	if err == nil {
		outcome, err = r.call(ctx, d.session, spec)
		r.observe(d, spec, outcome, warnings, err)
		r.reportDrift(svc, outcome)
	}

	stillClosed := spec.KeepClosed && outcome.ID != "" && outcome.Targets == 0
	if e := providers.AsError(err); e != nil && e.Kind == providers.KindNeedsUser && r.tooWide() && !stillClosed {
		// The cloud cannot restrict access as asked, so close the balancer to everyone.
		r.observed.Closed = true
		spec.Mode = providers.Close
		_, closeErr := r.call(ctx, d.session, spec)
		if closeErr == nil {
			r.observed.HealthyTargets, r.observed.TotalTargets = 0, 0
		} else if providers.AsError(closeErr).Kind != providers.KindNeedsUser {
			return outcome, closeErr
		}
	}
	return outcome, err
}

// call runs Ensure and keeps the session's inventory current.
func (r *reconciliation) call(
	ctx context.Context, session *sessions.Session, spec providers.Spec,
) (outcome providers.Outcome, err error) {
	spec.ID = r.observed.ID
	err = session.Call(ctx, func(ctx context.Context) (err error) {
		outcome, err = session.Driver.Ensure(ctx, spec)
		return err
	})
	e := providers.AsError(err)
	switch {
	case e == nil:
		session.Record(spec.Owner, outcome.Balancer)
	case e.Kind == providers.KindNeedsUser && outcome.ID == "":
		session.CancelAdmission(spec.Owner)
	case e.Kind == providers.KindRetry && spec.Mode == providers.Serve:
		// The failed call may have sent a create. That is true for a running balancer too,
		// which can get new resources such as a firewall.
		r.pendingCreateUntil, r.pendingCreateOf = time.Now().Add(r.Timeout), r.rb.Generation
	}
	if len(outcome.Changes) > 0 {
		r.log().Info("changed the balancer", "id", outcome.ID, "changes", outcome.Changes)
	}
	return outcome, err
}

// reportDrift reports cloud writes that no change in the cluster caused.
func (r *reconciliation) reportDrift(svc *corev1.Service, outcome providers.Outcome) {
	if len(outcome.Changes) > outcome.Deferred && r.converged {
		if !r.keptStandby && !r.settling {
			metrics.DriftRepairs.WithLabelValues(r.rb.Spec.Provider).Inc()
			r.event(svc, corev1.EventTypeWarning, "DriftRepaired",
				"the balancer had been changed in the cloud: "+strings.Join(outcome.Changes, ", "))
		}
		r.converged, r.settled, r.changedAt = false, false, time.Now()
	}
	// A call that failed early reports no targets, so keep the earlier values.
	noTargetCount := outcome.Targets == 0
	r.keptStandby = outcome.Standby > 0 || r.keptStandby && noTargetCount
	r.settling = outcome.Settling || r.settling && noTargetCount
}
