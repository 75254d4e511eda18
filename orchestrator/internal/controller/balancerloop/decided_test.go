package balancerloop_test

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	northAddress, southAddress = "203.0.113.1", "203.0.113.2"
	anchoredKey                = "red.example/addresses"
)

// regionAware adds the two rules of real providers that depend on a Service's
// other regions. An anchored address, and a balancer to adopt, must lie in one.
type regionAware struct {
	providers.Provider
	cloud    *fakecloud.Cloud
	anchored providers.Option[[]string]
}

func (p regionAware) Read(options providers.Options, _ []v1alpha1.Port) (r providers.Reading, _ error) {
	for _, value := range p.anchored.Get(options) {
		r.Addresses = append(r.Addresses, v1alpha1.AddressRequest{Value: value, Required: true, Anchored: true})
	}
	return r, nil
}

func (p regionAware) Open(account providers.Account) (providers.Driver, error) {
	driver, err := p.Provider.Open(account)
	return regionAwareDriver{driver, p.cloud}, err
}

type regionAwareDriver struct {
	providers.Driver
	cloud *fakecloud.Cloud
}

func (d regionAwareDriver) Ensure(ctx context.Context, spec providers.Spec) (providers.Outcome, error) {
	for _, lb := range d.cloud.Balancers() {
		if slices.Contains(spec.Adopt, lb.ID) && len(spec.Regions) > 0 && !slices.Contains(spec.Regions, lb.Region) {
			return providers.Outcome{}, providers.NeedsUser(providers.ReasonAdoptionFailed, "%s is elsewhere", lb.ID)
		}
	}
	return d.Driver.Ensure(ctx, spec)
}

// twoRegions gives the red cloud a node and a reserved address in each of north
// and south, and lets the namespace shop adopt.
func twoRegions(b *testbed.Bed) {
	b.Stop()
	red := b.Catalog.Clouds["red"]
	anchored := providers.Declare(&red.Annotations, providers.List(providers.Text(64)),
		providers.Declaration{Key: anchoredKey})
	red.Provider = regionAware{red.Provider, b.Red, anchored}
	b.Catalog.Clouds["red"] = red
	for region, address := range map[string]string{"north": northAddress, "south": southAddress} {
		b.Red.Reserve(providers.Reservation{Prefix: netip.MustParsePrefix(address + "/32"), Region: region})
	}
	allowAdoption(b, true)
	b.Start()
	b.AddNodes("a red/north", "b red/south")
}

func allowAdoption(b *testbed.Bed, allowed bool) {
	testbed.Edit(b, b.Account("red"), func(a *v1alpha1.CloudAccount) {
		a.Spec.Grants = []v1alpha1.Grant{{Namespaces: []string{"shop"}, Adopt: allowed}}
	})
}

// pendingAdoption returns a Service that is to adopt red-1 in the south. Its
// RegionalBalancers exist, and the cloud fails until lift is called.
func pendingAdoption(b *testbed.Bed) (svc *corev1.Service, lift func()) {
	twoRegions(b)
	b.Red.Put(fakecloud.Balancer{Name: "legacy", Region: "south"})
	lift = b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail})
	return b.Service("shop/web", testbed.Annotated("spanlb.dev/adopt", "red=red-1")), lift
}

// bridgeable returns a Service with the bridge on, and a Pod on a in the north
// and on c in the other cloud. Node b in the north has none.
func bridgeable(b *testbed.Bed) *corev1.Service {
	b.AddNodes("a red/north", "b red/north", "c blue/south")
	svc := b.Service("shop/web", testbed.Local, testbed.Annotated("spanlb.dev/bridge", "true"),
		func(svc *corev1.Service) { svc.Spec.Selector = map[string]string{"app": "web"} })
	companion := &corev1.Service{}
	companion.Namespace, companion.Name = svc.Namespace, decide.BridgeName(svc.Name)
	// The fake API server allocates no nodePort.
	testbed.Edit(b, companion, func(c *corev1.Service) { c.Spec.Ports[0].NodePort = b.NodePort() })
	b.SetPods(svc, "a", "c")
	b.Pass(testbed.Moment)
	b.WantReady(svc)
	return svc
}

func wantBridged(b *testbed.Bed, svc *corev1.Service, want bool) {
	b.Helper()
	testbed.Want(b, "on the bridge", b.Balancers(svc)[0].Ports[80] != svc.Spec.Ports[0].NodePort, want)
}

// holdDecisions refuses each write that would change status.decided, so that
// the balancer loop works with what is stored.
func holdDecisions(b *testbed.Bed) {
	b.Admit(func(verb string, o client.Object) error {
		var stored v1alpha1.RegionalBalancer
		rb, ok := o.(*v1alpha1.RegionalBalancer)
		if ok && verb == "status" && b.Client.Get(b.Context(), client.ObjectKeyFromObject(o), &stored) == nil &&
			!reflect.DeepEqual(stored.Status.Decided, rb.Status.Decided) {
			return apierrors.NewBadRequest("held")
		}
		return nil
	})
}

// handovers are the ways in which a release without status.decided leaves the
// field. Its merge patches keep a field that it does not know, however stale.
var handovers = map[string]*v1alpha1.Decided{
	"an upgrade":                  nil,
	"an upgrade after a rollback": {ServiceDigest: "before-edit", Regions: []string{"north", "south"}},
}

// afterEachHandover runs a test once for each. takeOver starts a controller
// whose Service loop cannot rewrite the field until b.Admit(nil).
func afterEachHandover(t *testing.T, test func(b *testbed.Bed, takeOver func())) {
	for name, left := range handovers {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				test(b, func() {
					b.Stop()
					var all v1alpha1.RegionalBalancerList
					b.Must(b.Client.List(b.Context(), &all))
					for _, rb := range all.Items {
						rb.Status.Decided = left.DeepCopy()
						b.Must(b.Client.Status().Update(b.Context(), &rb))
					}
					b.Red.ResetRequests()
					holdDecisions(b)
					b.Start()
				})
			})
		})
	}
}

func TestAHandoverKeepsReservedAddresses(t *testing.T) {
	afterEachHandover(t, func(b *testbed.Bed, takeOver func()) {
		twoRegions(b)
		svc := b.Service("shop/web", testbed.Annotated(anchoredKey, northAddress+","+southAddress))
		b.WantReady(svc)
		takeOver()

		// During the wait, the address in the other region draws no warning.
		b.Pass(5 * time.Second)
		testbed.Want(b, "the warnings", b.Regional(svc, "red/north").Status.Warnings, nil)

		b.Pass(time.Hour)
		testbed.Want(b, "the writes", len(b.Red.Writes()), 0)
		status := b.Regional(svc, "red/north").Status
		testbed.Want(b, "the addresses", status.Reserved, []v1alpha1.HeldAddress{{Address: northAddress}})
		testbed.Want(b, "outdated", status.Outdated, "")
		b.AddNodes("c red/north")
		testbed.Want(b, "the targets", b.Regional(svc, "red/north").Status.TotalTargets, 2)

		b.Admit(nil)
		b.Pass(time.Minute)
		b.WantReady(svc)
		b.WantCondition(svc, v1alpha1.ServiceWarning, "False")
	})
}

func TestAHandoverCreatesNothingInPlaceOfAnAdoption(t *testing.T) {
	afterEachHandover(t, func(b *testbed.Bed, takeOver func()) {
		svc, lift := pendingAdoption(b)
		testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/regions", "north"))
		b.Pass(testbed.Retirement)
		takeOver()
		lift()
		b.Pass(time.Hour)
		b.WantBalancers(svc)

		b.Admit(nil)
		testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/regions", "south"))
		b.Pass(time.Minute)
		b.WantBalancers(svc, "red-1 b")
	})
}

func TestAHandoverLeavesTheBridgeAsItIs(t *testing.T) {
	afterEachHandover(t, func(b *testbed.Bed, takeOver func()) {
		svc := bridgeable(b)
		b.SetPods(svc, "a?", "c")
		b.Pass(testbed.Moment)
		wantBridged(b, svc, true)
		takeOver()
		b.Pass(time.Hour)
		testbed.Want(b, "the writes", len(b.Red.Writes()), 0)

		b.Admit(nil)
		b.Pass(time.Minute)
		testbed.Want(b, "the writes", len(b.Red.Writes()), 0)
		testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/bridge", "false"))
		b.Pass(testbed.Moment)
		wantBridged(b, svc, false)
	})
}

func TestAnEditThatIsNewerThanTheDecision(t *testing.T) {
	t.Run("stops a create in place of an adoption", func(t *testing.T) {
		testbed.Run(t, func(b *testbed.Bed) {
			svc, lift := pendingAdoption(b)
			holdDecisions(b)
			testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/regions", "north"))
			lift()
			b.Pass(time.Hour)
			testbed.Want(b, "the balancers", len(b.Red.Balancers()), 1)
		})
	})
	t.Run("keeps a balancer off the bridge", func(t *testing.T) {
		testbed.Run(t, func(b *testbed.Bed) {
			svc := bridgeable(b)
			// This also keeps the companion, whose deletion would end the bridge too.
			b.Admit(func(string, client.Object) error { return apierrors.NewBadRequest("denied") })
			testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/bridge", "false"))
			b.SetPods(svc, "a?", "c")
			b.Pass(time.Minute)
			wantBridged(b, svc, false)
		})
	})
}

func TestAGrantIsCheckedAgainBeforeTheCloudIsWritten(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc, lift := pendingAdoption(b)
		allowAdoption(b, false)
		lift()
		b.Pass(time.Hour)
		b.WantBalancers(svc)
		b.WantCondition(svc, v1alpha1.ServiceReady, "False NotGranted")
	})
}

func TestADecisionAboutAServiceThatIsGoneIsNotCarriedOut(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc, lift := pendingAdoption(b)
		b.Stop()
		b.ForceAway(svc)
		lift()
		b.Start()
		b.Pass(time.Hour)
		b.WantBalancers(svc)
	})
}

func TestTheDecisionFollowsTheRegionsWithoutANewGeneration(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		twoRegions(b)
		b.Delete(testbed.Node("b"))
		svc := b.Service("shop/web", testbed.Annotated(anchoredKey, southAddress))
		b.WantCondition(svc, v1alpha1.ServiceReady, "False AddressUnavailable")
		b.Pass(10 * time.Minute)

		// The new region takes effect at once, despite the backoff.
		b.AddNodes("b red/south")
		b.WantReady(svc)
		rb := b.Regional(svc, "red/north")
		testbed.Want(b, "the regions", rb.Status.Decided.Regions, []string{"north", "south"})
		testbed.Want(b, "the generation", rb.Generation, 1)
	})
}

func TestTheDecisionCostsANewServiceNoWrite(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		twoRegions(b)
		var without atomic.Int32
		b.Admit(func(verb string, o client.Object) error {
			if rb, ok := o.(*v1alpha1.RegionalBalancer); ok && verb == "status" && rb.Spec.Service == "pinned" &&
				rb.Status.Decided == nil {
				without.Add(1)
			}
			return nil
		})
		b.WantReady(b.Service("shop/pinned", testbed.Annotated(anchoredKey, northAddress)))
		testbed.Want(b, "the status writes before the decision", without.Load(), 0)
		testbed.Want(b, "a plain Service's decision",
			b.Regional(b.Service("shop/plain"), "red/north").Status.Decided, nil)
	})
}
