package linode

import (
	"math"
	"sync"
	"time"
)

// The listing of an account's balancers shows nothing of their configs or backends, and Linode does not promise that a
// balancer's `updated` follows those. So each balancer must be read by itself, and in a large account they take turns.
//
// A check reads a balancer's configs. Each has a count of healthy and of other backends, which reveals most outside
// changes. An audit lists the configs and all their backends.
const (
	// checkRequests and auditRequests are what the turns of all balancers take in a minute.
	checkRequests = 400
	auditRequests = 130
	// auditShare is the highest percentage of the rate limit for listings that audits are scheduled to use.
	auditShare = 65
	// sharedAuditInterval is how long after an audit a change of one member skips the next, which reads all members.
	sharedAuditInterval = 5 * time.Minute
)

// checksByListing reports whether the rate limit for listings has been raised enough for checks. Otherwise they read
// each config by its id, which has a higher limit, takes more requests and does not show an added config.
func (op *operation) checksByListing() bool {
	return op.limits.listings.size()*highReserve/100 > checkRequests+auditRequests
}

func (op *operation) checkDue() bool {
	requests := len(op.Memory.configs)
	if op.checksByListing() {
		requests = 1
	}
	return op.hasTurn(op.Memory.readShare, requests, checkRequests)
}

func (op *operation) auditDue() bool {
	requests := 1 + len(op.Memory.configs)
	perMinute := max(min(auditRequests, op.limits.listings.size()*auditShare/100), 1)
	if !op.trafficChanged && !op.healthPoll {
		return op.hasTurn(op.Memory.auditedShare, requests, perMinute)
	}
	// An audit would delay the change, so it is left to a resync, unless changes keep taking the resyncs' place.
	overdue := time.Minute + time.Minute*time.Duration(op.Balancers()*requests)/time.Duration(perMinute)
	if shared(op.Spec) {
		overdue = max(overdue, sharedAuditInterval)
	}
	return op.started.Sub(op.Memory.auditedAt) > overdue
}

// hasTurn reports whether a turn has come since op.share was last. Each turn takes so many requests, and all balancers
// have equal shares of perMinute. In a small account every call is a turn.
func (op *operation) hasTurn(last float64, requests, perMinute int) bool {
	if op.Balancers()*requests <= perMinute {
		return true
	}
	// Balancers that were all read at once, as after a restart, must not all be due at once. Multiples of the golden
	// ratio spread their turns evenly, however many there are.
	offset := float64(op.Memory.number) * math.Phi
	turns := func(share float64) int { return int(offset + share*float64(perMinute)/float64(requests)) }
	return turns(op.share) > turns(last)
}

// markRead records that this call has read the configs and, in an audit, the backends.
func (op *operation) markRead(audit bool) {
	m := op.Memory
	if m.readAt, m.readShare = op.started, op.share; audit {
		m.auditedAt, m.auditedShare = op.started, op.share
	}
}

// shareClock divides the time that passes between the account's balancers. Turns that follow it keep their order, and
// their cost in requests, while balancers come and go.
type shareClock struct {
	mu      sync.Mutex
	at      time.Time
	minutes float64
}

// share returns the minutes that one balancer has had so far.
func (c *shareClock) share(balancers int) float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.minutes += now.Sub(c.at).Minutes() / float64(max(balancers, 1))
	c.at = now
	return c.minutes
}
