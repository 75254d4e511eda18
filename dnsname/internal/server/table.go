package server

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

// buckets is sized for about one name per chain with 10,000 Services in three regions.
const buckets = 1 << 16

// table maps names, in lower-case wire form, to packed records. Readers take no lock: a change swaps one pointer,
// and a link that is taken out still leads to the rest of its chain.
type table struct {
	seed   maphash.Seed
	chains [buckets]atomic.Pointer[link]

	mu sync.Mutex
	// below counts the sets at or below each name, so that a name without records
	// exists for exactly as long as one below it does.
	below map[string]int
}

type link struct {
	name  []byte
	entry *entry
	next  atomic.Pointer[link]
}

// entry is one name's records. Waiting for memory is most of the cost of a lookup, so all that the usual answer reads
// lies side by side: the link, the only share of a, and in room their bytes, unless they are too many.
type entry struct {
	link link
	a    family
	only [1]share
	room [128]byte

	aaaa family
	set  records.Set
}

func newEntry(name string, set records.Set) *entry {
	e := &entry{set: set, a: packFamily(set, true), aaaa: packFamily(set, false)}
	e.link.name, e.link.entry = append(e.room[:0], name...), e
	if len(e.a.shares) == 1 {
		e.only[0] = share{1, append(e.link.name[len(name):], e.a.shares[0].packed...)}
		e.a.shares = e.only[:]
	}
	return e
}

// nonTerminal is the entry of every empty non-terminal: a name with no records, but with names below it.
var nonTerminal = &entry{}

// family holds answer sections, ready to copy, for one record type.
type family struct {
	// size is the length of each record.
	size      int
	shares    shares
	published []byte
	// steered holds the shares of each records.Choice that a client has had. It is nil unless the name steers.
	steered *sync.Map
}

type shares []share

type share struct {
	// upTo is the sum of the weights of this share and those before it.
	upTo   uint64
	packed []byte
}

func newTable() *table { return &table{seed: maphash.MakeSeed(), below: map[string]int{}} }

func (t *table) chain(name []byte) *atomic.Pointer[link] {
	return &t.chains[maphash.Bytes(t.seed, name)%buckets]
}

func (t *table) get(name []byte) *entry {
	for l := t.chain(name).Load(); l != nil; l = l.next.Load() {
		if bytes.Equal(l.name, name) {
			return l.entry
		}
	}
	return nil
}

// put replaces a name's records, or removes them if set has no shares.
func (t *table) put(set records.Set) {
	name := string(wireName(set.Name))
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.get([]byte(name))
	had, has := old != nil && old != nonTerminal, len(set.Shares) > 0
	switch {
	case has && !had:
		t.count(name, 1)
		fallthrough
	case has:
		t.store(name, &newEntry(name, set).link)
	case had:
		t.store(name, &link{name: []byte(name), entry: nonTerminal})
		t.count(name, -1)
	}
}

// count adds delta to the counts of a name and its ancestors. Ancestors are added before their descendants and removed
// after them, since NXDOMAIN for a name denies its whole subtree.
func (t *table) count(name string, delta int) {
	if name[0] == 0 {
		return
	}
	parent := name[1+name[0]:]
	if delta > 0 {
		t.count(parent, delta)
	}
	t.below[name] += delta
	switch n := t.below[name]; {
	case n == 0:
		delete(t.below, name)
		t.store(name, nil)
	case n == 1 && delta > 0:
		t.store(name, &link{name: []byte(name), entry: nonTerminal})
	}
	if delta < 0 {
		t.count(parent, delta)
	}
}

// store puts l in the place of a name's link, or takes that out if l is nil.
func (t *table) store(name string, l *link) {
	place := t.chain([]byte(name))
	for place.Load() != nil && string(place.Load().name) != name {
		place = &place.Load().next
	}
	var rest *link
	if old := place.Load(); old != nil {
		rest = old.next.Load()
	}
	if l == nil {
		place.Store(rest)
		return
	}
	l.next.Store(rest)
	place.Store(l)
}

// sets returns all records as they were at one moment.
func (t *table) sets() []*records.Set {
	t.mu.Lock()
	defer t.mu.Unlock()
	var sets []*records.Set
	for i := range t.chains {
		for l := t.chains[i].Load(); l != nil; l = l.next.Load() {
			if l.entry != nonTerminal {
				sets = append(sets, &l.entry.set)
			}
		}
	}
	return sets
}

// pick returns one answer section, or nil if there are no records.
func (s shares) pick() []byte {
	switch len(s) {
	case 0:
		return nil
	case 1:
		return s[0].packed
	}
	n, i := rand.Uint64N(s[len(s)-1].upTo), 0
	for n >= s[i].upTo {
		i++
	}
	return s[i].packed
}

func packFamily(set records.Set, is4 bool) family {
	f := family{size: 12 + 16}
	f.shares, f.published = packShares(set.Shares, set.TTL, is4), packAddresses(set.Published, set.TTL, is4)
	if is4 {
		f.size = 12 + 4
	}
	// An empty answer must have scope 0, as resolvers cache it for every client anyway.
	if len(set.Regions) > 0 && len(f.shares) > 0 {
		f.steered = new(sync.Map)
	}
	return f
}

func packShares(all []records.Share, ttl uint32, is4 bool) (packed shares) {
	var total uint64
	for _, s := range all {
		if section := packAddresses(s.Addrs, ttl, is4); section != nil {
			total += uint64(s.Weight)
			packed = append(packed, share{total, section})
		}
	}
	return packed
}

func packAddresses(addrs []netip.Addr, ttl uint32, is4 bool) (packed []byte) {
	for _, a := range addrs {
		if a.Is4() == is4 {
			packed = appendRecord(packed, questionName, addressType(a), ttl, a.AsSlice())
		}
	}
	return packed
}

// questionName is a pointer to the question's name. Using it as the owner
// echoes the client's letter case.
var questionName = []byte{0xc0, headerSize}

func appendRecord(b, owner []byte, rrtype uint16, ttl uint32, data []byte) []byte {
	b = append(b, owner...)
	b = binary.BigEndian.AppendUint16(b, rrtype)
	b = binary.BigEndian.AppendUint16(b, dns.ClassINET)
	b = binary.BigEndian.AppendUint32(b, ttl)
	b = appendLength(b, len(data))
	return append(b, data...)
}

// appendLength appends a count or length that is bounded by the size of a message.
func appendLength(b []byte, n int) []byte {
	return binary.BigEndian.AppendUint16(b, uint16(n))
}

// wireName encodes a checked host name.
func wireName(name string) []byte { return wireLabels(strings.Split(name, ".")) }

func wireLabels(labels []string) []byte {
	var b []byte
	for _, label := range labels {
		b = append(append(b, byte(len(label))), label...)
	}
	return append(b, 0)
}
