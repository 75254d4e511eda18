// Package lab fits many small, independent clusters on one API server. Each
// [Lab] has a namespace, nodes, accounts, simulated clouds and a controller of
// its own, and knows from its own model which balancers there should be.
//
// Nothing carries traffic: Pods are entries in EndpointSlices, and every target
// is healthy unless its region is dead.
package lab

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/machines"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The controller's timers.
const (
	TTL          = time.Second
	Linger       = time.Second
	DrainMargin  = 200 * time.Millisecond
	Resync       = 5 * time.Second
	CloudTimeout = 5 * time.Second
	// LeaseDuration outlasts a call, so that none is under way when a pause ends.
	LeaseDuration = 8 * time.Second
)

const (
	timeScale = 0.005
	// memberLabel marks a lab's objects that have no namespace.
	memberLabel = "sandbox.spanlb.dev/lab"
)

// Regions are those that a lab's nodes may be in, by provider.
var Regions = map[string][]string{
	"hetzner": {"nbg1", "fsn1"}, "linode": {"us-east", "us-sea"}, "aws": {"eu-west-1", "us-east-1"},
}

// Providers lists the keys of Regions.
var Providers = []string{"hetzner", "linode", "aws"}

// Site is what labs share.
type Site struct {
	cluster *controlplane.ControlPlane
	network *sim.Loopback
	// door lets labs in one at a time.
	door       sync.Mutex
	labs, open atomic.Int64
}

// APIServerArgs leave room for the nodePorts of hundreds of labs.
var APIServerArgs = []string{"--service-node-port-range=10000-60000"}

// NewSite needs a control plane without accounts.
func NewSite(cluster *controlplane.ControlPlane) (*Site, error) {
	network, err := sim.NewLoopback(nil)
	return &Site{cluster: cluster, network: network}, err
}

// Close leaves the control plane running.
func (s *Site) Close() { _ = s.network.Close() }

// Lab is one cluster. Its model belongs to one goroutine; the clouds, the
// journal and the controller may be used from any.
type Lab struct {
	// Name is the namespace, and begins the names of the nodes and accounts.
	Name    string
	Client  client.Client
	World   *sim.World
	Hetzner *hetzner.Cloud
	Linode  *linode.Cloud
	AWS     *aws.Cloud
	Journal *Journal
	// Controller runs in this process unless it is replaced. It is not started.
	Controller Controller
	// Elects, set before the first start, gives it leader election.
	Elects bool

	own      *inProcess
	site     *Site
	fleet    *machines.Fleet
	servers  []*httptest.Server
	nodes    map[string]Node
	services map[string]*service
}

// admit waits until the machine has room for another lab, which the API server's
// speed shows. So a busy machine runs fewer labs at once, and none starves.
func (s *Site) admit(ctx context.Context) {
	const always, slow = 4, 30 * time.Millisecond
	s.door.Lock()
	defer s.door.Unlock()
	for s.open.Load() >= always && ctx.Err() == nil {
		began := time.Now()
		_ = s.cluster.Client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &corev1.Namespace{}) // only the time matters
		took := time.Since(began)
		if time.Sleep(min(100*time.Millisecond+20*took, 2*time.Second)); took < slow {
			break
		}
	}
	s.open.Add(1)
}

// New makes a lab with an account in each cloud, and no node. It may wait for
// other labs to close.
func (s *Site) New(ctx context.Context) (*Lab, error) {
	s.admit(ctx)
	world := sim.NewWorld(sim.Options{Network: s.network, TimeScale: timeScale, NoTraffic: true})
	limits := aws.DefaultLimits()
	limits.Rates = nil
	l := &Lab{
		Name: fmt.Sprint("lab", s.labs.Add(1)), Client: s.cluster.Client, World: world, Journal: &Journal{},
		// With one token for both, all accounts can share a Secret.
		Hetzner: hetzner.New(world, hetzner.Options{Token: linode.Token, Quota: 100}),
		Linode:  linode.New(world, linode.Options{Limits: linode.Limits{Requests: -1, Listings: -1}}),
		AWS:     aws.New(world, aws.Options{Limits: &limits}),
		site:    s, nodes: map[string]Node{}, services: map[string]*service{},
	}
	l.fleet = machines.NewFleet(l.clouds()...)
	l.prepareController()
	if err := l.createAccounts(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close ends the controller and the clouds. The objects stay in the API
// server, where no other lab sees them.
func (l *Lab) Close() {
	if l.Controller != nil {
		l.Controller.Kill()
	}
	l.World.Close()
	for _, server := range l.servers {
		server.CloseClientConnections()
		server.Close()
	}
	for _, cloud := range l.clouds() {
		_ = cloud.Close()
	}
	l.own.close()
	l.site.open.Add(-1)
}

func (l *Lab) clouds() []sim.Cloud { return []sim.Cloud{l.Hetzner, l.Linode, l.AWS} }

func (l *Lab) member(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: l.Name + "-" + name, Labels: map[string]string{memberLabel: l.Name}}
}

func (l *Lab) createAccounts(ctx context.Context) error {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: l.Name, Name: "credentials"},
		Data:       credentials,
	}
	objects := []client.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: l.Name}}, secret}
	for _, cloud := range l.clouds() {
		server := httptest.NewServer(cloud)
		l.servers = append(l.servers, server)
		spec := v1alpha1.CloudAccountSpec{Provider: cloud.Provider(), Endpoint: server.URL, CredentialsSecret: secret.Name}
		switch spec.Provider {
		case "hetzner":
			spec.Endpoint += "/v1"
		case "aws":
			spec.Options = map[string]string{"only-regions": strings.Join(Regions["aws"], ","), "request-rate-factor": "1000"}
		}
		objects = append(objects, &v1alpha1.CloudAccount{ObjectMeta: l.member(spec.Provider), Spec: spec})
	}
	for _, object := range objects {
		if err := l.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}
