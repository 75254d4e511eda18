package scenarios

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The scenarios use these options in almost every line.
type option = build.ServiceOption

var local, class, annotated, without = build.Local, build.Class, build.Annotated, build.Without

func toClusterIP(svc *corev1.Service) {
	svc.Spec = corev1.ServiceSpec{
		Selector: svc.Spec.Selector, ClusterIP: svc.Spec.ClusterIP, Ports: []corev1.ServicePort{{Port: 80}},
	}
}

// service creates a LoadBalancer Service on port 80 for the test's Pods.
func (f *fixture) service(name string, options ...option) *corev1.Service {
	f.t.Helper()
	namedPort := func(svc *corev1.Service) {
		svc.Spec.Ports = []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(8080)}}
	}
	svc := build.Service(f.ns, name, append([]option{namedPort}, options...)...)
	f.create(svc)
	return svc
}

// pod starts a Pod on a node.
func (f *fixture) pod(node string) *corev1.Pod {
	f.t.Helper()
	pod := build.Pod(f.ns, "", node)
	f.create(pod)
	return pod
}

// regional returns a Service's RegionalBalancer, by the end of its name.
func (f *fixture) regional(svc *corev1.Service, suffix string) (*v1alpha1.RegionalBalancer, error) {
	rb := &v1alpha1.RegionalBalancer{}
	return rb, f.Client.Get(f.ctx(),
		client.ObjectKey{Namespace: svc.Namespace, Name: svc.Name + "." + strings.ReplaceAll(suffix, "/", ".")}, rb)
}

func (f *fixture) mustRegional(svc *corev1.Service, suffix string) *v1alpha1.RegionalBalancer {
	f.t.Helper()
	rb, err := f.regional(svc, suffix)
	f.must(err)
	return rb
}

// setToken replaces an account's token until the test ends.
func (f *fixture) setToken(provider, token string) (restore func()) {
	secret := &corev1.Secret{ObjectMeta: build.Meta(sandbox.Namespace, provider)}
	var was []byte
	edit(f, secret, func(s *corev1.Secret) { was, s.Data["token"] = s.Data["token"], []byte(token) })
	restore = func() { edit(f, secret, func(s *corev1.Secret) { s.Data["token"] = was }) }
	f.t.Cleanup(restore)
	return restore
}
