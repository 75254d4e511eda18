package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const defaultNamespace = "spanlb-system"

// nameFlags are the parts of the stable name.
type nameFlags struct {
	zoneName, clusterID, controlPlaneRegion string
}

func (f *nameFlags) bind(fs *pflag.FlagSet) {
	fs.StringVar(&f.clusterID, "cluster-id", "",
		"the cluster's name in DNS and in the tags of its balancers; it must never change")
	fs.StringVar(&f.controlPlaneRegion, "control-plane-region", "",
		"the label between the cluster id and the zone in each stable name")
	fs.StringVar(&f.zoneName, "zone", "",
		"the DNS zone of the stable names, such as lb.example.com; empty means no names")
}

func (f *nameFlags) zone() (dnsname.Zone, error) {
	if f.zoneName == "" {
		return dnsname.Zone{}, nil
	}
	return dnsname.NewZone(f.zoneName, f.clusterID, f.controlPlaneRegion)
}

// processFlags are shared by the long-running commands, `run` and `dns`.
type processFlags struct {
	kubeconfig, namespace       string
	healthListen, metricsListen string
	logLevel, logFormat         string
}

func (f *processFlags) bind(fs *pflag.FlagSet) {
	fs.StringVar(&f.kubeconfig, "kubeconfig", "",
		"the kubeconfig file; by default $KUBECONFIG, ~/.kube/config or the Pod's ServiceAccount")
	fs.StringVar(&f.namespace, "namespace", cmp.Or(os.Getenv("POD_NAMESPACE"), defaultNamespace),
		"spanlb's own namespace, for credentials, the lease and DNSEndpoints")
	fs.StringVar(&f.healthListen, "health-listen", "0",
		`the address for /healthz and /readyz, such as ":8081"; "0" is off`)
	fs.StringVar(&f.metricsListen, "metrics-listen", "0", `the address for /metrics, such as ":8080"; "0" is off`)
	fs.StringVar(&f.logLevel, "log-level", "info", "debug, info or error")
	fs.StringVar(&f.logFormat, "log-format", "json", "json or text")
}

// connect sets up logging and finds the cluster.
func (f *processFlags) connect() (*rest.Config, error) {
	logger, err := f.logger()
	if err != nil {
		return nil, err
	}
	log.SetLogger(logger)
	klog.SetLogger(logger)

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("no cluster to talk to: give --kubeconfig or run in a Pod: %w", err)
	}
	// Turn off client-side rate limiting, and rely on API Priority and Fairness.
	config.QPS = -1
	return config, nil
}

// newManager completes options with the scheme and the health and metrics endpoints.
func (f *processFlags) newManager(config *rest.Config, options manager.Options) (_ manager.Manager, err error) {
	if options.Scheme, err = newScheme(); err != nil {
		return nil, err
	}
	options.HealthProbeBindAddress = f.healthListen
	options.Metrics.BindAddress = cmp.Or(f.metricsListen, "0")
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return nil, err
	}
	return mgr, mgr.AddReadyzCheck("ping", healthz.Ping)
}

// runManager wraps mgr.Start, which never returns if ctx ends before the caches have synced. That happens when the API
// server cannot be reached.
func runManager(ctx context.Context, mgr manager.Manager) error {
	// A rollout must not stop the leader while its successor is still reading the cluster.
	var warm atomic.Bool
	if err := mgr.AddReadyzCheck("caches", func(*http.Request) error {
		if !warm.Load() {
			return errors.New("the cluster has not been read yet")
		}
		return nil
	}); err != nil {
		return err
	}
	ended, synced := make(chan error, 1), make(chan bool, 1)
	go func() { ended <- mgr.Start(ctx) }()
	go func() { synced <- mgr.GetCache().WaitForCacheSync(ctx) }()
	select {
	case err := <-ended:
		return err
	case ok := <-synced:
		if !ok {
			return nil
		}
		warm.Store(true)
		return <-ended
	}
}

func (f *processFlags) logger() (logr.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return logr.Logger{}, fmt.Errorf("--log-level %q: want debug, info or error", f.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch f.logFormat {
	case "json":
		return logr.FromSlogHandler(slog.NewJSONHandler(printable{os.Stderr}, options)), nil
	case "text":
		return logr.FromSlogHandler(slog.NewTextHandler(printable{os.Stderr}, options)), nil
	}
	return logr.Logger{}, fmt.Errorf("--log-format %q: want json or text", f.logFormat)
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, v1alpha1.AddToScheme)
	return scheme, builder.AddToScheme(scheme)
}
