package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

type statusReport struct {
	Services []struct {
		Name    string
		Ready   bool
		Regions []struct{ Region, Phase, DNS string }
	}
}

func TestStatus(t *testing.T) {
	s := start(t, nbg, newark)
	s.apply(t, service("web", ""))
	s.webPod(t, "web", "nbg-a")
	s.ready(t, "web")

	t.Run("a ready Service", func(t *testing.T) {
		phrases := []string{
			"default/web Ready " + sandbox.Hostname("default", "web"), "├─ hetzner/nbg1 Published",
			"└─ linode/us-east Published", "1/1 healthy DNS: published",
		}
		for _, b := range s.Balancers() {
			phrases = append(phrases, b.Addresses[0])
		}
		s.awaitOutput(t, "status web", phrases...)
		s.awaitOutput(t, "status -n kube-system", "No Service for spanlb in namespace kube-system")
		s.awaitOutput(t, "status -n kube-system -A", "default/web")
		must.OK(t, s.run(t, "", "status", "kube-system/web").has(1, "there is no Service web in namespace kube-system"))
		must.OK(t, s.run(t, "", "__complete", "status", "").has(0, "web"))
	})

	t.Run("a mistyped annotation", func(t *testing.T) {
		s.apply(t, service("typo", "", "spanlb.dev/regions: nbg1", "spanlb.dev/internl: 'true'"),
			service("value", "", "spanlb.dev/internal: maybe"))
		s.awaitOutput(t, "status typo", "spanlb.dev/internl is not a known annotation",
			"did you mean spanlb.dev/internal? (UnknownAnnotation)", "next: correct the key")
		s.awaitOutput(t, "status value", "default/value Pending", `spanlb.dev/internal: bad value "maybe"`,
			"want true or false", "next: correct the Service")
	})

	t.Run("a node with no region", func(t *testing.T) {
		s.apply(t, build.YAML("v1", "Node", "lost", "", "spec: {providerID: 'hcloud://999'}"))
		s.awaitOutput(t, "status typo", "skipped node lost: no region; set the label topology.kubernetes.io/region",
			"(NodeSkipped)", "kubectl label node")
	})

	t.Run("a taken Primary IP", func(t *testing.T) {
		ip, err := s.Hetzner.AddPrimaryIP("taken", "nbg1", sim.IPv4)
		must.OK(t, err)
		server := s.Hetzner.ServerID("nbg-a")
		s.Hetzner.ChangePrimaryIP(ip.ID, func(ip *hetzner.PrimaryIP) { ip.Assignee = server })
		s.apply(t, service("pinned", "", "spanlb.dev/regions: nbg1", "networking.cfke.io/hetzner-primary-ips: taken"))
		s.awaitOutput(t, "status pinned", "default/pinned Pending", "is assigned to server",
			"unassign it (AddressUnavailable)", "next: free the address")
	})

	t.Run("a refused region", func(t *testing.T) {
		s.apply(t, strings.Replace(service("udp", ""), "port: 8080", "port: 53, protocol: UDP", 1))
		s.awaitOutput(t, "status udp", "hetzner/nbg1 Refused", "linode/us-east Refused",
			"premium (UnsupportedProtocol)", "spanlb.dev/exclude-regions")
		tenant := s.user(t, "tenant", "services, regionalbalancers")
		s.awaitOutput(t, "status udp --kubeconfig "+tenant, "hetzner/nbg1 Refused", "carry only TCP")
	})

	t.Run("another class", func(t *testing.T) {
		s.apply(t, service("theirs", "loadBalancerClass: example.com/other"))
		s.awaitOutput(t, "status", "default/theirs Not claimed", "--load-balancer-class=example.com/other")
	})

	t.Run("a full quota, watched until it is raised", func(t *testing.T) {
		lift := s.World.Inject(sim.Fault{Kind: sim.QuotaFull, Provider: "hetzner"})
		defer lift()
		s.apply(t, service("late", "", "spanlb.dev/regions: nbg1"))
		s.awaitOutput(t, "status late", "default/late Pending", "(QuotaExceeded)",
			"next: ask the provider for a higher limit")
		must.OK(t, s.run(t, "", "doctor", "--resolver", s.Controller.DNS).has(1, "fail quota hetzner"))

		cmd := s.command(t, "status", "late", "--watch", "-o", "json")
		out, err := cmd.StdoutPipe()
		must.OK(t, err)
		must.OK(t, cmd.Start())
		reports := json.NewDecoder(out)
		var report statusReport
		if must.OK(t, reports.Decode(&report)); report.Services[0].Ready {
			t.Fatal("ready under a full quota")
		}
		lift()
		// An edit triggers a retry at once, so the test need not wait for the backoff.
		s.apply(t, service("late", "", "spanlb.dev/regions: nbg1", "spanlb.dev/health-check-threshold: '2'"))
		for !report.Services[0].Ready {
			must.OK(t, reports.Decode(&report))
		}
		if r := report.Services[0].Regions[0]; r.Phase != "Published" || r.DNS != "published" {
			t.Errorf("ready with %+v", r)
		}
		must.OK(t, cmd.Process.Signal(os.Interrupt))
		must.OK(t, cmd.Wait())
	})

	t.Run("a wrong token", func(t *testing.T) {
		s.setHetznerToken(t, wrongToken)
		s.apply(t, service("locked", ""))
		s.awaitOutput(t, "status locked", "(Unauthorized)",
			"next: put working credentials for CloudAccount hetzner in the Secret spanlb-system/hetzner",
			"linode/us-east Published")
		s.awaitOutput(t, "status web", "Serving, not ready", "(Unauthorized)")
		if r := s.run(t, "", "status", "-o", "json"); strings.Contains(r.out, wrongToken) {
			t.Errorf("the token is in %s", r.out)
		}
	})

	t.Run("as a kubectl plugin", func(t *testing.T) {
		plugin := filepath.Join(t.TempDir(), "kubectl-spanlb")
		must.OK(t, os.Symlink(s.binary, plugin))
		out, err := exec.CommandContext(t.Context(), plugin, "status", "--help").Output()
		must.OK(t, err)
		must.OK(t, result{out: string(out)}.has(0, "kubectl spanlb status [SERVICE]"))
	})

	t.Run("no controller", func(t *testing.T) {
		s.Controller.Stop()
		s.apply(t, service("unseen", ""))
		s.awaitOutput(t, "status unseen", "no controller holds the lease", "has not acted on the Service yet",
			"kubectl get pods -n spanlb-system")
	})
}

func TestControlCharactersAreShownEscaped(t *testing.T) {
	s := start(t, nbg)
	const hostile = "x\x1b[2J\r\nforged\x7f\u009b\u202e"
	s.apply(t, service("web", ""))
	s.webPod(t, "web", "nbg-a")
	s.ready(t, "web")
	// The text reaches spanlb in two ways: in a cloud label and in a tenant's annotation.
	_, err := s.Hetzner.AddLoadBalancer(hetzner.LoadBalancer{
		Meta: hetzner.Meta{Name: "orphan", Labels: s.Hetzner.LoadBalancers()[0].Labels}, Location: "nbg1",
	})
	must.OK(t, err)
	for _, b := range s.Hetzner.LoadBalancers() {
		must.OK(t, s.Hetzner.ChangeLoadBalancer(b.ID, func(b *hetzner.LoadBalancer) {
			b.Labels["spanlb-svc"] = hostile
		}))
	}
	svc := build.ServiceRef("default", "web")
	patch := client.MergeFrom(svc.DeepCopy())
	svc.Annotations = map[string]string{"spanlb.dev/bridge": hostile}
	must.OK(t, s.Client.Patch(t.Context(), svc, patch))

	shown := map[string]string{}
	wait.Eventually(t, func() error {
		var events corev1.EventList
		must.OK(t, errors.Join(s.Client.Get(t.Context(), client.ObjectKeyFromObject(svc), svc),
			s.Client.List(t.Context(), &events)))
		shown["the events"] = ""
		for _, event := range events.Items {
			shown["the events"] += event.Reason + " " + event.Message + "\n"
		}
		for _, reason := range []string{"InvalidAnnotation", "NotOwned", "Orphans"} {
			if !strings.Contains(shown["the events"], reason) {
				return fmt.Errorf("there is no event %s", reason)
			}
		}
		return nil
	})
	shown["the condition"] = meta.FindStatusCondition(svc.Status.Conditions, v1alpha1.ServiceReady).Message
	log, err := os.ReadFile(s.Controller.LogFile)
	must.OK(t, err)
	shown["the log"] = string(log)
	for _, command := range []string{"status", "gc", "plan --live"} {
		for _, output := range []string{"table", "json"} {
			r := s.run(t, "", append(strings.Fields(command), "-o", output)...)
			if shown[command+" -o "+output] = r.out + r.err; output == "json" && !json.Valid([]byte(r.out)) {
				t.Errorf("%s gives no JSON:\n%s%s", command, r.out, r.err)
			}
		}
	}
	for where, text := range shown {
		raw := strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) })
		if raw || strings.Contains(text, "\nforged") || !strings.Contains(text, `nforged\`) {
			t.Errorf("%s does not show the text escaped:\n%q", where, text)
		}
	}
}
