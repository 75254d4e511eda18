package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

type planReport struct {
	Services []struct {
		Name, Hostname     string
		Balancers, Retired []struct{ Action, Region string }
	}
}

func (p planReport) actions() (lines []string) {
	for _, s := range p.Services {
		for _, b := range slices.Concat(s.Balancers, s.Retired) {
			lines = append(lines, b.Action+" "+s.Name+" "+b.Region)
		}
	}
	return lines
}

func TestPlanAndDoctor(t *testing.T) {
	s := start(t, nbg, fsn, newark)
	s.apply(t, service("web", ""))
	s.webPod(t, "web", "nbg-a")
	s.ready(t, "web")
	t.Run("doctor", func(t *testing.T) { testDoctor(t, s) })
	t.Run("plan", func(t *testing.T) { testPlan(t, s) })
}

// testPlan runs as a user who may write nothing and read no Secret.
func testPlan(t *testing.T, s *shell) {
	s.Controller.Stop()
	reader := s.user(t, "reader",
		"namespaces, configmaps, nodes, pods, services, endpointslices, cloudaccounts, regionalbalancers")
	s.awaitOutput(t, "plan --kubeconfig "+reader, "keep hetzner/nbg1", sandbox.Hostname("default", "web"),
		"Local would save about", "EUR + 10.00 USD", "3 to keep", "estimates")
	s.World.ResetRequests()

	local := service("web", "externalTrafficPolicy: Local")
	deployment := func(spec string) string {
		return build.YAML("apps/v1", "Deployment", "web", "",
			"spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {"+spec+"}}}")
	}
	for name, c := range map[string]struct{ files, want string }{
		"no change": {service("web", ""), "keep web fsn1, keep web nbg1, keep web us-east"},
		"a new Service": {service("api", "externalTrafficPolicy: Local"),
			"create api nbg1, keep web fsn1, keep web nbg1, keep web us-east"},
		"to Local":      {local, "update web nbg1, retire web fsn1, retire web us-east"},
		"Pods stay put": {local + deployment(""), "update web nbg1, retire web fsn1, retire web us-east"},
		"Pods move": {local + deployment("nodeSelector: {topology.kubernetes.io/region: us-east}"),
			"update web us-east, retire web fsn1, retire web nbg1"},
		"to NodePort": {strings.Replace(local, "LoadBalancer", "NodePort", 1),
			"delete web fsn1, delete web nbg1, delete web us-east"},
		"a new node": {
			build.YAML("v1", "Node", "hel-a", "labels: {topology.kubernetes.io/region: hel1}",
				"spec: {providerID: 'hcloud://7'}"),
			"keep web fsn1, create web hel1, keep web nbg1, keep web us-east",
		},
	} {
		r := s.run(t, c.files, "plan", "--kubeconfig", reader, "-f", "-", "-o", "json")
		if got := strings.Join(decode[planReport](t, r).actions(), ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
	must.OK(t, s.run(t, "", "plan", "--zone", "other.example.com").has(0, "web.default.c1.eu.other.example.com"))
	withClass := service("web", "loadBalancerClass: spanlb.dev/global")
	must.OK(t, s.run(t, withClass, "plan", "--live", "-f", "-").has(0, "ClassImmutable"))
	must.OK(t, s.run(t, local, "plan", "-f", "-").has(0, "the input has no Node", "No Service for spanlb"))
	if requests := s.World.Requests(); len(requests) > 0 {
		t.Errorf("plan asked a cloud: %v", requests)
	}
}

func testDoctor(t *testing.T, s *shell) {
	doctor := func(args ...string) result {
		return s.run(t, "", append([]string{"doctor", "--resolver", s.Controller.DNS}, args...)...)
	}
	s.World.ResetRequests()
	s.awaitOutput(t, "doctor --resolver "+s.Controller.DNS, "ok install controller", "ok credentials aws",
		"ok credentials hetzner", "ok credentials linode",
		"ok nodes hetzner/fsn1 1 eligible node", "lb.example.com is served by ns1.example.com",
		"resolves to its balancers", "0 warnings, 0 failed")
	if writes := s.World.Writes(); len(writes) > 0 {
		t.Errorf("the doctor wrote: %v", writes)
	}
	must.OK(t, doctor("--zone", "elsewhere.example.com").has(1, "fail dns delegation", "elsewhere.example.com"))

	s.setHetznerToken(t, wrongToken)
	s.apply(t,
		build.YAML("v1", "Node", "lost", "", "spec: {providerID: 'aws:///i-1'}"),
		build.YAML("v1", "Pod", "ccm", "",
			"spec: {containers: [{name: ccm, image: linode/linode-cloud-controller-manager}]}"),
		build.YAML("spanlb.dev/v1alpha1", "CloudAccount", "linode", "", "spec: {provider: linode, maxBalancers: 1}"),
	)
	r := doctor()
	t.Log(r.out)
	must.OK(t, r.has(1, "fail credentials hetzner", "the Secret spanlb-system/hetzner", "ok credentials linode",
		"warn quota linode this cluster has 1 balancer, and maxBalancers allows 1",
		"warn nodes skipped lost: no region",
		"it claims Services with no class, and so does spanlb",
		"deletes NotReady nodes that it does not know, as it would fsn-a, lost, nbg-a"))
	if strings.Contains(r.out, wrongToken) {
		t.Error("the token is in the report")
	}
	if report := decode[struct{ Checks []struct{ Result string } }](t, doctor("-o", "json")); len(report.Checks) == 0 {
		t.Error("the JSON has no checks")
	}
}
