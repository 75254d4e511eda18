package server

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/dnssec"
)

const optSize = 11

// reply is a response under construction.
type reply struct {
	buf                           []byte
	rcode                         int
	flags                         uint16
	answer, authority, additional int
	counts                        *tally

	// client is the resolver's address or, if scoped is set, the first one of the client subnet.
	client netip.Addr
	scoped bool
	// subnet is the option to echo, with scope.
	subnet []byte
	scope  int

	// signer is set if the reply is to be secured. entry is then that of the name, and rotation says how many bytes
	// of addresses were moved from the front of the answer to its end.
	signer   *dnssec.Signer
	entry    *entry
	rotation int
}

// newReply starts a response to q in buf's memory.
func newReply(buf []byte, q *query, rcode int) reply {
	buf = append(append(buf[:0], q.raw[:headerSize]...), q.question...)
	return reply{buf: buf, rcode: rcode, flags: flagQR | q.flags&(flagOpcode|flagRD|flagCD)}
}

func (r *reply) clear(q *query) {
	r.buf = r.buf[:headerSize+len(q.question)]
	r.answer, r.authority, r.additional = 0, 0, 0
}

// truncate drops all records, so that the client asks again over TCP.
func (r *reply) truncate(q *query) {
	r.clear(q)
	r.flags |= flagTC
}

// room is how many more bytes of records fit within limit.
func (r *reply) room(q *query, limit int) int {
	if q.edns {
		limit -= optSize + len(r.subnet)
	}
	return limit - len(r.buf)
}

// finish returns the packet, of at most limit bytes.
func (r *reply) finish(q *query, limit int) []byte {
	if r.room(q, limit) < 0 {
		r.truncate(q)
	}
	rcode := uint16(r.rcode)
	if q.edns {
		var flags byte
		if q.dnssecOK {
			flags = flagDO
		}
		if q.compactOK && r.signer != nil {
			flags |= flagCO
		}
		r.buf = append(r.buf, 0, 0, byte(dns.TypeOPT), maxUDPSize>>8, maxUDPSize&0xff, byte(rcode>>4&0xff),
			0, flags, 0, 0, byte(len(r.subnet)))
		if r.subnet != nil {
			r.buf = append(r.buf, r.subnet...)
			r.buf[len(r.buf)-len(r.subnet)+subnetScope] = byte(r.scope)
		}
		r.additional++
	}
	header := binary.BigEndian.AppendUint16(r.buf[:2], r.flags|rcode&0xf)
	for _, n := range [...]int{min(len(q.question), 1), r.answer, r.authority, r.additional} {
		header = appendLength(header, n)
	}
	return r.buf
}

// answer fills in the reply to a well-formed query. If that sets its signer, the caller must secure it.
func (z *Zone) answer(r *reply, q *query, client netip.Addr, limit int, now time.Time) {
	r.client = client
	apex, signer := z.apexOffset(q.name()), z.signer.Load()
	switch {
	case q.subnets > 0 && z.Locator != nil && !z.readSubnet(r, q), signer != nil && q.qtype == dns.TypeNXNAME:
		r.rcode = dns.RcodeFormatError
		return
	case apex < 0 || q.qclass != dns.ClassINET || q.isTransfer():
		r.rcode = dns.RcodeRefused
		return
	case !z.Valid(now):
		r.rcode = dns.RcodeServerFailure
		return
	}
	r.flags |= flagAA

	e := z.names.get(q.name())
	if signer != nil && q.dnssecOK {
		r.signer, r.entry = signer, e
	}
	switch {
	case e == nil:
		r.rcode = dns.RcodeNameError
	case apex == 0 && (q.qtype == dns.TypeSOA || q.qtype == dns.TypeANY):
		r.buf, r.answer = z.appendSOA(r.buf, questionName, z.serial(now)), 1
	case apex == 0 && q.qtype == dns.TypeNS:
		r.buf, r.answer = z.appendNS(r.buf), len(z.nameServers)
		// Glue would need signatures too, and resolvers have it from the parent.
		if len(z.glue) <= r.room(q, limit) && r.signer == nil {
			r.buf, r.additional = append(r.buf, z.glue...), z.glueCount
		}
	// ANY gets one record set, as RFC 8482 allows.
	case q.qtype == dns.TypeA || q.qtype == dns.TypeANY && len(e.a.shares) > 0:
		z.addAddresses(r, q, e, &e.a)
	case q.qtype == dns.TypeAAAA || q.qtype == dns.TypeANY:
		z.addAddresses(r, q, e, &e.aaaa)
	case apex == 0 && signer != nil:
		for _, data := range signer.Records[q.qtype] {
			r.buf = appendRecord(r.buf, questionName, q.qtype, dnssec.KeyTTL, data)
			r.answer++
		}
	}
	if r.answer == 0 {
		var owner [2]byte
		appendLength(owner[:0], 0xc000|(headerSize+apex))
		r.buf, r.authority = z.appendSOA(r.buf, owner[:], z.serial(now)), 1
	}
}

// addAddresses starts at a random record, since many clients use only the first.
func (z *Zone) addAddresses(r *reply, q *query, e *entry, f *family) {
	var packed []byte
	switch {
	case q.wantsPublished && q.wantsAnswered:
		for _, s := range f.shares {
			packed = append(packed, s.packed...)
		}
	case q.wantsPublished:
		packed = f.published
	case f.steered != nil && z.Locator != nil:
		packed = z.steer(r, e, f).pick()
	default:
		packed = f.shares.pick()
	}
	if len(packed) == 0 {
		return
	}
	r.answer = len(packed) / f.size
	r.rotation = rand.IntN(r.answer) * f.size
	r.buf = append(append(r.buf, packed[r.rotation:]...), packed[:r.rotation]...)
}
