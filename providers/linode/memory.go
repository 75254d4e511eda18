package linode

import (
	"fmt"
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// memory caches one balancer's configs and backends between calls. Linode shows them only in separate listings, and
// allows 200 listings a minute.
type memory struct {
	id int
	// number counts the balancers in the order of their first calls, and decides when their turns are.
	number int64
	// firstDigest is the trafficDigest of the first call's spec.
	firstDigest uint64
	// configs were read at readAt. They are not valid if readAt is zero.
	configs []*config
	readAt  time.Time
	// auditedAt is when the configs and backends were last listed in full.
	auditedAt time.Time
	// readShare and auditedShare are the same two times on the shareClock.
	readShare, auditedShare float64
	// network is the backend network that the balancer was created with, or nil if unknown.
	network *backendNetwork
	// rejected holds the addresses that Linode refused as backends.
	rejected map[netip.Addr]rejection
	// drains holds, for each member, when each backend that it does not want began to drain.
	drains map[providers.Owner]map[netip.Addr]time.Time
	// holders has the member that each port of a shared balancer was last written for.
	holders map[int]providers.Owner
	// createEmpty is set once Linode has refused to create a shared balancer because of one of its configs.
	createEmpty bool
	// digest is the trafficDigest of the last call's spec. awaitingHealth is set if not all targets were healthy then.
	digest         uint64
	awaitingHealth bool
	// changedAt is when the digest last changed.
	changedAt time.Time
}

type rejection struct {
	reason string
	until  time.Time
}

// resetFor clears the memory, except for what is not about one NodeBalancer, if it is of another balancer than id.
func (m *memory) resetFor(id int) {
	if m.id != id {
		*m = memory{id: id, number: m.number, firstDigest: m.firstDigest, rejected: m.rejected}
	}
}

var seed = maphash.MakeSeed()

func trafficDigest(spec providers.Spec) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	for _, m := range spec.Members {
		// Any edit of one member counts, so that it does not cause an audit of all.
		maphash.WriteComparable(&h, trafficDigest(m))
		maphash.WriteComparable(&h, fmt.Sprint(m.Options, m.HealthCheck, m.SourceRanges, m.DeniedRanges))
	}
	for _, port := range spec.Ports {
		maphash.WriteComparable(&h, port)
	}
	nodes := spec.Targets
	if len(nodes) == 0 {
		nodes = spec.Standby
	}
	maphash.WriteComparable(&h, len(spec.Targets))
	for _, n := range nodes {
		maphash.WriteComparable(&h, n.Name)
	}
	return h.Sum64()
}

// taggedIDs holds the ids of balancers that have had an owner's tags, until Linode says that they are gone.
type taggedIDs struct {
	mu  sync.Mutex
	ids map[int]bool
}

func (t *taggedIDs) set(id int, exists bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.ids, id); exists {
		t.ids[id] = true
	}
}

func (t *taggedIDs) all() []int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.ids))
}
