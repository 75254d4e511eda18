package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/spanlb/spanlb/orchestrator"
)

func newGCCommand() *cobra.Command {
	var (
		flags   reportFlags
		gone    goneFlags
		options orchestrator.GCOptions
	)
	cmd := &cobra.Command{
		Use:   "gc [SERVICE]",
		Short: "List balancers that no Service has, and delete them if asked",
		Long: `List this cluster's balancers that no Service has, with their price. It looks
in every namespace unless one is named, and reads the accounts' Secrets.

It deletes only with --delete, after asking, and looks at the cloud and the
cluster again just before each delete. It never deletes another install's.

With --no-cluster it cleans up after a cluster that no longer exists, in one
account at a time, and needs no API server. It cannot know whether the cluster
is really gone. The credentials come from HCLOUD_TOKEN, LINODE_TOKEN, the AWS
SDK's default chain, the key file in GOOGLE_APPLICATION_CREDENTIALS, or
AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.`,
		Example: `  # What is being paid for and not used?
  spanlb gc

  # Delete the orphans, after a question
  spanlb gc --delete

  # Delete what one Service had preserved, from a script
  spanlb gc shop/web --include-preserved --delete --yes

  # What has a deleted cluster left at Hetzner? HCLOUD_TOKEN has the token.
  spanlb gc --no-cluster --cluster-id prod --provider hetzner`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Confirmed && !options.Delete {
				return errors.New("--yes answers the question of --delete; give both or neither")
			}
			if options.Service, err = flags.service(args); err != nil {
				return err
			}
			if cmd.Flags().Changed("namespace") && flags.namespace == "" {
				// An unset variable in a script must not widen a delete.
				return errors.New("--namespace is empty; name one, or leave the flag out for all")
			}
			if options.Gone, err = gone.cluster(cmd); err != nil {
				return err
			}
			commands, err := flags.commands(cmd, options.Gone == nil)
			if err != nil {
				return err
			}
			// Default to all namespaces, because an orphan's namespace has often been deleted too.
			commands.AllNamespaces = flags.allNamespaces || flags.namespace == "" && options.Service == ""
			return commands.GC(cmd.Context(), options)
		},
	}
	flags.bind(cmd)
	gone.bind(cmd)
	flags.bindNamespace(cmd, "only this namespace's balancers")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	cmd.Flags().BoolVar(&options.Delete, "delete", false, "delete the orphans, after a question")
	cmd.Flags().BoolVarP(&options.Confirmed, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&options.IncludePreserved, "include-preserved", false,
		"count preserved balancers among the orphans")
	return cmd
}
