package dnssec

import (
	"errors"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/cpu"
	"golang.org/x/time/rate"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

const (
	// Signatures are made anew each day, by the clock alone. They begin early for validators whose clocks are
	// behind, and outlast the longest TTL by far.
	renewal  = 24 * time.Hour
	backdate = 3 * time.Hour
	validity = 8 * renewal

	// A kept record set takes about 300 bytes. Missing names have a cache of their own, so that a flood of them
	// pushes no real answer out.
	maxSets    = 1 << 18
	maxDenials = 1 << 12
	shards     = 64
)

// ErrOverBudget means that a denial was not signed because too many are asked for.
var ErrOverBudget = errors.New("too many missing names")

// Signer signs with a fixed list of keys, and keeps what it has signed.
type Signer struct {
	keys []Key
	// Records has the data of the apex's DNSKEY, CDS and CDNSKEY records, by type.
	Records map[uint16][][]byte
	today   atomic.Pointer[day]
}

// day holds the signatures of one period of validity.
type day struct {
	start         time.Time
	sets, denials cache
}

// NewSigner returns a Signer that signs each record set with all of keys, so that a validator needs only one of them.
func NewSigner(keys []Key) (*Signer, error) {
	s := &Signer{keys: keys, Records: map[uint16][][]byte{}}
	for _, k := range keys {
		for _, rr := range []dns.RR{k.Public, k.Public.ToCDNSKEY(), k.DS().ToCDS()} {
			data, err := rdata(rr)
			if err != nil {
				return nil, err
			}
			s.Records[rr.Header().Rrtype] = append(s.Records[rr.Header().Rrtype], data)
		}
	}
	s.today.Store(&day{})
	return s, nil
}

// Serial is the SOA serial of a signed zone. It changes only with the signatures, as each change costs one.
func Serial(now time.Time) uint32 { return uint32(now.Truncate(renewal).Unix()) }

// Sign returns the data of a record set's RRSIG records. content is the owner in lower-case wire form, followed by the
// packed records, each with a compression pointer of any value as its owner. A budget is given for the denial of a
// missing name, and is spent if that has to be signed.
func (s *Signer) Sign(content []byte, budget *rate.Limiter, now time.Time) ([][]byte, error) {
	today := s.today.Load()
	// Around midnight, workers' clock readings arrive out of order.
	if age := now.Sub(today.start); age >= renewal || age < -time.Minute {
		s.today.CompareAndSwap(today, &day{start: now.Truncate(renewal)})
		today = s.today.Load()
	}
	kept, limit := &today.sets, maxSets
	if budget != nil {
		kept, limit = &today.denials, maxDenials
	}
	if signatures := kept.get(content); signatures != nil {
		return signatures, nil
	}
	if budget != nil && !budget.AllowN(now, len(s.keys)) {
		metrics.DenialsLimited.Inc()
		return nil, ErrOverBudget
	}
	key := string(content) // A copy, which lets the caller's buffer stay on its stack.
	signatures, err := s.sign([]byte(key), today.start)
	if err == nil {
		kept.put(key, signatures, limit)
	}
	return signatures, err
}

func (s *Signer) sign(content []byte, start time.Time) (signatures [][]byte, _ error) {
	rrset, err := unpack(content)
	if err != nil {
		return nil, err
	}
	for _, k := range s.keys {
		signature := &dns.RRSIG{
			Algorithm: k.Public.Algorithm, KeyTag: k.Public.KeyTag(), SignerName: k.Public.Hdr.Name,
			Inception: uint32(start.Add(-backdate).Unix()), Expiration: uint32(start.Add(validity).Unix()),
		}
		if err := signature.Sign(k.private, rrset); err != nil {
			return nil, err
		}
		data, err := rdata(signature)
		if err != nil {
			return nil, err
		}
		metrics.Signatures.Inc()
		signatures = append(signatures, data)
	}
	return signatures, nil
}

func unpack(content []byte) (rrset []dns.RR, _ error) {
	owner, next, err := dns.UnpackDomainName(content, 0)
	// miekg/dns takes any name that starts with an asterisk for a wildcard, unless that is escaped.
	if strings.HasPrefix(owner, "*") && !strings.HasPrefix(owner, "*.") {
		owner = `\042` + owner[1:]
	}
	for err == nil && next < len(content) {
		content[next], content[next+1] = 0xc0, 0 // Point to the owner.
		var rr dns.RR
		if rr, next, err = dns.UnpackRR(content, next); err == nil {
			rr.Header().Name = owner
			rrset = append(rrset, rr)
		}
	}
	return rrset, err
}

func rdata(rr dns.RR) ([]byte, error) {
	packed := make([]byte, dns.Len(rr)+1)
	end, err := dns.PackRR(rr, packed, 0, nil, false)
	if err != nil {
		return nil, err
	}
	return packed[end-int(rr.Header().Rdlength) : end], nil
}

// cache holds signatures by the content that they cover. It has many locks, as even readers write to theirs.
type cache [shards]shard

type shard struct {
	mu         sync.RWMutex
	signatures map[string][][]byte
	_          cpu.CacheLinePad
}

var shardSeed = maphash.MakeSeed()

func (c *cache) get(content []byte) [][]byte {
	s := &c[maphash.Bytes(shardSeed, content)%shards]
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.signatures[string(content)]
}

// put makes room, if the shard has its part of limit entries, by dropping one at random.
func (c *cache) put(content string, signatures [][]byte, limit int) {
	s := &c[maphash.String(shardSeed, content)%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.signatures == nil {
		s.signatures = map[string][][]byte{}
	}
	for other := range s.signatures {
		if len(s.signatures) < limit/shards {
			break
		}
		delete(s.signatures, other)
	}
	s.signatures[content] = signatures
}
