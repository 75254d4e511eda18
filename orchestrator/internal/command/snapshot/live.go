package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster/lease"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	pageSize = 500
	// clockSlack allows for this machine's clock being ahead of the leader's.
	clockSlack = 15 * time.Second
)

// ErrNoCRDs means that the cluster does not know spanlb's types.
var ErrNoCRDs = errors.New("spanlb's CRDs are not installed in this cluster")

// The Load methods read straight from the API server. The namespace "" is all.

// LoadNodes adds the nodes.
func (s *Snapshot) LoadNodes(ctx context.Context, r client.Reader) error {
	return each[corev1.NodeList](ctx, r, "Nodes", "", func(n *corev1.Node) { s.Nodes[n.Name] = n })
}

// LoadAccounts adds the CloudAccounts.
func (s *Snapshot) LoadAccounts(ctx context.Context, r client.Reader) error {
	return each[v1alpha1.CloudAccountList](ctx, r, "CloudAccounts", "", func(a *v1alpha1.CloudAccount) {
		s.Accounts[a.Name] = a
	})
}

// LoadDrains adds the RegionDrains.
func (s *Snapshot) LoadDrains(ctx context.Context, r client.Reader) error {
	return each[v1alpha1.RegionDrainList](ctx, r, "RegionDrains", "", func(d *v1alpha1.RegionDrain) {
		s.Drains[d.Name] = d
	})
}

// LoadServices adds a namespace's Services.
func (s *Snapshot) LoadServices(ctx context.Context, r client.Reader, namespace string) error {
	return each[corev1.ServiceList](ctx, r, "Services", namespace, func(svc *corev1.Service) {
		s.Services[client.ObjectKeyFromObject(svc)] = svc
	})
}

// LoadBalancers adds a namespace's RegionalBalancers.
func (s *Snapshot) LoadBalancers(ctx context.Context, r client.Reader, namespace string) error {
	return each[v1alpha1.RegionalBalancerList](ctx, r, "RegionalBalancers", namespace,
		func(rb *v1alpha1.RegionalBalancer) {
			s.Balancers[cluster.ServiceOf(rb)] = append(s.Balancers[cluster.ServiceOf(rb)], rb)
		})
}

// LoadSlices adds a namespace's EndpointSlices.
func (s *Snapshot) LoadSlices(ctx context.Context, r client.Reader, namespace string) error {
	return each[discoveryv1.EndpointSliceList](ctx, r, "EndpointSlices", namespace, s.AddSlice)
}

// LoadPods adds a namespace's Pods.
func (s *Snapshot) LoadPods(ctx context.Context, r client.Reader, namespace string) error {
	return EachPod(ctx, r, namespace, func(p *corev1.Pod) { s.Pods[p.Namespace] = append(s.Pods[p.Namespace], p) })
}

// LoadInstall sets Install.
func (s *Snapshot) LoadInstall(ctx context.Context, r client.Reader) (err error) {
	s.Install, err = cluster.InstallOf(ctx, r)
	return err
}

// AddSlice adds an EndpointSlice to those of its Service.
func (s *Snapshot) AddSlice(slice *discoveryv1.EndpointSlice) {
	key := Key{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
	s.Slices[key] = append(s.Slices[key], *slice)
}

// EachPod visits a namespace's Pods, holding one page of them at a time.
func EachPod(ctx context.Context, r client.Reader, namespace string, visit func(*corev1.Pod)) error {
	return each[corev1.PodList](ctx, r, "Pods", namespace, visit)
}

// LoadHistories adds a namespace's ServiceHistories.
func (s *Snapshot) LoadHistories(ctx context.Context, r client.Reader, namespace string) error {
	return EachHistory(ctx, r, namespace, func(h *v1alpha1.ServiceHistory) {
		s.Histories[client.ObjectKeyFromObject(h)] = h
	})
}

// EachHistory visits a namespace's ServiceHistories, holding one page of them at a time.
func EachHistory(ctx context.Context, r client.Reader, namespace string, visit func(*v1alpha1.ServiceHistory)) error {
	return each[v1alpha1.ServiceHistoryList](ctx, r, "ServiceHistories", namespace, visit)
}

func each[L any, P interface {
	*L
	client.ObjectList
}, T runtime.Object](ctx context.Context, r client.Reader, kind, namespace string, visit func(T)) error {
	for next := ""; ; {
		page := P(new(L))
		err := r.List(ctx, page, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next))
		if meta.IsNoMatchError(err) {
			return ErrNoCRDs
		}
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error {
				visit(item.(T))
				return nil
			})
		}
		if err != nil {
			return fmt.Errorf("listing %s: %w", kind, err)
		}
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}

// Leadership is what the controller's lease shows.
type Leadership int

const (
	// NoLease means that no controller has run here with leader election.
	NoLease Leadership = iota
	// Lapsed means that the lease exists, but no controller holds it.
	Lapsed
	// Held means that a controller holds the lease.
	Held
)

// Leader reads the lease in the controller's namespace.
func Leader(ctx context.Context, r client.Reader, namespace string) (Leadership, error) {
	var object coordinationv1.Lease
	switch err := r.Get(ctx, Key{Namespace: namespace, Name: lease.Name}, &object); {
	case apierrors.IsNotFound(err):
		return NoLease, nil
	case err != nil:
		return NoLease, fmt.Errorf("reading the controller's lease: %w", err)
	}
	spec := object.Spec
	lasts := time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second + clockSlack
	if ptr.Deref(spec.HolderIdentity, "") == "" || spec.RenewTime == nil || time.Since(spec.RenewTime.Time) > lasts {
		return Lapsed, nil
	}
	return Held, nil
}

// WhyUnclaimed says why the controller leaves a Service alone, and how to change that.
func WhyUnclaimed(svc *corev1.Service) (cause, next string) {
	class, optIn := ptr.Deref(svc.Spec.LoadBalancerClass, ""), ""
	if settings.MigrationOf(svc).Possible {
		optIn = `; spanlb.dev/migrate: "true" moves this one alone`
	}
	switch handedTo := providers.HandedTo(svc.Annotations); {
	case svc.Spec.Type != corev1.ServiceTypeLoadBalancer:
		return "its type is " + string(svc.Spec.Type), "set type: LoadBalancer and loadBalancerClass: " + settings.Class
	case svc.Labels[v1alpha1.ServiceLabel] != "":
		return "it is a helper of the Service " + svc.Labels[v1alpha1.ServiceLabel], "look at that Service"
	case settings.MigrationOf(svc).HandBack != "":
		return "it was handed back", "to move it to spanlb again, remove spanlb.dev/hand-back"
	case class != "":
		return "its class is " + class,
			"create it with loadBalancerClass: " + settings.Class +
				", or run spanlb with --load-balancer-class=" + class + optIn
	case handedTo != "":
		return "its annotations hand it to the controller of class " + handedTo,
			"run spanlb with --load-balancer-class=" + handedTo + optIn
	}
	return "it has no class",
		"create it with loadBalancerClass: " + settings.Class + ", or run spanlb with --default-implementation" + optIn
}
