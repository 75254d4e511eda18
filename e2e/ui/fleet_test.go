//go:build e2e

package ui

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/demo"
	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The nodes of [demo.Nodes].
const (
	nuremberg   = "nuremberg-1"
	falkenstein = "falkenstein-1"
	newark      = "newark-1"
	ireland     = "ireland-1"
	iowa        = "iowa-1"
	tokyo       = "tokyo-1"
)

// app is a Service with a Pod on each of some nodes.
type app struct {
	service *corev1.Service
	nodes   []string
}

func newApp(namespace, name string, nodes []string, options ...build.ServiceOption) app {
	return app{build.Service(namespace, name, append(options, build.App(name))...), nodes}
}

func on(nodes ...string) []string { return nodes }

func apps() []app {
	annotated := func(key, value string) build.ServiceOption { return build.Annotated("spanlb.dev/"+key, value) }
	return []app{
		newApp("shop", "storefront", on(nuremberg, falkenstein, newark, ireland, iowa, tokyo), build.Local,
			build.Ports(80, 443)),
		newApp("shop", "checkout", on(nuremberg, newark, ireland), build.Local, build.Ports(443),
			annotated("dns-weights", "hetzner=3, linode=1, aws=1"), annotated("dns-aaaa", "always")),
		newApp("shop", "search", on(nuremberg, iowa), build.Local),
		newApp("shop", "images", on(nuremberg), annotated("regions", "hetzner, aws")),
		newApp("media", "video", on(nuremberg, newark, iowa, tokyo), build.Local, build.Ports(443)),
		newApp("media", "uploads", on(falkenstein, ireland), build.Local),
		newApp("media", "thumbnails", on(nuremberg, tokyo), build.Local),
		newApp("media", "podcasts", on(nuremberg), build.Local),
		newApp("platform", "ingress", on(nuremberg, ireland, iowa, tokyo), build.Local, build.Ports(80, 443)),
		newApp("platform", "registry", on(nuremberg, ireland), build.Local, build.Ports(443)),
		newApp("platform", "status", on(iowa, tokyo), build.Local),
		// Hetzner has no access lists, so it is refused.
		newApp("platform", "grafana", on(nuremberg, ireland), build.Local, build.SourceRanges("127.0.0.0/8")),
	}
}

// auditRule logs each write that the user operator attempts.
const auditRule = `users: ["system:serviceaccount:default:operator"], ` +
	`verbs: [create, update, patch, delete, deletecollection]`

// fleet is a sandbox with a dozen Services in five clouds.
type fleet struct{ *sandbox.Sandbox }

// startFleet returns a fleet that has had a bad night: media/podcasts is down, the Pods in
// linode/us-east are failing, hetzner/fsn1 is drained, and platform/grafana is refused in a region.
func startFleet(t *testing.T) fleet {
	t.Helper()
	f := fleet{sandbox.ForTest(t, sandbox.Options{
		// The controller must keep its lease through the API server's outage.
		Nodes: demo.Nodes(), Args: []string{"--lease-duration=5m"},
		Clouds: quickAWS(), AuditRule: auditRule,
	})}
	for _, a := range apps() {
		namespace, name := a.service.Namespace, a.service.Name
		must.OK(t, client.IgnoreAlreadyExists(f.Client.Create(t.Context(), build.Namespace(namespace))))
		must.OK(t, f.Client.Create(t.Context(), a.service))
		for _, node := range a.nodes {
			pod := build.Pod(namespace, name+"-"+node, node)
			pod.Labels = a.service.Spec.Selector
			must.OK(t, f.Client.Create(t.Context(), pod))
		}
	}
	wait.Eventually(t, func() error { return allHealthy(t, f.Sandbox, 32) })

	f.setReady(t, false, "media", "podcasts", nuremberg)
	f.setReady(t, false, "media", "video", newark)
	f.setReady(t, false, "shop", "storefront", newark)
	f.setReady(t, false, "shop", "checkout", newark)
	f.spanlb(t, "drain", "hetzner/fsn1", "--force", "--reason=Network maintenance until 06:00 UTC")
	return f
}

// quickAWS has no rate limits or delays, which would be most of the wait for a fleet.
func quickAWS() sandbox.CloudOptions {
	limits := aws.DefaultLimits()
	limits.Rates = nil
	return sandbox.CloudOptions{AWS: aws.Options{Limits: &limits, Delays: &aws.Delays{}}}
}

// setReady makes the readiness probe of a Service's Pods on some nodes pass or fail.
func (f fleet) setReady(t *testing.T, ready bool, namespace, service string, nodes ...string) {
	t.Helper()
	patch := build.MergePatch(fmt.Sprintf(`{"metadata":{"annotations":{%q:"%t"}}}`, kubelet.ReadyAnnotation, ready))
	for _, node := range nodes {
		must.OK(t, f.Client.Patch(t.Context(), build.Pod(namespace, service+"-"+node, node), patch))
	}
}

func (f fleet) spanlb(t *testing.T, args ...string) {
	t.Helper()
	_, err := f.Spanlb(t.Context(), args...)
	must.OK(t, err)
}

// allHealthy checks that there are so many balancers, all published and with every target healthy.
func allHealthy(t testing.TB, s *sandbox.Sandbox, want int) error {
	var list v1alpha1.RegionalBalancerList
	must.OK(t, s.Client.List(t.Context(), &list))
	for _, b := range list.Items {
		if s := b.Status; s.Phase != v1alpha1.Published || s.HealthyTargets == 0 || s.HealthyTargets < s.TotalTargets {
			return fmt.Errorf("%s has the status %+v", b.Name, s)
		}
	}
	return wait.That(len(list.Items) == want, "there are %d balancers, want %d", len(list.Items), want)
}
