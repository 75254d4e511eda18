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

// bridgeRetryDelay is the wait after a failed write of the companion, for example because
// its name is taken.
const bridgeRetryDelay = 15 * time.Second

// syncBridge creates, updates or deletes the companion Service, which exists while the
// bridge is on or still in use. It is created in advance, because kube-proxy takes a moment
// to serve it. A failure is only a warning.
func (r *reconciliation) syncBridge(ctx context.Context) {
	key := client.ObjectKeyFromObject(r.svc)
	companion, err := r.View.Bridge(ctx, key)
	r.hasCompanion = companion != nil
	try := func(write func() error) error { return r.View.Try(key, "the bridge of Service "+key.String(), write) }
	inUse := slices.ContainsFunc(r.Balancers, func(b decide.Desired) bool {
		return b.Existing.Status.Bridged || !upToDate(b.Existing)
	})
	switch {
	case err != nil:
	case r.settings.Bridge && companion == nil:
		err = try(func() error { return r.createBridge(ctx) })
	case r.settings.Bridge:
		err = try(func() error {
			_, err := r.editService(ctx, companion, r.mutateBridge)
			return err
		})
		r.bridged = true
	case companion != nil && !inUse && len(r.settings.Faults) == 0:
		err = try(func() error { return r.deleteBridge(ctx, companion) })
	}
	switch {
	case apierrors.IsConflict(err):
		r.requeueIn(conflictRetryDelay)
	case err != nil:
		problem := providers.Problemf("BridgeUnavailable",
			"the bridge's Service %s cannot be written: %v", decide.BridgeName(r.svc.Name), err)
		r.Warnings = append(r.Warnings, decide.Problem{Problem: problem})
		r.requeueIn(bridgeRetryDelay)
	}
}

func (r *reconciliation) createBridge(ctx context.Context) error {
	companion := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.svc.Namespace, Name: decide.BridgeName(r.svc.Name)},
	}
	r.mutateBridge(companion)
	err := r.View.Client.Create(ctx, companion)
	if apierrors.IsAlreadyExists(err) &&
		r.View.Reader.Get(ctx, client.ObjectKeyFromObject(companion), companion) == nil &&
		companion.Labels[v1alpha1.ServiceLabel] == r.svc.Name {
		// It is our companion, and the cache does not have it yet.
		return nil
	}
	return err
}

func (r *reconciliation) mutateBridge(companion *corev1.Service) {
	metav1.SetMetaDataLabel(&companion.ObjectMeta, v1alpha1.ServiceLabel, r.svc.Name)
	companion.OwnerReferences = ownedBy(r.svc)
	from, to := r.svc.Spec.DeepCopy(), &companion.Spec
	for i, port := range from.Ports {
		from.Ports[i].NodePort = 0
		sameName := func(have corev1.ServicePort) bool { return have.Name == port.Name }
		if j := slices.IndexFunc(to.Ports, sameName); j >= 0 {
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
	err := l.View.Client.Delete(ctx, companion.DeepCopy(), client.Preconditions{UID: &companion.UID})
	return client.IgnoreNotFound(err)
}
