package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func newHistoryCommand() *cobra.Command {
	var (
		flags reportFlags
		since string
	)
	cmd := &cobra.Command{
		Use:   "history [SERVICE]",
		Short: "Show what happened to each Service's regions, and why",
		Long: `Show when each region was created, published, unhealthy, drained and deleted,
with its addresses and the reason. A deleted Service's history is kept for
7 days, unless its namespace is deleted. SERVICE is NAME or NAMESPACE/NAME.`,
		Example: `  # What went wrong last night?
  spanlb history -A --since 12h

  # Which address did it have?
  spanlb history shop/web -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: flags.completeServices,
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := flags.service(args)
			if err != nil {
				return err
			}
			from, err := parseSince(since, time.Now())
			if err != nil {
				return err
			}
			// It needs none of the controller's flags, which a tenant may not read.
			commands, err := flags.commands(cmd, false)
			if err != nil {
				return err
			}
			if commands.Kubernetes, commands.Namespace, err = flags.connect(); err != nil {
				return err
			}
			return commands.History(cmd.Context(), service, from)
		},
	}
	flags.bind(cmd)
	flags.bindNamespace(cmd, "the namespace to look at; by default the context's")
	cmd.Flags().StringVar(&since, "since", "",
		"leave out what is older: a duration such as 90m or 2d, or a time such as 2027-01-31T22:00")
	return cmd
}

// parseSince reads a duration before now, or a time. One without an offset is in now's zone.
func parseSince(text string, now time.Time) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" {
		return time.Time{}, nil
	}
	if d, err := time.ParseDuration(text); err == nil && d > 0 {
		return now.Add(-d), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && days > 0 &&
		strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since %q: want a duration above zero, such as 90m, 12h or 2d, "+
		"or a time such as 2027-01-31T22:00", text)
}
