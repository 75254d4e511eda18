package random

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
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
		err = destroy(s.Lab, b.Kind, b.Balancer)
	}
	return err
}

// destroy deletes a balancer as a cloud's console does, which leaves its other parts.
func destroy(l *lab.Lab, kind string, b sim.Balancer) (err error) {
	number, _ := strconv.Atoi(b.ID) // Only Hetzner's and Linode's ids are numbers.
	switch kind {
	case "hetzner":
		l.Hetzner.DeleteLoadBalancer(int64(number))
	case "linode":
		l.Linode.Edit(func(state *linode.State) { state.DeleteNodeBalancer(number) })
	case "aws":
		_, err = l.AWS.Region(b.Region).Do("DeleteLoadBalancer", "LoadBalancerArn="+b.ID)
	case lab.Classic:
		_, err = l.AWS.Region(b.Region).Do("ClassicDeleteLoadBalancer", "LoadBalancerName="+b.ID)
	case "gcp":
		unlessGone(l, b, func() { l.GCP.DeleteBalancer(b.ID) })
	case "azure":
		l.Azure.Edit(func(state *azure.State) { state.Delete(b.ID) })
	}
	return err
}

// unlessGone runs a change that panics if spanlb has just deleted the balancer.
func unlessGone(l *lab.Lab, b sim.Balancer, change func()) {
	defer func() {
		same := func(o sim.Balancer) bool { return o.ID == b.ID }
		if failure := recover(); failure != nil && slices.ContainsFunc(l.Sandbox.Balancers(), same) {
			panic(failure)
		}
	}()
	change()
}

// scaleClassics gives each Classic balancer new addresses, as AWS does when the load changes.
func (s *sequence) scaleClassics(context.Context) error {
	perZone := 1 + s.rng.IntN(2)
	for _, b := range s.Balancers() {
		if b.Kind == lab.Classic {
			s.Journal.Note("balancer %s is scaled", b.ID)
			s.counters.add(countScaled, 1)
			unlessGone(s.Lab, b.Balancer, func() { s.AWS.Region(b.Region).ScaleClassic(b.ID, perZone) })
		}
	}
	return nil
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
	changes := []func(context.Context) error{s.movePods, s.movePods, s.editService, s.editCreateOnly}
	if err := pick(s, changes)(ctx); err != nil {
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
