package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The servers listen on port 53, in the benchmark's own network namespace.
const nsdIP, spanlbIP = "127.0.53.1", "127.0.53.2"

const nsdConfig = `server:
  ip-address: %s
  server-count: 1
  rrl-ratelimit: 0
  rrl-whitelist-ratelimit: 0
  minimal-responses: yes
  username: ""
  database: ""
  pidfile: ""
  zonesdir: %[2]s
  xfrdir: %[2]s
  xfrdfile: ""
  zonelistfile: zone.list
remote-control:
  control-enable: no
zone:
  name: %s
  zonefile: zone
`

func (b *bench) file(name string) string { return filepath.Join(b.dir, name) }

func service(i int) string  { return "s" + strconv.Itoa(i) }
func hostname(i int) string { return sandbox.Hostname("default", service(i)) }

func addresses(n int) (ips [3]string) {
	for i := range ips {
		ips[i] = netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), byte(i + 1)}).String()
	}
	return ips
}

// populate gives both servers the same names, and dnsperf a query for each.
func (b *bench) populate(ctx context.Context) error {
	var zone, queries strings.Builder
	zone.WriteString("$TTL 30\n@ SOA ns hostmaster 1 60 10 3600 5\n@ NS ns\nns A " + nsdIP + "\n")
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range b.names {
		for _, ip := range addresses(i) {
			fmt.Fprintf(&zone, "%s. A %s\n", hostname(i), ip)
		}
		fmt.Fprintf(&queries, "%s A\n", hostname(i))
		group.Go(func() error { return b.create(ctx, i, spec(i)) })
	}
	return errors.Join(
		group.Wait(),
		os.WriteFile(b.file("zone"), []byte(zone.String()), 0o600),
		os.WriteFile(b.file("queries"), []byte(queries.String()), 0o600),
		os.WriteFile(b.file("nsd.conf"), fmt.Appendf(nil, nsdConfig, nsdIP, b.dir, sandbox.Zone), 0o600),
	)
}

func balancer(i int) *v1alpha1.RegionalBalancer {
	return &v1alpha1.RegionalBalancer{ObjectMeta: build.Meta("default", service(i))}
}

func spec(i int) v1alpha1.RegionalBalancerSpec {
	return v1alpha1.RegionalBalancerSpec{
		Service: service(i), Provider: "aws", Region: "us-east-1", Generation: 1, Account: "aws",
		Settings: v1alpha1.Settings{Policy: corev1.ServiceExternalTrafficPolicyCluster},
		DNS:      v1alpha1.DNS{Hostname: hostname(i), TTL: 30},
	}
}

func (b *bench) create(ctx context.Context, i int, spec v1alpha1.RegionalBalancerSpec) error {
	rb := balancer(i)
	rb.Spec = spec
	if err := b.cp.Client.Create(ctx, rb); err != nil {
		return err
	}
	return b.publish(ctx, i, addresses(i))
}

func (b *bench) publish(ctx context.Context, i int, ips [3]string) error {
	patch := fmt.Sprintf(`{"status": {"phase": "Published", "healthyTargets": 1, "addresses": [
		{"ip": %q, "mode": "Proxy"}, {"ip": %q, "mode": "Proxy"}, {"ip": %q, "mode": "Proxy"}]}}`,
		ips[0], ips[1], ips[2])
	return b.cp.Client.Status().Patch(ctx, balancer(i), build.MergePatch(patch))
}

// server is a started one.
type server struct {
	*process.Process
	ip string
}

// start returns when the server answers.
func (b *bench) start(ctx context.Context, ip string, argv ...string) (server, error) {
	p, err := process.Start(process.Spec{
		Argv: append([]string{"taskset", "-c", strconv.Itoa(b.serverCPU)}, argv...), Log: b.file(ip + ".log"),
	})
	if err != nil {
		return server{}, err
	}
	b.servers = append(b.servers, p)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	last := b.names - 1
	return server{p, ip}, p.Await(ctx, func(ctx context.Context) error {
		return serves(ctx, ip, last, addresses(last)[0])
	})
}

func (b *bench) startSpanlb(ctx context.Context, ip, program string, flags ...string) (server, error) {
	return b.start(ctx, ip, append([]string{
		program, "dns", "--kubeconfig", b.cp.Kubeconfig, "--zone", sandbox.Zone, "--cluster-id", sandbox.ClusterID,
		"--control-plane-region", sandbox.ControlPlaneRegion, "--dns-listen", ip + ":53",
	}, flags...)...)
}

// cpu is the server's user and system time so far.
func (s server) cpu() (time.Duration, error) {
	var t unix.Timespec
	err := unix.ClockGettime(int32(^s.PID()<<3|2), &t) // The clock that clock_getcpuclockid(3) gives.
	return time.Duration(t.Nano()), err
}

func (s server) residentMiB() (float64, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.PID()))
	if err != nil {
		return 0, err
	}
	var size, pages int
	_, err = fmt.Sscan(string(statm), &size, &pages)
	return float64(pages*os.Getpagesize()) / (1 << 20), err
}

// serves returns nil if the server answers the i'th name with ip.
func serves(ctx context.Context, server string, i int, ip string) error {
	answer, err := sandbox.LookupA(ctx, server+":53", hostname(i))
	return errors.Join(err, wait.That(slices.Contains(answer, ip), "%s has %v, and not %s", hostname(i), answer, ip))
}

func twoCPUs() (first, second int, err error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return 0, 0, err
	}
	if set.Count() < 2 {
		return 0, 0, errors.New("two CPUs are needed")
	}
	var cpus []int
	for i := 0; len(cpus) < 2; i++ {
		if set.IsSet(i) {
			cpus = append(cpus, i)
		}
	}
	return cpus[0], cpus[1], nil
}
