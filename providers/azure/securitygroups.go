package azure

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// Others edit the same groups, so a group is never written as a whole: each rule has its own PUT and DELETE.

// groupsWithOwnRules searches the subscription, since the nodes that a rule was for may be long gone.
func (op *operation) groupsWithOwnRules(ctx context.Context) (ids []resourceID, _ error) {
	groups, err := op.groups.matching(ctx, op.Spec.Since, func(g *securityGroup) bool {
		// A group that was just written may have a rule that no read has shown yet.
		e, _ := op.groups.Get(g.ID.key())
		return g.region() == op.Spec.Owner.Region && !e.Fresh(op.Spec.Since) ||
			slices.ContainsFunc(g.Properties.Rules, op.owns)
	})
	for _, g := range groups {
		ids = append(ids, g.ID)
	}
	return ids, err
}

func (op *operation) removeSecurityRules(ctx context.Context) error {
	groups, err := op.groupsWithOwnRules(ctx)
	if err != nil {
		return err
	}
	return op.updateGroups(ctx, nil, groups)
}

func (op *operation) updateSecurityRules(ctx context.Context) error {
	// A resync shares one listing. A change reads only its own groups anew.
	since := op.lately()
	if op.Spec.Routine {
		since = op.Spec.Since
	}
	if err := op.groups.Sync(ctx, since); err != nil {
		return err
	}
	if op.shared() {
		return op.secureAll(ctx)
	}
	return op.secure(ctx, op.services[0])
}

// knownRules returns ownRules of all groups as they were last read, and the groups that have any.
func (op *operation) knownRules(s *service) (ids []resourceID, own []securityRule) {
	for _, g := range op.groups.All() {
		if rules := op.ownRules(s, g); len(rules) > 0 {
			ids, own = append(ids, g.ID), append(own, rules...)
		}
	}
	return ids, own
}

func (op *operation) secure(ctx context.Context, s *service) error {
	ids, own := op.knownRules(s)
	var unprotected error
	for _, f := range op.families {
		rules := accessOf(s.Spec, f).rules()
		for _, t := range s.choices[f].Want {
			for _, id := range op.machines.byNode[t.Node].groups {
				if len(rules) > 0 && !slices.ContainsFunc(ids, id.is) {
					ids = append(ids, id)
				}
			}
			// A published balancer keeps its members when none of its nodes can be a target.
			if t.Node == nil && slices.ContainsFunc(rules, func(r sourceRule) bool { return r.access == deny }) &&
				(op.Spec.Internal && op.machines.subnet != "" || !covered(own, netip.MustParseAddr(t.Key))) {
				unprotected = providers.NeedsUser(reasonSecurityGroup, "access cannot be limited, because spanlb "+
					"finds no network security group for the nodes; attach one to their subnet, or widen the role")
			}
		}
	}
	err := cmp.Or(op.updateGroups(ctx, s, ids), unprotected)
	s.secured = err == nil
	return err
}

// trimSecurityRules follows a change of ports or members that Azure has finished within this call.
func (op *operation) trimSecurityRules(ctx context.Context) error {
	if !slices.ContainsFunc(op.services, func(s *service) bool { return s.secured }) || len(op.Changes) == 0 {
		return nil
	}
	return op.updateSecurityRules(ctx)
}

// updateGroups brings ownRules(s) to what is wanted, which for nil is none. It goes on to the next group while Azure
// works on one, since each node may have its own.
func (op *operation) updateGroups(ctx context.Context, s *service, ids []resourceID) (pending error) {
	for _, id := range ids {
		switch err := op.updateGroup(ctx, s, id); {
		case engine.IsKind(err, providers.KindWorking), engine.IsKind(err, providers.KindNeedsUser):
			if pending == nil || engine.IsKind(err, providers.KindWorking) {
				pending = err
			}
		case err != nil:
			return err
		}
	}
	return pending
}

func (op *operation) updateGroup(ctx context.Context, s *service, id resourceID) error {
	// Two balancers must not pick the same priority, and Azure runs one write to a group at a time.
	unlock, err := op.Lock(ctx, id.key())
	if err != nil {
		return err
	}
	defer unlock()
	var last request
	for since := op.Spec.Since; ; {
		g, err := op.groups.get(ctx, id, since)
		if g == nil {
			if err == nil && s != nil && len(op.chosenBehind(s, id, op.families[0])) > 0 {
				err = providers.Retry(nil, "Azure does not show the nodes' security group %s", id.name())
			}
			return err
		}
		own := op.ownRules(s, g)
		for _, r := range own {
			op.Seen(g.ID.child("securityRules", r.Name).key())
		}
		next, err := op.nextWrite(g, own, op.wantedRules(s, g))
		unfinished := slices.ContainsFunc(own, func(r securityRule) bool { return r.Properties.State.busy() })
		switch {
		case err != nil:
			return err
		case next.id == "" && s == nil:
			return nil
		// All rules look unfinished during anyone's write to the group, which must not delay a target's removal.
		case next.id == "" && (!unfinished || !op.adding(s)):
			op.warnOfForeignRules(s, g)
			return nil
		case g.Properties.State.busy() || unfinished:
			op.Memory.busyGroup = g.ID
			return op.working("finish a change to security group " + g.Name)
		case next.id == last.id && next.method == last.method:
			return providers.Retry(nil, "could not %s: Azure accepts the request, and does not show it", next.what)
		}
		if err := op.write(ctx, next, next.id.key()); err != nil {
			return err
		}
		last, since = next, time.Now()
	}
}

// nextWrite returns the next write that a group needs, if any. Rules are written in the order in which they apply, and
// deleted in the reverse. So at no time does a client get in whom both the old and the new settings exclude.
func (op *operation) nextWrite(g *securityGroup, own []securityRule, wanted []wantedRule) (request, error) {
	for _, w := range wanted {
		have, exists := first(g.Properties.Rules, func(r securityRule) bool { return resourceID(r.Name).named(w.Name) })
		if exists && !op.owns(have) {
			return request{}, providers.NeedsUser(reasonSecurityGroup, "security group %s has a rule %s whose "+
				"description does not mark it as this balancer's; delete that rule", g.Name, w.Name)
		}
		inPlace := exists && have.inbound() && w.band.has(have.Properties.Priority)
		if inPlace && sameEffect(w.securityRule, have) && !have.Properties.State.failed() {
			continue
		}
		if w.Properties.Priority = have.Properties.Priority; !inPlace {
			if w.Properties.Priority = g.freePriority(w.band); w.Properties.Priority == 0 {
				return request{}, providers.NeedsUser(providers.ReasonQuotaExceeded,
					"security group %s has no free priority from %d to %d", g.Name, w.band.from, w.band.to)
			}
		}
		return ruleRequest(http.MethodPut, "write", g, w.Name, have.ETag, w.securityRule), nil
	}
	unwanted := where(own, func(r securityRule) bool {
		return !slices.ContainsFunc(wanted, func(w wantedRule) bool { return w.Name == r.Name })
	})
	if len(unwanted) == 0 {
		return request{}, nil
	}
	r := slices.MaxFunc(unwanted, func(a, b securityRule) int { return a.Properties.Priority - b.Properties.Priority })
	return ruleRequest(http.MethodDelete, "delete", g, r.Name, r.ETag, nil), nil
}

func ruleRequest(method, verb string, g *securityGroup, name, etag string, body any) request {
	return request{
		method: method, id: g.ID.child("securityRules", name), etag: etag, body: body,
		what: verb + " rule " + name + " in security group " + g.Name,
	}
}

// freePriority returns 0 if the band is full.
func (g *securityGroup) freePriority(b band) int {
	taken := make([]bool, b.to-b.from+1)
	for _, r := range g.Properties.Rules {
		if r.inbound() && b.has(r.Properties.Priority) {
			taken[r.Properties.Priority-b.from] = true
		}
	}
	if i := slices.Index(taken, false); i >= 0 {
		return b.from + i
	}
	return 0
}
