//go:build e2e

package install

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The Pods move between two sides. Each side has one region of every provider.
var sides = map[string][]string{
	"a": {"aws/eu-west-1", "hetzner/nbg1", "linode/us-east", "metallb/ams", "static/lon"},
	"b": {"aws/us-west-2", "hetzner/fsn1", "linode/us-sea", "metallb/ber", "static/par"},
}

func nodesOfBothSides() (nodes []sandbox.Node) {
	for _, side := range []string{"a", "b"} {
		for _, name := range sides[side] {
			provider, region, _ := strings.Cut(name, "/")
			nodes = append(nodes,
				sandbox.Node{Name: region, Provider: provider, Region: region, Labels: map[string]string{"side": side}})
		}
	}
	return nodes
}

const workload = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {side: %s}
      containers: [{name: web, image: web}]
`

var webService = build.ServiceYAML("", "web",
	"loadBalancerClass: spanlb.dev/global, externalTrafficPolicy: Local, ports: [{port: 80}]",
	`spanlb.dev/bridge: "true"`)

// serveFrom puts the Pods on one side, and waits for the balancers and the name to follow.
func (c *cluster) serveFrom(ctx context.Context, side string, dns *sandbox.Controller) error {
	if err := c.Apply(ctx, fmt.Sprintf(workload, side)+webService); err != nil {
		return err
	}
	return c.await(ctx, func() error {
		addresses, err := c.served(ctx, "default", "web", sides[side]...)
		if err != nil {
			return err
		}
		answer, err := dns.Lookup(ctx, sandbox.Hostname("default", "web"))
		if err == nil && !slices.Equal(answer.Addresses(), addresses) {
			err = fmt.Errorf("DNS answers %v, want %v", answer.Addresses(), addresses)
		}
		return err
	})
}

// served returns a Service's addresses if it is ready in exactly these regions,
// and a request through each of its cloud balancers is answered.
func (c *cluster) served(
	ctx context.Context, namespace, name string, regions ...string,
) (addresses []netip.Addr, _ error) {
	if _, err := c.ReadyService(ctx, namespace, name); err != nil {
		return nil, err
	}
	var balancers v1alpha1.RegionalBalancerList
	if err := c.Client.List(ctx, &balancers, client.InNamespace(namespace),
		client.MatchingLabels{v1alpha1.ServiceLabel: name}); err != nil {
		return nil, err
	}
	var have []string
	for _, b := range balancers.Items {
		have = append(have, b.Spec.Provider+"/"+b.Spec.Region)
		if b.Status.Phase != v1alpha1.Published {
			return nil, fmt.Errorf("%s is %s", b.Name, b.Status.Phase)
		}
		if err := c.answers(ctx, b); err != nil {
			return nil, err
		}
		for _, a := range b.Status.Addresses {
			addresses = append(addresses, netip.MustParseAddr(a.IP))
		}
	}
	if slices.Sort(have); !slices.Equal(have, regions) {
		return nil, fmt.Errorf("%s has balancers in %v, want %v", name, have, regions)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses, nil
}

// answers sends a request through a balancer. It skips those that serve no plain HTTP: the
// on-premises stand-ins, and TLS ports.
func (c *cluster) answers(ctx context.Context, b v1alpha1.RegionalBalancer) error {
	port := b.Spec.Settings.Ports[0]
	if b.Spec.Provider == "metallb" || b.Spec.Provider == "static" || port.TerminateTLS {
		return nil
	}
	_, err := c.Get(ctx, netip.MustParseAddr(b.Status.Addresses[0].IP), uint16(port.Port))
	return err
}

// deleteServices deletes Services in the default namespace, which must be the
// last ones, and waits until nothing is left of their balancers.
func (c *cluster) deleteServices(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := c.Client.Delete(ctx, build.ServiceRef("default", name)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return c.await(ctx, func() error {
		var services corev1.ServiceList
		if err := c.Client.List(ctx, &services, client.InNamespace("default")); err != nil {
			return err
		}
		for _, svc := range services.Items {
			if svc.Name != "kubernetes" {
				return fmt.Errorf("the Service %s is still there: %v", svc.Name, svc.Status.Conditions)
			}
		}
		left := c.Balancers()
		return wait.That(len(left) == 0, "the clouds still have %v", idsOf(left))
	})
}

func idsOf(balancers []sim.Balancer) (ids []string) {
	for _, b := range balancers {
		ids = append(ids, b.Provider+"/"+b.ID)
	}
	slices.Sort(ids)
	return ids
}
