package cli

import (
	"fmt"
	"net/netip"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spanlb/spanlb/dnsname"
)

func newExplainCommand() *cobra.Command {
	var (
		flags  reportFlags
		dns    dnsFlags
		client string
	)
	cmd := &cobra.Command{
		Use:   "explain SERVICE",
		Short: "Show what a Service's name answers, and why",
		Long: `Show the answers of a Service's stable name, each region's share of the clients,
and why each other region is left out. It runs the DNS server's own code, and
probes the addresses from this machine. SERVICE is NAME or NAMESPACE/NAME.`,
		Example: `  spanlb explain shop/web

  # Where does this client go?
  spanlb explain shop/web --client 198.51.100.7 --dns-geo-db city.mmdb`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: flags.completeServices,
		RunE: func(cmd *cobra.Command, args []string) error {
			var from netip.Prefix
			service, err := flags.service(args)
			if err != nil {
				return err
			}
			if client != "" {
				if from, err = parseDNSRange(client); err != nil {
					return fmt.Errorf("--client: %w", err)
				}
			}
			commands, err := flags.commands(cmd, true)
			if err != nil {
				return err
			}
			if _, err := os.Stat(dns.direct.GeoDB); err != nil && !cmd.Flags().Changed("dns-geo-db") {
				dns.direct.GeoDB = "" // The controller's file is on another machine.
			}
			names, err := dns.config(dnsname.Zone{}, "")
			if err != nil {
				return err
			}
			return commands.Explain(cmd.Context(), service, names, from.Addr())
		},
	}
	flags.bind(cmd)
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	dns.bindExplained(shared)
	flags.recorded.AddFlagSet(shared)
	cmd.Flags().AddFlagSet(shared)
	cmd.Flags().StringVarP(&flags.namespace, "namespace", "n", "", "the Service's namespace; by default the context's")
	complete(cmd, "namespace", flags.completeNamespaces)
	cmd.Flags().StringVar(&client, "client", "", "the address of a client, or of its resolver if that sends no subnet")
	return cmd
}
