package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/command/clouds"
	"github.com/spanlb/spanlb/orchestrator/internal/command/doctor"
	"github.com/spanlb/spanlb/orchestrator/internal/command/explain"
	"github.com/spanlb/spanlb/orchestrator/internal/command/history"
	"github.com/spanlb/spanlb/orchestrator/internal/command/manifests"
	"github.com/spanlb/spanlb/orchestrator/internal/command/plan"
	"github.com/spanlb/spanlb/orchestrator/internal/command/reference"
	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Commands runs the commands that report on a cluster.
type Commands struct {
	Config Config
	// Kubernetes is nil for a plan from files alone.
	Kubernetes *rest.Config
	// ControllerNamespace and TakeOver are as in ControllerOptions.
	ControllerNamespace, TakeOver string

	// Namespace is the namespace to report on. It is also the default for objects in files.
	Namespace     string
	AllNamespaces bool

	In io.Reader
	// Out receives the report. Err receives notes and prompts.
	Out, Err io.Writer
	JSON     bool
}

// Plan prints what the controller would do with the manifests in paths, applied on top of
// the cluster's objects if there is a cluster. It writes nothing and calls no cloud.
func (c Commands) Plan(ctx context.Context, paths []string) error {
	catalog, err := c.looseCatalog()
	if err != nil {
		return err
	}
	files, notes, err := manifests.Read(paths, c.In, c.Namespace)
	if err != nil {
		return err
	}
	live := snapshot.New()
	if c.Kubernetes != nil {
		kube, err := c.client()
		if err != nil {
			return err
		}
		var hidden []string
		if live, hidden, err = plan.Load(ctx, kube, c.scope(), files); err != nil {
			return err
		}
		notes = append(notes, hidden...)
	}
	report := plan.Make(catalog, files, live)
	report.Notes = append(notes, report.Notes...)
	if !c.JSON {
		for _, note := range report.Notes {
			fmt.Fprintln(c.Err, "note:", escape.Text(note))
		}
	}
	return render.Write(c.Out, report, c.JSON)
}

// Status prints the state of one Service, or of all for "". With watch it
// prints again after each change, until ctx ends.
func (c Commands) Status(ctx context.Context, service string, watch bool) error {
	catalog, kube, err := c.connect()
	if err != nil {
		return err
	}
	q := status.Query{
		Catalog: catalog, ControllerNamespace: c.ControllerNamespace, Namespace: c.scope(), Name: service,
	}
	if watch {
		return status.Watch(ctx, kube, q, func(r *status.Report) error {
			if !c.JSON {
				fmt.Fprintln(c.Out, "---", time.Now().Format(time.TimeOnly))
			}
			return render.Write(c.Out, r, c.JSON)
		})
	}
	report, err := status.Collect(ctx, kube, q)
	if err != nil {
		return err
	}
	return render.Write(c.Out, report, c.JSON)
}

// Explain prints what a Service's stable name answers a client, and why. client may be the zero Addr. names is as for
// [dnsname.Explain].
func (c Commands) Explain(ctx context.Context, service string, names dnsname.Config, client netip.Addr) error {
	catalog, kube, err := c.connect()
	if err != nil {
		return err
	}
	report, err := explain.Collect(ctx, kube, status.Query{
		Catalog: catalog, ControllerNamespace: c.ControllerNamespace, Namespace: c.Namespace, Name: service,
	}, names, client)
	if err != nil {
		return err
	}
	return render.Write(c.Out, report, c.JSON)
}

// History prints what has happened to one Service, or to all for "". since may be the zero Time.
func (c Commands) History(ctx context.Context, service string, since time.Time) error {
	kube, err := c.client()
	if err != nil {
		return err
	}
	report, err := history.Collect(ctx, kube, history.Query{
		Namespace: c.scope(), Name: service, Since: since, ControllerNamespace: c.ControllerNamespace,
	})
	if err != nil {
		return err
	}
	return render.Write(c.Out, report, c.JSON)
}

// Rival is another controller that runs in the cluster, as it is configured.
type Rival struct {
	Name string
	// Classes are the load balancer classes that it claims. "" means Services with no class.
	Classes []string
	// StopClaims tells the user how to stop it from claiming spanlb's Services.
	StopClaims string
	// Deletes, if not nil, reports whether it would delete another cloud's node once that
	// node is NotReady.
	Deletes func(*corev1.Node) bool
	// StopDeletes tells the user how to stop it from deleting such nodes.
	StopDeletes string
}

// Doctor prints its checks, and fails if one of them does. It changes nothing. It calls
// recognize for every container in the cluster.
func (c Commands) Doctor(
	ctx context.Context, resolver *net.Resolver, recognize func(corev1.Container) (Rival, bool),
) error {
	catalog, err := c.looseCatalog()
	if err != nil {
		return err
	}
	access, err := c.access()
	if err != nil {
		return err
	}
	report, err := doctor.Examine(ctx, doctor.Options{
		Access: access, Catalog: catalog, Configured: c.Config.Cluster != "", Resolver: resolver,
		Recognize: func(container corev1.Container) (doctor.Rival, bool) {
			rival, ok := recognize(container)
			return doctor.Rival(rival), ok
		},
	})
	if err != nil {
		return err
	}
	return cmp.Or(render.Write(c.Out, report, c.JSON), report.Failed())
}

// Reference returns the manual's page of annotations and account options, in Markdown.
func Reference(all []providers.Provider) string {
	return reference.Markdown(settings.NewCatalog(settings.Defaults{}, all))
}

// looseCatalog returns a catalog that does not require the cluster id. It is only for
// commands that delete nothing.
func (c Commands) looseCatalog() (*settings.Catalog, error) {
	c.Config.Cluster = cmp.Or(c.Config.Cluster, "unnamed")
	return c.Config.catalog()
}

// connect returns the loose catalog, and a client.
func (c Commands) connect() (*settings.Catalog, client.WithWatch, error) {
	catalog, err := c.looseCatalog()
	if err != nil {
		return nil, nil, err
	}
	kube, err := c.client()
	return catalog, kube, err
}

func (c Commands) scope() string {
	if c.AllNamespaces {
		return ""
	}
	return c.Namespace
}

func (c Commands) access() (clouds.Access, error) {
	kube, err := c.client()
	return clouds.Access{
		Client: kube, Kubernetes: c.Kubernetes, Namespace: c.ControllerNamespace, TakeOver: c.TakeOver,
	}, err
}

// client returns an uncached client, so every read goes to the API server.
func (c Commands) client() (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	if err := cmp.Or(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return client.NewWithWatch(c.Kubernetes, client.Options{Scheme: scheme})
}
