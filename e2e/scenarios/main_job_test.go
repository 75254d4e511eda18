package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var threeRegions = []string{"n1 hetzner/nbg1", "n2 hetzner/nbg1", "f1 hetzner/fsn1", "l1 linode/us-east"}

// running returns a Ready Service with a balancer in Hetzner and one in Linode.
func running(t *testing.T, options ...option) (*fixture, *corev1.Service) {
	t.Helper()
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	f.pod("n1")
	f.pod("l1")
	svc := f.service("web", options...)
	f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
	f.awaitReady(svc)
	f.World.ResetRequests()
	return f, svc
}

func TestClusterServiceSpansAllRegions(t *testing.T) {
	f := start(t, threeRegions...)
	f.pod("n1")
	svc := f.service("web", func(svc *corev1.Service) {
		svc.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	})
	f.awaitReady(svc)
	f.awaitClouds("hetzner/fsn1 f1", "hetzner/nbg1 n1,n2", "linode/us-east l1")
	addresses := f.awaitPublished(svc, "hetzner/fsn1", "hetzner/nbg1", "linode/us-east")
	f.awaitTraffic(addresses)

	var got, want []string
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		got = append(got, fmt.Sprint(ingress.IP, " ", *ingress.IPMode))
	}
	for _, b := range f.Balancers() {
		for _, a := range b.Addresses {
			want = append(want, a+" Proxy")
		}
	}
	if f.must(equal("the status lists", got, want)); len(got) != 6 {
		t.Errorf("the status lists %q; want both families of three balancers", got)
	}
}

// The manifests have no field of spanlb's: they are as CFKE's users write them.
func TestLocalServiceFollowsItsPods(t *testing.T) {
	f := start(t, threeRegions...)
	f.must(f.Apply(f.ctx(), fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: shop, namespace: %[1]s}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: shop}
  ports: [{port: 80, targetPort: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, namespace: %[1]s}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      nodeSelector: {cfke.io/provider: hetzner, topology.kubernetes.io/region: fsn1}
      containers: [{name: shop, image: nginx, ports: [{containerPort: 80}]}]
`, f.ns)))
	object := build.Meta(f.ns, "shop")
	svc := &corev1.Service{ObjectMeta: object}
	name := "shop." + f.ns + ".c1.eu.lb.example.com"

	for _, place := range []struct{ provider, region, node string }{
		{"hetzner", "fsn1", "f1"}, {"linode", "us-east", "l1"},
	} {
		edit(f, &appsv1.Deployment{ObjectMeta: object}, func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.NodeSelector = map[string]string{
				"cfke.io/provider": place.provider, corev1.LabelTopologyRegion: place.region,
			}
		})
		region := place.provider + "/" + place.region
		f.awaitClouds(region + " " + place.node)
		f.awaitTraffic(f.awaitPublished(svc, region))
		if got := svc.Annotations[v1alpha1.HostnameAnnotation]; got != name {
			t.Errorf("in %s the name is %q; want %q", region, got, name)
		}
	}
}

func TestOneFailingCloudHoldsUpNoOther(t *testing.T) {
	for kind, words := range map[sim.FaultKind]string{sim.Hang: "did not answer", sim.ServerError: "500"} {
		t.Run(string(kind), func(t *testing.T) {
			f := start(t, threeRegions...)
			f.pod("n1")
			lift := f.World.Inject(sim.Fault{Kind: kind, Provider: "linode"})
			svc := f.service("web")
			f.awaitTraffic(f.awaitPublished(svc, "hetzner/fsn1", "hetzner/nbg1"))
			f.awaitProblem(svc, "CloudError", "linode/us-east", words)
			f.awaitCondition(svc, v1alpha1.ServiceServing, metav1.ConditionTrue, "")
			f.awaitEvent(svc, "CloudError")

			f.addNodes("f2 hetzner/fsn1")
			f.awaitClouds("hetzner/fsn1 f1,f2", "hetzner/nbg1 n1,n2")

			lift()
			f.awaitReady(svc)
			f.awaitClouds("hetzner/fsn1 f1,f2", "hetzner/nbg1 n1,n2", "linode/us-east l1")
		})
	}
}

func TestOtherServicesAreNeverWritten(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	f.pod("n1")
	others := []*corev1.Service{
		f.service("other-class", class("example.com/other")),
		f.service("handed-to-aws", annotated("service.beta.kubernetes.io/aws-load-balancer-type", "external")),
		f.service("cluster-ip", toClusterIP),
		f.service("made-by-spanlb", func(svc *corev1.Service) {
			svc.Labels = map[string]string{v1alpha1.ServiceLabel: "parent"}
		}),
	}
	f.awaitReady(f.service("ours", class("spanlb.dev/global")))
	f.awaitResyncs("hetzner")
	f.awaitClouds("hetzner/nbg1 n1")
	for _, svc := range others {
		was := svc.ResourceVersion
		if f.must(f.refresh(svc)); svc.ResourceVersion != was {
			t.Errorf("Service %s was written: %+v", svc.Name, svc)
		}
	}
}

func TestRestartWritesNothing(t *testing.T) {
	f := start(t, append(threeRegions, "a1 aws/eu-west-1")...)
	f.pod("n1")
	f.pod("l1")
	services := []*corev1.Service{
		f.service("everywhere"), f.service("near", local, annotated("spanlb.dev/bridge", "true")),
	}
	f.awaitPublished(services[0], "aws/eu-west-1", "hetzner/fsn1", "hetzner/nbg1", "linode/us-east")
	f.awaitPublished(services[1], "hetzner/nbg1", "linode/us-east")
	f.awaitResyncs("hetzner")
	versions := func() (all []string) {
		var balancers v1alpha1.RegionalBalancerList
		f.must(f.Client.List(f.ctx(), &balancers))
		for _, rb := range balancers.Items {
			all = append(all, rb.Name+" "+rb.ResourceVersion)
		}
		for _, svc := range services {
			f.awaitReady(svc)
			all = append(all, svc.Name+" "+svc.ResourceVersion)
		}
		return all
	}
	before := versions()
	f.World.ResetRequests()

	f.restart()
	for _, provider := range []string{"hetzner", "linode", "aws"} {
		f.awaitResyncs(provider)
	}
	f.wantNoWrites()
	f.must(equal("after the restart the objects are", versions(), before))
}

func TestEveryNodeIsReplaced(t *testing.T) {
	f, svc := running(t)
	f.addNodes("n2 hetzner/nbg1", "l2 linode/us-east")
	f.pod("n2")
	f.must(f.RemoveNodes(f.ctx(), "n1", "l1"))
	f.awaitClouds("hetzner/nbg1 n2", "linode/us-east l2")
	f.awaitTraffic(f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"))
}

func TestNodePortChangeIsFollowed(t *testing.T) {
	f, svc := running(t)
	edit(f, svc, func(svc *corev1.Service) { svc.Spec.Ports[0].NodePort = 30007 })
	f.eventually(func() error {
		for _, b := range f.Balancers() {
			// The old nodePort is closed, so the target is healthy only if the health check moved too.
			if b.Ports[0].TargetPort != 30007 || len(b.Healthy) != 1 {
				return fmt.Errorf("%+v; want port 30007 and a healthy target", b)
			}
		}
		return nil
	})
	if check := f.Hetzner.LoadBalancers()[0].Services[0].HealthCheck; check.Port != 30007 {
		t.Errorf("Hetzner checks port %d; want 30007", check.Port)
	}
	f.awaitTraffic(f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"))
}

func TestLongNamesStayApart(t *testing.T) {
	long := strings.Repeat("n", 59)
	f := start(t, long+"1 hetzner/nbg1", long+"2 linode/us-east", long+"3 linode/us-east")
	f.pod(long + "1")
	for _, last := range []string{"a", "b"} {
		f.awaitReady(f.service(strings.Repeat("s", 62) + last))
	}
	hetzner, linode := "hetzner/nbg1 "+long+"1", "linode/us-east "+long+"2,"+long+"3"
	f.awaitClouds(hetzner, hetzner, linode, linode)
}

func TestRefusedRegionsSayWhy(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east", "c1 civo/lon1", "lost hetzner/nbg1")
	edit(f, node("lost"), func(n *corev1.Node) { delete(n.Labels, corev1.LabelTopologyRegion) })
	f.pod("l1")
	svc := f.service("web", annotated("spanlb.dev/presreve", "true"), build.SourceRanges("127.0.0.0/8"))
	f.awaitPublished(svc, "linode/us-east")
	f.awaitProblem(svc, "NoAccount", "civo/lon1", "hetzner/nbg1")
	f.awaitWarning(svc, "skipped node lost", "did you mean spanlb.dev/preserve?")
	f.awaitEvent(svc, "UnsupportedSetting")
	f.awaitClouds("linode/us-east l1")
}

func TestForeignBalancerOfOurNameIsLeftAlone(t *testing.T) {
	f, svc := running(t)
	f.Controller.Kill()
	f.stripOwnership()
	f.forceDeleteRegionals(svc)
	before := f.Balancers()
	f.restart()

	f.awaitProblem(svc, "NotOwned", "hetzner/nbg1", "linode/us-east")
	f.delete(svc)
	f.awaitGone(svc)
	after := f.Balancers()
	if !slices.EqualFunc(before, after, func(a, b sim.Balancer) bool { return fmt.Sprint(a) == fmt.Sprint(b) }) {
		t.Errorf("the foreign balancers are now %+v; were %+v", after, before)
	}
}
