package plan

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAllocate(t *testing.T) {
	ports := []corev1.ServicePort{
		{Name: "tcp", Port: 53}, {Name: "udp", Port: 53}, {Name: "web", Port: 80},
		{Name: "own", Port: 443, NodePort: 30000},
	}
	before := &corev1.Service{
		Spec: corev1.ServiceSpec{
			Ports: []corev1.ServicePort{{Name: "web", Port: 81, NodePort: 31000}}, HealthCheckNodePort: 32000,
		},
	}
	for name, c := range map[string]struct {
		spec   corev1.ServiceSpec
		before *corev1.Service
		// The last element of want is the healthCheckNodePort.
		want []int32
	}{
		"new": {corev1.ServiceSpec{}, nil, []int32{30001, 30001, 30002, 30000, 0}},
		"Local": {corev1.ServiceSpec{ExternalTrafficPolicy: "Local"}, nil,
			[]int32{30001, 30001, 30002, 30000, 30003}},
		"no allocation": {corev1.ServiceSpec{ExternalTrafficPolicy: "Local", AllocateLoadBalancerNodePorts: new(false)},
			nil, []int32{0, 0, 0, 30000, 30001}},
		"an update": {corev1.ServiceSpec{ExternalTrafficPolicy: "Local"}, before,
			[]int32{30001, 30001, 31000, 30000, 32000}},
		"to Cluster": {corev1.ServiceSpec{}, before, []int32{30001, 30001, 31000, 30000, 0}},
	} {
		svc := &corev1.Service{Spec: c.spec}
		svc.Spec.Ports = slices.Clone(ports)
		allocate(svc, c.before)
		var got []int32
		for _, p := range svc.Spec.Ports {
			got = append(got, p.NodePort)
		}
		if got = append(got, svc.Spec.HealthCheckNodePort); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestInheritDropsOnlyWhatTheLastApplySet(t *testing.T) {
	now := metav1.ObjectMeta{Annotations: map[string]string{"edited": "new"}}
	inherit(&now, metav1.ObjectMeta{Annotations: map[string]string{
		"edited": "old", "removed": "x", "by-hand": "x",
		corev1.LastAppliedConfigAnnotation: `{"metadata": {"annotations": {"edited": "old", "removed": "x"}}}`,
	}})
	delete(now.Annotations, corev1.LastAppliedConfigAnnotation)
	if want := map[string]string{"edited": "new", "by-hand": "x"}; !maps.Equal(now.Annotations, want) {
		t.Errorf("got %v, want %v", now.Annotations, want)
	}
}
