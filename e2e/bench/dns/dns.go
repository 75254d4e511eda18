// Package dns measures spanlb's DNS server beside NSD, under dnsperf. It needs
// the programs nsd, dnsperf and taskset, and two CPUs: one for the servers and
// one for the client.
package dns

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

const (
	// ChangeRate is the most records that change in a second.
	ChangeRate = 20
	runLength  = 4 * time.Second
)

// Series is one server's runs.
type Series struct {
	// Rates are in queries a second.
	Rates []float64
	// Lost and Changes are summed over the runs.
	Lost, Changes int
}

// Result has spanlb twice: at rest, and while records change.
type Result struct{ NSD, Spanlb, Changing Series }

type bench struct {
	names  int
	spanlb string

	dir                  string
	serverCPU, clientCPU string
	cp                   *controlplane.ControlPlane
}

// Check says what Measure would lack.
func Check() error {
	for program, pkg := range map[string]string{"nsd": "nsd", "dnsperf": "dnsperf", "taskset": "util-linux"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not on PATH: install the package %s", program, pkg)
		}
	}
	_, _, err := twoCPUs()
	return err
}

// Measure serves that many names, with 3 A records each. The process must be
// isolated: see [sandbox.Isolate].
func Measure(ctx context.Context, names, runs int) (r Result, err error) {
	if !netns.Isolated() {
		return r, errors.New("the servers need port 53 of a network namespace of their own")
	}
	b := &bench{names: names}
	if b.serverCPU, b.clientCPU, err = twoCPUs(); err != nil {
		return r, err
	}
	if b.spanlb, err = sandbox.BuildController(); err != nil {
		return r, err
	}
	if b.dir, err = os.MkdirTemp("", "spanlb-bench-dns-"); err != nil {
		return r, err
	}
	defer os.RemoveAll(b.dir)
	if b.cp, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return r, err
	}
	defer b.cp.Stop()
	if err := b.populate(ctx); err != nil {
		return r, err
	}
	stop, err := b.startServers(ctx)
	defer stop()
	if err != nil {
		return r, err
	}
	return b.compare(ctx, runs)
}

// compare interleaves the cases, so that other load on the machine affects them all alike.
func (b *bench) compare(ctx context.Context, runs int) (r Result, err error) {
	cases := []struct {
		name    string
		series  *Series
		measure func() (result, error)
	}{
		{"NSD", &r.NSD, func() (result, error) { return b.dnsperf(ctx, nsdIP) }},
		{"spanlb", &r.Spanlb, func() (result, error) { return b.dnsperf(ctx, spanlbIP) }},
		{"spanlb while records change", &r.Changing, func() (result, error) { return b.underChurn(ctx) }},
	}
	for range runs {
		for _, c := range cases {
			run, err := c.measure()
			if err != nil {
				return r, fmt.Errorf("%s: %w", c.name, err)
			}
			c.series.Rates = append(c.series.Rates, run.rate)
			c.series.Lost += run.lost
			c.series.Changes += run.changes
		}
	}
	return r, nil
}
