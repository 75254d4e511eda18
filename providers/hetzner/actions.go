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
	// An action waits up to pollDelay for later ones, so that one request covers several. A poll that has enoughActions
	// waits no longer, so that a burst's results are written while the rest of it still runs.
	pollDelay       = 200 * time.Millisecond
	enoughActions   = 7
	maxPollInterval = 10 * time.Second
	// After its timeout the driver stops waiting for an action, and reads the balancer again.
	actionTimeout = 20 * time.Second
	createTimeout = 5 * time.Minute
)

// change is one write to a balancer.
type change struct {
	verb, what string
	// apply returns the balancer as it is after the action. If apply is nil, the balancer is read again instead.
	apply func(*balancer) *balancer
	// addedTarget is the target that the change adds, if any.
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

// trackedAction is a change that Hetzner has accepted, with the action that carries it out. Writes to one balancer are
// serial, so a balancer has at most one.
type trackedAction struct {
	change
	balancer int64
	// action is the last state seen, or nil if Hetzner no longer knows it.
	action  *hcloud.Action
	started time.Time
	// poll is the next poll. It is shared with other actions, and the tracker's lock guards it.
	poll *poll
	// nextPoll is the time of that poll when the tracker returned this copy.
	nextPoll time.Time
}

// poll is for the actions that are due from first to last, and is sent at last.
type poll struct {
	first, last time.Time
	actions     int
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

// actionTracker tracks the account's running actions, and polls them in batches.
type actionTracker struct {
	api *hcloud.Client
	// pollLock is a channel of size one, so that a caller can stop waiting for it when its context ends.
	pollLock chan struct{}

	mu      sync.Mutex
	byOwner map[providers.Owner]*trackedAction
	// typicalDuration is a moving average of how long actions take. It sets the time of the first poll.
	typicalDuration time.Duration
	// polls are those that are still to come.
	polls []*poll
}

func newActionTracker(api *hcloud.Client) *actionTracker {
	return &actionTracker{
		api: api, pollLock: make(chan struct{}, 1), byOwner: map[providers.Owner]*trackedAction{},
		typicalDuration: time.Second,
	}
}

func (a *actionTracker) start(owner providers.Owner, t trackedAction) trackedAction {
	a.mu.Lock()
	defer a.mu.Unlock()
	t.started = time.Now()
	t.poll = a.pollFor(t.started.Add(a.typicalDuration))
	t.nextPoll = t.poll.last
	a.byOwner[owner.Key()] = &t
	return t
}

// pollFor returns the poll for an action that is due at this time. The last action of a burst is not delayed at all.
func (a *actionTracker) pollFor(due time.Time) *poll {
	now := time.Now()
	a.polls = slices.DeleteFunc(a.polls, func(p *poll) bool { return !p.last.After(now) })
	for _, p := range a.polls {
		joined := *p
		if due.Before(p.first) {
			joined.first = due
		} else if due.After(p.last) {
			joined.last = due
		}
		if joined.last.Sub(joined.first) <= pollDelay && (p.actions < enoughActions || !due.After(p.last)) {
			*p = joined
			p.actions++
			return p
		}
	}
	p := &poll{first: due, last: due, actions: 1}
	a.polls = append(a.polls, p)
	return p
}

func (a *actionTracker) of(owner providers.Owner) (trackedAction, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t, ok := a.byOwner[owner.Key()]; ok {
		t.nextPoll = t.poll.last
		return *t, true
	}
	return trackedAction{}, false
}

func (a *actionTracker) forget(owner providers.Owner) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.byOwner, owner.Key())
}

// refresh polls if a poll is due, and returns the owner's action, which must exist.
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
	if t, ok = due(); !ok { // Another caller's poll has included this action.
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

// batch returns the ids for one poll: id and those of the oldest other running actions.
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
			if t.running() && !began.Before(t.poll.last) {
				t.poll = a.pollFor(time.Now().Add(min(time.Since(t.started)/3, maxPollInterval)))
			}
		}
	}
}

func (a *actionTracker) recordDuration(took time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.typicalDuration = (a.typicalDuration + 2*min(max(took, 50*time.Millisecond), 3*time.Second)) / 3
}
