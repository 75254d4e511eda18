package ui

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// fleet is all that the views show, at one moment. It is not changed once it is built.
type fleet struct {
	*snapshot.Snapshot
	report *status.Report
	// services are sorted with the worst first, and regions by name.
	services []*service
	regions  []*region
	world    decide.World
	// These say why a kind could not be read.
	nodesErr, historiesErr error
}

// service is a Service as `spanlb status` reports it, with its state in a word.
type service struct {
	status.Service
	State state
	// Cause is its most pressing problem.
	Cause     string
	Balancers []balancer
	// text is what a search looks in.
	text string
}

// balancer is one balancer of a Service, or a region that was refused one.
type balancer struct {
	status.Region
	Name  string
	State state
	// Why says why it is in that state, unless it serves.
	Why string
}

// region is a region with a node or a balancer.
type region struct {
	regions.Region
	State state
	Drain *v1alpha1.RegionDrain
	// Failing counts the balancers that have an error, whatever their health.
	Services, Healthy, Unhealthy, Failing int
}

func (s *service) key() snapshot.Key { return snapshot.Key{Namespace: s.Namespace, Name: s.Name} }

// In returns the balancer that best stands for the Service in a region, or nil. During a replacement there are two.
func (s *service) In(name string) (found *balancer) {
	for i, b := range s.Balancers {
		if b.Name == name && (found == nil || found.State != serving) {
			found = &s.Balancers[i]
		}
	}
	return found
}

func loadFleet(ctx context.Context, r client.Reader, q status.Query) (*fleet, error) {
	f := &fleet{Snapshot: snapshot.New()}
	var err error
	if f.report, err = status.Collect(ctx, r, q); err != nil {
		return nil, err
	}
	if err := cmp.Or(f.LoadServices(ctx, r, ""), f.LoadBalancers(ctx, r, "")); err != nil {
		return nil, err
	}
	// A tenant may not read these, and the views do without them.
	_ = cmp.Or(f.LoadDrains(ctx, r), f.LoadPolicies(ctx, r))
	f.nodesErr = cmp.Or(f.LoadNodes(ctx, r), f.LoadAccounts(ctx, r))
	if f.historiesErr = f.LoadHistories(ctx, r, ""); errors.Is(f.historiesErr, errLoading) {
		return nil, errLoading // Without the probes' verdicts, a dead region would look healthy for a moment.
	}
	f.world = f.World(q.Catalog)
	for _, s := range f.report.Services {
		f.services = append(f.services, judge(s))
	}
	slices.SortStableFunc(f.services, func(a, b *service) int { return cmp.Compare(a.State.rank, b.State.rank) })
	f.regions = f.countRegions()
	return f, nil
}

// judge gives a Service and its balancers their states.
func judge(report status.Service) *service {
	s := &service{Service: report}
	words := []string{s.Namespace + "/" + s.Name, s.Hostname}
	for _, r := range s.Regions {
		b := balancer{Region: r, Name: r.Provider + "/" + r.Region}
		b.State, b.Why = balancerState(r, s.Hostname != "")
		s.Balancers = append(s.Balancers, b)
		words = append(append(words, b.Name, b.State.Word, r.ID, r.Group.String()), r.Addresses...)
	}
	s.State, s.Cause = serviceState(s)
	s.text = strings.ToLower(strings.Join(append(words, s.Cause, s.State.Word), " "))
	return s
}

func (f *fleet) countRegions() []*region {
	all := map[regions.Region]*region{}
	get := func(r regions.Region) *region {
		if all[r] == nil {
			all[r] = &region{Region: r, Drain: f.Drains.Of(r)}
		}
		return all[r]
	}
	for _, r := range f.world.Map.Regions() {
		get(r)
	}
	drained := map[*region]bool{}
	for _, s := range f.services {
		for i := range s.Balancers {
			b := &s.Balancers[i]
			if s.In(b.Name) != b {
				continue
			}
			r := get(regions.Region{Provider: b.Provider, Name: b.Region.Region})
			// A tenant sees a drain only in its balancers.
			drained[r] = drained[r] || b.Drain != nil && b.Drain.Cause == string(v1alpha1.ByRegionDrain)
			if b.Generation != 0 {
				r.Services++
			}
			if b.Seen.Health == timeline.IsHealthy {
				r.Healthy++
			}
			if timeline.IsUnhealthy(b.Seen) && b.State != retiring {
				r.Unhealthy++
			}
			if b.Generation != 0 && slices.ContainsFunc(b.Problems, needsAction) {
				r.Failing++
			}
		}
	}
	for _, r := range all {
		r.State = regionState(r, r.Drain != nil || drained[r])
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *region) int { return a.Compare(b.Region) })
}
