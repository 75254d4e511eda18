package linode_test

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

const (
	region   = "us-ord"
	nodePort = 30080
)

type (
	createOptions = linodego.NodeBalancerCreateOptions
	configOptions = linodego.NodeBalancerConfigCreateOptions
	nodeOptions   = linodego.NodeBalancerNodeCreateOptions
	rebuildNode   = linodego.NodeBalancerConfigRebuildNodeOptions
	vpcOptions    = linodego.NodeBalancerVPCOptions
)

// fixture is a cloud with two servers, and a client for it.
type fixture struct {
	*simtest.Env
	t     testing.TB
	cloud *linode.Cloud
	url   string
	api   *linodego.Client
	a, b  sim.Server
}

func start(t *testing.T, options linode.Options) *fixture {
	t.Parallel()
	return startIn(t, simtest.New(t), options)
}

func startIn(t testing.TB, env *simtest.Env, options linode.Options) *fixture {
	f := &fixture{Env: env, t: t}
	f.cloud = linode.New(f.World, options)
	f.url = f.Start(f.cloud)
	f.api = f.client(linode.Token, "v4beta")
	f.a, f.b = f.AddServer(f.cloud, "node-a", region), f.AddServer(f.cloud, "node-b", region)
	return f
}

func (f *fixture) client(token, version string) *linodego.Client {
	client := must(linodego.NewClient(&http.Client{}))
	client.SetBaseURL(f.url).SetAPIVersion(version).SetToken(token).SetRetryCount(0)
	// linodego waits after a 429 or 503 even when it will not retry.
	client.SetRetryWaitTime(0).SetRetryMaxWaitTime(0)
	client.UseCache(false)
	return &client
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func backendAt(addr netip.Addr) nodeOptions {
	return nodeOptions{Label: "backend", Address: netip.AddrPortFrom(addr, nodePort).String()}
}

// web returns the create options of a balancer with one health-checked TCP port in front
// of the servers. With no server, it has no port.
func web(servers ...sim.Server) createOptions {
	config := configOptions{
		Port: 8080, Protocol: "tcp", Check: "connection", CheckInterval: 5, CheckTimeout: 3, CheckAttempts: 2,
	}
	if len(servers) == 0 {
		return createOptions{Region: region}
	}
	for _, s := range servers {
		config.Nodes = append(config.Nodes, backendAt(s.PrivateIPv4))
	}
	return createOptions{Region: region, Configs: []configOptions{config}}
}

func (f *fixture) create(options createOptions) *linodego.NodeBalancer {
	return must(f.api.CreateNodeBalancer(f.t.Context(), options))
}

func (f *fixture) config(nb *linodego.NodeBalancer) linodego.NodeBalancerConfig {
	return must(f.api.ListNodeBalancerConfigs(f.t.Context(), nb.ID, nil))[0]
}

func (f *fixture) nodes(nb *linodego.NodeBalancer) []linodego.NodeBalancerNode {
	return must(f.api.ListNodeBalancerNodes(f.t.Context(), nb.ID, f.config(nb).ID, nil))
}

func front(nb *linodego.NodeBalancer) string { return "http://" + *nb.IPv4 + ":8080/" }

// waitStatus waits until the first config's nodes have the given statuses, such as "UP DOWN".
func (f *fixture) waitStatus(nb *linodego.NodeBalancer, want string) {
	f.t.Helper()
	simtest.Becomes(f.t, func() string {
		nodes := f.cloud.State().NodeBalancer(nb.ID).Configs[0].Nodes
		return strings.Join(lists.Map(nodes, func(node *linode.Node) string { return node.Status }), " ")
	}, want)
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	addresses := cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{})
	if diff := cmp.Diff(want, got, addresses); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func refused(t testing.TB, err error, status int, text string) {
	t.Helper()
	apiErr, ok := errors.AsType[*linodego.Error](err)
	if !ok || apiErr.Code != status || !strings.Contains(apiErr.Message, text) {
		t.Errorf("got %v, want %d with %q", err, status, text)
	}
}
