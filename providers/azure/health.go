package azure

import (
	"context"
	"fmt"
	"maps"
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
	began, polled time.Time
	// links has where to fetch an answer that is still awaited. up has the members that an answer calls up.
	links map[question]string
	up    map[question][]netip.Addr
}

// question is about one version of a rule, with its probe and its pool.
type question struct{ rule, version string }

// questions returns one for each probe of a family's pool. Rules that share a probe have the same health.
func (op *operation) questions(s *service, f family) (all []question) {
	backends, probes := s.pool(op.lb, f), []resourceID{""}
	for _, r := range op.lb.Properties.Rules {
		id := r.Properties.Probe.ID
		if !s.hasRule(r) || !r.Properties.Pool.ID.named(backends.Name) || len(backends.Properties.Members) == 0 ||
			slices.ContainsFunc(probes, id.is) {
			continue
		}
		q := question{r.Name, op.lb.ETag}
		if op.shared() {
			// The ETag also changes with each write for another Service.
			check, _ := first(op.lb.Properties.Probes, func(p probe) bool { return id.named(p.Name) })
			q.version = fmt.Sprint(r.backend(), backends.Name, backends.addresses(), check.Properties)
		}
		all, probes = append(all, q), append(probes, id)
	}
	return all
}

func (op *operation) questionsOf(services ...*service) (all []question) {
	for _, s := range services {
		for _, f := range op.families {
			all = append(all, op.questions(s, f)...)
		}
	}
	return all
}

func (op *operation) healthKnown(s *service) bool {
	return !slices.ContainsFunc(op.questionsOf(s), func(q question) bool {
		_, ok := op.Memory.health.up[q]
		return !ok
	})
}

// healthOf returns the members of a family's pool, each true if Azure has just said that it passes every probe.
func (op *operation) healthOf(s *service, f family) map[string]bool {
	members, questions, known := map[string]bool{}, op.questions(s, f), op.healthKnown(s)
	for _, ip := range s.pool(op.lb, f).addresses() {
		members[ip.String()] = known && !slices.ContainsFunc(questions, func(q question) bool {
			return !slices.Contains(op.Memory.health.up[q], ip)
		})
	}
	return members
}

// keep drops the questions that a write has made useless. If they were all that it had, the round ends.
func (round *healthRound) keep(current []question) {
	before := len(round.links) + len(round.up)
	maps.DeleteFunc(round.links, func(q question, _ string) bool { return !slices.Contains(current, q) })
	maps.DeleteFunc(round.up, func(q question, _ []netip.Addr) bool { return !slices.Contains(current, q) })
	if len(round.links)+len(round.up) == 0 && (before > 0 || len(current) == 0) {
		*round = healthRound{}
	}
}

// collectHealth fetches the answers to an earlier call's questions. A failure must not stop the targets' update.
func (op *operation) collectHealth(ctx context.Context) error {
	round, questions := &op.Memory.health, op.questionsOf(op.services...)
	switch round.keep(questions); {
	case round.links == nil, time.Since(round.polled) > answerLasts:
		*round = healthRound{}
	case time.Since(round.began) > healthPatience:
		// A shared balancer also keeps complete answers, for as long as it is being written.
		if len(round.links) > 0 || len(round.up) == 0 {
			op.Defer(providers.Retry(nil, "Azure has not reported the targets' health in %s", healthPatience))
		}
		*round = healthRound{}
	}
	for _, q := range questions {
		if link := round.links[q]; link != "" {
			if op.healthErr = op.sendHealth(ctx, q, request{method: http.MethodGet, link: link}); op.healthErr != nil {
				return nil
			}
		}
	}
	round.polled = time.Now()
	return nil
}

// askForHealth comes last, since a write would make the answers useless.
func (op *operation) askForHealth(ctx context.Context) error {
	round, questions := &op.Memory.health, op.questionsOf(op.services...)
	if round.keep(questions); round.links == nil {
		*round = healthRound{began: time.Now(), polled: time.Now()}
		round.links, round.up = map[question]string{}, map[question][]netip.Addr{}
	}
	err := op.healthErr
	for _, q := range questions {
		if _, ok := round.up[q]; err == nil && !ok && round.links[q] == "" {
			id := op.lb.ID.child("loadBalancingRules", q.rule) + "/health"
			err = op.sendHealth(ctx, q, request{method: http.MethodPost, id: id})
		}
	}
	if engine.IsKind(err, providers.KindThrottled) && !op.Spec.Routine {
		return nil // The change is complete, and the next call asks again.
	}
	return err
}

func (op *operation) sendHealth(ctx context.Context, q question, r request) error {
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
			round.links[q] = link
		}
		return nil
	}
	var up []netip.Addr
	for _, m := range result.LoadBalancerBackendAddresses {
		if ip, err := netip.ParseAddr(m.IPAddress); err == nil && strings.EqualFold(m.State, "Up") {
			up = append(up, ip)
		}
	}
	round.up[q] = up
	delete(round.links, q)
	return nil
}
