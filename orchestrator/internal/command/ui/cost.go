package ui

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/command/plan"
	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/money"
	"github.com/spanlb/spanlb/orchestrator/internal/pause"
)

// replanTime is how long a plan's savings are shown. A plan reads every EndpointSlice, and takes seconds at size.
const replanTime = time.Minute

// costView is the running balancers' prices by namespace and cloud.
type costView struct {
	Clouds   []string
	Rows     []*costRow
	Total    costRow
	Pager    pager
	Budgets  bool
	Savings  planned
	Footnote string
}

type costRow struct {
	Namespace string
	ByCloud   map[string]money.Sum
	Sum       money.Sum
	Budgets   []snapshot.Budget
}

func (r *costRow) add(cloud string, price money.Price) {
	r.ByCloud[cloud], r.Sum = r.ByCloud[cloud].Plus(price), r.Sum.Plus(price)
}

func (costView) describe() (string, string) { return "cost", "Cost" }

func (s *server) costView(f *fleet, r *http.Request) content {
	v := costView{Total: costRow{ByCloud: map[string]money.Sum{}}, Footnote: render.Estimates, Savings: s.planned()}
	rows := map[string]*costRow{}
	for _, svc := range f.report.Services {
		if rows[svc.Namespace] == nil {
			rows[svc.Namespace] = &costRow{Namespace: svc.Namespace, ByCloud: map[string]money.Sum{}}
			v.Rows = append(v.Rows, rows[svc.Namespace])
		}
		for _, b := range svc.Regions {
			if b.MonthlyPrice.Cents > 0 {
				rows[svc.Namespace].add(b.Provider, b.MonthlyPrice)
				v.Total.add(b.Provider, b.MonthlyPrice)
			}
		}
	}
	for _, n := range f.report.Namespaces {
		rows[n.Name].Budgets, v.Budgets = n.Budgets, true
	}
	v.Clouds = slices.Sorted(maps.Keys(v.Total.ByCloud))
	v.Rows, v.Pager = paginate(v.Rows, r)
	return v
}

// planned is what a plan of the cluster says could be saved. At is zero until the first plan is done.
type planned struct {
	At  time.Time
	Err error
	// Sharing and Local have at most pageSize entries each. The sums are of all.
	Sharing              []plan.Saving
	Local                []plan.Service
	SharingSum, LocalSum money.Sum
}

// savings holds the last plan.
type savings struct {
	mu       sync.Mutex
	last     planned
	planning bool
}

// planned returns the last plan, and starts another if it is old.
func (s *server) planned() planned {
	s.savings.mu.Lock()
	defer s.savings.mu.Unlock()
	if last := s.savings.last; !s.savings.planning && time.Since(last.At) > replanTime {
		s.savings.planning = true
		go func() {
			next := s.plan()
			s.savings.mu.Lock()
			s.savings.last, s.savings.planning = next, false
			s.savings.mu.Unlock()
			s.mirror.touch()
		}()
	}
	return s.savings.last
}

func (s *server) plan() planned {
	live, _, err := plan.Load(s.ctx, s.mirror, s.Query.Namespace, snapshot.New())
	if errors.Is(err, errLoading) {
		pause.For(s.ctx, time.Second)
		return planned{}
	} else if err != nil {
		return planned{At: time.Now(), Err: err}
	}
	report := plan.Make(s.Query.Catalog, snapshot.New(), live)
	p := planned{At: time.Now(), LocalSum: report.LocalSaving}
	for _, saving := range report.SharingSavings {
		if p.SharingSum = p.SharingSum.Plus(saving.MonthlySaving...); len(p.Sharing) < pageSize {
			p.Sharing = append(p.Sharing, saving)
		}
	}
	for _, svc := range report.Services {
		if len(svc.LocalSaving) > 0 && len(p.Local) < pageSize {
			p.Local = append(p.Local,
				plan.Service{Namespace: svc.Namespace, Name: svc.Name, LocalSaving: svc.LocalSaving})
		}
	}
	return p
}
