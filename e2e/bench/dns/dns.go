// Package dns measures spanlb's DNS server: beside NSD under dnsperf, and alone under a flood of missing names. It
// needs the programs nsd, dnsperf and taskset, and two CPUs: one for the servers and one for the client.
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
	"github.com/spanlb/spanlb/e2e/internal/process"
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
	serverCPU, clientCPU int
	cp                   *controlplane.ControlPlane
	servers              []*process.Process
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
	b := &bench{names: names}
	defer b.stop()
	if err := b.setUp(ctx); err != nil {
		return r, err
	}
	if _, err := b.start(ctx, nsdIP, "nsd", "-d", "-c", b.file("nsd.conf")); err != nil {
		return r, err
	}
	if _, err := b.startSpanlb(ctx, spanlbIP, b.spanlb, "--dns-rate-limit=0"); err != nil {
		return r, err
	}
	return b.compare(ctx, runs)
}

// setUp starts an API server that holds the names. Call stop even after an error.
func (b *bench) setUp(ctx context.Context) (err error) {
	if !netns.Isolated() {
		return errors.New("the servers need port 53 of a network namespace of their own")
	}
	if b.serverCPU, b.clientCPU, err = twoCPUs(); err != nil {
		return err
	}
	if b.spanlb, err = sandbox.BuildController(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "spanlb-bench-dns-"); err != nil {
		return err
	}
	if b.cp, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return err
	}
	return b.populate(ctx)
}

func (b *bench) stop() {
	for _, p := range b.servers {
		p.Kill()
	}
	if b.cp != nil {
		b.cp.Stop()
	}
	_ = os.RemoveAll(b.dir)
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
