package lab

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// Node is a node of the model. Its name in Kubernetes and in the clouds begins
// with the lab's.
type Node struct {
	Name, Provider, Region string
	// Excluded carries the label that keeps it out of balancers, Tainted the
	// autoscaler's taint, and Unlabelled has lost its region's label.
	Excluded, Tainted, Unlabelled bool
}

// NodeName is a node's name outside the model.
func (l *Lab) NodeName(name string) string { return l.ClusterScoped(name).Name }

// SetNode adds a node and its server, or changes the node.
func (l *Lab) SetNode(ctx context.Context, n Node) error {
	l.Journal.Note("node %+v", n)
	_, exists := l.nodes[n.Name]
	l.nodes[n.Name] = n
	if !exists {
		return l.AddNodes(ctx, sandbox.Node{Name: n.Name, Provider: n.Provider, Region: n.Region, Edit: n.shape})
	}
	object := build.Node(l.NodeName(n.Name), nil)
	return l.Edit(ctx, object, func() { n.shape(object) })
}

func (n Node) shape(object *corev1.Node) {
	// The provider is left to be read from the providerID.
	delete(object.Labels, "cfke.io/provider")
	if delete(object.Labels, corev1.LabelTopologyRegion); !n.Unlabelled {
		object.Labels[corev1.LabelTopologyRegion] = n.Region
	}
	if delete(object.Labels, corev1.LabelNodeExcludeBalancers); n.Excluded {
		object.Labels[corev1.LabelNodeExcludeBalancers] = ""
	}
	if object.Spec.Taints = nil; n.Tainted {
		object.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
	}
}

// RemoveNode deletes a server and then its node. Its Pods are the caller's to remove.
func (l *Lab) RemoveNode(ctx context.Context, name string) error {
	l.Journal.Note("node %s goes", name)
	delete(l.nodes, name)
	l.Fleet.Remove(l.NodeName(name))
	return l.Client.Delete(ctx, build.Node(l.NodeName(name), nil))
}
