//go:build e2e

package ui

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// viewer returns a kubeconfig that has Kubernetes' role view in one namespace, which is its context's.
func (s suite) viewer(t *testing.T, namespace string) string {
	t.Helper()
	manifests := strings.Split(must.Read(t, "../../deploy/manifests/spanlb.yaml"), "\n---\n")
	role := slices.IndexFunc(manifests, func(m string) bool { return strings.Contains(m, "aggregate-to-view") })
	must.OK(t, s.Apply(t.Context(), manifests[role]+
		build.YAML("v1", "ServiceAccount", "viewer", "namespace: "+namespace, "")+
		build.YAML("rbac.authorization.k8s.io/v1", "RoleBinding", "viewer", "namespace: "+namespace,
			"roleRef: {kind: ClusterRole, name: view}\nsubjects: [{kind: ServiceAccount, name: viewer}]")))
	path, err := s.KubeconfigFor(t.Context(), namespace, "viewer")
	must.OK(t, err)
	config, err := clientcmd.LoadFromFile(path)
	must.OK(t, err)
	config.Contexts[config.CurrentContext].Namespace = namespace
	must.OK(t, clientcmd.WriteToFile(*config, path))
	// The role view takes in spanlb's rules a moment later.
	wait.Eventually(t, func() error {
		_, err := s.Spanlb(t.Context(), "history", "--kubeconfig="+path)
		return err
	})
	return path
}

func (s suite) tenant(t *testing.T) {
	kubeconfig := s.viewer(t, "shop")
	b := s.open(t, s.startUI(t, kubeconfig), "/")
	b.awaitText("header", "namespace shop", "Live")
	for path, shows := range map[string]string{
		"/": "shop/checkout", "/regions": "hetzner/fsn1 Drained", "/regions/hetzner/nbg1": "shop/checkout",
		"/history": "shop/checkout", "/cost": "Ask someone who may", "/services/shop/checkout": "Published",
	} {
		b.open(path)
		b.awaitText("main", shows)
		if html := eval[string](b, `document.documentElement.outerHTML`); strings.Contains(html, "media") ||
			strings.Contains(html, "platform") {
			t.Errorf("%s shows another namespace:\n%s", path, html)
		}
	}
	b.expectFailures()
	b.open("/services/media/video")
	b.awaitText("main", "This page shows only shop")

	b = newTab(t, s.browser, s.startUI(t, kubeconfig, "-n", "media"))
	b.expectFailures()
	b.open("/")
	b.awaitText("main", "Forbidden", "Start spanlb ui with -n", "ask for the role view")
	b.awaitNoText("body", "video")
	b.look(s.axe, "forbidden")
}

func (s suite) empty(t *testing.T) {
	b := s.open(t, s.startUI(t, s.Kubeconfig, "-n", "default"), "/history")
	b.awaitText("main", "Nothing is recorded yet")
	b.open("/cost")
	b.awaitText("main", "Nothing is billed", "spanlb plan")
	b.open("/")
	b.awaitText("main", "No Service yet in default", "type: LoadBalancer")
	b.look(s.axe, "empty")

	svc := build.Service("default", "first", build.Annotated("spanlb.dev/regions", "hetzner/nbg1"))
	b.withoutReload(func() {
		must.OK(t, s.Client.Create(t.Context(), svc))
		b.awaitRows("default/first")
		must.OK(t, s.Client.Delete(t.Context(), svc))
		b.awaitText("main", "No Service yet")
	})
}

// staleDuring checks that a page says why it is stale between two steps, and then follows the cluster again.
func (s suite) staleDuring(t *testing.T, name, says string, fail, repair func()) {
	b := s.open(t, s.admin, "/")
	b.awaitText(row("media/thumbnails"), "Ready")
	b.awaitText("#freshness", "Live")
	b.expectFailures()
	b.withoutReload(func() {
		fail()
		b.awaitText("[role=status]", "Stale.", says)
		b.awaitText("#freshness", "Stale")
		b.awaitText(row("media/thumbnails"), "Ready")
		b.look(s.axe, name)

		repair()
		b.awaitNoText("header", "Stale")
		// The controller may be slow to reconnect, so the change is one that the page sees without it.
		svc := build.Service("default", "later", build.Class("spanlb.dev/global"),
			build.Annotated("spanlb.dev/regions", "hetzner/nbg1"))
		svc.Name, svc.GenerateName = "", "later-"
		must.OK(t, s.Client.Create(t.Context(), svc))
		b.awaitText("main", svc.Name)
		must.OK(t, s.Client.Delete(t.Context(), svc))
	})
}

func (s suite) serverEnds(t *testing.T) {
	s.staleDuring(t, "stale-server", "spanlb ui has not answered", s.admin.Stop,
		func() { must.OK(t, s.admin.Start(t.Context())) })
}

func (s suite) apiServerAway(t *testing.T) {
	s.staleDuring(t, "stale-cluster", "The cluster cannot be read", s.StopAPIServer,
		func() { must.OK(t, s.StartAPIServer(t.Context())) })
}
