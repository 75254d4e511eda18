// Package lifecycle is the make-before-break state machine of one Service's balancers. It
// is pure: the time and all observations are arguments.
package lifecycle

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// listingLead is the time that kube-proxy gets to serve a new address in a Service's status. It takes about a second.
const listingLead = 3 * time.Second

// Timing holds the life cycle's durations.
type Timing struct {
	// Linger is how long an unwanted balancer is kept in case it is wanted again.
	Linger time.Duration
	// DrainMargin is added to the DNS TTL.
	DrainMargin time.Duration
	// DrainLimit is how long to wait for zone servers that cannot be asked.
	DrainLimit time.Duration
}

// Answer is whether the zone's servers still return a withdrawn balancer's addresses.
type Answer int

const (
	// Pending means that a server still returns them, or has not replied yet.
	Pending Answer = iota
	// Gone means that no server returns them.
	Gone
	// Unreachable means that a server cannot be queried.
	Unreachable
)

// Input is one balancer's state and what is known of it now.
type Input struct {
	State v1alpha1.Lifecycle
	// Wanted is false once placement has no use for it, or its successor serves.
	Wanted bool
	// Frozen balancers are never retired.
	Frozen bool
	// Keep, if set, pauses an unwanted balancer's retirement.
	Keep v1alpha1.KeepReason
	// Exists is whether the balancer may exist in the cloud.
	Exists bool
	// Addressed is whether it is built and has an address.
	Addressed bool
	// Healthy is whether the cloud reports a healthy target and a Pod is there
	// to take its traffic.
	Healthy bool
	// NoBackends is set if it is Healthy only once it is on the bridge.
	NoBackends bool
	// Drain, if not nil, has the cause for which it should leave the DNS answers.
	Drain *v1alpha1.DrainStatus
	// Closed balancers are never published.
	Closed bool
	// WrongExposure is set if the balancer is public and the Service internal, or the
	// reverse. It is published only while no balancer with the right exposure is.
	WrongExposure bool
	// Held balancers are not deleted.
	Held bool
	// Passthrough balancers are published only once they have been Listed in the Service's status for listingLead.
	Passthrough, Listed bool
	// TTL is the TTL of its DNS records, in seconds.
	TTL int32

	Answer Answer
	// DrainAnswer is as Answer, for a drain. It does not count addresses that the servers
	// keep for when other regions fail.
	DrainAnswer Answer
	// LastAnswered is when a zone server was last seen to answer with it.
	LastAnswered time.Time
}

// AwaitsDNS reports whether the balancer's next step depends on Answer.
func AwaitsDNS(s v1alpha1.Lifecycle) bool {
	return s.Phase == v1alpha1.Draining && s.WithdrawnAt != nil && s.UnansweredAt == nil && s.Kept == ""
}

// Step returns the balancers' next states, and when to step again if nothing else changes
// (zero for never). successorWanted says whether the Service wants any region, even one
// that has no balancer yet.
func Step(now time.Time, timing Timing, successorWanted bool, balancers []Input) ([]v1alpha1.Lifecycle, time.Time) {
	m := machine{now: now, Timing: timing, successorWanted: successorWanted, all: append([]Input(nil), balancers...)}
	// Computed before any balancer advances, so that balancers that come up together are
	// published together, whatever their order.
	alone := !m.another(nil, func(o *Input) bool { return o.published() && !o.Closed })
	for i := range m.all {
		if b := &m.all[i]; b.State.Phase != v1alpha1.Deleting && b.Wanted {
			m.advance(b, alone)
		}
	}
	for i := range m.all {
		b := &m.all[i]
		if b.State.Phase.InDNS() {
			b.State.LongestTTL = max(b.State.LongestTTL, b.TTL)
			if b.Closed || m.displaced(b) {
				m.withdraw(b, v1alpha1.Ready)
			}
		}
		if b.State.Phase != v1alpha1.Deleting && !b.Wanted && !b.Frozen {
			m.retire(b)
		}
	}
	next := make([]v1alpha1.Lifecycle, len(m.all))
	for i := range m.all {
		m.drain(&m.all[i])
		next[i] = m.all[i].State
	}
	return next, m.wake
}

type machine struct {
	Timing
	now             time.Time
	successorWanted bool
	all             []Input
	wake            time.Time
}

func (b *Input) published() bool { return b.State.Phase.InDNS() && b.Addressed }

func (b *Input) serving() bool { return b.published() && b.Healthy && !b.Closed }

func (m *machine) another(b *Input, is func(*Input) bool) bool {
	for i := range m.all {
		if o := &m.all[i]; o != b && is(o) {
			return true
		}
	}
	return false
}

func (m *machine) displaced(b *Input) bool {
	return b.WrongExposure &&
		m.another(b, func(o *Input) bool { return !o.WrongExposure && o.published() && !o.Closed })
}

func (m *machine) advance(b *Input, alone bool) {
	s := &b.State
	s.UnwantedAt, s.Kept = nil, ""
	if !b.Passthrough || !b.Listed {
		s.ListedAt = nil
	} else if s.ListedAt == nil {
		s.ListedAt = m.stamp()
	}
	switch {
	case s.Phase.InDNS():
		s.Phase = v1alpha1.Published
	case !b.Addressed:
		s.Phase = v1alpha1.Provisioning
	case b.Closed || m.displaced(b) || !b.Healthy && !alone:
		s.Phase = v1alpha1.Ready
	case b.Passthrough && (s.ListedAt == nil || !m.reached(s.ListedAt.Add(listingLead))):
		s.Phase = v1alpha1.Ready
	default:
		s.Phase, s.WithdrawnAt, s.UnansweredAt = v1alpha1.Published, nil, nil
		if s.PublishedAt == nil {
			s.PublishedAt = m.stamp()
		}
	}
}

func (m *machine) withdraw(b *Input, to v1alpha1.Phase) {
	b.State.Phase, b.State.WithdrawnAt, b.State.UnansweredAt = to, m.stamp(), nil
}

func (m *machine) retire(b *Input) {
	s := &b.State
	if b.Keep != "" {
		if s.UnwantedAt, s.Kept = nil, b.Keep; s.Phase.InDNS() {
			s.Phase = v1alpha1.Lingering
		} else {
			s.Phase = v1alpha1.Draining
		}
		return
	}
	if s.Kept == v1alpha1.Restoring && !s.Phase.InDNS() {
		// It may have been in DNS since the snapshot, so it drains again.
		m.withdraw(b, v1alpha1.Draining)
	}
	if s.Kept = ""; s.UnwantedAt == nil {
		s.UnwantedAt = m.stamp()
	}
	lingered := m.reached(s.UnwantedAt.Add(m.Linger))
	if s.Phase.InDNS() {
		s.Phase = v1alpha1.Lingering
		// A drained region is no successor while this one can serve.
		anotherServes := m.another(b, func(o *Input) bool {
			return o.serving() && (!b.Healthy || o.Drain.Rank() <= b.Drain.Rank())
		})
		lastNodeReplaced := b.Drain != nil && b.Drain.Cause == v1alpha1.ByLastNode &&
			m.another(b, func(o *Input) bool { return o.serving() && o.Drain == nil })
		if lastNodeReplaced || anotherServes && !b.Healthy || lingered && (anotherServes || !m.successorWanted) {
			m.withdraw(b, v1alpha1.Draining)
		}
		return
	}
	s.Phase = v1alpha1.Draining
	// A balancer that left DNS early is still kept for the linger time, so that a flap does
	// not lose its address.
	if m.drained(b) && (lingered || !b.Exists) && !b.Held {
		s.Phase, s.DeleteReason = v1alpha1.Deleting, v1alpha1.Drained
	}
}

// drained reports whether no client can still hold the balancer's address.
func (m *machine) drained(b *Input) bool {
	s := &b.State
	if s.WithdrawnAt == nil {
		// This object never published it, but an earlier one that was force-deleted may
		// have. So wait for one TTL.
		return s.PublishedAt == nil &&
			(!b.Exists || m.reached(s.UnwantedAt.Add(time.Duration(b.TTL)*time.Second+m.DrainMargin)))
	}
	cached := time.Duration(s.LongestTTL)*time.Second + m.DrainMargin
	if s.UnansweredAt == nil && b.Answer == Gone {
		s.UnansweredAt = m.stamp()
	}
	if s.UnansweredAt != nil {
		return m.reached(s.UnansweredAt.Add(cached))
	}
	last := s.WithdrawnAt.Time
	if b.LastAnswered.After(last) {
		last = b.LastAnswered
	}
	return b.Answer == Unreachable && m.reached(last.Add(m.DrainLimit+cached))
}

// reached reports whether t has passed. If not, it schedules a wake-up for then.
func (m *machine) reached(t time.Time) bool {
	if !m.now.Before(t) {
		return true
	}
	if m.wake.IsZero() || t.Before(m.wake) {
		m.wake = t
	}
	return false
}

func (m *machine) stamp() *metav1.MicroTime { return &metav1.MicroTime{Time: m.now} }
