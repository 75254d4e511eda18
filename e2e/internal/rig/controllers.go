package rig

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// Controller is the program that is measured. It can be started again after Stop.
type Controller interface {
	// Start takes further arguments for this run.
	Start(ctx context.Context, args ...string) error
	Stop()
	Process() *process.Process
}

// Spanlb prepares spanlb with its default settings, but for args.
func (r *Rig) Spanlb(ctx context.Context, args ...string) (Controller, error) {
	timers, err := defaultTimers(ctx)
	if err != nil {
		return nil, err
	}
	return r.NewController(slices.Concat(timers, []string{"--kubeconfig=" + r.kubeconfig}, args)...)
}

// defaultTimers returns flags that replace the sandbox's short timers with the defaults in the
// binary's --help.
func defaultTimers(ctx context.Context) ([]string, error) {
	binary, err := sandbox.BuildController()
	if err != nil {
		return nil, err
	}
	help, err := exec.CommandContext(ctx, binary, "run", "--help").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s run --help: %w\n%s", binary, err, help)
	}
	var args []string
	for _, flag := range []string{"--dns-ttl", "--linger", "--drain-margin"} {
		match := regexp.MustCompile(flag + ` duration [^\n]*\(default (\w+)\)`).FindSubmatch(help)
		if match == nil {
			return nil, fmt.Errorf("%s run --help shows no default for %s", binary, flag)
		}
		args = append(args, flag+"="+string(match[1]))
	}
	return args, nil
}

// peer is a program with the command line of Hetzner's cloud controller manager.
type peer struct {
	spec    process.Spec
	process *process.Process
}

// Peer prepares Hetzner's cloud controller manager, with only its service
// controller, to make balancers in the first region. The caller stops it.
func (r *Rig) Peer(binary string, args ...string) (Controller, error) {
	if !netns.Isolated() {
		return nil, errors.New(
			"another controller runs only in a network namespace with no way out: call sandbox.Isolate first")
	}
	return &peer{spec: process.Spec{
		Argv: append([]string{
			binary, "--kubeconfig=" + r.kubeconfig, "--cloud-provider=hcloud", "--allow-untagged-cloud",
			"--leader-elect=false",
			"--controllers=service-lb-controller", "--configure-cloud-routes=false", "--secure-port=0",
			"--webhook-secure-port=0",
		}, args...),
		// Nothing is inherited: with HCLOUD_NETWORK it would call the metadata address.
		Env: []string{
			"HCLOUD_ENDPOINT=" + r.HetznerURL, "HCLOUD_TOKEN=" + sandbox.HetznerToken,
			"HCLOUD_LOAD_BALANCERS_LOCATION=" + r.opts.Regions[0].Name, "HCLOUD_METRICS_ENABLED=false",
		},
		Log: filepath.Join(r.Dir, "peer.log"),
	}}, nil
}

func (p *peer) Start(_ context.Context, args ...string) (err error) {
	spec := p.spec
	spec.Argv = slices.Concat(spec.Argv, args)
	p.process, err = process.Start(spec)
	return err
}

func (p *peer) Stop() {
	if p.process != nil {
		p.process.Stop(10 * time.Second)
	}
}

func (p *peer) Process() *process.Process { return p.process }
