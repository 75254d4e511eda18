package hetzner

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
)

const (
	actionsPerPoll = 25
	// pollGrid lines up the times at which balancers ask again, so that one
	// request serves all whose actions began together.
	pollGrid        = 200 * time.Millisecond
	maxPollInterval = 10 * time.Second
	// An action that outlasts its patience is given up, and the balancer read again.
	actionTimeout = 20 * time.Second
	createTimeout = 5 * time.Minute
)

// change is one write to a balancer.
type change struct {
	verb, what string
	// apply gives the balancer as it is after the action. If nil, it is read again.
	apply func(*balancer) *balancer
	// adds is the target that the change adds, if any.
	addedTarget targetRoute
}

func (c change) String() string { return c.verb + " " + c.what }

func (c change) pastTense() string {
	if c.verb[len(c.verb)-1] == 'e' {
		return c.verb + "d " + c.what
	}
	return c.verb + "ed " + c.what
}

var (
	creation = change{verb: "create", what: "the balancer"}
	deletion = change{verb: "delete", what: "the balancer"}
)

func (c change) is(other change) bool { return c.verb == other.verb && c.what == other.what }

// job is a change whose action Hetzner has accepted. Writes to one balancer
// are serial, so it has at most one.
type trackedAction struct {
	change
	balancer int64
	// action is the last state seen, or nil if Hetzner no longer knows it.
	action            *hcloud.Action
	started, nextPoll time.Time
}

func (t trackedAction) running() bool {
	return t.action != nil && t.action.Status == hcloud.ActionStatusRunning
}

func (t trackedAction) timedOut() bool {
	if t.is(creation) {
		return time.Since(t.started) > createTimeout
	}
	return time.Since(t.started) > actionTimeout
}

func (t trackedAction) waitError() error {
	return providers.Working(max(time.Until(t.nextPoll), time.Millisecond), "waiting for Hetzner to %s", t.change)
}

// actions follows the account's running actions, and polls them together.
type actionTracker struct {
	api *hcloud.Client
	// polling has room for one, and is a lock that a caller can give up on.
	pollLock chan struct{}

	mu      sync.Mutex
	byOwner map[providers.Owner]*trackedAction
	// usual is how long actions have lately taken.
	typicalDuration time.Duration
	gridStart       time.Time
}

func newActionTracker(api *hcloud.Client) *actionTracker {
	return &actionTracker{api: api, pollLock: make(chan struct{}, 1), byOwner: map[providers.Owner]*trackedAction{}, typicalDuration: time.Second}
}

func (a *actionTracker) start(owner providers.Owner, t trackedAction) trackedAction {
	a.mu.Lock()
	defer a.mu.Unlock()
	t.started = time.Now()
	if t.nextPoll = t.started.Add(a.typicalDuration); len(a.byOwner) == 0 {
		a.gridStart = t.nextPoll // An action by itself waits for no other.
	}
	t.nextPoll = a.onGrid(t.nextPoll)
	a.byOwner[owner.Key()] = &t
	return t
}

func (a *actionTracker) onGrid(t time.Time) time.Time {
	return a.gridStart.Add((t.Sub(a.gridStart) + pollGrid - 1).Truncate(pollGrid))
}

func (a *actionTracker) of(owner providers.Owner) (trackedAction, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t, ok := a.byOwner[owner.Key()]; ok {
		return *t, true
	}
	return trackedAction{}, false
}

func (a *actionTracker) forget(owner providers.Owner) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.byOwner, owner.Key())
}

// refresh returns the owner's job, which must exist, after a poll if one is due.
func (a *actionTracker) refresh(ctx context.Context, owner providers.Owner) (trackedAction, error) {
	due := func() (trackedAction, bool) {
		t, _ := a.of(owner)
		return t, t.running() && !time.Now().Before(t.nextPoll)
	}
	t, ok := due()
	if !ok {
		return t, nil
	}
	select {
	case a.pollLock <- struct{}{}:
		defer func() { <-a.pollLock }()
	case <-ctx.Done():
		return t, explain(ctx.Err(), "follow an action")
	}
	if t, ok = due(); !ok { // The poll that held the lock has covered it.
		return t, nil
	}
	began, ids := time.Now(), a.batch(t.action.ID)
	found, _, err := a.api.Action.List(ctx, hcloud.ActionListOpts{ID: ids})
	if err != nil && !hcloud.IsError(err, hcloud.ErrorCodeNotFound) {
		return t, explain(err, "follow an action")
	}
	a.record(ids, found, began)
	t, _ = a.of(owner)
	return t, nil
}

// batch is id and the oldest other running actions.
func (a *actionTracker) batch(id int64) []int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	var others []int64
	for _, t := range a.byOwner {
		if t.running() && t.action.ID != id && !t.timedOut() {
			others = append(others, t.action.ID)
		}
	}
	slices.Sort(others)
	return append(others[:min(len(others), actionsPerPoll-1)], id)
}

func (a *actionTracker) record(asked []int64, found []*hcloud.Action, began time.Time) {
	states := make(map[int64]*hcloud.Action, len(asked))
	for _, id := range asked {
		states[id] = nil
	}
	for _, action := range found {
		states[action.ID] = action
		if action.Status == hcloud.ActionStatusSuccess && !action.Finished.IsZero() {
			a.recordDuration(action.Finished.Sub(action.Started))
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.byOwner {
		if !t.running() {
			continue
		}
		if state, ok := states[t.action.ID]; ok {
			t.action = state
			if !began.Before(t.nextPoll) {
				t.nextPoll = a.onGrid(time.Now().Add(min(time.Since(t.started)/3, maxPollInterval)))
			}
		}
	}
}

func (a *actionTracker) recordDuration(took time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.typicalDuration = (a.typicalDuration + 2*min(max(took, 50*time.Millisecond), 3*time.Second)) / 3
}
