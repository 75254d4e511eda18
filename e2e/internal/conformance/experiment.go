package conformance

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// FrontPort is where the experiments' balancers listen. A simulator can bind it without root.
const FrontPort = 8080

// Live is an account whose first two nodes have backends.
type Live struct {
	Harness
	// Cluster is the cluster id of all that the experiments make.
	Cluster  string
	Backends Backends
	// Watch is how long traffic is watched after a change.
	Watch time.Duration
	// Dial connects to a balancer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Announce makes the nodes serve a passthrough balancer's address from the old backends.
	Announce func(context.Context, netip.Addr) error
	// PolicyOnly is the user's word that the credentials have only the IAM policy that spanlb ships.
	PolicyOnly bool
	// Certificate is the ARN of a certificate at AWS.
	Certificate string
}

// Backends answer HTTP on any path, and keep connections open.
type Backends struct {
	// Old and New are served by both nodes, each from a backend of its own.
	Old, New NodePortBackends
	// Healthy and Partial are health ports. Both nodes pass a check of Healthy, and only the first one of Partial.
	Healthy, Partial int32
}

// NodePortBackends are the backends behind one nodePort.
type NodePortBackends struct {
	NodePort int32
	// Names has, for each node, a text that only its backend's replies contain.
	Names [2]string
}

// Verdict is how an experiment came out.
type Verdict string

// The verdicts. Failed means that the experiment broke off, which says nothing about its claim.
const (
	Confirmed  Verdict = "confirmed"
	Refuted    Verdict = "refuted"
	NotChecked Verdict = "not checked"
	Failed     Verdict = "failed"
)

// Experiment tests one claim.
type Experiment struct {
	Name, Claim string
	// Lacks, if not empty, says why the experiment cannot run.
	Lacks string
	// Balancers is how many it has at once, and MonthlyPrice is that of each.
	Balancers    int
	MonthlyPrice providers.Price

	// prepare completes the balancer's first spec.
	prepare func(Live, *providers.Spec)
	run     func(*experiment) (holds bool, evidence string)
}

// Finding is the result of an experiment.
type Finding struct {
	Verdict  Verdict
	Evidence string
	// Left has the failures of the clean-up.
	Left []string
}

// Experiments returns the main job, followed by what spanlb believes of the account's cloud.
func (l Live) Experiments() []Experiment {
	all := l.trafficExperiments()
	switch l.Provider.Info().Name {
	case "linode":
		all = append(all, linodeExperiments()...)
	case "aws":
		all = append(all, l.awsExperiments()...)
	case "gcp":
		all = append(all, l.gcpExperiments()...)
	case "azure":
		all = append(all, azureExperiments()...)
	}
	// The backends do not exist yet, and any nodePort has the same price.
	l.Backends = Backends{
		Old:     NodePortBackends{NodePort: NodePort, Names: [2]string{"a"}},
		Healthy: HealthNodePort, Partial: HealthNodePort,
	}
	account := l.Account
	account.Credentials = nil
	for i, e := range all {
		if all[i].Balancers = max(e.Balancers, 1); e.Lacks != "" {
			continue
		}
		assessed := l.Provider.Assess(account, l.begin(context.Background(), e).spec)
		if all[i].MonthlyPrice = assessed.MonthlyPrice; len(assessed.Refusals) > 0 {
			all[i].Lacks = "this account cannot have its balancer: " + assessed.Refusals[0].Message
		}
	}
	return all
}

// experiment is one run of an [Experiment].
type experiment struct {
	*trial
	live   Live
	driver *process
	spec   providers.Spec
	// address is the balancer's, once converge has seen one.
	address atomic.Pointer[netip.Addr]
}

// begin gives the experiment the spec of a Service with policy Local and a Pod on the first node.
func (l Live) begin(ctx context.Context, e Experiment) *experiment {
	t := newTrial(ctx, l.Harness)
	t.cluster = l.Cluster
	spec := t.specIn(e.Name, t.Region, t.Nodes[:1])
	spec.Ports = []v1alpha1.Port{port(FrontPort, l.Backends.Old.NodePort)}
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, l.Backends.Healthy
	if l.Provider.Info().Passthrough {
		spec.Ports[0].NodePort = 0
	}
	if e.prepare != nil {
		e.prepare(l, &spec)
	}
	return &experiment{trial: t, live: l, spec: spec}
}

// Run runs an experiment, and deletes what it made, also if ctx ends.
func (l Live) Run(ctx context.Context, e Experiment) Finding {
	if e.Lacks != "" {
		return Finding{Verdict: NotChecked, Evidence: e.Lacks}
	}
	x, found := l.begin(ctx, e), Finding{Verdict: Refuted}
	together(func() {
		x.driver = x.start()
		var holds bool
		if holds, found.Evidence = e.run(x); holds {
			found.Verdict = Confirmed
		}
	})
	switch {
	case ctx.Err() != nil:
		found = Finding{Verdict: NotChecked, Evidence: "interrupted"}
	case len(x.failures) > 0:
		found = Finding{Verdict: Failed, Evidence: strings.Join(x.failures, "; ")}
	}
	x.failures = nil
	// With credentials that never worked, a clean-up would fail and report a leak that cannot be.
	if x.driver != nil && slices.ContainsFunc(x.driver.requests, func(r request) bool { return r.write }) {
		together(func() { x.cleanUp(true) })
	}
	found.Left = x.failures
	return found
}
