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

// ChangeRate is the most records that change in a second.
const ChangeRate = 20

// report matches only if NOERROR is the sole response code.
var report = regexp.MustCompile(`(?s)Queries lost:\s+(\d+).*Response codes:\s+NOERROR (\d+) \(100.00%\)\n`)

func (b *bench) dnsperf(ctx context.Context, s server, length time.Duration) (Run, error) {
	out, err := exec.CommandContext(ctx, "taskset", "-c", strconv.Itoa(b.clientCPU),
		"dnsperf", "-s", s.ip, "-d", b.file("queries"), "-c", "4", "-l", fmt.Sprint(length.Seconds())).CombinedOutput()
	match := report.FindStringSubmatch(string(out))
	if err != nil || match == nil {
		return Run{}, errors.Join(err, fmt.Errorf("dnsperf did not get NOERROR throughout:\n%s", out))
	}
	r := Run{Length: length}
	_, err = fmt.Sscan(match[1]+" "+match[2], &r.Lost, &r.Answers)
	return r, err
}

// underChurn measures spanlb while addresses change through the API server,
// which takes its share of the same CPUs.
func (b *bench) underChurn(ctx context.Context, s server) (r Run, changes int, err error) {
	var (
		group errgroup.Group
		done  = make(chan struct{})
		last  int
		ips   [3]string
	)
	group.Go(func() error {
		for tick := time.Tick(time.Second / ChangeRate); ; {
			last, ips = rand.IntN(b.Names), addresses(rand.Int())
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
	r, err = b.dnsperf(ctx, s, 10*time.Second)
	close(done)
	if err := errors.Join(err, group.Wait()); err != nil {
		return r, 0, err
	}
	// The changes count only if the server followed them.
	return r, changes, wait.For(ctx, func() error { return serves(ctx, s.ip, last, ips[0]) })
}
