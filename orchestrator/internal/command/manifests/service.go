package manifests

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
)

// service applies the API server's defaults and validation, except for the fields that the API server allocates.
func service(svc *corev1.Service) (adder, *invalid) {
	add := func(s *snapshot.Snapshot) { s.Services[keyOf(svc)] = svc }
	spec := &svc.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	bad := oneOf("spec.type", spec.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort,
		corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeExternalName)
	if spec.Type != corev1.ServiceTypeLoadBalancer {
		return add, bad
	}
	spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	bad = cmp.Or(
		oneOf("spec.externalTrafficPolicy", spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster,
			corev1.ServiceExternalTrafficPolicyLocal),
		oneOf("spec.sessionAffinity", spec.SessionAffinity, corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP),
		ports(spec.Ports),
	)
	for i, family := range spec.IPFamilies {
		bad = cmp.Or(bad,
			oneOf(fmt.Sprintf("spec.ipFamilies[%d]", i), family, corev1.IPv4Protocol, corev1.IPv6Protocol))
	}
	return add, bad
}

func ports(all []corev1.ServicePort) *invalid {
	if len(all) == 0 {
		return &invalid{"spec.ports", "a LoadBalancer Service needs at least one"}
	}
	seen := map[corev1.ServicePort]bool{}
	for i := range all {
		p, path := &all[i], fmt.Sprintf("spec.ports[%d]", i)
		p.Protocol = cmp.Or(p.Protocol, corev1.ProtocolTCP)
		if p.TargetPort.StrVal == "" {
			p.TargetPort = intstr.FromInt32(cmp.Or(p.TargetPort.IntVal, p.Port))
		}
		id := corev1.ServicePort{Protocol: p.Protocol, Port: p.Port}
		bad := oneOf(path+".protocol", p.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
		switch {
		case bad != nil:
			return bad
		case p.Port < 1 || p.Port > math.MaxUint16:
			return &invalid{path + ".port", "want a number from 1 to 65535"}
		case p.NodePort < 0 || p.NodePort > math.MaxUint16:
			return &invalid{path + ".nodePort", "want a number from 1 to 65535"}
		case seen[id]:
			return &invalid{path, fmt.Sprintf("%s port %d is there twice", p.Protocol, p.Port)}
		}
		seen[id] = true
	}
	return nil
}

func oneOf[T ~string](path string, value T, allowed ...T) *invalid {
	if slices.Contains(allowed, value) {
		return nil
	}
	choices := strings.Trim(strings.ReplaceAll(fmt.Sprint(allowed), " ", ", "), "[]")
	return &invalid{path, fmt.Sprintf("bad value %.60q; want one of %s", value, choices)}
}
