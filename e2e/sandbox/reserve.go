package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanlb/spanlb/e2e/internal/demo"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

func newReserveCommand() *cobra.Command {
	var r sandbox.Reservation
	cmd := &cobra.Command{
		Use:   "reserve PROVIDER/REGION [NAME]",
		Short: "Reserve an address in a cloud of a running sandbox",
		Long: `Make a Primary IP at Hetzner, a reserved IP at Linode, an Elastic IP at AWS, a
static address at GCP or a public IP at Azure, and show how a Service uses it.
Read the sandbox's env file into the shell first.`,
		Example: "  . /tmp/sandbox/env && spanlb-sandbox reserve hetzner/nbg1 web-ipv4",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 || !strings.Contains(args[0], "/") {
				return errors.New("want PROVIDER/REGION, such as hetzner/nbg1, and at most a name after it")
			}
			r.Provider, r.Region, _ = strings.Cut(strings.ToLower(args[0]), "/")
			if r.Name = strings.Join(args[1:], ""); strings.ContainsAny(r.Name, `,="\ `) {
				return fmt.Errorf("an annotation could not list %q: choose a name such as web-ipv4", r.Name)
			}
			if err := reserve(cmd.Context(), os.Getenv("SPANLB_SIM"), &r); err != nil {
				return err
			}
			printUse(cmd.OutOrStdout(), r)
			return nil
		},
	}
	cmd.Flags().BoolVar(&r.IPv6, "ipv6", false, "make an IPv6 address, at Hetzner, GCP or Azure")
	return cmd
}

func reserve(ctx context.Context, simURL string, r *sandbox.Reservation) error {
	const advice = "start one with `spanlb-sandbox up --dir DIR`, then run `. DIR/env`"
	if at, err := netip.ParseAddrPort(strings.TrimPrefix(simURL, "http://")); err != nil || !at.Addr().IsLoopback() {
		return errors.New("SPANLB_SIM names no sandbox on this machine: " + advice)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, simURL+"/addresses", bytes.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("no sandbox answers at %s: %s (%w)", simURL, advice, err)
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusCreated {
		refusal, err := io.ReadAll(reply.Body)
		return cmp.Or(err, errors.New(string(bytes.TrimSpace(refusal))))
	}
	return json.NewDecoder(reply.Body).Decode(r)
}

// printUse prints lines that can be pasted as they are.
func printUse(out io.Writer, r sandbox.Reservation) {
	entry := r.Provider + "=" + cmp.Or(r.Name, r.Address.String())
	annotations := fmt.Sprintf(`{"metadata": {"annotations": {"spanlb.dev/addresses": %q}}}`, entry)
	fmt.Fprintf(out, `Made the %s %s in %s/%s.

A balancer gets its address when it is created. So either list it on a new Service:

  kubectl expose deployment/%[5]s --name=reserved --type=LoadBalancer --port=%[6]d --overrides=%[7]s

or let spanlb replace the balancer that a Service has in that region:

  kubectl annotate --overwrite service/%[5]s spanlb.dev/allow-replace=true %[8]s
`, r.Kind, r.Address, r.Provider, r.Region, demo.Name, demo.Port, sandbox.Quote(annotations),
		sandbox.Quote("spanlb.dev/addresses="+entry))
}
