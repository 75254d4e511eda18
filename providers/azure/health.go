package azure

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const (
	// answerLasts is how long an answer may have waited to be fetched. The balancer loop asks at least every 30 s.
	answerLasts = 45 * time.Second
	// healthPatience is how long Azure may take to answer.
	healthPatience = 5 * time.Minute
)

// healthRound is one question about each probe. Azure answers them in the background.
type healthRound struct {
	// etag is the version of the balancer that they are about.
	etag          string
	began, polled time.Time
	// links has, by rule, where to fetch an answer that is still awaited. up has the members that an answer calls up.
	links map[string]string
	up    map[string][]netip.Addr
}

// probedRules returns a rule for each probe of a family's pool. Rules that share a probe have the same health.
func (op *operation) probedRules(f family) (names []string) {
	backends, probes := op.lb.pool(f), map[string]bool{"": true}
	for _, r := range op.lb.Properties.Rules {
		if probe := r.Properties.Probe.ID.key(); !probes[probe] && r.Properties.Pool.ID.named(backends.Name) &&
			len(backends.Properties.Members) > 0 {
			names, probes[probe] = append(names, r.Name), true
		}
	}
	return names
}

func (op *operation) allProbedRules() (names []string) {
	for _, f := range op.families {
		names = append(names, op.probedRules(f)...)
	}
	return names
}

func (op *operation) healthKnown() bool {
	round := &op.Memory.health
	return !slices.ContainsFunc(op.allProbedRules(), func(rule string) bool {
		_, ok := round.up[rule]
		return !ok || round.etag != op.lb.ETag
	})
}

// healthOf returns the members of a family's pool, each true if Azure has just said that it passes every probe.
func (op *operation) healthOf(f family) map[string]bool {
	members, rules, known := map[string]bool{}, op.probedRules(f), op.healthKnown()
	for _, ip := range op.lb.pool(f).addresses() {
		members[ip.String()] = known && !slices.ContainsFunc(rules, func(rule string) bool {
			return !slices.Contains(op.Memory.health.up[rule], ip)
		})
	}
	return members
}

// collectHealth fetches the answers to an earlier call's questions. A failure must not stop the targets' update.
func (op *operation) collectHealth(ctx context.Context) error {
	round := &op.Memory.health
	switch {
	case round.etag != op.lb.ETag, time.Since(round.polled) > answerLasts:
		*round = healthRound{}
	case time.Since(round.began) > healthPatience:
		*round = healthRound{}
		op.Defer(providers.Retry(nil, "Azure has not reported the targets' health in %s", healthPatience))
	}
	for _, rule := range sortedKeys(round.links) {
		op.healthErr = op.sendHealth(ctx, rule, request{method: http.MethodGet, link: round.links[rule]})
		if op.healthErr != nil {
			return nil
		}
	}
	round.polled = time.Now()
	return nil
}

// askForHealth comes last, since a write would make the answers useless.
func (op *operation) askForHealth(ctx context.Context) error {
	round := &op.Memory.health
	if round.etag != op.lb.ETag {
		*round = healthRound{etag: op.lb.ETag, began: time.Now(), polled: time.Now()}
		round.links, round.up = map[string]string{}, map[string][]netip.Addr{}
	}
	err := op.healthErr
	for _, rule := range op.allProbedRules() {
		if _, ok := round.up[rule]; err == nil && !ok && round.links[rule] == "" {
			id := op.lb.ID.child("loadBalancingRules", rule) + "/health"
			err = op.sendHealth(ctx, rule, request{method: http.MethodPost, id: id})
		}
	}
	if engine.IsKind(err, providers.KindThrottled) && !op.Spec.Routine {
		return nil // The change is complete, and the next call asks again.
	}
	return err
}

func (op *operation) sendHealth(ctx context.Context, rule string, r request) error {
	var result struct {
		LoadBalancerBackendAddresses []struct{ IPAddress, State string }
	}
	r.what = "read the targets' health"
	answer, err := op.api.send(ctx, r, &result)
	round := &op.Memory.health
	switch {
	case engine.IsKind(err, providers.KindThrottled):
		return err
	case isNotFound(err):
		*round = healthRound{}
		op.doubt(op.lb.ID)
		return providers.Retry(err, "could not %s: the rule or the answer is gone", r.what)
	case err != nil:
		*round = healthRound{}
		return err
	case answer.status == http.StatusAccepted:
		if link := answer.header.Get("Location"); link != "" {
			round.links[rule] = link
		}
		return nil
	}
	var up []netip.Addr
	for _, m := range result.LoadBalancerBackendAddresses {
		if ip, err := netip.ParseAddr(m.IPAddress); err == nil && strings.EqualFold(m.State, "Up") {
			up = append(up, ip)
		}
	}
	round.up[rule] = up
	delete(round.links, rule)
	return nil
}
