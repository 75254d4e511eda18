// Package v1alpha1 holds spanlb's API types: CloudAccount, BalancerPolicy,
// RegionalBalancer, RegionDrain and ServiceHistory.
//
// +kubebuilder:object:generate=true
// +groupName=spanlb.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "spanlb.dev", Version: "v1alpha1"}

// AddToScheme registers the types and their lists.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &CloudAccount{}, &CloudAccountList{}, &RegionalBalancer{}, &RegionalBalancerList{},
		&RegionDrain{}, &RegionDrainList{}, &BalancerPolicy{}, &BalancerPolicyList{},
		&ServiceHistory{}, &ServiceHistoryList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}

// Names that spanlb writes on Kubernetes objects.
const (
	// Finalizer blocks the deletion of a Service, a RegionalBalancer or a CloudAccount
	// until nothing in a cloud depends on it.
	Finalizer = "spanlb.dev/cleanup"
	// ServiceLabel names the Service that a RegionalBalancer or a helper
	// Service belongs to. A Service that carries it is never claimed.
	ServiceLabel = "spanlb.dev/service"
	// ClusterLabel holds the cluster id under which an object was made.
	ClusterLabel = "spanlb.dev/cluster"
	// HostnameAnnotation shows a Service's stable name.
	HostnameAnnotation = "spanlb.dev/hostname"
)

// Conditions on a claimed Service.
const (
	// ServiceReady is true when every wanted region is published, healthy and up to date
	// with the Service.
	ServiceReady = "spanlb.dev/Ready"
	// ServiceServing is true when at least one region is published and healthy.
	ServiceServing = "spanlb.dev/Serving"
	// ServiceWarning is true while something that does not stop a region needs
	// attention, such as a skipped node or an unknown annotation.
	ServiceWarning = "spanlb.dev/Warning"
)

// Conditions on spanlb's own types.
const (
	// ConditionReady is true on a CloudAccount whose credentials work, and on a
	// RegionalBalancer whose cloud balancer matches its spec.
	ConditionReady = "Ready"
)
