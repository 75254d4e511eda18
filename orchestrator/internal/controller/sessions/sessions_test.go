package sessions_test

import (
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// left returns a balancer whose Service is not in the cluster.
func left(install, region string) fakecloud.Balancer {
	owner := providers.Owner{
		Cluster: "c1", Namespace: "shop", Service: "old", Region: region, Generation: 1, Install: install,
	}
	return fakecloud.Balancer{Name: owner.Name(""), Region: region, Tags: owner.Tags()}
}

func TestACopyCreatesNothingWhereverTheOriginalsBalancersAre(t *testing.T) {
	for name, arrange := range map[string]func(*testbed.Bed){
		"in another account":     func(*testbed.Bed) {},
		"in a region not in use": func(b *testbed.Bed) { b.Blue.Regions = []string{"east", "south"} },
		"behind a slow listing": func(b *testbed.Bed) {
			b.Blue.Inject(fakecloud.Fault{Kind: fakecloud.Latency, Delay: 20 * time.Second})
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				b.Stop()
				arrange(b)
				b.Blue.Put(left("original", "south"))
				b.AddNodes("a red/north")
				svc := b.Service("shop/web")
				b.Start()
				b.Pass(time.Minute)
				b.WantCondition(svc, v1alpha1.ServiceReady, "False OtherInstall", "--take-over=original")
				b.WantBalancers(svc)

				b.TakeOver = "original"
				b.Start()
				b.Pass(time.Minute)
				b.WantReady(svc)
			})
		})
	}
}

func TestAnAccountThatCannotBeListedHoldsUpOnlyTheFirstBalancer(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Blue.Inject(fakecloud.Fault{Kind: fakecloud.Hang})
		b.Start()
		b.AddNodes("a red/north")
		first := b.Service("shop/first")
		b.Pass(cluster.StageTime)
		b.WantCondition(first, v1alpha1.ServiceReady, "False Provisioning", "CloudAccount blue")
		b.Pass(30 * time.Second)
		b.WantReady(first)
		b.Start()
		b.WantReady(b.Service("shop/second"))
	})
}

func TestAnInstallWithBalancersIsNoCopy(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north")
		b.Service("shop/first")
		b.Blue.Put(left("stranger", "south"))
		b.Start()
		b.WantReady(b.Service("shop/second"))
	})
}

func TestOrphansAreReportedAndCountAgainstTheCap(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Red.Put(left(b.View.Install, "north"))
		testbed.Edit(b, b.Account("red"), func(a *v1alpha1.CloudAccount) { a.Spec.MaxBalancers = new(int32(2)) })
		b.AddNodes("a red/north")
		b.Pass(time.Minute)
		testbed.Want(b, "the orphans", b.Account("red").Status.Orphans, []string{"shop/old in north (red-1)"})
		b.WantReady(b.Service("shop/first"))
		b.WantCondition(b.Service("shop/second"), v1alpha1.ServiceReady, "False TooManyBalancers")
	})
}

func TestAFailedListingKeepsTheOrphans(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Red.Put(left(b.View.Install, "north"))
		b.Pass(time.Minute)
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail})
		b.Pass(10 * time.Minute)
		status := b.Account("red").Status
		testbed.Want(b, "the account's reason", status.Conditions[0].Reason, providers.ReasonCloudError)
		testbed.Want(b, "the orphans", status.OrphanCount, 1)
	})
}

func TestAnAccountInUseKeepsItsFinalizer(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north")
		svc, account := b.Service("shop/web"), b.Account("red")
		b.Delete(account)
		testbed.Want(b, "the account in use exists", b.Exists(account), true)
		b.Delete(svc)
		b.WantBalancers(svc)
		testbed.Want(b, "the idle account exists", b.Exists(account), false)
	})
}
