package scenarios

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const linodePrefix = "service.beta.kubernetes.io/linode-loadbalancer-"

func TestBadEditKeepsSettingsAndFollowsTargets(t *testing.T) {
	f, svc := running(t)
	edit(f, svc, func(svc *corev1.Service) {
		annotated("spanlb.dev/health-check-interval", "soon")(svc)
		svc.Spec.Ports[0].NodePort = 30009
		svc.Spec.Ports = append(svc.Spec.Ports, corev1.ServicePort{Name: "more", Port: 81})
	})
	f.awaitProblem(svc, "InvalidAnnotation", "spanlb.dev/health-check-interval", `"soon"`, "want a duration")
	f.awaitWarning(svc, "last accepted settings")
	f.addNodes("n2 hetzner/nbg1", "f1 hetzner/fsn1")
	f.awaitClouds("hetzner/nbg1 n1,n2", "linode/us-east l1")
	f.eventually(func() error {
		for _, b := range f.Balancers() {
			if len(b.Ports) != 1 || b.Ports[0].TargetPort != 30009 {
				return fmt.Errorf("%s has ports %+v; want the accepted one on its new nodePort", b.Region, b.Ports)
			}
		}
		return nil
	})

	edit(f, svc, without("spanlb.dev/health-check-interval"))
	f.awaitClouds("hetzner/fsn1 f1", "hetzner/nbg1 n1,n2", "linode/us-east l1")
	f.awaitReady(svc)
}

func TestNarrowingClosesWhatCannotFollow(t *testing.T) {
	f, svc := running(t)
	before := f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east")
	edit(f, svc, build.SourceRanges("127.0.0.0/8"))
	f.awaitClouds("hetzner/nbg1", "linode/us-east l1")
	f.awaitPublished(svc, "linode/us-east")
	f.awaitProblem(svc, "UnsupportedSetting", "closed and unpublished")

	edit(f, svc, build.SourceRanges())
	if after := f.awaitPublished(svc, "hetzner/nbg1", "linode/us-east"); !slices.Equal(before, after) {
		t.Errorf("the addresses are %v; were %v", after, before)
	}
	f.awaitTraffic(before)
}

func TestNarrowingThatTheCloudRefusesCloses(t *testing.T) {
	f := start(t, "l1 linode/us-east")
	f.pod("l1")
	svc := f.service("web")
	f.awaitReady(svc)
	edit(f, svc, annotated(linodePrefix+"firewall-id", "999999"))
	f.awaitClouds("linode/us-east")
	f.awaitPublished(svc)

	edit(f, svc, without(linodePrefix+"firewall-id"))
	f.awaitTraffic(f.awaitPublished(svc, "linode/us-east"))
}

func TestNarrowingThatAGrantBlocksCloses(t *testing.T) {
	f := start(t, "l1 linode/us-east")
	f.pod("l1")
	firewall := f.Linode.AddFirewall("open", linode.Rules{InboundPolicy: "ACCEPT", OutboundPolicy: "ACCEPT"})
	svc := f.service("web", annotated(linodePrefix+"firewall-id", strconv.Itoa(firewall)))
	f.awaitReady(svc)
	f.editAccount("linode", func(a *v1alpha1.CloudAccountSpec) {
		a.Grants = []v1alpha1.Grant{{Namespaces: []string{"*"}, Only: &v1alpha1.AllowedResources{}}}
	})
	f.awaitProblem(svc, "NotGranted", "only.firewalls")
	f.awaitPublished(svc, "linode/us-east")

	edit(f, svc, build.SourceRanges("192.0.2.0/24"))
	f.awaitClouds("linode/us-east")
	f.awaitPublished(svc)
}

func TestAnyCloudsInternalAnnotationMakesAllInternal(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1", "l1 linode/us-east")
	f.pod("n1")
	svc := f.service("web", annotated("networking.gke.io/load-balancer-type", "Internal"))
	f.awaitProblem(svc, "UnsupportedSetting", "linode/us-east")
	if addresses := f.awaitPublished(svc, "hetzner/nbg1"); len(addresses) != 1 || !addresses[0].IsPrivate() {
		t.Errorf("the addresses are %v; want one private", addresses)
	}
}

func TestCreateOnlyEditNeedsAllowReplace(t *testing.T) {
	f := start(t, "n1 hetzner/nbg1")
	f.pod("n1")
	svc := f.service("web")
	f.awaitReady(svc)
	first := f.balancer("hetzner/nbg1")
	ip := f.primaryIP("replacement", "nbg1")

	edit(f, svc, annotated("spanlb.dev/addresses", "hetzner=replacement"))
	f.awaitProblem(svc, "CreateOnlySetting", ip, "spanlb.dev/allow-replace")
	f.awaitResyncs("hetzner")
	if now := f.balancer("hetzner/nbg1"); now.ID != first.ID {
		t.Fatal("the balancer was replaced unasked")
	}

	edit(f, svc, annotated("spanlb.dev/allow-replace", "true"))
	f.awaitPhase(svc, "hetzner/nbg1.g2", v1alpha1.Published)
	f.awaitClouds("hetzner/nbg1 n1")
	if now := f.balancer("hetzner/nbg1"); !slices.Contains(now.Addresses, ip) {
		t.Fatalf("the new balancer has %q; want %s", now.Addresses, ip)
	}
	f.awaitReady(svc)

	// A third generation would need the address that the second holds.
	f.primaryIPv6("replacement-v6", "nbg1")
	edit(f, svc, annotated("spanlb.dev/addresses", "hetzner=replacement, hetzner=replacement-v6"))
	f.awaitProblem(svc, "CreateOnlySetting", "a new one would need "+ip)

	// After its RegionalBalancers are lost, the second generation is found again and not duplicated.
	edit(f, svc, annotated("spanlb.dev/addresses", "hetzner=replacement"))
	f.awaitReady(svc)
	f.Controller.Kill()
	f.forceDeleteRegionals(svc)
	f.World.ResetRequests()
	f.restart()
	f.awaitPhase(svc, "hetzner/nbg1", v1alpha1.Published)
	f.wantNoWrites()
	f.delete(svc)
	f.awaitClouds()
}

func TestHostnameOnlyStatus(t *testing.T) {
	f, svc := running(t)
	edit(f, svc, annotated("spanlb.dev/hostname-only", "True"))
	f.eventually(func() error {
		f.must(f.refresh(svc))
		in := svc.Status.LoadBalancer.Ingress
		if len(in) != 1 || in[0].IP != "" || in[0].Hostname != svc.Annotations[v1alpha1.HostnameAnnotation] {
			return fmt.Errorf("the status lists %+v; want the stable name alone", in)
		}
		return nil
	})
}

func TestAnErrorAboutAPortClosesNothing(t *testing.T) {
	f := start(t, "l1 linode/us-east")
	f.pod("l1")
	svc := f.service("web")
	f.awaitReady(svc)
	edit(f, svc, func(svc *corev1.Service) {
		svc.Spec.LoadBalancerSourceRanges = []string{"127.0.0.0/8"}
		svc.Spec.Ports = append(svc.Spec.Ports, corev1.ServicePort{Name: "https", Port: 443})
		annotated(linodePrefix+"port-443", `{"protocol": "https", "tls-secret-name": "missing"}`)(svc)
	})
	f.awaitProblem(svc, "CertificateUnavailable")
	if status := f.mustRegional(svc, "linode/us-east").Status; status.Closed || len(status.Applied.SourceRanges) != 1 {
		t.Fatalf("the firewall is right, and the status is %+v", status)
	}
	f.awaitTraffic(f.awaitPublished(svc, "linode/us-east"))
}

func TestRetriesDoNotOpenAClosedBalancer(t *testing.T) {
	f := start(t, "l1 linode/us-east")
	f.pod("l1")
	svc := f.service("web", build.SourceRanges("127.0.0.0/8"))
	f.awaitReady(svc)
	edit(f, svc, func(svc *corev1.Service) {
		svc.Spec.LoadBalancerSourceRanges = nil
		annotated(linodePrefix+"firewall-id", "999999")(svc)
	})
	f.awaitProblem(svc, "FirewallUnavailable", "closed and unpublished")
	f.World.ResetRequests()
	f.restart()
	f.awaitResyncs("linode")
	f.wantNoWrites()
	f.awaitClouds("linode/us-east")
}
