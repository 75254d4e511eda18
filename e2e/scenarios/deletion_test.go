package scenarios

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func dropFinalizers[T client.Object](object T) { object.SetFinalizers(nil) }

// forceDeleteRegionals deletes a Service's RegionalBalancers, ignoring their finalizers. The
// controller must be stopped.
func (f *fixture) forceDeleteRegionals(svc *corev1.Service) {
	var all v1alpha1.RegionalBalancerList
	f.must(f.Client.List(f.ctx(), &all, client.InNamespace(svc.Namespace),
		client.MatchingLabels{v1alpha1.ServiceLabel: svc.Name}))
	for i := range all.Items {
		edit(f, &all.Items[i], dropFinalizers)
		f.delete(&all.Items[i])
	}
}

// stripOwnership makes the balancers look like someone else's.
func (f *fixture) stripOwnership() {
	for _, b := range f.Hetzner.LoadBalancers() {
		f.must(f.Hetzner.ChangeLoadBalancer(b.ID, func(b *hetzner.LoadBalancer) { b.Labels = map[string]string{} }))
	}
	f.Linode.Edit(func(s *linode.State) {
		for _, b := range s.NodeBalancers {
			b.Tags = nil
		}
	})
}

func TestEachCascadeLeavesNothing(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground,
		metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
		t.Run(string(policy), func(t *testing.T) {
			f, svc := running(t, local, annotated("spanlb.dev/bridge", "true"))
			f.delete(svc, client.PropagationPolicy(policy))
			f.awaitGone(svc)
			// The Service goes last, so there is nothing to wait for.
			f.wantClouds()
			var left corev1.ServiceList
			if f.must(f.Client.List(f.ctx(), &left, client.InNamespace(f.ns))); len(left.Items) > 0 {
				t.Errorf("Service %s is left", left.Items[0].Name)
			}
		})
	}
}

func TestDeletedNamespaceLeavesNothing(t *testing.T) {
	f, svc := running(t)
	f.delete(build.Namespace(f.ns))
	f.awaitGone(svc)
	f.wantClouds()
}

func TestChangedTypeLeavesNothing(t *testing.T) {
	for name, down := range map[string]bool{"while running": false, "while down": true} {
		t.Run(name, func(t *testing.T) {
			f, svc := running(t, class("spanlb.dev/global"))
			if down {
				f.Controller.Kill()
			}
			edit(f, svc, toClusterIP)
			if down {
				f.restart()
			}
			f.eventually(func() error {
				if f.must(f.refresh(svc)); len(svc.Finalizers)+len(svc.Annotations)+len(svc.Status.Conditions) > 0 {
					return fmt.Errorf("spanlb's marks are left on %+v", svc)
				}
				return nil
			})
			f.wantClouds()
		})
	}
}

func TestTypeChangedAndBackToAnotherClassWhileDown(t *testing.T) {
	f, svc := running(t, class("spanlb.dev/global"))
	f.Controller.Kill()
	edit(f, svc, toClusterIP)
	edit(f, svc, func(svc *corev1.Service) {
		svc.Spec.Type = corev1.ServiceTypeLoadBalancer
		class("example.com/other")(svc)
	})
	f.restart()
	f.awaitClouds()
}

func TestDeletedWhileDown(t *testing.T) {
	f, svc := running(t)
	f.Controller.Kill()
	f.delete(svc)
	f.restart()
	f.awaitGone(svc)
	f.wantClouds()
}

func TestDeletedDuringNodeChangeIsNotMadeAgain(t *testing.T) {
	f, svc := running(t)
	arrived, deleted := make(chan struct{}), make(chan struct{})
	first := sync.OnceFunc(func() { close(arrived) })
	f.World.SetHooks(sim.Hooks{BeforeWrite: func(sim.Request) sim.Verdict {
		first()
		<-deleted
		return sim.Proceed
	}})
	f.addNodes("n2 hetzner/nbg1", "l2 linode/us-east")
	<-arrived
	f.delete(svc)
	f.awaitProblem(svc, "")
	close(deleted)
	f.awaitGone(svc)
	f.awaitResyncs("hetzner")
	f.wantClouds()
}

func TestDeletedRegionalBalancerKeepsServing(t *testing.T) {
	f, svc := running(t)
	was := f.balancer("hetzner/nbg1")
	f.delete(f.mustRegional(svc, "hetzner/nbg1"))
	f.addNodes("n2 hetzner/nbg1")
	f.awaitClouds("hetzner/nbg1 n1,n2", "linode/us-east l1")
	f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
	if now := f.balancer("hetzner/nbg1"); now.ID != was.ID {
		t.Errorf("balancer %s was replaced by %s", was.ID, now.ID)
	}
	f.delete(svc)
	f.awaitClouds()
}

func TestRegionalBalancerForcedAwayIsFoundAgain(t *testing.T) {
	f, svc := running(t)
	f.Controller.Kill()
	f.forceDeleteRegionals(svc)
	f.restart()
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Published)
	f.awaitPhase(svc, "linode/us-east", v1alpha1.Published)
	f.wantNoWrites()
}

func TestAnOrphansAddressLeavesTheStatus(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	pod := f.pod("n1")
	svc := f.service("web", local)
	f.awaitReady(svc)
	f.Controller.Kill()
	f.forceDeleteRegionals(svc)
	f.delete(pod, client.GracePeriodSeconds(0))
	// This one has no balancer either, but its address is another controller's.
	other := f.service("other", local)
	other.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	f.must(f.Client.Status().Update(f.ctx(), other))
	f.restart()
	f.awaitOrphan("hetzner", "web")
	f.awaitProblem(other, "NoEndpoints")
	f.eventually(func() error {
		f.must(f.refresh(svc))
		f.must(f.refresh(other))
		return equal("addresses", slices.Concat(statusEntries(svc), statusEntries(other)), lines("192.0.2.1"))
	})
}

func TestServiceFinalizerRemovedByHand(t *testing.T) {
	t.Run("is put back", func(t *testing.T) {
		f, svc := running(t)
		edit(f, svc, dropFinalizers)
		f.eventually(func() error {
			f.must(f.refresh(svc))
			return equal("the finalizers are", svc.Finalizers, []string{v1alpha1.Finalizer})
		})
	})
	t.Run("and the Service deleted while down", func(t *testing.T) {
		f, svc := running(t)
		f.Controller.Kill()
		edit(f, svc, dropFinalizers)
		f.delete(svc)
		f.awaitGone(svc)
		f.restart()
		f.awaitClouds()
	})
	t.Run("and its objects orphaned", func(t *testing.T) {
		f, svc := running(t)
		f.Controller.Kill()
		edit(f, svc, dropFinalizers)
		f.delete(svc, client.PropagationPolicy(metav1.DeletePropagationOrphan))
		f.awaitGone(svc)
		f.restart()
		f.awaitOrphan("hetzner", "web")

		rb := f.mustRegional(svc, "hetzner/nbg1")
		f.delete(rb)
		f.awaitGone(rb)
		f.awaitResyncs("hetzner")
		f.awaitOrphan("hetzner", "web")
		f.wantNoWrites()
	})
	t.Run("and all its objects forced away", func(t *testing.T) {
		f, svc := running(t)
		f.Controller.Kill()
		f.forceDeleteRegionals(svc)
		edit(f, svc, dropFinalizers)
		f.delete(svc)
		f.restart()
		f.awaitOrphan("hetzner", "web")
		f.awaitOrphan("linode", "web")
		f.wantNoWrites()
	})
}

func TestAPartThatCommitsAfterTheDeleteDoesNotLeak(t *testing.T) {
	f := start(t, "l1 linode/us-east")
	f.restart("--cloud-timeout=8s")
	f.pod("l1")
	svc := f.service("web")
	f.awaitReady(svc)
	others := len(f.Linode.State().Firewalls)
	commit := f.World.Inject(sim.Fault{Kind: sim.LateCommit, Provider: "linode", Operation: "CreateFirewall"})
	edit(f, svc, build.SourceRanges("192.0.2.0/24"))
	f.awaitProblem(svc, "CloudError")
	f.delete(svc)
	f.awaitClouds()
	commit()
	f.awaitGone(svc)
	if len(f.Linode.State().Firewalls) > others {
		t.Error("the firewall is left")
	}
}

func TestCreateThatCommitsAfterTheDeleteDoesNotLeak(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			f := start(t, "n1 hetzner/nbg1")
			f.restart("--cloud-timeout=8s")
			// The first create commits when the fault is lifted; any other fails.
			commit := f.World.Inject(sim.Fault{Kind: sim.LateCommit, Provider: "hetzner", Count: 1})
			liftErrors := f.World.Inject(sim.Fault{Kind: sim.ServerError, Provider: "hetzner", WritesOnly: true})
			svc := f.service("web")
			f.awaitProblem(svc, "CloudError")
			if restart {
				f.Controller.Kill()
			}
			f.delete(svc)
			if restart {
				f.restart("--cloud-timeout=8s")
			}
			f.eventually(func() error {
				rb, err := f.regional(svc, "hetzner/nbg1")
				if err != nil {
					t.Fatalf("the object went before the create could commit: %v", err)
				}
				return hasCondition(rb.Status.Conditions, v1alpha1.ConditionReady, metav1.ConditionFalse, "Working")
			})
			liftErrors()
			commit()
			f.awaitGone(svc)
			f.wantClouds()
			if !slices.ContainsFunc(f.World.Writes(), func(r sim.Request) bool {
				return r.Method == http.MethodDelete
			}) {
				t.Error("the late balancer was never there to be deleted")
			}
		})
	}
}

func TestFailedDeleteActionIsTriedAgain(t *testing.T) {
	f, svc := running(t)
	lift := f.World.Inject(sim.Fault{Kind: sim.ActionFails, Provider: "hetzner"})
	f.delete(svc)
	f.awaitProblem(svc, "CloudError", "hetzner/nbg1")
	f.awaitClouds("hetzner/nbg1 n1")
	lift()
	f.awaitGone(svc)
	f.wantClouds()
}

func TestPreservedBalancerIsTakenBack(t *testing.T) {
	f, svc := running(t)
	before := f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
	// The controller sees the edit and the delete as one.
	f.Controller.Kill()
	edit(f, svc, annotated("spanlb.dev/preserve", "true"))
	f.delete(svc)
	f.restart()
	f.awaitGone(svc)
	f.wantClouds("hetzner/nbg1", "linode/us-east")

	// A Service that cannot take the preserved balancers back must not delete them either.
	refused := f.service("web", annotated("spanlb.dev/addresses", "hetzner=none-such, linode=192.0.2.1"))
	f.awaitProblem(refused, "AddressUnavailable", "none-such", "192.0.2.1")
	f.delete(refused)
	f.awaitGone(refused)

	svc = f.service("web")
	after := f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
	if !slices.Equal(before, after) {
		t.Errorf("the addresses are %v; were %v", after, before)
	}
	f.awaitTraffic(after)
	f.delete(svc)
	f.awaitClouds()
}

func TestRetiringRegionIsNotPreserved(t *testing.T) {
	f, _ := running(t, annotated("spanlb.dev/preserve", "true"))
	f.must(f.RemoveNodes(f.ctx(), "l1"))
	f.awaitClouds("hetzner/nbg1 n1")
}
