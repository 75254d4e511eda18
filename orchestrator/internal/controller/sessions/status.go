package sessions

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/claims"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const maxOrphansNamed = 50

func (p *Pool) keepFinalizer(ctx context.Context, account *v1alpha1.CloudAccount) error {
	before := account.DeepCopy()
	changed := false
	if len(p.View.Balancers.OfAccount(account.Name)) == 0 {
		changed = controllerutil.RemoveFinalizer(account, v1alpha1.Finalizer)
	} else if account.DeletionTimestamp == nil {
		changed = controllerutil.AddFinalizer(account, v1alpha1.Finalizer)
	}
	if !changed {
		return nil
	}
	return p.View.Client.Patch(ctx, account, cluster.IfUnchanged(before))
}

func (p *Pool) report(ctx context.Context, account *v1alpha1.CloudAccount, s *Session) error {
	before := account.DeepCopy()
	status := &account.Status
	verified, found, lastErr := s.summary()
	if !verified && lastErr == nil {
		// The first check is still running. Keep the stored status until it ends.
		return nil
	}
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Verified",
		Message: "the credentials work", ObservedGeneration: account.Generation,
	}
	up := 1.0
	if e := providers.AsError(lastErr); e != nil {
		ready.Status, ready.Reason, ready.Message, up = metav1.ConditionFalse, e.Reason, escape.Text(e.Message), 0
	}
	metrics.AccountReady.WithLabelValues(account.Name).Set(up)
	failed := meta.SetStatusCondition(&status.Conditions, ready) && lastErr != nil
	if verified {
		status.Fingerprint, status.Identity = s.fingerprint, s.standing.Identity
	}
	if lastErr == nil {
		orphans, err := p.orphans(ctx, found)
		if err != nil {
			return err
		}
		status.OrphanCount, status.Orphans = int32(len(orphans)), orphans[:min(len(orphans), maxOrphansNamed)]
		metrics.Orphans.WithLabelValues(account.Name).Set(float64(len(orphans)))
	}
	var err error
	status.AddressClaims, err = claims.Prune(ctx, p.View, status.AddressClaims)
	if err != nil || equality.Semantic.DeepEqual(before.Status, *status) {
		return err
	}
	if err := p.View.Client.Status().Patch(ctx, account, cluster.IfUnchanged(before)); err != nil {
		return err
	}
	if failed {
		p.Events.Eventf(account, nil, corev1.EventTypeWarning, ready.Reason, "Check", "%s", ready.Message)
	}
	if status.OrphanCount > before.Status.OrphanCount {
		p.Events.Eventf(account, nil, corev1.EventTypeWarning, "Orphans", "List",
			"balancers with no Service: %s; `spanlb gc` lists and deletes them", decide.Some(status.Orphans))
	}
	return nil
}

// summary returns the state for the CloudAccount's status. If one listing covers the whole
// account, verified stays false until that listing has succeeded.
func (s *Session) summary() (verified bool, found []providers.Balancer, lastErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.verified {
		return false, nil, s.lastErr
	}
	for _, region := range slices.Sorted(maps.Keys(s.scopes)) {
		// Being throttled does not mean that the credentials are bad.
		if e := providers.AsError(s.scopes[region].lastErr); e != nil && e.Kind != providers.KindThrottled {
			return true, nil, e
		}
	}
	return len(s.standing.Regions) > 0 || !s.scope("").listedAt.IsZero(), s.balancers(), nil
}

// orphans names this install's balancers whose Service is gone.
func (p *Pool) orphans(ctx context.Context, found []providers.Balancer) ([]string, error) {
	inUse, exists := make(map[providers.Owner]bool, len(found)), map[types.NamespacedName]bool{}
	for _, b := range found {
		inUse[b.Owner.Key()] = false
	}
	// Two accounts may reach one project, so the RegionalBalancers of all count.
	for _, rb := range p.View.Balancers.OfAccount("") {
		owner, key := p.View.Catalog.Owner(rb).Key(), cluster.ServiceOf(rb)
		if _, listed := inUse[owner]; !listed {
			continue
		}
		if !exists[key] {
			svc, err := p.View.Service(ctx, key)
			if err != nil {
				return nil, err
			}
			exists[key] = svc != nil
		}
		if exists[key] || rb.Status.Phase == v1alpha1.Deleting {
			inUse[owner] = true
		}
	}
	var names []string
	for _, b := range found {
		if !b.Preserved && p.owns(b.Owner) && !inUse[b.Owner.Key()] {
			name := fmt.Sprintf("%s/%s in %s (%s)", b.Owner.Namespace, b.Owner.Service, b.Owner.Region, b.ID)
			names = append(names, escape.Text(name))
		}
	}
	slices.Sort(names)
	return names, nil
}
