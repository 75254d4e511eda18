package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// FaultKind is a way in which a cloud misbehaves.
type FaultKind string

// The kinds of fault.
const (
	// Latency delays requests by [Fault.Delay].
	Latency FaultKind = "latency"
	// Hang gives no answer until the client gives up or the fault is removed.
	// The request is then dropped, and never commits.
	Hang FaultKind = "hang"
	// Throttle answers with the cloud's rate-limit error. [Fault.Delay] is the
	// wait that the answer asks for, in clouds that name one.
	Throttle FaultKind = "throttle"
	// ServerError answers with [Fault.Status], by default 500.
	ServerError FaultKind = "server-error"
	// LostReply commits a write and then cuts the connection, or answers with
	// [Fault.Status] if that is set.
	LostReply FaultKind = "lost-reply"
	// LateCommit fails a write at once, as LostReply does, but still commits it after
	// [Fault.Delay]. With no delay, it commits when the fault is removed.
	LateCommit FaultKind = "late-commit"
	// ActionFails accepts a write whose background work then fails.
	ActionFails FaultKind = "action-fails"
	// ActionHangs accepts a write whose background work does not end until the
	// fault is removed.
	ActionHangs FaultKind = "action-hangs"
	// StaleListing makes a listing repeat its last response. A listing with no earlier
	// response leaves out what was created since the fault was added.
	StaleListing FaultKind = "stale-listing"
	// RevokedToken refuses the credential.
	RevokedToken FaultKind = "revoked-token"
	// LostScope accepts the credential, but responds as if the account were empty.
	LostScope FaultKind = "lost-scope"
	// QuotaFull refuses to create balancers.
	QuotaFull FaultKind = "quota-full"
	// DeadRegion answers 503 to requests about the region, cuts its traffic
	// and fails its health checks.
	DeadRegion FaultKind = "dead-region"
)

// FaultKinds lists every kind.
func FaultKinds() []FaultKind {
	return []FaultKind{
		Latency, Hang, Throttle, ServerError, LostReply, LateCommit, ActionFails,
		ActionHangs, StaleListing, RevokedToken, LostScope, QuotaFull, DeadRegion,
	}
}

// Fault is an injected failure and the requests it applies to. An empty selector matches
// everything. If several faults would each decide the reply to a request, the oldest one
// applies.
type Fault struct {
	Kind FaultKind `json:"kind"`

	Provider   string `json:"provider,omitempty"`
	Region     string `json:"region,omitempty"`
	Credential string `json:"credential,omitempty"` // token or access key id
	Operation  string `json:"operation,omitempty"`  // as in [Request.Operation]
	WritesOnly bool   `json:"writesOnly,omitempty"`
	// Skip lets that many matching requests pass first.
	Skip int `json:"skip,omitempty"`
	// Count is how many requests the fault applies to; zero means all.
	Count int `json:"count,omitempty"`

	Status int           `json:"status,omitempty"` // 500 to 599
	Delay  time.Duration `json:"-"`                // not scaled
}

func (f Fault) validate() error {
	switch {
	case !slices.Contains(FaultKinds(), f.Kind):
		return fmt.Errorf("unknown kind %q: use one of %v", f.Kind, FaultKinds())
	case f.Skip < 0 || f.Count < 0 || f.Delay < 0:
		return errors.New("skip, count and delay cannot be negative")
	case f.Status != 0 && (f.Status < 500 || f.Status > 599):
		return fmt.Errorf("status %d is not between 500 and 599", f.Status)
	case f.Kind == Latency && f.Delay == 0:
		return errors.New(`latency needs a delay, such as "200ms"`)
	case f.Kind == DeadRegion && f.Region == "":
		return errors.New("dead-region needs a region")
	case f.Kind == DeadRegion &&
		(f.Skip != 0 || f.Count != 0 || f.Credential != "" || f.Operation != "" || f.WritesOnly):
		return errors.New("dead-region takes only a provider and a region")
	}
	return nil
}

func (f Fault) matches(c Call) bool {
	return f.canAffect(c) && selects(f.Provider, c.Provider) && selects(f.Region, c.Region) &&
		selects(f.Credential, c.Credential) && selects(f.Operation, c.Operation)
}

// canAffect reports whether this kind of fault has an effect on the call. Other calls
// must not use up its Count.
func (f Fault) canAffect(c Call) bool {
	switch f.Kind {
	case LostReply, LateCommit, ActionFails, ActionHangs, QuotaFull:
		return c.Write
	case StaleListing:
		return c.Listing
	default:
		return c.Write || !f.WritesOnly
	}
}

// decidesReply reports whether the fault decides what the client gets back.
func (f Fault) decidesReply() bool {
	kinds := []FaultKind{Hang, Throttle, ServerError, LostReply, LateCommit, RevokedToken, DeadRegion}
	return slices.Contains(kinds, f.Kind)
}

func selects(selector, value string) bool { return selector == "" || selector == value }

// FaultStatus is a fault that has been added and not removed.
type FaultStatus struct {
	Fault
	ID   int `json:"id"`
	Hits int `json:"hits"`
}

type activeFault struct {
	FaultStatus
	skipped int
	since   time.Time
	ctx     context.Context // ends when the fault is removed
	cancel  context.CancelFunc
}

// AddFault switches a fault on and returns its id.
func (w *World) AddFault(f Fault) (int, error) {
	if err := f.validate(); err != nil {
		return 0, err
	}
	active := &activeFault{FaultStatus: FaultStatus{Fault: f}, since: time.Now()}
	active.ctx, active.cancel = context.WithCancel(context.Background())
	w.mu.Lock()
	w.lastFault++
	active.ID = w.lastFault
	w.faults = append(w.faults, active)
	w.mu.Unlock()
	if f.Kind == DeadRegion {
		for _, p := range w.allPlanes() {
			if p.dead() {
				p.cutConnections()
			}
		}
	}
	return active.ID, nil
}

// Inject is AddFault for a fault written in a test: it panics on an invalid
// one, and returns the function that removes it.
func (w *World) Inject(f Fault) (remove func()) {
	id, err := w.AddFault(f)
	if err != nil {
		panic("sim: " + err.Error())
	}
	return func() { w.RemoveFault(id) }
}

// RemoveFault switches a fault off and reports whether it was on.
func (w *World) RemoveFault(id int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.IndexFunc(w.faults, func(f *activeFault) bool { return f.ID == id })
	if i < 0 {
		return false
	}
	w.faults[i].cancel()
	w.faults = slices.Delete(w.faults, i, i+1)
	return true
}

// ClearFaults switches every fault off.
func (w *World) ClearFaults() {
	for _, f := range w.Faults() {
		w.RemoveFault(f.ID)
	}
}

// Faults lists the faults, oldest first, including those whose Count is used up.
func (w *World) Faults() []FaultStatus {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return lists.Map(w.faults, func(f *activeFault) FaultStatus { return f.FaultStatus })
}

// matchFaults returns the faults that apply to a call, and adds one to their Hits.
func (w *World) matchFaults(c Call) []*activeFault {
	w.mu.Lock()
	defer w.mu.Unlock()
	var hits []*activeFault
	answered := false
	for _, f := range w.faults {
		if !f.matches(c) || (f.Count > 0 && f.Hits >= f.Count) || (answered && f.decidesReply()) {
			continue
		}
		if f.skipped < f.Skip {
			f.skipped++
			continue
		}
		f.Hits++
		answered = answered || f.decidesReply()
		hits = append(hits, f)
	}
	return hits
}

// RegionDead reports whether a [DeadRegion] fault covers the region.
func (w *World) RegionDead(provider, region string) bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return slices.ContainsFunc(w.faults, func(f *activeFault) bool {
		return f.Kind == DeadRegion && selects(f.Provider, provider) && f.Region == region
	})
}
