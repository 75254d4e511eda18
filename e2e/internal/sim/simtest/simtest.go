// Package simtest starts simulated clouds, servers and backends for a test,
// with no Kubernetes.
//
//	env := simtest.New(t)
//	cloud := hetzner.New(env.World, hetzner.Options{})
//	url := env.Start(cloud)
//	node := env.AddServer(cloud, "node-a", "nbg1")
//	backend := env.Backend(node, 30080)
//	// ... create a balancer through the API at url ...
//	env.WaitReply("http://"+address+":80/", "node-a")
//	backend.SetHealthy(false)
//
// Everything is stopped when the test ends.
package simtest

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// TimeScale is the default: an action of 1 s takes 20 ms.
const TimeScale = 0.02

// Env is a world on a loopback network. The world's methods, such as Inject,
// Requests and Writes, can be called on it.
type Env struct {
	*sim.World
	Net *sim.Loopback

	t       testing.TB
	servers atomic.Int32
}

// New returns an environment with [TimeScale].
func New(t testing.TB) *Env {
	t.Helper()
	return NewWith(t, sim.Options{TimeScale: TimeScale})
}

// NewWith returns an environment with those options, and a network of its own.
func NewWith(t testing.TB, opts sim.Options) *Env {
	t.Helper()
	network, err := sim.NewLoopback(nil)
	if err != nil {
		t.Fatal(err)
	}
	opts.Network = network
	world := sim.NewWorld(opts)
	t.Cleanup(func() {
		world.Close()
		_ = network.Close()
	})
	return &Env{World: world, Net: network, t: t}
}

// Start serves a cloud's API and returns its URL, which has no path.
func (e *Env) Start(cloud sim.Cloud) string {
	server := httptest.NewServer(cloud)
	e.t.Cleanup(func() {
		e.Close()
		server.Close()
		if err := cloud.Close(); err != nil {
			e.t.Errorf("close %s: %v", cloud.Provider(), err)
		}
	})
	return server.URL
}

// NewServer describes a machine with a providerID and addresses of its own, in
// the provider's style. Change it as needed, then pass it to the cloud's AddServer.
func (e *Env) NewServer(provider, name, region string) sim.Server {
	n := int(e.servers.Add(1))
	hi, lo := byte(n/200), byte(n%200+10)
	s := sim.Server{
		Name: name, Provider: provider, Region: region,
		PublicIPv4:  netip.AddrFrom4([4]byte{198, 18, hi, lo}),
		PublicIPv6:  netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff, hi, lo, 15: 1}),
		PrivateIPv4: netip.AddrFrom4([4]byte{10, 0, hi + 1, lo}),
	}
	switch provider {
	case "hetzner":
		s.ProviderID = fmt.Sprintf("hcloud://%d", 1000+n)
	case "linode":
		s.ProviderID = fmt.Sprintf("linode://%d", 1000+n)
		s.PrivateIPv4 = netip.AddrFrom4([4]byte{192, 168, 128 + hi, lo})
	case "aws":
		s.Zone = region + "a"
		s.ProviderID = fmt.Sprintf("aws:///%s/i-%017x", s.Zone, 1000+n)
	case "gcp":
		s.Zone = region + "-b"
		s.ProviderID = fmt.Sprintf("gce://sandbox/%s/vm-%d", s.Zone, 1000+n)
	case "azure":
		s.ProviderID = fmt.Sprintf("%svm-%d", sim.AzureMachines, 1000+n)
	}
	return s
}

// AddServer adds a [Env.NewServer] to a cloud.
func (e *Env) AddServer(cloud sim.Cloud, name, region string) sim.Server {
	e.t.Helper()
	s := e.NewServer(cloud.Provider(), name, region)
	if err := cloud.AddServer(s); err != nil {
		e.t.Fatalf("add server %s: %v", name, err)
	}
	return s
}

// Client returns an HTTP client that reaches balancers by the address and port
// that their cloud reports. It makes a new connection for each request, accepts
// any certificate and follows no redirect.
func (e *Env) Client() *http.Client {
	return &http.Client{
		Timeout:       20 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:       e.Net.DialBalancer,
			DisableKeepAlives: true,
			TLSClientConfig: &tls.Config{
				InsecureSkipVerify: true, //nolint:gosec // Test certificates are self-signed.
			},
		},
	}
}

// Get sends a request to a [Backend] through a balancer. Any status but 200 is an error.
func (e *Env) Get(url string) (Reply, error) {
	resp, err := e.Client().Get(url)
	if err != nil {
		return Reply{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return Reply{}, err
	}
	if resp.StatusCode != http.StatusOK {
		return Reply{}, fmt.Errorf("GET %s: %s: %s", url, resp.Status, body)
	}
	var reply Reply
	err = json.Unmarshal(body, &reply)
	return reply, err
}

// WaitReply repeats Get until the named server answers, or any server if the name is empty.
func (e *Env) WaitReply(url, server string) Reply {
	e.t.Helper()
	var reply Reply
	Eventually(e.t, func() (err error) {
		if reply, err = e.Get(url); err == nil && server != "" && reply.Server != server {
			return fmt.Errorf("GET %s reached %s, want %s", url, reply.Server, server)
		}
		return err
	})
	return reply
}

// Spread sends n requests and counts the answers by server. Failures count under "".
func (e *Env) Spread(url string, n int) map[string]int {
	counts := map[string]int{}
	for range n {
		reply, _ := e.Get(url)
		counts[reply.Server]++
	}
	return counts
}

// Becomes polls get, as [Eventually] does, until it returns want.
func Becomes[T any](t testing.TB, get func() T, want T) {
	t.Helper()
	Eventually(t, func() error {
		if got := get(); !cmp.Equal(got, want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

// Eventually polls until the condition returns nil. After a minute it fails
// the test with the last error.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after a minute: %v", err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
