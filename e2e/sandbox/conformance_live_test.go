package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// liveLab is a sandbox that stands for a user's cluster and accounts.
type liveLab struct {
	*sandbox.Sandbox
	report string
}

func startLive(t *testing.T, sites ...string) liveLab {
	log.SetLogger(logr.Discard())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	s := sandbox.ForTest(t,
		sandbox.Options{Nodes: nodesAt(sites), NoController: true, Sim: sim.Options{TimeScale: rehearsalTimeScale}})
	return liveLab{s, filepath.Join(t.TempDir(), "report.md")}
}

func (l liveLab) flags() string {
	return fmt.Sprintf(" --kubeconfig %s --report %s", l.Kubeconfig, l.report)
}

// left lists what live runs have in the clouds and the cluster.
func (l liveLab) left(ctx context.Context) []string {
	left := l.Everything()
	var namespaces corev1.NamespaceList
	if err := l.Client.List(ctx, &namespaces); err != nil {
		return append(left, err.Error())
	}
	for _, n := range namespaces.Items {
		if strings.HasPrefix(n.Name, "conformance-") {
			left = append(left, "namespace "+n.Name)
		}
	}
	return left
}

func (l liveLab) readReport(t *testing.T) string {
	text, err := os.ReadFile(l.report)
	must.OK(t, err)
	return string(text)
}

func wantTexts(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

func TestLiveCommand(t *testing.T) {
	l := startLive(t, "hetzner/nbg1", "gcp/europe-west1", "azure/westeurope")
	run := func(args, answer string) string {
		var out strings.Builder
		cmd := newLiveCommand()
		cmd.SilenceUsage = true
		cmd.SetIn(strings.NewReader(answer))
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		cmd.SetArgs(strings.Fields(l.flags() + " " + args))
		_ = cmd.ExecuteContext(t.Context()) // It prints its error.
		return out.String()
	}

	for _, answer := range []string{"", "\n", "no\n"} {
		wantTexts(t, run("hetzner/nbg1", answer), "Cost: about 0.", "Go ahead?", "nothing was done")
	}
	wantTexts(t, run("gcp/europe-west1", ""), "about 0.18 USD", "balancer (6)", "three firewall rules", "no bridge")
	wantTexts(t, run("azure/westeurope --run two-balancers", ""),
		"about 0.06 USD", "at most 2 at a time", "43.80 USD a month", "network security groups")
	for args, text := range map[string]string{
		"":                             "name the account",
		"hetzner":                      "such as hetzner/nbg1",
		"nobody/nbg1":                  "kubectl get cloudaccounts",
		"hetzner/fsn1":                 "0 eligible nodes",
		"hetzner/nbg1 --run nothing":   "no experiment can run",
		"hetzner/nbg1 --patience 0s":   "must be positive",
		"hetzner/nbg1 --report .":      "choose another --report",
		"hetzner/nbg1 linode/us-east ": "0 eligible nodes",
	} {
		wantTexts(t, run(args, "yes\n"), text)
	}
	if requests, left := l.World.Requests(), l.left(t.Context()); len(requests)+len(left) > 0 {
		t.Fatalf("with no run, the clouds got %v, and there is %q", requests, left)
	}

	wantTexts(t, run("hetzner/nbg1 --run main-job", "y\n"), "1 confirmed, 0 refuted", "Nothing is left")
	wantTexts(t, l.readReport(t), "a simulator of hetzner", "deleted. | confirmed | it answered",
		"| not checked | --run leaves it out", "Nothing is left")
	if left := l.left(t.Context()); len(left) > 0 {
		t.Fatalf("left behind: %q", left)
	}

	// The sandbox's kube-proxy serves GCP's address only if a Service's status lists it.
	wantTexts(t, run("gcp/europe-west1 --run main-job --patience 2m", "y\n"), "1 confirmed", "Nothing is left")

	// The token stops working once there is a balancer.
	l.World.SetHooks(sim.Hooks{AfterWrite: func(sim.Request) (reply sim.Verdict) {
		l.World.Inject(sim.Fault{Kind: sim.RevokedToken})
		return reply
	}})
	out := run("hetzner/nbg1 --yes", "")
	wantTexts(t, out, "0 confirmed, 0 refuted", "LEFT BEHIND", "the clean-up failed")
	wantTexts(t, l.readReport(t), "| failed |", "| not checked | the run ended before it", "Left behind")
	if left := l.left(t.Context()); len(left) != 2 || strings.Contains(out+l.readReport(t), sandbox.HetznerToken) {
		t.Errorf("want one balancer, the namespace that holds its nodePort, and no token; got %q and:\n%s", left, out)
	}

	// With no Secret and no identity in the environment, the run ends before it asks.
	t.Setenv("GCE_METADATA_HOST", "")
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", "")
	for name, site := range map[string]string{"gcp": "gcp/europe-west1", "azure": "azure/westeurope"} {
		must.OK(t, l.Client.Patch(t.Context(), &v1alpha1.CloudAccount{ObjectMeta: l.ClusterScoped(name)},
			build.MergePatch(`{"spec": {"credentialsSecret": null}}`)))
		wantTexts(t, run(site, "no\n"), "CloudAccount "+name+": the account", "a Secret with")
	}
}

// TestMakeLiveAfterCtrlC signals make's process group, as a terminal does. It takes some minutes.
func TestMakeLiveAfterCtrlC(t *testing.T) {
	if os.Getenv("SPANLB_FULL") == "" {
		t.Skip("set SPANLB_FULL=1; package conformance interrupts the main job at every write without it")
	}
	l := startLive(t, rehearsed...)
	// interrupt runs a shell command, and presses Ctrl-C when the cloud is about to carry out the nth write, or for
	// n = 0 as soon as the namespace exists.
	interrupt := func(t *testing.T, command, site string, n int32, presses int) {
		var out strings.Builder
		cmd := exec.Command("sh", "-c", command)
		cmd.Env = append(os.Environ(), "TESTFLAGS=--yes "+site+l.flags())
		cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "../..", &out, &out, &syscall.SysProcAttr{Setpgid: true}
		must.OK(t, cmd.Start())
		var writes atomic.Int32
		press := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
		l.World.SetHooks(sim.Hooks{BeforeWrite: func(sim.Request) (commit sim.Verdict) {
			if at := writes.Add(1); n > 0 && at >= n && at < n+int32(presses) {
				press()
			}
			return commit
		}})
		if n == 0 {
			wait.Eventually(t, func() error { return wait.That(len(l.left(t.Context())) > 0, "no namespace yet") })
			press()
		}
		// Wait also waits for all that hold the output's pipe.
		if err := cmd.Wait(); err == nil {
			t.Errorf("make succeeded:\n%s", &out)
		}
		if left := l.left(t.Context()); len(left) > 0 {
			t.Fatalf("left behind: %q\n%s", left, &out)
		}
		wantTexts(t, l.readReport(t), "| not checked |", "Nothing is left")
		must.OK(t, os.Remove(l.report))
		t.Logf("%d writes in all", writes.Load())
	}
	for _, site := range append([]string{"aws/eu-west-1 --run classic"}, rehearsed...) {
		for _, n := range []int32{0, 1, 2, 4, 7} {
			t.Run(fmt.Sprint(site, " at write ", n), func(t *testing.T) { interrupt(t, "exec make live", site, n, 1) })
		}
		t.Run(site+" again and again", func(t *testing.T) { interrupt(t, "exec make live", site, 1, 100) })
		t.Run(site+" with a reader that ends", func(t *testing.T) { interrupt(t, "make live | cat", site, 1, 1) })
	}
}
