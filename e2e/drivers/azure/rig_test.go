package azure_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	region, otherRegion = "westeurope", "northeurope"
	nodePort            = 30080
)

var (
	subnetGroup = cloud.DefaultSecurityGroup(region)
	dualStack   = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
)

// account has the secret as `echo` saves it.
func account(url string) providers.Account {
	return providers.Account{
		Name: "azure", Endpoint: url,
		Options: providers.Options{
			"subscription": cloud.Subscription, "resource-group": cloud.ResourceGroup, "authority": url,
		},
		Credentials: map[string][]byte{
			"tenant-id": []byte(cloud.TenantID), "client-id": []byte(cloud.ClientID),
			"client-secret": []byte(cloud.ClientSecret + "\n"),
		},
	}
}

func scaleSetMachine(index int) string {
	return fmt.Sprintf("azure:///subscriptions/%s/resourceGroups/mc_aks/providers/Microsoft.Compute/"+
		"virtualMachineScaleSets/pool/virtualMachines/%d", cloud.Subscription, index)
}

// rig is a simulator and a driver.
type rig struct {
	*testing.T
	*simtest.Env
	cloud   *cloud.Cloud
	account providers.Account
	driver  providers.Driver
	// before, if set, sees each request before it is sent.
	before func(*http.Request)
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	env := simtest.New(t)
	return rigWith(t, env, quickCloud(env, cloud.Options{}))
}

// quickCloud reports so many requests left that the driver never waits for its budget.
func quickCloud(env *simtest.Env, options cloud.Options) *cloud.Cloud {
	options.Limits = cloud.Limits{Reads: 1e6, Writes: 1e6, Deletes: 1e6, NetworkReads: -1, NetworkWrites: -1}
	options.OperationDelay, options.HealthDelay = time.Second/4, time.Second
	return smallCloud(env, options)
}

// smallCloud has networks in only two regions, which keeps its listings short.
func smallCloud(env *simtest.Env, options cloud.Options) *cloud.Cloud {
	c := cloud.New(env.World, options)
	c.Edit(func(s *cloud.State) {
		unused := func(location string) bool { return location != region && location != otherRegion }
		s.Networks = slices.DeleteFunc(s.Networks, func(n *cloud.Network) bool { return unused(n.Location) })
		s.SecurityGroups = slices.DeleteFunc(s.SecurityGroups, func(g *cloud.SecurityGroup) bool {
			return unused(g.Location)
		})
	})
	return c
}

func rigWith(t *testing.T, env *simtest.Env, c *cloud.Cloud) *rig {
	r := &rig{T: t, Env: env, cloud: c}
	r.account = account(env.Start(r.cloud))
	r.account.Transport = r
	r.restart()
	return r
}

func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	if r.before != nil {
		r.before(req)
	}
	return http.DefaultTransport.RoundTrip(req)
}

func (r *rig) restart() {
	r.Helper()
	var err error
	if r.driver, err = azure.New().Open(r.account); err != nil {
		r.Fatal(err)
	}
}

// node adds a machine that serves nodePort.
func (r *rig) node(name string, changes ...func(*sim.Server)) *regions.Node {
	r.Helper()
	server := r.NewServer("azure", name, region)
	for _, change := range changes {
		change(&server)
	}
	if err := r.cloud.AddServer(server); err != nil {
		r.Fatal(err)
	}
	r.Backend(server, nodePort)
	return conformance.NodeOf(server)
}

func tcp(port, nodePort int32) v1alpha1.Port {
	return v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: port, NodePort: nodePort}
}

func service(name string, nodes ...*regions.Node) *providers.Spec {
	return &providers.Spec{
		Owner: providers.Owner{
			Cluster: "c", Namespace: "default", Service: name, Region: region, Generation: 1, Install: "install",
		},
		Policy: corev1.ServiceExternalTrafficPolicyCluster, Ports: []v1alpha1.Port{tcp(80, nodePort)}, Targets: nodes,
	}
}

// annotate takes key=value, with keys that lack "service.beta.kubernetes.io/".
func (r *rig) annotate(spec *providers.Spec, pairs ...string) {
	r.Helper()
	values := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		values["service.beta.kubernetes.io/"+key] = value
	}
	options, unknown, faults := azure.New().Info().Annotations.Parse(values)
	if len(unknown)+len(faults) > 0 {
		r.Fatalf("unknown keys %q, faults %v", unknown, faults)
	}
	spec.Options = options
}

func ranges(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// settle repeats a call until it succeeds or needs the user.
func (r *rig) settle(call func(context.Context) error) (err error) {
	r.Helper()
	simtest.Eventually(r, func() error {
		if err = call(r.Context()); err != nil && providers.AsError(err).Kind != providers.KindNeedsUser {
			return err
		}
		return nil
	})
	return err
}

func (r *rig) once(spec *providers.Spec) (providers.Outcome, error) {
	spec.Since = time.Now()
	out, err := r.driver.Ensure(r.Context(), *spec)
	if out.ID != "" {
		spec.ID = out.ID
	}
	return out, err
}

func (r *rig) try(spec *providers.Spec) (out providers.Outcome, err error) {
	r.Helper()
	err = r.settle(func(context.Context) (err error) {
		out, err = r.once(spec)
		return err
	})
	return out, err
}

// ensure also checks that a further call has nothing to write.
func (r *rig) ensure(spec *providers.Spec) providers.Outcome {
	r.Helper()
	if _, err := r.try(spec); err != nil {
		r.Fatalf("Ensure: %v", err)
	}
	out, err := r.once(spec)
	if err != nil || len(out.Changes) > 0 {
		r.Fatalf("a further Ensure gives %v, and the changes %q", err, out.Changes)
	}
	return out
}

func (r *rig) refused(spec *providers.Spec, reason, text string) providers.Outcome {
	r.Helper()
	out, err := r.try(spec)
	if e := providers.AsError(err); e == nil || e.Reason != reason || !strings.Contains(e.Message, text) {
		r.Fatalf("Ensure gives %#v, want %s with %q", e, reason, text)
	}
	return out
}

func (r *rig) delete(spec *providers.Spec) {
	r.Helper()
	if err := r.settle(func(ctx context.Context) error {
		spec.Since = time.Now()
		return r.driver.Delete(ctx, *spec)
	}); err != nil {
		r.Fatalf("Delete: %v", err)
	}
}

func query() providers.Query {
	return providers.Query{Cluster: "c", Regions: []string{region}, Since: time.Now()}
}

func (r *rig) resolve(name string) *providers.Reservation {
	r.Helper()
	found, err := r.driver.Resolve(r.Context(), query(), name)
	if err != nil {
		r.Fatal(err)
	}
	return found
}

func (r *rig) reserve(spec *providers.Spec, name string) {
	r.Helper()
	found := r.resolve(name)
	if found == nil {
		r.Fatalf("%s does not resolve", name)
	}
	spec.Reserved = []providers.Reservation{*found}
}

func (r *rig) balancer(spec *providers.Spec) *cloud.LoadBalancer {
	return cloud.Find(r.cloud.State().LoadBalancers, spec.ID)
}

func (r *rig) securityRules(group string) []*cloud.SecurityRule {
	return cloud.Find(r.cloud.State().SecurityGroups, group).Rules
}

func (r *rig) wantTargets(spec *providers.Spec, names ...string) {
	r.Helper()
	for _, b := range r.cloud.Balancers() {
		if b.ID == spec.ID && slices.Equal(b.Targets, names) {
			return
		}
	}
	r.Errorf("the balancers are %+v, want %s with the targets %q", r.cloud.Balancers(), spec.ID, names)
}

func (r *rig) wantWarning(out providers.Outcome, texts ...string) {
	r.Helper()
	for _, text := range texts {
		if !strings.Contains(fmt.Sprint(out.Warnings), text) {
			r.Errorf("the warnings %v lack %q", out.Warnings, text)
		}
	}
}

func webURL(a providers.Address) string { return "http://" + netip.AddrPortFrom(a.IP, 80).String() }
