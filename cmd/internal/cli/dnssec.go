package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spanlb/spanlb/dnsname"
)

func newDNSSECCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "dnssec", Short: "Make keys that sign the zone, and show their DS records",
		// Without these two, cobra answers a mistyped subcommand with the help and success.
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newKeygenCommand(), newDSCommand())
	return cmd
}

func newKeygenCommand() *cobra.Command {
	var zone, out string
	cmd := &cobra.Command{
		Use:   "keygen --zone ZONE --out FILE",
		Short: "Make a key",
		Long: `Write a new ECDSA P-256 key to a file that only you can read, and print its DS
record. Add that to the parent zone only when every replica signs with the key.`,
		Example: "  spanlb dnssec keygen --zone lb.example.com --out keys",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if out == "-" {
				return errors.New("--out: name a file; standard output gets the DS record")
			}
			key, err := dnsname.NewKey(zone)
			if err != nil {
				return err
			}
			if err := writeNew(out, key); errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and the zone may depend on its key: choose another file", out)
			} else if err != nil {
				return err
			}
			return printDS(cmd, out, zone)
		},
	}
	cmd.Flags().StringVar(&zone, "zone", "", "the name that is delegated to the server: its --dns-apex, or else --zone")
	cmd.Flags().StringVar(&out, "out", "", "the file to write, which must not exist")
	_, _ = cmd.MarkFlagRequired("zone"), cmd.MarkFlagRequired("out")
	return cmd
}

func writeNew(path string, secret []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(secret)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func newDSCommand() *cobra.Command {
	var zone, file string
	cmd := &cobra.Command{
		Use:     "ds FILE",
		Short:   "Print the DS record of each key in a file",
		Example: "  spanlb dnssec ds keys",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (file == "") == (len(args) == 0) {
				return errors.New("name one key file, as in `spanlb dnssec ds keys`")
			}
			return printDS(cmd, file+strings.Join(args, ""), zone)
		},
	}
	cmd.Flags().StringVar(&file, "dnssec-key-file", "", "the file, as the server is given it")
	cmd.Flags().StringVar(&zone, "zone", "", "fail unless the keys are for this zone")
	return cmd
}

func printDS(cmd *cobra.Command, file, zone string) error {
	records, err := dnsname.DS(file)
	if err != nil {
		return err
	}
	for _, record := range records {
		fields := strings.Fields(record)
		if zone != "" && !strings.EqualFold(fields[0], strings.TrimSuffix(zone, ".")+".") {
			return fmt.Errorf("%s is for %s and not for %s", file, fields[0], zone)
		}
		fmt.Fprintln(cmd.OutOrStdout(), strings.Join(fields, " "))
	}
	return nil
}
