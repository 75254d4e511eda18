package scenarios

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestANamespacesEditsGetAShareOfTheBudget(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	// With no resyncs, only the edits cause requests. The restart at the end of the test resets their count.
	f.restart("--resync=1h")
	f.pod("n1")
	var services []*corev1.Service
	for i := range 10 {
		services = append(services, f.service(fmt.Sprint("web-", i)))
	}
	for _, svc := range services {
		f.awaitReady(svc)
	}
	f.World.ResetRequests()

	f.eventually(func() error {
		waiting := 0
		for _, svc := range services {
			edit(f, svc, func(svc *corev1.Service) { svc.Spec.Ports[0].Port++ })
			if hasCondition(svc.Status.Conditions, v1alpha1.ServiceReady, metav1.ConditionFalse, "EditsWaiting", f.ns,
				"300 a minute") == nil {
				waiting++
			}
		}
		all := slices.DeleteFunc(f.World.Requests(), func(r sim.Request) bool { return r.Provider != "hetzner" })
		if n := len(all); n > 300 && all[n-1].Time.Sub(all[n-301].Time).Minutes() < 1 {
			t.Fatalf("over 300 requests in a minute")
		}
		if waiting < len(services) {
			return fmt.Errorf("%d Services wait, after %d requests", waiting, len(all))
		}
		return nil
	})

	// With one request an hour, the edits wait for longer than the test runs.
	f.editAccount("hetzner", func(a *v1alpha1.CloudAccountSpec) {
		a.Grants = []v1alpha1.Grant{{Namespaces: []string{f.ns}, EditRequestsPerHour: 1}}
	})
	f.awaitProblem(services[0], "EditsWaiting", "1 an hour")
	edit(f, services[0], func(svc *corev1.Service) {
		svc.Spec.Ports = []corev1.ServicePort{{Name: "new", Port: 443, NodePort: 30001}}
	})
	f.addNodes("n2 hetzner/nbg1")
	f.awaitTargets(services[1], "hetzner/nbg1", "n1", "n2")
	f.eventually(func() error {
		ports := f.balancerOf(services[0], "hetzner/nbg1").Ports
		return wait.That(len(ports) == 0, "the balancer listens on %v", ports)
	})
	f.ns = f.namespace()
	f.pod("n1")
	other := f.service("other")
	f.awaitReady(other)
	edit(f, other, func(svc *corev1.Service) { svc.Spec.Ports[0].Port = 443 })
	f.eventually(func() error {
		if ports := f.balancerOf(other, "hetzner/nbg1").Ports; len(ports) != 1 || ports[0].Port != 443 {
			return fmt.Errorf("the other namespace's balancer listens on %v", ports)
		}
		return nil
	})
}

func TestTwoSitesMayUseOnePrivateAddress(t *testing.T) {
	f := start(t, "lon-1 static/lon", "par-1 static/par")
	f.pod("lon-1")
	for _, site := range []string{"lon", "par"} {
		a := account(site)
		a.Spec = v1alpha1.CloudAccountSpec{Provider: "static", Regions: map[string]v1alpha1.RegionSettings{
			site: {Options: map[string]string{"internal-addresses": "10.0.0.7", "health-check": "false"}},
		}}
		f.create(a)
		t.Cleanup(func() { f.delete(a) })
		f.awaitReady(f.service(site, annotated("spanlb.dev/regions", "static/"+site),
			annotated("spanlb.dev/internal", "true"),
			func(svc *corev1.Service) { svc.Spec.LoadBalancerIP = "10.0.0.7" }))
	}
}
