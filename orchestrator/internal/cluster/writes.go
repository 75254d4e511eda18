package cluster

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func named(rb *v1alpha1.RegionalBalancer) string { return "RegionalBalancer " + KeyOf(rb).String() }

func statusOf(rb *v1alpha1.RegionalBalancer) string { return "the status of " + named(rb) }

// IfUnchanged is a merge patch from before, which fails if another write came first.
func IfUnchanged(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

// Create makes a RegionalBalancer.
func (v *View) Create(ctx context.Context, rb *v1alpha1.RegionalBalancer) error {
	create := func() error { return v.Client.Create(ctx, rb) }
	if rb.Spec.Share != nil {
		create = func() error { return v.createShared(ctx, rb) }
	}
	if err := v.Try(ServiceOf(rb), named(rb), create); err != nil {
		return err
	}
	v.storeBalancer(rb, true)
	return nil
}

// createShared fails on an older CRD. That would drop spec.share, and the Service would get one balancer after another.
func (v *View) createShared(ctx context.Context, rb *v1alpha1.RegionalBalancer) error {
	err := v.Client.Create(ctx, rb, client.FieldValidation(metav1.FieldValidationStrict))
	if apierrors.IsBadRequest(err) && strings.Contains(err.Error(), `unknown field "spec.share"`) {
		return apierrors.NewBadRequest("its CRD is too old for spanlb.dev/share; upgrade spanlb's CRDs")
	}
	return err
}

// Edit patches a RegionalBalancer's metadata or spec with an optimistic lock, and returns
// the result. It writes nothing if edit changes nothing.
func (v *View) Edit(
	ctx context.Context, rb *v1alpha1.RegionalBalancer, edit func(*v1alpha1.RegionalBalancer),
) (*v1alpha1.RegionalBalancer, error) {
	next := rb.DeepCopy()
	if edit(next); equality.Semantic.DeepEqual(rb, next) {
		return rb, nil
	}
	return v.storeResult(rb, next, v.Try(ServiceOf(rb), "an edit of "+named(rb), func() error {
		return v.Client.Patch(ctx, next, IfUnchanged(rb))
	}))
}

// SetLifecycle writes the Service loop's part of the status. It fails on a conflict,
// because a step towards deletion must not be based on stale data.
func (v *View) SetLifecycle(
	ctx context.Context, rb *v1alpha1.RegionalBalancer, state v1alpha1.Lifecycle,
) (*v1alpha1.RegionalBalancer, error) {
	if equality.Semantic.DeepEqual(rb.Status.Lifecycle, state) {
		return rb, nil
	}
	next := rb.DeepCopy()
	if next.Status.Lifecycle = state; v.stageFirstPhase(rb, state) {
		return next, nil
	}
	return v.storeResult(rb, next, v.Try(ServiceOf(rb), "the phase of "+named(rb), func() error {
		return v.patchStatus(ctx, rb, next)
	}))
}

// patchStatus also writes what is staged in rb.
func (v *View) patchStatus(ctx context.Context, rb, next *v1alpha1.RegionalBalancer) error {
	return v.Client.Status().Patch(ctx, next, IfUnchanged(v.Balancers.Stored(rb)))
}

// SetObserved writes the balancer loop's part of the status. It retries on a conflict, so
// that a cloud id is not lost. It fails with NotFound if the object is gone, even if a
// newer one has the same name.
func (v *View) SetObserved(ctx context.Context, rb *v1alpha1.RegionalBalancer, observed v1alpha1.Observed) error {
	if newest := v.Balancers.Get(KeyOf(rb)); newest != nil && newest.UID == rb.UID {
		rb = newest
	}
	if v.Balancers.Stored(rb) == rb && equality.Semantic.DeepEqual(rb.Status.Observed, observed) {
		v.forgetRefusal(ServiceOf(rb), statusOf(rb))
		return nil
	}
	stale := false
	return v.Try(ServiceOf(rb), statusOf(rb), func() error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
			if stale {
				if rb, err = v.Live(ctx, rb); err != nil {
					return err
				}
			}
			if rb.Status.Phase == v1alpha1.Deleting && rb.Status.Generation == 0 && observed.Generation != 0 {
				// The Service loop skipped draining, because this object had no cloud
				// balancer. Do not attach one now: it would be deleted while clients may
				// still have its address cached.
				return providers.Working(time.Millisecond, "it was retired before it had a balancer")
			}
			next := rb.DeepCopy()
			next.Status.Observed, stale = observed, true
			_, err = v.storeResult(rb, next, v.patchStatus(ctx, rb, next))
			return err
		})
	})
}

// Failure returns a balancer's error. Working and Throttled are not errors. A status that the
// API server refuses is one, which the balancer loop cannot report in that status.
func (v *View) Failure(rb *v1alpha1.RegionalBalancer) (providers.Problem, bool) {
	if last := v.refusals.get(statusOf(rb)); last != nil {
		if problem, refused := Refusal(last.err); refused {
			return problem, true
		}
	}
	return failureIn(rb.Status.Observed)
}

func failureIn(observed v1alpha1.Observed) (providers.Problem, bool) {
	ready := meta.FindStatusCondition(observed.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.Status == metav1.ConditionTrue || ready.Reason == "Working" ||
		ready.Reason == "Throttled" {
		return providers.Problem{}, false
	}
	return providers.Problem{Reason: ready.Reason, Message: ready.Message}, true
}

// Live reads rb from the API server. It fails with NotFound if the object with that name
// has another UID.
func (v *View) Live(ctx context.Context, rb *v1alpha1.RegionalBalancer) (*v1alpha1.RegionalBalancer, error) {
	live := &v1alpha1.RegionalBalancer{}
	err := v.Reader.Get(ctx, KeyOf(rb), live)
	if err == nil && live.UID != rb.UID {
		err = apierrors.NewNotFound(v1alpha1.GroupVersion.WithResource("regionalbalancers").GroupResource(), rb.Name)
	}
	return live, err
}

// Release deletes a RegionalBalancer and removes its finalizer. It does not touch the cloud.
func (v *View) Release(ctx context.Context, rb *v1alpha1.RegionalBalancer) error {
	return v.Try(ServiceOf(rb), "the deletion of "+named(rb), func() error {
		if rb.DeletionTimestamp == nil {
			err := v.Client.Delete(ctx, rb.DeepCopy(), client.Preconditions{UID: &rb.UID})
			if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		live, err := v.Live(ctx, rb)
		if err == nil && controllerutil.RemoveFinalizer(live, v1alpha1.Finalizer) {
			err = v.Client.Update(ctx, live)
		}
		return client.IgnoreNotFound(err)
	})
}

func (v *View) storeResult(before, after *v1alpha1.RegionalBalancer, err error) (*v1alpha1.RegionalBalancer, error) {
	if apierrors.IsNotFound(err) {
		v.dropBalancer(before, false)
	}
	if err != nil {
		return before, err
	}
	v.storeBalancer(after, false)
	return after, nil
}
