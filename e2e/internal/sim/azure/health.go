package azure

import (
	"cmp"
	"net/http"
	"net/netip"
	"path"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

type ruleHealth struct {
	Up       int             `json:"up"`
	Down     int             `json:"down"`
	Backends []backendHealth `json:"loadBalancerBackendAddresses"`
}

type backendHealth struct {
	Address netip.Addr `json:"ipAddress"`
	State   string     `json:"state"`
	Reason  string     `json:"reason"`
}

// startHealth answers with the URL that will have a rule's health, as it is after the delay.
func startHealth(r *request) *apiError {
	id := path.Dir(r.id)
	lb, err := balancers.find(r, parentID(id))
	if err != nil {
		return err
	}
	rule := Find(lb.Rules, id)
	if rule == nil {
		return childNotFound(id)
	}
	if rule.Probe.ID == "" {
		return networkError(http.StatusBadRequest, "LoadBalancingRuleHasNoProbe", "Rule %s has no health probe.", id)
	}
	op := r.newOperation(lb.Location)
	go r.base.RunAfter(nil, r.world.Scaled(r.options.HealthDelay), func() {
		op.Status, op.health = succeeded, r.ruleHealth(id)
	})
	r.pointTo(op, "Azure-AsyncOperation", "operations")
	r.pointTo(op, "Location", "operationResults")
	r.rw.WriteHeader(http.StatusAccepted)
	return nil
}

func (c *Cloud) ruleHealth(id string) *ruleHealth {
	result := &ruleHealth{Backends: []backendHealth{}}
	rec := c.records[key(parentID(id))]
	if rec == nil || rec.live == nil || Find(rec.live.Rules, id) == nil {
		return result
	}
	lb, rule := rec.live, Find(rec.live.Rules, id)
	pool, probe := Find(lb.Pools, rule.Pool.ID), cmp.Or(Find(lb.Probes, rule.Probe.ID), &Probe{})
	backends := c.backends(pool)
	failOpen := probe.NoHealthyBackends == "AllProbedUp" &&
		!slices.ContainsFunc(backends, func(b backend) bool { return c.health(lb, rule, b) == sim.Healthy })
	for _, b := range backends {
		entry := backendHealth{b.addr, "Down", "Down_Probe_HttpEndpointUnreachable"}
		switch health := c.health(lb, rule, b); {
		case pool.isDown(b):
			entry.Reason = "Down_Admin"
		case failOpen:
			entry.State, entry.Reason = "Up", "Up_Probe_AllDownIsUp"
		case health == sim.Healthy:
			entry.State, entry.Reason = "Up", "Up_Probe_Success"
		case health == sim.Unknown:
			entry.Reason = "NA"
		case probe.Protocol == "Tcp":
			entry.Reason = "Down_Probe_TcpProbeTimeout"
		}
		if entry.State == "Up" {
			result.Up++
		}
		result.Backends = append(result.Backends, entry)
	}
	result.Down = len(result.Backends) - result.Up
	return result
}
