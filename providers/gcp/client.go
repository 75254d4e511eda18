package gcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const (
	defaultEndpoint = "https://compute.googleapis.com"
	apiPath         = "/compute/v1/"
	maxReplyBytes   = 64 << 20
	// throttledFor is the pause after a refusal. The quota refills on the minute, and a refused request costs none.
	throttledFor = 2 * time.Second
)

// client sends requests to the Compute Engine API.
type client struct {
	http        http.Client
	base        string
	credentials *credentials
	report      func(remaining int)
	// GCP has a rate quota for each of these groups of methods.
	reads, lists, writes, polls *budget.Budget
}

func newClient(account providers.Account) (*client, error) {
	base := strings.TrimRight(cmp.Or(account.Endpoint, defaultEndpoint), "/") + apiPath
	if u, err := url.Parse(base); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, invalidAccount("the account's endpoint is not a URL such as %s", defaultEndpoint)
	}
	credentials, err := credentialsOf(account)
	// The quota is for each minute, so a full bucket and a minute's refill must fit into it together.
	quota := requestsPerMinute.Get(account.Options)
	limit := budget.Limit{Burst: quota / 2, PerSecond: float64(quota) / 2 / 60, Margin: quota / 30}
	return &client{
		http: http.Client{
			Transport: account.Transport,
			// A redirect would carry the token elsewhere.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		base: base, credentials: credentials, report: account.ReportBudget,
		reads: budget.New(limit, nil), lists: budget.New(limit, nil),
		writes: budget.New(limit, nil), polls: budget.New(limit, nil),
	}, err
}

// request is one call of the API.
type request struct {
	budget *budget.Budget
	method string
	path   link
	query  url.Values
	body   []byte
	// what completes "cannot ...", as in "list firewalls".
	what string
}

// send makes one request, decodes its reply, and turns a failure into an error that says what to do next.
func (c *client) send(ctx context.Context, r request, reply any) error {
	token, err := c.credentials.token(ctx, c.http)
	if err != nil {
		return err
	}
	if _, err := r.budget.Take(budget.Urgent); err != nil {
		return err
	}
	if c.report != nil {
		c.report(min(c.reads.Remaining(), c.lists.Remaining(), c.writes.Remaining(), c.polls.Remaining()))
	}
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+string(r.path), bytes.NewReader(r.body))
	if err != nil {
		return providers.Retry(err, "cannot %s: its link is not a URL", r.what)
	}
	req.URL.RawQuery = r.query.Encode()
	req.Header = http.Header{
		"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "User-Agent": {"spanlb"},
	}
	response, err := c.http.Do(req)
	if err != nil {
		return providers.Retry(err, "cannot %s: no answer from GCP", r.what)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if response.StatusCode == http.StatusOK {
		if err = cmp.Or(err, json.Unmarshal(body, reply)); err != nil {
			return providers.Retry(err, "cannot %s: GCP's answer cannot be read", r.what)
		}
		return nil
	}
	err = refusalOf(response.StatusCode, body).classify(r.what)
	if response.StatusCode == http.StatusUnauthorized {
		c.credentials.current.Store(nil)
	} else if engine.IsKind(err, providers.KindThrottled) {
		r.budget.Pause(throttledFor)
	}
	return err
}

func (c *client) get(ctx context.Context, l link, reply any) error {
	return c.send(ctx, request{budget: c.reads, method: http.MethodGet, path: l, what: "read " + l.String()}, reply)
}

// pages returns the items of every page of a listing.
func pages[Items any](ctx context.Context, c *client, r request) (all []Items, _ error) {
	if r.query == nil {
		r.query = url.Values{}
	}
	for {
		var page struct {
			Items         Items
			NextPageToken string
		}
		if err := c.send(ctx, r, &page); err != nil {
			return nil, err
		}
		if all = append(all, page.Items); page.NextPageToken == "" {
			return all, nil
		}
		r.query.Set("pageToken", page.NextPageToken)
	}
}

func (c *client) listing(collection link) request {
	return request{budget: c.lists, method: http.MethodGet, path: collection, what: "list " + collection.name()}
}

// everywhere lists one kind of resource in all regions of a project. It fails if a region is out of reach.
func everywhere[T resource](ctx context.Context, c *client, project link, kind string) (all []T, _ error) {
	r := c.listing(project.join("aggregated", kind))
	// Each scope has its resources under the name of their kind, or else a warning.
	found, err := pages[map[string]map[string]json.RawMessage](ctx, c, r)
	for _, scopes := range found {
		for _, scope := range sortedKeys(scopes) {
			var items []T
			if text := scopes[scope][kind]; text != nil && scope != "global" {
				if err := json.Unmarshal(text, &items); err != nil {
					return nil, providers.Retry(err, "cannot %s: GCP's answer cannot be read", r.what)
				}
			}
			all = append(all, items...)
		}
	}
	return all, err
}
