// Package cli is the spanlb command: flags and wiring.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the linker in release builds.
var version string

// Main runs the command line and returns its exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root := newRootCommand()
	// When installed as kubectl-spanlb, the program runs as the plugin "kubectl spanlb".
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl spanlb"}
	}
	root.SetArgs(args)
	root.SetOut(printable{os.Stdout})
	root.SetErr(printable{os.Stderr})
	if err := root.ExecuteContext(ctx); err != nil {
		root.PrintErrln("spanlb:", err)
		return 1
	}
	return 0
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "spanlb",
		Short: "One LoadBalancer Service, a balancer in every cloud and region, one DNS name",
		Example: `  spanlb plan -f app/   # what it would make, and the price
  spanlb status web     # why a Service is pending
  spanlb history web    # what happened to it
  spanlb ui             # the whole fleet, in a browser
  spanlb doctor         # credentials, nodes, DNS and other controllers
  spanlb gc             # balancers that no Service has`,
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(newRunCommand(), newPlanCommand(), newStatusCommand(), newDoctorCommand(), newGCCommand(),
		newDrainCommand(), newUndrainCommand(), newHoldCommand(), newReferenceCommand(), newDNSCommand(),
		newExplainCommand(), newDNSSECCommand(), newHistoryCommand(), newUICommand())
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
