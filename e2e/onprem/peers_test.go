//go:build interop

package onprem

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/metallb"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// The tests run in network namespaces with no way out.
func TestMain(m *testing.M) { sandbox.MainIsolated(m) }

const tools = "../tools/metallb"

func metalLBProgram(t *testing.T, name string) string {
	t.Helper()
	return must.Program(t, "metallb-"+name,
		fmt.Sprintf("in e2e/tools/metallb, go build -o $BIN/metallb-%s go.universe.tf/metallb/%[1]s", name))
}

// run keeps a program running until the test ends.
func run(t *testing.T, s *sandbox.Sandbox, host *netns.Namespace, name string, argv ...string) {
	t.Helper()
	p, err := host.Start(process.Spec{
		Argv: argv, Env: []string{"KUBECONFIG=" + s.Kubeconfig}, Log: filepath.Join(s.Dir, name+".log"),
	})
	must.OK(t, err)
	t.Cleanup(func() {
		if !p.Running() {
			t.Error(p.Ended())
		}
		p.Kill()
	})
}

// runMetalLB starts the controller, and a speaker on each node of a site.
func runMetalLB(t *testing.T, s *sandbox.Sandbox) {
	controller, speaker := metalLBProgram(t, "controller"), metalLBProgram(t, "speaker")
	module, err := exec.CommandContext(t.Context(), "go", "-C", tools, "list", "-m", "-f", "{{.Dir}}",
		"go.universe.tf/metallb").Output()
	definitions, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "config/crd/bases/*.yaml"))
	if len(definitions) == 0 {
		t.Fatalf("MetalLB's module is not in the module cache (%v): in e2e/tools/metallb, go mod download", err)
	}
	for _, file := range definitions {
		must.OK(t, s.Apply(t.Context(), must.Read(t, file)))
	}
	system := newApp(t, s, metallb.Namespace)
	start := func(host *netns.Namespace, name string, argv ...string) {
		// Each MetalLB program needs a Pod object to own what it writes. The scheduling gate keeps
		// that Pod from running.
		system.apply(build.YAML("v1", "Pod", name, "namespace: "+metallb.Namespace,
			"spec: {schedulingGates: [{name: never}], containers: [{name: c, image: metallb}]}"))
		run(t, s, host, name, append(argv, "--pod-name="+name, "--namespace="+metallb.Namespace,
			"--lb-class="+metallb.Class, "--port=0")...)
	}
	start(netns.Root(), "controller", controller, "--webhook-mode=disabled")
	for _, node := range nodes {
		if node.Region == "ams" || node.Region == "fra" {
			start(s.NodeHost(node.Name).Namespace, "speaker-"+node.Name, speaker, "--node-name="+node.Name)
		}
	}
}

func newHost(t *testing.T) *netns.Namespace {
	host, err := netns.New()
	must.OK(t, err)
	t.Cleanup(func() { must.OK(t, host.Close()) })
	return host
}

func newSwitch(t *testing.T) *netns.Switch {
	lan, err := netns.NewSwitch()
	must.OK(t, err)
	t.Cleanup(func() { must.OK(t, lan.Close()) })
	return lan
}

// wireAMS puts the site's nodes on one segment, and returns a client there.
func wireAMS(t *testing.T, s *sandbox.Sandbox) *netns.Namespace {
	lan, client := newSwitch(t), newHost(t)
	must.OK(t, lan.Plug(s.NodeHost("ams-1").Namespace, "lan0", "203.0.113.1/24", "2001:db8:a::1/64"))
	must.OK(t, lan.Plug(s.NodeHost("ams-2").Namespace, "lan0", "203.0.113.2/24", "2001:db8:a::2/64"))
	must.OK(t, lan.Plug(client, "eth0", amsClient+"/24", "2001:db8:a::f000/64"))
	return client
}

const (
	amsClient = "203.0.113.200"
	fraClient = "192.0.2.2"
)

const birdConfig = `
log stderr all;
router id 10.2.0.1;
protocol device {}
protocol kernel { merge paths on; ipv4 { export all; }; }
template bgp node { local as 64512; passive on; ipv4 { import all; export none; }; }
protocol bgp fra1 from node { neighbor 10.2.0.11 as 64513; }
protocol bgp fra2 from node { neighbor 10.2.0.12 as 64513; }
`

// wireFRA puts the site's nodes behind a router that runs BIRD and does NAT,
// and returns the router and a client beyond it.
func wireFRA(t *testing.T, s *sandbox.Sandbox) (router, client *netns.Namespace) {
	bird := must.Program(t, "bird", "install the package bird2")
	lan := newSwitch(t)
	router, client = newHost(t), newHost(t)
	must.OK(t, lan.Plug(router, "lan0", "10.2.0.1/24"))
	for node, address := range map[string]string{"fra-1": "10.2.0.11/24", "fra-2": "10.2.0.12/24"} {
		must.OK(t, lan.Plug(s.NodeHost(node).Namespace, "lan0", address))
		must.OK(t, s.NodeHost(node).IP("route add 192.0.2.0/24 via 10.2.0.1"))
	}
	must.OK(t, netns.Link(router, "wan0", client, "eth0"))
	must.OK(t, router.IP("address add 192.0.2.1/24 dev wan0"))
	must.OK(t, client.IP("address add "+fraClient+"/24 dev eth0", "route add default via 192.0.2.1"))
	_, err := router.Run(t.Context(), "nft",
		"add table ip edge; add chain ip edge in { type nat hook prerouting priority dstnat; }; "+
			"add rule ip edge in dnat ip prefix to ip daddr map { 198.51.100.16/28 : 10.2.100.16/28 }")
	must.OK(t, err)

	config := must.Write(t, s.Dir, "bird.conf", birdConfig)
	run(t, s, router, "bird", bird, "-f", "-c", config, "-s", filepath.Join(s.Dir, "bird.ctl"))
	return router, client
}
