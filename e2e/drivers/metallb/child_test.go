package metallb_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spanlb/spanlb/e2e/internal/build"
	standin "github.com/spanlb/spanlb/e2e/internal/metallb"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var dualStack = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}

func TestChildFollowsItsParent(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	spec.ClientAffinity, spec.Families = true, dualStack
	spec.Ports = append(spec.Ports, v1alpha1.Port{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053})
	spec.AffinitySeconds, spec.PublishNotReady = 60, true
	spec.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	f.serve(&spec)

	child := f.child(spec)
	want := corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(standin.Class),
		Selector:                      spec.Selector,
		ExternalTrafficPolicy:         spec.Policy,
		AllocateLoadBalancerNodePorts: new(false),
		PublishNotReadyAddresses:      true,
		Ports: []corev1.ServicePort{
			{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromString("http")},
			{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, TargetPort: intstr.FromInt32(53)},
		},
		IPFamilies: dualStack, IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
		LoadBalancerSourceRanges: []string{"192.0.2.0/24", "100::/128"},
		SessionAffinity:          corev1.ServiceAffinityClientIP,
		SessionAffinityConfig: &corev1.SessionAffinityConfig{
			ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(60))},
		},

		ClusterIP: child.Spec.ClusterIP, ClusterIPs: child.Spec.ClusterIPs,
		HealthCheckNodePort: child.Spec.HealthCheckNodePort, InternalTrafficPolicy: child.Spec.InternalTrafficPolicy,
	}
	if diff := cmp.Diff(want, child.Spec); diff != "" {
		t.Error(diff)
	}
	if len(child.OwnerReferences) > 0 || len(child.Annotations) != 3 || child.Labels[v1alpha1.ServiceLabel] != "web" {
		t.Errorf("the child's metadata is %+v", child.ObjectMeta)
	}
	if out, _ := f.settle(&spec); len(out.Changes) > 0 {
		t.Errorf("with nothing changed: %q", out.Changes)
	}

	spec.Mode = providers.Preserve
	f.serve(&spec)
	if selector := f.child(spec).Spec.Selector; len(selector) == 0 || selector["app"] != "" {
		t.Errorf("preserved, the selector is %v; want one that matches no Pod", selector)
	}
}

func TestANewClassKeepsTheAddress(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first, spec := f.spec("first"), f.spec("web")
	spec.Policy = corev1.ServiceExternalTrafficPolicyLocal
	f.serve(&first)
	f.wantAddresses(&spec, f.ip(17))
	must.OK(t, f.open().Delete(t.Context(), first))

	f.set("class", "example.com/nobody")
	f.wantRefusal(&spec, "NotAllocated", `--lb-class is "example.com/nobody"`)
	f.set("class", standin.Class)
	f.wantAddresses(&spec, f.ip(17))
}

func TestAllocatedIsNotAnnounced(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	spec.Targets = f.nodes[:1]
	silent.Store(f.nodes[0].Name, true)
	out, e := f.settle(&spec)
	if e != nil || len(out.Addresses) > 0 || out.Healthy > 0 || len(out.Warnings) != 1 ||
		out.Warnings[0].Reason != "NotAnnounced" {
		t.Fatalf("got %+v and %v, want a warning and no address", out, e)
	}
	spec.Published = true
	if out, _ = f.settle(&spec); len(out.Addresses) != 1 || out.Healthy > 0 {
		t.Errorf("once published, got %+v; want the address, unhealthy", out)
	}
	silent.Delete(f.nodes[0].Name)
	spec.Published = false
	f.wantAddresses(&spec, f.ip(16))
}

func TestResourceQuota(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	none := `{"services.loadbalancers": "0"}`
	f.apply(build.YAML("v1", "ResourceQuota", "tight", "namespace: "+f.name, "spec: {hard: "+none+"}"))
	_, err := cluster.Clientset.CoreV1().ResourceQuotas(f.name).Patch(t.Context(), "tight", types.MergePatchType,
		fmt.Appendf(nil, `{"status":{"hard":%s,"used":%[1]s}}`, none), metav1.PatchOptions{}, "status")
	must.OK(t, err)
	f.wantRefusal(new(f.spec("web")), providers.ReasonQuotaExceeded, "exceeded quota: tight")
}

func TestDeleteWaitsForAFinalizer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	f.serve(&spec)
	finalize := func(list string) {
		patch := build.MergePatch(`{"metadata":{"finalizers":` + list + `}}`)
		must.OK(t, cluster.Client.Patch(t.Context(), f.child(spec), patch))
	}
	finalize(`["example.com/hold"]`)
	if e := providers.AsError(f.open().Delete(t.Context(), spec)); e == nil || e.Kind != providers.KindWorking {
		t.Errorf("Delete gives %v while the child is there", e)
	}
	finalize("null")
	must.OK(t, f.open().Delete(t.Context(), spec))
}

func TestListShowsOnlyTheAccountsOwnChildren(t *testing.T) {
	t.Parallel()
	f, other := newFixture(t), newFixture(t)
	spec := f.spec("web")
	f.serve(&spec)
	other.serve(new(other.spec("web")))
	child := f.child(spec)
	for _, copied := range []metav1.ObjectMeta{
		{Namespace: other.name, Name: child.Name}, {Namespace: f.name, Name: "copy"},
	} {
		copied.Labels = child.Labels
		must.OK(t, cluster.Client.Create(t.Context(),
			&corev1.Service{ObjectMeta: copied, Spec: corev1.ServiceSpec{Ports: child.Spec.Ports}}))
	}
	listed, err := f.open().List(t.Context(), providers.Query{Cluster: "c1"})
	must.OK(t, err)
	if !slices.EqualFunc(listed, []string{spec.ID}, func(b providers.Balancer, id string) bool { return b.ID == id }) {
		t.Errorf("List shows %+v, want only %s", listed, spec.ID)
	}
}
