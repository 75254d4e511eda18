package testbed

import (
	"maps"
	"net/netip"
	"sync"
)

// Probes stands in for the controller's probes. It has no verdict until one is set.
type Probes struct {
	mu       sync.Mutex
	verdicts map[netip.Addr]bool
	changed  func(hostname string)
}

// Set replaces all verdicts, and tells the controller that those of a name have changed.
func (p *Probes) Set(hostname string, verdicts map[netip.Addr]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.verdicts = verdicts
	p.changed(hostname)
}

// Verdicts is part of history.Probes.
func (p *Probes) Verdicts(string) map[netip.Addr]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.verdicts)
}

// OnVerdict is part of history.Probes.
func (p *Probes) OnVerdict(changed func(hostname string)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changed = changed
}
