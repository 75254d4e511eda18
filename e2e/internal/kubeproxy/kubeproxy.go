// Package kubeproxy stands in for kube-proxy and the Pod network, inside one
// process. The addresses of nodes and Pods are never dialled: [Proxy.Dial]
// works out who would answer, and connects to that one's loopback listener.
package kubeproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/pod"
	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// synRetry is how long Linux waits before it repeats an unanswered SYN.
const synRetry = time.Second

// errDropped stands for kube-proxy dropping packets, under policy Local, on a node that has no endpoint.
var errDropped = errors.New("the node has no endpoint of the Service, and drops its packets")

// Proxy is a [kubelet.Runtime] whose Pods are goroutines.
type Proxy struct {
	services, slices cache.Indexer
	// Health ports lead to one of two servers, chosen when they are dialled.
	healthy, unhealthy *statusServer

	mu     sync.RWMutex
	nodes  map[string]kubelet.Node
	nodeAt map[netip.Addr]string
	pods   map[netip.Addr]*pod.Server
}

// New returns a proxy. The caller starts the informers afterwards.
func New(factory informers.SharedInformerFactory) (*Proxy, error) {
	services, slices := factory.Core().V1().Services().Informer(), factory.Discovery().V1().EndpointSlices().Informer()
	err := errors.Join(
		services.AddIndexers(cache.Indexers{byFrontend: frontendsOf}),
		slices.AddIndexers(cache.Indexers{byService: serviceOf}),
	)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		services: services.GetIndexer(), slices: slices.GetIndexer(),
		nodes: map[string]kubelet.Node{}, nodeAt: map[netip.Addr]string{}, pods: map[netip.Addr]*pod.Server{},
	}
	if p.healthy, err = newStatusServer(http.StatusOK); err != nil {
		return nil, err
	}
	if p.unhealthy, err = newStatusServer(http.StatusServiceUnavailable); err != nil {
		return nil, errors.Join(err, p.healthy.Close())
	}
	return p, nil
}

// Close closes the health ports.
func (p *Proxy) Close() error { return errors.Join(p.healthy.Close(), p.unhealthy.Close()) }

// Dial connects over "tcp" or "udp" to a port of a node or a Pod.
func (p *Proxy) Dial(ctx context.Context, network string, to sim.Destination) (net.Conn, error) {
	for {
		local, err := p.route(network, to)
		if err == nil {
			return new(net.Dialer).DialContext(ctx, network, local.String())
		}
		if errors.Is(err, errDropped) && network == "tcp" {
			select {
			case <-time.After(synRetry):
				continue
			case <-ctx.Done():
				err = fmt.Errorf("%w: %w", err, ctx.Err())
			}
		}
		return nil, fmt.Errorf("dial %s %s: %w", network, to, err)
	}
}

func (p *Proxy) route(network string, to sim.Destination) (net.Addr, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if name, ok := p.nodeAt[to.Addr()]; ok {
		return p.routeOnNode(p.nodes[name], network, to)
	}
	return p.routeToPod(network, to.Addr())
}

func (p *Proxy) routeToPod(network string, addr netip.Addr) (net.Addr, error) {
	switch server := p.pods[addr]; {
	case server == nil:
		return nil, syscall.EHOSTUNREACH
	case network == "udp":
		return server.UDP, nil
	default:
		return server.TCP, nil
	}
}

// SyncNode implements [kubelet.Runtime].
func (p *Proxy) SyncNode(_ context.Context, node kubelet.Node) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forget(node.Name)
	p.nodes[node.Name] = node
	for _, a := range node.Addresses {
		p.nodeAt[a] = node.Name
	}
	return nil
}

// RemoveNode implements [kubelet.Runtime].
func (p *Proxy) RemoveNode(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forget(name)
}

func (p *Proxy) forget(name string) {
	for _, a := range p.nodes[name].Addresses {
		// A newer node may already have taken over the address.
		if p.nodeAt[a] == name {
			delete(p.nodeAt, a)
		}
	}
	delete(p.nodes, name)
}

// StartPod implements [kubelet.Runtime].
func (p *Proxy) StartPod(_ context.Context, spec kubelet.Pod) (kubelet.StopFunc, error) {
	server, err := pod.Listen(spec.Identity, "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range spec.Addresses {
		p.pods[a] = server
	}
	return func(ctx context.Context) {
		p.mu.Lock()
		for _, a := range spec.Addresses {
			delete(p.pods, a)
		}
		p.mu.Unlock()
		server.Stop(ctx)
	}, nil
}

// statusServer answers every request with one status. Like kube-proxy, it does not
// understand a PROXY header.
type statusServer struct {
	http.Server
	addr net.Addr
}

func newStatusServer(status int) (*statusServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	v := &statusServer{addr: listener.Addr()}
	v.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
	v.SetKeepAlivesEnabled(false)
	go func() { _ = v.Serve(listener) }() // ends at Close
	return v, nil
}
