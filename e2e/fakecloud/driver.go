package fakecloud

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
)

type driver struct {
	cloud     *Cloud
	transport http.RoundTripper

	mu sync.Mutex
	// listings is keyed by region, or by "" if one covers the account.
	listings map[string]listing
}

type listing struct {
	began     time.Time
	balancers []Balancer
}

// send makes one request. A read has only the region in b.
func (d *driver) send(ctx context.Context, operation string, b Balancer) (answer reply, _ error) {
	method := http.MethodPost
	if slices.Contains([]string{"list", "search", "addresses"}, operation) {
		method = http.MethodGet
	}
	body, _ := json.Marshal(b) // It has no value that JSON lacks.
	request, err := http.NewRequestWithContext(ctx, method, "fake://"+d.cloud.name+"/"+operation+"?"+b.Region, bytes.NewReader(body))
	if err != nil {
		return answer, providers.Retry(err, "bad request")
	}
	response, err := d.transport.RoundTrip(request)
	if err != nil {
		return answer, providers.Retry(err, "no answer to %s", operation)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return answer, json.NewDecoder(response.Body).Decode(&answer)
	case http.StatusTooManyRequests:
		return answer, providers.Throttled(time.Second)
	case http.StatusUnauthorized:
		return answer, providers.NeedsUser(providers.ReasonUnauthorized, "the token is refused")
	case http.StatusPaymentRequired:
		return answer, providers.NeedsUser(providers.ReasonQuotaExceeded, "the quota is full")
	case http.StatusUnprocessableEntity:
		// A real cloud may echo what it was sent.
		return answer, providers.NeedsUser(providers.ReasonCloudRejected, "the cloud rejects %s:\n\x1b[2Jno", operation)
	}
	return answer, providers.Retry(nil, "status %d for %s", response.StatusCode, operation)
}

func (d *driver) Check(ctx context.Context, _ providers.Query) (providers.Standing, error) {
	_, err := d.send(ctx, "addresses", Balancer{})
	return providers.Standing{Regions: d.cloud.Regions}, err
}

func (d *driver) List(ctx context.Context, q providers.Query) (own []providers.Balancer, _ error) {
	var region string
	if len(d.cloud.Regions) > 0 {
		region = q.Regions[0]
	}
	d.mu.Lock()
	last, ok := d.listings[region]
	d.mu.Unlock()
	// Under synctest a listing and a later write can have the same time.
	if !ok || !last.began.After(q.Since) {
		last.began = time.Now()
		answer, err := d.send(ctx, "list", Balancer{Region: region})
		if err != nil {
			return nil, err
		}
		last.balancers = answer.Balancers
		d.mu.Lock()
		d.listings[region] = last
		d.mu.Unlock()
	}
	_, cluster := providers.ClusterTag(q.Cluster)
	for _, b := range last.balancers {
		if seen := describe(b); seen.Owner.Cluster == cluster {
			own = append(own, seen)
		}
	}
	return own, nil
}

func describe(b Balancer) providers.Balancer {
	owner, _ := providers.OwnerOf(b.Tags)
	return providers.Balancer{
		ID: b.ID, Name: b.Name, Owner: owner, Preserved: b.Tags[providers.PreservedTag] == "true",
		Addresses: []providers.Address{{IP: b.Address, Mode: corev1.LoadBalancerIPModeProxy}},
	}
}

func (d *driver) Resolve(ctx context.Context, q providers.Query, name string) (*providers.Reservation, error) {
	answer, err := d.send(ctx, "addresses", Balancer{})
	ip, _ := netip.ParseAddr(name)
	var found *providers.Reservation
	for _, r := range answer.Reserved {
		// A private address may be in several regions.
		if (r.Name == name || r.Prefix.Contains(ip)) && (found == nil || slices.Contains(q.Regions, r.Region)) {
			found = &r
		}
	}
	return found, err
}

// find returns all balancers, and the owner's or nil. It fails if the one with
// the spec's id or tags is someone else's.
func (d *driver) find(ctx context.Context, spec providers.Spec) (all []Balancer, own *Balancer, err error) {
	answer, err := d.send(ctx, "search", Balancer{Region: spec.Owner.Region})
	all = answer.Balancers
	i := slices.IndexFunc(all, withID(spec.ID))
	if i < 0 {
		i = slices.IndexFunc(all, func(b Balancer) bool { return describe(b).Owner.Key() == spec.Owner.Key() })
	}
	if i < 0 {
		return all, nil, err
	}
	if err := spec.Owner.Admit(all[i].Tags); err != nil {
		return all, nil, err
	}
	return all, &all[i], nil
}

func (d *driver) Delete(ctx context.Context, spec providers.Spec) error {
	defer d.cloud.enter(spec.Owner)()
	_, b, err := d.find(ctx, spec)
	switch {
	case err != nil && providers.AsError(err).Reason == providers.ReasonNotOwned:
		return nil
	case b == nil:
		return err
	case spec.ID != "" && b.ID != spec.ID:
		return providers.Replaced(b.ID)
	}
	_, err = d.send(ctx, "delete", *b)
	return err
}
