//go:build e2e

package install

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/metallb"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// everything turns on each option of the chart that adds an object or a permission.
const everything = `
clusterID: c1
controlPlaneRegion: eu
zone: lb.example.com
image: {repository: localhost/spanlb}
controller: {extraArgs: [--resync=3s]}
accounts:
  hetzner: {credentials: {token: %q}}
  linode: {credentialsSecret: linode}
  aws: {credentialsSecret: aws, options: {only-regions: "eu-west-1,us-west-2", request-rate-factor: "20"}}
  metallb:
    options: {class: metallb.io/metallb}
    regions: {ams: {options: {public-pools: ams}}, ber: {options: {public-pools: ber}}}
  appliances:
    provider: static
    options: {health-check: "false"}
    regions: {lon: {options: {public-addresses: 198.51.100.1}}, par: {options: {public-addresses: 198.51.100.2}}}
dns:
  enabled: true
  checkServers: [%q]
  extraArgs: [--dns-rate-limit=1]
  dnssecKeySecret: signing
  geoURLSecret: geo
  clientRanges: {10.1.0.0/16: hetzner/nbg1, 192.0.2.0/24: "53.27,-9.05"}
externalDNS: {enabled: true, route53: true}
readinessGates: true
injectGate: true
holdLastNode: true
rbac: {tlsSecrets: {default: [web-tls]}}
policies:
  internalOnly: {namespaces: [intranet], namespaceSelector: {matchLabels: {exposure: internal}}}
monitoring: {serviceMonitor: {enabled: true}, prometheusRule: {enabled: true}, dashboard: {enabled: true}}
`

var secureService = build.ServiceYAML("", "secure",
	"loadBalancerClass: spanlb.dev/global, ports: [{port: 443, targetPort: 80}]",
	"spanlb.dev/regions: linode/us-east", "spanlb.dev/dns-probe: none",
	`service.beta.kubernetes.io/linode-loadbalancer-port-443: '{"protocol": "https", "tls-secret-name": "web-tls"}'`)

// emptyZoneServer stands for a DNS provider that has dropped every record.
func (c *cluster) emptyZoneServer(t *testing.T) string {
	address, err := c.ReservePort()
	must.OK(t, err)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		reply.Authoritative = true
		_ = w.WriteMsg(reply)
	})
	listener, err := net.Listen("tcp", address)
	must.OK(t, err)
	packets, err := net.ListenPacket("udp", address)
	must.OK(t, err)
	t.Cleanup(func() { listener.Close(); packets.Close() })
	go func() { _ = dns.ActivateAndServe(listener, nil, handler) }()
	go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
	return address
}

// installation is a cluster on which the chart is installed, upgraded and removed.
type installation struct {
	*cluster
	values          string
	controller, dns *sandbox.Controller
	geoRequested    atomic.Bool
}

func newInstallation(t *testing.T) *installation {
	i := &installation{
		cluster: newCluster(t, sandbox.Options{Nodes: nodesOfBothSides(), APIServerArgs: mutatingPolicies}),
	}
	metallb.ForTest(t, i.ControlPlane, metallb.Options{Class: metallb.Class})
	manifests := metallb.Pool("ams", "203.0.113.0/28") + metallb.Advertisement(metallb.L2, "ams", "ams") +
		metallb.Pool("ber", "203.0.113.16/28") + metallb.Advertisement(metallb.BGP, "ber", "ber") +
		build.CRDYAML("externaldns.k8s.io", "v1alpha1", "DNSEndpoint", "dnsendpoints") +
		build.CRDYAML("monitoring.coreos.com", "v1", "ServiceMonitor", "servicemonitors") +
		build.CRDYAML("monitoring.coreos.com", "v1", "PrometheusRule", "prometheusrules")
	must.OK(t, i.Apply(t.Context(), manifests))
	certificate, err := sim.SelfSigned("web.example.com")
	must.OK(t, err)
	must.OK(t, i.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: build.Meta("default", "web-tls"), Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{corev1.TLSCertKey: certificate.CertPEM, corev1.TLSPrivateKeyKey: certificate.KeyPEM},
	}))
	i.kubectl(t, "label", "namespace", sandbox.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	i.createDNSSecrets(t)
	i.values = file(t, fmt.Sprintf(everything, sandbox.HetznerToken, i.emptyZoneServer(t)))
	return i
}

func TestInstall(t *testing.T) {
	t.Parallel()
	i := newInstallation(t)
	// The chart's Pods run no real container, but they must be admitted and scheduled.
	must.OK(t, i.install(t, i.values, "--wait"))
	i.dns = i.start(t, "spanlb-dns")
	i.controller = i.start(t, "spanlb", i.dns)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"create", i.create},
		{"steering and signing", i.dnsValues},
		{"planned work", i.plannedWork},
		{"metrics", i.metrics},
		{"tenants cannot write balancers", i.balancersAreProtected},
		{"tenants read their own history", i.historyIsProtected},
		{"tenants cannot forge children", i.childrenAreProtected},
		{"internal only", i.internalOnly},
		{"move and delete", i.moveAndDelete},
		{"least privilege", i.leastPrivilege},
		{"upgrade", i.upgrade},
		{"uninstall and plain manifests", i.uninstall},
		{"a missing permission", i.missingPermission},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (i *installation) create(t *testing.T) {
	// The counter of errors appears with the first one.
	i.World.Inject(sim.Fault{Kind: sim.ServerError, Provider: "hetzner", WritesOnly: true, Count: 1})
	must.OK(t, i.serveFrom(t.Context(), "a", i.dns))
	must.OK(t, i.Apply(t.Context(), secureService))
	must.OK(t, i.await(t.Context(), func() error {
		_, err := i.served(t.Context(), "default", "secure", "linode/us-east")
		return err
	}))
}

func (i *installation) moveAndDelete(t *testing.T) {
	// Only an edit makes spanlb patch its RegionalBalancers, which exercises that permission.
	i.kubectl(t, "annotate", "service/web", "spanlb.dev/dns-ttl=2s")
	must.OK(t, i.serveFrom(t.Context(), "b", i.dns))
	if all := i.Balancers(); len(all) != 4 {
		t.Errorf("the clouds have %v, want one balancer each and the one for TLS", idsOf(all))
	}
	must.OK(t, i.deleteServices(t.Context(), "web", "secure"))
	must.OK(t, i.await(t.Context(), func() error {
		left := i.kubectl(t, "get", "dnsendpoints,regionalbalancers", "-A", "-o=name")
		return wait.That(left == "", "still there: %s", left)
	}))
}

func (i *installation) leastPrivilege(t *testing.T) {
	i.wantLeastPrivilege(t)
	for _, question := range []string{
		"spanlb list secrets -n default", "spanlb get secrets/other -n default",
		"spanlb get secrets/web-tls -n kube-system",
		"spanlb patch nodes", "spanlb update leases/other -n spanlb-system",
		"spanlb create configmaps/other -n spanlb-system",
		"spanlb-dns list secrets -n spanlb-system",
	} {
		account, words, _ := strings.Cut(question, " ")
		args := append([]string{"auth", "can-i", "--as=system:serviceaccount:spanlb-system:" + account},
			strings.Fields(words)...)
		if answer, _ := output(i.tool(t, i.kubectlPath, args...)); strings.TrimSpace(answer) != "no" {
			t.Errorf("%s: %q, want no", question, answer)
		}
	}
}

func (i *installation) upgrade(t *testing.T) {
	wantError(t, i.install(t, i.values, "--set=clusterID=c2"), `clusterID was "c1"`)

	wantError(t, i.install(t, i.values, "--set=zone=lb.example.net"), "renameFrom=c1.eu.lb.example.com")
	must.OK(t, i.install(t, i.values, "--set=zone=lb.example.net,renameFrom=c1.eu.lb.example.com", "--dry-run=server"))

	// A CRD that is out of date, and that something other than Helm manages.
	const field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/outdated"
	i.kubectl(t, "patch", "crd", "regionalbalancers.spanlb.dev", "--type=json",
		`--patch=[{"op": "remove", "path": "`+field+`"}]`)
	wantError(t, i.install(t, i.values),
		"helm show crds CHART | kubectl apply --server-side --force-conflicts --field-manager=helm -f -")
	i.kubectl(t, "apply", "--server-side", "--force-conflicts", "--field-manager=helm", "-f",
		file(t, run(t, "helm", "show", "crds", chart)))
	must.OK(t, i.install(t, i.values, "--set=logLevel=debug"))
}

func (i *installation) uninstall(t *testing.T) {
	must.OK(t, i.serveFrom(t.Context(), "a", i.dns))
	kept := func() string {
		return i.kubectl(t, "get", "crd/cloudaccounts.spanlb.dev", "crd/regionalbalancers.spanlb.dev",
			"secret/spanlb-hetzner", "cloudaccount/hetzner", "cloudaccount/aws",
			"--namespace", sandbox.Namespace, "-o=custom-columns=:metadata.uid,:metadata.deletionTimestamp") +
			i.kubectl(t, "get", "regionalbalancers", "-o=custom-columns=:metadata.uid,:metadata.deletionTimestamp") +
			fmt.Sprint(idsOf(i.Balancers()))
	}
	before := kept()
	i.controller.Stop()
	i.dns.Stop()
	must.OK(t, i.helm(t, "uninstall", "spanlb", "--namespace", sandbox.Namespace))
	if after := kept(); after != before {
		t.Fatalf("before the uninstall:\n%s\nafter:\n%s", before, after)
	}
	// A new release takes back what was kept.
	must.OK(t, i.install(t, i.values))
	must.OK(t, i.helm(t, "uninstall", "spanlb", "--namespace", sandbox.Namespace, "--wait"))

	// The plain manifests grant nothing for MetalLB, so that is added by hand.
	i.kubectl(t, "apply", "-f", i.plain(t, "spanlb-with-dns.yaml"))
	i.kubectl(t, "create", "clusterrole", "metallb", "--verb=list,update",
		"--resource=services,events,ipaddresspools,servicel2statuses,servicebgpstatuses")
	i.kubectl(t, "create", "clusterrolebinding", "metallb", "--clusterrole=metallb",
		"--serviceaccount=spanlb-system:spanlb")
	server := i.start(t, "spanlb-dns")
	i.start(t, "spanlb", server)
	must.OK(t, i.serveFrom(t.Context(), "a", server))
	if after := kept(); after != before {
		t.Errorf("before the uninstall:\n%s\nunder the plain manifests:\n%s", before, after)
	}
	must.OK(t, i.deleteServices(t.Context(), "web"))
}

// plain fills in one of the plain manifests, and turns its probes off.
func (i *installation) plain(t *testing.T, name string) string {
	return file(t, strings.NewReplacer(
		"YOUR_CLUSTER_ID", sandbox.ClusterID, "YOUR_REGION", sandbox.ControlPlaneRegion, "YOUR_ZONE", sandbox.Zone,
		"YOUR_NAMESERVERS", "ns1.example.com", "YOUR_IMAGE", "localhost/spanlb", "YOUR_TAG", "test",
		"--dns-probe-ranges=public", "--dns-probe-ranges=none",
	).Replace(must.Read(t, checkout+"/deploy/manifests/"+name)))
}

// missingPermission shows that the test detects a missing permission, even one that spanlb can work
// without. It runs last, since the refusal stays in the audit log.
func (i *installation) missingPermission(t *testing.T) {
	i.kubectl(t, "apply", "-f", i.plain(t, "spanlb.yaml"))
	roles := i.Clientset.RbacV1().ClusterRoles()
	role, err := roles.Get(t.Context(), "spanlb", metav1.GetOptions{})
	must.OK(t, err)
	for n, rule := range role.Rules {
		if slices.Contains(rule.APIGroups, "events.k8s.io") {
			role.Rules[n].Verbs = []string{"patch"}
		}
	}
	_, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	must.OK(t, err)
	i.start(t, "spanlb")
	wantError(t, i.serveFrom(t.Context(), "a", i.dns), "refused spanlb: create events.events.k8s.io")
}
