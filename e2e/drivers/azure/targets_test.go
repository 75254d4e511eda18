package azure_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

func withID(id string) func(*sim.Server) { return func(s *sim.Server) { s.ProviderID = id } }

func TestKindsOfMachine(t *testing.T) {
	r := newRig(t)
	vm := func(name string) func(*sim.Server) { return withID(sim.AzureMachines + name) }
	k3s := func(n *regions.Node) *regions.Node {
		n.ProviderID = "k3s://" + n.Name
		return n
	}
	vpn := []netip.Addr{netip.MustParseAddr("100.64.0.1")}
	byName, byID := k3s(r.node("by-name", vm("by-name"))), k3s(r.node("by-id", vm("named")))
	byName.InternalIPs, byID.InternalIPs, byID.InstanceID = vpn, vpn, "named"
	foreign := r.node("foreign")
	foreign.ProviderID = strings.Replace(foreign.ProviderID, "00000000-", "99999999-", 1)
	r.cloud.SetSecurityGroup(r.cloud.AddSubnet(region, "far", "nodes", "10.7.0.0/24"), subnetGroup)
	spec := service("web",
		k3s(r.node("by-address")), byID, byName, foreign, r.node("uniform", withID(scaleSetMachine(0))),
		k3s(r.node("uniform-k3s", withID(strings.Replace(scaleSetMachine(1), "/pool/", "/k3s/", 1)))),
		r.node("flexible", withID(strings.Replace(sim.AzureMachines, "sandbox", "mc_aks", 1)+"flex_1a2b")),
		r.node("far", func(s *sim.Server) { s.PrivateIPv4 = netip.MustParseAddr("10.7.0.9") }),
		&regions.Node{Name: "gone", ProviderID: strings.Replace(scaleSetMachine(0), "/pool/", "/gone/", 1)})
	r.wantWarning(r.ensure(spec), "skipped foreign, gone: the account sees no such machine",
		"skipped far: a balancer reaches only one virtual network")
	r.wantTargets(spec, "by-address", "by-id", "by-name", "flexible", "uniform", "uniform-k3s")
}

func TestAnAddressInTwoNetworksIsNoMatch(t *testing.T) {
	r := newRig(t)
	node := r.node("a")
	node.ProviderID = "k3s://a"
	r.cloud.AddSubnet(region, "other", "nodes", "10.0.0.0/16")
	twin := sim.Server{Name: "twin", Region: region, PrivateIPv4: node.InternalIPs[0]}
	if err := r.cloud.AddServer(twin); err != nil {
		t.Fatal(err)
	}
	spec := service("web", node)
	r.wantWarning(r.ensure(spec), "several machines match")
	r.account.Regions = map[string]providers.RegionSettings{region: {Network: "sandbox-" + region}}
	r.restart()
	r.ensure(spec)
	r.wantTargets(spec, "a")
}

func (r *rig) waitHealthy(spec *providers.Spec, want int) {
	r.Helper()
	simtest.Eventually(r, func() error {
		if out, err := r.once(spec); err != nil || out.HealthUnknown || out.Healthy != want {
			return fmt.Errorf("the outcome is %+v, and the error %w", out, err)
		}
		return nil
	})
}

func TestHealthIsNeverRepeated(t *testing.T) {
	r := newRig(t)
	server := r.AddServer(r.cloud, "a", region)
	check := r.Backend(server, 32000)
	spec := service("web", &regions.Node{Name: "a", ProviderID: server.ProviderID})
	spec.Ports = append(spec.Ports, tcp(443, 30443))
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	r.waitHealthy(spec, 1)
	check.SetStatus(503)
	simtest.Becomes(t, func() int { return len(r.cloud.Balancers()[0].Healthy) }, 0)
	from := len(r.Requests())
	if out, err := r.once(spec); err != nil || !out.HealthUnknown {
		t.Errorf("before Azure has answered again, the outcome is %+v, and the error %v", out, err)
	}
	r.waitHealthy(spec, 0)
	if n := count(r.Requests()[from:], "LoadBalancerLoadBalancingRules_Health"); n != 1 {
		t.Errorf("two ports with one probe took %d questions", n)
	}

	// An answer about the former probe says nothing of the new one.
	check.SetStatus(200)
	r.waitHealthy(spec, 1)
	_, _ = r.once(spec)
	spec.HealthCheckNodePort++
	simtest.Eventually(t, func() error {
		out, err := r.once(spec)
		if err == nil && !out.HealthUnknown && out.Healthy > 0 {
			t.Fatal("a target counts as healthy on a closed port")
		}
		if out.HealthUnknown {
			return fmt.Errorf("no health yet: %w", err)
		}
		return err
	})
}

func TestTargetsChangeWhileHealthCannotBeRead(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.ensure(spec)
	r.cloud.AddClient(cloud.Client{ID: cloud.ClientID, Secret: cloud.ClientSecret, Actions: []string{
		"*/read", "*/write", "*/join*",
	}})
	spec.Targets[0] = r.node("b")
	if out := r.refused(spec, providers.ReasonUnauthorized, "health"); !out.HealthUnknown || !out.AccessApplied {
		t.Errorf("the outcome is %+v", out)
	}
	r.wantTargets(spec, "b")
}

// The standby node is in a scale set, whose interfaces have a listing of their own.
func TestAStandbyNodeStaysWhileItCannotBeLookedUp(t *testing.T) {
	r := newRig(t)
	old := r.node("old", withID(scaleSetMachine(0)))
	spec := service("web", old)
	r.ensure(spec)
	r.restart()
	const listing = "NetworkInterfaces_ListVirtualMachineScaleSetNetworkInterfaces"
	defer r.Inject(sim.Fault{Kind: sim.ServerError, Operation: listing})()
	spec.Targets, spec.Standby = []*regions.Node{r.node("new")}, spec.Targets
	r.ResetRequests()
	if _, err := r.once(spec); err == nil || providers.AsError(err).Kind != providers.KindRetry || len(r.Writes()) > 0 {
		t.Errorf("Ensure gives %v after the writes %v, want a retry after none", err, r.Writes())
	}
}
