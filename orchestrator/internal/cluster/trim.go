package cluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
)

// CacheOptions keeps in memory only what spanlb reads, and watches Secrets in
// its own namespace alone.
func CacheOptions(catalog *settings.Catalog, namespace string, pods PodWatch) cache.Options {
	keep := []string{"spanlb.dev/instance-id"}
	for _, cloud := range catalog.Clouds {
		keep = append(keep, cloud.NodeAnnotations...)
	}
	options := cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:             {Namespaces: map[string]cache.Config{namespace: {}}},
			&corev1.Node{}:               {Transform: transform(func(n *corev1.Node) { trimNode(n, keep) })},
			&discoveryv1.EndpointSlice{}: {Transform: transform(trimSlice)},
		},
	}
	if pods.on() {
		options.ByObject[&corev1.Pod{}] = pods.cacheOptions()
	}
	return options
}

func transform[T any](trim func(*T)) func(any) (any, error) {
	return func(object any) (any, error) {
		if typed, ok := object.(*T); ok {
			trim(typed)
		}
		return object, nil
	}
}

func trimNode(n *corev1.Node, annotations []string) {
	n.ManagedFields = nil
	maps.DeleteFunc(n.Annotations, func(key, _ string) bool { return !slices.Contains(annotations, key) })
	if len(n.Annotations) == 0 {
		n.Annotations = nil
	}
	n.Spec = corev1.NodeSpec{ProviderID: n.Spec.ProviderID, Taints: n.Spec.Taints, Unschedulable: n.Spec.Unschedulable}
	var ready []corev1.NodeCondition
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady {
			ready = append(ready, corev1.NodeCondition{Type: c.Type, Status: c.Status})
		}
	}
	n.Status = corev1.NodeStatus{Addresses: n.Status.Addresses, Conditions: ready}
}

func trimSlice(s *discoveryv1.EndpointSlice) {
	s.ObjectMeta = metav1.ObjectMeta{
		Namespace: s.Namespace, Name: s.Name, UID: s.UID, ResourceVersion: s.ResourceVersion,
		Labels: map[string]string{discoveryv1.LabelServiceName: s.Labels[discoveryv1.LabelServiceName]},
	}
	s.Endpoints = slices.Clone(s.Endpoints) // Decoding leaves up to half of it unused.
	for i, e := range s.Endpoints {
		s.Endpoints[i] = discoveryv1.Endpoint{Addresses: e.Addresses, Conditions: e.Conditions, NodeName: e.NodeName}
	}
}
