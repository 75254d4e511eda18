package timeline

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The events of an entry. The last two are of the whole Service.
const (
	Created, Published, Lingering, Draining, Deleted = "Created", "Published", "Lingering", "Draining", "Deleted"
	Withdrawn, AddressesChanged, Steered             = "Withdrawn", "AddressesChanged", "Steered"
	Unhealthy, Healthy, Drained, Undrained           = "Unhealthy", "Healthy", "Drained", "Undrained"
	Failing, Recovered                               = "Failing", "Recovered"
	NoHealthyRegion, HealthyAgain                    = "NoHealthyRegion", "HealthyAgain"
)

// The values of an entry's Answer.
const Left, Rejoined = "left", "rejoined"

const notSeen = "the reason was not seen"

// Change is an entry, with what its event and its metric need.
type Change struct {
	v1alpha1.HistoryEntry
	Balancer Balancer
	// Cause goes with Answer. It is the cause of an unhealthy balancer, "drain" or "steering".
	Cause string
}

// WhyUnhealthy has the words for a balancer's Health.
var WhyUnhealthy = map[string]string{
	Starting: "it has no healthy target yet",
	Targets:  "the cloud reports no healthy target",
	Backends: "no ready Pod or node is behind it",
	Probes:   "it fails the controller's probes",
}

// Changes returns what happened between last and an observation, in order.
func Changes(last State, o Observation) (all []Change) {
	for _, b := range o.Balancers {
		was, known := find(last, b)
		all = append(all, balancerChanges(was, known, b, !o.when(b, Published).IsZero())...)
	}
	for _, was := range last.Balancers {
		stays := func(b Balancer) bool {
			found, _ := find(last, b)
			return found.Name == was.Name
		}
		if !slices.ContainsFunc(o.Balancers, stays) {
			all = append(all, change(was, Deleted, whyGone(was, o.State)))
		}
	}
	if o.Health == Down && last.Health != Down {
		all = append(all, change(Balancer{}, NoHealthyRegion, whyDown(o.State)))
	} else if o.Health == IsHealthy && last.Health == Down {
		first := slices.IndexFunc(o.Balancers, func(b Balancer) bool { return b.Health == IsHealthy })
		all = append(all, change(Balancer{}, HealthyAgain, o.Balancers[first].Region+" is healthy"))
	}
	for i, c := range all {
		all[i].Time = o.Time
		// A creation's time has whole seconds. An older time is of an earlier step, such as the first publication.
		at := o.when(c.Balancer, c.Event)
		if !at.IsZero() && at.After(last.Time.Add(-time.Second)) && at.Before(o.Time.Time) {
			all[i].Time = metav1.NewMicroTime(later(at, last.Time.Time))
		}
	}
	slices.SortStableFunc(all, func(a, b Change) int { return a.Time.Compare(b.Time.Time) })
	return all
}

func change(b Balancer, event, reason string) Change {
	return Change{Balancer: b, HistoryEntry: v1alpha1.HistoryEntry{
		Event: event, Region: b.Region, Generation: b.Generation, Addresses: b.Addresses, Reason: reason,
	}}
}

func balancerChanges(was Balancer, known bool, b Balancer, everPublished bool) (all []Change) {
	add := func(happened bool, event, reason string) {
		if happened {
			all = append(all, change(b, event, reason))
		}
	}
	// The reason of a balancer that is first seen on its way out says why it goes.
	leaving := retires(b.Phase) || b.Phase == v1alpha1.Deleting
	add(!known && !leaving, Created, b.Reason)
	add(!known && leaving, Created, notSeen)
	add(!known && everPublished && !b.Phase.InDNS(), Published, notSeen)
	add(b.Failure.Reason != "" && b.Failure.Reason != was.Failure.Reason, Failing,
		b.Failure.Message+" ("+b.Failure.Reason+")")
	add(b.Failure.Reason == "" && was.Failure.Reason != "", Recovered, "the error has cleared")
	add(b.Phase.InDNS() && !was.Phase.InDNS(), Published, cmp.Or(WhyUnhealthy[b.Health], "it has a healthy target"))
	add(b.Phase == v1alpha1.Published && was.Phase == v1alpha1.Lingering, Published, "it is wanted again")
	add(b.Phase == v1alpha1.Lingering && was.Phase != b.Phase, Lingering, b.Reason)
	add(b.Phase == v1alpha1.Draining && was.Phase != b.Phase, Draining, b.Reason)
	add(b.Phase == v1alpha1.Ready && was.Phase.InDNS(), Withdrawn,
		"it does not restrict access as the Service asks, or has the wrong exposure")
	add(b.Phase.InDNS() && was.Phase.InDNS() && !slices.Equal(b.Addresses, was.Addresses), AddressesChanged,
		clip("they were "+strings.Join(was.Addresses, ", ")))
	add(b.Drain != "" && b.Drain != was.Drain, Drained, b.Drain)
	add(b.Drain == "" && was.Drain != "" && b.Phase.InDNS(), Undrained, "the drain has ended")
	add(IsUnhealthy(b) && !IsUnhealthy(was), Unhealthy, WhyUnhealthy[b.Health])
	add(b.Health == IsHealthy && was.Health != "" && was.Health != IsHealthy, Healthy, "it has a healthy target")
	if !b.Phase.InDNS() || !was.Phase.InDNS() || b.Answered == was.Answered {
		return all
	}

	moved := answerChange(was, b)
	if i := slices.IndexFunc(all, func(c Change) bool { return c.Event == moved.Event }); i >= 0 {
		all[i].Answer, all[i].Cause = moved.Answer, moved.Cause
		return all
	}
	// Another region's change has moved this one.
	moved.Event = Steered
	return append(all, moved)
}

// answerChange says why a published balancer has left or rejoined the answer.
func answerChange(was, b Balancer) Change {
	event, cause, reason := Steered, "steering", "a region of better priority or weight takes its clients"
	switch {
	case !b.Answered && IsUnhealthy(b):
		event, cause, reason = Unhealthy, b.Health, WhyUnhealthy[b.Health]
	case !b.Answered && b.Drain != "":
		event, cause, reason = Drained, "drain", b.Drain
	case !b.Answered:
	case IsUnhealthy(was):
		event, cause, reason = Healthy, was.Health, "it has a healthy target"
	case was.Drain != "":
		event, cause, reason = Undrained, "drain", "it is drained, but no other region is healthy"
	default:
		reason = "no region of better priority or weight is available"
	}
	c := change(b, event, reason)
	if c.Answer, c.Cause = Left, cause; b.Answered {
		c.Answer = Rejoined
	}
	return c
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
