package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanlb/spanlb/e2e/internal/demo"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// restartDelay keeps a controller that fails at once from spinning.
const restartDelay = time.Second

// session is one run of up or demo.
type session struct {
	options sandbox.Options
	// prepare runs once the sandbox is up, before the env file is written.
	prepare func(context.Context, *sandbox.Sandbox) error
	empty   bool
	exit    bool
}

func newUpCommand() *cobra.Command {
	var s session
	cmd := &cobra.Command{
		Use:   "up [flags] [-- arguments for spanlb run]",
		Short: "Run a sandbox until interrupted",
		Long: `Run etcd, the Kubernetes control plane, simulators of Hetzner, Linode, AWS, GCP
and Azure, and spanlb, until interrupted. When all is ready, DIR/env holds the
lines that point a shell at it.`,
		Example: "  spanlb-sandbox up --dir /tmp/sandbox -- --linger 30s\n" +
			"  . /tmp/sandbox/env && kubectl get regionalbalancers",
		Args: onlyAfterDash,
		RunE: func(cmd *cobra.Command, args []string) error {
			if s.options.NoController && len(args) > 0 {
				return fmt.Errorf("%q would go to spanlb, which --no-controller leaves out", args)
			}
			s.prepare = func(ctx context.Context, box *sandbox.Sandbox) error {
				if s.empty {
					return nil
				}
				return box.Apply(ctx, demo.Example)
			}
			return s.run(cmd, args)
		},
	}
	s.bind(cmd)
	cmd.Flags().BoolVar(&s.empty, "empty", false, "start with the accounts, but no nodes or workloads")
	cmd.Flags().BoolVar(&s.options.NoController, "no-controller", false,
		"leave spanlb out, so that any controller can be run against the sandbox")
	return cmd
}

func newDemoCommand() *cobra.Command {
	var s session
	cmd := &cobra.Command{
		Use:   "demo [flags] [-- arguments for spanlb run]",
		Short: "Show one Service getting balancers in five clouds, and its name following the Pods",
		Args:  onlyAfterDash,
		RunE: func(cmd *cobra.Command, args []string) error {
			s.prepare = func(ctx context.Context, box *sandbox.Sandbox) error {
				return runDemo(ctx, box, cmd.OutOrStdout())
			}
			return s.run(cmd, args)
		},
	}
	s.bind(cmd)
	cmd.Flags().BoolVar(&s.exit, "exit", false, "exit after the tour instead of staying up")
	return cmd
}

func onlyAfterDash(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		return fmt.Errorf("unexpected argument %q: arguments for spanlb run go after --", args[0])
	}
	return nil
}

func (s *session) bind(cmd *cobra.Command) {
	flags, o := cmd.Flags(), &s.options
	flags.StringVar(&o.Dir, "dir", "",
		"the folder for the env file, the kubeconfig and the logs (default a temporary one)")
	flags.BoolVar(&o.Netns, "netns", false, "run in network namespaces, with the real kube-proxy on every node")
	flags.Float64Var(&o.Sim.TimeScale, "time-scale", sandbox.DefaultTimeScale,
		"multiplies the clouds' own delays; 1 is real time")
	flags.DurationVar(&o.Sim.Latency, "latency", 0, "added to every request to a cloud's API")
}

func (s *session) run(cmd *cobra.Command, controllerArgs []string) error {
	if err := s.complete(cmd, controllerArgs); err != nil {
		return err
	}
	if s.options.Netns {
		if err := sandbox.Isolate(cmd.Context()); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err := s.runUntil(ctx, cmd.OutOrStdout())
	// An interrupt is the usual way to end, but a tour that was cut short has not passed.
	if ctx.Err() != nil && !s.exit {
		return nil
	}
	return err
}

func (s *session) complete(cmd *cobra.Command, controllerArgs []string) error {
	o := &s.options
	if !(o.Sim.TimeScale >= 0.001 && o.Sim.TimeScale <= 1000) {
		return fmt.Errorf("--time-scale %v: want 0.001 to 1000", o.Sim.TimeScale)
	}
	if o.Sim.Latency < 0 {
		return fmt.Errorf("--latency %v: cannot be negative", o.Sim.Latency)
	}
	if !s.empty {
		o.Nodes = demo.Nodes()
	}
	self, err := os.Executable()
	o.Command, o.Progress = []string{self, controllerSubcommand}, cmd.ErrOrStderr()
	o.Args = append([]string{"--readiness-gates=true"}, controllerArgs...)
	o.Clouds.HetznerNetwork = "sandbox"
	return err
}

func (s *session) runUntil(ctx context.Context, out io.Writer) error {
	box, err := sandbox.Start(ctx, s.options)
	if err != nil {
		return err
	}
	defer box.Stop()
	if err := s.prepare(ctx, box); err != nil || s.exit {
		return err
	}
	if err := box.WriteEnv(ctx); err != nil {
		return err
	}
	s.printHints(out, box)
	return s.supervise(ctx, box)
}

// supervise restarts the controller as a kubelet would, so that it can be
// killed to see what happens.
func (s *session) supervise(ctx context.Context, box *sandbox.Sandbox) error {
	for {
		var ended <-chan struct{}
		controller := box.Controller.Process()
		if controller != nil {
			ended = controller.Done()
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-box.Failed():
			return err
		case <-ended:
		}
		fmt.Fprintf(s.options.Progress, "spanlb has ended; starting it again. Its log is %s\n", controller.LogFile())
		time.Sleep(restartDelay)
		if err := box.Controller.Start(ctx); err != nil {
			fmt.Fprintln(s.options.Progress, err)
		}
	}
}
