// Package gcp_test runs the GCP driver against the GCP simulator.
package gcp_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/gcp"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	region      = "europe-west1"
	otherRegion = "us-east1"
	gke         = "networking.gke.io/"
)

var (
	unlimited = cloud.Limits{Reads: -1, Listings: -1, Writes: -1, OperationReads: -1}
	dualStack = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
)

// accountOf lifts the driver's budget, since a test calls far more often than the controller does.
func accountOf(c *cloud.Cloud, url string) providers.Account {
	return providers.Account{
		Name: "gcp", Endpoint: url, Credentials: map[string][]byte{"key.json": c.Key(url)},
		Options: providers.Options{"requests-per-minute": "1000000"},
	}
}

func ranges(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// ports makes TCP ports of positive numbers, and UDP ports of negative ones.
func ports(numbers ...int32) (all []v1alpha1.Port) {
	for _, n := range numbers {
		p := v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: n}
		if n < 0 {
			p = v1alpha1.Port{Protocol: corev1.ProtocolUDP, Port: -n}
		}
		all = append(all, p)
	}
	return all
}

// rig is one simulated project, with a driver and one node.
type rig struct {
	*simtest.Env
	t       *testing.T
	cloud   *cloud.Cloud
	account providers.Account
	driver  providers.Driver
	nodes   []*regions.Node
}

func newRig(t *testing.T) *rig { return newRigOn(t, cloud.Options{}) }

func newRigOn(t *testing.T, options cloud.Options) *rig {
	t.Parallel()
	env := simtest.New(t)
	options.Limits, options.OperationTime, options.HealthDelay = unlimited, 100*time.Millisecond, -1
	r := &rig{Env: env, t: t, cloud: cloud.New(env.World, options)}
	r.account = accountOf(r.cloud, env.Start(r.cloud))
	r.restart()
	r.addNode("node-a", "b")
	return r
}

// restart replaces the driver, and with it all that it remembers.
func (r *rig) restart() {
	r.t.Helper()
	var err error
	r.driver, err = gcp.New().Open(r.account)
	r.must(err)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v (cause: %v)", err, providers.AsError(err).Cause)
	}
}

// addNode adds a VM in the zone with that letter. It answers on ports 22, 53, 80 and 443, and kube-proxy's health port.
func (r *rig) addNode(name, zone string) *regions.Node {
	r.t.Helper()
	s := r.NewServer("gcp", name, region)
	s.Zone = region + "-" + zone
	s.ProviderID = "gce://sandbox/" + s.Zone + "/" + name
	r.must(r.cloud.AddServer(s))
	for _, port := range []int{22, 53, 80, 443, 10256} {
		r.Backend(s, port)
	}
	r.nodes = append(r.nodes, conformance.NodeOf(s))
	return r.nodes[len(r.nodes)-1]
}

// spec is a Service on port 80 of all nodes. The annotations are keys and values in turn.
func (r *rig) spec(name string, annotations ...string) *providers.Spec {
	r.t.Helper()
	s := &providers.Spec{
		Owner: providers.Owner{
			Cluster: "c1", Namespace: "shop", Service: name, Region: region, Generation: 1, Install: "install-1",
		},
		Policy: corev1.ServiceExternalTrafficPolicyCluster, Families: dualStack[:1], Ports: ports(80),
		Targets: slices.Clone(r.nodes),
	}
	values := map[string]string{}
	for pair := range slices.Chunk(annotations, 2) {
		values[pair[0]] = pair[1]
	}
	options, unknown, faults := gcp.New().Info().Annotations.Parse(values)
	if len(unknown)+len(faults) > 0 {
		r.t.Fatalf("unknown keys %q, faults %v", unknown, faults)
	}
	reading, err := gcp.New().Read(options, s.Ports)
	r.must(err)
	for _, d := range reading.Demands {
		s.Internal = *d.Internal
	}
	for _, a := range reading.Addresses {
		s.Reserved = append(s.Reserved, r.resolve(a.Value))
	}
	s.Options = options
	return s
}

func query() providers.Query {
	return providers.Query{Cluster: "c1", Regions: []string{region}, Since: time.Now()}
}

func (r *rig) resolve(name string) providers.Reservation {
	r.t.Helper()
	found, err := r.driver.Resolve(r.t.Context(), query(), name)
	if r.must(err); found == nil {
		r.t.Fatalf("no address %s", name)
	}
	return *found
}

// settle repeats a call while GCP is working.
func (r *rig) settle(call func() error) (err error) {
	r.t.Helper()
	simtest.Eventually(r.t, func() error {
		if err = call(); err != nil && providers.AsError(err).Kind == providers.KindWorking {
			return err
		}
		return nil
	})
	return err
}

func (r *rig) once(s *providers.Spec) (providers.Outcome, error) {
	s.Since = time.Now()
	out, err := r.driver.Ensure(r.t.Context(), *s)
	if out.ID != "" {
		s.ID = out.ID
	}
	return out, err
}

func (r *rig) try(s *providers.Spec) (out providers.Outcome, err error) {
	r.t.Helper()
	err = r.settle(func() error {
		out, err = r.once(s)
		return err
	})
	return out, err
}

// ensure also checks that the cloud then stays as it is, for this process and the next.
func (r *rig) ensure(s *providers.Spec) providers.Outcome {
	r.t.Helper()
	_, err := r.try(s)
	r.must(err)
	var out providers.Outcome
	r.want("the writes after convergence", r.writes(func() {
		r.restart()
		out, err = r.once(s)
		r.must(err)
	}), []string(nil))
	return out
}

func (r *rig) tryDelete(s *providers.Spec) error {
	r.t.Helper()
	return r.settle(func() error {
		s.Since = time.Now()
		return r.driver.Delete(r.t.Context(), *s)
	})
}

// delete also checks that nothing made through the API is left.
func (r *rig) delete(s *providers.Spec) {
	r.t.Helper()
	r.must(r.tryDelete(s))
	if r.want("the leftovers", r.cloud.Leftovers(), []string(nil)); r.balancer(s) != nil {
		r.t.Errorf("%s still exists", s.ID)
	}
}

func (r *rig) balancer(s *providers.Spec) *cloud.Balancer { return r.cloud.State().Balancer(s.ID) }

// rules describes a balancer's forwarding rules, as in "TCP 80,443".
func (r *rig) rules(s *providers.Spec) (all []string) {
	for _, rule := range r.balancer(s).Rules {
		list := strings.Join(rule.Ports, ",") + rule.PortRange
		if rule.AllPorts {
			list = "all"
		}
		all = append(all, rule.IPProtocol+" "+list)
	}
	slices.Sort(all)
	return all
}

func (r *rig) targets(s *providers.Spec) []string {
	all := r.cloud.Balancers()
	return all[slices.IndexFunc(all, func(b sim.Balancer) bool { return b.ID == s.ID })].Targets
}

// writes returns the methods of the writes that f causes.
func (r *rig) writes(f func()) (methods []string) {
	from := len(r.Requests())
	f()
	for _, request := range r.Requests()[from:] {
		if request.Write {
			methods = append(methods, request.Operation)
		}
	}
	return methods
}

func (r *rig) want(what string, got, want any) {
	r.t.Helper()
	addresses := cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), addresses); diff != "" {
		r.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantRefusal(t *testing.T, err error, reason, text string) {
	t.Helper()
	if e := providers.AsError(err); e == nil || e.Kind != providers.KindNeedsUser || e.Reason != reason ||
		!strings.Contains(e.Message, text) {
		t.Errorf("got %#v, want %s with %q", e, reason, text)
	}
}

func reasons(problems []providers.Problem) []string {
	all := map[string]bool{}
	for _, p := range problems {
		all[p.Reason] = true
	}
	return slices.Sorted(maps.Keys(all))
}

// ask sends a request from a loopback address, and returns an error unless a node answers.
func (r *rig) ask(from, network string, ip netip.Addr, port uint16) error {
	at, ok := r.Net.Resolve(network, netip.AddrPortFrom(ip, port))
	if !ok {
		return fmt.Errorf("nothing listens on %s port %d of %s", network, port, ip)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: net.ParseIP(from)}
	}
	conn, err := dialer.DialContext(context.Background(), network, at.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err = fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n"); err == nil {
		_, err = conn.Read(make([]byte, 1024))
	}
	return err
}

func (r *rig) wantAnswer(from, network string, ip netip.Addr, port uint16) {
	r.t.Helper()
	simtest.Eventually(r.t, func() error { return r.ask(from, network, ip, port) })
}

func (r *rig) wantNoAnswer(from string, ip netip.Addr, port uint16) {
	r.t.Helper()
	if r.ask(from, "tcp", ip, port) == nil {
		r.t.Errorf("%s reaches port %d of %s", from, port, ip)
	}
}

func (r *rig) waitHealthy(s *providers.Spec) {
	r.t.Helper()
	simtest.Becomes(r.t, func() int {
		out, _ := r.once(s)
		return out.Healthy
	}, len(s.Targets))
}

// crashAfter repeats a call until it has sent a write, lets the cloud finish that, and restarts the driver.
func (r *rig) crashAfter(method string, call func()) {
	r.t.Helper()
	simtest.Becomes(r.t, func() bool { return slices.Contains(r.writes(call), method) }, true)
	simtest.Becomes(r.t, r.cloud.Busy, false)
	r.restart()
}
