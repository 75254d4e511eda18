package scenarios

import (
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// startVIP has a node and a Pod in GCP and in Azure, and checks at the end that the Services leave nothing there.
func startVIP(t *testing.T) *fixture {
	f := start(t, "g1 "+iowa, "z1 "+tokyo)
	t.Cleanup(func() {
		f.reset()
		f.must(equal("left in the clouds:", slices.Concat(f.layout(), f.GCP.Leftovers(), f.Azure.Leftovers()), nil))
	})
	f.pod("g1")
	f.pod("z1")
	return f
}

func TestGCPAndAzureKindsOfService(t *testing.T) {
	f := startVIP(t)
	reserved := []sandbox.Reservation{
		{Provider: "gcp", Region: "us-central1", Name: "gcp-front"},
		{Provider: "azure", Region: "japaneast", Name: "azure-front"},
	}
	for i := range reserved {
		f.must(f.Reserve(&reserved[i]))
	}
	both := lines(tokyo, iowa)
	private := func(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
		for _, a := range addresses {
			wantSame(f, a.String()+" is private", a.IsPrivate(), true)
		}
	}
	f.runCases(
		serviceCase{name: "local", spec: lines(policyLocal), in: both},
		serviceCase{name: "udp", spec: lines(udpPort), in: both, check: answersUDP},
		serviceCase{name: "dual", spec: lines(bothStacks), in: both,
			check: func(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
				wantSame(f, "the number of addresses", len(addresses), 4)
			}},
		serviceCase{name: "internal", annotations: lines("networking.gke.io/load-balancer-type: Internal"), in: both,
			check: private},
		serviceCase{name: "ranges", spec: lines("loadBalancerSourceRanges: [127.0.0.0/8]"), in: both},
		serviceCase{name: "reserved", in: both,
			annotations: lines("networking.gke.io/load-balancer-ip-addresses: gcp-front",
				"service.beta.kubernetes.io/azure-pip-name: azure-front"),
			check: func(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
				for _, r := range reserved {
					wantSame(f, r.Name+" is published", slices.Contains(addresses, r.Address), true)
				}
			}},
		serviceCase{name: "no-node-ports", spec: lines("allocateLoadBalancerNodePorts: false"), in: lines(iowa),
			refusal: lines("NoNodePort", tokyo)},
		serviceCase{name: "proxy", annotations: lines(`spanlb.dev/proxy-protocol: "80"`),
			refusal: lines("UnsupportedSetting", iowa, tokyo, "spanlb.dev/proxy-protocol")},
	)
}

func TestGCPAndAzurePreserveAndNarrow(t *testing.T) {
	f := startVIP(t)
	svc := f.service("web", annotated("spanlb.dev/preserve", "true"))
	before := f.awaitPublished(svc, tokyo, iowa)
	f.delete(svc)
	f.awaitGone(svc)
	f.wantClouds(tokyo, iowa)

	svc = f.service("web")
	f.awaitReady(svc)
	wantSame(f, "the addresses are the same", slices.Equal(f.awaitPublished(svc, tokyo, iowa), before), true)
	f.awaitTraffic(before)

	edit(f, svc, func(svc *corev1.Service) { svc.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} })
	for _, a := range before {
		f.eventually(func() error {
			_, err := f.Get(f.ctx(), a, 80)
			return wait.That(err != nil, "%s still admits the test", a)
		})
	}
	f.awaitReady(svc)
	f.World.ResetRequests()
	f.restart()
	f.awaitResyncs("gcp")
	f.awaitResyncs("azure")
	f.wantNoWrites()
}

func TestAzureClosesAnInternalBalancerForItsPublicSuccessor(t *testing.T) {
	f := startVIP(t)
	svc := f.service("web", annotated("spanlb.dev/regions", "azure"), annotated("spanlb.dev/internal", "true"),
		annotated("spanlb.dev/allow-replace", "true"))
	f.awaitPublished(svc, tokyo)
	edit(f, svc, func(svc *corev1.Service) { svc.Annotations["spanlb.dev/internal"] = "false" })
	f.awaitPhase(svc, "azure.japaneast.g2", v1alpha1.Published)
	f.awaitReady(svc)
	f.awaitTraffic(f.awaitPublished(svc, tokyo))
}

func TestANodeLeavesItsStaticAccountOnlyForOneOfItsCloud(t *testing.T) {
	f := start(t, "g1 "+iowa)
	f.pod("g1")
	gcp := account("gcp")
	f.must(f.refresh(gcp))
	spec := gcp.Spec
	f.delete(gcp)
	f.awaitGone(gcp)
	appliance := account("appliance")
	appliance.Spec = v1alpha1.CloudAccountSpec{
		Provider: "static", NodeSelector: &metav1.LabelSelector{},
		// The check would dial the address.
		Options: map[string]string{"health-check": "false"},
		Regions: map[string]v1alpha1.RegionSettings{
			"us-central1": {Options: map[string]string{"public-addresses": "192.0.2.80"}},
		},
	}
	f.create(appliance)
	t.Cleanup(func() { f.delete(appliance) })
	svc := f.service("web")
	f.awaitPhase(svc, "static.us-central1", v1alpha1.Published)
	f.wantClouds()

	gcp = account("gcp")
	gcp.Spec = spec
	f.create(gcp)
	f.awaitTraffic(f.awaitPublished(svc, iowa))
}
