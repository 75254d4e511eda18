package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/live"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// rehearsed has a site in each simulated cloud.
var rehearsed = []string{"hetzner/nbg1", "linode/us-east", "aws/eu-west-1", "gcp/europe-west1", "azure/westeurope"}

// rehearsalTimeScale keeps an NLB's minutes of provisioning to about two seconds.
const rehearsalTimeScale = 0.01

type liveFlags struct {
	clusterFlags
	live.Options
	only string
}

func newLiveCommand() *cobra.Command {
	var f liveFlags
	cmd := &cobra.Command{
		Use:   "live [ACCOUNT/REGION...]",
		Short: "Try the main job, and what spanlb believes of a cloud, on your own account",
		Long: `Send requests through short-lived balancers of a CloudAccount, to Pods on two of
its nodes in the region. It states the cost and asks first, deletes all that it
made, also after Ctrl-C, and writes a report without secrets.

With no account, it rehearses on simulated clouds in a sandbox of its own, and
reads no kubeconfig and no credentials.`,
		Example: `  spanlb-sandbox live
  spanlb-sandbox live aws/eu-west-1 gcp/europe-west1 azure/westeurope`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			return f.run(ctx, args, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	fs := cmd.Flags()
	f.bind(fs)
	fs.StringVar(&f.only, "run", "", "a regular expression that picks experiments by name")
	fs.BoolVar(&f.Yes, "yes", false, "accept the cost without being asked")
	fs.StringVar(&f.Report, "report", "live-report.md", "the file for the report")
	fs.StringVar(&f.Image, "image", live.DefaultImage, "the Pods' image, or a mirror of it")
	fs.DurationVar(&f.Patience, "patience", 10*time.Minute, "how long one step may take")
	fs.DurationVar(&f.Watch, "watch", 0, "how long to watch traffic after a change (default 90s, or 2s on a simulator)")
	fs.StringVar(&f.Certificate, "aws-certificate", "", "the ARN of a certificate in the region, to try TLS with")
	fs.BoolVar(&f.PolicyOnly, "aws-policy-only", false, "the AWS credentials have only deploy/aws-iam-policy.json")
	return cmd
}

func (f liveFlags) run(ctx context.Context, sites []string, in io.Reader, out io.Writer) (err error) {
	if f.Only, err = regexp.Compile(f.only); err != nil {
		return fmt.Errorf("--run: %w", err)
	}
	if f.Patience <= 0 || f.Watch < 0 {
		return errors.New("--patience and --watch must be positive, such as 5m")
	}
	if len(sites) == 0 {
		return f.rehearse(ctx, in, out)
	}
	var accounts []conformance.Harness
	kube, err := f.connect()
	if err != nil {
		return err
	}
	for _, site := range sites {
		name, region, _ := strings.Cut(site, "/")
		if name == "" || region == "" {
			return fmt.Errorf("%q: want a CloudAccount's name and a region, such as hetzner/nbg1", site)
		}
		h, account, err := f.readAccount(ctx, kube, name)
		if err != nil {
			return err
		}
		h.Region = strings.ToLower(region)
		if h.Nodes, err = nodesOf(ctx, kube, account, h.Region, live.Nodes); err != nil {
			return err
		}
		accounts = append(accounts, h)
	}
	return live.Run(ctx, kube, accounts, f.Options, in, out)
}

// rehearse runs on the simulators of a new sandbox.
func (f liveFlags) rehearse(ctx context.Context, in io.Reader, out io.Writer) error {
	if f.clusterFlags != (clusterFlags{namespace: sandbox.Namespace}) {
		return errors.New("name the account and region to use in that cluster, such as hetzner/nbg1")
	}
	fmt.Fprintln(out, "No account is given, so this is a rehearsal on simulated clouds. Nothing is billed.")
	box, err := sandbox.Start(ctx, sandbox.Options{
		Nodes: nodesAt(rehearsed), NoController: true, Progress: out, Sim: sim.Options{TimeScale: rehearsalTimeScale},
	})
	if err != nil {
		return err
	}
	defer box.Stop()
	f.kubeconfig = box.Kubeconfig
	return f.run(ctx, rehearsed, in, out)
}

// nodesAt returns the nodes that a live run needs in a sandbox, whose accounts are named after their providers.
func nodesAt(sites []string) (nodes []sandbox.Node) {
	for _, site := range sites {
		provider, region, _ := strings.Cut(site, "/")
		for i := range live.Nodes {
			nodes = append(nodes, sandbox.Node{Name: fmt.Sprint(provider, "-", i), Provider: provider, Region: region})
		}
	}
	return nodes
}
