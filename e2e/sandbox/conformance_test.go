package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func TestConformanceCommand(t *testing.T) {
	log.SetLogger(logr.Discard())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	regionOf := map[string]string{}
	nodes := []sandbox.Node{{Name: "other", Provider: "hetzner", Region: "fsn1"}}
	for _, site := range rehearsed {
		provider, region, _ := strings.Cut(site, "/")
		regionOf[provider] = region
		for i := range conformanceNodes {
			nodes = append(nodes, sandbox.Node{Name: fmt.Sprint(provider, i), Provider: provider, Region: region})
		}
	}
	s := sandbox.ForTest(t,
		sandbox.Options{Nodes: nodes, NoController: true, NoPods: true, Sim: sim.Options{TimeScale: 0.001}})
	run := func(ctx context.Context, args string) string {
		var out strings.Builder
		cmd := newConformanceCommand()
		cmd.SilenceUsage = true
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		cmd.SetArgs(append(strings.Fields(args), "--kubeconfig", s.Kubeconfig))
		_ = cmd.ExecuteContext(ctx) // It prints its error.
		return out.String()
	}
	want := func(ctx context.Context, args, text string) {
		t.Helper()
		if out := run(ctx, args); !strings.Contains(out, text) {
			t.Errorf("%s: want %q in:\n%s", args, text, out)
		}
		if left := s.Everything(); len(left) > 0 {
			t.Fatalf("%s left %v", args, left)
		}
	}

	for args, text := range map[string]string{
		"hetzner --region nbg1":                           "Nothing was done",
		"hetzner --region nbg1 --other-region fsn1":       "contract/regions",
		"hetzner --region fsn1 --spend":                   "1 eligible nodes in hetzner/fsn1",
		"hetzner --region nbg1 --spend --run ^faults/":    "picks no case",
		"hetzner --region nbg1 --spend --namespace other": "the credentials",
		"gcp --region europe-west1 --spend --aws-classic": "needs an account at AWS",
		"nobody --region nbg1 --spend":                    "not found",
	} {
		want(t.Context(), args, text)
	}
	if requests := s.World.Requests(); len(requests) > 0 {
		t.Fatalf("the clouds were asked: %v", requests)
	}

	for provider, region := range regionOf {
		s.World.ResetRequests()
		want(t.Context(), provider+" --spend --run ^contract/restart$ --region "+region, "All passed")
		if len(s.World.Writes()) == 0 {
			t.Errorf("%s passed without a write", provider)
		}
	}

	want(t.Context(), "azure --region westeurope --spend --run at-once|long-names", "All passed")
	s.World.SetHooks(sim.Hooks{AfterWrite: func(sim.Request) (reply sim.Verdict) {
		for _, rule := range s.GCP.State().Firewalls {
			if len(rule.Allowed) > 0 && slices.Contains(rule.SourceRanges, "0.0.0.0/0") {
				t.Errorf("the firewall rule %s opens the nodes' own ports to the internet", rule.Name)
			}
		}
		return reply
	}})
	want(t.Context(), "gcp --region europe-west1 --spend --run ^contract/(provider|orphan)$", "All passed")
	s.World.SetHooks(sim.Hooks{})
	s.World.ResetRequests()
	want(t.Context(), "aws --region eu-west-1 --spend --run ^contract/restart$ --aws-classic", "All passed")
	classic := func(r sim.Request) bool { return r.Operation == "ClassicCreateLoadBalancer" }
	if !slices.ContainsFunc(s.World.Writes(), classic) {
		t.Error("--aws-classic made no Classic Load Balancer")
	}

	lift := s.World.Inject(sim.Fault{Kind: sim.QuotaFull})
	want(t.Context(), "linode --region us-east --spend --run ^contract/restart$", "1 of 1 cases failed")
	lift()

	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		defer interrupt()
		_ = wait.Poll{Every: time.Millisecond}.For(ctx, func() error {
			return wait.That(len(s.Balancers()) > 0, "there is no balancer yet")
		})
	}()
	want(ctx, "hetzner --region nbg1 --spend", "interrupted")

	admin := build.YAML("v1", "Service", "admin", "", "spec: {type: NodePort, ports: [{port: 80, nodePort: 30443}]}")
	must.OK(t, s.Apply(t.Context(), admin))
	want(t.Context(), "hetzner --region nbg1 --spend", "nodePort 30443 of Service default/admin")
}
