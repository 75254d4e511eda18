package server

import (
	"bytes"
	"errors"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/spanlb/spanlb/dnsname/internal/dnssec"
)

const (
	// Each missing name costs a signature, which takes about 45 µs. Over UDP, real answers queue behind it, so it has
	// the lower cap, of about 1% of a core.
	udpDenialsPerSecond = 100
	tcpDenialsPerSecond = 500
	denialBurst         = 50
)

// SetSigner makes the zone signed, or changes its keys.
func (z *Zone) SetSigner(s *dnssec.Signer) { z.signer.Store(s) }

// secure adds the signatures, or the proof that there are no records, to a reply for a client that validates. If it
// fails, the reply has no records.
func (z *Zone) secure(r *reply, q *query, budget *rate.Limiter, now time.Time) (err error) {
	if r.answer > 0 {
		err = r.sign(&r.answer, q.name(), headerSize+len(q.question), nil, now)
	} else {
		err = z.deny(r, q, budget, now)
	}
	if err != nil {
		r.clear(q)
		r.rcode = dns.RcodeServerFailure
	}
	return err
}

// secureUDP sends a client to TCP when the budget is spent. That has its own, which forged queries cannot spend.
func (z *Zone) secureUDP(r *reply, q *query, budget *rate.Limiter, now time.Time) {
	if errors.Is(z.secure(r, q, budget, now), dnssec.ErrOverBudget) {
		r.rcode = dns.RcodeSuccess
		r.truncate(q)
	}
}

// sign appends the signatures of the record set that fills the buffer from start on, and adds them to count.
func (r *reply) sign(count *int, owner []byte, start int, budget *rate.Limiter, now time.Time) error {
	// Undo the rotation, so that each set is signed once and not once for each first record.
	var scratch [512]byte
	rrset := r.buf[start:]
	cut := len(rrset) - r.rotation
	content := append(append(append(scratch[:0], owner...), rrset[cut:]...), rrset[:cut]...)
	copy(content[len(owner):], questionName) // An SOA's pointer varies with the question.
	signatures, err := r.signer.Sign(content, budget, now)
	ttl := uint32(uint16At(rrset, 6))<<16 | uint32(uint16At(rrset, 8))
	for _, data := range signatures {
		r.buf = appendRecord(r.buf, rrset[:2], dns.TypeRRSIG, ttl, data)
	}
	*count += len(signatures)
	return err
}

// deny adds a compact denial, as in RFC 9824, to a reply that holds the SOA: one NSEC record that covers only the name
// asked for. A missing name is said to exist with the type NXNAME, which saves the proof that there is no wildcard.
func (z *Zone) deny(r *reply, q *query, budget *rate.Limiter, now time.Time) error {
	name, apex, start := q.name(), z.apexOffset(q.name()), headerSize+len(q.question)
	section := &r.authority
	if q.qtype == dns.TypeNSEC || q.qtype == dns.TypeRRSIG {
		// The record says that every name has these two types, so it cannot deny them.
		r.clear(q)
		section = &r.answer
	} else if err := r.sign(section, z.apex, start, nil, now); err != nil {
		return err
	}
	if r.entry != nil {
		budget = nil
	}
	if !q.compactOK || section == &r.answer {
		r.rcode = dns.RcodeSuccess
	}

	var scratch [maxWireName + 64]byte
	data := appendTypes(appendSuccessor(scratch[:0], name, apex), r.entry, apex == 0, q.qtype)
	start, r.buf = len(r.buf), appendRecord(r.buf, questionName, dns.TypeNSEC, negativeTTL, data)
	end := len(r.buf)
	err := r.sign(section, name, start, budget, now)
	if q.qtype == dns.TypeRRSIG {
		r.buf = append(r.buf[:start], r.buf[end:]...)
	} else {
		*section++
	}
	return err
}

// appendTypes appends the type bitmap of a name. Resolvers deny other types from a cached NSEC record, so a name with
// addresses lists both families, except the one that was asked for.
func appendTypes(b []byte, e *entry, isApex bool, asked uint16) []byte {
	var bitmap [dns.TypeNXNAME/8 + 1]byte
	set := func(types ...uint16) {
		for _, t := range types {
			if t != asked || t == dns.TypeNSEC || t == dns.TypeRRSIG {
				bitmap[t/8] |= 0x80 >> (t % 8)
			}
		}
	}
	set(dns.TypeRRSIG, dns.TypeNSEC)
	if e == nil {
		set(dns.TypeNXNAME)
	} else if e != nonTerminal {
		set(dns.TypeA, dns.TypeAAAA)
	}
	if isApex {
		set(dns.TypeNS, dns.TypeSOA, dns.TypeDNSKEY, dns.TypeCDS, dns.TypeCDNSKEY)
	}
	window := bytes.TrimRight(bitmap[:], "\x00")
	return append(append(b, 0, byte(len(window))), window...)
}

// appendSuccessor appends the name that follows name in canonical order, as in RFC 4471. That is \000.<name>, unless it
// would be too long. The apex begins at the offset apex.
func appendSuccessor(b, name []byte, apex int) []byte {
	if len(name)+2 <= maxWireName {
		return append(append(b, 1, 0), name...)
	}
	for apex > 0 {
		label, parent := name[1:1+name[0]], name[1+name[0]:]
		if len(label) < 63 && len(name) < maxWireName {
			return append(append(append(append(b, name[0]+1), label...), 0), parent...)
		}
		for len(label) > 0 && label[len(label)-1] == 0xff {
			label = label[:len(label)-1]
		}
		if len(label) > 0 {
			b = append(append(b, byte(len(label))), label...)
			last := &b[len(b)-1]
			if *last++; *last == 'A' { // Capitals sort as small letters.
				*last = 'Z' + 1
			}
			return append(b, parent...)
		}
		name, apex = parent, apex-len(name)+len(parent)
	}
	return append(b, name...)
}
