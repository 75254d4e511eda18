package serviceloop

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// afterFailure is the wait before the next try, as when the name is taken.
const afterFailure = 15 * time.Second

// keepBridge keeps the companion Service while the bridge is on or still in
// use. It must exist before it is needed, as kube-proxy takes a moment to
// serve it. A failure is only a warning.
func (p *pass) keepBridge(ctx context.Context) {
	key := client.ObjectKeyFromObject(p.svc)
	companion, err := p.View.Bridge(ctx, key)
	p.hasCompanion = companion != nil
	try := func(write func() error) error { return p.View.Try(key, "the bridge of Service "+key.String(), write) }
	inUse := slices.ContainsFunc(p.Balancers, func(b decide.Desired) bool {
		return b.Existing.Status.Bridged || !upToDate(b.Existing)
	})
	switch {
	case err != nil:
	case p.settings.Bridge && companion == nil:
		err = try(func() error { return p.createBridge(ctx) })
	case p.settings.Bridge:
		err = try(func() error {
			_, err := p.editService(ctx, companion, p.shapeBridge)
			return err
		})
		p.bridged = true
	case companion != nil && !inUse && len(p.settings.Faults) == 0:
		err = try(func() error { return p.deleteBridge(ctx, companion) })
	}
	switch {
	case apierrors.IsConflict(err):
		p.soon(afterConflict)
	case err != nil:
		p.Warnings = append(p.Warnings, decide.Problem{Problem: providers.Problemf("BridgeUnavailable", "the bridge's Service %s cannot be written: %v", decide.BridgeName(p.svc.Name), err)})
		p.soon(afterFailure)
	}
}

func (p *pass) createBridge(ctx context.Context) error {
	companion := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: p.svc.Namespace, Name: decide.BridgeName(p.svc.Name)}}
	p.shapeBridge(companion)
	err := p.View.Client.Create(ctx, companion)
	if apierrors.IsAlreadyExists(err) && p.View.Reader.Get(ctx, client.ObjectKeyFromObject(companion), companion) == nil &&
		companion.Labels[v1alpha1.ServiceLabel] == p.svc.Name {
		// The cache has not shown it yet.
		return nil
	}
	return err
}

func (p *pass) shapeBridge(companion *corev1.Service) {
	metav1.SetMetaDataLabel(&companion.ObjectMeta, v1alpha1.ServiceLabel, p.svc.Name)
	companion.OwnerReferences = ownedBy(p.svc)
	from, to := p.svc.Spec.DeepCopy(), &companion.Spec
	for i, port := range from.Ports {
		from.Ports[i].NodePort = 0
		if j := slices.IndexFunc(to.Ports, func(have corev1.ServicePort) bool { return have.Name == port.Name }); j >= 0 {
			from.Ports[i].NodePort = to.Ports[j].NodePort
		}
	}
	to.Type, to.ExternalTrafficPolicy = corev1.ServiceTypeNodePort, corev1.ServiceExternalTrafficPolicyCluster
	to.Selector, to.Ports, to.PublishNotReadyAddresses = from.Selector, from.Ports, from.PublishNotReadyAddresses
	to.SessionAffinity, to.SessionAffinityConfig = from.SessionAffinity, from.SessionAffinityConfig
	to.IPFamilies, to.IPFamilyPolicy = from.IPFamilies, from.IPFamilyPolicy
	if len(to.ClusterIPs) > len(to.IPFamilies) {
		to.ClusterIPs = to.ClusterIPs[:len(to.IPFamilies)]
	}
}

func (l *Loop) deleteBridge(ctx context.Context, companion *corev1.Service) error {
	return client.IgnoreNotFound(l.View.Client.Delete(ctx, companion.DeepCopy(), client.Preconditions{UID: &companion.UID}))
}
