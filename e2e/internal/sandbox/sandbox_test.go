//go:build !e2e

package sandbox_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestSandbox(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "it's here")
	s := sandbox.ForTest(t, sandbox.Options{Dir: dir, Nodes: twoClouds, NoController: true})
	t.Run("data path", func(t *testing.T) { testDataPath(t, s) })
	t.Run("a Node made by hand is a server until it is deleted", func(t *testing.T) { testNodeByHand(t, s) })
	t.Run("a node that no cloud can have is still Ready", func(t *testing.T) {
		must.OK(t, s.Apply(t.Context(), `
{apiVersion: v1, kind: Node, metadata: {name: rack}}
---
{apiVersion: v1, kind: Node, metadata: {name: lost, labels: {topology.kubernetes.io/region: atlantis}},
  spec: {providerID: "hcloud://7"}}`))
		for _, name := range []string{"rack", "lost"} {
			readyNode(t, s, name)
			if _, ok := s.Server(name); ok {
				t.Errorf("%s is a server", name)
			}
		}
	})
	t.Run("an annotation fails a Pod's readiness", func(t *testing.T) { testReadiness(t, s) })
	t.Run("the env file works in a shell", func(t *testing.T) {
		must.OK(t, s.WriteEnv(t.Context()))
		const script = `. "$1" && command -v kubectl && kubectl --cache-dir= get cloudaccounts -o name`
		out, err := exec.Command("sh", "-c", script, "-", s.EnvFile()).CombinedOutput()
		if err != nil || !strings.HasPrefix(string(out), dir) || !strings.Contains(string(out), "/hetzner") {
			t.Errorf("%v: %s", err, out)
		}
	})
	t.Run("a second sandbox cannot have the folder", func(t *testing.T) {
		_, err := sandbox.Start(t.Context(), sandbox.Options{Dir: dir})
		if err == nil || !strings.Contains(err.Error(), "another sandbox") {
			t.Errorf("got %v", err)
		}
	})
	s.Stop()
	if _, err := os.Stat(s.EnvFile()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the env file is still there: %v", err)
	}
}

func readyNode(t *testing.T, s *sandbox.Sandbox, name string) (node *corev1.Node) {
	t.Helper()
	wait.Eventually(t, func() (err error) {
		node, err = s.Clientset.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		must.OK(t, err)
		if len(node.Status.Conditions) == 0 || node.Status.Conditions[0].Status != corev1.ConditionTrue {
			return fmt.Errorf("node %s has the status %+v", name, node.Status)
		}
		return nil
	})
	return node
}

func testNodeByHand(t *testing.T, s *sandbox.Sandbox) {
	must.OK(t, s.Apply(t.Context(), `
{apiVersion: v1, kind: Node, metadata: {name: hand, labels: {topology.kubernetes.io/region: us-east}},
  spec: {providerID: "linode://42"}}`))
	if node := readyNode(t, s, "hand"); node.Labels[corev1.LabelHostname] != "hand" {
		t.Errorf("labels: %v", node.Labels)
	}
	if _, _, private := server(t, s, "hand"); !netip.MustParsePrefix("192.168.128.0/17").Contains(private) {
		t.Errorf("private address %s", private)
	}
	nodes := s.Clientset.CoreV1().Nodes()
	_, err := nodes.Patch(t.Context(), "hand", types.MergePatchType,
		[]byte(`{"metadata":{"labels":null},"status":{"conditions":null}}`), metav1.PatchOptions{}, "status")
	must.OK(t, err)
	// Once the Node is Ready again, the stand-in has seen the change.
	if node := readyNode(t, s, "hand"); len(node.Labels) > 0 || s.Linode.State().Instance(42) == nil {
		t.Errorf("labels %v, instance %v", node.Labels, s.Linode.State().Instance(42))
	}
	must.OK(t, nodes.Delete(t.Context(), "hand", metav1.DeleteOptions{}))
	wait.Eventually(t, func() error {
		return wait.That(s.Linode.State().Instance(42) == nil, "the instance outlives its Node")
	})
}

func testReadiness(t *testing.T, s *sandbox.Sandbox) {
	const manifest = `{apiVersion: v1, kind: Pod,
  metadata: {name: shy, labels: {app: shy}, annotations: {sandbox.spanlb.dev/ready: "%t"}},
  spec: {nodeName: b, containers: [{name: c, image: i}]}}`
	must.OK(t, s.Apply(t.Context(), fmt.Sprintf(manifest, false)))
	wait.Eventually(t, func() error {
		p, err := s.Clientset.CoreV1().Pods("default").Get(t.Context(), "shy", metav1.GetOptions{})
		must.OK(t, err)
		if p.Status.Phase != corev1.PodRunning || isReady(p) {
			return fmt.Errorf("want running and not ready: %+v", p.Status)
		}
		return nil
	})
	must.OK(t, s.Apply(t.Context(), fmt.Sprintf(manifest, true)))
	readyPod(t, s, "app=shy")
}

func TestSomeoneElsesEnvFileIsKept(t *testing.T) {
	env := filepath.Join(t.TempDir(), "env")
	must.OK(t, os.WriteFile(env, []byte("precious"), 0o600))
	_, err := sandbox.Start(t.Context(), sandbox.Options{Dir: filepath.Dir(env)})
	if text, _ := os.ReadFile(env); err == nil || string(text) != "precious" {
		t.Errorf("error %v, file %q", err, text)
	}
}

func TestNamespacesNeedIsolation(t *testing.T) {
	_, err := sandbox.Start(t.Context(), sandbox.Options{Netns: true})
	if err == nil || !strings.Contains(err.Error(), "MainIsolated") {
		t.Errorf("got %v", err)
	}
}
