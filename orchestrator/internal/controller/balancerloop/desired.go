package balancerloop

import (
	"context"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// wish is all that the cluster asks of one balancer now.
type wish struct {
	admitted *admitted
	account  *accounts.Account
	session  *sessions.Session
	spec     providers.Spec
	reading  providers.Reading
	// undecided is set if status.decided was needed, and is missing or stale.
	undecided bool
	// pods is whether any Pod could make a target healthy.
	pods bool
	// doomed is set when the targets will fail their checks, whatever the cloud
	// says now: under Local, the region has no ready Pod.
	doomed bool
	// bridged is what the status says once the cloud matches.
	bridged bool
}

func (p *pass) wish(ctx context.Context, svc *corev1.Service, account *accounts.Account, session *sessions.Session) (*wish, error) {
	rb := p.rb
	reading := account.Cloud.Reading(p.admitted.settings)
	endpoints, err := p.View.Slices(ctx, cluster.ServiceOf(rb))
	if err != nil {
		return nil, err
	}
	w := &wish{admitted: p.admitted, account: account, session: session, reading: reading, spec: settings.Spec(p.owner(), p.admitted.settings)}
	workload := placement.Workload{Local: w.spec.Policy == corev1.ServiceExternalTrafficPolicyLocal, Pods: endpoints.Pods()}
	targets := p.nodes.Targets(workload, settings.RegionOf(rb), account.Name, reading.NodeSelector)
	w.setTargets(targets)
	w.spec.Class, w.spec.Published = rb.Spec.Class, rb.Status.PublishedAt != nil
	w.pods = cluster.Best(workload.Pods) >= placement.Terminating
	if reading.PodTargets {
		w.spec.Endpoints = endpoints.Endpoints(slices.Concat(targets.Nodes, targets.Standby, targets.Unplaced))
	}
	if w.admitted.closed {
		w.spec.Mode = providers.Close
	}
	if len(w.spec.Addresses)+len(w.spec.Adopt) > 0 {
		w.spec.Regions = w.wantedRegions(svc, rb)
	}
	if workload.Local && !reading.PodTargets && !account.Cloud.OnPremises {
		err = p.bridge(ctx, w, svc, workload, targets)
	}
	w.doomed = workload.Local && !w.bridged && targets.Best != placement.Ready && len(targets.Unplaced) == 0
	return w, err
}

func (w *wish) setTargets(t placement.Targets) {
	w.spec.Targets, w.spec.Standby, w.spec.Unplaced = t.Nodes, t.Standby, t.Unplaced
}

// bridge points a balancer whose region has no ready Pod at the companion
// Service. The companion's nodePorts work on every node and the Service's own
// only where Pods are, so each switch takes two steps: on the way in the ports
// change before nodes are added, and on the way out after they are removed.
func (p *pass) bridge(ctx context.Context, w *wish, svc *corev1.Service, workload placement.Workload, local placement.Targets) error {
	status := p.rb.Status
	if status.PublishedAt == nil || local.Best == placement.Ready && !status.Bridged {
		return nil
	}
	companion, err := p.View.Bridge(ctx, cluster.ServiceOf(p.rb))
	if companion == nil {
		return err
	}
	ports, ok := bridgePorts(w.spec.Ports, companion)
	if !ok {
		return nil
	}
	keptByUnplaced := status.Unplaced != nil && status.Unplaced.Targets > 0
	w.bridged = local.Best != placement.Ready && !keptByUnplaced &&
		(status.Bridged || cluster.Best(workload.Pods) == placement.Ready) && w.mayBridge(svc, p.rb)
	if !w.bridged && !status.Bridged {
		return nil
	}
	w.spec.Policy, w.spec.Ports = corev1.ServiceExternalTrafficPolicyCluster, ports
	if w.bridged && status.Bridged {
		w.setTargets(p.nodes.Targets(placement.Workload{}, settings.RegionOf(p.rb), w.account.Name, w.reading.NodeSelector))
	}
	return nil
}

func bridgePorts(own []v1alpha1.Port, companion *corev1.Service) ([]v1alpha1.Port, bool) {
	ports := slices.Clone(own)
	for i, p := range ports {
		j := slices.IndexFunc(companion.Spec.Ports, func(c corev1.ServicePort) bool { return c.Name == p.Name && c.Protocol == p.Protocol })
		if j < 0 || companion.Spec.Ports[j].NodePort == 0 {
			return nil, false
		}
		ports[i].NodePort = companion.Spec.Ports[j].NodePort
	}
	return ports, true
}

// same reports whether the driver would do the same for both wishes. Nodes are
// compared by pointer: the view keeps one for as long as the node is unchanged.
func (w *wish) same(o *wish, keptStandby bool) bool {
	if o == nil {
		return false
	}
	a, b := &w.spec, &o.spec
	standbyCounts := keptStandby || len(a.Targets) == 0
	return w.admitted == o.admitted && w.account == o.account && w.session == o.session &&
		w.pods == o.pods && w.doomed == o.doomed && w.bridged == o.bridged && slices.Equal(a.Regions, b.Regions) &&
		a.Policy == b.Policy && slices.Equal(a.Ports, b.Ports) &&
		slices.Equal(a.Targets, b.Targets) && slices.Equal(a.Unplaced, b.Unplaced) && reflect.DeepEqual(a.Endpoints, b.Endpoints) &&
		(!standbyCounts || a.Published == b.Published && slices.Equal(a.Standby, b.Standby))
}
