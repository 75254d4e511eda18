// Package history reports what happened to Services. It reads only ServiceHistories.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Query says what to report. Empty fields mean all.
type Query struct {
	Namespace, Name string
	Since           time.Time
	// ControllerNamespace, if set, is where to check that a controller holds the lease.
	ControllerNamespace string
}

// Report has the entries of some Services, oldest first. Scripts depend on its JSON: fields may only be added.
type Report struct {
	Entries render.List[Entry]  `json:"entries"`
	Notes   render.List[string] `json:"notes"`

	query Query
}

// Entry is as v1alpha1.HistoryEntry.
type Entry struct {
	Time       time.Time           `json:"time"`
	Namespace  string              `json:"namespace"`
	Service    string              `json:"service"`
	Region     string              `json:"region"`
	Generation int32               `json:"generation"`
	Event      string              `json:"event"`
	Addresses  render.List[string] `json:"addresses"`
	Reason     string              `json:"reason"`
	Answer     string              `json:"answer"`
	Repeats    int32               `json:"repeats"`
}

// Collect reads the histories. It fails if the query names a Service that has none.
func Collect(ctx context.Context, r client.Reader, q Query) (*Report, error) {
	report, found := &Report{query: q}, false
	err := q.each(ctx, r, func(h *v1alpha1.ServiceHistory) {
		if q.Name == "" || h.Name == q.Name {
			found = true
			report.Add(h)
		}
	})
	switch {
	case errors.Is(err, snapshot.ErrNoCRDs) || meta.IsNoMatchError(err):
		return nil, errors.New("the cluster lacks the ServiceHistory CRD; install or upgrade spanlb's chart")
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w; the role `view` in a namespace is enough for `spanlb history -n NAMESPACE`", err)
	case err != nil:
		return nil, err
	case !found && q.Name != "":
		return nil, fmt.Errorf("%s has no history in %s: it begins about 10 s after a Service's first balancer, "+
			"and ends 7 days after the Service, or with its namespace; see `spanlb status %s`",
			q.Name, q.where(), cmp.Or(q.service(), "-A"))
	}
	if q.ControllerNamespace != "" {
		// A tenant may not read the lease.
		if leader, _ := snapshot.Leader(ctx, r, q.ControllerNamespace); leader == snapshot.Lapsed {
			report.Notes = append(report.Notes, "no controller holds the lease, so nothing new is recorded; "+
				"see `kubectl get pods -n "+q.ControllerNamespace+"`")
		}
	}
	// The sort is stable, so that one Service's entries of the same moment stay in order.
	slices.SortStableFunc(report.Entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return report, nil
}

// each reads only one history if the query says which, since a namespace may have thousands.
func (q Query) each(ctx context.Context, r client.Reader, visit func(*v1alpha1.ServiceHistory)) error {
	if q.service() == "" {
		return snapshot.EachHistory(ctx, r, q.Namespace, visit)
	}
	var h v1alpha1.ServiceHistory
	err := r.Get(ctx, client.ObjectKey{Namespace: q.Namespace, Name: q.Name}, &h)
	if err == nil {
		visit(&h)
	}
	return client.IgnoreNotFound(err)
}

// service is NAMESPACE/NAME, or empty unless the query has both.
func (q Query) service() string {
	if q.Namespace == "" || q.Name == "" {
		return ""
	}
	return q.Namespace + "/" + q.Name
}

func (q Query) where() string {
	if q.Namespace == "" {
		return "any namespace"
	}
	return "namespace " + q.Namespace
}

// Add appends one Service's entries.
func (r *Report) Add(h *v1alpha1.ServiceHistory) {
	before := len(r.Entries)
	for _, e := range h.Entries {
		if !e.Time.Time.Before(r.query.Since) {
			r.Entries = append(r.Entries, Entry{
				Time: e.Time.UTC(), Namespace: h.Namespace, Service: h.Name, Region: e.Region, Generation: e.Generation,
				Event: e.Event, Addresses: e.Addresses, Reason: e.Reason, Answer: e.Answer, Repeats: e.Repeats,
			})
		}
	}
	if h.Dropped > 0 && len(r.Entries) > before {
		r.Notes = append(r.Notes, fmt.Sprintf(
			"the history of %s/%s is full, and has dropped %d old or repeated entries", h.Namespace, h.Name, h.Dropped))
	}
}

// Place names the region and, after a replacement, the generation.
func (e Entry) Place() string {
	if e.Generation > 1 {
		return fmt.Sprintf("%s #%d", e.Region, e.Generation)
	}
	return e.Region
}

// Detail is the reason, with its effect on the DNS answer.
func (e Entry) Detail() string {
	text := e.Reason
	if e.Answer != "" {
		text += "; " + e.Answer + " the DNS answer"
	}
	if e.Repeats > 1 {
		text += fmt.Sprintf(" (%d times so far)", e.Repeats+1)
	}
	return text
}

// Text is part of render.Report.
func (r *Report) Text(page *render.Page) {
	rows := [][]string{{"TIME", "SERVICE", "REGION", "EVENT", "ADDRESSES", "REASON"}}
	for _, e := range r.Entries {
		rows = append(rows, []string{
			e.Time.Local().Format(time.RFC3339), e.Namespace + "/" + e.Service, cmp.Or(e.Place(), "-"), e.Event,
			cmp.Or(strings.Join(e.Addresses, ","), "-"), e.Detail(),
		})
	}
	if r.query.service() != "" {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 1, 2)
		}
	}
	switch {
	case len(r.Entries) > 0:
		page.Table("", rows)
	case !r.query.Since.IsZero():
		page.Linef("Nothing is recorded for %s since %s.",
			cmp.Or(r.query.service(), r.query.Name, r.query.where()), r.query.Since.Local().Format(time.RFC3339))
	case r.query.Namespace != "":
		page.Linef("No history in %s; -A looks in all.", r.query.where())
	default:
		page.Linef("No history yet. It begins about 10 s after a Service's first balancer.")
	}
	for _, note := range r.Notes {
		page.Linef("note: %s", note)
	}
}
