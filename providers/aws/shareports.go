package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// A port of a shared balancer passes to another member in this order: the listener is deleted, the port's rules are
// replaced, and a new listener gets a new target group. So no client of either member reaches the other's targets.

// settingsDigits is how much of a member's target group name stands for its fixed settings.
const settingsDigits = 4

// groupStem begins the names of all target groups that a member has for one port. A listener's action has the name, so
// it shows whose the listener is even while the listing misses the group.
func (op *operation) groupStem(p *portPlan) string {
	name := op.Spec.Owner.Name(fmt.Sprintf("group/%s/%d", p.service, p.Port.Port))
	return name[:len(name)-settingsDigits]
}

// isListenerOf reports whether a listener serves a member's port, and forwards to nobody else.
func (op *operation) isListenerOf(l *listener, p *portPlan) bool {
	return l != nil && p != nil && !slices.ContainsFunc(l.forwards, func(arn string) bool {
		return !strings.HasPrefix(shortID(arn), op.groupStem(p))
	})
}

// releasePorts deletes the listeners whose member has left or has given up the port.
func (op *operation) releasePorts(ctx context.Context) error {
	if !op.plan.shared() {
		return nil
	}
	return op.deleteListenersWhere(ctx, func(l listener) bool {
		return !op.isListenerOf(&l, op.plan.portOn(l.port))
	})
}

// sweepTargetGroups deletes, on a shared balancer that is closed or preserved, the target groups that members have left
// behind. AWS refuses that for a moment after a listener is deleted, and no call follows a Preserve.
func (op *operation) sweepTargetGroups(ctx context.Context) error {
	for _, g := range slices.Clone(op.ownTargetGroups) {
		if op.Spec.Roster != nil && !op.uses(g) && op.userOf(g) == "" {
			if err := op.deleteTargetGroup(ctx, g); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayAdmit reports whether a rule may be added. A new listener that no read has shown yet may be another member's.
func (op *operation) mayAdmit(r rule) bool {
	return !op.plan.shared() || !op.Pending(op.listenerPart(r.from))
}

// admitMembers adds the rules that are still missing member by member, so that one whose rules AWS refuses does not
// keep the others closed.
func (op *operation) admitMembers(ctx context.Context) error {
	for _, s := range where(op.plan.services, func(s *balancerPlan) bool { return len(s.Refusals) == 0 }) {
		rules := where(s.ingress(), op.mayAdmit)
		err := op.authorize(ctx, op.ownGroup, slices.DeleteFunc(slices.Clone(rules), rule.isPrefixList))
		if err == nil {
			err = op.admitPrefixLists(ctx, s, rules)
		}
		if err == nil && len(where(without(s.ingress(), rules), op.ownGroup.lacks)) > 0 {
			err = providers.Working(shortWait, "waiting for AWS to show a new listener")
		}
		if err := op.deferFor(s, err); err != nil {
			return err
		}
	}
	return nil
}

// awaitOpening returns nil if a member's port may get a listener: the roster has the member, and the balancer admits
// exactly its clients there.
func (op *operation) awaitOpening(p *portState) error {
	if !op.plan.shared() {
		return nil
	}
	s := p.service
	missing := func(r rule) bool {
		return r.from == p.Port.Port && !r.isPrefixList() && op.lb.hasSecurityGroups() && op.ownGroup.lacks(r)
	}
	key := s.spec.Owner.RosterTag()
	if want := op.Spec.Roster[key]; want != "" && op.lb.tags[key] != want {
		return providers.Working(shortWait, "waiting for the balancer to be tagged for a new member")
	}
	if op.accessApplied(s) && !slices.ContainsFunc(s.ingress(), missing) {
		return nil
	}
	return cmp.Or(op.member(s).Err, providers.Working(shortWait, "waiting for a new port's access list"))
}

// deferFor is TryDefer for an error on one Service's ports. What only that member's user can mend is not reported for
// the whole balancer.
func (op *operation) deferFor(s *balancerPlan, err error) error {
	if !op.plan.shared() || err == nil {
		return op.TryDefer(err)
	}
	m := op.member(s)
	m.unfinished = true
	if !engine.IsKind(err, providers.KindNeedsUser) || engine.HasReason(err, providers.ReasonUnauthorized) {
		return op.TryDefer(err)
	}
	m.Err = cmp.Or(m.Err, err)
	return nil
}

// warnFor records warnings that concern one Service.
func (op *operation) warnFor(s *balancerPlan, problems ...providers.Problem) {
	if !op.plan.shared() {
		op.Warn(problems...)
		return
	}
	m := op.member(s)
	m.Warnings = append(m.Warnings, without(problems, m.Warnings)...)
}
