package serviceloop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/problems"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// outlook is how a Service is doing.
type outlook struct {
	// failures need someone to act, or a cloud to recover.
	failures []decide.Problem
	// notReady pass by themselves.
	notReady  []decide.Problem
	warnings  []decide.Problem
	serving   bool
	published int
}

func (o *outlook) wait(region regions.Region, reason, message string) {
	o.notReady = append(o.notReady, decide.Problem{Region: region, Problem: providers.Problem{Reason: reason, Message: message}})
}

// publish writes the conditions, with any other edit, and sends a Warning for
// each problem that is new.
func (l *Loop) publish(ctx context.Context, svc *corev1.Service, o outlook, edit func(*corev1.ServiceStatus)) error {
	blockers := slices.Concat(o.failures, o.notReady)
	ready := metav1.Condition{Type: v1alpha1.ServiceReady, Status: metav1.ConditionTrue, Reason: "Published", Message: fmt.Sprintf("published and healthy in %d of %[1]d regions", o.published)}
	serving := metav1.Condition{Type: v1alpha1.ServiceServing, Status: metav1.ConditionTrue, Reason: "Published", Message: "at least one region is published and healthy"}
	warning := metav1.Condition{Type: v1alpha1.ServiceWarning, Status: metav1.ConditionFalse, Reason: "None", Message: "nothing needs attention"}
	if len(blockers) > 0 {
		ready.Status = metav1.ConditionFalse
		ready.Reason, ready.Message = problems.Format(blockers)
	}
	if !o.serving {
		serving.Status, serving.Reason, serving.Message = metav1.ConditionFalse, "NothingServes", "no region is published and healthy"
	}
	if len(o.warnings) > 0 {
		warning.Status = metav1.ConditionTrue
		warning.Reason, warning.Message = problems.Format(o.warnings)
	}
	_, err := l.editStatus(ctx, svc, func(status *corev1.ServiceStatus) {
		edit(status)
		for _, condition := range []metav1.Condition{ready, serving, warning} {
			condition.ObservedGeneration = svc.Generation
			meta.SetStatusCondition(&status.Conditions, condition)
		}
	})
	if problem, refused := cluster.Refusal(err); refused {
		// An event is the only way left to say so.
		o.failures, blockers = append(o.failures, decide.Problem{Problem: problem}), append(blockers, decide.Problem{Problem: problem})
	} else if err != nil {
		return err
	}

	// The recorder merges events of one reason, whatever they say.
	byReason := map[string][]decide.Problem{}
	for _, p := range l.told.news(client.ObjectKeyFromObject(svc), slices.Concat(o.failures, o.warnings), len(blockers) == 0) {
		byReason[p.Reason] = append(byReason[p.Reason], p)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		l.Events.Eventf(svc, nil, corev1.EventTypeWarning, reason, "Reconcile", "%s", problems.Join(byReason[reason]))
	}
	return nil
}

// stall says why nothing is being done for a Service, whose balancers go on as they are.
func (l *Loop) stall(ctx context.Context, svc *corev1.Service, why providers.Problem) error {
	return l.publish(ctx, svc, outlook{
		failures: []decide.Problem{{Problem: why}},
		serving:  meta.IsStatusConditionTrue(svc.Status.Conditions, v1alpha1.ServiceServing),
	}, func(*corev1.ServiceStatus) {})
}

// told remembers what each Service was last told, so that a problem is one
// event and not one for each pass.
type told struct {
	mu       sync.Mutex
	problems map[types.NamespacedName][]decide.Problem
	notReady map[types.NamespacedName]struct{}
}

func newTold() *told {
	return &told{problems: map[types.NamespacedName][]decide.Problem{}, notReady: map[types.NamespacedName]struct{}{}}
}

func (t *told) news(key types.NamespacedName, now []decide.Problem, ready bool) []decide.Problem {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.problems[key]
	if t.problems[key] = now; len(now) == 0 {
		delete(t.problems, key)
	}
	if t.notReady[key] = struct{}{}; ready {
		delete(t.notReady, key)
	}
	metrics.ServicesNotReady.Set(float64(len(t.notReady)))
	return slices.DeleteFunc(slices.Clone(now), func(p decide.Problem) bool { return slices.Contains(before, p) })
}

func (t *told) forget(key types.NamespacedName) { t.news(key, nil, true) }
