package scenarios

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestPodsThatReturnKeepTheirAddress(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	f.restart("--linger=1h")
	first := f.pod("n1")
	svc := f.service("web", local)
	f.awaitPublished(svc, "hetzner/nbg1")
	was := f.balancer("hetzner/nbg1")

	// No other region serves, so the balancer stays published.
	f.delete(first)
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Lingering)
	// Once another region serves, the balancer leaves DNS. It is still lingering, so it survives
	// the drain time and a restart.
	f.pod("l1")
	f.awaitPublished(svc, "linode/us-east")
	f.World.ResetRequests()
	f.restart("--linger=1h")
	f.awaitResyncs("hetzner")
	f.wantClouds("hetzner/nbg1 n1", "linode/us-east l1")

	f.pod("n1")
	f.awaitTraffic(f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"))
	if now := f.balancer("hetzner/nbg1"); now.ID != was.ID || !slices.Equal(now.Addresses, was.Addresses) {
		t.Errorf("the balancer is %+v; was %+v", now, was)
	}
	f.wantNoWrites()
}

func TestLastBalancerStaysUntilItsSuccessorIsHealthy(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	first := f.pod("n1")
	svc := f.service("web", local)
	f.awaitReady(svc)
	lift := f.World.Inject(sim.Fault{Kind: sim.QuotaFull, Provider: "linode"})
	f.pod("l1")
	f.awaitProblem(svc, "QuotaExceeded")
	f.delete(first)
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Lingering)
	f.awaitResyncs("hetzner")
	f.awaitPublished(svc, "hetzner/nbg1")

	lift()
	f.awaitClouds("linode/us-east l1")
}

func TestScaleToZeroRetires(t *testing.T) {
	f, svc := running(t, local)
	f.must(f.Client.DeleteAllOf(f.ctx(), &corev1.Pod{}, client.InNamespace(f.ns)))
	f.awaitClouds()
	f.awaitPublished(svc)
	f.awaitProblem(svc, "NoEndpoints")
}

func TestNewTargetsAreHealthyBeforeOldOnesGo(t *testing.T) {
	for _, region := range []string{"hetzner/nbg1", "linode/us-east"} {
		t.Run(region, func(t *testing.T) {
			f := start(t, "old "+region, "new "+region)
			first := f.pod("old")
			f.awaitReady(f.service("web", local))

			// The controller sees the whole move at once.
			f.Controller.Kill()
			f.pod("new")
			f.delete(first)
			f.awaitGone(first)
			seen := make(chan string, 100)
			f.World.SetHooks(sim.Hooks{BeforeWrite: func(sim.Request) sim.Verdict {
				b := f.Balancers()[0]
				seen <- fmt.Sprint(b.Targets, slices.Contains(b.Healthy, "new"))
				return sim.Proceed
			}})
			f.restart()
			f.awaitClouds(region + " new")
			var got []string
			for len(seen) > 0 {
				got = append(got, <-seen)
			}
			f.must(equal("before each write the targets, and the new one's health, were", got,
				[]string{"[old] false", "[new old] true"}))
		})
	}
}

func TestDrainingNodeLeavesWithItsEndpoints(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "n2 hetzner/nbg1")
	// With this interval, Hetzner's health checks would need three simulated minutes to notice that
	// the Pod is gone.
	leaving := f.pod("n1")
	f.pod("n2")
	f.service("near", local, annotated("spanlb.dev/health-check-interval", "60s"))
	f.service("everywhere")
	f.awaitClouds("hetzner/nbg1 n1,n2", "hetzner/nbg1 n1,n2")

	edit(f, node("n1"), func(n *corev1.Node) {
		n.Labels[corev1.LabelNodeExcludeBalancers] = "karpenter"
		n.Spec.Taints = append(n.Spec.Taints,
			corev1.Taint{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule})
	})
	f.awaitClouds("hetzner/nbg1 n1,n2", "hetzner/nbg1 n2")
	f.awaitResyncs("hetzner")
	f.must(equal("while the Pod serves, the clouds hold", f.layout(),
		[]string{"hetzner/nbg1 n1,n2", "hetzner/nbg1 n2"}))
	f.delete(leaving)
	f.awaitClouds("hetzner/nbg1 n2", "hetzner/nbg1 n2")
}

func TestWipedNodeLabelsChangeNothing(t *testing.T) {
	for name, down := range map[string]bool{"while running": false, "while down": true} {
		t.Run(name, func(t *testing.T) {
			f, svc := running(t)
			if down {
				f.Controller.Kill()
			}
			for _, name := range []string{"n1", "l1"} {
				edit(f, node(name), func(n *corev1.Node) { n.Labels = nil })
			}
			if down {
				f.restart()
			}
			f.awaitWarning(svc, "skipped node l1, n1")
			f.awaitResyncs("hetzner")
			f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
			f.wantNoWrites()

			// A node without labels keeps only its own region's balancer alive.
			f.must(f.RemoveNodes(f.ctx(), "l1"))
			f.awaitClouds("hetzner/nbg1 n1")
		})
	}
}

func TestDriftIsRepaired(t *testing.T) {
	f, svc := running(t)
	f.must(f.Hetzner.ChangeLoadBalancer(f.Hetzner.LoadBalancers()[0].ID, func(b *hetzner.LoadBalancer) {
		b.Targets, b.Services = nil, nil
	}))
	f.Linode.Edit(func(s *linode.State) { s.DeleteNodeBalancer(s.NodeBalancers[0].ID) })
	f.awaitClouds("hetzner/nbg1 n1", "linode/us-east l1")
	f.awaitTraffic(f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"))
	f.awaitEvent(svc, "DriftRepaired")
}

func TestBridgeCarriesAnEmptiedRegion(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "n2 hetzner/nbg1", "l1 linode/us-east")
	f.restart("--linger=1h")
	first := f.pod("n1")
	f.pod("l1")
	svc := f.service("web", local, annotated("spanlb.dev/bridge", "true"))
	addresses := f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")

	f.delete(first)
	f.awaitGone(first)
	f.awaitClouds("hetzner/nbg1 n1,n2", "linode/us-east l1")
	f.awaitTraffic(addresses)

	f.pod("n2")
	f.awaitClouds("hetzner/nbg1 n2", "linode/us-east l1")
	f.eventually(func() error {
		if port := f.balancer("hetzner/nbg1").Ports[0].TargetPort; port != int(svc.Spec.Ports[0].NodePort) {
			return fmt.Errorf("the balancer points at %d; want the Service's own nodePort", port)
		}
		return nil
	})

	edit(f, svc, without("spanlb.dev/bridge"))
	f.eventually(func() error {
		var all corev1.ServiceList
		f.must(f.Client.List(f.ctx(), &all, client.InNamespace(f.ns)))
		return wait.That(len(all.Items) == 1, "there are %d Services; want the companion gone", len(all.Items))
	})
}

func TestBridgeThatCannotBeMadeBlocksNothing(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	f.pod("n1")
	svc := f.service("web", local)
	f.must(f.AllowNoMore(f.ctx(), f.ns, "services"))
	edit(f, svc, annotated("spanlb.dev/bridge", "true"))
	f.awaitWarning(svc, "bridge", "quota")
	f.awaitReady(svc)
}
