package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
)

// problem is a problem with the regions that have it, or with none if it is the whole Service's.
type problem struct {
	status.Problem
	Regions []string
}

// String is short enough for a row of the fleet.
func (p problem) String() string {
	switch len(p.Regions) {
	case 0:
		return p.Message
	case 1:
		return p.Regions[0] + ": " + p.Message
	}
	return fmt.Sprintf("%d regions: %s", len(p.Regions), p.Message)
}

// State has the problem's reason and severity.
func (p problem) State() state {
	if p.Severity == status.Warning {
		return state{Word: strings.TrimSuffix("Warning: "+p.Reason, ": "), Icon: warned.Icon}
	}
	return state{Word: cmp.Or(p.Reason, "Problem"), Icon: degraded.Icon}
}

// AllProblems lists each problem once, the blocking ones first.
func (s *service) AllProblems() (all []problem) {
	for _, p := range s.Problems {
		all = append(all, problem{Problem: p})
	}
	for _, b := range s.Balancers {
		for _, p := range b.Problems {
			if i := slices.IndexFunc(all, func(o problem) bool { return o.Problem == p }); i >= 0 {
				all[i].Regions = append(all[i].Regions, b.Name)
			} else {
				all = append(all, problem{p, []string{b.Name}})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return all
}
