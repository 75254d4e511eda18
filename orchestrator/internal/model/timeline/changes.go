package timeline

import (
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
	Replaced, Deleting, LeftAnswer, RejoinedAnswer   = "Replaced", "Deleting", "LeftAnswer", "RejoinedAnswer"
	NoHealthyRegion, HealthyAgain                    = "NoHealthyRegion", "HealthyAgain"
)

// The values of an entry's Answer.
const Left, Rejoined = "left", "rejoined"

const notSeen = "the reason was not seen"

// lateTime is how long after a step the state that is seen no longer explains it.
const lateTime = 5 * time.Second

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
	var effects []Change
	for _, b := range o.Balancers {
		was, known := find(last, b)
		own := balancerChanges(was, known, b, !o.when(b, Published).IsZero())
		if b.Phase.InDNS() && was.Phase.InDNS() && b.Answered != was.Answered {
			moved := answerChange(was, b)
			if i := slices.IndexFunc(own, func(c Change) bool { return c.Event == moved.Event }); i >= 0 {
				own[i].Answer, own[i].Cause = moved.Answer, moved.Cause
			} else {
				// Another region's change has moved this one.
				if moved.Event != Steered {
					moved.Event = map[string]string{Left: LeftAnswer, Rejoined: RejoinedAnswer}[moved.Answer]
				}
				effects = append(effects, moved)
			}
		}
		all = append(all, own...)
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
	all = append(all, effects...)
	for i := range all {
		o.date(&all[i], last)
	}
	slices.SortStableFunc(all, func(a, b Change) int { return a.Time.Compare(b.Time.Time) })
	return all
}

// date gives a change its step's own time if it has one, and else the observation's.
func (o Observation) date(c *Change, last State) {
	c.Time = o.Time
	// A creation's time has whole seconds. An older time is of an earlier step, such as the first publication.
	switch at := o.when(c.Balancer, c.Event); {
	case !at.IsZero() && at.After(last.Time.Add(-time.Second)) && !at.After(o.Time.Time):
		if c.Time = metav1.NewMicroTime(later(at, last.Time.Time)); c.Event == Published && o.Time.Sub(at) > lateTime {
			c.Reason = "it entered the Service's status and DNS"
		}
	case o.newLeader || !last.Gone && !o.follows.Equal(last.Time.Time):
		// Observations are missing if they were merged, or the history was deleted.
		c.Reason += " (found after a gap, so it may be older)"
	}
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
	add(b.Failure.Reason == "" && was.Failure.Reason != "", Recovered, "the error has cleared")
	add(b.ID != was.ID && was.ID != "", Replaced, clip("the cloud balancer was lost or replaced; its id was "+was.ID))
	add(b.Phase.InDNS() && !was.Phase.InDNS(), Published, whyPublished(b))
	add(b.Phase == v1alpha1.Published && was.Phase == v1alpha1.Lingering, Published, "it is wanted again")
	add(b.Phase == v1alpha1.Lingering && was.Phase != b.Phase, Lingering, b.Reason)
	add(b.Phase == v1alpha1.Draining && was.Phase != b.Phase, Draining, b.Reason)
	// A drained balancer has left DNS before, and Deleted says enough.
	add(b.Phase == v1alpha1.Deleting && was.Phase != b.Phase && !strings.HasPrefix(b.Reason, drainedReason),
		Deleting, b.Reason)
	add(b.Failure.Reason != "" && b.Failure.Reason != was.Failure.Reason, Failing,
		b.Failure.Message+" ("+b.Failure.Reason+")")
	add(b.Phase == v1alpha1.Ready && was.Phase.InDNS(), Withdrawn,
		"it does not restrict access as the Service asks, or has the wrong exposure")
	add(b.Phase.InDNS() && was.Phase.InDNS() && !slices.Equal(b.Addresses, was.Addresses), AddressesChanged,
		clip("they were "+strings.Join(was.Addresses, ", ")))
	add(b.Drain != "" && b.Drain != was.Drain, Drained, b.Drain)
	add(b.Drain == "" && was.Drain != "" && b.Phase.InDNS(), Undrained, "the drain has ended")
	add(IsUnhealthy(b) && !IsUnhealthy(was), Unhealthy, WhyUnhealthy[b.Health])
	add(b.Health == IsHealthy && was.Health != "" && was.Health != IsHealthy, Healthy, "it has a healthy target")
	return all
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
