package machines

import (
	"cmp"
	"net/netip"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/e2e/internal/programs"
	"github.com/spanlb/spanlb/regions"
)

// KeepAddressesAnnotation on a Node, with the value "true", keeps it from
// being given the addresses that it lacks.
const KeepAddressesAnnotation = "sandbox.spanlb.dev/keep-addresses"

// AddKubeletLabels adds the labels that a kubelet gives its node, and reports
// whether any was missing.
func AddKubeletLabels(node *corev1.Node) (added bool) {
	for key, value := range map[string]string{
		corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH,
	} {
		if _, ok := node.Labels[key]; !ok && len(validation.IsValidLabelValue(value)) == 0 {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
			added = true
		}
	}
	return added
}

// Complete fills in the missing parts of a node's status, and reports whether there were any. It
// keeps existing values, even a Ready condition that is False.
func (f *Fleet) Complete(node *corev1.Node) bool {
	s := &node.Status
	before := s.DeepCopy()
	f.addAddresses(node)
	if len(s.Capacity) == 0 {
		s.Capacity = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("256Gi"),
			corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("250"),
		}
	}
	if len(s.Allocatable) == 0 {
		s.Allocatable = s.Capacity.DeepCopy()
	}
	s.NodeInfo.KubeletVersion = cmp.Or(s.NodeInfo.KubeletVersion, "v"+programs.KubernetesVersion+"-sandbox")
	if !slices.ContainsFunc(s.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }) {
		s.Conditions = append(s.Conditions, corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
			Message:           "the sandbox stands in for the kubelet",
			LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		})
	}
	return !equality.Semantic.DeepEqual(before, s)
}

func (f *Fleet) addAddresses(node *corev1.Node) {
	read := regions.NodeOf(node)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range slices.Concat(read.InternalIPs, read.ExternalIPs) {
		f.addresses.taken[a] = true
	}
	if node.Annotations[KeepAddressesAnnotation] == "true" {
		return
	}
	ensure := func(kind corev1.NodeAddressType, have []netip.Addr, from pool) {
		if slices.ContainsFunc(have, from.contains) {
			return
		}
		if a := f.addresses.take(from); a.IsValid() {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: kind, Address: a.String()})
		}
	}
	ensure(corev1.NodeInternalIP, read.InternalIPs, privateRange(read.Region.Provider))
	if f.clouds[read.Region.Provider] != nil {
		ensure(corev1.NodeExternalIP, read.ExternalIPs, publicIPv4)
		ensure(corev1.NodeExternalIP, read.ExternalIPs, publicIPv6)
	}
}
