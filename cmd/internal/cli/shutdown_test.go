package cli

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// slowManager runs until its context ends, and its caches take a second to sync.
type slowManager struct {
	manager.Manager
	checks []healthz.Checker
}

type slowCache struct{ cache.Cache }

func (slowCache) WaitForCacheSync(context.Context) bool { time.Sleep(time.Second); return true }
func (*slowManager) GetCache() cache.Cache              { return slowCache{} }
func (*slowManager) Start(ctx context.Context) error    { <-ctx.Done(); return nil }

func (m *slowManager) AddReadyzCheck(_ string, check healthz.Checker) error {
	m.checks = append(m.checks, check)
	return nil
}

func TestAReplicaIsReadyFromItsSyncUntilItsDelayedShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, terminate := context.WithCancel(t.Context())
		mgr, ended := &slowManager{}, make(chan error, 1)
		go func() { ended <- runAndDelayShutdown(ctx, mgr, 18*time.Second) }()
		expect := func(after time.Duration, ready, running bool) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			var unready error
			for _, check := range mgr.checks {
				unready = errors.Join(unready, check(nil))
			}
			if (unready == nil) != ready || (len(ended) == 0) != running {
				t.Errorf("/readyz gives %v; want ready %t and running %t", unready, ready, running)
			}
		}
		expect(0, false, true)
		expect(time.Minute, true, true)
		terminate()
		expect(17*time.Second, false, true)
		expect(time.Second, false, false)
	})
}
