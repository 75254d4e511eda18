package ui

import (
	"cmp"
	"slices"

	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// state is a word, and the shape and colour that go with it.
type state struct {
	Word string
	// Icon names a symbol in templates/layout.html, and a colour in assets/style.css.
	Icon string
	// rank sorts the worst first.
	rank int
}

// The states of a Service.
var (
	down     = state{"Down", "bad", 0}
	blocked  = state{"Blocked", "blocked", 1}
	degraded = state{"Degraded", "warn", 2}
	pending  = state{"Pending", "wait", 3}
	warned   = state{"Warning", "note", 4}
	ready    = state{"Ready", "ok", 5}

	serviceStates = []state{down, blocked, degraded, pending, warned, ready}
)

// The states of a balancer. A region takes its state from both lists.
var (
	unhealthy = state{"Unhealthy", "bad", 0}
	refused   = state{"Refused", "blocked", 1}
	failing   = state{"Failing", "warn", 2}
	starting  = state{"Starting", "wait", 3}
	drained   = state{"Drained", "pause", 4}
	retiring  = state{"Retiring", "leave", 4}
	serving   = state{"Serving", "ok", 5}
	standby   = state{"Standby", "idle", 6}
	unused    = state{"Idle", "idle", 6}
)

// passing has the reasons of problems that clear without anyone acting, or that health already shows.
var passing = []string{
	"Provisioning", "Working", "Throttled", "EditsWaiting", "NoHealthyTargets", "NoEndpoints", "Deleting",
	"HandingBack", "NotSeen",
}

func needsAction(p status.Problem) bool {
	return p.Severity == status.Blocking && !slices.Contains(passing, p.Reason)
}

func balancerState(r status.Region, named bool) (_ state, why string) {
	var failure string
	if i := slices.IndexFunc(r.Problems, needsAction); i >= 0 {
		failure = r.Problems[i].Message
	}
	switch phase, seen := v1alpha1.Phase(r.Phase), r.Seen; {
	case r.Generation == 0 && failure != "":
		return refused, failure
	case phase == v1alpha1.Lingering || phase == v1alpha1.Draining || phase == v1alpha1.Deleting:
		return retiring, seen.Reason
	case seen.Drain != "" && timeline.IsUnhealthy(seen):
		return drained, seen.Drain + "; it is also unhealthy: " + timeline.WhyUnhealthy[seen.Health]
	case seen.Drain != "":
		return drained, seen.Drain
	case timeline.IsUnhealthy(seen):
		return unhealthy, timeline.WhyUnhealthy[seen.Health]
	case failure != "":
		return failing, failure
	case seen.Health != timeline.IsHealthy && len(r.Addresses) > 0:
		return starting, timeline.WhyUnhealthy[timeline.Starting]
	case seen.Health != timeline.IsHealthy:
		return starting, "it is being set up"
	case named && !seen.Answered:
		return standby, "a region of better priority or weight takes its clients"
	}
	return serving, ""
}

func serviceState(s *service) (_ state, cause string) {
	var action, other string
	for _, p := range s.AllProblems() {
		if needsAction(p.Problem) {
			action = cmp.Or(action, p.String())
		}
		other = cmp.Or(other, p.String())
	}
	var sick string
	for _, b := range s.Balancers {
		if b.State == unhealthy {
			sick = cmp.Or(sick, b.Name+": "+b.Why)
		}
	}
	switch {
	case s.Down:
		return down, cmp.Or(sick, action, other, "no region is healthy")
	case !s.Serving && action != "":
		return blocked, action
	case sick != "" || action != "":
		return degraded, cmp.Or(sick, action)
	case !s.Ready:
		return pending, other
	case other != "":
		return warned, other
	}
	return ready, ""
}

func regionState(r *region, isDrained bool) state {
	switch {
	case isDrained:
		return drained
	case r.Unhealthy > 0 && r.Healthy == 0:
		return down
	case r.Unhealthy > 0 || r.Failing > 0:
		return degraded
	case r.Healthy > 0:
		return serving
	case r.Services > 0:
		return pending
	}
	return unused
}

// eventState gives an entry of a history its shape and colour.
func eventState(event string) state {
	icons := map[string]string{
		timeline.NoHealthyRegion: "bad", timeline.Unhealthy: "bad",
		timeline.Failing: "warn", timeline.Withdrawn: "warn", timeline.Replaced: "warn",
		timeline.Published: "ok", timeline.Healthy: "ok", timeline.HealthyAgain: "ok", timeline.Recovered: "ok",
		timeline.Lingering: "leave", timeline.Draining: "leave", timeline.Deleting: "leave", timeline.Deleted: "leave",
		timeline.Drained: "pause",
	}
	return state{Word: event, Icon: cmp.Or(icons[event], "idle")}
}
