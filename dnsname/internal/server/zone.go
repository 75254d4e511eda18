package server

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/dnssec"
	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

// Times in the zone's own records, in seconds.
const (
	nameServerTTL = 3600
	// negativeTTL is short because users look a name up before it is published.
	negativeTTL = 5
	refresh     = 60
	retry       = 10
	minExpire   = 600
	// contactGrace is how long after the API server's last answer the serial still
	// follows the clock.
	contactGrace = 30
)

// NameServer is one NS record. Only those inside the zone need addresses.
type NameServer struct {
	Name  string
	Addrs []netip.Addr
}

// Zone is the data that a Server answers from.
type Zone struct {
	// Locator places clients. If it is nil, none is steered and client subnets are ignored. Set it before serving.
	Locator *geo.Locator
	signer  atomic.Pointer[dnssec.Signer]

	apex   []byte
	expiry time.Duration
	names  *table

	// soaHead and soaTail are the SOA's data before and after the serial.
	soaHead, soaTail []byte
	nameServers      [][]byte
	glue             []byte
	glueCount        int

	// contact is the time of the API server's last answer, in Unix nanoseconds.
	contact atomic.Int64
	// changed is the time of the last change, in Unix seconds.
	changed    atomic.Int64
	lastSerial atomic.Int64
	// changes wakes the notifier.
	changes chan struct{}
}

// NewZone returns a zone that answers SERVFAIL until Confirm is called. The caller must pass valid names, in lower case
// and without a final dot, a mail address as hostmaster, and at least one name server.
func NewZone(apex string, nameServers []NameServer, hostmaster string, expiry time.Duration) *Zone {
	z := &Zone{apex: wireName(apex), expiry: expiry, names: newTable(), changes: make(chan struct{}, 1)}
	z.names.count(string(z.apex), 1)

	user, host, _ := strings.Cut(hostmaster, "@")
	z.soaHead = append(wireName(nameServers[0].Name),
		wireLabels(append([]string{user}, strings.Split(host, ".")...))...)
	expire := uint32(min(max(expiry.Seconds(), minExpire), 1<<31-1))
	for _, v := range []uint32{refresh, retry, expire, negativeTTL} {
		z.soaTail = binary.BigEndian.AppendUint32(z.soaTail, v)
	}

	for _, ns := range nameServers {
		name := wireName(ns.Name)
		z.nameServers = append(z.nameServers, name)
		if len(ns.Addrs) == 0 || z.apexOffset(name) < 0 {
			continue
		}
		z.names.put(records.Static(ns.Name, nameServerTTL, ns.Addrs))
		for _, a := range ns.Addrs {
			z.glue = appendRecord(z.glue, name, addressType(a), nameServerTTL, a.AsSlice())
			z.glueCount++
		}
	}
	return z
}

// Put replaces the records of a name inside the zone, or removes them if set has no shares.
func (z *Zone) Put(set records.Set) {
	z.names.put(set)
	z.changed.Store(time.Now().Unix())
	z.wake()
}

// Confirm says that the zone was complete and current at the given time.
func (z *Zone) Confirm(at time.Time) {
	if before := z.contact.Swap(at.UnixNano()); at.UnixNano()-before > int64(contactGrace*time.Second) {
		z.wake()
	}
}

// Valid reports whether the zone has been synced and has not expired.
func (z *Zone) Valid(now time.Time) bool {
	contact := z.contact.Load()
	return contact != 0 && now.UnixNano()-contact <= int64(z.expiry)
}

func (z *Zone) wake() {
	select {
	case z.changes <- struct{}{}:
	default:
	}
}

// serial returns the SOA serial, which is the Unix time. A counter in the API would not do, because the records also
// depend on each replica's own probes. The clock agrees across replicas and restarts with no shared state. A replica
// that has lost the API server advances its serial only when its records change, so that secondaries prefer the other
// replicas.
func (z *Zone) serial(now time.Time) uint32 {
	if z.signer.Load() != nil {
		return dnssec.Serial(now)
	}
	serial := min(now.Unix(), max(z.contact.Load()/int64(time.Second)+contactGrace, z.changed.Load()+1))
	for {
		last := z.lastSerial.Load()
		if serial <= last || z.lastSerial.CompareAndSwap(last, serial) {
			return uint32(max(serial, last))
		}
	}
}

// apexOffset returns where the apex begins in name, or -1 if name is outside the zone.
func (z *Zone) apexOffset(name []byte) int {
	i := 0
	for len(name)-i > len(z.apex) {
		i += 1 + int(name[i])
	}
	if !bytes.Equal(name[i:], z.apex) {
		return -1
	}
	return i
}

func (z *Zone) appendSOA(b, owner []byte, serial uint32) []byte {
	b = appendRecord(b, owner, dns.TypeSOA, negativeTTL, nil)
	b = appendLength(b[:len(b)-2], len(z.soaHead)+4+len(z.soaTail))
	b = binary.BigEndian.AppendUint32(append(b, z.soaHead...), serial)
	return append(b, z.soaTail...)
}

func (z *Zone) appendNS(b []byte) []byte {
	for _, name := range z.nameServers {
		b = appendRecord(b, questionName, dns.TypeNS, nameServerTTL, name)
	}
	return b
}

func addressType(a netip.Addr) uint16 {
	if a.Is4() {
		return dns.TypeA
	}
	return dns.TypeAAAA
}
