package dns

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/wait"
)

type result struct {
	rate          float64
	lost, changes int
}

// report matches only if NOERROR is the sole response code.
var report = regexp.MustCompile(
	`(?s)Queries lost:\s+(\d+).*Response codes:\s+NOERROR \d+ \(100.00%\)\n.*Queries per second:\s+([\d.]+)`)

func (b *bench) dnsperf(ctx context.Context, server string) (r result, err error) {
	out, err := exec.CommandContext(ctx, "taskset", "-c", strconv.Itoa(b.clientCPU),
		"dnsperf", "-s", server, "-d", b.file("queries"), "-c", "4", "-l",
		fmt.Sprint(runLength.Seconds())).CombinedOutput()
	match := report.FindStringSubmatch(string(out))
	if err != nil || match == nil {
		return r, errors.Join(err, fmt.Errorf("dnsperf did not get NOERROR throughout:\n%s", out))
	}
	if r.lost, err = strconv.Atoi(match[1]); err != nil {
		return r, err
	}
	r.rate, err = strconv.ParseFloat(match[2], 64)
	return r, err
}

// underChurn measures spanlb while addresses change through the API server,
// which takes its share of the same CPUs.
func (b *bench) underChurn(ctx context.Context) (r result, err error) {
	var (
		group         errgroup.Group
		done          = make(chan struct{})
		changes, last int
		ips           [3]string
	)
	group.Go(func() error {
		for tick := time.Tick(time.Second / ChangeRate); ; {
			last, ips = rand.IntN(b.names), addresses(rand.Int())
			if err := b.publish(ctx, last, ips); err != nil {
				return err
			}
			changes++
			select {
			case <-done:
				return nil
			case <-tick:
			}
		}
	})
	r, err = b.dnsperf(ctx, spanlbIP)
	close(done)
	if err := errors.Join(err, group.Wait()); err != nil {
		return r, err
	}
	r.changes = changes
	// The changes count only if the server followed them.
	return r, wait.For(ctx, func() error { return serves(ctx, spanlbIP, last, ips[0]) })
}
