package aws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	prefix  = "service.beta.kubernetes.io/aws-load-balancer-"
	cluster = "c1"
	ireland = "eu-west-1"
	oregon  = "us-west-2"
	zoneA   = ireland + "a"
	zoneB   = ireland + "b"
	zoneC   = ireland + "c"
)

// TestMain keeps the SDK from the metadata service and from this machine's own AWS settings.
func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if key, _, _ := strings.Cut(pair, "="); strings.HasPrefix(key, "AWS_") {
			os.Unsetenv(key)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	os.Exit(m.Run())
}

// policyActions are the only actions that the tests' key is allowed, so each test also checks the shipped IAM policy.
var policyActions = sync.OnceValue(func() (actions []string) {
	var policy struct{ Statement []struct{ Action []string } }
	text, err := os.ReadFile("../../../deploy/aws-iam-policy.json")
	if err = cmp.Or(err, json.Unmarshal(text, &policy)); err != nil {
		panic(err)
	}
	for _, s := range policy.Statement {
		actions = append(actions, s.Action...)
	}
	return actions
})

// world is one simulated account with a driver.
type world struct {
	*simtest.Env
	t       *testing.T
	cloud   *awssim.Cloud
	region  awssim.Region
	net     awssim.Network
	account providers.Account
	driver  providers.Driver
	servers map[string]sim.Server
	// resolver is the account's dns-server.
	resolver *resolver
}

func unthrottled() *awssim.Limits {
	limits := awssim.DefaultLimits()
	limits.Rates = nil
	return &limits
}

func secret(id, key string) map[string][]byte {
	return map[string][]byte{"access-key-id": []byte(id), "secret-access-key": []byte(key + "\n")}
}

func strictCloud(env *simtest.Env, delays awssim.Delays) *awssim.Cloud {
	cloud := awssim.New(env.World, awssim.Options{ClusterName: cluster, Delays: &delays, Limits: unthrottled()})
	cloud.AddKey(awssim.Key{ID: awssim.AccessKeyID, Secret: awssim.SecretAccessKey, Allow: policyActions()})
	// The driver must work under the stricter reading. The sandbox has the other.
	cloud.SetGuesses(awssim.Guesses{TagsOfOneKind: true, ImpliedPermissions: true})
	return cloud
}

func newCloud(env *simtest.Env, delays awssim.Delays) (*awssim.Cloud, providers.Account) {
	cloud := strictCloud(env, delays)
	return cloud, providers.Account{
		Name: "aws", Endpoint: env.Start(cloud), Credentials: secret(awssim.AccessKeyID, awssim.SecretAccessKey),
		Options: providers.Options{"request-rate-factor": "1000"},
	}
}

// newWorld has no delays and no rate limits until a test sets them.
func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldIn(t, simtest.New(t))
}

func worldIn(t *testing.T, env *simtest.Env) *world {
	w := &world{Env: env, t: t, servers: map[string]sim.Server{}}
	w.cloud, w.account = newCloud(env, awssim.Delays{})
	w.resolver = startResolver(t, w.cloud)
	w.account.Options["dns-server"] = w.resolver.address
	w.region = w.cloud.Region(ireland)
	w.net = w.region.Network()
	w.restart()
	return w
}

// deny takes actions out of what the shipped policy allows.
func (w *world) deny(actions ...string) {
	w.cloud.AddKey(awssim.Key{
		ID: awssim.AccessKeyID, Secret: awssim.SecretAccessKey, Allow: slices.DeleteFunc(slices.Clone(policyActions()),
			func(action string) bool { return slices.Contains(actions, action) }),
	})
}

func (w *world) restart() {
	w.t.Helper()
	w.driver = must(aws.New().Open(w.account))(w.t)
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty(),
		cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// node starts an instance in a zone, with backends on those ports.
func (w *world) node(name, zone string, ports ...int) *regions.Node {
	w.t.Helper()
	s := w.NewServer("aws", name, zone[:len(zone)-1])
	s.Zone, s.ProviderID = zone, "aws:///"+zone+"/"+path.Base(s.ProviderID)
	if err := w.cloud.AddServer(s); err != nil {
		w.t.Fatal(err)
	}
	w.servers[name] = s
	for _, port := range ports {
		w.Backend(s, port)
	}
	return &regions.Node{
		Name: name, Region: regions.Region{Provider: "aws", Name: s.Region}, Zone: zone, ProviderID: s.ProviderID,
		InternalIPs: []netip.Addr{s.PrivateIPv4},
	}
}

func instanceID(n *regions.Node) string { return path.Base(n.ProviderID) }

// pod puts an address on a node, with a backend on port 8080.
func (w *world) pod(n *regions.Node, address string, groups ...string) providers.Endpoint {
	ip := netip.MustParseAddr(address)
	if err := w.cloud.AddPodAddress(n.Name, ip, groups...); err != nil {
		w.t.Fatal(err)
	}
	w.Backend(sim.Server{Name: "pod-" + address, PrivateIPv4: ip}, 8080)
	return providers.Endpoint{Address: ip, Node: n, Ports: map[string]int32{"tcp-80": 8080}}
}

func tcp(port, nodePort int32) v1alpha1.Port {
	return v1alpha1.Port{Name: fmt.Sprint("tcp-", port), Protocol: corev1.ProtocolTCP, Port: port, NodePort: nodePort}
}

func udp(port, nodePort int32) v1alpha1.Port {
	return v1alpha1.Port{Name: fmt.Sprint("udp-", port), Protocol: corev1.ProtocolUDP, Port: port, NodePort: nodePort}
}

func service(name string, nodes ...*regions.Node) *providers.Spec {
	return &providers.Spec{
		Owner: providers.Owner{
			Cluster: cluster, Namespace: "default", Service: name, Region: ireland, Generation: 1, Install: "uid-1",
		},
		Policy: corev1.ServiceExternalTrafficPolicyCluster, Ports: []v1alpha1.Port{tcp(80, 30080)},
		Families: []corev1.IPFamily{corev1.IPv4Protocol}, Targets: nodes,
	}
}

// web is a Service on port 80 with one healthy node.
func (w *world) web() *providers.Spec { return service("web", w.node("a", zoneA, 30080)) }

func ranges(cidrs ...string) []netip.Prefix { return each(cidrs, netip.MustParsePrefix) }

// annotate replaces a spec's annotations, each written as suffix=value, and applies the provider's Reading of them to
// the spec, as the orchestrator does.
func (w *world) annotate(spec *providers.Spec, pairs ...string) {
	w.t.Helper()
	values := map[string]string{}
	for _, pair := range pairs {
		suffix, value, _ := strings.Cut(pair, "=")
		values[prefix+suffix] = value
	}
	options, unknown, faults := aws.New().Info().Annotations.Parse(values)
	if len(unknown)+len(faults) > 0 {
		w.t.Fatalf("unknown keys %q, faults %v", unknown, faults)
	}
	reading := must(aws.New().Read(options, spec.Ports))(w.t)
	spec.Options, spec.Reserved = options, nil
	for i, p := range spec.Ports {
		p.ProxyProtocol, p.TerminateTLS = "", false
		for _, d := range reading.Demands {
			p.ProxyProtocol = cmp.Or(d.ProxyProtocol[p.Port], p.ProxyProtocol)
			p.TerminateTLS = p.TerminateTLS || slices.Contains(d.TerminateTLS, p.Port)
			if d.Internal != nil {
				spec.Internal = *d.Internal
			}
		}
		spec.Ports[i] = p
	}
	for _, a := range reading.Addresses {
		r := must(w.driver.Resolve(w.t.Context(), query(ireland, oregon), a.Value))(w.t)
		if r == nil {
			w.t.Fatalf("%s is not found", a.Value)
		}
		if r.Region == spec.Owner.Region {
			spec.Reserved = append(spec.Reserved, *r)
		}
	}
}

func query(in ...string) providers.Query {
	return providers.Query{Cluster: cluster, Regions: in, Since: time.Now()}
}

// once calls Ensure, and keeps the id in the spec.
func (w *world) once(spec *providers.Spec) (providers.Outcome, error) {
	spec.Since = time.Now()
	out, err := w.driver.Ensure(w.t.Context(), *spec)
	spec.ID = cmp.Or(out.ID, spec.ID)
	return out, err
}

func needsUser(err error) bool {
	return err != nil && providers.AsError(err).Kind == providers.KindNeedsUser
}

// until calls Ensure until it succeeds with an outcome that passes.
func (w *world) until(spec *providers.Spec, ok func(providers.Outcome) bool) (out providers.Outcome) {
	w.t.Helper()
	simtest.Eventually(w.t, func() (err error) {
		w.t.Helper()
		if out, err = w.once(spec); needsUser(err) {
			w.t.Fatalf("Ensure: %v", err)
		}
		if err == nil && !ok(out) {
			return fmt.Errorf("outcome %+v", out)
		}
		return err
	})
	return out
}

// settle calls Ensure until it has nothing left to write.
func (w *world) settle(spec *providers.Spec) providers.Outcome {
	w.t.Helper()
	return w.until(spec, func(out providers.Outcome) bool { return len(out.Changes) == 0 })
}

// serve settles the balancer with every target healthy.
func (w *world) serve(spec *providers.Spec) providers.Outcome {
	w.t.Helper()
	out := w.until(spec, func(out providers.Outcome) bool {
		return len(out.Changes) == 0 && out.Healthy > 0 && out.Healthy == out.Targets
	})
	spec.Published = true
	return out
}

// refused calls Ensure until it needs the user, for that reason and with those words.
func (w *world) refused(spec *providers.Spec, reason, words string) (out providers.Outcome) {
	w.t.Helper()
	w.refusal(reason, words, func() (err error) {
		out, err = w.once(spec)
		return err
	})
	return out
}

func (w *world) refusal(reason, words string, call func() error) {
	w.t.Helper()
	simtest.Eventually(w.t, func() error {
		w.t.Helper()
		err := call()
		if err != nil && !needsUser(err) {
			return err
		}
		if e := providers.AsError(err); e == nil || e.Reason != reason || !strings.Contains(e.Message, words) {
			w.t.Fatalf("got %+v; want %s with %q", e, reason, words)
		}
		return nil
	})
}

func (w *world) remove(spec providers.Spec) {
	w.t.Helper()
	simtest.Eventually(w.t, func() error {
		err := w.driver.Delete(w.t.Context(), spec)
		if needsUser(err) {
			w.t.Fatalf("Delete: %v", err)
		}
		return err
	})
}

// removeAll deletes balancers, and checks that nothing is left of them.
func (w *world) removeAll(specs ...*providers.Spec) {
	w.t.Helper()
	for _, spec := range specs {
		w.remove(*spec)
	}
	equal(w.t, "leftovers", w.cloud.Leftovers(), nil)
}

func (w *world) do(action string, params ...string) awssim.Reply {
	w.t.Helper()
	return must(w.region.Do(action, params...))(w.t)
}

func each[T, U any](all []T, f func(T) U) (out []U) {
	for _, v := range all {
		out = append(out, f(v))
	}
	return out
}

func only[T any](t *testing.T, all []T, match func(T) bool) T {
	t.Helper()
	all = slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !match(v) })
	if len(all) != 1 {
		t.Fatalf("%d of %T match; want one", len(all), all)
	}
	return all[0]
}

func (w *world) state(spec *providers.Spec) awssim.State {
	return w.cloud.Region(spec.Owner.Region).State()
}

func (w *world) balancer(spec *providers.Spec) *awssim.LoadBalancer {
	w.t.Helper()
	return only(w.t, w.state(spec).LoadBalancers, func(lb *awssim.LoadBalancer) bool { return lb.ID == spec.ID })
}

func (w *world) subnets(spec *providers.Spec) []string {
	return slices.Sorted(slices.Values(each(w.balancer(spec).Zones, func(z *awssim.Zone) string { return z.Subnet })))
}

func (w *world) listener(spec *providers.Spec, port int) *awssim.Listener {
	w.t.Helper()
	return only(w.t, w.state(spec).Listeners, func(l *awssim.Listener) bool {
		return l.LoadBalancer == spec.ID && l.Port == port
	})
}

func (w *world) group(spec *providers.Spec, port int) *awssim.TargetGroup {
	w.t.Helper()
	arn := w.listener(spec, port).Forward[0].TargetGroup
	return only(w.t, w.state(spec).TargetGroups, func(g *awssim.TargetGroup) bool { return g.ID == arn })
}

// targets returns the names of a balancer's nodes, except draining ones.
func (w *world) targets(spec *providers.Spec) []string {
	w.t.Helper()
	return only(w.t, w.cloud.Balancers(), func(b sim.Balancer) bool { return b.ID == spec.ID }).Targets
}

func (w *world) securityGroup(id string) *awssim.SecurityGroup {
	w.t.Helper()
	return only(w.t, w.region.State().SecurityGroups, func(g *awssim.SecurityGroup) bool { return g.ID == id })
}

// ownGroup is the id of the security group that the driver keeps on a balancer.
func (w *world) ownGroup(spec *providers.Spec) string {
	w.t.Helper()
	return only(w.t, w.balancer(spec).Groups, func(id string) bool {
		return spec.Owner.Admit(w.securityGroup(id).Tags) == nil
	})
}

// rules describes the inbound rules that the driver added to a group.
func (w *world) rules(group string) (rules []string) {
	for _, r := range w.securityGroup(group).Rules {
		if source := cmp.Or(r.Group, r.PrefixList, r.CIDR.String()); !r.Egress && !r.Seeded {
			rules = append(rules, fmt.Sprintf("%s %d-%d %s", r.Protocol, r.FromPort, r.ToPort, source))
		}
	}
	slices.Sort(rules)
	return rules
}

func url(out providers.Outcome, scheme string, port uint16) string {
	return scheme + "://" + netip.AddrPortFrom(out.Addresses[0].IP, port).String() + "/"
}

func (w *world) admits(out providers.Outcome, client string, port uint16) bool {
	return w.region.Admits(netip.MustParseAddr(client), sim.TCP, netip.AddrPortFrom(out.Addresses[0].IP, port))
}

func (w *world) warned(out providers.Outcome, words ...string) {
	w.t.Helper()
	if !slices.ContainsFunc(out.Warnings, func(p providers.Problem) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(p.Message, word) })
	}) {
		w.t.Errorf("warnings %v; want one with %q", out.Warnings, words)
	}
}

func (w *world) noWrites() {
	w.t.Helper()
	equal(w.t, "writes", each(w.Writes(), func(r sim.Request) string { return r.Operation }), nil)
}

// traffic sends requests without retrying until the returned function is
// called, which fails the test if any of them failed.
func (w *world) traffic(urls ...string) (stop func()) {
	w.t.Helper()
	for _, u := range urls {
		w.WaitReply(u, "")
	}
	done := make(chan struct{})
	var wg sync.WaitGroup
	var sent int
	var failures []error
	wg.Go(func() {
		tick := time.NewTicker(5 * time.Millisecond)
		defer tick.Stop()
		for ; ; sent++ {
			select {
			case <-done:
				return
			case <-w.t.Context().Done():
				return
			case <-tick.C:
			}
			if _, err := w.Get(urls[sent%len(urls)]); err != nil {
				failures = append(failures, err)
			}
		}
	})
	return func() {
		w.t.Helper()
		close(done)
		wg.Wait()
		if len(failures) > 0 {
			w.t.Errorf("%d of %d requests failed, the first with: %v", len(failures), sent, failures[0])
		}
		w.t.Logf("%d requests", sent)
	}
}
