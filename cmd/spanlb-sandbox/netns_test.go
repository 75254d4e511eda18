//go:build e2e

package main

import (
	"os"
	"testing"
)

func TestDemoOnRealKubeProxy(t *testing.T) {
	if out, err := command(t, "demo", "--exit", "--netns").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestNamespacesEndWithAKilledSandbox(t *testing.T) {
	r := up(t, "--netns", "--no-controller")
	r.shell(`nsenter --user --net --preserve-credentials --target $SPANLB_SANDBOX_PID ` +
		`kubectl rollout status --timeout=3m deployment/web`)
	// One process for the isolated run, four for the control plane, and a kube-proxy and a Pod for each of four nodes.
	_ = r.endsWithAllItsProcesses(os.Kill, 13)
}
