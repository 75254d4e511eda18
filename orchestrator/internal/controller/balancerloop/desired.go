package balancerloop

import (
	"context"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// desired is the complete desired state of one cloud balancer.
type desired struct {
	admitted *admitted
	account  *accounts.Account
	session  *sessions.Session
	spec     providers.Spec
	reading  providers.Reading
	// undecided is set if status.decided was needed, and is missing or stale.
	undecided bool
	// hasPods is whether any Pod could make a target healthy.
	hasPods bool
	// noReadyPods is set under policy Local when the region has no ready Pod. The targets
	// will then fail their checks, even if the cloud still reports them healthy.
	noReadyPods bool
	// gated is whether a readiness gate may wait for the health of one of spec.Endpoints.
	gated bool
	// bridged is the value for status.bridged once the cloud matches.
	bridged bool
}

func (r *reconciliation) desiredState(
	ctx context.Context, svc *corev1.Service, account *accounts.Account, session *sessions.Session,
) (*desired, error) {
	rb := r.rb
	reading := account.Cloud.Reading(r.admitted.settings)
	endpoints, err := r.View.Slices(ctx, cluster.ServiceOf(rb))
	if err != nil {
		return nil, err
	}
	d := &desired{
		admitted: r.admitted, account: account, session: session, reading: reading,
		spec: settings.Spec(r.owner(), r.admitted.settings),
	}
	workload := placement.Workload{
		Local: d.spec.Policy == corev1.ServiceExternalTrafficPolicyLocal, Pods: endpoints.Pods(),
	}
	targets := r.nodes.Targets(workload, settings.RegionOf(rb), account.Name, reading.NodeSelector)
	d.spec.Class, d.spec.Published = rb.Spec.Class, rb.Status.PublishedAt != nil
	gatedPods, gatedNodes := endpoints.Gated(r.View.AtGate(ctx, rb.Namespace))
	if d.setTargets(targets); workload.Local && len(gatedNodes) > 0 {
		d.addNodes(gatedNodes)
	}
	d.hasPods = cluster.Best(workload.Pods) >= placement.Terminating
	if reading.PodTargets {
		d.spec.Endpoints = endpoints.Endpoints(slices.Concat(targets.Nodes, d.spec.Standby, targets.Unplaced),
			gatedPods)
		d.gated = slices.ContainsFunc(d.spec.Endpoints, func(e providers.Endpoint) bool {
			return gatedPods[e.Address.String()]
		})
	}
	if d.admitted.closed {
		d.spec.Mode = providers.Close
	}
	if len(d.spec.Addresses)+len(d.spec.Adopt) > 0 {
		d.spec.Regions = d.wantedRegions(svc, rb)
	}
	if workload.Local && account.Cloud.Bridges(reading) {
		err = r.bridge(ctx, d, svc, workload, targets)
	}
	d.noReadyPods = workload.Local && !d.bridged && targets.Best != placement.Ready && len(targets.Unplaced) == 0
	return d, err
}

func (d *desired) setTargets(t placement.Targets) {
	d.spec.Targets, d.spec.Standby, d.spec.Unplaced = t.Nodes, t.Standby, t.Unplaced
	if d.spec.Published && len(t.Excluded) > 0 {
		d.spec.Standby = slices.Concat(t.Standby, t.Excluded)
	}
}

// addNodes makes targets of the nodes of gated Pods, so that the cloud is checking them by
// the time that the gates open. They fail those checks until then, and get no traffic.
func (d *desired) addNodes(names map[string]bool) {
	nodes := slices.Clone(d.spec.Targets)
	for _, n := range d.spec.Standby {
		if names[n.Name] && n.Eligible() {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *regions.Node) int { return strings.Compare(a.Name, b.Name) })
	d.spec.Targets = slices.Compact(nodes)
}

// bridge points the balancer at the companion Service if its region has no ready Pod. The
// companion's nodePorts work on every node, but the Service's own work only on nodes with
// Pods. So each switch takes two steps. Onto the bridge: change the ports, then add nodes.
// Off it: remove the nodes, then change the ports.
func (r *reconciliation) bridge(
	ctx context.Context, d *desired, svc *corev1.Service, workload placement.Workload, local placement.Targets,
) error {
	status := r.rb.Status
	unneeded := status.PublishedAt == nil || local.Best == placement.Ready && !status.Bridged
	if unneeded && !r.shared {
		return nil
	}
	companion, err := r.View.Bridge(ctx, cluster.ServiceOf(r.rb))
	if companion == nil {
		return err
	}
	ports, ok := bridgePorts(d.spec.Ports, companion)
	for _, p := range slices.Concat(d.spec.Ports, ports) {
		d.spec.BridgeNodePorts = append(d.spec.BridgeNodePorts, p.NodePort)
	}
	if !ok || unneeded {
		return nil
	}
	keptByUnplaced := status.Unplaced != nil && status.Unplaced.Targets > 0
	d.bridged = local.Best != placement.Ready && !keptByUnplaced &&
		(status.Bridged || cluster.Best(workload.Pods) == placement.Ready) && d.mayBridge(svc, r.rb)
	if !d.bridged && !status.Bridged {
		return nil
	}
	d.spec.Policy, d.spec.Ports = corev1.ServiceExternalTrafficPolicyCluster, ports
	d.spec.LeavingBridge = !d.bridged
	if d.bridged && status.Bridged {
		allNodes := placement.Workload{}
		d.setTargets(r.nodes.Targets(allNodes, settings.RegionOf(r.rb), d.account.Name, d.reading.NodeSelector))
	}
	return nil
}

func bridgePorts(own []v1alpha1.Port, companion *corev1.Service) ([]v1alpha1.Port, bool) {
	ports := slices.Clone(own)
	for i, p := range ports {
		j := slices.IndexFunc(companion.Spec.Ports, func(c corev1.ServicePort) bool {
			return c.Name == p.Name && c.Protocol == p.Protocol
		})
		if j < 0 || companion.Spec.Ports[j].NodePort == 0 {
			return nil, false
		}
		ports[i].NodePort = companion.Spec.Ports[j].NodePort
	}
	return ports, true
}

// given is what the loop keeps of a desired state, to notice a change.
type given struct {
	scalars
	regions                    []string
	ports                      []v1alpha1.Port
	targets, standby, unplaced []*regions.Node
	endpoints                  []providers.Endpoint
	published                  bool
}

type scalars struct {
	admitted                      *admitted
	account                       *accounts.Account
	session                       *sessions.Session
	policy                        corev1.ServiceExternalTrafficPolicy
	hasPods, noReadyPods, bridged bool
}

func (d *desired) given() *given {
	s := &d.spec
	return &given{
		scalars: scalars{d.admitted, d.account, d.session, s.Policy, d.hasPods, d.noReadyPods, d.bridged},
		regions: s.Regions, ports: s.Ports, endpoints: s.Endpoints, published: s.Published,
		targets: s.Targets, standby: s.Standby, unplaced: s.Unplaced,
	}
}

// same reports whether a and b would make the driver do the same. Nodes are compared by
// pointer, because the view keeps a node's pointer until the node changes.
func (a *given) same(b *given, keptStandby bool) bool {
	standbyCounts := keptStandby || len(a.targets) == 0
	return b != nil && a.scalars == b.scalars && slices.Equal(a.regions, b.regions) && slices.Equal(a.ports, b.ports) &&
		slices.Equal(a.targets, b.targets) && slices.Equal(a.unplaced, b.unplaced) &&
		reflect.DeepEqual(a.endpoints, b.endpoints) &&
		(!standbyCounts || a.published == b.published && slices.Equal(a.standby, b.standby))
}
