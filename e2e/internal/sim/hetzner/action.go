package hetzner

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// maxActions bounds a project's action history. When it is full, the older half is dropped.
const maxActions = 200_000

type action struct {
	Meta      `json:"-"`
	Number    int64         `json:"id"`
	Command   string        `json:"command"`
	Status    string        `json:"status"`
	Progress  int           `json:"progress"`
	Started   time.Time     `json:"started"`
	Finished  *time.Time    `json:"finished"`
	Resources []resourceRef `json:"resources"`
	Error     *apiError     `json:"error"`
}

type resourceRef struct {
	ID   int64  `json:"id"`
	Type string `json:"type"`
}

// actionSpec describes an action to start. Its functions run with the cloud locked.
type actionSpec struct {
	command string
	on      resourceRef
	takes   time.Duration
	// apply makes the change when the time is up.
	apply func() error
	// ended runs last, whatever the result.
	ended func(error)
}

func (p *Project) start(w actionSpec, effects sim.Effects) *action {
	c := p.cloud
	a := &action{Command: w.command, Status: "running", Resources: []resourceRef{w.on}}
	a.ID = int64(c.base.NextID())
	a.Number, a.Started = a.ID, time.Now().UTC()
	if len(p.actions) >= maxActions {
		p.actions = slices.Delete(p.actions, 0, maxActions/2)
	}
	p.actions.put(a)
	time.AfterFunc(c.world.Scaled(w.takes), func() {
		c.base.RunAfter(effects.ActionHangs, 0, func() {
			var err error = fail("action_failed", "Action failed")
			if !effects.ActionFails {
				err = w.apply()
			}
			a.finish(err)
			w.ended(err)
		})
	})
	return a
}

func (a *action) finish(err error) {
	a.Status, a.Progress, a.Finished = "success", 100, new(time.Now().UTC())
	if err != nil {
		cause := asAPIError(err)
		a.Status, a.Error = "error", &apiError{Code: cause.Code, Message: cause.Message}
	}
}

// isOn reports whether the action is on the resource of that kind and id. An empty kind
// or id matches any.
func (a *action) isOn(kind, id string) bool {
	on := a.Resources[0]
	return (kind == "" || on.Type == kind) && (id == "" || strconv.FormatInt(on.ID, 10) == id)
}

var actionOrders = map[string]func(a, b *action) int{
	"id":      func(a, b *action) int { return cmp.Compare(a.ID, b.ID) },
	"command": func(a, b *action) int { return cmp.Compare(a.Command, b.Command) },
	"status":  func(a, b *action) int { return cmp.Compare(a.Status, b.Status) },
	"started": func(a, b *action) int { return a.Started.Compare(b.Started) },
	"finished": func(a, b *action) int {
		never := new(time.Time)
		return cmp.Or(a.Finished, never).Compare(*cmp.Or(b.Finished, never))
	},
}

// pollActions serves GET /actions. It has no paging, and leaves out unknown ids.
func (p *Project) pollActions(r *request) (response, error) {
	query := r.URL.Query()
	if !query.Has("id") {
		return response{}, invalid("id", "is required")
	}
	found := table[*action]{}
	for _, param := range query["id"] {
		id, err := strconv.ParseInt(param, 10, 64)
		if err != nil {
			return response{}, invalid("id", "must be a number")
		}
		if a := p.actions.get(id); a != nil {
			found.put(a)
		}
	}
	return response{http.StatusOK, envelope{"actions": found}}, order(found, query, actionOrders)
}

func (p *Project) pageOfActions(kind, id string, query url.Values) (response, error) {
	found := slices.DeleteFunc(slices.Clone(p.actions), func(a *action) bool {
		return !a.isOn(kind, id) || !filterMatches(query, "status", a.Status) ||
			!filterMatches(query, "id", strconv.FormatInt(a.ID, 10))
	})
	if err := order(found, query, actionOrders); err != nil {
		return response{}, err
	}
	return paged("actions", found, query, func(a *action) *action { return a })
}

func listActions(kind string) handler {
	return func(p *Project, r *request) (response, error) { return p.pageOfActions(kind, "", r.URL.Query()) }
}

func getAction(kind string) handler {
	return func(p *Project, r *request) (response, error) {
		a := p.actions.get(r.id())
		if a == nil || !a.isOn(kind, r.PathValue("resource")) {
			return response{}, fail("not_found", "action with ID '%s' not found", r.PathValue("id"))
		}
		return response{http.StatusOK, envelope{"action": a}}, nil
	}
}

// resourceActions serves both /{id}/actions and /actions/{id} under a kind,
// which the router cannot tell apart.
func resourceActions(kind string) handler {
	return func(p *Project, r *request) (response, error) {
		switch id, last := r.PathValue("id"), r.PathValue("action"); {
		case id == "actions":
			r.SetPathValue("id", last)
			return getAction(kind)(p, r)
		case last == "actions" && (p.balancers.get(r.id()) != nil || p.certificates.get(r.id()) != nil):
			return p.pageOfActions(kind, id, r.URL.Query())
		}
		return response{}, fail("not_found", "%s not found", r.URL.Path)
	}
}
