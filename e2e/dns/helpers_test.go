package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	zone   = sandbox.Zone
	suffix = sandbox.ClusterID + "." + sandbox.ControlPlaneRegion + "." + zone
	web    = "web.default." + suffix
)

// eventually waits until get returns want, and says how long that took.
func eventually(t *testing.T, want string, get func() string) time.Duration {
	t.Helper()
	began := time.Now()
	wait.Poll{Every: 50 * time.Millisecond, Timeout: wait.Default.Timeout}.Eventually(t, func() error {
		got := get()
		return wait.That(got == want, "got %q, want %q", got, want)
	})
	return time.Since(began)
}

// lookup returns the sorted data of the answers of the type asked for, or the
// rcode if there are none.
func lookup(server, name string, qtype uint16) string {
	r, _, err := new(dns.Client).Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype), server)
	if err != nil {
		return err.Error()
	}
	return summary(r, qtype)
}

func summary(r *dns.Msg, qtype uint16) string {
	var data []string
	for _, rr := range r.Answer {
		if soa, ok := rr.(*dns.SOA); ok {
			data = append(data, fmt.Sprint(soa.Serial))
		} else if rrtype := rr.Header().Rrtype; rrtype == qtype || qtype == dns.TypeANY && rrtype != dns.TypeRRSIG {
			data = append(data, strings.Fields(rr.String())[4])
		}
	}
	if len(data) == 0 {
		return dns.RcodeToString[r.Rcode]
	}
	slices.Sort(data)
	return strings.Join(data, " ")
}

func awaitA(t *testing.T, server, name, want string) time.Duration {
	t.Helper()
	return eventually(t, want, func() string { return lookup(server, name, dns.TypeA) })
}

// installDNSEndpointCRD applies the CRD that comes with external-dns's module.
func installDNSEndpointCRD(t *testing.T, apply func(context.Context, string) error) {
	t.Helper()
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/external-dns").Output()
	must.OK(t, err)
	const crd = "config/crd/standard/dnsendpoints.externaldns.k8s.io.yaml"
	must.OK(t, apply(t.Context(), must.Read(t, filepath.Join(strings.TrimSpace(string(dir)), crd))))
}

func reserve(t *testing.T, ip string) string {
	t.Helper()
	port, err := process.Reserve(netip.MustParseAddr(ip))
	must.OK(t, err)
	t.Cleanup(port.Release)
	return port.String()
}

// run starts a program for the rest of the test, and shows its log on failure.
func run(t *testing.T, argv ...string) *process.Process {
	t.Helper()
	p, err := process.Start(process.Spec{Argv: argv, Log: filepath.Join(t.TempDir(), "log")})
	must.OK(t, err)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("%s:\n%s", argv[0], process.Tail(p.LogFile()))
		}
	})
	return p
}

// readOnlyKubeconfig may only list and watch RegionalBalancers.
func readOnlyKubeconfig(t *testing.T, cp *controlplane.ControlPlane) string {
	t.Helper()
	kubeconfig, err := cp.NewUser(t.Context(), "dns",
		"{apiGroups: [spanlb.dev], resources: [regionalbalancers], verbs: [list, watch]}")
	must.OK(t, err)
	return kubeconfig
}

// runServer starts spanlb dns.
func runServer(t *testing.T, kubeconfig, listen string, args ...string) *process.Process {
	t.Helper()
	spanlb, err := sandbox.BuildController()
	must.OK(t, err)
	return run(t, append([]string{
		spanlb, "dns", "--kubeconfig", kubeconfig, "--zone", zone, "--cluster-id", sandbox.ClusterID,
		"--control-plane-region", sandbox.ControlPlaneRegion,
		"--dns-listen", listen, "--dns-probe-ranges=127.0.0.0/8",
	}, args...)...)
}

// region stands for one region of the Service web: its RegionalBalancer, and a
// listener at the balancer's address.
type region struct {
	t        *testing.T
	cp       *controlplane.ControlPlane
	rb       *v1alpha1.RegionalBalancer
	address  string
	listener net.Listener
}

// publish creates a healthy region. The first address must be on loopback.
func publish(t *testing.T, cp *controlplane.ControlPlane, provider, name string, ips ...string) *region {
	t.Helper()
	r := &region{t: t, cp: cp, address: reserve(t, ips[0])}
	r.open()
	r.rb = &v1alpha1.RegionalBalancer{
		ObjectMeta: build.Meta("default", "web-"+name),
		Spec: v1alpha1.RegionalBalancerSpec{
			Service: "web", Provider: provider, Region: name, Generation: 1, Account: provider,
			Settings: v1alpha1.Settings{Policy: corev1.ServiceExternalTrafficPolicyCluster},
			DNS: v1alpha1.DNS{Hostname: web, TTL: 1, Probe: &v1alpha1.Probe{
				Protocol: "TCP", Port: int32(netip.MustParseAddrPort(r.address).Port()),
			}},
		},
	}
	must.OK(t, cp.Client.Create(t.Context(), r.rb))
	r.update(func(s *v1alpha1.RegionalBalancerStatus) {
		s.Phase, s.HealthyTargets, s.TotalTargets = v1alpha1.Published, 1, 1
		for _, ip := range ips {
			s.Addresses = append(s.Addresses, v1alpha1.Address{IP: ip, Mode: corev1.LoadBalancerIPModeProxy})
		}
	})
	return r
}

func (r *region) update(edit func(*v1alpha1.RegionalBalancerStatus)) {
	r.t.Helper()
	edit(&r.rb.Status)
	must.OK(r.t, r.cp.Client.Status().Update(r.t.Context(), r.rb))
}

func (r *region) drain() {
	r.t.Helper()
	r.update(func(s *v1alpha1.RegionalBalancerStatus) { s.Phase = v1alpha1.Draining })
}

func (r *region) open() {
	r.t.Helper()
	listener, err := net.Listen("tcp", r.address)
	must.OK(r.t, err)
	r.listener = listener
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			// A server that hangs up at once fails its probe.
			go func() {
				_, _ = conn.Read(make([]byte, 1))
				conn.Close()
			}()
		}
	}()
}

func (r *region) close() { r.listener.Close() }
