package sessions

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/providers"
)

// ReasonCapReached marks a balancer that would exceed one of an account's caps.
const ReasonCapReached = "TooManyBalancers"

// scope is the result of one listing, of a region or of the whole account, updated with
// what the balancer loop has seen since.
type scope struct {
	listedAt time.Time
	lastErr  error
	// tried is set once a listing has finished, even with an error.
	tried bool
	// balancers holds all generations of a balancer under one regionKey.
	balancers  map[providers.Owner][]providers.Balancer
	recordedAt map[providers.Owner]time.Time
	// own is whether this install owns any of the balancers. other is the id of another
	// install that owns one.
	own   bool
	other string
}

// regionKey is an owner's key without its generation.
func regionKey(o providers.Owner) providers.Owner {
	o.Generation = 0
	return o.Key()
}

// list refreshes one scope.
func (s *Session) list(ctx context.Context, region string, since time.Time) error {
	var found []providers.Balancer
	err := s.Call(ctx, func(ctx context.Context) (err error) {
		q := s.Query(since)
		if region != "" {
			q.Regions = []string{region}
		}
		found, err = s.Driver.List(ctx, q)
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sc := s.scope(region)
	if sc.lastErr, sc.tried = err, true; err != nil || since.Before(sc.listedAt) {
		return err
	}
	fresh := map[providers.Owner][]providers.Balancer{}
	sc.own, sc.other = false, ""
	for _, b := range found {
		fresh[regionKey(b.Owner)] = append(fresh[regionKey(b.Owner)], b)
		if s.pool.owns(b.Owner) {
			sc.own = true
		} else {
			sc.other = max(sc.other, b.Owner.Install)
		}
	}
	maps.DeleteFunc(sc.recordedAt, func(_ providers.Owner, at time.Time) bool { return at.Before(since) })
	for key := range sc.recordedAt {
		fresh[key] = sc.balancers[key]
	}
	sc.listedAt, sc.balancers = since, fresh
	return nil
}

// Generations returns the cloud's balancers of the owner's Service in its
// region, listing the region first if that has never been done.
func (s *Session) Generations(ctx context.Context, owner providers.Owner) ([]providers.Balancer, error) {
	if s.State(owner.Region).ListedAt.IsZero() {
		if err := s.list(ctx, owner.Region, time.Now().Add(-time.Second)); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.scope(owner.Region).balancers[regionKey(owner)]), nil
}

// Record stores what the balancer loop has seen of a balancer. An empty ID means that it is gone.
func (s *Session) Record(owner providers.Owner, b providers.Balancer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sc, key := s.scope(owner.Region), regionKey(owner)
	all := slices.DeleteFunc(slices.Clone(sc.balancers[key]), func(o providers.Balancer) bool {
		return o.Owner.Generation == owner.Generation
	})
	if b.ID != "" {
		b.Owner = owner
		all, sc.own = append(all, b), true
	}
	sc.balancers[key], sc.recordedAt[key] = all, time.Now()
	delete(s.admitted, owner.Key())
}

// CancelAdmission undoes Admit for a balancer that the cloud refused.
func (s *Session) CancelAdmission(owner providers.Owner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.admitted, owner.Key())
}

// Admit checks a new balancer against the account's caps. It then counts against them until
// Record or CancelAdmission is called for it.
func (s *Session) Admit(owner providers.Owner, account *accounts.Account) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	accountCap, namespaceCap := account.Spec.MaxBalancers, account.Grant(owner.Namespace).MaxBalancers
	if accountCap == nil && namespaceCap == nil {
		return nil
	}
	// Preserved and orphaned balancers count: they cost the same.
	others := maps.Clone(s.admitted)
	for _, b := range s.balancers() {
		others[b.Owner.Key()] = struct{}{}
	}
	delete(others, owner.Key())
	var inNamespace int32
	for key := range others {
		if key.Namespace == owner.Key().Namespace {
			inNamespace++
		}
	}
	switch {
	case accountCap != nil && len(others) >= int(*accountCap):
		return providers.NeedsUser(ReasonCapReached,
			"CloudAccount %s is at its cap of %d balancers; delete one or raise maxBalancers",
			account.Name, *accountCap)
	case namespaceCap != nil && inNamespace >= *namespaceCap:
		return providers.NeedsUser(ReasonCapReached, "namespace %s is at its cap of %d balancers in CloudAccount %s; "+
			"delete one or raise maxBalancers in its grant", owner.Namespace, *namespaceCap, account.Name)
	}
	s.admitted[owner.Key()] = struct{}{}
	return nil
}

func (s *Session) balancers() []providers.Balancer {
	var all []providers.Balancer
	for _, sc := range s.scopes {
		for _, generations := range sc.balancers {
			all = append(all, generations...)
		}
	}
	return all
}
