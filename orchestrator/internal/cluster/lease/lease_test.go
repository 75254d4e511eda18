package lease

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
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
		"another came and went": {func(l *Lease, api *lock) { renew(l); api.holder = ""; look(l); renew(l) }, false},
		"released":              {func(l *Lease, _ *lock) { renew(l); _ = l.Update(t.Context(), record{}) }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &lock{}
			l := New(api, 10*time.Second)
			c.history(l, api)
			kubernetes, cloud := l.GuardWrites(server{}), l.GuardAll(server{})
			if sent(kubernetes, http.MethodPatch) != c.writes || sent(cloud, http.MethodGet) != c.writes ||
				!sent(kubernetes, http.MethodGet) {
				t.Errorf("%s: want writes sent: %t, and Kubernetes always read", name, c.writes)
			}
		})
	}
}
