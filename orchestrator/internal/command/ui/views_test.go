package ui

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/money"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// recorded is long enough for a change to reach the history.
const recorded = 15 * time.Second

func failProbes(b *testbed.Bed, svc *corev1.Service, places ...string) {
	verdicts := map[netip.Addr]bool{}
	for _, region := range places {
		verdicts[netip.MustParseAddr(b.Regional(svc, region).Status.Addresses[0].IP)] = false
	}
	b.Probes.Set(b.Regional(svc, "red/north").Spec.DNS.Hostname, verdicts)
	b.Pass(recorded)
}

func TestWhatIsBrokenComesFirst(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		b := open(bed, "", nil)
		b.want("/", "No Service yet", "loadBalancerClass")
		b.AddNodes("a red/north", "b red/east")
		b.Service("blog/fine")
		b.Service("blog/typo", testbed.Annotated("spanlb.dev/typo", "x"))
		b.Service("shop/bad", testbed.Annotated("spanlb.dev/dns-ttl", "<script>x</script>\u202e"))
		web := b.Service("shop/web")
		b.SetPods(web, "a", "b")
		b.Pass(recorded)
		failProbes(bed, web, "red/north")
		b.want("/", "shop/bad", "<script>x</script>", "Blocked", "shop/web", "red/north: it fails",
			"Degraded Serving 1/1 Unhealthy", "blog/typo", "Warning", "blog/fine Ready")
		b.want("/services/shop/web", "web.shop.c1.eu.lb.example.com", "FailsProbes", "Next:", "red/east 100%",
			"red/north Left out: it fails its probes", "Nodes b", "Nodes a", "Timeline", "Unhealthy", "Published")
		b.want("/history?only=faults", "shop/web Unhealthy red/north")
		b.wantNot("/history?only=faults", "Published")
		if page := b.get("/services/shop/bad", "").Body.String(); strings.Contains(page, "<script>x") ||
			strings.Contains(page, "\u202e") {
			t.Error("an annotation reaches the page as markup, or can turn its text around")
		}

		failProbes(bed, web, "red/north", "red/east")
		b.want("/", "1 Down", "shop/web", "Down", "shop/bad")
		b.want("/services/shop/web", "every client gets all")
		b.want("/?state=down", "shop/web")
		for _, filter := range []string{"state=down", "q=WEB+shop", "namespace=shop&region=red/north"} {
			b.wantNot("/?"+filter, "blog/fine")
			b.wantNot("/?"+filter, "shop/bad")
		}
		b.want("/?q=nothing", "No Service matches")

		b.Delete(web)
		b.Pass(recorded)
		b.want("/services/shop/web", "no longer has this Service", "Deleted")
		testbed.Want(bed, "the status for an unknown Service", b.get("/services/shop/x", "").Code, http.StatusNotFound)
	})
}

func TestWhoADrainWouldHurt(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		b := open(bed, "", nil)
		b.AddNodes("a red/north", "b red/east")
		web := b.Service("shop/web")
		b.Pass(recorded)
		b.want("/regions/red/east", "No Service would be hurt", "spanlb drain red/east --wait", "moves to red/north")

		// The cloud still calls red/north healthy.
		failProbes(bed, web, "red/north")
		b.want("/regions/red/east", "1 Service would be hurt", "shop/web", "Hurt: no other region is healthy")
		b.want("/regions", "red/east Serving", "red/north Down")

		b.Drain("red", "")
		b.want("/regions/red/north", "Drained", "spanlb undrain red Services here")
	})
}

func TestCostIsThatOfTheBalancers(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		b := open(bed, "", nil)
		b.want("/cost", "Nothing is billed")
		b.AddNodes("a red/north", "b red/south")
		web := b.Service("shop/web")
		b.SetPods(web, "a")
		b.Service("blog/web")
		b.Pass(2 * replanTime)
		one := money.Stored(b.Regional(web, "red/north").Status.MonthlyPrice)
		two := money.Sum{}.Plus(one, one)
		b.want("/cost", fmt.Sprintf("blog %s %[1]s shop %[1]s %[1]s Total %s", two, two.Plus(two...)))
		b.Pass(time.Second)
		b.want("/cost", "only where the Pods are", one.String()+": shop/web")
	})
}

func TestOtherAnnotationsAreNotShown(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		bed.AddNodes("a red/north")
		bed.Service("shop/web", testbed.Annotated("example.com/token", "hunter2"),
			testbed.Annotated("spanlb.dev/dns-ttl", "10s"))
		b := open(bed, "", nil)
		b.want("/services/shop/web", "spanlb.dev/dns-ttl: 10s")
		b.wantNot("/services/shop/web", "hunter2")
	})
}

func TestAPageIsSentOnlyWhenItHasChanged(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		b := open(bed, "", nil)
		etag := b.get("/", "").Header().Get("ETag")
		b.Pass(time.Second)
		testbed.Want(bed, "the status with no change", b.get("/", etag).Code, http.StatusNotModified)
		b.Service("shop/web")
		testbed.Want(bed, "the status after a change", b.get("/", etag).Code, http.StatusOK)
	})
}

func TestALongTableHasPages(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		bed.Stop()
		for i := range pageSize + 1 {
			bed.Create(&corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprintf("s%03d", i)},
				Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
			})
		}
		b := open(bed, "", nil)
		b.wantNot("/", "s100")
		b.want("/?page=-1", "s099", "1 to 100 of 101 Next")
		b.want("/?page=9", "s100", "Previous 101 to 101 of 101")
	})
}

func TestStaleWhileTheClusterIsAway(t *testing.T) {
	away := errors.New("connection refused")
	for name, refuse := range map[string]func(client.ObjectList) error{
		"silent watches": func(list client.ObjectList) error {
			if list == nil {
				return away
			}
			return nil
		},
		"a broken watch": func(list client.ObjectList) error {
			if _, ok := list.(*v1alpha1.RegionalBalancerList); ok {
				return away
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(bed *testbed.Bed) {
				bed.AddNodes("a red/north")
				bed.Service("shop/web")
				b := open(bed, "", nil)
				b.wantNot("/", "Stale")
				b.refuse(refuse)
				b.Pass(time.Minute + heartbeat)
				b.want("/", "Stale.", "connection refused", "shop/web")
				b.refuse(nil)
				b.Pass(2 * heartbeat)
				b.wantNot("/", "Stale")
			})
		})
	}
}

func TestATenantSeesItsOwnUntilItMayNot(t *testing.T) {
	forbidden := apierrors.NewForbidden(corev1.Resource("things"), "", errors.New("no role"))
	testbed.Run(t, func(bed *testbed.Bed) {
		bed.AddNodes("a red/north")
		bed.Service("shop/web")
		bed.Service("blog/web")
		bed.Pass(recorded)
		tenant := func(list client.ObjectList) error {
			switch list.(type) {
			case *corev1.ServiceList, *v1alpha1.RegionalBalancerList, *v1alpha1.ServiceHistoryList:
				return nil
			}
			return forbidden
		}
		b := open(bed, "shop", tenant)
		for _, path := range []string{"/", "/history", "/cost", "/regions/red/north"} {
			b.want(path, "Live", "shop")
			b.wantNot(path, "blog")
		}
		b.want("/services/shop/web", "1 of 1 healthy", "The nodes are not named", "Published")
		b.want("/services/blog/web", "shows only shop")
		b.Pass(time.Second)
		b.want("/cost", "Ask someone")

		b.refuse(func(client.ObjectList) error { return forbidden })
		b.Pass(time.Minute + 2*deniedRetry)
		b.want("/", "Forbidden", "ask for the role view")
		b.wantNot("/services/shop/web", "healthy")
		b.refuse(tenant)
		b.Pass(2 * deniedRetry)
		b.want("/", "Live", "shop/web")
	})
}

func TestFlappingIsShownBetweenTheFlaps(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		b := open(bed, "", nil)
		b.AddNodes("a red/north", "b red/east")
		web := b.Service("shop/web")
		for range 3 {
			b.Pass(recorded)
			b.want("/", "shop/web Ready")
			failProbes(bed, web, "red/north")
			b.Probes.Set(b.Regional(web, "red/north").Spec.DNS.Hostname, map[netip.Addr]bool{
				netip.MustParseAddr(b.Regional(web, "red/north").Status.Addresses[0].IP): true,
			})
		}
		b.Pass(recorded)
		b.want("/?q=https://web.shop.c1.eu.lb.example.com./cart",
			"red/north: it has turned unhealthy 3 times", "Warning")
		b.Pass(10 * time.Minute)
		b.want("/", "shop/web Ready")
	})
}

func TestAMissingHistoryIsSaid(t *testing.T) {
	testbed.Run(t, func(bed *testbed.Bed) {
		b := open(bed, "", nil)
		b.AddNodes("a red/north")
		b.Service("shop/web")
		b.wantNot("/", "Incomplete")
		b.Pass(2 * time.Minute)
		b.wantNot("/", "Incomplete")
		b.Delete(&v1alpha1.ServiceHistory{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
		b.want("/", "Incomplete: there is no history of 1 Service, such as shop/web")
	})
}
