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

// newScheme is called for each instance, because dnsname.Attach modifies the scheme.
func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(errors.Join(corev1.AddToScheme(s), discoveryv1.AddToScheme(s), v1alpha1.AddToScheme(s)))
	return s
}

var errDead = errors.New("the process has died")

// instance is one run of a controller, from its start until it is killed.
type instance struct {
	journal *Journal
	dns     string
	dead    atomic.Bool
	// deposed is set once another instance has taken its lease.
	deposed atomic.Bool
	// paused is write-locked between Pause and Resume.
	paused sync.RWMutex
	cancel context.CancelFunc
	ended  chan struct{}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (i *instance) awaitResume() {
	i.paused.RLock()
	defer i.paused.RUnlock()
}

// whileAlive fails every request that starts after Kill; one already in flight still arrives.
// During a pause it holds back both requests and responses.
func (i *instance) whileAlive(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if i.awaitResume(); i.dead.Load() {
			if r.Body != nil {
				_ = r.Body.Close()
			}
			return nil, errDead
		}
		deposed := i.deposed.Load()
		response, err := next.RoundTrip(r)
		if i.awaitResume(); err != nil {
			return nil, err
		}
		if deposed && r.Method != http.MethodGet && response.StatusCode < http.StatusBadRequest {
			i.journal.Violate("a deposed leader wrote: %s %s", r.Method, r.URL.Path)
		}
		response.Body = pausableBody{response.Body, i}
		return response, nil
	})
}

// pausableBody holds a watch's events back during a pause.
type pausableBody struct {
	io.ReadCloser
	instance *instance
}

func (b pausableBody) Read(p []byte) (int, error) {
	defer b.instance.awaitResume()
	return b.ReadCloser.Read(p)
}

// toLease applies whileAlive to requests for Leases only. It is for the client that leader election uses.
func (i *instance) toLease(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if strings.HasPrefix(r.URL.Path, "/apis/coordination.k8s.io/") {
			return i.whileAlive(next).RoundTrip(r)
		}
		return next.RoundTrip(r)
	})
}

func (i *instance) toKubernetes(next http.RoundTripper) http.RoundTripper {
	return i.whileAlive(roundTripper(func(r *http.Request) (*http.Response, error) {
		switch path := r.URL.Path; {
		case r.Method == http.MethodGet:
		case strings.HasPrefix(path, "/api/v1/nodes"), strings.Contains(path, "/services/"+ForeignService):
			i.journal.Violate("something foreign was touched: %s %s", r.Method, path)
		case strings.Contains(path, "/events"):
			// Nobody reads Events here, and storing them is much of the API server's work.
			_ = r.Body.Close()
			return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody, Request: r}, nil
		}
		return next.RoundTrip(r)
	}))
}

// killableProvider wraps a provider, so that its drivers' requests go through whileAlive.
type killableProvider struct {
	providers.Provider
	instance *instance
}

func (m killableProvider) Open(account providers.Account) (providers.Driver, error) {
	account.Transport = m.instance.whileAlive(account.Transport)
	return m.Provider.Open(account)
}
