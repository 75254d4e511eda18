package scenarios

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	hetznerPrefix = "load-balancer.hetzner.cloud/"
	awsPrefix     = "service.beta.kubernetes.io/aws-load-balancer-"

	nuremberg = "hetzner/nbg1"
	chicago   = "linode/us-ord"
	ireland   = "aws/eu-west-1"
	oregon    = "aws/us-west-2"
	iowa      = "gcp/us-central1"
	tokyo     = "azure/japaneast"
)

// manifest is a LoadBalancer Service for the test's Pods, in YAML. In it,
// ${hetzner}, ${linode} and ${aws} stand for the clouds' annotation prefixes.
type manifest struct {
	name        string
	annotations []string
	// spec has further fields. Without ports, the Service has port 80.
	spec []string
}

// Fields of a manifest's spec.
const (
	policyLocal = "externalTrafficPolicy: Local"
	bothStacks  = "ipFamilyPolicy: RequireDualStack"
	tlsPort     = "ports: [{port: 443, targetPort: 8080}]"
	udpPort     = "ports: [{port: 5300, protocol: UDP}]"
	awsClass    = "loadBalancerClass: service.k8s.aws/nlb"
)

func lines(all ...string) []string { return all }

// applyService is kubectl apply.
func (f *fixture) applyService(m manifest) *corev1.Service {
	f.t.Helper()
	spec := m.spec
	if !slices.ContainsFunc(spec, func(field string) bool { return strings.HasPrefix(field, "ports:") }) {
		spec = append(slices.Clone(spec), "ports: [{port: 80, targetPort: 8080}]")
	}
	prefixes := map[string]string{"hetzner": hetznerPrefix, "linode": linodePrefix, "aws": awsPrefix}
	text := build.ServiceYAML(f.ns, m.name, strings.Join(spec, ", "), m.annotations...)
	f.must(f.Apply(f.ctx(), os.Expand(text, func(cloud string) string { return prefixes[cloud] })))
	svc := build.ServiceRef(f.ns, m.name)
	f.must(f.refresh(svc))
	return svc
}

// serviceCase is a manifest and its expected result.
type serviceCase struct {
	// These are the fields of [manifest].
	name              string
	annotations, spec []string
	// in lists the regions that must be published, and carry traffic.
	in []string
	// refusal holds the reason why other regions are refused, followed by words that the message
	// must contain.
	refusal []string
	// check gets the published addresses.
	check func(f *fixture, svc *corev1.Service, addresses []netip.Addr)
}

// runCases applies all manifests at once, and then checks each in a subtest.
func (f *fixture) runCases(cases ...serviceCase) {
	var services []*corev1.Service
	for _, c := range cases {
		services = append(services, f.applyService(manifest{c.name, c.annotations, c.spec}))
	}
	for i, c := range cases {
		f.t.Run(c.name, func(t *testing.T) {
			f, svc := &fixture{Sandbox: f.Sandbox, t: t, ns: f.ns}, services[i]
			if c.refusal == nil {
				f.awaitReady(svc)
			} else {
				f.awaitProblem(svc, c.refusal[0], c.refusal[1:]...)
			}
			addresses := f.awaitPublished(svc, c.in...)
			f.must(equal("balancers were made in", f.regionsWithBalancers(svc), slices.Sorted(slices.Values(c.in))))
			for _, ingress := range svc.Status.LoadBalancer.Ingress {
				want := corev1.LoadBalancerIPModeProxy
				if in := f.regionOf(netip.MustParseAddr(ingress.IP)); in == iowa || in == tokyo {
					want = corev1.LoadBalancerIPModeVIP
				}
				wantSame(f, "the ipMode", *ingress.IPMode, want)
			}
			if svc.Spec.Ports[0].Port == 80 {
				f.awaitTraffic(addresses)
			}
			if c.check != nil {
				c.check(f, svc, addresses)
			}
		})
	}
}

func wantSame[T comparable](f *fixture, what string, got, want T) {
	f.t.Helper()
	if got != want {
		f.t.Errorf("%s: got %v; want %v", what, got, want)
	}
}

// regionsWithBalancers asks the clouds, and goes by the balancers' tags.
func (f *fixture) regionsWithBalancers(svc *corev1.Service) (regions []string) {
	for _, b := range f.BalancersOf(svc.Name) {
		regions = append(regions, b.Provider+"/"+b.Region)
	}
	slices.Sort(regions)
	return regions
}

func (f *fixture) balancerOf(svc *corev1.Service, region string) sim.Balancer {
	f.t.Helper()
	all := f.BalancersOf(svc.Name)
	i := slices.IndexFunc(all, func(b sim.Balancer) bool { return b.Provider+"/"+b.Region == region })
	if i < 0 {
		f.t.Fatalf("Service %s has no balancer in %s", svc.Name, region)
	}
	return all[i]
}

func (f *fixture) awaitRegions(svc *corev1.Service, want ...string) {
	f.t.Helper()
	f.eventually(func() error { return equal("there are balancers in", f.regionsWithBalancers(svc), want) })
}

func (f *fixture) awaitTargets(svc *corev1.Service, region string, want ...string) {
	f.t.Helper()
	f.eventually(func() error { return equal("the targets are", f.balancerOf(svc, region).Targets, want) })
}

// sendsProxyHeader checks that the Pods get a PROXY header through every address.
func sendsProxyHeader(version int) func(*fixture, *corev1.Service, []netip.Addr) {
	return func(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
		for _, a := range addresses {
			f.eventually(func() error {
				reply, err := f.Get(f.ctx(), a, 80)
				if err == nil && reply.Proxy != version {
					return fmt.Errorf("through %s the Pod gets PROXY version %d; want %d",
						f.regionOf(a), reply.Proxy, version)
				}
				return err
			})
		}
	}
}

func answersUDP(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
	for _, a := range addresses {
		f.eventually(func() error {
			_, err := sandbox.Ask(f.ctx(), f.Dial, "udp", netip.AddrPortFrom(a, 5300))
			return err
		})
	}
}

// terminatesTLS checks that a Pod answers through every address, behind a
// certificate for the domain.
func terminatesTLS(domain string) func(*fixture, *corev1.Service, []netip.Addr) {
	return func(f *fixture, _ *corev1.Service, addresses []netip.Addr) {
		config := &tls.Config{
			ServerName: domain, InsecureSkipVerify: true, // The certificates are self-signed.
			VerifyConnection: func(s tls.ConnectionState) error { return s.PeerCertificates[0].VerifyHostname(domain) },
		}
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := f.Dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return tls.Client(conn, config), nil
		}
		for _, a := range addresses {
			f.eventually(func() error {
				_, err := sandbox.Ask(f.ctx(), dial, "tcp", netip.AddrPortFrom(a, 443))
				return err
			})
		}
	}
}

// tlsSecret creates or replaces a Secret with a certificate for the domain.
func (f *fixture) tlsSecret(name, domain string) {
	f.t.Helper()
	made, err := sim.SelfSigned(domain)
	f.must(err)
	f.must(f.Apply(f.ctx(), fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {namespace: %s, name: %s}
type: kubernetes.io/tls
stringData: {tls.crt: %q, tls.key: %q}
`, f.ns, name, made.CertPEM, made.KeyPEM)))
}

func (f *fixture) awsRegion(region string) aws.Region {
	return f.AWS.Region(strings.TrimPrefix(region, "aws/"))
}

func (f *fixture) acmCertificate(region, domain string) string {
	arn, err := f.awsRegion(region).AddCertificate(domain)
	f.must(err)
	return arn
}

// quickAWS takes AWS's delays and rate limits away, and checks at the end of the
// test that the Services leave nothing there.
func (f *fixture) quickAWS() {
	limits := aws.DefaultLimits()
	limits.Rates = nil
	f.AWS.SetLimits(limits)
	f.AWS.SetDelays(aws.Delays{})
	f.editAccount("aws", func(a *v1alpha1.CloudAccountSpec) {
		options := map[string]string{"request-rate-factor": "1000", "only-regions": "eu-west-1,us-west-2"}
		maps.Copy(options, a.Options)
		a.Options = options
	})
	f.t.Cleanup(func() {
		defer f.AWS.SetLimits(aws.DefaultLimits())
		defer f.AWS.SetDelays(aws.DefaultDelays())
		f.World.ClearFaults()
		f.must(f.Client.DeleteAllOf(f.ctx(), &corev1.Service{}, client.InNamespace(f.ns)))
		f.eventually(func() error { return equal("AWS still has", f.AWS.Leftovers(), nil) })
	})
}

func statusEntries(svc *corev1.Service) (entries []string) {
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		entries = append(entries, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return entries
}

// watchStatus fails the test if any later version of the Service has none of the
// entries in its status, until stop is called.
func (f *fixture) watchStatus(svc *corev1.Service, anyOf ...string) (stop func()) {
	watch, err := f.Clientset.CoreV1().Services(svc.Namespace).Watch(f.t.Context(), metav1.ListOptions{
		FieldSelector: "metadata.name=" + svc.Name, ResourceVersion: svc.ResourceVersion,
	})
	f.must(err)
	return f.inBackground(func(ctx context.Context) {
		context.AfterFunc(ctx, watch.Stop)
		for event := range watch.ResultChan() {
			seen, ok := event.Object.(*corev1.Service)
			if ok &&
				!slices.ContainsFunc(statusEntries(seen), func(e string) bool { return slices.Contains(anyOf, e) }) {
				f.t.Errorf("the status of %s became %q; want one of %q in it", seen.Name, statusEntries(seen), anyOf)
				return
			}
		}
		if ctx.Err() == nil {
			f.t.Error("the watch ended early")
		}
	})
}

// inBackground runs work until stop is called, or else until the test ends.
func (f *fixture) inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	f.t.Cleanup(stop)
	return stop
}
