// Package dns measures spanlb's DNS server beside gdnsd, NSD and Knot, and under a flood of missing names. It needs
// those programs, dnsperf and taskset, and two CPUs: one for the servers and one for the client.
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

// Options are a measurement's settings.
type Options struct {
	// Names is how many plain names are served, with 3 A records each.
	Names int
	// Released is an earlier spanlb, and GeoDB a city database. Both are paths, and may be empty.
	Released, GeoDB string
}

type bench struct {
	Options
	spanlb string

	dir                  string
	serverCPU, clientCPU int
	cp                   *controlplane.ControlPlane
	servers              []*process.Process
}

// Check says what Measure would lack.
func Check() error {
	for program, pkg := range map[string]string{
		"gdnsd": "gdnsd", "nsd": "nsd", "knotd": "knot", "dnsperf": "dnsperf", "taskset": "util-linux",
	} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not on PATH: install the package %s", program, pkg)
		}
	}
	_, _, err := twoCPUs()
	return err
}

// Measure gives each case that many runs. The process must be isolated: see [sandbox.Isolate].
func Measure(ctx context.Context, opts Options, runs int) (r Result, err error) {
	b := &bench{Options: opts}
	defer b.stop()
	if err := b.setUp(ctx); err != nil {
		return r, err
	}
	if r, err = b.startCases(ctx); err != nil {
		return r, err
	}
	if r.Changing, r.Changes, err = b.underChurn(ctx, r.Plain[0].server); err != nil {
		return r, fmt.Errorf("while records change: %w", err)
	}
	// The servers answer without the API server, which would take its share of their CPU.
	b.cp.Stop()
	// A warm-up has each name signed and most places read, as on a server that has run for a while.
	for _, c := range []*Case{r.Signed[0], r.Steered[0]} {
		if _, err := b.measure(ctx, c, 3*time.Second); err != nil {
			return r, err
		}
	}
	if r.ResidentMiB, err = b.watchMemory(ctx, r.Steady[len(r.Steady)-1]); err != nil {
		return r, err
	}
	return r, b.interleave(ctx, runs,
		r.Plain, r.Signed, r.Steered, r.TwoCores, r.Dnsperf, r.Busy, r.Steady, r.Saturated)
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
	var queries []byte
	for i := range b.Names {
		queries = fmt.Appendf(queries, "%s A\n", hostname(i))
	}
	return errors.Join(os.WriteFile(b.file("queries"), queries, 0o600), b.populate(ctx))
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
