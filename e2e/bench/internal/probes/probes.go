// Package probes measures how soon `spanlb dns` takes a dead region out of its answers, and what that costs.
package probes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// The server listens in the benchmark's own network namespace.
const dnsAddress, healthAddress = "127.0.53.9:53", "127.0.53.9:8081"

// Phase is the time from an event until its result, and what the server used meanwhile.
type Phase struct {
	Took time.Duration
	// CPU is that of the phase, and PeakMiB the most since the server's start.
	rig.Usage
	// Peak is the most probes in a second, and Sockets the most files that were open.
	Probes, Peak, Sockets int
}

// Result has the phases in the order in which they run.
type Result struct {
	Start, Steady          Phase
	Silent, Refusing, Back []Phase
	CutOff                 Phase
	// Wronged counts the verdicts against live addresses, until the network was cut off.
	Wronged int
}

// server is a started `spanlb dns`, as a rig.Controller that is only measured.
type server struct {
	rig.Controller
	process *process.Process
}

func (s server) Process() *process.Process { return s.process }

// Measure keeps its files in dir. The process must be isolated: see [sandbox.Isolate].
func Measure(ctx context.Context, dir string, runs int) (r Result, err error) {
	const firewall = "add table ip probes; add chain ip probes in { type filter hook input priority 0; }"
	if _, err := nft(ctx, firewall); err != nil {
		return r, err
	}
	defer func() { _, _ = nft(context.WithoutCancel(ctx), "delete table ip probes") }()
	listener, err := net.Listen("tcp4", ":"+strconv.Itoa(port))
	if err != nil {
		return r, err
	}
	defer listener.Close()
	go accept(listener)
	api := serveAPI()
	defer api.Close()
	s, err := start(dir, api.URL)
	if err != nil {
		return r, err
	}
	defer s.process.Kill()
	return s.measure(ctx, runs)
}

func nft(ctx context.Context, commands string) (string, error) {
	return netns.Root().Run(ctx, "nft", commands)
}

func start(dir, api string) (s server, err error) {
	spanlb, err := sandbox.BuildController()
	if err != nil {
		return s, err
	}
	config := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(config, fmt.Appendf(nil, kubeconfig, api), 0o600); err != nil {
		return s, err
	}
	s.process, err = process.Start(process.Spec{Log: filepath.Join(dir, "spanlb.log"), Argv: []string{
		spanlb, "dns", "--kubeconfig", config, "--zone", sandbox.Zone, "--cluster-id", sandbox.ClusterID,
		"--control-plane-region", sandbox.ControlPlaneRegion, "--dns-listen", dnsAddress,
		"--health-listen", healthAddress, "--dns-probe-ranges", allRegions,
	}})
	return s, err
}

func (s server) measure(ctx context.Context, runs int) (r Result, err error) {
	// step replaces the firewall's rule, and waits until the result is there. It does nothing after an error.
	step := func(rule string, await func(context.Context) error) (p Phase) {
		if err == nil {
			p, err = s.phase(ctx, rule, await)
		}
		return p
	}
	r.Start = step("", s.ready)
	r.Steady = step("", func(ctx context.Context) error { return wait.Sleep(ctx, 5*time.Second) })
	for range runs {
		r.Silent = append(r.Silent, step(firstRegion+" drop", s.answers(1)))
		r.Back = append(r.Back, step("", s.answers(0)))
		r.Refusing = append(r.Refusing, step(firstRegion+" reject with tcp reset", s.answers(1)))
		r.Back = append(r.Back, step("", s.answers(0)))
	}
	verdicts := s.failures()
	r.Wronged = verdicts - 2*runs*services
	r.CutOff = step(allRegions+" drop", func(ctx context.Context) error {
		return wait.Poll{Every: 250 * time.Millisecond}.For(ctx, func() error {
			return wait.That(s.failures() >= verdicts+Addresses, "not every address has failed")
		})
	})
	// With nothing alive, every region is answered.
	step(allRegions+" drop", s.answers(0))
	return r, err
}

func (s server) ready(ctx context.Context) error {
	return s.process.Await(ctx, func(ctx context.Context) error {
		_, err := sandbox.Fetch(ctx, "http://"+healthAddress+"/readyz")
		return err
	})
}

// answers waits until each name has had the addresses of exactly the regions from first on.
func (s server) answers(first int) func(context.Context) error {
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(50)
		for service := range services {
			var want []string
			for region := first; region < Regions; region++ {
				want = append(want, address(region, service))
			}
			group.Go(func() error {
				return s.process.Await(ctx, func(ctx context.Context) error {
					got, err := sandbox.LookupA(ctx, dnsAddress, hostname(service))
					return errors.Join(err,
						wait.That(slices.Equal(got, want), "%s has %v, want %v", hostname(service), got, want))
				})
			})
		}
		return group.Wait()
	}
}

// failures counts how often the server has found an address dead.
func (s server) failures() int {
	log, _ := os.ReadFile(s.process.LogFile())
	return bytes.Count(log, []byte("Address fails its probes"))
}

func (s server) phase(ctx context.Context, rule string, await func(context.Context) error) (p Phase, _ error) {
	commands := "flush chain ip probes in"
	if rule != "" {
		commands += fmt.Sprintf("; add rule ip probes in tcp dport %d ip daddr %s", port, rule)
	}
	before, err := rig.UsageOf(s)
	if err != nil {
		return p, err
	}
	began := time.Now()
	if _, err := nft(ctx, commands); err != nil {
		return p, err
	}
	awaiting, done := context.WithCancel(ctx)
	sampled := make(chan error)
	go func() { sampled <- s.sample(awaiting, &p) }()
	err = await(ctx)
	took := time.Since(began)
	done()
	if err := errors.Join(err, <-sampled); err != nil {
		return p, err
	}
	p.Usage, err = rig.UsageOf(s)
	p.Took, p.CPU = took, p.CPU-before.CPU
	return p, err
}

// sample fills in the counts until ctx ends. The kernel counts the probes, as the connections that were attempted.
func (s server) sample(ctx context.Context, p *Phase) error {
	const perSecond = 5
	var times []time.Time
	var counts []int
	for live := true; ; live = wait.Sleep(ctx, time.Second/perSecond) == nil {
		// The time is taken on both sides, so that a delay here cannot make a rate seem higher.
		times = append(times, time.Now())
		count, err := connectionsAttempted()
		if err != nil {
			return err
		}
		counts = append(counts, count)
		if i := len(counts) - 1 - perSecond; i >= 0 {
			p.Peak = max(p.Peak, int(float64(count-counts[i])/max(time.Since(times[i]).Seconds(), 1)))
		}
		files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.process.PID()))
		if p.Probes, p.Sockets = count-counts[0], max(p.Sockets, len(files)); err != nil || !live {
			return err
		}
	}
}

func connectionsAttempted() (int, error) {
	snmp, err := os.ReadFile("/proc/net/snmp")
	if err != nil {
		return 0, err
	}
	// A line of names is followed by one of values.
	lines := strings.Split(string(snmp), "\nTcp:")
	if len(lines) < 3 || !strings.Contains(lines[1], "ActiveOpens") {
		return 0, errors.New("/proc/net/snmp does not count TCP connections")
	}
	return strconv.Atoi(strings.Fields(lines[2])[slices.Index(strings.Fields(lines[1]), "ActiveOpens")])
}
