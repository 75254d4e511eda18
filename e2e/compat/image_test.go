//go:build compat

package compat

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

var severalFailures = regexp.MustCompile(`spanlb_history_writes_total\{result="failure"\} ([3-9]|\d\d)`)

// TestAnUpgradeOfTheImageAlone runs this controller with the released CRDs and RBAC, which know no ServiceHistory.
func TestAnUpgradeOfTheImageAlone(t *testing.T) {
	t.Parallel()
	ctx, h := t.Context(), &handover{t: t}
	h.Sandbox = sandbox.ForTest(t, sandbox.Options{
		NoController: true, NoPods: true, Command: []string{current.path("bin", "spanlb")},
		Nodes:  []sandbox.Node{{Name: "h", Provider: "hetzner", Region: "nbg1"}},
		Clouds: sandbox.CloudOptions{NoAccount: []string{"aws", "linode", "gcp", "azure"}},
	})
	must.OK(t, h.Controller.Start(ctx, "--resync=2s", "--kubeconfig="+h.installReleased()))
	h.expose("web")
	h.await("web")
	h.delete("web")
	wait.Eventually(t, func() error {
		scrape, err := h.Controller.Scrape(ctx)
		return errors.Join(err, wait.That(severalFailures.MatchString(scrape), "too few writes have failed"))
	})
	if log := must.Read(t, h.Controller.LogFile); strings.Count(log, "history is not recorded") != 1 {
		t.Errorf("want one line that says so:\n%s", log)
	}

	t.Log("The CRDs and RBAC follow, and what has waited is written")
	h.applyCRDs(current)
	must.OK(t, h.Apply(ctx, current.mustRun(t, "helm", "template", "spanlb", "deploy/chart",
		"--namespace="+sandbox.Namespace, "--values=deploy/examples/values.yaml", "--show-only=templates/rbac.yaml")))
	wait.Eventually(t, func() error {
		out, err := current.run(current.path("bin", "spanlb"), "history", "web", "--kubeconfig="+h.Kubeconfig)
		return errors.Join(err, wait.That(strings.Contains(out, "the Service was deleted"), "the history is:\n%s", out))
	})
}
