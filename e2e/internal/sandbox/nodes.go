package sandbox

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/kubeproxy"
	"github.com/spanlb/spanlb/e2e/internal/machines"
	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/programs"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

const (
	nodeTimeout = 3 * time.Minute
	nodesAtOnce = 16
)

// Node describes a node to add. A Node that is created through the API works too: the kubelet
// stand-in treats both alike.
type Node struct {
	Name string
	// Provider becomes the label cfke.io/provider. With one of [Providers]
	// the node also gets a providerID, and is a server of that cloud.
	Provider string
	Region   string
	// Zone defaults to the region's name plus "a" at AWS, and plus "-b" at GCP.
	Zone   string
	Labels map[string]string
	// Edit, if set, changes the Node before it is created.
	Edit func(*corev1.Node)
}

// AddNodes returns when the nodes are Ready, exist as servers in their clouds and carry traffic. As
// in a real cloud, each server exists before its Node.
func (s *Sandbox) AddNodes(ctx context.Context, nodes ...Node) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(nodesAtOnce)
	for _, n := range nodes {
		// Built outside the goroutine, so that ids and addresses are assigned in the order given.
		object := s.nodeObject(n)
		group.Go(func() error { return s.addNode(ctx, object) })
	}
	return group.Wait()
}

func (s *Sandbox) nodeObject(n Node) *corev1.Node {
	if suffix := map[string]string{"aws": "a", "gcp": "-b"}[n.Provider]; suffix != "" && n.Zone == "" {
		n.Zone = n.Region + suffix
	}
	labels := map[string]string{
		"cfke.io/provider": n.Provider, corev1.LabelTopologyRegion: n.Region, corev1.LabelTopologyZone: n.Zone,
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	maps.Copy(labels, n.Labels)
	scoped := s.ClusterScoped(n.Name)
	maps.Copy(labels, scoped.Labels)
	object := build.Node(scoped.Name, labels)
	object.Spec.ProviderID = s.Fleet.NewProviderID(n.Provider, n.Zone)
	machines.AddKubeletLabels(object)
	if n.Edit != nil {
		n.Edit(object)
	}
	s.Fleet.Complete(object)
	return object
}

func (s *Sandbox) addNode(ctx context.Context, node *corev1.Node) error {
	if _, exists := s.Fleet.Server(node.Name); exists {
		return fmt.Errorf("there is already a node %s", node.Name)
	}
	if err := s.Fleet.Register(node); err != nil {
		return err
	}
	if err := s.Client.Create(ctx, node); err != nil {
		s.Fleet.Remove(node.Name)
		return err
	}
	return s.awaitNode(ctx, node, true)
}

// RemoveNodes deletes Nodes without draining them, and returns when their
// servers are gone. Their Pods die.
func (s *Sandbox) RemoveNodes(ctx context.Context, names ...string) error {
	nodes := s.Clientset.CoreV1().Nodes()
	for _, name := range names {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := nodes.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		if err := s.awaitNode(ctx, node, false); err != nil {
			return err
		}
		s.Fleet.Remove(name)
	}
	return nil
}

func (s *Sandbox) awaitNode(ctx context.Context, node *corev1.Node, running bool) error {
	return wait.Poll{Every: 10 * time.Millisecond, Timeout: nodeTimeout}.For(ctx, func() error {
		done := s.kubelet == nil || s.kubelet.Runs(node.Name, node.UID) == running
		return wait.That(done, "the kubelet stand-in has not handled the change of node %s", node.Name)
	})
}

// Server returns a node's id and addresses, if it is a server of a cloud.
func (s *Sandbox) Server(node string) (sim.Server, bool) { return s.Fleet.Server(node) }

// NodeHost returns the network namespace of a node, in which to run programs
// or add links. It is nil without [Options.Netns], and for an unknown node.
func (s *Sandbox) NodeHost(node string) *netns.Host {
	if s.hosts == nil {
		return nil
	}
	return s.hosts.Node(node)
}

func (s *Sandbox) addFirstNodes(ctx context.Context) error { return s.AddNodes(ctx, s.opts.Nodes...) }

func (s *Sandbox) startKubelet(ctx context.Context) error {
	if s.opts.NoPods {
		return nil
	}
	factory := informers.NewSharedInformerFactory(s.Clientset, 0)
	runtime, err := s.newRuntime(ctx, factory)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(s.opts.Progress, nil))
	if s.kubelet, err = kubelet.Start(s.Clientset, factory, s.Fleet, runtime, log); err != nil {
		return err
	}
	s.OnStop(s.kubelet.Stop)
	stop := make(chan struct{})
	s.OnStop(func() { close(stop) })
	factory.Start(stop)
	factory.WaitForCacheSync(ctx.Done())
	return ctx.Err()
}

func (s *Sandbox) newRuntime(ctx context.Context, factory informers.SharedInformerFactory) (kubelet.Runtime, error) {
	if s.opts.Netns {
		paths, err := programs.Finder{Progress: s.opts.Progress}.Find(ctx, programs.KubeProxy)
		s.hosts = netns.NewRuntime(paths[programs.KubeProxy], s.Kubeconfig, s.Dir)
		s.network.Nodes = s.hosts
		return s.hosts, err
	}
	proxy, err := kubeproxy.New(factory)
	if err != nil {
		return nil, err
	}
	s.closeOnStop(proxy)
	s.backends = proxy.Dial
	return proxy, nil
}
