// Package placement works out which regions get a balancer for a Service, and
// which nodes each one targets. It takes plain values: no client, no clock.
package placement

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/regions"
)

// selfManaged is the provider that CFKE gives to a user's own machines.
const selfManaged = "self-managed"

// Account is what placement needs of a CloudAccount.
type Account struct {
	Name, Provider string
	// OnPremises accounts cover nodes that are in none of the clouds.
	OnPremises bool
	// Selector is nil when the account has none.
	Selector labels.Selector
	// Sites are the regions that the account has settings for.
	Sites []string
}

// Map sorts a cluster's nodes into regions. It never changes once made.
type Map struct {
	clouds  []string
	nodes   map[string]nodeLocation
	regions map[regions.Region]*regionNodes
	// order lists the keys of regions.
	order []regions.Region
	// uncovered holds the nodes that no account covers, by the name of their region, which may be empty.
	uncovered map[string]group
	// unplaceable holds those of them that have a problem.
	unplaceable group
}

// nodeLocation is a node's region and accounts. For a node that cannot be placed, only node and problem are set.
type nodeLocation struct {
	node     *regions.Node
	region   regions.Region
	accounts []string
	problem  string
}

// regionNodes holds one region's nodes.
type regionNodes struct {
	all group
	// covered is keyed by account.
	covered map[string]group
}

// group is a set of nodes, with each list sorted by name.
type group struct {
	nodes  []*regions.Node
	byName map[string]*regions.Node
	// excluded are those that are excluded by label, and included the rest.
	included, excluded []*regions.Node
	// eligible are the targets under policy Cluster. All Services share the list.
	eligible []*regions.Node
}

func (g group) with(n *regions.Node) group {
	if g.byName == nil {
		g.byName = map[string]*regions.Node{}
	}
	g.nodes, g.byName[n.Name] = append(g.nodes, n), n
	if n.Excluded {
		g.excluded = append(g.excluded, n)
	} else {
		g.included = append(g.included, n)
	}
	if n.Eligible() {
		g.eligible = append(g.eligible, n)
	}
	return g
}

// NewMap groups nodes by region and account. clouds names the providers whose nodes no on-premises account may cover.
// Any other node goes to an account of its own provider if one covers it, and else to an on-premises one.
func NewMap(nodes []*regions.Node, accounts []Account, clouds []string) *Map {
	m := &Map{
		clouds: clouds, nodes: make(map[string]nodeLocation, len(nodes)), regions: map[regions.Region]*regionNodes{},
		uncovered: map[string]group{},
	}
	accounts = slices.SortedFunc(slices.Values(accounts), cloudsFirst)
	for _, n := range slices.SortedFunc(slices.Values(nodes), byName) {
		at := m.locate(n, accounts)
		m.nodes[n.Name] = at
		if len(at.accounts) == 0 {
			m.uncovered[n.Region.Name] = m.uncovered[n.Region.Name].with(n)
		}
		if at.problem != "" {
			m.unplaceable = m.unplaceable.with(n)
			continue
		}
		a := m.regions[at.region]
		if a == nil {
			a = &regionNodes{covered: map[string]group{}}
			m.regions[at.region] = a
		}
		a.all = a.all.with(n)
		for _, name := range at.accounts {
			a.covered[name] = a.covered[name].with(n)
		}
	}
	m.order = slices.SortedFunc(maps.Keys(m.regions), regions.Region.Compare)
	return m
}

// Regions lists the regions that have nodes, in order.
func (m *Map) Regions() []regions.Region { return slices.Clone(m.order) }

// Node returns a node and its region, which is zero if it cannot be placed.
// The node is nil if there is none of that name.
func (m *Map) Node(name string) (*regions.Node, regions.Region) {
	at := m.nodes[name]
	return at.node, at.region
}

func (m *Map) locate(n *regions.Node, accounts []Account) nodeLocation {
	if n.Region.Name == "" {
		return nodeLocation{
			node: n, problem: "no region; set the label topology.kubernetes.io/region or spanlb.dev/region",
		}
	}
	at := nodeLocation{node: n, region: n.Region}
	providerHasAccount := false
	for _, a := range accounts {
		providerHasAccount = providerHasAccount || a.Provider == n.Region.Provider
		// An on-premises node gets the provider of the first account that covers it.
		if m.covers(a, n) && (len(at.accounts) == 0 || a.Provider == at.region.Provider) {
			at.region.Provider = a.Provider
			at.accounts = append(at.accounts, a.Name)
		}
	}
	switch {
	case len(at.accounts) > 0:
	case n.Region.Provider == "":
		return nodeLocation{node: n, problem: "no provider; set the label spanlb.dev/provider"}
	case providerHasAccount:
		return nodeLocation{
			node: n,
			problem: "no CloudAccount of " + n.Region.Provider +
				" covers it; check the accounts' nodeSelector and regions",
		}
	}
	return at
}

func (m *Map) covers(a Account, n *regions.Node) bool {
	selected := a.Selector == nil || a.Selector.Matches(labels.Set(n.Labels))
	provider := n.Region.Provider
	switch {
	case !a.OnPremises:
		return selected && provider == a.Provider
	case slices.Contains(m.clouds, provider):
		return false
	case a.Selector != nil:
		return selected
	case len(a.Sites) > 0:
		ownsProvider := provider == a.Provider || provider == selfManaged || provider == ""
		return ownsProvider && slices.Contains(a.Sites, n.Region.Name)
	}
	return provider == a.Provider || provider == selfManaged
}

func byName(a, b *regions.Node) int { return cmp.Compare(a.Name, b.Name) }

func cloudsFirst(a, b Account) int {
	switch {
	case a.OnPremises == b.OnPremises:
		return cmp.Compare(a.Name, b.Name)
	case a.OnPremises:
		return 1
	}
	return -1
}
