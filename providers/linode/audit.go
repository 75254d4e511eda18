package linode

import (
	"context"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// An audit lists a balancer's configs and all their backends. Between audits,
// each config's count of backends shows most drift at no cost in listings.
const (
	// auditGap is how long changes and health polls go without an audit.
	auditGap = 30 * time.Second
	// auditShare is the percentage of all listings that audits plan to use.
	auditShare = 75
)

// readConfigs brings the memory of configs and backends up to the spec's Since.
func (p *pass) readConfigs(ctx context.Context) error {
	m := p.memory
	if m.read.IsZero() {
		m.configs = nil
	}
	listings := 1 + len(m.configs)
	booked := p.auditDue() && p.limits.paged.book(listings, enough)
	if booked {
		defer p.limits.paged.unbook(listings)
	}
	if read, audit := p.plannedRead(booked); read != nil {
		if err := read(ctx); err != nil {
			return err
		}
		if m.read = p.began; audit {
			m.audited = p.began
		}
		for _, c := range m.configs {
			c.known = c.known && !audit
		}
	}
	for _, c := range m.configs {
		if !c.known {
			if err := p.listBackends(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}

// plannedRead picks the fullest way to read configs that the limits afford, or
// nil if memory will do.
func (p *pass) plannedRead(mayAudit bool) (read func(context.Context) error, audit bool) {
	m, urgent := p.memory, p.changed || p.memory.waiting
	unnumbered := slices.ContainsFunc(m.configs, func(c *config) bool { return c.id == 0 })
	switch {
	case m.read.IsZero():
		return p.listConfigs, true
	case !unnumbered && !m.waiting && !m.read.Before(p.spec.Since):
		return nil, false
	case p.spec.Mode != providers.Serve || mayAudit:
		return p.listConfigs, true
	case unnumbered || len(m.configs) == 0:
		return p.listConfigs, false
	case (p.changed || p.polling) && len(m.configs) > 1 && p.limits.paged.has(plenty):
		return p.listConfigs, false
	case urgent || p.limits.plain.has(plenty):
		return p.getConfigs, false
	}
	return nil, false
}

// auditDue spaces audits so that all balancers get their turn: at every resync
// if there are few, and less often the more there are.
func (p *pass) auditDue() bool {
	age := p.began.Sub(p.memory.audited)
	if age < auditGap && (p.polling || p.changed) {
		return false
	}
	listings := p.memories.count() * (1 + len(p.memory.configs))
	turn := windowLength * time.Duration(listings*100) / time.Duration(p.limits.paged.size()*auditShare)
	return turn <= windowLength || age > turn-windowLength/2
}

func (p *pass) listConfigs(ctx context.Context) error {
	all, err := listAll(ctx, "the NodeBalancer's ports", under(p.balancer.id, p.api.ListNodeBalancerConfigs))
	if err != nil {
		return err
	}
	configs := make([]*config, len(all))
	for i := range all {
		c := p.memory.config(settingsSeen(&all[i]))
		if c == nil || c.id != 0 && c.id != all[i].ID {
			c = &config{}
		}
		c.see(&all[i])
		configs[i] = c
	}
	for _, c := range p.memory.configs {
		if c.id == 0 || slices.ContainsFunc(configs, func(listed *config) bool { return listed.id == c.id }) {
			continue
		}
		// The listing may be behind the driver's own write.
		if seen, err := p.api.GetNodeBalancerConfig(ctx, p.balancer.id, c.id); err == nil {
			c.see(seen)
			configs = append(configs, c)
		} else if !isNotFound(err) {
			return explain(err, "read port %s", c.settings)
		}
	}
	p.memory.configs = configs
	return nil
}

func (p *pass) getConfigs(ctx context.Context) error {
	for _, c := range p.memory.configs {
		seen, err := p.api.GetNodeBalancerConfig(ctx, p.balancer.id, c.id)
		if isNotFound(err) {
			return p.listConfigs(ctx)
		} else if err != nil {
			return explain(err, "read port %s", c.settings)
		}
		c.see(seen)
	}
	return nil
}
