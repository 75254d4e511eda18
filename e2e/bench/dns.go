package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/bench/dns"
)

func (t *caseRun) dns(ctx context.Context) ([]row, error) {
	r, err := dns.Measure(ctx, t.names, t.runs)
	if err != nil {
		return nil, err
	}
	t.logf("NSD %.0f; spanlb %.0f; while records change %.0f", r.NSD.Rates, r.Spanlb.Rates, r.Changing.Rates)
	what, nsd := fmt.Sprintf("DNS, %d names", t.names), median(r.NSD.Rates)
	figure := func(s dns.Series) string {
		return fmt.Sprintf("%.0f queries/s, %.2f × NSD's %.0f; %d lost",
			median(s.Rates), median(s.Rates)/nsd, nsd, s.Lost)
	}
	return []row{
		{what: what, spanlb: figure(r.Spanlb), target: "0.5 ×", met: median(r.Spanlb.Rates) >= nsd/2},
		{
			what: fmt.Sprintf("The same, during %d record changes", r.Changing.Changes), spanlb: figure(r.Changing),
			target: "0 lost", met: r.Changing.Lost == 0,
		},
	}, nil
}

func (t *caseRun) dnsFlood(ctx context.Context) (rows []row, _ error) {
	r, err := dns.MeasureFlood(ctx, t.flood, 3*t.runs) // Its runs are short.
	if err != nil {
		return nil, err
	}
	for _, c := range r.Steady {
		var figures []string
		worst := 0.0
		for _, p := range []int{50, 90, 99} {
			s := compared(c, r.Steady[0], latency(p))
			figures, worst = append(figures, fmt.Sprintf("p%d %s", p, s.in("µs"))), max(worst, s.ratio)
		}
		what := fmt.Sprintf("Signed, %d queries/s, %s", dns.SteadyRate, c.Name)
		rows = append(rows, floodRow(what, c, strings.Join(figures, "; "), worst <= 1.1))
	}
	for _, c := range r.Saturated {
		most := compared(c, r.Saturated[0], answerRate)
		rows = append(rows, floodRow("Signed, saturated, "+c.Name, c, most.in("answers/s"), most.ratio >= 0.9))
	}
	for _, c := range r.Kinds {
		rows = append(rows, floodRow("CPU per answer, "+c.Name, c, compared(c, r.Kinds[0], answerCPU).in("ns"), true))
	}
	return append(rows, row{
		what: "Signed, resident memory each 10 s of the stronger flood", spanlb: fmt.Sprintf("%.0f MiB", r.ResidentMiB),
	}), nil
}

func floodRow(what string, c *dns.Case, figures string, met bool) row {
	all := c.Total()
	r := row{what: what}
	r.spanlb = fmt.Sprintf("%s; %d lost; %.0f%% CPU", figures, all.Lost, 100*ratio(all.CPU, all.Length))
	if all.Extra > 0 { // A client that cannot keep up sends fewer than it should.
		r.spanlb += fmt.Sprintf("; %.0f extra/s", float64(all.Extra)/all.Length.Seconds())
	}
	if c.Flood {
		r.target, r.met = "within a tenth", met && all.Lost == 0
	}
	return r
}

func latency(p int) func(dns.Run) float64 {
	return func(r dns.Run) float64 { return ratio(percentile(r.Latencies, p), time.Microsecond) }
}

func answerRate(r dns.Run) float64 { return float64(len(r.Latencies)) / r.Length.Seconds() }
func answerCPU(r dns.Run) float64  { return float64(r.CPU) / float64(len(r.Latencies)) }

// spread is a figure over all of a case's runs, its range among them, and its ratio to that of another case.
type spread struct{ total, low, high, ratio float64 }

func compared(c, base *dns.Case, figure func(dns.Run) float64) spread {
	var each []float64
	for _, run := range c.Runs {
		each = append(each, figure(run))
	}
	total := figure(c.Total())
	return spread{total, slices.Min(each), slices.Max(each), total / figure(base.Total())}
}

func (c spread) in(unit string) string {
	return fmt.Sprintf("%.0f %s (%.0f to %.0f), %.2f ×", c.total, unit, c.low, c.high, c.ratio)
}
