package settings

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Digest hashes the parts of a Service that v1alpha1.Decided depends on. The
// Service's generation would not do, as an edit of annotations does not raise it.
func Digest(svc *corev1.Service) string {
	annotations := maps.Clone(svc.Annotations)
	// spanlb writes this one itself.
	delete(annotations, v1alpha1.HostnameAnnotation)
	spec := &svc.Spec
	text := fmt.Appendf(nil, "%q %q %q %q", annotations, spec.ExternalTrafficPolicy, spec.Selector, spec.LoadBalancerIP)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:6])
}
