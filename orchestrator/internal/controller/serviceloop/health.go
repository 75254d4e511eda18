package serviceloop

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// healthy reports whether a balancer serves, or will once it is on the bridge.
func (r *reconciliation) healthy(b decide.Desired) bool {
	status, t := b.Existing.Status, b.Targets
	switch {
	case status.HealthyTargets == 0:
		return false
	case len(t.Unplaced) > 0 && b.Wanted:
		return true
	case len(t.Nodes)+len(t.Standby) == 0:
		return false
	case !r.noBackends(b):
		return true
	}
	cloud := r.View.Catalog.Clouds[b.Spec.Provider]
	bridgeable := r.bridged && status.PublishedAt != nil && cloud.Bridges(r.settings.Clouds[cloud.Name].Reading)
	return bridgeable && cluster.Best(r.pods) == placement.Ready
}

// noBackends reports whether Kubernetes shows nothing that could serve the balancer's
// traffic. It ignores the cloud's count of healthy targets, which is stale until the health
// checks fail and while the cloud's API is down.
func (r *reconciliation) noBackends(b decide.Desired) bool {
	status, t := b.Existing.Status, b.Targets
	ready := func(n *regions.Node) bool { return r.pods[n.Name] == placement.Ready }
	needsPod := r.settings.Local() && !status.Bridged
	switch {
	case r.settings.Clouds[b.Spec.Provider].PodTargets:
		return !slices.ContainsFunc(slices.Concat(t.Nodes, t.Standby, t.Unplaced), ready)
	case slices.ContainsFunc(b.UnplacedTargets(), func(n *regions.Node) bool { return !needsPod || ready(n) }):
		return false
	case len(t.Nodes)+len(t.Standby) == 0, needsPod && t.Best != placement.Ready:
		return true
	case slices.ContainsFunc(status.Addresses, isVIP) && len(t.Nodes) > 0 && !slices.ContainsFunc(t.Nodes, isUp):
		// DNS servers in the cluster cannot probe a VIP, so nothing else shows that the region and its API are dead.
		return true
	}
	// The region can serve, but the cloud may still point at nodes that the Pods have left
	// or that are gone.
	targets := r.View.Balancers.Seen(b.Existing).Nodes
	return len(targets) > 0 && !slices.ContainsFunc(targets, func(target *regions.Node) bool {
		node, _ := r.world.Map.Node(target.Name)
		return node != nil && (!needsPod || r.pods[node.Name] >= placement.Terminating)
	})
}

func isVIP(a v1alpha1.Address) bool { return a.Mode == corev1.LoadBalancerIPModeVIP }

func isUp(n *regions.Node) bool { return !n.NotReady }
