package rig

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// Cost is the time and the requests that a controller needed for one step.
type Cost struct {
	// Took is the time until the step's result was visible.
	Took time.Duration
	// Requests are those to the clouds. Writes and Throttled are among them.
	Requests, Writes, Throttled int
	// KubeWrites counts the writes that reached the API server, except to Leases. Those are in
	// LeaseWrites, because a leader renews its lease even when idle.
	KubeWrites, LeaseWrites int
	// Operations counts cloud requests by operation, and KubeOperations Kubernetes writes by verb
	// and resource.
	Operations, KubeOperations map[string]int
}

func (c Cost) String() string {
	return fmt.Sprintf("%.2f s; %d cloud requests, %d writes, %d throttled %v; %d Kubernetes writes %v",
		c.Took.Seconds(), c.Requests, c.Writes, c.Throttled, c.Operations, c.KubeWrites, c.KubeOperations)
}

// Meter counts from the moment it is made.
type Meter struct {
	Began  time.Time
	rig    *Rig
	offset int64
}

// Meter starts a count. It empties the request log, so only the latest Meter is valid.
func (r *Rig) Meter() Meter {
	r.World.ResetRequests()
	r.recorder.throttled.Store(0)
	return Meter{rig: r, offset: r.AuditEnd(), Began: time.Now()}
}

// Cost returns the requests made since the Meter began. done is when the step's result became visible.
func (m Meter) Cost(done time.Time) (c Cost, err error) {
	tally := m.rig.World.Tally()
	c = Cost{
		Took: done.Sub(m.Began), Requests: tally.Requests, Writes: tally.Writes, Operations: tally.Operations,
		Throttled: tally.Throttled + int(m.rig.recorder.throttled.Load()), KubeOperations: map[string]int{},
	}
	writes, _, err := m.rig.Audit(m.offset)
	for _, write := range writes {
		c.KubeOperations[write.Verb+" "+write.Resource()]++
		if write.Resource() == "leases" {
			c.LeaseWrites++
		} else {
			c.KubeWrites++
		}
	}
	return c, err
}

// Settled waits until the clouds have had no request for the duration quiet, and returns Cost. So
// it also counts the requests that follow the result.
func (m Meter) Settled(ctx context.Context, done time.Time, quiet time.Duration) (Cost, error) {
	if _, err := m.rig.AwaitQuiet(ctx, quiet); err != nil {
		return Cost{}, err
	}
	return m.Cost(done)
}

// AwaitQuiet waits for at least one cloud request, and then for the duration quiet without any. It
// returns the time of the last request.
func (r *Rig) AwaitQuiet(ctx context.Context, quiet time.Duration) (last time.Time, err error) {
	err = wait.Poll{Every: quiet / 4}.For(ctx, func() error {
		if last = r.World.Tally().Last; last.IsZero() {
			return errors.New("the controller has made no cloud request")
		}
		return wait.That(time.Since(last) >= quiet, "the controller keeps making cloud requests")
	})
	return last, err
}
