package azure

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/budget"
)

const (
	// These are API versions. Other services than Microsoft.Network list scale sets' interfaces and the regions.
	networkVersion, scaleSetVersion, locationsVersion = "2025-05-01", "2018-10-01", "2022-12-01"

	maxPages = 200
)

// client sends requests to Azure Resource Manager, within its rate limits.
type client struct {
	endpoint    *url.URL
	pipeline    runtime.Pipeline
	credentials *credentials
	// buckets mirror Resource Manager's, by the names in its headers.
	buckets map[string]*budget.Budget
	// changes keeps to Microsoft.Network's own limit of 1,000 writes and deletes in any five minutes.
	changes *budget.Budget
	line    *budget.Line
	report  func(remaining int)
}

func newClient(account providers.Account) (*client, error) {
	httpClient := &http.Client{
		Transport: account.Transport,
		// A redirect would take the credentials to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	factor := optRateFactor.Get(account.Options)
	bucket := func(l budget.Limit) *budget.Budget {
		l.Burst, l.PerSecond, l.Reserve = l.Burst*factor, l.PerSecond*float64(factor), l.Reserve*factor
		return budget.New(l, nil)
	}
	c := &client{
		pipeline: runtime.NewPipeline("spanlb", "v1", runtime.PipelineOptions{},
			&policy.ClientOptions{Transport: httpClient, Retry: policy.RetryOptions{MaxRetries: -1}}),
		buckets: map[string]*budget.Budget{
			"reads":   bucket(budget.Limit{Burst: 250, PerSecond: 25, Margin: 25}),
			"writes":  bucket(budget.Limit{Burst: 200, PerSecond: 10, Margin: 20, Reserve: 40}),
			"deletes": bucket(budget.Limit{Burst: 200, PerSecond: 10, Margin: 20}),
		},
		changes: bucket(budget.Limit{Burst: 400, PerSecond: 2, Margin: 20, Reserve: 80}),
		report:  account.ReportBudget,
	}
	c.line = budget.NewLine(c.buckets["reads"])
	c.endpoint, _ = url.Parse(cmp.Or(account.Endpoint, "https://management.azure.com")) // Validate has checked it.
	var err error
	c.credentials, err = newCredentials(account, httpClient)
	return c, err
}

type request struct {
	method string
	// Either id is the path, or link is a URL that Azure has given.
	id   resourceID
	link string
	// etag is the version that a write is meant for. With none, a PUT may only create.
	etag string
	body any
	// what completes "could not".
	what string
}

type reply struct {
	status int
	header http.Header
}

// buffers hold replies until they are decoded. A security group or a listing can be a megabyte of JSON.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// send makes one request, and decodes the reply's body, if it has one, into result.
func (c *client) send(ctx context.Context, r request, result any) (reply, error) {
	req, err := c.prepare(ctx, r)
	if err != nil {
		return reply{}, err
	}
	bucket, ticket, err := c.spend(r.method)
	if err != nil {
		return reply{}, err
	}
	runtime.SkipBodyDownload(req)
	resp, err := c.pipeline.Do(req)
	if err != nil {
		return reply{}, noReply(err, r.what)
	}
	defer resp.Body.Close()
	if left, err := strconv.Atoi(resp.Header.Get("x-ms-ratelimit-remaining-subscription-" + bucket)); err == nil {
		c.buckets[bucket].Observe(ticket, left)
	}
	if c.report != nil {
		c.report(c.buckets["reads"].Remaining())
	}
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	_, err = buffer.ReadFrom(resp.Body)
	body := buffer.Bytes()
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		return reply{}, c.refused(resp, body, bucket, r.what)
	}
	// A read with no body must not pass for an empty listing.
	needsBody := r.method == http.MethodGet && resp.StatusCode == http.StatusOK
	if err == nil && result != nil && (len(body) > 0 || needsBody) {
		err = json.Unmarshal(body, result)
	}
	if err != nil {
		return reply{}, noReply(err, r.what)
	}
	return reply{resp.StatusCode, resp.Header}, nil
}

func (c *client) prepare(ctx context.Context, r request) (*policy.Request, error) {
	target, version := *c.endpoint, networkVersion
	if r.id.upTo(scaleSets) != "" {
		version = scaleSetVersion
	} else if r.id == r.id.upTo("subscriptions")+"/locations" {
		version = locationsVersion
	}
	target.Path, target.RawQuery = strings.TrimRight(target.Path, "/")+string(r.id), "api-version="+version
	if r.link != "" {
		link, err := url.Parse(r.link)
		if err != nil {
			return nil, noReply(err, r.what)
		}
		// The token goes only to the account's endpoint, whichever host the link names.
		target.Path, target.RawQuery = link.Path, link.RawQuery
	}
	req, err := runtime.NewRequest(ctx, r.method, target.String())
	if err == nil && r.body != nil {
		err = runtime.MarshalAsJSON(req, r.body)
	}
	if err != nil {
		return nil, noReply(err, r.what)
	}
	token, err := c.credentials.accessToken(ctx)
	header := req.Raw().Header
	header.Set("Authorization", "Bearer "+token)
	if r.etag != "" {
		header.Set("If-Match", r.etag)
	} else if r.method == http.MethodPut {
		header.Set("If-None-Match", "*")
	}
	return req, err
}

func (c *client) spend(method string) (bucket string, ticket budget.Ticket, err error) {
	bucket, priority := "writes", budget.Urgent
	switch method {
	case http.MethodGet:
		bucket = "reads"
	case http.MethodDelete:
		bucket = "deletes"
	case http.MethodPost:
		priority = budget.Routine // Asking for health may count as a write, and must leave room for real ones.
	}
	// This one first, since it refills sooner: a token is lost if the other refuses.
	if ticket, err = c.buckets[bucket].Take(priority); err == nil && method != http.MethodGet {
		_, err = c.changes.Take(priority)
	}
	return bucket, ticket, err
}

func (c *client) refused(resp *http.Response, body []byte, bucket, what string) error {
	var envelope struct{ Error apiError }
	_ = json.Unmarshal(body, &envelope) // A proxy's reply has no code, and is explained by its status.
	e := &envelope.Error
	e.status = resp.StatusCode
	switch {
	case e.status == http.StatusUnauthorized:
		c.credentials.token.Store(nil)
	case e.status == http.StatusTooManyRequests && !e.has(busyCodes...):
		wait := retryAfter(resp.Header)
		c.buckets[bucket].Pause(wait)
		return providers.Throttled(wait)
	}
	return c.explain(e, what)
}

func retryAfter(header http.Header) time.Duration {
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	return time.Duration(min(max(seconds, 1), 300)) * time.Second
}

// list reads all pages of a collection.
func list[T any](ctx context.Context, c *client, collection resourceID) (all []T, _ error) {
	r := request{method: http.MethodGet, id: collection, what: "list " + collection.name()}
	for range maxPages {
		var page struct {
			Value    []T
			NextLink string
		}
		if _, err := c.send(ctx, r, &page); err != nil {
			return nil, err
		}
		if all, r.link = append(all, page.Value...), page.NextLink; r.link == "" {
			return all, nil
		}
	}
	return nil, noReply(errors.New("the listing has too many pages"), r.what)
}
