package serviceloop_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// passthrough returns a Service whose red balancer is passthrough, and has just been built.
func passthrough(b *testbed.Bed, options ...func(*corev1.Service)) *corev1.Service {
	b.AmendRed(func(i *providers.Info) { i.Passthrough = true }, func(o *providers.Outcome) {
		for i := range o.Addresses {
			o.Addresses[i].Mode = corev1.LoadBalancerIPModeVIP
		}
	})
	// Both clouds number their addresses from 1.
	b.Red.Remove(b.Red.Put(fakecloud.Balancer{}).ID)
	b.AddNodes("a red/north", "c blue/south")
	svc := b.Service("shop/web", options...)
	b.SetPods(svc, "a", "c")
	return svc
}

func wantRed(b *testbed.Bed, svc *corev1.Service, phase v1alpha1.Phase, listed bool) {
	b.Helper()
	b.Exists(svc)
	status := b.Regional(svc, "red/north").Status
	testbed.Want(b, "the phase", status.Phase, phase)
	testbed.Want(b, "the address is listed", slices.ContainsFunc(svc.Status.LoadBalancer.Ingress,
		func(e corev1.LoadBalancerIngress) bool { return e.IP == status.Addresses[0].IP }), listed)
}

func TestAPassthroughAddressIsListedBeforeDNSAndWhileItDrains(t *testing.T) {
	for _, hostnameOnly := range []string{"false", "true"} {
		t.Run("hostname-only "+hostnameOnly, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				svc := passthrough(b, testbed.Annotated("spanlb.dev/hostname-only", hostnameOnly))
				wantRed(b, svc, v1alpha1.Ready, true)
				b.WantCondition(svc, v1alpha1.ServiceReady, "False", "waiting for kube-proxy")
				b.Start()
				b.Pass(testbed.Moment)
				wantRed(b, svc, v1alpha1.Published, true)
				b.WantReady(svc)

				b.StaleZone.Store(true)
				testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/regions", "blue"))
				b.Pass(testbed.Retirement)
				wantRed(b, svc, v1alpha1.Draining, true)
				b.StaleZone.Store(false)
				b.Pass(testbed.Retirement)
				b.Exists(svc)
				testbed.Want(b, "the entries in the status", len(svc.Status.LoadBalancer.Ingress), 1)
			})
		})
	}
}

func TestAPassthroughAddressThatCannotBeListedStaysOutOfDNS(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.Admit(func(verb string, object client.Object) error {
			if _, isService := object.(*corev1.Service); isService && verb == "status" {
				return apierrors.NewForbidden(schema.GroupResource{}, object.GetName(), nil)
			}
			return nil
		})
		svc := passthrough(b)
		b.Pass(time.Minute)
		wantRed(b, svc, v1alpha1.Ready, false)
		b.Admit(nil)
		b.Pass(testbed.Retirement)
		wantRed(b, svc, v1alpha1.Published, true)
	})
}

func TestAPassthroughBalancerNeverUsesTheBridge(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := passthrough(b, testbed.Local, testbed.Annotated("spanlb.dev/bridge", "true"),
			func(svc *corev1.Service) { svc.Spec.Selector = map[string]string{"app": "web"} })
		companion := &corev1.Service{}
		companion.Namespace, companion.Name = svc.Namespace, decide.BridgeName(svc.Name)
		// The fake API server allocates no nodePort.
		testbed.Edit(b, companion, func(c *corev1.Service) { c.Spec.Ports[0].NodePort = b.NodePort() })
		b.Pass(time.Minute)
		b.WantCondition(svc, v1alpha1.ServiceWarning, "red/north", "spanlb.dev/bridge has no effect")
		b.SetPods(svc, "c")
		b.Pass(testbed.Moment)
		wantRed(b, svc, v1alpha1.Draining, true)
		testbed.Want(b, "bridged", b.Regional(svc, "red/north").Status.Bridged, false)
	})
}

func TestAVIPLeavesDNSWhenAllItsNodesAreNotReady(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := passthrough(b)
		b.Pass(time.Minute)
		b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Hang})
		setReady := func(status corev1.ConditionStatus) {
			for _, name := range []string{"a", "c"} {
				node := testbed.Node(name)
				b.Exists(node)
				node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}
				b.Must(b.Client.Status().Update(b.Context(), node))
			}
			b.Pass(testbed.Moment)
		}
		setReady(corev1.ConditionUnknown)
		wantAnswered(b, svc, "red/north", false)
		wantAnswered(b, svc, "blue/south", true) // Its probes decide.
		setReady(corev1.ConditionTrue)
		wantAnswered(b, svc, "red/north", true)
	})
}

func TestAPassthroughBalancerKeepsAPortWhoseNodePortIsReleased(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := passthrough(b)
		b.Pass(time.Minute)
		// With a bad edit beside it, the balancer keeps its last settings, less the ports that it can no longer serve.
		testbed.Edit(b, svc, func(svc *corev1.Service) {
			svc.Spec.Ports[0].NodePort, svc.Annotations["spanlb.dev/dns-ttl"] = 0, "soon"
		})
		b.Pass(time.Minute)
		wantRed(b, svc, v1alpha1.Published, true)
	})
}
