//go:build compat

package compat

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

var failedHistoryWrites = regexp.MustCompile(`spanlb_history_writes_total\{result="failure"\} (\d+)`)

// TestAnUpgradeOfTheImageAlone runs this controller with the released CRDs and RBAC, which know no ServiceHistory.
func TestAnUpgradeOfTheImageAlone(t *testing.T) {
	t.Parallel()
	ctx, h := t.Context(), &handover{t: t}
	h.Sandbox = sandbox.ForTest(t, sandbox.Options{
		NoController: true, NoPods: true, Command: []string{current.path("bin", "spanlb")},
		Nodes:  []sandbox.Node{{Name: "h", Provider: "hetzner", Region: "nbg1"}},
		Clouds: sandbox.CloudOptions{NoAccount: []string{"aws", "linode", "gcp", "azure"}},
	})
	for name := range crds(t, current) {
		if _, old := crds(t, released)[name]; !old {
			crd := &metav1.PartialObjectMetadata{ObjectMeta: build.Meta("", name)}
			crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
			must.OK(t, h.Client.Delete(ctx, crd))
			wait.Eventually(t, h.Gone(ctx, crd))
		}
	}
	h.applyCRDs(released)
	applyRBAC := func(v version) {
		for object := range strings.SplitSeq(must.Read(t, v.path("deploy/manifests/spanlb.yaml")), "\n---\n") {
			if strings.Contains(object, "apiVersion: rbac.") || strings.Contains(object, "\nkind: ServiceAccount") {
				must.OK(t, h.Apply(ctx, object))
			}
		}
	}
	applyRBAC(released)
	kubeconfig, err := h.KubeconfigFor(ctx, sandbox.Namespace, "spanlb")
	must.OK(t, err)
	must.OK(t, h.Controller.Start(ctx, "--kubeconfig="+kubeconfig))
	failures := 0
	awaitFailures := func(more int) {
		t.Helper()
		want := failures + more
		wait.Eventually(t, func() error {
			scrape, err := h.Controller.Scrape(ctx)
			if match := failedHistoryWrites.FindStringSubmatch(scrape); match != nil {
				failures, err = strconv.Atoi(match[1])
			}
			return errors.Join(err, wait.That(failures >= want, "%d failures, want %d", failures, want))
		})
	}

	h.expose("web")
	h.await("web")
	h.delete("web")
	awaitFailures(3)
	t.Log("The CRDs come, and the RBAC is still old")
	h.applyCRDs(current)
	awaitFailures(0)
	awaitFailures(1)
	if log := must.Read(t, h.Controller.LogFile); strings.Count(log, "history is not recorded") != 1 {
		t.Errorf("want one line that says so:\n%s", log)
	}

	t.Log("With the new RBAC, what has waited is written")
	applyRBAC(current)
	wait.Eventually(t, func() error {
		out, err := current.run(current.path("bin", "spanlb"), "history", "web", "--kubeconfig="+h.Kubeconfig)
		return errors.Join(err, wait.That(strings.Contains(out, "the Service was deleted"), "the history is:\n%s", out))
	})
}
