package lab

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// ForeignService is the name of a Service that the controller must never write.
const ForeignService = "foreign"

// newScheme is called for each life, since attaching DNS writes to the scheme.
func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(errors.Join(corev1.AddToScheme(s), discoveryv1.AddToScheme(s), v1alpha1.AddToScheme(s)))
	return s
}

var errDead = errors.New("the process has died")

// life is one run of a controller.
type life struct {
	journal *Journal
	dns     string
	dead    atomic.Bool
	// deposed is set once another life has taken its lease.
	deposed atomic.Bool
	// paused is held while it sleeps.
	paused sync.RWMutex
	cancel context.CancelFunc
	ended  chan struct{}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (f *life) awaitWaking() {
	f.paused.RLock()
	defer f.paused.RUnlock()
}

// whileAlive lets no request out after the death. One that is on its way arrives.
// During a pause, nothing goes out and nothing is heard.
func (f *life) whileAlive(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if f.awaitWaking(); f.dead.Load() {
			if r.Body != nil {
				_ = r.Body.Close()
			}
			return nil, errDead
		}
		deposed := f.deposed.Load()
		response, err := next.RoundTrip(r)
		if f.awaitWaking(); err != nil {
			return nil, err
		}
		if deposed && r.Method != http.MethodGet && response.StatusCode < http.StatusBadRequest {
			f.journal.Violate("a deposed leader wrote: %s %s", r.Method, r.URL.Path)
		}
		response.Body = sleepyBody{response.Body, f}
		return response, nil
	})
}

// sleepyBody holds a watch's events back during a pause.
type sleepyBody struct {
	io.ReadCloser
	life *life
}

func (b sleepyBody) Read(p []byte) (int, error) {
	defer b.life.awaitWaking()
	return b.ReadCloser.Read(p)
}

// toLease is for leader election's own client, and lets all else pass.
func (f *life) toLease(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if strings.HasPrefix(r.URL.Path, "/apis/coordination.k8s.io/") {
			return f.whileAlive(next).RoundTrip(r)
		}
		return next.RoundTrip(r)
	})
}

func (f *life) toKubernetes(next http.RoundTripper) http.RoundTripper {
	return f.whileAlive(roundTripper(func(r *http.Request) (*http.Response, error) {
		switch path := r.URL.Path; {
		case r.Method == http.MethodGet:
		case strings.HasPrefix(path, "/api/v1/nodes"), strings.Contains(path, "/services/"+ForeignService):
			f.journal.Violate("something foreign was touched: %s %s", r.Method, path)
		case strings.Contains(path, "/events"):
			// Nobody reads Events here, and storing them is much of the API server's work.
			_ = r.Body.Close()
			return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody, Request: r}, nil
		}
		return next.RoundTrip(r)
	}))
}

// mortal is a provider whose drivers die with the controller.
type mortal struct {
	providers.Provider
	life *life
}

func (m mortal) Open(account providers.Account) (providers.Driver, error) {
	account.Transport = m.life.whileAlive(account.Transport)
	return m.Provider.Open(account)
}
