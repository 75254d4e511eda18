package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// awaitAnswered waits until the name leads to exactly these regions.
func (f *fixture) awaitAnswered(svc *corev1.Service, regions ...string) {
	f.t.Helper()
	f.eventually(func() error {
		answer, err := f.Controller.Lookup(f.ctx(), sandbox.Hostname(svc.Namespace, svc.Name))
		if err != nil {
			return err
		}
		var places []string
		for _, a := range answer.IPv4 {
			places = append(places, f.regionOf(a))
		}
		return equal("answered with", slices.Sorted(slices.Values(places)), regions)
	})
}

func TestARegionWithNoReadyPodLeavesDNSWhileItsCloudFails(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	pod := f.pod("n1")
	f.pod("l1")
	svc := f.service("web", local, annotated("spanlb.dev/dns-probe", "none"))
	f.awaitReady(svc)
	for _, kind := range []sim.FaultKind{sim.ServerError, sim.Hang} {
		lift := f.World.Inject(sim.Fault{Kind: kind, Provider: "hetzner"})
		f.awaitProblem(svc, "CloudError")
		edit(f, pod, func(p *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&p.ObjectMeta, kubelet.ReadyAnnotation, "false")
		})
		f.awaitAnswered(svc, "linode/us-east")
		edit(f, pod, func(p *corev1.Pod) { delete(p.Annotations, kubelet.ReadyAnnotation) })
		f.awaitAnswered(svc, "hetzner/nbg1", "linode/us-east")
		lift()
		f.awaitReady(svc)
	}
}

func TestBalancersOutliveAllNodes(t *testing.T) {
	f, svc := running(t)
	// The first region is still draining when the last node goes.
	f.restart("--linger=1h")
	before := ids(f.Balancers())
	f.must(f.RemoveNodes(f.ctx(), "n1"))
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Draining)
	f.must(f.RemoveNodes(f.ctx(), "l1"))
	f.must(f.Client.DeleteAllOf(f.ctx(), &corev1.Pod{}, client.InNamespace(f.ns), client.GracePeriodSeconds(0)))
	f.restart("--linger=2s")
	f.awaitResyncs("hetzner")
	f.awaitResyncs("linode")
	f.must(equal("the balancers are", ids(f.Balancers()), before))
	f.awaitCondition(svc, v1alpha1.ServiceWarning, metav1.ConditionTrue, "NoNodes", "hetzner/nbg1", "linode/us-east")

	f.Controller.Kill()
	f.addNodes("n2 hetzner/nbg1", "l2 linode/us-east")
	f.pod("n2")
	f.restart()
	f.awaitTraffic(f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"))
	f.must(equal("the balancers are", ids(f.Balancers()), before))
}

// deny has an admission policy refuse the writes for which a CEL expression
// holds, until the test ends or lift is called. probe is one such write.
func (f *fixture) deny(group, resource, when string, probe func() error) (lift func()) {
	f.t.Helper()
	f.must(f.Apply(f.ctx(), fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [%[2]q], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [%[3]q]}]
  validations: [{expression: %[4]q, message: not on my watch}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, f.ns, group, resource, "!("+when+")")))
	lift = func() {
		bindings := f.Clientset.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
		f.must(client.IgnoreNotFound(bindings.Delete(f.ctx(), f.ns, metav1.DeleteOptions{})))
	}
	f.t.Cleanup(lift)
	f.eventually(func() error {
		if err := probe(); err == nil || !strings.Contains(err.Error(), "not on my watch") {
			return fmt.Errorf("the policy is not in force: %w", err)
		}
		return nil
	})
	return lift
}

func TestAPolicysRefusalIsNamed(t *testing.T) {
	t.Run("the Service's finalizer", func(t *testing.T) {
		f := start(t, "n1 hetzner/nbg1")
		f.pod("n1")
		lift := f.deny("", "services", `object.metadata.name == "web" && has(object.metadata.finalizers)`,
			func() error {
				probe := build.ServiceRef(f.ns, "web")
				probe.Finalizers, probe.Spec.ClusterIP = []string{v1alpha1.Finalizer}, corev1.ClusterIPNone
				return f.Client.Create(f.ctx(), probe, client.DryRunAll)
			})
		svc := f.service("web")
		f.awaitProblem(svc, "Refused", "finalizer", "not on my watch")
		f.awaitReady(f.service("other"))
		f.awaitClouds("hetzner/nbg1 n1")
		lift()
		f.awaitReady(svc)
	})
	t.Run("one region's status", func(t *testing.T) {
		f, svc := running(t)
		lift := f.deny("spanlb.dev", "regionalbalancers/status",
			`object.spec.provider == "linode" && object.status.totalTargets > 1`, func() error {
				rb := f.mustRegional(svc, "linode/us-east")
				rb.Status.TotalTargets = 2
				return f.Client.Status().Update(f.ctx(), rb, client.DryRunAll)
			})
		f.addNodes("n2 hetzner/nbg1", "l2 linode/us-east")
		f.awaitProblem(svc, "Refused", "linode/us-east", "not on my watch")
		f.awaitClouds("hetzner/nbg1 n1,n2", "linode/us-east l1,l2")
		lift()
		f.awaitReady(svc)
	})
}

func TestOneRejectedDNSEndpointConcernsItsServiceAlone(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	f.must(f.Apply(f.ctx(), `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: dnsendpoints.externaldns.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: externaldns.k8s.io
  scope: Namespaced
  names: {kind: DNSEndpoint, plural: dnsendpoints}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations: [{rule: "!self.metadata.name.startsWith('bad.')", message: not on my watch}]
`))
	f.restart("--external-dns")
	f.pod("n1")
	f.awaitProblem(f.service("bad"), "DNSNotPublished", "not on my watch")
	f.awaitReady(f.service("good"))
}
