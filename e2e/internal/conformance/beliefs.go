package conformance

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// MainJob names the experiment that the others build on.
const MainJob = "main-job"

// trafficExperiments are those that every cloud gets.
func (l Live) trafficExperiments() []Experiment {
	unchecked := Experiment{
		Name: "unchecked-target", Claim: "A new target gets no traffic before it has passed a check.",
		prepare: failSecondNode, run: func(x *experiment) (bool, string) {
			used, evidence := x.usesUnchecked()
			return !used, evidence
		},
	}
	rejected := Experiment{
		Name: "rejected-backend", Claim: "A target that is taken out keeps its open connections.",
		run: func(x *experiment) (bool, string) { return x.keepsConnection(x.moveToSecondNode) },
	}
	var noBridge string
	if l.Provider.Info().Passthrough {
		noBridge = "a passthrough balancer has no nodePort to move, and so no bridge"
	}
	switch l.Provider.Info().Name {
	case "gcp":
		rejected.Lacks = "spanlb has GCP close them after 30 s"
	case "linode":
		unchecked.Claim, unchecked.prepare =
			"A new backend gets traffic before it has passed a check.", wantFirstNodesBody
		unchecked.run = (*experiment).usesUnchecked
		rejected.Claim, rejected.run = "A backend in mode reject keeps its open connections.", rejectedBackend
	}
	return []Experiment{
		{
			Name: MainJob, Claim: "A balancer is created, serves, follows its Pods to another node, and is deleted.",
			run: mainJob,
		},
		{
			Name: "edit-keeps-connections", Claim: "Moving a listener to another nodePort keeps its open connections.",
			Lacks: noBridge, run: func(x *experiment) (bool, string) { return x.keepsConnection(x.switchToBridge) },
		},
		{
			Name: "edit-keeps-serving", Claim: "A listener takes new connections while it moves to another nodePort.",
			Lacks: noBridge, run: func(x *experiment) (bool, string) {
				x.converge(x.live.Backends.Old.Names[0])
				return x.across(x.ask, x.switchToBridge)
			},
		},
		unchecked, rejected,
		{
			Name: "terminating-pods", Claim: "Cilium treats terminating Pods as kube-proxy does.",
			Lacks: "it depends on the cluster's network, and no experiment moves Pods",
		},
	}
}

func mainJob(x *experiment) (bool, string) {
	began := time.Now()
	x.converge(x.live.Backends.Old.Names[0])
	served := time.Since(began).Round(time.Second)
	x.wantOnly(x.driver, x.spec.ID)
	x.wantNoWrite(x.driver, "Ensure with nothing changed", func() { x.ensure(x.driver, &x.spec) })
	moved := x.during(x.ask, 0, x.moveToSecondNode)
	x.delete(x.driver, x.spec)
	return true, fmt.Sprintf("it answered after %s; during the move, %s", served, moved)
}

// moveToSecondNode does what the controller does when the Pod has moved.
func (x *experiment) moveToSecondNode() {
	x.spec.Targets, x.spec.Standby, x.spec.Published = x.Nodes[1:2], x.Nodes[:2], true
	x.converge(x.live.Backends.Old.Names[1])
}

// switchToBridge makes the edit that the controller makes when the region's last Pod has gone.
func (x *experiment) switchToBridge() {
	bridge := x.live.Backends.New
	x.spec.Ports = []v1alpha1.Port{port(FrontPort, bridge.NodePort)}
	x.spec.Policy, x.spec.Published = corev1.ServiceExternalTrafficPolicyCluster, true
	x.converge(bridge.Names[0])
}

// slowCheck takes most of a minute to declare a target unhealthy.
func slowCheck() (check v1alpha1.HealthCheck) {
	check.Interval.Duration, check.Threshold = 10*time.Second, 5
	return check
}

// failSecondNode gives the balancer a check that the second node never passes, although it can serve.
func failSecondNode(l Live, spec *providers.Spec) {
	spec.HealthCheck, spec.HealthCheckNodePort = slowCheck(), l.Backends.Partial
}

// usesUnchecked adds the second node, which cannot pass the check, and reports whether it answers a request.
func (x *experiment) usesUnchecked() (bool, string) {
	old := x.live.Backends.Old
	x.converge(old.Names[0])
	x.spec.Targets = x.Nodes[:2]
	got := x.during(x.ask, x.live.Watch, func() { x.ensure(x.driver, &x.spec) })
	if out := x.health(); out.Targets != 2 || out.Healthy != 1 {
		x.fatalf("%d of %d targets are healthy, and the experiment needs 1 of 2", out.Healthy, out.Targets)
	}
	used := got.answers[old.Names[1]]
	if used == 0 {
		if got.failed > 0 {
			x.fatalf("%s, and those may have gone to the new target", got)
		}
		// Its silence means nothing unless it answers once it passes.
		x.spec.HealthCheckNodePort, x.spec.Options = x.live.Backends.Healthy, nil
		x.converge(old.Names[:]...)
	}
	return used > 0, fmt.Sprintf("a target that never passed its check answered %d of %d requests", used, got.sent)
}

// health returns an outcome in which the cloud has reported the targets' health.
func (x *experiment) health() providers.Outcome {
	known := func(o providers.Outcome) bool { return !o.HealthUnknown }
	return x.ensureUntil(x.driver, &x.spec, "told the targets' health", known)
}

// refusal brings the balancer to its spec. It returns an error if the cloud refuses for one of these reasons, or keeps
// accepting a change that it does not store. Any other error ends the experiment.
func (x *experiment) refusal(reasons ...string) *providers.Error {
	const tooOften = 5
	made := map[string]int{}
	e := x.settle(x.driver, "Ensure", func() *providers.Error {
		out, e := x.ensureOnce(x.driver, &x.spec)
		if e != nil && e.Kind == providers.KindRetry {
			clear(made) // The driver repeats a change that has failed.
		}
		for _, change := range out.Changes {
			if made[change]++; made[change] == tooOften {
				return providers.AsError(providers.NeedsUser(providers.ReasonCloudRejected,
					"the cloud accepted this %d times, and did not store it: %s", tooOften, change))
			}
		}
		return e
	})
	if e != nil && !slices.Contains(reasons, e.Reason) {
		x.fatalf("Ensure: %s: %v", e.Reason, e)
	}
	return e
}
