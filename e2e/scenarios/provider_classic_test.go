package scenarios

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func TestAClassicBalancerAndItsName(t *testing.T) {
	f := start(t, "e1 "+ireland)
	f.quickAWS()
	f.pod("e1")
	svc := f.service("web", annotated(awsPrefix+"type", "classic"),
		annotated(awsPrefix+"connection-idle-timeout", "90"))
	f.awaitReady(svc)
	f.awaitCondition(svc, "spanlb.dev/Warning", "False", "None")
	classic := f.balancerOf(svc, ireland)
	if entries := statusEntries(svc); len(entries) != 1 || !strings.HasPrefix(entries[0], classic.Name) {
		t.Errorf("the status has %q, want the balancer's hostname", entries)
	}

	scaled := f.awsRegion(ireland).ScaleClassic(classic.Name, 1)
	f.eventually(func() error {
		answer, err := f.Controller.Lookup(f.ctx(), sandbox.Hostname(svc.Namespace, svc.Name))
		old := func(a netip.Addr) bool { return !slices.Contains(scaled, a) }
		return wait.That(len(answer.IPv4) > 0 && !slices.ContainsFunc(answer.IPv4, old),
			"the name has %v (%v), and the balancer %v", answer.IPv4, err, scaled)
	})

	edit(f, svc, func(svc *corev1.Service) { svc.Annotations[awsPrefix+"type"] = "nlb" })
	f.awaitProblem(svc, "CreateOnlySetting", awsPrefix+"type")
	f.World.ResetRequests()
	f.awaitResyncs("aws")
	f.wantNoWrites()
	f.wantClouds(ireland + " e1")

	edit(f, svc, func(svc *corev1.Service) { svc.Annotations["spanlb.dev/allow-replace"] = "true" })
	f.eventually(func() error {
		all := f.BalancersOf(svc.Name)
		return wait.That(len(all) == 1 && all[0].ID != classic.ID, "the balancers are %v, want one NLB", all)
	})
	f.awaitTraffic(f.awaitPublished(svc, ireland))
}
