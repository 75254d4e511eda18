// Command bench measures spanlb on the sandbox and prints a Markdown table.
// docs/performance.md has the method and the latest figures.
//
// It runs in a network namespace with no way out. A missed target shows in the
// table; the exit status is non-zero only if a case could not be measured.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/e2e/bench/internal/dns"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// bench holds the flags.
type bench struct {
	peer, dir    string
	runs         int
	idle, churn  time.Duration
	timeout      time.Duration
	scale        int
	scaleNodes   int
	scaleRegions string
	profile      bool
	dnsOptions   dns.Options
}

func main() {
	log.SetFlags(log.Ltime)
	ctrllog.SetLogger(logr.Discard())
	var b bench
	cases := flag.String("cases", strings.Join(caseNames(), ","), "the cases to run")
	flag.StringVar(&b.peer, "peer", "",
		"the path of Hetzner's cloud controller manager, to run the case basics with it too")
	flag.IntVar(&b.runs, "runs", 3, "runs of the short cases; the median time and the highest count are shown")
	flag.DurationVar(&b.idle, "idle", 5*time.Minute, "how long the case idle counts; the result is scaled to an hour")
	flag.DurationVar(&b.churn, "churn", time.Minute, "how long the case scale moves Pods")
	flag.IntVar(&b.scale, "scale", 4000, "Services in the case scale, each with a balancer in every region")
	flag.IntVar(&b.scaleNodes, "scale-nodes", 0, "nodes in the case scale; by default five for every four Services")
	flag.StringVar(&b.scaleRegions, "scale-regions",
		"hetzner/nbg1,linode/us-ord,aws/eu-west-1,gcp/europe-west1,azure/westeurope",
		"the regions of the case scale; one of Azure stands for as many as its limits call for")
	flag.IntVar(&b.dnsOptions.Names, "names", 10_000, "names in the case dns")
	flag.StringVar(&b.dnsOptions.Released, "released", "", "an earlier spanlb, for the cases dns and nlb")
	flag.StringVar(&b.dnsOptions.GeoDB, "geo-db", "", "a database to steer by in the case dns, in place of ranges")
	flag.DurationVar(&b.timeout, "timeout", 20*time.Minute,
		"the limit for each case, besides -idle; the case scale gets a second more for each Service")
	flag.StringVar(&b.dir, "dir", "", "a folder in which to keep the logs")
	flag.BoolVar(&b.profile, "profile", false, "write spanlb's CPU and heap profiles in the case scale to -dir")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx, strings.Split(*cases, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, names []string) error {
	if err := errors.Join(b.check(), checkNames(names)); err != nil {
		return err
	}
	if err := sandbox.Isolate(ctx); err != nil {
		return err
	}
	// A missing program should not show only after the other cases.
	if slices.Contains(names, "dns") {
		if err := dns.Check(); err != nil {
			return fmt.Errorf("%w, or leave dns out of -cases", err)
		}
	}
	remove, err := sandbox.PrepareBuild()
	if err != nil {
		return err
	}
	defer remove()
	// The compiler must not compete with a measurement.
	if _, err := sandbox.BuildController(); err != nil {
		return err
	}
	rows, err := b.runCases(ctx, names)
	printTable(os.Stdout, rows, b.peer != "")
	return err
}

func (b *bench) check() (err error) {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: pick cases with -cases", flag.Arg(0))
	case b.runs < 1 || b.dnsOptions.Names < 1 || b.idle < time.Minute || b.churn < time.Second:
		return errors.New("-runs and -names must be at least 1, -idle at least 1m and -churn at least 1s")
	case b.scale < 100 || b.scale > 4000:
		return errors.New("-scale must be from 100 to 4000")
	case b.profile && b.dir == "":
		return errors.New("-profile needs -dir")
	}
	if b.peer != "" {
		if b.peer, err = exec.LookPath(b.peer); err != nil {
			return fmt.Errorf("-peer: %w", err)
		}
	}
	_, err = parseRegions(b.scaleRegions)
	return err
}
