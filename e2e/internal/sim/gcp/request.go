package gcp

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	strictjson "sigs.k8s.io/json"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const maxBody = 8 << 20

// request is one API call, with the cloud's lock held.
type request struct {
	*Cloud
	*http.Request
	route   route
	scope   scope
	email   string
	body    []byte
	effects sim.Effects
	unlock  func()
}

// ServeHTTP implements [sim.Cloud].
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.mux.ServeHTTP(w, r) }

func (c *Cloud) serve(w http.ResponseWriter, r *http.Request, rt route) {
	body, err := sim.PeekBody(w, r, maxBody)
	if err != nil {
		writeError(w, refuse(http.StatusRequestEntityTooLarge, "uploadTooLarge", "Request too large"))
		return
	}
	at := scope{r.PathValue("project"), r.PathValue("region"), r.PathValue("zone")}
	if at.zone != "" {
		at.region = regionOf(at.zone)
	}
	about := at.region
	if rt.path == regions.path {
		about = r.PathValue("name")
	}
	req, t := &request{Cloud: c, Request: r, route: rt, scope: at, body: body}, c.tokenOf(r)
	c.world.Serve(w, r, sim.Call{
		Provider: provider, Operation: rt.service + "." + rt.method, Region: about, Credential: t.email,
		Write: rt.write, Listing: rt.listing() && rt.path != globalOps.path, Refuse: refuseForFault,
		Handle: func(w http.ResponseWriter, _ *http.Request, effects sim.Effects) {
			req.effects, req.unlock = effects, c.base.Lock()
			defer func() { req.unlock() }()
			if view, err := req.run(t); err != nil {
				writeError(w, err)
			} else {
				sim.WriteJSON(w, http.StatusOK, view)
			}
		},
	})
}

func (r *request) run(t token) (json.RawMessage, error) {
	if r.route.handle == nil {
		return nil, refuse(http.StatusNotFound, "notFound", "The simulator has no %s %s", r.Method, r.URL.Path)
	}
	if err := r.authorize(t); err != nil {
		return nil, err
	}
	fields, fieldsErr := parseSelection(r.URL.Query().Get("fields"))
	earlier, err := r.repeated()
	if err := cmp.Or(r.countRequest(), r.checkScope(r.scope), fieldsErr, err); err != nil {
		return nil, err
	}
	if earlier != nil && r.route.write {
		return fields.apply(encode(earlier)), nil
	}
	view, err := r.route.handle(r)
	if err != nil {
		return nil, err
	}
	return fields.apply(encode(view)), nil
}

type rateGroup struct{ project, region, name string }

func (r *request) countRequest() error {
	name, limit := "Read requests", r.limits.Reads
	switch {
	case r.route.write:
		name, limit = "Write requests", r.limits.Writes
	case r.route.path == globalOps.path:
		name, limit = "Operation read requests", r.limits.OperationReads
	case r.route.listing():
		name, limit = "List requests", r.limits.Listings
	}
	group := rateGroup{r.scope.project, r.scope.region, name}
	if r.windows[group] == nil {
		r.windows[group] = &sim.FixedWindow{}
	}
	count, _ := r.windows[group].Count(time.Now(), r.scaled(r.limits.Window, time.Minute))
	if limit >= 0 && count > cmp.Or(limit, 1500) {
		return rateLimited(name)
	}
	return nil
}

func (c *Cloud) checkScope(s scope) error {
	if s.zone != "" && !slices.Contains(c.zones[s.region], s.zone) {
		return invalid("zone", s.zone, "Unknown zone.")
	}
	if s.region != "" && !HasRegion(s.region) {
		return invalid("region", s.region, "Unknown region.")
	}
	return nil
}

func (r *request) path() string { return strings.TrimPrefix(r.URL.Path, "/compute/v1/") }

// visible returns the store that the request's collection is in.
func (r *request) visible() store {
	switch {
	case r.route.scope == "":
		return r.places()
	case r.effects.LostScope:
		return nil
	case r.route.path == globalOps.path:
		return r.operations
	}
	return r.resources
}

// target returns the resource that the path names. For a write, it must be idle.
func target[T Resource](r *request) (found T, err error) {
	link := apiRoot + r.path()
	if r.Method == http.MethodPost {
		link = strings.TrimSuffix(link, "/"+r.route.method)
	}
	found, ok := r.visible()[link].(T)
	switch {
	case !ok:
		return found, notFound(link)
	case r.route.write && found.meta().running != nil:
		return found, notReady(link)
	}
	return found, nil
}

// decode refuses unknown fields, and those in the wrong letter case.
func decode[T any](body []byte, into T) error {
	problems, err := strictjson.UnmarshalStrict(body, into)
	if err = cmp.Or(err, errors.Join(problems...)); err != nil {
		return refuse(http.StatusBadRequest, "parseError", "Invalid JSON payload received. %v", err)
	}
	return nil
}

// expand turns a partial URL, as seen from a project, into a full one. A bare name gives "".
func expand(project, ref string) string {
	ref = strings.TrimPrefix(relative(ref), "https://compute.googleapis.com/compute/v1/")
	switch first, _, _ := strings.Cut(ref, "/"); first {
	case "projects":
		return apiRoot + ref
	case "global", "regions", "zones":
		return apiRoot + "projects/" + project + "/" + ref
	}
	return ""
}

// resolve returns the resource that a field of from refers to, and makes the field a full URL.
func resolve[T Resource](c *Cloud, from *Meta, field string, ref *string) (found T, err error) {
	link := expand(from.scope.project, *ref)
	found, ok := c.resources[link].(T)
	if link != "" && c.resources[link] == nil {
		return found, notFound(link)
	} else if !ok {
		return found, invalid("resource."+field, *ref, "The URL is malformed.")
	}
	m := found.meta()
	if m.running != nil && m.running.exclusive() {
		return found, notReady(link)
	}
	*ref = link
	return found, require(m.scope.region == "" || m.scope.region == from.scope.region, field, link,
		"Must be in the same region.")
}
