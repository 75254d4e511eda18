package azure

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const maxBodyBytes = 4 << 20

// request is one call to Resource Manager. Its methods run with the cloud's lock held.
type request struct {
	*Cloud
	http    *http.Request
	body    []byte
	rw      http.ResponseWriter
	effects sim.Effects
	client  Client

	route        route
	subscription string // "/subscriptions/ID"
	group        string // the resource group's name, if the path has one
	id           string // the path, with its fixed words as Azure spells them
	region       string
}

// ServeHTTP serves both the login endpoint and Resource Manager.
func (c *Cloud) ServeHTTP(rw http.ResponseWriter, hr *http.Request) {
	body, err := sim.PeekBody(rw, hr, maxBodyBytes)
	if err != nil {
		gatewayError(http.StatusRequestEntityTooLarge, "RequestEntityTooLarge", "The limit is 4 MB.").write(rw)
		return
	}
	if hr.Method == http.MethodPost && strings.HasSuffix(hr.URL.Path, tokenPath) {
		c.serveLogin(rw, hr, body)
		return
	}
	r := &request{Cloud: c, http: hr, body: body}
	r.findRoute()
	c.world.Serve(rw, hr, r.describe())
}

func (r *request) findRoute() {
	segments := strings.Split(strings.Trim(r.http.URL.Path, "/"), "/")
	if len(segments) < 3 || !same(segments[0], "subscriptions") {
		return
	}
	r.subscription = "/subscriptions/" + segments[1]
	for _, rt := range routes {
		if rt.method != r.http.Method {
			continue
		}
		if spelled, ok := rt.match(segments[2:]); ok {
			r.route, r.id = rt, r.subscription+"/"+spelled
			if strings.HasPrefix(rt.pattern, "resourceGroups/") {
				r.group = segments[3]
			} else if strings.HasPrefix(rt.pattern, inRegion) {
				r.region = regionName(segments[5])
			}
			return
		}
	}
}

func (r *request) describe() sim.Call {
	defer r.base.Lock()()
	for id := r.id; len(id) > 1 && r.region == ""; id = path.Dir(id) {
		if rec := r.records[key(id)]; rec != nil {
			r.region = rec.current.top().Location
		}
	}
	if r.region == "" && r.http.Method == http.MethodPut {
		var created Resource
		_ = json.Unmarshal(r.body, &created) // the handler refuses a bad body
		r.region = regionName(created.Location)
	}
	return sim.Call{
		Provider: provider, Operation: r.route.operation, Region: r.region, Credential: r.tokens[r.bearer()].client,
		Write:   r.http.Method != http.MethodGet && r.http.Method != http.MethodPost,
		Listing: strings.Contains(r.route.operation, "_List"),
		Refuse:  refuse,
		Handle: func(rw http.ResponseWriter, hr *http.Request, effects sim.Effects) {
			defer r.base.Lock()()
			r.rw, r.http, r.effects = rw, hr, effects
			r.header().Set("X-Ms-Request-Id", r.newGUID())
			r.header().Set("X-Ms-Correlation-Request-Id", r.newGUID())
			if err := r.serve(); err != nil {
				err.write(rw)
			}
		},
	}
}

func (r *request) serve() *apiError {
	for _, step := range []func() *apiError{
		r.authenticate, r.checkPath, r.authorize, r.findGroup, r.takeToken, r.countNetworkCall,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return r.route.handle(r)
}

func (r *request) checkPath() *apiError {
	version := r.http.URL.Query().Get("api-version")
	_, err := time.Parse(time.DateOnly, version)
	oldest, newest := "2016-01-01", "2025-05-01"
	if strings.HasPrefix(r.route.pattern, inSet) {
		oldest, newest = "2017-03-30", "2018-10-01" // these calls go to the compute provider
	} else if strings.Contains(r.route.pattern, "Microsoft.Network/") {
		oldest = "2020-04-01" // the first with IP-based pools
	}
	switch {
	case version == "":
		return gatewayError(http.StatusBadRequest, "MissingApiVersionParameter",
			"The api-version query parameter (?api-version=) is required for all requests.")
	case r.route.handle == nil:
		return gatewayError(http.StatusBadRequest, "InvalidResourceType",
			"The simulator does not have %s %s.", r.http.Method, r.http.URL.Path)
	case err != nil || version < oldest || version > newest:
		return gatewayError(http.StatusBadRequest, "InvalidApiVersionParameter",
			"The api-version '%s' is invalid. The supported versions are from %s to %s.", version, oldest, newest)
	}
	return nil
}

// findGroup also respells the request's id, as the group was named when it was made.
func (r *request) findGroup() *apiError {
	if r.group == "" {
		return nil
	}
	asked := r.subscription + "/resourceGroups/" + r.group
	found := r.state.group(asked)
	if found == "" {
		return gatewayError(http.StatusNotFound, "ResourceGroupNotFound",
			"Resource group '%s' could not be found.", r.group)
	}
	r.id = found + r.id[len(asked):]
	return nil
}

// action is the permission that the request needs.
func (r *request) action() string {
	kinds := strings.ReplaceAll(strings.TrimPrefix(r.route.pattern, "resourceGroups/*/"), "/*", "")
	if !strings.Contains(kinds, "/") {
		kinds = "Microsoft.Resources/subscriptions/" + strings.Replace(kinds, "Microsoft.Network", "providers", 1)
	}
	verbs := map[string]string{"GET": "read", "PUT": "write", "PATCH": "write", "DELETE": "delete", "POST": "action"}
	return kinds + "/" + verbs[r.http.Method]
}

func (r *request) header() http.Header { return r.rw.Header() }

// url returns a link to a path of this API.
func (r *request) url(path string, query url.Values) string {
	link := url.URL{Scheme: "http", Host: r.http.Host, Path: path}
	if r.http.TLS != nil {
		link.Scheme = "https"
	}
	query.Set("api-version", r.http.URL.Query().Get("api-version"))
	link.RawQuery = query.Encode()
	return link.String()
}

// decode reads the body. Azure ignores most unknown fields; refusing them shows a client's typos.
func decode[T comparable](r *request) (T, *apiError) {
	var value, none T
	if !strings.HasPrefix(r.http.Header.Get("Content-Type"), "application/json") {
		return none, gatewayError(http.StatusUnsupportedMediaType, "UnsupportedMediaType",
			"The content media type is not supported. Only 'application/json' is supported.")
	}
	decoder := json.NewDecoder(bytes.NewReader(r.body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil || value == none || hasNullItem(r.body) {
		return none, networkError(http.StatusBadRequest, "InvalidRequestFormat", "Cannot parse the request.").
			because("InvalidJson", "The body is malformed, or has a null for an object: %v", err)
	}
	return value, nil
}

// hasNullItem reports whether a list in a JSON text holds a null.
func hasNullItem(body []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(body))
	var open []json.Token
	for {
		switch t, err := decoder.Token(); {
		case err != nil:
			return false
		case t == json.Delim('[') || t == json.Delim('{'):
			open = append(open, t)
		case t == json.Delim(']') || t == json.Delim('}'):
			open = open[:len(open)-1]
		case t == nil && len(open) > 0 && open[len(open)-1] == json.Delim('['):
			return true
		}
	}
}

func send[T any](r *request, status int, value T) *apiError {
	sim.WriteJSON(r.rw, status, value)
	return nil
}

type page[T any] struct {
	Value    []T    `json:"value"`
	NextLink string `json:"nextLink,omitzero"`
}

// sendPage answers a listing. Its order is that of serial.
func sendPage[T any](r *request, items []T, serial func(T) int) *apiError {
	value, next, ok := sim.PageByToken(items, r.http.URL.Query().Get("$skiptoken"), r.options.PageSize, serial)
	if !ok {
		return gatewayError(http.StatusBadRequest, "InvalidSkipToken", "The $skiptoken is not valid.")
	}
	if next != "" {
		next = r.url(r.http.URL.Path, url.Values{"$skiptoken": {next}})
	}
	return send(r, http.StatusOK, page[T]{orEmpty(value), next})
}
