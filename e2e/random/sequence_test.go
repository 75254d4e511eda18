package random

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/lab"
)

const stepsPerSequence = 16

// The pauses fall short of, and beyond, the linger and drain times.
var pauses = []time.Duration{0, 0, 20 * time.Millisecond, 200 * time.Millisecond, lab.Linger * 7 / 10, lab.Linger * 3 / 2, 2 * (lab.Linger + lab.TTL)}

// sequence is one random history. Its choices depend on the seed and the model
// alone, never on what the controller has done.
type sequence struct {
	*lab.Lab
	rng     *rand.Rand
	tally   *tally
	watch   *watch
	foreign *foreign

	// providers leaves out Hetzner if the Services may have source ranges.
	providers []string
	nodes     map[string]lab.Node
	nodesMade int
	services  map[string]lab.Service
	// deleted holds the names whose Service may still be on its way out.
	deleted map[string]bool
	// stranded holds the Services that have lived through a time with no eligible node.
	stranded map[string]bool
	// forced holds the places whose RegionalBalancer was forced away.
	forced map[lab.Place]bool
}

func play(ctx context.Context, site *lab.Site, seed uint64, total *tally) error {
	l, err := site.New(ctx)
	if err != nil {
		return err
	}
	defer l.Stop()
	s := &sequence{
		Lab: l, rng: rand.New(rand.NewPCG(seed, 0)), tally: total, providers: lab.Providers,
		nodes: map[string]lab.Node{}, services: map[string]lab.Service{}, deleted: map[string]bool{},
		stranded: map[string]bool{}, forced: map[lab.Place]bool{},
	}
	l.Elects = s.oneIn(2)
	if s.oneIn(4) {
		s.providers = []string{"linode", "aws"}
	}
	s.watch = startWatch(ctx, l, total)
	err = s.run(ctx)
	s.watch.stop()
	total.add(countWrites, len(l.World.Writes()))
	for _, violation := range l.Journal.Violations() {
		err = errors.Join(errors.New(violation), err)
	}
	if err != nil {
		return fmt.Errorf("%w\n%s", err, l.Story())
	}
	return nil
}

func (s *sequence) run(ctx context.Context) (err error) {
	if s.foreign, err = seedForeign(ctx, s.Lab, s.oneIn(3)); err != nil {
		return err
	}
	defer s.foreign.check()
	for _, step := range []func(context.Context) error{s.addNode, s.addNode, s.addNode, s.createService, s.Controller.Start} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	// Most sequences begin with something to lose.
	if !s.oneIn(4) && len(s.foreign.squatters) == 0 {
		if err := s.converge(ctx); err != nil {
			return err
		}
	}
	for range stepsPerSequence {
		s.tally.add(countSteps, 1)
		if err := s.choose()(ctx); err != nil {
			return err
		}
		s.checkAnswers(ctx)
		time.Sleep(pick(s, pauses))
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	for _, name := range keys(s.services) {
		if err := s.remove(ctx, name); err != nil {
			return err
		}
	}
	return s.converge(ctx)
}

func (s *sequence) choose() func(context.Context) error {
	var steps []func(context.Context) error
	for _, option := range []struct {
		weight int
		step   func(context.Context) error
	}{
		{3, s.addNode}, {3, s.removeNode}, {3, s.markNode},
		{6, s.movePods}, {4, s.changePod},
		{2, s.createService}, {5, s.editService}, {1, s.deleteService}, {1, s.deleteObject},
		{7, s.injectFault}, {3, s.liftFaults}, {1, s.deleteInCloud},
		{2, s.restart}, {3, s.dieAtWrite}, {1, s.die}, {2, s.revive},
		{3, s.pauseLeader}, {2, s.wakeLeader}, {1, s.removeAllNodes}, {4, s.changePodsInAnOutage}, {2, s.forceObjectAway},
	} {
		steps = append(steps, slices.Repeat([]func(context.Context) error{option.step}, option.weight)...)
	}
	return pick(s, steps)
}

// settle ends every fault and passing state, and waits for the wanted balancers.
func (s *sequence) settle(ctx context.Context) error {
	if err := errors.Join(s.calm(ctx), s.wakeLeader(ctx), s.foreign.evictSquatters()); err != nil {
		return err
	}
	for _, name := range keys(s.nodes) {
		if n := s.nodes[name]; n.Unlabelled {
			n.Unlabelled = false
			if err := s.setNode(ctx, n); err != nil {
				return err
			}
		}
	}
	// Balancers that were kept stay until their Service runs again.
	if len(s.stranded) > 0 {
		if err := s.newNode(ctx); err != nil {
			return err
		}
	}
	for _, name := range keys(s.services) {
		svc := s.services[name].Clone()
		if s.stranded[name] {
			svc.Pods[fmt.Sprint("n", s.nodesMade)] = build.Ready
		}
		maps.DeleteFunc(svc.Pods, func(_ string, pod build.PodState) bool { return pod == build.Terminating })
		for node := range svc.Pods {
			svc.Pods[node] = build.Ready
		}
		if err := s.setService(ctx, svc); err != nil {
			return err
		}
	}
	return s.converge(ctx)
}

func (s *sequence) converge(ctx context.Context) error {
	if err := s.await(ctx, func() error { return errors.Join(s.collectOrphans(ctx), s.Converged(ctx)) }); err != nil {
		return fmt.Errorf("no convergence: %w", err)
	}
	s.Journal.Note("converged")
	return nil
}

// await restarts a controller that has lost its lease, as a kubelet would.
func (s *sequence) await(ctx context.Context, check func() error) error {
	return lab.Convergence.For(ctx, func() error { return errors.Join(s.revive(ctx), check()) })
}

func (s *sequence) setNode(ctx context.Context, n lab.Node) error {
	s.nodes[n.Name] = n
	s.noteIdle()
	return s.SetNode(ctx, n)
}

func (s *sequence) setService(ctx context.Context, svc lab.Service) error {
	before, existed := s.services[svc.Name]
	s.services[svc.Name] = svc
	switch {
	case !existed:
		s.watch.created(svc.Name)
	case svc.Withdrawn:
		s.watch.ended(svc.Name)
	case !slices.Equal(before.SourceRanges, svc.SourceRanges):
		// A balancer that cannot follow a narrowing is closed and unpublished.
		s.watch.excuse(svc.Name)
	}
	s.noteIdle()
	err := s.SetService(ctx, svc)
	if before.Withdrawn && !svc.Withdrawn {
		s.watch.resumed(svc.Name)
	}
	return err
}

func (s *sequence) remove(ctx context.Context, name string) error {
	delete(s.services, name)
	s.deleted[name] = true
	s.watch.ended(name)
	return s.DeleteService(ctx, name)
}

// noteIdle excuses an empty answer for the Services that want no region.
func (s *sequence) noteIdle() {
	eligible := slices.ContainsFunc(slices.Collect(maps.Values(s.nodes)), func(n lab.Node) bool { return !n.Excluded && !n.Tainted && !n.Unlabelled })
	for name, svc := range s.services {
		if !eligible {
			s.stranded[name] = true
		}
		if !slices.ContainsFunc(slices.Collect(maps.Values(s.nodes)), func(n lab.Node) bool {
			return svc.Uses(n) && !n.Unlabelled && (!svc.Local || svc.Pods[n.Name] != "")
		}) {
			s.watch.excuse(name)
		}
	}
}

func (s *sequence) oneIn(n int) bool { return s.rng.IntN(n) == 0 }

func pick[T any](s *sequence, from []T) T { return from[s.rng.IntN(len(from))] }

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
