package rig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// Cost is what a controller spent on something.
type Cost struct {
	// Took is the time until the result showed.
	Took time.Duration
	// Requests are those to the clouds. Writes and Throttled are among them.
	Requests, Writes, Throttled int
	// KubeWrites are those that reached the API server, but for LeaseWrites:
	// a leader renews its lease whatever else it does.
	KubeWrites, LeaseWrites int
	// Operations and KubeOperations count both sides by kind.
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

// Meter starts a count. It empties the request log, so only the latest is valid.
func (r *Rig) Meter() Meter {
	r.World.ResetRequests()
	r.tap.throttled.Store(0)
	return Meter{rig: r, offset: r.AuditEnd(), Began: time.Now()}
}

// Cost returns all that has been spent so far on a result that showed at done.
func (m Meter) Cost(done time.Time) (c Cost, err error) {
	c = Cost{Took: done.Sub(m.Began), Throttled: int(m.rig.tap.throttled.Load()), Operations: map[string]int{}}
	for _, request := range m.rig.World.Requests() {
		c.Requests++
		c.Operations[request.Operation]++
		if request.Write {
			c.Writes++
		}
		if request.Status == http.StatusTooManyRequests {
			c.Throttled++
		}
	}
	c.KubeOperations = map[string]int{}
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

// Settled is Cost once the clouds have had no request for as long as quiet, so
// that what follows a result counts too.
func (m Meter) Settled(ctx context.Context, done time.Time, quiet time.Duration) (Cost, error) {
	if _, err := m.rig.AwaitQuiet(ctx, quiet); err != nil {
		return Cost{}, err
	}
	return m.Cost(done)
}

// AwaitQuiet waits until the log has a request, and then until none has come
// for as long as quiet. It returns when the last one came.
func (r *Rig) AwaitQuiet(ctx context.Context, quiet time.Duration) (last time.Time, err error) {
	err = wait.Poll{Every: quiet / 4}.For(ctx, func() error {
		requests := r.World.Requests()
		if len(requests) == 0 {
			return errors.New("the controller has made no cloud request")
		}
		last = slices.MaxFunc(requests, func(a, b sim.Request) int { return a.Time.Compare(b.Time) }).Time
		return wait.That(time.Since(last) >= quiet, "the controller keeps making cloud requests")
	})
	return last, err
}
