package regions_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/regions"
)

type labels = map[string]string

func TestRegion(t *testing.T) {
	for _, tc := range []struct {
		providerID string
		labels     labels
		want       string
	}{
		{"hcloud://1", labels{corev1.LabelTopologyRegion: "NBG1"}, "hetzner/nbg1"},
		{"hrobot://1", labels{corev1.LabelFailureDomainBetaRegion: "fsn1"}, "hetzner/fsn1"},
		{"aws:///eu-west-1a/i-1", labels{corev1.LabelTopologyRegion: "new", corev1.LabelFailureDomainBetaRegion: "old"},
			"aws/new"},
		{"linode://1", labels{
			"cfke.io/provider": "Hetzner", "spanlb.dev/region": "own", corev1.LabelTopologyRegion: "theirs",
		}, "hetzner/own"},
		{"k3s://a", labels{"spanlb.dev/provider": "linode", "cfke.io/provider": "aws"}, "linode/"},
		{"rke2://a", labels{corev1.LabelTopologyRegion: "nbg1"}, "/nbg1"},
		{"i-123", nil, "/"},
	} {
		n := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: tc.labels}, Spec: corev1.NodeSpec{ProviderID: tc.providerID},
		}
		if got := regions.NodeOf(n).Region.String(); got != tc.want {
			t.Errorf("%s with %v is in %q; want %q", tc.providerID, tc.labels, got, tc.want)
		}
	}
}

func TestEligible(t *testing.T) {
	excluded := func(value string) corev1.Node {
		return corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels{corev1.LabelNodeExcludeBalancers: value}}}
	}
	tainted := func(key string) corev1.Node {
		return corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: key}}}}
	}
	for name, tc := range map[string]struct {
		node corev1.Node
		want bool
	}{
		"excluded":              {excluded(""), false},
		"excluded=false":        {excluded("false"), true},
		"autoscaler":            {tainted("ToBeDeletedByClusterAutoscaler"), false},
		"karpenter":             {tainted("karpenter.sh/disrupted"), false},
		"cordoned and NotReady": {tainted(corev1.TaintNodeNotReady), true},
		"being deleted": {corev1.Node{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}},
			false},
	} {
		if got := regions.NodeOf(&tc.node).Eligible(); got != tc.want {
			t.Errorf("%s: eligible is %t", name, got)
		}
	}
}

func TestKarpentersLabelCountsAsItsTaint(t *testing.T) {
	n := regions.NodeOf(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: labels{corev1.LabelNodeExcludeBalancers: "karpenter"}},
	})
	if n.Excluded || !n.Disrupted {
		t.Errorf("got %+v", n)
	}
}

func TestAddresses(t *testing.T) {
	n := regions.NodeOf(&corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: "::ffff:10.0.0.1"},
		{Type: corev1.NodeInternalIP, Address: "not one"},
		{Type: corev1.NodeExternalIP, Address: "2001:db8::1"},
		{Type: corev1.NodeHostName, Address: "192.0.2.1"},
	}}})
	if got, want := fmt.Sprint(n.InternalIPs, n.ExternalIPs), "[10.0.0.1] [2001:db8::1]"; got != want {
		t.Errorf("got %s; want %s", got, want)
	}
}
