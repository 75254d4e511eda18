// Package testbed runs the leader's loops on fake clouds and a fake API server, with
// synctest's clock. Simulated hours take moments, and no test depends on the machine's
// speed.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/lifecycle"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Retirement is longer than a balancer takes to linger and drain. The testbed uses the
// product's default timers.
const Retirement = 5 * time.Minute

// The controller's namespace, and the product's default limits.
const (
	Namespace              = "spanlb-system"
	GateTimeout, HoldLimit = 8 * time.Minute, 8 * time.Minute
)

// Bed is a cluster with an account in each of two clouds, and a running controller.
type Bed struct {
	*testing.T
	Client    client.WithWatch
	Red, Blue *fakecloud.Cloud
	Catalog   *settings.Catalog
	// TakeOver, Gates and HoldImage apply from the next Start. View belongs to the running controller.
	TakeOver, HoldImage string
	Gates               bool
	View                *cluster.View
	// FailedNames holds the zone's errors, by hostname.
	FailedNames atomic.Value
	// StaleZone makes the zone's servers go on answering with every address, for every client.
	StaleZone atomic.Bool
	// Probes has the verdicts of the controller's probes.
	Probes Probes
	// NoHistoryList makes the controller's listing of ServiceHistories fail.
	NoHistoryList atomic.Bool

	tracker   clienttesting.ObjectTracker
	policy    atomic.Pointer[Policy]
	stop      context.CancelFunc
	freeze    context.CancelFunc
	running   sync.WaitGroup
	nodePorts int32

	mu     sync.Mutex
	events []string
}

// Policy is an admission policy for the controller's writes. The verb is create, patch,
// delete or status.
type Policy func(verb string, object client.Object) error

// ErrHang, from a Policy, makes the write wait until its context ends.
var ErrHang = errors.New("the write hangs")

func init() { log.SetLogger(logr.Discard()) }

// Run runs a test in a synctest bubble.
func Run(t *testing.T, test func(*Bed)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := &Bed{T: t, Red: fakecloud.New("red"), Blue: fakecloud.New("blue"), stop: func() {}}
		defer b.Red.Close()
		defer b.Blue.Close()
		defer b.Stop()
		zone, err := dnsname.NewZone("lb.example.com", "c1", "eu")
		b.Must(err)
		defaults := settings.Defaults{Cluster: "c1", Zone: zone, DefaultImplementation: true, TTL: 30 * time.Second}
		b.Catalog = settings.NewCatalog(defaults, []providers.Provider{b.Red.Provider(), b.Blue.Provider()})
		b.Client = b.newAPI()
		b.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
		for _, name := range b.Catalog.Names {
			b.Create(&v1alpha1.CloudAccount{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.CloudAccountSpec{Provider: name},
			})
		}
		b.Start()
		test(b)
		if b.Red.Overlapped() || b.Blue.Overlapped() {
			t.Error("two calls for one balancer ran at once")
		}
	})
}

// Start stops any running controller, and starts one with no in-memory state.
func (b *Bed) Start() {
	b.Stop()
	var ctx context.Context
	ctx, b.stop = context.WithCancel(b.Context())
	watching, freeze := context.WithCancel(ctx)
	b.freeze = freeze
	api := b.newReplica(watching)
	pods := cluster.PodWatch{Gates: b.Gates}
	if b.HoldImage != "" {
		pods.HolderNamespace = Namespace
	}
	view, err := cluster.NewView(ctx, api, b.Catalog, pods)
	b.Must(err)
	b.View = view
	loops := controller.Loops{
		Options: sessions.Options{
			View: view, Events: b, Log: logr.Discard(), TakeOver: b.TakeOver, Resync: time.Minute,
			Timeout: 30 * time.Second, Workers: 32,
			Transport: func(http.RoundTripper) http.RoundTripper { return clouds{"red": b.Red, "blue": b.Blue} },
		},
		Cache: api.GetCache(), Zone: zone{b}, Probes: &b.Probes, HoldLimit: HoldLimit,
		Timing: lifecycle.Timing{Linger: 2 * time.Minute, DrainMargin: 15 * time.Second},
	}
	if b.Gates {
		loops.GateTimeout = GateTimeout
	}
	if b.HoldImage != "" {
		loops.Namespace, loops.HoldImage = Namespace, b.HoldImage
	}
	b.running.Go(func() {
		if err := loops.Lead(ctx); err != nil && ctx.Err() == nil {
			b.Eventf(nil, nil, "", "Exit", "", "%v", err)
		}
	})
	b.Pass(time.Second)
}

// Stop ends the controller.
func (b *Bed) Stop() {
	b.stop()
	b.running.Wait()
}

// FreezeCaches stops the controller's watches, so that its caches go stale.
func (b *Bed) FreezeCaches() {
	b.freeze()
	synctest.Wait()
}

// Pass moves the clock, and returns once the controller has nothing left to do by then.
func (b *Bed) Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Admit sets the admission policy. Nil admits all.
func (b *Bed) Admit(p Policy) { b.policy.Store(&p) }

// Eventf records an event that the controller sends.
func (b *Bed) Eventf(_, _ runtime.Object, _, reason, _, format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, reason+": "+fmt.Sprintf(format, args...))
}

// Events returns each event so far as "reason: note". The controller's exit is
// one too, with the reason Exit.
func (b *Bed) Events() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.events)
}

// clouds routes requests by host.
type clouds map[string]*fakecloud.Cloud

func (c clouds) RoundTrip(r *http.Request) (*http.Response, error) { return c[r.URL.Host].RoundTrip(r) }

// zone drops an address at once, unless it is stale.
type zone struct{ bed *Bed }

func (z zone) Answers(context.Context, string, []netip.Addr) (bool, error) {
	return z.bed.StaleZone.Load(), nil
}

func (z zone) AnswersNow(ctx context.Context, hostname string, addresses []netip.Addr) (bool, error) {
	return z.Answers(ctx, hostname, addresses)
}

func (zone) Trouble() error { return nil }

func (z zone) NotSteered(context.Context) string {
	if z.bed.StaleZone.Load() {
		return "the zone has a secondary"
	}
	return ""
}

func (z zone) Failed() map[string]error {
	failed, _ := z.bed.FailedNames.Load().(map[string]error)
	return failed
}
