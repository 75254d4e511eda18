package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/orchestrator"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Controller is spanlb, however it runs.
type Controller interface {
	// Start makes it run, unless it does.
	Start(context.Context) error
	// Kill ends it without warning. A simulator's hook may call it.
	Kill()
	// DNS is the host:port of its DNS server.
	DNS() string
}

// inProcess runs the real loops, drivers and DNS server on caches that show one
// lab. A death cuts every connection to Kubernetes and the clouds before the
// loops learn of it, so they get no last write, and the next life shares no
// memory with them.
type inProcess struct {
	lab *Lab

	mu   sync.Mutex
	life *life
	// sleeper is a paused leader, and ports are the DNS ports of all lives.
	sleeper *life
	ports   []*process.Port
}

var silence sync.Once

func (l *Lab) prepareController() {
	// The libraries' global loggers cannot tell the labs apart.
	silence.Do(func() {
		log.SetLogger(logr.Discard())
		klog.SetLogger(logr.Discard())
	})
	l.own = &inProcess{lab: l}
	l.Controller = l.own
}

func (c *inProcess) DNS() string {
	if now := c.current(); now != nil {
		return now.dns
	}
	return ""
}

func (c *inProcess) current() *life {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life
}

func (c *inProcess) Kill() {
	if now := c.current(); now != nil && !now.dead.Swap(true) {
		c.lab.Journal.Note("the controller dies")
		now.cancel()
	}
}

func (c *inProcess) Start(ctx context.Context) error {
	last := c.current()
	if last != nil && !last.dead.Load() {
		return nil
	}
	if last != nil && c.lab.Elects {
		// The next life need not wait for a dead one's lease to expire.
		lease := &coordinationv1.Lease{ObjectMeta: build.Meta(c.lab.Name, "spanlb")}
		if err := c.lab.Client.Delete(ctx, lease); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return c.begin(ctx)
}

// begin returns once a new life leads.
func (c *inProcess) begin(ctx context.Context) error {
	c.lab.Journal.Note("the controller starts")
	// Only the TCP port is reserved. On 127.0.0.1, a client could take the UDP one.
	port, err := process.Reserve(c.lab.SpareAddress())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	next := &life{journal: c.lab.Journal, dns: port.String(), cancel: cancel, ended: make(chan struct{})}
	c.mu.Lock()
	c.ports = append(c.ports, port)
	c.mu.Unlock()
	mgr, err := c.assemble(ctx, next)
	if err != nil {
		cancel()
		return err
	}
	go func() {
		defer close(next.ended)
		defer cancel()
		// A pause loses the lease, and so may a busy machine.
		if err := mgr.Start(ctx); !next.dead.Swap(true) && ctx.Err() == nil && !strings.Contains(fmt.Sprint(err), "leader election lost") {
			c.lab.Journal.Violate("the controller ended by itself: %v", err)
		}
	}()
	// A manager that is cancelled before its caches have synced never returns.
	select {
	case <-mgr.Elected():
	case <-next.ended:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.life = next
	return nil
}

// Pause stops the leader as SIGSTOP would, and returns once another has taken
// its lease. The lab must have Elects, and a controller that runs.
func (l *Lab) Pause(ctx context.Context) error {
	l.Wake()
	c := l.own
	l.Journal.Note("the leader is paused")
	c.sleeper = c.current()
	c.sleeper.paused.Lock()
	c.mu.Lock()
	c.life = nil
	c.mu.Unlock()
	defer c.sleeper.deposed.Store(true)
	return c.begin(ctx)
}

// Wake lets a paused leader go on, and reports whether there was one.
func (l *Lab) Wake() bool {
	sleeper := l.own.sleeper
	if l.own.sleeper = nil; sleeper == nil {
		return false
	}
	l.Journal.Note("the paused leader wakes")
	sleeper.paused.Unlock()
	return true
}

func (c *inProcess) close() {
	c.lab.Wake()
	for _, port := range c.ports {
		port.Release()
	}
}

func (c *inProcess) assemble(ctx context.Context, life *life) (manager.Manager, error) {
	l := c.lab
	zone, zoneErr := dnsname.NewZone(sandbox.Zone, sandbox.ClusterID, sandbox.ControlPlaneRegion)
	controller, err := orchestrator.NewController(orchestrator.Config{
		Cluster: sandbox.ClusterID, Zone: zone, DefaultImplementation: true, TTL: TTL,
		Providers: []providers.Provider{mortal{aws.New(), life}, mortal{hetzner.New(), life}, mortal{linode.New(), life}},
	}, orchestrator.ControllerOptions{
		Namespace: l.Name, Linger: Linger, DrainMargin: DrainMargin, DrainLimit: dnsname.DefaultExpiry,
		Resync: Resync, CloudTimeout: CloudTimeout, Workers: 8,
	})
	if err = errors.Join(zoneErr, err); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(l.Config)
	options := manager.Options{
		Scheme: newScheme(), Cache: l.confine(controller.CacheOptions()), Logger: life.logger(), Metrics: metrics.Options{BindAddress: "0"},
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return l.Client.RESTMapper(), nil },
	}
	// A pause holds a request before the controller checks its lease for it.
	if config.Wrap(life.toLease); l.Elects {
		if err := controller.Elect(config, &options, LeaseDuration); err != nil {
			return nil, err
		}
	}
	config.Wrap(life.toKubernetes)
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	names, err := dnsname.Attach(mgr, dnsname.Config{
		Zone: zone, Listen: life.dns, CheckServers: []string{life.dns}, Namespace: l.Name,
		Expiry: dnsname.DefaultExpiry, ProbeInterval: dnsname.DefaultProbeInterval,
	})
	if err != nil {
		return nil, err
	}
	return mgr, controller.Attach(ctx, mgr, names)
}

// confine hides the other labs from a controller's caches.
func (l *Lab) confine(options cache.Options) cache.Options {
	own := labels.SelectorFromSet(labels.Set{sandbox.PartitionLabel: l.Name})
	options.DefaultNamespaces = map[string]cache.Config{l.Name: {}}
	for kind, settings := range options.ByObject {
		if _, isNode := kind.(*corev1.Node); isNode {
			settings.Label = own
			options.ByObject[kind] = settings
		}
	}
	options.ByObject[&v1alpha1.CloudAccount{}] = cache.ByObject{Label: own}
	return options
}

var routine = regexp.MustCompile(`"msg"="(Start|Serving DNS|Set --dns|Server rejected event)`)

func (f *life) logger() logr.Logger {
	return funcr.New(func(_, line string) {
		switch {
		case strings.Contains(line, `"msg"="panic"`), strings.Contains(line, "Observed a panic"):
			f.journal.Violate("the controller panicked: %s", line)
		case !f.dead.Load() && !routine.MatchString(line):
			f.journal.Note("  %.400s", strings.ReplaceAll(strings.TrimPrefix(line, `"level"=0 `), `"`, ""))
		}
	}, funcr.Options{})
}
