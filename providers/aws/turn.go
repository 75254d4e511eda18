package aws

import (
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
)

func (op *operation) limits() balancingLimits {
	if op.expectsClassic() {
		return op.api.classic.balancingLimits
	}
	return op.api.balancingLimits
}

// awaitTurn lets the operation begin only when the budget has enough for it to make progress.
func (op *operation) awaitTurn() error {
	switch {
	case op.Memory.queued && op.Serving() && op.limits().heavy.own.Remaining() <= createBurst/marginShare:
		return providers.Throttled(longWait)
	case op.Spec.Routine:
		return op.takeTurn(budget.Check)
	case op.Memory.last.Healthy > 0 && !op.Deleting:
		return op.takeTurn(budget.Change)
	}
	return op.takeTurn(budget.Build)
}

// takeTurn asks for the listings' pages and the tags, and for each port two reads and a write. A new balancer needs
// twice that.
func (op *operation) takeTurn(work budget.Work) error {
	requests := 6 + (op.balancers.Len()+op.targetGroups.Len())/pageSize + 3*len(op.Spec.Ports)
	if op.expectsClassic() {
		requests = 4 + listenerWrites // Its reads do not depend on the ports.
	}
	if op.Memory.queued {
		requests *= 2
	}
	return op.limits().line.Turn(op.Spec.Owner.Key(), work, requests)
}

// endTurn keeps the balancer's place if it has run out of requests and comes back at once. One that waits longer waits
// for another budget, and must not hold up the line meanwhile.
func (op *operation) endTurn(err error) {
	if e := providers.AsError(err); e == nil || e.Kind != providers.KindThrottled || e.After > budget.AskEvery {
		op.limits().line.Leave(op.Spec.Owner.Key())
	}
}
