package balancerloop_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func web(b *testbed.Bed, options ...func(*corev1.Service)) *corev1.Service {
	b.AddNodes("a red/north")
	svc := b.Service("shop/web", options...)
	b.WantReady(svc)
	b.Red.ResetRequests()
	return svc
}

func restrict(ranges ...string) func(*corev1.Service) {
	return func(svc *corev1.Service) { svc.Spec.LoadBalancerSourceRanges = ranges }
}

func TestACreateWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.LoseReply, Count: 1})
		b.AddNodes("a red/north")
		svc := b.Service("shop/web")
		b.WantReady(svc)
		b.WantBalancers(svc, "red-1 a")
	})
}

func TestAnEditWaitsForACreateThatGotNoReply(t *testing.T) {
	for name, restart := range map[string]bool{"in one process": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail, WritesOnly: true})
				b.AddNodes("a red/north")
				svc := b.Service("shop/web")
				testbed.Edit(b, svc, func(svc *corev1.Service) { svc.Spec.Ports[0].Port = 8080 })
				b.Pass(testbed.Moment)
				if lift(); restart {
					b.Stop()
					b.Start()
				}
				b.Pass(20 * time.Second)
				b.WantBalancers(svc)
				b.Pass(11 * time.Second)
				b.WantBalancers(svc, "red-1 a")
			})
		})
	}
}

func TestRetriesBackOffAndRecover(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail, WritesOnly: true})
		b.AddNodes("b red/north")
		b.Pass(time.Hour)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False CloudError")
		if n := len(b.Red.Writes()); n < 120 || n > 170 {
			b.Errorf("%d tries in an hour, want one every 22 to 30 s", n)
		}
		lift()
		b.Pass(30 * time.Second)
		b.WantBalancers(svc, "red-1 a,b")
	})
}

func TestAResyncThatWaitsForRequestsIsReportedOnlyIfItLasts(t *testing.T) {
	for name, restart := range map[string]bool{"in one process": false, "across a restart": true} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				svc := web(b)
				lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Throttle, Operation: "search"})
				if restart {
					b.Stop()
					b.Start()
				}
				b.Pass(10 * time.Minute)
				b.WantReady(svc)
				b.Pass(2 * time.Minute)
				b.WantCondition(svc, v1alpha1.ServiceReady, "False", "request budget")
				lift()
				b.Pass(2 * time.Second)
				b.WantReady(svc)
			})
		})
	}
}

func TestAnEditMadeWhileStoppedThatWaitsForRequestsIsReported(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		b.Stop()
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Throttle, Operation: "search"})
		testbed.Edit(b, svc, func(svc *corev1.Service) { svc.Spec.Ports[0].Port = 8080 })
		b.Start()
		b.Pass(time.Minute)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False", "request budget")
	})
}

func TestAChangeThatWaitsForRequestsIsReported(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Throttle, Operation: "search"})
		b.Pass(2 * time.Minute)
		b.AddNodes("b red/north")
		b.Pass(time.Minute)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False", "request budget")
	})
}

func TestAHangingCloudHoldsUpNoOther(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Hang})
		b.AddNodes("a red/north", "b blue/south")
		b.WantBalancers(b.Service("shop/web"), "blue-1 b")
	})
}

func TestAnObjectMadeAgainWaitsForTheOldOnesCall(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Hang, WritesOnly: true, Count: 1})
		b.AddNodes("b red/north")
		b.ForceAway(b.Regional(svc, "red/north"))
		// The old call's failure must not appear in the new object's status.
		b.Admit(func(verb string, o client.Object) error {
			if rb, ok := o.(*v1alpha1.RegionalBalancer); ok && verb == "status" && len(rb.Status.Conditions) > 0 &&
				rb.Status.Conditions[0].Reason == "CloudError" && rb.UID == b.Regional(svc, "red/north").UID {
				b.Error("the old call wrote to the new object")
			}
			return nil
		})
		b.Pass(time.Minute)
		b.WantReady(svc)
		b.WantBalancers(svc, "red-1 a,b")
		testbed.Want(b, "calls overlapped", b.Red.Overlapped(), false)
	})
}

func TestABalancerThatIsFoundAgainStillDrains(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AddNodes("a red/north", "c blue/south")
		svc := b.Service("shop/web", testbed.Annotated("spanlb.dev/dns-ttl", "1h"))
		// The new object finds the balancer, and is never published.
		b.Admit(func(verb string, o client.Object) error {
			if rb, ok := o.(*v1alpha1.RegionalBalancer); ok && verb == "status" && rb.Spec.Provider == "red" &&
				rb.Status.Phase.InDNS() {
				return errors.New("lost on the way")
			}
			return nil
		})
		b.ForceAway(b.Regional(svc, "red/north"))
		b.Pass(time.Second)
		b.Delete(testbed.Node("a"))
		b.Pass(time.Hour)
		testbed.Want(b, "balancers within the TTL", len(b.Red.Balancers()), 1)
		b.Pass(time.Minute)
		testbed.Want(b, "balancers after it", len(b.Red.Balancers()), 0)
	})
}

func TestAnObjectRetiredAsEmptyTakesUpNoBalancer(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		var once sync.Once
		// The Service loop's write comes just before the balancer loop's first.
		b.Admit(func(verb string, o client.Object) error {
			if rb, ok := o.(*v1alpha1.RegionalBalancer); ok && verb == "status" && rb.Status.Generation != 0 {
				once.Do(func() {
					stored := b.Regional(svc, "red/north")
					stored.Status.Phase, stored.Status.DeleteReason = v1alpha1.Deleting, v1alpha1.Drained
					b.Must(b.Client.Status().Update(b.Context(), stored))
				})
			}
			return nil
		})
		b.ForceAway(b.Regional(svc, "red/north"))
		b.Pass(time.Minute)
		b.WantBalancers(svc, "red-1 a")
	})
}

func TestAnErrorAboutSomethingElseClosesNothing(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		b.Red.Reject("update")
		testbed.Edit(b, svc, func(svc *corev1.Service) {
			restrict("192.0.2.0/24")(svc)
			svc.Spec.Ports[0].Port = 81
		})
		b.Pass(time.Minute)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False CloudRejected")
		status := b.Regional(svc, "red/north").Status
		testbed.Want(b, "closed", status.Closed, false)
		testbed.Want(b, "the access in force", status.Applied.SourceRanges, []string{"192.0.2.0/24"})
	})
}

func TestABalancerThatCannotRestrictStaysClosed(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		b.Red.Reject("restrict")
		testbed.Edit(b, svc, restrict("192.0.2.0/24"))
		b.Pass(time.Second)
		b.WantBalancers(svc, "red-1")
		testbed.Want(b, "the targets in the status", b.Regional(svc, "red/north").Status.TotalTargets, 0)
		b.Red.ResetRequests()
		b.Pass(10 * time.Minute)
		for _, w := range b.Red.Writes() {
			if w.Committed {
				b.Fatalf("a retry wrote %s", w.Operation)
			}
		}
		b.Red.Reject()
		b.Pass(time.Minute)
		b.WantReady(svc)
		b.WantBalancers(svc, "red-1 a")
	})
}

func TestADeleteFindsABalancerThatWasMadeAgainUnseen(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		b.Red.Remove("red-1")
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.LoseReply, Operation: "create"})
		lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail, Operation: "search", Skip: 1})
		b.Pass(time.Minute)
		b.WantBalancers(svc, "red-2 a")
		testbed.Want(b, "the known id", b.Regional(svc, "red/north").Status.ID, "red-1")
		b.Delete(svc)
		lift()
		b.Pass(time.Minute)
		b.WantBalancers(svc)
		testbed.Want(b, "the Service exists", b.Exists(svc), false)
	})
}

func TestADeleteGoesByTheAPIServersWord(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail, WritesOnly: true})
		b.Delete(svc)
		// Another leader finishes the delete, and a new Service takes the same balancer,
		// while this leader's caches are frozen.
		b.FreezeCaches()
		b.ForceAway(b.Regional(svc, "red/north"))
		lift()
		b.Pass(10 * time.Minute)
		b.WantBalancers(svc, "red-1 a")
	})
}

func TestACloudsControlCharactersAreEscaped(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Red.Reject("create")
		b.AddNodes("a red/north")
		svc := b.Service("shop/web")
		const escaped = `create:\n\x1b[2Jno`
		b.WantCondition(svc, v1alpha1.ServiceReady, escaped)
		b.WantEvent("CloudRejected", escaped)
		for _, text := range append(b.Events(), b.Regional(svc, "red/north").Status.Conditions[0].Message) {
			if strings.ContainsFunc(text, unicode.IsControl) {
				b.Errorf("%q holds a control character", text)
			}
		}
	})
}
