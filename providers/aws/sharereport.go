package aws

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

// reuseWithin is how old the reads of a member at rest may be while another member changes.
const reuseWithin = time.Minute

// member is what a call has found out about one Service of a shared balancer. The next call gets it from memory.
type member struct {
	providers.MemberOutcome
	spec providers.Spec
	// unfinished is set if one of its steps failed or had to wait, and changing while it waits for AWS.
	unfinished, changing bool
	// reads are those of its target groups and listeners. They are kept only if it is at rest: all its targets are
	// healthy, and nothing is left to do.
	reads *details
}

func (op *operation) member(s *balancerPlan) *member {
	if op.members[s] == nil {
		op.members[s] = &member{spec: withoutTiming(s.spec)}
	}
	return op.members[s]
}

// reuseReads spares a change to some members the two or more reads for each port of the others. A resync reads all, and
// so does a call that has no change to make or to follow.
func (op *operation) reuseReads(context.Context) error {
	if !op.plan.shared() {
		return nil
	}
	changing := func(s *balancerPlan) bool {
		last := op.Memory.members[s.spec.Owner]
		return last == nil || last.changing || !reflect.DeepEqual(last.spec, op.member(s).spec)
	}
	reuse := !op.Spec.Routine && op.Memory.last.ID == op.lb.id() &&
		(len(op.Memory.members) != len(op.plan.services) || slices.ContainsFunc(op.plan.services, changing))
	for _, s := range op.plan.services {
		last := op.Memory.members[s.spec.Owner]
		if reuse && !changing(s) && last.reads != nil && time.Since(last.reads.oldest) < reuseWithin {
			op.details.take(last.reads, func(string) bool { return true })
		}
	}
	return nil
}

// reportMembers describes each member. stopped is set if the call did not get through its steps: what it then cannot
// know stays as it was, so that the status does not flap.
func (op *operation) reportMembers(stopped bool) (all []providers.MemberOutcome) {
	remembered := map[providers.Owner]*member{}
	for _, s := range op.plan.services {
		m, last := op.member(s), value(op.Memory.members[s.spec.Owner])
		ports := where(op.ports, func(p *portState) bool { return p.service == s })
		var serving []*targetGroup
		for _, p := range s.ports {
			if l := op.listenerOn(p.Port.Port); op.isListenerOf(l, p) && op.servingGroup(l) != nil {
				serving = append(serving, op.servingGroup(l))
			}
		}
		// A new member must serve on all its ports. A published one stays healthy while it waits for a further port.
		m.Targets, m.Healthy = op.countTargets(serving, s.spec.Published || len(serving) == len(s.ports))
		op.describeTargets(&m.Outcome, s.spec.Endpoints, ports, serving)
		m.AccessApplied = op.accessApplied(s)
		if len(s.Refusals) > 0 {
			m.Err = &providers.Error{Kind: providers.KindNeedsUser, Problem: s.Refusals[0]}
		}
		if stopped {
			m.Warnings, m.Standby, m.Unplaced = last.Warnings, last.Standby, last.Unplaced
			m.Err = cmp.Or(m.Err, last.Err)
			m.spec, m.changing = last.spec, last.changing
		} else {
			op.keepReads(m, ports)
		}
		all, remembered[s.spec.Owner] = append(all, m.MemberOutcome), m
	}
	op.Memory.members = remembered
	return all
}

// keepReads keeps a member's reads if it is at rest.
func (op *operation) keepReads(m *member, ports []*portState) {
	has := func(is func(targetState) bool) bool {
		return slices.ContainsFunc(ports, func(p *portState) bool { return p.group.targets.any(is) })
	}
	m.changing = m.unfinished && m.Err == nil ||
		has(func(s targetState) bool { return s.state == elbtypes.TargetHealthStateEnumInitial })
	if m.unfinished || has(func(s targetState) bool { return !s.healthy() }) {
		return
	}
	m.reads = newDetails(op.details.since)
	m.reads.take(op.details, func(arn string) bool {
		return slices.ContainsFunc(ports, func(p *portState) bool {
			return arn == p.group.arn || arn == value(op.listenerOn(p.Port.Port)).arn
		})
	})
}
