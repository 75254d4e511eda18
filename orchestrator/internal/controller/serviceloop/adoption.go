package serviceloop

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func wasPublished(b decide.Desired) bool { return b.Existing.Status.PublishedAt != nil }

// adopting reports whether a region in which the Service adopts has yet to be published.
func (p *pass) adopting() bool {
	return slices.ContainsFunc(p.Wanted, func(region regions.Region) bool {
		asked, _ := p.settings.For(region, false)
		return len(asked.Adopt) > 0 && !p.everPublished(region)
	})
}

func (p *pass) everPublished(region regions.Region) bool {
	return slices.ContainsFunc(p.Balancers, func(b decide.Desired) bool { return regionOf(b.Spec) == region && wasPublished(b) })
}

// inherited returns what a former controller wrote in the status and must stay
// there: all of it until spanlb has an address of its own, and then whatever
// is not spanlb's until every adopted balancer is published.
func (p *pass) inherited() []corev1.LoadBalancerIngress {
	present := slices.Clone(p.svc.Status.LoadBalancer.Ingress)
	if !slices.ContainsFunc(p.Balancers, wasPublished) {
		return present
	}
	if !p.adopting() {
		return nil
	}
	return slices.DeleteFunc(present, func(entry corev1.LoadBalancerIngress) bool {
		return slices.ContainsFunc(p.Balancers, func(b decide.Desired) bool { return wasPublished(b) && p.isOf(entry, b) })
	})
}

// wroteIngress reports whether the addresses in the status were last changed by
// the writer of spanlb's conditions. The cache has no managed fields.
func wroteIngress(live *corev1.Service) bool {
	return slices.ContainsFunc(live.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		fields := m.FieldsV1.GetRawString()
		return strings.Contains(fields, "f:ingress") && strings.Contains(fields, v1alpha1.ServiceReady)
	})
}

func (p *pass) isOf(entry corev1.LoadBalancerIngress, b decide.Desired) bool {
	status := b.Existing.Status
	for _, a := range status.Addresses {
		if a.IP == entry.IP {
			return true
		}
	}
	return entry.Hostname != "" && slices.Contains([]string{status.Hostname, p.statusHostname(b.Existing), p.settings.Hostname}, entry.Hostname)
}

func (p *pass) formerFinalizer() string {
	for _, name := range providers.FormerFinalizers() {
		if slices.Contains(p.svc.Finalizers, name) {
			return name
		}
	}
	return ""
}

// finishAdoption takes the former controller's finalizer off, which nothing
// else would, once its balancers are spanlb's. It does so once for each
// Service in a process, so that a controller that is still running and puts
// it back starts no fight.
func (p *pass) finishAdoption(ctx context.Context) error {
	adopted := func(b decide.Desired) bool { return wasPublished(b) && len(b.Spec.Settings.Adopt) > 0 }
	if p.formerFinalizer() == "" || !slices.ContainsFunc(p.Balancers, adopted) || p.adopting() {
		return nil
	}
	key := client.ObjectKeyFromObject(p.svc)
	if uid, _ := p.adopted.Load(key); uid == p.svc.UID {
		return nil
	}
	return p.tolerate(regions.Region{}, p.View.Try(key, "the removal of a finalizer from Service "+key.String(), func() (err error) {
		p.svc, err = p.editService(ctx, p.svc, func(svc *corev1.Service) {
			svc.Finalizers = slices.DeleteFunc(svc.Finalizers, func(name string) bool { return slices.Contains(providers.FormerFinalizers(), name) })
		})
		if err == nil {
			p.adopted.Store(key, p.svc.UID)
		}
		return err
	}))
}

func (p *pass) formerController() []decide.Problem {
	name := p.formerFinalizer()
	if name == "" || p.adopting() {
		return nil
	}
	return []decide.Problem{{Problem: providers.Problemf("FormerController",
		"another controller's finalizer %s is on the Service, so its balancer may still exist and be billed; stop that controller, then adopt the balancer with spanlb.dev/adopt, or delete it and remove the finalizer", name)}}
}
