package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/machines"
	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// The controller's namespace, and the parts of its DNS names.
const (
	Namespace          = "spanlb-system"
	ClusterID          = "c1"
	ControlPlaneRegion = "eu"
	Zone               = "lb.example.com"
)

// DefaultTimeScale makes the clouds 20 times as fast as the real ones.
const DefaultTimeScale = 0.05

var localhost = netip.MustParseAddr("127.0.0.1")

// Hostname is a Service's stable name, unless the controller's arguments change it.
func Hostname(namespace, service string) string {
	return service + "." + namespace + "." + ClusterID + "." + ControlPlaneRegion + "." + Zone
}

// Options say what to run. The zero value runs everything, with no node.
type Options struct {
	// Dir takes the logs and the kubeconfig. If empty, a temporary folder is
	// used and removed by Stop.
	Dir string
	// Nodes are added before the controller starts.
	Nodes []Node

	// NoPods leaves out the scheduler, the controller manager (see
	// [controlplane.Options.Workloads]) and the kubelet stand-in, and sets
	// [sim.Options.NoTraffic]. Only [Sandbox.AddNodes] makes servers then.
	NoPods bool
	// NoController leaves [Sandbox.Controller] to be started later, or never.
	NoController bool
	// Netns gives the real data path. The process must be isolated: see [MainIsolated].
	Netns bool
	// RealPods is [controlplane.Options.RealPods]. It needs Netns.
	RealPods bool

	// Sim holds what all clouds share. Its Network is ignored, and a zero
	// TimeScale means [DefaultTimeScale].
	Sim sim.Options
	// Clouds holds each cloud's own options, such as its limits.
	Clouds CloudOptions

	// Command is what comes before "run" in a controller's command line. If
	// nil, it is the result of [BuildController].
	Command []string
	// Args go to every controller, and replace the sandbox's own flags of the
	// same name. Those include short values of --dns-ttl, --linger and
	// --drain-margin: see [DNSTTL]. Where port 80 cannot be bound, DNS probes are
	// off; a test of them uses a high port and --dns-probe-ranges=127.0.0.0/8.
	Args []string
	// APIServerArgs go to kube-apiserver, such as a wider --service-node-port-range.
	APIServerArgs []string
	// AuditRule is [controlplane.Options.AuditRule].
	AuditRule string
	// Progress receives start-up messages and the kubelet stand-in's warnings. If nil, they go to
	// sandbox.log in Dir.
	Progress io.Writer
}

// Sandbox is a running sandbox. Its methods are safe for concurrent use.
type Sandbox struct {
	// ControlPlane has the Kubernetes clients, Apply, and StopAPIServer.
	*controlplane.ControlPlane
	// Clouds has the simulators, their URLs and the accounts' credentials.
	Clouds
	// World has the faults, the hooks and the request log of all clouds.
	World *sim.World
	// SimURL serves [sim.World.Handler], and GET /listeners.
	SimURL string
	// Controller is the first replica. See [Sandbox.NewController] for more.
	Controller *Controller
	// Dir is the absolute path of the sandbox's folder.
	Dir string
	// Fleet has the servers behind the nodes.
	Fleet *machines.Fleet

	opts Options
	// partition is the name given to [Sandbox.Partition], if any.
	partition string
	kubelet   *kubelet.Kubelet
	// Exactly one of loopback and network is set.
	loopback *sim.Loopback
	network  *netns.Network
	hosts    *netns.Runtime
	backends sim.DialFunc

	mu       sync.Mutex
	replicas []*Controller
	cleanups []func()
}

// Start returns when everything is ready. ctx limits only the start.
func Start(ctx context.Context, opts Options) (*Sandbox, error) {
	opts.Sim.NoTraffic = opts.Sim.NoTraffic || opts.NoPods
	s := &Sandbox{opts: opts}
	return s.start(ctx, s.prepareDir, s.startNetwork, s.startControlPlane, s.startClouds, s.createAccounts,
		s.startKubelet, s.addFirstNodes, s.startController)
}

// PartitionLabel is on the Nodes and CloudAccounts of a partition. Its value is the partition's name.
const PartitionLabel = "sandbox.spanlb.dev/partition"

// Partition starts a further sandbox on the control plane and network of one that has
// [Options.NoPods]. It has its own clouds and accounts, and no controller. name is the
// namespace of its Secrets, and begins the names of its Nodes and CloudAccounts.
// Its Stop leaves these objects in the API server.
func (s *Sandbox) Partition(ctx context.Context, name string, clouds CloudOptions) (*Sandbox, error) {
	p := &Sandbox{ControlPlane: s.ControlPlane, Dir: s.Dir, loopback: s.loopback, partition: name, opts: s.opts}
	p.opts.Clouds = clouds
	return p.start(ctx, p.startClouds, p.createAccounts)
}

// ClusterScoped returns the metadata of one of the sandbox's Nodes or CloudAccounts.
func (s *Sandbox) ClusterScoped(name string) metav1.ObjectMeta {
	if s.partition == "" {
		return metav1.ObjectMeta{Name: name}
	}
	return metav1.ObjectMeta{Name: s.partition + "-" + name, Labels: map[string]string{PartitionLabel: s.partition}}
}

func (s *Sandbox) start(ctx context.Context, steps ...func(context.Context) error) (*Sandbox, error) {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			s.Stop()
			return nil, err
		}
	}
	return s, nil
}

// Stop ends everything that the sandbox started. It may be called more than once.
func (s *Sandbox) Stop() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

// OnStop adds a step to [Sandbox.Stop]. The latest runs first.
func (s *Sandbox) OnStop(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *Sandbox) closeOnStop(c io.Closer) { s.OnStop(func() { _ = c.Close() }) }

func (s *Sandbox) logf(format string, args ...any) {
	fmt.Fprintf(s.opts.Progress, format+"\n", args...)
}

func (s *Sandbox) file(name string) string { return filepath.Join(s.Dir, name) }

func (s *Sandbox) prepareDir(context.Context) (err error) {
	dir := s.opts.Dir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "spanlb-sandbox-"); err != nil {
			return err
		}
		s.OnStop(func() { _ = os.RemoveAll(dir) })
	}
	if s.Dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := s.lockDir(); err != nil {
		return err
	}
	// A killed sandbox may have left its env file, which would tell scripts that this one is ready.
	if err := s.removeEnv(); err != nil {
		return err
	}
	if s.opts.Progress == nil {
		log, err := os.Create(s.file("sandbox.log"))
		if err != nil {
			return err
		}
		s.closeOnStop(log)
		s.opts.Progress = log
	}
	return nil
}

func (s *Sandbox) lockDir() error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	s.closeOnStop(dir)
	err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("another sandbox is running in %s: stop it, or choose another folder", s.Dir)
	}
	return err
}

func (s *Sandbox) startControlPlane(ctx context.Context) (err error) {
	s.logf("Starting Kubernetes")
	opts := controlplane.Options{
		Dir: s.file("control-plane"), Workloads: !s.opts.NoPods, Progress: s.opts.Progress,
		APIServerArgs: s.opts.APIServerArgs, AuditRule: s.opts.AuditRule, RealPods: s.opts.RealPods,
	}
	if s.opts.Netns {
		opts.Address = netns.RootIPv4
	}
	if s.ControlPlane, err = controlplane.Start(ctx, opts); err != nil {
		return err
	}
	s.OnStop(s.ControlPlane.Stop)
	return nil
}
