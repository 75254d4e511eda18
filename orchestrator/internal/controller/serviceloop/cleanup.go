package serviceloop

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// cleanUp deletes the balancers of a Service that is being deleted or has changed its type,
// and then removes the Service's finalizer.
func (l *Loop) cleanUp(ctx context.Context, cached *corev1.Service, balancers []*v1alpha1.RegionalBalancer) error {
	// Read the Service from the API server. A new leader's cache may be older than what the
	// last leader acted on.
	svc, err := l.liveService(ctx, client.ObjectKeyFromObject(cached))
	if svc == nil || svc.UID != cached.UID {
		return err
	}
	reason := l.deleteReason(svc, balancers)
	if reason == "" {
		return nil
	}
	if len(balancers) == 0 {
		return l.release(ctx, svc)
	}

	// Clear the status's addresses first: Linode's own controller deletes the balancer that
	// it finds there, even a preserved one. After a change of type they belong to another
	// controller, so leave them. So do those of a balancer that is being handed back.
	if reason == v1alpha1.ServiceDeleted && !slices.ContainsFunc(balancers, decide.HandedBack) {
		svc, err = l.editStatus(ctx, svc, func(status *corev1.ServiceStatus) { status.LoadBalancer.Ingress = nil })
		if err != nil {
			return err
		}
	}
	s := l.View.World().Catalog.Read(svc)
	progress := statusSummary{
		notReady: []decide.Problem{{Problem: providers.Problemf(reasonDeleting, "the balancers are being deleted")}},
	}
	for _, rb := range slices.SortedFunc(slices.Values(balancers), byName) {
		if rb.Status.Phase == v1alpha1.Deleting {
			if problem, failed := l.failure(rb); failed {
				progress.failures = append(progress.failures, problem)
			}
			continue
		}
		// Copy preserve and release-addresses again, in case they were edited just before
		// the delete. A change of type often strips the annotations, so their absence then
		// means nothing.
		rb, err := l.View.Edit(ctx, rb, func(rb *v1alpha1.RegionalBalancer) {
			decide.Dispose(&rb.Spec, s, reason == v1alpha1.ServiceDeleted && !s.Faulty(rb.Spec.Provider))
		})
		if err == nil {
			err = l.markForDeletion(ctx, rb, reason)
		}
		if problem, refused := cluster.Refusal(err); refused {
			progress.failures = append(progress.failures, decide.Problem{Region: regionOf(rb.Spec), Problem: problem})
		} else if err != nil {
			return err
		}
	}
	return l.publish(ctx, svc, progress, func(*corev1.ServiceStatus) {})
}

func (l *Loop) markForDeletion(ctx context.Context, rb *v1alpha1.RegionalBalancer, reason v1alpha1.DeleteReason) error {
	if !controllerutil.ContainsFinalizer(rb, v1alpha1.Finalizer) && rb.DeletionTimestamp == nil {
		var err error
		addFinalizer := func(rb *v1alpha1.RegionalBalancer) { controllerutil.AddFinalizer(rb, v1alpha1.Finalizer) }
		if rb, err = l.View.Edit(ctx, rb, addFinalizer); err != nil {
			return err
		}
	}
	state := rb.Status.Lifecycle
	if state.Phase == v1alpha1.Draining && rb.Status.Hold == "" {
		// It was already retiring, so preserve and release-addresses do not apply.
		reason = v1alpha1.Drained
	}
	state.Phase, state.DeleteReason = v1alpha1.Deleting, reason
	_, err := l.View.SetLifecycle(ctx, rb, state)
	return err
}

// release removes spanlb's finalizer, conditions and annotation from a Service that has no
// balancer left.
func (l *Loop) release(ctx context.Context, svc *corev1.Service) error {
	if left, err := l.liveBalancers(ctx, svc); err != nil || len(left) > 0 {
		// The cache lacks some RegionalBalancers. Their watch events will requeue the Service.
		return err
	}
	key := client.ObjectKeyFromObject(svc)
	return l.View.Try(key, "the release of Service "+key.String(), func() error { return l.unmarkService(ctx, svc) })
}

func (l *Loop) liveBalancers(ctx context.Context, svc *corev1.Service) ([]v1alpha1.RegionalBalancer, error) {
	var list v1alpha1.RegionalBalancerList
	ofService := client.MatchingLabels{v1alpha1.ServiceLabel: svc.Name}
	err := l.View.Reader.List(ctx, &list, client.InNamespace(svc.Namespace), ofService)
	return list.Items, err
}

func (l *Loop) unmarkService(ctx context.Context, svc *corev1.Service) error {
	key := client.ObjectKeyFromObject(svc)
	companion, err := l.View.Bridge(ctx, key)
	if companion != nil {
		err = l.deleteBridge(ctx, companion)
	}
	if err != nil || !controllerutil.ContainsFinalizer(svc, v1alpha1.Finalizer) {
		return err
	}
	if svc, err = l.editStatus(ctx, svc, func(status *corev1.ServiceStatus) {
		for _, condition := range []string{v1alpha1.ServiceReady, v1alpha1.ServiceServing, v1alpha1.ServiceWarning} {
			meta.RemoveStatusCondition(&status.Conditions, condition)
		}
	}); err != nil {
		return err
	}
	l.forget(key)
	_, err = l.editService(ctx, svc, func(svc *corev1.Service) {
		controllerutil.RemoveFinalizer(svc, v1alpha1.Finalizer)
		delete(svc.Annotations, v1alpha1.HostnameAnnotation)
	})
	return err
}

// freeze leaves the balancers unchanged when spanlb no longer claims their Service. The
// cause is a changed flag or a removed opt-in, which may well be a mistake, so nothing is deleted.
func (l *Loop) freeze(ctx context.Context, svc *corev1.Service, balancers []*v1alpha1.RegionalBalancer) error {
	if len(balancers) == 0 {
		return l.release(ctx, svc)
	}
	if !controllerutil.ContainsFinalizer(svc, v1alpha1.Finalizer) {
		// After a hand-back, a late watch event can bring back any version of a RegionalBalancer that is gone.
		// Conditions written now would stay on the Service for ever.
		left, err := l.liveBalancers(ctx, svc)
		if err != nil || len(left) == 0 || slices.ContainsFunc(balancers, decide.HandedBack) {
			return err
		}
	}
	lost := providers.Problemf("ClaimLost",
		"spanlb no longer claims this Service, so its balancers are left as they are; "+
			"restore spanlb.dev/migrate, --default-implementation or --load-balancer-class, "+
			"leave with spanlb.dev/hand-back, or delete the Service")
	return l.reportBlocked(ctx, svc, lost)
}

// withoutService handles RegionalBalancers whose Service is gone because its finalizer was
// removed. A missing Service is not enough to delete them, as a restore may still bring it
// back. They are deleted only when the garbage collector deletes them, which shows that the
// Service was deleted.
func (l *Loop) withoutService(
	ctx context.Context, key types.NamespacedName, balancers []*v1alpha1.RegionalBalancer,
) error {
	l.forget(key)
	if len(balancers) == 0 {
		return nil
	}
	if svc, err := l.liveService(ctx, key); err != nil || l.manages(svc, balancers) {
		return err
	}
	for _, rb := range balancers {
		var err error
		switch {
		case rb.Status.Phase == v1alpha1.Deleting:
		case rb.DeletionTimestamp == nil:
			l.Events.Eventf(rb, nil, corev1.EventTypeWarning, "Orphaned", "Reconcile",
				"its Service is gone; `spanlb gc` lists and deletes such balancers")
		case ownerUID(rb) != "" && rb.Spec.Install == l.View.Install:
			err = l.markForDeletion(ctx, rb, v1alpha1.ServiceDeleted)
		default:
			// The cloud balancer stays, and is reported as an orphan.
			err = l.View.Release(ctx, rb)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Loop) liveService(ctx context.Context, key types.NamespacedName) (*corev1.Service, error) {
	var svc corev1.Service
	if err := l.View.Reader.Get(ctx, key, &svc); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &svc, nil
}

// upToDate reports whether the cloud matches the present spec.
func upToDate(rb *v1alpha1.RegionalBalancer) bool {
	ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == rb.Generation
}
