package sim_test

import (
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// wantValues compares the results of a call, printed as by fmt.Sprintln.
func wantValues(t *testing.T, got, want string) {
	t.Helper()
	if got != want+"\n" {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPageByNumber(t *testing.T) {
	for number, want := range map[int]string{1: "[1 2] 2", 2: "[3] 2", 3: "[] 2", math.MaxInt: "[] 2"} {
		wantValues(t, fmt.Sprintln(sim.PageByNumber([]int{1, 2, 3}, number, 2)), want)
	}
	wantValues(t, fmt.Sprintln(sim.PageByNumber([]int{}, 1, 2)), "[] 1")
}

func TestPageByTokenSurvivesDeletions(t *testing.T) {
	serial := func(n int) int { return n }
	page, next, ok := sim.PageByToken([]int{4, 2, 3, 1}, "", 2, serial)
	wantValues(t, fmt.Sprintln(page, ok), "[1 2] true")
	wantValues(t, fmt.Sprintln(sim.PageByToken([]int{2, 3, 4}, next, 2, serial)), "[3 4]  true")
	wantValues(t, fmt.Sprintln(sim.PageByToken([]int{1}, "not a token", 2, serial)), "[]  false")
}

func TestTokenBucketFollowsTheTimeScale(t *testing.T) {
	bucket, now := sim.NewWorld(sim.Options{TimeScale: 0.5}).NewTokenBucket(10, 2), time.Now()
	wantValues(t, fmt.Sprintln(bucket.AllowN(now, 10), bucket.AllowN(now, 1)), "true false")
	wantValues(t, fmt.Sprintln(bucket.TokensAt(now.Add(time.Second))), "4")
}

func TestFixedWindow(t *testing.T) {
	window, now := new(sim.FixedWindow), time.Now()
	wantValues(t, fmt.Sprintln(window.Count(now, time.Minute)), "1 1m0s")
	wantValues(t, fmt.Sprintln(window.Count(now.Add(59*time.Second), time.Minute)), "2 1s")
	wantValues(t, fmt.Sprintln(window.Count(now.Add(time.Minute), time.Minute)), "1 1m0s")
}

func TestRunAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, hang, start := sim.NewBase(7), make(chan struct{}), time.Now()
		time.AfterFunc(time.Minute, func() { close(hang) })
		id := 0
		base.RunAfter(hang, time.Second, func() { id = base.NextID() })
		wantValues(t, fmt.Sprintln(id, time.Since(start)), "8 1m1s")

		wantValues(t, fmt.Sprintln(base.Close(), base.Close()), "true false")
		base.RunAfter(make(chan struct{}), time.Hour, func() { t.Error("work ran after Close") })
		wantValues(t, fmt.Sprintln(time.Since(start)), "1m1s")
	})
}
