package cli

import (
	"bufio"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// longName is shortened in tags.
var longName = strings.Repeat("long-", 12) + "web"

type gcShell struct {
	*shell
	install string
}

// seed puts a balancer of this install in nbg1, unless edit says otherwise.
func (s gcShell) seed(t *testing.T, name string, edit func(*providers.Owner)) hetzner.LoadBalancer {
	t.Helper()
	owner := providers.Owner{
		Cluster: sandbox.ClusterID, Namespace: "default", Service: name, Region: "nbg1", Generation: 1,
		Install: s.install,
	}
	if edit != nil {
		edit(&owner)
	}
	b, err := s.Hetzner.AddLoadBalancer(hetzner.LoadBalancer{
		Meta: hetzner.Meta{Name: owner.Name(""), Labels: owner.Tags()}, Location: owner.Region,
	})
	must.OK(t, err)
	t.Cleanup(func() { s.Hetzner.DeleteLoadBalancer(b.ID) })
	return b
}

func (s gcShell) preserve(t *testing.T, b hetzner.LoadBalancer) {
	must.OK(t, s.Hetzner.ChangeLoadBalancer(b.ID, func(b *hetzner.LoadBalancer) {
		b.Labels[providers.PreservedTag] = "true"
	}))
}

func (s gcShell) exists(b hetzner.LoadBalancer) bool {
	_, ok := s.Hetzner.LoadBalancer(b.ID)
	return ok
}

// forceDelete removes a Service's finalizers and deletes it, so that the controller does not clean up.
func (s gcShell) forceDelete(t *testing.T, name string) {
	svc := build.ServiceRef("default", name)
	must.OK(t, s.Client.Patch(t.Context(), svc, build.MergePatch(`{"metadata": {"finalizers": null}}`)))
	must.OK(t, s.Client.Delete(t.Context(), svc))
}

// wantNoWrite runs a command, checks its result, and fails if it wrote to a cloud.
func (s gcShell) wantNoWrite(t *testing.T, stdin, line string, code int, phrases ...string) {
	t.Helper()
	s.World.ResetRequests()
	r := s.run(t, stdin, strings.Fields(line)...)
	if writes := s.World.Writes(); len(writes) > 0 {
		t.Fatalf("%s wrote %v:\n%s", line, writes, r.out)
	}
	must.OK(t, r.has(code, phrases...))
}

func TestGC(t *testing.T) {
	t.Parallel()
	s := gcShell{shell: start(t, nbg, newark, ireland)}
	var system corev1.Namespace
	must.OK(t, s.Client.Get(t.Context(), client.ObjectKey{Name: "kube-system"}, &system))
	s.install = string(system.UID)
	const inNbg = "spanlb.dev/regions: nbg1"
	s.apply(t, service("gone", ""), service(longName, "", inNbg),
		service("keeper", "", inNbg, "spanlb.dev/preserve: 'true'"))
	s.webPod(t, "gone", "nbg-a")
	for _, name := range []string{"gone", longName, "keeper"} {
		s.ready(t, name)
	}
	s.Controller.Stop()

	t.Run("balancers in use", func(t *testing.T) {
		// After this edit, only its RegionalBalancer shows that the balancer is in use.
		s.apply(t, service(longName, "", "spanlb.dev/regions: linode"))
		svc := build.ServiceRef("default", longName)
		must.OK(t, s.Client.Status().Patch(t.Context(), svc, build.MergePatch(`{"status": {"loadBalancer": null}}`)))
		s.wantNoWrite(t, "", "gc --delete --yes --include-preserved", 0, "No orphan found")
	})

	t.Run("orphans in three clouds", func(t *testing.T) {
		s.forceDelete(t, "gone")
		s.awaitOutput(t, "status gone", "(Orphaned)", "spanlb gc --delete")
		s.awaitOutput(t, "gc", "default/gone aws/eu-west-1", "default/gone hetzner/nbg1", "default/gone linode/us-east",
			"its Service is gone", "3 balancers", "EUR + ", "USD")
		s.wantNoWrite(t, "yes\n", "gc", 0)
		s.wantNoWrite(t, "", "gc --delete", 1, "not confirmed")
		s.wantNoWrite(t, "no\n", "gc --delete", 1, "not confirmed")
		s.wantNoWrite(t, "", "gc --delete --yes -n other", 0, "No orphan found")
		s.wantNoWrite(t, "", "gc --delete --yes default/other", 0, "No orphan found")

		r := s.run(t, "yes\n", "gc", "--delete", "-o", "json")
		must.OK(t, r.has(0))
		got := decode[struct{ Balancers []struct{ Outcome string } }](t, r).Balancers
		if len(got) != 3 || got[0].Outcome != "deleted" {
			t.Errorf("got %v", got)
		}
		var objects v1alpha1.RegionalBalancerList
		must.OK(t, s.Client.List(t.Context(), &objects))
		if left := s.Balancers(); len(left) != 2 || len(objects.Items) != 2 {
			t.Errorf("%d objects are left, and %v", len(objects.Items), left)
		}
	})

	t.Run("preserved", func(t *testing.T) {
		s.preserve(t, s.seed(t, "marked", nil))
		s.forceDelete(t, "keeper")
		s.wantNoWrite(t, "", "gc --delete --yes", 0, "Only --include-preserved takes the 2 preserved balancers")
		r := s.run(t, "", "gc", "--delete", "--yes", "--include-preserved")
		must.OK(t, r.has(0, "deleted default/keeper", "deleted default/marked"))
		if left := s.Balancers(); len(left) != 1 {
			t.Errorf("left: %v", left)
		}
	})

	t.Run("not this install's", func(t *testing.T) {
		s.seed(t, "neighbour", func(o *providers.Owner) { o.Cluster = "c2" })
		earlier := s.seed(t, "earlier", func(o *providers.Owner) { o.Install = "uid-0" })
		s.wantNoWrite(t, "", "gc --delete --yes --include-preserved", 0, "kept it belongs to another install, uid-0",
			"No orphan found")
		must.OK(t, s.run(t, "", "gc", "--delete", "--yes", "--take-over=uid-0").has(0, "takes 1 balancer"))
		if s.exists(earlier) {
			t.Error("an inherited orphan is left")
		}
	})

	t.Run("a living Service with no object", func(t *testing.T) {
		name := "x" + longName[1:]
		s.apply(t, service(name, ""))
		wanted := s.seed(t, name, nil)
		s.wantNoWrite(t, "", "gc --delete --yes --default-implementation=false", 0, name,
			"its Service wants this region")
		stray := s.seed(t, name, func(o *providers.Owner) { o.Region = "hel1" })
		must.OK(t, s.run(t, "", "gc", "--delete", "--yes", name).has(0, "does not want this region"))
		if !s.exists(wanted) || s.exists(stray) {
			t.Errorf("left: %v", s.Balancers())
		}
	})

	t.Run("still being deleted", func(t *testing.T) {
		s.apply(t,
			build.YAML("v1", "Service", "going", "finalizers: [example.com/hold]", "spec: {ports: [{port: 80}]}"))
		must.OK(t, s.Client.Delete(t.Context(), build.ServiceRef("default", "going")))
		s.seed(t, "going", nil)
		s.wantNoWrite(t, "", "gc --delete --yes", 0, "its Service is still being deleted")

		// The controller may be about to preserve it.
		s.seed(t, "condemned", nil)
		s.apply(t, build.YAML("spanlb.dev/v1alpha1", "RegionalBalancer", "condemned", "",
			"spec: {service: condemned, provider: hetzner, region: nbg1, generation: 1, account: hetzner, "+
				"settings: {policy: Cluster}}"))
		rb := &v1alpha1.RegionalBalancer{ObjectMeta: build.Meta("default", "condemned")}
		must.OK(t, s.Client.Status().Patch(t.Context(), rb, build.MergePatch(`{"status": {"phase": "Deleting"}}`)))
		s.wantNoWrite(t, "", "gc --delete --yes", 0, "No orphan found")
	})

	t.Run("handed to another controller", func(t *testing.T) {
		b := s.seed(t, "renamed", nil)
		s.apply(t, service("theirs", "loadBalancerClass: example.com/other"))
		svc := build.ServiceRef("default", "theirs")
		must.OK(t, s.Client.Status().Patch(t.Context(), svc,
			build.MergePatch(`{"status": {"loadBalancer": {"ingress": [{"ip": "`+b.IPv4.Addr.String()+`"}]}}}`)))
		s.wantNoWrite(t, "", "gc --delete --yes", 0, "default/theirs publishes its address")
		s.forceDelete(t, "theirs")
	})

	t.Run("what cannot be read is not absent", func(t *testing.T) {
		s.seed(t, "doubt", nil)
		all := []string{"services", "regionalbalancers", "nodes", "endpointslices"}
		for i, denied := range all {
			user := s.user(t, "no-"+denied, "namespaces, configmaps, secrets, cloudaccounts, "+
				strings.Join(slices.Delete(slices.Clone(all), i, i+1), ", "))
			s.wantNoWrite(t, "", "gc --delete --yes --kubeconfig "+user, 1, "forbidden")
		}
		defer s.World.Inject(sim.Fault{Kind: sim.ServerError, Provider: "hetzner"})()
		s.wantNoWrite(t, "", "gc --delete --yes", 1, "Not searched: CloudAccount hetzner", "there may be more orphans")
	})

	t.Run("changes while the question stands", func(t *testing.T) {
		restored, marked := s.seed(t, "restored", nil), s.seed(t, "marked", nil)
		moved, orphan := s.seed(t, "moved", nil), s.seed(t, "orphan", nil)
		r := s.answerAfter(t, func() {
			s.apply(t, service("restored", ""))
			s.preserve(t, marked)
			must.OK(t, s.Hetzner.ChangeLoadBalancer(moved.ID, func(b *hetzner.LoadBalancer) { b.Labels = nil }))
		})
		must.OK(t, r.has(0, "spared default/restored", "spared default/marked", "spared default/moved",
			"deleted default/orphan in hetzner/nbg1 ("+strconv.FormatInt(orphan.ID, 10)))
		if !s.exists(restored) || !s.exists(marked) || !s.exists(moved) || s.exists(orphan) {
			t.Errorf("left: %v", s.Balancers())
		}
	})

	t.Run("the API server goes while the question stands", func(t *testing.T) {
		b := s.seed(t, "unlucky", nil)
		if must.OK(t, s.answerAfter(t, s.StopAPIServer).has(1, "failed default/unlucky")); !s.exists(b) {
			t.Error("deleted with no second look")
		}
	})
}

func TestGCAfterTheClusterIsGone(t *testing.T) {
	t.Parallel()
	s := gcShell{shell: start(t, nbg, newark, ireland, iowa, tokyo), install: "uid-of-c2"}
	primary, err := s.Hetzner.AddPrimaryIP("pinned", "nbg1", sim.IPv4)
	must.OK(t, err)
	reserved := s.Linode.ReserveIP("us-east")
	s.apply(t, service("web", "loadBalancerSourceRanges: [127.0.0.0/8]", "spanlb.dev/regions: 'aws,linode,gcp,azure'",
		"spanlb.dev/addresses: linode="+reserved.String()),
		service("pinned", "", "spanlb.dev/regions: nbg1", "spanlb.dev/addresses: hetzner=pinned"))
	s.ready(t, "web")
	s.ready(t, "pinned")
	s.GCP.SetLimits(gcp.Limits{Quotas: map[string]int{"FIREWALLS": len(s.GCP.State().Firewalls)}})
	must.OK(t, s.run(t, "", "doctor", "--resolver", s.Controller.DNS).has(0,
		"warn quota gcp", "firewall rules are in use", "ok quota azure japaneast 1 of 1000 load balancers"))
	s.Controller.Stop()
	s.StopAPIServer()
	neighbour := s.seed(t, "web", func(o *providers.Owner) { o.Cluster = "c2" })

	const gc = "gc --no-cluster --cluster-id " + sandbox.ClusterID + " --provider "
	const warning = "cannot know whether cluster " + sandbox.ClusterID + " is really gone"
	s.env = append(s.env, "HCLOUD_ENDPOINT="+s.HetznerURL, "LINODE_URL="+s.LinodeURL, "AWS_ENDPOINT_URL="+s.AWSURL)
	s.wantNoWrite(t, "", gc+"linode", 1, "LINODE_TOKEN is not set")
	s.wantNoWrite(t, "", gc+"azure", 1, "AZURE_CLIENT_ID is not set")
	s.env = append(s.env, "GOOGLE_APPLICATION_CREDENTIALS="+wrongToken)
	s.wantNoWrite(t, "", gc+"gcp", 1, "GOOGLE_APPLICATION_CREDENTIALS must be the path of a file: no such")
	s.env = append(s.env, "HCLOUD_TOKEN="+wrongToken)
	s.wantNoWrite(t, "", gc+"hetzner --delete --yes", 1, "Not searched", "there may be more orphans")
	variables, err := s.CloudVariables()
	must.OK(t, err)
	for _, v := range variables {
		s.env = append(s.env, v[0]+"="+v[1])
	}

	for line, want := range map[string]string{
		"gc --no-cluster --provider linode":               "--cluster-id is needed",
		"gc --provider linode":                            "add --no-cluster",
		gc + "metallb":                                    "want one of aws, azure, gcp, hetzner, linode",
		gc + "linode --context old":                       "--context is for a cluster that exists",
		gc + "linode --install=":                          "--install is empty",
		gc + "aws --account-option only-region=eu-west-1": "did you mean only-regions",
	} {
		s.wantNoWrite(t, "", line+" --delete --yes", 1, want)
	}

	t.Run("a region that cannot be listed", func(t *testing.T) {
		defer s.World.Inject(sim.Fault{Kind: sim.DeadRegion, Provider: "aws", Region: "eu-west-1"})()
		s.wantNoWrite(t, "", gc+"aws", 1, "Not searched: CloudAccount aws eu-west-1")
	})

	t.Run("a Primary IP with auto-delete", func(t *testing.T) {
		s.Hetzner.ChangePrimaryIP(primary.ID, func(ip *hetzner.PrimaryIP) { ip.AutoDelete = true })
		defer s.Hetzner.ChangePrimaryIP(primary.ID, func(ip *hetzner.PrimaryIP) { ip.AutoDelete = false })
		s.wantNoWrite(t, "", gc+"hetzner --delete --yes", 1, `Hetzner would delete Primary IP "pinned"`)
		defer s.World.Inject(sim.Fault{Kind: sim.ServerError, Provider: "hetzner", WritesOnly: true})()
		s.World.ResetRequests()
		if s.run(t, "",
			strings.Fields(gc+"hetzner --delete --yes --allow-auto-delete")...); len(s.World.Writes()) == 0 {
			t.Error("--allow-auto-delete tried no delete")
		}
	})

	for provider, row := range map[string]string{
		"aws": "default/web aws/eu-west-1", "hetzner": "default/pinned hetzner/nbg1",
		"linode": "default/web linode/us-east " + reserved.String() + " 10.00 USD orphan",
		"gcp":    "default/web gcp/us-central1",
		"azure --account-option resource-group=sandbox": "default/web azure/japaneast",
	} {
		s.wantNoWrite(t, "yes\n", gc+provider, 0, row, "takes 1 balancer, costing", warning)
		s.wantNoWrite(t, "no\n", gc+provider+" --delete", 1, warning, "not confirmed")
		r := s.run(t, "yes\n", strings.Fields(gc+provider+" --delete")...)
		must.OK(t, r.has(0, warning, "deleted default/"))
		t.Logf("%s%s", r.out, r.err)
	}
	linode := s.Linode.State()
	if left := s.Everything(); len(left) != 1 || !s.exists(neighbour) {
		t.Errorf("left: %v", left)
	}
	if len(s.Hetzner.PrimaryIPs()) != 1 || linode.ReservedIP(reserved) == nil {
		t.Error("a reserved address is gone")
	}
}

// answerAfter runs gc --delete, calls meanwhile while the command waits for confirmation, and then
// answers yes.
func (s gcShell) answerAfter(t *testing.T, meanwhile func()) result {
	t.Helper()
	var out strings.Builder
	cmd := s.command(t, "gc", "--delete")
	cmd.Stdout = &out
	stdin, err := cmd.StdinPipe()
	must.OK(t, err)
	stderr, err := cmd.StderrPipe()
	must.OK(t, err)
	must.OK(t, cmd.Start())
	questions := bufio.NewReader(stderr)
	_, err = questions.ReadString('?')
	must.OK(t, err)
	meanwhile()
	_, err = io.WriteString(stdin, "y\n")
	must.OK(t, err)
	rest, _ := io.ReadAll(questions)
	_ = cmd.Wait() // The exit code says it.
	return result{out.String(), string(rest), cmd.ProcessState.ExitCode()}
}
