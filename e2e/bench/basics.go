package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
)

// basics runs spanlb and both settings of the peer, each on a simulator and a
// control plane of its own.
func (t *caseRun) basics(ctx context.Context) ([]row, error) {
	var (
		peers   []rig.Basics
		errs    [2]error
		waiting sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(ctx)
	defer waiting.Wait()
	defer cancel()
	if t.peer != "" {
		peers = make([]rig.Basics, 2)
		// With its defaults the peer needs seven minutes, mostly waiting, so it runs beside the other cases.
		r, err := t.start(ctx, "peer", rig.OneRegion())
		if err != nil {
			return nil, err
		}
		waiting.Go(func() { peers[0], errs[0] = t.peerBasics(ctx, r) })
		if r, err := t.start(ctx, "peer-10", rig.OneRegion()); err != nil {
			return nil, err
		} else if peers[1], errs[1] = t.peerBasics(ctx, r, "--concurrent-service-syncs=10"); errs[1] != nil {
			return nil, errs[1]
		}
	}
	runs := make([]rig.Basics, t.runs)
	for i := range runs {
		var err error
		if runs[i], err = t.spanlbBasics(ctx, fmt.Sprint("basics-", i+1)); err != nil {
			return nil, err
		}
	}
	t.waiting()
	waiting.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return comparison{runs, nil}.rows(), err
	}
	return comparison{runs, peers}.rows(), nil
}

func (t *caseRun) spanlbBasics(ctx context.Context, name string) (rig.Basics, error) {
	r, err := t.start(ctx, name, rig.OneRegion())
	if err != nil {
		return rig.Basics{}, err
	}
	defer r.Stop()
	c, err := r.Spanlb(ctx)
	if err != nil {
		return rig.Basics{}, err
	}
	return t.takeBasics(ctx, "spanlb", r, c)
}

func (t *caseRun) peerBasics(ctx context.Context, r *rig.Rig, args ...string) (rig.Basics, error) {
	defer r.Stop()
	c, err := r.Peer(t.peer, args...)
	if err != nil {
		return rig.Basics{}, err
	}
	defer c.Stop()
	return t.takeBasics(ctx, fmt.Sprint("the peer ", args), r, c)
}

func (t *caseRun) takeBasics(ctx context.Context, who string, r *rig.Rig, c rig.Controller) (rig.Basics, error) {
	b, err := r.Basics(ctx, c)
	if err != nil {
		return b, fmt.Errorf("%s: %w", who, err)
	}
	t.logf("%s\n  one: %s\n  twenty: %s\n  node: %s\n  restart: %s", who, b.One, b.Twenty, b.NodeAdded, b.Restart)
	return b, nil
}

// comparison has no peers, or both.
type comparison struct{ runs, peers []rig.Basics }

// step is one of the basics: spanlb's median time and highest counts, and the peers'.
type step struct {
	name  string
	own   rig.Cost
	peers []rig.Cost
}

func (c comparison) step(name string, of func(rig.Basics) rig.Cost) step {
	s := step{name: name}
	var times []time.Duration
	for _, run := range c.runs {
		cost := of(run)
		times = append(times, cost.Took)
		s.own.Requests, s.own.Writes = max(s.own.Requests, cost.Requests), max(s.own.Writes, cost.Writes)
	}
	s.own.Took = median(times)
	for _, peer := range c.peers {
		s.peers = append(s.peers, of(peer))
	}
	return s
}

func (c comparison) rows() []row {
	one := c.step("1 Service", func(b rig.Basics) rig.Cost { return b.One })
	twenty := c.step("20 Services at once", func(b rig.Basics) rig.Cost { return b.Twenty })
	node := c.step("1 node added to those", func(b rig.Basics) rig.Cost { return b.NodeAdded })
	restart := c.step("Restart, nothing changed", func(b rig.Basics) rig.Cost { return b.Restart })

	const creation = rig.Latency + rig.ActionTime
	first := one.time(0)
	first.target, first.met = "1.5 × the cloud's own "+seconds(creation), ratio(one.own.Took, creation) <= 1.5
	own := ratio(twenty.own.Took, creation)
	against := row{
		what: twenty.name + ", against the cloud's own time for one", spanlb: fmt.Sprintf("%.2f ×", own),
		target: "1.3 ×", met: own <= 1.3,
	}
	memory := row{what: "Peak memory after that restart", spanlb: fmt.Sprintf("%.0f MiB", c.runs[0].Usage.PeakMiB)}
	for i, peer := range c.peers {
		memory.peers[i] = fmt.Sprintf("%.0f MiB", peer.Usage.PeakMiB)
	}
	return []row{
		first, one.requests("6", one.own.Requests <= 6),
		twenty.time(10), against, twenty.requests("80", twenty.own.Requests <= 80),
		node.time(2), node.requests("40 (20)", node.own.Requests <= 40 && node.own.Writes <= 20),
		restart.time(0), restart.requests("10 (0)", restart.own.Requests <= 10 && restart.own.Writes == 0),
		memory,
	}
}

// time returns the row for the step's duration. It has a target only if faster is set and the peer ran.
func (s step) time(faster float64) row {
	r := row{what: s.name + ": time", spanlb: seconds(s.own.Took)}
	for i, peer := range s.peers {
		r.peers[i] = fmt.Sprintf("%s, %.1f ×", seconds(peer.Took), ratio(peer.Took, s.own.Took))
	}
	if faster > 0 && len(s.peers) > 0 {
		r.target = fmt.Sprintf("%.0f × as fast as 10 workers", faster)
		r.met = ratio(s.peers[1].Took, s.own.Took) >= faster
	}
	return r
}

func (s step) requests(target string, met bool) row {
	r := row{
		what: s.name + ": requests (writes)", spanlb: fmt.Sprintf("%d (%d)", s.own.Requests, s.own.Writes),
		target: target, met: met,
	}
	for i, peer := range s.peers {
		r.peers[i] = fmt.Sprintf("%d (%d), %.1f ×", peer.Requests, peer.Writes, ratio(peer.Requests, s.own.Requests))
	}
	return r
}
