package sandbox

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// command is what comes before spanlb's subcommand.
func (s *Sandbox) command() ([]string, error) {
	if s.opts.Command != nil {
		return s.opts.Command, nil
	}
	binary, err := BuildController()
	return []string{binary}, err
}

// Spanlb runs one of spanlb's commands as the cluster's administrator, and returns what it printed.
func (s *Sandbox) Spanlb(ctx context.Context, args ...string) (string, error) {
	command, err := s.command()
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], args)...)
	cmd.Env = append(s.Controller.Env(), "KUBECONFIG="+s.Kubeconfig)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("spanlb %q: %w\n%s", args, err, out)
	}
	return string(out), nil
}

// UI is a process of `spanlb ui`. It keeps its address across restarts.
type UI struct {
	*Controller
	// URL has no final slash.
	URL string
}

// StartUI runs `spanlb ui` on loopback until the sandbox stops, and returns when it listens.
func (s *Sandbox) StartUI(ctx context.Context, kubeconfig string, args ...string) (*UI, error) {
	address, err := s.ReservePort()
	if err != nil {
		return nil, err
	}
	c, err := s.NewVerbatim(append([]string{"ui", "--kubeconfig=" + kubeconfig, "--listen=" + address}, args...)...)
	if err != nil {
		return nil, err
	}
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	ui := &UI{c, "http://" + address}
	ctx, cancel := context.WithTimeout(ctx, wait.Default.Timeout)
	defer cancel()
	return ui, c.Process().Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
