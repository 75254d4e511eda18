//go:build e2e

package install

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/programs"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// cluster is a sandbox without spanlb's controller and CRDs.
type cluster struct {
	*sandbox.Sandbox
	kubectlPath string
	// audited holds the audit log up to auditOffset.
	audited     []controlplane.AuditEvent
	auditOffset int64
}

func newCluster(t *testing.T, options sandbox.Options) *cluster {
	options.NoController, options.AuditRule = true, auditRule
	c := &cluster{Sandbox: sandbox.ForTest(t, options)}
	paths, err := programs.Finder{}.Find(t.Context(), programs.Kubectl)
	must.OK(t, err)
	c.kubectlPath = paths[programs.Kubectl]
	c.kubectl(t, "delete", "crd", "--all")
	return c
}

func (c *cluster) tool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	return tool(t, name, append([]string{"--kubeconfig=" + c.Kubeconfig}, args...)...)
}

func (c *cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := output(c.tool(t, c.kubectlPath, args...))
	must.OK(t, err)
	return out
}

func (c *cluster) helm(t *testing.T, args ...string) error {
	t.Helper()
	_, err := output(c.tool(t, "helm", args...))
	return err
}

// install installs or upgrades the chart, with short timers and the simulators' URLs.
func (c *cluster) install(t *testing.T, valuesFile string, args ...string) error {
	t.Helper()
	probed := "127.0.0.0/8"
	if c.RealPort(80) != 80 {
		probed = "none"
	}
	local := fmt.Sprintf(`
accounts:
  hetzner: {endpoint: %q}
  linode: {endpoint: %q}
  aws: {endpoint: %q}
linger: 1s
drainMargin: 1s
dns: {ttl: 1s, probeRanges: [%s]}
`, c.HetznerURL, c.LinodeURL, c.AWSURL, probed)
	upgrade := []string{"upgrade", "--install", "spanlb", chart, "--namespace", sandbox.Namespace}
	return c.helm(t, slices.Concat(upgrade, []string{"-f", valuesFile, "-f", file(t, local)}, args)...)
}

// start runs a Deployment's container with its own arguments and its
// ServiceAccount's token. Only addresses change: it listens on loopback, and
// is given the DNS replicas in place of their Service's name.
func (c *cluster) start(t *testing.T, deployment string, dnsReplicas ...*sandbox.Controller) *sandbox.Controller {
	t.Helper()
	object, err := c.Clientset.AppsV1().Deployments(sandbox.Namespace).Get(t.Context(), deployment, metav1.GetOptions{})
	must.OK(t, err)
	pod := object.Spec.Template.Spec
	kubeconfig, err := c.KubeconfigFor(t.Context(), sandbox.Namespace, pod.ServiceAccountName)
	must.OK(t, err)
	container := pod.Containers[0]
	portNames := map[string]string{
		"--health-listen": "health", "--metrics-listen": "metrics", "--dns-listen": "dns-tcp",
	}
	var args []string
	for _, arg := range c.withSecrets(t, pod) {
		flag, value, _ := strings.Cut(arg, "=")
		if name, ok := portNames[flag]; ok {
			wantPort(t, container, name, value)
			arg = flag + "=" + sandbox.FreePort
		} else if flag == "--dns-check-servers" {
			arg = flag + "=" + c.resolve(t, value, dnsReplicas)
		}
		args = append(args, arg)
	}
	r, err := c.NewVerbatim(append(args, "--kubeconfig="+kubeconfig)...)
	must.OK(t, err)
	t.Cleanup(r.Stop)
	must.OK(t, r.Start(t.Context()))
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		wait.Eventually(t, func() error {
			_, err := sandbox.Fetch(t.Context(), "http://"+r.Health+probe.HTTPGet.Path)
			return err
		})
	}
	return r
}

func wantPort(t *testing.T, container corev1.Container, name, listen string) {
	t.Helper()
	if !slices.ContainsFunc(container.Ports, func(p corev1.ContainerPort) bool {
		return p.Name == name && fmt.Sprint(":", p.ContainerPort) == listen
	}) {
		t.Errorf("the container listens on %s, which is not its port %s", listen, name)
	}
}

// resolve replaces the cluster's DNS: it turns the Service name in --dns-check-servers into the
// replicas' addresses. The name must be that of a headless Service with an endpoint for each of the
// DNS server's Pods.
func (c *cluster) resolve(t *testing.T, servers string, replicas []*sandbox.Controller) string {
	t.Helper()
	first, others, _ := strings.Cut(servers, ",")
	name, ok := strings.CutSuffix(first, "."+sandbox.Namespace+".svc:5353")
	if !ok || len(replicas) == 0 {
		t.Fatalf("--dns-check-servers=%s, with %d replicas", servers, len(replicas))
	}
	wait.Eventually(t, func() error { return c.selects(t.Context(), name, "dns-tcp", 5353, 2) })
	addresses := strings.Fields(others)
	for _, r := range replicas {
		addresses = append(addresses, r.DNS)
	}
	return strings.Join(addresses, ",")
}

// selects checks that a headless Service leads to a port of so many Pods.
func (c *cluster) selects(ctx context.Context, service, portName string, port int32, pods int) error {
	svc, err := c.Clientset.CoreV1().Services(sandbox.Namespace).Get(ctx, service, metav1.GetOptions{})
	if err != nil {
		return err
	}
	all, err := c.Clientset.DiscoveryV1().EndpointSlices(sandbox.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + service})
	if err != nil {
		return err
	}
	found := 0
	for _, slice := range all.Items {
		for _, p := range slice.Ports {
			if *p.Name == portName && *p.Port == port {
				found += len(slice.Endpoints)
			}
		}
	}
	if svc.Spec.ClusterIP != corev1.ClusterIPNone || found != pods {
		return fmt.Errorf("%s has the cluster IP %q and %d endpoints on port %d; want none, and %d",
			service, svc.Spec.ClusterIP, found, port, pods)
	}
	return nil
}
