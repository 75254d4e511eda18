package dns

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// queries are A queries of one kind.
type queries struct {
	// next returns a packet that is valid until the next call.
	next func() []byte
	// records is how many an answer has. The few clients that cannot be placed get more.
	records int
}

func pack(name string, dnssecOK bool, options ...dns.EDNS0) []byte {
	m := new(dns.Msg).SetQuestion(name+".", dns.TypeA).SetEdns0(1232, dnssecOK)
	m.IsEdns0().Option = options
	packet, err := m.Pack()
	if err != nil {
		panic(err) // The names and options are this package's own.
	}
	return packet
}

// inTurn asks for count names, from the first'th on.
func inTurn(first, count int, dnssecOK bool, options ...dns.EDNS0) queries {
	packets, turn := make([][]byte, count), 0
	for i := range packets {
		packets[i] = pack(hostname(first+i), dnssecOK, options...)
	}
	q := queries{records: len(addresses(0)), next: func() []byte {
		turn++
		return packets[turn%count]
	}}
	if dnssecOK {
		q.records++
	}
	return q
}

// fromSubnets gives each query a random /24 as its client subnet.
func fromSubnets(first, count int) queries {
	subnet := &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: make([]byte, 4)}
	q := inTurn(first, count, false, subnet)
	return queries{records: q.records, next: func() []byte {
		packet := q.next()
		packet[len(packet)-3] = byte(1 + rand.IntN(223)) // Up to the multicast range.
		binary.BigEndian.PutUint16(packet[len(packet)-2:], uint16(rand.Uint32()))
		return packet
	}}
}

// missing asks for a new random name each time, with the DO flag.
func missing() queries {
	const label, offset = "xxxxxxxxxxxx", 13
	packet := pack(sandbox.Hostname("default", label), true)
	return queries{next: func() []byte {
		for i := range len(label) {
			packet[offset+i] = byte('a' + rand.IntN(26))
		}
		return packet
	}}
}
