package conformance

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func targetCases() []Case {
	return []Case{
		check("targets/replace-all", replaceAll),
		check("targets/unplaced", unplaced),
		check("targets/published", published),
		check("targets/unknown-node", unknownNode),
		check("targets/standby", standby, needHealth),
		check("targets/health", health, needHealth),
	}
}

func replaceAll(t *trial) {
	p, spec := t.start(), t.spec("web")
	first := t.ensure(p, &spec)
	spec.Targets, spec.Published = t.Nodes[2:4], true
	_ = t.settle(p, "Ensure", func() *providers.Error {
		_, e := t.ensureOnce(p, &spec)
		for _, seen := range t.made() {
			if len(seen.Targets) < 2 {
				t.fatalf("old targets went before new ones came: only %q are left", seen.Targets)
			}
		}
		return e
	})
	out := t.ensure(p, &spec)
	t.wantServing(spec, out)
	t.wantAddresses(out.Balancer, first.Balancer)
}

func withoutRegion(n *regions.Node) *regions.Node {
	lost := *n
	lost.Region, lost.Zone, lost.Labels = regions.Region{}, "", nil
	return &lost
}

func unplaced(t *trial) {
	p, spec := t.start(), t.spec("web")
	first := t.ensure(p, &spec)
	spec.Targets = t.Nodes[:1]
	spec.Unplaced = []*regions.Node{
		withoutRegion(t.Nodes[1]), withoutRegion(t.Nodes[2]), {Name: "stranger", ProviderID: "k3s://stranger"},
	}
	for _, p := range []*process{p, t.start()} {
		t.wantNoWrite(p, "a target's loss of its labels", func() {
			out := t.ensure(p, &spec)
			if t.wantTargets(out, t.Nodes[:2]...); out.Unplaced != 1 || !slices.Equal(out.Warnings, first.Warnings) {
				t.errorf("the outcome has %d unplaced targets and warnings %v, want 1 and no new warning",
					out.Unplaced, out.Warnings)
			}
		})
	}
}

func published(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.ensure(p, &spec)
	spec.Targets, spec.Standby, spec.Published = nil, t.Nodes[2:4], true
	out := t.ensure(p, &spec)
	// A driver that adds one target at a time may stop at the first: the list is then not empty.
	if out.Targets == 0 || out.Standby != out.Targets {
		t.errorf("the outcome has %d targets, %d of them standby; want some, and all of them", out.Targets, out.Standby)
	}
	for _, seen := range t.made() {
		if len(seen.Targets) == 0 ||
			slices.ContainsFunc(seen.Targets, func(n string) bool { return !slices.Contains(names(spec.Standby), n) }) {
			t.errorf("the targets are %q, want some of %q", seen.Targets, names(spec.Standby))
		}
	}
	spec.Standby, spec.Published = nil, false
	t.wantTargets(t.ensure(p, &spec))
}

// unknownNode allows a driver that needs no cloud server to take the node.
func unknownNode(t *trial) {
	p, spec := t.start(), t.spec("web")
	stranger := &regions.Node{
		Name: "stranger", Region: t.Nodes[0].Region, Zone: t.Nodes[0].Zone, ProviderID: "k3s://stranger",
	}
	spec.Targets = append(slices.Clone(spec.Targets), stranger)
	slices.SortFunc(spec.Targets, func(a, b *regions.Node) int { return strings.Compare(a.Name, b.Name) })
	out := t.ensure(p, &spec)
	if out.Targets == 3 && t.Direct {
		return
	}
	t.wantTargets(out, t.Nodes[:2]...)
	if !slices.ContainsFunc(out.Warnings, func(w providers.Problem) bool {
		return w.Reason == providers.ReasonNodeSkipped && strings.Contains(w.Message, stranger.Name)
	}) {
		t.errorf("the warnings %v do not name the skipped node", out.Warnings)
	}
	if again := t.ensure(p, &spec); !slices.Equal(again.Warnings, out.Warnings) {
		t.errorf("the warnings changed from %v to %v", out.Warnings, again.Warnings)
	}
}

func standby(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.ensureHealthy(p, &spec)
	t.SetHealthy(t.Nodes[2].Name, false)
	spec.Targets, spec.Standby, spec.Published = t.Nodes[2:3], t.Nodes[:4], true
	for range 3 {
		out := t.ensure(p, &spec)
		if t.wantTargets(out, t.Nodes[:3]...); out.Standby != 2 {
			t.fatalf("while the new node is unhealthy, the outcome has %d standby targets, want 2", out.Standby)
		}
		t.pause(0)
	}
	t.SetHealthy(t.Nodes[2].Name, true)
	out := t.ensureHealthy(p, &spec)
	if t.wantTargets(out, t.Nodes[2]); out.Standby != 0 {
		t.errorf("the outcome has %d standby targets, want none", out.Standby)
	}
}

func health(t *trial) {
	p, spec := t.start(), t.spec("web")
	t.ensureHealthy(p, &spec)
	t.SetHealthy(t.Nodes[0].Name, false)
	t.ensureUntil(p, &spec, "one healthy target of two", func(o providers.Outcome) bool {
		return o.Targets == 2 && o.Healthy == 1
	})
	t.SetHealthy(t.Nodes[0].Name, true)
	t.ensureHealthy(p, &spec)
	if !t.Direct && !t.OneCheck {
		spec.Ports = []v1alpha1.Port{port(80, NodePort), port(443, MovedNodePort+2)}
		t.ensureUntil(p, &spec, "unhealthy with one port of two closed", func(o providers.Outcome) bool {
			return o.Targets == 2 && o.Healthy == 0
		})
	}
	if !t.Direct {
		// Nothing listens there, so only a check that follows the nodePort fails.
		spec.Ports = []v1alpha1.Port{port(80, MovedNodePort+1)}
		t.ensureUntil(p, &spec, "unhealthy on a closed nodePort", func(o providers.Outcome) bool {
			return o.Targets == 2 && o.Healthy == 0
		})
	}
	spec.Ports = []v1alpha1.Port{port(80, MovedNodePort)}
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, HealthNodePort
	t.wantServing(spec, t.ensureHealthy(p, &spec))
}
