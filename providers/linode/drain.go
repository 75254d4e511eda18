package linode

import (
	"net/netip"
	"slices"
	"time"
)

// Linode promises to keep a backend's connections only in mode reject. So a
// backend that is no longer wanted drains in that mode before it is deleted.

// noteDrains keeps a clock for each backend that is not wanted. It runs only
// while the backend is in mode reject on every port, so a write that fails does
// not shorten the drain. A restart sets it back, which only lengthens it.
func (op *operation) trackDrains(want []target) {
	wanted := make(map[netip.Addr]bool, len(want))
	for _, t := range want {
		wanted[t.ip] = true
	}
	drains := map[netip.Addr]time.Time{}
	for _, c := range op.Memory.configs {
		for _, b := range c.backends {
			ip := b.address.Addr()
			since, running := op.Memory.drains[ip]
			switch _, noted := drains[ip]; {
			case c.udp(), !ip.IsValid(), wanted[ip]:
			case !b.draining || !running:
				drains[ip] = op.started
			case !noted:
				drains[ip] = since
			}
		}
	}
	op.Memory.drains = drains
}

// withDraining returns want, and after it the config's backends that still drain.
func (op *operation) withDraining(c *config, network backendNetwork, want []target) []target {
	if c.udp() {
		return want // Its backends have no mode.
	}
	var draining []target
	seen := map[netip.Addr]bool{}
	for _, b := range c.backends {
		ip := b.address.Addr()
		since, unwanted := op.Memory.drains[ip]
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
	// Wanted backends come first, and then those that have drained the least.
	slices.SortStableFunc(draining, func(a, b target) int { return op.Memory.drains[b.ip].Compare(op.Memory.drains[a.ip]) })
	room := max(targetLimit(op.balancer.plan)-len(want), 0)
	return append(slices.Clip(want), draining[:min(len(draining), room)]...)
}

// endsDrain reports whether the edit deletes a backend that takes no traffic.
func (e backendEdit) endsDrain() bool { return e.new == nil && e.old.draining }
