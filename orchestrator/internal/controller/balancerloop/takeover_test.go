package balancerloop_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
)

func TestANewLeaderBeginsWithWhatChangedLast(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north", "b red/north")
		var services []*corev1.Service
		for i := range 40 {
			services = append(services, b.Service(fmt.Sprint("shop/web", i), testbed.Local))
			b.SetPods(services[i], "a")
		}
		b.Pass(testbed.Moment)
		b.Stop()
		moved := services[18:26]
		for _, svc := range moved {
			b.SetPods(svc, "b")
		}
		// The region has 16 workers, so only the first 16 balancers have been read when the test looks.
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Latency, Operation: "search", Delay: 5 * time.Second})
		b.Start()
		b.Pass(6 * time.Second)
		for _, svc := range moved {
			if targets := b.Balancers(svc)[0].Targets; !slices.Contains(targets, "b") {
				b.Errorf("%s still has %v", svc.Name, targets)
			}
		}
	})
}
