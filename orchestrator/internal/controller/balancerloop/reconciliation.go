package balancerloop

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// reportWorkingAfter is how long a running balancer may be updating before its Ready
// condition turns false. Otherwise each change of targets would make the Service's Ready
// condition flap.
const reportWorkingAfter = 30 * time.Second

var inSync = providers.Problem{Reason: "InSync", Message: "the cloud matches the spec"}

var errorKinds = map[providers.ErrorKind]string{
	providers.KindRetry: "retry", providers.KindThrottled: "throttled", providers.KindNeedsUser: "needs_user",
}

// reconciliation is one run for one RegionalBalancer.
type reconciliation struct {
	*Loop
	*itemState
	rb       *v1alpha1.RegionalBalancer
	shared   bool
	accounts accounts.Set
	nodes    *placement.Map
	// observed is the status to be written.
	observed v1alpha1.Observed
}

func (r *reconciliation) run(ctx context.Context) time.Duration {
	if !controllerutil.ContainsFinalizer(r.rb, v1alpha1.Finalizer) {
		// Without the finalizer, nothing would delete a balancer that is created now.
		return 0
	}
	if r.rb.Status.Phase == "" {
		// The Service loop has yet to say whether it is wanted.
		return 0
	}
	var again time.Duration
	if r.rb.Status.Phase == v1alpha1.Deleting {
		again = r.remove(ctx)
	} else {
		again = r.drive(ctx)
	}
	return r.end(ctx, again)
}

// end writes the status, and returns when to run again.
func (r *reconciliation) end(ctx context.Context, again time.Duration) time.Duration {
	if ctx.Err() != nil {
		return 0
	}
	if finished := r.observed.Applied != nil && r.rb.Status.Applied == nil; finished || r.stagedAt.IsZero() {
		r.stagedAt = time.Now()
	}
	if left := cluster.StageTime - time.Since(r.stagedAt); left > 0 && r.View.StageObserved(r.rb, r.observed) {
		r.unsaved = &r.observed
		return sooner(again, left)
	}
	r.unsaved, r.stagedAt = nil, time.Time{}
	if err := client.IgnoreNotFound(r.save(ctx)); err != nil {
		r.unsaved = &r.observed
		// View.Try retries a refused write with its own backoff, and the Service loop reports it.
		if _, refused := cluster.Refusal(err); !refused {
			r.log().Error(err, "writing the status")
			return time.Second
		}
	}
	return again
}

func (r *reconciliation) save(ctx context.Context) error {
	if r.shared {
		r.observed.SharedID = r.observed.ID
	}
	err := r.View.SetObserved(ctx, r.rb, *r.observed.DeepCopy())
	if now := r.View.Balancers.Get(cluster.KeyOf(r.rb)); now != nil && now.UID == r.rb.UID {
		r.rb = now
	}
	return err
}

func (r *reconciliation) owner() providers.Owner {
	owner := r.View.Catalog.Owner(r.rb)
	owner.Install, owner.Inherits = r.View.Install, r.TakeOver
	return owner
}

// recordResult turns a call's result into the Ready condition, and returns how
// long to wait before the next.
func (r *reconciliation) recordResult(err error) time.Duration {
	e := providers.AsError(err)
	if e == nil {
		r.backoff, r.workingSince = nil, time.Time{}
		r.setReady(metav1.ConditionTrue, inSync)
		return 0
	}
	if kind, ok := errorKinds[e.Kind]; ok {
		metrics.CloudErrors.WithLabelValues(r.rb.Spec.Account, kind).Inc()
	}
	if e.Kind == providers.KindWorking || e.Kind == providers.KindThrottled {
		r.reportWorking(e)
	} else {
		r.log().Info("balancer failed", "reason", e.Reason, "message", e.Message, "cause", e.Cause)
		r.workingSince = time.Time{}
		r.setReady(metav1.ConditionFalse, e.Problem)
	}
	return r.retryDelay(e)
}

func (r *reconciliation) reportWorking(e *providers.Error) {
	if r.workingSince.IsZero() {
		r.workingSince = time.Now()
	}
	ready := meta.FindStatusCondition(r.observed.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.ObservedGeneration != r.rb.Generation || ready.Reason == reasonEditsWaiting ||
		time.Since(r.workingSince) > reportWorkingAfter {
		r.setReady(metav1.ConditionFalse, e.Problem)
		// A balancer that waits for one thing after another would otherwise write its status at every call.
		r.workingSince = time.Now()
	}
}

// reportAccountError puts an account's error in the Ready condition. The session does the retrying.
func (r *reconciliation) reportAccountError(err error) {
	if e := providers.AsError(err); e != nil && e.Kind != providers.KindThrottled {
		r.setReady(metav1.ConditionFalse, e.Problem)
	}
}

func (r *reconciliation) setReady(status metav1.ConditionStatus, why providers.Problem) {
	meta.SetStatusCondition(&r.observed.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: status, Reason: why.Reason, Message: escape.Text(why.Message),
		// With whole seconds, a staged status equals the stored one once the Service loop has written it.
		ObservedGeneration: r.rb.Generation, LastTransitionTime: metav1.Now().Rfc3339Copy(),
	})
}

func (r *reconciliation) event(svc *corev1.Service, kind, reason, message string) {
	region := r.rb.Spec.Provider + "/" + r.rb.Spec.Region
	r.Events.Eventf(svc, r.rb, kind, reason, "Reconcile", "%s: %s", region, message)
}
