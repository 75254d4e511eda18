// Package controlplane runs a real Kubernetes control plane as child
// processes: etcd and kube-apiserver, with RBAC, ServiceAccount tokens,
// dual-stack Services and spanlb's CRDs, and optionally the scheduler and the
// controller manager.
//
// The API server's port is the only one it opens, and it dials nothing else.
// No process outlives the caller, even after kill -9.
package controlplane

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
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/programs"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// startTimeout is for a machine that is busy with other tests.
const startTimeout = 5 * time.Minute

// takesEffect waits for the API server to act on an object that it has stored.
var takesEffect = wait.Poll{Every: 50 * time.Millisecond, Timeout: startTimeout}

// Options say what to run. The zero value runs etcd and the API server in a
// temporary folder.
type Options struct {
	// Dir takes the data, keys and logs of this control plane, replacing those
	// of an earlier one. If empty, a temporary folder is used and removed by Stop.
	Dir string
	// Workloads adds the scheduler and the controller manager. Without them
	// there are no Pods for a Deployment, no EndpointSlices for a Service, no
	// garbage collection, and a deleted namespace stays.
	Workloads bool
	// RealPods lets the Pods of a real kubelet reach the API server: they get a token, the
	// CA's certificate and the Service kubernetes. It needs Workloads and Address.
	RealPods bool
	// Address is the API server's IPv4 address; 127.0.0.1 if unset. Give
	// another only inside a network namespace of your own.
	Address netip.Addr
	// APIServerArgs come after the API server's other flags.
	APIServerArgs []string
	// AuditRule, if set, says which requests [ControlPlane.Audit] returns. It holds
	// the entries of an audit policy's rule, as in "verbs: [create]".
	AuditRule string
	// Progress receives messages about programs being installed; os.Stderr if nil.
	Progress io.Writer
}

// ControlPlane is a running control plane. Its clients are administrators with
// no rate limit.
type ControlPlane struct {
	Config *rest.Config
	// Client reads without a cache, and knows the built-in types and spanlb's.
	Client    client.WithWatch
	Clientset kubernetes.Interface
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string

	opts      Options
	temporary bool
	paths     programs.Paths
	port      *process.Port
	failed    chan error

	mu      sync.Mutex
	running map[programs.Program]*process.Process
}

// Start returns when the control plane is ready. ctx limits only the start.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	wanted := []programs.Program{programs.Etcd, programs.APIServer}
	if opts.Workloads {
		wanted = append(wanted, programs.Scheduler, programs.ControllerManager)
	}
	paths, err := programs.Finder{Progress: opts.Progress}.Find(ctx, wanted...)
	if err != nil {
		return nil, err
	}
	if !opts.Address.IsValid() {
		opts.Address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	c := &ControlPlane{
		opts: opts, paths: paths, failed: make(chan error, 1), running: map[programs.Program]*process.Process{},
	}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// ForTest starts etcd and an API server that stop when the test ends.
func ForTest(t testing.TB) *ControlPlane {
	t.Helper()
	c, err := Start(t.Context(), Options{})
	must.OK(t, err)
	t.Cleanup(c.Stop)
	return c
}

func (c *ControlPlane) start(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := c.prepareDir(); err != nil {
		return err
	}
	if c.port, err = process.Reserve(c.opts.Address); err != nil {
		return err
	}
	if err := errors.Join(c.writeCredentials(), c.prepareAudit()); err != nil {
		return err
	}
	if err := c.connect(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	// The CRDs come first: the garbage collector discovers kinds at its start, and after that only
	// every 30 seconds.
	if err := c.installCRDs(ctx); err != nil || !c.opts.Workloads {
		return err
	}
	return c.startWorkloadControllers(ctx)
}

func (c *ControlPlane) prepareDir() (err error) {
	if c.opts.Dir == "" {
		if c.opts.Dir, err = os.MkdirTemp("", "spanlb-controlplane-"); err != nil {
			return err
		}
		c.temporary = true
	}
	if c.opts.Dir, err = filepath.Abs(c.opts.Dir); err != nil {
		return err
	}
	// etcd is always killed, so an earlier run has left its sockets behind.
	return errors.Join(os.MkdirAll(c.opts.Dir, 0o700),
		os.RemoveAll(c.file(etcdData)), os.RemoveAll(c.file(etcdSocket)), os.RemoveAll(c.file(etcdPeerSocket)))
}

func (c *ControlPlane) file(name string) string { return filepath.Join(c.opts.Dir, name) }

// Process returns one of the programs, or nil if it is not running.
func (c *ControlPlane) Process(program programs.Program) *process.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[program]
}

// Failed delivers an error if a program exits unexpectedly.
func (c *ControlPlane) Failed() <-chan error { return c.failed }

// Stop ends every program. It may be called more than once.
func (c *ControlPlane) Stop() {
	// The data is of no use afterwards, so nothing is gained by a graceful stop.
	for _, p := range []programs.Program{programs.ControllerManager, programs.Scheduler, programs.APIServer,
		programs.Etcd} {
		c.kill(p)
	}
	if c.port != nil {
		c.port.Release()
	}
	if c.temporary {
		_ = os.RemoveAll(c.opts.Dir)
	} else if c.opts.Dir != "" {
		_ = os.RemoveAll(c.file(etcdData))
	}
}

func (c *ControlPlane) launch(program programs.Program, args ...string) (*process.Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running[program] != nil {
		return nil, fmt.Errorf("%s is already running", program)
	}
	p, err := process.Start(process.Spec{
		Argv: slices.Concat([]string{c.paths[program]}, args),
		Dir:  c.opts.Dir,
		// Nothing is inherited: ETCD_* and proxy variables would change what
		// these programs listen on and dial. GOGC trades memory for CPU.
		Env: []string{"GOGC=200"},
		Log: c.file(string(program) + ".log"),
	})
	if err != nil {
		return nil, err
	}
	c.running[program] = p
	go c.watch(program, p)
	return p, nil
}

func (c *ControlPlane) watch(program programs.Program, p *process.Process) {
	<-p.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running[program] != p {
		return
	}
	delete(c.running, program)
	select {
	case c.failed <- p.Ended():
	default:
	}
}

func (c *ControlPlane) kill(program programs.Program) {
	c.mu.Lock()
	p := c.running[program]
	delete(c.running, program)
	c.mu.Unlock()
	if p != nil {
		p.Kill()
	}
}
