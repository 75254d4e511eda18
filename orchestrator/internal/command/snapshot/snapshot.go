// Package snapshot holds the objects that the commands reason about, whether
// they come from files or from a cluster.
package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/drains"
	"github.com/spanlb/spanlb/orchestrator/internal/model/groups"
	"github.com/spanlb/spanlb/orchestrator/internal/model/policies"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Key names a namespaced object.
type Key = types.NamespacedName

// Compare orders keys by namespace, then name.
func Compare(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Snapshot is a set of objects at one moment.
type Snapshot struct {
	// Install is the kube-system UID.
	Install  string
	Nodes    map[string]*corev1.Node
	Accounts map[string]*v1alpha1.CloudAccount
	Drains   drains.Set
	Policies map[string]*v1alpha1.BalancerPolicy
	// Namespaces has their labels. One that is missing has only the label that holds its name.
	Namespaces map[string]labels.Set
	Services   map[Key]*corev1.Service
	// Slices and Balancers are keyed by Service.
	Slices    map[Key]cluster.Slices
	Balancers map[Key][]*v1alpha1.RegionalBalancer
	// Histories have the verdicts of the controller's probes, which are in no other object.
	Histories map[Key]*v1alpha1.ServiceHistory
	// Pods and Workloads are keyed by namespace.
	Pods      map[string][]*corev1.Pod
	Workloads map[string][]Workload
}

// Workload stands for Pods that are yet to be scheduled.
type Workload struct {
	Kind, Name string
	// Replicas is ignored for a workload that runs on every node.
	Replicas  int
	EveryNode bool
	// Selector picks the Pods that it has now.
	Selector labels.Selector
	Labels   map[string]string
	Spec     corev1.PodSpec
}

// Group names a shared balancer in a report.
type Group struct {
	Name string `json:"name"`
	// Balancer is its number among the group's in the region, or 0 for a Service that is on none yet.
	Balancer int32 `json:"balancer"`
}

// GroupOf returns nil if the balancer is the Service's own.
func GroupOf(rb *v1alpha1.RegionalBalancer) *Group {
	if group, shared := settings.GroupOf(rb); shared {
		return &Group{group.Name, rb.Status.Generation}
	}
	return nil
}

func (g *Group) String() string {
	switch {
	case g == nil:
		return ""
	case g.Balancer > 1:
		return fmt.Sprintf("group %s #%d", g.Name, g.Balancer)
	}
	return "group " + g.Name
}

// New returns an empty snapshot.
func New() *Snapshot {
	return &Snapshot{
		Nodes: map[string]*corev1.Node{}, Accounts: map[string]*v1alpha1.CloudAccount{}, Drains: drains.Set{},
		Policies: map[string]*v1alpha1.BalancerPolicy{}, Namespaces: map[string]labels.Set{},
		Services: map[Key]*corev1.Service{}, Slices: map[Key]cluster.Slices{},
		Balancers: map[Key][]*v1alpha1.RegionalBalancer{}, Histories: map[Key]*v1alpha1.ServiceHistory{},
		Pods: map[string][]*corev1.Pod{}, Workloads: map[string][]Workload{},
	}
}

// World reads the nodes, accounts and policies as the controller does.
func (s *Snapshot) World(catalog *settings.Catalog) decide.World {
	set := accounts.Set{}
	for name, account := range s.Accounts {
		set[name] = accounts.Read(catalog, account)
	}
	nodes := make([]*regions.Node, 0, len(s.Nodes))
	for _, n := range s.Nodes {
		nodes = append(nodes, regions.NodeOf(n))
	}
	world := decide.NewWorld(catalog, set, nodes)
	world.Drains, world.Install = s.Drains, s.Install
	namespaces, fleet := map[string]labels.Set{}, &groups.Index{}
	for key := range s.Services {
		namespaces[key.Namespace] = labels.Merge(s.Namespaces[key.Namespace],
			labels.Set{corev1.LabelMetadataName: key.Namespace})
	}
	for _, balancers := range s.Balancers {
		for _, rb := range balancers {
			fleet.Add(rb)
		}
	}
	world.Catalog.Policies, world.Fleet = policies.NewSet(s.Policies, namespaces), fleet
	return world
}

// Recorded returns the last state in a Service's history, which is empty if it has none.
func (s *Snapshot) Recorded(key Key) timeline.State {
	if h := s.Histories[key]; h != nil {
		return h.Last
	}
	return timeline.State{}
}

// Observe returns a Service's balancers by name, and whether it is down, as the controller sees them.
func (s *Snapshot) Observe(key Key) (_ map[string]timeline.Balancer, down bool) {
	last := s.Recorded(key)
	in := timeline.Input{
		Balancers: s.Balancers[key], Verdicts: timeline.Verdicts(last),
		Failure:     func(*v1alpha1.RegionalBalancer) (p providers.Problem, failed bool) { return p, false },
		WhyUnwanted: func(*v1alpha1.RegionalBalancer) string { return "it is no longer wanted" },
	}
	if svc := s.Services[key]; svc != nil && svc.DeletionTimestamp == nil {
		in.Service = svc
	}
	now, byName := timeline.Observe(last, in, time.Now()), map[string]timeline.Balancer{}
	for _, b := range now.Balancers {
		// The controller also sees the Pods.
		noPods := func(was timeline.Balancer) bool { return was.Name == b.Name && was.Health == timeline.Backends }
		if timeline.IsUnhealthy(b) && slices.ContainsFunc(last.Balancers, noPods) {
			b.Health = timeline.Backends
		}
		byName[b.Name] = b
	}
	return byName, now.Health == timeline.Down
}

// Regions returns the regions that have a node or a balancer, in order.
func (s *Snapshot) Regions(world decide.World) []regions.Region {
	all := world.Map.Regions()
	for _, balancers := range s.Balancers {
		for _, rb := range balancers {
			all = append(all, settings.RegionOf(rb))
		}
	}
	slices.SortFunc(all, regions.Region.Compare)
	return slices.Compact(all)
}
