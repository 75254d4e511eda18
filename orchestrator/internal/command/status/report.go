package status

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/money"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Report is the state of some Services. Scripts depend on its JSON: fields may
// only be added.
type Report struct {
	Services render.List[Service] `json:"services"`
	// Problems are those that affect every Service.
	Problems   render.List[Problem]   `json:"problems"`
	Namespaces render.List[Namespace] `json:"namespaces"`
	Notes      render.List[string]    `json:"notes"`
	// Unrecorded is the note, if any, that says which histories are missing.
	Unrecorded string `json:"-"`

	namespace string
}

// Service is one Service's state.
type Service struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Hostname  string `json:"hostname"`
	// Claimed is false for one that spanlb leaves alone.
	Claimed  bool                 `json:"claimed"`
	Ready    bool                 `json:"ready"`
	Serving  bool                 `json:"serving"`
	Regions  render.List[Region]  `json:"regions"`
	Problems render.List[Problem] `json:"problems"`
	Defaults render.List[Default] `json:"defaults"`
	// Down is true if it has had a healthy region, or has had time to, and has none. It counts the controller's probes.
	Down bool `json:"down"`

	// state is set for a Service that is deleted or being deleted.
	state string
}

// Region is one balancer, or a region that was refused a balancer.
type Region struct {
	Provider       string               `json:"provider"`
	Region         string               `json:"region"`
	Generation     int32                `json:"generation"`
	Phase          string               `json:"phase"`
	ID             string               `json:"id"`
	Addresses      render.List[string]  `json:"addresses"`
	HealthyTargets int32                `json:"healthyTargets"`
	TotalTargets   int32                `json:"totalTargets"`
	DNS            string               `json:"dns"`
	MonthlyPrice   money.Price          `json:"monthlyPrice"`
	Problems       render.List[Problem] `json:"problems"`
	// Drain is null unless the region is drained, or loses its last node.
	Drain *Drain `json:"drain"`
	// Group is null unless the balancer is shared. MonthlyPrice is then the Service's part.
	Group *snapshot.Group `json:"group"`
	// Seen is the balancer as the Service's history would have it now.
	Seen timeline.Balancer `json:"-"`

	account string
}

// Drain is as v1alpha1.DrainStatus.
type Drain struct {
	Cause  string `json:"cause"`
	State  string `json:"state"`
	Reason string `json:"reason"`
}

func (d *Drain) text() string {
	cause := strings.TrimSuffix("drained: "+d.Reason, ": ")
	if d.Cause == string(v1alpha1.ByLastNode) {
		cause = "its last node is leaving"
	}
	return cause + " (" + d.State + ")"
}

// Severities of a Problem.
const (
	// Blocking keeps the Service from being ready.
	Blocking = "blocking"
	Warning  = "warning"
)

// Problem is a cause and the next step.
type Problem struct {
	Severity string `json:"severity"`
	Reason   string `json:"reason"`
	Message  string `json:"message"`
	Next     string `json:"next"`
}

// Text is part of render.Report.
func (r *Report) Text(page *render.Page) {
	problemLines(page, "", r.Problems)
	for _, s := range r.Services {
		page.Gap()
		s.text(page)
	}
	if len(r.Namespaces)+len(r.Notes) > 0 {
		page.Gap()
	}
	for _, n := range r.Namespaces {
		for _, b := range n.Budgets {
			page.Linef("Monthly budget of namespace %s: %s", n.Name, b)
		}
	}
	for _, note := range r.Notes {
		page.Linef("note: %s", note)
	}
	switch {
	case len(r.Services) > 0:
	case r.namespace == "":
		page.Linef("No Service for spanlb.")
	default:
		page.Linef("No Service for spanlb in namespace %s; -A looks in all.", r.namespace)
	}
}

func (s Service) text(page *render.Page) {
	state := "Pending"
	switch {
	case s.state != "":
		state = s.state
	case s.Down:
		state = "Down"
	case s.Ready:
		state = "Ready"
	case s.Serving:
		state = "Serving, not ready"
	case !s.Claimed:
		state = "Not claimed"
	}
	page.Linef("%s/%s  %s  %s", s.Namespace, s.Name, state, s.Hostname)
	indent := "│ "
	if len(s.Regions) == 0 {
		indent = "  "
	}
	for _, d := range s.Defaults {
		page.Linef("%sdefault: %s: %q (BalancerPolicy %s)", indent, d.Key, d.Value, d.Policy)
	}
	problemLines(page, indent, s.Problems)
	var rows [][]string
	for _, r := range s.Regions {
		rows = append(rows, r.row())
	}
	for i, line := range render.Align(rows) {
		branch, below := "├─ ", "│    "
		if i == len(rows)-1 {
			branch, below = "└─ ", "     "
		}
		page.Linef("%s%s", branch, line)
		if drain := s.Regions[i].Drain; drain != nil {
			page.Linef("%s%s", below, drain.text())
		}
		problemLines(page, below, s.Regions[i].Problems)
	}
}

func (r Region) row() []string {
	name := r.Provider + "/" + r.Region
	if r.Generation > 1 {
		name += fmt.Sprintf(" #%d", r.Generation)
	}
	if r.Generation == 0 {
		return []string{name, r.Phase, "", "", "", ""}
	}
	return []string{
		name, r.Phase, cmp.Or(strings.Join(r.Addresses, " "), "no address"),
		fmt.Sprintf("%d/%d healthy", r.HealthyTargets, r.TotalTargets), "DNS: " + r.DNS, r.Group.String(),
	}
}

func problemLines(page *render.Page, indent string, problems []Problem) {
	for _, p := range problems {
		label, reason := "cause:  ", ""
		if p.Severity == Warning {
			label = "warning:"
		}
		if p.Reason != "" {
			reason = " (" + p.Reason + ")"
		}
		page.Linef("%s%s %s%s", indent, label, p.Message, reason)
		page.Linef("%snext:    %s", indent, p.Next)
	}
}
