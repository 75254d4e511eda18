package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/bench/internal/probes"
)

// mostProbes is the bound that docs/dns.md states for one second.
const mostProbes = 6200

func (t *caseRun) probes(ctx context.Context) ([]row, error) {
	dir, err := os.MkdirTemp(t.dir, "spanlb-bench-probes-")
	if err != nil {
		return nil, err
	}
	if t.dir == "" {
		defer os.RemoveAll(dir)
	}
	r, err := probes.Measure(ctx, dir, t.runs)
	if err != nil {
		return nil, err
	}
	if r.Steady.Probes == 0 {
		return nil, errors.New("the server sent no probe")
	}
	worst := func(what string, within time.Duration, phases ...probes.Phase) row {
		t.logf("%s: %+v", what, phases)
		p := slices.MaxFunc(phases, func(a, b probes.Phase) int { return cmp.Compare(a.Took, b.Took) })
		for _, other := range phases {
			p.Peak, p.Sockets = max(p.Peak, other.Peak), max(p.Sockets, other.Sockets)
		}
		targets := []string{fmt.Sprintf("%d probes/s", mostProbes)}
		if within > 0 {
			targets = append(targets, fmt.Sprint(within.Seconds(), " s"))
		}
		return row{
			what: what, target: strings.Join(targets, "; "),
			met: p.Peak <= mostProbes && (within == 0 || p.Took <= within),
			spanlb: fmt.Sprintf("%s; at most %d probes/s and %d sockets; %s of CPU",
				seconds(p.Took), p.Peak, p.Sockets, seconds(p.CPU)),
		}
	}
	rate := float64(r.Steady.Probes) / r.Steady.Took.Seconds()
	return []row{
		{
			what:   fmt.Sprintf("Probes, %d addresses in %d regions, all alive", probes.Addresses, probes.Regions),
			spanlb: fmt.Sprintf("%.0f probes/s, %.0f%% of a core", rate, 100*ratio(r.Steady.CPU, r.Steady.Took)),
			target: "1050 probes/s", met: rate <= 1050,
		},
		worst("Probes: a silent region leaves every answer", 5*time.Second, r.Silent...),
		worst("Probes: a refusing region leaves every answer", 5*time.Second, r.Refusing...),
		worst("Probes: the region is back in every answer", 0, r.Back...),
		worst("Probes: every address has failed, after the server lost its network", 0, r.CutOff),
		{what: "Probes: live addresses removed", spanlb: fmt.Sprint(r.Wronged), target: "0", met: r.Wronged == 0},
		{
			what: "Probes: start until ready; peak memory before and with the lost network",
			spanlb: fmt.Sprintf("%s; %.0f and %.0f MiB",
				seconds(r.Start.Took), r.Back[len(r.Back)-1].PeakMiB, r.CutOff.PeakMiB),
		},
	}, nil
}
