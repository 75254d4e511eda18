package kubelet

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// ReadyAnnotation on a Pod, with the value "false", fails its readiness probe.
const ReadyAnnotation = "sandbox.spanlb.dev/ready"

var sleepCommand = regexp.MustCompile(`\bsleep\s+([0-9.]+)`)

// preStopSleep understands the sleep action, and a command that calls sleep.
func preStopSleep(p *corev1.Pod) (longest time.Duration) {
	for _, c := range p.Spec.Containers {
		if c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
			continue
		}
		var seconds float64
		if hook := c.Lifecycle.PreStop; hook.Sleep != nil {
			seconds = float64(hook.Sleep.Seconds)
		} else if hook.Exec != nil {
			if match := sleepCommand.FindStringSubmatch(strings.Join(hook.Exec.Command, " ")); match != nil {
				seconds, _ = strconv.ParseFloat(match[1], 64) // sleep would fail at once too
			}
		}
		longest = max(longest, time.Duration(seconds*float64(time.Second)))
	}
	return longest
}

func readinessDelay(p *corev1.Pod) (longest time.Duration) {
	for _, c := range p.Spec.Containers {
		if c.ReadinessProbe != nil {
			longest = max(longest, time.Duration(c.ReadinessProbe.InitialDelaySeconds)*time.Second)
		}
	}
	return longest
}

func setRunning(p *corev1.Pod, r *runningPod, probePasses bool) {
	// The API keeps whole seconds; a finer time would never compare equal.
	started := metav1.NewTime(r.started.Truncate(time.Second))
	s := &p.Status
	s.Phase, s.StartTime = corev1.PodRunning, &started
	if r.hostIP.IsValid() {
		s.HostIP, s.HostIPs = r.hostIP.String(), []corev1.HostIP{{IP: r.hostIP.String()}}
	}
	if r.addresses[0].IsValid() {
		s.PodIP, s.PodIPs = r.addresses[0].String(), nil
		for _, a := range r.addresses {
			s.PodIPs = append(s.PodIPs, corev1.PodIP{IP: a.String()})
		}
	}
	s.ContainerStatuses = nil
	for _, c := range p.Spec.Containers {
		s.ContainerStatuses = append(s.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: probePasses, Started: ptr.To(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
		})
	}
	setCondition(s, corev1.PodInitialized, true)
	setCondition(s, corev1.ContainersReady, probePasses)
	setCondition(s, corev1.PodReady, probePasses && gatesOpen(p))
}

func gatesOpen(p *corev1.Pod) bool {
	return !slices.ContainsFunc(p.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		return !slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == gate.ConditionType && c.Status == corev1.ConditionTrue
		})
	})
}

func setEnded(p *corev1.Pod) {
	s := &p.Status
	s.Phase = corev1.PodSucceeded
	for i := range s.ContainerStatuses {
		c := &s.ContainerStatuses[i]
		c.Ready, c.Started = false, ptr.To(false)
		c.State = corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.Now()},
		}
	}
	setCondition(s, corev1.ContainersReady, false)
	setCondition(s, corev1.PodReady, false)
}

func setCondition(s *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	next := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		next.Status = corev1.ConditionTrue
	}
	switch i := slices.IndexFunc(s.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); {
	case i < 0:
		s.Conditions = append(s.Conditions, next)
	case s.Conditions[i].Status != next.Status:
		s.Conditions[i] = next
	}
}
