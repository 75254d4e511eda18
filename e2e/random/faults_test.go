package random

import (
	"context"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
)

// injectFault picks a cloud that has a node, so that the fault is likely to hit a request.
func (s *sequence) injectFault(context.Context) error {
	near := s.nodes[pick(s, keys(s.nodes))]
	f := sim.Fault{
		Kind: pick(s, sim.FaultKinds()), Provider: near.Provider, Skip: s.rng.IntN(3),
		Count: pick(s, []int{0, 1, 1, 3}),
	}
	switch f.Kind {
	case sim.Latency, sim.Throttle:
		f.Delay = pick(s, []time.Duration{50 * time.Millisecond, time.Second})
	case sim.LateCommit:
		// spanlb expects a write to take effect within its cloud timeout, so the delay stays below that.
		f.Delay = pick(s, []time.Duration{100 * time.Millisecond, lab.CloudTimeout / 2})
		f.Status = pick(s, []int{0, 504})
	case sim.LostReply:
		f.Status = pick(s, []int{0, 502})
	case sim.Hang, sim.ServerError:
		f.WritesOnly = s.oneIn(2)
	case sim.DeadRegion:
		f = sim.Fault{Kind: sim.DeadRegion, Provider: near.Provider, Region: near.Region}
	}
	s.Journal.Note("fault %+v", f)
	_, err := s.World.AddFault(f)
	return err
}

func (s *sequence) liftFaults(context.Context) error {
	s.Journal.Note("the faults end")
	for _, f := range s.World.Faults() {
		s.counters.add(countFaultHits, f.Hits)
	}
	s.World.ClearFaults()
	return nil
}

// deleteInCloud deletes a balancer directly in its cloud.
func (s *sequence) deleteInCloud(context.Context) (err error) {
	choice := s.rng.IntN(1 << 16)
	if all := s.Balancers(); len(all) > 0 {
		b := all[choice%len(all)]
		s.Journal.Note("balancer %s is deleted in the cloud", b.ID)
		s.monitor.expectDeletion(b)
		err = destroy(s.Lab, b.Balancer)
	}
	return err
}

func destroy(l *lab.Lab, b sim.Balancer) error {
	if b.Provider == "aws" {
		_, err := l.AWS.Region(b.Region).Do("DeleteLoadBalancer", "LoadBalancerArn="+b.ID)
		return err
	}
	id, err := strconv.Atoi(b.ID)
	if b.Provider == "hetzner" {
		l.Hetzner.DeleteLoadBalancer(int64(id))
	} else {
		l.Linode.Edit(func(state *linode.State) { state.DeleteNodeBalancer(id) })
	}
	return err
}

func (s *sequence) kill(context.Context) error {
	s.monitor.kill()
	return nil
}

func (s *sequence) ensureRunning(ctx context.Context) error { return s.Controller.Start(ctx) }

func (s *sequence) restart(ctx context.Context) error {
	s.monitor.kill()
	return s.ensureRunning(ctx)
}

// killAtWrite arranges for the controller to be killed just before or after one of its next writes,
// and makes a change that causes writes.
func (s *sequence) killAtWrite(ctx context.Context) error {
	s.monitor.killAfterHooks(1 + s.rng.IntN(8))
	if err := s.ensureRunning(ctx); err != nil {
		return err
	}
	if err := pick(s, []func(context.Context) error{s.movePods, s.editService})(ctx); err != nil {
		return err
	}
	time.Sleep(lab.Linger)
	return s.ensureRunning(ctx)
}

// stopFaults clears the faults and any pending kill, and makes sure that the controller runs.
func (s *sequence) stopFaults(ctx context.Context) error {
	s.monitor.killAfterHooks(0)
	if err := s.liftFaults(ctx); err != nil {
		return err
	}
	return s.ensureRunning(ctx)
}
