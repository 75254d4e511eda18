package aws

import (
	"maps"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// createTurnLasts is how long a balancer that is not called again keeps a create from the others.
const createTurnLasts = 10 * time.Second

func (op *operation) limits() balancingLimits {
	if op.expectsClassic() {
		return op.api.classic.balancingLimits
	}
	return op.api.balancingLimits
}

// awaitTurn lets the operation begin only when the budget has enough for it to make progress.
func (op *operation) awaitTurn() error {
	if op.Memory.queued && op.Serving() {
		if err := op.awaitCreateTurn(); err != nil {
			return err
		}
	}
	switch {
	case op.Spec.Routine:
		return op.takeTurn(budget.Check)
	case op.Memory.last.Healthy > 0 && !op.Deleting:
		return op.takeTurn(budget.Change)
	}
	return op.takeTurn(budget.Build)
}

// awaitCreateTurn fails unless the budget has a create left that no other call is about to spend. Otherwise all that
// wait would send their reads for each one.
func (op *operation) awaitCreateTurn() error {
	op.mu.Lock()
	defer op.mu.Unlock()
	delete(op.creating, op.Spec.Owner.Key())
	maps.DeleteFunc(op.creating, func(_ providers.Owner, at time.Time) bool { return time.Since(at) > createTurnLasts })
	if op.limits().heavy.own.Remaining()-len(op.creating) <= createBurst/marginShare {
		op.Memory.queued = true
		return providers.Throttled(longWait)
	}
	op.creating[op.Spec.Owner.Key()] = time.Now()
	return nil
}

func (op *operation) endCreateTurn() {
	op.mu.Lock()
	defer op.mu.Unlock()
	delete(op.creating, op.Spec.Owner.Key())
}

// waitingBalancers counts those that wait for the request budget to be created.
func (r *region) waitingBalancers() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting)
}

// takeTurn asks for the listings' pages and the tags, and for each port two reads and a write. A new balancer needs
// twice that, and a resync from the snapshot one read for each port.
func (op *operation) takeTurn(work budget.Work) error {
	requests := 6 + (op.balancers.Len()+op.targetGroups.Len())/pageSize + 3*len(op.Spec.Ports)
	if op.expectsClassic() {
		requests = 4 + listenerWrites // Its reads do not depend on the ports.
	}
	if op.Spec.Routine && op.Memory.snapshot.serves(op.Spec) {
		requests = len(op.Spec.Ports)
	}
	if op.Memory.queued {
		requests *= 2
	}
	return op.limits().line.Turn(op.Spec.Owner.Key(), work, requests)
}

// endTurn keeps the balancer's place if it has run out of requests and comes back at once. One that waits longer waits
// for another budget, and must not hold up the line meanwhile.
func (op *operation) endTurn(err error) {
	throttled := engine.IsKind(err, providers.KindThrottled)
	leaves := !throttled || providers.AsError(err).After > budget.AskEvery
	if leaves {
		op.limits().line.Leave(op.Spec.Owner.Key())
	}
	if leaves && !op.keepsCreateTurn {
		op.endCreateTurn()
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	delete(op.waiting, op.Spec.Owner.Key())
	if throttled && op.lb == nil && op.isNew() {
		op.waiting[op.Spec.Owner.Key()] = true
	}
}
