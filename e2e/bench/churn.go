package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// Changes a second.
const (
	moveRate      = 10
	heartbeatRate = 50
	replaceRate   = 20
)

// moveUnderChurn moves Pods amid noise, and returns when the balancers have followed.
func (c *cluster) moveUnderChurn(ctx context.Context) ([]move, error) {
	// The start is not over before its histories are written.
	if err := c.AwaitHistories(ctx); err != nil {
		return nil, err
	}
	moves, err := c.planMoves(ctx, min(int(c.churn.Seconds()*moveRate), len(c.services)))
	if err != nil {
		return nil, err
	}
	defer c.profiling(ctx, "churn")()
	defer c.reporting(ctx, "churn")()
	meter, patches := c.Meter(), make([]time.Duration, len(moves))
	group, moving := errgroup.WithContext(ctx)
	group.Go(func() error { return c.noise(moving, time.Duration(len(moves))*time.Second/moveRate) })
	group.Go(func() error {
		return paced(moving, moveRate, len(moves), func(ctx context.Context, i int) error {
			m := &moves[i]
			m.at = time.Now()
			err := c.MovePod(ctx, m.service, m.pod, m.node)
			patches[i] = time.Since(m.at)
			return err
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	c.logf("the API server's part of a move: median %s, p99 %s",
		seconds(median(patches)), seconds(percentile(patches, 99)))
	if err := (wait.Poll{Every: time.Second}).For(ctx, func() error { return c.timeMoves(moves) }); err != nil {
		return nil, err
	}
	if err := c.awaitMoves(ctx, moves); err != nil {
		return moves, err
	}
	cost, err := meter.Cost(time.Now())
	c.logf("churn: %s", cost)
	return moves, err
}

// noise makes changes that alter no balancer.
func (c *cluster) noise(ctx context.Context, lasting time.Duration) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return paced(ctx, heartbeatRate, int(lasting.Seconds()*heartbeatRate), c.Heartbeat) })
	// An address that a Pod has had before would make a patch a no-op.
	first := c.replaced
	n := int(lasting.Seconds() * replaceRate)
	c.replaced += n
	group.Go(func() error {
		return paced(ctx, replaceRate, n, func(ctx context.Context, i int) error {
			return c.ReplacePod(ctx, c.services[i%len(c.services)], first+i)
		})
	})
	return group.Wait()
}

func (c *cluster) noiseAlone(ctx context.Context) (*rig.Cost, error) {
	if err := c.AwaitHistories(ctx); err != nil {
		return nil, err
	}
	meter := c.Meter()
	if err := c.noise(ctx, 10*time.Second); err != nil {
		return nil, err
	}
	if err := wait.Sleep(ctx, rig.Quiet); err != nil {
		return nil, err
	}
	cost, err := meter.Cost(time.Now())
	c.logf("noise: %s", cost)
	return &cost, err
}

// paced starts n calls on time, however long the earlier ones take.
func paced(ctx context.Context, perSecond, n int, call func(context.Context, int) error) error {
	group, calling := errgroup.WithContext(ctx)
	began := time.Now()
	for i := range n {
		if wait.Sleep(calling, time.Until(began.Add(time.Duration(i)*time.Second/time.Duration(perSecond)))) != nil {
			break
		}
		group.Go(func() error { return call(calling, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
