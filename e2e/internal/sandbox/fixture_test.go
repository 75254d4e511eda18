package sandbox_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/pod"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

var twoClouds = []sandbox.Node{
	{Name: "a", Provider: "hetzner", Region: "nbg1"},
	{Name: "b", Provider: "linode", Region: "us-east"},
}

// app has one Pod, on node a, behind a Service of each policy.
var app = build.DeploymentYAML("default", 1, "topology.kubernetes.io/region: nbg1") + `
---
apiVersion: v1
kind: Service
metadata: {name: cluster}
spec:
  type: NodePort
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports:
  - {name: tcp, port: 80, nodePort: 30001}
  - {name: udp, port: 80, nodePort: 30001, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata: {name: local}
spec:
  type: LoadBalancer
  loadBalancerClass: example.com/nobody
  externalTrafficPolicy: Local
  healthCheckNodePort: 30003
  selector: {app: web}
  ports: [{port: 80, targetPort: 3000, nodePort: 30002}]
`

const clusterPort, localPort, healthPort, healthzPort = 30001, 30002, 30003, 10256

func server(t *testing.T, s *sandbox.Sandbox, node string) (public, ipv6, private netip.Addr) {
	t.Helper()
	machine, ok := s.Server(node)
	if !ok {
		t.Fatalf("node %s is no server", node)
	}
	return machine.PublicIPv4, machine.PublicIPv6, machine.PrivateIPv4
}

func answered(t *testing.T, dial sandbox.Dialer, network string, addr netip.Addr, port uint16) (reply pod.Reply) {
	t.Helper()
	wait.Eventually(t, func() (err error) {
		reply, err = sandbox.Ask(t.Context(), dial, network, netip.AddrPortFrom(addr, port))
		return err
	})
	return reply
}

func readyPod(t *testing.T, s *sandbox.Sandbox, selector string) (ready corev1.Pod) {
	t.Helper()
	wait.Eventually(t, func() error {
		pods, err := s.Clientset.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: selector})
		must.OK(t, err)
		if len(pods.Items) != 1 || !isReady(&pods.Items[0]) {
			return fmt.Errorf("want one ready Pod with %s, have %v", selector, pods.Items)
		}
		ready = pods.Items[0]
		return nil
	})
	return ready
}

func isReady(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
