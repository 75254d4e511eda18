package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// restore copies the accounts, nodes and named Services into a new cluster, as
// a backup tool would, and returns it with a controller that is not started.
func (f *fixture) restore(services ...*corev1.Service) *fixture {
	plane := controlplane.ForTest(f.t)
	controller, err := f.NewController("--kubeconfig=" + plane.Kubeconfig)
	f.must(err)
	f.t.Cleanup(controller.Kill)
	restored := &fixture{
		t: f.t, ns: f.ns,
		Sandbox: &sandbox.Sandbox{ControlPlane: plane, Clouds: f.Clouds, World: f.World, Controller: controller},
	}

	objects := []client.Object{node("n1"), node("l1")}
	for _, name := range []string{sandbox.Namespace, f.ns} {
		objects = append(objects, build.Namespace(name))
	}
	for _, name := range []string{"hetzner", "linode"} {
		objects = append(objects, account(name), &corev1.Secret{ObjectMeta: build.Meta(sandbox.Namespace, name)})
	}
	for _, svc := range services {
		objects = append(objects, svc.DeepCopy())
	}
	for _, object := range objects {
		f.must(f.refresh(object))
		object.SetResourceVersion("")
		object.SetUID("")
		restored.create(object)
	}
	return restored
}

func TestRestoredCopyIsReadOnlyUntilItTakesOver(t *testing.T) {
	f, svc := running(t)
	spare := f.service("spare")
	f.awaitReady(spare)
	addresses := f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
	var original corev1.Namespace
	f.must(f.Client.Get(f.ctx(), client.ObjectKey{Name: metav1.NamespaceSystem}, &original))
	takeOver := "--take-over=" + string(original.UID)
	f.World.ResetRequests()

	restored := f.restore(svc, spare)
	copied := svc.DeepCopy()
	restored.restart()
	restored.awaitProblem(copied, "OtherInstall", "hetzner/nbg1", "linode/us-east", takeOver)
	restored.awaitProblem(restored.service("new"), "OtherInstall", "read-only")
	restored.delete(build.ServiceRef(f.ns, "new"))
	restored.awaitProblem(spare.DeepCopy(), "OtherInstall", "hetzner/nbg1", "linode/us-east")
	restored.delete(build.ServiceRef(f.ns, "spare"))
	restored.awaitGone(spare.DeepCopy())
	f.wantNoWrites()

	f.delete(spare)
	f.awaitGone(spare)
	restored.Controller.Kill()
	f.must(restored.Controller.Start(f.ctx(), takeOver))
	restored.awaitPhase(copied, "hetzner/nbg1", v1alpha1.Published)
	restored.awaitPhase(copied, "linode/us-east", v1alpha1.Published)
	if now := restored.awaitPublished(copied, "hetzner/nbg1", "linode/us-east"); !slices.Equal(now, addresses) {
		t.Errorf("the addresses are %v; were %v", now, addresses)
	}

	// The original install no longer owns the balancers, so deleting its Service leaves them alone.
	f.awaitProblem(svc, "OtherInstall", "hetzner/nbg1", "linode/us-east")
	f.delete(svc)
	f.awaitGone(svc)
	f.wantClouds("hetzner/nbg1 n1", "linode/us-east l1")
	restored.delete(copied)
	f.awaitClouds()
}

func TestRestoredCopyCreatesNothingWhereTheOriginalHasNothing(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	f.pod("l1")
	f.awaitReady(f.service("web", annotated("spanlb.dev/regions", "linode")))
	f.World.ResetRequests()

	restored := f.restore()
	svc := restored.service("new", annotated("spanlb.dev/regions", "hetzner"))
	restored.restart()
	restored.eventually(func() error {
		f.wantNoWrites()
		restored.must(restored.refresh(svc))
		return hasCondition(svc.Status.Conditions, v1alpha1.ServiceReady, metav1.ConditionFalse,
			"OtherInstall", "read-only")
	})
}

// The steps are those of the manual.
func TestEtcdRestoredFromAnOlderSnapshot(t *testing.T) {
	f := &fixture{t: t, ns: metav1.NamespaceDefault, Sandbox: sandbox.ForTest(t, sandbox.Options{
		Args: quickArgs, NoPods: true,
	})}
	f.addNodes("n1 hetzner/nbg1", "l1 linode/us-east")
	in := func(provider string) option { return annotated("spanlb.dev/regions", provider) }
	moved, remade := f.service("moved", in("hetzner")), f.service("remade", in("hetzner"))
	replaced := f.service("replaced", in("linode"), annotated("spanlb.dev/allow-replace", "true"))
	for _, svc := range []*corev1.Service{moved, remade, replaced} {
		f.awaitReady(svc)
	}

	// The snapshot has a balancer that is retiring, and a Service that is being deleted.
	f.restart("--linger=1h")
	edit(f, moved, in("linode"))
	f.awaitPhase(moved, "linode/us-east", v1alpha1.Published)
	f.awaitPhase(moved, "hetzner/nbg1", v1alpha1.Lingering)
	lift := f.World.Inject(sim.Fault{Kind: sim.ServerError, WritesOnly: true})
	f.delete(remade)
	f.awaitPhase(remade, "hetzner/nbg1", v1alpha1.Deleting)
	f.Controller.Kill()
	snapshot := t.TempDir()
	f.must(f.Snapshot(f.ctx(), snapshot))

	lift()
	everywhere, nextGeneration := without("spanlb.dev/regions"), annotated(linodePrefix+"enable-ipv6-backends", "true")
	edit(f, moved, everywhere)
	edit(f, replaced, nextGeneration)
	f.restart()
	f.awaitGone(remade)
	f.awaitReady(f.service("remade", in("hetzner")))
	f.awaitReady(f.service("later", in("hetzner")))
	f.awaitPhase(replaced, "linode/us-east.g2", v1alpha1.Published)
	f.awaitGone(&v1alpha1.RegionalBalancer{ObjectMeta: build.Meta(f.ns, "replaced.linode.us-east")})
	present := ids(f.Balancers())

	f.Controller.Kill()
	f.must(f.Restore(f.ctx(), snapshot))
	annotate := func(annotations map[string]string) {
		for _, name := range []string{"hetzner", "linode", "aws"} {
			edit(f, account(name), func(a *v1alpha1.CloudAccount) { a.Annotations = annotations })
		}
	}
	annotate(map[string]string{"spanlb.dev/restoring": "true"})
	f.restart()
	awaitOrphans := func(provider string, want ...string) {
		t.Helper()
		f.awaitAccount(provider, func(s v1alpha1.CloudAccountStatus) error {
			f.must(equal("the balancers are", ids(f.Balancers()), present))
			var got []string
			for _, orphan := range s.Orphans {
				got = append(got, strings.Fields(orphan)[0])
			}
			return equal(fmt.Sprint("the orphans at ", provider, " are"), got, want)
		})
	}
	awaitOrphans("hetzner", "default/later", "default/remade")
	awaitOrphans("linode", "default/replaced")
	f.awaitProblem(replaced, "Restoring")
	f.awaitResyncs("hetzner")

	edit(f, moved, everywhere)
	edit(f, replaced, nextGeneration)
	f.awaitReady(f.service("remade", in("hetzner")))
	f.awaitPhase(replaced, "linode/us-east.g2", v1alpha1.Published)
	f.awaitPublished(moved, "hetzner/nbg1", "linode/us-east")
	annotate(nil)
	f.awaitGone(&v1alpha1.RegionalBalancer{ObjectMeta: build.Meta(f.ns, "replaced.linode.us-east")})
	awaitOrphans("hetzner", "default/later")
	awaitOrphans("linode")
}
