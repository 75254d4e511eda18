//go:build !e2e

package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func TestReplicasWithoutWorkloadsOrKubelet(t *testing.T) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "the user's own")
	ctx := t.Context()
	s := sandbox.ForTest(t, sandbox.Options{
		Nodes: twoClouds, NoPods: true, Args: []string{"--lease-duration=8s"},
	})
	leads := func(c *sandbox.Controller) {
		t.Helper()
		wait.Eventually(t, func() error { return c.Leads(ctx) })
	}
	first := s.Controller
	leads(first)
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", first.Process().PID()))
	must.OK(t, err)
	if text := string(environment); strings.Contains(text, "the user's own") ||
		!strings.Contains(text, "AWS_EC2_METADATA_DISABLED=true") ||
		!strings.Contains(text, "HTTPS_PROXY=http://127.0.0.1:") {
		t.Errorf("the controller's environment is %q", text)
	}

	second, err := s.NewController()
	must.OK(t, err)
	must.OK(t, second.Start(ctx))
	if second.Leads(ctx) == nil {
		t.Error("both replicas lead")
	}
	first.Kill()
	leads(second)
	must.OK(t, first.Start(ctx))

	must.OK(t, s.Client.Create(ctx, build.Service("default", "web")))
	for _, c := range []*sandbox.Controller{first, second} {
		wait.Eventually(t, func() error {
			answer, err := c.Lookup(ctx, sandbox.Hostname("default", "web"))
			if err != nil || len(answer.IPv4) != len(twoClouds) || answer.TTL != sandbox.DNSTTL {
				return errors.Join(err, fmt.Errorf("the answer is %+v", answer))
			}
			return nil
		})
	}
}
