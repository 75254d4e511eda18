package random

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/lab"
)

func setting(t *testing.T, name string, byDefault int) int {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return byDefault
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		t.Fatalf("%s=%q: want a number from 1", name, text)
	}
	return n
}

func TestSequences(t *testing.T) {
	first, count := setting(t, "SPANLB_SEED", 1), setting(t, "SPANLB_SEQUENCES", 24)
	pool := lab.NewPool(t)

	// A sequence mostly waits, so far more run at once than there are cores.
	var group errgroup.Group
	group.SetLimit(setting(t, "SPANLB_AT_ONCE", 64))
	total := &counters{}
	for seed := first; seed < first+count; seed++ {
		group.Go(func() error {
			t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
				if err := play(t.Context(), pool, uint64(seed), total); err != nil {
					t.Errorf("SPANLB_SEED=%d SPANLB_SEQUENCES=1: %v", seed, err)
				}
			})
			return nil
		})
	}
	_ = group.Wait() // failures go to t
	t.Logf("%d sequences: %v", count, total.all())

	// An invariant proves nothing unless the sequences reached the situation that it is about.
	events := []string{countAnswers, countDeaths, countFaultHits, countWakings, countKept, countForced, countLeftOut,
		countDrained, countScaled, countListed}
	for _, kind := range lab.Kinds {
		events = append(events, countCreated+kind, countRetired+kind)
	}
	for _, event := range events {
		if count >= 20 && total.all()[event] == 0 {
			t.Errorf("the sequences had no %s", event)
		}
	}
}

const (
	countSteps     = "steps"
	countWrites    = "cloud writes"
	countAnswers   = "DNS answers"
	countDeaths    = "deaths"
	countWakings   = "deposed leaders woken"
	countKept      = "balancers kept with no node"
	countForced    = "RegionalBalancers forced away"
	countLeftOut   = "regions with no ready Pod seen left out"
	countDrained   = "healthy drained regions seen left out"
	countFaultHits = "requests hit by a fault"
	countScaled    = "Classic balancers scaled"
	countListed    = "GCP addresses seen in the status after they left DNS"

	// A kind of balancer follows each of these.
	countCreated    = "balancers of "
	countSuccessors = "later generations of "
	countRetired    = "retirements of an answered balancer of "
)

// counters counts what the sequences did.
type counters struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *counters) add(event string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[event] += n
}

func (t *counters) all() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}
