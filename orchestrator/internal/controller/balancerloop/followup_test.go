package balancerloop_test

import (
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/providers"
)

func TestUnknownHealthKeepsTheLastCountAndIsAskedForAgain(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		var unanswered, failing atomic.Int32
		b.AmendRed(func(*providers.Info) {}, func(o *providers.Outcome) {
			if o.Healthy -= int(failing.Load()); unanswered.Add(-1) >= 0 {
				o.Healthy, o.HealthUnknown = 0, true
			}
		})
		b.AddNodes("a red/north", "b red/north")
		svc := b.Service("shop/web")
		b.SetPods(svc, "a")
		b.Pass(time.Hour)

		unanswered.Store(3)
		failing.Store(1)
		for unanswered.Load() == 3 {
			b.Pass(100 * time.Millisecond)
		}
		testbed.Want(b, "healthy targets while unknown", b.Regional(svc, "red/north").Status.HealthyTargets, 2)
		b.Pass(5 * time.Second)
		testbed.Want(b, "healthy targets once known", b.Regional(svc, "red/north").Status.HealthyTargets, 1)
	})
}

func TestAddressesThatChangeAreFollowed(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		var resolved atomic.Value
		b.AmendRed(func(*providers.Info) {}, func(o *providers.Outcome) {
			o.ID, o.Refresh, o.Addresses = "red-1", 10*time.Second, nil
			if ip, err := netip.ParseAddr(resolved.Load().(string)); err == nil {
				o.Addresses = []providers.Address{{IP: ip, Mode: corev1.LoadBalancerIPModeProxy}}
			}
		})
		resolved.Store("192.0.2.1")
		b.AddNodes("a red/north")
		svc := b.Service("shop/web")
		b.SetPods(svc, "a")
		b.Pass(time.Hour)
		resolve := func(answer string, after time.Duration, want string) {
			b.Helper()
			resolved.Store(answer)
			b.Pass(after)
			b.Exists(svc)
			testbed.Want(b, "the address", svc.Status.LoadBalancer.Ingress[0].IP, want)
		}
		resolve("192.0.2.2", 11*time.Second, "192.0.2.2")
		resolve("192.0.2.3", 11*time.Second, "192.0.2.3")
		resolve("", time.Minute, "192.0.2.3")
		b.WantReady(svc)
		testbed.Want(b, "drift was reported",
			slices.ContainsFunc(b.Events(), func(e string) bool { return strings.HasPrefix(e, "Drift") }), false)

		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail})
		b.Pass(10 * time.Minute)
		resolve("192.0.2.4", 31*time.Second, "192.0.2.4")
	})
}
