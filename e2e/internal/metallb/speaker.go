package metallb

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type advertisement struct {
	Spec struct {
		Pools         []string               `json:"ipAddressPools"`
		NodeSelectors []metav1.LabelSelector `json:"nodeSelectors"`
	} `json:"spec"`
}

func (a advertisement) covers(pool string, node corev1.Node) bool {
	selects := func(s metav1.LabelSelector) bool {
		selector, err := metav1.LabelSelectorAsSelector(&s)
		return err == nil && selector.Matches(labels.Set(node.Labels))
	}
	return (len(a.Spec.Pools) == 0 || slices.Contains(a.Spec.Pools, pool)) &&
		(len(a.Spec.NodeSelectors) == 0 || slices.ContainsFunc(a.Spec.NodeSelectors, selects))
}

func (s *standIn) announce(ctx context.Context, services []*corev1.Service) error {
	for _, protocol := range []Protocol{L2, BGP} {
		kind := "Service" + string(protocol) + "Status"
		missing := map[string]*unstructured.Unstructured{}
		for _, svc := range services {
			nodes, err := s.announcers(ctx, svc, protocol)
			if err != nil {
				return err
			}
			for _, node := range nodes {
				status := statusOf(kind, svc, node)
				missing[status.GetName()] = status
			}
		}
		present, err := read[metav1.PartialObjectMetadata](ctx, s.view, kind)
		if err != nil {
			return err
		}
		for _, status := range present {
			if missing[status.Name] == nil {
				s.writes.Go(func() error { return s.writer.Delete(ctx, &status) })
			}
			delete(missing, status.Name)
		}
		for _, status := range missing {
			s.writes.Go(func() error { return s.writer.Create(ctx, status) })
		}
	}
	return nil
}

func statusOf(kind string, svc *corev1.Service, node string) *unstructured.Unstructured {
	status := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apiVersion, "kind": kind,
		"status": map[string]any{"node": node, "serviceName": svc.Name, "serviceNamespace": svc.Namespace},
	}}
	status.SetNamespace(Namespace)
	status.SetName(fmt.Sprintf("status-%.8x", sha256.Sum256([]byte(svc.Namespace+"/"+svc.Name+"/"+node))))
	status.SetLabels(map[string]string{
		"metallb.io/node": node, "metallb.io/service-name": svc.Name, "metallb.io/service-namespace": svc.Namespace,
	})
	return status
}

// announcers follows the speakers' rules, but elects the first node by name for L2.
func (s *standIn) announcers(ctx context.Context, svc *corev1.Service, protocol Protocol) (names []string, _ error) {
	l := s.allocations[string(svc.UID)]
	switch {
	case len(l.addresses) == 0, s.Announcers != nil && protocol == L2:
		return nil, nil
	case s.Announcers != nil:
		return s.Announcers(svc), nil
	}
	var nodes corev1.NodeList
	advertisements, err := read[advertisement](ctx, s.view, string(protocol)+"Advertisement")
	if err = errors.Join(err, s.view.List(ctx, &nodes)); err != nil {
		return nil, err
	}
	serving, err := s.servingNodes(ctx, svc)
	if len(serving) == 0 {
		return nil, err
	}
	for _, node := range nodes.Items {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		reaches := svc.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || serving[node.Name]
		if !excluded && reaches &&
			slices.ContainsFunc(advertisements, func(a advertisement) bool { return a.covers(l.pool, node) }) {
			names = append(names, node.Name)
		}
	}
	if slices.Sort(names); protocol == L2 {
		names = names[:min(len(names), 1)]
	}
	return names, nil
}

func (s *standIn) servingNodes(ctx context.Context, svc *corev1.Service) (map[string]bool, error) {
	var all discoveryv1.EndpointSliceList
	err := s.view.List(ctx, &all, client.InNamespace(svc.Namespace),
		client.MatchingLabels{discoveryv1.LabelServiceName: svc.Name})
	nodes := map[string]bool{}
	for _, slice := range all.Items {
		for _, e := range slice.Endpoints {
			if ptr.Deref(e.Conditions.Ready, true) || ptr.Deref(e.Conditions.Serving, false) {
				nodes[ptr.Deref(e.NodeName, "")] = true
			}
		}
	}
	return nodes, err
}
