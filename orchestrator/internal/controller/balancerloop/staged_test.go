package balancerloop_test

import (
	"fmt"
	"reflect"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// building returns a Service whose balancer is in the cloud, and whose id is only staged.
func building(b *testbed.Bed) *corev1.Service {
	b.AddNodes("a red/north")
	b.Red.Busy.Store(true)
	svc := b.Service("shop/web")
	stored := b.Regional(svc, "red/north").Status
	testbed.Want(b, "balancers", len(b.Balancers(svc)), 1)
	testbed.Want(b, "the stored status", fmt.Sprint(stored.Phase, " ", stored.Generation, " ", stored.ID),
		"Provisioning 1 ")
	return svc
}

func TestWritesForANewService(t *testing.T) {
	for name, c := range map[string]struct {
		healthyAfter time.Duration
		// Each status is written once more if the address comes before a healthy target.
		ofBalancer, ofService int
	}{"healthy at once": {0, 2, 1}, "healthy later": {7 * time.Second, 3, 2}} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				var mu sync.Mutex
				writes := map[string]int{}
				b.Admit(func(verb string, o client.Object) error {
					mu.Lock()
					defer mu.Unlock()
					writes[verb+" "+reflect.TypeOf(o).Elem().Name()]++
					return nil
				})
				b.AddNodes("a red/north")
				b.Pass(time.Millisecond) // A condition's time loses its fraction when it is stored.
				healthyAt := time.Now().Add(c.healthyAfter)
				b.Red.Passes = func(string, int32) bool { return !time.Now().Before(healthyAt) }
				b.Red.Busy.Store(true)
				time.AfterFunc(time.Second/2, func() { b.Red.Busy.Store(false) })
				svc := b.Service("shop/web", func(svc *corev1.Service) { b.SetPods(svc, "a") })
				b.Pass(time.Hour)
				b.WantReady(svc)
				testbed.Want(b, "events", len(b.Events()), 1)
				testbed.Want(b, "writes", writes, map[string]int{
					"patch CloudAccount": 1, // Only its first balancer costs an account a finalizer.
					"patch Service":      1, "status Service": c.ofService, "create ServiceHistory": 1,
					"create RegionalBalancer": 1, "status RegionalBalancer": c.ofBalancer,
				})
			})
		})
	}
}

func TestASlowBalancerShowsItsProgress(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := building(b)
		// The reply to this edit replaces what was staged.
		testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/preserve", "true"))
		b.Pass(cluster.StageTime)
		testbed.Want(b, "the stored id", b.Regional(svc, "red/north").Status.ID, b.Balancers(svc)[0].ID)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False Provisioning", "the cloud is busy")
	})
}

func TestANewBalancersFailureIsWrittenAtOnce(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north")
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail, Operation: "create"})
		svc := b.Service("shop/web")
		testbed.Want(b, "stored conditions", len(b.Regional(svc, "red/north").Status.Conditions), 1)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False")
	})
}

func TestALostStagedStatusLeaksNothing(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		t.Run(fmt.Sprint("deleted=", deleted), func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				svc := building(b)
				id := b.Balancers(svc)[0].ID
				b.Stop()
				if b.Red.Busy.Store(false); deleted {
					b.Delete(svc)
				}
				b.Start()
				b.Pass(time.Minute)
				if deleted {
					testbed.Want(b, "balancers", len(b.Red.Balancers()), 0)
					return
				}
				b.WantReady(svc)
				testbed.Want(b, "balancers", len(b.Red.Balancers()), 1)
				testbed.Want(b, "the stored id", b.Regional(svc, "red/north").Status.ID, id)
			})
		})
	}
}
