package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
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

// steeredNames follow the plain ones. Each has a balancer at each of places.
const steeredNames = 500

var places = []string{"39.04,-77.49", "50.11,8.68", "35.68,139.69"}

func (b *bench) file(name string) string { return filepath.Join(b.dir, name) }

// service names are of one length, as the queries of a burst must be.
func service(i int) string  { return fmt.Sprintf("s%06d", i) }
func hostname(i int) string { return sandbox.Hostname("default", service(i)) }

func addresses(n int) (ips [3]string) {
	for i := range ips {
		ips[i] = netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), byte(i + 1)}).String()
	}
	return ips
}

// populate gives spanlb its names.
func (b *bench) populate(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range b.Names {
		group.Go(func() error { return b.create(ctx, i, spec(i)) })
	}
	for n, at := range places {
		for i := b.Names; i < b.Names+steeredNames; i++ {
			steered := spec(i)
			steered.Region, steered.DNS.Nearest, steered.DNS.Coordinates = fmt.Sprint("region-", n), true, at
			group.Go(func() error { return b.create(ctx, i+n*steeredNames, steered) })
		}
	}
	return group.Wait()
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

// server is a started one. It listens on port 53, in the benchmark's own network namespace.
type server struct {
	*process.Process
	ip    string
	cores int
}

func (b *bench) nextIP() string { return fmt.Sprint("127.0.53.", 1+len(b.servers)) }

// start runs a server that listens on nextIP, and returns when it answers.
func (b *bench) start(ctx context.Context, cores int, argv ...string) (server, error) {
	ip, cpus := b.nextIP(), strconv.Itoa(b.serverCPU)
	if cores > 1 {
		cpus += "," + strconv.Itoa(b.clientCPU)
	}
	argv = append([]string{"taskset", "-c", cpus}, argv...)
	p, err := process.Start(process.Spec{Argv: argv, Log: b.file(ip + ".log")})
	if err != nil {
		return server{}, err
	}
	b.servers = append(b.servers, p)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	last := b.Names - 1
	return server{p, ip, cores}, p.Await(ctx, func(ctx context.Context) error {
		return serves(ctx, ip, last, addresses(last)[0])
	})
}

func (b *bench) startSpanlb(ctx context.Context, cores int, program string, flags ...string) (server, error) {
	return b.start(ctx, cores, append([]string{
		program, "dns", "--kubeconfig", b.cp.Kubeconfig, "--zone", sandbox.Zone, "--cluster-id", sandbox.ClusterID,
		"--control-plane-region", sandbox.ControlPlaneRegion, "--dns-listen", b.nextIP() + ":53",
	}, flags...)...)
}

// startFull starts a spanlb that can sign and steer, so that one process gives every kind of answer.
func (b *bench) startFull(ctx context.Context) (server, error) {
	keygen := exec.CommandContext(ctx, b.spanlb, "dnssec", "keygen", "--zone", sandbox.Zone, "--out", b.file("keys"))
	if out, err := keygen.CombinedOutput(); err != nil {
		return server{}, fmt.Errorf("make a key: %w\n%s", err, out)
	}
	flags := []string{"--dns-client-ranges=0.0.0.0/1=42.36,-71.06", "--dns-client-ranges=128.0.0.0/1=53.27,-9.05"}
	if b.GeoDB != "" {
		flags = []string{"--dns-geo-db", b.GeoDB}
	}
	return b.startSpanlb(ctx, 1, b.spanlb, append(flags, "--dnssec-key-file", b.file("keys"))...)
}

// cpu is the user and system time so far of the server's process group, as NSD answers from a child process.
func (s server) cpu() (total time.Duration, _ error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if group, _ := unix.Getpgid(pid); group == s.PID() {
			var t unix.Timespec
			err = errors.Join(err, unix.ClockGettime(int32(^pid<<3|2), &t)) // The clock of clock_getcpuclockid(3).
			total += time.Duration(t.Nano())
		}
	}
	return total, err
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
