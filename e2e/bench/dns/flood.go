package dns

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

const (
	// SteadyRate is that of the real queries whose latency is measured, a second.
	SteadyRate = 5000
	// floodNames is how many plain names there are, and how many steered ones.
	floodNames = 500
	shortRun   = time.Second
)

var floodRates = []int{5000, 50_000}

// FloodOptions are paths, which may be empty.
type FloodOptions struct{ Released, GeoDB string }

// Case is one load and its runs.
type Case struct {
	Name string
	// Flood is set if the extra queries are for missing names.
	Flood bool
	Runs  []Run

	server server
	load   load
}

// Total joins the runs into one. A median of runs would hide what happens in only some, such as a garbage collection.
func (c *Case) Total() (all Run) {
	for _, r := range c.Runs {
		all.Latencies = append(all.Latencies, r.Latencies...)
		all.Lost, all.Extra = all.Lost+r.Lost, all.Extra+r.Extra
		all.CPU, all.Length = all.CPU+r.CPU, all.Length+r.Length
	}
	return all
}

// FloodResult has in each list first the case that the others compare with.
type FloodResult struct {
	// Steady and Saturated ask a signed zone, beside extra queries. Kinds saturates a server with one kind of query.
	Steady, Saturated, Kinds []*Case
	// ResidentMiB is the signing server's size before any flood, and after each 10 s of a minute of the strongest.
	ResidentMiB []float64
}

// MeasureFlood measures what missing names cost a signed zone's real answers, and what each kind of answer costs. The
// process must be isolated: see [sandbox.Isolate].
func MeasureFlood(ctx context.Context, opts FloodOptions, runs int) (r FloodResult, err error) {
	b := &bench{names: floodNames}
	defer b.stop()
	if err := b.setUp(ctx); err != nil {
		return r, err
	}
	if r.Kinds, err = b.startKinds(ctx, opts); err != nil {
		return r, err
	}
	// The servers answer without the API server, which would take its share of their CPU.
	b.cp.Stop()
	signed := r.Kinds[len(r.Kinds)-1]
	r.Steady, r.Saturated = besideExtras(signed, SteadyRate), besideExtras(signed, 0)
	// A warm-up has each real name signed, as on a server that has run for a while.
	if err := b.interleave(ctx, 1, r.Kinds); err != nil {
		return r, err
	}
	for _, c := range r.Kinds {
		c.Runs = nil
	}
	if r.ResidentMiB, err = b.watchMemory(ctx, r.Steady[len(r.Steady)-1]); err != nil {
		return r, err
	}
	return r, b.interleave(ctx, runs, slices.Concat(r.Steady, r.Saturated, r.Kinds))
}

// startKinds starts a server for each kind of answer. The last one signs.
func (b *bench) startKinds(ctx context.Context, opts FloodOptions) (cases []*Case, err error) {
	if err := b.populateSteered(ctx); err != nil {
		return nil, err
	}
	keygen := exec.CommandContext(ctx, b.spanlb, "dnssec", "keygen", "--zone", sandbox.Zone, "--out", b.file("keys"))
	if out, err := keygen.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("make a key: %w\n%s", err, out)
	}
	placing := []string{"--dns-client-ranges=0.0.0.0/1=42.36,-71.06", "--dns-client-ranges=128.0.0.0/1=53.27,-9.05"}
	if opts.GeoDB != "" {
		placing = []string{"--dns-geo-db", opts.GeoDB}
	}
	for i, kind := range []struct {
		name, program string
		queries       queries
		flags         []string
	}{
		{"plain, earlier release", opts.Released, inTurn(0, b.names, false), nil},
		{"plain", b.spanlb, inTurn(0, b.names, false), nil},
		{"steered", b.spanlb, fromSubnets(b.names, b.names), placing},
		{"signed", b.spanlb, inTurn(0, b.names, true), []string{"--dnssec-key-file", b.file("keys")}},
	} {
		if kind.program == "" {
			continue
		}
		s, err := b.startSpanlb(ctx, fmt.Sprint("127.0.53.", 2+i), kind.program, kind.flags...)
		if err != nil {
			return nil, err
		}
		cases = append(cases, &Case{Name: kind.name, server: s, load: load{measured: kind.queries}})
	}
	return cases, nil
}

// populateSteered adds as many names again, each with a balancer on three continents.
func (b *bench) populateSteered(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for n, at := range []string{"39.04,-77.49", "50.11,8.68", "35.68,139.69"} {
		for i := b.names; i < 2*b.names; i++ {
			steered := spec(i)
			steered.Region, steered.DNS.Nearest, steered.DNS.Coordinates = fmt.Sprint("region-", n), true, at
			group.Go(func() error { return b.create(ctx, i+n*b.names, steered) })
		}
	}
	return group.Wait()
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
func (b *bench) interleave(ctx context.Context, runs int, cases []*Case) error {
	for range runs {
		for _, c := range cases {
			run, err := b.run(ctx, c.server, c.load, shortRun)
			if err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
			c.Runs = append(c.Runs, run)
		}
	}
	return nil
}

func (b *bench) watchMemory(ctx context.Context, c *Case) (sizes []float64, _ error) {
	for {
		size, err := c.server.residentMiB()
		if sizes = append(sizes, size); err != nil || len(sizes) > 6 {
			return sizes, err
		}
		if _, err := b.run(ctx, c.server, c.load, 10*time.Second); err != nil {
			return nil, err
		}
	}
}
