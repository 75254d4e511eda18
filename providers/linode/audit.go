package linode

import (
	"context"
	"slices"
	"strconv"

	"github.com/spanlb/spanlb/providers"
)

// readConfigs refreshes the configs and backends in Memory, to be as recent as Spec.Since if it is the balancer's turn
// and the rate limits allow.
func (op *operation) readConfigs(ctx context.Context) error {
	m := op.Memory
	if m.readAt.IsZero() {
		m.configs = nil
	}
	booked := 1 + max(len(m.configs), len(op.Spec.Ports))
	if !op.auditDue() || !op.limits.listings.book(booked, lowReserve) {
		if booked = 0; op.onlyRestarted() {
			return op.limits.listings.throttled()
		}
	}
	// A listing that has been sent must not count as booked too, or other audits would miss their turns.
	unbook := func(n int) {
		n = min(n, booked)
		op.limits.listings.unbook(n)
		booked -= n
	}
	defer unbook(booked)
	if read, audit := op.plannedRead(booked > 0); read != nil {
		unbook(1)
		if err := read(ctx); err != nil {
			return err
		}
		op.markRead(audit)
		for _, c := range m.configs {
			c.backendsKnown = c.backendsKnown && !audit
		}
	}
	for _, c := range m.configs {
		if !c.backendsKnown {
			unbook(1)
			if err := op.listBackends(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}

// onlyRestarted reports whether this is the first read of a running balancer whose targets and ports have not changed
// since the driver was opened. After a restart all balancers need one, and they must leave some listings for changes.
func (op *operation) onlyRestarted() bool {
	m := op.Memory
	return m.auditedAt.IsZero() && op.Serving() && op.Spec.Published && op.digest == m.firstDigest &&
		op.Spec.ID == strconv.Itoa(m.id)
}

// plannedRead returns the most thorough way to read the configs that the rate limits allow, or nil to use Memory as is.
func (op *operation) plannedRead(mayAudit bool) (read func(context.Context) error, audit bool) {
	m, urgent := op.Memory, op.trafficChanged || op.Memory.awaitingHealth
	missingIDs := slices.ContainsFunc(m.configs, func(c *config) bool { return c.id == 0 })
	switch {
	case m.readAt.IsZero():
		return op.listConfigs, true
	case !missingIDs && !m.awaitingHealth && !m.readAt.Before(op.Spec.Since):
		return nil, false
	case op.Spec.Mode != providers.Serve || mayAudit:
		return op.listConfigs, true
	case missingIDs || len(m.configs) == 0:
		return op.listConfigs, false
	case !urgent && op.Spec.Routine && !op.Spec.WatchHealth && !op.checkDue():
		return nil, false
	case (op.checksByListing() || (op.trafficChanged || op.healthPoll) && len(m.configs) > 1) &&
		op.limits.listings.hasMoreThan(highReserve):
		return op.listConfigs, false
	case urgent || op.limits.general.hasMoreThan(highReserve):
		return op.getConfigs, false
	case op.Spec.Routine && op.checkDue():
		return op.getConfigsOrWait, false
	}
	return nil, false
}

func (op *operation) listConfigs(ctx context.Context) error {
	all, err := listAll(ctx, "the NodeBalancer's ports", childrenOf(op.balancer.id, op.api.ListNodeBalancerConfigs))
	if err != nil {
		return err
	}
	configs := make([]*config, len(all))
	for i := range all {
		c := op.Memory.config(settingsOfConfig(&all[i]))
		if c == nil || c.id != 0 && c.id != all[i].ID {
			c = &config{}
		}
		c.updateFrom(&all[i])
		configs[i] = c
	}
	for _, c := range op.Memory.configs {
		if c.id == 0 || slices.ContainsFunc(configs, func(listed *config) bool { return listed.id == c.id }) {
			continue
		}
		// The listing may not show a config that the driver has just created.
		if seen, err := op.api.GetNodeBalancerConfig(ctx, op.balancer.id, c.id); err == nil {
			c.updateFrom(seen)
			configs = append(configs, c)
		} else if !isNotFound(err) {
			return explain(err, "read port %s", c.settings)
		}
	}
	op.Memory.configs = configs
	return nil
}

func (op *operation) getConfigs(ctx context.Context) error {
	for _, c := range op.Memory.configs {
		seen, err := op.api.GetNodeBalancerConfig(ctx, op.balancer.id, c.id)
		if isNotFound(err) {
			return op.listConfigs(ctx)
		} else if err != nil {
			return explain(err, "read port %s", c.settings)
		}
		c.updateFrom(seen)
	}
	return nil
}

// getConfigsOrWait keeps a turn from being lost at every resync while unhealthy balancers take most of the requests.
func (op *operation) getConfigsOrWait(ctx context.Context) error {
	if err := op.limits.general.requireMoreThan(lowReserve); err != nil {
		return err
	}
	return op.getConfigs(ctx)
}
