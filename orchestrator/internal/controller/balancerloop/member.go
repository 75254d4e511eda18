package balancerloop

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// member is one RegionalBalancer in a run for its group.
type member struct {
	*reconciliation
	// tag is its key in the roster.
	tag   string
	again time.Duration

	// svc and desired are nil if the Service is gone. Its ports are then closed, since its nodePorts are free.
	svc     *corev1.Service
	desired *desired
	// frozen is set where a balancer of its own would be left as it is. Its ports stay in each call for the others.
	frozen    bool
	editWaits bool

	// spec is what it adds to the call, if served is set. fault is why it could not be prepared, or is left out.
	spec     providers.Spec
	served   bool
	warnings []providers.Problem
	fault    error

	outcome providers.Outcome
	err     error
}

func (m *member) leaving() bool { return m.rb.Status.Phase == v1alpha1.Deleting }

// open reports whether the member wants its ports served.
func (m *member) open() bool { return m.desired != nil && m.desired.spec.Mode == providers.Serve }

// want works out the member's desired state.
func (m *member) want(ctx context.Context, account *accounts.Account, session *sessions.Session) (err error) {
	m.svc, err = m.View.Service(ctx, cluster.ServiceOf(m.rb))
	if m.frozen = true; err != nil {
		return err
	}
	if m.svc == nil {
		m.observed.HealthyTargets, m.observed.TotalTargets, m.observed.MonthlyPrice = 0, 0, nil
		return nil
	}
	_, forbidden := m.accounts.Usable(account.Name, m.rb.Namespace)
	m.reportAccountError(forbidden)
	m.frozen = forbidden != nil || m.svc.DeletionTimestamp != nil || !m.View.Catalog.Claims(m.svc)
	m.editWaits = !m.admit(account)
	m.desired, err = m.desiredState(ctx, m.svc, account, session)
	return err
}

// ready fills in spec, with the same checks as for a balancer of its own.
func (m *member) ready(ctx context.Context, since time.Time) {
	if m.desired == nil {
		return
	}
	m.spec, m.calledAt = m.desired.spec, time.Now()
	m.spec.Since, m.spec.KeepClosed = since, m.observed.Closed && m.tooWide()
	m.spec.WatchHealth = m.watchesHealth()
	if !m.frozen {
		m.warnings, m.fault = m.prepare(ctx, m.svc, m.desired, &m.spec)
	}
	m.spec.Owner, m.spec.Adopt = m.View.Catalog.Member(m.rb), nil
}

// prepared reports whether the member has passed the checks that allow a create.
func (m *member) prepared() bool { return m.open() && !m.frozen && m.fault == nil }

// take picks the member's part out of the result of a call in which it was number i.
func (m *member) take(whole providers.Outcome, err error, i int, last bool) {
	var own providers.MemberOutcome
	if i < len(whole.Members) {
		own = whole.Members[i]
	}
	m.outcome, m.err = own.Outcome, cmp.Or(m.fault, own.Err, err)
	o := &m.outcome
	o.Balancer, o.Holds, o.Refresh, o.Settling = whole.Balancer, whole.Holds, whole.Refresh, whole.Settling
	o.Changes, o.Deferred, o.Warnings = whole.Changes, whole.Deferred, slices.Concat(whole.Warnings, o.Warnings)
	o.AccessApplied = o.AccessApplied || err == nil && own.Err == nil
	if last {
		o.Hold = whole.Hold // Only the last member's retirement deletes the balancer.
	}
	m.observe(m.desired, m.spec, m.outcome, m.warnings, m.err)
}
