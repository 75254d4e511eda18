// Package clouds opens CloudAccounts for the command line. Unlike the controller, a command may block and retry until a
// cloud answers.
package clouds

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/pause"
	"github.com/spanlb/spanlb/providers"
)

const (
	callTimeout = 30 * time.Second
	// readTimeout is how long a read keeps retrying while the request budget is exhausted.
	readTimeout = time.Minute
	// maxRetries limits the retries of transient errors.
	maxRetries = 2
	minPause   = 200 * time.Millisecond
	// parallelRegions bounds the listings of a cloud with one API per region.
	parallelRegions = 8
)

// Access is how a command reaches the cluster and its accounts.
type Access struct {
	Client     client.Client
	Kubernetes *rest.Config
	// Namespace is the controller's, which holds the credentials.
	Namespace string
	// TakeOver is the install whose balancers this one inherits.
	TakeOver string
	// Credentials are those of an account that names no Secret. With them, a survey needs no cluster.
	Credentials map[string][]byte
	// Quotas asks for each account's Standing.Quotas.
	Quotas bool
}

// Survey is the cluster's balancers in one account.
type Survey struct {
	Account *accounts.Account
	// Trouble is why the account could not be opened. The rest is then empty.
	Trouble  error
	Driver   providers.Driver
	Standing providers.Standing
	Listings []Listing
	cluster  string
}

// Listing is one region's balancers, or the account's if Region is empty.
type Listing struct {
	Region string
	// Idle is set for a region that has no node. Accounts often have no permission for such regions.
	Idle      bool
	Balancers []providers.Balancer
	Trouble   error
}

// SurveyAll lists all accounts concurrently. The result is sorted by account name.
func (a Access) SurveyAll(ctx context.Context, world decide.World) []*Survey {
	var all []*Survey
	var running sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(world.Accounts)) {
		s := &Survey{Account: world.Accounts[name], cluster: world.Catalog.Cluster}
		all = append(all, s)
		running.Go(func() { s.Trouble = a.survey(ctx, world, s) })
	}
	running.Wait()
	return all
}

func (a Access) survey(ctx context.Context, world decide.World, s *Survey) error {
	config, err := cluster.WithCredentials(ctx, a.Client, a.Namespace, s.Account)
	if err != nil {
		return err
	}
	if config.Kubernetes = a.Kubernetes; config.Credentials == nil {
		config.Credentials = a.Credentials
	}
	if s.Driver, err = s.Account.Cloud.Open(config); err != nil {
		return err
	}
	q := providers.Query{Cluster: s.cluster, Since: time.Now(), Quotas: a.Quotas}
	for _, region := range world.Map.Regions() {
		if region.Provider == s.Account.Spec.Provider {
			q.Regions = append(q.Regions, region.Name)
		}
	}
	if err := Call(ctx, readTimeout, func(ctx context.Context) (err error) {
		s.Standing, err = s.Driver.Check(ctx, q)
		return err
	}); err != nil {
		return err
	}
	scopes := []string{""}
	if len(s.Standing.Regions) > 0 {
		scopes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Standing.Regions, q.Regions))))
	}
	s.Listings = make([]Listing, len(scopes))
	var group errgroup.Group
	group.SetLimit(parallelRegions)
	for i, region := range scopes {
		l := &s.Listings[i]
		l.Region, l.Idle = region, region != "" && !slices.Contains(q.Regions, region)
		group.Go(func() error {
			l.Balancers, l.Trouble = s.List(ctx, region, q.Since)
			return nil
		})
	}
	return group.Wait()
}

// List returns the balancers of a Listing's region, as seen no earlier than since.
func (s *Survey) List(ctx context.Context, region string, since time.Time) (found []providers.Balancer, err error) {
	q := providers.Query{Cluster: s.cluster, Since: since}
	if region != "" {
		q.Regions = []string{region}
	}
	err = Call(ctx, readTimeout, func(ctx context.Context) (err error) {
		found, err = s.Driver.List(ctx, q)
		return err
	})
	return found, err
}

// Call retries a driver call after the delay that its error asks for, until timeout. It returns at once for
// KindNeedsUser and for an error that is not a *providers.Error.
func Call(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	for retries := 0; ; {
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		err := call(attempt)
		timedOut := errors.Is(attempt.Err(), context.DeadlineExceeded)
		cancel()
		e, ok := errors.AsType[*providers.Error](err)
		switch {
		case !ok || e.Kind == providers.KindNeedsUser:
			return err
		case e.Kind == providers.KindRetry && timedOut:
			return providers.Retry(err, "the API did not answer within %s", callTimeout)
		case e.Kind == providers.KindRetry:
			retries++
		}
		wait := max(e.After, minPause<<retries)
		if retries > maxRetries || time.Now().Add(wait).After(deadline) || !pause.For(ctx, wait) {
			return err
		}
	}
}

// Explain gives an error's message with the cause that the controller would only log.
func Explain(err error) string {
	if e, ok := errors.AsType[*providers.Error](err); ok && e.Kind == providers.KindRetry && e.Cause != nil {
		return e.Message + " (" + e.Cause.Error() + ")"
	}
	return err.Error()
}
