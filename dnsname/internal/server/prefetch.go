package server

import (
	"sync/atomic"

	"github.com/miekg/dns"
)

// prefetch reads the memory that a batch's answers will most likely need. It changes no answer. Answering waits for one
// cache miss after another, which is most of its time, while in these short loops the CPU waits for many at once.
//
// The result means nothing. It keeps the compiler from dropping the reads.
func (s *Server) prefetch(batch []datagram) (sum int) {
	var (
		q      query
		n      int
		flows  [batchSize]*atomic.Int64
		chains [batchSize]*atomic.Pointer[link]
	)
	for i := range batch {
		if q.raw = batch[i].query; isQuery(q.raw) && q.parseQuestion() {
			chains[n] = s.zone.names.chain(q.name())
			if s.limiter != nil {
				flows[n] = &s.limiter.nextFree[s.limiter.slot(batch[i].client, q.name(), dns.RcodeSuccess)]
			}
			n++
		}
	}
	for i := range n {
		chains[i].Load()
		if flows[i] != nil {
			flows[i].Load()
		}
	}
	for _, chain := range chains[:n] {
		if l := chain.Load(); l != nil {
			e := l.entry
			sum += len(e.only[0].packed) + int(e.room[0]+e.room[len(e.room)/2])
		}
	}
	return sum
}
