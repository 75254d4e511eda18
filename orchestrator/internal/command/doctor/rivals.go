package doctor

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
)

// upstreamFinalizer is set by the service controller that cloud controller managers share.
const upstreamFinalizer = "service.kubernetes.io/load-balancer-cleanup"

// Rival is another controller, as it is configured.
type Rival struct {
	Name string
	// Classes are those that it claims; "" stands for Services with none.
	Classes []string
	// StopClaims says how to keep it from spanlb's Services.
	StopClaims string
	// Deletes, if not nil, says whether it would delete a node of another
	// cloud once that is NotReady.
	Deletes func(*corev1.Node) bool
	// StopDeletes says how to keep it from that.
	StopDeletes string
}

func (e *exam) rivals(ctx context.Context) {
	shown := len(e.Checks)
	found := map[string]Rival{}
	err := snapshot.EachPod(ctx, e.Client, "", func(pod *corev1.Pod) {
		for _, container := range pod.Spec.Containers {
			if rival, ok := e.Recognize(container); ok && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
				found[rival.Name] = rival
			}
		}
	})
	if err != nil {
		e.add("controllers", "Pods", Warn, err.Error(), "run the doctor as an administrator")
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		e.rival(found[name])
	}
	// A managed control plane's controllers have no Pods to be seen.
	var shared []string
	for _, key := range slices.SortedFunc(maps.Keys(e.Services), snapshot.Compare) {
		if svc := e.Services[key]; e.Catalog.Claims(svc) && slices.Contains(svc.Finalizers, upstreamFinalizer) {
			shared = append(shared, key.String())
		}
	}
	if len(shared) > 0 {
		e.add("controllers", "Services", Warn, decide.Some(shared)+": a cloud's own controller serves them too, or did", "turn its load balancers off; once it is gone, remove the finalizer "+upstreamFinalizer)
	}
	if len(e.Checks) == shown {
		e.add("controllers", "others", OK, "no other known controller claims Services or deletes nodes", "")
	}
}

func (e *exam) rival(r Rival) {
	shown := len(e.Checks)
	for _, class := range r.Classes {
		if class == "" && e.Catalog.DefaultImplementation {
			e.add("controllers", r.Name, Fail, "it claims Services with no class, and so does spanlb", r.StopClaims+", or run spanlb without --default-implementation")
		} else if class == settings.Class || slices.Contains(e.Catalog.Classes, class) {
			e.add("controllers", r.Name, Fail, "it claims the class "+class+", and so does spanlb", r.StopClaims+", or take the class from spanlb's --load-balancer-class")
		}
	}
	var exposed []string
	for _, name := range slices.Sorted(maps.Keys(e.Nodes)) {
		if r.Deletes != nil && r.Deletes(e.Nodes[name]) {
			exposed = append(exposed, name)
		}
	}
	if len(exposed) > 0 {
		e.add("controllers", r.Name, Fail, "it deletes NotReady nodes that it does not know, as it would "+decide.Some(exposed), r.StopDeletes)
	}
	if len(e.Checks) == shown {
		e.add("controllers", r.Name, OK, "it runs beside spanlb with no conflict", "")
	}
}
