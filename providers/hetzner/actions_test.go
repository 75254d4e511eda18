package hetzner

import (
	"slices"
	"testing"
	"time"
)

func TestAPollIsSentWhenItsLastActionIsDue(t *testing.T) {
	tracker, first := newActionTracker(nil), time.Now().Add(time.Hour)
	var polls []*poll
	for _, ms := range []time.Duration{0, 30, 200, 210, 120, 260, 900} {
		polls = append(polls, tracker.pollFor(first.Add(ms*time.Millisecond)))
	}
	var got []int64
	for _, p := range polls {
		got = append(got, p.last.Sub(first).Milliseconds())
	}
	if want := []int64{200, 200, 200, 260, 200, 260, 900}; !slices.Equal(got, want) {
		t.Errorf("the actions are polled after %v ms, want %v", got, want)
	}
}

func TestAPollWithEnoughActionsWaitsNoLonger(t *testing.T) {
	tracker, first := newActionTracker(nil), time.Now().Add(time.Hour)
	for ms := range time.Duration(20) {
		tracker.pollFor(first.Add(ms * time.Millisecond))
	}
	if len(tracker.polls) != 3 {
		t.Errorf("20 actions get %d polls, want 3", len(tracker.polls))
	}
}
