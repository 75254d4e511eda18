package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// leader starts a replica with leader election, and returns once it leads.
func (f *fixture) leader() *sandbox.Controller {
	f.t.Helper()
	c, err := f.NewController("--leader-elect=true", "--lease-duration=9s", "--cloud-timeout=1h")
	f.must(err)
	f.t.Cleanup(c.Kill)
	f.must(c.Start(f.ctx()))
	f.eventually(func() error { return c.Leads(f.ctx()) })
	return c
}

// versions returns the resource versions of everything that a leader writes in Kubernetes, except Events.
func (f *fixture) versions(svc *corev1.Service) []string {
	var lease coordinationv1.Lease
	var regionals v1alpha1.RegionalBalancerList
	f.must(errors.Join(f.refresh(svc), f.Client.List(f.ctx(), &regionals),
		f.Client.Get(f.ctx(), client.ObjectKey{Namespace: sandbox.Namespace, Name: "spanlb"}, &lease)))
	all := []string{"Service " + svc.ResourceVersion, "Lease " + lease.ResourceVersion}
	for _, rb := range regionals.Items {
		all = append(all, rb.Name+" "+rb.ResourceVersion)
	}
	return all
}

func TestALeaderThatWakesFromAPauseWritesNothing(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east", "a1 aws/eu-west-1")
	f.quickAWS()
	f.Controller.Kill()
	t.Cleanup(func() { f.restart() })
	first := f.leader()
	f.pod("n1")
	svc := f.service("web")
	f.awaitReady(svc)

	lift := f.World.Inject(sim.Fault{Kind: sim.ServerError, WritesOnly: true})
	f.delete(svc)
	f.awaitProblem(svc, "CloudError", "hetzner/nbg1", "linode/us-east", "aws/eu-west-1")
	// Freeze the leader during its next retries. The hook holds their requests back until it resumes.
	var held sync.Map
	asleep, wake := context.WithCancel(t.Context())
	defer wake()
	f.World.SetHooks(sim.Hooks{BeforeWrite: func(r sim.Request) sim.Verdict {
		held.Store(r.Provider, true)
		<-asleep.Done()
		return sim.Proceed
	}})
	lift()
	f.eventually(func() error {
		for _, provider := range []string{"hetzner", "linode", "aws"} {
			if _, ok := held.Load(provider); !ok {
				return errors.New("no write has come to " + provider)
			}
		}
		return nil
	})
	first.Process().Signal(syscall.SIGSTOP)
	f.World.SetHooks(sim.Hooks{})

	second := f.leader()
	f.awaitGone(svc)
	svc = f.service("web")
	f.awaitReady(svc)
	// The second replica releases the lease, so the first could take it again at once.
	second.Stop()
	before, versions := f.Balancers(), f.versions(svc)
	f.World.ResetRequests()
	wake()
	first.Process().Signal(syscall.SIGCONT)
	f.eventually(func() error {
		f.wantNoWrites()
		return wait.That(!first.Process().Running(), "the woken leader goes on")
	})
	f.wantNoWrites()
	f.must(equal("the objects' versions are", f.versions(svc), versions))
	f.must(equal("the balancers are", ids(f.Balancers()), ids(before)))
}

func ids(balancers []sim.Balancer) (all []string) {
	for _, b := range balancers {
		all = append(all, fmt.Sprint(b.ID, b.Addresses))
	}
	slices.Sort(all)
	return all
}

// wantRefusalToStart leaves the controller stopped.
func (f *fixture) wantRefusalToStart(flag string, words ...string) {
	f.t.Helper()
	f.Controller.Kill()
	err := f.Controller.Start(f.ctx(), flag)
	if err == nil || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		f.t.Fatalf("with %s the start gives %v; want %q", flag, err, words)
	}
}

func TestAnotherClusterIDIsRefused(t *testing.T) {
	f, svc := running(t)
	t.Cleanup(func() { f.restart() })
	f.wantRefusalToStart("--cluster-id=c2", "--cluster-id=c1", "delete every Service")
	f.delete(svc)
	f.wantRefusalToStart("--cluster-id=c2", "--cluster-id=c1")
	f.wantNoWrites()

	f.restart()
	f.awaitGone(svc)
	f.awaitClouds()
	f.restart("--cluster-id=c2")
}

func TestAnotherZoneNeedsTheOldNameSpelledOut(t *testing.T) {
	f, svc := running(t)
	t.Cleanup(func() { f.restart() })
	for _, flag := range []string{"--zone=lb.example.net", "--control-plane-region=us", "--zone="} {
		f.wantRefusalToStart(flag, sandbox.Hostname(f.ns, "web"), "--rename-from=c1.eu.lb.example.com")
	}

	f.must(f.Controller.Start(f.ctx(), "--zone=lb.example.net", "--rename-from=C1.eu.lb.example.com."))
	f.awaitEvent(svc, "NameChanged")
	f.eventually(func() error {
		answer, err := f.Controller.Lookup(f.ctx(), "web."+f.ns+".c1.eu.lb.example.net")
		if err == nil && len(answer.IPv4) != 2 {
			err = fmt.Errorf("the new name has %v", answer)
		}
		return err
	})
	f.wantNoWrites()
	f.delete(svc)
	f.awaitGone(svc)
}
