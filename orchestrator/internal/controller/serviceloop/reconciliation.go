package serviceloop

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/groups"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// reconciliation is one run for one claimed Service.
type reconciliation struct {
	*Loop
	decide.Decision
	svc      *corev1.Service
	settings *settings.Service
	world    decide.World
	pods     map[string]placement.Pods
	// hasCompanion is whether the bridge's Service exists, and bridged whether
	// the bridge is also switched on.
	hasCompanion, bridged bool
	// again is how soon to requeue if nothing changes, or zero for never.
	again time.Duration
}

func (l *Loop) serve(
	ctx context.Context, svc *corev1.Service, balancers []*v1alpha1.RegionalBalancer,
) (time.Duration, error) {
	endpoints, err := l.View.Slices(ctx, client.ObjectKeyFromObject(svc))
	if err != nil {
		return 0, err
	}
	world := l.View.World()
	r := &reconciliation{Loop: l, svc: svc, settings: world.Catalog.Read(svc), world: world, pods: endpoints.Pods()}
	if released, err := r.decideAndApply(ctx, balancers); released || err != nil {
		return 0, err
	}
	r.syncBridge(ctx)
	if err := r.step(ctx); err != nil {
		return 0, err
	}
	if r.HandingBack {
		return r.again, r.handBack(ctx)
	}
	if err := r.finishAdoption(ctx); err != nil {
		return 0, err
	}
	return r.again, r.report(ctx)
}

// decideAndApply writes the RegionalBalancers' specs, or releases a Service that has been handed back. Services that
// compete for a budget or for a group's ports take turns, so that each sees what the one before has taken.
func (r *reconciliation) decideAndApply(
	ctx context.Context, balancers []*v1alpha1.RegionalBalancer,
) (released bool, _ error) {
	if len(r.settings.Budgets) > 0 {
		r.budgets.LockKey(r.svc.Namespace)
		defer func() { _ = r.budgets.UnlockKey(r.svc.Namespace) }() // It never fails.
	}
	// These are the groups that it is in. It gets no seat in another until the balancer loop gives it one.
	var names []string
	for _, rb := range balancers {
		if rb.Spec.Share != nil {
			names = append(names, rb.Spec.Share.Group)
		}
	}
	if len(names) > 0 {
		defer r.View.LockGroups(names...)()
		balancers = r.View.Balancers.OfService(client.ObjectKeyFromObject(r.svc)) // One may have got a seat meanwhile.
	}
	r.Decision = r.world.Decide(r.settings, r.pods, balancers)
	if r.HandingBack && len(balancers) == 0 {
		return true, r.release(ctx, r.svc)
	}
	for _, p := range slices.Concat(r.Problems, r.Warnings) {
		if wait, contested := askAgain[p.Reason]; contested {
			r.requeueIn(wait)
		}
	}
	if slices.ContainsFunc(r.Balancers, r.listsUnheldPort) {
		r.requeueIn(askAgain[groups.ReasonPortTaken])
	}
	if err := r.markService(ctx); err != nil {
		return false, err
	}
	return false, r.apply(ctx)
}

// listsUnheldPort reports whether the Service has a port that another member of a shared balancer may take at any time.
// At a passthrough address, that closes this member.
func (r *reconciliation) listsUnheldPort(b decide.Desired) bool {
	unheld := func(p v1alpha1.Port) bool { return !slices.ContainsFunc(b.Spec.Settings.Ports, groups.SamePort(p)) }
	return b.Spec.Share != nil && b.Existing != nil && slices.ContainsFunc(b.Existing.Status.Addresses, isVIP) &&
		slices.ContainsFunc(r.settings.Common.Ports, unheld)
}

// askAgain has the refusals that end when another Service changes, which wakes only that one. Asking costs no request.
var askAgain = map[string]time.Duration{
	groups.ReasonPortTaken: 2 * time.Second, groups.ReasonSharedSetting: 2 * time.Second,
	groups.ReasonFull: 10 * time.Second, decide.ReasonOverBudget: 10 * time.Second,
}

// markService adds the finalizer and the hostname annotation to the Service. Until the
// finalizer is there, no new balancer is created. Existing ones are still reconciled.
func (r *reconciliation) markService(ctx context.Context) error {
	key := client.ObjectKeyFromObject(r.svc)
	was, name := r.svc.Annotations[v1alpha1.HostnameAnnotation], r.settings.Hostname
	err := r.View.Try(key, "the finalizer and the name of Service "+key.String(), func() (err error) {
		r.svc, err = r.editService(ctx, r.svc, func(svc *corev1.Service) {
			controllerutil.AddFinalizer(svc, v1alpha1.Finalizer)
			if delete(svc.Annotations, v1alpha1.HostnameAnnotation); name != "" {
				metav1.SetMetaDataAnnotation(&svc.ObjectMeta, v1alpha1.HostnameAnnotation, name)
			}
		})
		return err
	})
	if err == nil && was != "" && was != name {
		r.Events.Eventf(r.svc, nil, corev1.EventTypeWarning, "NameChanged", "Reconcile",
			"the Service no longer has the name %s; its name is now %q", was, name)
	}
	if !controllerutil.ContainsFinalizer(r.svc, v1alpha1.Finalizer) {
		r.dropMissing()
	}
	return r.recordRefusal(regions.Region{}, err)
}

// recordRefusal turns a refused write into a problem of the Service, so that the
// reconciliation continues. It returns any other error.
func (r *reconciliation) recordRefusal(region regions.Region, err error) error {
	problem, refused := cluster.Refusal(err)
	if !refused {
		return err
	}
	r.Problems = append(r.Problems, decide.Problem{Region: region, Problem: problem})
	return nil
}

func (r *reconciliation) dropMissing() {
	r.Balancers = slices.DeleteFunc(r.Balancers, func(b decide.Desired) bool { return b.Existing == nil })
}

// apply creates or updates the RegionalBalancers, and drops from the decision those that
// could not be created.
func (r *reconciliation) apply(ctx context.Context) error {
	for i := range r.Balancers {
		b := &r.Balancers[i]
		mutate := func(rb *v1alpha1.RegionalBalancer) {
			metav1.SetMetaDataLabel(&rb.ObjectMeta, v1alpha1.ServiceLabel, r.svc.Name)
			metav1.SetMetaDataLabel(&rb.ObjectMeta, v1alpha1.ClusterLabel, r.View.Catalog.Cluster)
			rb.OwnerReferences = ownedBy(r.svc)
			if rb.DeletionTimestamp == nil {
				controllerutil.AddFinalizer(rb, v1alpha1.Finalizer)
			}
			// Once deletion has begun, the spec that controls it must not change.
			if rb.Status.Phase != v1alpha1.Deleting {
				rb.Spec = *b.Spec.DeepCopy()
			}
		}
		var err error
		if b.Existing != nil {
			b.Existing, err = r.View.Edit(ctx, b.Existing, mutate)
		} else {
			rb := &v1alpha1.RegionalBalancer{ObjectMeta: metav1.ObjectMeta{Namespace: r.svc.Namespace, Name: b.Name}}
			mutate(rb)
			if err = r.View.Create(ctx, rb); err == nil {
				b.Existing = rb
			}
		}
		if err := r.recordRefusal(regionOf(b.Spec), err); err != nil {
			return err
		}
	}
	r.dropMissing()
	return nil
}

func (r *reconciliation) requeueIn(wait time.Duration) {
	if wait = max(wait, time.Millisecond); r.again == 0 || wait < r.again {
		r.again = wait
	}
}

// ownedBy returns the owner references for a Service's objects. blockOwnerDeletion is not
// set, because the finalizer already holds the Service.
func ownedBy(svc *corev1.Service) []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: "v1", Kind: "Service", Name: svc.Name, UID: svc.UID, Controller: new(true),
	}}
}

// editService changes a Service's metadata or spec, and returns the Service as it then is.
func (l *Loop) editService(
	ctx context.Context, svc *corev1.Service, edit func(*corev1.Service),
) (*corev1.Service, error) {
	next := svc.DeepCopy()
	if edit(next); equality.Semantic.DeepEqual(svc, next) {
		return svc, nil
	}
	if err := l.View.Client.Patch(ctx, next, cluster.IfUnchanged(svc)); err != nil {
		return svc, err
	}
	l.View.Wrote(next)
	return next, nil
}

// editStatus changes a Service's status, and returns the result.
func (l *Loop) editStatus(
	ctx context.Context, svc *corev1.Service, edit func(*corev1.ServiceStatus),
) (*corev1.Service, error) {
	next := svc.DeepCopy()
	if edit(&next.Status); equality.Semantic.DeepEqual(svc.Status, next.Status) {
		return svc, nil
	}
	key := client.ObjectKeyFromObject(svc)
	err := l.View.Try(key, "the status of Service "+key.String(), func() error {
		return l.View.Client.Status().Patch(ctx, next, cluster.IfUnchanged(svc))
	})
	if err == nil {
		l.View.Wrote(next)
	}
	return next, err
}
