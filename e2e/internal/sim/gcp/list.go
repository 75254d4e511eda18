package gcp

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
)

const maxPageSize = 500

type listReply[T any] struct {
	Kind          string   `json:"kind"`
	ID            string   `json:"id,omitempty"`
	Items         T        `json:"items,omitempty"`
	NextPageToken string   `json:"nextPageToken,omitempty"`
	SelfLink      string   `json:"selfLink,omitempty"`
	Unreachables  []string `json:"unreachables,omitempty"`
}

type warning struct {
	Code    string              `json:"code"`
	Message string              `json:"message"`
	Data    []map[string]string `json:"data"`
}

// page cuts out what the request asks for from the resources that match. They must be in the order of
// their links. A token holds a name and not a position, so a deletion between two pages skips nothing.
func page(r *request, sorted []Resource, matches predicate) (items []Resource, next string, _ error) {
	query := r.URL.Query()
	asked, err := strconv.Atoi(cmp.Or(query.Get("maxResults"), "0"))
	if err != nil || asked < 0 || asked > maxPageSize {
		return nil, "", invalid("maxResults", query.Get("maxResults"), "Must be 0 to 500.")
	}
	size := min(cmp.Or(asked, maxPageSize), cmp.Or(max(r.limits.PageSize, 0), maxPageSize))
	from, err := base64.URLEncoding.DecodeString(query.Get("pageToken"))
	if err != nil || len(from) > 0 && !bytes.HasPrefix(from, []byte("projects/")) {
		return nil, "", invalid("pageToken", query.Get("pageToken"), "Supplied page token is invalid.")
	}
	if order := query.Get("orderBy"); order != "" && order != "name" {
		return nil, "", invalid("orderBy", order, "The simulator sorts by name only.")
	}
	first, _ := searchLink(sorted, apiRoot+string(from))
	for _, item := range sorted[first:] {
		switch {
		case !matches(item):
		case len(items) == size:
			return items, base64.URLEncoding.EncodeToString([]byte(relative(item.meta().SelfLink))), nil
		default:
			items = append(items, item)
		}
	}
	return items, "", nil
}

func byLink(a, b Resource) int { return cmp.Compare(a.meta().SelfLink, b.meta().SelfLink) }

// candidates returns the resources of the request's kind that it can see, in the order of their links.
func (r *request) candidates() []Resource {
	key := indexKey{kind: "compute#" + r.route.kind}
	switch {
	case r.route.scope == "":
		places := slices.SortedFunc(maps.Values(r.places()), byLink)
		return slices.DeleteFunc(places, func(place Resource) bool { return place.meta().Kind != key.kind })
	case r.effects.LostScope:
		return nil
	case r.route.path == globalOps.path:
		return r.history[key]
	}
	return r.index[key]
}

// selected returns a page of the collection's resources that are in scope and pass the filter.
func (r *request) selected(inScope func(scope) bool) (_ []Resource, next string, _ error) {
	matches, err := parseFilter(r.URL.Query().Get("filter"), r.route.example)
	if err != nil {
		return nil, "", err
	}
	return page(r, r.candidates(), func(item Resource) bool {
		m := item.meta()
		return inScope(m.scope) && !r.effects.Hides(m.created) && matches(item)
	})
}

func list(r *request) (any, error) {
	items, next, err := r.selected(func(s scope) bool { return s == r.scope })
	return listReply[[]Resource]{
		Kind: "compute#" + r.route.kind + "List", ID: r.path(), Items: items, NextPageToken: next,
		SelfLink: apiRoot + r.path(),
	}, err
}

func aggregatedList(r *request) (any, error) {
	dead := func(s scope) bool { return s.region != "" && r.world.RegionDead(provider, s.region) }
	items, next, err := r.selected(func(s scope) bool { return s.project == r.scope.project && !dead(s) })
	byScope := map[scope][]Resource{}
	for _, item := range items {
		byScope[item.meta().scope] = append(byScope[item.meta().scope], item)
	}
	// A scope holds either a list, under the collection's name, or a warning.
	reply := listReply[map[string]map[string]any]{
		Kind: "compute#" + r.route.kind + "AggregatedList", ID: r.path(), Items: map[string]map[string]any{},
		NextPageToken: next, SelfLink: apiRoot + r.path(),
	}
	if r.route.path == globalChecks.path {
		reply.Kind = "compute#healthChecksAggregatedList"
	}
	for _, s := range r.aggregatedScopes() {
		name := s.String()
		w := warning{
			"NO_RESULTS_ON_PAGE", "No results for the scope '" + name + "'.",
			[]map[string]string{{"key": "scope", "value": name}},
		}
		if dead(s) {
			w.Code, w.Message = "UNREACHABLE", "The scope '"+name+"' is unreachable."
			reply.Unreachables = append(reply.Unreachables, name)
		}
		reply.Items[name] = map[string]any{"warning": w}
		if found := byScope[s]; found != nil {
			reply.Items[name] = map[string]any{r.route.path: found}
		}
	}
	if reply.Unreachables != nil && r.URL.Query().Get("returnPartialSuccess") != "true" {
		return nil, refuse(http.StatusServiceUnavailable, "backendError", "Unreachable: %v", reply.Unreachables)
	}
	return reply, err
}

func (r *request) aggregatedScopes() (scopes []scope) {
	project, isZonal := r.scope.project, r.route.scope == zonal
	if !isZonal && r.route.path != subnetworks.path {
		scopes = append(scopes, scope{project: project})
	}
	for _, region := range regionNames {
		if !isZonal {
			scopes = append(scopes, scope{project, region, ""})
		}
		if isZonal || r.route.path == globalOps.path {
			for _, zone := range r.zones[region] {
				scopes = append(scopes, scope{project, region, zone})
			}
		}
	}
	return scopes
}
