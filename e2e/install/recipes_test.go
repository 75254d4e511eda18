//go:build e2e

package install

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const recipes = examples + "/recipes/"

// proxyRecipes give, for each recipe, a stand-in for the program that turns it into a Service and a Deployment.
var proxyRecipes = map[string]func(t *testing.T, recipe string) proxy{
	"traefik-values.yaml": traefik, "envoy-gateway.yaml": envoyGateway, "istio.yaml": istio,
}

func TestProxyRecipes(t *testing.T) {
	t.Parallel()
	const gcpNode = `{apiVersion: v1, kind: Node, spec: {providerID: "gce://project/us-central1-a/iowa"},
  metadata: {name: iowa, labels: {topology.kubernetes.io/region: us-central1}}}`
	for name, render := range proxyRecipes {
		for _, header := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/PROXY=%t", name, header), func(t *testing.T) {
				t.Parallel()
				recipe := must.Read(t, recipes+name)
				if header {
					recipe = strings.ReplaceAll(recipe, "#PROXY ", "")
				}
				p := render(t, recipe)
				wantPlan(t, p.manifests(t), p.service.Name, "Local", demoRegions)
				sends := p.service.Annotations["spanlb.dev/proxy-protocol"] == "*"
				if sends != header || p.readsHeader != header {
					t.Errorf("the balancers send a PROXY header: %t; the Pods read one: %t", sends, p.readsHeader)
				}
				ports := p.service.Spec.Ports
				if len(ports) != 2 || ports[0].Port != 80 || ports[1].Port != 443 {
					t.Errorf("the ports are %v, want 80 and 443", ports)
				}

				// As the manual says, GCP warns of the bridge and of hostname-only, and refuses a header on each port.
				want := []string{"gcp warning", "gcp warning"}
				if header {
					want = []string{"gcp refusal", "gcp refusal"}
				}
				p.deployment.Spec.Replicas = new(int32(len(demoRegions) + 1))
				var got []string
				problems := planService(t, p.manifests(t)+"\n---\n"+gcpNode, p.service.Name).Problems
				for _, problem := range problems {
					got = append(got, problem.Provider+" "+problem.Severity)
				}
				if !slices.Equal(got, want) {
					t.Errorf("with a node in GCP, the problems are %v, want %v", problems, want)
				}
			})
		}
	}
}

func TestCertificateRecipes(t *testing.T) {
	t.Parallel()
	both := must.Read(t, recipes+"cert-manager.yaml") + "---\n" + must.Read(t, recipes+"linode-tls.yaml")
	wantPlan(t, both, "shop", "Cluster", []string{"linode/us-east"})

	all := objects(t, both)
	service, certificate := all["Service/shop"], all["Certificate/shop"]
	port := service.GetAnnotations()["service.beta.kubernetes.io/linode-loadbalancer-port-443"]
	if secret := field[string](t, certificate, "spec.secretName"); !strings.Contains(port, `"`+secret+`"`) {
		t.Errorf("cert-manager writes the Secret %s, and the port has %s", secret, port)
	}
	issuer := field[string](t, certificate, "spec.issuerRef.name")
	if _, ok := all["ClusterIssuer/"+issuer]; !ok {
		t.Errorf("there is no ClusterIssuer %s", issuer)
	}
}

// A temporary state that a health check does not know would fail the user's rollout.
func TestHealthRecipesKnowTheTemporaryStates(t *testing.T) {
	t.Parallel()
	_, table, _ := strings.Cut(must.Read(t, checkout+"/docs/troubleshooting.md"), "### Temporary states")
	table, _, _ = strings.Cut(table, "###")
	// The first is retried, and the second lasts while cert-manager issues a certificate.
	want := []string{"CloudError", "CertificateUnavailable"}
	for _, cell := range matches(`(?m)^\| (.*?) \|`, table) {
		want = append(want, matches("`(\\w+)`", cell)...)
	}
	slices.Sort(want)
	for name, reason := range map[string]string{"argocd-values.yaml": `(\w+) = true`, "flux.yaml": `'(\w+)'[,\]]`} {
		recipe := must.Read(t, recipes+name)
		objects(t, recipe)
		if got := matches(reason, recipe); !slices.Equal(got, want) {
			t.Errorf("%s waits on %v, want %v", name, got, want)
		}
		if got := slices.Compact(matches(`type == ['"](.*?/.*?)['"]`, recipe)); !slices.Equal(got,
			[]string{v1alpha1.ServiceReady}) {
			t.Errorf("%s reads the conditions %v, want %s", name, got, v1alpha1.ServiceReady)
		}
	}
}

// matches returns the first group of each match, sorted.
func matches(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	slices.Sort(all)
	return all
}

type plannedService struct {
	Name, Policy string
	Balancers    []struct{ Provider, Region string }
	Problems     []struct{ Provider, Severity, Message string }
}

// planService plans manifests in the cluster of demo.yaml.
func planService(t *testing.T, manifests, name string) plannedService {
	t.Helper()
	binary, err := sandbox.BuildController()
	must.OK(t, err)
	var plan struct {
		Services []plannedService
	}
	cmd := tool(t, binary, "plan", "-A", "-f", examples+"/demo.yaml", "-f", file(t, manifests), "-o", "json",
		"--zone=lb.example.com", "--cluster-id=c1", "--control-plane-region=eu")
	// Standard error has the notes on unknown fields and kinds, which then spoil the JSON.
	out, err := cmd.CombinedOutput()
	if err != nil || json.Unmarshal(out, &plan) != nil {
		t.Fatalf("plan: %v\n%s", err, out)
	}
	i := slices.IndexFunc(plan.Services, func(s plannedService) bool { return s.Name == name })
	if i < 0 {
		t.Fatalf("spanlb does not claim the Service %s:\n%s", name, out)
	}
	return plan.Services[i]
}

func wantPlan(t *testing.T, manifests, name, policy string, regions []string) {
	t.Helper()
	svc := planService(t, manifests, name)
	var got []string
	for _, b := range svc.Balancers {
		got = append(got, b.Provider+"/"+b.Region)
	}
	if !slices.Equal(got, regions) || svc.Policy != policy || len(svc.Problems) > 0 {
		t.Errorf("the plan is %+v, want %v under %s, and no problem", svc, regions, policy)
	}
}
