package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
)

func newUICommand() *cobra.Command {
	var (
		flags  reportFlags
		listen string
		hosts  []string
	)
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Show the fleet, its history and its cost in a browser",
		Long: `Serve a read-only web page of the Services, regions, history and cost. It reads
the cluster with your kubeconfig and your rights, and has no login of its own.`,
		Example: `  spanlb ui

  # One namespace, on a free port
  spanlb ui -n shop --listen 127.0.0.1:0`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host, _, err := net.SplitHostPort(listen)
			if err != nil {
				return fmt.Errorf("--listen %q: want HOST:PORT, such as 127.0.0.1:8088", listen)
			}
			flags.allNamespaces = flags.allNamespaces || flags.namespace == ""
			commands, err := flags.commands(cmd, true)
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", listen)
			if err != nil {
				return fmt.Errorf("%w; give another --listen, such as 127.0.0.1:0 for a free port", err)
			}
			defer listener.Close()
			handler, err := commands.UI(cmd.Context(), append(hosts, host))
			if err != nil {
				return err
			}
			return serveUI(cmd, listener, handler)
		},
	}
	flags.bind(cmd)
	flags.bindNamespace(cmd, "the namespace to show; by default all, or the context's if you may not see all")
	cmd.Flags().Lookup("output").Hidden = true
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:8088", "the address to serve on, as HOST:PORT")
	cmd.Flags().StringSliceVar(&hosts, "allow-host", nil,
		"a host name to answer to besides localhost, as behind a proxy; without a port")
	return cmd
}

func serveUI(cmd *cobra.Command, listener net.Listener, handler http.Handler) error {
	address := *listener.Addr().(*net.TCPAddr)
	if !address.IP.IsLoopback() {
		cmd.PrintErrln("warning: the page has no login, so whoever reaches this port sees what you may see")
	}
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The fleet is at http://%s/\n", &address)
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	context.AfterFunc(cmd.Context(), func() { _ = server.Close() }) // Serve returns any error that matters.
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
