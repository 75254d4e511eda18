// Package build makes the Kubernetes objects that tests need. It creates nothing
// in a cluster.
package build

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Meta names an object. The namespace is empty for a cluster-scoped one.
func Meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// MergePatch is a JSON merge patch.
func MergePatch(json string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(json)) }

// Namespace is an empty namespace.
func Namespace(name string) *corev1.Namespace { return &corev1.Namespace{ObjectMeta: Meta("", name)} }

// Node has only a name and labels. The sandbox's AddNodes also makes a server for it.
func Node(name string, labels map[string]string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
}

// Pod is bound to a node, and is selected by a [Service]. An empty name is generated.
func Pod(namespace, name, node string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: Meta(namespace, name),
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "web", Image: "web"}}},
	}
	pod.GenerateName, pod.Labels = "web-", map[string]string{"app": "web"}
	return pod
}

// ServiceOption changes a Service.
type ServiceOption = func(*corev1.Service)

// Service has the type LoadBalancer, port 80 and the selector app=web, unless options change them.
func Service(namespace, name string, options ...ServiceOption) *corev1.Service {
	svc := &corev1.Service{ObjectMeta: Meta(namespace, name), Spec: corev1.ServiceSpec{
		Type:     corev1.ServiceTypeLoadBalancer,
		Selector: map[string]string{"app": "web"},
		Ports:    []corev1.ServicePort{{Port: 80}},
	}}
	for _, option := range options {
		option(svc)
	}
	return svc
}

// ServiceRef has only a name, to get, patch or delete a Service by.
func ServiceRef(namespace, name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: Meta(namespace, name)}
}

// Local sets externalTrafficPolicy to Local.
func Local(svc *corev1.Service) {
	svc.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

// Class sets the loadBalancerClass.
func Class(name string) ServiceOption {
	return func(svc *corev1.Service) { svc.Spec.LoadBalancerClass = &name }
}

// Annotated sets an annotation.
func Annotated(key, value string) ServiceOption {
	return func(svc *corev1.Service) { metav1.SetMetaDataAnnotation(&svc.ObjectMeta, key, value) }
}

// Without removes an annotation.
func Without(key string) ServiceOption {
	return func(svc *corev1.Service) { delete(svc.Annotations, key) }
}

// App selects the Pods whose label app has this value.
func App(name string) ServiceOption {
	return func(svc *corev1.Service) { svc.Spec.Selector = map[string]string{"app": name} }
}

// Ports replaces the ports with ones that are named after their numbers.
func Ports(numbers ...int32) ServiceOption {
	return func(svc *corev1.Service) {
		svc.Spec.Ports = nil
		for _, n := range numbers {
			svc.Spec.Ports = append(svc.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", n), Port: n})
		}
	}
}

// SourceRanges sets loadBalancerSourceRanges.
func SourceRanges(ranges ...string) ServiceOption {
	return func(svc *corev1.Service) { svc.Spec.LoadBalancerSourceRanges = ranges }
}

// EndpointSlice stands in for a Service's Pods where no kubelet runs. It has the Service's name and ports.
func EndpointSlice(svc *corev1.Service, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: Meta(svc.Namespace, svc.Name), AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints,
	}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: svc.Name}
	for _, p := range svc.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Port})
	}
	return slice
}

// PodState is what an endpoint's conditions say of its Pod.
type PodState string

// The states of a Pod. A terminating one still serves.
const (
	Starting    PodState = "starting"
	Ready       PodState = "ready"
	Terminating PodState = "terminating"
)

// Endpoint is a Pod on a node. Each n gives another address.
func Endpoint(n int, node string, state PodState) discoveryv1.Endpoint {
	conditions := discoveryv1.EndpointConditions{
		Ready: new(state == Ready), Serving: new(state != Starting), Terminating: new(state == Terminating),
	}
	return discoveryv1.Endpoint{Addresses: []string{PodAddress(n)}, NodeName: &node, Conditions: conditions}
}

// PodAddress is the address of the nth [Endpoint].
func PodAddress(n int) string { return fmt.Sprintf("10.244.%d.%d", byte(n/250), n%250+1) }
