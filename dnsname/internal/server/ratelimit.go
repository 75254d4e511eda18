package server

import (
	"hash/maphash"
	"net/netip"
	"sync/atomic"
	"time"
)

const (
	limiterSlots = 1 << 16
	// burst is how many seconds' worth of answers a quiet client may get at once.
	burst = 5 * time.Second
)

// limiter keeps the server from being used to flood a forged source address. Its
// memory is fixed: flows share slots by a hash that clients cannot predict.
type limiter struct {
	seed  maphash.Seed
	epoch time.Time
	cost  time.Duration
	// nextFree holds, for each slot, the time at which its token bucket is full again.
	nextFree [limiterSlots]atomic.Int64
	refused  [limiterSlots]atomic.Uint32
}

type action uint8

const (
	send action = iota
	// slip sends an empty truncated reply, so that a real client behind a forged
	// address still gets through over TCP.
	slip
	drop
)

// newLimiter returns nil, which allows everything, for a rate of 0.
func newLimiter(perSecond int) *limiter {
	if perSecond <= 0 {
		return nil
	}
	return &limiter{seed: maphash.MakeSeed(), epoch: time.Now(), cost: time.Second / time.Duration(perSecond)}
}

// check counts answers by client network and name. Errors and NXDOMAIN count by network and rcode only, since each
// random name would otherwise get its own budget.
func (l *limiter) check(client netip.Addr, name []byte, rcode int, now time.Time) action {
	if l == nil {
		return send
	}
	slot := l.slot(client, name, rcode)
	t := int64(now.Sub(l.epoch))
	for {
		old := l.nextFree[slot].Load()
		next := max(old, t) + int64(l.cost)
		if next-t > int64(burst) {
			if l.refused[slot].Add(1)%2 == 1 {
				return slip
			}
			return drop
		}
		if l.nextFree[slot].CompareAndSwap(old, next) {
			return send
		}
	}
}

func (l *limiter) slot(client netip.Addr, name []byte, rcode int) uint64 {
	flow := struct {
		network [16]byte
		rcode   int
		name    uint64
	}{network: network(client).As16(), rcode: rcode}
	if rcode == 0 {
		flow.name = maphash.Bytes(l.seed, name)
	}
	return maphash.Comparable(l.seed, flow) % limiterSlots
}

// network returns the first address of the /24 or /56 that a client is in.
func network(client netip.Addr) netip.Addr {
	bits := 56
	if client = client.Unmap(); client.Is4() {
		bits = 24
	}
	p, _ := client.Prefix(bits)
	return p.Addr()
}
