// Package lease lets a leader write only while its lease is certainly current. Leader
// election alone does not ensure that: a process that wakes from a pause keeps acting as
// leader until its next renewal times out.
package lease

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/pause"
)

// Name is the name of the Lease object, in the controller's namespace.
const Name = "spanlb"

// RetryPeriod is for leader election. A standby looks at the lease after 1 to 2.2 times as long, which is how long
// a released lease stays free. Leader election would also renew that often, so Lease leaves most renewals out.
const RetryPeriod = 200 * time.Millisecond

var (
	errStale = errors.New("not sent, as this replica's lease is not certainly current")
	errLost  = errors.New("the lease has left this replica, which must restart before it leads again")
)

// Lease wraps the leader election lock, and records when it was last renewed.
type Lease struct {
	resourcelock.Interface
	validFor, renewEvery time.Duration

	mu sync.Mutex
	// renewed is when the last successful renewal was sent. No other replica can have
	// started to count the lease's duration before then.
	renewed time.Time
	// lost is never reset. If this process took the lease again, calls that began before
	// the pause would continue with stale data.
	lost bool
}

// New wraps a lock. validFor is how long writes are allowed after a renewal, and must be
// less than the lease's duration. renewEvery is the least time between renewals, and must be
// well below validFor.
func New(lock resourcelock.Interface, validFor, renewEvery time.Duration) *Lease {
	return &Lease{Interface: lock, validFor: validFor, renewEvery: renewEvery}
}

// Get is part of resourcelock.Interface.
func (l *Lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	l.mu.Lock()
	standby := l.renewed.IsZero()
	if apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != l.Identity() {
		l.lost = !standby
	}
	l.mu.Unlock()
	if standby && client.IgnoreNotFound(err) != nil {
		pause.For(ctx, l.renewEvery) // Spare an API server that is in trouble, and the log.
	}
	return record, raw, err
}

// Create is part of resourcelock.Interface.
func (l *Lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(record, func() error { return l.Interface.Create(ctx, record) })
}

// Update is part of resourcelock.Interface.
func (l *Lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if record.HolderIdentity == l.Identity() && l.renewedWithin(l.renewEvery) {
		return nil // Writes still go by the last renewal that was sent.
	}
	return l.write(record, func() error { return l.Interface.Update(ctx, record) })
}

func (l *Lease) write(record resourcelock.LeaderElectionRecord, send func() error) error {
	l.mu.Lock()
	lost := l.lost
	// Releasing the lease lets another replica lead at once, so block writes before sending
	// the release.
	l.lost = lost || record.HolderIdentity != l.Identity()
	l.mu.Unlock()
	if lost {
		return errLost
	}
	sent := time.Now()
	if err := send(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewed = sent
	return nil
}

func (l *Lease) renewedWithin(d time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The monotonic clock stops while a machine is suspended, and the wall clock can be set
	// back, so check both.
	return !l.lost && max(time.Since(l.renewed), time.Since(l.renewed.Round(0))) < d
}

// GuardAll sends requests only while the lease is current. It is for cloud APIs, where a
// read cannot always be told from a write.
func (l *Lease) GuardAll(next http.RoundTripper) http.RoundTripper { return guard{l, next, false} }

// GuardWrites is like GuardAll but lets reads through, because standby replicas read from
// Kubernetes too.
func (l *Lease) GuardWrites(next http.RoundTripper) http.RoundTripper { return guard{l, next, true} }

type guard struct {
	lease     *Lease
	next      http.RoundTripper
	readsPass bool
}

func (g guard) RoundTrip(r *http.Request) (*http.Response, error) {
	if g.readsPass && r.Method == http.MethodGet || g.lease.renewedWithin(g.lease.validFor) {
		return g.next.RoundTrip(r)
	}
	if r.Body != nil {
		_ = r.Body.Close()
	}
	return nil, errStale
}
