package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/regions"
)

// benchCase is one measurement. Cases start one after another: the next starts when this one ends,
// or calls caseRun.waiting.
type benchCase struct {
	name    string
	measure func(*caseRun, context.Context) ([]row, error)
	// startOrder sorts the starts, so that the cases that wait for minutes go first.
	startOrder int
	// alone makes it start only when all before it have ended.
	alone bool
}

// allCases are in the table's order.
var allCases = []benchCase{
	{name: "basics", measure: (*caseRun).basics, startOrder: 1},
	{name: "writes", measure: (*caseRun).writes, startOrder: 2},
	{name: "regions", measure: (*caseRun).regionsReal, startOrder: 0},
	{name: "nlb", measure: (*caseRun).newNLB, startOrder: 0},
	{name: "regions-instant", measure: (*caseRun).regionsInstant, startOrder: 2},
	{name: "hanging", measure: (*caseRun).hanging, startOrder: 2},
	{name: "idle", measure: (*caseRun).idleHour, startOrder: 0},
	{name: "burst", measure: (*caseRun).burst, startOrder: 3},
	{name: "burst-aws", measure: (*caseRun).burstAWS, startOrder: 4},
	{name: "resync", measure: (*caseRun).resync, startOrder: 4},
	{name: "two-clouds", measure: (*caseRun).inTwoClouds, startOrder: 5, alone: true},
	{name: "scale", measure: (*caseRun).atScale, startOrder: 5, alone: true},
	{name: "dns", measure: (*caseRun).dns, startOrder: 5, alone: true},
	{name: "probes", measure: (*caseRun).probes, startOrder: 5, alone: true},
	{name: "rolling", measure: (*caseRun).rolling, startOrder: 5, alone: true},
}

func caseNames() (names []string) {
	for _, c := range allCases {
		names = append(names, c.name)
	}
	return names
}

func checkNames(names []string) error {
	for _, name := range names {
		if !slices.Contains(caseNames(), name) {
			return fmt.Errorf("-cases: there is no case %q; choose from %s", name, strings.Join(caseNames(), ", "))
		}
	}
	return nil
}

// caseRun is one case being run.
type caseRun struct {
	*bench
	name string
	// waiting lets the next case start. A case calls it once it needs almost no more CPU.
	waiting func()
}

// runCases goes on after a case has failed, and returns the others' rows.
func (b *bench) runCases(ctx context.Context, names []string) ([]row, error) {
	picked := slices.DeleteFunc(slices.Clone(allCases), func(c benchCase) bool {
		return !slices.Contains(names, c.name)
	})
	order := make([]int, len(picked))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return picked[i].startOrder - picked[j].startOrder })
	rows, errs := make([][]row, len(picked)), make([]error, len(picked))
	var running sync.WaitGroup
	for _, i := range order {
		if picked[i].alone {
			running.Wait()
		}
		next := make(chan struct{})
		t := &caseRun{bench: b, name: picked[i].name, waiting: sync.OnceFunc(func() { close(next) })}
		running.Go(func() { rows[i], errs[i] = t.run(ctx, picked[i]) })
		<-next
	}
	running.Wait()
	return slices.Concat(rows...), errors.Join(errs...)
}

func (t *caseRun) run(ctx context.Context, c benchCase) ([]row, error) {
	defer t.waiting()
	limit := t.timeout + t.idle
	if c.name == "scale" {
		limit += time.Duration(t.scale) * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	t.logf("started")
	rows, err := c.measure(t, ctx)
	if err != nil {
		t.logf("failed: %v", err)
		return rows, fmt.Errorf("%s: %w", t.name, err)
	}
	t.logf("ended")
	return rows, nil
}

func (t *caseRun) logf(format string, args ...any) { log.Printf(t.name+": "+format, args...) }

// start starts a rig whose logs, if they are kept, lie under the given name.
func (t *caseRun) start(ctx context.Context, name string, opts rig.Options) (*rig.Rig, error) {
	if t.dir != "" {
		opts.Dir = filepath.Join(t.dir, name)
	}
	return rig.Start(ctx, opts)
}

// serving starts a rig and spanlb on it, and returns when spanlb is idle.
func (t *caseRun) serving(ctx context.Context, name string, opts rig.Options) (*rig.Rig, error) {
	r, err := t.start(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	c, err := r.Spanlb(ctx)
	if err == nil {
		_, err = r.Restart(ctx, c)
	}
	if err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

func parseRegions(list string) (parsed []regions.Region, err error) {
	for entry := range strings.SplitSeq(list, ",") {
		provider, name, _ := strings.Cut(entry, "/")
		if name == "" || cloudNames[provider] == "" {
			return nil, fmt.Errorf("the region %q is not of the form CLOUD/NAME, such as hetzner/nbg1", entry)
		}
		parsed = append(parsed, regions.Region{Provider: provider, Name: name})
	}
	return parsed, nil
}

func regionsOf(provider string, names ...string) (all []regions.Region) {
	for _, name := range names {
		all = append(all, regions.Region{Provider: provider, Name: name})
	}
	return all
}

var cloudNames = map[string]string{
	"hetzner": "Hetzner", "linode": "Linode", "aws": "AWS", "gcp": "GCP", "azure": "Azure",
}
