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
	stop, err := standin.Start(context.Background(), cluster, standin.Options{Class: standin.Class, Announcers: announcers})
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

// announcers takes each of a child's nodes to have a Pod.
func announcers(child *corev1.Service) []string {
	return slices.DeleteFunc(nodesOf(child), func(node string) bool {
		_, is := silent.Load(node)
		return is
	})
}

// rig is an account with the sites ams and fra. Its pools, nodes and namespace are its own.
type rig struct {
	*testing.T
	name    string
	n       int32
	account providers.Account
	nodes   []*regions.Node
}

func newRig(t *testing.T) *rig {
	n := serial.Add(1)
	r := &rig{T: t, n: n, name: fmt.Sprint("rig-", n)}
	r.account = providers.Account{Name: r.name, Kubernetes: rest.CopyConfig(cluster.Config), Regions: map[string]providers.RegionSettings{
		"ams": {Options: providers.Options{"class": standin.Class, "public-pools": r.pool("ams") + "," + r.pool("spare"), "internal-pools": r.pool("lan")}},
		"fra": {Options: providers.Options{"class": standin.Class, "public-pools": r.pool("fra")}},
	}}
	for i := range 4 {
		r.nodes = append(r.nodes, &regions.Node{Name: fmt.Sprintf("%s-%d", r.name, i), Region: regions.Region{Provider: "self-managed", Name: "ams"}})
	}
	r.apply(build.YAML("v1", "Namespace", r.name, "", "") +
		standin.Pool(r.pool("ams"), r.ip(16).String()+"/28", fmt.Sprintf("2001:db8:%d::/120", n)) +
		standin.Pool(r.pool("spare"), r.ip(100).String()+"-"+r.ip(109).String()) +
		standin.Pool(r.pool("fra"), r.ip(200).String()+"/29") +
		standin.Pool(r.pool("lan"), fmt.Sprintf("10.200.%d.16/28", n)))
	return r
}

func (r *rig) pool(name string) string { return r.name + "-" + name }

func (r *rig) ip(last byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(r.n), last}) }

func (r *rig) apply(manifests string) {
	r.Helper()
	must.OK(r, cluster.Apply(r.Context(), manifests))
}

func (r *rig) set(key, value string) { r.account.Regions["ams"].Options[key] = value }

func (r *rig) open() providers.Driver {
	r.Helper()
	driver, err := metallb.New().Open(r.account)
	must.OK(r, err)
	return driver
}

func (r *rig) spec(service string) providers.Spec {
	return providers.Spec{
		Owner:  providers.Owner{Cluster: "c1", Namespace: r.name, Service: service, Region: "ams", Generation: 1, Install: "install"},
		Policy: corev1.ServiceExternalTrafficPolicyCluster, Selector: map[string]string{"app": service},
		Ports:    []v1alpha1.Port{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 30080, TargetPort: intstr.FromString("http")}},
		Families: []corev1.IPFamily{corev1.IPv4Protocol}, Targets: r.nodes[:2],
	}
}

// settle calls a new driver until it is no longer at work.
func (r *rig) settle(spec *providers.Spec) (out providers.Outcome, e *providers.Error) {
	r.Helper()
	driver := r.open()
	wait.Eventually(r, func() (err error) {
		spec.Since = time.Now()
		if out, err = driver.Ensure(r.Context(), *spec); out.ID != "" {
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
func (r *rig) serve(spec *providers.Spec) (addresses []netip.Addr) {
	r.Helper()
	out, e := r.settle(spec)
	if e != nil {
		r.Fatalf("%s: %v", e.Reason, e)
	}
	for _, a := range out.Addresses {
		addresses = append(addresses, a.IP)
	}
	return addresses
}

func (r *rig) wantAddresses(spec *providers.Spec, want ...netip.Addr) {
	r.Helper()
	if got := r.serve(spec); !slices.Equal(got, want) {
		r.Fatalf("the addresses are %v, want %v", got, want)
	}
}

func (r *rig) wantRefusal(spec *providers.Spec, reason, text string) {
	r.Helper()
	out, e := r.settle(spec)
	if e == nil || e.Reason != reason || !strings.Contains(e.Message, text) || len(out.Addresses) > 0 {
		r.Fatalf("got %#v and the addresses %v; want %s with %q, and none", e, out.Addresses, reason, text)
	}
}

func (r *rig) reserve(spec *providers.Spec, addresses ...netip.Addr) {
	r.Helper()
	for _, ip := range addresses {
		found, err := r.open().Resolve(r.Context(), providers.Query{}, ip.String())
		if must.OK(r, err); found == nil {
			r.Fatalf("%s is not resolved", ip)
		}
		spec.Reserved = append(spec.Reserved, *found)
	}
}

func (r *rig) child(spec providers.Spec) *corev1.Service {
	r.Helper()
	child, err := cluster.Clientset.CoreV1().Services(r.name).Get(r.Context(), spec.Owner.Name(""), metav1.GetOptions{})
	must.OK(r, err)
	return child
}
