package controlplane

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/programs"
)

// The ranges of cluster IPs.
const (
	ServiceRangeIPv4 = "10.96.0.0/16"
	ServiceRangeIPv6 = "fd00:10:96::/108"
)

// etcd has no authentication, so it listens on Unix sockets in the private folder. It requires
// their names to look like host:port.
const (
	etcdData       = "etcd-data"
	etcdSocket     = "etcd-client:0"
	etcdPeerSocket = "etcd-peer:0"
)

// noEgress sends whatever the API server would dial in the cluster (kubectl
// logs, webhooks, aggregated APIs) to a socket that does not exist. The nodes'
// and Pods' addresses are made up, and may be someone else's on the real network.
const noEgress = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport:
      uds:
        udsName: the-sandbox-has-no-kubelet
`

// The node life-cycle controller is left out: with no heartbeats to miss, a
// busy machine cannot make nodes NotReady.
var controllers = []string{
	"clusterrole-aggregation", "cronjob", "daemonset", "deployment", "disruption", "endpoints", "endpointslice",
	"endpointslice-mirroring", "garbage-collector", "job", "namespace", "pod-garbage-collector", "replicaset",
	"resourcequota", "serviceaccount", "statefulset", "taint-eviction",
}

func (c *ControlPlane) startEtcd(ctx context.Context) error {
	etcd, err := c.launch(programs.Etcd,
		"--data-dir="+etcdData,
		"--listen-client-urls=unix://"+etcdSocket, "--advertise-client-urls=unix://"+etcdSocket,
		"--listen-peer-urls=unix://"+etcdPeerSocket, "--initial-advertise-peer-urls=unix://"+etcdPeerSocket,
		"--initial-cluster=default=unix://"+etcdPeerSocket,
		"--unsafe-no-fsync", "--quota-backend-bytes=8589934592", "--logger=zap", "--log-level=error",
	)
	if err != nil {
		return err
	}
	// The folder's own path may be too long for a socket address.
	dir, err := os.Open(c.opts.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return etcd.Await(ctx, func(context.Context) error {
		conn, err := net.Dial("unix", filepath.Join(fmt.Sprint("/proc/self/fd/", dir.Fd()), etcdSocket))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// StopAPIServer kills the API server. Its port stays reserved and refuses connections.
func (c *ControlPlane) StopAPIServer() { c.kill(programs.APIServer) }

// StartAPIServer brings back a stopped API server, with its address and data,
// and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	if err := os.WriteFile(c.file("egress.yaml"), []byte(noEgress), 0o600); err != nil {
		return err
	}
	// Each of these plugins waits for a controller that may not be running.
	disabledPlugins, reconciler := "ServiceAccount,TaintNodesByCondition", "none"
	if c.opts.RealPods {
		disabledPlugins, reconciler = "TaintNodesByCondition", "lease"
	}
	server, err := c.launch(programs.APIServer, append([]string{
		"--etcd-servers=unix://" + etcdSocket,
		"--bind-address=" + c.port.Addr().String(), fmt.Sprint("--secure-port=", c.port.Port()),
		"--advertise-address=" + c.port.Addr().String(), "--endpoint-reconciler-type=" + reconciler,
		"--egress-selector-config-file=egress.yaml",
		"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile,
		"--token-auth-file=" + tokenFile, "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + signingKeyFile, "--service-account-signing-key-file=" + signingKeyFile,
		"--service-cluster-ip-range=" + ServiceRangeIPv4 + "," + ServiceRangeIPv6,
		"--disable-admission-plugins=" + disabledPlugins,
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--allow-privileged", "--profiling=false", "--etcd-count-metric-poll-period=0",
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0",
	}, c.opts.APIServerArgs...)...)
	if err != nil {
		return err
	}
	return server.Await(ctx, func(ctx context.Context) error {
		if _, err := c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").DoRaw(ctx); err != nil {
			return err
		}
		_, err := c.Clientset.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		return err
	})
}

func (c *ControlPlane) startWorkloadControllers(ctx context.Context) error {
	common := []string{
		"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--kube-api-qps=500", "--kube-api-burst=1000",
	}
	if _, err := c.launch(programs.Scheduler, common...); err != nil {
		return err
	}
	args := append(common, "--controllers="+strings.Join(controllers, "-controller,")+"-controller")
	if c.opts.RealPods {
		args = append(args, "--controllers=root-ca-certificate-publisher-controller", "--root-ca-file="+certFile)
	}
	manager, err := c.launch(programs.ControllerManager, args...)
	if err != nil {
		return err
	}
	return manager.Await(ctx, func(ctx context.Context) error {
		_, err := c.Clientset.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}
