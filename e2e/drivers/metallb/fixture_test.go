// Package metallb_test runs the MetalLB driver against a real API server and
// the stand-in for MetalLB.
package metallb_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	standin "github.com/spanlb/spanlb/e2e/internal/metallb"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/metallb"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var (
	cluster *controlplane.ControlPlane
	serial  atomic.Int32
	// silent holds the nodes whose speakers announce nothing.
	silent sync.Map
)

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	var err error
	if cluster, err = controlplane.Start(context.Background(), controlplane.Options{}); err != nil {
		log.Print(err)
		return 1
	}
	defer cluster.Stop()
	stop, err := standin.Start(context.Background(), cluster,
		standin.Options{Class: standin.Class, Announcers: announcers})
	if err != nil {
		log.Print(err)
		return 1
	}
	defer stop()
	return m.Run()
}

func nodesOf(child *corev1.Service) []string {
	return strings.FieldsFunc(child.Annotations["spanlb.dev/nodes"], func(r rune) bool { return r == ',' })
}

// announcers assumes that each of a child Service's nodes has a Pod.
func announcers(child *corev1.Service) []string {
	return slices.DeleteFunc(nodesOf(child), func(node string) bool {
		_, is := silent.Load(node)
		return is
	})
}

// fixture is an account with the sites ams and fra. It has its own pools, nodes and namespace.
type fixture struct {
	*testing.T
	name    string
	n       int32
	account providers.Account
	nodes   []*regions.Node
}

func newFixture(t *testing.T) *fixture {
	n := serial.Add(1)
	f := &fixture{T: t, n: n, name: fmt.Sprint("test-", n)}
	f.account = providers.Account{
		Name: f.name, Kubernetes: rest.CopyConfig(cluster.Config), Regions: map[string]providers.RegionSettings{
			"ams": {
				Options: providers.Options{
					"class": standin.Class, "public-pools": f.pool("ams") + "," + f.pool("spare"),
					"internal-pools": f.pool("lan"),
				},
			},
			"fra": {Options: providers.Options{"class": standin.Class, "public-pools": f.pool("fra")}},
		},
	}
	for i := range 4 {
		f.nodes = append(f.nodes, &regions.Node{
			Name: fmt.Sprintf("%s-%d", f.name, i), Region: regions.Region{Provider: "self-managed", Name: "ams"},
		})
	}
	f.apply(build.YAML("v1", "Namespace", f.name, "", "") +
		standin.Pool(f.pool("ams"), f.ip(16).String()+"/28", fmt.Sprintf("2001:db8:%d::/120", n)) +
		standin.Pool(f.pool("spare"), f.ip(100).String()+"-"+f.ip(109).String()) +
		standin.Pool(f.pool("fra"), f.ip(200).String()+"/29") +
		standin.Pool(f.pool("lan"), fmt.Sprintf("10.200.%d.16/28", n)))
	return f
}

func (f *fixture) pool(name string) string { return f.name + "-" + name }

func (f *fixture) ip(last byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(f.n), last}) }

func (f *fixture) apply(manifests string) {
	f.Helper()
	must.OK(f, cluster.Apply(f.Context(), manifests))
}

func (f *fixture) set(key, value string) { f.account.Regions["ams"].Options[key] = value }

func (f *fixture) open() providers.Driver {
	f.Helper()
	driver, err := metallb.New().Open(f.account)
	must.OK(f, err)
	return driver
}

func (f *fixture) spec(service string) providers.Spec {
	return providers.Spec{
		Owner: providers.Owner{
			Cluster: "c1", Namespace: f.name, Service: service, Region: "ams", Generation: 1, Install: "install",
		},
		Policy: corev1.ServiceExternalTrafficPolicyCluster, Selector: map[string]string{"app": service},
		Ports: []v1alpha1.Port{{
			Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 30080,
			TargetPort: intstr.FromString("http"),
		}},
		Families: []corev1.IPFamily{corev1.IPv4Protocol}, Targets: f.nodes[:2],
	}
}

// settle calls Ensure on a new driver until it succeeds or needs the user.
func (f *fixture) settle(spec *providers.Spec) (out providers.Outcome, e *providers.Error) {
	f.Helper()
	driver := f.open()
	wait.Eventually(f, func() (err error) {
		spec.Since = time.Now()
		if out, err = driver.Ensure(f.Context(), *spec); out.ID != "" {
			spec.ID = out.ID
		}
		if e = providers.AsError(err); e != nil && e.Kind != providers.KindNeedsUser {
			return e
		}
		return nil
	})
	return out, e
}

// serve returns the published addresses.
func (f *fixture) serve(spec *providers.Spec) (addresses []netip.Addr) {
	f.Helper()
	out, e := f.settle(spec)
	if e != nil {
		f.Fatalf("%s: %v", e.Reason, e)
	}
	for _, a := range out.Addresses {
		addresses = append(addresses, a.IP)
	}
	return addresses
}

func (f *fixture) wantAddresses(spec *providers.Spec, want ...netip.Addr) {
	f.Helper()
	if got := f.serve(spec); !slices.Equal(got, want) {
		f.Fatalf("the addresses are %v, want %v", got, want)
	}
}

func (f *fixture) wantRefusal(spec *providers.Spec, reason, text string) {
	f.Helper()
	out, e := f.settle(spec)
	if e == nil || e.Reason != reason || !strings.Contains(e.Message, text) || len(out.Addresses) > 0 {
		f.Fatalf("got %#v and the addresses %v; want %s with %q, and none", e, out.Addresses, reason, text)
	}
}

func (f *fixture) reserve(spec *providers.Spec, addresses ...netip.Addr) {
	f.Helper()
	for _, ip := range addresses {
		found, err := f.open().Resolve(f.Context(), providers.Query{}, ip.String())
		if must.OK(f, err); found == nil {
			f.Fatalf("%s is not resolved", ip)
		}
		spec.Reserved = append(spec.Reserved, *found)
	}
}

func (f *fixture) child(spec providers.Spec) *corev1.Service {
	f.Helper()
	child, err := cluster.Clientset.CoreV1().Services(f.name).Get(f.Context(), spec.Owner.Name(""), metav1.GetOptions{})
	must.OK(f, err)
	return child
}
