//go:build compat

package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/programs"
)

func TestChartUpgradeAndRollback(t *testing.T) {
	t.Parallel()
	plane := controlplane.ForTest(t)
	paths, err := programs.Finder{}.Find(t.Context(), programs.Kubectl)
	must.OK(t, err)
	tool := func(program string) func(string, ...string) string {
		return func(line string, args ...string) string {
			t.Helper()
			return current.mustRun(t, program,
				append(strings.Fields(line), append(args, "--kubeconfig="+plane.Kubeconfig)...)...)
		}
	}
	helm, kubectl := tool("helm"), tool(paths[programs.Kubectl])
	wantCRDs := func(v version, when string) {
		t.Helper()
		for name, want := range crds(t, v) {
			got := parse[apiextensionsv1.CustomResourceDefinition](t, kubectl("get -o json crd", name))
			if diff := cmp.Diff(want.Spec.Versions, got.Spec.Versions); diff != "" || got.DeletionTimestamp != nil {
				t.Fatalf("%s, the CRD %s differs or is being deleted:\n%s", when, name, diff)
			}
		}
	}
	// The release's own example must go on working.
	values := "--values=" + released.path("deploy/examples/values.yaml")

	kubectl("delete crd --all")
	helm("install spanlb", released.path("deploy/chart"), values)
	wantCRDs(released, "after the install")

	// The same upgrade already sets a field that the released CRD lacks.
	notes := helm("upgrade spanlb", current.path("deploy/chart"), "--reuse-values",
		`--set-json=accounts.hetzner.grants=[{"namespaces":["shop"],"editRequestsPerHour":5}]`)
	if wantCRDs(current, "after the upgrade"); !strings.Contains(notes, "WARNING: dns.hostPort") {
		t.Errorf("the notes do not warn of hostPort:\n%s", notes)
	}
	if got := kubectl("get cloudaccount hetzner -o jsonpath={.spec.grants[0].editRequestsPerHour}"); got != "5" {
		t.Errorf("the new field holds %q", got)
	}
	kubectl("patch cloudaccount hetzner --subresource=status --type=merge",
		`--patch={"status":{"addressClaims":[
			{"address":"10.0.0.7","network":"vpc-1","namespace":"shop","service":"web"}]}}`)
	wantData := func(when string) {
		t.Helper()
		if got := kubectl("get cloudaccount hetzner -o jsonpath={.status.addressClaims[0].network}"); got != "vpc-1" {
			t.Fatalf("%s, the stored field holds %q", when, got)
		}
	}

	for _, revision := range []int{1, 2} {
		helm(fmt.Sprint("rollback spanlb ", revision))
		wantCRDs(current, "after a rollback")
		wantData("after a rollback")
	}

	// A CRD field from a later release must survive both an upgrade and a rollback to this chart.
	const later = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/grants/items/properties/later"
	kubectl("patch crd cloudaccounts.spanlb.dev --type=json",
		`--patch=[{"op":"add","path":"`+later+`","value":{"type":"string"}}]`)
	helm("upgrade spanlb", current.path("deploy/chart"), values)
	helm("rollback spanlb 2")
	helm("uninstall spanlb")
	kubectl("patch crd cloudaccounts.spanlb.dev --type=json", `--patch=[{"op":"remove","path":"`+later+`"}]`)
	wantCRDs(current, "after the uninstall")
	wantData("after the uninstall")
}
