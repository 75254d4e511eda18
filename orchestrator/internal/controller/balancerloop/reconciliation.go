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

// slow is how long work on a running balancer goes unreported. Each target
// change would otherwise turn the Service's Ready condition off and on.
const slow = 30 * time.Second

var inSync = providers.Problem{Reason: "InSync", Message: "the cloud matches the spec"}

var errorKinds = map[providers.ErrorKind]string{
	providers.KindRetry: "retry", providers.KindThrottled: "throttled", providers.KindNeedsUser: "needs_user",
}

// pass is one run for one RegionalBalancer.
type pass struct {
	*Loop
	*memory
	rb       *v1alpha1.RegionalBalancer
	accounts accounts.Set
	nodes    *placement.Map
	// observed is the status to be written.
	observed v1alpha1.Observed
}

func (p *pass) run(ctx context.Context) time.Duration {
	if !controllerutil.ContainsFinalizer(p.rb, v1alpha1.Finalizer) {
		// Nothing may be made that nothing would clean up.
		return 0
	}
	if p.rb.Status.Phase == "" {
		// The Service loop's first write is on its way, and would conflict with ours.
		return 0
	}
	var again time.Duration
	if p.rb.Status.Phase == v1alpha1.Deleting {
		again = p.remove(ctx)
	} else {
		again = p.drive(ctx)
	}
	if ctx.Err() != nil {
		return 0
	}
	p.unsaved = nil
	if err := client.IgnoreNotFound(p.save(ctx)); err != nil {
		p.unsaved = &p.observed
		// A refusal has its own backoff, and the Service tells of it.
		if _, refused := cluster.Refusal(err); !refused {
			p.log().Error(err, "writing the status")
			return time.Second
		}
	}
	return again
}

func (p *pass) save(ctx context.Context) error {
	err := p.View.SetObserved(ctx, p.rb, *p.observed.DeepCopy())
	if now := p.View.Balancers.Get(cluster.KeyOf(p.rb)); now != nil && now.UID == p.rb.UID {
		p.rb = now
	}
	return err
}

func (p *pass) owner() providers.Owner {
	owner := p.View.Catalog.Owner(p.rb)
	owner.Install, owner.Inherits = p.View.Install, p.TakeOver
	return owner
}

// conclude turns a call's result into the Ready condition, and returns how
// long to wait before the next.
func (p *pass) conclude(err error) time.Duration {
	e := providers.AsError(err)
	if e == nil {
		p.backoff, p.workingSince = nil, time.Time{}
		p.setReady(metav1.ConditionTrue, inSync)
		return 0
	}
	if kind, ok := errorKinds[e.Kind]; ok {
		metrics.CloudErrors.WithLabelValues(p.rb.Spec.Account, kind).Inc()
	}
	if e.Kind == providers.KindWorking || e.Kind == providers.KindThrottled {
		p.noteWorking(e)
	} else {
		p.log().Info("balancer failed", "reason", e.Reason, "message", e.Message, "cause", e.Cause)
		p.workingSince = time.Time{}
		p.setReady(metav1.ConditionFalse, e.Problem)
	}
	return p.backOff(e)
}

func (p *pass) noteWorking(e *providers.Error) {
	if p.workingSince.IsZero() {
		p.workingSince = time.Now()
	}
	ready := meta.FindStatusCondition(p.observed.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.ObservedGeneration != p.rb.Generation || ready.Reason == reasonEditsWaiting || time.Since(p.workingSince) > slow {
		p.setReady(metav1.ConditionFalse, e.Problem)
	}
}

// blocked reports an account's trouble, which the session itself retries.
func (p *pass) blocked(trouble error) {
	if e := providers.AsError(trouble); e != nil && e.Kind != providers.KindThrottled {
		p.setReady(metav1.ConditionFalse, e.Problem)
	}
}

func (p *pass) setReady(status metav1.ConditionStatus, why providers.Problem) {
	meta.SetStatusCondition(&p.observed.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: status, Reason: why.Reason, Message: escape.Text(why.Message), ObservedGeneration: p.rb.Generation,
	})
}

func (p *pass) event(svc *corev1.Service, kind, reason, message string) {
	region := p.rb.Spec.Provider + "/" + p.rb.Spec.Region
	p.Events.Eventf(svc, p.rb, kind, reason, "Reconcile", "%s: %s", region, message)
}
