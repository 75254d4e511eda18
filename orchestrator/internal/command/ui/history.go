package ui

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/command/history"
)

var periods = map[string]time.Duration{
	"1h": time.Hour, "12h": 12 * time.Hour, "24h": 24 * time.Hour, "7d": 168 * time.Hour,
}

// historyView is the entries of all Services, newest first.
type historyView struct {
	Search      string
	Since, Only choice
	Entries     []history.Entry
	Pager       pager
}

func (historyView) describe() (string, string) { return "history", "History" }

func (s *server) historyView(f *fleet, r *http.Request) content {
	v := historyView{
		Search: r.URL.Query().Get("q"), Only: newChoice(r, "only", "Events", []string{"faults"}),
		Since: newChoice(r, "since", "Period", []string{"1h", "12h", "24h", "7d"}),
	}
	q := history.Query{Namespace: s.Query.Namespace}
	if period, ok := periods[v.Since.Chosen]; ok {
		q.Since = time.Now().Add(-period)
	}
	report, err := history.Collect(r.Context(), s.mirror, q)
	if err != nil {
		return s.explain(cmp.Or(f.historiesErr, err))
	}
	words := searchWords(r)
	v.Entries = slices.DeleteFunc(report.Entries, func(e history.Entry) bool {
		if v.Only.Chosen != "" && !slices.Contains([]string{"bad", "warn"}, eventState(e.Event).Icon) {
			return true
		}
		return len(words) > 0 && !matches(strings.ToLower(strings.Join(
			append([]string{e.Namespace + "/" + e.Service, e.Region, e.Event, e.Reason}, e.Addresses...), " ")), words)
	})
	slices.Reverse(v.Entries)
	v.Entries, v.Pager = paginate(v.Entries, r)
	return v
}
