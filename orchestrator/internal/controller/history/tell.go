package history

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// A region flaps once it has changed more than toldChanges times without a pause of calmTime.
const (
	toldChanges = 4
	calmTime    = 5 * time.Minute
)

// flap is a run of changes of one region, or of the whole Service.
type flap struct {
	// changes counts those that are worth an event. own counts those that began in the region: a standby only follows
	// another, and a last region fails without leaving the answer.
	changes, own int
	last         timeline.Change
	at           time.Time
}

func (f *flap) flapping() bool { return f.changes > toldChanges }

// tell sends an event if a region has left or rejoined the answer, or the Service has gone down or come back.
func (l *Loop) tell(s *service, svc *corev1.Service, c timeline.Change) {
	// In a move, the old region leaves the answer as soon as the new one is healthy.
	moves := c.Event == timeline.LeftAnswer && c.Balancer.Phase == v1alpha1.Lingering
	told := c.Region == "" || c.Answer != "" && !moves
	own := c.Event == timeline.Drained || c.Event == timeline.Undrained ||
		(c.Event == timeline.Unhealthy || c.Event == timeline.Healthy) && c.Balancer.Drain == ""
	if svc == nil || !told && !own {
		return
	}
	if s.flaps == nil {
		s.flaps = map[string]*flap{}
	}
	f := s.flaps[c.Region]
	if f == nil {
		f = &flap{}
		s.flaps[c.Region] = f
	}
	if f.at = time.Now(); own {
		f.own++
	}
	if !told {
		return
	}
	if provider, region, ok := strings.Cut(c.Region, "/"); ok {
		metrics.AnswerChanges.WithLabelValues(provider, region, c.Answer, c.Cause).Inc()
	}
	f.changes, f.last = f.changes+1, c
	if !f.flapping() {
		l.send(svc, c, c.Event, "")
	} else if f.changes == toldChanges+1 {
		l.Events.Eventf(svc, l.related(svc, c), corev1.EventTypeWarning, "RegionFlapping", c.Event,
			"%s; it keeps changing, so there are no more events until it has been steady for 5 minutes; "+
				"`spanlb history` has the changes", note(c))
	}
}

// releaseFlaps ends the runs that have been calm, and tells where each flapping one has ended.
func (l *Loop) releaseFlaps(key types.NamespacedName, s *service, svc *corev1.Service) {
	for region, f := range s.flaps {
		if wait := calmTime - time.Since(f.at); wait > 0 && svc != nil {
			l.queue.AddAfter(key, wait)
			continue
		}
		if delete(s.flaps, region); f.flapping() && svc != nil {
			l.send(svc, f.last, "Steady", fmt.Sprintf("; steady for 5 minutes, after %d changes", f.changes))
		}
	}
}

// send takes an action so that the recorder, which ignores notes, does not merge events of different causes.
func (l *Loop) send(svc *corev1.Service, c timeline.Change, action, more string) {
	kind, reason := corev1.EventTypeNormal, c.Event
	switch c.Answer {
	case timeline.Left:
		reason = "RegionLeftAnswer"
	case timeline.Rejoined:
		reason = "RegionRejoinedAnswer"
	}
	if c.Event == timeline.NoHealthyRegion || unexpected(c.Balancer) {
		kind = corev1.EventTypeWarning
	}
	l.Events.Eventf(svc, l.related(svc, c), kind, reason, action, "%s%s", note(c), more)
}

// related keeps the events of two regions apart.
func (l *Loop) related(svc *corev1.Service, c timeline.Change) runtime.Object {
	if rb := l.View.Balancers.Get(types.NamespacedName{Namespace: svc.Namespace, Name: c.Balancer.Name}); rb != nil {
		return rb
	}
	return nil
}

func note(c timeline.Change) string {
	switch c.Event {
	case timeline.NoHealthyRegion:
		return "no region is healthy: " + c.Reason
	case timeline.HealthyAgain:
		return c.Reason
	}
	return fmt.Sprintf("%s (%s) %s the DNS answer: %s", c.Region, strings.Join(c.Addresses, ", "), c.Answer, c.Reason)
}

// unexpected reports whether a balancer is unhealthy though it neither retires nor is drained.
func unexpected(b timeline.Balancer) bool {
	return timeline.IsUnhealthy(b) && b.Phase == v1alpha1.Published && b.Drain == ""
}

// series is one count in a gauge.
type series struct {
	gauge  *metrics.Tally
	labels metrics.Labels
}

func (s *service) series(key types.NamespacedName) (all []series) {
	if s.state.Health == timeline.Down {
		all = append(all, series{metrics.ServiceDown, metrics.Labels{key.Namespace, key.Name}})
	}
	for _, b := range s.state.Balancers {
		provider, region, _ := strings.Cut(b.Region, "/")
		if unexpected(b) {
			all = append(all, series{metrics.Unhealthy, metrics.Labels{provider, region, b.Health}})
		}
		if f := s.flaps[b.Region]; f != nil && f.own > toldChanges {
			all = append(all, series{metrics.Flapping, metrics.Labels{provider, region}})
		}
	}
	return all
}

// count replaces the Service's part of the gauges.
func (s *service) count(now []series) {
	if slices.Equal(now, s.counted) {
		return
	}
	for _, one := range now {
		one.gauge.Add(one.labels, 1)
	}
	for _, one := range s.counted {
		one.gauge.Add(one.labels, -1)
	}
	s.counted = now
}
