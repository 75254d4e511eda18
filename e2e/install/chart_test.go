//go:build e2e

package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

func render(t *testing.T, values string) (string, error) {
	t.Helper()
	return output(tool(t, "helm", "template", "spanlb", chart, "--namespace=spanlb-system",
		"--values", file(t, "{clusterID: c1, image: {repository: localhost/spanlb}}"), "--values", file(t, values)))
}

func TestBadValuesAreRefused(t *testing.T) {
	t.Parallel()
	const named = "zone: lb.example.com, controlPlaneRegion: eu, "
	for values, want := range map[string]string{
		`clusterID: ""`:                       "set clusterID",
		`clusterID: a.b`:                      "clusterID",
		`image: {repository: ""}`:             "make image",
		`replicas: 3`:                         "replicas",
		`dns: {ttl: soon}`:                    "ttl",
		`dns: {service: {nodePort: 70000}}`:   "nodePort",
		`linger: soon`:                        "linger",
		`accounts: {hetzner: {token: x}}`:     "token",
		`azureClientID: app`:                  "needs both",
		`dns: {enabled: true}`:                "need a zone",
		`zone: lb.example.com`:                "needs controlPlaneRegion",
		`bridge: true, rbac: {bridge: false}`: "needs rbac.bridge",
		`accounts: {a: {credentials: {token: x}, credentialsSecret: s}}`:                  "remove one",
		`monitoring: {prometheusRule: {enabled: true, without: [Typo]}}`:                  "no alert Typo",
		`dns: {hosts: [{address: 0.0.0.0, nodeSelector: {a: b}}]}`:                        "address",
		`dns: {hosts: [{address: ns1, nodeSelector: {a: b}}]}`:                            "address",
		`dns: {hosts: [{address: 192.0.2.53}]}`:                                           "nodeSelector",
		`dns: {hostPort: true, hosts: [{address: "2001:db8::53", nodeSelector: {a: b}}]}`: "remove dns.hostPort",
		named + `dns: {enabled: true}, externalDNS: {enabled: true}`:                      "dns.checkServers",
		named + `dns: {enabled: true, transfer: {notify: [203.0.113.7]}}`:                 "keySecret",

		`dns: {dnssecKeySecret: s}`:                 "have your DNS provider sign",
		`dns: {geoURLSecret: s}`:                    "set dns.enabled",
		`dns: {geoURL: geo.mmdb}`:                   "geoURL",
		`dns: {geoFile: geo.mmdb}`:                  "set both",
		`dns: {geoVolume: {emptyDir: {}}}`:          "set both",
		`dns: {clientRanges: {10.0.0.0/8: [1, 2]}}`: "clientRanges",
		`externalDNS: {route53: true}`:              "needs externalDNS.enabled",

		`dns: {geoURL: "https://geo.example", geoURLSecret: s}`:                               "keep one",
		`dns: {geoVolume: {emptyDir: {}}, geoFile: f, geoURLSecret: s}`:                       "keep one",
		named + `dns: {enabled: true, dnssecKeySecret: s, transfer: {keySecret: k, to: [a]}}`: "remove dns.transfer",
	} {
		_, err := render(t, "{"+values+"}")
		wantError(t, err, want)
	}
}

func TestValuesReachTheManifests(t *testing.T) {
	t.Parallel()
	const dns = "zone: lb.example.com, controlPlaneRegion: eu, dns: {enabled: true, "
	digest := "sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct{ values, object, want, not string }{
		{`maxBalancersPerService: 0`, "Deployment/spanlb", "--max-balancers-per-service=0", "--zone"},
		{`loadBalancerClasses: [a/b, c/d], defaultImplementation: true`, "Deployment/spanlb",
			"--load-balancer-class=a/b,c/d", "--bridge"},
		{`nodeBalancerBackendIPv4Subnet: 10.100.0.0/24`, "Deployment/spanlb",
			"--nodebalancer-backend-ipv4-subnet=10.100.0.0/24", "reserved-range"},
		{`nodeBalancerBackendIPv4ReservedRange: 10.100.0.252/30`, "Deployment/spanlb",
			"--nodebalancer-backend-ipv4-reserved-range=10.100.0.252/30", "ipv4-subnet"},
		{`azureTenantID: t, azureClientID: app, controller: {env: [{name: A, value: b}]}`, "Deployment/spanlb",
			"value: b\n        - name: AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"},
		{`azureTenantID: t, azureClientID: app`, "Deployment/spanlb", "api://AzureADTokenExchange", "--zone"},
		{dns + `replicas: 2}, azureTenantID: t, azureClientID: app`, "Deployment/spanlb-dns", "--zone", "azure"},
		{`image: {digest: "` + digest + `"}`, "Deployment/spanlb", "localhost/spanlb@" + digest, "0.1.0"},
		{`controller: {tolerations: [{operator: Exists}], podLabels: {app.kubernetes.io/name: other}}`,
			"Deployment/spanlb", "operator: Exists", "other"},
		{dns + `transfer: {keySecret: tsig, to: [203.0.113.0/24], notify: [203.0.113.7]}}`, "Deployment/spanlb",
			"spanlb-system.svc:5353,203.0.113.7", "tsig"},
		{dns + `transfer: {keySecret: tsig, to: [203.0.113.0/24]}}`, "Deployment/spanlb-dns",
			"secretName: tsig", "hostPort"},
		{dns + `geoURL: "https://geo.example/a?b=c,d"}`, "Deployment/spanlb-dns",
			"--dns-geo-url=https://geo.example/a?b=c,d", "volumes"},
		{dns + `geoVolume: null, clientRanges: {10.0.0.0/8: null, "2001:db8::/32": aws/eu-west-1}}`,
			"Deployment/spanlb-dns", "--dns-client-ranges=2001:db8::/32=aws/eu-west-1", "10.0.0.0"},
		{dns + `geoURLSecret: geo, env: [{name: A, value: b}]}`, "Deployment/spanlb-dns",
			"value: b\n        - name: GEO_URL", "--dns-geo-db"},
		{dns + `geoURLSecret: geo, dnssecKeySecret: private, clientRanges: {10.0.0.0/8: "53.27,-9.05"}}`,
			"Deployment/spanlb", "--dns-client-ranges=10.0.0.0/8=53.27,-9.05", "private"},
		{`zone: lb.example.com, controlPlaneRegion: eu, externalDNS: {enabled: true, route53: true}`,
			"Deployment/spanlb", "--external-dns-route53=true", "--dns-client-ranges"},
		{`accounts: {aws: {regions: {eu-west-1: {coordinates: "53.27,-9.05"}}}}`, "CloudAccount/aws",
			"coordinates: 53.27,-9.05", "credentials"},
		{dns + `service: {type: LoadBalancer}}`, "Service/spanlb-dns", "externalTrafficPolicy: Local",
			"loadBalancerClass"},
		{dns + `service: {nodePort: 30053}}`, "Service/spanlb-dns", "type: ClusterIP", "nodePort"},
		{`zone: lb.example.com, controlPlaneRegion: eu, externalDNS: {enabled: true}`, "Deployment/spanlb",
			"--external-dns", "--dns-ttl"},
		{`zone: lb.example.com, controlPlaneRegion: eu, externalDNS: {enabled: true}, dns: {ttl: 30s}`,
			"Deployment/spanlb", "--dns-ttl=30s", "--dns-listen"},
		{`accounts: {eu: {provider: linode, credentials: {token: x}}}`, "CloudAccount/eu",
			"credentialsSecret: spanlb-eu", "token"},
		{`rbac: {bridge: true}`, "ClusterRole/spanlb", "endpointslices", "metallb"},
		{`monitoring: {prometheusRule: {enabled: true, without: [SpanlbOrphans]}}`, "PrometheusRule/spanlb",
			"SpanlbNoLeader", "SpanlbOrphans"},
	} {
		manifests, err := render(t, "{"+c.values+"}")
		must.OK(t, err)
		text, err := yaml.Marshal(objects(t, manifests)[c.object].Object)
		must.OK(t, err)
		if !strings.Contains(string(text), c.want) || strings.Contains(string(text), c.not) {
			t.Errorf("with %s, %s should have %q and not %q:\n%s", c.values, c.object, c.want, c.not, text)
		}
	}
}

func TestEachDNSReplicaMountsItsFilesWhole(t *testing.T) {
	t.Parallel()
	manifests, err := render(t, `{zone: lb.example.com, controlPlaneRegion: eu, dns: {enabled: true,
		hosts: [{address: 192.0.2.53, nodeSelector: {a: b}}, {address: 192.0.2.54, nodeSelector: {a: c}}],
		dnssecKeySecret: signing, geoVolume: {name: mine, hostPath: {path: /srv}}, geoFile: /maps/city.mmdb}}`)
	must.OK(t, err)
	var want corev1.PodSpec
	must.OK(t, yaml.UnmarshalStrict([]byte(`
containers:
  - args: [--dns-geo-db=/etc/spanlb/geo/maps/city.mmdb, --dnssec-key-file=/etc/spanlb/dnssec/keys]
    volumeMounts:
      - {name: dnssec, mountPath: /etc/spanlb/dnssec, readOnly: true}
      - {name: geo, mountPath: /etc/spanlb/geo, readOnly: true}
# The files belong to root, so the Pod's user needs the default mode.
volumes:
  - {name: dnssec, secret: {secretName: signing, items: [{key: keys, path: keys}]}}
  - {name: geo, hostPath: {path: /srv}}`), &want))
	for _, name := range []string{"Deployment/spanlb-dns-1", "Deployment/spanlb-dns-2"} {
		var deployment appsv1.Deployment
		object := objects(t, manifests)[name].Object
		must.OK(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object, &deployment))
		pod := deployment.Spec.Template.Spec
		got := corev1.PodSpec{Volumes: pod.Volumes, Containers: []corev1.Container{{
			VolumeMounts: pod.Containers[0].VolumeMounts,
			Args: slices.DeleteFunc(pod.Containers[0].Args, func(arg string) bool {
				return !strings.Contains(arg, "/etc/")
			}),
		}}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestHostPortAloneRendersWithAWarning(t *testing.T) {
	t.Parallel()
	manifests, err := render(t, "{zone: lb.example.com, controlPlaneRegion: eu, dns: {enabled: true, hostPort: true}}")
	must.OK(t, err)
	if !strings.Contains(manifests, "hostPort: 53}") || !strings.Contains(manifests, "WARNING: dns.hostPort") {
		t.Errorf("want the port and a warning in\n%s", manifests)
	}
}

// On an update, unlike a create, the API server gives TCP and UDP on one port a nodePort each.
func TestUpgradeFromClusterIPSharesOneNodePort(t *testing.T) {
	t.Parallel()
	c := newCluster(t, sandbox.Options{NoPods: true})
	upgrade := func(service string) (notes string, nodePorts []string) {
		notes, err := output(c.tool(t, "helm", "upgrade", "--install", "spanlb", chart, "--namespace=spanlb-system",
			"--values", file(t, "{clusterID: c1, image: {repository: localhost/spanlb}, zone: lb.example.com, "+
				"controlPlaneRegion: eu, dns: {enabled: true, service: {"+service+"}}}")))
		must.OK(t, err)
		return notes, strings.Fields(c.kubectl(t, "get", "service/spanlb-dns", "--namespace=spanlb-system",
			"-o=jsonpath={.spec.ports[*].nodePort}"))
	}
	const advice = "set dns.service.nodePort"
	upgrade("")
	if notes, ports := upgrade("type: LoadBalancer"); ports[0] == ports[1] || !strings.Contains(notes, advice) {
		t.Errorf("got the nodePorts %v, want two and advice in\n%s", ports, notes)
	}
	for _, from := range []string{"two nodePorts", "ClusterIP"} {
		notes, ports := upgrade("type: LoadBalancer, nodePort: 30053")
		if fmt.Sprint(ports) != "[30053 30053]" || strings.Contains(notes, advice) {
			t.Errorf("from %s, got the nodePorts %v and\n%s", from, ports, notes)
		}
		upgrade("nodePort: 30053")
	}
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	t.Parallel()
	fresh := t.TempDir()
	makeRelease(t, "manifests", "GENERATED="+fresh)
	for _, folder := range []string{"chart/crds", "manifests"} {
		// Versions of Helm differ in white space.
		load := func(root string) map[string]string {
			paths, err := filepath.Glob(filepath.Join(root, folder, "*.yaml"))
			must.OK(t, err)
			all := map[string]string{}
			for _, path := range paths {
				for name, object := range objects(t, must.Read(t, path)) {
					all[filepath.Base(path)+": "+name] = fmt.Sprint(object.Object)
				}
			}
			return all
		}
		if diff := cmp.Diff(load(checkout+"/deploy"), load(fresh)); diff != "" {
			t.Errorf("deploy/%s is stale; run `make manifests`:\n%s", folder, diff)
		}
	}
}
