package lifecycle_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/model/lifecycle"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	linger = 2 * time.Minute
	// drain is the TTL and the margin.
	drain = 45 * time.Second
	limit = 30 * time.Minute
)

var timing = lifecycle.Timing{Linger: linger, DrainMargin: 15 * time.Second, DrainLimit: limit}

// service is a Service's balancers with a clock of their own.
type service struct {
	t   *testing.T
	now time.Time
	all []lifecycle.Input
	// refused is a wanted region that has no balancer.
	refused bool
	wake    time.Time
}

func healthy() lifecycle.Input {
	return lifecycle.Input{Wanted: true, Exists: true, Addressed: true, Healthy: true, TTL: 30, Answer: lifecycle.Gone}
}

func newService(t *testing.T, n int) *service {
	return &service{t: t, now: time.Unix(1e9, 0), all: slices.Repeat([]lifecycle.Input{healthy()}, n)}
}

func (s *service) step() {
	wanted := s.refused || slices.ContainsFunc(s.all, func(b lifecycle.Input) bool { return b.Wanted })
	var next []v1alpha1.Lifecycle
	next, s.wake = lifecycle.Step(s.now, timing, wanted, s.all)
	for i := range next {
		s.all[i].State = next[i]
	}
}

// after advances the clock and steps twice, because a status write triggers another reconciliation.
func (s *service) after(d time.Duration, want string) {
	s.t.Helper()
	s.now = s.now.Add(d)
	s.step()
	s.step()
	var got []string
	for _, b := range s.all {
		got = append(got, string(b.State.Phase))
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("the phases are %q; want %q", got, want)
	}
}

// moving returns a Service whose second balancer has just taken over from its first.
func moving(t *testing.T) *service {
	s := newService(t, 2)
	s.after(0, "Published Published")
	s.all[0].Wanted = false
	s.after(0, "Lingering Published")
	return s
}

func TestMove(t *testing.T) {
	s := moving(t)
	if want := s.now.Add(linger); !s.wake.Equal(want) {
		t.Errorf("it wakes at %s; want %s", s.wake, want)
	}
	s.after(linger-1, "Lingering Published")
	s.after(1, "Draining Published")
	s.after(drain-1, "Draining Published")
	s.after(1, "Deleting Published")
	s.all[0].Wanted = true
	s.after(0, "Deleting Published")
}

func TestOnlyTheFirstIsPublishedUnhealthy(t *testing.T) {
	s := newService(t, 2)
	s.all[0].Healthy, s.all[1].Healthy, s.all[1].Addressed = false, false, false
	s.after(0, "Published Provisioning")
	s.all[1].Addressed = true
	s.after(time.Hour, "Published Ready")
	s.all[1].Healthy = true
	s.after(0, "Published Published")
}

func TestLastBalancerWaitsForItsSuccessor(t *testing.T) {
	s := newService(t, 2)
	s.all[1].Healthy, s.all[1].Addressed = false, false
	s.after(0, "Published Provisioning")
	s.all[0].Wanted, s.all[0].Healthy, s.all[1].Addressed = false, false, true
	s.after(0, "Lingering Ready")
	s.after(time.Hour, "Lingering Ready")
	s.all[1].Healthy = true
	s.after(0, "Draining Published")
}

func TestOneOfSeveralStaysForARefusedSuccessor(t *testing.T) {
	s := newService(t, 2)
	s.after(0, "Published Published")
	s.all[0].Wanted, s.all[1].Wanted, s.refused = false, false, true
	s.after(0, "Lingering Lingering")
	s.after(linger, "Draining Lingering")
	s.refused = false
	s.after(0, "Draining Draining")
}

func TestDeadBalancerLeavesDNSAtOnceButStillLingers(t *testing.T) {
	s := moving(t)
	s.all[0].Healthy = false
	s.after(0, "Draining Published")
	s.after(linger-1, "Draining Published")

	s.all[0].Wanted = true
	s.after(0, "Ready Published")
	s.all[0].Healthy = true
	s.after(0, "Published Published")

	// Both timers start afresh.
	s.all[0].Wanted = false
	s.after(0, "Lingering Published")
	s.after(linger, "Draining Published")
	s.after(drain-1, "Draining Published")
}

func TestDrainCountsFromWhenDNSStopped(t *testing.T) {
	s := moving(t)
	s.all[0].Answer = lifecycle.Pending
	s.after(linger, "Draining Published")
	s.after(24*time.Hour, "Draining Published")
	s.all[0].Answer = lifecycle.Gone
	s.after(0, "Draining Published")
	s.after(drain-1, "Draining Published")
	s.after(1, "Deleting Published")
}

func TestDrainIsCappedWhenServersCannotBeAsked(t *testing.T) {
	s := moving(t)
	s.all[0].Answer = lifecycle.Pending
	s.after(linger, "Draining Published")
	s.after(time.Hour, "Draining Published")
	s.all[0].Answer, s.all[0].LastAnswered = lifecycle.Unreachable, s.now
	s.after(limit+drain-1, "Draining Published")
	s.after(1, "Deleting Published")
}

func TestDrainUsesTheLongestTTL(t *testing.T) {
	s := moving(t)
	s.all[0].TTL = 1
	s.after(linger, "Draining Published")
	s.after(drain-1, "Draining Published")
}

func TestHeldAndFrozenAreKept(t *testing.T) {
	s := newService(t, 3)
	s.after(0, "Published Published Published")
	s.all[0].Wanted, s.all[0].Held, s.all[1].Wanted, s.all[1].Frozen = false, true, false, true
	s.after(0, "Lingering Published Published")
	s.after(time.Hour, "Draining Published Published")
	s.after(time.Hour, "Draining Published Published")
	s.all[0].Held = false
	s.after(0, "Deleting Published Published")
}

func TestUnpublishedBalancers(t *testing.T) {
	s := newService(t, 3)
	s.all[0] = lifecycle.Input{}
	s.all[1] = lifecycle.Input{Exists: true}
	s.after(0, "Deleting Draining Published")
	s.after(linger, "Deleting Deleting Published")
}

func TestClosedIsUnpublishedEvenAlone(t *testing.T) {
	s := newService(t, 1)
	s.after(0, "Published")
	s.all[0].Closed = true
	s.after(time.Hour, "Ready")
	s.all[0].Closed = false
	s.after(0, "Published")
}

func TestPrivateAndPublicAddressesAreNotMixed(t *testing.T) {
	s := newService(t, 2)
	s.all[0].WrongExposure, s.all[1].Addressed = true, false
	s.after(0, "Published Provisioning")
	s.all[1].Addressed = true
	s.after(0, "Ready Published")
}

func TestRandomHistories(t *testing.T) {
	deleted := 0
	for seed := range uint64(500) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newService(t, 3)
		lastInDNS, lastWanted := make([]time.Time, 3), make([]time.Time, 3)
		for range 100 {
			b := &s.all[r.IntN(3)]
			flag := []*bool{&b.Wanted, &b.Wanted, &b.Healthy, &b.Closed}[r.IntN(4)]
			*flag = !*flag
			before := slices.Clone(s.all)
			s.step()
			for i, b := range s.all {
				fail := func(what string) { t.Fatal(fmt.Sprint("seed ", seed, ": balancer ", i, " ", what)) }
				if before[i].State.Phase.InDNS() {
					lastInDNS[i] = s.now
				}
				if b.Wanted || b.State.UnwantedAt != nil && before[i].State.UnwantedAt == nil {
					lastWanted[i] = s.now
				}
				switch {
				case b.State.Phase.InDNS() && b.Closed:
					fail("is published though closed")
				case b.Wanted && b.Healthy && !b.Closed && !b.State.Phase.InDNS():
					fail("is wanted and healthy but not published")
				case b.State.Phase != v1alpha1.Deleting:
				case s.now.Sub(lastInDNS[i]) < drain || s.now.Sub(lastWanted[i]) < linger:
					fail("is deleted too soon")
				default:
					deleted++
					s.all[i], lastInDNS[i] = healthy(), time.Time{}
				}
			}
			s.now = s.now.Add(time.Duration(r.IntN(60)) * time.Second)
		}
	}
	if deleted == 0 {
		t.Error("no history reached a delete")
	}
}
