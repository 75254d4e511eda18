package serviceloop_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// spanning returns a Service that runs on node a in one cloud and c in the other.
func spanning(b *testbed.Bed, options ...func(*corev1.Service)) *corev1.Service {
	b.AddNodes("a red/north", "c blue/south")
	svc := b.Service("shop/web", options...)
	b.SetPods(svc, "a", "c")
	b.Pass(testbed.Moment)
	b.WantReady(svc)
	return svc
}

// wantAnswered reads the status as the DNS server does.
func wantAnswered(b *testbed.Bed, svc *corev1.Service, region string, want bool) {
	b.Helper()
	s := b.Regional(svc, region).Status
	testbed.Want(b, region+" is answered", s.Phase.InDNS() && s.HealthyTargets > 0 && !s.NoBackends, want)
}

func TestWhatKubernetesKnowsNeverWaitsForACloud(t *testing.T) {
	for _, fault := range []fakecloud.Fault{{Kind: fakecloud.Fail}, {Kind: fakecloud.Hang}} {
		for name, pods := range map[string][]string{"unready": {"a?", "c"}, "moved within the region": {"b", "c"}} {
			t.Run(fmt.Sprint(fault.Kind, " ", name), func(t *testing.T) {
				testbed.Run(t, func(b *testbed.Bed) {
					b.AddNodes("b red/north")
					svc := spanning(b, testbed.Local)
					b.Red.Inject(fault)
					b.SetPods(svc, pods...)
					b.Pass(0)
					wantAnswered(b, svc, "red/north", false)
					wantAnswered(b, svc, "blue/south", true)

					b.SetPods(svc, "a", "c")
					b.Pass(0)
					wantAnswered(b, svc, "red/north", true)
				})
			})
		}
	}
}

func TestARegionWhoseNodesWereReplacedWaitsForItsCloud(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := spanning(b)
		lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail})
		b.AddNodes("b red/north")
		b.Delete(testbed.Node("a"))
		wantAnswered(b, svc, "red/north", false)
		lift()
		b.Pass(time.Minute)
		wantAnswered(b, svc, "red/north", true)
	})
}

func TestBalancersOutliveAllNodes(t *testing.T) {
	for name, policy := range map[string]func(*corev1.Service){
		"Cluster": func(*corev1.Service) {}, "Local": testbed.Local,
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				svc := spanning(b, policy)
				b.Delete(testbed.Node("a"))
				b.Pass(time.Minute)
				testbed.Want(b, "the first region's phase", b.Regional(svc, "red/north").Status.Phase,
					v1alpha1.Draining)
				b.Delete(testbed.Node("c"))
				b.SetPods(svc)
				b.Pass(time.Hour)
				b.Start()
				b.Pass(time.Hour)
				b.WantBalancers(svc, "red-1", "blue-1")
				b.WantCondition(svc, v1alpha1.ServiceWarning, "True NoNodes", "red/north", "blue/south")

				// One region returns well before the other, and the Pods after both.
				b.AddNodes("c blue/south")
				b.Pass(time.Minute)
				b.AddNodes("a red/north")
				b.Pass(time.Hour)
				b.SetPods(svc, "a", "c")
				b.Pass(time.Minute)
				b.WantReady(svc)
				b.WantBalancers(svc, "red-1 a", "blue-1 c")
				b.WantCondition(svc, v1alpha1.ServiceWarning, "False")
			})
		})
	}
}

func TestAKeptBalancerRetiresOnceAnotherRegionServes(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north", "control-plane red/north")
		testbed.Edit(b, testbed.Node("control-plane"), func(n *corev1.Node) {
			n.Labels[corev1.LabelNodeExcludeBalancers] = ""
		})
		svc := b.Service("shop/web")
		b.Delete(testbed.Node("a"))
		b.Pass(time.Hour)
		b.WantBalancers(svc, "red-1")
		b.AddNodes("c blue/south")
		b.Pass(testbed.Retirement)
		b.WantBalancers(svc, "blue-1 c")
	})
}

func TestNothingIsDeletedOrMadeDuringARestore(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		restoring := func(value string) {
			for _, name := range b.Catalog.Names {
				testbed.Edit(b, b.Account(name), func(a *v1alpha1.CloudAccount) {
					a.Annotations = map[string]string{accounts.RestoringAnnotation: value}
				})
			}
		}
		svc := spanning(b, testbed.Local)
		deleted, replaced := b.Service("shop/deleted"), b.Service("shop/replaced")
		b.SetPods(svc, "c")
		b.Pass(119 * time.Second)
		b.Stop()
		b.Delete(deleted)
		b.Red.Remove(b.Balancers(replaced)[0].ID)
		b.Pass(time.Hour)

		restoring("yes")
		b.Start()
		b.Red.ResetRequests()
		b.Pass(time.Hour)
		testbed.Want(b, "the writes", len(b.Red.Writes()), 0)
		testbed.Want(b, "the deleted Service exists", b.Exists(deleted), false)
		testbed.Want(b, "the orphans", b.Account("red").Status.Orphans, []string{"shop/deleted in north (red-2)"})
		b.WantCondition(svc, v1alpha1.ServiceWarning, "True Restoring")
		b.WantCondition(replaced, v1alpha1.ServiceReady, "False Restoring")
		wantAnswered(b, replaced, "red/north", false)

		// The linger and drain times in the snapshot start again.
		restoring("false")
		b.Pass(time.Minute)
		b.WantBalancers(svc, "red-1 a", "blue-1 c")
		b.WantReady(replaced)
		b.Pass(testbed.Retirement)
		b.WantBalancers(svc, "blue-1 c")
	})
}

func TestARefusedWriteIsNamedAndBacksOff(t *testing.T) {
	service := func(o client.Object) bool { _, ok := o.(*corev1.Service); return ok }
	regional := func(o client.Object) bool { _, ok := o.(*v1alpha1.RegionalBalancer); return ok }
	hasID := func(o client.Object) bool { return regional(o) && o.(*v1alpha1.RegionalBalancer).Status.ID != "" }
	for name, c := range map[string]struct {
		verb     string
		of       func(client.Object) bool
		deleting bool
	}{
		"the Service's finalizer":         {"patch", service, false},
		"the Service's status":            {"status", service, false},
		"a new RegionalBalancer":          {"create", regional, false},
		"a phase":                         {"status", regional, false},
		"what the cloud said":             {"status", hasID, false},
		"the phase Deleting":              {"status", regional, true},
		"a RegionalBalancer's deletion":   {"delete", regional, true},
		"the Service's finalizer, to end": {"patch", service, true},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				b.AddNodes("a red/north")
				var tries, writes atomic.Int32
				refuse := func() {
					b.Admit(func(verb string, o client.Object) error {
						if writes.Add(1); verb != c.verb || !c.of(o) || o.GetNamespace() != "shop" {
							return nil
						}
						// A message that differs each time must not bring the next try forward.
						return apierrors.NewForbidden(schema.GroupResource{}, o.GetName(),
							fmt.Errorf("policy says no, request %d", tries.Add(1)))
					})
				}
				if !c.deleting {
					refuse()
				}
				svc := b.Service("shop/web")
				if refuse(); c.deleting {
					b.Delete(svc)
				}
				b.WantReady(b.Service("blog/web"))
				b.Pass(10 * time.Minute)
				if b.WantEvent("Refused", "shop/web", "policy says no"); name != "the Service's status" {
					b.WantCondition(svc, v1alpha1.ServiceReady, "False Refused", "policy says no")
				}
				if tries.Load() > 60 || writes.Load() > 150 || len(b.Red.Requests()) > 100 {
					b.Errorf("in ten minutes: %d tries, %d writes and %d requests to the cloud",
						tries.Load(), writes.Load(), len(b.Red.Requests()))
				}

				b.Admit(nil)
				if b.Pass(time.Minute); c.deleting {
					testbed.Want(b, "the Service exists", b.Exists(svc), false)
					b.WantBalancers(svc)
				} else {
					b.WantReady(svc)
					testbed.Want(b, "the balancers", len(b.Balancers(svc)), 1)
				}
			})
		})
	}
}

func TestARegionStaysWhileItsSuccessorCannotBePublished(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north", "c blue/south")
		svc := b.Service("shop/web", testbed.Annotated("spanlb.dev/regions", "red"))
		b.Admit(func(_ string, o client.Object) error {
			if rb, ok := o.(*v1alpha1.RegionalBalancer); ok && rb.Spec.Provider == "blue" && rb.Status.Phase.InDNS() {
				return apierrors.NewBadRequest("denied")
			}
			return nil
		})
		testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/regions", "blue"))
		b.Pass(time.Hour)
		wantAnswered(b, svc, "red/north", true)
	})
}

func TestALeaderWithAnotherClusterIDEnds(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := spanning(b)
		b.Stop()
		b.Catalog.Cluster = "c2"
		b.Start()
		b.Delete(svc)
		b.WantEvent("Exit", "--cluster-id=c1")
		testbed.Want(b, "the Service is held",
			b.Exists(svc) && slices.Contains(svc.Finalizers, v1alpha1.Finalizer), true)
	})
}
