//go:build e2e

package install

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func (i *installation) historyIsProtected(t *testing.T) {
	i.kubectl(t, "create", "serviceaccount", "reader")
	i.kubectl(t, "create", "rolebinding", "reader", "--clusterrole=view", "--serviceaccount=default:reader")
	kubeconfig, err := i.KubeconfigFor(t.Context(), "default", "reader")
	must.OK(t, err)
	binary, err := sandbox.BuildController()
	must.OK(t, err)
	history := func(args string) (string, error) {
		cmd := exec.CommandContext(t.Context(), binary, strings.Fields("history "+args)...)
		cmd.Env = append(i.controller.Env(), "KUBECONFIG="+kubeconfig, "HOME="+t.TempDir())
		return output(cmd)
	}
	for _, own := range []string{"", "web"} {
		wait.Eventually(t, func() error {
			out, err := history(own)
			return errors.Join(err, wait.That(strings.Contains(out, "Published"), "the history is:\n%s", out))
		})
	}
	for _, others := range []string{"-A", "-n kube-public", "kube-public/web"} {
		_, err := history(others)
		wantError(t, err, "the role `view` in a namespace is enough")
	}

	must.OK(t, i.Apply(t.Context(), fmt.Sprintf(tenantOf, "default")))
	h, tenant := &v1alpha1.ServiceHistory{ObjectMeta: build.Meta("default", "web")}, i.as(t, "tenant")
	wantAdmission(t, "a tenant's edit", "only spanlb writes", func() error {
		return tenant.Patch(t.Context(), h, build.MergePatch(`{"entries": null}`))
	})
	wantAdmission(t, "a tenant's delete", "only spanlb writes", func() error { return tenant.Delete(t.Context(), h) })
}
