package server

import (
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

// Counters are looked up once, off the packet path.
var (
	udpResponses = responseCounters("udp")
	tcpResponses = responseCounters("tcp")
	dropped      = metrics.RateLimited.WithLabelValues("dropped")
	slipped      = metrics.RateLimited.WithLabelValues("truncated")
	placed       = metrics.Steered.WithLabelValues("placed")
	unplaced     = metrics.Steered.WithLabelValues("unplaced")
)

func responseCounters(transport string) (counters [dns.RcodeBadVers + 1]prometheus.Counter) {
	for _, rcode := range []int{dns.RcodeSuccess, dns.RcodeFormatError, dns.RcodeServerFailure, dns.RcodeNameError,
		dns.RcodeNotImplemented, dns.RcodeRefused, dns.RcodeNotAuth} {
		counters[rcode] = metrics.Responses.WithLabelValues(transport, dns.RcodeToString[rcode])
	}
	counters[dns.RcodeBadVers] = metrics.Responses.WithLabelValues(transport, "BADVERS")
	return counters
}

// tally sums up one batch's counts, so that workers do not write to the same memory for each query. A nil tally counts
// at once.
type tally []count

type count struct {
	counter prometheus.Counter
	n       int
}

func (t *tally) add(counter prometheus.Counter) {
	if t == nil {
		counter.Inc()
		return
	}
	for i := range *t {
		if c := &(*t)[i]; c.counter == counter {
			c.n++
			return
		}
	}
	*t = append(*t, count{counter, 1})
}

func (t *tally) flush() {
	for _, c := range *t {
		c.counter.Add(float64(c.n))
	}
	*t = (*t)[:0]
}
