package scenarios

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Short timers let a test see many resyncs and a whole retirement.
var quickArgs = []string{
	"--leader-elect=false", "--resync=1s", "--cloud-timeout=3s", "--dns-ttl=1s", "--linger=1s", "--drain-margin=0s",
	"--log-format=text",
}

var startUp = regexp.MustCompile(`(?m)^.*msg="([Ss]tarting|Serving|Set|healthz) .*\n`)

// The tests run one after another on one sandbox, which is costly to start.
var shared struct {
	once sync.Once
	*sandbox.Sandbox
	err        error
	namespaces atomic.Int32
}

type stopping struct{ *testing.M }

func (m stopping) Run() int {
	defer func() {
		if shared.Sandbox != nil {
			shared.Stop()
		}
	}()
	return m.M.Run()
}

func TestMain(m *testing.M) { sandbox.Main(stopping{m}) }

// fixture is the shared sandbox, with one test's own namespace and nodes.
type fixture struct {
	*sandbox.Sandbox
	t  *testing.T
	ns string
}

// start takes nodes as "name provider/region".
func start(t *testing.T, nodes ...string) *fixture {
	t.Helper()
	shared.once.Do(func() {
		shared.Sandbox, shared.err = sandbox.Start(context.Background(), sandbox.Options{
			Args: quickArgs, Dir: os.Getenv("SPANLB_SANDBOX_DIR"),
			// The frequent resyncs would spend the real request budgets.
			Clouds: sandbox.CloudOptions{Hetzner: hetzner.Options{RateLimit: 1_000_000}, HetznerNetwork: "private"},
		})
	})
	must.OK(t, shared.err)
	f := &fixture{Sandbox: shared.Sandbox, t: t}
	f.ns = f.namespace()
	logged, _ := os.ReadFile(f.Controller.LogFile)
	t.Cleanup(func() {
		if all, _ := os.ReadFile(f.Controller.LogFile); t.Failed() {
			t.Logf("the controller's log:\n%s", startUp.ReplaceAll(all[max(len(logged), len(all)-20000):], nil))
		}
		f.reset()
	})
	f.addNodes(nodes...)
	f.World.ResetRequests()
	return f
}

func (f *fixture) namespace() string {
	name := fmt.Sprintf("test-%d", shared.namespaces.Add(1))
	f.create(build.Namespace(name))
	// Wait until the controller manager has created the namespace's default ServiceAccount.
	f.eventually(func() error {
		return f.Client.Get(f.ctx(), client.ObjectKey{Namespace: name, Name: "default"}, &corev1.ServiceAccount{})
	})
	return name
}

// ctx outlives the test's own, which ends before the clean-up.
func (f *fixture) ctx() context.Context { return context.WithoutCancel(f.t.Context()) }

func (f *fixture) must(err error) {
	f.t.Helper()
	must.OK(f.t, err)
}

func (f *fixture) eventually(check func() error) {
	f.t.Helper()
	f.must(wait.For(f.ctx(), check))
}

func (f *fixture) create(object client.Object) {
	f.t.Helper()
	f.must(f.Client.Create(f.ctx(), object))
}

func (f *fixture) delete(object client.Object, options ...client.DeleteOption) {
	f.t.Helper()
	f.must(f.Client.Delete(f.ctx(), object, options...))
}

// edit reads the object again, changes it and writes it.
func edit[T client.Object](f *fixture, object T, change func(T)) {
	f.t.Helper()
	f.must(f.Edit(f.ctx(), object, func() { change(object) }))
}

func (f *fixture) addNodes(nodes ...string) {
	f.t.Helper()
	var all []sandbox.Node
	for _, text := range nodes {
		name, place, _ := strings.Cut(text, " ")
		provider, region, _ := strings.Cut(place, "/")
		all = append(all, sandbox.Node{Name: name, Provider: provider, Region: region})
	}
	f.must(f.AddNodes(f.ctx(), all...))
}

// restart starts the controller again with further arguments, until the test ends.
func (f *fixture) restart(args ...string) {
	f.t.Helper()
	f.Controller.Kill()
	f.must(f.Controller.Start(f.ctx(), args...))
	if len(args) > 0 {
		f.t.Cleanup(func() { f.restart() })
	}
}

// editAccount changes a CloudAccount until the test ends.
func (f *fixture) editAccount(name string, change func(*v1alpha1.CloudAccountSpec)) {
	f.t.Helper()
	var was v1alpha1.CloudAccountSpec
	edit(f, account(name), func(a *v1alpha1.CloudAccount) {
		was = *a.Spec.DeepCopy()
		change(&a.Spec)
	})
	f.t.Cleanup(func() { edit(f, account(name), func(a *v1alpha1.CloudAccount) { a.Spec = was }) })
}

// reset deletes the test's Services and lets the controller clean up. It then deletes the balancers
// that the test left on purpose, and the nodes.
func (f *fixture) reset() {
	f.World.ClearFaults()
	f.World.SetHooks(sim.Hooks{})
	var services corev1.ServiceList
	f.must(f.Client.List(f.ctx(), &services))
	for i, svc := range services.Items {
		if strings.HasPrefix(svc.Namespace, "test-") {
			f.must(client.IgnoreNotFound(f.Client.Delete(f.ctx(), &services.Items[i])))
		}
	}
	f.must(f.Client.DeleteAllOf(f.ctx(), &v1alpha1.RegionalBalancer{}, client.InNamespace(f.ns)))
	f.must(f.Clientset.AppsV1().Deployments(f.ns).DeleteCollection(f.ctx(), metav1.DeleteOptions{},
		metav1.ListOptions{}))
	f.eventually(func() error {
		var left v1alpha1.RegionalBalancerList
		if err := f.Client.List(f.ctx(), &left); err != nil || len(left.Items) == 0 {
			return err
		}
		return fmt.Errorf("RegionalBalancer %s is left: %+v", left.Items[0].Name, left.Items[0].Status)
	})
	for _, b := range f.Hetzner.LoadBalancers() {
		f.Hetzner.DeleteLoadBalancer(b.ID)
	}
	f.Linode.Edit(func(s *linode.State) {
		for _, b := range slices.Clone(s.NodeBalancers) {
			s.DeleteNodeBalancer(b.ID)
		}
	})
	var nodes corev1.NodeList
	f.must(f.Client.List(f.ctx(), &nodes))
	var names []string
	for _, n := range nodes.Items {
		names = append(names, n.Name)
	}
	f.must(f.RemoveNodes(f.ctx(), names...))
}

func account(name string) *v1alpha1.CloudAccount {
	return &v1alpha1.CloudAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func node(name string) *corev1.Node { return build.Node(name, nil) }
