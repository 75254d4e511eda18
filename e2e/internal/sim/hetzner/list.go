package hetzner

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	defaultPageSize = 25
	maxPageSize     = 50
)

// readHandlers are the list and get handlers that every kind of resource has.
type readHandlers struct{ list, get handler }

func readHandlersByKind() map[string]readHandlers {
	return map[string]readHandlers{
		"load_balancer": newReadHandlers("load_balancer",
			func(p *Project) table[*balancer] { return p.balancers }, (*Project).balancerJSON, nil),
		"load_balancer_type": newReadHandlers("load_balancer_type",
			func(p *Project) table[*typeRow] { return p.cloud.types() }, (*Project).typeRowJSON, nil),
		"location": newReadHandlers("location",
			func(*Project) table[*locationRow] { return locationRows() }, (*Project).locationRowJSON, nil),
		"server": newReadHandlers("server",
			func(p *Project) table[*server] { return p.servers }, (*Project).serverJSON, (*server).matches),
		"network": newReadHandlers("network",
			func(p *Project) table[*Network] { return p.networks }, (*Project).networkJSON, nil),
		"primary_ip": newReadHandlers("primary_ip",
			func(p *Project) table[*PrimaryIP] { return p.primaryIPs }, (*Project).primaryIPJSON, (*PrimaryIP).matches),
		"certificate": newReadHandlers("certificate",
			func(p *Project) table[*certificate] { return p.certificates }, (*Project).certificateJSON,
			(*certificate).matches),
	}
}

// newReadHandlers builds the handlers of one kind. matches, if not nil, applies the query
// filters that only this kind has.
func newReadHandlers[T resource, J any](
	kind string, rows func(*Project) table[T], render func(*Project, T) J, matches func(T, url.Values) bool,
) readHandlers {
	get := func(p *Project, r *request) (response, error) {
		found, err := find(rows(p), kind, r)
		if err != nil {
			return response{}, err
		}
		return response{http.StatusOK, envelope{kind: render(p, found)}}, nil
	}
	list := func(p *Project, r *request) (response, error) {
		query := r.URL.Query()
		selector, err := labels.Parse(query.Get("label_selector"))
		if err != nil {
			return response{}, invalid("label_selector", "%v", err)
		}
		name := query.Get("name")
		selected := slices.DeleteFunc(slices.Clone(rows(p)), func(row T) bool {
			m := row.meta()
			return r.effects.Hides(m.Created) || (name != "" && m.Name != name) ||
				!selector.Matches(labels.Set(m.Labels)) || (matches != nil && !matches(row, query))
		})
		if err := order(selected, query, resourceOrders[T]()); err != nil {
			return response{}, err
		}
		return paged(kind+"s", selected, query, func(row T) J { return render(p, row) })
	}
	return readHandlers{list, get}
}

func resourceOrders[T resource]() map[string]func(a, b T) int {
	return map[string]func(a, b T) int{
		"id":      func(a, b T) int { return cmp.Compare(a.meta().ID, b.meta().ID) },
		"name":    func(a, b T) int { return cmp.Compare(a.meta().Name, b.meta().Name) },
		"created": func(a, b T) int { return a.meta().Created.Compare(b.meta().Created) },
	}
}

// order applies the sort parameters, such as name:desc.
func order[T any](rows []T, query url.Values, orders map[string]func(a, b T) int) error {
	for _, param := range slices.Backward(query["sort"]) {
		key, direction, _ := strings.Cut(param, ":")
		compare := orders[key]
		switch {
		case compare != nil && direction == "desc":
			slices.SortStableFunc(rows, func(a, b T) int { return compare(b, a) })
		case compare != nil && (direction == "" || direction == "asc"):
			slices.SortStableFunc(rows, compare)
		default:
			return invalid("sort", "cannot sort by %q", param)
		}
	}
	return nil
}

type pagination struct {
	Page         int  `json:"page"`
	PerPage      int  `json:"per_page"`
	PreviousPage *int `json:"previous_page"`
	NextPage     *int `json:"next_page"`
	LastPage     int  `json:"last_page"`
	TotalEntries int  `json:"total_entries"`
}

func paged[T, J any](key string, rows []T, query url.Values, render func(T) J) (response, error) {
	page, err := positive(query, "page", 1)
	if err != nil {
		return response{}, err
	}
	size, err := positive(query, "per_page", defaultPageSize)
	if err != nil {
		return response{}, err
	}
	size = min(size, maxPageSize)
	shown, pages := sim.PageByNumber(rows, page, size)
	meta := pagination{
		Page: page, PerPage: size, PreviousPage: orNull(page - 1), LastPage: pages, TotalEntries: len(rows),
	}
	if page < pages {
		meta.NextPage = new(page + 1)
	}
	return response{http.StatusOK, envelope{key: lists.Map(shown, render), "meta": envelope{"pagination": meta}}}, nil
}

func positive(query url.Values, name string, fallback int) (int, error) {
	if !query.Has(name) {
		return fallback, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 32)
	if err != nil || n < 1 {
		return 0, invalid(name, "must be a positive number")
	}
	return int(n), nil
}

// filterMatches reports whether a repeatable query filter is absent or includes the value.
func filterMatches(query url.Values, name, value string) bool {
	return !query.Has(name) || slices.Contains(query[name], value)
}

// orNull makes a zero value show as null.
func orNull[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}
