//go:build e2e

package install

// Stand-ins for Traefik's chart, Envoy Gateway and Istio. Each makes the Service and Deployment that its program
// would make of a recipe. The field names are those programs', and a field that is not listed here is an error.

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

type proxy struct {
	service    corev1.Service
	deployment appsv1.Deployment
	// readsHeader is whether the Pods expect PROXY protocol on every port.
	readsHeader bool
}

func newProxy(namespace, name, container string, selector map[string]string, ports []corev1.ServicePort) (p proxy) {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	p.service = corev1.Service{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: meta,
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: selector, Ports: ports},
	}
	p.deployment.TypeMeta, p.deployment.ObjectMeta = metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, meta
	p.deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: selector}
	p.deployment.Spec.Template.Labels = maps.Clone(selector)
	p.deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: container, Image: container}}
	return p
}

func (p proxy) manifests(t *testing.T) string {
	t.Helper()
	service, err := yaml.Marshal(p.service)
	must.OK(t, err)
	deployment, err := yaml.Marshal(p.deployment)
	must.OK(t, err)
	return string(service) + "---\n" + string(deployment)
}

func traefik(t *testing.T, recipe string) proxy {
	p := newProxy("ingress", "traefik", "traefik", map[string]string{"app.kubernetes.io/name": "traefik"},
		[]corev1.ServicePort{{Name: "web", Port: 80}, {Name: "websecure", Port: 443}})
	var values struct {
		Service struct {
			Annotations map[string]string
			Spec        corev1.ServiceSpec
		}
		Deployment struct {
			Replicas  *int32
			PodLabels map[string]string
			Lifecycle *corev1.Lifecycle
		}
		TopologySpreadConstraints []corev1.TopologySpreadConstraint
		Ports                     map[string]struct{ ProxyProtocol struct{ TrustedIPs []string } }
	}
	values.Service.Spec = p.service.Spec
	must.OK(t, yaml.UnmarshalStrict([]byte(recipe), &values))
	p.service.Annotations, p.service.Spec = values.Service.Annotations, values.Service.Spec
	p.deployment.Spec.Replicas = values.Deployment.Replicas
	pod := &p.deployment.Spec.Template
	maps.Copy(pod.Labels, values.Deployment.PodLabels)
	pod.Spec.Containers[0].Lifecycle = values.Deployment.Lifecycle
	pod.Spec.TopologySpreadConstraints = values.TopologySpreadConstraints
	p.readsHeader = !slices.ContainsFunc(p.service.Spec.Ports, func(port corev1.ServicePort) bool {
		return len(values.Ports[port.Name].ProxyProtocol.TrustedIPs) == 0
	})
	return p
}

func envoyGateway(t *testing.T, recipe string) proxy {
	all := objects(t, recipe)
	gateway, parameters, ports := gatewayOf(t, all)
	config := field[struct {
		EnvoyService struct {
			Name                  string
			Annotations           map[string]string
			LoadBalancerClass     *string
			ExternalTrafficPolicy corev1.ServiceExternalTrafficPolicy
		}
		EnvoyDeployment struct {
			Replicas *int32
			Strategy appsv1.DeploymentStrategy
			Pod      struct {
				Labels                    map[string]string
				TopologySpreadConstraints []corev1.TopologySpreadConstraint
			}
		}
	}](t, parameters, "spec.provider.kubernetes")
	service, deployment := config.EnvoyService, config.EnvoyDeployment
	p := newProxy("envoy-gateway-system", service.Name, "envoy",
		map[string]string{"gateway.envoyproxy.io/owning-gateway-name": gateway.GetName()}, ports)
	p.service.Annotations, p.service.Spec.LoadBalancerClass = service.Annotations, service.LoadBalancerClass
	p.service.Spec.ExternalTrafficPolicy = service.ExternalTrafficPolicy
	p.deployment.Spec.Replicas, p.deployment.Spec.Strategy = deployment.Replicas, deployment.Strategy
	maps.Copy(p.deployment.Spec.Template.Labels, deployment.Pod.Labels)
	p.deployment.Spec.Template.Spec.TopologySpreadConstraints = deployment.Pod.TopologySpreadConstraints
	if policy, ok := all["ClientTrafficPolicy/"+gateway.GetName()]; ok {
		target := field[[]struct{ Group, Kind, Name string }](t, policy, "spec.targetRefs")[0]
		p.readsHeader = target.Name == gateway.GetName() &&
			field[*struct{ Optional bool }](t, policy, "spec.proxyProtocol") != nil
	}
	return p
}

func istio(t *testing.T, recipe string) proxy {
	gateway, parameters, ports := gatewayOf(t, objects(t, recipe))
	p := newProxy(gateway.GetNamespace(), gateway.GetName()+"-istio", "istio-proxy",
		map[string]string{"gateway.networking.k8s.io/gateway-name": gateway.GetName()},
		slices.Insert(ports, 0, corev1.ServicePort{Name: "status-port", Port: 15021}))
	p.service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	patches := field[struct{ Service, Deployment string }](t, parameters, "data")
	p.service, p.deployment = patched(t, p.service, patches.Service), patched(t, p.deployment, patches.Deployment)
	var config struct {
		GatewayTopology struct{ ProxyProtocol *struct{} }
	}
	must.OK(t, yaml.UnmarshalStrict([]byte(p.deployment.Spec.Template.Annotations["proxy.istio.io/config"]), &config))
	p.readsHeader = config.GatewayTopology.ProxyProtocol != nil
	return p
}

// gatewayOf returns a recipe's Gateway, the object that its parametersRef names, and a port for each listener.
func gatewayOf(
	t *testing.T, all map[string]unstructured.Unstructured,
) (gateway, parameters unstructured.Unstructured, ports []corev1.ServicePort) {
	t.Helper()
	gateway = all["Gateway/public"]
	ref := field[struct{ Group, Kind, Name string }](t, gateway, "spec.infrastructure.parametersRef")
	parameters, ok := all[ref.Kind+"/"+ref.Name]
	if !ok || parameters.GetNamespace() != gateway.GetNamespace() || parameters.GroupVersionKind().Group != ref.Group {
		t.Fatalf("the Gateway's namespace has no %+v", ref)
	}
	for _, listener := range field[[]struct {
		Name, Protocol     string
		Port               int32
		TLS, AllowedRoutes json.RawMessage
	}](t, gateway, "spec.listeners") {
		ports = append(ports, corev1.ServicePort{Name: listener.Name, Port: listener.Port})
	}
	return gateway, parameters, ports
}

// field decodes the value at a dotted path.
func field[T any](t *testing.T, object unstructured.Unstructured, path string) (value T) {
	t.Helper()
	found, ok, err := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	if must.OK(t, err); !ok {
		t.Fatalf("%s %s has no %s", object.GetKind(), object.GetName(), path)
	}
	text, err := json.Marshal(found)
	must.OK(t, err)
	must.OK(t, yaml.UnmarshalStrict(text, &value))
	return value
}

// patched applies a strategic merge patch.
func patched[T any](t *testing.T, object T, patch string) (result T) {
	t.Helper()
	before, err := json.Marshal(object)
	must.OK(t, err)
	changes, err := yaml.YAMLToJSON([]byte(patch))
	must.OK(t, err)
	after, err := strategicpatch.StrategicMergePatch(before, changes, object)
	must.OK(t, err)
	must.OK(t, yaml.UnmarshalStrict(after, &result))
	return result
}
