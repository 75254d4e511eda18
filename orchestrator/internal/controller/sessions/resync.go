package sessions

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spanlb/spanlb/orchestrator/internal/pause"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// ReasonProjectChanged marks credentials that cannot be shown to reach the
	// account's balancers.
	ReasonProjectChanged = "ProjectChanged"
	// acceptAnnotation, set to a fingerprint, accepts such credentials anyway.
	acceptAnnotation = "spanlb.dev/accept-credentials"
	// listUnusedEvery is how many resyncs pass between listings of the regions that
	// are not in use, where only orphans can be.
	listUnusedEvery = 30
	maxRetry        = 30 * time.Second
)

func (s *Session) newBackoff() wait.Backoff {
	return wait.Backoff{Duration: time.Second, Factor: 2, Cap: min(maxRetry, s.pool.Resync), Steps: math.MaxInt}
}

// run checks the account and then lists it at every resync.
func (s *Session) run(ctx context.Context) {
	for backoff := s.newBackoff(); !s.verify(ctx); {
		if !pause.For(ctx, backoff.Step()) {
			return
		}
	}
	// Each scope is listed in its own goroutine, so one that hangs delays no other.
	var watchers sync.WaitGroup
	defer watchers.Wait()
	watchers.Go(func() { s.searchAll(ctx) })
	watched := map[string]context.CancelFunc{}
	for round := 1; ; round++ {
		inUse := s.scopesInUse()
		for _, region := range inUse {
			if watched[region] == nil {
				runCtx, stop := context.WithCancel(ctx)
				watched[region] = stop
				watchers.Go(func() {
					defer stop()
					s.watch(runCtx, region)
				})
			}
		}
		for region, stop := range watched {
			if !slices.Contains(inUse, region) {
				stop()
				delete(watched, region)
				watchers.Go(func() { s.listUnused(ctx, region) })
			}
		}
		if round%listUnusedEvery == 2 {
			for _, region := range s.standing.Regions {
				if watched[region] == nil {
					watchers.Go(func() { s.listUnused(ctx, region) })
				}
			}
		}
		if !pause.For(ctx, s.pool.Resync) {
			return
		}
	}
}

func (s *Session) watch(ctx context.Context, region string) {
	backoff := s.newBackoff()
	for first, worked := true, false; ; first = false {
		// Accept a slightly older listing, so that one just made for a change is reused.
		since := time.Now().Add(-min(time.Second, s.pool.Resync/2))
		if first && region == "" {
			since = s.checkedAt // Reuse Check's listing, however long it took.
		}
		err := s.list(ctx, region, since)
		if ctx.Err() != nil {
			return
		}
		if worked && err == nil {
			s.pool.loop.Add(types.NamespacedName{Name: s.name})
			s.pool.OnResync(s.name, region)
		} else {
			s.pool.updated(s.name, region)
		}
		worked = err == nil
		delay := s.pool.Resync
		if e := providers.AsError(err); e != nil {
			s.pool.Log.Info("listing failed", "account", s.name, "region", region,
				"reason", e.Reason, "message", e.Message, "cause", e.Cause)
			delay = max(backoff.Step(), e.After)
		} else {
			backoff = s.newBackoff()
		}
		if !pause.For(ctx, delay) {
			return
		}
	}
}

// listUnused lists a region that has no RegionalBalancer. Accounts often lack permission
// for such regions, so a failure is not reported as an error of the account.
func (s *Session) listUnused(ctx context.Context, region string) {
	if s.list(ctx, region, time.Now()) == nil {
		s.pool.updated(s.name, region)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scope(region).lastErr = nil
}

func (s *Session) regionsInUse() []string {
	used := map[string]struct{}{}
	for _, rb := range s.pool.View.Balancers.OfAccount(s.name) {
		used[rb.Spec.Region] = struct{}{}
	}
	return slices.Sorted(maps.Keys(used))
}

func (s *Session) scopesInUse() []string {
	if len(s.standing.Regions) == 0 {
		return []string{""}
	}
	return s.regionsInUse()
}

// verify reports whether the session has become usable.
func (s *Session) verify(ctx context.Context) bool {
	var standing providers.Standing
	s.checkedAt = time.Now()
	err := s.Call(ctx, func(ctx context.Context) (err error) {
		standing, err = s.Driver.Check(ctx, s.Query(s.checkedAt, s.regionsInUse()...))
		return err
	})
	if err == nil {
		s.mu.Lock()
		s.standing = standing
		s.mu.Unlock()
		err = s.sameProject(ctx)
	}
	if ctx.Err() != nil {
		return false
	}
	if e := providers.AsError(err); e != nil {
		s.pool.Log.Info("account cannot be used", "account", s.name,
			"reason", e.Reason, "message", e.Message, "cause", e.Cause)
	}
	s.mu.Lock()
	s.verified, s.lastErr = err == nil, err
	s.mu.Unlock()
	// If one listing covers the whole account, notify only after that listing. A restart
	// then reconciles each balancer once, not twice.
	if err != nil || len(standing.Regions) > 0 {
		s.pool.updated(s.name, "")
	}
	return err == nil
}

// sameProject fails if the credentials may belong to another project than the one with the
// balancers. In that project every balancer would look deleted, so it would be created
// again and the real one would leak.
func (s *Session) sameProject(ctx context.Context) error {
	var account v1alpha1.CloudAccount
	if err := s.pool.View.Reader.Get(ctx, types.NamespacedName{Name: s.name}, &account); err != nil {
		return providers.Retry(err, "reading CloudAccount %s failed", s.name)
	}
	known := map[string]providers.Owner{}
	for _, rb := range s.pool.View.Balancers.OfAccount(s.name) {
		if rb.Status.ID != "" {
			known[rb.Status.ID] = s.pool.View.Catalog.Owner(rb).Key()
		}
	}
	was, identity := account.Status, s.standing.Identity
	switch {
	case len(known) == 0, account.Annotations[acceptAnnotation] == s.fingerprint:
		return nil
	case identity == "" && s.config.Credentials == nil:
		// A driver with no credentials has no other project to reach.
		return nil
	case identity != "" && was.Identity != "":
		if identity == was.Identity {
			return nil
		}
	case was.Fingerprint == s.fingerprint:
		return nil
	}
	for _, region := range s.scopesInUse() {
		if err := s.list(ctx, region, time.Now().Add(-time.Second)); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.balancers(), func(b providers.Balancer) bool { return known[b.ID] == b.Owner.Key() }) {
		return nil
	}
	return providers.NeedsUser(ReasonProjectChanged,
		"the credentials of CloudAccount %s show none of its balancers, so they may be of another project; "+
			"restore the old ones or, to make the balancers anew, annotate the account with %s=%s",
		s.name, acceptAnnotation, s.fingerprint)
}
