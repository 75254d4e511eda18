//go:build e2e

package install

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

var demoRegions = []string{"aws/eu-west-1", "hetzner/hel1", "hetzner/nbg1", "linode/us-east"}

// exampleCluster has the nodes of demo.yaml, and spanlb as values.yaml installs it.
type exampleCluster struct{ *cluster }

func TestExamples(t *testing.T) {
	t.Parallel()
	g := exampleCluster{newCluster(t, sandbox.Options{})}
	g.apply(t, "demo.yaml")
	g.kubectl(t, "label", "nodes", "nuremberg", "example.com/nameserver=ns1")
	g.kubectl(t, "label", "nodes", "helsinki", "example.com/nameserver=ns2")
	must.OK(t, g.install(t, examples+"/values.yaml", "--wait"))
	g.start(t, "spanlb", g.start(t, "spanlb-dns-1"))

	checks := map[string]func(*testing.T){
		"values.yaml": g.values, "demo.yaml": g.demo, "pinned.yaml": g.pinned,
		"reserved-addresses.yaml": g.reserved, "recipes": g.recipes, "app-chart": g.appChart,
		"group.yaml": g.group,
	}
	entries, err := os.ReadDir(examples)
	must.OK(t, err)
	for _, entry := range entries {
		if check := checks[entry.Name()]; check != nil {
			t.Run(entry.Name(), check)
		} else {
			t.Errorf("no test applies deploy/examples/%s", entry.Name())
		}
	}
}

func (g exampleCluster) apply(t *testing.T, name string) {
	g.kubectl(t, "apply", "-f", examples+"/"+name)
}

func (g exampleCluster) wantServed(t *testing.T, namespace, name string, regions ...string) (addresses []netip.Addr) {
	t.Helper()
	must.OK(t, g.await(t.Context(), func() (err error) {
		addresses, err = g.served(t.Context(), namespace, name, regions...)
		return err
	}))
	return addresses
}

func (g exampleCluster) service(t *testing.T, namespace, name string) *corev1.Service {
	svc, err := g.Clientset.CoreV1().Services(namespace).Get(t.Context(), name, metav1.GetOptions{})
	must.OK(t, err)
	return svc
}

func (g exampleCluster) values(t *testing.T) {
	g.kubectl(t, "wait", "--for=condition=Ready", "--timeout=2m", "cloudaccount/hetzner", "cloudaccount/linode",
		"cloudaccount/aws")
	// A hostPort with no address would also take the node's own resolver.
	got := g.kubectl(t, "get", "pods", "--namespace", sandbox.Namespace, "--selector=app.kubernetes.io/component=dns",
		`-o=jsonpath={range .items[*]}{.spec.nodeName} {.spec.containers[0].ports[?(@.hostPort==53)].hostIP};{end}`)
	if want := "nuremberg 192.0.2.53 192.0.2.53;helsinki 198.51.100.53 198.51.100.53;"; got != want {
		t.Errorf("port 53 is taken at %q, want %q", got, want)
	}
}

func (g exampleCluster) demo(t *testing.T) {
	g.wantServed(t, "default", "web", demoRegions...)

	binary, err := sandbox.BuildController()
	must.OK(t, err)
	var plan struct {
		Services []struct {
			Balancers []struct{ Provider, Region string }
		}
	}
	must.OK(t, json.Unmarshal([]byte(run(t, binary, "plan", "-f", examples+"/demo.yaml", "-o", "json")), &plan))
	var planned []string
	for _, svc := range plan.Services {
		for _, b := range svc.Balancers {
			planned = append(planned, b.Provider+"/"+b.Region)
		}
	}
	if !slices.Equal(planned, demoRegions) {
		t.Errorf("the plan has %v, want %v", planned, demoRegions)
	}
}

func (g exampleCluster) pinned(t *testing.T) {
	g.apply(t, "pinned.yaml")
	g.wantServed(t, "default", "pinned", "hetzner/nbg1")
}

func (g exampleCluster) primaryIP(t *testing.T, name, location string) netip.Addr {
	ip, err := g.Hetzner.AddPrimaryIP(name, location, sim.IPv4)
	must.OK(t, err)
	return netip.MustParseAddr(ip.String())
}

func wantAmong(t *testing.T, addresses []netip.Addr, wanted ...netip.Addr) {
	t.Helper()
	for _, a := range wanted {
		if !slices.Contains(addresses, a) {
			t.Errorf("the addresses are %v, without %s", addresses, a)
		}
	}
}

func (g exampleCluster) reserved(t *testing.T) {
	primary := g.primaryIP(t, "shop-ipv4", "nbg1")
	elastic, err := g.AWS.Region("eu-west-1").AddElasticIP(awssim.Tags{"Name": "shop"})
	must.OK(t, err)
	g.apply(t, "reserved-addresses.yaml")
	wantAmong(t, g.wantServed(t, "default", "shop", "aws/eu-west-1", "hetzner/nbg1"), primary, elastic.IP)
}

// recipes has the real scheduler spread the proxies' Pods, which plan only estimates.
func (g exampleCluster) recipes(t *testing.T) {
	var services []corev1.Service
	for name, render := range proxyRecipes {
		p := render(t, must.Read(t, recipes+name))
		g.kubectl(t, "create", "namespace", p.service.Namespace)
		g.kubectl(t, "apply", "-f", file(t, p.manifests(t)))
		services = append(services, p.service)
	}
	for _, svc := range services {
		g.wantServed(t, svc.Namespace, svc.Name, demoRegions...)
		shown := g.service(t, svc.Namespace, svc.Name).Status.LoadBalancer.Ingress
		if len(shown) != 1 || shown[0].Hostname != sandbox.Hostname(svc.Namespace, svc.Name) {
			t.Errorf("the status of %s shows %v, want only the stable name", svc.Name, shown)
		}
	}
}

func (g exampleCluster) group(t *testing.T) {
	g.apply(t, "group.yaml")
	site := g.wantServed(t, "team", "site", "hetzner/nbg1")
	must.OK(t, g.await(t.Context(), func() error {
		admin, err := g.ReadyService(t.Context(), "team", "admin")
		if err != nil {
			return err
		}
		shown := admin.Status.LoadBalancer.Ingress
		return wait.That(len(shown) == len(site) && slices.Contains(site, netip.MustParseAddr(shown[0].IP)),
			"admin has %v, and site %v", shown, site)
	}))
}

func (g exampleCluster) appChart(t *testing.T) {
	address := g.primaryIP(t, "app-ipv4", "hel1")
	must.OK(t, g.helm(t, "install", "app", examples+"/app-chart", "-f", file(t, fmt.Sprintf(`
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/region, operator: In, values: [hel1]}]}]
service:
  annotations: {spanlb.dev/preserve: true}
  sessionAffinity: ClientIP
  loadBalancerIP: %s
`, address))))
	wantAmong(t, g.wantServed(t, "default", "app", "hetzner/hel1"), address)
	svc := g.service(t, "default", "app")
	if svc.Annotations["spanlb.dev/preserve"] != "true" || svc.Spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		t.Errorf("the values did not reach the Service: %v", svc)
	}
}
