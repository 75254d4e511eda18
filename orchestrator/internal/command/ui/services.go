package ui

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// pageSize bounds the rows of a table, so that a large fleet's page is as quick as a small one's.
const pageSize = 100

// pager has the links to a table's other pages. They are empty where there is none.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// paginate returns the rows of the page that a request asks for, or of the nearest that there is.
func paginate[T any](rows []T, r *http.Request) ([]T, pager) {
	number, _ := strconv.Atoi(r.URL.Query().Get("page")) // Anything else is the first page.
	number = max(min(number, (len(rows)+pageSize-1)/pageSize), 1)
	p := pager{First: (number-1)*pageSize + 1, Last: min(number*pageSize, len(rows)), Total: len(rows)}
	if number > 1 {
		p.Previous = linkWith(r, "page", strconv.Itoa(number-1))
	}
	if p.Last < p.Total {
		p.Next = linkWith(r, "page", strconv.Itoa(number+1))
	}
	return rows[p.First-1 : p.Last], p
}

// linkWith returns the link to the same view with one parameter changed.
func linkWith(r *http.Request, key, value string) string {
	query := r.URL.Query()
	query.Del("page")
	if query.Del(key); value != "" {
		query.Set(key, value)
	}
	return (&url.URL{Path: r.URL.Path, RawQuery: query.Encode()}).String()
}

// choice is a filter's select box.
type choice struct {
	Name, Label, Chosen string
	Options             []string
}

func newChoice(r *http.Request, name, label string, options []string) choice {
	c := choice{name, label, r.URL.Query().Get(name), options}
	if c.Chosen != "" && !slices.Contains(options, c.Chosen) {
		c.Options = append(slices.Clone(options), c.Chosen) // A link may outlive what it names.
	}
	return c
}

func (c choice) allows(value string) bool { return c.Chosen == "" || c.Chosen == value }

// matches reports whether text, which is in lower case, has every word of a search.
func matches(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// searchWords takes a name as people paste it: with the final dot of dig, or in a URL.
func searchWords(r *http.Request) []string {
	words := strings.Fields(strings.ToLower(r.URL.Query().Get("q")))
	for i, word := range words {
		if u, err := url.Parse(word); err == nil && u.Host != "" {
			word = u.Hostname()
		}
		words[i] = strings.TrimSuffix(word, ".")
	}
	return words
}

// fleetView is the Services against the regions.
type fleetView struct {
	Search, State     string
	Namespace, Region choice
	Tiles             []tile
	// Columns are the regions of the rows.
	Columns []*region
	Rows    []*service
	Pager   pager
	// Empty is set if there is no Service, whatever the filters.
	Empty bool
}

// tile counts the Services in one state, and filters by it.
type tile struct {
	State  state
	Count  int
	Link   string
	Chosen bool
}

func (fleetView) describe() (string, string) { return "fleet", "Fleet" }

func (*server) fleetView(f *fleet, r *http.Request) content {
	namespaces, names := map[string]bool{}, []string{}
	for _, s := range f.services {
		namespaces[s.Namespace] = true
	}
	for _, region := range f.regions {
		names = append(names, region.String())
	}
	v := fleetView{
		Search: r.URL.Query().Get("q"), State: strings.ToLower(r.URL.Query().Get("state")), Empty: len(f.services) == 0,
		Namespace: newChoice(r, "namespace", "Namespace", slices.Sorted(maps.Keys(namespaces))),
		Region:    newChoice(r, "region", "Region", names),
	}
	counts, words := map[state]int{}, searchWords(r)
	for _, s := range f.services {
		if matches(s.text, words) && v.Namespace.allows(s.Namespace) &&
			(v.Region.Chosen == "" || s.In(v.Region.Chosen) != nil) {
			if counts[s.State]++; v.State == "" || strings.EqualFold(v.State, s.State.Word) {
				v.Rows = append(v.Rows, s)
			}
		}
	}
	for _, state := range serviceStates {
		word := strings.ToLower(state.Word)
		t := tile{state, counts[state], linkWith(r, "state", word), word == v.State}
		if t.Chosen {
			t.Link = linkWith(r, "state", "")
		}
		v.Tiles = append(v.Tiles, t)
	}
	v.Rows, v.Pager = paginate(v.Rows, r)
	for _, region := range f.regions {
		if name := region.String(); slices.ContainsFunc(v.Rows, func(s *service) bool { return s.In(name) != nil }) {
			v.Columns = append(v.Columns, region)
		}
	}
	return v
}
