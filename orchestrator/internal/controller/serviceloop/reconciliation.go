package serviceloop

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// pass is one run for one claimed Service.
type pass struct {
	*Loop
	decide.Decision
	svc      *corev1.Service
	settings *settings.Service
	world    decide.World
	pods     map[string]placement.Pods
	// hasCompanion is whether the bridge's Service exists, and bridged whether
	// the bridge is also switched on.
	hasCompanion, bridged bool
	// again is how soon to run again if nothing changes; zero is never.
	again time.Duration
}

func (l *Loop) serve(ctx context.Context, svc *corev1.Service, balancers []*v1alpha1.RegionalBalancer) (time.Duration, error) {
	endpoints, err := l.View.Slices(ctx, client.ObjectKeyFromObject(svc))
	if err != nil {
		return 0, err
	}
	p := &pass{Loop: l, svc: svc, settings: l.View.Catalog.Read(svc), world: l.View.World(), pods: endpoints.Pods()}
	p.Decision = p.world.Decide(p.settings, p.pods, balancers)
	if err := p.mark(ctx); err != nil {
		return 0, err
	}
	if err := p.apply(ctx); err != nil {
		return 0, err
	}
	p.keepBridge(ctx)
	if err := p.step(ctx); err != nil {
		return 0, err
	}
	if err := p.finishAdoption(ctx); err != nil {
		return 0, err
	}
	return p.again, p.report(ctx)
}

// mark gives the Service its finalizer and shows its name. Until it has the
// finalizer it gets no new balancer, and those that it has carry on.
func (p *pass) mark(ctx context.Context) error {
	key, was, name := client.ObjectKeyFromObject(p.svc), p.svc.Annotations[v1alpha1.HostnameAnnotation], p.settings.Hostname
	err := p.View.Try(key, "the finalizer and the name of Service "+key.String(), func() (err error) {
		p.svc, err = p.editService(ctx, p.svc, func(svc *corev1.Service) {
			controllerutil.AddFinalizer(svc, v1alpha1.Finalizer)
			if delete(svc.Annotations, v1alpha1.HostnameAnnotation); name != "" {
				metav1.SetMetaDataAnnotation(&svc.ObjectMeta, v1alpha1.HostnameAnnotation, name)
			}
		})
		return err
	})
	if err == nil && was != "" && was != name {
		p.Events.Eventf(p.svc, nil, corev1.EventTypeWarning, "NameChanged", "Reconcile", "the Service no longer has the name %s; its name is now %q", was, name)
	}
	if !controllerutil.ContainsFinalizer(p.svc, v1alpha1.Finalizer) {
		p.dropMissing()
	}
	return p.tolerate(regions.Region{}, err)
}

// tolerate turns a refused write into a problem of the Service, so that the
// rest goes ahead. It returns any other error.
func (p *pass) tolerate(region regions.Region, err error) error {
	problem, refused := cluster.Refusal(err)
	if !refused {
		return err
	}
	p.Problems = append(p.Problems, decide.Problem{Region: region, Problem: problem})
	return nil
}

func (p *pass) dropMissing() {
	p.Balancers = slices.DeleteFunc(p.Balancers, func(b decide.Desired) bool { return b.Existing == nil })
}

// apply writes the decision's specs, and leaves in it only the balancers that exist.
func (p *pass) apply(ctx context.Context) error {
	for i := range p.Balancers {
		b := &p.Balancers[i]
		shape := func(rb *v1alpha1.RegionalBalancer) {
			metav1.SetMetaDataLabel(&rb.ObjectMeta, v1alpha1.ServiceLabel, p.svc.Name)
			metav1.SetMetaDataLabel(&rb.ObjectMeta, v1alpha1.ClusterLabel, p.View.Catalog.Cluster)
			rb.OwnerReferences = ownedBy(p.svc)
			if rb.DeletionTimestamp == nil {
				controllerutil.AddFinalizer(rb, v1alpha1.Finalizer)
			}
			// What deletion goes by is settled once it has begun.
			if rb.Status.Phase != v1alpha1.Deleting {
				rb.Spec = *b.Spec.DeepCopy()
			}
		}
		var err error
		if b.Existing != nil {
			b.Existing, err = p.View.Edit(ctx, b.Existing, shape)
		} else {
			rb := &v1alpha1.RegionalBalancer{ObjectMeta: metav1.ObjectMeta{Namespace: p.svc.Namespace, Name: b.Name}}
			shape(rb)
			if err = p.View.Create(ctx, rb); err == nil {
				b.Existing = rb
			}
		}
		if err := p.tolerate(regionOf(b.Spec), err); err != nil {
			return err
		}
	}
	p.dropMissing()
	return nil
}

func (p *pass) soon(wait time.Duration) {
	if wait = max(wait, time.Millisecond); p.again == 0 || wait < p.again {
		p.again = wait
	}
}

// ownedBy does not block the owner's deletion: the finalizer does that.
func ownedBy(svc *corev1.Service) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: svc.Name, UID: svc.UID, Controller: new(true)}}
}

// editService changes a Service's metadata or spec, and returns the Service as it then is.
func (l *Loop) editService(ctx context.Context, svc *corev1.Service, edit func(*corev1.Service)) (*corev1.Service, error) {
	next := svc.DeepCopy()
	if edit(next); equality.Semantic.DeepEqual(svc, next) {
		return svc, nil
	}
	if err := l.View.Client.Patch(ctx, next, client.MergeFromWithOptions(svc, client.MergeFromWithOptimisticLock{})); err != nil {
		return svc, err
	}
	return next, nil
}

// editStatus changes a Service's status, and returns the result.
func (l *Loop) editStatus(ctx context.Context, svc *corev1.Service, edit func(*corev1.ServiceStatus)) (*corev1.Service, error) {
	next := svc.DeepCopy()
	if edit(&next.Status); equality.Semantic.DeepEqual(svc.Status, next.Status) {
		return svc, nil
	}
	key := client.ObjectKeyFromObject(svc)
	return next, l.View.Try(key, "the status of Service "+key.String(), func() error {
		return l.View.Client.Status().Patch(ctx, next, client.MergeFromWithOptions(svc, client.MergeFromWithOptimisticLock{}))
	})
}
