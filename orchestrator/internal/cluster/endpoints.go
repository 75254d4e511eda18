package cluster

import (
	"maps"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

// Slices are one Service's EndpointSlices.
type Slices []discoveryv1.EndpointSlice

func stateOf(e discoveryv1.Endpoint) placement.Pods {
	ready, terminating := ptr.Deref(e.Conditions.Ready, true), ptr.Deref(e.Conditions.Terminating, false)
	switch {
	case ready:
		return placement.Ready
	case !terminating:
		return placement.Starting
	case ptr.Deref(e.Conditions.Serving, false):
		return placement.Terminating
	}
	return placement.NoPods
}

// Pods returns the best state of the endpoints on each node. Endpoints with no node have
// the key "".
func (s Slices) Pods() map[string]placement.Pods {
	n := 0
	for i := range s {
		n += len(s[i].Endpoints)
	}
	pods := make(map[string]placement.Pods, n)
	for i := range s {
		for _, e := range s[i].Endpoints {
			node := ptr.Deref(e.NodeName, "")
			pods[node] = max(pods[node], stateOf(e))
		}
	}
	return pods
}

// Best returns the best state among all nodes.
func Best(pods map[string]placement.Pods) placement.Pods {
	best := placement.NoPods
	for state := range maps.Values(pods) {
		best = max(best, state)
	}
	return best
}

// Gated returns the addresses and nodes of the endpoints that are not ready, and that atGate accepts.
func (s Slices) Gated(atGate func(address string) bool) (addresses, nodes map[string]bool) {
	addresses, nodes = map[string]bool{}, map[string]bool{}
	for i := range s {
		for _, e := range s[i].Endpoints {
			if stateOf(e) == placement.Starting && len(e.Addresses) > 0 && atGate(e.Addresses[0]) {
				addresses[e.Addresses[0]], nodes[ptr.Deref(e.NodeName, "")] = true, true
			}
		}
	}
	return addresses, nodes
}

// Endpoints returns the ready Pods on the given nodes or, if there are none, the
// terminating ones that still serve. It adds the gated addresses, and sorts by address.
func (s Slices) Endpoints(nodes []*regions.Node, gated map[string]bool) []providers.Endpoint {
	byName := make(map[string]*regions.Node, len(nodes))
	for _, n := range nodes {
		byName[n.Name] = n
	}
	found := map[placement.Pods][]providers.Endpoint{}
	for i := range s {
		ports := map[string]int32{}
		for _, p := range s[i].Ports {
			ports[ptr.Deref(p.Name, "")] = ptr.Deref(p.Port, 0)
		}
		for _, e := range s[i].Endpoints {
			node := byName[ptr.Deref(e.NodeName, "")]
			if node == nil || len(e.Addresses) == 0 {
				continue
			}
			address, err := netip.ParseAddr(e.Addresses[0])
			if err == nil && (stateOf(e) != placement.Starting || gated[e.Addresses[0]]) {
				found[stateOf(e)] = append(found[stateOf(e)],
					providers.Endpoint{Address: address, Node: node, Ports: ports})
			}
		}
	}
	endpoints := found[placement.Ready]
	if len(endpoints) == 0 {
		endpoints = found[placement.Terminating]
	}
	endpoints = append(endpoints, found[placement.Starting]...)
	slices.SortFunc(endpoints, func(a, b providers.Endpoint) int { return a.Address.Compare(b.Address) })
	// A Pod that moves between two slices is briefly listed in both.
	return slices.CompactFunc(endpoints, func(a, b providers.Endpoint) bool { return a.Address == b.Address })
}
