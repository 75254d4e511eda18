package scenarios

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func hetznerToken(word string) string { return word + strings.Repeat("0", 64-len(word)) }

func TestDeletedAccount(t *testing.T) {
	f, svc := running(t)
	saved := account("linode")
	f.must(f.refresh(saved))
	restore := func() error {
		return client.IgnoreAlreadyExists(f.Client.Create(f.ctx(),
			&v1alpha1.CloudAccount{ObjectMeta: metav1.ObjectMeta{Name: "linode"}, Spec: saved.Spec}))
	}
	t.Cleanup(func() { f.must(restore()) })

	// While the account is terminating, its existing balancers are still reconciled, but no new
	// ones are made.
	f.delete(account("linode"))
	f.addNodes("l2 linode/us-east")
	f.awaitClouds("hetzner/nbg1 n1", "linode/us-east l1,l2")
	second := f.service("second", annotated("spanlb.dev/regions", "linode"))
	f.awaitProblem(second, "NoAccount", "being deleted")
	f.delete(second)

	// Once it is gone, even a region with no nodes is left as it is.
	edit(f, account("linode"), dropFinalizers)
	f.awaitProblem(svc, "NoAccount", "linode/us-east")
	f.World.ResetRequests()
	f.must(f.RemoveNodes(f.ctx(), "l1", "l2"))
	f.awaitResyncs("hetzner")
	f.awaitPhase(svc, "linode/us-east", v1alpha1.Published)
	f.wantNoWrites()

	f.must(restore())
	f.awaitClouds("hetzner/nbg1 n1")
}

func TestLostClaimFreezes(t *testing.T) {
	f, svc := running(t)
	f.restart("--default-implementation=false")
	f.awaitProblem(svc, "ClaimLost")
	f.addNodes("n2 hetzner/nbg1")
	f.must(f.RemoveNodes(f.ctx(), "l1"))
	f.awaitResyncs("hetzner")
	f.wantNoWrites()

	f.delete(svc)
	f.awaitClouds()
}

func TestCredentialsRotateWithNoRestart(t *testing.T) {
	f, svc := running(t)
	next := hetznerToken("rotated")
	f.Hetzner.AddToken(next, false)
	f.World.Inject(sim.Fault{Kind: sim.RevokedToken, Credential: hetzner.Token})
	f.awaitProblem(svc, "Unauthorized", "hetzner/nbg1")

	f.setToken("hetzner", next)
	f.addNodes("n2 hetzner/nbg1")
	f.awaitClouds("hetzner/nbg1 n1,n2", "linode/us-east l1")
	f.awaitReady(svc)

	log, err := os.ReadFile(f.Controller.LogFile)
	f.must(err)
	for _, secret := range []string{next, hetzner.Token, linode.Token, sandbox.AWSSecretAccessKey} {
		if bytes.Contains(log, []byte(secret)) {
			t.Errorf("the log holds the secret %s", secret)
		}
	}
}

func TestCredentialsOfAnotherProjectAreNotTrusted(t *testing.T) {
	f, svc := running(t)
	f.Hetzner.AddProject(hetznerToken("other"))
	f.Linode.AddToken("other-account", linode.Access{Account: "other"})
	restore := []func(){f.setToken("hetzner", hetznerToken("other")), f.setToken("linode", "other-account")}
	f.awaitProblem(svc, "ProjectChanged", "hetzner/nbg1", "linode/us-east", "spanlb.dev/accept-credentials")

	// With these credentials the balancers look deleted. They must be neither created again nor forgotten.
	f.restart()
	f.delete(svc)
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Deleting)
	f.awaitResyncs("hetzner")
	f.wantNoWrites()
	f.mustRegional(svc, "hetzner/nbg1")
	f.mustRegional(svc, "linode/us-east")

	for _, r := range restore {
		r()
	}
	f.awaitClouds()
}

func TestEmptyListingsDeleteAndDoubleNothing(t *testing.T) {
	f, svc := running(t)
	lift := f.World.Inject(sim.Fault{Kind: sim.LostScope})
	f.awaitProblem(svc, "", "hetzner/nbg1", "linode/us-east")
	f.restart()
	f.awaitResyncs("hetzner")
	f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")

	f.delete(svc)
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Deleting)
	f.awaitResyncs("hetzner")
	f.mustRegional(svc, "hetzner/nbg1")
	f.mustRegional(svc, "linode/us-east")
	f.wantClouds("hetzner/nbg1 n1", "linode/us-east l1")
	lift()
	f.awaitClouds()
}

func TestWrongTokenDoesNotHoldADelete(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	f.setToken("hetzner", hetznerToken("wrong"))
	f.awaitAccount("hetzner", func(s v1alpha1.CloudAccountStatus) error {
		return hasCondition(s.Conditions, v1alpha1.ConditionReady, metav1.ConditionFalse, "Unauthorized")
	})
	svc := f.service("web")
	f.awaitProblem(svc, "Unauthorized")
	f.delete(svc)
	f.awaitGone(svc)
}

func TestAccountLimitsNamespacesAndCounts(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	f.pod("n1")
	f.editAccount("linode", func(a *v1alpha1.CloudAccountSpec) { a.Namespaces = []string{"another"} })
	f.editAccount("hetzner", func(a *v1alpha1.CloudAccountSpec) {
		a.Grants = []v1alpha1.Grant{{Namespaces: []string{f.ns}, MaxBalancers: new(int32(2))}}
	})
	f.awaitResyncs("hetzner")
	var services []*corev1.Service
	for i := range 4 {
		services = append(services, f.service(fmt.Sprint("web-", i)))
	}
	var served, refused []*corev1.Service
	f.eventually(func() error {
		served, refused = nil, nil
		for _, svc := range services {
			f.must(f.refresh(svc))
			if hasCondition(svc.Status.Conditions, v1alpha1.ServiceReady, metav1.ConditionFalse, "NotGranted",
				"linode/us-east", "cap of 2") == nil {
				refused = append(refused, svc)
			} else if len(svc.Status.LoadBalancer.Ingress) > 0 {
				served = append(served, svc)
			}
		}
		if len(served) != 2 || len(refused) != 2 {
			return fmt.Errorf("%d are served and %d refused; want 2 and 2", len(served), len(refused))
		}
		return nil
	})
	f.wantClouds("hetzner/nbg1 n1", "hetzner/nbg1 n1")

	f.delete(served[0])
	f.delete(refused[0])
	f.awaitPublished(refused[1], "hetzner/nbg1")
}
