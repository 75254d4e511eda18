package metallb_test

import (
	"context"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/metallb"
	"github.com/spanlb/spanlb/regions"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.Test(t, harness,
		// The MetalLB driver adopts nothing, and deleting a child Service releases no reserved address.
		"adoption/takes-over", "adoption/other-region", "adoption/two-candidates", "addresses/hold",
		// These need a cloud simulator. TestFaults covers the API server's faults.
		"faults")
}

func harness(t *testing.T) conformance.Harness {
	f := newFixture(t)
	services := cluster.Clientset.CoreV1().Services(f.name)
	name := func(id string) string { return strings.TrimPrefix(id, f.name+"/") }
	patch := func(body string) func(string) error {
		return func(id string) error {
			return cluster.Client.Patch(t.Context(), build.ServiceRef(f.name, name(id)), build.MergePatch(body))
		}
	}
	return conformance.Harness{
		Provider: metallb.New(), Account: f.account, Direct: true, Patience: time.Minute,
		MaxWait: 100 * time.Millisecond,
		Region:  "ams", Nodes: f.nodes, OtherRegion: "fra", OtherNodes: []*regions.Node{{Name: f.name + "-fra"}},
		Prepare: func(spec *providers.Spec) { spec.Owner.Namespace = f.name },
		Inspect: f.inspect,
		SetHealthy: func(node string, healthy bool) {
			if healthy {
				silent.Delete(node)
			} else {
				silent.Store(node, true)
			}
		},
		Foreign: func(name string) (string, error) {
			return f.name + "/" + name, cluster.Apply(t.Context(),
				build.YAML("v1", "Service", name, "namespace: "+f.name, "spec: {ports: [{port: 80}]}"))
		},
		Destroy: func(id string) error { return services.Delete(t.Context(), name(id), metav1.DeleteOptions{}) },
		Drifts: map[string]func(string) error{
			"ports":    patch(`{"spec":{"ports":[{"name":"other","port":81}]}}`),
			"selector": patch(`{"spec":{"selector":{"app":"other"}}}`),
			"policy":   patch(`{"spec":{"externalTrafficPolicy":"Local"}}`),
			"type":     patch(`{"spec":{"type":"ClusterIP"}}`),
			"pool":     patch(`{"metadata":{"annotations":{"metallb.io/address-pool":"other"}}}`),
			"label":    patch(`{"metadata":{"labels":{"spanlb.dev/service":null}}}`),
		},
		Reserve: func() ([]string, error) { return []string{f.ip(105).String()}, nil },
	}
}

func (f *fixture) inspect(ctx context.Context) (all []conformance.Seen, _ error) {
	list, err := cluster.Clientset.CoreV1().Services(f.name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, svc := range list.Items {
		seen := conformance.Seen{
			ID: f.name + "/" + svc.Name, Targets: nodesOf(&svc), Healthy: announcers(&svc), Ports: map[int32]int32{},
		}
		for _, p := range svc.Spec.Ports {
			seen.Ports[p.Port] = p.NodePort
		}
		all = append(all, seen)
	}
	return all, nil
}
