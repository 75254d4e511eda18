package sessions

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// searchPollInterval is how soon a blocked create checks again whether every account has
// been listed.
const searchPollInterval = 200 * time.Millisecond

func (p *Pool) owns(o providers.Owner) bool {
	return o.Install == p.View.Install || o.Install == p.TakeOver
}

// MayCreate returns nil if this install may create balancers. An install with no balancer
// yet may be a restored copy of another, so it first waits until every reachable account
// and region has been listed.
func (p *Pool) MayCreate() error {
	var other, pending string
	var unsearched []*Session
	for name, account := range p.View.World().Accounts {
		s := p.Session(name)
		if s == nil {
			pending = max(pending, name)
			continue
		}
		switch own, theirs, searched := s.installs(); {
		case own && !account.Cloud.OnPremises:
			return nil
		case own:
			// On-premises balancers are restored with the cluster, so they do not show that
			// this is the original.
		case theirs != "":
			other = max(other, theirs)
		case !searched:
			pending, unsearched = max(pending, name), append(unsearched, s)
		}
	}
	if other != "" {
		return providers.NeedsUser(providers.ReasonOtherInstall,
			"the balancers of cluster %s belong to another install, so this one is read-only; "+
				"if it replaces that one, run spanlb with --take-over=%s",
			p.View.Catalog.Cluster, other)
	}
	for _, s := range unsearched {
		s.search()
	}
	if pending != "" {
		return providers.Working(searchPollInterval,
			"looking for this cluster's balancers in CloudAccount %s before the first is made", pending)
	}
	return nil
}

// installs reports whether the account has a balancer of this install, the id of another
// install that has one, and whether every listing has been attempted.
func (s *Session) installs() (own bool, other string, searched bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.verified {
		return false, "", s.lastErr != nil
	}
	for _, sc := range s.scopes {
		own, other = own || sc.own, max(other, sc.other)
	}
	return own, other, len(s.untried()) == 0
}

func (s *Session) untried() []string {
	all := []string{""}
	if len(s.standing.Regions) > 0 {
		all = slices.Clone(s.standing.Regions)
	}
	return slices.DeleteFunc(all, func(region string) bool { return s.scope(region).tried })
}

// searchAll lists the unused regions once MayCreate asks for them. A new install lists them
// at once, so that its first Service does not have to wait.
func (s *Session) searchAll(ctx context.Context) {
	if len(s.standing.Regions) == 0 {
		return
	}
	created := func(rb *v1alpha1.RegionalBalancer) bool { return rb.Status.ID != "" }
	if !slices.ContainsFunc(s.pool.View.Balancers.OfAccount(""), created) {
		s.search()
	}
	select {
	case <-ctx.Done():
		return
	case <-s.searchWanted:
	}
	s.mu.Lock()
	regions := s.untried()
	s.mu.Unlock()
	var listings sync.WaitGroup
	for _, region := range regions {
		listings.Go(func() { s.listUnused(ctx, region) })
	}
	listings.Wait()
}
