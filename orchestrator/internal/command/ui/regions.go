package ui

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/command/drain"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/drains"
	"github.com/spanlb/spanlb/orchestrator/internal/model/money"
	"github.com/spanlb/spanlb/regions"
)

// regionsView is the map, and the same regions as a table.
type regionsView struct {
	Regions []*region
	Markers []marker
	// Unplaced names the regions without coordinates.
	Unplaced []string
}

func (regionsView) describe() (string, string) { return "regions", "Regions" }

func (s *server) regionsView(f *fleet, _ *http.Request) content {
	v := regionsView{Regions: f.regions}
	for _, r := range f.regions {
		if at, ok := s.coordinates(f, r.Region); ok {
			v.Markers = append(v.Markers, newMarker(r, at))
		} else {
			v.Unplaced = append(v.Unplaced, r.String())
		}
	}
	placeLabels(v.Markers)
	// Where markers overlap, as on a phone, the worst is drawn on top.
	slices.SortStableFunc(v.Markers, func(a, b marker) int { return b.Region.State.rank - a.Region.State.rank })
	return v
}

// coordinates prefers those in an account, which a tenant cannot read, to the driver's.
func (s *server) coordinates(f *fleet, r regions.Region) (regions.Coordinates, bool) {
	for _, name := range slices.Sorted(maps.Keys(f.Accounts)) {
		for region, settings := range f.Accounts[name].Spec.Regions {
			at, err := regions.ParseCoordinates(settings.Coordinates)
			if err == nil && strings.EqualFold(f.Accounts[name].Spec.Provider+"/"+region, r.String()) {
				return at, true
			}
		}
	}
	at, ok := s.Query.Catalog.Clouds[r.Provider].Coordinates[r.Name]
	return at, ok
}

// regionView is one region: who is there, and what a drain would do to them.
type regionView struct {
	Region *region
	Price  money.Sum
	// Hurt counts the Services whose clients would still go there.
	Hurt  int
	Rows  []resident
	Pager pager
}

// resident is a Service in a region. Effect is nil if its balancer there is not published.
type resident struct {
	Service  *service
	Balancer *balancer
	Effect   *drain.Service
}

func (r resident) rank() int {
	if r.Effect != nil && r.Effect.StaysAnswered {
		return -1
	}
	return r.Balancer.State.rank
}

func (v regionView) describe() (string, string) { return "region", v.Region.String() }

func (*server) regionView(f *fleet, r *http.Request) content {
	name := regions.Region{Provider: r.PathValue("provider"), Name: r.PathValue("name")}
	i := slices.IndexFunc(f.regions, func(r *region) bool { return r.Region == name })
	if i < 0 {
		return notFound("No such region", "It has no node and no balancer that you may see. Regions lists the others.")
	}
	v, effects := regionView{Region: f.regions[i]}, map[snapshot.Key]*drain.Service{}
	for _, s := range (&drain.Cluster{Snapshot: f.Snapshot}).Assess(drains.Scope(name)).Services {
		if effects[snapshot.Key{Namespace: s.Namespace, Name: s.Name}] = &s; s.StaysAnswered {
			v.Hurt++
		}
	}
	for _, s := range f.services {
		if b := s.In(name.String()); b != nil {
			v.Rows = append(v.Rows, resident{s, b, effects[s.key()]})
		}
		for _, b := range s.Balancers {
			if b.Name == name.String() {
				v.Price = v.Price.Plus(b.MonthlyPrice)
			}
		}
	}
	slices.SortStableFunc(v.Rows, func(a, b resident) int { return cmp.Compare(a.rank(), b.rank()) })
	v.Rows, v.Pager = paginate(v.Rows, r)
	return v
}
