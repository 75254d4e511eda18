// Package demo is a guided tour of spanlb on the sandbox. It checks everything
// that it shows against the simulators, and fails if it did not happen.
package demo

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
)

// Example is a Deployment with a Pod in each region of [Nodes], and its Service.
//
//go:embed example.yaml
var Example string

// The example's Service.
const (
	Namespace = metav1.NamespaceDefault
	Name      = "web"
	Port      = 80
)

// Nodes lie in six regions of five clouds.
func Nodes() []sandbox.Node {
	return []sandbox.Node{
		{Name: "nuremberg-1", Provider: "hetzner", Region: "nbg1"},
		{Name: "falkenstein-1", Provider: "hetzner", Region: "fsn1"},
		{Name: "newark-1", Provider: "linode", Region: "us-east"},
		{Name: "ireland-1", Provider: "aws", Region: "eu-west-1"},
		{Name: "iowa-1", Provider: "gcp", Region: "us-central1"},
		{Name: "tokyo-1", Provider: "azure", Region: "japaneast"},
	}
}

// Pin is the merge patch that moves the example's Pods to one region.
func Pin(region string) string {
	return fmt.Sprintf(`{"spec":{"template":{"spec":{"nodeSelector":{"topology.kubernetes.io/region":%q}}}}}`, region)
}

type tour struct {
	*sandbox.Sandbox
	out      io.Writer
	began    time.Time
	hostname string
	// shown is the last line printed for each RegionalBalancer.
	shown map[string]progress
}

// Run gives the tour on a sandbox that has [Nodes] and no workload.
func Run(ctx context.Context, s *sandbox.Sandbox, out io.Writer) error {
	t := &tour{Sandbox: s, out: out, shown: map[string]progress{}}
	nodes := Nodes()
	ui, err := s.StartUI(ctx, s.Kubeconfig)
	if err != nil {
		return err
	}
	t.heading("To watch in a browser, open %s", ui.URL)

	t.heading("A cluster with nodes in six regions of five clouds")
	for _, n := range nodes {
		t.line("%-16s %s", regionOf(n), n.Name)
	}

	t.heading("An ordinary Deployment, and a LoadBalancer Service with externalTrafficPolicy: Local")
	if err := s.Apply(ctx, Example); err != nil {
		return err
	}
	if err := t.show(ctx, nodes); err != nil {
		return err
	}

	pinned, hostname := nodes[0], t.hostname
	t.heading("Delete the Service")
	if err := t.showDelete(ctx); err != nil {
		return err
	}
	t.heading("Nothing is left in any cloud. Create it again")
	if err := s.Apply(ctx, Example); err != nil {
		return err
	}
	if _, err := t.follow(ctx, nodes); err != nil {
		return err
	}

	t.heading("Pin the Pods to %s", regionOf(pinned))
	moved := time.Now()
	deployment := &appsv1.Deployment{ObjectMeta: build.Meta(Namespace, Name)}
	if err := s.Client.Patch(ctx, deployment, build.MergePatch(Pin(pinned.Region))); err != nil {
		return err
	}
	if err := t.show(ctx, nodes[:1]); err != nil {
		return err
	}
	if t.hostname != hostname {
		return fmt.Errorf("the name changed from %s to %s", hostname, t.hostname)
	}
	t.heading("The name followed the Pods, and the other balancers are gone from their clouds.")
	if err := t.showPrimaryIP(ctx, pinned); err != nil {
		return err
	}
	if err := t.showHistory(ctx, moved); err != nil {
		return err
	}
	return t.showPage(ctx, ui)
}

// showDelete deletes the Service, and fails unless the clouds are empty by the time that it is gone.
func (t *tour) showDelete(ctx context.Context) error {
	t.began = time.Now()
	svc := build.ServiceRef(Namespace, Name)
	if err := t.Client.Delete(ctx, svc); err != nil {
		return err
	}
	if err := wait.For(ctx, func() error { return cmp.Or(t.Gone(ctx, svc)(), t.showProgress(ctx)) }); err != nil {
		return err
	}
	left := t.Everything()
	return wait.That(len(left) == 0, "the Service is gone, and the clouds still have %q", left)
}

// follow prints the Service's progress until exactly these nodes serve it.
func (t *tour) follow(ctx context.Context, nodes []sandbox.Node) (published map[netip.Addr]regions.Region, err error) {
	t.began = time.Now()
	err = wait.For(ctx, func() (err error) {
		if err := t.showProgress(ctx); err != nil {
			return err
		}
		published, err = t.settled(ctx, nodes)
		return err
	})
	return published, err
}

// show follows the Service, and then tries its name.
func (t *tour) show(ctx context.Context, nodes []sandbox.Node) error {
	published, err := t.follow(ctx, nodes)
	if err != nil {
		return err
	}
	addresses := slices.SortedFunc(maps.Keys(published), netip.Addr.Compare)

	t.heading("DNS answers for %s", t.hostname)
	for _, a := range addresses {
		kind := "AAAA"
		if a.Is4() {
			kind = "A"
		}
		t.line("%-4s  %-22s %s", kind, a, published[a])
	}

	t.heading("An HTTP request through each address")
	for _, a := range addresses {
		if err := t.showRequest(ctx, a, published[a]); err != nil {
			return err
		}
	}
	return nil
}

// showRequest makes one request, with no retry: a published address must work.
func (t *tour) showRequest(ctx context.Context, addr netip.Addr, region regions.Region) error {
	reply, err := t.Get(ctx, addr, Port)
	if err != nil {
		return fmt.Errorf("the balancer in %s does not answer: %w", region, err)
	}
	from := regions.Region{Provider: reply.Provider, Name: reply.Region}
	if from != region {
		return fmt.Errorf("the balancer in %s was answered by a Pod in %s", region, from)
	}
	t.line("%-22s 200 OK from %s in %s", addr, reply.Pod, from)
	return nil
}

func (t *tour) heading(format string, args ...any) { fmt.Fprintf(t.out, "\n"+format+"\n", args...) }

func (t *tour) line(format string, args ...any) { fmt.Fprintf(t.out, "  "+format+"\n", args...) }

func regionOf(n sandbox.Node) regions.Region {
	return regions.Region{Provider: n.Provider, Name: n.Region}
}
