package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers/internal/targets"
	"github.com/spanlb/spanlb/regions"
)

const maxMembers = 5000

// pool returns the pool of a family, or an empty one. That of an adopted balancer has the user's name.
func (b *loadBalancer) pool(f family) pool {
	if p, ok := first(b.Properties.Pools, func(p pool) bool { return p.Name == f.name() }); ok {
		return p
	}
	p, _ := first(b.Properties.Pools, func(p pool) bool {
		return slices.ContainsFunc(p.addresses(), func(ip netip.Addr) bool { return familyOf(ip) == f })
	})
	p.Name = cmp.Or(p.Name, f.name())
	return p
}

func (p pool) addresses() []netip.Addr {
	all := make([]netip.Addr, 0, len(p.Properties.Members))
	for _, m := range p.Properties.Members {
		if m.Properties.IP.IsValid() {
			all = append(all, m.Properties.IP)
		}
	}
	return all
}

// network returns the virtual network that the balancer lies in, if it lies in one yet.
func (b *loadBalancer) network() (id resourceID) {
	for _, f := range b.Properties.Frontends {
		id = cmp.Or(id, f.Properties.Subnet.ID)
	}
	for _, p := range b.Properties.Pools {
		id = cmp.Or(id, p.Properties.Network.ID)
		for _, m := range p.Properties.Members {
			id = cmp.Or(id, m.Properties.Network.ID, m.Properties.Subnet.ID)
		}
	}
	return id.upTo(virtualNetworks)
}

func (op *operation) chooseTargets(ctx context.Context) error {
	if err := op.findMachines(ctx); err != nil {
		return err
	}
	for _, s := range op.services {
		if err := op.chooseFor(ctx, s); err != nil {
			return err
		}
	}
	op.chosen = true
	return nil
}

func (op *operation) chooseFor(ctx context.Context, s *service) (failed error) {
	network := op.machines.subnet.upTo(virtualNetworks)
	for _, f := range op.families {
		needsGroup := len(accessOf(s.Spec, f).rules()) > 0
		key := func(n *regions.Node) (string, error) {
			var m machine
			if failed == nil {
				m, failed = op.machine(ctx, n)
			}
			switch {
			case failed != nil:
				return "", failed
			case m.err != nil:
				return "", m.err
			case !m.subnet.upTo(virtualNetworks).is(network):
				return "", fmt.Errorf("a balancer reaches only one virtual network, which here is %s", network.name())
			case !m.addresses[f].IsValid():
				return "", fmt.Errorf("its network interface has no %s address", f)
			case needsGroup && len(m.groups) == 0:
				// It would pass its probes, and yet get no public traffic, or all internal traffic.
				return "", errors.New("it needs a network security group, on its subnet or its network interface")
			default:
				return m.addresses[f].String(), nil
			}
		}
		choice := targets.Choose(s.Spec, targets.Cloud[string]{Current: op.healthOf(s, f), Key: key, Limit: maxMembers})
		if failed != nil {
			return failed // The choice took a node that could not be looked up for one that is gone.
		}
		s.choices[f] = choice
		op.warn(s, choice.Warnings...)
	}
	return nil
}

func (s *service) isChosen(f family, ip string) bool {
	_, found := slices.BinarySearchFunc(s.choices[f].Want, ip, func(t targets.Target[string], ip string) int {
		return strings.Compare(t.Key, ip)
	})
	return found
}

// mayAddMembers reports whether a chosen target would get only the clients and ports of the spec.
func (op *operation) mayAddMembers(s *service) bool { return op.mayOpen(s) && !s.hasOldPorts(op.lb) }

// adding reports whether the Service is about to get a member or a port.
func (op *operation) adding(s *service) bool {
	return len(s.choices[ipv4].Add)+len(s.choices[ipv6].Add) > 0 || s.hasNewPorts(op.lb)
}

func (op *operation) updatePools(ctx context.Context) error {
	for _, s := range op.services {
		if err := op.blame(s, op.updatePoolsOf(ctx, s)); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) updatePoolsOf(ctx context.Context, s *service) error {
	mayAdd := op.mayAddMembers(s)
	for _, f := range op.families {
		have := s.pool(op.lb, f)
		var want []netip.Addr
		for _, t := range s.choices[f].Want {
			if ip := netip.MustParseAddr(t.Key); mayAdd || slices.Contains(have.addresses(), ip) {
				want = append(want, ip)
			}
		}
		exists := slices.ContainsFunc(op.lb.Properties.Pools, func(p pool) bool { return p.Name == have.Name })
		if !exists || len(want) == 0 && len(s.choices[f].Want) > 0 && s.Published {
			continue
		}
		if err := op.setMembers(ctx, have, want); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) emptyPools(ctx context.Context) error {
	for _, p := range op.lb.Properties.Pools {
		// After a failed write, members that the pool no longer shows may still get traffic.
		if len(p.addresses()) > 0 || p.Properties.State.failed() {
			if err := op.setMembers(ctx, p, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// setMembers replaces all of a pool's members in one write.
func (op *operation) setMembers(ctx context.Context, have pool, want []netip.Addr) error {
	names := make(map[netip.Addr]string, len(have.Properties.Members))
	// An admin state overrides the probe.
	same := len(have.Properties.Members) == len(want) && !have.Properties.State.failed()
	for _, m := range have.Properties.Members {
		names[m.Properties.IP] = m.Name
		same = same && cmp.Or(m.Properties.AdminState, "None") == "None"
	}
	if same && !slices.ContainsFunc(want, func(ip netip.Addr) bool { return names[ip] == "" }) {
		return nil
	}
	p := pool{Name: have.Name}
	p.Properties.Members, p.Properties.Network = []member{}, have.Properties.Network
	for _, ip := range want {
		m := member{Name: cmp.Or(names[ip], strings.ReplaceAll(ip.StringExpanded(), ":", "-"))}
		m.Properties.IP = ip
		p.Properties.Members = append(p.Properties.Members, m)
	}
	if len(want) > 0 {
		p.Properties.Network.ID = cmp.Or(op.machines.subnet.upTo(virtualNetworks), op.lb.network())
	}
	return op.writeBalancer(ctx, request{
		method: http.MethodPut, id: op.lb.ID.child("backendAddressPools", p.Name), body: p,
		what: fmt.Sprintf("set pool %s to %d targets", p.Name, len(want)),
	})
}
