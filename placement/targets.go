package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/regions"
)

// Pods is the state of a Service's endpoints on one node. The states are ordered from worst to best.
type Pods int

const (
	// NoPods also stands for Pods that are terminating and no longer serve.
	NoPods Pods = iota
	// Starting Pods are not ready yet.
	Starting
	// Terminating Pods still serve.
	Terminating
	// Ready Pods take new connections.
	Ready
)

// Workload is what decides a Service's targets.
type Workload struct {
	// Local is externalTrafficPolicy: Local.
	Local bool
	// Pods holds the best state of the Service's endpoints by node name.
	Pods map[string]Pods
}

// Targets are one balancer's nodes, each list sorted by name.
type Targets struct {
	// Wanted is true if the region needs a balancer for these nodes.
	Wanted bool
	Nodes  []*regions.Node
	// Standby has the region's other nodes that are not excluded by label. It may
	// repeat Nodes, so that all Services can share one list.
	Standby []*regions.Node
	// Excluded has the nodes that are excluded by label, but only while Nodes is empty. One
	// that is a target then stays one, until the region has drained.
	Excluded []*regions.Node
	// Unplaced are nodes that no account covers and that may belong to this region, such as a target that lost its
	// region label.
	Unplaced []*regions.Node
	// Best is the best state of the Pods on the nodes that may be targets.
	Best Pods
	// Leaving is true if the region has nodes, but each is excluded, tainted or being deleted.
	Leaving bool
}

// Targets returns the nodes for an account's balancer in a region. A nil
// selector takes every node.
func (m *Map) Targets(w Workload, region regions.Region, account string, selector labels.Selector) Targets {
	var g group
	if a := m.regions[region]; a != nil {
		g = a.covered[account]
	}
	t := w.choose(g, selector)
	for _, n := range slices.Concat(w.usableNodes(m.uncovered[""]), w.usableNodes(m.uncovered[region.Name])) {
		if n.Region.Provider == region.Provider || !slices.Contains(m.clouds, n.Region.Provider) {
			t.Unplaced = append(t.Unplaced, n)
		}
	}
	slices.SortFunc(t.Unplaced, byName)
	return t
}

// usable reports whether a node may be a target. Under Local, a tainted node's
// Pods still need their traffic until they are evicted.
func (w Workload) usable(n *regions.Node) bool {
	return n.Eligible() || w.Local && n.Disrupted && !n.Excluded && w.Pods[n.Name] >= Terminating
}

// policyNodes returns, sorted, the nodes that the traffic policy allows as targets.
func (w Workload) policyNodes(g group) []*regions.Node {
	if !w.Local {
		return g.nodes
	}
	return w.nodesWithPods(g)
}

// usableNodes returns those of policyNodes that are usable.
func (w Workload) usableNodes(g group) []*regions.Node {
	if !w.Local {
		return slices.Clip(g.eligible)
	}
	return filter(w.nodesWithPods(g), w.usable)
}

// nodesWithPods returns a sorted list. It iterates over the Pods if there are fewer of them than nodes, so that a small
// Service stays cheap in a large region.
func (w Workload) nodesWithPods(g group) []*regions.Node {
	if len(g.nodes) <= len(w.Pods) {
		return filter(g.nodes, func(n *regions.Node) bool { return w.Pods[n.Name] != NoPods })
	}
	var nodes []*regions.Node
	for name, pods := range w.Pods {
		if n := g.byName[name]; n != nil && pods != NoPods {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, byName)
	return nodes
}

func (w Workload) choose(g group, selector labels.Selector) Targets {
	selected := func(n *regions.Node) bool { return selector == nil || selector.Matches(labels.Set(n.Labels)) }
	usable := w.usableNodes(g)
	if selector != nil {
		usable = filter(usable, selected)
	}
	t := Targets{Wanted: len(usable) > 0, Nodes: usable, Standby: slices.Clip(g.included)}
	withPods := usable
	if !w.Local {
		withPods = filter(w.nodesWithPods(g), func(n *regions.Node) bool { return w.usable(n) && selected(n) })
	}
	for _, n := range withPods {
		t.Best = max(t.Best, w.Pods[n.Name])
	}
	if w.Local {
		t.Nodes = filter(usable, func(n *regions.Node) bool {
			return t.Best >= Terminating && w.Pods[n.Name] == t.Best
		})
	}
	if len(t.Nodes) == 0 {
		t.Excluded = filter(g.excluded, selected)
	}
	if selector != nil {
		t.Standby = filter(t.Standby, selected)
	}
	t.Leaving = len(t.Standby)+len(t.Excluded) > 0 && !slices.ContainsFunc(t.Standby, (*regions.Node).Eligible)
	if len(t.Standby) == len(t.Nodes) {
		t.Standby = nil
	}
	return t
}

// filter returns nodes without a copy if all of them are kept, which is the usual case.
func filter(nodes []*regions.Node, keep func(*regions.Node) bool) []*regions.Node {
	drop := func(n *regions.Node) bool { return !keep(n) }
	if !slices.ContainsFunc(nodes, drop) {
		return slices.Clip(nodes)
	}
	var kept []*regions.Node
	for _, n := range nodes {
		if keep(n) {
			kept = append(kept, n)
		}
	}
	return kept
}
