// Package timeline turns the states of a Service's balancers into its history. It is pure: the time and all
// observations are arguments.
package timeline

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The values of Health in a state. Down is for a Service, and those after it for a balancer.
const (
	IsHealthy = "healthy"
	Down      = "down"
	Starting  = "starting"
	// The causes for which a balancer is unhealthy.
	Targets, Backends, Probes = "targets", "backends", "probes"
)

// StartingTime is how long a newly published balancer may wait for its first healthy target, before it counts as
// unhealthy.
const StartingTime = 5 * time.Minute

// maxReason bounds, in bytes, a text that a user or a cloud chose.
const maxReason = 300

// State and Balancer are short names for the stored types.
type (
	State    = v1alpha1.HistoryState
	Balancer = v1alpha1.HistoryBalancer
)

// Input is what is known of a Service now.
type Input struct {
	// Service is nil unless the Service exists and spanlb serves it.
	Service   *corev1.Service
	Balancers []*v1alpha1.RegionalBalancer
	// Verdicts are those of the controller's own probes.
	Verdicts map[netip.Addr]bool
	// NoReadyPod is true if the Service has none in any region. Under policy Cluster no balancer's status shows that.
	NoReadyPod bool
	// NewLeader is true while a leader catches up with what happened before it began.
	NewLeader bool
	// Failure returns a balancer's error, and WhyUnwanted says why its region is no longer wanted.
	Failure     func(*v1alpha1.RegionalBalancer) (providers.Problem, bool)
	WhyUnwanted func(*v1alpha1.RegionalBalancer) string
}

// Observation is a state, with the times that the RegionalBalancers have for their steps. Those date the steps that
// were taken while nothing recorded them.
type Observation struct {
	State
	steps []step
	// follows is the time of the state that it was compared with.
	follows   time.Time
	newLeader bool
}

type step struct {
	balancer, event string
	at              time.Time
}

// when returns the time of a balancer's step, or the zero Time.
func (o Observation) when(b Balancer, event string) time.Time {
	if i := slices.IndexFunc(o.steps, func(s step) bool { return s.balancer == b.Name && s.event == event }); i >= 0 {
		return o.steps[i].at
	}
	return time.Time{}
}

// Observe returns the state that follows last.
func Observe(last State, in Input, now time.Time) Observation {
	// The API server stores microseconds. The last leader's clock may have been ahead.
	now = later(now.Truncate(time.Microsecond), last.Time.Add(time.Microsecond))
	o := Observation{follows: last.Time.Time, newLeader: in.NewLeader}
	o.Time, o.Gone = metav1.NewMicroTime(now), in.Service == nil && len(in.Balancers) == 0
	// A large fleet's start has thousands of observations waiting for their write, so they have no spare room.
	o.Balancers, o.steps = slices.Grow(o.Balancers, len(in.Balancers)), slices.Grow(o.steps, 3*len(in.Balancers))
	answer := dnsname.ExplainWith(in.Balancers, in.Verdicts)
	for _, rb := range in.Balancers {
		status := rb.Status
		b := Balancer{
			Name: rb.Name, Region: settings.RegionOf(rb).String(), Generation: rb.Spec.Generation,
			Phase: cmp.Or(status.Phase, v1alpha1.Provisioning), Drain: whyDrained(status.Drain),
		}
		was, _ := find(last, b)
		for _, a := range status.Addresses {
			b.Addresses = append(b.Addresses, a.IP)
		}
		if len(b.Addresses) == 0 {
			b.Addresses = was.Addresses // They are wanted in the entry for its deletion.
		}
		b.ID, b.Reason = cmp.Or(clip(status.ID), was.ID), in.reason(rb, was)
		if problem, failed := in.Failure(rb); failed && problem.Reason == was.Failure.Reason {
			b.Failure = was.Failure // A message may differ with each attempt.
		} else if failed {
			b.Failure = v1alpha1.Warning{Reason: problem.Reason, Message: clip(problem.Message)}
		}
		if b.Phase.InDNS() {
			part, named := answer.Parts[rb]
			b.FailsProbes = in.failsProbes(rb)
			b.Health = in.health(rb, was, b.FailsProbes, now)
			b.Answered = named && part.LeftOut == ""
			// A new balancer's wait for its first check is no outage. With no healthy region, all are answered.
			if b.Health == Starting || answer.Unhealthy {
				b.Answered = was.Answered || !was.Phase.InDNS() && named
			}
		}
		o.Balancers = append(o.Balancers, b)
		o.steps = append(o.steps, step{b.Name, Created, rb.CreationTimestamp.Time})
		for event, at := range map[string]*metav1.MicroTime{
			Published: status.PublishedAt, Lingering: status.UnwantedAt, Draining: status.WithdrawnAt,
			Recovered: status.PublishedAt, // An error that kept it from being published had cleared by then.
		} {
			if at != nil {
				o.steps = append(o.steps, step{b.Name, event, at.Time})
			}
		}
	}
	slices.SortFunc(o.Balancers, func(a, b Balancer) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.Generation, b.Generation))
	})
	switch {
	case in.Service == nil:
	case slices.ContainsFunc(o.Balancers, func(b Balancer) bool { return b.Health == IsHealthy }):
		o.Health = IsHealthy
	case slices.ContainsFunc(o.Balancers, IsUnhealthy),
		// A state from before the Service was made is that of an earlier one with its name.
		last.Health != "" && !in.Service.CreationTimestamp.After(last.Time.Time):
		o.Health = Down
	}
	return o
}

// IsUnhealthy reports whether a balancer is published, and has failed or is past its StartingTime.
func IsUnhealthy(b Balancer) bool {
	return b.Health != "" && b.Health != IsHealthy && b.Health != Starting
}

// Verdicts returns the addresses that failed their probes in a state, in the form of Input.Verdicts.
func Verdicts(s State) map[netip.Addr]bool {
	verdicts := map[netip.Addr]bool{}
	for _, b := range s.Balancers {
		for _, text := range b.Addresses {
			if address, err := netip.ParseAddr(text); err == nil && (b.FailsProbes || b.Health == Probes) {
				verdicts[address] = false
			}
		}
	}
	return verdicts
}

// find returns what a state has of the same balancer. A region's next balancer may get the name of one that was
// deleted.
func find(s State, b Balancer) (Balancer, bool) {
	for _, was := range s.Balancers {
		if was.Name == b.Name && (was.Phase != v1alpha1.Deleting || b.Phase == v1alpha1.Deleting) {
			return was, true
		}
	}
	return Balancer{}, false
}

// failsProbes reports whether an address of a balancer fails, and none passes.
func (in Input) failsProbes(rb *v1alpha1.RegionalBalancer) (fails bool) {
	for _, a := range rb.Status.Addresses {
		address, _ := netip.ParseAddr(a.IP) // An invalid one has no verdict.
		passes, probed := in.Verdicts[address]
		if passes {
			return false
		}
		fails = fails || probed
	}
	return fails
}

func (in Input) health(rb *v1alpha1.RegionalBalancer, was Balancer, failsProbes bool, now time.Time) string {
	status := rb.Status
	young := status.PublishedAt != nil && now.Sub(status.PublishedAt.Time) < StartingTime
	switch {
	case status.HealthyTargets > 0 && !status.NoBackends && !failsProbes:
		return IsHealthy
	case young && (was.Health == "" || was.Health == Starting):
		return Starting
	case status.NoBackends || in.NoReadyPod:
		return Backends
	case status.HealthyTargets == 0:
		return Targets
	}
	return Probes
}

func clip(text string) string { return escape.Clip(escape.Text(text), maxReason) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
