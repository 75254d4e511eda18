package azure

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/sharing"
	"github.com/spanlb/spanlb/providers/internal/targets"
)

// service is one Service's part of a balancer: its pools, rules, probes and security rules. Services that share a
// balancer have only the frontends in common.
type service struct {
	providers.Spec
	// suffix is in the names of its pools and security rules. It is empty if the balancer is the Service's alone.
	suffix    string
	listeners []listener
	choices   byFamily[targets.Choice[string]]
	// secured is set once the security rules cover the chosen targets.
	secured bool
	// err and warnings are used only on a shared balancer.
	err      error
	warnings []providers.Problem
}

func servicesOf(spec providers.Spec) (all []*service) {
	for _, m := range sharing.Members(spec) {
		s := &service{Spec: m, listeners: listenersOf(m, &assessment{})}
		if len(spec.Members) > 0 {
			s.suffix = "-" + strings.TrimPrefix(m.Owner.RosterTag(), providers.TagPrefix)
		}
		all = append(all, s)
	}
	return all
}

func (op *operation) shared() bool { return len(op.Spec.Members) > 0 }

func (s *service) pool(b *loadBalancer, f family) pool {
	if s.suffix == "" {
		return b.pool(f)
	}
	name := f.name() + s.suffix
	p, _ := first(b.Properties.Pools, func(p pool) bool { return p.Name == name })
	p.Name = name
	return p
}

// hasRule goes by the rule's pool, since rules have no tags.
func (s *service) hasRule(r rule) bool {
	return s.suffix == "" || strings.HasSuffix(r.Properties.Pool.ID.key(), s.suffix)
}

func (s *service) rules(b *loadBalancer) []rule { return where(b.Properties.Rules, s.hasRule) }

func (s *service) wants(p backendPort) bool {
	return slices.ContainsFunc(s.listeners, func(l listener) bool { return l.backendPort == p })
}

func (s *service) leadsTo(b *loadBalancer, p backendPort) bool {
	return slices.ContainsFunc(b.Properties.Rules, func(r rule) bool { return r.backend() == p && s.hasRule(r) })
}

// hasOldPorts reports whether the balancer leads to a nodePort that the Service no longer has.
func (s *service) hasOldPorts(b *loadBalancer) bool {
	return slices.ContainsFunc(s.rules(b), func(r rule) bool { return !s.wants(r.backend()) })
}

func (s *service) hasNewPorts(b *loadBalancer) bool {
	return slices.ContainsFunc(s.listeners, func(l listener) bool { return !s.leadsTo(b, l.backendPort) })
}

func (s *service) backendPorts() (ports []backendPort) {
	for _, l := range s.listeners {
		ports = appendNew(ports, l.backendPort)
	}
	return ports
}

func (op *operation) warn(s *service, problems ...providers.Problem) {
	if !op.shared() {
		op.Warn(problems...)
		return
	}
	for _, p := range problems {
		s.warnings = appendNew(s.warnings, p)
	}
}

// mayBeOneServices reports whether an error may come from the settings of just one of a shared balancer's Services.
func (op *operation) mayBeOneServices(err error) bool {
	return op.shared() && engine.IsKind(err, providers.KindNeedsUser) &&
		!engine.HasReason(err, providers.ReasonUnauthorized)
}

// blame takes the result of a write for one Service. It keeps an error that need not stop the others, and returns any
// other.
func (op *operation) blame(s *service, err error) error {
	if !op.mayBeOneServices(err) {
		return err
	}
	s.err = cmp.Or(s.err, err)
	return nil
}

// holderOf returns the Service that gets a nodePort, or nil. Two can list the same one while the spec of one of them is
// out of date. It then stays with the one that has it.
func (op *operation) holderOf(p backendPort) *service {
	wanting := where(op.services, func(s *service) bool { return s.wants(p) })
	if s, ok := first(wanting, func(s *service) bool { return s.leadsTo(op.lb, p) }); ok || len(wanting) == 0 {
		return s
	}
	return wanting[0]
}

// releasePorts takes from a shared balancer the parts of Services that have left, and the rules for nodePorts that have
// passed to another Service. It comes before the security rules, which go by nodePort: those of the new holder would
// otherwise apply to the old one's clients.
func (op *operation) releasePorts(ctx context.Context) error {
	if !op.shared() {
		return nil
	}
	for _, s := range op.services {
		own := where(s.listeners, func(l listener) bool { return op.holderOf(l.backendPort) == s })
		if len(own) < len(s.listeners) {
			s.listeners, s.err = own, errNodePortShared
		}
	}
	have, b := op.lb.Properties, emptyBalancer(op.lb.header)
	p := &b.Properties
	p.Rules = where(have.Rules, func(r rule) bool {
		s, ok := first(op.services, func(s *service) bool { return s.hasRule(r) })
		return ok && cmp.Or(op.holderOf(r.backend()), s) == s
	})
	if len(p.Rules) == len(have.Rules) {
		return nil
	}
	p.Frontends = have.Frontends
	p.Pools = where(have.Pools, func(backends pool) bool {
		return slices.ContainsFunc(op.services, func(s *service) bool {
			return strings.HasSuffix(strings.ToLower(backends.Name), s.suffix)
		})
	})
	p.Probes = where(have.Probes, func(check probe) bool {
		return slices.ContainsFunc(p.Rules, func(r rule) bool { return r.Properties.Probe.ID.named(check.Name) })
	})
	return op.putBalancer(ctx, b, "remove ports from")
}

// secureAll writes the security rules of a shared balancer's Services, and deletes those of the ones that have left.
func (op *operation) secureAll(ctx context.Context) error {
	var pending error
	stops := func(err error) bool {
		if engine.IsKind(err, providers.KindWorking) {
			pending, err = err, nil
		}
		return err != nil
	}
	for _, s := range op.services {
		if err := op.blame(s, op.secure(ctx, s)); stops(err) {
			for _, s := range op.services {
				s.secured = false // The check below has not run.
			}
			return err
		}
	}
	// A balancer whose write has failed may still have the ports of those that have left.
	if ids, _ := op.knownRules(nil); !op.lb.Properties.State.failed() {
		if err := op.TryDefer(op.updateGroups(ctx, nil, ids)); stops(err) {
			return err
		}
	}
	for _, s := range op.services {
		if s.secured && op.coveredForAnother(s) {
			if s.secured = false; pending == nil {
				s.err = errNodePortShared
			}
		}
	}
	if pending != nil {
		// A security group takes one write at a time. The other Services' targets do not wait for them all.
		return cmp.Or(op.TryDefer(op.updatePools(ctx)), pending)
	}
	return nil
}

// coveredForAnother reports whether another Service's security rule still has one of the Service's nodePorts.
func (op *operation) coveredForAnother(s *service) bool {
	ports := s.backendPorts()
	return op.adding(s) && slices.ContainsFunc(op.groups.All(), func(g *securityGroup) bool {
		return slices.ContainsFunc(g.Properties.Rules, func(r securityRule) bool {
			return !strings.Contains(r.Name, s.suffix) && slices.ContainsFunc(ports, r.coversPort) && op.owns(r)
		})
	})
}

var errNodePortShared = providers.NeedsUser(reasonNodePortInUse, "the shared balancer still uses one of the Service's "+
	"nodePorts for another Service. It soon lets go, unless that Service has an error")
