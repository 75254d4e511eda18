package server

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

// transferMessageSize is where a transfer starts its next message.
const transferMessageSize = 32 << 10

// transfer answers a signed AXFR or IXFR. No history is kept, so IXFR gets the
// whole zone, as RFC 1995 allows.
func (s *Server) transfer(out *signer, request *dns.Msg) error {
	if rcode := s.mayTransfer(out); rcode != dns.RcodeSuccess {
		metrics.Transfers.WithLabelValues("refused").Inc()
		return out.send(newReply(nil, out.query, rcode))
	}
	// Read the serial before the records, so that a change in between gets a later serial.
	serial := s.zone.serial(out.now)
	r := newReply(nil, out.query, dns.RcodeSuccess)
	r.flags |= flagAA
	r.buf, r.answer = s.zone.appendSOA(r.buf, questionName, serial), 1
	if !out.tcp || isCurrent(request, serial) {
		return out.send(r)
	}
	err := s.sendZone(out, r, serial)
	metrics.Transfers.WithLabelValues(metrics.Result(err)).Inc()
	return err
}

func (s *Server) mayTransfer(x *signer) int {
	allowed := slices.ContainsFunc(s.options.TransferTo, func(p netip.Prefix) bool { return p.Contains(x.client) })
	switch {
	case x.tsigError != 0:
		return dns.RcodeNotAuth
	case !allowed || x.qclass != dns.ClassINET:
		return dns.RcodeRefused
	case s.zone.apexOffset(x.name()) != 0:
		return dns.RcodeNotAuth
	case x.qtype == dns.TypeAXFR && !x.tcp:
		return dns.RcodeNotImplemented
	case !s.zone.Valid(x.now):
		return dns.RcodeServerFailure
	}
	return dns.RcodeSuccess
}

// isCurrent reports whether an IXFR comes from a secondary that is not behind.
func isCurrent(request *dns.Msg, serial uint32) bool {
	if request.Question[0].Qtype != dns.TypeIXFR || len(request.Ns) == 0 {
		return false
	}
	soa, ok := request.Ns[0].(*dns.SOA)
	return ok && soa.Serial-serial < 1<<31 // RFC 1982
}

// sendZone appends the zone's records to r, which holds the opening SOA, and sends them.
func (s *Server) sendZone(out *signer, r reply, serial uint32) error {
	r.buf = s.zone.appendNS(r.buf)
	r.answer += len(s.zone.nameServers)
	for _, set := range s.zone.names.sets() {
		owner := wireName(set.Name)
		for _, a := range set.Flat() {
			if len(r.buf) >= transferMessageSize {
				if err := out.send(r); err != nil {
					return err
				}
				r.buf, r.answer = r.buf[:headerSize+len(out.question)], 0
			}
			r.buf = appendRecord(r.buf, owner, addressType(a), set.TTL, a.AsSlice())
			r.answer++
		}
	}
	r.buf = s.zone.appendSOA(r.buf, questionName, serial)
	r.answer++
	return out.send(r)
}
