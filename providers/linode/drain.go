package linode

import (
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// Linode promises to keep a backend's connections only in mode reject. So a
// backend that is no longer wanted drains in that mode before it is deleted.

// trackDrains records when each unwanted backend began to drain. The time counts only while the backend is in mode
// reject on every port, so a failed write does not shorten the drain. A restart resets it, which only makes the drain
// longer.
func (op *operation) trackDrains() {
	all := map[providers.Owner]map[netip.Addr]time.Time{}
	for _, m := range op.members {
		if m.drains = op.drainsOf(m); len(m.drains) > 0 {
			all[m.Owner.Key()] = m.drains
		}
	}
	op.Memory.drains = all
}

func (op *operation) drainsOf(m *member) map[netip.Addr]time.Time {
	wanted := make(map[netip.Addr]bool, len(m.want))
	for _, t := range m.want {
		wanted[t.ip] = true
	}
	drains, earlier := map[netip.Addr]time.Time{}, op.Memory.drains[m.Owner.Key()]
	for _, c := range op.configsOf(m) {
		for _, b := range c.backends {
			ip := b.address.Addr()
			since, running := earlier[ip]
			switch _, noted := drains[ip]; {
			case c.udp(), !ip.IsValid(), wanted[ip]:
			case !b.draining || !running:
				drains[ip] = op.started
			case !noted:
				drains[ip] = since
			}
		}
	}
	return drains
}

// withDraining returns the member's targets, followed by the config's backends that are still draining.
func (op *operation) withDraining(c *config, network backendNetwork, m *member) []target {
	want := m.want
	if c.udp() {
		return want // UDP backends have no mode, so they cannot drain.
	}
	var draining []target
	seen := map[netip.Addr]bool{}
	for _, b := range c.backends {
		ip := b.address.Addr()
		since, unwanted := m.drains[ip]
		switch {
		case !unwanted, seen[ip], op.started.Sub(since) >= drainTime.Get(op.region.Options):
		case op.Memory.rejected[ip].until.After(op.started):
		case len(want) > 0 && want[0].ip.Is4() != ip.Is4(): // A config has backends of one family.
		default:
			t := network.target(ip, b.label)
			t.drainPort = b.address.Port()
			draining, seen[ip] = append(draining, t), true
		}
	}
	// At the limit, keep the wanted backends, and then those that began to drain most recently.
	slices.SortStableFunc(draining, func(a, b target) int {
		return m.drains[b.ip].Compare(m.drains[a.ip])
	})
	room := max(targetLimit(op.balancer.plan)-len(want), 0)
	return append(slices.Clip(want), draining[:min(len(draining), room)]...)
}

// endsDrain reports whether the edit deletes a backend that takes no traffic.
func (e backendEdit) endsDrain() bool { return e.new == nil && e.old.draining }
