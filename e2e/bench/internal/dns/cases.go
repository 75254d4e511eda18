package dns

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// SteadyRate is that of the queries whose latency is measured, a second.
	SteadyRate = 5000
	// BusyRate keeps a server busy, but lets it sleep between most queries.
	BusyRate = 20_000
	// runLength is short, so that the machine's speed changes little within one turn of the cases.
	runLength = 300 * time.Millisecond
)

var floodRates = []int{5000, 50_000}

// Case is one load on one server, and its runs.
type Case struct {
	Name string
	// Flood is set if the extra queries are for missing names.
	Flood bool
	Runs  []Run

	server server
	// load is zero for dnsperf's.
	load load
}

// Total joins the runs into one. A median of runs would hide what happens in only some, such as a garbage collection.
func (c *Case) Total() (all Run) {
	for _, r := range c.Runs {
		all.Latencies = append(all.Latencies, r.Latencies...)
		all.Answers, all.Lost, all.Extra = all.Answers+r.Answers, all.Lost+r.Lost, all.Extra+r.Extra
		all.CPU, all.Length = all.CPU+r.CPU, all.Length+r.Length
	}
	return all
}

// Result has lists of cases to compare. Each starts with spanlb's, and those of plain queries go on with gdnsd's.
type Result struct {
	// Plain saturates the servers, Dnsperf leaves the rate to that program, and Busy has BusyRate.
	Plain, Dnsperf, Busy []*Case
	// These saturate the servers too.
	Signed, Steered, TwoCores []*Case
	// Steady and Saturated ask spanlb's signed zone: first alone, and then beside extra queries.
	Steady, Saturated []*Case

	// Changing is dnsperf's run on spanlb during Changes changes of records.
	Changing Run
	Changes  int
	// ResidentMiB is spanlb's size before any flood, and after each 5 s of half a minute of the strongest.
	ResidentMiB []float64
}

// startCases starts the servers, one after another.
func (b *bench) startCases(ctx context.Context) (r Result, err error) {
	started := func(s server, startErr error) server {
		err = errors.Join(err, startErr)
		return s
	}
	plain := load{measured: inTurn(0, b.Names, false)}
	signed := load{measured: inTurn(0, b.Names, true)}
	steered := load{measured: fromSubnets(b.Names, steeredNames)}
	on := func(name string, s server, l load) *Case { return &Case{Name: name, server: s, load: l} }

	spanlb, gdnsd := started(b.startFull(ctx)), started(b.startGdnsd(ctx, 1, b.GeoDB))
	r.Plain = []*Case{
		on("spanlb", spanlb, plain), on("gdnsd", gdnsd, plain),
		on("NSD", started(b.startNSD(ctx)), plain), on("Knot", started(b.startKnot(ctx, "")), plain),
	}
	if b.Released != "" {
		r.Plain = append(r.Plain, on("the earlier spanlb", started(b.startSpanlb(ctx, 1, b.Released)), plain))
	}
	for _, c := range r.Plain {
		r.Dnsperf = append(r.Dnsperf, on(c.Name, c.server, load{}))
		r.Busy = append(r.Busy, on(c.Name, c.server, load{measured: plain.measured, rate: BusyRate}))
	}
	r.Signed = []*Case{
		on("spanlb", spanlb, signed), on("Knot, signing online", started(b.startKnot(ctx, knotSigning)), signed),
	}
	r.Steered = []*Case{on("spanlb", spanlb, steered), on("gdnsd's geoip", gdnsd, steered)}
	r.TwoCores = []*Case{
		on("spanlb", started(b.startSpanlb(ctx, 2, b.spanlb)), plain),
		on("gdnsd", started(b.startGdnsd(ctx, 2, "")), plain),
	}
	r.Steady, r.Saturated = besideExtras(r.Signed[0], SteadyRate), besideExtras(r.Signed[0], 0)
	return r, err
}

// besideExtras pairs each flood with as many real queries, to tell the cost of denials from that of any packet.
func besideExtras(signed *Case, rate int) []*Case {
	existing := signed.load.measured
	with := func(name string, extra queries, extraRate int) *Case {
		return &Case{Name: name, server: signed.server, load: load{existing, rate, extra, extraRate}}
	}
	cases := []*Case{with("alone", queries{}, 0)}
	for _, n := range floodRates {
		flood := with(fmt.Sprintf("beside %d missing names/s", n), missing(), n)
		flood.Flood = true
		cases = append(cases, with(fmt.Sprintf("beside %d real names/s", n), existing, n), flood)
	}
	return cases
}

// interleave has short runs take turns, so that other load on the machine affects all cases alike.
func (b *bench) interleave(ctx context.Context, runs int, lists ...[]*Case) error {
	cases := slices.Concat(lists...)
	for range runs {
		// No case is always the one that follows a flood.
		rand.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
		for _, c := range cases {
			run, err := b.measure(ctx, c, runLength)
			if err != nil {
				return err
			}
			c.Runs = append(c.Runs, run)
		}
	}
	return nil
}

func (b *bench) measure(ctx context.Context, c *Case, length time.Duration) (run Run, err error) {
	before, beforeErr := c.server.cpu()
	if c.load.measured.next == nil {
		run, err = b.dnsperf(ctx, c.server, length)
	} else {
		run, err = b.run(c.server, c.load, length)
	}
	after, afterErr := c.server.cpu()
	if err := errors.Join(ctx.Err(), err, beforeErr, afterErr); err != nil {
		return run, fmt.Errorf("%s: %w", c.Name, err)
	}
	run.CPU = after - before
	return run, nil
}

func (b *bench) watchMemory(ctx context.Context, c *Case) (sizes []float64, _ error) {
	for {
		size, err := c.server.residentMiB()
		if sizes = append(sizes, size); err != nil || len(sizes) > 6 {
			return sizes, err
		}
		if _, err := b.measure(ctx, c, 5*time.Second); err != nil {
			return nil, err
		}
	}
}
