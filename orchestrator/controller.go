package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster/lease"
	"github.com/spanlb/spanlb/orchestrator/internal/controller"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/lifecycle"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
)

// ControllerOptions are what only the running controller needs.
type ControllerOptions struct {
	// Namespace holds the accounts' Secrets.
	Namespace string
	// Linger is how long a balancer that is no longer wanted is kept.
	Linger time.Duration
	// DrainMargin is added to the TTL before a balancer that left DNS is deleted.
	DrainMargin time.Duration
	// DrainLimit is how long draining waits for zone servers that cannot be asked.
	DrainLimit time.Duration
	// Resync is the time between comparisons of the clouds with the cluster.
	Resync time.Duration
	// CloudTimeout is the deadline of one driver call.
	CloudTimeout time.Duration
	// Workers is how many driver calls each account may have under way.
	Workers int
	// TakeOver is the kube-system UID of the cluster that this one replaces.
	TakeOver string
	// ReadinessGates watches all Pods, and opens their gates within GateTimeout.
	ReadinessGates bool
	GateTimeout    time.Duration
	// HoldImage, if set, is spanlb's image. A Pod of it holds each region's last node for up to HoldLimit.
	HoldImage string
	HoldLimit time.Duration
}

// Controller is the Service loop and the balancer loop.
type Controller struct {
	catalog *settings.Catalog
	options ControllerOptions
	// lease is nil without leader election. Attach fills in leaseEvents, because the
	// recorder comes from the manager.
	lease       *lease.Lease
	leaseEvents struct{ resourcelock.EventRecorder }
}

// NewController checks the configuration.
func NewController(c Config, o ControllerOptions) (*Controller, error) {
	switch {
	case o.Linger < 0 || o.DrainMargin < 0 || o.DrainLimit < 0:
		return nil, errors.New("--linger, --drain-margin and --drain-limit cannot be negative")
	case o.Resync <= 0 || o.CloudTimeout <= 0:
		return nil, errors.New("--resync and --cloud-timeout must be above zero")
	case o.ReadinessGates && o.GateTimeout <= 0:
		return nil, errors.New("--gate-timeout must be above zero")
	case o.HoldImage != "" && (o.HoldLimit < time.Second || o.HoldLimit >= 10*time.Minute):
		return nil, errors.New("--hold-limit must be at least 1s, and under the 10m that cluster-autoscaler waits")
	case o.Workers < 2:
		return nil, errors.New("--workers must be at least 2, so that no region can take them all")
	}
	catalog, err := c.catalog()
	return &Controller{catalog: catalog, options: o}, err
}

// CacheOptions returns the cache options that the manager must be created with.
func (c *Controller) CacheOptions() cache.Options {
	return cluster.CacheOptions(c.catalog, c.options.Namespace, c.pods())
}

func (c *Controller) pods() cluster.PodWatch {
	w := cluster.PodWatch{Gates: c.options.ReadinessGates}
	if c.options.HoldImage != "" {
		w.HolderNamespace = c.options.Namespace
	}
	return w
}

// Elect enables leader election in options. Call it before creating the manager from
// config. From then on, writes through config and requests to a cloud are sent only while
// this replica's lease is certainly current.
func (c *Controller) Elect(config *rest.Config, options *manager.Options, duration time.Duration) error {
	if duration < 2*time.Second {
		return fmt.Errorf("--lease-duration %s: want at least 2s", duration)
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	renewWithin := duration * 2 / 3
	identity := resourcelock.ResourceLockConfig{
		Identity: host + "_" + string(uuid.NewUUID()), EventRecorder: &c.leaseEvents,
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, c.options.Namespace, lease.Name,
		identity, config, renewWithin)
	if err != nil {
		return err
	}
	c.lease = lease.New(lock, renewWithin, duration/8)
	config.Wrap(c.lease.GuardWrites)
	options.LeaderElection, options.LeaderElectionID, options.LeaderElectionReleaseOnCancel = true, lease.Name, true
	options.LeaderElectionResourceLockInterface = c.lease
	options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = &duration, &renewWithin, new(lease.RetryPeriod)
	return nil
}

// Attach adds the loops to a manager that has not started. They run while it leads.
func (c *Controller) Attach(ctx context.Context, mgr manager.Manager, names *dnsname.Publisher) error {
	view, err := cluster.NewView(ctx, mgr, c.catalog, c.pods())
	if err != nil {
		return err
	}
	o := c.options
	loops := controller.Loops{
		Options: sessions.Options{
			View: view, Events: mgr.GetEventRecorder("spanlb"), Log: mgr.GetLogger(),
			Namespace: o.Namespace, Kubernetes: mgr.GetConfig(), TakeOver: o.TakeOver,
			Resync: o.Resync, Timeout: o.CloudTimeout, Workers: o.Workers,
		},
		Cache: mgr.GetCache(), Zone: names, Probes: names,
		Timing:    lifecycle.Timing{Linger: o.Linger, DrainMargin: o.DrainMargin, DrainLimit: o.DrainLimit},
		HoldImage: o.HoldImage, HoldLimit: o.HoldLimit,
	}
	if o.ReadinessGates {
		loops.GateTimeout = o.GateTimeout
	}
	if c.lease != nil {
		loops.Transport = c.lease.GuardAll
		// Leader election accepts only the deprecated kind of recorder.
		c.leaseEvents.EventRecorder = mgr.GetEventRecorderFor(c.lease.Identity())
	}
	return mgr.Add(manager.RunnableFunc(loops.Lead))
}
