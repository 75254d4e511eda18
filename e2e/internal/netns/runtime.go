package netns

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/machines"
	"github.com/spanlb/spanlb/e2e/internal/pod"
	"github.com/spanlb/spanlb/e2e/internal/process"
)

// anyPort sends every port of a Pod to its one listener.
var anyPort = fmt.Sprintf(`table inet pod {
	chain prerouting {
		type nat hook prerouting priority dstnat
		meta l4proto { tcp, udp } redirect to :%d
	}
}
`, pod.Port)

// Runtime is a [kubelet.Runtime] with a namespace for each node and each Pod.
type Runtime struct {
	kubeProxy, kubeconfig, logs string

	mu     sync.Mutex
	nodes  map[string]*node
	nodeAt map[netip.Addr]*node
}

type node struct {
	*Host
	proxy *process.Process
	edge  edge
}

// NewRuntime takes the paths of kube-proxy, its kubeconfig and a folder for logs.
func NewRuntime(kubeProxy, kubeconfig, logs string) *Runtime {
	return &Runtime{
		kubeProxy: kubeProxy, kubeconfig: kubeconfig, logs: logs,
		nodes: map[string]*node{}, nodeAt: map[netip.Addr]*node{},
	}
}

// Node returns a node's host, or nil if the node is not running.
func (r *Runtime) Node(name string) *Host {
	if n := r.node(name); n != nil {
		return n.Host
	}
	return nil
}

func (r *Runtime) node(name string) *node {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nodes[name]
}

// SyncNode implements [kubelet.Runtime]. A new node's kube-proxy is healthy
// when it returns.
func (r *Runtime) SyncNode(ctx context.Context, spec kubelet.Node) (err error) {
	n := r.node(spec.Name)
	if n == nil {
		n = &node{}
		if n.Host, err = NewHost(Root()); err != nil {
			return err
		}
		r.mu.Lock()
		r.nodes[spec.Name] = n
		r.mu.Unlock()
	}
	if n.proxy != nil && len(without(spec.Addresses, n.addresses)) > 0 {
		// kube-proxy exits when its node's addresses change, so restart it now.
		n.proxy.Kill()
	}
	r.mu.Lock()
	for _, a := range spec.Addresses {
		r.nodeAt[a] = n
	}
	r.mu.Unlock()
	if err := n.setAddresses(spec.Addresses); err != nil || (n.proxy != nil && n.proxy.Running()) {
		return err
	}
	return r.startProxy(ctx, spec, n)
}

func (r *Runtime) startProxy(ctx context.Context, spec kubelet.Node, n *node) (err error) {
	argv := []string{
		r.kubeProxy, "--kubeconfig=" + r.kubeconfig, "--hostname-override=" + spec.Name, "--proxy-mode=nftables",
		"--cluster-cidr=" + machines.PodRangeIPv4 + "," + machines.PodRangeIPv6,
		"--healthz-bind-address=[::]:10256", "--metrics-bind-address=",
		// These settings are machine-wide, and cannot be changed from a user namespace.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
		"--oom-score-adj=0",
	}
	if !spec.PrimaryOnly {
		argv = append(argv, "--nodeport-addresses=0.0.0.0/0,::/0")
	}
	n.proxy, err = n.Start(process.Spec{
		Argv: argv,
		Env:  []string{"PATH=" + os.Getenv("PATH")},
		Log:  filepath.Join(r.logs, fmt.Sprintf("kube-proxy.%.200s.log", spec.Name)),
	})
	if err != nil {
		return err
	}
	// Its health port says 200 from the start; its table shows that it has synced.
	return n.proxy.Await(ctx, func(ctx context.Context) error {
		if _, err := n.Run(ctx, "nft", "list", "chain", "ip", "kube-proxy", "services"); err != nil {
			return err
		}
		return answers(ctx, n.Namespace, "127.0.0.1:10256")
	})
}

// RemoveNode implements [kubelet.Runtime].
func (r *Runtime) RemoveNode(name string) {
	r.mu.Lock()
	n := r.nodes[name]
	delete(r.nodes, name)
	maps.DeleteFunc(r.nodeAt, func(_ netip.Addr, other *node) bool { return other == n })
	r.mu.Unlock()
	if n == nil {
		return
	}
	if n.proxy != nil {
		n.proxy.Kill()
	}
	n.edge.close()
	_ = n.Close() // closing a namespace's descriptor does not fail
}

// StartPod implements [kubelet.Runtime].
func (r *Runtime) StartPod(ctx context.Context, spec kubelet.Pod) (kubelet.StopFunc, error) {
	n := r.node(spec.Node)
	if n == nil {
		return nil, fmt.Errorf("node %s is gone", spec.Node)
	}
	host, err := NewHost(n.Namespace, spec.Addresses...)
	if err != nil {
		return nil, err
	}
	server, err := r.startServer(ctx, host, spec)
	stop := func(ctx context.Context) {
		if server != nil {
			server.Signal(syscall.SIGTERM)
			_ = server.Wait(ctx) // how a Pod ends does not matter
		}
		n.unroute(spec.Addresses)
		_ = host.Close()
	}
	if err == nil {
		err = n.Route(spec.Addresses...)
	}
	if err != nil {
		stop(ctx)
		return nil, err
	}
	return stop, nil
}

func (r *Runtime) startServer(ctx context.Context, host *Host, spec kubelet.Pod) (*process.Process, error) {
	argv, err := pod.Command(spec.Identity)
	if err != nil {
		return nil, err
	}
	if _, err := host.run(ctx, anyPort, "nft", "-f", "-"); err != nil {
		return nil, err
	}
	server, err := host.Start(process.Spec{Name: "Pod " + spec.Pod, Argv: argv, Log: filepath.Join(r.logs, "pods.log")})
	if err != nil {
		return nil, err
	}
	return server, server.Await(ctx, func(ctx context.Context) error {
		return answers(ctx, host.Namespace, netip.AddrPortFrom(netip.IPv6Loopback(), pod.Port).String())
	})
}

// answers checks that an HTTP server is there, whatever it says.
func answers(ctx context.Context, from *Namespace, address string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/livez", nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Transport{DialContext: from.Dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
