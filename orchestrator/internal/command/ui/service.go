package ui

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/command/history"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/model/money"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// maxTargets bounds the nodes that are named for one balancer.
const maxTargets = 50

// serviceView is one Service. Service is nil if only its history is left.
type serviceView struct {
	Key     snapshot.Key
	Service *service
	Policy  string
	Price   money.Sum
	// Settings are its spanlb.dev annotations. Others may hold secrets.
	Settings []status.Default
	Answer   *dnsname.Explanation
	Cards    []card
	// NoTargets and NoHistory say why those are not shown.
	NoTargets, NoHistory error
	History              history.Report
}

// card is one balancer, with its share of the clients and its nodes.
type card struct {
	balancer
	// Part is nil unless the balancer is published under the name.
	Part        *dnsname.Part
	Targets     []target
	MoreTargets int
}

type target struct{ Name, Zone, Note string }

func (v serviceView) describe() (string, string) { return "service", v.Key.String() }

func (s *server) serviceView(f *fleet, r *http.Request) content {
	key := snapshot.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	v := serviceView{Key: key, NoHistory: f.historiesErr}
	if h := f.Histories[key]; h != nil {
		v.History.Add(h)
		slices.Reverse(v.History.Entries)
	}
	i := slices.IndexFunc(f.services, func(s *service) bool { return s.key() == key })
	switch {
	case i < 0 && s.Query.Namespace != "" && s.Query.Namespace != key.Namespace:
		return notFound("Another namespace", "This page shows only "+s.Query.Namespace+
			". Start spanlb ui with -n and the Service's namespace.")
	case i < 0 && len(v.History.Entries) == 0:
		return notFound("No such Service", "spanlb has neither this Service nor a history of it. Search the fleet.")
	case i < 0:
		return v
	}
	v.Service = f.services[i]
	v.Answer = dnsname.ExplainWith(f.Balancers[key], timeline.Verdicts(f.Recorded(key)))
	if svc := f.Services[key]; svc != nil {
		v.Policy, v.Settings = string(svc.Spec.ExternalTrafficPolicy), slices.Clone(v.Service.Defaults)
		for name, value := range svc.Annotations {
			if strings.HasPrefix(name, "spanlb.dev/") && name != v1alpha1.HostnameAnnotation {
				v.Settings = append(v.Settings, status.Default{Key: name, Value: value})
			}
		}
		slices.SortFunc(v.Settings, func(a, b status.Default) int { return cmp.Compare(a.Key, b.Key) })
	}
	var targets map[*v1alpha1.RegionalBalancer][]target
	targets, v.NoTargets = s.targets(r.Context(), f, key)
	for _, b := range v.Service.Balancers {
		c := card{balancer: b}
		for _, rb := range f.Balancers[key] {
			if rb.Spec.Provider+"/"+rb.Spec.Region != b.Name || rb.Spec.Generation != b.Generation {
				continue
			}
			if part, published := v.Answer.Parts[rb]; published {
				c.Part = &part
			}
			c.Targets = targets[rb][:min(len(targets[rb]), maxTargets)]
			c.MoreTargets = len(targets[rb]) - len(c.Targets)
		}
		v.Cards, v.Price = append(v.Cards, c), v.Price.Plus(b.MonthlyPrice)
	}
	return v
}

// targets works out each balancer's nodes as the controller does. A RegionalBalancer holds only their number.
func (s *server) targets(
	ctx context.Context, f *fleet, key snapshot.Key,
) (map[*v1alpha1.RegionalBalancer][]target, error) {
	if _, stale := s.mirror.stale(); f.Services[key] == nil || cmp.Or(f.nodesErr, stale) != nil {
		return nil, cmp.Or(f.nodesErr, stale)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var endpoints discoveryv1.EndpointSliceList
	if err := s.Client.List(ctx, &endpoints, client.InNamespace(key.Namespace),
		client.MatchingLabels{discoveryv1.LabelServiceName: key.Name}); err != nil {
		return nil, err
	}
	world, pods := f.world, cluster.Slices(endpoints.Items).Pods()
	notes := map[placement.Pods]string{
		placement.Starting: "a Pod is not ready", placement.Terminating: "a Pod is ending",
		placement.Ready: "a ready Pod",
	}
	all := map[*v1alpha1.RegionalBalancer][]target{}
	decision := world.Decide(world.Catalog.Read(f.Services[key]), pods, slices.Clone(f.Balancers[key]))
	for _, b := range decision.Balancers {
		nodes := b.Targets.Nodes
		if len(nodes) == 0 {
			// No Pod is ready, and the nodes of those that are not are where to look.
			nodes = slices.DeleteFunc(slices.Clone(b.Targets.Standby), func(n *regions.Node) bool {
				return pods[n.Name] == placement.NoPods
			})
		}
		for _, node := range nodes {
			t := target{node.Name, node.Zone, notes[pods[node.Name]]}
			if node.NotReady {
				t.Note = "the node is not ready"
			}
			all[b.Existing] = append(all[b.Existing], t)
		}
	}
	return all, nil
}
