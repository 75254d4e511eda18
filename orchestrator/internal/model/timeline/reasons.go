package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func whyPublished(b Balancer) string {
	if b.Health == IsHealthy && !b.Answered {
		return "it has a healthy target, and stands by outside the DNS answer"
	}
	return cmp.Or(WhyUnhealthy[b.Health], "it has a healthy target")
}

func whyDrained(d *v1alpha1.DrainStatus) string {
	switch {
	case d == nil:
		return ""
	case d.Cause == v1alpha1.ByLastNode:
		return "its last node is leaving"
	}
	return clip(strings.TrimSuffix("a RegionDrain covers it: "+d.Reason, ": "))
}

// reason says why a balancer is wanted, retires or is deleted.
func (in Input) reason(rb *v1alpha1.RegionalBalancer, was Balancer) string {
	sibling := func(order int) bool {
		return slices.ContainsFunc(in.Balancers, func(o *v1alpha1.RegionalBalancer) bool {
			return settings.RegionOf(o) == settings.RegionOf(rb) &&
				cmp.Compare(o.Spec.Generation, rb.Spec.Generation) == order
		})
	}
	switch phase := rb.Status.Phase; {
	case phase == v1alpha1.Deleting:
		return whyDeleted(rb)
	case was.Reason != "" && retires(phase) == retires(was.Phase):
		return was.Reason
	case retires(phase) && sibling(1):
		return "a new balancer replaces it"
	case retires(phase):
		return in.WhyUnwanted(rb)
	case sibling(-1):
		return "it replaces the region's older balancer"
	case rb.Spec.Settings.Policy == corev1.ServiceExternalTrafficPolicyLocal:
		return "the region has Pods of the Service"
	}
	return "the region has eligible nodes"
}

func retires(p v1alpha1.Phase) bool { return p == v1alpha1.Lingering || p == v1alpha1.Draining }

const drainedReason = "it had left DNS, and cached answers had expired"

func whyDeleted(rb *v1alpha1.RegionalBalancer) string {
	why := "the Service was deleted"
	switch rb.Status.DeleteReason {
	case v1alpha1.HandedBack:
		return "the cloud balancer was handed back, and runs on"
	case v1alpha1.Drained:
		why = drainedReason
	case v1alpha1.TypeChanged:
		why = "the Service changed its type"
	}
	if rb.Spec.Preserve && why != drainedReason {
		why += "; the cloud balancer is preserved"
	} else if rb.Spec.Share != nil {
		why += fmt.Sprintf("; the balancer of group %s goes with its last member", rb.Spec.Share.Group)
	}
	return why
}

// whyGone is the reason for a deletion. A leader may have ended before it recorded the step to Deleting.
func whyGone(was Balancer, now State) string {
	switch {
	case was.Phase == v1alpha1.Deleting:
		return was.Reason
	case now.Gone:
		return "the Service is gone"
	case retires(was.Phase):
		return drainedReason
	}
	return "its RegionalBalancer is gone; " + notSeen
}

func whyDown(s State) string {
	var causes []string
	for _, b := range s.Balancers {
		if why := WhyUnhealthy[b.Health]; why != "" {
			causes = append(causes, b.Region+": "+why)
		}
	}
	return clip(cmp.Or(strings.Join(causes, "; "), "no region is published"))
}
