package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
)

// pods returns the state of a Service's Pods by node, from EndpointSlices, else Pods, else workloads. It also names the
// workloads whose nodes were guessed.
func (p *planner) pods(key snapshot.Key) (_ map[string]placement.Pods, estimatedFrom []string) {
	svc, before := p.all.Services[key], p.live.Services[key]
	if given := p.files.Slices[key]; len(given) > 0 {
		return given.Pods(), nil
	}
	if len(svc.Spec.Selector) == 0 {
		return p.live.Slices[key].Pods(), nil
	}
	selector := labels.SelectorFromValidatedSet(svc.Spec.Selector)
	unselected := func(pod *corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) }
	if given := slices.DeleteFunc(slices.Clone(p.files.Pods[key.Namespace]), unselected); len(given) > 0 {
		return statesOf(given, svc), nil
	}
	workloads := slices.DeleteFunc(slices.Clone(p.files.Workloads[key.Namespace]), func(w snapshot.Workload) bool {
		return !selector.Matches(labels.Set(w.Labels))
	})
	if len(workloads) == 0 && before != nil && maps.Equal(before.Spec.Selector, svc.Spec.Selector) {
		return p.live.Slices[key].Pods(), nil
	}

	// The workloads' own Pods are replaced, and any others stay.
	running := slices.DeleteFunc(slices.Clone(p.live.Pods[key.Namespace]), unselected)
	states := map[string]placement.Pods{}
	for _, w := range workloads {
		present := map[string]bool{}
		running = slices.DeleteFunc(running, func(pod *corev1.Pod) bool {
			own := w.Selector.Matches(labels.Set(pod.Labels))
			present[pod.Spec.NodeName] = present[pod.Spec.NodeName] || own && stateOf(pod, svc) != placement.NoPods
			return own
		})
		for _, node := range p.schedule(w, present) {
			states[node] = placement.Ready
		}
		estimatedFrom = append(estimatedFrom, w.Kind+" "+w.Name)
	}
	for node, state := range statesOf(running, svc) {
		states[node] = max(states[node], state)
	}
	return states, estimatedFrom
}

func statesOf(pods []*corev1.Pod, svc *corev1.Service) map[string]placement.Pods {
	states := map[string]placement.Pods{}
	for _, pod := range pods {
		states[pod.Spec.NodeName] = max(states[pod.Spec.NodeName], stateOf(pod, svc))
	}
	return states
}

// stateOf follows the EndpointSlice controller. A Pod with no status is taken to be ready.
func stateOf(pod *corev1.Pod, svc *corev1.Service) placement.Pods {
	status := pod.Status
	ready := len(status.Conditions) == 0 && status.Phase != corev1.PodPending ||
		slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	switch {
	case pod.Spec.NodeName == "", status.Phase == corev1.PodSucceeded, status.Phase == corev1.PodFailed:
		return placement.NoPods
	case svc.Spec.PublishNotReadyAddresses, ready && pod.DeletionTimestamp == nil:
		return placement.Ready
	case pod.DeletionTimestamp == nil:
		return placement.Starting
	case ready:
		return placement.Terminating
	}
	return placement.NoPods
}

// schedule guesses a workload's nodes. Existing Pods stay on their nodes if they still fit. The rest are spread over
// the regions, which gives the highest price.
func (p *planner) schedule(w snapshot.Workload, present map[string]bool) []string {
	type candidate struct {
		name string
		// rank is 0 for a node that has a Pod, else the node's position within its region.
		rank int
	}
	var fitting []candidate
	ranks := map[regions.Region]int{}
	for _, running := range []bool{true, false} {
		for _, n := range p.nodes {
			if present[n.Name] != running || !fits(w, n, running) {
				continue
			}
			_, region := p.world.Map.Node(n.Name)
			c := candidate{name: n.Name}
			if ranks[region]++; !running {
				c.rank = ranks[region]
			}
			fitting = append(fitting, c)
		}
	}
	slices.SortStableFunc(fitting, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
	var names []string
	for _, c := range fitting {
		if w.EveryNode || len(names) < w.Replicas {
			names = append(names, c.name)
		}
	}
	return names
}

func fits(w snapshot.Workload, n *corev1.Node, running bool) bool {
	if w.Spec.NodeName != "" {
		return w.Spec.NodeName == n.Name
	}
	if n.Spec.Unschedulable && !w.EveryNode && !running {
		return false
	}
	for _, taint := range n.Spec.Taints {
		blocks := taint.Effect == corev1.TaintEffectNoExecute ||
			taint.Effect == corev1.TaintEffectNoSchedule && !running
		// A DaemonSet's Pods are given tolerations for the node's own conditions.
		builtIn := w.EveryNode && strings.HasPrefix(taint.Key, "node.kubernetes.io/")
		if blocks && !builtIn && !slices.ContainsFunc(w.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(logr.Discard(), &taint, true)
		}) {
			return false
		}
	}
	// As in the scheduler, a malformed term matches no node.
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: w.Spec}).Match(n)
	return matches
}
