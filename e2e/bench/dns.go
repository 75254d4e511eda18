package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/bench/internal/dns"
)

func (t *caseRun) dns(ctx context.Context) ([]row, error) {
	r, err := dns.Measure(ctx, t.dnsOptions, 5*t.runs) // Its runs are short.
	if err != nil {
		return nil, err
	}
	cpu := func(a, b *dns.Case) float64 { return typical(a, answerCPU) / typical(b, answerCPU) }
	plain := func(what string, cases []*dns.Case) row {
		n := cpu(cases[0], cases[1])
		return row{what: what, spanlb: costs(cases), target: fmt.Sprintf("gdnsd's CPU; is %.2f ×", n), met: n <= 1}
	}
	special := func(what string, cases []*dns.Case) row {
		n := cpu(cases[0], r.Plain[0])
		return row{what: what, spanlb: costs(cases), target: fmt.Sprintf("1.5 × plain; is %.2f ×", n), met: n <= 1.5}
	}
	placing := "two ranges"
	if t.dnsOptions.GeoDB != "" {
		placing = filepath.Base(t.dnsOptions.GeoDB)
	}
	growth := typical(r.TwoCores[0], answerRate) / typical(r.Plain[0], answerRate)
	return append([]row{
		plain(fmt.Sprintf("DNS, %d names, one core saturated", t.dnsOptions.Names), r.Plain),
		plain("The same, under dnsperf", r.Dnsperf),
		plain(fmt.Sprintf("The same, at %d queries/s", dns.BusyRate), r.Busy),
		{
			what: "The same, saturated, on two cores shared with the client", spanlb: costs(r.TwoCores),
			target: fmt.Sprintf("above one core's rate; is %.2f ×", growth), met: growth > 1,
		},
		special("Signed answers", r.Signed),
		special("Nearest-region answers, by "+placing, r.Steered),
		{
			what:   fmt.Sprintf("dnsperf during %d record changes", r.Changes),
			spanlb: fmt.Sprintf("%.0f answers/s; %d lost", answerRate(r.Changing), r.Changing.Lost),
			target: "0 lost", met: r.Changing.Lost == 0,
		},
	}, floodRows(r)...), nil
}

// costs gives each server's CPU per answer and its rate.
func costs(cases []*dns.Case) string {
	var figures []string
	for _, c := range cases {
		figure := fmt.Sprintf("%s: %.2f µs, %.0f/s", c.Name, typical(c, answerCPU), typical(c, answerRate))
		if lost := c.Total().Lost; lost > 0 {
			figure += fmt.Sprintf(", %d lost", lost)
		}
		figures = append(figures, figure)
	}
	return strings.Join(figures, "; ")
}

// typical is the median of a case's runs. What a server does once in minutes, whatever its load, would otherwise count
// against the short run that it falls in.
func typical(c *dns.Case, figure func(dns.Run) float64) float64 { return median(each(c, figure)) }

func each(c *dns.Case, figure func(dns.Run) float64) (figures []float64) {
	for _, run := range c.Runs {
		figures = append(figures, figure(run))
	}
	return figures
}

func floodRows(r dns.Result) (rows []row) {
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
	return append(rows, row{
		what: "Signed, resident memory each 5 s of the stronger flood", spanlb: fmt.Sprintf("%.0f MiB", r.ResidentMiB),
	})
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

func answerRate(r dns.Run) float64 { return float64(r.Answers) / r.Length.Seconds() }
func answerCPU(r dns.Run) float64  { return ratio(r.CPU, time.Microsecond) / float64(r.Answers) }

// spread is a figure over all of a case's runs, its range among them, and its ratio to that of another case.
type spread struct{ total, low, high, ratio float64 }

func compared(c, base *dns.Case, figure func(dns.Run) float64) spread {
	runs, total := each(c, figure), figure(c.Total())
	return spread{total, slices.Min(runs), slices.Max(runs), total / figure(base.Total())}
}

func (c spread) in(unit string) string {
	return fmt.Sprintf("%.0f %s (%.0f to %.0f), %.2f ×", c.total, unit, c.low, c.high, c.ratio)
}
