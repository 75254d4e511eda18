package hetzner_test

import (
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

type fixture struct {
	*simtest.Env
	t     testing.TB
	cloud *hetzner.Cloud
	url   string
	api   *hcloud.Client
}

func start(t *testing.T, opts hetzner.Options) *fixture {
	t.Parallel()
	return startIn(t, simtest.New(t), opts)
}

func startIn(t testing.TB, env *simtest.Env, opts hetzner.Options) *fixture {
	f := &fixture{Env: env, t: t}
	f.cloud = hetzner.New(f.World, opts)
	f.url = f.Start(f.cloud) + "/v1"
	f.api = f.client(hetzner.Token)
	return f
}

func (f *fixture) client(token string) *hcloud.Client {
	return hcloud.NewClient(
		hcloud.WithEndpoint(f.url), hcloud.WithToken(token),
		hcloud.WithRetryOpts(hcloud.RetryOpts{MaxRetries: 0}),
		hcloud.WithPollOpts(hcloud.PollOpts{BackoffFunc: hcloud.ConstantBackoff(10 * time.Millisecond)}),
	)
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// wait takes the results of a call that starts an action, which must succeed.
func (f *fixture) wait(action *hcloud.Action, _ *hcloud.Response, err error) {
	f.t.Helper()
	f.check(err)
	f.check(f.api.Action.WaitFor(f.t.Context(), action))
}

func (f *fixture) wantCode(err error, code hcloud.ErrorCode) {
	f.t.Helper()
	if !hcloud.IsError(err, code) {
		f.t.Errorf("got error %v, want %s", err, code)
	}
}

// basic returns the create options of a balancer in nbg1 that forwards port 80 to 30080.
func basic(name string) hcloud.LoadBalancerCreateOpts {
	return hcloud.LoadBalancerCreateOpts{
		Name: name, LoadBalancerType: &hcloud.LoadBalancerType{Name: "lb11"}, Location: &hcloud.Location{Name: "nbg1"},
		Services: []hcloud.LoadBalancerCreateOptsService{{
			Protocol: "tcp", ListenPort: new(80), DestinationPort: new(30080),
		}},
	}
}

func (f *fixture) create(opts hcloud.LoadBalancerCreateOpts, targets ...sim.Server) *hcloud.LoadBalancer {
	f.t.Helper()
	for _, s := range targets {
		opts.Targets = append(opts.Targets, hcloud.LoadBalancerCreateOptsTarget{
			Type: "server", Server: hcloud.LoadBalancerCreateOptsTargetServer{Server: f.server(s)},
		})
	}
	result, resp, err := f.api.LoadBalancer.Create(f.t.Context(), opts)
	f.wait(result.Action, resp, err)
	return result.LoadBalancer
}

func (f *fixture) delete(lb *hcloud.LoadBalancer) {
	f.t.Helper()
	result, resp, err := f.api.LoadBalancer.DeleteWithResult(f.t.Context(), lb)
	f.wait(result.Action, resp, err)
}

func (f *fixture) get(lb *hcloud.LoadBalancer) *hcloud.LoadBalancer {
	f.t.Helper()
	fresh, _, err := f.api.LoadBalancer.GetByID(f.t.Context(), lb.ID)
	f.check(err)
	return fresh
}

func (f *fixture) seed(lb hetzner.LoadBalancer) hetzner.LoadBalancer {
	f.t.Helper()
	lb, err := f.cloud.AddLoadBalancer(lb)
	f.check(err)
	return lb
}

func (f *fixture) server(s sim.Server) *hcloud.Server {
	return &hcloud.Server{ID: f.cloud.ServerID(s.Name)}
}

// node adds a server in nbg1 with a backend on port 30080.
func (f *fixture) node(name string) (sim.Server, *simtest.Backend) {
	s := f.AddServer(f.cloud, name, "nbg1")
	return s, f.Backend(s, 30080)
}

func urlOf(scheme string, ip interface{ String() string }, port uint16) string {
	return scheme + "://" + netip.AddrPortFrom(netip.MustParseAddr(ip.String()), port).String() + "/"
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func errorOf[A, B any](_ A, _ B, err error) error { return err }
