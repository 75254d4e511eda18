package controlplane

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const manifests = `
apiVersion: spanlb.dev/v1alpha1
kind: CloudAccount
metadata: {name: one}
spec: {provider: hetzner}
---
# nothing
---
apiVersion: v1
kind: Service
metadata: {name: both}
spec: {ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nobody}
---
apiVersion: v1
kind: Node
metadata: {name: a}
`

func TestControlPlane(t *testing.T) {
	ctx := t.Context()
	c, err := Start(ctx, Options{Workloads: true, Dir: filepath.Join(t.TempDir(), strings.Repeat("long name ", 12))})
	must.OK(t, err)
	defer c.Stop()
	must.OK(t, c.Apply(ctx, manifests))

	t.Run("Services are dual-stack", func(t *testing.T) {
		svc, err := c.Clientset.CoreV1().Services("default").Get(ctx, "both", metav1.GetOptions{})
		must.OK(t, err)
		if len(svc.Spec.ClusterIPs) != 2 {
			t.Errorf("cluster IPs = %v", svc.Spec.ClusterIPs)
		}
	})
	t.Run("RBAC limits a ServiceAccount", func(t *testing.T) {
		path, err := c.KubeconfigFor(ctx, "default", "nobody")
		must.OK(t, err)
		config, err := clientcmd.BuildConfigFromFlags("", path)
		must.OK(t, err)
		_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("").List(ctx, metav1.ListOptions{})
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "system:serviceaccount:default:nobody") {
			t.Errorf("listing Secrets: %v", err)
		}
	})
	t.Run("only the API server has a port", func(t *testing.T) {
		want := []string{fmt.Sprintf("kube-apiserver 0100007F:%04X", c.port.Port())}
		var got []string
		for program, p := range c.running {
			for _, address := range listening(t, p.PID()) {
				got = append(got, fmt.Sprint(program, " ", address))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("listening on %v, want %v", got, want)
		}
	})
	t.Run("a node's address is never dialled", func(t *testing.T) { testNoEgress(t, c) })
	t.Run("the API server restarts with its data", func(t *testing.T) {
		get := func() error { return c.Client.Get(ctx, client.ObjectKey{Name: "one"}, &v1alpha1.CloudAccount{}) }
		c.StopAPIServer()
		if get() == nil {
			t.Fatal("a stopped API server answered")
		}
		must.OK(t, c.StartAPIServer(ctx))
		must.OK(t, get())
		select {
		case err := <-c.Failed():
			t.Fatal(err)
		default:
		}
	})
}

func testNoEgress(t *testing.T, c *ControlPlane) {
	// The API server refuses to proxy to loopback, but does fetch logs from there.
	kubelet, err := net.Listen("tcp", "127.0.0.1:0")
	must.OK(t, err)
	must.OK(t, kubelet.Close())
	nodes, pods := c.Clientset.CoreV1().Nodes(), c.Clientset.CoreV1().Pods("default")
	node, err := nodes.Get(t.Context(), "a", metav1.GetOptions{})
	must.OK(t, err)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Addr().(*net.TCPAddr).Port)
	_, err = nodes.UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
	must.OK(t, err)
	must.OK(t, c.Client.Create(t.Context(), build.Pod("default", "p", "a")))
	err = pods.GetLogs("p", &corev1.PodLogOptions{}).Do(t.Context()).Error()
	if err == nil || !strings.Contains(err.Error(), "the-sandbox-has-no-kubelet") {
		t.Errorf("logs: %v", err)
	}
}

// listening gives a process's listening TCP addresses as /proc writes them.
func listening(t *testing.T, pid int) (addresses []string) {
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must.OK(t, err)
	open := map[string]bool{}
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		open[target] = true
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); f[3] == "0A" && open["socket:["+f[9]+"]"] {
				addresses = append(addresses, f[1])
			}
		}
	}
	return slices.Compact(addresses)
}

func TestAFolderCanBeUsedAgain(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		c, err := Start(t.Context(), Options{Dir: dir})
		must.OK(t, err)
		c.Stop()
	}
}

func TestNothingOutlivesAKilledParent(t *testing.T) {
	const dirVariable = "CONTROLPLANE_TEST_DIR"
	if dir := os.Getenv(dirVariable); dir != "" {
		c, err := Start(t.Context(), Options{Dir: dir})
		must.OK(t, err)
		for _, p := range c.running {
			fmt.Print(p.PID(), " ")
		}
		fmt.Println()
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), dirVariable+"="+t.TempDir())
	_, err := parent.StdinPipe()
	must.OK(t, err)
	out, err := parent.StdoutPipe()
	must.OK(t, err)
	must.OK(t, parent.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	must.OK(t, parent.Process.Kill())
	_ = parent.Wait()
	var pids [2]int
	if _, err := fmt.Sscan(line, &pids[0], &pids[1]); err != nil {
		t.Fatalf("the parent said %q", line)
	}
	for _, pid := range pids {
		wait.Poll{Every: 20 * time.Millisecond, Timeout: time.Minute}.Eventually(t, func() error {
			// A zombie has no executable either.
			_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
			return wait.That(err != nil, "process %d still runs", pid)
		})
	}
}
