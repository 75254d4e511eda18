package sandbox_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// testDataPath runs against both the real kube-proxy and its stand-in, which shows that they behave
// alike. The sandbox must have the nodes twoClouds.
func testDataPath(t *testing.T, s *sandbox.Sandbox) {
	must.OK(t, s.Apply(t.Context(), app))
	web := readyPod(t, s, "app=web")
	a, a6, aPrivate := server(t, s, "a")
	b, b6, bPrivate := server(t, s, "b")

	t.Run("under Cluster every address of every node leads to the Pod", func(t *testing.T) {
		for _, addr := range []netip.Addr{a, a6, aPrivate, b, b6, bPrivate} {
			for _, network := range []string{"tcp", "udp"} {
				reply := answered(t, s.DialBackend, network, addr, clusterPort)
				if reply.Pod != web.Name || reply.Node != "a" || reply.Provider != "hetzner" || reply.Region != "nbg1" {
					t.Errorf("%s %s: %+v", network, addr, reply)
				}
			}
		}
	})
	t.Run("under Local only the Pod's node does", func(t *testing.T) {
		answered(t, s.DialBackend, "tcp", a, localPort)
		wantStatus(t, s, a, healthPort, http.StatusOK)
		wantStatus(t, s, b, healthPort, http.StatusServiceUnavailable)
		wantNoAnswer(t, s, b, localPort)
	})
	t.Run("nothing answers on another port or family", func(t *testing.T) {
		wantNoAnswer(t, s, a, 30999)
		wantNoAnswer(t, s, a6, localPort)
	})
	t.Run("a Pod answers on its own addresses", func(t *testing.T) {
		for _, ip := range web.Status.PodIPs {
			answered(t, s.DialBackend, "tcp", netip.MustParseAddr(ip.IP), 1234)
		}
	})
	t.Run("a balancer carries traffic, with a PROXY header", func(t *testing.T) { testBalancer(t, s) })
	t.Run("kube-proxy's health follows the autoscaler's taint", func(t *testing.T) {
		wantStatus(t, s, b, healthzPort, http.StatusOK)
		const taint = `{"spec":{"taints":[{"key":"ToBeDeletedByClusterAutoscaler","effect":"NoSchedule"}]}}`
		must.OK(t, s.Client.Patch(t.Context(), build.Node("b", nil), build.MergePatch(taint)))
		wantStatus(t, s, b, healthzPort, http.StatusServiceUnavailable)
	})
	t.Run("a terminating Pod serves while its node's check fails", func(t *testing.T) { testTermination(t, s, b) })
	t.Run("a removed node takes its Pods with it", func(t *testing.T) {
		must.OK(t, s.RemoveNodes(t.Context(), "a"))
		wantNoAnswer(t, s, a, clusterPort)
		wait.Eventually(t, s.Gone(t.Context(), &web))
	})
}

func testBalancer(t *testing.T, s *sandbox.Sandbox) {
	machine, _ := s.Server("a")
	id, err := strconv.ParseInt(strings.TrimPrefix(machine.ProviderID, "hcloud://"), 10, 64)
	must.OK(t, err)
	client := hcloud.NewClient(hcloud.WithEndpoint(s.HetznerURL), hcloud.WithToken(sandbox.HetznerToken))
	created, _, err := client.LoadBalancer.Create(t.Context(), hcloud.LoadBalancerCreateOpts{
		Name: "by-hand", LoadBalancerType: &hcloud.LoadBalancerType{Name: "lb11"},
		Location: &hcloud.Location{Name: "nbg1"},
		Services: []hcloud.LoadBalancerCreateOptsService{
			{Protocol: "tcp", ListenPort: new(80), DestinationPort: new(localPort), Proxyprotocol: new(true)},
			{Protocol: "tcp", ListenPort: new(81), DestinationPort: new(clusterPort), Proxyprotocol: new(false)},
		},
		Targets: []hcloud.LoadBalancerCreateOptsTarget{
			{Type: "server", Server: hcloud.LoadBalancerCreateOptsTargetServer{Server: &hcloud.Server{ID: id}}},
		},
	})
	must.OK(t, err)
	public := created.LoadBalancer.PublicNet
	for _, ip := range []string{public.IPv4.IP.String(), public.IPv6.IP.String()} {
		for port, proxied := range map[uint16]bool{80: true, 81: false} {
			reply := answered(t, s.Dial, "tcp", netip.MustParseAddr(ip), port)
			if reply.Node != "a" || (reply.Proxy != 0) != proxied {
				t.Errorf("%s port %d: %+v", ip, port, reply)
			}
		}
	}
}

func testTermination(t *testing.T, s *sandbox.Sandbox, node netip.Addr) {
	must.OK(t, s.Apply(t.Context(), `
apiVersion: v1
kind: Pod
metadata: {name: slow, labels: {app: web, slow: "yes"}}
spec:
  nodeName: b
  terminationGracePeriodSeconds: 600
  containers: [{name: web, image: nginx, lifecycle: {preStop: {sleep: {seconds: 500}}}}]`))
	wantStatus(t, s, node, healthPort, http.StatusOK)
	pods := s.Clientset.CoreV1().Pods("default")
	must.OK(t, pods.Delete(t.Context(), "slow", metav1.DeleteOptions{}))
	wantStatus(t, s, node, healthPort, http.StatusServiceUnavailable)
	if reply := answered(t, s.DialBackend, "tcp", node, localPort); reply.Pod != "slow" {
		t.Errorf("under Local: %+v", reply)
	}
	// Under Cluster a ready Pod elsewhere comes first.
	wait.Eventually(t, func() error {
		for range 20 {
			if reply := answered(t, s.DialBackend, "tcp", node, clusterPort); reply.Pod == "slow" {
				return fmt.Errorf("under Cluster: %+v", reply)
			}
		}
		return nil
	})
	must.OK(t, pods.Delete(t.Context(), "slow", *metav1.NewDeleteOptions(1)))
	wait.Eventually(t, s.Gone(t.Context(), build.Pod("default", "slow", "b")))
	wantNoAnswer(t, s, node, localPort)
}

func wantNoAnswer(t *testing.T, s *sandbox.Sandbox, addr netip.Addr, port uint16) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if reply, err := sandbox.Ask(ctx, s.DialBackend, "tcp", netip.AddrPortFrom(addr, port)); err == nil {
		t.Errorf("%s port %d answered: %+v", addr, port, reply)
	}
}

func wantStatus(t *testing.T, s *sandbox.Sandbox, addr netip.Addr, port uint16, want int) {
	t.Helper()
	client := http.Client{
		Transport: &http.Transport{DialContext: s.DialBackend, DisableKeepAlives: true}, Timeout: 10 * time.Second,
	}
	url := "http://" + netip.AddrPortFrom(addr, port).String() + "/healthz"
	wait.Eventually(t, func() error {
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return wait.That(resp.StatusCode == want, "%s answers %s, want %d", url, resp.Status, want)
	})
}
