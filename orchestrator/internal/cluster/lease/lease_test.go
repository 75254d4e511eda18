package lease

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

type record = resourcelock.LeaderElectionRecord

// lock is a Lease object on an API server that takes a while to answer.
type lock struct {
	resourcelock.Interface
	holder  string
	latency time.Duration
}

func (*lock) Identity() string { return "me" }

func (l *lock) Get(context.Context) (*record, []byte, error) {
	return &record{HolderIdentity: l.holder}, nil, nil
}

func (l *lock) Update(_ context.Context, r record) error {
	l.holder = r.HolderIdentity
	time.Sleep(l.latency)
	return nil
}

type server struct{}

func (server) RoundTrip(*http.Request) (*http.Response, error) {
	return httptest.NewRecorder().Result(), nil
}

func sent(transport http.RoundTripper, method string) bool {
	response, err := transport.RoundTrip(httptest.NewRequest(method, "/", nil))
	return err == nil && response.Body.Close() == nil
}

func TestWritesNeedACurrentLease(t *testing.T) {
	renew := func(l *Lease) { _ = l.Update(t.Context(), record{HolderIdentity: "me"}) }
	look := func(l *Lease) { _, _, _ = l.Get(t.Context()) }
	for name, c := range map[string]struct {
		history func(*Lease, *lock)
		writes  bool
	}{
		"a standby": {func(*Lease, *lock) {}, false},
		"a new leader": {func(l *Lease, api *lock) {
			api.holder = "other"
			look(l)
			renew(l)
			time.Sleep(9 * time.Second)
		}, true},
		"after a pause":            {func(l *Lease, _ *lock) { renew(l); time.Sleep(10 * time.Second) }, false},
		"a pause during a renewal": {func(l *Lease, api *lock) { api.latency = 10 * time.Second; renew(l) }, false},
		"nobody took it meanwhile": {func(l *Lease, _ *lock) {
			renew(l)
			time.Sleep(time.Hour)
			look(l)
			renew(l)
		}, true},
		"a renewal that was left out": {func(l *Lease, _ *lock) {
			renew(l)
			time.Sleep(time.Second)
			renew(l)
			time.Sleep(9 * time.Second)
		}, false},
		"another came and went": {func(l *Lease, api *lock) { renew(l); api.holder = ""; look(l); renew(l) }, false},
		"released":              {func(l *Lease, _ *lock) { renew(l); _ = l.Update(t.Context(), record{}) }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &lock{}
			l := New(api, 10*time.Second, 2*time.Second)
			c.history(l, api)
			kubernetes, cloud := l.GuardWrites(server{}), l.GuardAll(server{})
			if sent(kubernetes, http.MethodPatch) != c.writes || sent(cloud, http.MethodGet) != c.writes ||
				!sent(kubernetes, http.MethodGet) {
				t.Errorf("%s: want writes sent: %t, and Kubernetes always read", name, c.writes)
			}
		})
	}
}

// store is a Lease object that several replicas share.
type store struct {
	mu     sync.Mutex
	record record
	writes int
}

type replica struct {
	*store
	name string
}

func (r replica) Identity() string                            { return r.name }
func (replica) Describe() string                              { return Name }
func (replica) RecordEvent(string)                            {}
func (r replica) Create(ctx context.Context, to record) error { return r.Update(ctx, to) }

func (r replica) Get(context.Context) (*record, []byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return new(r.record), fmt.Append(nil, r.writes), nil
}

func (r replica) Update(_ context.Context, to record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record = to
	r.writes++
	return nil
}

func TestAStandbyTakesAReleasedLeaseSoonAndRenewalsStayFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &store{}
		elect := func(ctx context.Context, name string) http.RoundTripper {
			l := New(replica{api, name}, 10*time.Second, 2*time.Second)
			go leaderelection.RunOrDie(klog.NewContext(ctx, logr.Discard()), leaderelection.LeaderElectionConfig{
				Lock: l, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: RetryPeriod,
				ReleaseOnCancel: true, Callbacks: leaderelection.LeaderCallbacks{
					OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {},
				},
			})
			synctest.Wait()
			return l.GuardAll(server{})
		}
		ctx, stop := context.WithCancel(t.Context())
		old, standby := elect(ctx, "old"), elect(t.Context(), "new")
		time.Sleep(time.Minute)
		synctest.Wait()
		if api.writes > 31 || !sent(old, http.MethodGet) || sent(standby, http.MethodGet) {
			t.Errorf("after %d renewals in a minute, %s holds the lease", api.writes, api.record.HolderIdentity)
		}
		stop()
		time.Sleep(500 * time.Millisecond)
		if sent(old, http.MethodGet) || !sent(standby, http.MethodGet) {
			t.Error("the standby is not the only writer")
		}
	})
}
