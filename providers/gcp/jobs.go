package gcp

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// maxOperationTime is how long an operation is waited for. After that, the resources themselves show what it did.
const maxOperationTime = 10 * time.Minute

// job is a change that GCP has accepted, and the operation in which it carries it out.
type job struct {
	change
	key     string
	started time.Time
	state   operationState
}

type operationState struct {
	SelfLink, TargetLink link
	Status               string
	HTTPErrorStatusCode  int
	Error                struct {
		Errors []struct{ Code, Message string }
	}
}

// runningSource lists the unfinished operations of a zone, a region or a project's global resources.
func (d *driver) runningSource(scope link) listing.Source[operationState] {
	list := func(ctx context.Context) ([]operationState, error) {
		r := d.api.listing(scope.join("operations"))
		r.query = url.Values{"filter": {`status != "DONE"`}}
		found, err := pages[[]operationState](ctx, d.api, r)
		return slices.Concat(found...), err
	}
	return listing.Source[operationState]{List: list, ID: func(o operationState) string { return o.SelfLink.name() }}
}

// catchUp makes jobs of the changes that are still at work after a restart or a lost reply. Until they end, a new
// resource can be read although it may yet fail, and a changed one reads as it was.
func (op *operation) catchUp(ctx context.Context) error {
	if op.Memory.caughtUp {
		return nil
	}
	zones, err := op.zonesOf(ctx, op.region)
	if err != nil {
		return err
	}
	scopes := append(zones, op.in(op.region), op.project.join("global"))
	service, host := op.in(op.region, kindServices, link(cmp.Or(op.Spec.ID, op.name)).name()), link("")
	if s := op.services.known(service); s != nil && recordedNetwork(s.meta) != "" && op.managesFirewalls() {
		if global := recordedNetwork(s.meta).project().join("global"); !slices.Contains(scopes, global) {
			scopes, host = append(scopes, global), global
		}
	}
	stores := map[string]tracker{
		kindAddresses: op.addresses, kindChecks: op.checks, kindFirewalls: op.firewalls, kindGroups: op.groups,
		kindRules: op.rules, kindServices: op.services,
	}
	var jobs []job
	for _, scope := range scopes {
		running := op.running.Of(scope)
		err := running.Sync(ctx, slices.MaxFunc([]time.Time{op.Spec.Since, op.Memory.lostAt}, time.Time.Compare))
		// A host project that refuses this must not keep the balancer from closing.
		if err != nil && (scope != host || !engine.HasReason(err, providers.ReasonUnauthorized)) {
			return err
		}
		for _, o := range running.All() {
			l := o.TargetLink
			if in := stores[l.parent().name()]; in != nil && (l == service || strings.HasPrefix(l.name(), op.name)) {
				c := change{what: "finish changing " + l.String(), target: l, store: in}
				jobs = append(jobs, job{change: c, started: time.Now(), state: o})
			}
		}
	}
	op.Memory.jobs, op.Memory.caughtUp = append(op.Memory.jobs, jobs...), true
	return op.finishJobs(ctx)
}

// await ends the call if it has started changes, so that the steps after it see their results.
func (op *operation) await(context.Context) error {
	if len(op.Memory.jobs) == 0 {
		return nil
	}
	j := op.Memory.jobs[0]
	return providers.Working(min(max(time.Since(j.started)/2, 250*time.Millisecond), 2*time.Second),
		"waiting for GCP to %s", j.what)
}

// finishJobs returns nil once the changes of earlier calls have ended.
func (op *operation) finishJobs(ctx context.Context) error {
	for m := op.Memory; len(m.jobs) > 0; m.jobs = m.jobs[1:] {
		j := &m.jobs[0]
		if j.state.Status != "DONE" && time.Since(j.started) < maxOperationTime {
			poll := request{
				budget: op.api.polls, method: http.MethodGet, path: j.state.SelfLink, what: "read an operation",
			}
			switch err := op.api.send(ctx, poll, &j.state); {
			case statusOf(err) == http.StatusNotFound:
			case err != nil, j.state.Status != "DONE":
				return cmp.Or(err, op.await(ctx))
			}
		}
		if err := j.store.refresh(ctx, j.target); err != nil {
			return err
		}
		if errs := j.state.Error.Errors; len(errs) > 0 {
			m.fail(j.key, refusal{j.state.HTTPErrorStatusCode, errs[0].Code, errs[0].Message}.classify(j.what))
		} else {
			m.emptied = j.state.Status == "DONE" && j.method == http.MethodDelete &&
				j.target.parent().name() == kindChecks
		}
	}
	op.Memory.jobs = nil // An empty slice would keep the requests' bodies.
	return nil
}

// fail keeps a change's error, unless it only says to try again later.
func (m *memory) fail(key string, err error) {
	if engine.IsKind(err, providers.KindNeedsUser) || engine.IsKind(err, providers.KindRetry) {
		m.failed[key] = err
	}
}
