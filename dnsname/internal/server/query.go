package server

import (
	"encoding/binary"

	"github.com/miekg/dns"
)

const (
	headerSize  = 12
	maxWireName = 255
	// maxUDPSize avoids IP fragments on any path that carries IPv6.
	maxUDPSize = 1232
	// maxQuerySize bounds what is read of one query, over either transport.
	maxQuerySize = 4096

	flagQR     = 1 << 15
	flagOpcode = 0xf << 11
	flagAA     = 1 << 10
	flagTC     = 1 << 9
	flagRD     = 1 << 8
	flagCD     = 1 << 4
	// In the first byte of the EDNS flags: DNSSEC OK, and Compact Answers OK.
	flagDO = 1 << 7
	flagCO = 1 << 6

	// OptionPublished is a private EDNS option that asks for every published
	// address of a name, whatever its weight, priority or health. Other servers
	// ignore it, as RFC 6891 requires. A server that can place clients shows that by
	// giving a client subnet in the same query a scope above 0.
	OptionPublished = 65310
	// OptionAnswered, beside OptionPublished, narrows that to the addresses that
	// clients get now, whatever their weight. An older server ignores it, and so errs
	// on the safe side.
	OptionAnswered = 65311
)

// query is a parsed request. Parsing allocates nothing, which is why the packet
// path does not go through dns.Msg.
type query struct {
	raw   []byte
	flags uint16
	// question is the section as it was sent, or empty if it is malformed.
	question      []byte
	nameBuf       [maxWireName]byte
	nameLen       int
	qtype, qclass uint16

	edns, dnssecOK, compactOK     bool
	wantsPublished, wantsAnswered bool
	version                       uint8
	udpSize                       int
	signed                        bool
	// subnet is the last of subnets client subnet options, with its code and length.
	subnet  []byte
	subnets int
}

// name is the name asked for, in lower-case wire form.
func (q *query) name() []byte { return q.nameBuf[:q.nameLen] }

func (q *query) isTransfer() bool { return q.qtype == dns.TypeAXFR || q.qtype == dns.TypeIXFR }

// isQuery is false for responses and short packets, which must get no reply. Two servers could otherwise answer each
// other's errors for ever.
func isQuery(b []byte) bool { return len(b) >= headerSize && uint16At(b, 2)&flagQR == 0 }

// parse reads b, which must have passed isQuery. It returns the error rcode, or RcodeSuccess.
func (q *query) parse(b []byte) int {
	*q = query{raw: b, flags: uint16At(b, 2), udpSize: dns.MinMsgSize}
	wellFormed := uint16At(b, 4) == 1 && q.parseQuestion() && q.parseRecords()
	switch {
	case q.flags&flagOpcode != 0:
		return dns.RcodeNotImplemented
	case !wellFormed:
		return dns.RcodeFormatError
	case q.version != 0:
		return dns.RcodeBadVers
	}
	return dns.RcodeSuccess
}

func (q *query) parseQuestion() bool {
	b := q.raw[headerSize:]
	n := 0
	for n < len(b) && b[n] != 0 {
		if b[n] > 63 { // The first name in a message cannot be a compression pointer.
			return false
		}
		n += 1 + int(b[n])
	}
	if n++; n > maxWireName || n+4 > len(b) {
		return false
	}
	// Convert to lower case. Length bytes are below 'A', so they are unchanged.
	for i, c := range b[:n] {
		if c-'A' < 26 {
			c |= 0x20
		}
		q.nameBuf[i] = c
	}
	q.nameLen, q.question = n, b[:n+4]
	q.qtype, q.qclass = uint16At(b, n), uint16At(b, n+2)
	return true
}

// parseRecords walks the other three sections, for OPT and TSIG.
func (q *query) parseRecords() bool {
	additional := int(uint16At(q.raw, 10))
	b := q.raw[headerSize+len(q.question):]
	for left := int(uint16At(q.raw, 6)) + int(uint16At(q.raw, 8)) + additional; left > 0; left-- {
		owner := nameLength(b)
		if owner+10 > len(b) {
			return false
		}
		fixed := b[owner:]
		end := 10 + int(uint16At(fixed, 8))
		if end > len(fixed) {
			return false
		}
		switch uint16At(fixed, 0) {
		case dns.TypeOPT:
			if q.edns || left > additional || owner != 1 || !q.parseOPT(fixed[:end]) {
				return false
			}
		case dns.TypeTSIG:
			if left != 1 || additional == 0 {
				return false
			}
			q.signed = true
		}
		b = fixed[end:]
	}
	return len(b) == 0
}

func (q *query) parseOPT(b []byte) bool {
	q.edns, q.version, q.dnssecOK, q.compactOK = true, b[5], b[6]&flagDO != 0, b[6]&flagCO != 0
	q.udpSize = min(max(int(uint16At(b, 2)), dns.MinMsgSize), maxUDPSize)
	options := b[10:]
	for len(options) >= 4 {
		end := 4 + int(uint16At(options, 2))
		if end > len(options) {
			return false
		}
		switch uint16At(options, 0) {
		case OptionPublished:
			q.wantsPublished = true
		case OptionAnswered:
			q.wantsAnswered = true
		case dns.EDNS0SUBNET:
			q.subnet, q.subnets = options[:end], q.subnets+1
		}
		options = options[end:]
	}
	return len(options) == 0
}

// nameLength returns how many bytes the name at the start of b takes, or more
// than len(b) if it does not end there. It follows no pointer.
func nameLength(b []byte) int {
	n := 0
	for n < len(b) && b[n] != 0 {
		switch {
		case b[n] >= 0xc0:
			return n + 2
		case b[n] > 63:
			return len(b) + 1
		}
		n += 1 + int(b[n])
	}
	return n + 1
}

func uint16At(b []byte, i int) uint16 { return binary.BigEndian.Uint16(b[i:]) }
